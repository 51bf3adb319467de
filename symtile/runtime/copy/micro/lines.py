"""The micro-kernel for large transposes on processors whose vectors are a cache line long."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from symtile.integers import ceil_div, round_up
from symtile.jit import LINE, LINE_BITS, IntLike, IrValue
from symtile.runtime.copy.micro.base import ElementForm, MicroKernel, TilePlace
from symtile.runtime.copy.micro.bits import join, load_shifted, transpose_fields
from symtile.runtime.copy.micro.network import LANE, interleave

_LANES = LINE // LANE

_Runs: TypeAlias = Sequence[tuple[IrValue, Sequence[IrValue]]]
"""A byte's worth of a tile's columns, each with the vectors that it adds to its run."""


@dataclass(frozen=True)
class LineShuffle(MicroKernel):
    """Takes a line's worth of columns from each row, and adds a few lines to each run.

    Groups of rows are transposed within their lanes, into a buffer. Each line of a run is then a
    lane from each of four groups. So every line is loaded or stored once, whatever the strides,
    and both halves are short loops that compile quickly. Packed elements move as bytes, and their
    fields are transposed last.

    Tiles follow the source's rows. A streaming store must fill an aligned line, so where runs do
    not start on lines, each column *carries* its last vector over to the tile below. The last
    tiles of a block may be short.
    """

    depth: int
    """The lines that a tile adds to each run."""

    is_streaming = True

    @classmethod
    def of(cls, form: ElementForm, runs_in_phase: bool) -> "LineShuffle":
        """Memory is faster at a few lines together, but narrow elements make the tiles large."""
        return cls(form, {1: 2 if runs_in_phase else 1, 2: 2}.get(form.target_bits, 3))

    @property
    def turns(self) -> int:
        """For how many tiles a row is prefetched at once."""
        lines = {1: 4, 2: 4, 4: 6}.get(self.form.target_bits, 9)
        return lines * LINE // self._span if self._span >= LINE else 8

    @property
    def rows(self) -> int:
        return self.depth * self.columns

    @property
    def columns(self) -> int:
        return LINE_BITS // self.form.target_bits

    @property
    def row_multiple(self) -> int:
        return 1

    @property
    def preferred_columns(self) -> int:
        return self.turns * self.columns

    @property
    def _span(self) -> int:
        """The bytes that a tile loads from each row."""
        return self.columns * self.form.source_bits // 8

    def __str__(self) -> str:
        return f"line shuffle {self.rows}x{self.columns}"

    def buffer_layout(self, rows: int, columns: int) -> tuple[int, int]:
        """A line for each row of a tile, and then the carried vector of each column of a block."""
        return 0, (self.rows + round_up(columns, self.columns)) * LINE

    def emit(self, place: TilePlace) -> None:
        function, p = place.row.function, place.parameters
        left = place.block.rows.size - place.row
        is_shifted = (self._start(place, 0) | p.run_phase) % LINE_BITS > 0
        has_head = is_shifted & place.row.equals(0)
        has_tail = (left < self.rows) | is_shifted & left.equals(self.rows)
        height = left.at_most(self.rows)
        # A partial line goes through the cache, so it must be read first.
        for is_partial, offset in ((has_head, 0), (has_tail, height * p.row_step)):
            with function.when(is_partial), function.loop(0, self.columns) as column:
                edge = self._start(place, column) + offset
                with function.when(edge % LINE_BITS):
                    (edge >> 3).prefetch()
        self._transpose_lanes(place, height)
        with self._runs(place) as runs, function.if_else(has_head | has_tail) as (at_edge, inside):
            with at_edge:
                self._store_edges(place, runs, height, has_tail)
            with inside:
                function.specialize(is_shifted, lambda shifted: self._stream(place, runs, shifted))

    def _start(self, place: TilePlace, column: IntLike) -> IrValue:
        """The bit address of the tile's part of a run."""
        return place.target(column) * self.form.target_unit

    def _row_table(self, place: TilePlace) -> tuple[IrValue, IrValue]:
        """A position, and a table of the tile's rows from there.

        A tile that reaches past the source's last row gets a table of its own, which ends in zeros.
        """
        function, p, block = place.row.function, place.parameters, place.block
        table, own = block.row_table + place.row * 8, function.stack(8 * self.rows)
        origin, real = place.source(0) - table.item(0), p.real_rows - block.rows.start - place.row
        zeros = p.zeros * (8 // self.form.source_unit) - origin
        with function.when(real < self.rows), function.loop(0, self.rows) as row:
            (own + row * 8).store((row < real).choose(table.item(row), zeros))
        return origin, (real < self.rows).choose(own, table)

    def _transpose_lanes(self, place: TilePlace, height: IrValue) -> None:
        """Fills the buffer. The rows that give each field of a byte have a part of their own."""
        form, count, fields = self.form, self.form.lane_length, self.form.rows_in_byte
        origin, table = self._row_table(place)
        stop = height.align_up(count * fields)
        with height.function.loop(0, stop, count) as first:
            top, field = first.align_down(count * fields), first // count % fields
            rows = [origin + table.item(top + field + i * fields) for i in range(count)]
            if form.splits_source_bytes:  # Rows that are a byte's worth apart need the same shift.
                loaded = [load_shifted(rows[0] & 7, self._span, row >> 3) for row in rows]
            else:
                loaded = [row.load_bytes(self._span) for row in rows]
            start = place.buffer + (top + field * self.rows) // fields * LINE
            for row, vector in enumerate(interleave([*map(form.convert, loaded)], form.slot)):
                (start + row * LINE).store(vector)

    @contextmanager
    def _runs(self, place: TilePlace) -> Iterator[_Runs]:
        """A loop over the buffer's columns."""
        bits, count, fields = self.form.target_bits, self.form.lane_length, self.form.rows_in_byte
        depth = self.depth
        with place.row.function.loop(0, self.columns // fields) as slot:
            if place.ahead:
                self._prefetch(place, place.ahead, slot * fields)
            start = place.buffer + slot % count * LINE + slot // count * LANE
            lanes = [(start + row * LINE).load_bytes(LANE) for row in range(0, self.rows, count)]
            lines = [join(lanes[first : first + _LANES]) for first in range(0, len(lanes), _LANES)]
            levels = [transpose_fields(lines[i::depth], bits, bits) for i in range(depth)]
            yield [(slot * fields + i, [x[i].view(8) for x in levels]) for i in range(fields)]

    def _prefetch(
        self, place: TilePlace, below: Callable[[IntLike], IrValue], column: IrValue
    ) -> None:
        """Asks for a share of the source while `column` is stored, so that both flow together.

        Neighbouring tiles take turns: each asks for some of the rows, across the width of them
        all. Past the block's last column, that goes on in the rows `below`.
        """
        form, columns, block = self.form, self.columns, place.block
        across = (block.columns.size + columns - 1) // columns
        tile = place.row // self.rows * across + (place.column + columns - 1) // columns
        share, lines = self.depth * self._span, self.turns * self._span // LINE
        turn = tile % self.turns
        first, count = (
            (turn * columns + column) * share // LINE,
            ceil_div(form.rows_in_byte * share, LINE),
        )
        # The line in which the next tiles start is here already, unless they start with it.
        lead = (self.turns - turn) * self._span + (LINE - 1)
        rest = (block.columns.size - place.column) * form.source_bits // 8
        together = math.gcd(count, lines)
        for number in range(0, count, together):
            row, offset = (first + number) // lines, lead + (first + number) % lines * LINE
            here, wrapped = form.address(place.source(row)), form.address(below(row)) - rest
            start = (offset < rest).choose(here, wrapped) + offset
            for i in range(together):
                start.offset(i * LINE).prefetch(level=1)

    def _with_carry(
        self, place: TilePlace, column: IrValue, run: Sequence[IrValue]
    ) -> list[IrValue]:
        """A run's vectors, after the last of the tile above. Its own last is kept in turn."""
        # A last tile that has moved left has carried vectors of its own.
        carry = place.buffer + (self.rows + place.column.align_up(self.columns) + column) * LINE
        vectors = [carry.load_bytes(LINE), *run]
        carry.store(run[-1])
        return vectors

    def _shifted(self, before: IrValue, vector: IrValue, start: IrValue) -> IrValue:
        """The line that holds the bit address `start`, at which `vector` follows `before`."""
        skipped = LINE_BITS - start % LINE_BITS
        picks = start.function.literal(range(LINE)) + (skipped >> 3)
        line = before.permute(vector, picks)
        if not self.form.splits_target_bytes:
            return line
        # As in `load_shifted`, the bits that both hold land on each other.
        later, rest = before.permute(vector, picks + 1).view(64), skipped & 7
        return (line.view(64).lshr(rest) | (later << (8 - rest))).view(8)

    def _stream(self, place: TilePlace, runs: _Runs, is_shifted: bool) -> None:
        """Streams the lines that end within the tile."""
        for column, run in runs:
            start, lines = self._start(place, column), run
            if is_shifted:
                pairs = pairwise(self._with_carry(place, column, run))
                lines = [self._shifted(before, vector, start) for before, vector in pairs]
            for number, line in enumerate(lines):
                ((start >> 3).align_down(LINE) + number * LINE).store(line, streaming=True)

    def _store_edges(
        self, place: TilePlace, runs: _Runs, height: IrValue, has_tail: IrValue
    ) -> None:
        """The same for a tile at the top or the bottom of its block, with the partial lines."""
        function, pitch = height.function, (self.depth + 2) * LINE
        listed = function.stack(len(runs) * pitch)
        for i, (column, run) in enumerate(runs):
            for number, vector in enumerate(self._with_carry(place, column, run)):
                (listed + (i * pitch + number * LINE)).store(vector)
        step = place.parameters.row_step
        with function.loop(0, len(runs)) as field:
            start = self._start(place, runs[0][0] + field)
            low, high = start - place.row * step, start + height * step
            first, stop = (
                start.align_down(LINE_BITS),
                has_tail.choose(high, high.align_down(LINE_BITS)),
            )
            with function.loop(first, stop, LINE_BITS) as line:
                entry = listed + field * pitch + ((line - first) >> 3)
                vector = self._shifted(
                    entry.load_bytes(LINE), (entry + LINE).load_bytes(LINE), start
                )
                _store_line(place, line, vector, low.at_least(line), high.at_most(line + LINE_BITS))


def _store_line(
    place: TilePlace, line: IrValue, vector: IrValue, low: IrValue, high: IrValue
) -> None:
    """Stores the part of a line from `low` up to `high`. All three are bit addresses."""
    with line.function.if_else((high - low).equals(LINE_BITS)) as (whole, partial):
        with whole:
            (line >> 3).store(vector, streaming=True)
        with partial:
            places, first, stop = line.function.literal(range(LINE)), low - line + 7, high - line
            mask = places.compare("uge", first >> 3) & places.compare("ult", stop >> 3)
            (line >> 3).store_where(mask, vector)
            if place.shared:
                place.shared.add_ends(
                    low, high, lambda at: vector.element((at - line) >> 3) >> (at & 7)
                )
