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
    buffers = [*_pipelines(placement), *_scratch(placement)]
    for operand in {x.tile: x for x in placement.operands}.values():
        if operand.tile in placement.timeline.number:  # or else it is made from indices
            buffers += _operand_buffers(placement, operand)
    return peak_use("shared memory", placement.gpu.shared_bytes, buffers)


def _pipelines(placement: Placement) -> Iterator[Lifetime]:
    timeline = placement.timeline
    in_place = {x.tile: x.is_in_place for x in placement.operands}
    for load, ahead in placement.ahead.items():
        loop = timeline.loops_around[load][-1]
        # Tensor cores still read one tile in place while the next copy starts.
        count = ahead + (ahead > 0) * in_place.get(load, False)
        item = MemoryItem(load.array, "pipelined tiles", count * placement.tile_bytes(load))
        yield Lifetime(item, timeline.number[loop], timeline.end[loop])
    if placement.gpu.architecture == "sm_100":
        for dot, warps in placement.dots.items():
            item = MemoryItem(dot.origin, "barriers", _BARRIER_BYTES * warps.is_group)
            yield Lifetime(item, *timeline.span(dot))


def _scratch(placement: Placement) -> Iterator[Lifetime]:
    """What threads hand each other within one statement."""
    timeline = placement.timeline
    # The accumulator of a dot is rescaled only as that dot begins.
    later: dict[ir.Statement, ir.Op] = {x: dot for dot in placement.dots for x in dot.operands[2:]}
    for user, tile, scratch in placement.conversions:
        number = timeline.number[later.get(user, user)]
        yield Lifetime(MemoryItem(tile.origin, "a change of layout", scratch), number, number)
    for op, number in timeline.number.items():
        if isinstance(op, ir.ReduceLanes | ir.DotLanes):
            size = _reduction_bytes(placement, op)
            yield Lifetime(MemoryItem(op.origin, "a reduction across warps", size), number, number)


def _operand_buffers(placement: Placement, operand: DotOperand) -> Iterator[Lifetime]:
    """A tile that is not pipelined reaches a dot's layout through one buffer."""
    timeline, (dot, _, tile, loads, is_direct, is_in_place) = placement.timeline, operand
    is_matmul = placement.shapes[dot].is_matmul
    if isinstance(tile, ir.Load):
        size = is_matmul * _loaded_bytes(placement, operand, tile)
    else:
        size = (is_matmul & ~is_direct) * _finished_bytes(placement, operand)
        for load in loads if is_direct.any() else ():
            passing = (is_matmul & is_direct) * _loaded_bytes(placement, operand, load)
            yield Lifetime(MemoryItem(load.array, _OPERAND, passing), *[timeline.number[load]] * 2)
    loops = timeline.loops_around[tile]
    if placement.gpu.architecture == "sm_100" and loops:  # the last step's dot still reads one
        size = size * (1 + (is_in_place & (placement.stages > 1)))
    first, read = _until_read(placement, operand)
    yield Lifetime(MemoryItem(tile.origin, _OPERAND, size), first, read)
    kept = MemoryItem(tile.origin, _OPERAND, size * is_in_place)
    if timeline.loops_around[dot] != loops:
        stays = placement.stays_in_shared_memory(operand)
        kept = MemoryItem(tile.origin, "an operand that stays", size * stays)
    if (last := timeline.last_use(tile, loops)) > read:
        yield Lifetime(kept, read + 1, last)


def _until_read(placement: Placement, operand: DotOperand) -> tuple[int, int]:
    """The statement that fills an operand's buffer, and the one at which threads read it.

    They read it just before the dot, unless that is in a loop, or 8-bit floats are yet to be
    widened. On AMD they always read it at once.
    """
    timeline, tile = placement.timeline, operand.tile
    made, readers = timeline.number[tile], timeline.readers[tile]
    is_narrow = tile.element.startswith("f8") and not is_widened_first(operand)
    is_outside = timeline.loops_around[operand.dot] != timeline.loops_around[tile]
    if is_outside or is_narrow or not placement.is_nvidia:
        return made, made
    read = min(timeline.number[x] for x in readers if isinstance(x, ir.DotLanes))
    return made if isinstance(tile, ir.Load) or readers[1:] else read, read


def _loaded_bytes(placement: Placement, operand: DotOperand, load: ir.Load) -> Figures:
    """A right operand that is transposed after its load only changes layout."""
    whole = placement.tile_bytes(load) * (placement.ahead.get(load, 0) == 0)
    if placement.is_nvidia and is_widened_first(operand):
        return whole * np.where(operand.is_in_place | (placement.stages == 1), 1, 2)
    if operand.side == 0 or not is_transposed(operand, load):
        return whole
    layouts = placement.layout[load], placement.operand_layout(operand)
    scratch = placement.layouts.conversion_bytes(*layouts, load.lanes, width_of(load))
    return np.where(operand.is_in_place, whole, np.minimum(scratch, whole))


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
        if placement.shapes[op].is_matmul.all():
            return 0
        layout, words = placement.product_layout(op), ~placement.shapes[op].is_matmul
    else:
        known = [placement.layout[x] for x in op.operands if x in placement.layout]
        layout = known[0] if known else placement.layouts.blocked(op.lanes + op.reduced, 1)
        words = sum(max(width_of(x) // 4, 1) for x in op.operands)
    return words * placement.layouts.reduction_bytes(layout, op.lanes, op.reduced)
