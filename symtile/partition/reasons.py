"""Says why each array is stored, by looking at the kernels that would compute it instead."""

from collections.abc import Iterator, Mapping

from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.partition.dataflow import Dataflow, Vertex
from symtile.partition.grouping import Change, Grouping, Move, StepGroup
from symtile.partition.prices import Prices
from symtile.partition.rough import MOST_LOOP_AXES, MOST_VALUES
from symtile.partition.splits import PARTIAL
from symtile.partition.steps import Buffer, Cut
from symtile.text import seconds_text

_Reason = tuple[str, str, Instruction | None]

_CLEARLY_SLOWER = 1.15
"""A fusion that is roughly this much slower needs no tuning to be explained."""
_CALLS = {
    "update": "writes in place, where a kernel would copy the whole array",
    "accumulate": "is faster as a library's call than within a kernel",
    "concatenate": "is faster as a library's call than within a kernel",
}


class Explainer:
    """Gives the cuts of each step, which may take some tuning, when they are first asked for."""

    def __init__(
        self, flow: Dataflow, grouping: Grouping, prices: Prices, buffers: Mapping[Vertex, Buffer]
    ) -> None:
        self._outputs, self._grouping, self._prices = set(flow.outputs), grouping, prices
        self._vertices = {buffer: vertex for vertex, buffer in buffers.items()}
        self._cuts: dict[Buffer, Cut] = {}

    def __call__(self, buffer: Buffer) -> Cut | None:
        """None if no step of this computation reads the array."""
        vertex = self._vertices.get(buffer)
        if vertex and self._grouping.readers[vertex] and buffer not in self._cuts:
            reason = _reason(vertex, vertex in self._outputs, self._grouping, self._prices)
            self._cuts[buffer] = Cut(buffer, *reason)
        return self._cuts.get(buffer)


def _reason(vertex: Vertex, is_output: bool, grouping: Grouping, prices: Prices) -> _Reason:
    instruction = vertex.value.instruction
    if vertex in grouping.forced:
        return "forced", "materialize names it", None
    for group in (grouping.home[vertex], *grouping.readers[vertex]):
        if not group.region:
            opaque = group.outputs[0].value.instruction
            way = "comes from" if vertex in group.outputs else "goes into"
            is_control = isinstance(opaque.operation, ops.While | ops.Conditional | ops.Scan)
            why = "runs kernels of its own" if is_control else "has no indexing rule"
            return "no rule", f"it {way} {opaque.label}, which {why}", opaque
    if is_output:
        return "output", "it is an output, so it is stored anyway", None
    if instruction.name.endswith(PARTIAL):
        whole, parts = instruction.name.removesuffix(PARTIAL), vertex.value.type.shape[0]
        reason = f"%{whole} has too few results for {prices.rates.cores} cores"
        return "split", f"{reason}, so it is reduced in {parts} parts first", instruction
    for group in (*grouping.readers[vertex], grouping.home[vertex]):
        kind, (result, *_) = group.price and group.price.library_kind, group.outputs
        if kind == "view" and result is not vertex:
            return "view", f"{result} is a view of it, which needs no kernel", None
        if kind in _CALLS:
            called = result.value.instruction
            way = "is the result of" if result is vertex else "goes into"
            return "call", f"it {way} {called.label}, which {_CALLS[kind]}", called
    change = grouping.change(Move(fuse=(vertex,)))
    if change is None:
        return "forced", "fusing it would also fuse a cut that materialize names", None
    return next(_objections(change, prices))


def _objections(change: Change, prices: Prices) -> Iterator[_Reason]:
    """What is wrong with a fusion, the most telling first."""
    old = [(x.price, x.region) for x in change.old if x.price and x.region]
    new = [(x.price, x.region) for x in change.new if x.price and x.region]
    if any(price.rough.seconds == float("inf") for price, _ in new):
        limits = f"{MOST_VALUES} values or {MOST_LOOP_AXES} axes of loops"
        yield "too large", f"if it were fused, a kernel would have over {limits}", None
    before = sum(price.rough.seconds for price, _ in old)
    if sum(price.rough.seconds for price, _ in new) > _CLEARLY_SLOWER * before:
        yield from _waste(change, prices)
    for price, region in new:
        prices.tune(price, region)
        if price.failure:
            yield "no fit", f"if it were fused, there would be no kernel: {price.failure}", None
    before, after = (sum(price.seconds for price, _ in pairs) for pairs in (old, new))
    times = f"an estimated {seconds_text(after)}, against {seconds_text(before)}"
    if after >= before:
        for kind, reason, instruction in _waste(change, prices):
            yield kind, f"{reason}: {times}", instruction
        slowest = max((price for price, _ in new), key=lambda price: price.seconds).tiling
        bound = f"bound by {slowest.bound} and " if slowest else ""
        yield "slower", f"if it were fused, it would be {bound}take {times}", None
    if sum(price.flops for price, _ in new) > sum(price.flops for price, _ in old):
        for kind, reason, instruction in _waste(change, prices):
            yield kind, f"{reason}, and FLOPs are kept near the program's own", instruction
    yield "untried", f"the search passed over fusing it, which would take {times}", None


def _waste(change: Change, prices: Prices) -> Iterator[_Reason]:
    """The work that a fusion repeats, and the cores that it leaves idle."""
    times_before, times_after = (_times_computed(x, prices) for x in (change.old, change.new))
    wasted = {
        vertex: (times - times_before.get(vertex, 0)) * prices.seconds_of_once(vertex)
        for vertex, times in times_after.items()
        if times >= 1.5 * max(times_before.get(vertex, 1), 1)
    }
    old = sum(x.price.rough.seconds for x in change.old if x.price)
    slowest = max((x.price.rough for x in change.new if x.price), key=lambda rough: rough.seconds)
    idle = slowest.seconds * (1 - slowest.busy)
    vertex = max(wasted, key=wasted.__getitem__, default=None)
    if vertex and wasted[vertex] > max(idle * slowest.busy, old / 100):
        instruction = vertex.value.instruction
        kernels = sum(vertex in x.region.computed for x in change.new if x.region)
        count = max(round(times_after[vertex]), kernels)
        where = "once for each tile that needs it"
        if kernels > 1:
            where = (
                "once in each kernel that needs it"
                if count == kernels
                else f"{where}, in {kernels} kernels"
            )
        often = "twice" if count == 2 else f"about {count:,} times"
        reason = f"{instruction.label} would be computed {often}"
        yield "repeats", f"if it were fused, {reason}, {where}", instruction
    if slowest.busy <= 0.5 and idle > old / 100:
        busy = max(round(slowest.busy * prices.rates.cores), 1)
        yield (
            "idle",
            f"if it were fused, it would keep about {busy} of {prices.rates.cores} cores busy",
            None,
        )


def _times_computed(groups: list[StepGroup], prices: Prices) -> dict[Vertex, float]:
    times: dict[Vertex, float] = {}
    for region in (group.region for group in groups if group.region):
        for place, count in prices.rough.repetitions(region.structure).items():
            times[region.vertices[place]] = times.get(region.vertices[place], 0) + count
    return times
