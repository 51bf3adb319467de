"""Finds sizes that satisfy conditions, by bisecting boxes of sizes and pruning with intervals.

The work follows the number of answers and the logarithm of the extents, not the extents.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence

from symtile.affine import Budget, Interval, Var
from symtile.tiling.conditions import AllOf, Box, Condition, Within


def whole_box(conditions: Iterable[Condition]) -> Box:
    variables = {v for condition in conditions for v in condition.variables}
    return {v: v.bounds for v in sorted(variables, key=lambda v: v.index)}


def undecided(conditions: Sequence[Condition], box: Box) -> list[Condition] | None:
    """What `box` leaves open of the conditions, or None if it breaks one."""
    scratch = dict(box)
    remaining: list[Condition] = []
    for condition in conditions:
        left = condition.given(scratch)
        if left is False:
            return None
        if left is not True:
            remaining += left.parts if type(left) is AllOf else [left]
    return remaining


def _halves(box: Box, v: Var, conditions: Sequence[Condition]) -> tuple[Box, Box]:
    """The box, cut in two along `v`: at a bound that must hold, if there is one."""
    lower, upper = box[v]
    # Small sizes are the likely ones, so the first cuts are by magnitude.
    middle = min((lower + upper) // 2, 16 * lower)
    for condition in conditions:
        if type(condition) is Within and condition.expr is v:
            least, most = condition.interval
            middle = least - 1 if lower < least else most
    return box | {v: Interval(lower, middle)}, box | {v: Interval(middle + 1, upper)}


def _open_variables(conditions: Sequence[Condition], box: Box) -> list[Var]:
    used = {v for condition in conditions for v in condition.variables}
    return [v for v, (lower, upper) in box.items() if lower < upper and v in used]


def _next_cut(conditions: Sequence[Condition], box: Box) -> Var:
    """The size to bisect. A clash shows soonest in the condition with the fewest left to choose."""
    fewest = min([_open_variables([c], box) for c in conditions], key=len)
    # Tiles of similar sizes behave alike, so the magnitudes are settled first.
    return min(fewest, key=lambda v: (box[v].upper < 4 * box[v].lower, box[v].size))


def is_feasible(conditions: Sequence[Condition], box: Box, budget: Budget) -> bool:
    """Whether some sizes in `box` satisfy all of `conditions`."""
    return _solutions(conditions, box, budget) is not None


def _solutions(conditions: Sequence[Condition], box: Box, budget: Budget) -> Box | None:
    """A part of `box` in which all sizes satisfy `conditions`, or None if none do."""
    pending = [(conditions, box)]
    while pending:
        budget.check()
        conditions, box = pending.pop()
        remaining = undecided(conditions, box)
        if remaining == []:
            return box
        if remaining:
            v = _next_cut(remaining, box)
            pending += [(remaining, half) for half in reversed(_halves(box, v, remaining))]
    return None


def feasible_values(conditions: Sequence[Condition], box: Box, v: Var) -> Iterator[int]:
    """The values of `v`, ascending, that some sizes in `box` complete to a solution."""
    pending, budget = [(conditions, box)], Budget()
    known: Box | None = None
    while pending:
        budget.check()
        conditions, box = pending.pop()
        remaining = undecided(conditions, box)
        if remaining is None:
            continue
        still_open = _open_variables(remaining, box)
        is_known = known is not None and (known[v] & box[v]).size > 0
        if still_open != [v] and not is_known:
            if (found := _solutions(remaining, box, budget)) is None:
                continue
            known = found
        if v in still_open:
            pending += [(remaining, half) for half in reversed(_halves(box, v, remaining))]
        else:
            yield from range(box[v].lower, box[v].upper + 1)
            budget = Budget()


def closest(
    conditions: Sequence[Condition], box: Box, target: dict[Var, int], budget: Budget
) -> dict[Var, int] | None:
    """The solution in `box` whose sizes differ least, in total, from `target`."""

    def entry(
        conditions: Sequence[Condition], box: Box
    ) -> tuple[int, list[int], int, Box, Sequence[Condition]]:
        point = [min(max(target[v], lower), upper) for v, (lower, upper) in box.items()]
        distance = sum(abs(n - target[v]) for v, n in zip(box, point, strict=True))
        return distance, point, id(box), box, conditions

    heap = [entry(conditions, box)]
    while heap:
        budget.check()
        _, point, _, box, conditions = heapq.heappop(heap)
        remaining = undecided(conditions, box)
        if remaining is None:
            continue
        values = dict(zip(box, point, strict=True))
        broken = next((c for c in remaining if not c.holds(dict(values))), None)
        if broken is None:
            return values
        v = _next_cut([broken], box)
        for half in _halves(box, v, remaining):
            heapq.heappush(heap, entry(remaining, half))
    return None
