"""How Triton runs a dot on a GPU: on which instructions, and shared out among which warps."""

from typing import NamedTuple

import numpy as np

from symtile.backends.triton.lanes import LEAST_DOT_DEPTH
from symtile.backends.triton.operands import elementwise_sources
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures, KernelFamily
from symtile.tuning.devices.gpus import Gpu


class DotShape(NamedTuple):
    """A dot's padded sizes. If it `is_matmul` it is a `tl.dot`, and else a product and a sum."""

    batch: Figures
    rows: Figures
    columns: Figures
    depth: Figures
    is_matmul: Figures


class DotWarps(NamedTuple):
    """The warps along a dot's batch, rows and columns. Where they are too many, some repeat work.

    A warp takes `height` rows and `width` columns at a time. If it `is_group`, it is one of
    `is_warp_group_dot`.
    """

    batch: Figures
    down: Figures
    across: Figures
    height: Figures
    width: Figures
    is_group: Figures


def dot_shape(family: KernelFamily, op: ir.DotLanes) -> DotShape:
    batch, rows, columns = map(family.volume, ir.matrix_lanes(op))
    depth = family.volume(op.reduced)
    least = LEAST_DOT_DEPTH.get(op.operands[0].element, np.inf)
    return DotShape(batch, rows, columns, depth, (rows > 1) & (columns > 1) & (depth >= least))


def is_warp_group_dot(gpu: Gpu, shape: DotShape, warps: Figures) -> Figures:
    """Whether groups of four warps run it asynchronously, straight from shared memory."""
    most_warps = {"sm_90": np.inf, "sm_100": 8}.get(gpu.architecture, 0)
    is_large = (shape.rows >= 64) & (shape.columns >= 8) & (shape.batch == 1) & shape.is_matmul
    return is_large & (warps >= 4) & (warps <= most_warps)


def dot_warps(gpu: Gpu, family: KernelFamily, op: ir.DotLanes, warps: Figures) -> DotWarps:
    """How tensor cores share out the result of `op`."""
    shape = dot_shape(family, op)
    neighbours = next(x.statements for x in family.scopes if op in x.statements)
    dots = [x for x in neighbours if isinstance(x, ir.DotLanes)]
    feeds_a_dot = any(op in elementwise_sources(x) for dot in dots for x in dot.operands[:2])
    if gpu.architecture == "gfx942":
        reads_a_dot = any(x in dots for y in op.operands[:2] for x in elementwise_sources(y))
        return _amd_warps(shape, warps, feeds_a_dot, reads_a_dot)
    batch = np.minimum(warps, shape.batch)
    rest = warps / batch
    # A warp's part is about twice as high as it is wide. Warps with no columns left go down.
    across = 2 ** np.floor(np.log2(2 * rest * shape.columns / shape.rows) / 2)
    across = np.clip(np.minimum(across, shape.columns / 8), 1, rest)
    if len(dots) > 1:  # all warps then lie along the longer side of the last dot
        last = dot_shape(family, dots[-1])
        is_chained = (shape.batch == 1) & last.is_matmul
        across = np.where(is_chained, np.where(last.rows >= last.columns, 1, rest), across)
    is_group = is_warp_group_dot(gpu, shape, warps) & (op.operands[0].element not in ("f32", "f64"))
    width: Figures = 8
    if np.any(is_group):
        spare = np.maximum(warps * 16 / shape.rows, 1)
        across = np.where(is_group, 1 if feeds_a_dot else spare, across)
        width = np.where(is_group, np.clip(shape.columns / spare, 8, 256), 8)
    return DotWarps(batch, rest / across, across, 16, width, is_group)


def _amd_warps(shape: DotShape, warps: Figures, feeds_a_dot: bool, reads_a_dot: bool) -> DotWarps:
    """A warp takes squares of 32 or of 16. With a batch, all warps lie along that."""
    side = np.where(np.minimum(shape.rows, shape.columns) >= 32, 32, 16)
    batch = np.where(shape.batch > 1, warps, 1)
    rest = warps / batch
    down = 2 ** np.floor(np.log2(rest * shape.rows / shape.columns) / 2)
    down = np.maximum(np.minimum(down, shape.rows / side), rest * side / shape.columns)
    down = np.clip(rest if feeds_a_dot else shape.rows / side if reads_a_dot else down, 1, rest)
    return DotWarps(batch, down, rest / down, side, side, np.False_)
