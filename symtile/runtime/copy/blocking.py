"""Cuts a view into blocks, with long runs but small enough for the cache, and orders them."""

import math
from dataclasses import dataclass, replace

from symtile.integers import ceil_div, round_up
from symtile.jit import LINE, LINE_BITS
from symtile.runtime.copy.emit import CopyKernel
from symtile.runtime.copy.parameters import BlockDigit
from symtile.runtime.copy.view import MatrixView

_LONGEST_TABLE = 4096
"""The most rows or columns in a block, if each has an entry in a table."""
_MOST_RUNS = 1024
"""The runs that a line shuffle adds to in turn. Each is a page to keep track of."""
_LARGEST_BUFFER = 1 << 19
_STRIP = 4096
"""The bytes of a strip. Short strips keep loads and stores flowing together."""


@dataclass(frozen=True)
class BlockShape:
    """The size of a block."""

    rows: int
    columns: int
    batch: int
    strip: int
    """How many of the columns go through the write buffer at a time."""
    granule: int
    """If over 1, blocks overlap, so that each can store just whole granules of this many bits."""
    overlap: int
    """The rows that a block shares with the next."""
    peels_rows: bool
    """Whether a short first block aligns the others to lines of the target."""
    peels_columns: bool = False
    """The same, for a narrow first block and lines of the source."""

    @property
    def row_advance(self) -> int:
        return self.rows - self.overlap


@dataclass(frozen=True)
class _BlockGoal:
    """The bytes that a block should take from each run, and from each row of the source."""

    run: int
    span: int


