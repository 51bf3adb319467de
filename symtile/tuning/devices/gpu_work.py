"""Counts what a kernel asks of each unit of a GPU. No fitted constant enters here."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symtile.affine import Var
from symtile.dtypes import ELEMENTS
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.tuning.devices.family import (
    LINE_BYTES,
    SECTOR_BYTES,
    FamilyScope,
    Figures,
    KernelFamily,
    element_bytes,
)
from symtile.tuning.devices.gpu_dots import (
    DotShape,
    dot_shape,
    is_warp_group_dot,
    uses_tensor_cores,
)
from symtile.tuning.devices.gpus import Gpu
from symtile.tuning.devices.model import MemoryUse

_MOST_PROGRAMS_PER_CORE = 32
_RESERVED_SHARED_BYTES = 1024  # for each program, on NVIDIA
_REGISTER_GRANULE = 8
_LEAST_ASYNC_BYTES = 4
_BARRIER_CYCLES, _SHUFFLE_CYCLES, _TENSOR_CYCLES = 20, 25, 100  # their latencies
_INSTRUCTIONS_OF_A_STEP = 24  # for each thread, to count the step and to move its pointers
_L2_SHARE = 0.5  # a core is near one half of the cache, and the other half repeats it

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
    """What one program does in one step of a loop, or outside all loops. It `repeats` that often.

    Tensor cores do `warp_products` multiply-adds in instructions of one warp, and `group_products`
    in those of four, both scaled to 16-bit operands. `instructions` and `special_instructions`
    count each thread. Loads and stores take `memory_instructions` of a warp, and move
    `sector_bytes` in `lines` requests to L2. Some tiles are `prefetched` that many steps ahead.
    For the others, each thread has `blocking_loads`, and `waits` once, or twice for a gather. In
    its `stall_cycles`, all warps wait for a barrier or for a result.
    """

    repeats: Figures
    steps: Figures
    warp_products: Figures = 0.0
    group_products: Figures = 0.0
    shared_bytes: Figures = 0.0
    instructions: Figures = 0.0
    special_instructions: Figures = 0.0
    memory_instructions: Figures = 0.0
    sector_bytes: Figures = 0.0
    lines: Figures = 0.0
    blocking_loads: Figures = 0.0
    waits: Figures = 0.0
    prefetched: Figures = 0.0
    stall_cycles: Figures = 0.0


class GpuWork(NamedTuple):
    """The work of a whole kernel. `memory_runs` are the contiguous runs of its `memory_bytes`."""

    programs: Figures
    programs_per_core: Figures
    warps: Figures
    flops: Figures
    memory_bytes: Figures
    memory_runs: Figures
    steps: Sequence[StepWork]


def gpu_work(
    gpu: Gpu, family: KernelFamily, warps: Figures, stages: Figures, memory: Sequence[MemoryUse]
) -> GpuWork:
    shared, registers = memory[:2]
    spilled = np.maximum(registers.amount - registers.capacity, 0) * warps * gpu.threads_per_warp
    steps = [_StepCounter(gpu, family, x, warps, stages, spilled).work() for x in family.scopes]
    resident = _programs_per_core(gpu, warps, shared.amount, registers.amount)
    moved, runs = _memory_traffic(gpu, family, np.minimum(resident * gpu.cores, family.programs))
    return GpuWork(family.programs, resident, warps, family.flops, moved, runs, steps)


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

    def __init__(
        self,
        gpu: Gpu,
        family: KernelFamily,
        scope: FamilyScope,
        warps: Figures,
        stages: Figures,
        spilled_registers: Figures,
    ) -> None:
        self._gpu, self._family, self._scope = gpu, family, scope
        self._warps, self._stages = warps, stages
        self._threads = warps * gpu.threads_per_warp
        self._counts: dict[str, Figures] = defaultdict(float)
        self._computed: dict[ir.Lanes, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._is_matmul: Figures = np.False_
        self._spilled_bytes = 2 * 4 * spilled_registers  # each is written and read back

    def work(self) -> StepWork:
        scope, counts = self._scope, self._counts
        for op in scope.statements:
            match op:
                case ir.Load() | ir.Store():
                    self._access(op)
                case ir.DotLanes():
                    self._dot(op)
                case ir.ReduceLanes():
                    self._reduction(op.operands[0].lanes, op.lanes, len(op.operands))
                case ir.Compute():
                    self._compute(op)
        for lanes, (plain, special) in self._computed.items():
            held = self._spread(lanes)
            self._add(instructions=held * plain, special_instructions=held * special)
        loads = [op for op in scope.statements if isinstance(op, ir.Load)]
        self._transposes(loads)
        self._add(
            sector_bytes=self._spilled_bytes, instructions=self._threads * _INSTRUCTIONS_OF_A_STEP
        )
        for load in loads:
            self._wait_for(load)
        return StepWork(scope.repeats, scope.steps, **counts)

    def _add(self, **amounts: Figures) -> None:
        for name, amount in amounts.items():
            self._counts[name] = self._counts[name] + amount

    def _spread(self, lanes: ir.Lanes) -> Figures:
        """The elements that threads hold of a tile. They repeat one that is too small for them."""
        return np.maximum(self._family.volume(lanes), self._threads)

    def _access(self, access: ir.Load | ir.Store) -> None:
        runs, run_bytes, alignment, vector_bytes = self._family.runs(access)
        runs = runs * self._family.mean_share(access)
        # A run that may start within a sector or a line reaches that much further on average.
        sectors, lines = (
            np.maximum(run_bytes + np.maximum(unit - alignment, 0), unit) / unit
            for unit in (SECTOR_BYTES, LINE_BYTES)
        )
        vectors = self._family.volume(access.lanes) * element_bytes(access) / vector_bytes
        atoms = {x for e in access.index for x in e.atoms() if not isinstance(x, Var)}
        divisions = sum(not atom.variables.isdisjoint(access.lanes) for atom in atoms)
        self._add(
            instructions=np.maximum(vectors, self._threads) * (2 + 4 * divisions),
            sector_bytes=runs * sectors * SECTOR_BYTES,
            lines=runs * lines,
            memory_instructions=np.maximum(vectors, self._threads) / self._gpu.threads_per_warp,
        )

    def _wait_for(self, load: ir.Load) -> None:
        """Triton copies a dot's operands ahead of their step, if it can copy four bytes at once."""
        counts, vector_bytes = self._counts, self._family.runs(load).vector_bytes
        size = self._family.volume(load.lanes) * element_bytes(load)
        vectors = size / np.minimum(vector_bytes, 8)  # a wider load counts as two
        is_async = self._is_matmul & (vector_bytes >= _LEAST_ASYNC_BYTES) & (self._stages > 1)
        is_async = is_async & (self._scope.loop is not None)
        self._add(blocking_loads=np.maximum(vectors / self._threads, 1) * ~is_async)
        counts["prefetched"] = np.maximum(counts["prefetched"], is_async * (self._stages - 1))
        counts["waits"] = np.maximum(counts["waits"], ~is_async * (2 if load.operands else 1))

    def _compute(self, op: ir.Compute) -> None:
        plain, special = _INSTRUCTIONS.get(op.function, (1, 0))
        if op.function == "divide" and op.operands[1].lanes == op.lanes:
            special = 1
        cost = self._computed[op.lanes]
        cost[0] += plain * (2 if ELEMENTS[op.element].bits == 64 else 1)
        cost[1] += special

    def _reduction(self, lanes: ir.Lanes, kept: ir.Lanes, operands: int = 1) -> None:
        """Each thread combines what it holds, and then threads exchange their partial results."""
        held, results = self._spread(lanes), self._family.volume(kept)
        width = self._gpu.threads_per_warp
        # Loads give a thread vectors along a row, but a dot leaves each row with four threads.
        sharing = np.where(self._is_matmul, 4, np.clip(held / results / 4, 1, self._threads))
        rounds = np.log2(np.minimum(sharing, width))
        self._add(
            instructions=operands * (held + 3 * results * sharing * rounds),
            stall_cycles=rounds * _SHUFFLE_CYCLES + (sharing > width) * 4 * _BARRIER_CYCLES,
        )

    def _dot(self, op: ir.DotLanes) -> None:
        shape = dot_shape(self._family, op)
        batch, rows, columns, depth, is_matmul = shape
        self._is_matmul = self._is_matmul | is_matmul
        is_tensor = is_matmul & uses_tensor_cores(op)
        self._add(instructions=batch * rows * columns * depth * ~is_tensor)
        if not np.all(is_matmul):
            self._add(instructions=self._spread(op.lanes) * 3 * np.log2(depth) * ~is_matmul)
        if np.any(is_matmul):
            self._matmul(op, shape)

    def _matmul(self, op: ir.DotLanes, shape: DotShape) -> None:
        batch, rows, columns, depth, is_matmul = shape
        bits, is_tensor = ELEMENTS[op.operands[0].element].bits, uses_tensor_cores(op)
        is_group = is_warp_group_dot(self._gpu, shape, self._warps) & is_tensor
        rows, columns = np.maximum(rows, 16), np.maximum(columns, 8)
        warps = np.maximum(self._warps / batch, 1)
        is_chained = any(_reads_a_dot(x) for x in self._template_dots())
        # Warps take squarish parts of the result, but whole rows if one dot feeds another.
        squarish = 2 ** np.floor(np.log2(warps * rows / columns) / 2)
        down = np.clip(warps if is_chained else squarish, 1, np.minimum(warps, rows / 16))
        down = np.where(is_group, np.minimum(warps, rows / 16), down)
        across = warps / down
        products = batch * rows * np.maximum(columns, 8 * across) * depth * is_matmul
        products = products * is_tensor * (bits / 16 if bits <= 16 else bits / 4)
        self._add(
            group_products=products * is_group,
            warp_products=products * ~is_group,
            stall_cycles=is_matmul * (_TENSOR_CYCLES if is_chained else _BARRIER_CYCLES),
        )
        # Each warp reads its rows and its columns. A group reads its columns once for 64 rows.
        copies = across, np.where(is_group, rows / 64, down)
        if not is_tensor:  # each thread then reads the rows and columns of its own small square
            copies = (np.sqrt(self._threads) / 2,) * 2
        for x, side, count in zip(op.operands, (rows, columns), copies, strict=False):
            elements = batch * side * depth * is_matmul
            is_left = x is op.operands[0]
            if not (is_left and _reads_a_dot(x, itself=True)):  # or else it stays in registers
                is_new = x in self._scope.statements
                # Single warps keep an operand in registers if the loop does not change it.
                self._add(
                    shared_bytes=elements * bits / 8 * (count + 1 if is_new else count * is_group)
                )
                if is_new and isinstance(x, ir.Compute):
                    self._prepared_operand(elements, bits, count, is_group & (not is_left))

    def _prepared_operand(
        self, elements: Figures, bits: int, copies: Figures, is_stored_again: Figures
    ) -> None:
        """An operand that is computed from a load, as in dequantizing.

        Each warp that reads it converts it. A group takes its right operand only from shared
        memory, so that one goes through the registers and back.
        """
        self._add(
            instructions=elements * np.where(is_stored_again, 1, copies),
            shared_bytes=elements * bits / 8 * is_stored_again,
            stall_cycles=2 * _BARRIER_CYCLES * is_stored_again,
        )

    def _template_dots(self) -> list[ir.DotLanes]:
        return [x for x in self._family.template.statements if isinstance(x, ir.DotLanes)]

    def _transposes(self, loads: Sequence[ir.Load]) -> None:
        """A tile that is stored along another axis than it was loaded crosses shared memory."""
        patterns = self._family.template.patterns
        for store in self._scope.statements:
            if isinstance(store, ir.Store) and patterns[store].strides:
                along = patterns[store].strides[0].axis
                is_crossed = any(
                    any(x.axis is along for x in strides) and strides[0].axis is not along
                    for strides in (patterns[load].strides for load in loads)
                )
                if is_crossed or self._template_dots():
                    elements = self._family.volume(store.lanes)
                    size = 2 * elements * element_bytes(store)
                    self._add(
                        shared_bytes=size, instructions=elements, stall_cycles=2 * _BARRIER_CYCLES
                    )


