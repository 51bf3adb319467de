"""Rewrites a scatter with one position in each batch as a select, which kernels can fuse.

The gradient of picking one element of each row, as cross entropy does, is such a scatter.
"""

import functools
import math

from symtile.graph import operations as ops
from symtile.graph.array_builder import ArrayBuilder
from symtile.graph.graph import Computation, Instruction
from symtile.partition.equivalents import scatter_function


def scatter_as_select(scatter: Instruction) -> Computation | None:
    """`where(position == index, combine(x, update), x)`, as a computation of the operands.

    None unless each batch has one window, which is one element wide along the axes that are
    indexed, and whole along all others.
    """
    op = scatter.operation
    if not isinstance(op, ops.Scatter) or not (function := scatter_function(op)):
        return None
    b = ArrayBuilder(scatter)
    x, indices, updates = b.parameters()
    shape, indexed, batches = (
        x.result.shape,
        op.scatter_dims_to_operand_dims,
        op.input_batching_dims,
    )
    window = op.as_gather(shape, updates.result.shape).slice_sizes
    wanted = tuple(1 if n in (*indexed, *batches) else extent for n, extent in enumerate(shape))
    vectors = indices.result.size // max(len(indexed), 1)
    if not indexed or window != wanted or vectors != math.prod(shape[n] for n in batches):
        return None

    def spread(array: Instruction, axes: dict[int, int]) -> Instruction:
        """Lays the array's axis n along `axes[n]` of the result. Its others have one element."""
        own = sorted(axes)
        array = b.reshape(array, [array.result.shape[n] for n in own])
        array = b.transpose(array, sorted(range(len(own)), key=lambda n: axes[own[n]]))
        return b.broadcast(array, shape, sorted(axes.values()))

    along = dict(zip(op.scatter_indices_batching_dims, batches, strict=True))
    element = indices.result.element if indices.result.bits >= 32 else "s32"
    matches = []
    for number, axis in enumerate(indexed):
        index = b.convert(indices, element)
        if op.index_vector_dim < index.result.rank:
            index = b.slice(index, op.index_vector_dim, range(number, number + 1))
        matches.append(b.compare("EQ", b.iota(shape, axis, element), spread(index, along)))
    outside = [n for n in range(updates.result.rank) if n not in op.update_window_dims]
    kept = [n for n in range(len(shape)) if n not in (*op.inserted_window_dims, *batches)]
    axes = {outside[n - (n > op.index_vector_dim)]: axis for n, axis in along.items()}
    new = spread(updates, axes | dict(zip(op.update_window_dims, kept, strict=True)))
    new = new if function == "set" else b.apply(function, x, new)
    is_hit = functools.reduce(functools.partial(b.apply, "and"), matches)
    return b.graph.finish(b.select(is_hit, new, x))
