"""Generates loads and stores of exact sizes, and operations on bit fields and ef57 pairs."""

import functools
import math
from collections.abc import Callable, Sequence

from symtile.jit import IntLike, IrValue, floor_power_of_two


def load_shifted(position: IrValue, size: int, offset: IntLike = 0) -> IrValue:
    """The `size` bytes that start `offset` bytes after a bit address."""
    shift, bits = position & 7, math.gcd(64, 8 * size)
    # The second load is one byte on, or the same again if there is no shift. The bits that both
    # hold land on each other, so no mask is needed.
    low = ((position >> 3) + offset).load_bytes(size).view(bits)
    high = (((position + 7) >> 3) + offset).load_bytes(size).view(bits)
    return (low.lshr(shift) | (high << (-shift & 7))).view(8)


def join(parts: Sequence[IrValue]) -> IrValue:
    """Vectors of one type, end to end."""
    if len(parts) == 1:
        return parts[0]
    half = floor_power_of_two(len(parts) - 1)
    first, last = join(parts[:half]), join(parts[half:])
    count = first.count + last.count
    if last.count < first.count:
        last = last.pick([*range(last.count), *[None] * (first.count - last.count)])
    return first.shuffle(last, range(count))


def cover(size: int, widest: int) -> tuple[int, list[int]]:
    """The width and the starts of pieces that cover exactly `size` bytes. The last may overlap.

    >>> cover(11, 16)
    (8, [0, 3])
    """
    width = min(widest, floor_power_of_two(size))
    return width, [min(start, size - width) for start in range(0, size, width)]


def move_bytes(
    load: Callable[[IrValue, int], IrValue], target: IrValue, count: IrValue, widest: int
) -> None:
    """Stores `count` bytes, where `load(offset, width)` gives those from `offset`."""
    function = target.function
    with function.if_else(count >= widest) as (fits, is_shorter):
        with fits, function.loop(0, count, widest) as start:
            offset = start.at_most(count - widest)
            piece = load(offset, widest)
            (target + offset).store(piece)
        with is_shorter:
            if widest > 1:
                move_bytes(load, target, count, max(1, widest // 4))


def load_field(position: IrValue, bits: int) -> IrValue:
    """A field of up to 8 `bits` at a bit address."""
    word = (position >> 3).load(8)
    if 8 % bits:  # It may end in the next byte.
        word |= ((position + (bits - 1)) >> 3).load(8) << 8
    return (word >> (position & 7)) & ((1 << bits) - 1)


def store_field(position: IrValue, value: IrValue, bits: int) -> None:
    """Stores such a field, in bytes that no other thread uses."""
    address, shift = position >> 3, position & 7
    mask, moved = position.function.constant((1 << bits) - 1) << shift, value << shift
    byte = value if bits == 8 else (address.load(8) & (mask ^ 255)) | moved
    address.store(byte.resize(8))
    if 8 % bits:
        last = (position + (bits - 1)) >> 3
        last.store(((last.load(8) & ((mask >> 8) ^ 255)) | (moved >> 8)).resize(8))


def field_mask(bits: int, period: int) -> int:
    """A 16-bit mask of the low `bits` in every `period`."""
    return sum(((1 << bits) - 1) << start for start in range(0, 16, period))


def widen(packed: IrValue, bits: int) -> IrValue:
    """Packed elements as a byte each."""
    if bits == 1:
        copies = packed.pick([i // 8 for i in range(8 * packed.count)])
        bit = packed.function.literal(bytes(1 << (i % 8) for i in range(copies.count)))
        return (copies & bit).equals(bit)
    if 8 % bits:
        return _widen_straddling(packed, bits)
    for half in (4,) if bits == 4 else (4, 2):
        words = packed.resize(16)
        packed = ((words | (words << (8 - half))) & field_mask(half, 8)).view(8)
    return packed


def narrow(vector: IrValue, bits: int) -> IrValue:
    """The low bits of each byte, packed."""
    if bits == 1:
        return vector.view(8).resize(1).view(8)
    if 8 % bits:
        return _narrow_straddling(vector, bits)
    for half in (4,) if bits == 4 else (2, 4):
        words = vector.view(16) & field_mask(half, 8)
        vector = (words | words.lshr(8 - half)).resize(8)
    return vector


def _widen_straddling(packed: IrValue, bits: int) -> IrValue:
    """Eight elements are `bits` bytes. They get 64 bits, which are then halved three times."""
    count = packed.count * 8 // bits
    vector = packed.pick([i // 8 * bits + i % 8 if i % 8 < bits else None for i in range(count)])
    for half in (32, 16, 8):
        words, used = vector.view(2 * half), bits * half // 8
        mask = (1 << used) - 1
        vector = (words & mask) | ((words << (half - used)) & (mask << half))
    return vector.view(8)


def _narrow_straddling(vector: IrValue, bits: int) -> IrValue:
    """The inverse of `_widen_straddling`."""
    for half in (8, 16, 32):
        words, used = vector.view(2 * half), bits * half // 8
        mask = (1 << used) - 1
        vector = (words & mask) | (words.lshr(half - used) & (mask << used))
    return vector.view(8).pick([i for i in range(vector.size) if i % 8 < bits])


def transpose_fields(
    vectors: Sequence[IrValue], source_bits: int, target_bits: int
) -> list[IrValue]:
    """Transposes the matrix of bit fields that the vectors hold at each byte position.

    Field `j` of vector `i` becomes field `i` of result `j`: with nibbles, the bytes `(a, b)` and
    `(c, d)` become `(a, c)` and `(b, d)`. A side of 8 bits has one field in a byte.
    """
    rows = [vector.view(16) for vector in vectors]
    if source_bits < target_bits:
        mask = field_mask(source_bits, 8)
        return [rows[0].lshr(shift) & mask for shift in range(0, 8, source_bits)]
    if source_bits > target_bits:
        mask = field_mask(target_bits, 8)
        moved = [(row & mask) << (i * target_bits) for i, row in enumerate(rows)]
        return [functools.reduce(IrValue.__or__, moved)]
    # Swap the off-diagonal blocks of the matrix of fields, at every scale.
    for level in range(len(rows).bit_length() - 1):
        distance, shift = 1 << level, source_bits << level
        for i in (i for i in range(len(rows)) if not i & distance):
            change = (rows[i].lshr(shift) ^ rows[i + distance]) & field_mask(shift, 2 * shift)
            rows[i] ^= change << shift
            rows[i + distance] ^= change
    return rows


def split_floats(vector: IrValue) -> IrValue:
    """Each float64 replaced by its ef57 pair."""
    whole = vector.view(64).cast("bitcast", "double")
    rounded = whole.cast("fptrunc", "float")
    lost = (whole - rounded.cast("fpext", "double")).cast("fptrunc", "float")
    high, low, count = rounded.view(32), lost.view(32), whole.count
    infinity = 0x7F800000
    low = (high & infinity).compare("ne", infinity).choose(low, 0)
    return high.shuffle(low, [i // 2 + i % 2 * count for i in range(2 * count)])
