"""The steps of a partition: kernels, and calls of a library. `partition.py` adds control flow."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.graph.graph import Instruction
from symtile.graph.inline import FlatGraph, Value
from symtile.graph.reference import evaluate
from symtile.graph.types import ArrayType
from symtile.tuning import DeviceTiling, DeviceTilings


@dataclass(frozen=True, eq=False, repr=False)
class Buffer:
    """An array in the device's memory, which holds `value` in row-major order."""

    value: Value

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def instruction(self) -> Instruction:
        return self.value.instruction

    @property
    def type(self) -> ArrayType:
        return self.value.type

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def nbytes(self) -> int:
        return self.type.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"%{self.name} = {self.type}"


@dataclass(frozen=True, eq=False, repr=False)
class PartitionStep:
    """Computes `outputs` from `operands`. Steps that do the same have the same `name`.

    `bytes_moved` is the size of the arrays that it reads and writes. `seconds` is an estimate.

    For each number in `overwrites`, it writes that output in place, over that operand. Those that
    are also in `copies` are still needed elsewhere, so it works on a copy of them.
    """

    name: str
    instructions: tuple[Instruction, ...]
    operands: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    bytes_moved: int
    flops: float
    seconds: float
    overwrites: tuple[int, ...] = field(default=(), kw_only=True)
    copies: tuple[int, ...] = field(default=(), kw_only=True)

    @property
    def is_view(self) -> bool:
        """Whether it only gives an array another shape, which takes no work."""
        return False

    @property
    def is_floor(self) -> bool:
        """Whether `seconds` is only a lower bound."""
        return False

    @property
    def may_alias(self) -> bool:
        """Whether an output that it does not overwrite may share memory with another array."""
        return False

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        """The distinct arrays that it reads."""
        return tuple(dict.fromkeys(self.operands))

    def run(self, *arrays: Array) -> Sequence[Array]:
        """The outputs on numpy, given an array for each operand."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {', '.join(map(repr, self.outputs))}>"


@dataclass(frozen=True, eq=False, repr=False)
class KernelStep(PartitionStep):
    """One launch of a kernel. Equal kernels share a `tiling`, which has the names of the first."""

    tiling: DeviceTiling

    @property
    def tilings(self) -> DeviceTilings:
        return self.tiling.tilings

    def run(self, *arrays: Array) -> Sequence[Array]:
        return self.tiling.kernel().run(*arrays)


@dataclass(frozen=True, eq=False, repr=False)
class LibraryStep(PartitionStep):
    """A step with no kernel, such as a sort. `graph` has an input for each operand.

    Its `kind` is `"opaque"`, `"view"` for a reshape, `"fill"` for an array of one constant,
    `"update"` for a slice that is written in place, `"accumulate"` for a running sum or the like,
    `"concatenate"`, or `"no kernel"` for what the device has none for, because of `failure`.
    """

    graph: FlatGraph
    kind: str
    failure: str = ""

    @property
    def is_view(self) -> bool:
        return self.kind == "view"

    @property
    def is_floor(self) -> bool:
        return not self.is_view

    @property
    def may_alias(self) -> bool:
        return self.is_view or len(self.outputs) > 1

    @property
    def instruction(self) -> Instruction:
        return self.outputs[0].instruction

    def run(self, *arrays: Array) -> Sequence[Array]:
        return evaluate(self.graph.outputs, dict(zip(self.graph.inputs, arrays, strict=True)))


class Cut(NamedTuple):
    """An array that one step stores for others, and the `reason` in a sentence.

    `instruction` is the one that the reason names, if any. `kind` is `"forced"`, `"output"`,
    `"no rule"`, `"view"`, `"call"`, `"split"`, `"too large"`, `"no fit"`, `"repeats"`,
    `"idle"`, `"slower"` or `"untried"`.
    """

    buffer: Buffer
    kind: str
    reason: str
    instruction: Instruction | None = None

    @property
    def name(self) -> str:
        """As `fuse` and `materialize` take it."""
        return self.buffer.name

    def __str__(self) -> str:
        return f"%{self.name}: {self.reason}"
