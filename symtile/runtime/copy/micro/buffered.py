"""A transpose in two halves, with a buffer between them.

The first half zips a few rows into *words*, each a short piece of one column. The second transposes
the words. Neither runs out of registers, and each line of the source is read just once, even if its
rows are a multiple of a page apart and compete for the same few places in the cache.

Packed elements are never spread out. They move as bytes, and their bit fields are transposed in
whichever half has fewer bytes to move.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from symtile.integers import ceil_div
from symtile.jit import LINE, IntLike, IrValue
from symtile.runtime.copy.micro.base import MicroKernel, TilePlace
from symtile.runtime.copy.micro.bits import join, load_shifted, transpose_fields
from symtile.runtime.copy.micro.network import LANE, interleave
from symtile.runtime.copy.parameters import CopyBlock, CopyParameters


@dataclass(frozen=True)
class BufferedShuffle(MicroKernel):
    """Its tiles are the second half. A block is whole chunks wide.

    The buffer is a row of *planes*, each with the words of a few columns, for all its rows.
    """

    chunk: int
    """The bytes that are read from each row at a time."""
    lanes: int
    in_phase: bool
    """Whether the rows of a word start at the same place in their source bytes."""
    pads: bool
    """Whether the last rows are not in the source, and are stored as zeros."""

    is_buffered = True

    @property
    def rows(self) -> int:
        return self.lanes * self.form.lane_length * self.form.rows_in_byte

    @property
    def columns(self) -> int:
        return self._lane_words * self.form.columns_in_byte

    @property
    def block_multiple(self) -> int:
        return self.chunk * 8 // self.form.source_bits

    @property
    def late_rows(self) -> int:
        """How many rows have their fields transposed after the buffer. Narrowing comes before."""
        return self.form.rows_in_byte if self.form.source_bits < 8 else 1

    @property
    def depth(self) -> int:
        """The slots in a word. With longer words the second half needs fewer registers."""
        return max(1, (8 if self.late_rows > 2 else 4) // self.form.slot)

    @property
    def width(self) -> int:
        """The bytes of each load from the source, and so of each entry of a plane."""
        return min(self.chunk, self.lanes * LANE)

    @property
    def entries(self) -> int:
        """What one tile's rows add to each plane."""
        return self.lanes * self._lane_words * self.late_rows

    @property
    def _lane_words(self) -> int:
        return self.form.lane_length // self.depth

    def __str__(self) -> str:
        return f"buffered shuffle {self.rows}x{self.columns}"

    def covered_rows(self, block: CopyBlock) -> IrValue:
        """Enough to finish the last byte of each run."""
        rows = block.rows.size
        return rows.align_up(self.form.rows_in_byte) if self.form.splits_target_bytes else rows

    def buffer_layout(self, rows: int, columns: int) -> tuple[int, int]:
        entries = ceil_div(rows, self.rows) * self.entries
        # Planes are an odd number of lines apart, so that they fall in different cache sets.
        pitch = (ceil_div(entries * self.width, LINE) | 1) * LINE
        planes = columns * self.form.source_bits // (8 * self.width) * self.depth
        return pitch, planes * pitch

    def fill_buffer(self, buffer: IrValue, p: CopyParameters, block: CopyBlock) -> None:
        _BufferFiller(self, buffer, p, block, self.covered_rows(block)).fill()

    def entry(self, buffer: IrValue, row: IrValue, number: IntLike = 0) -> IrValue:
        """An entry in plane 0 of the tile at `row`. A last tile that overlaps has its own too."""
        tile = (row + self.rows - 1) // self.rows
        return buffer + tile * (self.entries * self.width) + number * self.width

    def emit(self, place: TilePlace) -> None:
        form, late, count = self.form, self.late_rows, self._lane_words
        at = place.column * form.source_bits // 8
        plane = at // self.width * self.depth + at % LANE * self.depth // LANE
        first, pitch = self.entry(place.buffer, place.row), place.parameters.buffer_pitch
        corner = first + (plane * pitch + (at % self.width).align_down(LANE))
        if place.ahead:
            self._prefetch(place.ahead, at)

        def load(entry: int) -> IrValue:
            entries = range(entry, self.entries, count * late)
            return join([(corner + i * self.width).load_bytes(LANE) for i in entries])

        word = self.depth * form.slot
        runs = [interleave([load(i * late + j) for i in range(count)], word) for j in range(late)]
        for number, rows in enumerate(zip(*runs, strict=True)):
            columns = list(rows)
            if form.source_bits < 8:
                columns = transpose_fields(rows, form.source_bits, form.target_bits)
            for column, vector in enumerate(columns, number * len(columns)):
                place.target(column).store(form.convert(vector))

    def _prefetch(self, ahead: Callable[[IntLike], IrValue], at: IrValue) -> None:
        """The tiles that cross a pair of lines take turns to ask for both, for a few rows each."""
        turns, offset = 2 * LINE * self.depth // LANE, at % (2 * LINE)
        first = offset * self.rows // (2 * LINE)
        for row in range(ceil_div(self.rows, turns)):
            pair = self.form.address(ahead(first + row)) - offset
            for byte in (0, LINE, 2 * LINE - 1):
                (pair + byte).prefetch()


