"""Functions that Triton lacks, or defines otherwise than XLA does, as source for a module.

They use only `triton.language`, and not libdevice, so they also run under the interpreter. Floats
are float32 or float64. On a GPU, float32's `exp`, `sqrt` and `/` are off by a few units in the last
place, so nothing here counts on their being exact. A function of two tiles broadcasts them first,
as the interpreter cannot broadcast the result of comparing scalars.
"""

import re
from collections.abc import Iterable

_SOURCE = '''
def maximum(x, y):
    return tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)

def minimum(x, y):
    return tl.minimum(x, y, propagate_nan=tl.PropagateNan.ALL)

def max_or_nan(x, axis: tl.constexpr):
    return tl.where(tl.max((x != x).to(tl.int32), axis) > 0, float("nan"), tl.max(x, axis))

def min_or_nan(x, axis: tl.constexpr):
    return tl.where(tl.max((x != x).to(tl.int32), axis) > 0, float("nan"), tl.min(x, axis))

def multiply(x, y):
    return x * y

def bitwise_and(x, y):
    return x & y

def bitwise_or(x, y):
    return x | y

def signed_bits(x):
    return x.to(tl.int64 if x.dtype == tl.float64 else tl.int32, bitcast=True)

def copysign(magnitude, x):
    return tl.where(signed_bits(x) < 0, -tl.abs(magnitude), tl.abs(magnitude))

def is_odd(whole):
    return whole * 0.5 != tl.floor(whole * 0.5)

def total_order(x):
    """Integers that order floats as -NaN < -inf < -0 < +0 < inf < NaN."""
    bits = signed_bits(x)
    return tl.where(bits < 0, ~signed_bits(tl.abs(x)), bits)

def sign(x):
    return tl.where(x > 0, 1.0, tl.where(x < 0, -1.0, x))

def round_half_away(x):
    whole = tl.floor(tl.abs(x))
    return copysign(tl.where(tl.abs(x) - whole >= 0.5, whole + 1, whole), x)

def round_half_even(x):
    whole = tl.floor(tl.abs(x))
    fraction = tl.abs(x) - whole
    rounds_up = (fraction > 0.5) | ((fraction == 0.5) & is_odd(whole))
    return copysign(tl.where(rounds_up, whole + 1, whole), x)

def remainder(x, y):
    """Long division by 20 bits a step. Triton's own % rounds x / y, so 1 % 0.1 is negative."""
    x, y = tl.broadcast(x, y)
    steps: tl.constexpr = 106 if x.dtype == tl.float64 else 15
    rest, divisor = tl.abs(x), tl.abs(y)
    for _ in range(steps - 1):
        divisor = tl.where(divisor * 2.0**20 < rest, divisor * 2.0**20, divisor)
    for _ in range(steps):
        rest %= divisor
        rest = tl.where(rest < 0, rest + divisor, rest)
        divisor = tl.maximum(divisor * 2.0**-20, tl.abs(y))
    return tl.where(tl.abs(x) < float("inf"), copysign(rest, x), float("nan"))

def expm1(x):
    """Dividing by the logarithm cancels the rounding error of the exponential."""
    u = tl.exp(x)
    return tl.where(u == 1, x, tl.where(tl.abs(x) < 1, (u - 1) * x / tl.log(u), u - 1))

def log1p(x):
    """The quotient cancels the rounding error of the sum."""
    u = 1 + x
    return tl.where(u == 1, x, tl.log(u) * tl.where(x < 1, x / (u - 1), 1.0))

def tanh(x):
    """For float32. Near 0, where the subtraction would cancel, it takes the Taylor series."""
    square = x * x
    series = x * (1 + square * (-1 / 3 + square * (2 / 15 - square * (17 / 315))))
    return tl.where(square < 1 / 32, series, 1 - 2 / (tl.exp(2 * x) + 1))

def tanh_float64(x):
    u = expm1(-2 * tl.abs(x))
    return copysign(u / (u + 2), x)

def sinh(x):
    """exp(x) overflows a little before this does, so it is taken in halves."""
    half = tl.exp(0.5 * tl.abs(x))
    return tl.where(tl.abs(x) < 20, 0.5 * (expm1(x) - expm1(-x)), copysign(0.5 * half * half, x))

def cosh(x):
    half = tl.exp(0.5 * tl.abs(x))
    return 0.5 * half * half + 0.5 / half / half

def asinh(x):
    a = tl.abs(x)
    small = log1p(a + a * a / (1 + tl.sqrt(1 + a * a)))
    return copysign(tl.where(a < 1e9, small, tl.log(a) + 0.6931471805599453), x)

def acosh(x):
    small = log1p(x - 1 + tl.sqrt(x - 1) * tl.sqrt(x + 1))
    return tl.where(x < 1e9, small, tl.log(x) + 0.6931471805599453)

def atanh(x):
    return 0.5 * (log1p(x) - log1p(-x))

def tan(x):
    return tl.sin(x) / tl.cos(x)

def atan2(y, x):
    """A rough angle in the first octant, refined twice by the tangent of its own error."""
    x, y = tl.broadcast(x, y)
    a, b = tl.abs(y), tl.abs(x)
    ratio = tl.where(a == b, (a != 0).to(a.dtype), tl.where(a < b, a / b, b / a))
    angle = ratio / (1 + 0.28 * ratio * ratio)
    for _ in tl.static_range(2):
        angle += (ratio * tl.cos(angle) - tl.sin(angle)) / (tl.cos(angle) + ratio * tl.sin(angle))
    angle = tl.where(a > b, 1.5707963267948966 - angle, angle)
    return copysign(tl.where(signed_bits(x) < 0, 3.141592653589793 - angle, angle), y)

def atan(x):
    return atan2(x, tl.full((), 1, x.dtype))

def asin(x):
    return atan2(x, tl.sqrt((1 - x) * (1 + x)))

def acos(x):
    return atan2(tl.sqrt((1 - x) * (1 + x)), x)

def cbrt(x):
    """One step of Newton's method follows, except at 0 and infinity, where it gives NaN."""
    root = tl.exp(tl.log(tl.abs(x)) / 3)
    refined = root - (root - tl.abs(x) / (root * root)) / 3
    return copysign(tl.where(refined == refined, refined, root), x)

def power(x, y):
    """The exponential multiplies the error of the logarithm, so both are taken in float64."""
    x, y = tl.broadcast(x, y)
    magnitude = tl.exp2(y * tl.log2(tl.abs(x).to(tl.float64))).to(x.dtype)
    magnitude = tl.where((y == 0) | (tl.abs(x) == 1), 1.0, magnitude)
    is_whole = y == tl.floor(y)
    signed = tl.where(is_whole & is_odd(y), copysign(magnitude, x), magnitude)
    return tl.where((x < 0) & (x > float("-inf")) & ~is_whole, float("nan"), signed)

def power_float64(x, y):
    """There is no wider type, so small whole powers are multiplied out: 10 ** 2 is exactly 100."""
    is_small = (y == tl.floor(y)) & (y >= 0) & (y < 64)
    count, factor, product = tl.where(is_small, y, 0.0).to(tl.int32), x, 1.0
    for bit in tl.static_range(6):
        product = tl.where((count & (1 << bit)) != 0, product * factor, product)
        factor *= factor
    return tl.where(is_small, product, power(x, y))

def integer_power(x, y):
    """A negative exponent gives 0, unless x is 1 or -1."""
    x, y = tl.broadcast(x, y)
    result = tl.where((y < 0) & (x != 1) & (x + 1 != 0), 0, 1).to(x.dtype)
    for _ in range(x.dtype.primitive_bitwidth):
        result = tl.where((y & 1) != 0, result * x, result)
        x, y = x * x, y >> 1
    return result

def integer_divide(x, y):
    """As in XLA, x / 0 has every bit set, and the least integer over -1 wraps."""
    is_negation = (y < 0) & (y + 1 == 0)
    quotient = x // tl.where((y == 0) | is_negation, 1, y).to(y.dtype)
    return tl.where(y == 0, ~(x & 0), tl.where(is_negation, 0 - x, quotient))

def integer_remainder(x, y):
    """As in XLA, x % 0 is x."""
    is_unsafe = (y == 0) | ((y < 0) & (y + 1 == 0))
    return tl.where(y == 0, x, x % tl.where(is_unsafe, 1, y).to(y.dtype))

def count_ones(x):
    """For unsigned integers."""
    bits = x.to(tl.uint64)
    bits -= (bits >> 1) & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    return (((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56

def bit_length(x):
    """For unsigned integers."""
    bits = x.to(tl.uint64)
    for step in tl.static_range(6):
        bits |= bits >> (1 << step)
    return count_ones(bits)

def signed_high_product(x, y):
    high = tl.umulhi(x.to(tl.uint64), y.to(tl.uint64)).to(tl.int64)
    return high - tl.where(x < 0, y, 0) - tl.where(y < 0, x, 0)

def saturated(x, lowest: tl.constexpr, highest: tl.constexpr, dtype: tl.constexpr):
    """A float as an integer: the nearest one if it is out of range, and 0 for NaN."""
    whole = tl.maximum(tl.where(x == x, x, 0.0), lowest * 1.0).to(dtype)
    return tl.where(x >= highest + 1.0, tl.full((), highest, dtype), whole)

def to_float8(x, limit: tl.constexpr, past_limit: tl.constexpr, dtype: tl.constexpr):
    """Triton saturates. XLA gives the bits `past_limit`, which are infinity or NaN."""
    sign_bit = tl.where(signed_bits(x) < 0, 0x80, 0)
    special = (sign_bit | tl.where(x != x, 0x7F, past_limit)).to(tl.uint8)
    bits = tl.where(tl.abs(x) <= limit, x.to(dtype).to(tl.uint8, bitcast=True), special)
    return bits.to(dtype, bitcast=True)

def round_mantissa(x, dropped: tl.constexpr):
    """Rounds to even, so that the last `dropped` bits are zero."""
    bits = signed_bits(x)
    bits += ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)
    return tl.where(x != x, x, (bits >> dropped << dropped).to(x.dtype, bitcast=True))

def limit_exponent(x, smallest: tl.constexpr, too_large: tl.constexpr):
    """Flushes to zero below `smallest`, and overflows from `too_large`."""
    scale = tl.where(tl.abs(x) >= too_large, float("inf"), tl.where(tl.abs(x) < smallest, 0.0, 1.0))
    return x * scale

def round_stochastically(x, random, bits: tl.constexpr):
    """Rounds a float64 away from zero if `random / 2**bits` is below its fraction."""
    whole = tl.floor(tl.abs(x))
    threshold = ((tl.abs(x) - whole) * 2.0**bits).to(tl.uint64)
    return copysign(tl.where(random.to(tl.uint64) < threshold, whole + 1, whole), x)
'''

FUNCTIONS = {text[4 : text.index("(")]: text for text in _SOURCE.strip().split("\n\n")}
"""The source of each function, after those that it calls."""


def definitions(names: Iterable[str]) -> list[str]:
    """The source of the functions named, and of those that they call."""
    needed = set(names)
    for name, text in reversed(FUNCTIONS.items()):
        if name in needed:
            needed.update(re.findall(r"(?<![.\w])(\w+)\(", text))
    return [f"@triton.jit\n{text}" for name, text in FUNCTIONS.items() if name in needed]
