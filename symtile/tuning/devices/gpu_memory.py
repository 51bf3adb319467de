"""The memory that Triton's compiler gives a kernel, by kind."""

from symtile.tuning.devices.family import Figures, KernelFamily
from symtile.tuning.devices.gpu_placement import Placement
from symtile.tuning.devices.gpu_registers import registers
from symtile.tuning.devices.gpu_shared_memory import shared_memory
from symtile.tuning.devices.gpus import Gpu
from symtile.tuning.devices.model import MemoryUse


def gpu_memory(gpu: Gpu, family: KernelFamily, warps: Figures, stages: Figures) -> list[MemoryUse]:
    """The shared memory, then the registers, and then any other memory that the GPU has."""
    placement = Placement(gpu, family, warps, stages)
    return [shared_memory(placement), registers(placement)]
