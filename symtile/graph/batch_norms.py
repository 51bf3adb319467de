"""Writes each batch norm as elementwise operations, broadcasts and sums."""

import math

import numpy as np

from symtile.graph import operations as ops
from symtile.graph.builder import GraphBuilder
from symtile.graph.graph import Computation, Instruction
from symtile.graph.types import ArrayType
from symtile.indexing.shapes import other_axes, picked


def expanded(norm: ops.BatchNorm, whole: Instruction) -> Computation:
    """What the instruction `whole` computes. Types narrower than f32 are computed in f32."""
    steps = _BatchNormSteps(whole, norm.axis)
    apply, spread = steps.apply, steps.spread
    x, scale, *others = (steps.converted(p, steps.element) for p in steps.parameters)
    if norm.kind == "training":
        mean = steps.mean(x)
    else:
        mean, variance = others[:2] if norm.kind == "grad" else others[1:]
    centered = apply("subtract", x, spread(mean))
    if norm.kind == "training":
        variance = steps.mean(apply("multiply", centered, centered))
    deviation = apply("sqrt", apply("add", variance, steps.for_each_feature(norm.epsilon)))
    normalized = apply("divide", centered, spread(deviation))
    if norm.kind != "grad":
        result = apply("add", apply("multiply", normalized, spread(scale)), spread(others[0]))
        return steps.finish([result, mean, variance] if norm.kind == "training" else [result])

    gradient = others[2]
    scale_gradient = steps.sum(apply("multiply", gradient, normalized))
    offset_gradient = steps.sum(gradient)
    slope = spread(apply("divide", scale_gradient, steps.batch_size))
    shift = spread(apply("divide", offset_gradient, steps.batch_size))
    rest = apply(
        "subtract", apply("subtract", gradient, shift), apply("multiply", normalized, slope)
    )
    x_gradient = apply("multiply", rest, spread(apply("divide", scale, deviation)))
    return steps.finish([x_gradient, scale_gradient, offset_gradient])


class _BatchNormSteps:
    """Adds instructions on arrays of the input's shape, and on vectors of its features."""

    def __init__(self, whole: Instruction, axis: int) -> None:
        self._builder, self._whole = GraphBuilder(whole.name), whole
        types = whole.operand_types
        self._shape, self._axis = types[0].shape, axis
        self._batch_axes = other_axes(len(self._shape), [axis])
        self.element = "f64" if any(x.element == "f64" for x in types) else "f32"
        self.parameters = [self._builder.parameter(x) for x in types]
        self.batch_size = self.for_each_feature(math.prod(picked(self._shape, self._batch_axes)))

    def _add(self, operation: ops.Operation, *operands: Instruction) -> Instruction:
        return self._builder.add_part(self._whole, operation, *operands)

    def _scalar(self, number: float) -> Instruction:
        return self._add(ops.Constant(ArrayType(self.element, ()), (np.array(float(number)),)))

    def for_each_feature(self, number: float) -> Instruction:
        return self._add(ops.Broadcast((self._shape[self._axis],), ()), self._scalar(number))

    def apply(self, function: str, *operands: Instruction) -> Instruction:
        return self._add(ops.Elementwise(function), *operands)

    def converted(self, x: Instruction, element: str) -> Instruction:
        return x if x.result.element == element else self._add(ops.Convert(element), x)

    def spread(self, features: Instruction) -> Instruction:
        return self._add(ops.Broadcast(self._shape, (self._axis,)), features)

    def sum(self, x: Instruction) -> Instruction:
        adder, scalar = GraphBuilder("add"), ArrayType(self.element, ())
        adder.add(ops.Elementwise("add"), (adder.parameter(scalar), adder.parameter(scalar)))
        return self._add(ops.Reduce(self._batch_axes, adder.finish()), x, self._scalar(0))

    def mean(self, x: Instruction) -> Instruction:
        return self.apply("divide", self.sum(x), self.batch_size)

    def finish(self, results: list[Instruction]) -> Computation:
        """The computation that gives `results`, in the types that the instruction declares."""
        pairs = zip(results, self._whole.type.leaves, strict=True)
        self._add(ops.Tuple(), *[self.converted(x, leaf.element) for x, leaf in pairs])
        return self._builder.finish()
