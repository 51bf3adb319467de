"""Writes one operation as simpler ones, with numpy's conveniences: numbers and broadcasting."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import ELEMENTS, Array, element_of
from symtile.graph import operations as ops
from symtile.graph.builder import GraphBuilder
from symtile.graph.graph import Computation, Instruction
from symtile.graph.types import ArrayType, TupleType
from symtile.indexing import Padding

Operand: TypeAlias = Instruction | complex
"""An array, or a Python number that takes the type of the arrays beside it."""


class ArrayBuilder:
    """Adds to `graph` the steps of what `whole` does. A step that would change nothing is left out.

    Messages name each step as they would name `whole`.
    """

    def __init__(self, whole: Instruction) -> None:
        self.graph = GraphBuilder(whole.name)
        self.whole = whole

    def parameters(self) -> list[Instruction]:
        """Adds a parameter for each array that `whole` takes."""
        return [self.graph.parameter(x) for x in self.whole.operand_types]

    def add(self, operation: ops.Operation, *operands: Instruction) -> Instruction:
        x = self.whole
        return self.graph.add(operation, operands, None, x.name, x.opcode, x.line, x.source)

    def parts(self, x: Instruction) -> list[Instruction]:
        """The items of a tuple, or else just the array."""
        if not isinstance(x.type, TupleType):
            return [x]
        return [self.add(ops.GetTupleElement(n), x) for n in range(len(x.type.items))]

    def literal(self, array: Array) -> Instruction:
        return self.add(ops.Constant(ArrayType(element_of(array.dtype), array.shape), (array,)))

    def full(self, x: Operand, element: str, shape: Shape = ()) -> Instruction:
        """`x`, converted to `element` and broadcast to `shape`."""
        if not isinstance(x, Instruction):
            x = self.add(ops.Constant(ArrayType(element, ()), (np.asarray(x),)))
        return self.broadcast(self.convert(x, element), shape)

    def iota(self, shape: Shape, axis: int, element: str = "s64") -> Instruction:
        return self.add(ops.Iota(ArrayType(element, shape), axis))

    def convert(self, x: Instruction, element: str) -> Instruction:
        return x if x.result.element == element else self.add(ops.Convert(element), x)

    def reshape(self, x: Instruction, shape: Sequence[int]) -> Instruction:
        """Reshapes in a row become one, so that no tile has to fit the shapes between them."""
        if x.result.shape != tuple(shape) and isinstance(x.operation, ops.Reshape):
            (x,) = x.operands
        return x if x.result.shape == tuple(shape) else self.add(ops.Reshape(tuple(shape)), x)

    def transpose(self, x: Instruction, permutation: Sequence[int]) -> Instruction:
        axes = tuple(axis % x.result.rank for axis in permutation)
        return x if axes == tuple(sorted(axes)) else self.add(ops.Transpose(axes), x)

    def broadcast(
        self, x: Instruction, shape: Shape, axes: Sequence[int] | None = None
    ) -> Instruction:
        """Axis `i` of `x` is axis `axes[i]` of `shape`, or else they are its last axes.

        An axis of size 1 is stretched.
        """
        own = x.result.shape
        if own == shape:
            return x
        axes = range(len(shape) - len(own), len(shape)) if axes is None else axes
        kept = tuple(axis for axis, extent in zip(axes, own, strict=True) if shape[axis] == extent)
        return self.add(ops.Broadcast(shape, kept), self.reshape(x, [shape[n] for n in kept]))

    def slice(self, x: Instruction, axis: int, kept: range) -> Instruction:
        """The positions `kept` along one axis."""
        ranges = [kept if n == axis else range(extent) for n, extent in enumerate(x.result.shape)]
        if len(kept) == x.result.shape[axis]:
            return x
        bounds = [(r.start, r[-1] + 1, r.step) if r else (0, 0, 1) for r in ranges]
        return self.add(ops.Slice(*zip(*bounds, strict=True)), x)

    def pad(self, x: Instruction, value: Operand, padding: Mapping[int, Shape]) -> Instruction:
        """`padding` has the low, the high and any interior amount for some axes."""
        amounts = tuple(Padding(*padding.get(n, (0, 0))) for n in range(x.result.rank))
        return self.add(ops.Pad(amounts), x, self.full(value, x.result.element))

    def apply(self, function: str, *operands: Operand) -> Instruction:
        return self.add(ops.Elementwise(function), *self._alike(operands))

    def compare(self, direction: str, x: Operand, y: Operand) -> Instruction:
        return self.add(ops.Compare(direction), *self._alike((x, y)))

    def select(self, test: Instruction, x: Operand, y: Operand) -> Instruction:
        x, y = self._alike((x, y), test.result.shape)
        return self.add(ops.Elementwise("select"), self.broadcast(test, x.result.shape), x, y)

    def reduce(self, function: str, x: Instruction, axes: Sequence[int]) -> Instruction:
        if not axes or not x.result.rank:  # axis 0 may name a scalar's one element
            return x
        element = x.result.element
        reduction = ops.Reduce(tuple(sorted(axes)), combiner(function, element))
        return self.add(reduction, x, self.full(identity(function, element), element))

    def _alike(self, operands: Sequence[Operand], shape: Shape = ()) -> list[Instruction]:
        """The operands in one shape, and in the type of the first one that is an array."""
        types = [x.result for x in operands if isinstance(x, Instruction)]
        shape = np.broadcast_shapes(shape, *(x.shape for x in types))
        return [self.full(x, types[0].element, shape) for x in operands]


@functools.cache
def combiner(function: str, element: str) -> Computation:
    """The computation that applies `function` to two scalars. "second" gives the second of them."""
    builder = GraphBuilder(f"{function}.{element}")
    operands = tuple(builder.parameter(ArrayType(element, ()), name) for name in "ab")
    if function != "second":
        builder.add(ops.Elementwise(function), operands)
    return builder.finish()


def identity(function: str, element: str) -> Any:
    """The value that leaves the other operand of a commutative function as it is."""
    kind, bits, _ = ELEMENTS[element]
    if function not in ("maximum", "minimum"):
        return {"multiply": 1, "and": -1}.get(function, 0)
    if kind in ("float", "complex"):
        infinity = -math.inf if function == "maximum" else math.inf
        return complex(infinity, infinity) if kind == "complex" else infinity
    lowest = -(2 ** (bits - 1)) if kind == "signed" else 0
    highest = 1 if kind == "pred" else lowest + 2**bits - 1
    return lowest if function == "maximum" else highest


def accumulator_element(array: ArrayType) -> str:
    """The type in which such elements are summed: f32 for narrower floats, and else their own."""
    return "f32" if array.kind == "float" and array.bits < 32 else array.element
