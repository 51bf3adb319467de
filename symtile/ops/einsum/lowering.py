"""Turns an einsum on arrays of known strides into steps."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from symtile.jit import cache_bytes, default_threads
from symtile.ops.einsum.arithmetic import converts, has_kernel
from symtile.ops.einsum.blocked import Blocked, BlockedUnary
from symtile.ops.einsum.blocking import LEAST_SCRATCH
from symtile.ops.einsum.dtypes import working_dtype
from symtile.ops.einsum.matmul import BLAS_TYPES, ComplexMatmul, Grouping, Matmul, choose_grouping
from symtile.ops.einsum.ordering import Needs, Path, contraction_order
from symtile.ops.einsum.steps import Copy, Multiply, Reduce, Step, View
from symtile.ops.einsum.tensors import DType, Product, Tensor

KERNEL_FROM_ELEMENTS = 1 << 18
KERNEL_FROM_SECONDS = 1e-4
"""Less work stays on numpy. Size alone decides, so that a plan rounds alike on every call."""

_BLAS_SIDE_IN_A_LOOP = 1024
"""BLAS shares each matrix of a loop among its threads, which suits only large ones."""
_SHARED_DOT_FROM = 1 << 20
"""A dot of this many terms gains from the kernel's threads."""
_SHORT_SUMS = range(16, 257)


class Value(NamedTuple):
    """An operand, or the result of a step. They are numbered in that order."""

    number: int
    tensor: Tensor


class Stage(NamedTuple):
    step: Step
    sources: tuple[int, ...]


class Lowering:
    """The stages that compute `target`, whose labels are distinct, from `operands`."""

    def __init__(self, operands: Sequence[Tensor], target: Tensor, threads: int) -> None:
        self.stages: list[Stage] = []
        self.target, self.threads = target, threads
        self._operands = len(operands)
        values = [self._view(Value(*pair)) for pair in enumerate(operands)]
        if len(values) == 1 and values[0].tensor.size == target.size:
            self._copy(values[0], target)
            return
        self.dtype = working_dtype(target.dtype)
        self._arrange(self._contract(values), target)

    def _contract(self, values: list[Value]) -> Value:
        if len(values) == 1:
            return self._reduce(values[0], self.target.labels, self.target)
        needs = Needs([value.tensor.labels for value in values], self.target.labels)
        shared = needs.shared()
        values = [self._reduce(value, shared) for value in values]
        for first, second in self._order(values):
            left, right = values[first], values[second]
            values = [value for value in values if value is not left and value is not right]
            kept = needs.multiply(left.tensor.labels, right.tensor.labels)
            values.append(self._multiply(left, right, kept, None if values else self.target))
        return values[0]

    def _order(self, values: Sequence[Value]) -> Path:
        if self.dtype.kind == "O":  # Products of Python objects need not commute.
            return [(0, 1)] + [(-1, 0)] * (len(values) - 2)
        extents = {x: n for value in values for x, n in value.tensor.extents.items()}
        inputs = [value.tensor.labels for value in values]
        return contraction_order(inputs, self.target.labels, extents)

    def _emit(self, step: Step, *sources: Value) -> Value:
        self.stages.append(Stage(step, tuple([source.number for source in sources])))
        return Value(self._operands + len(self.stages) - 1, step.result)

    def _view(self, value: Value) -> Value:
        view = View(value.tensor)
        return value if view.is_identity else self._emit(view, value)

    def _copy(self, value: Value, result: Tensor) -> Value:
        return self._emit(Copy(value.tensor, result, self.threads), value)

    def _arrange(self, value: Value, result: Tensor) -> Value:
        """`value` as `result`. Kernels convert narrow floats many times faster than numpy does."""
        source = value.tensor
        if source is result:
            return value
        converted = [x.dtype for x in (source, result) if x.dtype != self.dtype]
        is_fast = converted and all(converts(dtype, self.dtype) for dtype in converted)
        if is_fast and self._suits_kernel(source.size * 4):
            return self._emit(BlockedUnary(source, result, self.dtype, self.threads), value)
        return self._copy(value, result)

    def _suits_kernel(self, elements: int) -> bool:
        return elements >= KERNEL_FROM_ELEMENTS and has_kernel(self.dtype)

    def _reduce(self, value: Value, kept: Collection[str], target: Tensor | None = None) -> Value:
        source = value.tensor
        labels = source.ordered(kept)
        if len(labels) == len(source.labels):
            return value
        result = target or source.like(labels, self.dtype)
        if self._suits_kernel(source.size):
            return self._emit(BlockedUnary(source, result, self.dtype, self.threads), value)
        return self._emit(Reduce(source, _in_dtype(result, self.dtype)), value)

    def _multiply(
        self, left: Value, right: Value, kept: Collection[str], target: Tensor | None
    ) -> Value:
        out = target or _natural_result(left.tensor, right.tensor, kept, self.dtype)
        given = Product(left.tensor, right.tensor, out)
        if not given.depth:
            if self._suits_kernel(out.size):
                return self._emit(Blocked(given, self.dtype, self.threads), left, right)
            return self._emit(Multiply(given, self.dtype), left, right)
        grouping = choose_grouping(Product(*(_in_dtype(x, self.dtype) for x in given.tensors)))
        if has_kernel(self.dtype) and not _suits_matmul(grouping, given, self.threads):
            return self._emit(Blocked(given, self.dtype, self.threads), left, right)
        left = self._arrange(left, grouping.arranged.left)
        right = self._arrange(right, grouping.arranged.right)
        matmul = ComplexMatmul if self.dtype.char in "FD" else Matmul
        return self._emit(matmul(grouping, self.threads), left, right)


