"""The buffers that Triton's compiler puts in a GPU's shared memory."""

from collections.abc import Iterator

import numpy as np

from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.gpu_placement import (
    DotOperand,
    Placement,
    is_transposed,
    is_widened_first,
    width_of,
)
from symtile.tuning.devices.gpu_timeline import Lifetime, peak_use
from symtile.tuning.devices.model import MemoryItem, MemoryUse

_OPERAND = "an operand of a dot"
_BARRIER_BYTES = 16


def shared_memory(placement: Placement) -> MemoryUse:
    """Buffers that are not held together share their bytes."""
    return peak_use("shared memory", placement.gpu.shared_bytes, list(_buffers(placement)))


def _buffers(placement: Placement) -> Iterator[Lifetime]:
    timeline = placement.timeline
    in_place = {x.tile: x.is_in_place for x in placement.operands}
    for load, ahead in placement.ahead.items():
        loop = timeline.loops_around[load][-1]
        # Tensor cores still read one tile in place while the next copy starts.
        count = ahead + (ahead > 0) * in_place.get(load, False)
        item = MemoryItem(load.array, "pipelined tiles", count * placement.tile_bytes(load))
        yield Lifetime(item, timeline.number[loop], timeline.end[loop])
    for operand in {x.tile: x for x in placement.operands}.values():
        yield from _operand_buffers(placement, operand)
    for user, tile, scratch in placement.conversions:
        item = MemoryItem(tile.origin, "a change of layout", scratch)
        # The accumulator of a dot is rescaled as that dot begins.
        dots = [
            x
            for x in timeline.readers.get(user, ())
            if x in placement.dots and user in x.operands[2:]
        ]
        yield Lifetime(item, *[timeline.number[(*dots, user)[0]]] * 2)
    for dot, warps in placement.dots.items() if placement.gpu.architecture == "sm_100" else ():
        item = MemoryItem(dot.origin, "barriers", _BARRIER_BYTES * warps.is_group)
        yield Lifetime(item, *timeline.span(dot))
    for op, number in timeline.number.items():
        if isinstance(op, ir.ReduceLanes | ir.DotLanes):
            item = MemoryItem(
                op.origin, "a reduction across warps", _reduction_bytes(placement, op)
            )
            yield Lifetime(item, number, number)


def _operand_buffers(placement: Placement, operand: DotOperand) -> Iterator[Lifetime]:
    """A tile that is not pipelined reaches a dot's layout through one buffer."""
    timeline, (dot, _, tile, loads, is_direct, is_in_place) = placement.timeline, operand
    is_matmul = placement.shapes[dot].is_matmul
    if tile not in timeline.number:
        return
    if isinstance(tile, ir.Load):
        size = _loaded_bytes(placement, operand, tile) * (placement.ahead.get(tile, 0) == 0)
    else:
        for load in loads if is_direct.any() else ():
            is_buffered = is_matmul & is_direct & (placement.ahead.get(load, 0) == 0)
            item = MemoryItem(
                load.array, _OPERAND, is_buffered * _loaded_bytes(placement, operand, load)
            )
            yield Lifetime(item, timeline.number[load], timeline.number[load])
        size = ~is_direct * _finished_bytes(placement, operand)
    first, loops = timeline.number[tile], timeline.loops_around[tile]
    last, size = timeline.last_use(tile, loops), size * is_matmul
    if placement.gpu.architecture == "sm_100" and loops:  # the last step's dot still reads one
        size = size * (1 + (is_in_place & (placement.stages > 1)))
    read, what, stays = first, "an operand that stays", is_in_place
    if timeline.loops_around[dot] != loops:
        stays = placement.stays_in_shared_memory(operand)
    elif placement.is_nvidia and (is_widened_first(operand) or tile.element[:2] != "f8"):
        readers = timeline.readers[tile]
        read = min(timeline.number[x] for x in readers if isinstance(x, ir.DotLanes))
        first = first if isinstance(tile, ir.Load) or readers[1:] else read
    what = what if timeline.loops_around[dot] != loops else _OPERAND
    yield Lifetime(MemoryItem(tile.origin, _OPERAND, size), first, read)
    if last > read:
        yield Lifetime(MemoryItem(tile.origin, what, size * stays), read + 1, last)


def _loaded_bytes(placement: Placement, operand: DotOperand, load: ir.Load) -> Figures:
    """A right operand that is transposed after its load only changes layout."""
    if placement.is_nvidia and is_widened_first(operand):
        return np.where(operand.is_in_place | (placement.stages == 1), 1, 2) * placement.tile_bytes(
            load
        )
    if operand.side == 0 or not is_transposed(operand, load):
        return placement.tile_bytes(load)
    layouts = placement.layout[load], placement.operand_layout(operand)
    scratch = placement.layouts.conversion_bytes(*layouts, load.lanes, width_of(load))
    return np.where(operand.is_in_place, placement.tile_bytes(load), scratch)


def _finished_bytes(placement: Placement, operand: DotOperand) -> Figures:
    """A tile needs no buffer if each warp already holds what it needs, as a dot's rows."""
    tile = operand.tile
    if not placement.uses_tensor_cores(operand.dot):
        return placement.tile_bytes(tile)
    layouts = placement.layout[tile], placement.operand_layout(operand)
    scratch = placement.layouts.conversion_bytes(*layouts, tile.lanes, width_of(tile))
    is_small = not placement.is_nvidia and placement.shapes[operand.dot].rows < 16  # no MFMA
    whole = ((scratch > 0) | operand.is_in_place | is_small) * placement.tile_bytes(tile)
    if placement.gpu.architecture == "sm_100" and operand.side == 0:  # it goes to tensor memory
        return np.where(placement.dots[operand.dot].is_group, scratch, whole)
    return whole


def _reduction_bytes(placement: Placement, op: ir.ReduceLanes | ir.DotLanes) -> Figures:
    if isinstance(op, ir.DotLanes):
        is_sum = ~placement.shapes[op].is_matmul
        return is_sum.any() and is_sum * placement.layouts.reduction_bytes(
            placement.product_layout(op), op.lanes, op.reduced
        )
    known = [placement.layout[x] for x in op.operands if x in placement.layout]
    layout = known[0] if known else placement.layouts.blocked(op.lanes + op.reduced, 1)
    words = sum(max(width_of(x) // 4, 1) for x in op.operands)
    return words * placement.layouts.reduction_bytes(layout, op.lanes, op.reduced)