def _reads_a_dot(op: ir.Op, *, itself: bool = False) -> bool:
    roots = [op] if itself else op.operands[:2]
    return any(isinstance(x, ir.DotLanes) for x in ir.reachable(roots))


def _memory_traffic(gpu: Gpu, family: KernelFamily, running: Figures) -> tuple[Figures, Figures]:
    """The bytes that miss L2, and the contiguous runs that they come in.

    Every byte misses once. One that several programs load misses again for each set of them that
    is `running` together, in so far as all such bytes do not fit the cache.
    """
    template, cache = family.template, gpu.l2_bytes * _L2_SHARE
    loads = [x for x in template.accesses if isinstance(x, ir.Load)]
    lacked = {
        load: [
            x
            for x in family.body.grid
            if all(s.axis is not x for s in template.patterns[load].strides)
        ]
        for load in loads
    }
    readers = {load: math.prod(map(family.tiles, axes)) for load, axes in lacked.items()}
    sharing = math.prod(map(family.tiles, {x for axes in lacked.values() for x in axes}))
    reused = sum(family.distinct_bytes(load) * (readers[load] > 1) for load in loads)
    unread: dict[Value, float] = {x.array: x.array.type.size * element_bytes(x) for x in loads}
    moved = runs = 0
    for scope in family.scopes:
        for access in scope.statements:
            if not isinstance(access, ir.Load | ir.Store):
                continue
            size: Figures = family.distinct_bytes(access)
            if isinstance(access, ir.Load):
                new = min(size, unread[access.array])
                unread[access.array] -= new
                # An earlier pass of the same program read the rest.
                between = family.volume(access.lanes) * element_bytes(access) * scope.steps
                size = new + (size - new) * _missed(between * running, cache)
                together = np.maximum(np.sqrt(running), running * readers[access] / sharing)
                again = np.maximum(readers[access] / together - 1, 0)
                size = size * (1 + again * _missed(reused, cache))
            moved = moved + size
            runs = runs + size / family.runs(access).run_bytes
    return moved, runs


def _missed(size: Figures, cache: float) -> Figures:
    """The share of `size` bytes that is no longer in the cache when it is read again."""
    return 1 - cache / np.maximum(size, cache)
