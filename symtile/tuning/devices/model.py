"""What the search asks of the model of a kind of device, and what it gets back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from symtile.graph.inline import Value
from symtile.kernel.body.dialect import Dialect
from symtile.tuning.devices.device import Device
from symtile.tuning.devices.family import Figures, KernelFamily
from symtile.tuning.devices.templates import Template, Templates


class MemoryItem(NamedTuple):
    """Part of a memory that the instruction of `value` takes, and `what` it is for."""

    value: Value | None
    what: str
    amount: Figures


class MemoryUse(NamedTuple):
    """How much of one kind of memory a program takes, at the point where that is most.

    `kind` is `shared memory`, `tensor memory` or `VMEM`, in bytes, or `registers`, for each thread.
    The amounts of the `items` add up to `amount`.
    """

    kind: str
    amount: Figures
    capacity: Figures
    items: Sequence[MemoryItem]


class CompilerRule(NamedTuple):
    """Something other than memory that a kernel needs to compile, and whether it `holds`."""

    holds: Figures
    why: str
    value: Value | None = None


class Estimates(NamedTuple):
    """A family's figures. All broadcast together, with any leading axes for warps and stages.

    `limits` has the seconds that each resource would take alone, by the name that users see.
    `flops` counts what the kernel computes, its padding and recomputation included. `memory_bytes`
    go to or from the device's memory, and not only its cache. A TPU has 0 warps and stages.
    """

    seconds: Figures
    limits: dict[str, Figures]
    flops: Figures
    memory_bytes: Figures
    memory: Sequence[MemoryUse]
    rules: Sequence[CompilerRule]
    warps: Figures = 0
    stages: Figures = 0
    programs_per_core: Figures = 1
    is_rough: Figures = False
    """Whether the template cannot stand for a kernel, whose own body must confirm the figures."""


class VolumeRange(NamedTuple):
    """The search tries only sizes whose product on `axes` is from `least` to `most`.

    It lowers `least` to what the axes allow, and drops it if nothing fits otherwise.
    """

    axes: frozenset[int]
    least: int
    most: float


class DeviceModel(ABC):
    """Estimates kernels on one device. `language` is that of the emitter which it describes."""

    language: ClassVar[str]
    dialect: ClassVar[Dialect]
    counts_masks: ClassVar[bool] = False
    """Whether its figures depend on the statements that mask the last step of a loop."""
    device: Device
    most_warps = 0

    @abstractmethod
    def require_expressible(self, template: Template) -> None:
        """Raises `UnsupportedError` if the program has no kernel here at any sizes."""

    @abstractmethod
    def size_choices(self, templates: Templates) -> list[list[int]]:
        """For each tuned axis, the sizes that are worth trying, in ascending order."""

    @abstractmethod
    def volume_ranges(self, templates: Templates) -> list[VolumeRange]:
        """Limits that rule out most combinations of those sizes, with no estimate."""

    @abstractmethod
    def estimate(self, family: KernelFamily, warps: int | None, stages: int | None) -> Estimates:
        """The figures at these warps and stages, or at all that are worth trying if None."""
