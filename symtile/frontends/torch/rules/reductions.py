"""Reductions, running sums, pooling and sorting."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from symtile.frontends.torch.builder import NoRule, TensorBuilder
from symtile.frontends.torch.rules.table import rule
from symtile.graph import operations as ops
from symtile.graph.array_builder import accumulator_element, combiner, identity
from symtile.graph.graph import Instruction
from symtile.graph.types import ArrayType
from symtile.indexing import WindowAxis


def _reduce(function: str, b: TensorBuilder, out: ArrayType, x: Any, dims: Any, **_: Any) -> Any:
    return b.reduce(function, b.convert(x, out.element), dims)


rule("prims.sum")(functools.partial(_reduce, "add"))
rule("prims.prod")(functools.partial(_reduce, "multiply"))
rule("prims.amax")(functools.partial(_reduce, "maximum"))
rule("prims.amin")(functools.partial(_reduce, "minimum"))


@rule("prims.var")
def _variance(
    b: TensorBuilder, out: ArrayType, x: Instruction, dims: Any, correction: float = 1, **_: Any
) -> Instruction:
    if x.result.kind != "float":
        raise NoRule
    shape = x.result.shape
    count = math.prod(shape[axis] for axis in dims)
    mean = b.apply("divide", b.reduce("add", x, dims), count)
    kept = [axis for axis in range(len(shape)) if axis not in dims]
    centered = b.apply("subtract", x, b.broadcast(mean, shape, kept))
    squares = b.reduce("add", b.apply("multiply", centered, centered), dims)
    return b.apply("divide", squares, max(count - correction, 0))


def _extremum(
    function: str,
    b: TensorBuilder,
    out: Any,
    x: Instruction,
    dim: int | None = None,
    keepdim: bool = False,
) -> list[Instruction]:
    """The greatest or the least element, and the first position at which it is. NaN wins."""
    if dim is None or not x.result.rank:
        x, dim = b.reshape(x, [x.result.size]), 0
    shape, axis = x.result.shape, dim % x.result.rank
    best = b.reduce(function, x, [axis])
    spread = b.broadcast(best, shape, [n for n in range(len(shape)) if n != axis])
    is_best = b.apply("or", b.compare("EQ", x, spread), b.compare("NE", x, x))
    return [best, b.reduce("minimum", b.select(is_best, b.iota(shape, axis), shape[axis]), [axis])]


rule("aten.max.dim")(functools.partial(_extremum, "maximum"))
rule("aten.min.dim")(functools.partial(_extremum, "minimum"))
rule("aten.argmax")(lambda *arguments, **named: _extremum("maximum", *arguments, **named)[1])
rule("aten.argmin")(lambda *arguments, **named: _extremum("minimum", *arguments, **named)[1])
rule("aten.max.default")(lambda b, out, x: b.reduce("maximum", x, range(x.result.rank)))
rule("aten.min.default")(lambda b, out, x: b.reduce("minimum", x, range(x.result.rank)))


def _windows(b: TensorBuilder, function: str, x: Instruction, window: Sequence[WindowAxis]) -> Any:
    """Reduces each window over the last axes of `x`."""
    element = x.result.element
    whole = (WindowAxis(1),) * (x.result.rank - len(window)) + tuple(window)
    initial = b.full(identity(function, element), element)
    return b.add(ops.ReduceWindow(whole, combiner(function, element)), x, initial)


def _running(function: str, b: TensorBuilder, out: ArrayType, x: Instruction, dim: int) -> Any:
    x = b.convert(x, out.element)
    if out.size <= 1:
        return x
    extent, after = out.shape[dim], out.rank - 1 - dim % out.rank
    return _windows(b, function, x, [WindowAxis(extent, low=extent - 1), *[WindowAxis(1)] * after])


rule("aten.cumsum")(functools.partial(_running, "add"))
rule("aten.cumprod")(functools.partial(_running, "multiply"))


def per_axis(values: int | Sequence[int], count: int) -> list[int]:
    """torch lets one number stand for every spatial axis."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * count if len(listed) == 1 else listed


def _pooling_window(count: int, x: ArrayType, out: ArrayType, *attributes: Any) -> list[WindowAxis]:
    """The attributes are the sizes, strides, paddings and dilations of the last `count` axes.

    The result's shape says how far the last window reaches, which depends on `ceil_mode`.
    """
    window = []
    columns = (x.shape[-count:], out.shape[-count:], *(per_axis(a, count) for a in attributes))
    for extent, positions, size, stride, low, dilation in zip(*columns, strict=True):
        reach = (positions - 1) * stride + (size - 1) * dilation + 1
        window.append(WindowAxis(size, stride, low, max(reach - low - extent, 0), 1, dilation))
    return window


def _max_pool(
    count: int,
    b: TensorBuilder,
    out: Sequence[ArrayType],
    x: Instruction,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Instruction]:
    window = _pooling_window(count, x.result, out[0], size, stride or size, padding, dilation)
    positions = b.add(ops.Unknown(out[1], f"the indices of max_pool{count}d"), x)
    return [_windows(b, "maximum", x, window), positions]


def _average_pool(
    count: int,
    b: TensorBuilder,
    out: ArrayType,
    x: Instruction,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Instruction:
    window = _pooling_window(count, x.result, out, size, stride or size, padding, 1)
    x = b.convert(x, accumulator_element(out))
    total = _windows(b, "add", x, window)
    # A window counts its padding only if asked to, and never what `ceil_mode` adds past that.
    counted = [axis.low if count_include_pad else 0 for axis in window]
    if divisor_override or all(
        max(w.low, w.high) <= n for w, n in zip(window, counted, strict=True)
    ):
        return b.apply("divide", total, divisor_override or math.prod(w.size for w in window))
    shape = tuple(e + 2 * n for e, n in zip(x.result.shape[-count:], counted, strict=True))
    rest = [
        w._replace(low=w.low - n, high=w.high - n) for w, n in zip(window, counted, strict=True)
    ]
    return b.apply("divide", total, _windows(b, "add", b.full(1, x.result.element, shape), rest))


for _count in (2, 3):
    rule(f"aten.max_pool{_count}d_with_indices")(functools.partial(_max_pool, _count))
    rule(f"aten.avg_pool{_count}d")(functools.partial(_average_pool, _count))


@rule("aten.topk")
def _top_k(
    b: TensorBuilder,
    out: Any,
    x: Instruction,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
) -> list[Instruction]:
    x = b.reshape(x, x.result.shape or (1,))
    swap = list(range(x.result.rank))
    swap[dim], swap[-1] = swap[-1], swap[dim]
    if x.result.kind == "float":  # torch goes by the sign neither of a NaN nor of a zero
        x = b.select(b.compare("NE", x, x), math.nan, b.select(b.compare("EQ", x, 0), 0, x))
    found = b.add(ops.TopK(k, largest), b.transpose(x, swap))
    return [b.transpose(part, swap) for part in b.parts(found)]


@rule("aten.sort")
def _sort(
    b: TensorBuilder, out: Any, x: Instruction, dim: int = -1, descending: bool = False, **_: Any
) -> list[Instruction]:
    return _top_k(b, out, x, (x.result.shape or (1,))[dim], dim, descending)
