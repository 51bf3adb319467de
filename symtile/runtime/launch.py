"""Turns a copy into a kernel and the parameters with which that kernel runs it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symtile.dtypes import Array
from symtile.jit import LINE, LINE_BITS, address
from symtile.runtime.blocking import Blocks, choose_blocks
from symtile.runtime.codegen.buffered import Buffered
from symtile.runtime.codegen.kernel import CopyKernel
from symtile.runtime.codegen.move import Move
from symtile.runtime.codegen.parameters import Parameters
from symtile.runtime.codegen.shuffle import Shuffle
from symtile.runtime.nest import extent_of
from symtile.runtime.numbering import number_blocks
from symtile.runtime.panel import Panel
from symtile.runtime.steps import Copy, Loop
from symtile.runtime.stores import choose_kernel, stream_alignment

_PREFETCH_BYTES = 1 << 13
"""How far ahead to prefetch, at least."""
_CLAIM_BYTES = 1 << 18
"""The least work in a claim. With one claim each, threads keep the same data in their caches."""
_MOST_CLAIMS = 16
"""Claims for each thread: enough to even out those that start late or run slowly."""


@dataclass(frozen=True)
class Launch:
    """A kernel, and what it needs to run one copy."""

    kernel: CopyKernel
    parameters: Array
    tables: tuple[Array, ...]
    """The memory that the parameters point to."""
    scratch_bytes: int
    """What each thread needs for its stage and its buffer."""
    threads: int
    pads: bool
    """Whether the kernel also stores the padding after each run."""


@dataclass(frozen=True)
class _Scratch:
    """The layout of a thread's stage, and of its buffer after that."""

    stage_pitch: int
    buffer_offset: int
    buffer_pitch: int
    size: int


def plan_launch(step: Copy, panel: Panel, vector: int, threads: int) -> Launch:
    """How to run `panel`, a view of `step`, on at most `threads`."""
    kernel = choose_kernel(panel, vector)
    blocks = choose_blocks(panel, kernel)
    scratch = _lay_out_scratch(panel, kernel, blocks)
    tile, form, batch = panel.tile, panel.tile.form, panel.batch
    digits = number_blocks(panel, blocks, bands=1 if kernel.streaming else threads)
    count = math.prod(digit.extent for digit in digits)
    claims_a_thread = min(_MOST_CLAIMS, 1 + panel.target_bytes // (threads * _CLAIM_BYTES))

    row_strides = [loop.source_stride for loop in panel.rows]
    column_strides = [loop.target_stride for loop in panel.columns]
    listed_rows = 1 if panel.has_pitch else blocks.rows + 7  # A buffer finishes a run's last byte.
    row_table = _table(panel.rows, row_strides, listed_rows) // form.source_unit
    column_table = _table(panel.columns, column_strides, blocks.columns) // form.target_unit
    digit_table = np.array(digits, np.int64)
    parts = np.array(panel.parts, np.int64) // form.source_unit
    stage_table = np.arange(blocks.strip * kernel.staged) * (scratch.stage_pitch // 8)
    zeros = np.zeros(blocks.columns * form.slot + 1, np.uint8)
    runs_adjoin = panel.runs_adjoin and blocks.rows == panel.row_count
    parameters = Parameters(
        blocks=count,
        digit_count=len(digits),
        digits=address(digit_table),
        claim=-(-count // (threads * claims_a_thread)),
        lookahead=_lookahead(panel, blocks),
        source_offset=step.source_offset,
        target_offset=step.target_offset,
        columns=panel.column_count,
        column_block=blocks.columns,
        column_step=panel.column_step,
        column_period=extent_of(panel.columns[:-1]),
        column_period_stride=column_strides[-1],
        column_table=address(column_table),
        rows=panel.row_count,
        row_block=blocks.rows,
        row_advance=blocks.row_advance,
        row_step=panel.rows[0].target_stride,
        row_period=extent_of(panel.rows[:-1]),
        row_period_stride=row_strides[-1],
        row_table=address(row_table),
        batch=batch.extent,
        batch_block=blocks.batch,
        batch_source_stride=batch.source_stride,
        batch_target_stride=batch.target_stride,
        parts=address(parts),
        element_bytes=panel.element_bits // 8,
        pair_stride=step.pair_stride // 8,
        column_lead=blocks.column_lead,
        row_lead=blocks.row_lead,
        stream_mask=_stream_mask(panel, kernel, blocks),
        run_phase=any(loop.target_stride % LINE_BITS for loop in _within(panel, blocks)),
        strip=blocks.strip,
        stage_pitch=scratch.stage_pitch,
        stage_table=address(stage_table),
        stretch=panel.columns[0].extent if runs_adjoin else 1,
        granule=blocks.granule,
        buffer_offset=scratch.buffer_offset,
        buffer_pitch=scratch.buffer_pitch,
        real_rows=panel.row_count - panel.zero_rows,
        zeros=address(zeros),
        row_phase=any(stride % 8 for stride in row_strides),
        rows_ahead=4 * _PREFETCH_BYTES // min(blocks.columns * form.source_bits, 16 * LINE_BITS),
    )
    # Elements that are stored one by one share their bytes with others, wherever they are.
    shares_bytes = isinstance(tile, Move) and form.splits_target_bytes
    return Launch(
        kernel,
        np.array(parameters, np.int64),
        (row_table, column_table, digit_table, parts, stage_table, zeros),
        scratch.size,
        pads=panel.zero_rows > 0 or (isinstance(tile, Shuffle) and bool(tile.fill)),
        threads=1 if shares_bytes else min(threads, count),
    )


def _lookahead(panel: Panel, blocks: Blocks) -> int:
    if isinstance(panel.tile, Buffered):
        return 1
    bits = blocks.rows * blocks.columns * blocks.batch * panel.element_bits
    return max(2, 8 * _PREFETCH_BYTES // max(bits, 1))


def _stream_mask(panel: Panel, kernel: CopyKernel, blocks: Blocks) -> int:
    alignment = stream_alignment(panel, kernel)
    is_aligned = not any(loop.target_stride % alignment for loop in _within(panel, blocks))
    return alignment - 1 if is_aligned else -1


def _within(panel: Panel, blocks: Blocks) -> tuple[Loop, ...]:
    """The loops that lead from one run of a block to another."""
    return (*panel.columns, panel.batch) if blocks.batch > 1 else panel.columns


def _lay_out_scratch(panel: Panel, kernel: CopyKernel, blocks: Blocks) -> _Scratch:
    tile, pitch = panel.tile, -(-blocks.rows * panel.element_bits // 8)
    stage = (pitch * blocks.strip * blocks.batch // LINE + 2) * LINE if kernel.staged else 0
    if not isinstance(tile, Buffered):
        return _Scratch(8 * pitch, stage, 0, stage)
    # Planes are an odd number of lines apart, so that they do not compete for the cache.
    entries = -(-blocks.rows // tile.rows) * tile.entries
    plane = (-(-entries * tile.width // LINE) | 1) * LINE
    planes = blocks.columns * tile.form.source_bits // (8 * tile.width) * tile.depth
    return _Scratch(8 * pitch, stage, plane, stage + planes * plane)


def _table(loops: Sequence[Loop], strides: Sequence[int], block: int) -> Array:
    """The offsets of one period of `loops` and a block more."""
    offsets = np.zeros(1, np.int64)
    for loop, stride in zip(loops[:-1], strides, strict=False):
        offsets = np.add.outer(np.arange(loop.extent) * stride, offsets).ravel()
    periods = np.arange(2 + block // offsets.size) * strides[-1]
    return np.add.outer(periods, offsets).ravel()[: offsets.size + block]
