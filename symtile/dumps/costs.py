"""Estimates each distinct step of a compiled module, at XLA's tile sizes and at the best."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from symtile.backends.triton.lanes import is_matmul
from symtile.dumps.control import NO_RUNS, CallGraph, RunCount, is_fusion, is_step
from symtile.dumps.picks import XlaPick, xla_pick
from symtile.errors import ArgumentError, UndecidedError, UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.backend_config import backend_config
from symtile.graph.builder import isolated
from symtile.graph.graph import Computation, Instruction
from symtile.graph.inline import Value, ancestors, flatten
from symtile.kernel.body import ir
from symtile.kernel.progress import Progress
from symtile.partition.floors import floor_seconds, written_in_place
from symtile.partition.forms import Forms
from symtile.program import Analysis
from symtile.tuning import Device, DeviceTiling, DeviceTilings, Gpu

_REFUSALS = (ArgumentError, UndecidedError, UnsupportedError)
_CHOICES = (
    ("fusion_backend_config",),
    ("gemm_backend_config", "dot_dimension_numbers"),
    ("window_config", "output_window_bounds"),
    ("sizes",),
)


@dataclass
class StepCost:
    """Equal steps of a module, with how often they run in all, and estimates of one run.

    `picked` is XLA's `pick` on the device, and `best` our own best tiling. A step with neither has
    a `note` that says why, and only the `floor` under its seconds.
    """

    instructions: list[Instruction]
    runs: RunCount = NO_RUNS
    pick: XlaPick | None = None
    picked: DeviceTiling | None = None
    best: DeviceTiling | None = None
    floor: float = 0.0
    note: str = ""

    @property
    def is_fusion(self) -> bool:
        return is_fusion(self.instructions[0])

    @property
    def is_floor(self) -> bool:
        return not (self.picked or self.best)

    @property
    def seconds(self) -> float:
        """For one run: at XLA's pick, or at our best if XLA states none, or else the floor."""
        tiling = self.picked or self.best
        return tiling.seconds if tiling else self.floor

    @property
    def total_seconds(self) -> float:
        return self.seconds * self.runs.number


def step_costs(
    entry: Computation, device: Device, progress: Progress | None = None
) -> list[StepCost]:
    """The steps that `entry` runs, in loops and branches too, the costliest first.

    `progress(done, total)` is told how many distinct steps have been estimated.
    """
    forms, groups = Forms(), dict[Hashable, StepCost]()
    for instruction, runs in CallGraph(entry).instructions():
        if is_step(instruction):
            cost = groups.setdefault(_identity(instruction, forms), StepCost([]))
            cost.instructions.append(instruction)
            cost.runs = cost.runs.plus(runs)
    for done, cost in enumerate(groups.values(), 1):
        _estimate(cost, device)
        if progress:
            progress(done, len(groups))
    return sorted(groups.values(), key=lambda cost: -cost.total_seconds)


def _identity(step: Instruction, forms: Forms) -> Hashable:
    """Steps are equal if they compute the same, on the same layouts, with the same choices."""
    inner = step.operation.body.instructions if isinstance(step.operation, ops.Call) else ()
    choosers = [step, *(x for x in inner if x.opcode in ("dot", "fusion", "custom-call"))]
    choices = repr([backend_config(x, *path) for x in choosers for path in _CHOICES])
    types = (*step.operand_types, step.type)
    return step.opcode, forms.number_of(isolated(step)), types, choices


def _estimate(cost: StepCost, device: Device) -> None:
    step = cost.instructions[0]
    graph = flatten(isolated(step))
    outputs = list(dict.fromkeys(map(written_in_place, graph.outputs)))
    cost.floor = floor_seconds(outputs, device)
    opaque = next((x.instruction for x in ancestors(outputs) if x.instruction.is_opaque), None)
    if opaque or not outputs:
        cost.note = f"no rule for {opaque.opcode}" if opaque else "it has no result"
        return
    try:
        analysis = Analysis(graph, outputs, reductions=True)
        cost.pick = xla_pick(step, analysis)
        tilings = analysis.tilings(device)
        assert isinstance(tilings, DeviceTilings)
        best = next(tilings, None)
        if best and _is_more_precise_than_xla(best, ancestors(outputs)):
            cost.note = "XLA rounds its float32 operands, and symtile's kernel would not"
            return
        cost.best = best
        cost.note = "; ".join(clause.why for clause in tilings.conflict())
        if cost.pick and not tilings.refusal:
            cost.picked = _at_pick(tilings, cost.pick)
    except _REFUSALS as error:
        cost.note = error.message


def _is_more_precise_than_xla(tiling: DeviceTiling, values: Sequence[Value]) -> bool:
    """Whether the kernel multiplies matrices in float32 that XLA rounds to TF32 or bfloat16.

    Such a kernel is several times slower than XLA's, so its estimate says nothing of the step.
    """
    if not any(_may_round_float32(value.instruction) for value in values):
        return False
    statements = ir.all_statements(tiling.kernel().body().statements)
    dots = (x for x in statements if isinstance(x, ir.DotLanes) and is_matmul(x))
    return any(dot.operands[0].element == "f32" for dot in dots)


def _may_round_float32(instruction: Instruction) -> bool:
    if not isinstance(instruction.operation, ops.Dot | ops.Convolution):
        return False
    attributes = dict(instruction.attributes)
    precision = attributes.get("algorithm") or attributes.get("operand_precision", "")
    is_full = precision == "dot_f32_f32_f32" or "highest" in precision.lower()
    return not is_full and any(x.element == "f32" for x in instruction.operand_types)


def _at_pick(tilings: DeviceTilings, pick: XlaPick) -> DeviceTiling | None:
    """A pick that leaves the steps of its loops open gets the best ones."""
    if len(pick.sizes) < len(tilings.analysis.extents):
        fixed = [f"t{axis} == {size}" for axis, size in enumerate(pick.sizes)]
        return next(DeviceTilings(tilings.templates.symbolic, tilings.device, require=fixed), None)
    if isinstance(tilings.device, Gpu):
        return tilings.at(pick.sizes, num_warps=pick.num_warps, num_stages=pick.num_stages)
    return tilings.at(pick.sizes)
