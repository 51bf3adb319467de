"""The micro-kernel for large transposes on processors whose vectors are a cache line long."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from symtile.integers import round_up
from symtile.jit import LINE, LINE_BITS, IntLike, IrValue
from symtile.runtime.copy.micro.base import TILES_AHEAD, MicroKernel, TilePlace
from symtile.runtime.copy.micro.bits import join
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

    Tiles follow the source's rows. A streaming store must fill an aligned line, so where runs do
    not start on lines, each column *carries* its last vector over to the tile below.
    """

    is_streaming = True

    @property
    def rows(self) -> int:
        return _DEPTH * self.columns

    @property
    def columns(self) -> int:
        return LINE // self.form.slot

    def __str__(self) -> str:
        return f"line shuffle {self.rows}x{self.columns}"

    def buffer_layout(self, rows: int, columns: int) -> tuple[int, int]:
        """A line for each row of a tile, and then the carried vector of each column of a block."""
        return 0, (self.rows + round_up(columns, self.columns)) * LINE

    def emit(self, place: TilePlace) -> None:
        self._transpose_lanes(place)
        phase = place.target(0) * 8 | place.parameters.run_phase
        is_aligned = (phase % LINE_BITS).equals(0)
        with place.row.function.if_else(is_aligned) as (aligned, otherwise):
            with aligned:
                self._stream(place)
            with otherwise:
                self._stream_shifted(place)

    def _transpose_lanes(self, place: TilePlace) -> None:
        form, count = self.form, self.form.lane_length
        size = self.columns * form.source_bits // 8
        with place.row.function.loop(0, self.rows, count) as first:
            if place.ahead:
                self._prefetch(place.ahead, place.column, first, size)
            rows = [place.source(first + row).load_bytes(size) for row in range(count)]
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
            start = ahead((turn * self.rows + first + row) // TILES_AHEAD)
            start += (first % TILES_AHEAD - turn) * size
            for offset in range(0, min(count, TILES_AHEAD) * size, LINE):
                (start + offset).prefetch(level=1)

    def _run(self, place: TilePlace, column: IrValue) -> list[IrValue]:
        """The vectors that the tile adds to a column's run."""
        count = self.form.lane_length
        start = place.buffer + column % count * LINE + column // count * LANE
        lanes = [(start + row * LINE).load_bytes(LANE) for row in range(0, self.rows, count)]
        return [join(lanes[first : first + _LANES]) for first in range(0, len(lanes), _LANES)]

    def _stream(self, place: TilePlace) -> None:
        with place.row.function.loop(0, self.columns) as column:
            start = place.target(column)
            for number, vector in enumerate(self._run(place, column)):
                (start + number * LINE).store(vector, streaming=True)

    def _stream_shifted(self, place: TilePlace) -> None:
        """Streams the lines that end within the tile. The ends of a block go through the cache."""
        function, row, height = place.row.function, place.row, place.block_rows
        # A last tile that has moved back does not continue the one above it.
        continues = (row > 0) & (row % self.rows).equals(0)
        is_continued = row + 2 * self.rows <= height
        # Nor may one that has moved left share the vectors of its neighbour.
        carries = place.buffer + (self.rows + place.column.align_up(self.columns)) * LINE
        places = function.literal(range(LINE))
        with function.loop(0, self.columns) as column:
            start, run = place.target(column), self._run(place, column)
            first, phase = start.align_down(LINE), places.like(start % LINE)
            carried = carries + column * LINE
            vectors = [carried.load_bytes(LINE), *run, run[-1]]
            carried.store(run[-1])
            head, *lines, tail = (
                before.permute(after, places + LINE - phase) for before, after in pairwise(vectors)
            )
            with function.if_else(continues) as (whole, partial):
                with whole:
                    first.store(head, streaming=True)
                with partial:
                    first.store_where(places.compare("uge", phase), head)
            for number, line in enumerate(lines, 1):
                (first + number * LINE).store(line, streaming=True)
            with function.when((is_continued ^ 1) & (start > first)):
                (first + _DEPTH * LINE).store_where(places.compare("ult", phase), tail)