def _suits_matmul(grouping: Grouping, given: Product, threads: int) -> bool:
    """Whether a product is brief, or BLAS can run it at full speed on the `given` arrays."""
    product = grouping.arranged
    if grouping.seconds < KERNEL_FROM_SECONDS:
        copies = [
            new for old, new in zip(given.tensors, product.tensors, strict=True) if old != new
        ]
        return sum([x.nbytes for x in copies]) <= max(given.nbytes, LEAST_SCRATCH)
    if product != given or product.out.dtype.char not in BLAS_TYPES:
        return False
    if grouping.is_dot and not grouping.loops:
        return threads == 1 or product.multiplications < _SHARED_DOT_FROM
    if threads < default_threads():
        return False  # BLAS has one count of threads for the whole process, which is the user's.
    if product.out.dtype.kind == "c" and product.count(product.depth) < _SHORT_SUMS.stop:
        return False  # The search of the result for NaN would show.
    side = min(map(product.count, (grouping.rows, grouping.columns, grouping.depth)))
    if grouping.loops:
        return side >= _BLAS_SIDE_IN_A_LOOP
    # BLAS clears the result and then adds to it, which shows beside short sums.
    is_short = _SHORT_SUMS.start <= side and product.count(product.depth) in _SHORT_SUMS
    return not (is_short and product.out.nbytes > cache_bytes(3) // 2)


def _in_dtype(tensor: Tensor, dtype: DType) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.like(tensor.order, dtype)


def _natural_result(left: Tensor, right: Tensor, kept: Collection[str], dtype: DType) -> Tensor:
    """A new array for a product, in the order that its operands have, so that none is moved."""
    larger, smaller = (left, right) if left.size >= right.size else (right, left)
    if all(label in kept for label in left.labels + right.labels):
        labels = [x for x in smaller.order if x not in larger.labels] + list(larger.order)
    else:
        batch = [x for x in larger.order if x in smaller.labels]
        labels = batch + [x for x in left.order + right.order if x not in batch]
    return Tensor.dense([x for x in labels if x in kept], left.extents | right.extents, dtype)
