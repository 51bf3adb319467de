"""Decides how a panel's stores reach memory: through the cache, the stage, or straight there.

Streaming stores save reading the target before writing it, which pays once it is too large for the
cache. The processor gathers them in a few open lines, and a line that is sent unfinished is slow.
"""

import math

from symtile.jit import LINE_BITS, cache_bytes
from symtile.runtime.codegen.buffered import Buffered
from symtile.runtime.codegen.kernel import CopyKernel
from symtile.runtime.codegen.move import Move
from symtile.runtime.codegen.network import LANE
from symtile.runtime.codegen.shuffle import Shuffle
from symtile.runtime.panel import Panel

_LARGEST_SHARE = 64 << 20
"""A larger last cache is shared by so many cores that one copy cannot count on it."""
_OPEN_LINES = 4
"""How many unfinished lines a processor can be trusted to hold."""


def choose_kernel(panel: Panel, vector: int) -> CopyKernel:
    """The kernel for `panel`, with vectors of `vector` bytes."""
    tile, form = panel.tile, panel.tile.form
    prefetch = is_large(panel)
    if isinstance(tile, Move) and (form.is_packed or not panel.is_contiguous):
        return CopyKernel(tile, vector, prefetch, along_runs=True)
    if isinstance(tile, Buffered):
        # Filling the buffer prefetches far enough for a source that is in the last cache.
        source_bytes = panel.target_bytes * form.source_bits // form.target_bits
        prefetch = source_bytes >= 2 * _last_cache() // 3 and not panel.rows_crowd_level_2
    width = _stream_width(panel, vector)
    along_runs = not isinstance(tile, Shuffle) or panel.has_pitch
    is_short = is_scattered(panel) or (not width and _stretch(panel) < 6 * LINE_BITS)
    if is_short or not is_large(panel):
        return CopyKernel(tile, vector, prefetch, along_runs, staged=form.splits_target_bytes)
    return CopyKernel(
        tile,
        vector,
        prefetch,
        # Going along runs comes back to each source line later, when rivals have evicted it.
        along_runs=along_runs or panel.rivals_of_a_row < 16,
        staged=True,
        streaming=True,
        stream_width=width,
    )


def is_large(panel: Panel) -> bool:
    """Whether the source and the target are too large to stay in the cache together."""
    return panel.target_bytes >= _last_cache() // 3


def is_scattered(panel: Panel) -> bool:
    """Whether the target is written in pieces too short for any kernel to stream."""
    return _stretch(panel) < 4 * LINE_BITS


def _last_cache() -> int:
    return min(cache_bytes(3), _LARGEST_SHARE)


def stream_alignment(panel: Panel, kernel: CopyKernel) -> int:
    """The bits to which runs must be aligned for tiles to stream from registers."""
    carries_on = _is_sequential(panel) or (kernel.along_runs and _has_few_runs(panel))
    return 8 * kernel.stream_width if carries_on and kernel.stream_width else LINE_BITS


def _is_sequential(panel: Panel) -> bool:
    """Whether tiles store long stretches of the target from start to end."""
    is_one_run = panel.column_count == 1
    return is_one_run or (panel.row_count == panel.tile.rows and panel.runs_adjoin)


def _has_few_runs(panel: Panel) -> bool:
    """Whether each line that a tile leaves unfinished can stay open until the next finishes it."""
    return panel.tile.columns <= _OPEN_LINES


def _stretch(panel: Panel) -> int:
    """The bits of the target that consecutive runs fill without a gap."""
    stretch = panel.run_bits
    for loop in (*panel.columns, panel.batch):
        if loop.extent > 1 and loop.target_stride != stretch:
            break
        stretch *= loop.extent
    return stretch


def _stream_width(panel: Panel, vector: int) -> int:
    """The bytes of each store if tiles can stream from registers, and otherwise 0."""
    tile, form = panel.tile, panel.tile.form
    if isinstance(tile, Move):
        stores_lanes = not form.ef57 and panel.element_bits % (8 * LANE) == 0
    else:
        stores_lanes = (
            isinstance(tile, Shuffle) and tile.stores_whole_lanes and form.target_bits >= 8
        )
    # A last tile that moves back would store its lines twice.
    is_wasteful = panel.row_count % tile.rows and panel.row_count < 8 * tile.rows
    if not stores_lanes or is_wasteful:
        return 0
    phase = math.gcd(8 * LANE, *(loop.target_stride for loop in panel.columns)) // 8
    if _is_sequential(panel) or tile.columns == 1:
        return LANE if phase == LANE else 0
    if panel.runs_compete:
        return 0
    if _has_few_runs(panel) and (isinstance(tile, Move) or not panel.leads):
        return phase if phase >= 8 else 0
    fills_lines = tile.rows * panel.element_bits % LINE_BITS == 0
    return vector if fills_lines and panel.runs_in_phase else 0
