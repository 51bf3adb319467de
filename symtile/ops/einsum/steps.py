"""The steps of a lowered einsum that numpy or a layout plan runs."""

import functools
import math
import string
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from symtile.dtypes import Array
from symtile.jit import allocate
from symtile.ops.einsum.tensors import DType, Product, Tensor
from symtile.ops.transposes import plan_transpose

_PLANNED_FROM = 1 << 14
"""Copies of fewer elements are over before a layout plan would have started."""


class Step:
    """Computes `result` from `sources`. `run` takes their arrays, and a keyword `out`."""

    kind: str
    method = "numpy"
    flops = 0
    run: Callable[..., Array]

    def __init__(self, sources: Sequence[Tensor], result: Tensor) -> None:
        self.sources, self.result = tuple(sources), result
        self.bytes_moved = sum([tensor.nbytes for tensor in (*sources, result)])
        self.allocate: Callable[[], Array] = functools.partial(
            np.empty if result.size < _PLANNED_FROM else allocate, result.shape, result.dtype
        )


class View(Step):
    """Takes diagonals and drops axes of size 1, so that each label has one axis."""

    method = "a view"

    def __init__(self, source: Tensor) -> None:
        labels = [x for x, extent in zip(source.labels, source.shape, strict=True) if extent != 1]
        self.diagonals: list[tuple[int, int]] = []
        for label in tuple(labels):
            while labels.count(label) > 1:
                first = labels.index(label)
                second = labels.index(label, first + 1)
                self.diagonals.append((first, second))
                del labels[second], labels[first]
                labels.append(label)
        super().__init__([source], source.select(labels))
        self.kind = "diagonal" if self.diagonals else "squeeze"
        self.bytes_moved = 0

    @property
    def is_identity(self) -> bool:
        return self.result.labels == self.sources[0].labels

    def run(self, x: Array, out: None = None) -> Array:
        x = x.squeeze()
        for first, second in self.diagonals:
            x = x.diagonal(0, first, second)
        return x

    def writable(self, x: Array) -> Array:
        view = self.run(x)
        if self.diagonals:
            view.flags.writeable = True
        return view


class Copy(Step):
    """Changes the order of the axes in memory, or the dtype."""

    def __init__(self, source: Tensor, result: Tensor, threads: int) -> None:
        super().__init__([source], result)
        self.perm = tuple(map(source.labels.index, result.labels))
        self.kind = "transpose" if source.order != result.order else "copy"
        self.run = self._run_on_numpy
        if source.dtype != result.dtype:
            self.kind, self.method = "convert", f"numpy, to {result.dtype}"
        elif source.size >= _PLANNED_FROM:
            self.run = plan_transpose(source.shape, self.perm, source.dtype, threads=threads)
            self.method = "a layout plan"

    def _run_on_numpy(self, x: Array, out: Array | None = None) -> Array:
        if out is None:
            out = self.allocate()
        out[...] = x.transpose(self.perm)
        return out


class Reduce(Step):
    """Sums over the labels that `result` lacks."""

    kind = "reduce"

    def __init__(self, source: Tensor, result: Tensor) -> None:
        super().__init__([source], result)
        letters = dict(zip(source.labels, string.ascii_letters, strict=False))
        self.equation = "->".join(
            "".join(map(letters.__getitem__, x.labels)) for x in (source, result)
        )
        self.flops = source.size

    def run(self, x: Array, out: Array | None = None) -> Array:
        if out is None:
            out = self.allocate()
        # On short axes, this is up to four times as fast as `np.add.reduce`.
        np.einsum(self.equation, x, out=out)
        return out


class ProductStep(Step):
    """A step that computes a `Product`, by one method or another."""

    def __init__(self, product: Product) -> None:
        super().__init__([product.left, product.right], product.out)
        self.kind = "matrix product" if product.depth else "elementwise product"
        if product.depth and product.batch:
            self.kind = "batched matrix product"
        self.flops = product.multiplications * (2 if product.depth else 1)


class Multiply(ProductStep):
    """A product with nothing to sum."""

    def __init__(self, product: Product, dtype: DType) -> None:
        super().__init__(product)
        groups = [[label] for label in product.out.labels]
        self.left, self.right = (Arrangement(source, groups) for source in self.sources)
        self.dtype = dtype

    def run(self, left: Array, right: Array, out: Array | None = None) -> Array:
        if out is None:
            out = self.allocate()
        np.multiply(
            self.left.of(left), self.right.of(right), out, dtype=self.dtype, casting="unsafe"
        )
        return out


class Arrangement:
    """Views an array with one axis for each group of labels, of size 1 if it lacks them."""

    def __init__(self, tensor: Tensor, groups: Iterable[Sequence[str]]) -> None:
        held = [[x for x in group if x in tensor.labels] for group in groups]
        self.perm = tuple([tensor.labels.index(x) for group in held for x in group])
        self.shape = tuple([math.prod([tensor.extents[x] for x in group]) for group in held])
        self.transposes = list(self.perm) != sorted(self.perm)
        self.reshapes = any(len(group) != 1 for group in held)

    def of(self, x: Any) -> Any:
        if self.transposes:
            x = x.transpose(self.perm)
        return x.reshape(self.shape) if self.reshapes else x
