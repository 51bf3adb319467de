"""Takes sums of float64 products with extra bits, so that their order hardly matters.

Narrower floats get that from being summed in float64. Without it, two runs of one dot would differ
in their last bits, and `y == max(y)` could hold nowhere.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtile.dtypes import Array

_MANTISSA_BITS = 53


def precise_sum(
    total: Callable[..., Array], factors: Sequence[Array], terms: int, dtype: np.dtype[Any]
) -> Array:
    """`total(*factors)`, whose elements are sums of up to `terms` products, for a `dtype` result.

    Each factor is split into its leading bits and a small rest. The leading bits are so few that
    their products sum exactly, in any order. With two factors, `a*b == A*B + (a-A)*b + A*(b-B)`.
    """
    if dtype not in (np.float64, np.complex128):
        return total(*factors)
    bits = (_MANTISSA_BITS - 1 - terms.bit_length()) // len(factors)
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
