"""Divides a kernel's statements into stages, each of which runs within one step of the grid."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symtile.backends.pallas.grid import Phase
from symtile.kernel.body import ir

_REDUCTIONS = ir.DotLanes | ir.ReduceLanes | ir.ScanLane | ir.Extract | ir.Total


class Stage(NamedTuple):
    """Statements that run together, and the tiles that they read from scratch memory."""

    statements: list[ir.Statement]
    saved: list[ir.Op]


class Stages(NamedTuple):
    """The stages before, `between` and after the phases, and the stage `within` each phase.

    `kept` has the results that the stage before each phase saves for later ones.
    """

    between: list[Stage]
    within: list[Stage]
    kept: list[list[ir.Op]]


def stages_of(statements: Sequence[ir.Statement], phases: Sequence[Phase]) -> Stages:
    """Loads and elementwise operations are repeated in each stage that needs them."""
    ends = [statements.index(phase.loop) for phase in phases]
    firsts = [0, *(end + 1 for end in ends)]
    parts = [statements[a:b] for a, b in zip(firsts, [*ends, None], strict=True)]
    totals = {x for phase in phases for x in phase.totals}
    saved: list[ir.Op] = []

    def stage(count: int, own: Sequence[ir.Statement], results: Iterable[ir.Op]) -> Stage:
        earlier = [x for part in parts[:count] for x in part if isinstance(x, ir.Op)]
        held: set[ir.Op] = {*totals, *(x for x in earlier if isinstance(x, _REDUCTIONS))}
        needed = _needed([*earlier, *own], results, held)
        read = [x for x in needed if x in held and isinstance(x, ir.Op)]
        saved.extend(x for x in read if x not in totals)
        return Stage([x for x in needed if x not in held], read)

    between, within, kept = [stage(len(phases), parts[-1], ())], [], []
    for number, phase in reversed(list(enumerate(phases))):
        accumulators = phase.loop.accumulators
        within.append(stage(number + 1, phase.loop.body, [x.update for x in accumulators]))
        kept.append([x for x in dict.fromkeys(saved) if x in parts[number]])
        results = [*kept[-1], *(x.initial for x in accumulators)]
        between.append(stage(number, parts[number], results))
    return Stages(between[::-1], within[::-1], kept[::-1])


def _needed(
    statements: Sequence[ir.Statement], results: Iterable[ir.Op], held: set[ir.Op]
) -> list[ir.Statement]:
    """The stores among `statements`, and what they and `results` need. `held` needs nothing."""
    live: set[ir.Op] = set()

    def use(operations: Iterable[ir.Op]) -> None:
        for op in operations:
            live.update([op, *op.operands] if isinstance(op, ir.Index | ir.Mask) else [op])

    use(results)
    needed: list[ir.Statement] = []
    for statement in reversed(statements):
        if isinstance(statement, ir.Op) and statement not in live:
            continue
        if isinstance(statement, ir.ForLoop) and live.isdisjoint(statement.accumulators):
            continue
        needed.append(statement)
        for x in () if statement in held else ir.all_statements([statement]):
            use(ir.reads_of(x))
            if isinstance(x, ir.ForLoop):
                use(carried.update for carried in x.accumulators)
    return needed[::-1]
