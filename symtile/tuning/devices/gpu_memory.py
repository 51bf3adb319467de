"""Each kind of memory that a Triton kernel takes, and what else it needs in order to compile."""

from collections.abc import Iterator

import numpy as np

from symtile.kernel.body import ir
from symtile.tuning.devices.gpu_placement import Placement
from symtile.tuning.devices.gpu_registers import registers
from symtile.tuning.devices.gpu_shared_memory import shared_memory
from symtile.tuning.devices.gpu_timeline import Lifetime, peak_use
from symtile.tuning.devices.model import CompilerRule, MemoryItem, MemoryUse

_TENSOR_MEMORY_ROWS, _TENSOR_MEMORY_BYTES = 128, 256 * 1024


def gpu_memory(placement: Placement) -> list[MemoryUse]:
    """The shared memory, then the registers, and then any other memory that the GPU has."""
    uses = [shared_memory(placement), registers(placement)]
    if placement.gpu.architecture == "sm_100":
        tiles = list(_in_tensor_memory(placement))
        uses.append(peak_use("tensor memory", _TENSOR_MEMORY_BYTES, tiles))
    return uses


def _in_tensor_memory(placement: Placement) -> Iterator[Lifetime]:
    """Results of dots, and left operands that are computed. Each takes whole columns."""
    timeline = placement.timeline
    for dot, side, tile, *_ in placement.operands:
        if side == 1 or not isinstance(tile, ir.Load):
            held, what = (dot, "the result of a dot") if side else (tile, "an operand of a dot")
            padding = np.maximum(_TENSOR_MEMORY_ROWS / placement.shapes[dot].rows, 1)
            size = placement.dots[dot].is_group * padding * placement.tile_bytes(held)
            yield Lifetime(MemoryItem(held.origin, what, size), *timeline.span(dot))


def element_rules(placement: Placement) -> Iterator[CompilerRule]:
    if placement.gpu.architecture == "sm_80":
        for x in placement.family.template.statements:
            if isinstance(x, ir.Op) and x.element == "f8e4m3fn":
                yield CompilerRule(False, "Triton has no f8e4m3fn on sm_80", x.origin)
                return
