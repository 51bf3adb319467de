"""A contraction as `np.matmul`: which labels make its matrices, and what must be copied first."""

import cmath
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symtile.dtypes import Array
from symtile.gemm.run import BlockedGemm
from symtile.gemm.strategy import GemmSettings
from symtile.gemm.tensors import AxisView, GemmProblem, Labels, Tensor
from symtile.jit import parallel

_BLAS_TYPES = "fdFD"

# Rough costs on one core. Only their ratios matter.
_SECONDS_PER_CALL = 1e-7
_SECONDS_PER_COPY = 1e-6
_SECONDS_PER_ELEMENT_COPIED = 6e-10
_SECONDS_PER_ELEMENT_READ = 2e-10
_SECONDS_PER_BLAS_MULTIPLICATION = 2.5e-11
_SECONDS_PER_PLAIN_MULTIPLICATION = 1e-9
_SECONDS_WORTH_PER_THREAD = 2e-4

# The error of a running sum grows with each term, so long sums are cut into runs of this many.
_PLAIN_TERMS = 1 << 10
_BLAS_MATRIX_TERMS = 1 << 19  # BLAS cuts these into shorter runs itself.
_BLAS_DOT_BYTES = 1 << 16  # BLAS keeps a running sum in each lane of a few vectors.
_FEW_RUNS = 4
"""A sum of up to this many runs is not worth the further calls."""

_KERNEL_FROM_SECONDS = 1e-4
"""Less work stays on numpy. Size alone decides, so that a plan rounds alike on every call."""
_BLAS_SIDE_IN_A_LOOP = 1024
"""BLAS shares each matrix of a loop among its threads, which suits only large ones."""
_SHARED_DOT_FROM = 1 << 20
"""A dot of this many terms gains from the kernel's threads."""
_THIN_SIDES = range(2, 8)
_SHORT_SUMS = range(16, 257)


@dataclass(frozen=True)
class MatrixGrouping:
    """The labels that merge into each matrix axis. All others are looped over."""

    product: GemmProblem
    rows: Labels
    columns: Labels
    depth: Labels

    @cached_property
    def loops(self) -> Labels:
        return tuple([x for x in self.product.out.order if x not in self.rows + self.columns])

    @property
    def matrices(self) -> tuple[tuple[Labels, Labels], ...]:
        """The two axes of the left operand, of the right one and of the result."""
        return (self.rows, self.depth), (self.depth, self.columns), (self.rows, self.columns)

    @property
    def is_dot(self) -> bool:
        return not (self.rows or self.columns)

    @cached_property
    def arranged(self) -> GemmProblem:
        """The product, with a new array in place of each one whose strides BLAS cannot take."""
        return GemmProblem(*map(self._arrange, self.product.tensors, self.matrices))

    @cached_property
    def copied(self) -> list[Tensor]:
        pairs = zip(self.product.tensors, self.arranged.tensors, strict=True)
        return [old for old, new in pairs if old is not new]

    @cached_property
    def seconds(self) -> float:
        product = self.product
        elements = sum([product.count(first + second) for first, second in self.matrices])
        is_blas = product.out.dtype.char in _BLAS_TYPES
        each = _SECONDS_PER_BLAS_MULTIPLICATION if is_blas else _SECONDS_PER_PLAIN_MULTIPLICATION
        return (
            product.count(self.loops) * (_SECONDS_PER_CALL + elements * _SECONDS_PER_ELEMENT_READ)
            + product.multiplications * each
            + sum([_SECONDS_PER_COPY + x.size * _SECONDS_PER_ELEMENT_COPIED for x in self.copied])
        )

    def _arrange(self, tensor: Tensor, axes: tuple[Labels, Labels]) -> Tensor:
        first, second = axes
        if _is_matrix(tensor, first, second) or _is_matrix(tensor, second, first):
            return tensor
        # A copy is fastest if it keeps the innermost label.
        inner = second + first if tensor.order[-1] in first else first + second
        return tensor.like([*(x for x in self.loops if x in tensor.labels), *inner], tensor.dtype)


def _is_matrix(tensor: Tensor, outer: Labels, inner: Labels) -> bool:
    """Whether BLAS can take `tensor` as rows that are contiguous along `inner`."""
    if not (tensor.merges(outer) and tensor.is_contiguous(inner)):
        return False
    item = tensor.dtype.itemsize
    row = item * math.prod([tensor.extents[x] for x in inner])
    pitch = tensor.stride_of[outer[-1]] if outer else row
    return pitch >= row and pitch % item == 0


def choose_grouping(product: GemmProblem) -> MatrixGrouping:
    """The grouping that moves the least data, where each call of BLAS reads its matrices anew."""
    left, right, out = product.tensors
    choices = itertools.product(
        _orders(product.rows, left, out, may_loop=True),
        _orders(product.columns, right, out, may_loop=True),
        _orders(product.depth, left, right, may_loop=False),
    )
    return min((MatrixGrouping(product, *choice) for choice in choices), key=lambda g: g.seconds)


def _orders(labels: Labels, first: Tensor, second: Tensor, *, may_loop: bool) -> list[Labels]:
    """`labels` in each tensor's order. With `may_loop`, also the suffixes that merge in both."""
    orders = [first.ordered(labels), second.ordered(labels)]
    for order in orders[:2] if may_loop else ():
        while not (first.merges(order) and second.merges(order)):
            order = order[1:]
        orders.append(order)
    return list(dict.fromkeys(orders))


