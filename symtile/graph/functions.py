"""XLA's elementwise functions: their arity, the types they take, and their values on numpy."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symtile.dtypes import Array, Kind
from symtile.graph import floats

_INTEGER: tuple[Kind, ...] = ("signed", "unsigned")
_BITS: tuple[Kind, ...] = ("pred", *_INTEGER)
_FLOAT: tuple[Kind, ...] = ("float",)
_INEXACT: tuple[Kind, ...] = ("float", "complex")
_NUMBER = _INTEGER + _INEXACT
_ANY = _BITS + _INEXACT


class Function(NamedTuple):
    """`compute` takes arrays of numpy's own types, then the true width in bits if `needs_bits`."""

    arity: int
    kinds: tuple[Kind, ...]
    compute: Callable[..., Array]
    needs_bits: bool = False


def unsigned_bits(x: Array, bits: int) -> Array:
    """The low `bits` of each element, as an unsigned integer of the same size."""
    return np.asarray(x.view(f"u{x.itemsize}") & (2**bits - 1))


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


def _select(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


def _sign(x: Array) -> Array:
    """The sign of -0 is -0."""
    return np.where(x == 0, x, np.sign(x))


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _logistic(x: Array) -> Array:
    return _divide(np.ones((), x.dtype), np.asarray(1 + np.exp(-x)))


def _rsqrt(x: Array) -> Array:
    return _divide(np.ones((), x.dtype), np.asarray(np.sqrt(x)))


FUNCTIONS: dict[str, Function] = {
    "abs": Function(1, _NUMBER, np.abs),
    "acos": Function(1, _INEXACT, np.arccos),
    "acosh": Function(1, _INEXACT, np.arccosh),
    "add": Function(2, _ANY, np.add),
    "and": Function(2, _BITS, np.bitwise_and),
    "asin": Function(1, _INEXACT, np.arcsin),
    "asinh": Function(1, _INEXACT, np.arcsinh),
    "atan": Function(1, _INEXACT, np.arctan),
    "atan2": Function(2, _INEXACT, floats.atan2),
    "atanh": Function(1, _INEXACT, np.arctanh),
    "cbrt": Function(1, _FLOAT, np.cbrt),
    "ceil": Function(1, _FLOAT, np.ceil),
    "clamp": Function(3, _ANY, _clamp),
    "complex": Function(2, _FLOAT, floats.complex_of),
    "convert": Function(1, _ANY, lambda x: x),
    "cosh": Function(1, _INEXACT, np.cosh),
    "cosine": Function(1, _INEXACT, np.cos),
    "count-leading-zeros": Function(1, _INTEGER, _count_leading_zeros, needs_bits=True),
    "divide": Function(2, _NUMBER, _divide),
    "erf": Function(1, _FLOAT, _erf),
    "exp2": Function(1, _INEXACT, np.exp2),
    "exponential": Function(1, _INEXACT, np.exp),
    "exponential-minus-one": Function(1, _INEXACT, np.expm1),
    "floor": Function(1, _FLOAT, np.floor),
    "fma": Function(3, _FLOAT, floats.fused_multiply_add),
    "imag": Function(1, _INEXACT, np.imag),
    "is-finite": Function(1, _FLOAT, np.isfinite),
    "log": Function(1, _INEXACT, np.log),
    "log-plus-one": Function(1, _INEXACT, floats.log1p),
    "log2": Function(1, _INEXACT, np.log2),
    "logistic": Function(1, _INEXACT, _logistic),
    "maximum": Function(2, _ANY, floats.maximum),
    "minimum": Function(2, _ANY, floats.minimum),
    "mulhi": Function(2, _INTEGER, _multiply_high, needs_bits=True),
    "multiply": Function(2, _ANY, np.multiply),
    "negate": Function(1, _NUMBER, np.negative),
    "not": Function(1, _BITS, np.invert),
    "or": Function(2, _BITS, np.bitwise_or),
    "popcnt": Function(
        1, _INTEGER, lambda x, bits: np.bitwise_count(unsigned_bits(x, bits)), needs_bits=True
    ),
    "power": Function(2, _NUMBER, _power),
    "real": Function(1, _INEXACT, np.real),
    "remainder": Function(2, _INTEGER + _FLOAT, _remainder),
    "round-nearest-afz": Function(1, _FLOAT, _round_half_away),
    "round-nearest-even": Function(1, _FLOAT, np.rint),
    "rsqrt": Function(1, _INEXACT, _rsqrt),
    "select": Function(3, _ANY, _select),
    "shift-left": Function(2, _INTEGER, _shift_left, needs_bits=True),
    "shift-right-arithmetic": Function(2, _INTEGER, _shift_right_arithmetic, needs_bits=True),
    "shift-right-logical": Function(2, _INTEGER, _shift_right_logical, needs_bits=True),
    "sign": Function(1, _NUMBER, _sign),
    "sine": Function(1, _INEXACT, np.sin),
    "sinh": Function(1, _INEXACT, np.sinh),
    "sqrt": Function(1, _INEXACT, np.sqrt),
    "subtract": Function(2, _NUMBER, np.subtract),
    "tan": Function(1, _INEXACT, np.tan),
    "tanh": Function(1, _INEXACT, np.tanh),
    "xor": Function(2, _BITS, np.bitwise_xor),
}
