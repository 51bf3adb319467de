"""Writes each batch norm as elementwise operations, broadcasts and sums."""

import math

from symtile.graph import operations as ops
from symtile.graph.array_builder import ArrayBuilder
from symtile.graph.graph import Computation, Instruction
from symtile.indexing.shapes import other_axes, picked


def expanded(norm: ops.BatchNorm, whole: Instruction) -> Computation:
    """What the instruction `whole` computes. Types narrower than f32 are computed in f32."""
    b, types = ArrayBuilder(whole), whole.operand_types
    shape, element = types[0].shape, "f64" if any(x.element == "f64" for x in types) else "f32"
    batch_axes = other_axes(len(shape), [norm.axis])

    def spread(features: Instruction) -> Instruction:
        return b.broadcast(features, shape, [norm.axis])

    def total(x: Instruction) -> Instruction:
        return b.reduce("add", x, batch_axes)

    def averaged(features: Instruction) -> Instruction:
        return b.apply("divide", features, math.prod(picked(shape, batch_axes)))

    x, scale, *others = (b.convert(p, element) for p in b.parameters())
    if norm.kind == "training":
        mean = averaged(total(x))
    else:
        mean, variance = others[:2] if norm.kind == "grad" else others[1:]
    centered = b.apply("subtract", x, spread(mean))
    if norm.kind == "training":
        variance = averaged(total(b.apply("multiply", centered, centered)))
    deviation = b.apply("sqrt", b.apply("add", variance, norm.epsilon))
    normalized = b.apply("divide", centered, spread(deviation))
    if norm.kind == "grad":
        gradient = others[2]
        scale_gradient = total(b.apply("multiply", gradient, normalized))
        offset_gradient = total(gradient)
        shifted = b.apply("subtract", gradient, spread(averaged(offset_gradient)))
        slope = b.apply("multiply", normalized, spread(averaged(scale_gradient)))
        factor = spread(b.apply("divide", scale, deviation))
        x_gradient = b.apply("multiply", b.apply("subtract", shifted, slope), factor)
        results = [x_gradient, scale_gradient, offset_gradient]
    else:
        y = b.apply("add", b.apply("multiply", normalized, spread(scale)), spread(others[0]))
        results = [y, mean, variance] if norm.kind == "training" else [y]
    pairs = zip(results, whole.type.leaves, strict=True)
    return b.graph.finish(b.add(ops.Tuple(), *[b.convert(y, leaf.element) for y, leaf in pairs]))
