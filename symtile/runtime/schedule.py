"""A list of steps, prepared once and then run on many arrays."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from symtile.arguments import as_int
from symtile.dtypes import Array
from symtile.errors import ArgumentError
from symtile.jit import bounds, usable_threads
from symtile.runtime.binding import Binding
from symtile.runtime.fallback import Side
from symtile.runtime.gather import GatherTask
from symtile.runtime.nest import Reach, extent_of, normalize, padding_of, source_reach, target_reach
from symtile.runtime.objects import run_on_objects
from symtile.runtime.printing import format_step
from symtile.runtime.steps import Copy, Fill, Gather, Step, stores_objects
from symtile.runtime.tasks import CopyTask, Engine, PaddedCopyTask, Task


class Schedule:
    """Steps that run in order, each with its loops normalised and its kernel chosen.

    By default a step runs on numpy until compiling its kernel is likely to pay. The engines
    "native" and "numpy" always use one or the other. `threads` is an upper limit.

    >>> import numpy as np
    >>> from symtile.runtime import Loop
    >>> x, y = np.arange(6, dtype=np.uint8), np.empty(6, np.uint8)
    >>> Schedule([Copy((Loop(2, 24, 8), Loop(3, 8, 16)), bits=8)], engine="native").run(x, y)
    >>> y.tolist()
    [0, 3, 1, 4, 2, 5]
    """

    def __init__(
        self, steps: Iterable[Step], *, threads: int | None = None, engine: Engine = "auto"
    ) -> None:
        self.steps = tuple([normalize(step) for step in steps if extent_of(step.loops)])
        self.threads = None if threads is None else as_int(threads, "threads", minimum=1)
        self.engine = engine
        self._read = _hull([source_reach(step) for step in self.steps if isinstance(step, Copy)])
        self._written = _hull([target_reach(step) for step in self.steps])
        self._tasks: list[Task] = []

    def __reduce__(self) -> tuple[Any, ...]:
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
                self.steps, Side(source, source_start), Side(target, target_start), runtime
            )
            return
        for task in self._tasks or self._make_tasks():
            task.run(source, target, runtime, source_start, target_start)

    def bind(self, source: Array, target: Array) -> Callable[[Array, Array], bool]:
        """Checks two arrays, and gives a `run` that only declines, with False, if they overlap.

        Call it only on arrays with their shapes, strides and dtypes, and a writable target.
        """
        self._check(source, target, 0, 0)
        if target.dtype.hasobject:
            raise ArgumentError("arrays of Python objects cannot be bound", fix="call run")
        return Binding(self._tasks or self._make_tasks(), source, target).run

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
        threads, first = usable_threads(self.threads), group[0]
        if isinstance(first, Gather):
            return GatherTask(first, threads, self.engine)
        match group:
            case [Copy() as copy, Fill() as fill] if padding := padding_of(copy, fill):
                return PaddedCopyTask(copy, padding, fill, threads, self.engine)
        return CopyTask(first, threads, self.engine)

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
            yield f"  kernel: {task.description()}; threads: {task.kernel_threads()}"


def _restore(steps: tuple[Step, ...], threads: int | None, engine: Engine) -> Schedule:
    return Schedule(steps, threads=threads, engine=engine)


def _hull(reaches: list[Reach]) -> Reach | None:
    if len(reaches) < 2:
        return reaches[0] if reaches else None
    return Reach(min(reach.low for reach in reaches), max(reach.high for reach in reaches))


def _outside(side: str, array: Array, reach: Reach, start: int) -> ArgumentError:
    low, high = bounds(array)
    return ArgumentError(
        f"the {side} array is too small for the plan",
        cause=f"the plan reaches bytes {reach.low + start} to {reach.high + start} of it, "
        f"but it spans {low} to {high}",
        fix="pass an array of the shape and strides that were planned for",
    )
