"""Puts a panel's blocks in order. Each thread starts on its own stretch of their numbers."""

from symtile.runtime.blocking import Blocks
from symtile.runtime.codegen.parameters import Digit
from symtile.runtime.panel import Panel


def number_blocks(panel: Panel, blocks: Blocks, bands: int) -> list[Digit[int]]:
    """The digits of a block's number, fastest first.

    Those that move a block least are fastest, so that lines which it has only begun are finished
    while they are in the cache.
    With several `bands`, the slowest digit is instead the one that goes furthest in the target.
    Threads then store far apart, and do not take the lines at the ends of runs from each other.
    """
    batch, still = panel.batch, Digit(1, 0, 0, 0, 0, 0)
    columns = -(-panel.column_count // blocks.columns) + blocks.column_lead
    rows = -(-(panel.row_count - blocks.overlap) // blocks.row_advance) + blocks.row_lead
    digits = [
        still._replace(extent=columns, column=blocks.columns),
        still._replace(extent=rows, row=blocks.row_advance),
        still._replace(extent=-(-batch.extent // blocks.batch), item=blocks.batch),
        *(Digit(x.extent, 0, 0, 0, x.source_stride, x.target_stride) for x in panel.outer),
    ]
    digits = [digit for digit in digits if digit.extent > 1]
    digits.sort(key=lambda digit: _least_move(panel, blocks, digit))
    if bands == 1 or len(digits) < 2:
        return digits
    furthest = max(digits, key=lambda digit: _target_stride(panel, digit))
    place = digits.index(furthest)
    if furthest.column:
        width = -(-furthest.extent // bands)
        digits[place] = furthest._replace(extent=width)
        return [*digits, still._replace(extent=-(-columns // width), column=width * blocks.columns)]
    return [*digits[:place], *digits[place + 1 :], furthest]


def _least_move(panel: Panel, blocks: Blocks, digit: Digit[int]) -> int:
    """How far one step of the digit moves a block, on the side where that is less."""
    down = blocks.rows * panel.rows[0].target_stride
    if digit.row:
        return down
    if digit.column:  # Where both are long, it is better to follow the source.
        return min(blocks.columns * abs(panel.column_step), down)
    if digit.item:
        return digit.item * min(abs(panel.batch.source_stride), panel.batch.target_stride)
    return min(abs(digit.source), digit.target)


def _target_stride(panel: Panel, digit: Digit[int]) -> int:
    """That of the outermost loop which the digit cuts."""
    if digit.column:
        return panel.columns[-1].target_stride
    if digit.row:
        return panel.rows[-1].target_stride
    return panel.batch.target_stride if digit.item else digit.target
