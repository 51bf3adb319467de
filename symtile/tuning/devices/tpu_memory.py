"""Itemises the VMEM of a Pallas kernel: its blocks, its scratch, and the values that are live."""

from collections.abc import Mapping

import numpy as np

from symtile.backends.pallas.blocks import vmem_bytes
from symtile.backends.pallas.takes import TakeCost
from symtile.backends.pallas.vmem import BUFFERS, LiveTiles, scratch_tiles
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.model import MemoryItem, MemoryUse
from symtile.tuning.devices.tpu_blocks import CallBlocks
from symtile.tuning.devices.tpu_call import TpuCall


def tpu_memory(call: TpuCall, blocks: CallBlocks, capacity: int) -> MemoryUse:
    items = []
    for block in blocks.blocks:
        side = "input" if isinstance(block.access, ir.Load) else "output"
        what = f"two buffers of an {side} block"
        items.append(MemoryItem(block.access.array, what, BUFFERS * block.bytes))
    for op in scratch_tiles(call.grid.phases, call.stages):
        what = "an accumulator in scratch" if isinstance(op, ir.Accumulator) else "scratch"
        items.append(MemoryItem(op.origin, what, _tile_bytes(call, op)))
    items += _live_items(call, blocks.takes)
    return MemoryUse("VMEM", sum(x.amount for x in items), capacity, items)


def _tile_bytes(call: TpuCall, op: ir.Op) -> Figures:
    return vmem_bytes(call.tile_shape(op.lanes), op.element)


def _live_items(call: TpuCall, takes: Mapping[ir.Op, TakeCost]) -> list[MemoryItem]:
    """The tiles that are live at the statement where they take the most."""
    live = LiveTiles(call.grid.phases, call.stages)
    tiles = list(dict.fromkeys(op for point in live.points for op in point))
    if not tiles:
        return []
    known: dict[object, Figures] = {}
    amounts = np.zeros((len(tiles), len(call.family)))
    for number, op in enumerate(tiles):
        if (key := (op.lanes, op.element)) not in known:
            known[key] = _tile_bytes(call, op)
        amounts[number] = live.bytes(op, known[key], takes)
    is_live = np.array([[op in x for op in tiles] for x in map(set, live.points)], float)
    at_peak = is_live[(is_live @ amounts).argmax(axis=0)].T * amounts
    return [MemoryItem(op.origin, "a live tile", x) for op, x in zip(tiles, at_peak, strict=True)]
