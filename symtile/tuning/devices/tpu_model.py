"""The model of a TPU that runs the Pallas which symtile emits."""

import math

from symtile.backends.pallas.module import DIALECT
from symtile.backends.pallas.refusals import require_pallas
from symtile.backends.pallas.rounding import LANES, SUBLANES
from symtile.backends.pallas.vmem import BUFFERS, USABLE_SHARE
from symtile.errors import ArgumentError
from symtile.kernel.body import ir
from symtile.tuning.devices.family import KernelFamily
from symtile.tuning.devices.model import CompilerRule, DeviceModel, Estimates, VolumeRange
from symtile.tuning.devices.templates import Template, Templates
from symtile.tuning.devices.tpu_blocks import blocks_of
from symtile.tuning.devices.tpu_call import TpuCall
from symtile.tuning.devices.tpu_memory import tpu_memory
from symtile.tuning.devices.tpu_sizes import tpu_size_choices
from symtile.tuning.devices.tpu_time import tpu_time
from symtile.tuning.devices.tpus import Tpu

_SMALLEST_TILE = 1 << 15
_FEW_TILES = 256  # smaller tiles are tried if the program, or VMEM, has room for no more than this
_LARGEST_TILE = 1 << 22  # Mosaic unrolls each operation over all the registers of its tile
_BLOCK_RULE = (
    f"the last two axes of an output's tile must be whole, or multiples of {SUBLANES} and {LANES}"
)


class TpuModel(DeviceModel):
    language = "pallas"
    dialect = DIALECT
    counts_masks = True
    device: Tpu

    def __init__(self, tpu: Tpu, memory: int | None) -> None:
        """`memory` lowers the limit on the kernel's VMEM."""
        self.device = tpu
        usable = int(tpu.vmem_bytes * USABLE_SHARE)
        self._memory = max(usable if memory is None else min(memory, usable), 1)

    def require_expressible(self, template: Template) -> None:
        require_pallas(template.body)

    def size_choices(self, templates: Templates) -> list[list[int]]:
        return tpu_size_choices(templates)

    def volume_ranges(self, templates: Templates) -> list[VolumeRange]:
        first = templates.first
        stored = {first.tuned_axes(x.lanes) for x in first.accesses}
        computed = (x for x in first.statements if isinstance(x, ir.Compute | ir.DotLanes))
        tiles = {first.tuned_axes(x.lanes) for x in computed}
        ranges = [VolumeRange(axes, 1, self._memory / BUFFERS) for axes in stored]
        ranges += [VolumeRange(axes, 1, _LARGEST_TILE) for axes in tiles]
        every = frozenset().union(*stored, *tiles)
        whole = math.prod(templates.axes[number].extent for number in every)
        least = min(_SMALLEST_TILE, min(whole, self._memory) // _FEW_TILES)
        return [*ranges, VolumeRange(every, least, math.inf)]

    def estimate(self, family: KernelFamily, warps: int | None, stages: int | None) -> Estimates:
        if warps or stages:
            raise ArgumentError(
                f"the {self.device.name} has no {'warps' if warps else 'stages'} to choose",
                cause="a core runs one program at a time, with two buffers for each block",
                fix="leave out num_warps and num_stages, or --warps and --stages",
            )
        call = TpuCall(family)
        blocks = blocks_of(call)
        seconds, limits, memory_bytes = tpu_time(self.device, call, blocks)
        rules = [
            CompilerRule(block.suits_tpu, _BLOCK_RULE, block.access.array)
            for block in blocks.blocks
            if isinstance(block.access, ir.Store)
        ]
        memory = [tpu_memory(call, blocks, self._memory)]
        estimates = Estimates(seconds, limits, family.flops, memory_bytes, memory, rules)
        return estimates._replace(is_rough=blocks.is_rough)
