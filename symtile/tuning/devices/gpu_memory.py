"""The shared memory and the registers that Triton's compiler gives a kernel."""

import numpy as np

from symtile.backends.triton.lanes import matrix_lanes
from symtile.dtypes import ELEMENTS
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures, KernelFamily
from symtile.tuning.devices.gpus import Gpu
from symtile.tuning.devices.model import MemoryItem, MemoryUse

_OTHER_REGISTERS = 48


def gpu_memory(gpu: Gpu, family: KernelFamily, warps: Figures, stages: Figures) -> list[MemoryUse]:
    """The shared memory, then the registers, and then any other memory that the GPU has."""
    shared, registers = [], [MemoryItem(None, "addresses and masks", _OTHER_REGISTERS)]
    threads, largest = warps * gpu.threads_per_warp, 0
    for scope in family.scopes:
        for op in scope.statements:
            if isinstance(op, ir.DotLanes):
                is_wgmma = gpu.architecture == "sm_90" and family.volume(matrix_lanes(op)[1]) >= 64
                buffers = np.where(is_wgmma, stages, np.maximum(stages - 1, 1))
                for x in op.operands[:2]:
                    copies = buffers if scope.loop and x in scope.statements else 1
                    size = family.volume(x.lanes) * ELEMENTS[x.element].bits / 8
                    shared.append(MemoryItem(x.origin, "an operand of a dot", size * copies))
                registers.append(MemoryItem(op.origin, "a dot", family.volume(op.lanes) / threads))
            elif isinstance(op, ir.Op):
                largest = np.maximum(largest, family.volume(op.lanes))
    if not shared:
        registers.append(MemoryItem(None, "the largest tile", 1.5 * largest / threads))
    most = np.minimum(gpu.registers, gpu.registers_per_core // threads)
    return [
        MemoryUse("shared memory", sum(x.amount for x in shared), gpu.shared_bytes, shared),
        MemoryUse("registers", sum(x.amount for x in registers), most, registers),
    ]
