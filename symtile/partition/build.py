"""Partitions a computation and the bodies of its loops and branches, and makes their steps."""

import functools
import gc
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from symtile.errors import ArgumentError
from symtile.graph import operations as ops
from symtile.graph.builder import GraphBuilder, isolated
from symtile.graph.graph import Computation, Instruction, Operation
from symtile.graph.inline import FlatGraph, Value, ancestors, flatten
from symtile.graph.reducers import commutative_function
from symtile.graph.regions import values_named
from symtile.kernel.progress import Progress, require_progress
from symtile.kernel.writing import Names
from symtile.partition.dataflow import Dataflow, Vertex
from symtile.partition.floors import floor_seconds, least_bytes, written_in_place
from symtile.partition.forms import Forms
from symtile.partition.grouping import Grouping, StepGroup
from symtile.partition.loops import trip_count
from symtile.partition.ownership import Ownership
from symtile.partition.partition import ControlStep, Partition
from symtile.partition.prices import Prices
from symtile.partition.reasons import Explainer
from symtile.partition.regions import Region
from symtile.partition.search import PartitionSearch
from symtile.partition.steps import Buffer, KernelStep, LibraryStep, PartitionStep
from symtile.program.program import listed_names
from symtile.tuning import Device

InstructionNames: TypeAlias = str | Iterable[str]
_Head: TypeAlias = tuple[str, tuple[Instruction, ...], tuple[Buffer, ...], tuple[Buffer, ...]]
"""The name, instructions, operands and outputs of a step."""
_PROGRESS_STEPS = 100


