"""Chooses the register tile for a copy, and with it the role of each loop."""

from collections.abc import Iterable
from dataclasses import replace

from symtile.jit import LINE_BITS
from symtile.runtime.codegen.access import Form
from symtile.runtime.codegen.buffered import Buffered
from symtile.runtime.codegen.move import Move
from symtile.runtime.codegen.shuffle import Shuffle
from symtile.runtime.costs import cost_of
from symtile.runtime.nest import Padding, extent_of
from symtile.runtime.offers import Offers
from symtile.runtime.panel import ONCE, Panel, grow
from symtile.runtime.steps import Conversion, Copy, Loop, source_bits, target_bits
from symtile.runtime.trading import trading_offers

_SMALL_BYTES = 1 << 17
_CLEARLY_LESS = 0.8
"""Estimates of cost are rough, and know little of memory."""


def choose_panel(step: Copy, vector: int) -> Panel:
    """The fastest view of a normalised copy, for vectors of `vector` bytes."""
    loops, is_ef57 = list(reversed(step.loops)), step.conversion is Conversion.EF57
    form = Form(64, 64, ef57=True) if is_ef57 else Form(source_bits(step), target_bits(step))
    if is_ef57 and step.pair_stride != 32:
        # Once loaded and converted, the source is float32 with one more axis.
        halves = sorted([*loops, Loop(2, 32, step.pair_stride)], key=lambda x: x.target_stride)
        offers = Offers(Form(32, 32, ef57=True), halves, vector)
        return _best(offers) or replace(_moves(form, loops, vector), element_bits=0)
    panel = _best(Offers(form, loops, vector)) or _moves(form, loops, vector)
    if form.source_bits == form.target_bits < 8 and not isinstance(panel.tile, Buffered):
        panel = _best(trading_offers(step, vector)) or panel
    return _shifted_if_needed(step, panel)


def choose_padded_panel(step: Copy, padding: Padding, vector: int) -> Panel | None:
    """A view whose tile also stores `padding`, if there is one."""
    loops, form = list(reversed(step.loops)), Form(source_bits(step), target_bits(step))
    stride = loops.pop(0).source_stride if padding.kept > 1 else 0
    run = Loop(padding.kept + padding.added, stride, form.target_bits)
    offers = Offers(form, [run, *loops], vector, padding)
    panel = _best(panel for panel in offers if run in panel.cell or panel.zero_rows)
    return panel and _shifted_if_needed(step, panel)


def _best(offers: Iterable[Panel]) -> Panel | None:
    """The first offer, unless its matrix is narrow and another is clearly less work."""
    panels = iter(offers)
    first = next(panels, None)
    if first is None or not isinstance(first.tile, Shuffle):
        return first
    # Square tiles share their kernels, which matters more than their waste in a small copy.
    is_small_square = not (first.has_pitch or first.cell) and first.target_bytes < _SMALL_BYTES
    if is_small_square or first.is_wide:
        return first
    best, least = first, cost_of(first, first.tile) * _CLEARLY_LESS
    for panel in panels:
        if isinstance(panel.tile, Shuffle) and (cost := cost_of(panel, panel.tile)) < least:
            best, least = panel, cost
    return best


def _moves(form: Form, loops: list[Loop], vector: int) -> Panel:
    """The view that suits any copy."""
    size = form.target_bits
    row = loops[0] if loops else Loop(1, 0, size)
    column, *rest = sorted(loops[1:], key=lambda loop: abs(loop.source_stride)) or [ONCE]
    rows, columns, others = grow(row, column, rest)
    if size > LINE_BITS:
        tile = Move(Form(8, 8), 1, 1, vector, any_size=True)
    else:
        height = 4 if extent_of(rows) >= 4 and size <= LINE_BITS // 2 else 1
        width = 4 if extent_of(columns) >= 4 and size <= LINE_BITS // 4 else 1
        tile = Move(form, height, width, vector)
    return Panel(tile, rows, columns, others, size, column.source_stride)


def _shifted_if_needed(step: Copy, panel: Panel) -> Panel:
    form = panel.tile.form
    if not form.is_packed:
        return panel
    is_move = isinstance(panel.tile, Move)
    form = replace(
        form,
        splits_source_bytes=form.source_bits < 8 and (is_move or _splits_source(step, panel)),
        splits_target_bytes=form.target_bits < 8 and (is_move or _splits_target(step, panel)),
    )
    return replace(panel, tile=replace(panel.tile, form=form))


def _splits_source(step: Copy, panel: Panel) -> bool:
    """Whether a tile may start within a byte, if only when it moves back from an edge."""
    starts = [step.source_offset, *panel.parts, *(loop.source_stride for loop in panel.others)]
    starts += [panel.column_step * count for count in (panel.column_count, panel.tile.columns)]
    if panel.has_pitch:
        starts.append(panel.row_count * panel.rows[0].source_stride)
    else:
        starts += [loop.source_stride for loop in panel.rows]
    return any(start % 8 for start in starts)


def _splits_target(step: Copy, panel: Panel) -> bool:
    strides = [loop.target_stride for loop in panel.others + panel.columns]
    return any(start % 8 for start in (step.target_offset, panel.run_bits, *strides))
