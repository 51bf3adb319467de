"""The model of a TPU that runs the Pallas which symtile emits."""

import math

from symtile.backends.pallas.functions import holds
from symtile.backends.pallas.module import DIALECT, _require_small_indices
from symtile.backends.pallas.rounding import LANES, SUBLANES, alignments
from symtile.backends.refusals import require_expressible
from symtile.errors import ArgumentError
from symtile.integers import ceil_div
from symtile.kernel.body import ir
from symtile.tuning.devices.family import KernelFamily
from symtile.tuning.devices.model import CompilerRule, DeviceModel, Estimates, VolumeRange
from symtile.tuning.devices.templates import Template, Templates
from symtile.tuning.devices.tpu_blocks import TpuCall
from symtile.tuning.devices.tpu_memory import tpu_memory
from symtile.tuning.devices.tpu_time import tpu_time
from symtile.tuning.devices.tpus import Tpu

_USABLE_SHARE = 7 / 8  # the rest of VMEM is left to Mosaic's own scratch, and to XLA
_SMALLEST_TILE = 1 << 15
_EVEN_SPLITS = 4
_LEAST_RATIO = 1.2  # between neighbouring choices on an axis
_BLOCK_RULE = (
    f"the last two axes of an output's tile must be whole, or multiples of {SUBLANES} and {LANES}"
)


class TpuModel(DeviceModel):
    language = "pallas"
    dialect = DIALECT
    device: Tpu

    def __init__(self, tpu: Tpu, memory: int | None) -> None:
        """`memory` is a limit on the kernel's VMEM, in place of most of what a core has."""
        self.device = tpu
        usable = int(tpu.vmem_bytes * _USABLE_SHARE)
        self._memory = max(usable if memory is None else min(memory, tpu.vmem_bytes), 1)

    def require_expressible(self, template: Template) -> None:
        require_expressible(template.body, "Pallas", holds)
        _require_small_indices(template.body.statements)

    def size_choices(self, templates: Templates) -> list[list[int]]:
        multiples = _multiples(templates)
        pairs = zip(templates.axes, multiples, templates.group_lengths, strict=True)
        return [_sizes_along(axis.extent, multiple, groups) for axis, multiple, groups in pairs]

    def volume_ranges(self, templates: Templates) -> list[VolumeRange]:
        first = templates.first
        tiles = {
            first.tuned_axes(x.lanes) for x in first.statements if not isinstance(x, ir.ForLoop)
        }
        ranges = [VolumeRange(axes, 1, self._memory / 2) for axes in tiles]
        least = min(_SMALLEST_TILE, self._memory // 256)
        return [*ranges, VolumeRange(frozenset().union(*tiles), least, math.inf)]

    def estimate(self, family: KernelFamily, warps: int | None, stages: int | None) -> Estimates:
        if warps or stages:
            raise ArgumentError(
                f"the {self.device.name} has no {'warps' if warps else 'stages'} to choose",
                cause="a core runs one program at a time, with two buffers for each block",
                fix="leave out num_warps and num_stages, or --warps and --stages",
            )
        call = TpuCall(family)
        seconds, limits, memory_bytes = tpu_time(self.device, call)
        rules = [
            CompilerRule(block.suits_tpu, _BLOCK_RULE, block.access.array)
            for block in call.blocks
            if isinstance(block.access, ir.Store)
        ]
        memory = [tpu_memory(call, self._memory)]
        return Estimates(seconds, limits, family.flops, memory_bytes, memory, rules)


def _multiples(templates: Templates) -> list[int]:
    """For each tuned axis, the multiple that aligns its tiles in each array that it runs along."""
    first, multiples = templates.first, [1] * len(templates.axes)
    offsets = (x for x in first.statements if isinstance(x, ir.Offset))
    indices = set(ir.reachable(offsets))  # they go to scalar memory, which has no tiling
    for access in (x for x in first.accesses if x not in indices):
        array = access.array.type
        wanted = alignments(array.rank, array.element) if array.rank != 1 else (LANES,)
        for e, extent, multiple in zip(access.index, array.shape, wanted, strict=True):
            lanes = tuple(v for v in access.lanes if abs(e.coefficient(v)) == 1)
            for number in first.tuned_axes(lanes):
                is_part = extent < min(multiple, templates.axes[number].extent)
                multiples[number] = max(multiples[number], 1 if is_part else multiple)
    return multiples


def _sizes_along(extent: int, multiple: int, groups: list[int]) -> list[int]:
    """Aligned sizes: those that divide the axis, then powers of two, then nearly even splits.

    A size is left out if an earlier one is close to it. Groups, such as one head, always stay.
    """
    units = ceil_div(extent, multiple)
    low = [n for n in range(1, min(math.isqrt(units), 1 << 12) + 1) if units % n == 0]
    divisors = sorted({*low, *(units // n for n in low)}, key=lambda n: (n.bit_count(), n))
    powers = [1 << n for n in range(units.bit_length())]
    splits = [ceil_div(units, n) for n in range(2, _EVEN_SPLITS + 1)]
    sizes = {extent, *(n for n in groups if n % multiple == 0)}
    for size in (min(n * multiple, extent) for n in (*divisors, *powers, *splits)):
        if all(max(size / n, n / size) >= _LEAST_RATIO for n in sizes):
            sizes.add(size)
    return sorted(sizes)
