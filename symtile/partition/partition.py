"""`Partition`: a program as a sequence of kernels and other steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from symtile.dtypes import Array
from symtile.errors import ArgumentError, LimitError, MismatchError, UndecidedError
from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.graph.inputs import bind
from symtile.graph.reference import computing, evaluate
from symtile.graph.reference.control import MAX_LOOP_STEPS
from symtile.kernel.kernel import require_language
from symtile.kernel.progress import Progress, part_of, require_progress
from symtile.kernel.verification import Comparison
from symtile.partition.steps import Buffer, Cut, KernelStep, PartitionStep
from symtile.program.analysis import Analysis
from symtile.text import bytes_text, columns, counted, point_text, seconds_text
from symtile.tuning import Device


class Partition:
    """A program cut into `steps` for a `device`. Get one from `Program.partition`.

    `constants` are arrays of the program that are too large to be written into a kernel.
    `overwritten` are the donated inputs that an emitted module writes over.
    """

    def __init__(
        self,
        name: str,
        device: Device,
        inputs: Sequence[Buffer],
        constants: Sequence[Buffer],
        steps: Sequence[PartitionStep],
        outputs: Sequence[Buffer],
        overwritten: Sequence[Buffer],
        explain: Callable[[Buffer], Cut | None],
    ) -> None:
        self.name, self.device = name, device
        self.inputs, self.constants = tuple(inputs), tuple(constants)
        self.steps, self.outputs = tuple(steps), tuple(outputs)
        self.overwritten = tuple(overwritten)
        self._explain = explain

    def all_steps(self) -> Iterator[PartitionStep]:
        """Each step, and after a loop or a branch those of its bodies."""
        for step in self.steps:
            yield step
            for body in step.bodies if isinstance(step, ControlStep) else ():
                yield from body.all_steps()

    @property
    def kernels(self) -> tuple[KernelStep, ...]:
        """The steps that are kernels, in order. Those of a loop's body are listed once."""
        return tuple(step for step in self.all_steps() if isinstance(step, KernelStep))

    @cached_property
    def cuts(self) -> tuple[Cut, ...]:
        """Why each array that passes from one step to another is stored, in bodies too."""
        return tuple(cut for step in dict.fromkeys(self.all_steps()) for cut in self.cuts_of(step))

    def cuts_of(self, step: PartitionStep) -> list[Cut]:
        """Those of `cuts` that one step stores. Explaining them may take some tuning."""
        owner = self._owners.get(step)
        if owner is None:
            raise ArgumentError(f"{step!r:.80} is no step of this partition")
        return list(filter(None, map(owner._explain, step.outputs)))

    @cached_property
    def _owners(self) -> dict[PartitionStep, Partition]:
        owners = dict.fromkeys(self.steps, self)
        for step in self.steps:
            for body in step.bodies if isinstance(step, ControlStep) else ():
                owners |= body._owners
        return owners

    @property
    def bytes_moved(self) -> int:
        """The sum over the steps of the sizes of the arrays that each reads and writes."""
        return sum(step.bytes_moved for step in self.steps)

    @property
    def flops(self) -> float:
        """What the kernels compute, recomputation included."""
        return sum(step.flops for step in self.steps)

    @property
    def seconds(self) -> float:
        """The estimated time of all steps, one after another."""
        return sum(step.seconds for step in self.steps)

    @property
    def is_floor(self) -> bool:
        """Whether `seconds` rests on a step's lower bound, or on one trip of a loop."""
        return any(step.is_floor for step in self.all_steps())

    def last_uses(self) -> list[list[Buffer]]:
        """For each step, the arrays that are dead after it. Inputs and outputs never are."""
        last = {x: n for n, step in enumerate(self.steps) for x in (*step.inputs, *step.outputs)}
        dead: list[list[Buffer]] = [[] for _ in self.steps]
        kept = {*self.inputs, *self.constants, *self.outputs}
        for buffer, number in last.items():
            dead[number] += [] if buffer in kept else [buffer]
        return dead

    def run(self, *args: Any) -> tuple[Array, ...]:
        """Every output, computed on numpy by each kernel in turn, at its tile sizes."""
        given = bind([buffer.value for buffer in self.inputs], args).values()
        constants = evaluate([buffer.value for buffer in self.constants], {})
        arrays = dict(zip((*self.inputs, *self.constants), (*given, *constants), strict=True))
        for step, dead in zip(self.steps, self.last_uses(), strict=True):
            results = step.run(*(arrays[buffer] for buffer in step.operands))
            arrays.update(zip(step.outputs, results, strict=True))
            for buffer in dead:
                del arrays[buffer]
        with computing():
            return tuple(np.array(arrays[buffer], order="C") for buffer in self.outputs)

    def verify(self, *, seed: int = 0, progress: Progress | None = None) -> dict[str, Comparison]:
        """Checks each distinct kernel at its tile sizes, as `Analysis.verify` does, by its name.

        Raises `MismatchError` for the first that differs. If none does, but some could not be
        checked, raises `UndecidedError`.
        """
        require_progress(progress)
        tilings = {step.name: step.tiling for step in self.kernels}
        passed, unchecked = {}, []
        for number, (name, tiling) in enumerate(tilings.items()):
            analysis = tiling.tilings.analysis
            assert isinstance(analysis, Analysis)
            own = part_of(progress, number / len(tilings), (number + 1) / len(tilings))
            try:
                passed[name] = analysis.verify(tiling.sizes, seed=seed, progress=own)
            except MismatchError as error:
                error.message = f"in {name}, {error.message}"
                raise
            except (UndecidedError, LimitError) as error:
                unchecked.append(f"{name}: {error.message}")
        if unchecked:
            raise UndecidedError(
                f"{len(passed)} of {counted(len(tilings), 'distinct kernel')} match, "
                "and the others could not be checked",
                cause=f"{'; '.join(unchecked):.1000}",
                fix="use smaller shapes or a wider type, or compare `run` with the program's own",
            )
        return passed

    def source(self, language: str) -> str:
        """One module in `"triton"` or `"pallas"`, whose `run(*args)` launches every kernel.

        Raises `UnsupportedError` for a step that has neither a kernel nor a call in that language.
        """
        require_language(language)
        from symtile.partition.source import partition_source

        return partition_source(self, language)

    def __str__(self) -> str:
        rows = [["step", "tile", "bytes", "time", "stores"], *self._rows("")]
        return "\n".join([*columns(rows, right=[2, 3]), self._summary()])

    def _rows(self, indent: str) -> Iterator[list[str]]:
        for step in self.steps:
            tile = point_text(step.tiling.sizes) if isinstance(step, KernelStep) else ""
            figures = bytes_text(step.bytes_moved), seconds_text(step.seconds)
            yield [indent + step.name, tile, *figures, ", ".join(map(repr, step.outputs))]
            for body in step.bodies if isinstance(step, ControlStep) else ():
                yield from body._rows(indent + "  ")

    def _summary(self) -> str:
        return (
            f"{counted(len(self.kernels), 'kernel')} for {self.device.name}, "
            f"{bytes_text(self.bytes_moved)}, an estimated {seconds_text(self.seconds)}"
            f"{' or more' * self.is_floor}"
        )

    def __repr__(self) -> str:
        return f"<Partition of {self.name}: {self._summary()}>"


