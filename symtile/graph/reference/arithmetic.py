"""Evaluates reductions and products."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.graph import operations as ops
from symtile.graph.graph import Computation, Instruction
from symtile.graph.reducers import commutative_function
from symtile.graph.reference import elements, floats
from symtile.graph.reference.elements import native, widest
from symtile.graph.reference.elementwise import FUNCTIONS
from symtile.graph.reference.floats import precise_sum
from symtile.graph.reference.interpreter import Arrays, call_on_elements, require_size, rule
from symtile.graph.reference.movement import pad
from symtile.graph.types import ArrayType
from symtile.indexing import Padding, WindowAxis

_FOLDED_AT_ONCE = 1 << 16
"""Windows with more elements than this in all share their partial results."""
_COMMUTATIVE: dict[str, np.ufunc] = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
# numpy's maximum and minimum take either zero. These give the right sign bit from the operands'.
_SIGN_OF_EXTREME: dict[str, np.ufunc] = {"maximum": np.logical_and, "minimum": np.logical_or}


def fold(
    body: Computation, arrays: Arrays, initial: Arrays, count: int, where: Array | None = None
) -> list[Array]:
    """Reduces the last `count` axes of some arrays together, less the elements outside `where`."""
    shape = arrays[0].shape
    kept = shape[: len(shape) - count]
    length = math.prod(shape[len(kept) :])
    if not length:
        return [np.broadcast_to(value, kept) for value in initial]
    if function := commutative_function(body):
        return [fold_commutative(function, native(arrays[0]), widest(initial[0]), count, where)]
    # Joining neighbours keeps the order, so the reducer need only be associative.
    present = np.broadcast_to(True if where is None else where, shape)
    columns = [native(x).reshape(*kept, length) for x in (present, *arrays)]
    while (length := columns[0].shape[-1]) > 1:
        paired = length - length % 2
        joined = _join(body, *([x[..., side:paired:2] for x in columns] for side in (0, 1)))
        pairs = zip(joined, columns, strict=True)
        columns = [np.concatenate([head, x[..., paired:]], axis=-1) for head, x in pairs]
    return _join(body, [np.array(True), *map(native, initial)], [x[..., 0] for x in columns])[1:]


def _join(body: Computation, left: Arrays, right: Arrays) -> list[Array]:
    """Combines two lists of arrays. The first of each says where the others are present."""
    both: Iterable[Array] = map(native, call_on_elements(body, [*left[1:], *right[1:]]))
    if not (left[0].all() and right[0].all()):
        sides = zip(both, left[1:], right[1:], strict=True)
        both = (np.where(right[0], np.where(left[0], x, b), a) for x, a, b in sides)
    return [left[0] | right[0], *both]


def neutral_value(function: str, start: Array) -> Array:
    """A value that changes nothing in a reduction that begins with `start`."""
    # Taking a maximum, say, with the initial value once more changes nothing.
    return np.asarray({"add": -0.0, "multiply": 1, "xor": 0}.get(function, start))


def fold_commutative(
    function: str, x: Array, start: Array, count: int, where: Array | None
) -> Array:
    axes = tuple(range(-count, 0))
    if where is not None:
        neutral = neutral_value(function, start.reshape(start.shape + (1,) * count))
        x = np.where(where, x, neutral.astype(x.dtype))
    dtype = start.dtype if function in ("add", "multiply") and x.dtype != bool else x.dtype
    first: dict[str, Any] = {"initial": -0.0} if function == "add" and dtype.kind == "f" else {}
    reduce = functools.partial(_COMMUTATIVE[function].reduce, axis=axes, dtype=dtype, **first)
    terms = math.prod(x.shape[x.ndim - count :])
    total = np.asarray(precise_sum(reduce, [x], terms, x.dtype) if function == "add" else reduce(x))
    if function in _SIGN_OF_EXTREME and floats.has_float_zero(total):
        total = floats.with_sign(total, _SIGN_OF_EXTREME[function].reduce(np.signbit(x), axes))
    return np.asarray(FUNCTIONS[function](widest(total), start))


def accumulate(function: str, x: Array) -> Array:
    """The running totals of a commutative function along the first axis."""
    totals = _COMMUTATIVE[function].accumulate(x)
    if function in _SIGN_OF_EXTREME and floats.has_float_zero(totals):
        return floats.with_sign(totals, _SIGN_OF_EXTREME[function].accumulate(np.signbit(x)))
    return totals


@rule.register
def _reduce(op: ops.Reduce, instruction: Instruction, operands: Arrays) -> Arrays:
    half, count = len(operands) // 2, len(op.axes)
    arrays = [np.moveaxis(x, sorted(op.axes), range(-count, 0)) for x in operands[:half]]
    return fold(op.body, arrays, operands[half:], count)


def _padded(x: Array, fill: Any, window: Sequence[WindowAxis], instruction: Instruction) -> Array:
    padding = tuple(Padding(w.low, w.high, w.base_dilation - 1) for w in window)
    pairs = zip(window, x.shape, strict=True)
    require_size([abs(w.low) + n * w.base_dilation + abs(w.high) for w, n in pairs], instruction)
    x = native(x)
    return pad(x, np.asarray(fill).astype(x.dtype), padding)


def windows(x: Array, fill: int, window: Sequence[WindowAxis], instruction: Instruction) -> Array:
    """Every window of x: the axes that place it, then those within it."""
    padded = _padded(x, fill, window, instruction)
    spans = [(w.size - 1) * w.dilation + 1 for w in window]
    places = [slice(None, None, w.stride) for w in window]
    within = [slice(None, None, -w.dilation if w.reversed else w.dilation) for w in window]
    return np.asarray(sliding_window_view(padded, spans)[_at((*places, *within))])


@rule.register
def _reduce_window(op: ops.ReduceWindow, instruction: Instruction, operands: Arrays) -> Arrays:
    # As in XLA's backends, padding is skipped. It is not filled with the initial value.
    half = len(operands) // 2
    if instruction.result.size * math.prod(w.size for w in op.window) <= _FOLDED_AT_ONCE:
        present = np.ones(operands[0].shape, bool)
        real, *arrays = (windows(x, 0, op.window, instruction) for x in (present, *operands[:half]))
        return fold(op.body, arrays, operands[half:], len(op.window), real)
    join: Callable[[Arrays, Arrays], list[Array]]
    if function := commutative_function(op.body):
        x, start = map(widest if function in ("add", "multiply") else native, operands)
        columns = [_padded(x, neutral_value(function, start), op.window, instruction)]
        initial, join = [start], functools.partial(_join_commutative, function)
    else:
        present = np.ones(operands[0].shape, bool)
        columns = [_padded(x, 0, op.window, instruction) for x in (present, *operands[:half])]
        initial = [np.array(True), *map(native, operands[half:])]
        join = functools.partial(_join, op.body)
    # The last axis goes first, which keeps each window's elements in row-major order.
    for axis, count in reversed(list(enumerate(instruction.result.shape))):
        columns = _fold_windows(join, columns, axis, op.window[axis], count)
    return join(initial, columns)[-half:]


def _join_commutative(function: str, left: Arrays, right: Arrays) -> list[Array]:
    return [np.asarray(FUNCTIONS[function](left[0], right[0]))]


def _fold_windows(
    join: Callable[[Arrays, Arrays], list[Array]],
    runs: list[Array],
    axis: int,
    window: WindowAxis,
    count: int,
) -> list[Array]:
    """Reduces `count` windows along one axis, in time n log(size).

    A window is split by the bits of its size: 13 taps are runs of 8, 4 and 1. Round k has the
    totals of runs of 2^k taps, and joins pairs of them into the runs of the next round. Runs that
    no window needs are dropped, so those in `runs` start `spacing` elements apart.
    """

    def part(start: int, step: int, length: int) -> list[Array]:
        return [
            x[(slice(None),) * axis + (slice(start, start + step * length, step),)] for x in runs
        ]

    stride, spacing = window.stride if count > 1 else 0, 1
    total: list[Array] = []
    for bit in range(window.size.bit_length()):
        span, longer = window.dilation << bit, window.size >> (bit + 1)
        if window.size >> bit & 1:
            run = part(2 * span * longer // spacing, stride // spacing or 1, count)
            total = join(run, total) if total else run
        if longer:
            shift, step = span // spacing, math.gcd(stride, 2 * span) // spacing
            length = len(range(shift, runs[0].shape[axis], step))
            runs, spacing = join(part(0, step, length), part(shift, step, length)), spacing * step
    return total


def as_factor(x: Array, result: ArrayType) -> Array:
    """An operand of a product, in 64 bits. XLA converts integers to a float result's type first."""
    is_converted = native(x).dtype.kind in "biu" and result.kind in ("float", "complex")
    return widest(elements.convert(x, result.element) if is_converted else x)


