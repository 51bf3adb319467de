"""Lays a kernel's tiles and its outer loops out on the grid of a `pallas_call`."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from symtile.affine import Expr, Kind, Var, as_expr, maximum, minimum, select, simplify
from symtile.backends.pallas.blocks import LEAST_GAIN, reach_of
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body

MOST_TAPS = 64


class Phase(NamedTuple):
    """An outer loop, whose `counters` go on the grid. Its other counters stay in the kernel.

    Where there are several, they take turns on one axis of the grid, this one from step `first`.
    `totals` are the results of the loop.
    """

    loop: ir.ForLoop
    counters: tuple[Var, ...]
    first: int
    totals: tuple[ir.Total, ...]

    @property
    def last(self) -> int:
        return self.first + math.prod(v.extent for v in self.counters) - 1

    def digits(self, step: Expr) -> dict[Var, Expr]:
        """Each counter at a step of the shared axis, which lies within this phase."""
        found: dict[Var, Expr] = {}
        stride = self.last - self.first + 1
        for v in self.counters:
            stride //= v.extent
            quotient = (step - self.first) // stride
            found[v] = quotient % v.extent if found else quotient
        return found


class PallasGrid:
    """`axes` are the counters of `tiles`, and then those of one loop or the `step` of several.

    `fetched` gives each loop's counter as an index map sees it. That stays where it is during
    skipped steps and other phases, so that Pallas fetches nothing for them.
    """

    def __init__(self, body: Body, *, keeps_order: bool = False) -> None:
        """With `keeps_order`, no axis is moved to be the `fastest_tile`."""
        self._loads = ir.all_of_type(ir.Load, body.statements)
        self.stores = ir.all_of_type(ir.Store, body.statements)
        tiles = [axis.counter for axis in body.grid if axis.counter]
        self.tiles = sorted(tiles, key=lambda v: sum(v not in _counters(x) for x in self.stores))
        self.phases: list[Phase] = []
        for place, loop in enumerate(body.statements):
            if isinstance(loop, ir.ForLoop) and (counters := _outer_counters(loop, body)):
                first = self.phases[-1].last + 1 if self.phases else 0
                following = body.statements[place + 1 :]
                after = itertools.takewhile(lambda x: isinstance(x, ir.Total), following)
                totals = tuple(ir.all_of_type(ir.Total, after))
                self.phases.append(Phase(loop, counters, first, totals))
        if self.tiles and not keeps_order:
            counts = {v: v.extent for axis in body.axes if (v := axis.counter)}
            fastest = self.fastest_tile(counts, lambda lanes: math.prod(v.extent for v in lanes))
            self.tiles.append(self.tiles.pop(int(fastest)))
        self.step = Var(Kind.DIM, -1, 0, self.phases[-1].last) if self.phases[1:] else None
        steps = [self.step] if self.step else [v for x in self.phases for v in x.counters]
        self.axes = [*self.tiles, *steps]
        self.fetched: dict[Var, Expr] = {}
        for phase in reversed(self.phases):
            for v, e in self._counters_within(phase).items():
                if v in phase.loop.ranges:
                    start, stop = phase.loop.ranges[v]
                    e = minimum(maximum(minimum(e, stop - 1), start), v.upper)
                if self.step and v in self.fetched:
                    e = select(self.step - phase.last, e, self.fetched[v])
                self.fetched[v] = simplify(e)

    def fastest_tile(self, counts: Mapping[Var, Any], volume: Callable[[ir.Lanes], Any]) -> Any:
        """The place in `tiles` of the counter that should move fastest. Figures may be arrays.

        Pallas keeps a block while its index stays the same. So the last counter gives way to one
        that leaves far more in place, as the rows of a product do with a large block of weights.
        """
        looped = {v for phase in self.phases for v in phase.counters}
        is_free = all(map(self.is_parallel, self.tiles))
        loads = []
        for x in {(x.array, x.counters): x for x in self._loads}.values():
            is_streamed = math.prod(counts[v] for v in x.counters & looped) > 1
            loads.append((x.counters, volume(x.lanes) * x.array.type.bits, is_streamed))
        place: Any = -1
        least: Any = np.inf
        for number, v in reversed(list(enumerate(self.tiles))):
            fetched = sum(
                size if v in counters else size / np.where(is_streamed, 1, counts[v])
                for counters, size, is_streamed in loads
            )
            is_better = (counts[v] > 1) & (fetched < LEAST_GAIN * least) & ((place < 0) | is_free)
            place, least = np.where(is_better, number, place), np.where(is_better, fetched, least)
        return place

    def _counters_within(self, phase: Phase) -> dict[Var, Expr]:
        if self.step is None:
            return {v: v for v in phase.counters}
        return phase.digits(minimum(maximum(self.step, phase.first), phase.last))

    def is_parallel(self, axis: Var) -> bool:
        """Whether each program along `axis` has output blocks of its own, and no state."""
        is_tile = axis in self.tiles
        return is_tile and all(axis in _counters(store) for store in self.stores)

    def lacked_by(self, store: ir.Store) -> list[Var]:
        """The counters that an output does not have. It is stored where they are all zero."""
        return [v for v in self._around(store) if v not in _counters(store)]

    def stored_tile(self, store: ir.Store, counter: Var) -> Expr:
        """An output's block index along `counter`.

        Pallas writes a block back when it leaves it, so it must not come to it a second time. Once
        a slower counter that the output lacks has moved on, the last block stays.
        """
        order = self._around(store)
        slower = [v for v in self.lacked_by(store) if order.index(v) < order.index(counter)]
        return select(sum(slower, as_expr(0)), counter, counter.upper)

    def _around(self, store: ir.Store) -> list[Var]:
        loops = (phase.counters for phase in self.phases if store in phase.loop.body)
        return [*self.tiles, *next(loops, ())]


def _counters(store: ir.Store) -> set[Var]:
    return {v for e in store.index for v in e.variables}


def _outer_counters(loop: ir.ForLoop, body: Body) -> tuple[Var, ...]:
    """The counters of a loop but for the taps of a window, whose reads mostly overlap."""
    loads = ir.all_of_type(ir.Load, loop.body)
    single = [axis.counter for axis in body.axes if not axis.lanes]
    indices = [e for load in loads for e in load.index]
    taps = [v for v in loop.steps if v in single and any(_slides(v, e) for e in indices)]
    outer = tuple(v for v in loop.steps if v not in taps)
    # A reducer that may not be commutative takes its steps in their order.
    is_ordered = any(x in x.companions for x in loop.accumulators)
    is_reordered = outer != loop.steps[: len(outer)]
    return loop.steps if not loop.accumulators or (is_ordered and is_reordered) else outer


def _slides(counter: Var, e: Expr) -> bool:
    """Whether a step moves an index by less than a tile, or is one of a few that move it at all."""
    span = reach_of(e, lambda v: v.kind is not Kind.RANGE).span
    is_overlapping = 0 < abs(e.coefficient(counter)) < span
    return is_overlapping or (e.variables > {counter} and counter.extent <= MOST_TAPS)
