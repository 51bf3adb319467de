"""Turns a copy into a kernel and the parameters with which that kernel runs it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symtile.dtypes import Array
from symtile.integers import ceil_div
from symtile.jit import LINE, LINE_BITS, address
from symtile.runtime.copy.blocking import BlockShape, choose_blocks, number_blocks
from symtile.runtime.copy.emit import CopyKernel
from symtile.runtime.copy.parameters import CopyParameters
from symtile.runtime.copy.stores import choose_kernel, stream_alignment
from symtile.runtime.copy.view import MatrixView
from symtile.runtime.steps import Copy, Loop, extent_of

_PREFETCH_BYTES = 1 << 13
"""How far ahead to prefetch, at least."""
_CLAIM_BYTES = 1 << 18
"""The least work in a claim. With one claim each, threads keep the same data in their caches."""
_MOST_CLAIMS = 16
"""Claims for each thread: enough to even out those that start late or run slowly."""


@dataclass(frozen=True)
class CopyLaunch:
    """A kernel, and what it needs to run one copy."""

    kernel: CopyKernel
    parameters: Array
    tables: tuple[Array, ...]
    """The memory that the parameters point to."""
    scratch_bytes: int
    """What each thread needs for its write buffer and its transpose buffer."""
    threads: int
    pads: bool
    """Whether the kernel also stores the padding after each run."""


def plan_launch(step: Copy, view: MatrixView, threads: int) -> CopyLaunch:
    """How to run `view`, a view of `step`, on at most `threads`."""
    kernel, micro = choose_kernel(view), view.micro
    blocks = choose_blocks(view, kernel)
    digits = number_blocks(
        view, blocks, bands=1 if kernel.combines_writes and kernel.streaming else threads
    )
    count = math.prod(digit.extent for digit in digits)
    claims_a_thread = min(_MOST_CLAIMS, 1 + view.target_bytes // (threads * _CLAIM_BYTES))

    # A thread's scratch memory is its write buffer, and then its transpose buffer.
    run_bytes = ceil_div(blocks.rows * view.element_bits, 8)
    write_bytes = run_bytes * blocks.strip * blocks.batch
    buffer_offset = (write_bytes // LINE + 2) * LINE if kernel.combines_writes else 0
    buffer_pitch, buffer_bytes = micro.buffer_layout(blocks.rows, blocks.columns)

    tables = _tables(view, blocks)
    tables["digits"] = np.array(digits, np.int64)
    tables["write_table"] = np.arange(blocks.strip if kernel.combines_writes else 0) * run_bytes
    parameters = CopyParameters.pack(
        blocks=count,
        digit_count=len(digits),
        claim=ceil_div(count, threads * claims_a_thread),
        stream_mask=_stream_mask(view, kernel, blocks),
        write_pitch=8 * run_bytes,
        buffer_offset=buffer_offset,
        buffer_pitch=buffer_pitch,
        **_matrix_fields(step, view),
        **_block_fields(view, blocks),
        **{name: address(table) for name, table in tables.items()},
    )
    # Elements that are stored one by one share their bytes with others, wherever they are.
    shares_bytes = micro.is_scalar and micro.form.splits_target_bytes
    return CopyLaunch(
        kernel,
        parameters,
        tuple(tables.values()),
        scratch_bytes=buffer_offset + buffer_bytes,
        threads=1 if shares_bytes else min(threads, count),
        pads=view.zero_rows > 0 or micro.stores_padding,
    )


def _matrix_fields(step: Copy, view: MatrixView) -> dict[str, int]:
    """The parameters that say where the elements are."""
    return {
        "source_offset": step.source_offset,
        "target_offset": step.target_offset,
        "element_bytes": view.element_bits // 8,
        "pair_stride": step.pair_stride // 8,
        "columns": view.column_count,
        "column_step": view.column_step,
        "column_period": extent_of(view.columns[:-1]),
        "column_period_stride": view.columns[-1].target_stride,
        "rows": view.row_count,
        "real_rows": view.row_count - view.zero_rows,
        "row_step": view.rows[0].target_stride,
        "row_period": extent_of(view.rows[:-1]),
        "row_period_stride": view.rows[-1].source_stride,
        "row_phase": any(loop.source_stride % 8 for loop in view.rows),
        "batch": view.batch.extent,
        "batch_source_stride": view.batch.source_stride,
        "batch_target_stride": view.batch.target_stride,
    }


def _block_fields(view: MatrixView, blocks: BlockShape) -> dict[str, int]:
    """The parameters that say how the work is cut, and how far ahead to prefetch."""
    block_bits = max(1, blocks.rows * blocks.columns * blocks.batch * view.element_bits)
    row_bits = min(blocks.columns * view.micro.form.source_bits, 16 * LINE_BITS)
    runs_adjoin = view.runs_adjoin and blocks.rows == view.row_count
    needs_next = view.micro.is_buffered or view.micro.is_streaming
    return {
        "column_block": blocks.columns,
        "peels_columns": blocks.peels_columns,
        "row_block": blocks.rows,
        "row_advance": blocks.row_advance,
        "peels_rows": blocks.peels_rows,
        "batch_block": blocks.batch,
        "strip": blocks.strip,
        "granule": blocks.granule,
        "stretch": view.columns[0].extent if runs_adjoin else 1,
        "run_phase": any(loop.target_stride % LINE_BITS for loop in _within(view, blocks)),
        "lookahead": 1 if needs_next else max(2, 8 * _PREFETCH_BYTES // block_bits),
        "rows_ahead": 4 * _PREFETCH_BYTES // row_bits,
    }


def _tables(view: MatrixView, blocks: BlockShape) -> dict[str, Array]:
    """The tables through which tiles find their rows and runs, by the name of their parameter."""
    form = view.micro.form
    # Tiles may look up rows past the end of a block, to finish a byte or a group of them.
    listed_rows = 1 if view.micro.has_pitch else blocks.rows + view.micro.rows + 7
    rows = _table(view.rows, [loop.source_stride for loop in view.rows], listed_rows)
    columns = _table(view.columns, [loop.target_stride for loop in view.columns], blocks.columns)
    return {
        "row_table": rows // form.source_unit,
        "column_table": columns // form.target_unit,
        "parts": np.array(view.parts, np.int64) // form.source_unit,
        "zeros": np.zeros(blocks.columns * ceil_div(form.source_bits, 8) + 1, np.uint8),
    }


def _stream_mask(view: MatrixView, kernel: CopyKernel, blocks: BlockShape) -> int:
    """The low bits that must be zero for a block to stream, or all bits if none can."""
    alignment = stream_alignment(view, kernel)
    is_aligned = not any(loop.target_stride % alignment for loop in _within(view, blocks))
    return alignment - 1 if is_aligned else -1


def _within(view: MatrixView, blocks: BlockShape) -> tuple[Loop, ...]:
    """The loops that go from one run of a block to another."""
    return (*view.columns, view.batch) if blocks.batch > 1 else view.columns


def _table(loops: Sequence[Loop], strides: Sequence[int], block: int) -> Array:
    """The offsets of one period of `loops` and a block more."""
    offsets = np.zeros(1, np.int64)
    for loop, stride in zip(loops[:-1], strides, strict=False):
        offsets = np.add.outer(np.arange(loop.extent) * stride, offsets).ravel()
    periods = np.arange(2 + block // offsets.size) * strides[-1]
    return np.add.outer(periods, offsets).ravel()[: offsets.size + block]
