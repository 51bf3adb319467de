"""The buffers that Triton's compiler puts in a GPU's shared memory."""

from collections.abc import Iterator

import numpy as np

from symtile.backends.triton.elements import width_of
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.gpu_pipeline import LEAST_COPY_BYTES, DotOperand
from symtile.tuning.devices.gpu_placement import Placement
from symtile.tuning.devices.gpu_timeline import Lifetime, peak_use
from symtile.tuning.devices.model import MemoryItem, MemoryUse

_OPERAND = "an operand of a dot"
_BARRIER_BYTES = 16


def shared_memory(placement: Placement) -> MemoryUse:
    """Buffers that are not held together share their bytes."""
    buffers = [*_pipelines(placement), *_scratch(placement), *_last_steps(placement)]
    for operand in {x.tile: x for x in placement.operands}.values():
        if operand.tile in placement.timeline.number:  # or else it is made from indices
            buffers += _operand_buffers(placement, operand)
    return peak_use("shared memory", placement.gpu.shared_bytes, buffers)


def _pipelines(placement: Placement) -> Iterator[Lifetime]:
    timeline = placement.timeline
    # Tensor cores still read one tile in place while the next copy starts, unless threads read it.
    alone = (x for x in placement.operands if set(timeline.readers[x.tile]) <= set(placement.dots))
    in_place = {x.tile: x.is_in_place for x in alone}
    for load, ahead in placement.ahead.items():
        loop = timeline.loops_around[load][-1]
        count = ahead + (ahead > 0) * in_place.get(load, False)
        item = MemoryItem(load.array, "pipelined tiles", count * placement.tile_bytes(load))
        yield Lifetime(item, timeline.number[loop], timeline.end[loop] - 1)
    if placement.gpu.architecture == "sm_100":
        for dot, warps in placement.dots.items():
            item = MemoryItem(dot.origin, "barriers", _BARRIER_BYTES * warps.is_group)
            yield Lifetime(item, *timeline.span(dot))


def _last_steps(placement: Placement) -> Iterator[Lifetime]:
    """In a last step of its own, a masked operand and the other one each take a whole buffer."""
    timeline = placement.timeline
    for pair in zip(placement.operands[::2], placement.operands[1::2], strict=True):
        dot = pair[0].dot
        loops = timeline.loops_around[dot]
        if loops and all(x.loads and timeline.loops_around[x.tile] == loops for x in pair):
            is_there = placement.has_last_step_apart[loops[-1]] & placement.shapes[dot].is_matmul
            size = is_there * sum(placement.tile_bytes(x.tile) for x in pair)
            end = timeline.end[loops[-1]]
            yield Lifetime(MemoryItem(dot.origin, "the operands of the last step", size), end, end)


def _scratch(placement: Placement) -> Iterator[Lifetime]:
    """What threads hand each other within one statement."""
    timeline = placement.timeline
    # The accumulator of a dot is rescaled only as that dot begins.
    later: dict[ir.Statement, ir.Op] = {x: dot for dot in placement.dots for x in dot.operands[2:]}
    # Triton makes what is added to a dot with no accumulator into one.
    for dot in (x for x in placement.dots if not x.operands[2:]):
        match timeline.readers[dot]:
            case [ir.Compute(function="add") as total]:
                later[total] = dot
    for user, tile, scratch in placement.conversions:
        number = timeline.number[later.get(user, user)]
        yield Lifetime(MemoryItem(tile.origin, "a change of layout", scratch), number, number)
    for op, number in timeline.number.items():
        if isinstance(op, ir.ReduceLanes | ir.DotLanes):
            size = _reduction_bytes(placement, op)
            yield Lifetime(MemoryItem(op.origin, "a reduction across warps", size), number, number)
        elif isinstance(op, ir.ScanLane):
            size = placement.layouts.scan_totals(placement.layout[op], op) * width_of(op)
            yield Lifetime(MemoryItem(op.origin, "a scan across warps", size), number, number)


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
    if loops and tile.element == "s8" and _is_transposed_in_registers(placement, operand):
        # With nothing to widen and no pipeline, it changes layout as soon as it is loaded.
        at_once = size * ~(placement.is_pipelined(loops[-1]) | is_in_place)
        yield Lifetime(MemoryItem(tile.origin, _OPERAND, at_once), *[timeline.number[tile]] * 2)
        size = size - at_once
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
    is_in_registers = _is_transposed_in_registers(placement, operand)
    is_narrow = tile.element.startswith("f8") and not is_in_registers
    is_outside = timeline.loops_around[operand.dot] != timeline.loops_around[tile]
    if is_outside or is_narrow or not placement.is_nvidia:
        return made, made
    read = min(timeline.number[x] for x in readers if isinstance(x, ir.DotLanes))
    is_early = (isinstance(tile, ir.Load) and not is_in_registers) or readers[1:]
    return made if is_early else read, read


def _is_transposed_in_registers(placement: Placement, operand: DotOperand) -> bool:
    return placement.is_nvidia and operand.side == 0 and placement.is_across_bytes(operand)


def _loaded_bytes(placement: Placement, operand: DotOperand, load: ir.Load) -> Figures:
    """An operand that is transposed after its load only changes layout.

    A left one of 8 bits does so only if it is not loaded ahead. If it is, floats are widened first.
    """
    whole = placement.tile_bytes(load) * ~placement.is_loaded_ahead(load)
    is_in_registers = _is_transposed_in_registers(placement, operand)
    if load.element.startswith("f8") and not is_in_registers:
        whole = whole * (1 + (placement.ahead_in_registers.get(load, 0) > 0))
    layouts = placement.layout[load], placement.operand_layout(operand)
    scratch = placement.layouts.conversion_bytes(*layouts, load.lanes, width_of(load))
    if not is_in_registers and (operand.side == 0 or not placement.is_transposed(operand, load)):
        can_stay_in_warp = placement.uses_tensor_cores(operand.dot) and len(load.lanes) > 1
        return whole * ((scratch > 0) | operand.is_in_place | (not can_stay_in_warp))
    scratch = np.minimum(scratch, whole)
    for loop in placement.timeline.loops_around[load][-1:] if is_in_registers else ():
        widened = whole * (2 if load.element.startswith("f8") else 1)
        is_ahead = placement.is_pipelined(loop) & (placement.vectors[load] >= LEAST_COPY_BYTES)
        scratch = np.where(is_ahead, widened, scratch)
    return np.where(operand.is_in_place, whole, scratch)


def _finished_bytes(placement: Placement, operand: DotOperand) -> Figures:
    """A tile needs no buffer if each warp already holds what it needs, as a dot's rows."""
    tile = operand.tile
    if not placement.uses_tensor_cores(operand.dot):
        return placement.tile_bytes(tile)
    layouts = placement.finished_layout(operand), placement.operand_layout(operand)
    scratch = placement.layouts.conversion_bytes(*layouts, tile.lanes, width_of(tile))
    is_small = not placement.is_nvidia and placement.shapes[operand.dot].rows < 16  # no MFMA
    whole = ((scratch > 0) | operand.is_in_place | is_small) * placement.tile_bytes(tile)
    if placement.gpu.architecture == "sm_100" and operand.side == 0:  # it goes to tensor memory
        return np.where(placement.dots[operand.dot].is_group, scratch, whole)
    # Halves that threads can part without a change of layout then each take a buffer.
    parts_freely = placement.layouts.holds_both_halves(layouts[0], operand.dot.reduced[0])
    return np.where(placement.is_halved(operand) & ~parts_freely, scratch, whole)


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
