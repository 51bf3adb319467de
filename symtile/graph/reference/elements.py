"""Conversions between element types, by value and by bits."""

import numpy as np

from symtile.dtypes import ELEMENTS, Array, dtype_of, element_of

_WIDEST = {"signed": np.int64, "unsigned": np.uint64, "float": np.float64, "complex": np.complex128}


def native(x: Array) -> Array:
    """The same values in a type that numpy computes well in: float32 for bfloat16, and so on."""
    element = ELEMENTS[element_of(x.dtype)]
    if element.kind == "float" and element.bits < 32:
        return x.astype(np.float32)
    if 0 < element.bits < 8:
        return x.astype(np.int8 if element.kind == "signed" else np.uint8)
    return x


def widest(x: Array) -> Array:
    """The same values in 64 bits. Sums taken there hardly depend on their order once rounded."""
    return native(x).astype(_WIDEST.get(ELEMENTS[element_of(x.dtype)].kind, np.int64), copy=False)


def unsigned_bits(x: Array, bits: int) -> Array:
    """The low `bits` of each element, as an unsigned integer of the same size."""
    return np.asarray(x.view(f"u{x.itemsize}") & (2**bits - 1))


def convert(x: Array, element: str) -> Array:
    """XLA's convert: integers wrap, and a float saturates in an integer, with NaN as 0."""
    x, dtype = np.asarray(x), dtype_of(element)
    if x.dtype == dtype:
        return x
    x, (kind, bits, _) = native(x), ELEMENTS[element]
    if kind == "pred":
        return np.asarray(x != 0)
    if x.dtype.kind == "c" and kind != "complex":
        x = x.real
    if x.dtype.kind == "f" and kind in ("signed", "unsigned"):
        low, end = (-(2 ** (bits - 1)), 2 ** (bits - 1)) if kind == "signed" else (0, 2**bits)
        whole = np.nan_to_num(x.astype(np.float64))
        in_range: Array = np.maximum(np.where(whole < end, whole, 0), low).astype(_WIDEST[kind])
        x = np.where(whole < end, in_range, end - 1)
    return x.astype(dtype)


def reinterpret(x: Array, element: str) -> Array:
    """The bits along the last axis, as elements of another type. Element 0 has the low bits."""
    have, want = ELEMENTS[element_of(x.dtype)].bits, ELEMENTS[element].bits
    x = np.ascontiguousarray(x)
    if min(have, want) >= 8 or have == want:
        return x.view(dtype_of(element))
    stream = np.unpackbits(x.view(np.uint8).reshape(-1, x.itemsize), 1, have, "little")
    packed = np.packbits(stream.reshape(-1, want), 1, "little")
    return packed.view(dtype_of(element)).reshape(*x.shape[:-1], x.shape[-1] * have // want)


def total_order_key(x: Array) -> Array:
    """Integers ordered as -NaN < -inf < ... < -0 < +0 < ... < inf < NaN."""
    x = native(x)
    if x.dtype.kind != "f":
        return x
    signed = x.view(f"i{x.itemsize}")
    magnitude = unsigned_bits(x, 8 * x.itemsize - 1).astype(signed.dtype)
    return np.where(signed < 0, ~magnitude, magnitude)


def reduce_precision(x: Array, exponent_bits: int, mantissa_bits: int) -> Array:
    """Rounds to even in a narrower float, which has infinities but no subnormal numbers.

    With no mantissa bits, a tie goes to the power of two whose stored exponent is even.
    """
    own, rounded = np.finfo(x.dtype), x
    if (dropped := own.nmant - mantissa_bits) > 0:
        bits = x.view(f"u{x.itemsize}")
        bits = bits + (bits >> dropped & 1) + (2 ** (dropped - 1) - 1)
        rounded = np.where(np.isnan(x), x, (bits >> dropped << dropped).view(x.dtype))
    if exponent_bits >= own.nexp:
        return rounded
    bias = 2 ** (exponent_bits - 1) - 1
    rounded = np.where(np.abs(rounded) >= 2.0 ** (bias + 1), np.copysign(np.inf, x), rounded)
    return np.where(np.abs(rounded) < 2.0 ** (1 - bias), np.copysign(0, x), rounded)
