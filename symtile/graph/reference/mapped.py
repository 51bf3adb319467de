"""Evaluates, point by point, the operations that have indexing maps as their own attributes."""

from typing import Any

import numpy as np

from symtile.affine import IndexingMap, domain_mask, safe_dtype
from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.graph.reference.arithmetic import contract, masked
from symtile.graph.reference.elements import widest
from symtile.graph.reference.interpreter import Arrays, rule
from symtile.graph.reference.movement import as_indices


def _read(m: IndexingMap, x: Array, shape: Shape, scalars: Arrays) -> tuple[Array, Array]:
    """What `m` reads of `x`, and where it is in its domain. Both broadcast to `shape`.

    `shape` has an axis for each of the map's dims and range variables.
    """
    if m.is_known_empty or not x.size:
        return np.zeros((1,) * len(shape), x.dtype), np.array(False)
    dtype = safe_dtype([*m.variables, *m.results, *(bound.expr for bound in m.constraints)])
    grid = np.indices(shape, dtype, sparse=True)
    values: dict[Any, Any] = dict(zip(m.dims + m.ranges, grid, strict=True))
    for variable, scalar in zip(m.runtime, scalars, strict=True):
        values[variable] = int(np.clip(as_indices(scalar), *variable.bounds))
    index = [
        np.asarray(np.clip(e.evaluate(values), 0, n - 1), np.int64)
        for e, n in zip(m.results, x.shape, strict=True)
    ]
    return np.array(x[tuple(index)], copy=None, ndmin=len(shape)), domain_mask(m, values)


@rule.register
def _mapped_read(op: ops.MappedRead, instruction: Instruction, operands: Arrays) -> Array:
    x, fill, *scalars = operands
    elements, inside = _read(op.map, x, fill.shape, scalars)
    return np.where(inside, elements, fill)


@rule.register
def _contraction(op: ops.Contraction, instruction: Instruction, operands: Arrays) -> Array:
    result, scalars = instruction.result, operands[len(op.maps) :]
    extents = tuple(s.extent for s in op.maps[0].ranges)
    factors, masks = [], []
    for m, x in zip(op.maps, operands, strict=False):
        factor, inside = _read(m, x, result.shape + extents, scalars)
        if not inside.any():
            return np.zeros(result.shape)
        factors.append(widest(factor))
        masks.append(None if inside.all() else inside)
    return np.broadcast_to(contract(masked(factors, masks), extents, result.dtype), result.shape)
