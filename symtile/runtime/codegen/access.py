"""Loads and stores that touch exactly the bytes asked for, and conversions on the way."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from symtile.jit import Int, IntLike, Vector
from symtile.runtime.codegen.network import LANE, Network


@dataclass(frozen=True, slots=True)
class Form:
    """How elements lie in memory. In registers each takes a whole `slot`.

    Positions in generated code are byte addresses, or bit addresses where bytes are split.
    """

    source_bits: int
    target_bits: int
    ef57: bool = False
    splits_source_bytes: bool = False
    """Whether a row may start within a byte."""
    splits_target_bytes: bool = False
    """Whether a run may start or end within a byte."""

    @property
    def slot(self) -> int:
        """The bytes of an element in a register: a power of two."""
        return 1 << (-(-self.source_bits // 8) - 1).bit_length()

    @property
    def lane_length(self) -> int:
        """The elements in a lane."""
        return LANE // self.slot

    @property
    def source_unit(self) -> int:
        """The bits in one step of a position in the source."""
        return 1 if self.splits_source_bytes else 8

    @property
    def target_unit(self) -> int:
        return 1 if self.splits_target_bytes else 8

    @property
    def is_packed(self) -> bool:
        """Whether either side has several elements in a byte."""
        return min(self.source_bits, self.target_bits) < 8

    def address(self, position: Int) -> Int:
        """The byte of the source that holds `position`."""
        return position >> 3 if self.splits_source_bytes else position

    def load(self, position: Int, size: int, offset: IntLike = 0) -> Vector:
        """`size` bytes' worth of the source, from `offset` bytes after `position`."""
        if self.splits_source_bytes:
            return load_shifted(position, size, offset)
        return (self.address(position) + offset).load_bytes(size)


def load_shifted(position: Int, size: int, offset: IntLike) -> Vector:
    """The `size` bytes, a power of two, that start `offset` bytes after a bit address."""
    shift, bits = position & 7, min(64, 8 * size)
    # The second load is one byte on, or the same again if there is no shift. The bits that both
    # hold land on each other, so no mask is needed.
    low = ((position >> 3) + offset).load_bytes(size).view(bits)
    high = (((position + 7) >> 3) + offset).load_bytes(size).view(bits)
    return (low.lshr(shift) | (high << (-shift & 7))).view(8)


def join(parts: Sequence[Vector]) -> Vector:
    """One or two vectors of one type, end to end."""
    first, last = parts[0], parts[-1]
    return first if len(parts) == 1 else first.shuffle(last, range(2 * first.count))


