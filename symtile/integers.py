"""Rounding on integers, and on arrays of them."""

from typing import Any, TypeVar

_Integers = TypeVar("_Integers", bound=Any)


def ceil_div(dividend: _Integers, divisor: Any) -> _Integers:
    """The quotient, rounded up."""
    quotient: _Integers = -(-dividend // divisor)
    return quotient


def round_up(value: _Integers, multiple: Any) -> _Integers:
    """The least multiple of `multiple` that is at least `value`."""
    rounded: _Integers = ceil_div(value, multiple) * multiple
    return rounded
