"""Cuts a panel into blocks: runs long enough for memory, in all small enough for the cache."""

import math
from dataclasses import dataclass, replace

from symtile.jit import LINE, LINE_BITS, cache_bytes
from symtile.runtime.codegen.buffered import Buffered
from symtile.runtime.codegen.kernel import CopyKernel
from symtile.runtime.panel import Panel

_LONGEST_TABLE = 4096
"""The most rows or columns in a block, if each has an entry in a table."""
_LARGEST_BUFFER = 1 << 19
_STRIP = 4096
"""The bytes staged at a time. Short strips keep loads and stores flowing together."""


@dataclass(frozen=True)
class Blocks:
    """The size of a block."""

    rows: int
    columns: int
    batch: int
    strip: int
    """How many of the columns are staged at a time."""
    granule: int
    """If over 1, blocks overlap, so that each can store just whole granules of this many bits."""
    overlap: int
    """The rows that a block shares with the next."""
    row_lead: bool
    """Whether a short first block brings the others on to lines of the target."""
    column_lead: bool = False
    """The same, for a narrow first block and lines of the source."""

    @property
    def row_advance(self) -> int:
        return self.rows - self.overlap


@dataclass(frozen=True)
class _Aim:
    """The bytes that a block should take from each run, and from each row of the source."""

    run: int
    span: int


def choose_blocks(panel: Panel, kernel: CopyKernel) -> Blocks:
    if isinstance(panel.tile, Buffered):
        return _buffered_blocks(panel, kernel, panel.tile)
    tile, element, aim = panel.tile, _element(panel), _aim(panel, kernel)
    step = abs(panel.column_step) or element
    room = 8 * (cache_bytes(1) // 2) // element
    least_columns = min(panel.column_count, max(tile.columns, 8 * aim.span // step))
    most_rows = 8 * aim.run // element
    if least_columns == panel.column_count:
        most_rows = max(most_rows, room // least_columns)
    blocks = _cut_rows(panel, kernel, most_rows, None if panel.has_pitch else _LONGEST_TABLE)
    rows = blocks.rows
    if rows == panel.row_count and kernel.staged and tile.form.splits_target_bytes:
        rows -= rows % tile.rows  # A tile that moved back would start within a staged byte.

    most_columns = min(max(least_columns, room // rows), _LONGEST_TABLE // 4)
    columns = _even_block(panel.column_count, most_columns, _line_multiple(tile.columns, step))
    is_whole = rows == panel.row_count and columns == panel.column_count
    batch = max(1, min(panel.batch.extent, room // (rows * columns))) if is_whole else 1
    strip = columns
    if kernel.streaming and kernel.along_runs and batch == 1:
        strip = _strip(panel, rows, columns)
    # Matrices that share a block need not start at the same place in a line.
    row_lead = blocks.row_lead and batch == 1
    return replace(blocks, rows=rows, columns=columns, batch=batch, strip=strip, row_lead=row_lead)


def _buffered_blocks(panel: Panel, kernel: CopyKernel, tile: Buffered) -> Blocks:
    """An eighth of the level 2 cache, or more if elements are so narrow that the aim needs it."""
    chunk, element, aim = tile.chunk_columns, _element(panel), _buffered_aim(panel, kernel)
    room = 8 * min(cache_bytes(2), _LARGEST_BUFFER) // element
    blocks = _cut_rows(panel, kernel, 8 * aim.run // element, room // chunk)
    fitting = room // blocks.rows
    wanted = max(8 * aim.span // tile.form.source_bits, fitting // 8)
    columns = max(1, min(wanted, fitting, panel.column_count, _LONGEST_TABLE) // chunk) * chunk
    return replace(
        blocks,
        columns=columns,
        strip=_strip(panel, blocks.rows, columns),
        row_lead=blocks.row_lead and kernel.streaming,
        column_lead=panel.columns_lead,
    )


def _cut_rows(panel: Panel, kernel: CopyKernel, wanted: int, limit: int | None) -> Blocks:
    """Blocks of one column, with about `wanted` rows or else the `limit`."""
    element, granule = _element(panel), _granule(panel, kernel)
    if panel.runs_adjoin and panel.row_count <= 2 * wanted:
        wanted = panel.row_count
    overlap = -(-granule // element) if granule > 1 else 0
    wanted = max(min(wanted, limit or wanted), 4 * overlap, 1)
    rows = _even_block(panel.row_count, wanted, _line_multiple(panel.tile.rows, element), overlap)
    if rows == panel.row_count:
        granule, overlap = 1, 0
    return Blocks(rows, 1, 1, 1, granule, overlap, panel.leads)


def _element(panel: Panel) -> int:
    return max(panel.element_bits, panel.tile.form.target_bits)


def _strip(panel: Panel, rows: int, columns: int) -> int:
    tiles = max(1, 8 * _STRIP // (rows * _element(panel) * panel.tile.columns))
    return min(columns, tiles * panel.tile.columns)


def _aim(panel: Panel, kernel: CopyKernel) -> _Aim:
    if not kernel.streaming:
        return _Aim(run=8 * LINE, span=4 * LINE)
    if panel.rows_crowd_level_2:
        return _Aim(run=8 * LINE, span=8 * LINE)
    # The source is prefetched, so one line of a row will do. Each row is a page to keep track of.
    return _Aim(run=(16 if panel.tile.columns <= 8 else 8) * LINE, span=LINE)


def _buffered_aim(panel: Panel, kernel: CopyKernel) -> _Aim:
    form = panel.tile.form
    if form.source_bits > form.target_bits:  # Most of the bytes are the source's.
        return _Aim(run=2 * form.target_bits * LINE, span=8 * LINE)
    if not kernel.streaming:
        return _Aim(run=(16 if form.target_bits < 8 else 8) * LINE, span=2 * LINE)
    # After a lead, blocks do not overlap, so short runs cost little.
    run = (4 if form.target_bits < 4 and panel.leads else 8) * LINE
    return _Aim(run, span=(16 if panel.rows_crowd_level_2 else 2) * LINE)


def _granule(panel: Panel, kernel: CopyKernel) -> int:
    """What a flush should not leave partly stored: doing the overlap twice is cheaper."""
    if not kernel.staged or panel.column_count == 1:
        return 1
    skips_edges = kernel.stream_width or panel.leads or panel.element_bits > LINE_BITS // 4
    if kernel.streaming and not skips_edges:
        return LINE_BITS
    return 8 if panel.tile.form.splits_target_bytes else 1


def _line_multiple(tile: int, bits: int) -> int:
    """The least count of `bits` that is whole tiles, and if that is cheap also whole lines."""
    return math.lcm(tile, LINE_BITS // bits if LINE_BITS % bits == 0 else 1)


def _even_block(extent: int, most: int, multiple: int, overlap: int = 0) -> int:
    """A size near `most` that cuts `extent` evenly: all of it, or else a multiple of `multiple`."""
    count = max(1, round(extent / most))
    size = -(-(extent + overlap * (count - 1)) // count)
    return min(extent, -(-size // multiple) * multiple)
