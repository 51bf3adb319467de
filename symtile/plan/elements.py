"""Turns a fill value into an element of a dtype, or refuses one that does not fit."""

import cmath
from typing import Any

import numpy as np

from symtile.arrays import as_array, is_torch
from symtile.caches import bounded_cache
from symtile.dtypes import Array
from symtile.errors import ArgumentError
from symtile.integers import ceil_div


class Encoded(bytes):
    """An element's bytes. As a cache's key it tells -0.0 from 0.0, and finds NaN again."""


def as_element(value: object, dtype: np.dtype[Any], name: str) -> object:
    """The bytes of `value` in `dtype`, or the element itself if the dtype holds Python objects.

    Floats round to the dtype; all else must be exact. The integer 0 is every dtype's zero.

    >>> as_element(258, np.dtype(">u2"), "fill")
    b'\\x01\\x02'
    """
    if dtype.kind == "O":
        return value
    if type(value) is Encoded:
        return value
    # 0.0 and -0.0 are equal keys with different bytes, so they are not cached.
    is_key = type(value) is int or (type(value) is float and value != 0)
    if is_key and not dtype.hasobject:
        return _cached_element(type(value), value, dtype, name)
    return _element(value, dtype, name)


def _element(value: object, dtype: np.dtype[Any], name: str) -> object:
    element = np.zeros((), dtype)
    if is_torch(value):
        value = as_array(value, name)
    if type(value) is not int or value:
        try:
            with np.errstate(all="ignore"):
                fits = _store(value, element)
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not fits:
            raise ArgumentError(
                f"{name} {value!r:.60} does not fit {dtype}",
                fix="pass one value that the dtype can hold",
            )
    return element[()] if dtype.hasobject else Encoded(element.tobytes())


@bounded_cache(64)
def _cached_element(_kind: type, value: object, dtype: np.dtype[Any], name: str) -> object:
    """The value's type is part of the key, as `1 == 1.0`."""
    return _element(value, dtype, name)


def as_packed_element(value: object, bits: int, name: str) -> bytes:
    """The bytes of a signed or unsigned integer of `bits`, or of a scalar of ml_dtypes."""
    if type(value) is Encoded:
        return value
    if isinstance(value, (int, np.integer)) and -(1 << (bits - 1)) <= int(value) < (1 << bits):
        number = int(value)
    elif isinstance(value, np.generic) and bits_of(value.dtype) == bits:
        number = int.from_bytes(value.tobytes(), "little")
    else:
        raise ArgumentError(
            f"{name} {value!r:.60} does not fit {bits} bits",
            fix="pass a signed or unsigned integer of that width, or a scalar of ml_dtypes",
        )
    return Encoded((number % (1 << bits)).to_bytes(ceil_div(bits, 8), "little"))


def bits_of(dtype: np.dtype[Any]) -> int:
    """How many of an element's bits count: fewer than 8 for bool and some of ml_dtypes."""
    if dtype.kind == "b":
        return 1
    if dtype.type.__module__ != "ml_dtypes":
        return 8 * dtype.itemsize
    import ml_dtypes

    return int((ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo)(dtype).bits)


def _store(value: Any, element: Array) -> bool:
    """Puts `value` in `element`, and says whether it survived."""
    if (fields := element.dtype.names) is not None:
        parts = zip(tuple(value), fields, strict=True)
        return all(_store(part, element[field]) for part, field in parts)
    if element.dtype.kind == "O":
        element[()] = value
        return True
    given = np.asarray(value)
    if element.ndim:
        values = np.broadcast_to(given, element.shape)
        return all(_store(values[i], element[(*i, ...)]) for i in np.ndindex(element.shape))
    if given.ndim:
        return False
    if given.dtype == element.dtype:
        element[()] = given
        return True
    return _convert(value, given, element)


def _convert(value: Any, given: Array, element: Array) -> bool:
    """`_store` for a scalar of another dtype. `given` is `value` as an array."""
    dtype = element.dtype
    if dtype.kind in "mM":
        element[()] = value
        if isinstance(value, int | np.integer):
            return True
        exact = np.asarray(value, dtype.kind + "8")
        return bool(element == exact or (np.isnat(element) and np.isnat(exact)))
    if dtype.kind in "SUT" or dtype.type is np.void:
        element[()] = value
        return isinstance(value, str | bytes) and len(element.item()) == len(value)
    if given.dtype.kind in "SUTmM":
        return False
    number, is_complex = given.item(), "complex" in dtype.name
    if isinstance(number, complex) and not is_complex:
        if number.imag:
            return False
        number = number.real
    if "float" not in dtype.name and not is_complex:
        element[()] = int(number)
        return bool(element.item() == number)
    element[()] = complex(number) if is_complex else number * 1.0
    stored, wanted = complex(element.item()), complex(number)
    return _rounds(wanted.real, stored.real, dtype) and _rounds(wanted.imag, stored.imag, dtype)


def _rounds(wanted: float, stored: float, dtype: np.dtype[Any]) -> bool:
    """Whether `stored` is `wanted` after rounding, not after overflow or saturation."""
    if not (cmath.isfinite(wanted) and cmath.isfinite(stored)):
        return stored == wanted or (cmath.isnan(stored) and cmath.isnan(wanted))
    if dtype.type.__module__ != "ml_dtypes":
        return True
    import ml_dtypes

    limits = ml_dtypes.finfo(dtype)
    return abs(wanted) <= float(limits.max) * (1 + float(limits.eps) / 4)
