"""The model of a GPU that runs the Triton which symtile emits."""

import math
from collections.abc import Iterator

import numpy as np

from symtile.backends.refusals import require_expressible
from symtile.backends.triton.body import MAX_TILE_ELEMENTS
from symtile.backends.triton.elements import holds
from symtile.backends.triton.module import DIALECT
from symtile.errors import ArgumentError
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures, KernelFamily
from symtile.tuning.devices.gpu_dots import dot_shape
from symtile.tuning.devices.gpu_memory import element_rules, gpu_memory
from symtile.tuning.devices.gpu_placement import Placement
from symtile.tuning.devices.gpu_time import gpu_time
from symtile.tuning.devices.gpu_work import gpu_work
from symtile.tuning.devices.gpus import Gpu
from symtile.tuning.devices.model import CompilerRule, DeviceModel, Estimates, VolumeRange
from symtile.tuning.devices.templates import Template, Templates

MOST_THREADS = 1024
MOST_STAGES = 16

_WARPS = (4, 8, 2, 16)  # of equally fast ones, the first is chosen
_STAGES = (1, 2, 3, 4, 5)
_SMALLEST_TILE, _LARGEST_TILE = 256, 1 << 16
_LARGEST_PLAIN_TILE = 128 * 128  # with nothing to reduce, a larger one shares no more
_DOT_SIDE, _LONGEST_HEAD, _LONGEST_STEP = 16, 256, 512
_SMALL_RESULT, _MANY_WAVES = 64 * 64, 8


class GpuModel(DeviceModel):
    language = "triton"
    dialect = DIALECT
    device: Gpu

    def __init__(self, gpu: Gpu, memory: int | None) -> None:
        """`memory` lowers the limit on one program's shared memory."""
        self.device = gpu
        self.most_warps = MOST_THREADS // gpu.threads_per_warp
        self._memory = gpu.shared_bytes if memory is None else min(memory, gpu.shared_bytes)

    def require_expressible(self, template: Template) -> None:
        require_expressible(template.body, "Triton", holds)

    def size_choices(self, templates: Templates) -> list[list[int]]:
        """Powers of two, the whole axis, and one group of a repeated load, such as a head of 80."""
        choices = []
        for axis, groups in zip(templates.axes, templates.group_lengths, strict=True):
            powers = (1 << n for n in range(axis.extent.bit_length()))
            choices.append(sorted({*powers, *groups, axis.extent}))
        return choices

    def volume_ranges(self, templates: Templates) -> list[VolumeRange]:
        first = templates.first
        tiles = {
            first.tuned_axes(x.lanes) for x in first.statements if not isinstance(x, ir.ForLoop)
        }
        reduces = any(isinstance(x, ir.DotLanes | ir.ReduceLanes) for x in first.statements)
        largest = _LARGEST_TILE if reduces else _LARGEST_PLAIN_TILE
        ranges = [VolumeRange(axes, 1, largest) for axes in tiles]
        ranges.append(VolumeRange(frozenset().union(*tiles), _SMALLEST_TILE, math.inf))
        loops = [x for x in first.statements if isinstance(x, ir.ForLoop)]
        nested = {op for x in loops for y in x.body if y in loops for op in ir.all_statements([y])}
        for op in first.statements:
            if isinstance(op, ir.DotLanes):
                ranges += self._dot_ranges(templates, op, is_nested=op in nested)
        return ranges

    def _dot_ranges(
        self, templates: Templates, op: ir.DotLanes, *, is_nested: bool
    ) -> Iterator[VolumeRange]:
        """Keeps a dot to shapes that suit tensor cores, where its own shape allows any."""
        groups = map(templates.first.tuned_axes, (*ir.matrix_lanes(op), op.reduced))
        batch, rows, columns, depth = groups

        def length(axes: frozenset[int]) -> int:
            return math.prod(templates.axes[n].extent for n in axes)

        shortest = min(map(length, (rows, columns, depth)))
        if shortest > 1:
            yield from (VolumeRange(axes, _DOT_SIDE, math.inf) for axes in (rows, columns))
            yield VolumeRange(depth, _DOT_SIDE, _LONGEST_STEP)
        if shortest >= _DOT_SIDE:
            yield VolumeRange(batch, 1, 1)
            # Small tiles help only to fill the device.
            filling = length(batch | rows | columns) // (_MANY_WAVES * self.device.cores)
            least = 1 if is_nested else min(filling, _SMALL_RESULT)
            yield VolumeRange(rows | columns, least, _LARGEST_TILE // 2)
        if is_nested and length(depth) <= _LONGEST_HEAD:  # as that of attention's scores
            yield VolumeRange(depth, length(depth), math.inf)

    def estimate(self, family: KernelFamily, warps: int | None, stages: int | None) -> Estimates:
        gpu = self.device
        all_warps = self._warp_choices(warps)[:, None, None]
        all_stages = _stage_choices(family, stages)[:, None]
        placement = Placement(gpu, family, all_warps, all_stages)
        shared, *others = gpu_memory(placement)
        memory = [shared._replace(capacity=max(self._memory, 1)), *others]
        work = gpu_work(placement, memory)
        seconds, limits = gpu_time(gpu, work)
        rules = [_holds_its_tiles(family), *element_rules(placement)]
        return Estimates(
            seconds=seconds,
            limits=limits,
            flops=work.flops,
            memory_bytes=work.memory_bytes,
            memory=memory,
            rules=rules,
            warps=all_warps,
            stages=all_stages,
            programs_per_core=work.programs_per_core,
            is_rough=_lacks_lanes_of_a_dot(family),
        )

    def _warp_choices(self, warps: int | None) -> Figures:
        most = self.most_warps
        if warps is not None and (warps > most or warps & (warps - 1)):
            raise ArgumentError(f"num_warps must be a power of two up to {most}, not {warps}")
        return np.array([warps] if warps else _WARPS)


def _stage_choices(family: KernelFamily, stages: int | None) -> Figures:
    """Triton pipelines only the loops that have a dot of two matrices."""
    if stages is not None and stages > MOST_STAGES:
        raise ArgumentError(f"num_stages must be at most {MOST_STAGES}, not {stages}")
    looped = (op for scope in family.scopes[1:] for op in scope.statements)
    has_dot = any(isinstance(op, ir.DotLanes) and all(ir.matrix_lanes(op)[1:]) for op in looped)
    return np.array([stages] if stages else _STAGES if has_dot else [1])


def _lacks_lanes_of_a_dot(family: KernelFamily) -> Figures:
    """Without a lane of size 1, the kernel may lay a dot out otherwise than its template does."""
    lacks: Figures = False
    for op in family.template.statements:
        if isinstance(op, ir.DotLanes):
            for lanes in (*ir.matrix_lanes(op), op.reduced):
                for lane in lanes:
                    lacks = lacks | ((family.lane_size(lane) == 1) & (family.volume(lanes) > 1))
    return lacks


def _holds_its_tiles(family: KernelFamily) -> CompilerRule:
    largest = family.volume(())
    for op in family.template.statements:
        if not isinstance(op, ir.ForLoop):
            largest = np.maximum(largest, family.volume(op.lanes))
        if isinstance(op, ir.DotLanes):
            products = family.volume(op.lanes + op.reduced)
            largest = np.maximum(largest, products * ~dot_shape(family, op).is_matmul)
    why = f"a tile, padded to powers of two, holds at most {MAX_TILE_ELEMENTS:,} elements"
    return CompilerRule(largest <= MAX_TILE_ELEMENTS, why)
