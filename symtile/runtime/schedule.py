"""A list of steps, prepared once and then run on many arrays."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from symtile.arguments import as_int
from symtile.dtypes import Array
from symtile.errors import ArgumentError
from symtile.jit import Machine, bind_jobs, bounds, current_machine
from symtile.jit.threads import caller
from symtile.runtime.copy.task import CopyTask
from symtile.runtime.fallback import ArraySide
from symtile.runtime.gather import GatherTask
from symtile.runtime.objects import run_on_objects
from symtile.runtime.steps import (
    ByteRange,
    Copy,
    Fill,
    Gather,
    Step,
    extent_of,
    format_step,
    normalize,
    padding_of,
    source_reach,
    stores_objects,
    target_reach,
)
from symtile.runtime.task import Engine, Task


class Schedule:
    """Steps that run in order, each with its loops normalised and its kernel chosen.

    By default a step runs on numpy until compiling its kernel is likely to pay. The engines
    "native" and "numpy" always use one or the other. `threads` is an upper limit. Kernels
    are planned for `machine`, which by default is the host.

    >>> import numpy as np
    >>> from symtile.runtime import Loop
    >>> x, y = np.arange(6, dtype=np.uint8), np.empty(6, np.uint8)
    >>> Schedule([Copy((Loop(2, 24, 8), Loop(3, 8, 16)), bits=8)], engine="native").run(x, y)
    >>> y.tolist()
    [0, 3, 1, 4, 2, 5]
    """

    def __init__(
        self,
        steps: Iterable[Step],
        *,
        threads: int | None = None,
        engine: Engine = "auto",
        machine: Machine | None = None,
    ) -> None:
        self.steps = tuple([normalize(step) for step in steps if extent_of(step.loops)])
        self.threads = None if threads is None else as_int(threads, "threads", minimum=1)
        self.engine, self.machine = engine, machine or current_machine()
        self._read = _hull([source_reach(step) for step in self.steps if isinstance(step, Copy)])
        self._written = _hull([target_reach(step) for step in self.steps])
        self._tasks: list[Task] = []

    def __reduce__(self) -> tuple[Any, ...]:
        # The machine is left out, since a pickle may be loaded on another.
        return _restore, (self.steps, self.threads, self.engine)

    def run(
        self,
        source: Array,
        target: Array,
        runtime: Sequence[int] = (),
        source_start: int = 0,
        target_start: int = 0,
    ) -> None:
        """Runs the steps, if they stay within both arrays, which must not overlap.

        `runtime` is for gathers. The starts are bytes, and are added to every offset.
        """
        self._check(source, target, source_start, target_start)
        if target.dtype.hasobject:
            run_on_objects(
                self.steps,
                ArraySide(source, source_start),
                ArraySide(target, target_start),
                runtime,
            )
            return
        for task in self._tasks or self._make_tasks():
            task.run(source, target, runtime, (source_start, target_start))

    def bind(self, source: Array, target: Array) -> Callable[[Array, Array], bool]:
        """Checks two arrays, and gives a faster `run` that returns False if its arrays overlap.

        It makes no other check: call it only on arrays with the same shapes, strides and dtypes,
        and a writable target.
        """
        self._check(source, target, 0, 0)
        if target.dtype.hasobject:
            raise ArgumentError("arrays of Python objects cannot be bound", fix="call run")
        tasks = self._tasks or self._make_tasks()
        (read_from, read_to), (written_from, written_to) = bounds(source), bounds(target)
        overlap = (read_from - written_to, read_to - written_from)
        builtin = None

        def run(source: Array, target: Array) -> bool:
            nonlocal builtin
            if builtin and builtin(source, target, caller.mailbox):
                return True
            if np.may_share_memory(source, target):
                return False
            can_bind = not builtin
            for task in tasks:
                can_bind = can_bind and bool(task.jobs)
                task.run(source, target, (), (0, 0))
            if can_bind:
                builtin = bind_jobs([job for task in tasks for job in task.jobs], overlap)
            return True

        return run

    def _check(self, source: Array, target: Array, source_start: int, target_start: int) -> None:
        if reach := self._read:
            low, high = bounds(source)
            if reach.low + source_start < low or reach.high + source_start > high:
                raise _outside("source", source, reach, source_start)
        if reach := self._written:
            low, high = bounds(target)
            if reach.low + target_start < low or reach.high + target_start > high:
                raise _outside("target", target, reach, target_start)
        if not target.flags.writeable:
            raise ArgumentError("the target array is read-only", fix="pass a writable array")

    def _make_tasks(self) -> list[Task]:
        self._tasks = [self._task(group) for group in self._groups()]
        return self._tasks

    def _groups(self) -> list[list[Step]]:
        """The steps one by one, but a fill that pads the runs of a copy together with it."""
        groups: list[list[Step]] = []
        for step in self.steps:
            match groups[-1:], step:
                case [[Copy() as copy]], Fill() as fill if padding_of(copy, fill):
                    groups[-1].append(fill)
                case _:
                    groups.append([step])
        return groups

    def _task(self, group: list[Step]) -> Task:
        options = (self.machine, self.machine.usable_threads(self.threads), self.engine)
        first, last = group[0], group[-1]
        if isinstance(first, Gather):
            return GatherTask(first, *options)
        padding = last if isinstance(last, Fill) and len(group) > 1 else None
        return CopyTask(first, *options, padding)

    def __str__(self) -> str:
        """Each step's loops, with the kernel that it runs on once compiled, and its threads."""
        return "\n".join(line for group in self._groups() for line in self._describe(group))

    def _describe(self, group: list[Step]) -> Iterator[str]:
        for step in group:
            yield from format_step(step)
        if self.engine == "numpy" or any(map(stores_objects, group)):
            yield "  kernel: numpy"
        else:
            task = self._task(group)
            yield f"  kernel: {task.spec()}; threads: {task.kernel_threads()}"


def _restore(steps: tuple[Step, ...], threads: int | None, engine: Engine) -> Schedule:
    return Schedule(steps, threads=threads, engine=engine)


def _hull(reaches: list[ByteRange]) -> ByteRange | None:
    if len(reaches) < 2:
        return reaches[0] if reaches else None
    return ByteRange(min(reach.low for reach in reaches), max(reach.high for reach in reaches))


def _outside(side: str, array: Array, reach: ByteRange, start: int) -> ArgumentError:
    low, high = bounds(array)
    return ArgumentError(
        f"the {side} array is too small for the plan",
        cause=f"the plan reaches bytes {reach.low + start} to {reach.high + start} of it, "
        f"but it spans {low} to {high}",
        fix="pass an array of the shape and strides that were planned for",
    )