def batched_product(lhs: Array, rhs: Array, op: ops.Dot) -> Array:
    """XLA's dot: the batch axes, then the free axes of lhs, then those of rhs."""

    def as_matrices(x: Array, batch: ops.Axes, contracting: ops.Axes) -> tuple[Array, list[int]]:
        free = [axis for axis in range(x.ndim) if axis not in batch + contracting]
        extents = [[x.shape[axis] for axis in group] for group in (batch, free, contracting)]
        moved = x.transpose(*batch, *free, *contracting)
        return moved.reshape([math.prod(group) for group in extents]), extents[1]

    a, rows = as_matrices(lhs, op.lhs_batch, op.lhs_contracting)
    b, columns = as_matrices(rhs, op.rhs_batch, op.rhs_contracting)
    if {a.dtype.kind, b.dtype.kind} == {"i", "u"}:  # numpy would make floats of them
        a, b = a.astype(np.int64), b.astype(np.int64)
    shape = [lhs.shape[axis] for axis in op.lhs_batch] + rows + columns
    return np.asarray(a @ b.swapaxes(1, 2)).reshape(shape)


def _scaled(x: Array, scale: Array) -> Array:
    """x with each block multiplied by its scale."""
    for axis, count in enumerate(scale.shape):
        scale = scale.repeat(x.shape[axis] // count, axis)
    return np.asarray(x * scale)


@rule.register
def _dot(op: ops.Dot, instruction: Instruction, operands: Arrays) -> Array:
    lhs, rhs, *scales = (as_factor(x, instruction.result) for x in operands)
    if scales:
        lhs, rhs = map(_scaled, (lhs, rhs), scales)
    terms = math.prod(lhs.shape[axis] for axis in op.lhs_contracting)
    product = functools.partial(batched_product, op=op)
    return precise_sum(product, [lhs, rhs], terms, instruction.result.dtype)


def _at(last_axes: Sequence[int | slice]) -> Any:
    return (..., *last_axes)


@rule.register
def _convolution(op: ops.Convolution, instruction: Instruction, operands: Arrays) -> Array:
    if not operands[1].size:
        return np.zeros(instruction.result.shape)
    factors = [as_factor(x, instruction.result) for x in operands]
    terms = operands[1].size // operands[1].shape[op.kernel_axes[0]]
    convolve = functools.partial(_convolved, op, instruction)
    return precise_sum(convolve, factors, terms, instruction.result.dtype)


def _convolved(op: ops.Convolution, instruction: Instruction, x: Array, kernel: Array) -> Array:
    x, kernel = x.transpose(op.input_axes), kernel.transpose(op.kernel_axes)
    groups, spatial = op.feature_groups * op.batch_groups, len(op.window)
    batch, (outputs, inputs) = x.shape[0] // op.batch_groups, kernel.shape[:2]
    if op.batch_groups > 1:
        x = x.reshape(groups, batch, *x.shape[1:])
    else:
        x = x.reshape(batch, groups, inputs, *x.shape[2:]).swapaxes(0, 1)
    kernel = kernel.reshape(groups, outputs // groups, *kernel.shape[1:])
    patches = windows(x, 0, [WindowAxis(1)] * 3 + list(op.window), instruction)
    over_features = ops.Dot((2,), (2,), (0,), (0,))
    products = (
        batched_product(kernel[_at(tap)], patches[_at((0, 0, 0, *tap))], over_features)
        for tap in np.ndindex(kernel.shape[3:])
    )
    if not np.isfinite(kernel).all():  # padding is skipped, but zero times infinity is NaN
        real = windows(np.ones(x.shape[3:], bool), 0, op.window, instruction)
        taps = zip(np.ndindex(kernel.shape[3:]), products, strict=True)
        products = (np.where(real[_at(tap)], product, 0) for tap, product in taps)
    total = functools.reduce(np.add, products)
    by_feature = np.reshape(total, (outputs, batch, *patches.shape[3 : 3 + spatial]))
    return by_feature.swapaxes(0, 1).transpose(np.argsort(op.output_axes).tolist())


def masked(factors: Arrays, masks: Sequence[Array | None]) -> list[Array]:
    """Factors whose product is zero wherever one of them is outside its mask."""
    results = []
    for x, own in zip(factors, masks, strict=True):
        x = x if own is None else np.where(own, x, 0)
        # Another factor's zero would not cancel an infinity.
        for other in masks:
            if other is not None and other is not own and not np.isfinite(x).all():
                x = np.where(other, x, 0)
        results.append(x)
    return results


def contract(factors: Arrays, extents: Shape, dtype: np.dtype[Any]) -> Array:
    """The sum of a product over the last axes, which have `extents`. Axes of size 1 broadcast."""
    total = functools.partial(_contracted, extents)
    return precise_sum(total, [widest(x) for x in factors], math.prod(extents), dtype)


def _contracted(extents: Shape, *factors: Array) -> Array:
    if {x.dtype.kind for x in factors} == {"i", "u"}:  # numpy would make floats of them
        factors = tuple(x.astype(np.int64) for x in factors)
    shape = np.broadcast_shapes(*(x.shape for x in factors))
    kept = len(shape) - len(extents)
    if 0 in extents:
        return np.zeros(shape[:kept], factors[0].dtype)
    labels = [axis for axis, size in enumerate(shape) if size != 1]
    arguments: list[Any] = []
    for x in factors:
        arguments += [x.squeeze(), [n for n, axis in enumerate(labels) if x.shape[axis] != 1]]
    output = [n for n, axis in enumerate(labels) if axis < kept]
    total = np.reshape(np.einsum(*arguments, output, optimize=True), shape[:kept])
    repeats = math.prod(n for n, size in zip(extents, shape[kept:], strict=True) if size == 1)
    return total if repeats == 1 else total * repeats
