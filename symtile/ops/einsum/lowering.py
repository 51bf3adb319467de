"""Turns an einsum on arrays of known strides into steps: their order, dtypes and routes."""

import functools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from symtile.errors import ArgumentTypeError
from symtile.gemm import (
    BlockedGemm,
    DType,
    GemmProblem,
    GemmSettings,
    Labels,
    Matmul,
    PairedGemm,
    Tensor,
    choose_grouping,
    has_kernel,
    paired_label,
    suits_matmul,
)
from symtile.jit import Machine
from symtile.ops.einsum.steps import (
    LoweredStep,
    copy_step,
    multiply_step,
    product_step,
    reduce_step,
    view_step,
)

_KERNEL_FROM_ELEMENTS = 1 << 18
"""Less work stays on numpy. Size alone decides, so that a plan rounds alike on every call."""
_MAX_SEARCHED = 8
"""With more operands, a search for the best order would take over some tens of milliseconds."""

Path: TypeAlias = Sequence[tuple[int, ...]]
"""Pairs of positions in a list, from which each pair is removed and its product appended."""


class EinsumLowering:
    """The steps that compute `target`, whose labels are distinct, from `operands`.

    Each source of a step is the very object that is an operand, or an earlier step's result.
    """

    def __init__(
        self, operands: Sequence[Tensor], target: Tensor, threads: int, machine: Machine
    ) -> None:
        self.steps: list[LoweredStep] = []
        self.target, self.threads, self.settings = target, threads, GemmSettings(machine)
        values = list(map(self._view, operands))
        if len(values) == 1 and values[0].size == target.size:
            self._emit(copy_step(values[0], target, threads))
            return
        self.dtype = working_dtype(target.dtype)
        self._arrange(self._contract(values), target)

    def _contract(self, values: list[Tensor]) -> Tensor:
        if len(values) == 1:
            return self._reduce(values[0], self.target.labels, self.target)
        counts = _LabelCounts([value.labels for value in values], self.target.labels)
        shared = counts.shared()
        values = [self._reduce(value, shared) for value in values]
        for first, second in self._order(values):
            left, right = values[first], values[second]
            values = [value for value in values if value is not left and value is not right]
            kept = counts.multiply(left.labels, right.labels)
            out = _natural_result(left, right, kept, self.dtype) if values else self.target
            values.append(self._multiply(GemmProblem(left, right, out)))
        return values[0]

    def _order(self, values: Sequence[Tensor]) -> Path:
        if self.dtype.kind == "O":  # Products of Python objects need not commute.
            return [(0, 1)] + [(-1, 0)] * (len(values) - 2)
        extents = {x: n for value in values for x, n in value.extents.items()}
        return _contraction_order([value.labels for value in values], self.target.labels, extents)

    def _emit(self, step: LoweredStep) -> Tensor:
        self.steps.append(step)
        return step.result

    def _view(self, source: Tensor) -> Tensor:
        view = view_step(source)
        return source if view.result.labels == source.labels else self._emit(view)

    def _arrange(self, source: Tensor, result: Tensor) -> Tensor:
        """`source` in the order and dtype of `result`."""
        return source if source is result else self._emit(copy_step(source, result, self.threads))

    def _suits_kernel(self, elements: int) -> bool:
        return elements >= _KERNEL_FROM_ELEMENTS and has_kernel(self.dtype)

    def _reduce(
        self, source: Tensor, kept: Collection[str], target: Tensor | None = None
    ) -> Tensor:
        labels, dtype = source.ordered(kept), self.dtype
        if len(labels) == len(source.labels):
            return source
        result = target or source.like(labels, dtype)
        if self._suits_kernel(source.size):
            return self._emit(self._kernel_sum_step(source, result))
        return self._emit(reduce_step(source, _in_dtype(result, dtype)))

    def _multiply(self, given: GemmProblem) -> Tensor:
        """The result is `given.out`, or an array in the order and dtype that `np.matmul` needs."""
        dtype, threads, settings = self.dtype, self.threads, self.settings
        if not given.depth:
            if self._suits_kernel(given.out.size):
                return self._emit(self._kernel_step(given))
            return self._emit(multiply_step(given, dtype))
        grouping = choose_grouping(GemmProblem(*(_in_dtype(x, dtype) for x in given.tensors)))
        if has_kernel(dtype) and not suits_matmul(grouping, given, threads, settings):
            return self._emit(self._kernel_step(given))
        self._arrange(given.left, grouping.arranged.left)
        self._arrange(given.right, grouping.arranged.right)
        matmul = Matmul(grouping, threads, settings)
        return self._emit(product_step(grouping.arranged, matmul.run, matmul.method))

    def _kernel_step(self, product: GemmProblem) -> LoweredStep:
        options = self.dtype, self.settings, self.threads
        label = paired_label(product, self.settings) if self.dtype == np.float32 else None
        gemm = PairedGemm(product, label, *options) if label else BlockedGemm(product, *options)
        return product_step(product, gemm.run, gemm.method)

    def _kernel_sum_step(self, source: Tensor, result: Tensor) -> LoweredStep:
        """A sum on a generated kernel, as a product with the number 1."""
        step = self._kernel_step(GemmProblem(Tensor((), (), (), self.dtype), source, result))
        run = functools.partial(step.run, np.ones((), self.dtype))
        return LoweredStep("reduce", (source,), result, run, step.method, source.size)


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


