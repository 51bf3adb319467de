"""How Triton runs a dot on a GPU: on which instructions, and shared out among which warps."""

from typing import NamedTuple

import numpy as np

from symtile.backends.triton.lanes import _LEAST_DOT_DEPTH, matrix_lanes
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


def dot_shape(family: KernelFamily, op: ir.DotLanes) -> DotShape:
    batch, rows, columns = map(family.volume, matrix_lanes(op))
    depth = family.volume(op.reduced)
    least = _LEAST_DOT_DEPTH.get(op.operands[0].element, np.inf)
    return DotShape(batch, rows, columns, depth, (rows > 1) & (columns > 1) & (depth >= least))


def uses_tensor_cores(op: ir.DotLanes) -> bool:
    """Whether a `tl.dot` of this type does. The emitter asks for full precision in float32."""
    return op.operands[0].element != "f32"


def is_warp_group_dot(gpu: Gpu, shape: DotShape, warps: Figures) -> Figures:
    """Whether groups of four warps run it asynchronously, straight from shared memory."""
    is_large = (shape.rows >= 64) & (shape.columns >= 8) & (shape.batch == 1) & (warps >= 4)
    return is_large & shape.is_matmul & (gpu.architecture in ("sm_90", "sm_100"))
