"""The buffers that Triton's compiler puts in a GPU's shared memory."""

from collections.abc import Iterator

import numpy as np

from symtile.backends.triton.operands import operand_lanes, takes_any_order
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.gpu_dots import uses_tensor_cores
from symtile.tuning.devices.gpu_placement import DotOperand, Placement, width_of
from symtile.tuning.devices.gpu_timeline import Lifetime, peak_use
from symtile.tuning.devices.model import MemoryItem, MemoryUse

_OPERAND = "an operand of a dot"


def shared_memory(p: Placement) -> MemoryUse:
    """Buffers that are not held together share their bytes."""
    return peak_use("shared memory", p.gpu.shared_bytes, list(_buffers(p)))


def _buffers(p: Placement) -> Iterator[Lifetime]:
    timeline = p.timeline
    in_place = {x.tile: x.is_in_place for x in p.operands}
    for load, ahead in p.ahead.items():
        loop = timeline.loops_around[load][-1]
        # Tensor cores still read one tile in place while the next copy starts.
        count = ahead + (ahead > 0) * in_place.get(load, False)
        item = MemoryItem(load.array, "pipelined tiles", count * p.tile_bytes(load))
        yield Lifetime(item, timeline.number[loop], timeline.end[loop])
    for operand in {x.tile: x for x in p.operands}.values():
        yield from _operand_buffers(p, operand)
    for user, tile, scratch in p.conversions:
        item = MemoryItem(tile.origin, "a change of layout", scratch)
        yield Lifetime(item, timeline.number[user], timeline.number[user])
    for op, number in timeline.number.items():
        if isinstance(op, ir.ReduceLanes | ir.DotLanes):
            item = MemoryItem(op.origin, "a reduction across warps", _reduction_bytes(p, op))
            yield Lifetime(item, number, number)


def _operand_buffers(p: Placement, operand: DotOperand) -> Iterator[Lifetime]:
    """A tile that is not pipelined reaches a dot's layout through one buffer."""
    timeline, (dot, _, tile, loads, is_direct, is_in_place) = p.timeline, operand
    is_matmul = p.shapes[dot].is_matmul
    if tile not in timeline.number:
        return
    if isinstance(tile, ir.Load):
        size = _loaded_bytes(p, operand, tile) * (p.ahead.get(tile, 0) == 0)
    else:
        for load in loads if is_direct.any() else ():
            is_buffered = is_matmul & is_direct & (p.ahead.get(load, 0) == 0)
            item = MemoryItem(load.array, _OPERAND, is_buffered * _loaded_bytes(p, operand, load))
            yield Lifetime(item, timeline.number[load], timeline.number[load])
        size = ~is_direct * _finished_bytes(p, operand)
    first, loops = timeline.number[tile], timeline.loops_around[tile]
    last, size = timeline.last_use(tile, loops), size * is_matmul
    if timeline.loops_around[dot] == loops:
        reader = next(x for x in timeline.readers[tile] if isinstance(x, ir.DotLanes))
        loaded, what, stays = timeline.number[reader], _OPERAND, is_in_place
        first = first if isinstance(tile, ir.Load) else loaded
    else:
        loaded, what, stays = first, "an operand that stays", stays_in_shared_memory(p, operand)
    yield Lifetime(MemoryItem(tile.origin, _OPERAND, size), first, loaded)
    if last > loaded:
        yield Lifetime(MemoryItem(tile.origin, what, size * stays), loaded + 1, last)


def _loaded_bytes(p: Placement, operand: DotOperand, load: ir.Load) -> Figures:
    """A right operand that is transposed after its load only changes layout."""
    order = tuple(v for v in operand_lanes(operand.dot)[operand.side] if v in load.lanes)
    if operand.side == 0 or order == load.lanes or takes_any_order(load):
        return p.tile_bytes(load)
    layouts = p.layout[load], p.operand_layout(operand)
    scratch = p.layouts.conversion_bytes(*layouts, load.lanes, width_of(load))
    return np.where(operand.is_in_place, p.tile_bytes(load), scratch)


def _finished_bytes(p: Placement, operand: DotOperand) -> Figures:
    """A tile needs no buffer if each warp already holds what it needs, as a dot's rows."""
    tile = operand.tile
    if not uses_tensor_cores(operand.dot):
        return p.tile_bytes(tile)
    layouts = p.layout[tile], p.operand_layout(operand)
    moves = p.layouts.conversion_bytes(*layouts, tile.lanes, width_of(tile)) > 0
    return (moves | operand.is_in_place) * p.tile_bytes(tile)


def stays_in_shared_memory(p: Placement, operand: DotOperand) -> Figures:
    """Whether an operand that a loop does not change is read again in each step.

    It is held in registers if the last step is a copy of the loop's body, with a mask.
    """
    loop = p.timeline.loops_around[operand.dot][-1]
    axis = p.family.template.axis_of[loop.steps[-1]]
    has_last_step = (axis.extent % p.family.size(axis) > 0) & (not loop.ranges)
    return operand.is_in_place | (isinstance(operand.tile, ir.Load) & ~has_last_step)


def _reduction_bytes(p: Placement, op: ir.ReduceLanes | ir.DotLanes) -> Figures:
    if isinstance(op, ir.DotLanes):
        is_sum = ~p.shapes[op].is_matmul
        return is_sum.any() and is_sum * p.layouts.reduction_bytes(
            p.product_layout(op), op.lanes, op.reduced
        )
    known = [p.layout[x] for x in op.operands if x in p.layout]
    layout = known[0] if known else p.layouts.blocked(op.lanes + op.reduced, 1)
    words = sum(max(width_of(x) // 4, 1) for x in op.operands)
    return words * p.layouts.reduction_bytes(layout, op.lanes, op.reduced)