def _contraction_order(
    inputs: Sequence[Labels], output: Labels, extents: Mapping[str, int]
) -> Path:
    if len(inputs) < 3:
        return [(0, 1)] * (len(inputs) - 1)
    from opt_einsum import paths

    problem = [frozenset(labels) for labels in inputs], frozenset(output), dict(extents)
    if len(inputs) <= _MAX_SEARCHED:
        found = [paths.auto(*problem)]
    else:
        # The usual rule, most memory freed, cannot tell a matrix from a vector in a chain.
        found = [paths.greedy(*problem), paths.greedy(*problem, cost_fn=lambda size, *_: size)]
    path = min(found, key=lambda path: _multiplications(path, inputs, output, extents))
    return [tuple(sorted(pair)) for pair in path]


class _LabelCounts:
    """Counts the values that still hold each label, the output among them."""

    def __init__(self, inputs: Sequence[Labels], output: Labels) -> None:
        self._counts = Counter([label for labels in (*inputs, output) for label in labels])

    def shared(self) -> set[str]:
        return {label for label, count in self._counts.items() if count > 1}

    def multiply(self, left: Labels, right: Labels) -> Labels:
        """Replaces two values by their product, and gives the labels that it must keep."""
        self._counts.subtract(left + right)
        kept = tuple([label for label in dict.fromkeys(left + right) if self._counts[label]])
        self._counts.update(kept)
        return kept


def _multiplications(
    path: Path, inputs: Sequence[Labels], output: Labels, extents: Mapping[str, int]
) -> int:
    counts, values, total = _LabelCounts(inputs, output), list(inputs), 0
    for pair in path:
        left, right = (values.pop(position) for position in sorted(pair, reverse=True))
        total += math.prod([extents[label] for label in {*left, *right}])
        values.append(counts.multiply(left, right))
    return total


def result_dtype(operands: Sequence[DType], out: DType | None, *, computes: bool) -> DType:
    """As numpy: the operands and `out` are promoted together, and a mere copy keeps its dtype."""
    if not computes and (out is None or out == operands[0]):
        return operands[0]
    given = dict.fromkeys(operands if out is None else [*operands, out])
    try:
        promoted = np.result_type(*given)
    except TypeError:
        names = ", ".join(map(str, given))
        raise ArgumentTypeError(
            f"the dtypes {names} have no common type", fix="convert them with astype"
        ) from None
    working_dtype(promoted)
    if out is not None and not np.can_cast(promoted, out):
        raise ArgumentTypeError(
            f"out has dtype {out}, which cannot hold a result of {promoted}",
            fix=f"pass an out of {promoted}, or convert the operands",
        )
    return promoted if out is None else out


def working_dtype(result: DType) -> DType:
    """What products and sums are held in. Floats of under 32 bits are rounded once, at the end."""
    if result.kind in "biuO" or (result.kind in "fc" and result.itemsize >= 4):
        return result if result.isnative else result.newbyteorder()
    for wider in (np.int8, np.float32, np.complex64):
        if result.kind in "fcVW" and not result.names and np.can_cast(result, wider):
            return np.dtype(wider)
    raise ArgumentTypeError(
        f"einsum cannot multiply or add elements of {result}",
        fix="pass booleans, numbers or Python objects",
    )
