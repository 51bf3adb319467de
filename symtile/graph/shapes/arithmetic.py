"""Shape rules for elementwise operations, reductions and products."""

from collections.abc import Sequence

from symtile.arguments import Shape
from symtile.errors import ArgumentError
from symtile.graph import operations as ops
from symtile.graph.functions import FUNCTIONS
from symtile.graph.graph import Computation
from symtile.graph.shapes.signature import (
    Signature,
    agree,
    as_array,
    common_shape,
    infer,
    one_or_tuple,
    require,
    require_axes,
    require_call,
    require_per_axis,
    same_element,
    scalars,
    without,
)
from symtile.graph.types import ArrayType, Type
from symtile.indexing import WindowAxis

_REAL_PART = {"c64": "f32", "c128": "f64"}


def _common_type(operands: Sequence[ArrayType]) -> ArrayType:
    """The type of the widest operand."""
    common_shape(operands)
    first = widest = operands[0]
    for other in operands:
        if other.element != first.element:
            if not same_element(first, other):
                raise ArgumentError(f"{first} and {other} differ in type")
            widest = other if other.bits > widest.bits else widest
    return widest


def _spread(operand: ArrayType, shape: Shape) -> ArrayType:
    """A scalar operand of select or clamp stands for a whole array."""
    return operand if operand.rank else operand.with_shape(shape)


@infer.register
def _elementwise(op: ops.Elementwise, signature: Signature) -> Type:
    function = FUNCTIONS[op.function]
    operands = signature.arrays(function.arity)
    if op.function == "select":
        condition, *operands = operands
        if condition.kind != "pred":
            raise ArgumentError(f"its condition must be pred, not {condition}")
        common_shape([_spread(condition, operands[0].shape), *operands])
    elif op.function == "clamp":
        operands = [_spread(operand, operands[1].shape) for operand in operands]
    x = _common_type(operands)
    if x.kind not in function.kinds:
        raise ArgumentError(f"it is not defined on {x}")
    match op.function:
        case "convert":
            return signature.stated_array.with_shape(x.shape)
        case "is-finite":
            return ArrayType("pred", x.shape)
        case "complex":
            return ArrayType("c128" if x.element == "f64" else "c64", x.shape)
        case "abs" | "real" | "imag" if x.kind == "complex":
            return ArrayType(_REAL_PART[x.element], x.shape)
    return x


@infer.register
def _compare(op: ops.Compare, signature: Signature) -> Type:
    known = op.direction in ("EQ", "NE", "LT", "LE", "GT", "GE")
    if not known:
        raise ArgumentError(f"its direction must be EQ, NE, LT, LE, GT or GE, not {op.direction!r}")
    return ArrayType("pred", _common_type(signature.arrays(2)).shape)


@infer.register
def _reduce_precision(op: ops.ReducePrecision, signature: Signature) -> Type:
    (x,) = signature.arrays(1)
    if x.kind != "float":
        raise ArgumentError(f"it is not defined on {x}")
    require(op.exponent_bits >= 1 and op.mantissa_bits >= 0, "it needs an exponent and a mantissa")
    return x


@infer.register
def _stochastic_convert(op: ops.StochasticConvert, signature: Signature) -> Type:
    x, random = signature.arrays(2)
    if (x.kind, random.kind, x.bits) != ("float", "unsigned", random.bits):
        raise ArgumentError(
            f"it takes floats and unsigned integers of one width, not {x} and {random}"
        )
    return signature.stated_array.with_shape(common_shape([x, random]))


@infer.register
def _batch_norm(op: ops.BatchNorm, signature: Signature) -> Type:
    x, *others = signature.arrays(3 if op.kind == "training" else 5)
    if x.kind != "float":
        raise ArgumentError(f"it is not defined on {x}")
    require_axes([op.axis], x.rank, "feature_index")
    features = x.with_shape((x.shape[op.axis],))
    expected = [features] * 3 + [x if op.kind == "grad" else features]
    for operand, wanted in zip(others, expected, strict=False):
        if not agree(operand, wanted):
            raise ArgumentError(f"an operand beside {x} must be {wanted}, not {operand}")
    return x if op.kind == "inference" else one_or_tuple([x, features, features])


@infer.register
def _map(op: ops.Map, signature: Signature) -> Type:
    operands = signature.arrays()
    result = as_array(require_call(op.body, scalars(operands)), f"the result of {op.body}")
    if result.rank != 0:
        raise ArgumentError(f"{op.body} must give a scalar")
    return result.with_shape(common_shape(operands))


