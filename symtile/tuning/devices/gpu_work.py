"""Counts what a kernel asks of each unit of a GPU. No fitted constant enters here."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symtile.affine import Var
from symtile.backends.triton.elements import width_of
from symtile.dtypes import ELEMENTS
from symtile.kernel.body import ir
from symtile.tuning.devices.family import (
    SECTOR_BYTES,
    VECTOR_BYTES,
    FamilyScope,
    Figures,
    element_bytes,
)
from symtile.tuning.devices.gpu_layouts import ThreadBits, count_of
from symtile.tuning.devices.gpu_pipeline import DotOperand
from symtile.tuning.devices.gpu_placement import Placement
from symtile.tuning.devices.gpu_traffic import memory_traffic
from symtile.tuning.devices.gpus import Gpu
from symtile.tuning.devices.model import MemoryUse
from symtile.tuning.memory import LINE_BYTES

_MOST_PROGRAMS_PER_CORE = 32
_RESERVED_SHARED_BYTES = 1024  # for each program, on NVIDIA
_REGISTER_GRANULE = 8
_SAFE_SHARE, _SAFE_WITH_TENSOR_CORES = 2 / 3, 0.78  # of the registers
_BARRIER_CYCLES, _SHUFFLE_CYCLES, _TENSOR_CYCLES = 20, 25, 100  # their latencies
_INSTRUCTIONS_OF_A_STEP = 24  # for each thread, to count the step and to move its pointers

_COPY_SHARE = 0.5  # of its bytes that a copy costs shared memory, as it also fills idle cycles
_PRODUCT_COSTS = {8: 0.5, 16: 1, 32: 8, 64: 16}  # on tensor cores, by the bits of an operand

# Instructions for each element, and how many of those go to the special function unit.
_INSTRUCTIONS = {
    **dict.fromkeys(("exponential", "exp2", "rsqrt", "sqrt"), (2, 1)),
    **dict.fromkeys(("divide", "is-finite"), (2, 0)),
    "logistic": (6, 2),
    **dict.fromkeys(("tanh", "erf", "exponential-minus-one"), (14, 2)),
    **dict.fromkeys(("log", "log2", "log-plus-one", "sine", "cosine", "remainder"), (20, 1)),
    **dict.fromkeys(("power", "tan", "atan2", "cbrt", "sinh", "cosh"), (40, 2)),
    **dict.fromkeys(("asin", "acos", "asinh", "acosh", "atanh"), (40, 2)),
    **dict.fromkeys(("bitcast", "negate", "abs"), (0, 0)),
}


class StepWork(NamedTuple):
    """What one program does in one step of a loop, or outside all loops."""

    repeats: Figures  # of the step, in one program
    warp_products: Figures = 0.0  # on tensor cores by single warps, scaled to 16-bit operands
    group_products: Figures = 0.0  # the same by groups of four warps
    shared_bytes: Figures = 0.0  # read from shared memory or written to it
    instructions: Figures = 0.0  # of all threads
    special_instructions: Figures = 0.0  # those of them for the special function unit
    sector_bytes: Figures = 0.0  # moved to or from L2
    lines: Figures = 0.0  # requests to L2
    l1_requests: Figures = 0.0  # instructions of a warp that move data through L1
    prefetched: Figures = 0.0  # how many steps ahead pipelined tiles are copied
    narrow_copies: Figures = 0.0  # of a thread, for pipelined tiles, of under 16 bytes each
    blocking_loads: Figures = 0.0  # of a thread, for all other tiles
    waits: Figures = 0.0  # for those loads: one, or two for a gather
    stall_cycles: Figures = 0.0  # in which all warps wait for a barrier or for a result


class GpuWork(NamedTuple):
    """The work of a whole kernel. `memory_runs` are the contiguous runs of its `memory_bytes`."""

    programs: Figures
    programs_per_core: Figures
    warps: Figures
    has_matmul: Figures
    flops: Figures
    memory_bytes: Figures
    memory_runs: Figures
    steps: Sequence[StepWork]


def gpu_work(placement: Placement, memory: Sequence[MemoryUse]) -> GpuWork:
    gpu, family, (shared, registers, *_) = placement.gpu, placement.family, memory
    spilled = _doubtful_registers(placement, registers)
    steps = [_StepCounter(placement, scope).work(spilled) for scope in family.scopes]
    resident = _programs_per_core(gpu, placement.warps, shared.amount, registers.amount)
    moved, runs = memory_traffic(gpu, family, np.minimum(resident * gpu.cores, family.programs))
    warps, has_matmul = placement.warps, placement.has_matmul
    return GpuWork(family.programs, resident, warps, has_matmul, family.flops, moved, runs, steps)


def _doubtful_registers(placement: Placement, registers: MemoryUse) -> Figures:
    """The estimate is rough, so registers that are near the limit are priced as spilled.

    Tensor cores do best with most of the registers that a thread can have, so they may go further.
    """
    share: Figures = _SAFE_SHARE
    if any(map(placement.uses_tensor_cores, placement.dots)):
        share = np.where(
            registers.capacity < placement.gpu.registers, share, _SAFE_WITH_TENSOR_CORES
        )
    return np.maximum(registers.amount - share * registers.capacity, 0)


def _programs_per_core(gpu: Gpu, warps: Figures, shared: Figures, registers: Figures) -> Figures:
    threads = warps * gpu.threads_per_warp
    held = np.ceil(registers / _REGISTER_GRANULE) * _REGISTER_GRANULE * threads
    reserved = _RESERVED_SHARED_BYTES * (gpu.shared_bytes < gpu.shared_bytes_per_core)
    by_shared = gpu.shared_bytes_per_core / np.maximum(shared + reserved, 1)
    by_threads = np.minimum(gpu.threads_per_core // threads, _MOST_PROGRAMS_PER_CORE)
    most = np.minimum(np.minimum(gpu.registers_per_core / held, by_threads), by_shared)
    return np.maximum(np.floor(most), 1)


class _StepCounter:
    """Adds up the `StepWork` of one scope."""

    def __init__(self, placement: Placement, scope: FamilyScope) -> None:
        self._placement, self._family, self._scope = placement, placement.family, scope
        self._threads = placement.threads
        self._counts: dict[str, Figures] = defaultdict(float)

    def work(self, spilled_registers: Figures) -> StepWork:
        placement, statements = self._placement, set(self._scope.statements)
        for op in self._scope.statements:
            if isinstance(op, ir.Load | ir.Store):
                self._access(op)
            elif isinstance(op, ir.DotLanes):
                self._dot(op)
            elif isinstance(op, ir.ReduceLanes):
                self._reduction(op)
            elif isinstance(op, ir.ScanLane):
                self._scan(op)
        self._arithmetic([op for op in self._scope.statements if isinstance(op, ir.Compute)])
        for operand in placement.operands:
            if operand.dot in statements:
                self._operand(operand, is_new=operand.tile in statements)
        for user, tile, scratch in placement.conversions:
            if user in statements:
                self._through_shared_memory(tile, scratch > 0)
        spilled_bytes = 2 * 4 * spilled_registers * self._threads  # written, and read back
        self._add(
            instructions=self._threads * _INSTRUCTIONS_OF_A_STEP,
            blocking_loads=spilled_registers,
            sector_bytes=spilled_bytes,
            lines=spilled_bytes / LINE_BYTES,
        )
        return StepWork(self._scope.repeats, **self._counts)

    def _add(self, **amounts: Figures) -> None:
        for name, amount in amounts.items():
            self._counts[name] = self._counts[name] + amount

    def _held(self, op: ir.Op) -> Figures:
        """The elements that all threads hold of a tile, some of which several may repeat."""
        if op not in self._placement.layout:
            return np.maximum(self._family.volume(op.lanes), self._threads)
        return self._placement.layouts.held(self._placement.layout[op], op.lanes) * self._threads

    def _access(self, access: ir.Load | ir.Store) -> None:
        runs, run_bytes, alignment, _ = self._family.runs(access)
        runs = runs * self._family.mean_share(access)
        # A run that may start within a sector or a line reaches that much further on average.
        sectors, lines = (
            np.maximum(run_bytes + np.maximum(unit - alignment, 0), unit) / unit
            for unit in (SECTOR_BYTES, LINE_BYTES)
        )
        vector = self._placement.vectors[access]
        each = np.maximum(self._family.volume(access.lanes) / vector / self._threads, 1)
        atoms = {x for e in access.index for x in e.atoms() if not isinstance(x, Var)}
        divisions = sum(not atom.variables.isdisjoint(access.lanes) for atom in atoms)
        ahead = self._placement.ahead.get(access, 0) if isinstance(access, ir.Load) else 0
        width = vector * element_bytes(access)
        is_narrow_copy = (ahead > 0) & (width < VECTOR_BYTES)
        self._add(
            instructions=each * self._threads * (2 + 4 * divisions),
            sector_bytes=runs * sectors * SECTOR_BYTES,
            lines=runs * lines,
            l1_requests=each * self._placement.warps * (is_narrow_copy | (ahead == 0)),
            narrow_copies=each * is_narrow_copy,
        )
        if isinstance(access, ir.Load):
            counts, waits = self._counts, 2 if access.operands else 1
            # A load of 16 bytes counts as two.
            self._add(blocking_loads=each * np.maximum(width / 8, 1) * (ahead == 0))
            counts["prefetched"] = np.maximum(counts["prefetched"], ahead)
            counts["waits"] = np.maximum(counts["waits"], waits * (ahead == 0))

    def _arithmetic(self, operations: Sequence[ir.Compute]) -> None:
        alike: dict[object, list[ir.Compute]] = defaultdict(list)
        for op in operations:
            alike[op.lanes, id(self._placement.layout.get(op))].append(op)
        for group in alike.values():
            plain, special = map(sum, zip(*map(_instructions, group), strict=True))
            held = self._held(group[0])
            self._add(instructions=held * plain, special_instructions=held * special)

    def _reduction(self, op: ir.ReduceLanes) -> None:
        self._add(instructions=self._held(op.operands[0]) * len(op.operands))
        layouts = self._placement.layout
        if op in layouts and op.operands[0] in layouts:  # or else it waits for its loop's end
            self._exchange(layouts[op.operands[0]], op.lanes, op.reduced, len(op.operands))

    def _scan(self, op: ir.ScanLane) -> None:
        """A thread adds up its own elements, and then adds the total of those before them."""
        self._add(instructions=2 * self._held(op))
        self._exchange(self._placement.layout[op], op.lanes, (op.lane,), 1 / 4)

    def _exchange(
        self, layout: ThreadBits, kept: ir.Lanes, along: ir.Lanes, count: Figures
    ) -> None:
        """A warp's threads exchange `count` partial results of each element, and then warps do."""
        layouts = self._placement.layouts
        reduced = layouts.bits(along)
        rounds = np.bitwise_count((layout.in_quad | layout.in_warp) & reduced) * 1.0
        barriers = 4 * (count_of(layout.warp & reduced) > 1)
        self._add(
            instructions=3 * count * rounds * layouts.held(layout, kept) * self._threads,
            stall_cycles=(count > 0) * (rounds * _SHUFFLE_CYCLES + barriers * _BARRIER_CYCLES),
        )

    def _dot(self, op: ir.DotLanes) -> None:
        placement = self._placement
        batch, rows, columns, depth, is_matmul = placement.shapes[op]
        is_tensor = is_matmul & placement.uses_tensor_cores(op)
        self._add(instructions=batch * rows * columns * depth * ~is_tensor)
        if not is_matmul.all():
            self._exchange(placement.product_layout(op), op.lanes, op.reduced, 1.0 * ~is_matmul)
        if is_tensor.any():
            warps, bits = placement.dots[op], ELEMENTS[op.operands[0].element].bits
            rows = np.maximum(rows, warps.down * warps.height)
            columns = np.maximum(columns, warps.across * warps.width)
            products = batch * rows * columns * depth * is_tensor * _PRODUCT_COSTS[bits]
            # Only a dot that adds to its own accumulator can run on into the next step.
            loop = self._scope.loop
            is_waited_for = not loop or any(
                x not in loop.accumulators for x in op.operands[2:] or [op]
            )
            self._add(
                group_products=products * warps.is_group,
                warp_products=products * ~warps.is_group,
                stall_cycles=is_tensor * (_TENSOR_CYCLES if is_waited_for else _BARRIER_CYCLES),
            )

    def _operand(self, operand: DotOperand, *, is_new: bool) -> None:
        """Reads an operand from shared memory, once for each warp or group that needs a part."""
        placement, (dot, side, tile, loads, is_direct, is_in_place) = self._placement, operand
        shape, warps = placement.shapes[dot], placement.dots[dot]
        if not (loads or is_in_place.any()):  # a dot's result stays in registers
            return
        elements = self._family.volume(tile.lanes) * shape.is_matmul
        copies = (
            warps.across if side == 0 else np.where(warps.is_group, shape.rows / 64, warps.down)
        )
        if not placement.uses_tensor_cores(dot):
            # Each thread reads the rows and columns of its own square.
            copies = np.sqrt(self._threads) / 2
        if isinstance(tile, ir.Load) or not is_new:
            self._add(shared_bytes=elements * width_of(tile) * (copies + _COPY_SHARE * is_new))
            return
        # Either each warp converts what it reads, or the finished tile goes through memory again.
        width = max(map(width_of, loads), default=0)
        direct = width * (copies + _COPY_SHARE)
        again = width * (1 + _COPY_SHARE) + width_of(tile) * (copies + 1)
        self._add(
            shared_bytes=elements * np.where(is_direct, direct, again),
            instructions=elements * np.where(is_direct, copies, 1),
            stall_cycles=~is_direct * (_TENSOR_CYCLES + 2 * _BARRIER_CYCLES),
        )

    def _through_shared_memory(self, tile: ir.Op, crosses: Figures) -> None:
        elements = self._family.volume(tile.lanes) * crosses
        self._add(
            shared_bytes=2 * elements * width_of(tile),
            instructions=elements,
            stall_cycles=2 * _BARRIER_CYCLES * crosses,
        )


def _instructions(op: ir.Compute) -> tuple[int, int]:
    """For one element: all instructions, and those of the special function unit."""
    plain, special = _INSTRUCTIONS.get(op.function, (1, 0))
    if op.function == "divide" and op.operands[1].lanes == op.lanes:
        special = 1  # a divisor that is broadcast needs its reciprocal only once
    return plain * (2 if ELEMENTS[op.element].bits == 64 else 1), special