def partition(
    name: str,
    computation: Computation,
    device: Device,
    materialize: InstructionNames,
    fuse: InstructionNames,
    donate: InstructionNames,
    progress: Progress | None,
) -> Partition:
    """See `Program.partition`."""
    require_progress(progress)
    sizes = _with_bodies(computation)
    forced, fused = _named(sizes, materialize, "materialize"), _named(sizes, fuse, "fuse")
    donated = _named([computation], donate, "donate")[computation]
    for value in donated:
        if value not in flatten(computation).inputs or isinstance(value.operation, ops.Weight):
            label = value.instruction.label
            raise ArgumentError(f"{label} is no argument", fix="leave it out of donate")
    partitioner = _Partitioner(device, sizes, forced, fused, progress or (lambda done, total: None))
    # The cycle collector would walk the growing tables of kernels many times, to free nothing.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return partitioner.partition(computation, name, donated)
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
    found: dict[Computation, list[Value]] = {computation: [] for computation in computations}
    for name in listed_names(names, option):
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
        progress: Progress,
    ) -> None:
        self._forms, self._prices = Forms(), Prices(device)
        self._sizes, self._forced, self._fused, self._progress = sizes, forced, fused, progress
        self._total, self._finished, self._told = sum(sizes.values()), 0, -1
        self._partitions: dict[tuple[Computation, bool], Partition] = {}
        self._names: dict[object, str] = {}

    def partition(
        self,
        computation: Computation,
        name: str,
        donated: Sequence[Value] = (),
        *,
        is_loop: bool = False,
    ) -> Partition:
        """The body of a while `is_loop`, and may write over its state as over `donated` inputs."""
        if known := self._partitions.get((computation, is_loop)):
            return known
        named = self._forced[computation], self._fused[computation]
        device, graph = self._prices.device, flatten(computation)
        flow = Dataflow(graph, self._forms, device.cores, [*named[0], *named[1]])
        forced, fused = map(flow.vertices_of, named)
        _require_fusible(flow, forced, fused)
        for vertex in forced:
            vertex.is_free = False
        flow.allow_updates_in_place(flow.inputs if is_loop else flow.vertices_of(donated))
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
        given = [buffers[x] for x in flow.vertices_of(donated)]
        owned = Ownership(
            steps, outputs, _reusable_state(steps, inputs, outputs) if is_loop else given
        )
        steps = [self._with_copies(step, owned.shared[step]) for step in steps]
        overwritten = [x for x in inputs if x in owned.overwritten]
        explain = Explainer(flow, grouping, self._prices, buffers)
        made = Partition(name, device, inputs, constants, steps, outputs, overwritten, explain)
        return self._partitions.setdefault((computation, is_loop), made)

    def _report(self, size: int, share: float) -> None:
        done = int(min((self._finished + size * share) / self._total, 1) * _PROGRESS_STEPS)
        if done > self._told:
            self._told = done
            self._progress(done, _PROGRESS_STEPS)

    def _name(self, key: object, opcode: str) -> str:
        if key not in self._names:
            self._names[key] = f"{Names().fresh(opcode).rstrip('_')}_{len(self._names) + 1}"
        return self._names[key]

    def _step(self, group: StepGroup, buffers: Mapping[Vertex, Buffer]) -> PartitionStep:
        region, price, first = group.region, group.price, group.outputs[0]
        outputs = tuple(buffers[vertex] for vertex in group.outputs)
        operands = tuple(buffers[x] for x in (group.inputs if region else first.operands))
        if region and price:
            computed = sorted(region.computed, key=lambda vertex: vertex.number)
            instructions = tuple(dict.fromkeys(x for v in computed for x in v.instructions))
            name = self._name(price, price.library_kind or _main_work(region))
            head = name, instructions, operands, outputs
            if tiling := price.tiling:
                return KernelStep(*head, region.bytes_moved, tiling.flops, tiling.seconds, tiling)
            return self._call(
                head, region.graph(), price.library_kind or "no kernel", price.failure
            )
        instruction = first.value.instruction
        head = self._name(group, instruction.opcode), (instruction,), operands, outputs
        if bodies_of(instruction.operation):
            return self._control(head, first.value)
        return self._call(head, flatten(isolated(instruction)), "opaque")

    def _call(self, head: _Head, graph: FlatGraph, kind: str, failure: str = "") -> LibraryStep:
        if kind == "view":
            return LibraryStep(*head, 0, 0, 0, graph, kind)
        written = list(map(written_in_place, graph.outputs) if kind == "update" else graph.outputs)
        figures = least_bytes(written), 0, floor_seconds(written, self._prices.device)
        is_in_place = kind == "update" or isinstance(graph.outputs[0].operation, ops.Scatter)
        return LibraryStep(*head, *figures, graph, kind, failure, overwrites=(0,) * is_in_place)

    def _control(self, head: _Head, value: Value) -> ControlStep:
        operation, trips = value.operation, trip_count(value)
        state = operation.body if isinstance(operation, ops.While) else None
        bodies = tuple(self.partition(x, x.name, is_loop=x is state) for x in bodies_of(operation))
        if isinstance(operation, ops.Conditional):
            runs = [max(bodies, key=lambda body: body.seconds)]
        else:  # a loop that is known to count needs no test
            runs = list(bodies if trips is None else bodies[-1:])
        times = 1 if trips is None else trips
        moved = times * sum(body.bytes_moved for body in runs)
        flops = times * sum(body.flops for body in runs)
        seconds = times * sum(body.seconds for body in runs)
        overwrites = tuple(map(bodies[-1].inputs.index, bodies[-1].overwritten))
        return ControlStep(*head, moved, flops, seconds, bodies, trips, overwrites=overwrites)

    def _with_copies(self, step: PartitionStep, copies: tuple[int, ...]) -> PartitionStep:
        """The step, with the cost of copying these of its operands first."""
        moved, seconds = step.bytes_moved, step.seconds
        for number in copies:
            builder = GraphBuilder("copy")
            builder.parameter(step.operands[number].type)
            copy = flatten(builder.finish()).outputs
            moved += least_bytes(copy)
            seconds += floor_seconds(copy, self._prices.device)
        return replace(step, bytes_moved=moved, seconds=seconds, copies=copies)


def _reusable_state(
    steps: Sequence[PartitionStep], inputs: Sequence[Buffer], outputs: Sequence[Buffer]
) -> list[Buffer]:
    """The inputs of a loop's body that each trip gives back in memory of their own."""
    ownership = Ownership(steps, outputs)
    return [x for x, result in zip(inputs, outputs, strict=True) if ownership.is_owned(result)]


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
