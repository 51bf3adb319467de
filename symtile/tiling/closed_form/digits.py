"""Removes the divisions from a group of results, by changing variables until they are linear.

A split writes an axis as `row * width + column`. Before that, the terms of a dividend become one
axis: by merges, if they form a contiguous index, or else as a strided sum. A move keeps each tile a
box in the new axes under some condition on the sizes, which `formulas` works out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count, permutations
from typing import Any

from symtile.affine import (
    Division,
    Expr,
    FloorDiv,
    Kind,
    Var,
    as_expr,
    ceildiv,
    minimum,
    simplify,
    variables_of,
    weighted_sum,
)
from symtile.tiling.closed_form.axes import Merge, Split, StridedSum, TiledAxis

_MAX_MOVES = 64


class _MoveOrder(Enum):
    SPLIT_FIRST = auto()
    MERGE_FIRST = auto()
    NEVER_MERGE = auto()


@dataclass
class Digits:
    """Results that are linear in `axes`, and the moves that led there."""

    results: list[Expr]
    axes: dict[Var, TiledAxis]
    moves: list[Split | Merge] = field(default_factory=list)


def find_digits(results: Sequence[Expr], sizes: Mapping[Var, Expr]) -> Iterator[Digits]:
    """Linear forms of `results`, given each variable's tile size, one for each way that works."""
    for strategy in _MoveOrder:
        changer = _VariableChanger(results, sizes, strategy)
        if changer.remove_divisions():
            yield changer.digits
        if not changer.met_a_sum:
            return


