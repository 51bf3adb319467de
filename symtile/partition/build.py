"""Partitions a computation and the bodies of its loops and branches, and makes their steps."""

import functools
import gc
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

from symtile.errors import ArgumentError, ArgumentTypeError
from symtile.graph import operations as ops
from symtile.graph.builder import isolated
from symtile.graph.graph import Computation, Operation
from symtile.graph.inline import Value, ancestors, flatten
from symtile.graph.reducers import commutative_function
from symtile.graph.regions import values_named
from symtile.kernel.writing import Names
from symtile.partition.dataflow import Dataflow, Vertex
from symtile.partition.forms import Forms
from symtile.partition.grouping import Grouping, StepGroup
from symtile.partition.loops import trip_count
from symtile.partition.partition import ControlStep, Partition
from symtile.partition.prices import Price, Prices
from symtile.partition.reasons import Explainer
from symtile.partition.regions import Region
from symtile.partition.search import PartitionSearch
from symtile.partition.steps import Buffer, KernelStep, LibraryStep, PartitionStep
from symtile.tuning import Device

InstructionNames: TypeAlias = str | Iterable[str]
_PROGRESS_STEPS = 100


def partition(
    name: str,
    computation: Computation,
    device: Device,
    materialize: InstructionNames,
    fuse: InstructionNames,
    progress: Callable[[int, int], object] | None,
) -> Partition:
    """See `Program.partition`."""
    if not (progress is None or callable(progress)):
        raise ArgumentTypeError(f"progress must be a function, not {progress!r:.60}")
    sizes = _with_bodies(computation)
    forced, fused = _named(sizes, materialize, "materialize"), _named(sizes, fuse, "fuse")
    partitioner = _Partitioner(device, sizes, forced, fused, progress or (lambda done, total: None))
    # The cycle collector would walk the growing tables of kernels many times, to free nothing.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return partitioner.partition(computation, name)
    finally:
        if was_collecting:
            gc.enable()


def bodies_of(operation: Operation) -> Sequence[Computation]:
    """The computations that are partitioned in their turn. A running sum is a library's."""
    if isinstance(operation, ops.Scan) and operation.carries == 1:
        return () if commutative_function(operation.body) == "add" else operation.callees()
    return (
        operation.callees() if isinstance(operation, ops.While | ops.Conditional | ops.Scan) else ()
    )


def _with_bodies(computation: Computation) -> dict[Computation, int]:
    """The computation and the bodies within it, each with its number of values."""
    sizes, pending = {}, [computation]
    while pending:
        if (body := pending.pop()) not in sizes:
            values = ancestors(flatten(body).outputs)
            sizes[body] = len(values) + 1
            pending += [x for value in values for x in bodies_of(value.operation)]
    return sizes


def _named(
    computations: Iterable[Computation], names: InstructionNames, option: str
) -> dict[Computation, list[Value]]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise ArgumentTypeError(f"{option} takes names of instructions, not {names!r:.60}")
    found: dict[Computation, list[Value]] = {computation: [] for computation in computations}
    for name in listed:
        errors = []
        for computation, values in found.items():
            try:
                values += values_named(flatten(computation), name, every_call=True)
            except ArgumentError as error:
                errors.append(error)
        if len(errors) == len(found):
            raise errors[0]
    return found


