"""The order in which a Triton kernel runs its statements, and what it holds during each."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from symtile.affine import Var
from symtile.backends.triton.lanes import merged_lanes
from symtile.backends.triton.operands import masked_loads
from symtile.backends.triton.partials import with_partial_results
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.model import MemoryItem, MemoryUse
from symtile.tuning.devices.templates import Template

PERIODIC = ("sine", "cosine", "tan")


class Lifetime(NamedTuple):
    """`item` is held during the statements from number `first` to `last`."""

    item: MemoryItem
    first: int
    last: int


class Timeline:
    """Numbers a template's statements as the emitter writes them. A loop also has an `end`."""

    def __init__(self, template: Template) -> None:
        self.number: dict[ir.Statement, int] = {}
        self.end: dict[ir.Statement, int] = {}
        self.loops_around: dict[ir.Statement, tuple[ir.ForLoop, ...]] = {}
        self.readers: dict[ir.Statement, list[ir.Statement]] = defaultdict(list)
        self.loads_before_dots: dict[ir.Load, ir.DotLanes] = {}
        """The loads of an innermost loop that lead to one of its dots."""
        self.made_from_loads: set[ir.Statement] = set()
        """Loads, and what elementwise functions make from those alone."""
        self._masked = masked_loads(template.body)
        self._totals: dict[ir.Accumulator, ir.Op] = {}
        self._add(template.body.statements, ())
        stops = [n for x, n in self.number.items() if not _is_interleaved(x)]
        self.stops = sorted([*stops, *self.end.values(), self.length])
        """The numbers of all statements but the arithmetic that the assembler interleaves."""
        loads = {n for x, n in self.number.items() if isinstance(x, ir.Load)}
        self.walls = [n for n in self.stops if n not in loads]
        """Of those, the ones that the assembler moves no arithmetic past."""
        dots = [
            x for x in self.number if isinstance(x, ir.DotLanes) and all(ir.matrix_lanes(x)[1:])
        ]
        self.merged = merged_lanes(template.body, dots)
        """The lanes that share an axis of every tile."""
        self.memory_order: dict[ir.Statement, ir.Lanes] = {
            x: self._memory_order(template, x) for x in template.accesses
        }
        """The lanes of each load and store, with those that threads go along first at the end."""
        self.stores = {n for x, n in self.number.items() if isinstance(x, ir.Store)}

    @property
    def length(self) -> int:
        return len(self.number) + len(self.end)

    def axes(self, lanes: Sequence[Var]) -> list[ir.Lanes]:
        """The axes of a tile with these lanes, each with all the lanes that share it."""
        return list(dict.fromkeys(self.merged.get(lane, (lane,)) for lane in lanes))

    def _memory_order(self, template: Template, access: ir.Load | ir.Store) -> ir.Lanes:
        """Lanes that share an axis stay together. An axis that ends in a contiguous one is last."""
        strides = template.patterns[access].strides
        contiguous = [v for x in strides[:1] if x.elements == 1 for v in x.axis.lanes[-1:]]
        ordered = sorted(self.axes(access.lanes), key=lambda lanes: lanes[-1] in contiguous)
        return tuple(lane for lanes in ordered for lane in lanes if lane in access.lanes)

    def _add(self, statements: Sequence[ir.Statement], loops: tuple[ir.ForLoop, ...]) -> None:
        for x in statements:
            if isinstance(x, ir.ForLoop):
                self._add_loop(x, loops)
            elif x not in self._masked:
                self.number[x], self.loops_around[x] = self.length, loops
                for source in self.sources(x):
                    self.readers[source].append(x)
                tiles = (y for y in self.sources(x) if y.lanes)
                if isinstance(x, ir.Load) or (
                    isinstance(x, ir.Compute) and self.made_from_loads.issuperset(tiles)
                ):
                    self.made_from_loads.add(x)

    def _add_loop(self, loop: ir.ForLoop, outer: tuple[ir.ForLoop, ...]) -> None:
        dots = [x for x in ir.all_statements(loop.body) if isinstance(x, ir.DotLanes)]
        loop, totals = (loop, {}) if dots else with_partial_results(loop)
        self.number[loop], self.loops_around[loop] = self.length, outer
        # An update that nothing else reads is written at the end of the step.
        read = {y for x in ir.all_statements(loop.body) if isinstance(x, ir.Op) for y in x.operands}
        updates = [x.update for x in reversed(loop.accumulators)]
        last = [x for x in dict.fromkeys(updates) if x not in read and x in loop.body]
        self._add([*(x for x in loop.body if x not in last), *last], (*outer, loop))
        self.end[loop] = self.length
        for x in updates:
            self.readers[x].append(loop)
        self._totals |= totals
        self._add([y for x in totals.values() for y in (*x.operands, x)], outer)
        if self.is_innermost(loop):
            loads = [x for x in loop.body if isinstance(x, ir.Load)]
            for dot in dots:
                needed = set(ir.reachable(dot.operands[:2]))
                self.loads_before_dots |= {x: dot for x in loads if x in needed}

    @staticmethod
    def is_innermost(loop: ir.ForLoop) -> bool:
        return not any(isinstance(x, ir.ForLoop) for x in loop.body)

    def span(self, x: ir.Statement) -> tuple[int, int]:
        """The first and last numbers of the outermost loop around `x`, or else its own."""
        outermost = (*self.loops_around[x], x)[0]
        return self.number[outermost], self.end.get(outermost, self.number[x])

    def without_mask(self, op: ir.Op) -> ir.Op:
        """The load, if `op` only adds to its mask."""
        return op.operands[1] if op in self._masked else op

    def sources(self, x: ir.Op | ir.Store) -> list[ir.Op]:
        """The tiles that a statement reads."""
        if isinstance(x, ir.Total):
            return [self._totals.get(x.accumulator, x.accumulator.update)]
        return list(map(self.without_mask, (x.value,) if isinstance(x, ir.Store) else x.operands))

    def last_use(self, op: ir.Op, loops: tuple[ir.ForLoop, ...]) -> int:
        """The last statement that needs `op`, which is made within `loops`. 0 if none does."""
        last = 0
        for reader in self.readers[op]:
            outermost = [*self.loops_around[reader][len(loops) :], reader][0]
            last = max(last, self.end.get(outermost, self.number[outermost]))
        return last


