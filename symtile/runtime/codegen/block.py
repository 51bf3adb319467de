"""Finds a block of the work from its number."""

from dataclasses import dataclass

from symtile.jit import LINE_BITS, Int, IntLike
from symtile.runtime.codegen.parameters import Digit, Parameters


@dataclass(frozen=True, slots=True)
class Span:
    start: Int
    size: Int

    @property
    def stop(self) -> Int:
        return self.start + self.size


@dataclass(frozen=True, slots=True)
class Block:
    """A block's extents, the bit addresses that its tables count from, and those tables."""

    batch: Int
    rows: Span
    columns: Span
    source: Int
    target: Int
    row_table: Int
    column_table: Int


def locate(
    p: Parameters[Int], number: Int, source: Int, target: Int, tile_rows: int, tile_columns: int
) -> Block:
    """Block `number` of a copy between two bit addresses."""
    function, words = number.function, len(Digit._fields)
    # The first variable is what is left of the number.
    sums = Digit(*map(function.variable, Digit[IntLike](number, 0, 0, 0, source, target)))
    with function.loop(0, p.digit_count * words, words) as entry:
        extent, *steps = (p.digits.item(entry + word) for word in range(words))
        rest = sums.extent.load()
        sums.extent.store(rest // extent)
        for total, step in zip(sums[1:], steps, strict=True):
            total.store(total.load() + rest % extent * step)
    column, row, item = sums.column.load(), sums.row.load(), sums.item.load()
    source = sums.source.load() + item * p.batch_source_stride
    target = sums.target.load() + item * p.batch_target_stride

    first_row = row - _lag(p.row_lead, target, p.row_step, p.row_advance)
    rows = whole_tiles(first_row, p.row_block, p.rows, tile_rows)
    lag = _lag(p.column_lead, source, p.column_step, p.column_block)
    columns = whole_tiles(column - lag, p.column_block, p.columns, tile_columns)
    source += rows.start // p.row_period * p.row_period_stride
    target += columns.start // p.column_period * p.column_period_stride
    return Block(
        batch=(p.batch - item).at_most(p.batch_block),
        rows=rows,
        columns=columns,
        source=source + columns.start * p.column_step,
        target=target + rows.start * p.row_step,
        row_table=p.row_table + rows.start % p.row_period * 8,
        column_table=p.column_table + columns.start % p.column_period * 8,
    )


def whole_tiles(start: Int, size: Int, extent: Int, tile: int) -> Span:
    """The part of a span that is within `extent`, grown to whole tiles if there is room.

    It grows backwards at the end, so edges need no code of their own: some elements move twice.
    """
    stop, start = (start + size).at_most(extent), start.at_least(0)
    size = (((stop - start).at_least(0) + (tile - 1)) // tile * tile).at_most(extent)
    return Span(start.at_most(extent - size), size)


def _lag(lead: Int, position: Int, step: Int, advance: Int) -> Int:
    """How many steps before `position` the first block starts, so that the next starts a line."""
    steps_to_line = (-position & LINE_BITS - 1) // step.at_least(1)
    return (lead & (steps_to_line > 0)).choose(advance - steps_to_line, 0)