def suits_matmul(
    grouping: MatrixGrouping, given: GemmProblem, threads: int, settings: GemmSettings
) -> bool:
    """Whether a product is brief, or BLAS can run it at full speed on the `given` arrays."""
    product = grouping.arranged
    if grouping.seconds < _KERNEL_FROM_SECONDS:
        copies = [
            new for old, new in zip(given.tensors, product.tensors, strict=True) if old != new
        ]
        return sum([x.nbytes for x in copies]) <= max(given.nbytes, settings.least_scratch)
    if product != given or product.out.dtype.char not in _BLAS_TYPES:
        return False
    if grouping.is_dot and not grouping.loops:
        return threads == 1 or product.multiplications < _SHARED_DOT_FROM
    if threads < settings.machine.usable_threads():
        return False  # BLAS has one count of threads for the whole process, which is the user's.
    if product.out.dtype.kind == "c" and product.count(product.depth) < _SHORT_SUMS.stop:
        return False  # Searching the result for NaN would cost too much beside such short sums.
    side = min(map(product.count, (grouping.rows, grouping.columns, grouping.depth)))
    if side in _THIN_SIDES:
        return False  # BLAS would copy the large matrix, which takes longer than multiplying it.
    if side > 1 and settings.registers.bytes == 64:
        return False  # The kernel is as fast as BLAS, or twice as fast if that falls back to AVX2.
    if grouping.loops:
        return side >= _BLAS_SIDE_IN_A_LOOP
    # BLAS clears the result and then adds to it, which costs too much beside short sums.
    is_short = _SHORT_SUMS.start <= side and product.count(product.depth) in _SHORT_SUMS
    return not (is_short and product.out.nbytes > settings.machine.cache_bytes(3) // 2)


class Matmul:
    """`np.matmul` on views. Our threads share it only for types that BLAS lacks."""

    def __init__(self, grouping: MatrixGrouping, threads: int, settings: GemmSettings) -> None:
        self._product = product = grouping.arranged
        self._threads, self._settings = threads, settings
        self._allocate = product.out.allocator()
        loops = [(label,) for label in grouping.loops]
        self.left, self.right, self.out = (
            AxisView(tensor, [*loops, *axes])
            for tensor, axes in zip(product.tensors, grouping.matrices, strict=True)
        )
        sizes = (product.count(axis) for axis in (grouping.rows, grouping.columns, grouping.depth))
        self.method = f"np.matmul, {' x '.join(map(str, sizes))}"
        if loops:
            self.method += f", {product.count(grouping.loops):,} times"
        dtype = product.out.dtype
        is_blas, self._is_complex = dtype.char in _BLAS_TYPES, dtype.char in "FD"
        blas_terms = _BLAS_DOT_BYTES // dtype.itemsize if grouping.is_dot else _BLAS_MATRIX_TERMS
        terms = blas_terms if is_blas else _PLAIN_TERMS
        self.matmul: Callable[[Array, Array, Array], object] = np.matmul
        if dtype.kind in "fc" and product.count(grouping.depth) > _FEW_RUNS * terms:
            self.matmul = functools.partial(_matmul_in_runs, terms)
            self.method += f", in runs of {terms:,} terms"
        self.multiply: Callable[[Array, Array, Array], object] = self.matmul
        if grouping.seconds > _SECONDS_WORTH_PER_THREAD and not is_blas and dtype.kind != "O":
            self._share()

    def _share(self) -> None:
        """Splits a loop among our threads if it splits evenly, and else the longest axis."""
        shape, threads = self.out.shape, self._threads
        self.axis = max(range(len(shape) - 2), key=shape.__getitem__, default=0)
        splits_evenly = shape[self.axis] % threads == 0 or shape[self.axis] >= 8 * threads
        if not (len(shape) > 2 and splits_evenly):
            self.axis = max(range(len(shape)), key=shape.__getitem__)
        self.multiply = self._multiply_on_threads

    def run(self, left: Array, right: Array, out: Array | None = None) -> Array:
        if out is None:
            out = self._allocate()
        self.multiply(self.left.of(left), self.right.of(right), self.out.of(out))
        # BLAS turns complex infinities into NaN, so the kernel repeats a product that may hold any.
        # A dot finds them faster than `np.isfinite(out).all()`.
        if self._is_complex and not cmath.isfinite(np.vdot(out, out)):
            self._on_kernel.run(left, right, out)
        return out

    @cached_property
    def _on_kernel(self) -> BlockedGemm:
        return BlockedGemm(self._product, self._product.out.dtype, self._settings, self._threads)

    def _multiply_on_threads(self, left: Array, right: Array, out: Array) -> None:
        rank, extent = out.ndim, out.shape[self.axis]
        parts = min(self._threads, extent)

        @np.errstate(all="ignore")
        def multiply_part(part: int) -> None:
            cut = slice(extent * part // parts, extent * (part + 1) // parts)
            index = (*[slice(None)] * self.axis, cut)
            self.matmul(
                left if self.axis == rank - 1 or left.shape[self.axis] == 1 else left[index],
                right if self.axis == rank - 2 or right.shape[self.axis] == 1 else right[index],
                out[index],
            )

        parallel(multiply_part, parts, parts)


def _matmul_in_runs(terms: int, left: Array, right: Array, out: Array) -> None:
    """`np.matmul`, as the sum of the products of runs of `terms`."""
    runs, rest = divmod(left.shape[-1], terms)
    lefts = left[..., rest:].reshape(*left.shape[:-1], runs, terms).swapaxes(-2, -3)
    rights = right[..., rest:, :].reshape(*right.shape[:-2], runs, terms, right.shape[-1])
    np.add.reduce(np.matmul(lefts, rights), axis=-3, out=out)
    if rest:
        out += np.matmul(left[..., :rest], right[..., :rest, :])
