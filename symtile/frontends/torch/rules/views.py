"""Views, copies and joins. A program has values and no memory, so a view is just its elements."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from symtile.affine import Expr, IndexingMap, as_expr, dims_of, simplify, weighted_sum
from symtile.arguments import Shape
from symtile.frontends.torch.builder import NoRule, TensorBuilder
from symtile.frontends.torch.rules.table import rule
from symtile.graph import operations as ops
from symtile.graph.array_builder import Operand
from symtile.graph.graph import Instruction
from symtile.graph.types import ArrayType


@rule("aten.view", "aten._unsafe_view", "aten.reshape", "aten.squeeze", "aten.unsqueeze")
@rule("aten.alias", "aten.clone", "aten.contiguous", "aten.detach", "aten.to", "aten._to_copy")
@rule("aten.detach_", "aten.lift_fresh", "aten.lift_fresh_copy", "aten.view_copy")
@rule("aten._reshape_alias")
@rule("prims.reshape", "prims.squeeze", "prims.split_dim", "prims.collapse_view", "prims.collapse")
@rule("prims.view_of", "prims.clone", "prims.convert_element_type", "prims.device_put")
def _same_elements(b: TensorBuilder, out: ArrayType, x: Instruction, *_: Any, **__: Any) -> Any:
    """The result's type says all."""
    return x