def load_lanes(form: Form, origins: Sequence[Int], offsets: Sequence[int]) -> Vector:
    """A lane for each origin, of the elements at `offsets` after it, which rise from 0.

    Packed elements must be a whole lane of consecutive ones.
    """
    if form.source_bits < 8:
        packed = join([form.load(origin, LANE * form.source_bits // 8) for origin in origins])
        return widen(packed, form.source_bits)
    size = form.source_bits // 8
    wanted = [
        offsets[i] * size + byte if i < len(offsets) and byte < size else None
        for i in range(form.lane_length)
        for byte in range(form.slot)
    ]
    width, starts = cover((offsets[-1] + 1) * size, LANE)
    padding = (None,) * (LANE - width)
    addresses = [form.address(origin) for origin in origins]

    def load(number: int) -> Vector:
        pieces = [(address + starts[number]).load_bytes(width) for address in addresses]
        return join([piece.pick((*range(width), *padding)) for piece in pieces])

    held = [(*range(start, start + width), *padding) for start in starts]
    (vector,) = Network(held, [tuple(wanted)]).emit(load)
    return split_floats(vector) if form.ef57 else vector


def store_elements(form: Form, vector: Vector, lane: int, count: int, address: Int) -> None:
    """Stores the first `count` whole-byte elements of one lane."""
    size, as_bytes = form.target_bits // 8, vector.view(8)
    picks = [lane * LANE + i * form.slot + byte for i in range(count) for byte in range(size)]
    width, starts = cover(len(picks), LANE)
    for start in starts:
        piece = as_bytes.pick(picks[start : start + width])
        (address + start).store(piece)


def cover(size: int, widest: int) -> tuple[int, list[int]]:
    """A power of two, and where pieces of that width start to cover `size` bytes and no more."""
    width = min(widest, 1 << size.bit_length() - 1)
    return width, [min(start, size - width) for start in range(0, size, width)]


def move_bytes(load: Callable[[Int, int], Vector], target: Int, count: Int, widest: int) -> None:
    """Stores `count` bytes, where `load(offset, width)` gives those from `offset`."""
    function = target.function
    for fits in function.either(count >= widest):
        if fits:
            with function.loop(0, count, widest) as start:
                offset = start.at_most(count - widest)
                piece = load(offset, widest)
                (target + offset).store(piece)
        elif widest > 1:
            move_bytes(load, target, count, max(1, widest // 4))


def load_field(position: Int, bits: int) -> Int:
    """Up to a byte of one byte, at a bit address."""
    return ((position >> 3).load(8) >> (position & 7)) & (1 << bits) - 1


def store_field(position: Int, value: Int, bits: int) -> None:
    """Stores up to a byte into one byte that no other thread uses."""
    address, shift = position >> 3, position & 7
    mask = position.function.constant((1 << bits) - 1) << shift
    byte = value if bits == 8 else (address.load(8) & (mask ^ 255)) | (value << shift)
    address.store(byte.resize(8))


def field_mask(bits: int, period: int) -> int:
    """A 16-bit mask of the low `bits` in every `period`."""
    return sum((1 << bits) - 1 << start for start in range(0, 16, period))


def widen(packed: Vector, bits: int) -> Vector:
    """Packed elements as a byte each."""
    if bits == 1:
        copies = packed.pick([i // 8 for i in range(8 * packed.count)])
        bit = packed.function.literal(bytes(1 << i % 8 for i in range(copies.count)))
        return (copies & bit).equals(bit)
    for half in (4, 2)[: 4 // bits]:
        words = packed.resize(16)
        packed = ((words | (words << (8 - half))) & field_mask(half, 8)).view(8)
    return packed


def narrow(vector: Vector, bits: int) -> Vector:
    """The low bits of each byte, packed."""
    if bits == 1:
        return vector.view(8).resize(1).view(8)
    for half in (2, 4)[bits // 4 :]:
        words = vector.view(16) & field_mask(half, 8)
        vector = (words | words.lshr(8 - half)).resize(8)
    return vector


def trade(form: Form, vectors: Sequence[Vector]) -> list[Vector]:
    """For each field of a source byte, that field of each of the rows, as a target byte."""
    source_bits, target_bits = form.source_bits, form.target_bits
    rows = [vector.view(16) for vector in vectors]
    if source_bits < target_bits:
        mask = field_mask(source_bits, 8)
        return [rows[0].lshr(shift) & mask for shift in range(0, 8, source_bits)]
    if source_bits > target_bits:
        mask = field_mask(target_bits, 8)
        moved = [(row & mask) << i * target_bits for i, row in enumerate(rows)]
        return [functools.reduce(Vector.__or__, moved)]
    # Swap the off-diagonal blocks of the matrix of fields, at every scale.
    for level in range(len(rows).bit_length() - 1):
        distance, shift = 1 << level, source_bits << level
        for i in (i for i in range(len(rows)) if not i & distance):
            change = (rows[i].lshr(shift) ^ rows[i + distance]) & field_mask(shift, 2 * shift)
            rows[i], rows[i + distance] = rows[i] ^ change << shift, rows[i + distance] ^ change
    return rows


def split_floats(vector: Vector) -> Vector:
    """Each float64 replaced by its ef57 pair."""
    whole = vector.view(64).cast("bitcast", "double")
    rounded = whole.cast("fptrunc", "float")
    lost = (whole - rounded.cast("fpext", "double")).cast("fptrunc", "float")
    high, low, count = rounded.view(32), lost.view(32), whole.count
    infinity = 0x7F800000
    low = (high & infinity).compare("ne", infinity).choose(low, 0)
    return high.shuffle(low, [i // 2 + i % 2 * count for i in range(2 * count)])