@dataclass(frozen=True, eq=False, repr=False)
class ControlStep(PartitionStep):
    """A while, a scan or a conditional. A while's `bodies` are its condition and its body.

    Its figures are those of all its `trips`, or of one if their number is unknown. Those of a
    conditional are its slowest branch's.
    """

    bodies: tuple[Partition, ...]
    trips: int | None

    @property
    def instruction(self) -> Instruction:
        return self.instructions[0]

    @property
    def is_floor(self) -> bool:
        return self.trips is None and isinstance(self.instruction.operation, ops.While)

    @property
    def may_alias(self) -> bool:
        return True

    def run(self, *arrays: Array) -> Sequence[Array]:
        match self.instruction.operation:
            case ops.Scan() as scan:
                return self._scanned(scan, arrays)
            case ops.Conditional():
                index = int(not arrays[0]) if arrays[0].dtype == bool else int(arrays[0])
                index = index if 0 <= index < len(self.bodies) else len(self.bodies) - 1
                return self.bodies[index].run(*arrays[self.operands_of_branch(index)])
        condition, body = self.bodies
        for _ in range(MAX_LOOP_STEPS + 1):
            if not condition.run(*arrays)[0]:
                return arrays
            arrays = body.run(*arrays)
        raise LimitError(f"{self.instruction.label} has not ended after {MAX_LOOP_STEPS:,} steps")

    def operands_of_branch(self, index: int) -> slice:
        """Which of a conditional's operands go to one of its branches."""
        start = 1 + sum(len(body.inputs) for body in self.bodies[:index])
        return slice(start, start + len(self.bodies[index].inputs))

    def _scanned(self, scan: ops.Scan, arrays: Sequence[Array]) -> list[Array]:
        count = len(arrays) - scan.carries
        scanned, carries = arrays[:count], arrays[count:]
        stacks = [np.empty(x.shape, x.dtype) for x in self.outputs[: -scan.carries or None]]
        for step in range(self.trips or 0)[:: -1 if scan.reverse else 1]:
            results = self.bodies[0].run(*(x.take(step, scan.axis) for x in scanned), *carries)
            carries = results[len(stacks) :]
            for stack, result in zip(stacks, results, strict=False):
                np.moveaxis(stack, scan.axis, 0)[step] = result
        return [*stacks, *carries]
