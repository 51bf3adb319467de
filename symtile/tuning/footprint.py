"""The peak bytes of live tiles, and a limit on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symtile.affine import Expr, Var, as_expr, variables_of, weighted_sum
from symtile.integers import ceil_div
from symtile.kernel.aliases import find_aliases
from symtile.kernel.blocks import Block
from symtile.kernel.symbolic import SymbolicKernel, last_uses
from symtile.tiling import ALWAYS, NEVER, Box, Condition, Rewriter, all_of, timed, within
from symtile.tuning.memory import whole_bytes
from symtile.tuning.terms import Factor, as_terms


class Stored(NamedTuple):
    """The elements of one copy of a block, after padding, and the width of each."""

    volume: Expr
    bits: int


@dataclass(frozen=True)
class Footprint:
    """The bits that are live at each step that may be the fullest.

    A softmax holds a value both as its tile and as whole rows. Where `aliases_coincide`, such
    blocks are one, and the steps are `shared`; elsewhere they are `apart`.
    """

    apart: tuple[Expr, ...]
    shared: tuple[Expr, ...]
    aliases_coincide: Condition

    @classmethod
    def of(cls, kernel: SymbolicKernel, stored: Mapping[Block, Stored], buffers: int) -> Footprint:
        order = kernel.operations
        holders: dict[Block, Block] = {}
        conditions: list[Condition] = []
        for block, aliases in find_aliases(order):
            is_buffered = buffers > 1 and block.is_input  # then each mask has its own buffers
            alias = next((x for x in aliases if not is_buffered or block.has_mask_of(x)), None)
            holders[block] = holders[alias] if alias else block
            conditions += [aliases[alias]] if alias else []
        joint: dict[Block, list[Block]] = {}
        for block in order:
            joint.setdefault(holders[block], []).extend(holders[x] for x in block.operands)
        apart = _fullest_steps({block: block.operands for block in order}, stored, buffers)
        shared = _fullest_steps(joint, stored, buffers) if len(joint) < len(order) else apart
        return cls(apart, shared, NEVER if shared == apart else all_of(dict.fromkeys(conditions)))

    def peak_bytes(self, values: dict[Any, int]) -> int:
        steps = self.shared if self.aliases_coincide.holds(values) else self.apart
        return ceil_div(int(max(step.evaluate(values) for step in steps)), 8)

    def to_sympy(self) -> Any:
        import sympy

        shared = _peak_formula(self.shared), self.aliases_coincide.to_sympy()
        return sympy.Piecewise(shared, (_peak_formula(self.apart), True))

    def at_most(self, limit: int) -> Condition:
        condition = Fits(self, limit)
        is_met = condition.over({v: v.bounds for v in condition.variables})
        return {True: ALWAYS, False: NEVER, None: condition}[is_met]


def _fullest_steps(
    operands: Mapping[Block, Sequence[Block]], stored: Mapping[Block, Stored], buffers: int
) -> tuple[Expr, ...]:
    distinct = list(dict.fromkeys(stored[block].volume for block in operands))
    numbers = {volume: number for number, volume in enumerate(distinct)}
    live = np.zeros(len(distinct), np.int64)  # the bits that go with an element of each volume
    fullest = np.zeros((0, len(distinct)), np.int64)

    def hold(block: Block, copies: int) -> None:
        live[numbers[stored[block].volume]] += copies * stored[block].bits

    buffered = {block for block in operands if buffers > 1 and block.is_transferred}
    for block in buffered:
        hold(block, buffers * (block.is_input + block.is_output))
    for block, dead in timed(last_uses(operands)):
        if block not in buffered:
            hold(block, 1)
        dying = [operand for operand in dead if operand not in buffered]
        if (dying or block.is_output) and not (live <= fullest).all(axis=1).any():
            fullest = np.vstack([fullest[~(fullest <= live).all(axis=1)], live])
        for operand in dying:
            hold(operand, -1)
    steps: list[_Sum] = []
    for row in timed(fullest.tolist()):
        step = _Sum(weighted_sum(zip(distinct, row, strict=True)))
        if not any(step.is_at_most(known) for known in steps):
            steps = [known for known in steps if not known.is_at_most(step)] + [step]
    return tuple([step.expr for step in steps]) or (as_expr(0),)


class _Sum:
    """A sum of products, with each product as a set so that it is quick to compare."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr
        terms = as_terms(expr)
        self._weights = None
        if terms is not None:
            by_length = sorted(terms, key=lambda term: len(term.factors))
            self._weights = Counter[frozenset[tuple[Factor, int]]]()
            for weight, factors in by_length:
                self._weights[_as_set(factors)] += weight

    def is_at_most(self, other: _Sum) -> bool:
        """Whether each term is matched by terms of `other` with its factors, or with more.

        Sizes are at least 1, so `3 * a` is at most `a + 2 * a * b`.
        """
        if self._weights is None or other._weights is None:
            return False
        unmatched = dict(other._weights)
        for factors, weight in reversed(self._weights.items()):
            for larger in filter(factors.issubset, unmatched):
                matched = min(weight, unmatched[larger])
                weight, unmatched[larger] = weight - matched, unmatched[larger] - matched
            if weight:
                return False
        return True