def _is_interleaved(x: ir.Statement) -> bool:
    """Whether it is elementwise, and has no branch for each element, as a sine has."""
    if isinstance(x, ir.Compute):
        return x.function not in (*PERIODIC, "remainder")
    return isinstance(x, ir.Total | ir.Offset | ir.Extract)


_TIMELINES: WeakKeyDictionary[Template, Timeline] = WeakKeyDictionary()


def timeline_of(template: Template) -> Timeline:
    if template not in _TIMELINES:
        _TIMELINES[template] = Timeline(template)
    return _TIMELINES[template]


def peak_use(kind: str, capacity: Figures, lifetimes: Sequence[Lifetime]) -> MemoryUse:
    """What is held at the moment when that is most."""
    # A total is highest just before something is given up, so only those moments are compared.
    starts = sorted({x.first for x in lifetimes})
    moments = sorted({starts[bisect.bisect_right(starts, x.last) - 1] for x in lifetimes})
    changes: dict[int, list[Figures]] = defaultdict(list)
    for item, first, last in lifetimes:
        changes[bisect.bisect_left(moments, first)].append(item.amount)
        if last < moments[-1]:
            changes[bisect.bisect_right(moments, last)].append(-item.amount)
    total = peak = np.zeros(1)
    highest: Figures = 0
    for place, moment in enumerate(moments):
        total = total + sum(sorted(changes[place], key=np.size))
        peak, highest = np.maximum(peak, total), np.where(total > peak, moment, highest)
    return MemoryUse(kind, peak, capacity, _HeldItems(lifetimes, highest))


class _HeldItems(Sequence[MemoryItem]):
    """The items that are held at `moment`. Few are ever read, so they are made on demand."""

    def __init__(self, lifetimes: Sequence[Lifetime], moment: Figures) -> None:
        self.lifetimes, self.moment = lifetimes, moment

    def __len__(self) -> int:
        return len(self.lifetimes)

    def __getitem__(self, number: Any) -> Any:
        item, first, last = self.lifetimes[number]
        return item._replace(amount=item.amount * ((first <= self.moment) & (self.moment <= last)))
