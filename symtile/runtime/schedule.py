"""A list of steps, prepared once and then run on many arrays."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from symtile.arguments import as_int
from symtile.dtypes import Array
from symtile.errors import ArgumentError, ArgumentTypeError
from symtile.jit import Machine, bind_jobs, bounds, caller, current_machine
from symtile.runtime import fallback
from symtile.runtime.copy.task import CopyTask
from symtile.runtime.fallback import ArraySide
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
        return functools.partial(Schedule, threads=self.threads, engine=self.engine), (self.steps,)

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
            read, written = ArraySide(source, source_start), ArraySide(target, target_start)
            _run_on_objects(self.steps, read, written, runtime)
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
        if self._read:
            _check_reach("source", source, self._read, source_start)
        if self._written:
            _check_reach("target", target, self._written, target_start)
        if not target.flags.writeable:
            raise ArgumentError("the target array is read-only", fix="pass a writable array")

    def _make_tasks(self) -> list[Task]:
        self._tasks = [self._task(step, padding) for step, padding in self._padded_steps()]
        return self._tasks

    def _padded_steps(self) -> list[tuple[Step, Fill | None]]:
        """The steps, where a fill that pads the runs of the copy before it goes with that copy."""
        pairs: list[tuple[Step, Fill | None]] = []
        for before, step in zip((None, *self.steps), self.steps, strict=False):
            if isinstance(before, Copy) and isinstance(step, Fill) and padding_of(before, step):
                pairs[-1] = before, step
            else:
                pairs.append((step, None))
        return pairs

    def _task(self, step: Step, padding: Fill | None) -> Task:
        options = (self.machine, self.machine.usable_threads(self.threads), self.engine)
        if isinstance(step, Gather):
            return _gather_task(step, *options)
        return CopyTask(step, *options, padding)

    def __str__(self) -> str:
        """Each step's loops, with the kernel that it runs on once compiled, and its threads."""
        lines: list[str] = []
        for step, padding in self._padded_steps():
            lines += format_step(step)
            lines += format_step(padding) if padding else ()
            if self.engine == "numpy" or stores_objects(step):
                lines.append("  kernel: numpy")
            else:
                task = self._task(step, padding)
                lines.append(f"  kernel: {task}; threads: {task.kernel_threads()}")
        return "\n".join(lines)


def _gather_task(step: Gather, machine: Machine, threads: int, engine: Engine) -> Task:
    from symtile.runtime.gather import GatherTask  # Slow to load, and few plans have a gather.

    return GatherTask(step, machine, threads, engine)


def _hull(reaches: list[ByteRange]) -> ByteRange | None:
    if len(reaches) < 2:
        return reaches[0] if reaches else None
    return min(low for low, _ in reaches), max(high for _, high in reaches)


def _check_reach(side: str, array: Array, reach: ByteRange, start: int) -> None:
    first, stop, (low, high) = start + reach[0], start + reach[1], bounds(array)
    if first < low or stop > high:
        raise ArgumentError(
            f"the {side} array is too small for the plan",
            cause=f"the plan reaches bytes {first} to {stop} of it, but it spans {low} to {high}",
            fix="pass an array of the shape and strides that were planned for",
        )


def _run_on_objects(
    steps: Sequence[Step], source: ArraySide, target: ArraySide, runtime: Sequence[int]
) -> None:
    """Only numpy may move references to Python objects, since it counts them."""
    if not all(_moves_whole_elements(step, source, target) for step in steps):
        raise ArgumentTypeError(
            f"an array of {target.array.dtype} takes only whole elements of its own type"
        )
    for step in steps:
        match step:
            case Copy():
                fallback.run_copy(step, source, target)
            case Fill():
                value = ArraySide(fallback.constant(step.value, step.bits, target.array), 0)
                fallback.run_copy(Copy(step.loops, step.bits, 0, step.target_offset), value, target)
            case Gather():
                task = _gather_task(step, current_machine(), threads=1, engine="numpy")
                task.run(source.array, target.array, runtime, (source.start, target.start))


def _moves_whole_elements(step: Step, source: ArraySide, target: ArraySide) -> bool:
    dtype = target.array.dtype
    moves = [loop.target_stride for loop in step.loops if loop.extent > 1]
    if step.bits != 8 * dtype.itemsize or not _lands_on_elements(target, step.target_offset, moves):
        return False
    match step:
        case Fill():
            return True
        case Copy():
            if step.conversion:
                return False
            moves = [loop.source_stride for loop in step.loops]
        case Gather():
            axes = zip(step.index.results, step.source_strides, strict=False)
            moves = [stride for result, stride in axes if result != 0]
    return source.array.dtype == dtype and _lands_on_elements(source, step.source_offset, moves)


def _lands_on_elements(side: ArraySide, offset: int, moves: list[int]) -> bool:
    spacing = 8 * (math.gcd(*side.array.strides) or side.array.itemsize)
    return all(bits % spacing == 0 for bits in (8 * side.start + offset, *moves))