@dataclass(frozen=True)
class _BufferFiller:
    """Generates the first half, for `rows` of a block: its own, and any zeros after them."""

    micro: BufferedShuffle
    buffer: IrValue
    p: CopyParameters
    block: CopyBlock
    rows: IrValue

    def fill(self) -> None:
        """A tile is *plain* if its rows need no shifts and none is padding. That code is faster."""
        micro, form, function = self.micro, self.micro.form, self.rows.function
        with function.loop(0, self.rows, micro.rows) as start:
            row = start.at_most(self.rows - micro.rows)
            if not (form.splits_source_bytes or form.splits_target_bytes or micro.pads):
                self._fill_tile(row, is_plain=True)
                return
            on_bytes = ((self.block.source | self.p.row_phase) & 7).equals(0)
            is_plain = on_bytes & (self.block.rows.start + row + micro.rows <= self.p.real_rows)
            function.specialize(is_plain, lambda plain: self._fill_tile(row, is_plain=plain))

    def _position(self, row: IrValue, *, is_real: bool) -> IrValue:
        unit = self.micro.form.source_unit
        return self.block.row(row, unit) if is_real else self.block.row_or_zeros(self.p, row, unit)

    def _fill_tile(self, row: IrValue, *, is_plain: bool) -> None:
        micro, form, function, buffer = self.micro, self.micro.form, row.function, self.buffer
        late, span = micro.late_rows, self.block.columns.size * form.source_bits // 8
        count = micro.depth * form.rows_in_byte // late

        def first_row(entry: IrValue) -> IrValue:
            return row + entry // late * (late * count) + entry % late

        with function.loop(0, micro.entries) as entry:
            first, steps = first_row(entry), range(0, late * count, late)
            starts = [self._position(first + step, is_real=is_plain) for step in steps]
            ahead = first_row(entry + (self.p.rows_ahead // count).at_least(1))
            ahead = ahead.at_most(self.rows - steps[-1] - 1)
            later = [form.address(self._position(ahead + step, is_real=True)) for step in steps]
            for address in later:
                (address + (span - 1)).prefetch(level=1)
            with function.loop(0, span, micro.chunk) as offset:
                for address in later:
                    (address + offset).prefetch(level=1)
                plane = offset // micro.width * micro.depth
                corner = micro.entry(buffer, row, entry) + plane * self.p.buffer_pitch
                words = itertools.chain.from_iterable(
                    self._words(starts, offset + at, is_plain=is_plain)
                    for at in range(0, micro.chunk, micro.width)
                )
                for number, vector in enumerate(words):
                    (corner + self.p.buffer_pitch * number).store(vector)

    def _words(self, starts: list[IrValue], offset: IrValue, *, is_plain: bool) -> list[IrValue]:
        """An entry for each of `depth` planes, from `offset` bytes into the rows at `starts`."""
        micro, form = self.micro, self.micro.form
        addresses = [form.address(start) + offset for start in starts]
        if form.splits_source_bytes and not is_plain:
            shifts = [(starts[0] if micro.in_phase else start) & 7 for start in starts]
            pairs = zip(shifts, addresses, strict=True)
            rows = [load_shifted(shift, micro.width, address) for shift, address in pairs]
        else:
            rows = [address.load_bytes(micro.width) for address in addresses]
        if form.source_bits > form.target_bits:
            size = form.rows_in_byte
            groups = [rows[i : i + size] for i in range(0, len(rows), size)]
            rows = [transpose_fields(x, form.source_bits, form.target_bits)[0] for x in groups]
        return interleave(rows, form.slot)
