"""Turns a group's digits into conditions on the sizes, and formulas for its box.

Together the conditions always imply that the sizes are valid. Each also says whether it is
necessary, and when all are, the formulas are exact. The arguments stand beside the cases.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

from symtile.affine import Attempt, Expr, Var, as_expr, select, simplify
from symtile.tiling.closed_form import progressions
from symtile.tiling.closed_form.axes import Merge, Split, TiledAxis
from symtile.tiling.closed_form.containment import may_hold_whole_rows, within_one_row
from symtile.tiling.closed_form.digits import Digits, find_digits
from symtile.tiling.closed_form.progressions import ProgressionTerm, choose
from symtile.tiling.conditions import ALWAYS, NEVER, Condition, all_of, divides, equals, within


class DerivedCondition(NamedTuple):
    """What one move or one result asks of the sizes."""

    condition: Condition
    why: str
    results: frozenset[int]  # the positions in the group that it concerns
    is_necessary: bool = True


class BoxSide(NamedTuple):
    """One result's side of the box. `shift` leads from a tile's first read to its offset."""

    shift: Expr
    size: Expr
    stride: Expr


@dataclass(frozen=True)
class Formulas:
    """The conditions and the box of a group. If `is_exact`, no other sizes are valid."""

    requirements: list[DerivedCondition]
    is_exact: bool
    _find_sides: Callable[[], list[BoxSide]]

    @cached_property
    def sides(self) -> list[BoxSide]:
        """Found when asked for, as checking sizes does not need them."""
        return self._find_sides()

    @property
    def condition(self) -> Condition:
        return all_of(requirement.condition for requirement in self.requirements)


def derive_formulas(results: Sequence[Expr], sizes: Mapping[Var, Expr]) -> Formulas | None:
    """Exact formulas if some can be found, else sufficient ones, else None."""
    best = None
    for digits in find_digits(results, sizes):
        with Attempt():
            formulas = _FormulaDeriver(digits).formulas(results)
            if formulas.is_exact:
                return formulas
            best = best or formulas
    return best


class _FormulaDeriver:
    """`terms` has what moves each result within a tile, and `feeds` the results of each axis."""

    def __init__(self, digits: Digits) -> None:
        self.digits = digits
        self.terms: list[list[ProgressionTerm]] = []
        self.feeds: dict[TiledAxis, frozenset[int]] = {}
        # For the row of a shuffle, 1 at the size that lacks only the last element, and else 0.
        self.short_of_one: dict[TiledAxis, Expr] = {}
        for position, e in enumerate(digits.results):
            axes = [(axis, k) for v, axis in digits.axes.items() if (k := e.coefficient(v))]
            steps = [(mover, k * j) for axis, k in axes for mover, j in axis.movers]
            moving = [ProgressionTerm(a, abs(k), k > 0) for a, k in steps if a.size.upper > 1]
            self.terms.append(sorted(moving, key=lambda t: (t.stride, t.axis.size.lower == 1)))
            for axis, _ in axes:
                self.feeds[axis] = self.feeds.get(axis, frozenset()) | {position}

    def formulas(self, results: Sequence[Expr]) -> Formulas:
        moves = self.digits.moves
        found = [self.for_split(m) if isinstance(m, Split) else self.for_merge(m) for m in moves]
        for axis, fed in self.feeds.items():
            if len(fed) > 1:
                why = "a step that moves two results at once reads a diagonal, not a box"
                found += [DerivedCondition(equals(a.size, 1), why, fed) for a, _ in axis.movers]
        for position, terms in enumerate(self.terms):
            for k in range(1, len(terms)):
                why = f"shorter steps must fill the gaps that steps of {terms[k].stride} leave"
                condition = progressions.leaves_no_gap(terms[: k + 1])
                found.append(DerivedCondition(condition, why, frozenset([position])))
        requirements = [r for r in found if r.condition != ALWAYS]
        # A merge of ragged axes has values that never occur, and those refute nothing.
        is_exact = all(r.is_necessary for r in requirements) and all(
            move.merged.is_full for move in moves if isinstance(move, Merge)
        )
        return Formulas(requirements, is_exact, partial(self.sides, results))

    def for_split(self, split: Split) -> DerivedCondition:
        axis, width, results = split.axis, split.width, self.reaches(split.axis)
        if _may_end_short(split):
            first, last = width - split.phase, split.row.var.upper * width - split.phase
            # Any first tile is a box here, and a second one may end before it would have to wrap.
            is_last = within(axis.step, max(last, axis.extent - first)) | _is_whole(axis)
            condition = within_one_row(split) | divides(width, axis.step) | is_last
            why = f"each tile must meet the multiples of {width} in the same places"
            return DerivedCondition(condition, why, results, self.shows_every_carry(axis))

        # With rows and columns in different results, a first tile that wraps is a box only if it
        # holds whole rows: else its hull lacks a corner, which no other term can supply. And if
        # it does not wrap, no tile may.
        has_corners = not axis.parts and not axis.is_merged_later
        is_necessary = self.shows_every_carry(axis) and (has_corners or self.has_no_window(axis))
        if split.phase or axis.parts:
            why = f"no tile can hold whole rows of {width}, so each must lie within one"
            is_necessary &= not axis.parts or (axis.is_full and not may_hold_whole_rows(split))
            return DerivedCondition(within_one_row(split), why, results, is_necessary)
        if axis.overlaps:
            condition = _overlapping_rows(axis, width)
        else:
            axis, width = self.undivided(axis, width)
            condition = divides(axis.size, width) | divides(width, axis.size)
        why = f"a tile must lie within one row of {width}, or hold whole rows"
        if self.is_shuffle(split):
            condition |= self.lacks_only_the_last(split)
        return DerivedCondition(condition, why, results, is_necessary)

    def undivided(self, axis: TiledAxis, width: int) -> tuple[TiledAxis, int]:
        """The same boundary on the axis that `axis` is a digit of, where it reads better."""
        for move in reversed(self.digits.moves):
            if isinstance(move, Split) and move.is_plain and not _may_end_short(move):
                if move.row is axis:
                    axis, width = move.axis, width * move.width
                elif move.column is axis and move.width % width == 0:
                    axis = move.axis
        return axis, width

    def lacks_only_the_last(self, shuffle: Split) -> Condition:
        """A transposed index leaves no gap when just its last element is missing.

        `d0 mod 2 * 3 + d0 floordiv 2` takes 0..4 to 0, 3, 1, 4, 2, and only 5 to 5.
        """
        axis, (position,) = shuffle.axis, self.feeds[shuffle.row]
        terms = {term.axis: term for term in self.terms[position]}
        row, column = terms.get(shuffle.row), terms.get(shuffle.column)
        if not row or not column or row.ascends != column.ascends or row.stride > column.stride:
            return NEVER
        lacking = axis.extent - axis.size
        self.short_of_one[row.axis] = select(2 - lacking, 0, lacking)
        longer = [t for t in terms.values() if t.stride > row.stride and t is not column]
        return equals(axis.size, axis.extent - 1) & all_of(equals(t.axis.size, 1) for t in longer)

    def for_merge(self, merge: Merge) -> DerivedCondition:
        major, minor, merged = merge.major, merge.minor, merge.merged
        condition = _is_whole(minor)
        if not merge.is_window and not minor.overlaps:
            condition |= equals(major.size, 1) & divides(minor.size, minor.extent)
        why = f"a tile must be one run of the flat index, which counts in rows of {merge.ratio}"
        is_necessary = (
            self.is_separated(merged) and self.has_no_window(merged) and _wraps_everywhere(merge)
        )
        return DerivedCondition(condition, why, self.reaches(merged), is_necessary)

    def sides(self, results: Sequence[Expr]) -> list[BoxSide]:
        return [self.side(position, result) for position, result in enumerate(results)]

    def side(self, position: int, result: Expr) -> BoxSide:
        terms = self.terms[position]
        if not self.digits.moves and len({term.ascends for term in terms}) <= 1:
            sign = 1 if not terms or terms[0].ascends else -1
            return BoxSide(as_expr(0), progressions.size(terms), progressions.stride(terms, sign))
        first_read = result.evaluate(dict.fromkeys(result.variables, 0))
        starts = {v: axis.start for v, axis in self.digits.axes.items()}
        corner = self.digits.results[position].substitute(starts) - first_read
        lowest = corner - progressions.reach([term for term in terms if not term.ascends])
        highest, size = lowest + progressions.reach(terms), progressions.size(terms)
        for k, term in enumerate(terms):
            if lacking := self.short_of_one.get(term.axis):
                size -= lacking * progressions.size(terms[:k])
                highest -= lacking * (term.stride * term.ascends)
                lowest += lacking * (term.stride * (not term.ascends))
        lowest, highest, size = simplify(lowest), simplify(highest), simplify(size)
        if lowest in (0, highest):
            return BoxSide(lowest, size, progressions.stride(terms, 1))
        # The box runs downwards if the tile's first read is its highest.
        up, down = progressions.stride(terms, 1), progressions.stride(terms, -1)
        return BoxSide(choose(highest, as_expr(0), lowest), size, choose(highest, down, up))

    def reaches(self, axis: TiledAxis) -> frozenset[int]:
        """The results that depend on `axis`."""
        if axis.split:
            return self.reaches(axis.split.row) | self.reaches(axis.split.column)
        return self.reaches(axis.merge.merged) if axis.merge else self.feeds.get(axis, frozenset())

    def is_separated(self, axis: TiledAxis) -> bool:
        """Whether each digit of `axis` is used, and no result takes two of them."""
        if axis.merge:
            return len(axis.merge.merged.parts) <= 1 and self.is_separated(axis.merge.merged)
        if not axis.split:
            return axis in self.feeds
        row, column = axis.split.row, axis.split.column
        is_apart = self.reaches(row).isdisjoint(self.reaches(column))
        return is_apart and self.is_separated(row) and self.is_separated(column)

    def shows_every_carry(self, axis: TiledAxis) -> bool:
        """Whether the results show it whenever a digit of `axis` wraps and carries into the next.

        This is what makes a split's condition necessary. Take `(d0 floordiv 6, d0 mod 6)`. A step
        within a row moves the results by (0, 1), and a step that carries moves them by (1, -5).
        At size 4 the first tile, 0..3, never carries, but the second, 4..7, does so after 5. The
        two steps differ, so the tiles read different patterns, and the size is invalid.

        In `(d0 floordiv 6 * 6 + d0 mod 6)` both steps are 1, and a carry proves nothing. The steps
        differ if each digit has a result of its own. They still do if some digits are unused, or
        if the top two are shuffled into one result.
        """
        split = axis.split
        if not split:
            return self.is_separated(axis)
        if self.is_separated(axis) or self.is_shuffle(split):
            return True
        row, column, inner = split.row, split.column, split.row.split
        if axis.is_merged_later or column.split or (inner and not inner.is_plain):
            return False
        if not split.uses_column:
            return (
                not axis.parts and self.shows_every_carry(row) and (not inner or inner.uses_column)
            )
        if not split.uses_row:
            return _may_end_short(split)
        is_apart = self.reaches(row).isdisjoint(self.reaches(column))
        return split.is_plain and is_apart and self.shows_every_carry(row)

    def is_shuffle(self, split: Split) -> bool:
        """Whether row and column are whole digits of one result, other than in their old order."""
        results = self.feeds.get(split.row, frozenset())
        if len(results) != 1 or results != self.feeds.get(split.column):
            return False
        e = self.digits.results[min(results)]
        return (
            e.coefficient(split.row.var) != e.coefficient(split.column.var) * split.width
            and split.is_plain
            and split.row.is_full
            and self.has_no_window(split.axis)
        )

    def has_no_window(self, axis: TiledAxis) -> bool:
        """Whether no window adds to the results of `axis`, and so could fill their gaps."""
        for position in self.reaches(axis):
            terms = sorted((abs(k), v.upper + 1) for v, k in self.digits.results[position].terms)
            if any(after < k * extent for (k, extent), (after, _) in pairwise(terms)):
                return False
        return True


def _is_whole(axis: TiledAxis) -> Condition:
    return equals(axis.size, axis.extent)


def _may_end_short(split: Split) -> bool:
    """Whether a partial last row reads nothing new, and no later move minds it."""
    if split.axis.parts or split.axis.is_merged_later or split.column.split:
        return False
    if not split.uses_column:
        return True
    if not split.uses_row:
        return not split.phase
    return split.is_plain and _ends_in_repeat(split.row)


def _ends_in_repeat(axis: TiledAxis) -> bool:
    """Whether the last point of `axis` reads what an earlier one does."""
    split = axis.split
    if not split or not split.is_plain:
        return False
    ends_inside_a_run = not split.uses_column and axis.var.upper % split.width > 0
    return not split.uses_row or ends_inside_a_run or _ends_in_repeat(split.row)


def _overlapping_rows(axis: TiledAxis, width: int) -> Condition:
    """Each tile of a window holds whole rows. A lone tile need not step by whole rows."""
    halo = axis.size - axis.step
    repeated = divides(width, axis.size if halo.terms else halo) & divides(width, axis.step)
    return repeated | (_is_whole(axis) & divides(width, axis.extent))


def _wraps_everywhere(merge: Merge) -> bool:
    """Whether a later split refutes every tile that is not one run of the merged index.

    Such a tile is no box if it wraps at a width that is unrelated to the ratio, so no tile may
    wrap. But when the width divides the whole extent, rows end at every possible place.
    """
    axis, ratio, width = merge.merged, merge.ratio, 1
    while isinstance(axis.merge, Merge):
        ratio *= axis.merge.ratio if axis is axis.merge.major else 1
        axis = axis.merge.merged
    while axis.split and axis.split.row.is_full:
        width *= axis.split.width
        if ratio % width and width % ratio:
            return True
        axis = axis.split.row
    return False
