"""Evaluates the batch norms."""

import math

import numpy as np

from symtile.dtypes import Array
from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.graph.reference.elements import widest
from symtile.graph.reference.interpreter import Arrays, rule
from symtile.graph.reference.movement import along


def batch_norm(
    op: ops.BatchNorm, own: Arrays, batch: Arrays, axes: ops.Axes, count: int
) -> list[Array]:
    """Every result, with `axes` kept. All the arrays broadcast together.

    `own` has each operand at the element that is computed. `batch` has each at all `count`
    elements of the same feature, along `axes`.
    """

    def average(x: Array) -> Array:
        return np.asarray(x.sum(axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes))

    own, batch = [widest(x) for x in own], [widest(x) for x in batch]
    if op.kind == "grad":
        x, scale, mean, variance, gradient = own
        deviation = np.sqrt(variance + op.epsilon)
        shift, slope = average(batch[4]), average(batch[4] * (batch[0] - mean)) / deviation
        x_gradient = (gradient - shift - (x - mean) / deviation * slope) * scale / deviation
        return [
            x_gradient,
            *(total * count if count else np.zeros_like(total) for total in (slope, shift)),
        ]
    x, scale, offset, *statistics = own
    if op.kind == "training":
        mean = average(batch[0])
        statistics = [mean, average(np.square(batch[0] - mean))]
    mean, variance = statistics
    normalized = (x - mean) / np.sqrt(variance + op.epsilon) * scale + offset
    return [normalized, mean, variance] if op.kind == "training" else [normalized]


@rule.register
def _batch_norm(op: ops.BatchNorm, instruction: Instruction, operands: Arrays) -> Arrays:
    shape = operands[0].shape
    arrays = [along(op.axis, len(shape), x) if x.ndim == 1 else x for x in operands]
    axes = tuple(axis for axis in range(len(shape)) if axis != op.axis)
    first, *others = batch_norm(op, arrays, arrays, axes, math.prod(shape[axis] for axis in axes))
    return [first, *(x.ravel() for x in others)]
