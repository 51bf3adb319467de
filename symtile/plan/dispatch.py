"""Lowers a map once for each pair of strides that it meets, and runs the steps."""

import math
from collections.abc import Callable
from functools import cached_property

from symtile.affine import IndexingMap, Kind
from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.plan.steps import ELEMENTS_A_PIECE, Transfer, gather_steps, lower_steps
from symtile.plan.storage import Storage
from symtile.runtime import Engine, Gather, Schedule

MAX_SCHEDULES = 64
"""How many lowerings, for different strides or runtime values, one plan keeps."""


class Dispatcher:
    """Runs `target[d] = source[index(d)]`, where `index` has one dimension for each target axis.

    Runtime values that only shift the reads share a lowering. Others are put into the map, which
    is lowered for each, until a gather that takes them as arguments turns out to be cheaper.
    """

    def __init__(
        self,
        index: IndexingMap,
        source: Storage,
        target: Storage,
        transfer: Transfer,
        threads: int | None,
        engine: Engine = "auto",
    ) -> None:
        self.index, self.source, self.target = index, source, target
        self.transfer, self.threads, self.engine = transfer, threads, engine
        self.least_runtime = tuple([r.lower for r in index.runtime])
        self._schedules: dict[tuple[Shape, Shape, Shape | None], Schedule] = {}
        self._gathers = False

    def run(self, source: Array, target: Array, runtime: Shape) -> None:
        """Runs on arrays that the storages have accepted, with runtime values within bounds."""
        strides = (source.strides, target.strides)
        if not runtime:
            self._kept(*strides, ()).run(source, target)
        elif self._runtime_only_shifts:
            schedule = self._kept(*strides, self.least_runtime)
            schedule.run(source, target, source_start=self._shift(source, runtime))
        else:
            if not self._gathers:
                schedule = self._kept(*strides, runtime)
                if not self._prefers_gather(schedule):
                    schedule.run(source, target)
                    return
                self._gathers = True
            self._kept(*strides, None).run(source, target, runtime)

    def bind(self, source: Array, target: Array) -> Callable[[Array, Array], bool]:
        """`run` with no runtime values, for arrays just like these. False if they overlap."""
        return self._kept(source.strides, target.strides, ()).bind(source, target)

    def on_engine(self, engine: Engine) -> "Dispatcher":
        return Dispatcher(self.index, self.source, self.target, self.transfer, self.threads, engine)

    def schedule(
        self, source_strides: Shape | None, target_strides: Shape | None, runtime: Shape | None
    ) -> Schedule:
        """A new lowering, by default for contiguous arrays. With no `runtime` it is a gather."""
        index = self.index
        strides = (self.source.bit_strides(source_strides), self.target.bit_strides(target_strides))
        if runtime:
            values = dict(zip(index.runtime, runtime, strict=True))
            index = index.substitute(values, runtime=(), names=())
        lowering = gather_steps if runtime is None else lower_steps
        steps = lowering(index, *strides, self.transfer) if self.transfer.bits else []
        return Schedule([*steps, *self.target.slack()], threads=self.threads, engine=self.engine)

    def _kept(self, source: Shape, target: Shape, runtime: Shape | None) -> Schedule:
        schedule = self._schedules.get((source, target, runtime))
        if schedule is None:
            if len(self._schedules) >= MAX_SCHEDULES:
                self._schedules.clear()
            schedule = self._schedules[source, target, runtime] = self.schedule(
                source, target, runtime
            )
        return schedule

    def _prefers_gather(self, schedule: Schedule) -> bool:
        """Whether this lowering is a gather already, or lowerings of a small map keep coming."""
        is_small = math.prod(self.target.shape) < ELEMENTS_A_PIECE
        if is_small and len(self._schedules) >= MAX_SCHEDULES:
            return True
        return any(isinstance(step, Gather) for step in schedule.steps)

    @cached_property
    def _runtime_only_shifts(self) -> bool:
        """Whether runtime values only move all reads alike, by whole bytes."""
        links = [atom.inputs for e in self.index.results for atom, _ in e.terms]
        in_mask = [v for bound in self.index.constraints for v in bound.expr.variables]
        return (
            self.source.bits >= 8
            and all(len({v.kind for v in link}) == 1 for link in links)
            and all(v.kind is not Kind.RUNTIME for v in in_mask)
        )

    @cached_property
    def _least_read(self) -> Shape:
        return self._first_read(self.least_runtime)

    def _first_read(self, runtime: Shape) -> Shape:
        values = dict.fromkeys(self.index.dims, 0)
        values.update(zip(self.index.runtime, runtime, strict=True))
        return tuple([e.evaluate(values) for e in self.index.results])

    def _shift(self, source: Array, runtime: Shape) -> int:
        """By how many bytes `runtime` moves the reads, from where its least values put them."""
        strides = self.source.bit_strides(source.strides)
        axes = zip(self._first_read(runtime), self._least_read, strides, strict=True)
        return sum([(new - old) * stride for new, old, stride in axes]) // 8