class _Partitioner:
    def __init__(
        self,
        device: Device,
        sizes: Mapping[Computation, int],
        forced: Mapping[Computation, list[Value]],
        fused: Mapping[Computation, list[Value]],
        progress: Callable[[int, int], object],
    ) -> None:
        self._forms, self._prices = Forms(), Prices(device)
        self._sizes, self._forced, self._fused, self._progress = sizes, forced, fused, progress
        self._total, self._finished, self._told = sum(sizes.values()), 0, -1
        self._partitions: dict[Computation, Partition] = {}
        self._names: dict[object, str] = {}

    def partition(self, computation: Computation, name: str) -> Partition:
        if computation in self._partitions:
            return self._partitions[computation]
        named = self._forced[computation], self._fused[computation]
        device, graph = self._prices.device, flatten(computation)
        flow = Dataflow(graph, self._forms, device.cores, [*named[0], *named[1]])
        forced, fused = map(flow.vertices_of, named)
        _require_fusible(flow, forced, fused)
        for vertex in forced:
            vertex.is_free = False
        report = functools.partial(self._report, self._sizes[computation])
        grouping = PartitionSearch(flow, self._prices, forced, fused, report).best()
        _require_fit(grouping, fused)
        report(1)
        self._finished += self._sizes[computation]
        buffers = {vertex: Buffer(vertex.value) for vertex in (*flow.sources, *grouping.home)}
        inputs, constants, outputs = (
            [buffers[vertex] for vertex in vertices]
            for vertices in (flow.inputs, flow.sources[len(flow.inputs) :], flow.outputs)
        )
        steps = [self._step(group, buffers) for group in grouping.in_order()]
        explain = Explainer(flow, grouping, self._prices, buffers)
        made = Partition(name, device, inputs, constants, steps, outputs, explain)
        return self._partitions.setdefault(computation, made)

    def _report(self, size: int, share: float) -> None:
        done = int((self._finished + size * share) / self._total * _PROGRESS_STEPS)
        if done > self._told:
            self._told = done
            self._progress(done, _PROGRESS_STEPS)

    def _name(self, key: object, opcode: str) -> str:
        if key not in self._names:
            self._names[key] = f"{Names().fresh(opcode).rstrip('_')}_{len(self._names) + 1}"
        return self._names[key]

    def _step(self, group: StepGroup, buffers: Mapping[Vertex, Buffer]) -> PartitionStep:
        outputs = tuple(buffers[vertex] for vertex in group.outputs)
        moved = sum(buffers[vertex].nbytes for vertex in (*group.inputs, *group.outputs))
        if group.region and group.price:
            operands = tuple(buffers[vertex] for vertex in group.inputs)
            return self._computed(group.region, group.price, operands, outputs, moved)
        value = outputs[0].value
        instruction, operands = (
            value.instruction,
            tuple(buffers[x] for x in group.outputs[0].operands),
        )
        described = self._name(group, instruction.opcode), (instruction,), operands, outputs
        bodies = tuple(self.partition(x, x.name) for x in bodies_of(value.operation))
        if not bodies:
            graph = flatten(isolated(instruction))
            return LibraryStep(
                *described, moved, 0, self._prices.seconds_of_a_call(moved), graph, "opaque"
            )
        trips = trip_count(value)
        if isinstance(value.operation, ops.Conditional):
            runs = [max(bodies, key=lambda body: body.seconds)]
        else:  # a loop that is known to count needs no test
            runs = list(bodies if trips is None else bodies[-1:])
        times = 1 if trips is None else trips
        moved = times * sum(body.bytes_moved for body in runs)
        flops = times * sum(body.flops for body in runs)
        seconds = times * sum(body.seconds for body in runs)
        return ControlStep(*described, moved, flops, seconds, bodies, trips)

    def _computed(
        self,
        region: Region,
        price: Price,
        operands: tuple[Buffer, ...],
        outputs: tuple[Buffer, ...],
        moved: int,
    ) -> PartitionStep:
        computed = sorted(region.computed, key=lambda vertex: vertex.number)
        instructions = tuple(dict.fromkeys(x for vertex in computed for x in vertex.instructions))
        main = _main_work(region)
        if tiling := price.tiling:
            described = self._name(price, main), instructions, operands, outputs
            return KernelStep(*described, moved, tiling.flops, tiling.seconds, tiling)
        kind = price.library_kind or "no kernel"
        name = self._name(price, main if price.failure else kind)
        moved = 0 if kind == "view" else moved
        figures = moved, 0, self._prices.seconds_of_a_call(moved) if moved else 0
        graph = region.graph()
        return LibraryStep(
            name, instructions, operands, outputs, *figures, graph, kind, price.failure
        )


def _main_work(region: Region) -> str:
    """A word for what a kernel does."""
    reductions, computed = region.reductions, region.computed
    products = [x for x in reductions if x.form.flops]
    bodies = [
        x.value.operation.body for x in reductions if isinstance(x.value.operation, ops.Reduce)
    ]
    has_exponential = any(x.value.operation == ops.Elementwise("exponential") for x in computed)
    if has_exponential and {"maximum", "add"} <= set(map(commutative_function, bodies)):
        return "attention" if len(products) > 1 else "softmax"
    return (products or reductions or computed)[-1].value.instruction.opcode


def _require_fusible(flow: Dataflow, forced: Collection[Vertex], fused: Collection[Vertex]) -> None:
    for vertex in fused:
        if vertex in forced:
            cause = "materialize names it too"
        elif vertex in flow.outputs or vertex in flow.sources:
            cause = f"it is an {'output' if vertex in flow.outputs else 'input'}"
        elif vertex in flow.required:
            opaque = next(x for x in flow.opaque if vertex in (*x, *x[0].operands))
            cause = f"{opaque[0].value.instruction.label} has no indexing rule"
        else:
            continue
        label = vertex.value.instruction.label
        raise ArgumentError(f"{label} must be stored", cause=cause, fix="leave it out of fuse")


def _require_fit(grouping: Grouping, fused: Collection[Vertex]) -> None:
    for group in grouping.groups:
        if group.region and group.price and group.price.failure:
            for vertex in fused:
                if vertex in group.region.computed:
                    raise ArgumentError(
                        f"no kernel fits with {vertex.value.instruction.label} fused",
                        cause=group.price.failure,
                        fix="leave it out of fuse",
                    )
