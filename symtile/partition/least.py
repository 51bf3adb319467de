"""Finds the fewest instructions to materialize, so that an analysis with no sizes has some.

Materializing a value hides all that the outputs read only through it: the values that it dominates.
So only those that nothing dominates need to be tried to find how few will do. Each is then moved
down its tree of dominators as far as it can go, which leaves as much as possible in the kernel.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from symtile.analysis.tile_analysis import TileAnalysis
from symtile.errors import ArgumentError, UndecidedError
from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.graph.inline import FlatGraph, Value, ancestors
from symtile.program.analysis import Analysis
from symtile.tiling import Clause, Requirement
from symtile.tuning import DeviceOrTargets, DeviceTilings, Memory, Tilings

MOST_TRIALS = 48
"""How many sets are tried to find how few instructions will do."""

_MOST_SWAPS = 8


class LeastCuts(NamedTuple):
    """With `instructions` materialized there are sizes. Without, those in `clashing` allow none.

    Unless it `is_least`, a smaller set may exist, though none of these can be left out.
    """

    instructions: tuple[Instruction, ...]
    is_least: bool
    clashing: tuple[Instruction, ...]

    @property
    def names(self) -> list[str]:
        """As `materialize` takes them."""
        return list(dict.fromkeys(instruction.name for instruction in self.instructions))


def least_cuts(
    analysis: TileAnalysis,
    target: DeviceOrTargets = None,
    memory: Memory = None,
    require: Requirement = None,
) -> LeastCuts | None:
    """The set is empty if there are sizes already. It is None if no set gives any.

    >>> from symtile import load_hlo
    >>> a = load_hlo('''x = f32[6,8] parameter(0)
    ...                 flat = f32[48] reshape(x)
    ...                 y = f32[48] negate(flat)
    ...                 z = f32[48] exponential(y)''').analyze()
    >>> least_cuts(a, require="t0 == 12").names
    ['flat']
    """
    return _CutSearch(analysis, target, memory, require).least()


class _CutSearch:
    def __init__(
        self, analysis: TileAnalysis, target: DeviceOrTargets, memory: Memory, require: Requirement
    ) -> None:
        self._analysis, self._limits = analysis, (target, memory, require)
        self._values = ancestors(analysis.outputs)
        self._dominators = _dominators(self._values, analysis.outputs)
        self._tried: dict[frozenset[Value], bool] = {}

    def least(self) -> LeastCuts | None:
        conflict = self._conflict()
        if not conflict:
            return LeastCuts((), True, ())
        said = " ".join(f"{clause.origin} {clause.why}" for clause in conflict)
        clashing = [x for x in self._values if x.instruction.label in said]
        tops = [x for x, above in self._dominators.items() if not above and self._can_cut(x)]
        operands = {x for output in self._analysis.outputs for x in output.operands}
        cuts = [x for x in tops if x in operands]
        if not cuts or not self._has_sizes(cuts):
            return None
        for cut in list(cuts):
            if self._has_sizes(rest := [x for x in cuts if x is not cut]):
                cuts = rest
        smaller = (x for n in range(1, len(cuts)) for x in itertools.combinations(tops, n))
        tried = itertools.islice(smaller, MOST_TRIALS)
        cuts = list(next((x for x in tried if self._has_sizes(x)), cuts))
        is_least = len(cuts) <= len(next(smaller, cuts))
        for place, cut in enumerate(cuts):
            below = [x for x in ancestors([cut]) if x in tops and x not in cuts][:_MOST_SWAPS]
            swaps = (x for x in below if self._has_sizes([*cuts[:place], x, *cuts[place + 1 :]]))
            cuts[place] = next(swaps, cut)
        for place in range(len(cuts)):
            cuts[place] = self._lowest(cuts, place, clashing)
        found, blamed = (
            tuple(dict.fromkeys(x.instruction for x in sorted(values, key=lambda x: x.order)))
            for values in (cuts, clashing)
        )
        return LeastCuts(found, is_least, blamed)

    def _can_cut(self, value: Value) -> bool:
        is_scalar_constant = value.is_constant and not value.type.rank
        is_given = isinstance(value.operation, ops.Parameter)
        return not (is_given or is_scalar_constant or value in self._analysis.outputs)

    def _lowest(self, cuts: Sequence[Value], place: int, clashing: Sequence[Value]) -> Value:
        """The furthest value from the outputs that does the job of `cuts[place]`."""

        def fails(value: Value) -> bool:
            return not self._has_sizes([*cuts[:place], value, *cuts[place + 1 :]])

        paths = [path for x in clashing if (path := self._path(cuts[place], x))]
        paths = paths or [self._path(cuts[place], self._heaviest_below(cuts[place]))]
        ends = (path[bisect.bisect_left(path, True, lo=1, key=fails) - 1] for path in paths)
        return min(ends, key=lambda value: value.order)

    def _path(self, top: Value, bottom: Value) -> list[Value]:
        """The dominators from `top` down to `bottom`, or nothing if it does not dominate that."""
        path = [bottom]
        while path[-1] is not top and (above := self._dominators[path[-1]]):
            path.append(above)
        return list(filter(self._can_cut, reversed(path))) if path[-1] is top else []

    def _heaviest_below(self, top: Value) -> Value:
        """Goes down from `top`, each time to the value that hides the most."""
        hidden = Counter(self._values)
        heaviest: dict[Value | None, Value] = {}
        for value in self._values:
            if above := self._dominators[value]:
                hidden[above] += hidden[value]
                heaviest[above] = max(heaviest.get(above, value), value, key=hidden.__getitem__)
        while top in heaviest:
            top = heaviest[top]
        return top

    def _has_sizes(self, cuts: Sequence[Value]) -> bool:
        if (key := frozenset(cuts)) not in self._tried:
            try:
                self._tried[key] = bool(cuts) and self._is_satisfiable(cuts)
            except (ArgumentError, UndecidedError):  # a requirement may name a loop that is gone
                self._tried[key] = False
        return self._tried[key]

    def _is_satisfiable(self, cuts: Sequence[Value]) -> bool:
        analysis = self._cut_at(cuts)
        if self._limits == (None, None, None):
            return analysis.constraints.is_satisfiable
        return bool(self._tilings(analysis).best(1))

    def _conflict(self) -> list[Clause]:
        if self._limits == (None, None, None):
            return self._analysis.constraints.conflict()
        return self._tilings(self._cut_at([])).conflict()

    def _tilings(self, analysis: Analysis) -> Tilings | DeviceTilings:
        target, memory, require = self._limits
        return analysis.tilings(target, memory, require=require)

    def _cut_at(self, cuts: Sequence[Value]) -> Analysis:
        """As with `materialize`, where a name stands for each call and each result."""
        whole, names = self._analysis, {value.instruction.name for value in cuts}
        hidden = dict.fromkeys(x for x in self._values if x.instruction.name in names)
        kept = [x for x in ancestors(whole.outputs, hidden) if x not in hidden]
        loops = [x.instruction.name for x in kept if whole.axes_cutting(x)]
        graph = FlatGraph(whole.inputs, whole.outputs, {})
        return Analysis(graph, whole.outputs, loops[::-1] or False, list(hidden))


def _dominators(values: Sequence[Value], outputs: Sequence[Value]) -> dict[Value, Value | None]:
    """For each value, users first, the nearest that is on all its paths to an output, or None."""
    above: dict[Value, Value | None] = dict.fromkeys(outputs)
    for value in reversed(values):
        for operand in value.operands:
            a, b = None if value in outputs else value, above.get(operand, value)
            while a and b and a is not b:
                a, b = (above[a], b) if a.order < b.order else (a, above[b])
            above[operand] = a if a is b else None
    return {value: above[value] for value in reversed(values)}
