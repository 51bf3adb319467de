"""Decides how stores reach memory: through the cache, the write buffer, or straight there.

Streaming stores save reading the target before writing it, which pays once it is too large for the
cache. The processor gathers them in a few open lines, and a line that is sent unfinished is slow.
"""

import math

from symtile.jit import LINE_BITS
from symtile.runtime.copy.emit import CopyKernel
from symtile.runtime.copy.micro.network import LANE
from symtile.runtime.copy.view import MatrixView

_OPEN_LINES = 4
"""How many unfinished lines a processor can be trusted to hold."""


def choose_kernel(view: MatrixView) -> CopyKernel:
    """The kernel for a view: its micro-kernel, with prefetching and a way to store."""
    micro, form, vector = view.micro, view.micro.form, view.machine.cpu.vector
    prefetch = view.is_large
    if micro.is_scalar and (form.is_packed or not view.is_contiguous):
        return CopyKernel(micro, vector, prefetch, along_runs=True)
    if micro.is_streaming:
        return CopyKernel(micro, vector, prefetch, streaming=True)
    if micro.is_buffered:
        # Filling the buffer prefetches far enough for a source that is in the last cache.
        source_bytes = view.target_bytes * form.source_bits // form.target_bits
        prefetch = source_bytes >= 2 * view.machine.last_cache // 3 and not view.rows_crowd_level_2
    width = _stream_width(view, vector)
    is_short = view.is_scattered or (not width and view.stretch_bits < 6 * LINE_BITS)
    if is_short or not view.is_large:
        return CopyKernel(micro, vector, prefetch, micro.follows_runs)
    # Going along runs comes back to each source line later, when conflicts have evicted it.
    along_runs = micro.follows_runs or view.row_conflicts < 16
    return CopyKernel(micro, vector, prefetch, along_runs, streaming=True, stream_width=width)


def stream_alignment(view: MatrixView, kernel: CopyKernel) -> int:
    """The bits to which runs must be aligned for tiles to stream from registers."""
    carries_on = _is_sequential(view) or (kernel.along_runs and _has_few_runs(view))
    return 8 * kernel.stream_width if carries_on and kernel.stream_width else LINE_BITS


def _is_sequential(view: MatrixView) -> bool:
    """Whether tiles store long stretches of the target from start to end."""
    is_one_run = view.column_count == 1
    return is_one_run or (view.row_count == view.micro.rows and view.runs_adjoin)


def _has_few_runs(view: MatrixView) -> bool:
    """Whether each line that a tile leaves unfinished can stay open until the next finishes it."""
    return view.micro.columns <= _OPEN_LINES


def _stream_width(view: MatrixView, vector: int) -> int:
    """The bytes of each store if tiles can stream from registers, and otherwise 0."""
    micro = view.micro
    # A last tile that moves back would store its lines twice.
    is_wasteful = view.row_count % micro.rows and view.row_count < 8 * micro.rows
    if not micro.can_stream(view.element_bits) or is_wasteful:
        return 0
    phase = math.gcd(8 * LANE, *(loop.target_stride for loop in view.columns)) // 8
    if _is_sequential(view) or micro.columns == 1:
        return LANE if phase == LANE else 0
    if view.runs_compete:
        return 0
    if _has_few_runs(view) and (micro.is_scalar or not view.peels_rows):
        return phase if phase >= 8 else 0
    fills_lines = micro.rows * view.element_bits % LINE_BITS == 0
    return vector if fills_lines and view.runs_in_phase else 0
