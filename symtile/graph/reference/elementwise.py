"""Evaluates pointwise operations: the values of XLA's elementwise functions on numpy."""

import math
from collections.abc import Callable

import numpy as np

from symtile.dtypes import Array
from symtile.errors import UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.graph.reference import elements, floats
from symtile.graph.reference.elements import native, unsigned_bits, widest
from symtile.graph.reference.interpreter import Arrays, call_on_elements, rule


def _sign_extended(x: Array, bits: int) -> Array:
    spare = 8 * x.itemsize - bits
    return np.asarray((x.view(f"i{x.itemsize}") << spare) >> spare)


def _shift_left(x: Array, count: Array, bits: int) -> Array:
    return np.asarray(unsigned_bits(x, bits) << unsigned_bits(count, bits))


def _shift_right_logical(x: Array, count: Array, bits: int) -> Array:
    return np.asarray(unsigned_bits(x, bits) >> unsigned_bits(count, bits))


def _shift_right_arithmetic(x: Array, count: Array, bits: int) -> Array:
    steps = np.minimum(unsigned_bits(count, bits), bits - 1).astype(np.int8)
    return np.asarray(_sign_extended(x, bits) >> steps)


def _count_leading_zeros(x: Array, bits: int) -> Array:
    smeared = unsigned_bits(x, bits)
    for step in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> step
    return np.asarray(bits - np.bitwise_count(smeared))


def _count_ones(x: Array, bits: int) -> Array:
    return np.asarray(np.bitwise_count(unsigned_bits(x, bits)))


def _multiply_high(x: Array, y: Array, bits: int) -> Array:
    return np.asarray((x.astype(object) * y.astype(object)) >> bits).astype(x.dtype)


def _remainder(x: Array, y: Array) -> Array:
    """It has the sign of x. On integers, x % 0 is x."""
    return np.where((y == 0) & (x.dtype.kind != "f"), x, np.fmod(x, y))


def _divide(x: Array, y: Array) -> Array:
    """On integers it rounds toward zero, and x / 0 has every bit set."""
    if x.dtype.kind == "c":
        return floats.complex_divide(x, y)
    if x.dtype.kind == "f":
        return np.asarray(x / y)
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _power(x: Array, y: Array) -> Array:
    """On integers a negative exponent gives 0, unless x is 1 or -1."""
    if x.dtype.kind != "i":
        return np.asarray(x**y)
    return np.where((y < 0) & (np.abs(x) != 1), 0, x ** np.where(y < 0, y & 1, y))


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _clamp(low: Array, x: Array, high: Array) -> Array:
    return floats.minimum(floats.maximum(x, low), high)


def _sign(x: Array) -> Array:
    """The sign of -0 is -0."""
    return np.where(x == 0, x, np.sign(x))


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _logistic(x: Array) -> Array:
    return _divide(np.ones((), x.dtype), np.asarray(1 + np.exp(-x)))


def _rsqrt(x: Array) -> Array:
    return _divide(np.ones((), x.dtype), np.asarray(np.sqrt(x)))


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "abs": np.abs,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "add": np.add,
    "and": np.bitwise_and,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atan2": floats.atan2,
    "atanh": np.arctanh,
    "cbrt": np.cbrt,
    "ceil": np.ceil,
    "clamp": _clamp,
    "complex": floats.complex_of,
    "convert": lambda x: x,
    "cosh": np.cosh,
    "cosine": np.cos,
    "divide": _divide,
    "erf": _erf,
    "exp2": np.exp2,
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "floor": np.floor,
    "fma": floats.fused_multiply_add,
    "imag": np.imag,
    "is-finite": np.isfinite,
    "log": np.log,
    "log-plus-one": floats.log1p,
    "log2": np.log2,
    "logistic": _logistic,
    "maximum": floats.maximum,
    "minimum": floats.minimum,
    "multiply": np.multiply,
    "negate": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "power": _power,
    "real": np.real,
    "remainder": _remainder,
    "round-nearest-afz": _round_half_away,
    "round-nearest-even": np.rint,
    "rsqrt": _rsqrt,
    "select": np.where,
    "sign": _sign,
    "sine": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "subtract": np.subtract,
    "tan": np.tan,
    "tanh": np.tanh,
    "xor": np.bitwise_xor,
}
"""Each takes arrays of numpy's own types."""

_BIT_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "count-leading-zeros": _count_leading_zeros,
    "mulhi": _multiply_high,
    "popcnt": _count_ones,
    "shift-left": _shift_left,
    "shift-right-arithmetic": _shift_right_arithmetic,
    "shift-right-logical": _shift_right_logical,
}
"""These also take the true width in bits, since an s4, say, is computed as an int8."""

_COMPARISONS: dict[str, np.ufunc] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


@rule.register
def _elementwise(op: ops.Elementwise, instruction: Instruction, operands: Arrays) -> Array:
    if op.function in _BIT_FUNCTIONS:
        return _BIT_FUNCTIONS[op.function](*map(native, operands), instruction.result.bits)
    return FUNCTIONS[op.function](*map(native, operands))


@rule.register
def _compare(op: ops.Compare, instruction: Instruction, operands: Arrays) -> Array:
    key = elements.total_order_key if op.total_order else native
    return np.asarray(_COMPARISONS[op.direction](*map(key, operands)))


@rule.register
def _reduce_precision(op: ops.ReducePrecision, instruction: Instruction, operands: Arrays) -> Array:
    return elements.reduce_precision(native(operands[0]), op.exponent_bits, op.mantissa_bits)


@rule.register
def _stochastic(op: ops.StochasticConvert, instruction: Instruction, operands: Arrays) -> Array:
    if instruction.result.kind != "signed":
        raise UnsupportedError(
            f"cannot evaluate {instruction.label}",
            cause="XLA defines stochastic rounding only to signed integers",
        )
    x, random = map(widest, operands)
    fraction, whole = np.modf(np.abs(x))
    threshold = np.ldexp(fraction, instruction.operand_types[1].bits).astype(np.uint64)
    return np.asarray(np.copysign(whole + (random < threshold), x))


@rule.register
def _map(op: ops.Map, instruction: Instruction, operands: Arrays) -> Arrays:
    return call_on_elements(op.body, operands)
