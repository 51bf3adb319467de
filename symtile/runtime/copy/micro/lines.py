"""The micro-kernel for large transposes on processors whose vectors are a cache line long."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

from symtile.integers import ceil_div, round_up
from symtile.jit import LINE, LINE_BITS, IntLike, IrValue
from symtile.runtime.copy.micro.base import TILES_AHEAD, MicroKernel, TilePlace
from symtile.runtime.copy.micro.bits import join, load_shifted, transpose_fields
from symtile.runtime.copy.micro.network import LANE, interleave

_LANES = LINE // LANE
_DEPTH = 2
"""The lines that a tile adds to each run. Memory is faster at two together than at one."""


@dataclass(frozen=True)
class LineShuffle(MicroKernel):
    """Takes a line's worth of columns from each row, and adds two lines to each run.

    Groups of rows are transposed within their lanes, into a buffer. Each line of a run is then a
    lane from each of four groups. So every line is loaded or stored once, whatever the strides,
    and both halves are short loops that compile quickly.

    Nibbles move as bytes, and are transposed within those last.

    Tiles follow the source's rows. A streaming store must fill an aligned line, so where runs do
    not start on lines, each column *carries* its last vector over to the tile below.
    """

    is_streaming = True

    @property
    def rows(self) -> int:
        return _DEPTH * self.columns

    @property
    def columns(self) -> int:
        return LINE_BITS // self.form.target_bits

    @property
    def fields(self) -> int:
        """The elements in a byte, or else 1."""
        return ceil_div(8, self.form.target_bits)

    def __str__(self) -> str:
        return f"line shuffle {self.rows}x{self.columns}"

    def buffer_layout(self, rows: int, columns: int) -> tuple[int, int]:
        """A line for each row of a tile, and then the carried vector of each column of a block."""
        return 0, (self.rows + round_up(columns, self.columns)) * LINE

    def emit(self, place: TilePlace) -> None:
        function = place.row.function
        phase = (place.target(0) * 8 | place.parameters.run_phase) % LINE_BITS
        has_head, has_tail = self._partial_lines(place)
        # A partial line goes through the cache, so it must be read first.
        for is_partial, offset in ((has_head, 0), (has_tail, _DEPTH * LINE)):
            with function.when(is_partial & (phase > 0)), function.loop(0, self.columns) as column:
                (place.target(column) + offset).prefetch()
        self._transpose_lanes(place)
        with function.if_else(phase) as (unaligned, aligned):
            with unaligned:
                self._stream_shifted(place, has_head, has_tail)
            with aligned:
                self._stream(place)

    def _continues(self, place: TilePlace) -> IrValue:
        """Whether the tile starts where the one above ends. One that has moved back does not."""
        return (place.row > 0) & (place.row % self.rows).equals(0)

    def _partial_lines(self, place: TilePlace) -> tuple[IrValue, IrValue]:
        """Whether the tile must store a partial line at the start of its runs, and at the end."""
        p, rows = place.parameters, place.block.rows
        is_alone = place.block.meets_on_lines(p) ^ 1  # Otherwise a neighbour stores the whole line.
        return (
            (self._continues(place) ^ 1) & (is_alone | rows.start.equals(0)),
            (place.row + 2 * self.rows > rows.size) & (is_alone | rows.stop.equals(p.rows)),
        )

    def _transpose_lanes(self, place: TilePlace) -> None:
        """Fills the buffer. The rows that give each field of a byte have a part of their own."""
        form, count, height = self.form, self.form.lane_length, self.rows // self.fields
        size = self.columns * form.source_bits // 8
        load = load_shifted if form.splits_source_bytes else IrValue.load_bytes
        with place.row.function.loop(0, self.rows, count) as first:
            if place.ahead:
                self._prefetch(place.ahead, place.column, first, size)
            top = first % height * self.fields + first // height
            rows = [load(place.source(top + i * self.fields), size) for i in range(count)]
            for row, vector in enumerate(interleave([*map(form.convert, rows)], form.slot)):
                (place.buffer + (first + row) * LINE).store(vector)

    def _prefetch(
        self, ahead: Callable[[IntLike], IrValue], column: IrValue, first: IrValue, size: int
    ) -> None:
        """Asks for as much as the group of rows at `first` loads, which is `size` bytes a row.

        Memory is faster at a few consecutive lines than at one. So neighbouring tiles take turns:
        each asks for some of the rows, across the width of them all.
        """
        count, turn = self.form.lane_length, column // self.columns % TILES_AHEAD
        for row in range(0, count, TILES_AHEAD):
            start = self.form.address(ahead((turn * self.rows + first + row) // TILES_AHEAD))
            start += (first % TILES_AHEAD - turn) * size
            for offset in range(0, min(count, TILES_AHEAD) * size, LINE):
                (start + offset).prefetch(level=1)

    @contextmanager
    def _runs(self, place: TilePlace) -> Iterator[list[tuple[IrValue, Sequence[IrValue]]]]:
        """A loop that gives a byte's worth of columns, each with the vectors for its run."""
        bits, count, fields = self.form.target_bits, self.form.lane_length, self.fields
        with place.row.function.loop(0, self.columns // fields) as slot:
            start = place.buffer + slot % count * LINE + slot // count * LANE
            lanes = [(start + row * LINE).load_bytes(LANE) for row in range(0, self.rows, count)]
            lines = [join(lanes[first : first + _LANES]) for first in range(0, len(lanes), _LANES)]
            levels = [transpose_fields(lines[i::_DEPTH], bits, bits) for i in range(_DEPTH)]
            yield [(slot * fields + i, [x[i].view(8) for x in levels]) for i in range(fields)]

    def _stream(self, place: TilePlace) -> None:
        with self._runs(place) as runs:
            for column, run in runs:
                start = place.target(column)
                for number, vector in enumerate(run):
                    (start + number * LINE).store(vector, streaming=True)

    def _stream_shifted(self, place: TilePlace, has_head: IrValue, has_tail: IrValue) -> None:
        """Streams the lines that end within the tile. The ends of a block go through the cache."""
        function, continues = place.row.function, self._continues(place)
        # A last tile that has moved left has carried vectors of its own.
        carries = place.buffer + (self.rows + place.column.align_up(self.columns)) * LINE
        places = function.literal(range(LINE))
        with self._runs(place) as runs:
            for column, run in runs:
                start, carried = place.target(column), carries + column * LINE
                first, phase = start.align_down(LINE), places.like(start % LINE)
                vectors, picks = [carried.load_bytes(LINE), *run], places + LINE - phase
                carried.store(run[-1])
                head, *lines = (before.permute(after, picks) for before, after in pairwise(vectors))
                with function.when(continues):
                    first.store(head, streaming=True)
                with function.when(has_head):
                    first.store_where(places.compare("uge", phase), head)
                for number, line in enumerate(lines, 1):
                    (first + number * LINE).store(line, streaming=True)
                with function.when(has_tail & (start > first)):
                    tail = run[-1].permute(run[-1], picks)
                    (first + _DEPTH * LINE).store_where(places.compare("ult", phase), tail)
