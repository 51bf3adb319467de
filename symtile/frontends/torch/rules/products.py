"""Matrix products, convolutions and attention."""

import math
from collections.abc import Sequence
from typing import Any

from symtile.arguments import Shape
from symtile.frontends.torch.builder import NoRule, TensorBuilder
from symtile.frontends.torch.rules.reductions import per_axis
from symtile.frontends.torch.rules.table import rule
from symtile.graph import operations as ops
from symtile.graph.array_builder import Operand, accumulator_element
from symtile.graph.graph import Instruction
from symtile.graph.types import ArrayType
from symtile.indexing import WindowAxis


def _merged_axes(x: Instruction) -> list[Shape]:
    """For each axis of `x`, the extents of the axes that a reshape has just merged into it."""
    unmerged = [(extent,) for extent in x.result.shape]
    if not isinstance(x.operation, ops.Reshape) or not x.result.size:
        return list(unmerged)
    extents, groups = list(x.operands[0].result.shape), []
    for merged in reversed(x.result.shape):
        group: Shape = ()
        while extents and (not group or math.prod(group) < merged):
            group = (extents.pop(), *group)
        groups.append(group)
    groups[-1] = (*extents, *groups[-1])
    fits = [math.prod(group) for group in reversed(groups)] == list(x.result.shape)
    return groups[::-1] if fits else list(unmerged)


def _product(b: TensorBuilder, x: Instruction, y: Instruction, element: str) -> Instruction:
    """The product of two matrices or batches of them, in the shape that the model gave its axes.

    torch merges axes until it has matrices, and splits them afterwards. A tile would have to fit
    the merged shape too, so the product is taken without it.
    """
    (*x_batch, rows, depth), (*y_batch, y_depth, columns) = _merged_axes(x), _merged_axes(y)
    batch = max([*x_batch, *y_batch], key=len, default=())
    depth = depth if depth == y_depth else x.result.shape[-1:]
    x, y = b.reshape(x, batch + rows + depth), b.reshape(y, batch + depth + columns)
    batch_axes, summed = tuple(range(len(batch))), range(len(batch), len(batch + depth))
    x_summed = tuple(axis + len(rows) for axis in summed)
    return b.add(ops.Dot(x_summed, tuple(summed), batch_axes, batch_axes, element), x, y)


@rule("aten.mm", "aten.bmm", "aten._int_mm")
def _matrix_product(b: TensorBuilder, out: ArrayType, x: Any, y: Any, *_: Any) -> Instruction:
    return _product(b, x, y, out.element)


@rule("aten.addmm.default", "aten.baddbmm.default")
def _product_and_sum(
    b: TensorBuilder,
    out: ArrayType,
    bias: Instruction,
    x: Instruction,
    y: Instruction,
    *,
    beta: Operand = 1,
    alpha: Operand = 1,
) -> Instruction:
    product = _product(b, x, y, accumulator_element(out))
    product = product if alpha == 1 else b.apply("multiply", product, alpha)
    if beta == 0:
        return b.convert(product, out.element)
    if bias.result.rank > 1 or product.result.shape[-1:] != out.shape[-1:]:
        product = b.reshape(product, out.shape)
    bias = b.convert(bias, product.result.element)
    total = b.apply("add", product, bias if beta == 1 else b.apply("multiply", bias, beta))
    return b.convert(total, out.element)


