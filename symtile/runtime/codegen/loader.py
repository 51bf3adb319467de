"""The first half of a buffered transpose: from a block of the source to words in the buffer."""

import itertools
from dataclasses import dataclass

from symtile.jit import Int, Vector
from symtile.runtime.codegen import access
from symtile.runtime.codegen.block import Block
from symtile.runtime.codegen.buffered import Buffer, Buffered
from symtile.runtime.codegen.network import interleave
from symtile.runtime.codegen.parameters import Parameters


@dataclass(frozen=True)
class Loader:
    """Generates the loops that buffer `rows` of a block: its own, and any zeros after them."""

    tile: Buffered
    buffer: Buffer
    p: Parameters[Int]
    block: Block
    rows: Int

    def fill(self) -> None:
        """Rows that are all in the source and start on bytes take a shorter way."""
        tile, form, function = self.tile, self.tile.form, self.rows.function
        with function.loop(0, self.rows, tile.rows) as start:
            row = start.at_most(self.rows - tile.rows)
            if not (form.splits_source_bytes or form.splits_target_bytes or tile.pads):
                self._fill_tile(row, is_plain=True)
                return
            on_bytes = ((self.block.source | self.p.row_phase) & 7).equals(0)
            for is_plain in function.either(on_bytes & (row + tile.rows <= self._real_rows)):
                self._fill_tile(row, is_plain=is_plain)

    @property
    def _real_rows(self) -> Int:
        return self.p.real_rows - self.block.rows.start

    def _position(self, row: Int, *, is_real: bool) -> Int:
        unit = self.tile.form.source_unit
        position = self.block.source // unit + self.block.row_table.item(row)
        if is_real:
            return position
        return (row < self._real_rows).choose(position, self.p.zeros * (8 // unit))

    def _fill_tile(self, row: Int, *, is_plain: bool) -> None:
        tile, form, function, buffer = self.tile, self.tile.form, row.function, self.buffer
        late, span = tile.late_trade, self.block.columns.size * form.source_bits // 8
        count = tile.depth * tile.rows_in_byte // late

        def first_row(entry: Int) -> Int:
            return row + entry // late * (late * count) + entry % late

        with function.loop(0, tile.entries) as entry:
            first, steps = first_row(entry), range(0, late * count, late)
            starts = [self._position(first + step, is_real=is_plain) for step in steps]
            ahead = first_row(entry + (self.p.rows_ahead // count).at_least(1))
            ahead = ahead.at_most(self.rows - steps[-1] - 1)
            later = [form.address(self._position(ahead + step, is_real=True)) for step in steps]
            for address in later:
                (address + (span - 1)).prefetch(level=1)
            with function.loop(0, span, tile.chunk) as offset:
                for address in later:
                    (address + offset).prefetch(level=1)
                plane = offset // tile.width * tile.depth
                corner = tile.entry(buffer, row, entry) + plane * buffer.pitch
                words = itertools.chain.from_iterable(
                    self._words(starts, offset + at, is_plain=is_plain)
                    for at in range(0, tile.chunk, tile.width)
                )
                for number, vector in enumerate(words):
                    (corner + buffer.pitch * number).store(vector)

    def _words(self, starts: list[Int], offset: Int, *, is_plain: bool) -> list[Vector]:
        """An entry for each of `depth` planes, from `offset` bytes into the rows at `starts`."""
        tile, form = self.tile, self.tile.form
        addresses = [form.address(start) + offset for start in starts]
        if form.splits_source_bytes and not is_plain:
            shifts = [(starts[0] if tile.in_phase else start) & 7 for start in starts]
            pairs = zip(shifts, addresses, strict=True)
            rows = [access.load_shifted(shift, tile.width, address) for shift, address in pairs]
        else:
            rows = [address.load_bytes(tile.width) for address in addresses]
        if form.source_bits > form.target_bits:
            size = tile.rows_in_byte
            rows = [access.trade(form, rows[i : i + size])[0] for i in range(0, len(rows), size)]
        return interleave(rows, form.slot)