@rule("aten.view.dtype", "aten.view_copy.dtype")
def _reinterpret(b: TensorBuilder, out: ArrayType, x: Instruction, *_: Any) -> Instruction:
    if {"pred", "complex"} & {x.result.kind, out.kind}:
        raise NoRule
    if out.bits > x.result.bits:
        x = b.reshape(x, (*out.shape, out.bits // x.result.bits))
    return b.add(ops.BitcastConvert(out.element), x)


@rule("aten.view_as_complex")
def _as_complex(b: TensorBuilder, out: ArrayType, x: Instruction) -> Instruction:
    return b.apply("complex", *(b.slice(x, out.rank, range(n, n + 1)) for n in (0, 1)))


@rule("aten.view_as_real")
def _as_real(b: TensorBuilder, out: ArrayType, x: Instruction) -> Instruction:
    x = b.reshape(x, (*x.result.shape, 1))
    return b.add(ops.Concatenate(out.rank - 1), b.apply("real", x), b.apply("imag", x))


@rule("aten.permute", "prims.transpose")
def _permute(b: TensorBuilder, out: ArrayType, x: Instruction, dims: Sequence[int]) -> Instruction:
    return b.transpose(x, dims)


@rule("aten.expand")
def _expand(b: TensorBuilder, out: ArrayType, x: Instruction, *_: Any, **__: Any) -> Instruction:
    return b.broadcast(x, out.shape)


@rule("prims.broadcast_in_dim")
def _broadcast(b: TensorBuilder, out: ArrayType, x: Instruction, shape: Any, axes: Any) -> Any:
    return b.broadcast(x, out.shape, axes)


@rule("aten.copy")
def _copy(b: TensorBuilder, out: ArrayType, old: Instruction, new: Operand, *_: Any) -> Instruction:
    return b.full(new, out.element, out.shape)


@rule("aten.repeat")
def _repeat(b: TensorBuilder, out: ArrayType, x: Instruction, repeats: Sequence[int]) -> Any:
    shape = (1,) * (len(repeats) - x.result.rank) + x.result.shape
    pairs = tuple(extent for pair in zip(repeats, shape, strict=True) for extent in pair)
    return b.broadcast(b.reshape(x, shape), pairs, range(1, len(pairs), 2))


@rule("prims.rev")
def _reverse(b: TensorBuilder, out: ArrayType, x: Instruction, dims: Sequence[int]) -> Instruction:
    return b.add(ops.Reverse(tuple(dims)), x) if out.rank else x


@rule("aten.slice")
def _slice(
    b: TensorBuilder,
    out: ArrayType,
    x: Instruction,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Instruction:
    return b.slice(x, dim % out.rank, range(x.result.shape[dim])[start:end:step])


@rule("aten.select")
def _select(b: TensorBuilder, out: ArrayType, x: Instruction, dim: int, index: int) -> Instruction:
    index %= x.result.shape[dim]
    return b.slice(x, dim % x.result.rank, range(index, index + 1))


@rule("aten.split_with_sizes")
def _split(b: TensorBuilder, out: Any, x: Instruction, sizes: Sequence[int], dim: int = 0) -> Any:
    parts = zip(accumulate(sizes), sizes, strict=True)
    return [b.slice(x, dim % x.result.rank, range(end - size, end)) for end, size in parts]


@rule("prims.cat")
def _concatenate(b: TensorBuilder, out: ArrayType, parts: Sequence[Instruction], dim: int) -> Any:
    return parts[0] if len(parts) == 1 else b.add(ops.Concatenate(dim % out.rank), *parts)


@rule("aten.roll")
def _roll(b: TensorBuilder, out: ArrayType, x: Instruction, shifts: Any, dims: Any = ()) -> Any:
    if not dims:
        x, dims = b.reshape(x, [out.size]), [0]
    for shift, dim in zip(shifts, dims, strict=True):
        axis, positions = dim % x.result.rank, range(x.result.shape[dim])
        if cut := -shift % max(len(positions), 1):
            parts = (b.slice(x, axis, part) for part in (positions[cut:], positions[:cut]))
            x = b.add(ops.Concatenate(axis), *parts)
    return x


@rule("aten.constant_pad_nd")
def _pad(
    b: TensorBuilder, out: ArrayType, x: Instruction, pad: Sequence[int], value: Operand = 0
) -> Instruction:
    """`pad` has a low and a high amount for each axis, from the last one backwards."""
    pairs = zip(pad[::2], pad[1::2], strict=True)
    return b.pad(x, value, {out.rank - 1 - n: pair for n, pair in enumerate(pairs)})


@rule("aten.slice_scatter")
def _slice_scatter(
    b: TensorBuilder,
    out: ArrayType,
    x: Instruction,
    update: Instruction,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Instruction:
    extent = out.shape[dim]
    written = range(extent)[start:end:step]
    if len(written) in (0, extent):
        return update if written else x
    padding = {dim % out.rank: (written[0], extent - 1 - written[-1], step - 1)}
    is_written = b.pad(b.full(True, "pred", update.result.shape), False, padding)
    return b.select(is_written, b.pad(b.convert(update, out.element), 0, padding), x)


def _unfolded(b: TensorBuilder, x: Shape, view: Shape, dim: int, size: int, step: int) -> Any:
    *index, tap = dims_of(view)
    return [d * step + tap if d is index[dim] else d for d in index]


def _diagonal(
    b: TensorBuilder, x: Shape, view: Shape, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> list[Expr]:
    (*others, along), rank = dims_of(view), len(x)
    crossed = {dim1 % rank: along + max(-offset, 0), dim2 % rank: along + max(offset, 0)}
    return [crossed[axis] if axis in crossed else others.pop(0) for axis in range(rank)]


def _strided(
    b: TensorBuilder, x: Shape, view: Shape, size: Any, stride: Any, storage_offset: Any = None
) -> list[Expr]:
    """Finds the element of `x` at each address. Memory that is no part of `x` is not known."""
    example, dims = b.node.args[0].meta["val"], dims_of(view)
    start = 0 if storage_offset is None else storage_offset - example.storage_offset()
    rest, index = weighted_sum(zip(dims, stride, strict=True), start), [as_expr(0)] * len(x)
    for axis in sorted(range(len(x)), key=example.stride, reverse=True):
        if (step := example.stride(axis)) and x[axis] > 1:
            index[axis], rest = simplify(rest // step), simplify(rest % step)
    if not IndexingMap(dims, [*index, rest]).in_bounds([*x, 1]):
        raise NoRule
    return index


def _read_view(
    index: Any, b: TensorBuilder, out: ArrayType, x: Instruction, *args: Any, **kwargs: Any
) -> Instruction:
    """`index` gives the place in `x` of each element of the view, from the two shapes."""
    m = IndexingMap(dims_of(out.shape), index(b, x.result.shape, out.shape, *args, **kwargs))
    return b.add(ops.MappedRead(m), x, b.full(0, x.result.element, out.shape))


def _write_view(
    index: Any, b: TensorBuilder, out: ArrayType, x: Any, update: Any, *args: Any, **kwargs: Any
) -> Any:
    """`x` with `update` in the place of a view. It reads `update` through the view's inverse."""
    view, dims = update.result.shape, dims_of(out.shape)
    inverse = IndexingMap(dims_of(view), index(b, out.shape, view, *args, **kwargs)).inverse()
    if inverse.ranges:
        raise NoRule  # some element is written twice
    if inverse.is_known_empty:
        return x
    masked = inverse.replace(constraints=inverse.domain)
    m = masked.rebind(dict(zip(inverse.dims, dims, strict=True)))
    return b.add(ops.MappedRead(m), b.convert(update, out.element), x)


rule("aten.unfold")(partial(_read_view, _unfolded))
rule("aten.diagonal")(partial(_read_view, _diagonal))
rule("aten.as_strided", "prims.as_strided")(partial(_read_view, _strided))
rule("aten.diagonal_scatter")(partial(_write_view, _diagonal))
rule("aten.as_strided_scatter", "prims.as_strided_scatter")(partial(_write_view, _strided))
