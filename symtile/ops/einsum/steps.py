"""The steps of a lowered einsum, each run by numpy, a layout plan or `symtile.gemm`."""

import string
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symtile.dtypes import Array
from symtile.gemm import AxisView, DType, GemmProblem, Tensor
from symtile.ops.transposes import plan_transpose
from symtile.runtime import Cast

_PLANNED_FROM = 1 << 14
"""Copies of fewer elements are over before a layout plan would have started."""


class LoweredStep(NamedTuple):
    """Computes `result` from `sources`. `run` takes their arrays, and a keyword `out`."""

    kind: str
    sources: tuple[Tensor, ...]
    result: Tensor
    run: Callable[..., Array]
    method: str = "numpy"
    flops: int = 0
    is_view: bool = False

    @property
    def bytes_moved(self) -> int:
        return 0 if self.is_view else sum([x.nbytes for x in (*self.sources, self.result)])


def view_step(source: Tensor) -> LoweredStep:
    """Takes diagonals and drops axes of size 1, so that each label has one axis."""
    labels = [x for x, extent in zip(source.labels, source.shape, strict=True) if extent != 1]
    diagonals: list[tuple[int, int]] = []
    for label in tuple(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            diagonals.append((first, second))
            del labels[second], labels[first]
            labels.append(label)

    def run(x: Array, out: None = None) -> Array:
        x = x.squeeze()
        for first, second in diagonals:
            x = x.diagonal(0, first, second)
        return x

    kind = "diagonal" if diagonals else "squeeze"
    return LoweredStep(kind, (source,), source.select(labels), run, "a view", is_view=True)


def copy_step(source: Tensor, result: Tensor, threads: int) -> LoweredStep:
    """Changes the order of the axes in memory, or the dtype."""
    perm, new_result = tuple(map(source.labels.index, result.labels)), result.allocator()

    def run(x: Array, out: Array | None = None) -> Array:
        if out is None:
            out = new_result()
        out[...] = x.transpose(perm)
        return out

    kind, casts = "transpose" if source.order != result.order else "copy", ""
    if source.dtype != result.dtype:
        kind, casts = "convert", f", to {result.dtype}"
    has_plan = not casts or Cast.between_floats(source.dtype, result.dtype)
    if source.size < _PLANNED_FROM or not has_plan:
        return LoweredStep(kind, (source,), result, run, f"numpy{casts}")
    plan = plan_transpose(source.shape, perm, source.dtype, threads=threads, out_dtype=result.dtype)
    return LoweredStep(kind, (source,), result, plan, f"a layout plan{casts}")


def reduce_step(source: Tensor, result: Tensor) -> LoweredStep:
    """Sums over the labels that `result` lacks."""
    letters = dict(zip(source.labels, string.ascii_letters, strict=False))
    equation = "->".join("".join([letters[label] for label in x.labels]) for x in (source, result))
    new_result = result.allocator()

    def run(x: Array, out: Array | None = None) -> Array:
        if out is None:
            out = new_result()
        np.einsum(equation, x, out=out)  # On short axes, up to four times `np.add.reduce`'s speed.
        return out

    return LoweredStep("reduce", (source,), result, run, flops=source.size)


def multiply_step(product: GemmProblem, dtype: DType) -> LoweredStep:
    """A product with nothing to sum."""
    groups, new_result = [[label] for label in product.out.labels], product.out.allocator()
    left_view, right_view = AxisView(product.left, groups), AxisView(product.right, groups)

    def run(left: Array, right: Array, out: Array | None = None) -> Array:
        if out is None:
            out = new_result()
        np.multiply(left_view.of(left), right_view.of(right), out, dtype=dtype, casting="unsafe")
        return out

    return product_step(product, run, "numpy")


def product_step(product: GemmProblem, run: Callable[..., Array], method: str) -> LoweredStep:
    kind, flops = "elementwise product", product.multiplications
    if product.depth:
        kind, flops = "batched matrix product" if product.batch else "matrix product", 2 * flops
    return LoweredStep(kind, (product.left, product.right), product.out, run, method, flops)
