"""Lists a partition's steps in order, with those of its bodies, for a table or a drawing."""

from collections.abc import Iterator
from typing import NamedTuple

from symtile.dumps.control import RunCount
from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.partition import (
    Buffer,
    ControlStep,
    Cut,
    KernelStep,
    LibraryStep,
    Partition,
    PartitionStep,
)
from symtile.render.captions import config_text, source_text
from symtile.text import counted, seconds_text


class ListedStep(NamedTuple):
    """A step with its `number`, from 1, and how often it runs. `within` numbers a body's loop."""

    number: int
    step: PartitionStep
    runs: RunCount
    within: tuple[int, ...]

    @property
    def total_seconds(self) -> float:
        return self.step.seconds * self.runs.number

    @property
    def time(self) -> str:
        """For one run. `>` marks a floor."""
        return f"{'>' if self.step.is_floor else ''}{seconds_text(self.step.seconds)}"

    @property
    def largest_output(self) -> Buffer:
        return max(self.step.outputs, key=lambda buffer: buffer.nbytes)

    @property
    def how(self) -> str:
        """A kernel's sizes, warps and stages, or in a few words what another step is."""
        match self.step:
            case KernelStep(tiling=tiling):
                return config_text(tiling.sizes, tiling.num_warps, tiling.num_stages)
            case ControlStep() if self.step.is_floor:
                return "unknown trips"
            case ControlStep(trips=trips, bodies=bodies):
                branches = counted(len(bodies), "branch", "branches")
                return branches if trips is None else counted(trips, "trip")
            case LibraryStep(overwrites=(0,), copies=copies):
                return "on a copy" if copies else "in place"
            case LibraryStep(kind=kind) if kind != "opaque":
                return kind
        return "library call"

    @property
    def main_instruction(self) -> Instruction:
        """The last product or else reduction, or else the instruction of the largest output."""
        for kind in (ops.Dot | ops.Convolution, ops.Reduction):
            for instruction in reversed(self.step.instructions):
                if isinstance(instruction.operation, kind):
                    return instruction
        return self.largest_output.instruction


def reason_text(cut: Cut) -> str:
    """The cut's reason, without the folders of the source file that it names."""
    if cut.instruction is None or cut.instruction.source is None:
        return cut.reason
    return cut.reason.replace(str(cut.instruction.source), source_text(cut.instruction))


def working_bodies(step: ControlStep) -> Iterator[tuple[Partition, RunCount]]:
    """Each body with its runs. A loop whose trips are known needs no test."""
    if step.trips is not None:
        yield step.bodies[-1], RunCount(step.trips)
    else:
        yield from ((body, RunCount(1, is_known=False)) for body in step.bodies)


def listed_steps(partition: Partition) -> list[ListedStep]:
    """All steps but views. A body follows its loop or branch."""
    listed: list[ListedStep] = []

    def visit(body: Partition, runs: RunCount, within: tuple[int, ...]) -> None:
        for step in body.steps:
            if not step.is_view:
                listed.append(ListedStep(number := len(listed) + 1, step, runs, within))
            for inner, times in working_bodies(step) if isinstance(step, ControlStep) else ():
                visit(inner, runs.times(times), (*within, number))

    visit(partition, RunCount(), ())
    return listed


def total_time_text(partition: Partition) -> str:
    return seconds_text(partition.seconds) + " or more" * partition.is_floor


def equal_steps(listed: list[ListedStep]) -> list[list[ListedStep]]:
    """The steps other than loops and branches, in groups of equal ones, the costliest first."""
    groups: dict[str, list[ListedStep]] = {}
    for entry in listed:
        if not isinstance(entry.step, ControlStep):
            groups.setdefault(entry.step.name, []).append(entry)
    return sorted(groups.values(), key=lambda group: -sum(x.total_seconds for x in group))


def counts_text(listed: list[ListedStep]) -> str:
    """As in `9 kernels (7 distinct) and 1 other step`."""
    kernels = [x.step.name for x in listed if isinstance(x.step, KernelStep)]
    text = counted(len(kernels), "kernel")
    if len(set(kernels)) < len(kernels):
        text += f" ({len(set(kernels)):,} distinct)"
    others = len(listed) - len(kernels)
    return f"{text} and {counted(others, 'other step')}" if others else text
