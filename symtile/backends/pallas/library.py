"""The functions that a Pallas module may need, made only of what Mosaic lowers."""

import re

_SOURCE = '''
def checked(array, shape, dtype):
    """The kernel's blocks and masks are those of one shape."""
    array = jnp.asarray(array)
    if array.shape != shape or array.dtype != dtype:
        raise ValueError(f"expected {jnp.dtype(dtype)} {shape}, not {array.dtype} {array.shape}")
    return array

def window(block, start, size, axis):
    """`size` elements from a static `start`, with zeros for those outside the block."""
    first, stop = max(start, 0), min(start + size, block.shape[axis])

    def zeros(count):
        shape = (*block.shape[:axis], count, *block.shape[axis + 1 :])
        return [jnp.zeros(shape, block.dtype)] if count else []

    if first >= stop:
        return zeros(size)[0]
    inside = lax.slice_in_dim(block, first, stop, axis=axis)
    return jnp.concatenate([*zeros(first - start), inside, *zeros(start + size - stop)], axis)

def rolled(block, start, size, axis):
    """`size` elements from a traced `start`, with garbage for those outside the block."""
    if block.ndim == 1:
        return rolled(block[None], start, size, 1)[0]
    tiling = {block.ndim - 1: 128, block.ndim - 2: 8}.get(axis, 1)
    length = pl.cdiv(max(block.shape[axis], size), tiling) * tiling
    words = pltpu.roll(window(widened(block), 0, length, axis), -start % length, axis)
    return window(words, 0, size, axis).astype(block.dtype)

def widened(x):
    """A TPU moves only 32-bit elements across lanes and sublanes, or into scalars."""
    return x.astype(jnp.float32 if jnp.issubdtype(x.dtype, jnp.floating) else jnp.int32)

def take(block, positions, axis):
    """`jnp.take` as a product with a one-hot matrix, byte by byte so that it is exact."""
    words = widened(jnp.moveaxis(block, axis, -1))
    bits = lax.bitcast_convert_type(words, jnp.int32).reshape(-1, words.shape[-1])
    rows = lax.broadcasted_iota(jnp.int32, (bits.shape[1], positions.size), 0)
    one_hot = (rows == positions.reshape(1, -1)).astype(jnp.float32)
    taken = 0
    for shift in range(16 if block.dtype == jnp.bfloat16 else 0, 32, 8):
        byte = (bits >> shift & 255).astype(jnp.float32)
        taken |= jnp.dot(byte, one_hot).astype(jnp.int32) << shift
    taken = lax.bitcast_convert_type(taken, words.dtype).astype(block.dtype)
    return taken.reshape(words.shape[:-1] + positions.shape)

def strided(block, stride, size, axis):
    """`block[::stride]` along `axis`, which goes last. Each piece has a small one-hot matrix."""
    pieces = []
    for done in range(0, size, 128):
        count = min(128, size - done)
        first, span = done if stride > 0 else size - done - count, (count - 1) * abs(stride)
        positions = lax.iota(jnp.int32, count) * stride + (0 if stride > 0 else span)
        pieces.append(take(window(block, first * abs(stride), span + 1, axis), positions, axis))
    return jnp.concatenate(pieces, -1)

def take_along(block, positions):
    """Element `positions[...]` of `block[:, ...]`, where the two broadcast."""
    words = widened(block)
    bits = lax.bitcast_convert_type(words, jnp.int32)
    rows = lax.broadcasted_iota(jnp.int32, (len(block), *positions.shape), 0)
    taken = jnp.where(rows == positions[None], bits, 0).sum(0, dtype=jnp.int32)
    return lax.bitcast_convert_type(taken, words.dtype).astype(block.dtype)

def fold(combine, tiles, axis):
    """Reduces `tiles` together along `axis`, in order, by combining runs that double in length."""

    def cut(tiles, start, stop):
        return [lax.slice_in_dim(widened(x), start, stop, axis=axis).astype(x.dtype) for x in tiles]

    def combined(left, right):
        return [jnp.broadcast_to(x, left[0].shape) for x in combine(*left, *right)]

    length, run, done, total = tiles[0].shape[axis], 1, 0, None
    while True:
        if length & run:
            piece, done = cut(tiles, done, done + 1), done + run
            total = combined(total, piece) if total else piece
        if done == length:
            return [widened(x).squeeze(axis).astype(x.dtype) for x in total]
        count = tiles[0].shape[axis]
        tiles, run = combined(cut(tiles, 0, count - run), cut(tiles, run, count)), 2 * run

def running_totals(combine, x, axis, reverse):
    """A scan along `axis`, by combining runs that double in length."""
    length, run = x.shape[axis], 1

    def cut(start, stop):
        return lax.slice_in_dim(x, start, stop, axis=axis)

    while run < length:
        joined = combine(cut(0, length - run), cut(run, length))
        parts = [joined, cut(length - run, length)] if reverse else [cut(0, run), joined]
        x, run = jnp.concatenate(parts, axis), 2 * run
    return x

def expm1(x):
    return jnp.where(abs(x) < 0.5, jnp.tanh(x / 2) * (jnp.exp(x) + 1), jnp.exp(x) - 1)

def sinh(x):
    e, root = expm1(x), jnp.exp(abs(x) / 2)
    large = jnp.sign(x) * (root / 2 * root - 0.5 / root / root)
    return jnp.where(abs(x) < 1, (e + e / (e + 1)) / 2, large)

def cosh(x):
    root = jnp.exp(abs(x) / 2)
    return root / 2 * root + 0.5 / root / root

def asinh(x):
    small = jnp.log1p(abs(x) + x * x / (1 + jnp.sqrt(1 + x * x)))
    return jnp.sign(x) * jnp.where(abs(x) < 1e8, small, jnp.log(abs(x)) + 0.6931471805599453)

def acosh(x):
    small = jnp.log1p(x - 1 + jnp.sqrt(x - 1) * jnp.sqrt(x + 1))
    return jnp.where(x < 1e8, small, jnp.log(x) + 0.6931471805599453)

def atanh(x):
    return (jnp.log1p(x) - jnp.log1p(-x)) / 2

def asin(x):
    return jnp.arctan2(x, jnp.sqrt((1 - x) * (1 + x)))

def acos(x):
    return jnp.arctan2(jnp.sqrt((1 - x) * (1 + x)), x)

def atan(x):
    return jnp.arctan2(x, jnp.ones_like(x))

def cbrt(x):
    return jnp.sign(x) * abs(x) ** (1 / 3)

def total_order(x):
    """Integers that are ordered as -NaN < -inf < -0 < 0 < inf < NaN."""
    bits = lax.bitcast_convert_type(x, jnp.int32)
    return jnp.where(bits < 0, bits ^ 0x7FFFFFFF, bits)

def round_mantissa(x, dropped):
    """Rounds the last `dropped` bits away, with ties to even."""
    bits = lax.bitcast_convert_type(x, jnp.int32)
    bits += (bits >> dropped & 1) + (2 ** (dropped - 1) - 1)
    return jnp.where(x != x, x, lax.bitcast_convert_type(bits >> dropped << dropped, jnp.float32))

def limit_exponent(x, least, overflow):
    return jnp.where(abs(x) >= overflow, x * jnp.inf, jnp.where(abs(x) < least, x * 0, x))

def round_stochastically(x, random, bits):
    """Rounds away from zero where `random`, as a fraction of `bits` bits, is below that of x."""
    whole = jnp.floor(abs(x))
    threshold = ((abs(x) - whole) * 2.0**bits).astype(jnp.uint32)
    return jnp.sign(x) * (whole + (random.astype(jnp.uint32) < threshold))

def integer_power(x, y):
    """By squaring. A negative exponent gives 0, unless x is 1 or -1."""
    power = jnp.where((y < 0) & (x != 1) & (x + 1 != 0), 0, 1).astype(x.dtype)
    for bit in range(32):
        power, x = jnp.where(y >> bit & 1 != 0, power * x, power), x * x
    return power

def high_product(x, y):
    """The upper 32 bits of the product."""
    middle = (x >> 16) * (y & 0xFFFF) + ((x & 0xFFFF) * (y & 0xFFFF) >> 16 & 0xFFFF)
    other = (x & 0xFFFF) * (y >> 16) + (middle & 0xFFFF)
    return (x >> 16) * (y >> 16) + (middle >> 16) + (other >> 16)
'''

FUNCTIONS = {
    text[len("def ") : text.index("(")]: text for text in re.split(r"\n\n(?=def )", _SOURCE.strip())
}
"""The source of each function, by its name."""
