"""A transpose in two halves, with a buffer between them.

The first half zips a few rows into *words*, each a short piece of one column. The second transposes
the words. Neither runs out of registers, and each line of the source is read just once, even if its
rows are a multiple of a page apart and compete for the same few places in the cache.

Packed elements are never spread out. They move as bytes, and as many rows as a target byte has
elements trade fields, in whichever half has fewer bytes to move.
"""

from collections.abc import Callable
from dataclasses import dataclass

from symtile.jit import LINE, Int, IntLike, Vector
from symtile.runtime.codegen import access
from symtile.runtime.codegen.access import Form
from symtile.runtime.codegen.network import LANE, interleave
from symtile.runtime.codegen.place import Place


@dataclass(frozen=True, slots=True)
class Buffer:
    """Planes that are `pitch` bytes apart. Each holds the words of a few columns, for all rows."""

    address: Int
    pitch: Int


@dataclass(frozen=True)
class Buffered:
    """The tile of the second half, which reads the buffer. A block is whole chunks wide."""

    form: Form
    chunk: int
    """The bytes that are read from each row at a time."""
    lanes: int
    in_phase: bool
    """Whether the rows of a word start at the same place in their source bytes."""
    pads: bool
    """Whether the last rows are not in the source, and are stored as zeros."""

    @property
    def rows(self) -> int:
        return self.lanes * self.form.lane_length * self.rows_in_byte

    @property
    def columns(self) -> int:
        return self._lane_words * -(-8 // self.form.source_bits)

    @property
    def chunk_columns(self) -> int:
        return self.chunk * 8 // self.form.source_bits

    @property
    def rows_in_byte(self) -> int:
        return -(-8 // self.form.target_bits)

    @property
    def late_trade(self) -> int:
        """The rows that trade fields after the buffer. Those that are narrowed do so before it."""
        return self.rows_in_byte if self.form.source_bits < 8 else 1

    @property
    def depth(self) -> int:
        """The slots in a word. A long word leaves the second half registers for a wide trade."""
        return max(1, (8 if self.late_trade > 2 else 4) // self.form.slot)

    @property
    def width(self) -> int:
        """The bytes of each load from the source, and so of each entry of a plane."""
        return min(self.chunk, self.lanes * LANE)

    @property
    def entries(self) -> int:
        """What one tile's rows add to each plane."""
        return self.lanes * self._lane_words * self.late_trade

    @property
    def _lane_words(self) -> int:
        return self.form.lane_length // self.depth

    def __str__(self) -> str:
        return f"buffered shuffle {self.rows}x{self.columns}"

    def entry(self, buffer: Buffer, row: Int, number: IntLike = 0) -> Int:
        """An entry of the tile at `row`, in plane 0. A tile that has moved back has its own."""
        tile = (row + self.rows - 1) // self.rows
        return buffer.address + tile * (self.entries * self.width) + number * self.width

    def emit(self, place: Place, buffer: Buffer, row: Int) -> None:
        """The tile at `row` of the buffered block."""
        form, late, count = self.form, self.late_trade, self._lane_words
        at = place.column * form.source_bits // 8
        plane = at // self.width * self.depth + at % LANE * self.depth // LANE
        corner = self.entry(buffer, row) + (plane * buffer.pitch + (at % self.width & -LANE))
        if place.ahead:
            self._prefetch(place.ahead, at)

        def load(entry: int) -> Vector:
            entries = range(entry, self.entries, count * late)
            return access.join([(corner + i * self.width).load_bytes(LANE) for i in entries])

        word = self.depth * form.slot
        runs = [interleave([load(i * late + j) for i in range(count)], word) for j in range(late)]
        for number, rows in enumerate(zip(*runs, strict=True)):
            columns = access.trade(form, rows) if form.source_bits < 8 else rows
            for column, vector in enumerate(columns, number * len(columns)):
                place.target(column).store(vector)

    def _prefetch(self, ahead: Callable[[IntLike], Int], at: Int) -> None:
        """The tiles that cross a pair of lines take turns to ask for both, for a few rows each."""
        turns, offset = 2 * LINE * self.depth // LANE, at % (2 * LINE)
        first = offset * self.rows // (2 * LINE)
        for row in range(-(-self.rows // turns)):
            pair = self.form.address(ahead(first + row)) - offset
            for byte in (0, LINE, 2 * LINE - 1):
                (pair + byte).prefetch()
