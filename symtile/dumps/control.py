"""Follows calls, loops and branches, to find how often each computation runs."""

from collections.abc import Iterator
from typing import NamedTuple

from symtile.graph import operations as ops
from symtile.graph.backend_config import as_count, backend_config
from symtile.graph.graph import Computation, Instruction
from symtile.graph.inline import flatten

_FREE_OPCODES = ("bitcast", "after-all")
_FREE_OPERATIONS = (
    *(ops.Parameter, ops.Constant, ops.Tuple, ops.GetTupleElement),
    *(ops.While, ops.Conditional, ops.Scan),
)


class RunCount(NamedTuple):
    """How often something runs. Unless it `is_known`, that depends on the data.

    The `number` then takes each branch once, and one trip of each loop whose trips are unknown.
    """

    number: int = 1
    is_known: bool = True

    def times(self, other: "RunCount") -> "RunCount":
        return RunCount(self.number * other.number, self.is_known and other.is_known)

    def plus(self, other: "RunCount") -> "RunCount":
        return RunCount(self.number + other.number, self.is_known and other.is_known)

    def __str__(self) -> str:
        return f"{self.number:,}{'' if self.is_known else '?'}"


NO_RUNS = RunCount(0)
_UNKNOWN_RUNS = RunCount(1, is_known=False)


class Callee(NamedTuple):
    """A computation that `caller` runs, as its `call`, `body`, `condition` or `branch 0`."""

    caller: Instruction
    role: str
    computation: Computation
    runs: RunCount

    @property
    def trips(self) -> int | None:
        """For the body of a loop, its trips if they are known."""
        return self.runs.number if self.role == "body" and self.runs.is_known else None


def is_fusion(instruction: Instruction) -> bool:
    return isinstance(instruction.operation, ops.Call) and instruction.opcode.startswith("fusion")


def is_step(instruction: Instruction) -> bool:
    """Whether a compiled module launches work for the instruction itself.

    Views, tuples and control flow take none. An asynchronous pair counts at its `-done`.
    """
    operation, opcode = instruction.operation, instruction.opcode
    if isinstance(operation, ops.Call):
        return is_fusion(instruction)
    if isinstance(operation, ops.Copy):  # barriers and annotations also read as copies
        return opcode.startswith("copy")
    takes_none = opcode in _FREE_OPCODES or opcode.endswith(("-start", "-update"))
    return not (takes_none or isinstance(operation, _FREE_OPERATIONS))


def callees_of(computation: Computation) -> Iterator[Callee]:
    """What one run of the computation calls, other than fusions and the functions of reducers."""
    for x in computation.instructions:
        match x.operation:
            case ops.Call(body) if not is_fusion(x):
                yield Callee(x, "call", body, RunCount())
            case ops.While(condition, body):
                trips = _trips(x, computation)
                yield Callee(x, "body", body, trips)
                yield Callee(x, "condition", condition, trips.plus(RunCount()))
            case ops.Scan(axis=axis, body=body):
                yield Callee(x, "body", body, RunCount(x.operand_types[0].shape[axis]))
            case ops.Conditional(branches):
                for number, branch in enumerate(branches):
                    yield Callee(x, f"branch {number}", branch, _UNKNOWN_RUNS)


def _trips(loop: Instruction, computation: Computation) -> RunCount:
    """XLA states them in most compiled modules. In others, the loop's counter may show them."""
    trips = as_count(backend_config(loop, "known_trip_count", "n"))
    if trips is None and loop.type.leaves:
        from symtile.partition.loops import trip_count  # only now, as it loads the device models

        calls = flatten(computation).names[loop.name]
        trips = trip_count(next(x[0] for x in calls if x and x[0].instruction is loop))
    return _UNKNOWN_RUNS if trips is None else RunCount(trips)


class CallGraph:
    """The computations that one run of `entry` reaches, each before those that it calls.

    `runs` says how often each runs in all, and `callees` what each calls.
    """

    def __init__(self, entry: Computation) -> None:
        self.callees: dict[Computation, list[Callee]] = {}
        self._visit(entry)
        self.runs = dict.fromkeys(reversed(self.callees), NO_RUNS) | {entry: RunCount()}
        for computation, runs in self.runs.items():
            for callee in self.callees[computation]:
                earlier = self.runs[callee.computation]
                self.runs[callee.computation] = earlier.plus(runs.times(callee.runs))

    def _visit(self, computation: Computation) -> None:
        callees = list(callees_of(computation))
        for callee in reversed(callees):
            if callee.computation not in self.callees:
                self._visit(callee.computation)
        self.callees[computation] = callees

    @property
    def bodies(self) -> list[Callee]:
        """The computations of loops and branches, each once, outer ones first."""
        found: dict[Computation, Callee] = {}
        for computation in self.runs:
            for callee in self.callees[computation]:
                if callee.role != "call":
                    found.setdefault(callee.computation, callee)
        return [found[computation] for computation in self.runs if computation in found]

    def instructions(self) -> Iterator[tuple[Instruction, RunCount]]:
        """Each instruction outside the bodies of fusions, with how often it runs."""
        for computation, runs in self.runs.items():
            yield from ((instruction, runs) for instruction in computation.instructions)
