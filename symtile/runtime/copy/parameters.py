"""The parameters of a copy kernel, and how it finds a block of the work from them."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from symtile.jit import LINE_BITS, IntLike, IrValue, Struct

T = TypeVar("T")


class BlockDigit(NamedTuple, Generic[T]):
    """One digit of a block's number, and how far each of its steps moves the block."""

    extent: T
    column: T
    row: T
    item: T
    source: T
    target: T


class CopyParameters(Struct):
    """What a copy kernel reads at run time, so that one kernel serves every shape.

    The work is cut into blocks of `batch_block` matrices of `row_block` by `column_block`.
    Distances count bits, except in tables, which count the unit of the kernel's positions.

    Rows and columns may each stand for several loops. Their tables hold one period of the
    offsets, and a block more: row `i` lies `i // period * period_stride + table[i % period]`
    into the source, and a column likewise into the target.
    """

    blocks: IrValue
    digit_count: IrValue
    digits: IrValue
    """A table of the `BlockDigit`s of a block's number, fastest first."""
    claim: IrValue
    """How many blocks a thread takes at a time."""
    lookahead: IrValue
    """How many blocks ahead to prefetch."""
    source_offset: IrValue
    target_offset: IrValue

    columns: IrValue
    column_block: IrValue
    column_step: IrValue
    """The distance between columns in the source."""
    column_period: IrValue
    column_period_stride: IrValue
    column_table: IrValue

    rows: IrValue
    row_block: IrValue
    row_advance: IrValue
    """The rows from one block to the next: fewer than `row_block` if blocks overlap."""
    row_step: IrValue
    """The distance between rows in the target."""
    row_period: IrValue
    row_period_stride: IrValue
    row_table: IrValue

    batch: IrValue
    batch_block: IrValue
    batch_source_stride: IrValue
    batch_target_stride: IrValue

    parts: IrValue
    """A table of where the parts of a row start."""
    element_bytes: IrValue
    pair_stride: IrValue

    peels_columns: IrValue
    """1 to start with a narrow block, so that the others start on a line of the source."""
    peels_rows: IrValue
    """1 to start with a short block, so that the others start on a line of the target."""
    stream_mask: IrValue
    """A block streams from registers if its position and length have none of these bits."""
    run_phase: IrValue
    """0 if all runs of a block start at the same place in a line."""
    strip: IrValue
    """How many of a block's columns go through the write buffer at a time."""
    write_pitch: IrValue
    write_table: IrValue
    """Where each column of a strip goes in the write buffer: multiples of `write_pitch`."""
    stretch: IrValue
    """How many columns in a row have runs that adjoin."""
    granule: IrValue
    """Where blocks overlap, each stores only whole, aligned granules of this many bits."""

    buffer_offset: IrValue
    """The bytes from the write buffer to the transpose buffer."""
    buffer_pitch: IrValue
    real_rows: IrValue
    """The rows that are in the source. The transpose buffer takes any others from `zeros`."""
    zeros: IrValue
    row_phase: IrValue
    """0 if all rows start at the same place in a byte."""
    rows_ahead: IrValue
    """How many rows ahead to prefetch while filling the transpose buffer."""


@dataclass(frozen=True, slots=True)
class BlockRange:
    start: IrValue
    size: IrValue

    @property
    def stop(self) -> IrValue:
        return self.start + self.size


@dataclass(frozen=True, slots=True)
class CopyBlock:
    """A block's extents, the bit addresses that its tables count from, and those tables."""

    batch: IrValue
    rows: BlockRange
    columns: BlockRange
    source: IrValue
    target: IrValue
    row_table: IrValue
    column_table: IrValue

    def row(self, number: IrValue, unit: int) -> IrValue:
        """The position of a row, in steps of `unit` bits."""
        return self.source // unit + self.row_table.item(number)

    def row_or_zeros(self, p: CopyParameters, number: IrValue, unit: int) -> IrValue:
        """The same, or the position of zeros if the row is not in the source."""
        is_real = number < p.real_rows - self.rows.start
        return is_real.choose(self.row(number, unit), p.zeros * (8 // unit))

    def granule(self, p: CopyParameters) -> IrValue:
        """The bits to which the boundaries between blocks are aligned in the target.

        Peeling puts them on lines, unless the target's address is no multiple of an element.
        """
        is_peeled = p.peels_rows & (self.target & (p.row_step - 1)).equals(0)
        return is_peeled.choose(LINE_BITS, p.granule)

    def edges(self, p: CopyParameters) -> tuple[IrValue, IrValue]:
        """Whether the block may store part of a line at the start of a run, and at the end."""
        keeps_edges = self.granule(p) < LINE_BITS
        head, tail = self.target, self.target + self.rows.size * p.row_step
        return (
            (keeps_edges | self.rows.start.equals(0)) & ((head | p.run_phase) % LINE_BITS > 0),
            (keeps_edges | self.rows.stop.equals(p.rows)) & ((tail | p.run_phase) % LINE_BITS > 0),
        )


def locate(
    p: CopyParameters,
    number: IrValue,
    source: IrValue,
    target: IrValue,
    tile_rows: int,
    tile_columns: int,
) -> CopyBlock:
    """Block `number` of a copy between two bit addresses."""
    function, words = number.function, len(BlockDigit._fields)
    # Each digit adds its steps to these sums. `extent` holds what is left of the number.
    sums = BlockDigit(*map(function.variable, BlockDigit[IntLike](number, 0, 0, 0, source, target)))
    with function.loop(0, p.digit_count * words, words) as entry:
        extent, *steps = (p.digits.item(entry + word) for word in range(words))
        rest = sums.extent.load()
        sums.extent.store(rest // extent)
        for total, step in zip(sums[1:], steps, strict=True):
            total.store(total.load() + rest % extent * step)
    column, row, item = sums.column.load(), sums.row.load(), sums.item.load()
    source = sums.source.load() + item * p.batch_source_stride
    target = sums.target.load() + item * p.batch_target_stride

    first_row = row - _lag(p.peels_rows, target, p.row_step, p.row_advance)
    rows = whole_tiles(first_row, p.row_block, p.rows, tile_rows)
    lag = _lag(p.peels_columns, source, p.column_step, p.column_block)
    columns = whole_tiles(column - lag, p.column_block, p.columns, tile_columns)
    source += rows.start // p.row_period * p.row_period_stride
    target += columns.start // p.column_period * p.column_period_stride
    return CopyBlock(
        batch=(p.batch - item).at_most(p.batch_block),
        rows=rows,
        columns=columns,
        source=source + columns.start * p.column_step,
        target=target + rows.start * p.row_step,
        row_table=p.row_table + rows.start % p.row_period * 8,
        column_table=p.column_table + columns.start % p.column_period * 8,
    )


def whole_tiles(start: IrValue, size: IrValue, extent: IrValue, tile: int) -> BlockRange:
    """The part of a span that is within `extent`, grown to whole tiles if there is room.

    It grows backwards at the end, so edges need no code of their own: some elements move twice.
    """
    stop, start = (start + size).at_most(extent), start.at_least(0)
    size = (((stop - start).at_least(0) + (tile - 1)) // tile * tile).at_most(extent)
    return BlockRange(start.at_most(extent - size), size)


def _lag(peels: IrValue, position: IrValue, step: IrValue, advance: IrValue) -> IrValue:
    """How far the blocks move back, so that the first is short and the next starts a line."""
    steps_to_line = (-position & (LINE_BITS - 1)) // step.at_least(1)
    return (peels & (steps_to_line > 0)).choose(advance - steps_to_line, 0)