@rule("aten.convolution")
def _convolution(
    b: TensorBuilder,
    out: ArrayType,
    x: Instruction,
    kernel: Instruction,
    bias: Instruction | None,
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Instruction:
    first, second, *sizes = kernel.result.shape
    attributes = (per_axis(a, len(sizes)) for a in (strides, padding, dilations, output_padding))
    window = []
    for size, stride, pad, dilation, extra in zip(sizes, *attributes, strict=True):
        if transposed:  # the input is spread out by the stride, and the kernel is flipped
            low = (size - 1) * dilation - pad
            window.append(WindowAxis(size, 1, low, low + extra, stride, dilation, True))
        else:
            window.append(WindowAxis(size, stride, pad, pad, 1, dilation))
    if transposed:  # within each group, the kernel has its input features first
        kernel = b.reshape(kernel, (groups, first // groups, second, *sizes))
        kernel = b.transpose(kernel, (0, 2, 1, *range(3, kernel.result.rank)))
        kernel = b.reshape(kernel, (groups * second, first // groups, *sizes))
    axes = tuple(range(out.rank))
    convolution = ops.Convolution(
        tuple(window), axes, axes, axes, groups, 1, accumulator_element(out)
    )
    result = b.add(convolution, x, kernel)
    return b.apply("add", result, b.broadcast(bias, out.shape, [1])) if bias else result


@rule("aten.scaled_dot_product_attention")
def _attention(
    b: TensorBuilder,
    out: ArrayType,
    query: Instruction,
    key: Instruction,
    value: Instruction,
    attn_mask: Instruction | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Instruction:
    """As a flash kernel computes it. torch's decomposition would widen both products' operands."""
    if dropout_p:
        raise NoRule
    batch, wide = out.shape[:-2], accumulator_element(out)
    query, key, value = (
        _for_each_head(b, b.convert(x, out.element), batch) for x in (query, key, value)
    )
    axes, rows, last = tuple(range(len(batch))), len(batch), len(batch) + 1
    scores = b.add(ops.Dot((last,), (last,), axes, axes, wide), query, key)
    depth, shape = max(query.result.shape[-1], 1), scores.result.shape
    scores = b.apply("multiply", scores, depth**-0.5 if scale is None else scale)
    if is_causal:
        is_earlier = b.compare("GE", b.iota(shape, rows, "s32"), b.iota(shape, last, "s32"))
        scores = b.select(is_earlier, scores, -math.inf)
    if attn_mask and attn_mask.result.kind == "pred":
        scores = b.select(attn_mask, scores, -math.inf)
    elif attn_mask:
        scores = b.apply("add", scores, attn_mask)
    weights = _softmax(b, scores, last, may_be_masked=attn_mask is not None)
    return b.add(ops.Dot((last,), (rows,), axes, axes), b.convert(weights, out.element), value)


def _for_each_head(b: TensorBuilder, x: Instruction, batch: Shape) -> Instruction:
    """`x` with these leading axes. Where it has fewer heads, each serves a group in turn."""
    shape = x.result.shape
    if len(shape) > 2 and 1 < shape[-3] < batch[-1]:
        grouped = (*shape[:-2], batch[-1] // shape[-3], *shape[-2:])
        x = b.broadcast(x, grouped, [n for n in range(len(grouped)) if n != len(shape) - 2])
        x = b.reshape(x, (*shape[:-3], batch[-1], *shape[-2:]))
    return b.broadcast(x, (*batch, *shape[-2:]))


@rule("aten._safe_softmax")
def _safe_softmax(b: TensorBuilder, out: ArrayType, x: Instruction, dim: int, *_: Any) -> Any:
    x = b.convert(b.convert(b.reshape(x, out.shape or (1,)), out.element), accumulator_element(out))
    return _softmax(b, x, dim % x.result.rank, may_be_masked=True)


def _softmax(b: TensorBuilder, x: Instruction, axis: int, *, may_be_masked: bool) -> Instruction:
    """If `may_be_masked`, a row of minus infinity gives zeros, in a form that can run online."""
    shape = x.result.shape
    others = [n for n in range(len(shape)) if n != axis]
    shift = b.reduce("maximum", x, [axis])
    if may_be_masked:
        shift = b.select(b.apply("is-finite", shift), shift, 0)
    weights = b.apply("exponential", b.apply("subtract", x, b.broadcast(shift, shape, others)))
    total = b.reduce("add", weights, [axis])
    if may_be_masked:
        total = b.select(b.compare("EQ", total, 0), 1, total)
    return b.apply("divide", weights, b.broadcast(total, shape, others))
