"""The floating-point functions that numpy lacks, or defines otherwise than XLA does."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from symtile.dtypes import Array

_SPLITTER = 2.0**27 + 1
_SAFE_EXPONENT = 400
"""Within this, the error terms of a float64 product neither overflow nor underflow."""


def complex_of(real: Array, imaginary: Array) -> Array:
    # real + 1j * imaginary would turn an infinite imaginary part into a real NaN.
    parts = np.stack(np.broadcast_arrays(real, imaginary), axis=-1)
    return parts.view(f"c{2 * parts.itemsize}")[..., 0]


def maximum(x: Array, y: Array) -> Array:
    """+0 is greater than -0."""
    result = np.asarray(np.maximum(x, y))
    return with_sign(result, np.signbit(x) & np.signbit(y)) if _have_tie(x, y) else result


def minimum(x: Array, y: Array) -> Array:
    """-0 is less than +0."""
    result = np.asarray(np.minimum(x, y))
    return with_sign(result, np.signbit(x) | np.signbit(y)) if _have_tie(x, y) else result


def _have_tie(x: Array, y: Array) -> bool:
    return x.dtype.kind == "f" and bool((x == y).any())


def has_float_zero(x: Array) -> bool:
    return x.dtype.kind == "f" and not x.all()


def with_sign(x: Array, is_negative: Array) -> Array:
    return np.asarray(np.copysign(x, -is_negative.astype(np.int8)))


def complex_divide(x: Array, y: Array) -> Array:
    """Smith's method. Where that gives NaN in both parts, C99's rules for infinities apply."""
    a, b, c, d = x.real, x.imag, y.real, y.imag
    is_steep = np.abs(c) < np.abs(d)
    ratio = np.where(is_steep, c / d, d / c)
    scale = np.where(is_steep, d + c * ratio, c + d * ratio)
    real = np.where(is_steep, a * ratio + b, a + b * ratio) / scale
    imaginary = np.where(is_steep, b * ratio - a, b - a * ratio) / scale
    quotient, is_lost = complex_of(real, imaginary), np.isnan(real) & np.isnan(imaginary)
    if not is_lost.any():
        return quotient
    infinity = np.copysign(np.inf, c)
    p, q, r, s = (np.copysign(np.isinf(part), part) for part in (a, b, c, d))
    cases = [
        (y == 0, infinity * a, infinity * b),
        (np.isinf(x) & np.isfinite(y), np.inf * (p * c + q * d), np.inf * (q * c - p * d)),
        (np.isfinite(x) & np.isinf(y), 0 * (a * r + b * s), 0 * (b * r - a * s)),
    ]
    for applies, real, imaginary in reversed(cases):
        quotient = np.where(is_lost & applies, complex_of(real, imaginary), quotient)
    return quotient


def log1p(x: Array) -> Array:
    """numpy's rounds 1 + x first for a complex x, which loses a small real part."""
    result = np.asarray(np.log1p(x))
    if x.dtype.kind != "c":
        return result
    real = np.log1p(x.real * (2 + x.real) + x.imag * x.imag) / 2
    return np.where(np.abs(x) < 0.5, complex_of(real, result.imag), result)


def atan2(y: Array, x: Array) -> Array:
    """On complex numbers it is -i log((x + iy) / sqrt(x^2 + y^2))."""
    if x.dtype.kind != "c":
        return np.asarray(np.arctan2(y, x))
    point = complex_of(x.real - y.imag, x.imag + y.real)
    logarithm = np.log(complex_divide(point, np.sqrt(x * x + y * y)))
    return complex_of(logarithm.imag, -logarithm.real)


def fused_multiply_add(x: Array, y: Array, z: Array) -> Array:
    """x * y + z in float64, such that converting it to the operands' type rounds only once.

    The method is Boldo and Melquiond's emulation by rounding to odd.
    """
    is_narrow = max(x.itemsize, y.itemsize, z.itemsize) < 8
    x, y, z = np.broadcast_arrays(*(part.astype(np.float64) for part in (x, y, z)))
    product = x * y
    if is_narrow:  # the product is exact
        return _sum_rounded_to_odd(product, z)
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    product_error = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    total, total_error = _sum_and_error(product, z)
    is_finite = np.isfinite(x) & np.isfinite(y)
    is_ordinary = is_finite & np.isfinite(z) & (x != 0) & (y != 0)
    special = np.where(is_finite & np.isinf(z), z, total)
    result = np.where(is_ordinary, total + _sum_rounded_to_odd(product_error, total_error), special)
    is_extreme = is_ordinary & (np.abs(np.frexp([x, y, z])[1]).max(0) > _SAFE_EXPONENT)
    result[is_extreme] = list(map(_multiply_add_exactly, *(v[is_extreme] for v in (x, y, z))))
    return result


def _halves(x: Array) -> tuple[Array, Array]:
    """Two numbers of 26 bits whose sum is x."""
    scaled = x * _SPLITTER
    high = scaled - (scaled - x)
    return high, x - high


def _sum_and_error(x: Array, y: Array) -> tuple[Array, Array]:
    total = np.asarray(x + y)
    share = total - x
    return total, (x - (total - share)) + (y - share)


def _sum_rounded_to_odd(x: Array, y: Array) -> Array:
    """x + y if that is exact, and otherwise the float beside it whose last bit is set."""
    total, error = _sum_and_error(x, y)
    moves = (np.abs(error) > 0) & (total.view(np.int64) & 1 == 0)
    return np.nextafter(total, np.copysign(np.inf, error), out=total, where=moves)


def _multiply_add_exactly(x: float, y: float, z: float) -> float:
    exact = Fraction(x) * Fraction(y) + Fraction(z)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def precise_sum(
    total: Callable[..., Array], factors: Sequence[Array], terms: int, dtype: np.dtype[Any]
) -> Array:
    """`total(*factors)`, whose elements are sums of up to `terms` products, for a `dtype` result.

    The order of a sum must hardly matter: else two runs of one dot would differ in their last
    bits, and `y == max(y)` could hold nowhere. Narrower floats get that from float64.

    Each factor is split into its leading bits and a small rest. The leading bits are so few that
    their products sum exactly, in any order. With two factors, `a*b == A*B + (a-A)*b + A*(b-B)`.
    """
    if dtype not in (np.float64, np.complex128):
        return total(*factors)
    bits = (np.finfo(np.float64).nmant - terms.bit_length()) // len(factors)
    leading = [_leading_bits(x, bits) for x in factors]
    rest = sum(
        total(*leading[:n], factors[n] - leading[n], *factors[n + 1 :]) for n in range(len(factors))
    )
    result = np.asarray(total(*leading) + rest)
    # Splitting makes NaN of infinities, and gives a sum of negative zeros the wrong sign.
    is_right = np.isfinite(result) & (result != 0)
    if is_right.all():
        return result
    plain = total(*factors)
    return np.where(is_right | ((result == 0) & (plain != 0)), result, plain)


def _leading_bits(x: Array, bits: int) -> Array:
    """x rounded to multiples of a power of two, of which its largest element is under 2**bits."""
    largest = np.max(np.abs(x), where=np.isfinite(x), initial=0)
    exponent = max(int(np.frexp(largest)[1]) - bits, np.finfo(np.float64).minexp)
    return np.asarray(np.round(x * 2.0**-exponent) * 2.0**exponent)
