"""Reads and writes at indices that are tensors."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symtile.arguments import Shape
from symtile.frontends.torch.builder import NoRule, TensorBuilder
from symtile.frontends.torch.rules.table import rule
from symtile.graph import operations as ops
from symtile.graph.array_builder import Operand, combiner
from symtile.graph.graph import Instruction
from symtile.graph.types import ArrayType

_COMBINERS = {"sum": "add", "add": "add", "prod": "multiply", "multiply": "multiply"} | {
    "amax": "maximum",
    "amin": "minimum",
}


class _Indexing(NamedTuple):
    """`x[indices]`, as the gather that reads it, the gather's `starts`, and the result's shape."""

    gather: ops.Gather
    starts: Instruction
    shape: Shape


def _indexing(b: TensorBuilder, x: Instruction, indices: Sequence[Instruction | None]) -> _Indexing:
    """As in numpy, the indices' axes stand where the indexed ones did, if those are neighbours."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    axes, shape = tuple(given), x.result.shape
    batch = np.broadcast_shapes(*(index.result.shape for index in given.values()))
    columns = [b.full(index, "s64", batch) for index in given.values()]
    starts = columns[0]
    if len(columns) > 1:
        columns = [b.reshape(column, (*batch, 1)) for column in columns]
        starts = b.add(ops.Concatenate(len(batch)), *columns)
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    kept = [extent for axis, extent in enumerate(shape) if axis not in given]
    offset_dims = tuple(n if n < first else n + len(batch) for n in range(len(kept)))
    sizes = tuple(min(extent, 1) if axis in given else extent for axis, extent in enumerate(shape))
    gather = ops.Gather(offset_dims, axes, axes, len(batch), sizes)
    return _Indexing(gather, starts, (*kept[:first], *batch, *kept[first:]))


def _from_the_start(
    b: TensorBuilder, x: Instruction, indices: Sequence[Instruction | None]
) -> list[Instruction | None]:
    """The indices, with the negative ones counted from the end of their axis."""
    if any(index and index.result.element in ("pred", "u8") for index in indices):
        raise NoRule  # a mask
    return [
        index and b.select(b.compare("LT", index, 0), b.apply("add", index, extent), index)
        for index, extent in zip(indices, x.result.shape, strict=False)
    ]


def _along(b: TensorBuilder, index: Instruction, dim: int) -> list[Instruction]:
    """The indices by which `scatter` goes: `index` on one axis, and iotas on the rest."""
    shape = index.result.shape
    return [index if n == dim % len(shape) else b.iota(shape, n) for n in range(len(shape))]


def _at_least_1d(b: TensorBuilder, x: Instruction) -> Instruction:
    return b.reshape(x, x.result.shape or (1,))


def _read(b: TensorBuilder, x: Instruction, indices: Sequence[Instruction | None]) -> Instruction:
    gather, starts, _ = _indexing(b, x, indices)
    return b.add(gather, x, starts)


def _write(
    b: TensorBuilder,
    x: Instruction,
    indices: Sequence[Instruction | None],
    values: Operand,
    function: str,
) -> Instruction:
    """`x[indices] = function(x[indices], values)`."""
    (gather, starts, shape), element = _indexing(b, x, indices), x.result.element
    if isinstance(values, Instruction) and values.result.rank > len(shape):
        values = b.reshape(values, values.result.shape[values.result.rank - len(shape) :])
    updates = b.full(values, element, shape)
    axes = gather.collapsed_slice_dims
    if function == "second" and starts.result.size == len(axes) == 1:
        # One position, as in a cache of keys. Unlike a scatter, this has an indexing rule.
        zero, position = b.full(0, "s64"), b.reshape(starts, ())
        offsets = [position if axis in axes else zero for axis in range(x.result.rank)]
        return b.add(ops.DynamicUpdateSlice(), x, b.reshape(updates, gather.slice_sizes), *offsets)
    body = combiner(function, element)
    scatter = ops.Scatter(gather.offset_dims, axes, axes, gather.index_vector_dim, (), (), body)
    return b.add(scatter, x, starts, updates)


@rule("aten.embedding")
def _embedding(b: TensorBuilder, out: ArrayType, table: Instruction, index: Any, *_: Any) -> Any:
    return _read(b, table, [index])


@rule("aten.index.Tensor", "aten._unsafe_index.Tensor")
def _index(b: TensorBuilder, out: ArrayType, x: Instruction, indices: Any) -> Instruction:
    return _read(b, x, _from_the_start(b, x, indices))


@rule("aten.gather")
def _gather(
    b: TensorBuilder, out: ArrayType, x: Instruction, dim: int, index: Instruction, **_: Any
) -> Instruction:
    if not out.size:
        return b.full(0, out.element, out.shape)
    x, index = _at_least_1d(b, x), _at_least_1d(b, index)
    dim, rank = dim % x.result.rank, x.result.rank
    others = tuple(axis for axis in range(rank) if axis != dim)
    for axis in others:
        x = b.slice(x, axis, range(index.result.shape[axis]))
    return b.add(ops.Gather((), (dim,), (dim,), rank, (1,) * rank, others, others), x, index)


@rule("aten.index_put", "aten._unsafe_index_put")
def _index_put(
    b: TensorBuilder,
    out: ArrayType,
    x: Instruction,
    indices: Any,
    values: Instruction,
    accumulate: bool = False,
) -> Instruction:
    *skipped, last = indices
    if last and last.result.kind == "pred" and not any(skipped) and values.result.size == 1:
        axes = range(len(skipped), len(skipped) + last.result.rank)
        value = b.full(b.reshape(values, ()), out.element)
        new = b.apply("add", x, value) if accumulate else value
        return b.select(b.broadcast(last, out.shape, axes), new, x)
    return _write(b, x, _from_the_start(b, x, indices), values, "add" if accumulate else "second")


@rule("aten.scatter", "aten.scatter_reduce")
def _scatter(
    b: TensorBuilder,
    out: ArrayType,
    x: Instruction,
    dim: int,
    index: Instruction,
    values: Operand,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Instruction:
    if not include_self or (reduce and reduce not in _COMBINERS):
        raise NoRule
    if not index.result.size:
        return x
    x, index = _at_least_1d(b, x), _at_least_1d(b, index)
    if isinstance(values, Instruction):
        values = _at_least_1d(b, values)
        for axis, extent in enumerate(index.result.shape):
            values = b.slice(values, axis, range(extent))
    return _write(b, x, _along(b, index, dim), values, _COMBINERS[reduce] if reduce else "second")


rule("aten.scatter_add")(functools.partial(_scatter, reduce="sum"))
