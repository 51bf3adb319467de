"""Lays the lanes of a tile along Triton's axes, which are powers of two."""

import math
from collections.abc import Iterable
from typing import TypeGuard

from symtile.affine import Var
from symtile.graph.types import ArrayType
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body

LEAST_DOT_DEPTH = {
    **dict.fromkeys(("f16", "bf16", "f32", "f64"), 16),
    **dict.fromkeys(("s8", "f8e4m3fn", "f8e5m2"), 32),
}


def padded(size: int) -> int:
    return 1 << (size - 1).bit_length()


def volume(lanes: Iterable[Var]) -> int:
    """The elements that a tile holds, its padding included."""
    return math.prod(padded(lane.extent) for lane in lanes)


def axis_order(array: ArrayType) -> tuple[int, ...]:
    """The axes as the array's layout has them in memory, with the contiguous one last."""
    order = array.physical_layout.minor_to_major[::-1]
    longer = [axis for axis in order if array.shape[axis] > 1]
    return tuple(range(array.rank)) if longer == sorted(longer) else order


def is_matmul(op: ir.Statement) -> TypeGuard[ir.DotLanes]:
    """Whether `op` is a dot that `tl.dot` takes."""
    if not isinstance(op, ir.DotLanes):
        return False
    least = LEAST_DOT_DEPTH.get(op.operands[0].element, math.inf)
    return all(ir.matrix_lanes(op)[1:]) and volume(op.reduced) >= least


def uses_tensor_cores(op: ir.DotLanes) -> bool:
    """Whether a `tl.dot` of this type does on NVIDIA. The emitter asks for all of float32."""
    return op.operands[0].element != "f32"


def merged_lanes(body: Body, matmuls: Iterable[ir.DotLanes]) -> dict[Var, ir.Lanes]:
    """For each lane that shares one axis of every tile with others, all the lanes of that axis.

    The height and width of a convolution are together the rows of its dot. Held as one axis from
    the loads to the store, they are never reshaped. No reduction may take only some of them.
    """
    statements = list(ir.all_statements(body.statements))
    dots = [x for x in statements if isinstance(x, ir.DotLanes)]
    groups = {lanes for x in dots for lanes in ir.matrix_lanes(x)}
    groups |= {x.reduced for x in statements if isinstance(x, ir.ReduceLanes | ir.DotLanes)}
    groups |= {(x.lane,) for x in statements if isinstance(x, ir.ScanLane)}
    parts = [set(lanes) for lanes in groups]
    merged: dict[Var, ir.Lanes] = {}
    for op in matmuls:
        for lanes in (*ir.matrix_lanes(op), op.reduced):
            is_new = len(lanes) > 1 and merged.keys().isdisjoint(lanes)
            if is_new and all(x.issuperset(lanes) or x.isdisjoint(lanes) for x in parts):
                merged |= dict.fromkeys(lanes, lanes)
    return merged