class _VariableChanger:
    def __init__(
        self, results: Sequence[Expr], sizes: Mapping[Var, Expr], strategy: _MoveOrder
    ) -> None:
        axes = {v: TiledAxis(v, size, size) for v, size in sizes.items()}
        self.digits = Digits(list(results), axes)
        self.indices = count(max([v.index for v in sizes], default=0) + 1)
        self.strategy = strategy
        self.met_a_sum = False  # until then, all strategies make the same moves

    def remove_divisions(self) -> bool:
        for _ in range(_MAX_MOVES):
            if all(e.is_affine for e in self.digits.results):
                return True
            innermost = sorted(self.innermost(), key=lambda d: (d.divisor, d.key))
            single = [d for d in innermost if len(d.inputs) == 1]
            sums = [d for d in innermost if len(d.inputs) > 1]
            self.met_a_sum |= bool(sums)
            ordered = single + sums if self.strategy is _MoveOrder.SPLIT_FIRST else sums + single
            if not any(map(self.reduce, ordered)):
                return False
        return False

    def innermost(self) -> list[Division]:
        atoms = {atom for e in self.digits.results for atom in e.atoms()}
        return [atom for atom in atoms if isinstance(atom, Division) and atom.depth == 1]

    def reduce(self, division: Division) -> bool:
        """Makes one move towards removing `division`, if there is one."""
        x, width = division.dividend, division.divisor
        terms = [(self.digits.axes[v], x.coefficient(v)) for v in variables_of([x])]
        if not all(axis.is_aligned for axis, _ in terms):
            return False
        (axis, k), *others = terms
        if not others and abs(k) == 1:
            self.split(axis, width, (x.constant if k > 0 else width - 1 - x.constant) % width)
            return True
        if any(axis.parts for axis, _ in terms):
            return False
        may_merge = self.strategy is not _MoveOrder.NEVER_MERGE
        return (may_merge and self.merge_any(terms)) or self.make_sum(terms, division)

    def new_var(self, extent: int) -> Var:
        return Var(Kind.DIM, next(self.indices), 0, extent - 1)

    def rewritten(self, replacements: Mapping[Any, Expr]) -> tuple[list[Expr], set[Var]]:
        results = list(map(simplify.substitution(replacements), self.digits.results))
        return results, set(variables_of(results))

    def split(self, axis: TiledAxis, width: int, phase: int) -> None:
        row_var = self.new_var((axis.var.upper + phase) // width + 1)
        column_var = self.new_var(width)
        replacements: dict[Expr, Expr] = {
            axis.var: weighted_sum([(row_var, width), (column_var, 1)], -phase)
        }
        if not phase:  # the usual digits, which the simplifier would take long to find
            replacements |= {axis.var // width: row_var, axis.var % width: column_var}
        results, used = self.rewritten(replacements)
        start = axis.start + phase
        row = TiledAxis(row_var, as_expr(1), as_expr(1), simplify(start // width))
        column = TiledAxis(column_var, axis.size, axis.size, simplify(start % width), axis.parts)
        if not axis.parts and (not phase or column_var not in used):
            row.size = simplify(ceildiv(axis.size + phase, width))
            row.step = simplify(ceildiv(axis.step, width))
            row.is_aligned = not phase and (column_var in used or not axis.overlaps)
            column.size = column.step = simplify(minimum(axis.size, width))
        else:
            column.is_aligned = False  # the tile lies within one row, anywhere
        has_whole_rows = not phase and not axis.parts and axis.extent % width == 0
        row.is_full = column.is_full = axis.is_full and has_whole_rows
        axis.split = Split(axis, width, phase, row, column, row_var in used, column_var in used)
        self.digits.moves.append(axis.split)
        self.replace([axis], [row, column], results)

    def make_sum(self, terms: list[tuple[TiledAxis, int]], reference: Division) -> bool:
        """Makes the whole of a dividend one axis, if its variables occur nowhere else."""
        linear = reference.dividend - reference.dividend.constant
        var = self.new_var(linear.bounds.size)
        replacements: dict[Expr, Expr] = {
            division: _in_terms_of(division, reference, var + linear.lower)
            for division in self.innermost()
        }
        results, used = self.rewritten(replacements)
        if used & reference.inputs or any(axis.overlaps for axis, _ in terms):
            return False
        start = weighted_sum([(axis.start, k) for axis, k in terms], -linear.lower)
        summed = TiledAxis(var, as_expr(1), as_expr(1), start, tuple(terms))
        summed.is_full = all(axis.is_full for axis, _ in terms)
        for axis, _ in terms:
            axis.merge = StridedSum(summed)
        self.replace([axis for axis, _ in terms], [summed], results)
        return True

    def merge_any(self, terms: list[tuple[TiledAxis, int]]) -> bool:
        """Merges two of a dividend's terms. Windows go first: their axes are not yet scaled."""
        pairs = [
            (major, minor, k // j)
            for (major, k), (minor, j) in permutations(terms, 2)
            if k % j == 0
        ]
        windows = [(a, b, r) for a, b, r in pairs if abs(r) < b.extent and b.size == b.extent]
        runs = [(a, b, r) for a, b, r in pairs if abs(r) == b.extent]
        return any(self.merge(*pair) for pair in windows + runs)

    def merge(self, major: TiledAxis, minor: TiledAxis, signed_ratio: int) -> bool:
        ratio = abs(signed_ratio)
        var = self.new_var(major.var.upper * ratio + minor.extent)
        position, start = var - major.var * ratio, minor.start
        if signed_ratio < 0:
            position, start = minor.var.upper - position, minor.extent - minor.size - start
        results, used = self.rewritten({minor.var: position})
        if major.var in used:
            return False
        if ratio < minor.extent or minor.overlaps:
            size, step = (major.size - 1) * ratio + minor.extent, major.step * ratio
        else:
            size, step = major.size * minor.size, major.step * minor.size
        merged = TiledAxis(
            var, simplify(size), simplify(step), simplify(major.start * ratio + start)
        )
        merged.is_full = major.is_full and minor.is_full
        major.merge = minor.merge = merge = Merge(major, minor, ratio, merged)
        self.digits.moves.append(merge)
        self.replace([major, minor], [merged], results)
        return True

    def replace(self, old: list[TiledAxis], new: list[TiledAxis], results: list[Expr]) -> None:
        for axis in old:
            del self.digits.axes[axis.var]
        self.digits.axes |= {axis.var: axis for axis in new}
        self.digits.results = results


def _in_terms_of(division: Division, reference: Division, value: Expr) -> Expr:
    """`division` in terms of `value`, which stands for the terms of the dividend of `reference`.

    That works if those terms are a multiple of its own: with `value` for `2 * x`, `x // 3` is
    `value // 6`. Otherwise `division` stays as it is.
    """
    x, wanted = division.dividend, reference.dividend
    scale = wanted.terms[0][1] // x.terms[0][1]
    if (x * scale).terms != wanted.terms:
        return division
    value *= 1 if scale > 0 else -1
    if abs(scale) == 1:
        return division.rebuild(value + x.constant)
    if not isinstance(division, FloorDiv):
        return division
    # Any addend below the scale keeps the quotient. This one makes it wrap with `reference`.
    constant = x.constant * abs(scale)
    in_step = wanted.constant if scale > 0 else -1 - wanted.constant
    if (addend := (in_step - constant) % reference.divisor) < abs(scale):
        constant += addend
    return (value + constant) // (division.divisor * abs(scale))
