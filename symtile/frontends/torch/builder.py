"""Builds instructions with torch's conveniences: Python numbers, broadcasting and negative axes."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import Array, element_of
from symtile.graph import operations as ops
from symtile.graph.builder import GraphBuilder
from symtile.graph.graph import Computation, Instruction, Source
from symtile.graph.reference.elements import convert
from symtile.graph.types import ArrayType, TupleType
from symtile.indexing import Padding
from symtile.kernel.body.reductions import identity

Operand: TypeAlias = Instruction | complex
"""A tensor, or a Python number that takes the type of the tensors beside it."""


class NoRule(Exception):
    """No operations are known for an operator with these arguments, so it is opaque."""


class TensorBuilder:
    """Adds the steps of one operator after another. A step that would change nothing is left out.

    `node` is the FX node whose rule is running.
    """

    def __init__(self, name: str) -> None:
        self.graph = GraphBuilder(name)
        self.node: Any = None
        self._names: dict[str, int] = {}
        self.start(name, "call", None)

    def start(self, name: str, opcode: str, source: Source | None) -> None:
        """Begins an operator. Messages name each of its steps by its opcode and its source."""
        self._names[name] = count = self._names.get(name, 0) + 1  # inlined graphs may share names
        self._name = name if count == 1 else f"{name}-{count}"
        self._opcode, self._source = opcode, source
        self._first = len(self.graph.instructions)

    @property
    def label(self) -> str:
        """How messages name the operator."""
        nothing = ops.Tuple(), TupleType(())
        return Instruction(self._name, self._opcode, *nothing, source=self._source).label

    def name_result(self, result: Any) -> None:
        """Gives the operator's own name to the step that makes its result, or its first one."""
        first = result[0] if isinstance(result, list | tuple) and result else result
        if isinstance(first, Instruction) and isinstance(first.operation, ops.GetTupleElement):
            (first,) = first.operands
        if first in self.graph.instructions[self._first :]:
            first.name = self._name

    def add(self, operation: ops.Operation, *operands: Instruction) -> Instruction:
        name = f"{self._name}.{len(self.graph.instructions) - self._first}"
        return self.graph.add(operation, operands, None, name, self._opcode, 0, self._source)

    def parts(self, x: Instruction) -> list[Instruction]:
        """The items of a tuple, or else just the array."""
        if not isinstance(x.type, TupleType):
            return [x]
        return [self.add(ops.GetTupleElement(n), x) for n in range(len(x.type.items))]

    def as_types(self, found: Any, types: Any) -> Any:
        """A rule's result, or a list of them, in the types that torch declares."""
        if isinstance(types, list):
            return [self.as_types(*pair) for pair in zip(found, types, strict=True)]
        if types is None or found is None:
            return None
        return self.convert(self.reshape(found, types.shape), types.element)

    def literal(self, array: Array) -> Instruction:
        return self.add(ops.Constant(ArrayType(element_of(array.dtype), array.shape), (array,)))

    def full(self, x: Operand, element: str, shape: Shape = ()) -> Instruction:
        """`x`, converted to `element` and broadcast to `shape`."""
        if not isinstance(x, Instruction):
            with np.errstate(all="ignore"):
                x = self.literal(convert(np.asarray(x), element))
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
        if not axes or not x.result.rank:  # torch lets axis 0 name a scalar's one element
            return x
        element = x.result.element
        reduction = ops.Reduce(tuple(sorted(axes)), combiner(function, element))
        return self.add(reduction, x, self.full(identity(function, element), element))

    def _alike(self, operands: Sequence[Operand], shape: Shape = ()) -> list[Instruction]:
        """The operands in one shape, and in the type of the first one that is a tensor."""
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