def _reduced(signature: Signature, body: Computation) -> tuple[ArrayType, list[ArrayType]]:
    """The first of the arrays that are reduced together, and their initial values."""
    operands = signature.arrays(at_least=2)
    require(len(operands) % 2 == 0, "it needs one initial value for each array")
    arrays, initial = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    common_shape(arrays)
    require(all(value.rank == 0 for value in initial), "its initial values must be scalars")
    require_call(body, initial + scalars(arrays), one_or_tuple(initial))
    return arrays[0], initial


@infer.register
def _reduce(op: ops.Reduce, signature: Signature) -> Type:
    x, initial = _reduced(signature, op.body)
    require_axes(op.axes, x.rank, "dimensions")
    return one_or_tuple([value.with_shape(without(x.shape, op.axes)) for value in initial])


def window_positions(window: Sequence[WindowAxis], shape: Sequence[int]) -> Shape:
    """How many times the window fits along each axis."""
    if len(window) != len(shape):
        raise ArgumentError(f"its window needs {len(shape)} axes, not {len(window)}")
    for axis in window:
        are_positive = min(axis.size, axis.stride, axis.base_dilation, axis.dilation) > 0
        require(are_positive, "a window's sizes, strides and dilations must be positive")
    return tuple(map(WindowAxis.positions, window, shape))


@infer.register
def _reduce_window(op: ops.ReduceWindow, signature: Signature) -> Type:
    x, initial = _reduced(signature, op.body)
    shape = window_positions(op.window, x.shape)
    return one_or_tuple([value.with_shape(shape) for value in initial])


@infer.register
def _dot(op: ops.Dot, signature: Signature) -> Type:
    lhs, rhs, *scales = signature.arrays(4 if len(signature.operands) == 4 else 2)
    lhs_axes, rhs_axes = op.lhs_batch + op.lhs_contracting, op.rhs_batch + op.rhs_contracting
    require_axes(lhs_axes, lhs.rank, "its left batch and contracting axes")
    require_axes(rhs_axes, rhs.rank, "its right batch and contracting axes")
    for kind, left, right in (
        ("batch", op.lhs_batch, op.rhs_batch),
        ("contracting", op.lhs_contracting, op.rhs_contracting),
    ):
        fits = [lhs.shape[axis] for axis in left] == [rhs.shape[axis] for axis in right]
        if not fits:
            raise ArgumentError(
                f"{kind} axes {list(left)} of {lhs} and {list(right)} of {rhs} differ in size"
            )
    for x, scale in zip((lhs, rhs), scales, strict=False):
        if scale.rank:
            require_per_axis(scale.shape, x, f"the scale {scale}")
            blocks = zip(x.shape, scale.shape, strict=True)
            divides = all(count > 0 and extent % count == 0 for extent, count in blocks)
            if not divides:
                raise ArgumentError(f"the scale {scale} does not cut {x} into equal blocks")
    batch = tuple(lhs.shape[axis] for axis in op.lhs_batch)
    shape = batch + without(lhs.shape, lhs_axes) + without(rhs.shape, rhs_axes)
    return signature.accumulated(lhs, shape)


@infer.register
def _convolution(op: ops.Convolution, signature: Signature) -> Type:
    x, kernel = signature.arrays(2)
    if not x.rank == kernel.rank >= 2:
        raise ArgumentError(f"{x} and {kernel} must have one rank, of 2 or more")
    for axes in (op.input_axes, op.kernel_axes, op.output_axes):
        require_per_axis(axes, x, "each part of dim_labels")
        require_axes(axes, x.rank, "dim_labels")
    batch, features, *spatial = [x.shape[axis] for axis in op.input_axes]
    outputs, inputs, *taps = [kernel.shape[axis] for axis in op.kernel_axes]
    if taps != [axis.size for axis in op.window]:
        raise ArgumentError(f"its window is not that of {kernel}")
    groups = op.feature_groups * op.batch_groups
    require(min(op.feature_groups, op.batch_groups) == 1, "one group count must be 1, none less")
    if features != inputs * op.feature_groups:
        raise ArgumentError(
            f"{x} has {features} features, but {kernel} takes {inputs * op.feature_groups}"
        )
    divides = outputs % groups == 0 and batch % op.batch_groups == 0
    if not divides:
        raise ArgumentError(f"{x} and {kernel} do not split into {groups} groups")
    extents = (batch // op.batch_groups, outputs, *window_positions(op.window, spatial))
    shape = tuple([extents[op.output_axes.index(axis)] for axis in range(x.rank)])
    return signature.accumulated(x, shape)
