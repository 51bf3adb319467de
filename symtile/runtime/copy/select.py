"""Chooses the micro-kernel for a copy, and with it the role of each loop."""

from collections.abc import Iterable
from dataclasses import replace

from symtile.integers import ceil_div
from symtile.jit import LINE_BITS, Machine
from symtile.runtime.copy.candidates import Candidates, bit_field_candidates
from symtile.runtime.copy.costs import Work, cost_of
from symtile.runtime.copy.micro.base import ElementForm
from symtile.runtime.copy.micro.scalar import ScalarMove
from symtile.runtime.copy.view import ONCE, MatrixView, grow
from symtile.runtime.steps import (
    Cast,
    Conversion,
    Copy,
    Loop,
    RunPadding,
    extent_of,
    source_bits,
    target_bits,
)

_SMALL_BYTES = 1 << 17
_CLEARLY_LESS = 0.8
"""Estimates of cost are rough, and know little of memory."""


def choose_view(step: Copy, machine: Machine) -> MatrixView:
    """The fastest view of a normalised copy."""
    loops, is_ef57 = list(reversed(step.loops)), step.conversion is Conversion.EF57
    form = _form(step, machine)
    if is_ef57 and step.pair_stride != 32:
        # Once loaded and converted, the source is float32 with one more axis.
        halves = sorted([*loops, Loop(2, 32, step.pair_stride)], key=lambda x: x.target_stride)
        candidates = Candidates(ElementForm(32, 32, ef57=True), halves, machine)
        return _best(candidates) or replace(_scalar_view(form, loops, machine), element_bits=0)
    view = _best(Candidates(form, loops, machine)) or _scalar_view(form, loops, machine)
    moves_bytes = view.is_wide and (view.micro.is_buffered or view.micro.is_streaming)
    if form.source_bits == form.target_bits in (1, 2, 4) and not moves_bytes:
        view = _best(bit_field_candidates(step, machine)) or view
    return _with_split_bytes(step, view)


def choose_padded_view(step: Copy, padding: RunPadding, machine: Machine) -> MatrixView | None:
    """A view whose tile also stores `padding`, if there is one."""
    loops, form = list(reversed(step.loops)), _form(step, machine)
    stride = loops.pop(0).source_stride if padding.kept > 1 else 0
    run = Loop(padding.kept + padding.added, stride, form.target_bits)
    candidates = Candidates(form, [run, *loops], machine, padding)
    view = _best(view for view in candidates if run in view.cell or view.zero_rows)
    return view and _with_split_bytes(step, view)


def _form(step: Copy, machine: Machine) -> ElementForm:
    if step.conversion is Conversion.EF57:
        return ElementForm(64, 64, ef57=True)
    form = ElementForm(source_bits(step), target_bits(step))
    if not isinstance(step.conversion, Cast):
        return form
    has_float16 = machine.cpu.has("f16c") or machine.cpu.is_aarch64
    return replace(form, cast=step.conversion, has_float16=has_float16)


def _best(candidates: Iterable[MatrixView]) -> MatrixView | None:
    """The first candidate, unless its matrix is narrow and another is clearly less work."""
    views = iter(candidates)
    first = next(views, None)
    if first is None:
        return None
    # Square tiles share their kernels, which matters more than their waste in a small copy.
    is_small_square = (
        not (first.micro.has_pitch or first.cell) and first.target_bytes < _SMALL_BYTES
    )
    if is_small_square or first.is_wide or (first_cost := _cost(first)) is None:
        return first
    best, least = first, first_cost * _CLEARLY_LESS
    for view in views:
        if (cost := _cost(view)) is not None and cost < least:
            best, least = view, cost
    return best


def matrix_work(view: MatrixView) -> Work | None:
    """The work of one matrix. Tiles that move back at an edge count in full."""
    micro, tile = view.micro, view.micro.work(view.machine.cpu.registers)
    tiles = ceil_div(view.row_count, micro.rows) * ceil_div(view.column_count, micro.columns)
    return tile and Work(*(tiles * count for count in tile))._replace(matrices=1)


def _cost(view: MatrixView) -> float | None:
    """The cost of each bit."""
    if (work := matrix_work(view)) is None:
        return None
    cost = cost_of(work, view.machine.cpu)
    if view.is_large and view.is_scattered:  # Stores that cannot stream take about twice as long.
        cost *= 2
    return cost / (view.run_bits * view.column_count)


def _scalar_view(form: ElementForm, loops: list[Loop], machine: Machine) -> MatrixView:
    """The view that suits any copy."""
    size, vector = form.target_bits, machine.cpu.vector
    row = loops[0] if loops else Loop(1, 0, size)
    column, *rest = sorted(loops[1:], key=lambda loop: abs(loop.source_stride)) or [ONCE]
    rows, columns, others = grow(row, column, rest)
    if size > LINE_BITS:
        micro = ScalarMove(ElementForm(8, 8), (1, 1), vector, any_size=True)
    else:
        height = 4 if extent_of(rows) >= 4 and size <= LINE_BITS // 2 else 1
        width = 4 if extent_of(columns) >= 4 and size <= LINE_BITS // 4 else 1
        micro = ScalarMove(form, (height, width), vector)
    return MatrixView(machine, micro, rows, columns, others, size, column.source_stride)


def _with_split_bytes(step: Copy, view: MatrixView) -> MatrixView:
    """The view, with its form saying on which sides a tile may start within a byte."""
    form = view.micro.form
    if not form.is_packed:
        return view
    is_scalar = view.micro.is_scalar
    form = replace(
        form,
        splits_source_bytes=form.source_bits < 8 and (is_scalar or _splits_source(step, view)),
        splits_target_bytes=form.target_bits < 8 and (is_scalar or _splits_target(step, view)),
    )
    return replace(view, micro=replace(view.micro, form=form))


def _splits_source(step: Copy, view: MatrixView) -> bool:
    """Whether a tile may start within a byte, if only when it moves back from an edge."""
    starts = [step.source_offset, *view.parts, *(loop.source_stride for loop in view.others)]
    starts += [view.column_step * count for count in (view.column_count, view.micro.columns)]
    if view.micro.has_pitch:
        starts.append(view.row_count * view.rows[0].source_stride)
    else:
        starts += [loop.source_stride for loop in view.rows]
    return any(start % 8 for start in starts)


def _splits_target(step: Copy, view: MatrixView) -> bool:
    strides = [loop.target_stride for loop in view.others + view.columns]
    return any(start % 8 for start in (step.target_offset, view.run_bits, *strides))
