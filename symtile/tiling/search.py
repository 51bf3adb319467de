"""Branch and bound on boxes of sizes: halve a box, and drop each half that intervals rule out.

The work follows the number of answers and the logarithm of the extents, not the extents.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from symtile.affine import Effort, Interval, Var
from symtile.tiling.conditions import AllOf, Box, Condition, Within

_STEPS_PER_BOX = 15
_STEPS_PER_CONDITION = 3
_STEPS_PER_BOUND = 3  # of a size, or of an operation on sizes


@dataclass(eq=False, slots=True)
class Branch:
    """A box of sizes, and conditions on them. Once it is pruned, all of those are undecided."""

    box: Box
    conditions: Sequence[Condition]
    is_pruned: bool = False

    def prune(self, effort: Effort) -> bool:
        """Drops the conditions that hold all over the box. False if one fails all over it."""
        if self.is_pruned or not self.conditions:
            return True
        effort.spend(_STEPS_PER_BOX + _STEPS_PER_CONDITION * len(self.conditions))
        bounds = dict(self.box)  # the conditions add the bounds of their operations
        remaining: list[Condition] = []
        for condition in self.conditions:
            left = condition.given(bounds)
            if left is False:
                return False
            if left is not True:
                remaining += left.parts if type(left) is AllOf else [left]
        effort.charge(_STEPS_PER_BOUND * len(bounds))
        self.conditions, self.is_pruned = remaining, True
        return True

    def halves(self, v: Var, middle: int | None = None) -> list[Branch]:
        """The box, cut along `v` after `middle`. The default is a bound that must hold, if any."""
        lower, upper = self.box[v]
        if middle is None:
            # Small sizes are the likely ones, so the first cuts are by magnitude.
            middle = min((lower + upper) // 2, 16 * lower)
            for condition in self.conditions:
                if type(condition) is Within and condition.expr is v:
                    least, most = condition.interval
                    middle = least - 1 if lower < least else most
        return [
            Branch(self.box | {v: Interval(lower, middle)}, self.conditions),
            Branch(self.box | {v: Interval(middle + 1, upper)}, self.conditions),
        ]


def branch_and_bound(
    root: Branch,
    split: Callable[[Branch], list[Branch] | None],
    effort: Effort,
    key: Callable[[Box], Any] | None = None,
) -> Iterator[Branch]:
    """The leaves under `root` that are not ruled out. `split` gives None for a leaf.

    The box with the least `key` is taken first. Without a key, the search is depth first.
    """
    serials = count(-1, -1)  # of equal keys, the latest comes first
    pending: list[tuple[Any, int, Branch]] = [(None, 0, root)]

    def next_leaf() -> Branch | None:
        with effort:
            while pending:
                branch = heapq.heappop(pending)[-1]
                children = split(branch) if branch.prune(effort) else []
                if children is None:
                    return branch
                for child in reversed(children):
                    heapq.heappush(pending, (key(child.box) if key else 0, next(serials), child))
        return None

    return iter(next_leaf, None)


def whole_box(conditions: Iterable[Condition]) -> Box:
    variables = {v for condition in conditions for v in condition.variables}
    return {v: v.bounds for v in sorted(variables, key=lambda v: v.index)}


def _open_variables(conditions: Sequence[Condition], box: Box) -> list[Var]:
    used = {v for condition in conditions for v in condition.variables}
    return [v for v, (lower, upper) in box.items() if lower < upper and v in used]


def _next_cut(conditions: Sequence[Condition], box: Box) -> Var:
    """The size to bisect. A clash shows soonest in the condition with the fewest left to choose."""
    fewest = min([_open_variables([c], box) for c in conditions], key=len)
    # Tiles of similar sizes behave alike, so the magnitudes are settled first.
    return min(fewest, key=lambda v: (box[v].upper < 4 * box[v].lower, box[v].size))


def is_feasible(conditions: Sequence[Condition], box: Box, effort: Effort) -> bool:
    """Whether some sizes in `box` satisfy all of `conditions`."""
    return _solved_part(Branch(box, conditions), effort) is not None


def _solved_part(root: Branch, effort: Effort) -> Branch | None:
    """A part of the box in which all sizes satisfy the conditions, or None if none do."""

    def split(branch: Branch) -> list[Branch] | None:
        if not branch.conditions:
            return None
        return branch.halves(_next_cut(branch.conditions, branch.box))

    return next(branch_and_bound(root, split, effort), None)


def feasible_values(conditions: Sequence[Condition], box: Box, v: Var) -> Iterator[int]:
    """The values of `v`, ascending, that some sizes in `box` complete to a solution."""
    if not conditions:
        yield from range(box[v].lower, box[v].upper + 1)
        return
    effort = Effort()
    known = Interval(1, 0)  # values that were last seen to have a solution

    def split(branch: Branch) -> list[Branch] | None:
        nonlocal known
        still_open = _open_variables(branch.conditions, branch.box)
        if still_open != [v] and not (known & branch.box[v]).size:
            if (solved := _solved_part(branch, effort)) is None:
                return []
            known = solved.box[v]
        return branch.halves(v) if v in still_open else None

    for leaf in branch_and_bound(Branch(box, conditions), split, effort):
        yield from range(leaf.box[v].lower, leaf.box[v].upper + 1)
        effort.spent = 0  # the limit is on the way from one value to the next


def closest(
    conditions: Sequence[Condition], box: Box, target: dict[Var, int], effort: Effort
) -> dict[Var, int] | None:
    """The solution in `box` whose sizes differ least, in total, from `target`."""

    def distance(box: Box) -> tuple[int, list[int]]:
        """How far the box is from the target, and its point that is nearest."""
        total, point = 0, []
        for v, (lower, upper) in box.items():
            wanted = target[v]
            size = lower if wanted < lower else upper if wanted > upper else wanted
            total += abs(size - wanted)
            point.append(size)
        return total, point

    def nearest_point(box: Box) -> dict[Var, int]:
        return dict(zip(box, distance(box)[1], strict=True))

    def split(branch: Branch) -> list[Branch] | None:
        values = nearest_point(branch.box)
        for condition in branch.conditions:
            if not condition.holds(values):
                return branch.halves(_next_cut([condition], branch.box))
        return None

    leaf = next(branch_and_bound(Branch(box, conditions), split, effort, distance), None)
    return None if leaf is None else nearest_point(leaf.box)