def choose_blocks(view: MatrixView, kernel: CopyKernel) -> BlockShape:
    if view.micro.is_buffered:
        return _buffered_blocks(view, kernel)
    if view.micro.is_streaming:
        return _line_blocks(view)
    micro, element, goal = view.micro, _element_bits(view), _goal(view, kernel)
    step = abs(view.column_step) or element
    room = 8 * (view.machine.cache_bytes(1) // 2) // element
    least_columns = min(view.column_count, max(micro.columns, 8 * goal.span // step))
    most_rows = 8 * goal.run // element
    if least_columns == view.column_count:
        most_rows = max(most_rows, room // least_columns)
    blocks = _cut_rows(view, kernel, most_rows, None if micro.has_pitch else _LONGEST_TABLE)
    rows = blocks.rows
    if rows == view.row_count and kernel.combines_writes and micro.form.splits_target_bytes:
        rows -= rows % micro.rows  # A tile that moved back would start within a buffered byte.

    most_columns = min(max(least_columns, room // rows), _LONGEST_TABLE // 4)
    columns = _even_block(view.column_count, most_columns, _line_multiple(micro.columns, step))
    is_whole = rows == view.row_count and columns == view.column_count
    batch = max(1, min(view.batch.extent, room // (rows * columns))) if is_whole else 1
    strip = columns
    if kernel.streaming and kernel.along_runs and batch == 1:
        strip = _strip(view, rows, columns)
    # Matrices that share a block need not start at the same place in a line.
    peels_rows = blocks.peels_rows and batch == 1
    return replace(
        blocks, rows=rows, columns=columns, batch=batch, strip=strip, peels_rows=peels_rows
    )


def _buffered_blocks(view: MatrixView, kernel: CopyKernel) -> BlockShape:
    """An eighth of the level 2 cache, or more if narrow elements need it for long runs."""
    micro = view.micro
    chunk, element, goal = micro.block_multiple, _element_bits(view), _buffered_goal(view, kernel)
    room = 8 * min(view.machine.cache_bytes(2), _LARGEST_BUFFER) // element
    blocks = _cut_rows(view, kernel, 8 * goal.run // element, room // chunk)
    fitting = room // blocks.rows
    wanted = max(8 * goal.span // micro.form.source_bits, fitting // 8)
    columns = max(1, min(wanted, fitting, view.column_count, _LONGEST_TABLE) // chunk) * chunk
    return replace(
        blocks,
        columns=columns,
        strip=_strip(view, blocks.rows, columns),
        peels_rows=blocks.peels_rows and kernel.streaming,
        peels_columns=view.peels_columns,
    )


def _line_blocks(view: MatrixView) -> BlockShape:
    """Blocks up to a page wide, since their tiles follow the source, but several for each thread.

    Unless runs can be aligned, blocks are tall too, so that few of their lines are partial.
    """
    micro, peels = view.micro, view.peels_rows
    line = LINE_BITS // view.element_bits
    room = 8 * view.target_bytes // (view.element_bits * 4 * view.machine.usable_threads())
    most_columns = min(view.column_count, 64 * line, max(_MOST_RUNS, micro.preferred_columns))
    most_rows = micro.rows if peels else min(max(room // most_columns, 32 * line), 128 * line)
    rows = _even_block(view.row_count, most_rows, micro.rows)
    most_columns = min(max(room // rows, micro.preferred_columns), most_columns)
    columns = _even_block(view.column_count, most_columns, micro.preferred_columns)
    return BlockShape(rows, columns, 1, columns, 1, 0, peels, view.peels_columns)


def _cut_rows(view: MatrixView, kernel: CopyKernel, wanted: int, limit: int | None) -> BlockShape:
    """Blocks of one column, with about `wanted` rows or else the `limit`."""
    element, granule = _element_bits(view), _granule(view, kernel)
    if view.runs_adjoin and view.row_count <= 2 * wanted:
        wanted = view.row_count
    overlap = ceil_div(granule, element) if granule > 1 else 0
    if view.micro.form.is_packed and not view.micro.is_buffered:
        overlap = round_up(overlap, 8)  # Each block then starts at the same place in a byte.
    wanted = max(min(wanted, limit or wanted), 4 * overlap, 1)
    rows = _even_block(view.row_count, wanted, _line_multiple(view.micro.rows, element), overlap)
    if rows == view.row_count:
        granule, overlap = 1, 0
    return BlockShape(rows, 1, 1, 1, granule, overlap, view.peels_rows)


def _element_bits(view: MatrixView) -> int:
    return max(view.element_bits, view.micro.form.target_bits)


def _strip(view: MatrixView, rows: int, columns: int) -> int:
    tiles = max(1, 8 * _STRIP // (rows * _element_bits(view) * view.micro.columns))
    return min(columns, tiles * view.micro.columns)


def _goal(view: MatrixView, kernel: CopyKernel) -> _BlockGoal:
    if not kernel.streaming and view.run_conflicts >= 32:  # Long runs spread over more sets.
        return _BlockGoal(run=32 * LINE, span=LINE)
    if not kernel.streaming:
        return _BlockGoal(run=8 * LINE, span=4 * LINE)
    if view.rows_crowd_level_2:
        return _BlockGoal(run=8 * LINE, span=8 * LINE)
    # The source is prefetched, so one line of a row will do. Each row is a page to keep track of.
    return _BlockGoal(run=(16 if view.micro.columns <= 8 else 8) * LINE, span=LINE)


def _buffered_goal(view: MatrixView, kernel: CopyKernel) -> _BlockGoal:
    form = view.micro.form
    if form.source_bits > form.target_bits:  # Most of the bytes are the source's.
        return _BlockGoal(run=2 * form.target_bits * LINE, span=8 * LINE)
    if not kernel.streaming:
        return _BlockGoal(run=(16 if form.target_bits < 8 else 8) * LINE, span=2 * LINE)
    # After a peeled block, blocks do not overlap, so short runs cost little.
    run = (4 if form.target_bits < 4 and view.peels_rows else 8) * LINE
    return _BlockGoal(run, span=(16 if view.rows_crowd_level_2 else 2) * LINE)


def _granule(view: MatrixView, kernel: CopyKernel) -> int:
    """The bits that one block should store whole: a line, a byte, or 1 if it does not matter.

    Blocks then overlap by that much, since moving a few rows twice is cheaper than a partial store.
    """
    if not kernel.combines_writes or view.column_count == 1:
        return 1
    skips_edges = kernel.stream_width or view.peels_rows or view.element_bits > LINE_BITS // 4
    if kernel.streaming and not skips_edges:
        return LINE_BITS
    return 8 if view.micro.form.splits_target_bytes else 1


def _line_multiple(tile: int, bits: int) -> int:
    """The least count of `bits` that is whole tiles, and if that is cheap also whole lines."""
    return math.lcm(tile, LINE_BITS // bits if LINE_BITS % bits == 0 else 1)


def _even_block(extent: int, most: int, multiple: int, overlap: int = 0) -> int:
    """A size near `most` that cuts `extent` evenly: all of it, or else a multiple of `multiple`."""
    count = max(1, round(extent / most))
    size = ceil_div(extent + overlap * (count - 1), count)
    return min(extent, round_up(size, multiple))


def number_blocks(view: MatrixView, blocks: BlockShape, bands: int) -> list[BlockDigit[int]]:
    """The digits of a block's number, fastest first.

    Those that move a block least are fastest, so that lines which it has only begun are finished
    while they are in the cache.
    With several `bands`, the slowest digit is instead the one that goes furthest in the target.
    Threads then store far apart, and do not take the lines at the ends of runs from each other.
    """
    batch, still = view.batch, BlockDigit(1, 0, 0, 0, 0, 0)
    columns = ceil_div(view.column_count, blocks.columns) + blocks.peels_columns
    rows = ceil_div(view.row_count - blocks.overlap, blocks.row_advance) + blocks.peels_rows
    digits = [
        still._replace(extent=columns, column=blocks.columns),
        still._replace(extent=rows, row=blocks.row_advance),
        still._replace(extent=ceil_div(batch.extent, blocks.batch), item=blocks.batch),
        *(BlockDigit(x.extent, 0, 0, 0, x.source_stride, x.target_stride) for x in view.outer),
    ]
    digits = [digit for digit in digits if digit.extent > 1]
    digits.sort(key=lambda digit: _least_move(view, blocks, digit))
    if bands == 1 or len(digits) < 2:
        return digits
    furthest = max(digits, key=lambda digit: _target_stride(view, digit))
    place = digits.index(furthest)
    if furthest.column:
        width = ceil_div(furthest.extent, bands)
        digits[place] = furthest._replace(extent=width)
        band = still._replace(extent=ceil_div(columns, width), column=width * blocks.columns)
        return [*digits, band]
    return [*digits[:place], *digits[place + 1 :], furthest]


def _least_move(view: MatrixView, blocks: BlockShape, digit: BlockDigit[int]) -> int:
    """How far one step of the digit moves a block, on the side where that is less."""
    down = blocks.rows * view.rows[0].target_stride
    if digit.row:
        return down
    if digit.column:  # Where both are long, it is better to follow the source.
        return min(blocks.columns * abs(view.column_step), down)
    if digit.item:
        return digit.item * min(abs(view.batch.source_stride), view.batch.target_stride)
    return min(abs(digit.source), digit.target)


def _target_stride(view: MatrixView, digit: BlockDigit[int]) -> int:
    """The target stride of the outermost loop that the digit cuts."""
    if digit.column:
        return view.columns[-1].target_stride
    if digit.row:
        return view.rows[-1].target_stride
    return view.batch.target_stride if digit.item else digit.target
