"""Transposes packed elements with a short side as bytes, which is several times less work.

As many rows as a byte has elements, by as many columns, are a few bytes on either side. If those
bytes trade fields, what is left is a copy of bytes in which they are one more loop.
"""

from collections.abc import Iterator
from dataclasses import replace

from symtile.runtime.codegen.access import Form
from symtile.runtime.codegen.shuffle import Shuffle
from symtile.runtime.nest import extent_of
from symtile.runtime.offers import Offers
from symtile.runtime.panel import Panel
from symtile.runtime.steps import Copy, Loop


def trading_offers(step: Copy, vector: int) -> Iterator[Panel]:
    """Panels of bytes whose tile holds the bytes that trade at one place in different vectors."""
    bits, fields = step.bits, 8 // step.bits
    row = next((loop for loop in step.loops if loop.target_stride == bits), None)
    column = next((loop for loop in step.loops if loop.source_stride == bits), None)
    if (
        row is None
        or column is None
        or row is column
        or row.extent % fields
        or column.extent % fields
    ):
        return
    trade = Loop(fields, row.source_stride, column.target_stride)
    loops = [
        trade,
        Loop(row.extent // fields, fields * row.source_stride, 8),
        Loop(column.extent // fields, 8, fields * column.target_stride),
        *(loop for loop in step.loops if loop is not row and loop is not column),
    ]
    strides = [stride for loop in loops for stride in (loop.source_stride, loop.target_stride)]
    if any(start % 8 for start in (step.source_offset, step.target_offset, *strides)):
        return
    loops = sorted((loop for loop in loops if loop.extent > 1), key=lambda x: x.target_stride)
    for panel in Offers(Form(8, 8), loops, vector):
        if isinstance(panel.tile, Shuffle) and panel.has_pitch and _can_trade(panel, trade):
            yield replace(panel, tile=replace(panel.tile, field_bits=bits))


def _can_trade(panel: Panel, trade: Loop) -> bool:
    """Whether the trade is the outermost loop over the tile's loads, or else over its stores."""
    if panel.column_count == 1:
        return panel.cell[-1:] == (trade,) and len(panel.parts) == extent_of(panel.cell)
    return not panel.cell and panel.columns[-1] == trade