def _as_set(factors: Sequence[Factor]) -> frozenset[tuple[Factor, int]]:
    """Each factor with the number of its repeat."""
    return frozenset((f, n) for f, count in Counter(factors).items() for n in range(count))


def _peak_formula(steps: Sequence[Expr]) -> Any:
    import sympy

    counts = [step.to_sympy() / 8 for step in steps]
    # sympy would spend seconds trying to order the steps.
    return whole_bytes(sympy.Max(*counts, evaluate=False) if counts[1:] else counts[0], counts)


@dataclass(frozen=True)
class Fits(Condition):
    """The live tiles never take more than `limit` bytes."""

    footprint: Footprint
    limit: int

    @cached_property
    def variables(self) -> frozenset[Var]:
        steps = (*self.footprint.apart, *self.footprint.shared)
        return self.footprint.aliases_coincide.variables.union(variables_of(steps))

    def holds(self, values: dict[Any, int]) -> bool:
        return self.footprint.peak_bytes(values) <= self.limit

    def over(self, box: Box) -> bool | None:
        footprint = self.footprint
        is_shared = footprint.aliases_coincide.over(box)
        cases = {True: footprint.shared, False: footprint.apart}
        answers = {
            self._fit(steps, box) for case, steps in cases.items() if is_shared in (case, None)
        }
        return answers.pop() if len(answers) == 1 else None

    def _fit(self, steps: Sequence[Expr], box: Box) -> bool | None:
        bounds = [step.bounds_within(box) for step in steps]
        if any(lower > 8 * self.limit for lower, _ in bounds):
            return False
        return True if all(upper <= 8 * self.limit for _, upper in bounds) else None

    def cases(self) -> list[list[Condition]]:
        """The same sizes, as cases that each put plain limits on sums of products.

        They overlap, as what fits apart also fits shared.
        """
        footprint, bits = self.footprint, 8 * self.limit
        cases = ((footprint.aliases_coincide, footprint.shared), (ALWAYS, footprint.apart))
        return [
            [case, *(within(step, upper=bits) for step in steps)]
            for case, steps in cases
            if case != NEVER
        ]

    def rewrite(self, rewriter: Rewriter) -> Condition:
        old = self.footprint
        apart, shared = (tuple(map(rewriter, steps)) for steps in (old.apart, old.shared))
        return Footprint(apart, shared, old.aliases_coincide.rewrite(rewriter)).at_most(self.limit)

    def to_sympy(self) -> Any:
        return self.footprint.to_sympy() <= self.limit

    def __str__(self) -> str:
        return f"peak bytes <= {self.limit}"
