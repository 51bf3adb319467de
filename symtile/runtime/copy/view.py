"""A copy, seen as a batch of matrices.

The *columns* of a matrix are close together in the source and its *rows* in the target, so each
column becomes one *run* of the target. A micro-kernel moves one *tile* of it at a time.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from symtile.integers import ceil_div
from symtile.jit import LINE_BITS, Machine
from symtile.runtime.copy.micro.base import MicroKernel
from symtile.runtime.steps import Loop, extent_of

ONCE = Loop(1, 0, 0)

_LONGEST_PERIOD = 2048
"""The most entries in one period of a table of rows or columns."""
_WAY_LINES = 64
"""Lines that are a multiple of this apart compete for the same places in a level 1 cache."""
_CROWDING_LINES = 128
"""Lines that are a multiple of this apart have only about 64 places in a level 2 cache."""


@dataclass(frozen=True)
class MatrixView:
    """The role of each loop of a copy. Loops that share a role are listed innermost first.

    Row loops continue each other in the target. Column loops do so in the source, except any
    that a tile spans whole. A tile also spans the `cell`: short loops within each row.
    """

    machine: Machine
    micro: MicroKernel
    rows: tuple[Loop, ...]
    columns: tuple[Loop, ...]
    others: tuple[Loop, ...]
    element_bits: int
    """What one row adds to one column's run, or 0 for an ef57 pair that is stored apart."""
    column_step: int
    """The distance between columns in the source."""
    cell: tuple[Loop, ...] = ()
    parts: tuple[int, ...] = (0,)
    """Where in the source the parts of a row start."""
    zero_rows: int = 0
    """How many of the last rows are padding."""

    @property
    def row_count(self) -> int:
        return extent_of(self.rows)

    @property
    def column_count(self) -> int:
        return extent_of(self.columns)

    @property
    def run_bits(self) -> int:
        return self.row_count * self.element_bits

    @property
    def target_bytes(self) -> int:
        return self.run_bits * extent_of(self.columns + self.others) // 8

    @functools.cached_property
    def batch(self) -> Loop:
        """The innermost of the other loops: next in the target if matrices are small."""
        matrix = self.run_bits * self.column_count
        following = [
            x
            for x in self.others
            if x.target_stride in (matrix, self.run_bits) and matrix < 16 * LINE_BITS
        ]
        return min(following or self.others, key=lambda x: abs(x.source_stride), default=ONCE)

    @property
    def outer(self) -> list[Loop]:
        """The rest of the loops, in the source's order."""
        rest = [loop for loop in self.others if loop is not self.batch]
        return sorted(rest, key=lambda loop: abs(loop.source_stride))

    @property
    def is_wide(self) -> bool:
        """Whether the matrix has rows and columns enough to waste little of any square tile."""
        return min(self.row_count, self.column_count) >= 64

    @property
    def is_large(self) -> bool:
        """Whether the source and the target are too large to stay in the cache together."""
        return self.machine.outgrows_cache(self.target_bytes)

    @property
    def stretch_bits(self) -> int:
        """How much of the target consecutive runs fill without a gap."""
        stretch = self.run_bits
        for loop in (*self.columns, self.batch):
            if loop.extent > 1 and loop.target_stride != stretch:
                break
            stretch *= loop.extent
        return stretch

    @property
    def is_scattered(self) -> bool:
        """Whether the target is written in pieces too short for any kernel to stream."""
        return self.stretch_bits < 4 * LINE_BITS

    @property
    def is_contiguous(self) -> bool:
        """Whether runs have no gaps."""
        return self.rows[0].target_stride == self.element_bits

    @property
    def runs_adjoin(self) -> bool:
        """Whether each run starts where the one before ends."""
        return self.columns[0].target_stride == self.run_bits

    @property
    def runs_in_phase(self) -> bool:
        """Whether all runs start at the same place in a line."""
        return all(loop.target_stride % LINE_BITS == 0 for loop in self.columns)

    @property
    def peels_rows(self) -> bool:
        """Whether a short first block can align the others to the target's lines, and pays."""
        form = self.micro.form
        is_buffered = self.micro.is_buffered or self.micro.is_streaming  # Both have a buffer.
        return (
            self.runs_in_phase
            and self.is_contiguous
            and self.run_bits >= (12 if is_buffered else 64) * LINE_BITS
            and LINE_BITS % self.element_bits == 0
            and (is_buffered or not form.is_packed)
            and not form.splits_target_bytes
        )

    @property
    def peels_columns(self) -> bool:
        """Whether a narrow first block can align the others to the source's lines."""
        return (
            all(loop.source_stride % LINE_BITS == 0 for loop in self.rows)
            and self.column_count * self.column_step >= 12 * LINE_BITS
            and not self.micro.form.splits_source_bytes
        )

    @property
    def runs_compete(self) -> bool:
        """Whether too many of the lines that a tile stores fall in one cache set."""
        strides = [loop.target_stride for loop in self.columns]
        crowd = _crowding(self.columns, strides, max(4, self.micro.columns))
        return crowd > max(1, self.micro.columns // 8)

    @functools.cached_property
    def run_conflicts(self) -> int:
        """Of a run for each set of the cache, the most that start in one set."""
        return _crowding(self.columns, [loop.target_stride for loop in self.columns], _WAY_LINES)

    @property
    def rows_crowd_level_2(self) -> bool:
        """Whether so few rows fit the level 2 cache that a whole block cannot be prefetched."""
        stride = self.rows[0].source_stride
        return stride != 0 and stride % (_CROWDING_LINES * LINE_BITS) == 0

    @property
    def row_conflicts(self) -> int:
        """The most lines of a tile's source that compete for one set of the cache."""
        return _crowding(self.rows, [loop.source_stride for loop in self.rows], self.micro.rows)


def grow(row: Loop, column: Loop, others: list[Loop]) -> tuple[tuple[Loop, ...], ...]:
    """The rows and the columns, each extended by the loops that continue it, and the rest."""
    rows, columns, rest = [row], [column], list(others)
    while True:
        height, width = extent_of(rows), extent_of(columns)
        run, span = height * row.target_stride, width * column.source_stride
        next_rows = [x for x in rest if x.target_stride == run and height <= _LONGEST_PERIOD]
        next_columns = [x for x in rest if x.source_stride == span and width <= _LONGEST_PERIOD]
        # Long runs of the target matter more than long runs of the source.
        if next_rows and (run <= 4 * abs(span) or not next_columns):
            rows.append(rest.pop(rest.index(next_rows[0])))
        elif next_columns:
            columns.append(rest.pop(rest.index(next_columns[0])))
        else:
            return tuple(rows), tuple(columns), tuple(rest)


def offsets_of(
    loops: Sequence[Loop], strides: Sequence[int], limit: int | None = None
) -> list[int]:
    """The offsets of the first points of `loops`, the first of which varies fastest."""
    offsets = [0]
    for loop, stride in zip(loops, strides, strict=True):
        extent = loop.extent if limit is None else min(loop.extent, ceil_div(limit, len(offsets)))
        offsets = [offset + i * stride for i in range(extent) for offset in offsets]
    return offsets[:limit]


def _crowding(loops: Sequence[Loop], strides: Sequence[int], count: int) -> int:
    """The most lines, of the first `count` points of `loops`, that fall in one cache set."""
    lines = {offset // LINE_BITS for offset in offsets_of(loops, strides, count)}
    return max(Counter(line % _WAY_LINES for line in lines).values())
