"""Evaluates a read through a map, which is the operation's own attribute, point by point."""

from typing import Any

import numpy as np

from symtile.affine import safe_dtype
from symtile.affine.indexing_map import domain_mask
from symtile.dtypes import Array
from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.graph.reference.interpreter import Arrays, rule
from symtile.graph.reference.movement import as_indices


@rule.register
def _mapped_read(op: ops.MappedRead, instruction: Instruction, operands: Arrays) -> Array:
    m, (x, fill, *scalars) = op.map, operands
    if m.is_known_empty or not x.size:
        return fill
    dtype = safe_dtype([*m.variables, *m.results, *(bound.expr for bound in m.constraints)])
    grid = np.indices(fill.shape, dtype, sparse=True)
    values: dict[Any, Any] = dict(zip(m.dims, grid, strict=True))
    for variable, scalar in zip(m.runtime, scalars, strict=True):
        values[variable] = int(np.clip(as_indices(scalar), *variable.bounds))
    index = [
        np.asarray(np.clip(e.evaluate(values), 0, n - 1), np.int64)
        for e, n in zip(m.results, x.shape, strict=True)
    ]
    return np.where(domain_mask(m, values), x[tuple(index)], fill)
