"""`derive` for a program: the maps of its outputs and its loops' bodies, or else a summary."""

from __future__ import annotations

import textwrap
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from symtile.cli import inputs
from symtile.cli.inputs import Input
from symtile.cli.outcome import Outcome, stacked
from symtile.cli.views.analyses import instruction_data, show_analysis
from symtile.dumps.control import Callee, CallGraph
from symtile.errors import LimitError, UndecidedError, UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.inline import Value, ancestors, flatten
from symtile.graph.types import ArrayType
from symtile.integers import ceil_div
from symtile.program import Analysis, Module, Program
from symtile.text import bytes_text, columns, counted, labelled

_SMALL_PROGRAM = 300  # instructions; a larger one gets a summary without a look at its maps
_SUMMARIZED_PROGRAM = 3000  # instructions; the summary of a larger one analyses no output
_SHORT_TEXT = 100  # lines
_OUTPUTS_SHOWN = 8
_ROWS_SHOWN = 8
_OUTPUTS_OF_A_BODY_SHOWN = 3
_STATUSES = ("no valid sizes", "unknown", "constrained", "all sizes valid")


def derive_program(source: Input, options: Namespace) -> Outcome:
    derivation = _Derivation(inputs.load_program(source, options), source, options)
    if options.full or options.json or options.output:
        return derivation.in_full()
    if derivation.size <= _SMALL_PROGRAM:
        full = derivation.in_full()
        if full.text.count("\n") < _SHORT_TEXT:
            return full
    return Outcome(derivation.summary(), {})


class _Status(NamedTuple):
    """Which sizes are valid for one output: one of `_STATUSES`, and what to know about it."""

    status: str
    detail: str

    def __str__(self) -> str:
        return ": ".join(filter(None, self))


def _status(analyze: Callable[[], Analysis]) -> _Status:
    try:
        analysis = analyze()
        conflict = analysis.constraints.conflict()
    except (LimitError, UndecidedError, UnsupportedError) as error:
        return _Status("unknown", error.message)
    notes = [f"%{x.name} ({x.opcode}) reads its operands whole" for x in analysis.opaque[:1]]
    if conflict:
        origins = " and ".join(dict.fromkeys(clause.origin for clause in conflict))
        return _Status("no valid sizes", "; ".join([f"because of {origins}", *notes]))
    if analysis.constraints.essential:
        clauses = textwrap.shorten(str(analysis.constraints), 160)
        return _Status("constrained", "; ".join([clauses, *notes]))
    return _Status("all sizes valid", "; ".join(notes))


class _FusionOutput(NamedTuple):
    name: str
    fusion: Program
    number: int
    status: _Status

    @property
    def row(self) -> tuple[str, str, str]:
        outputs = self.fusion.outputs
        label = self.name if len(outputs) == 1 else f"{self.name} (output {self.number})"
        return label, str(outputs[self.number]), str(self.status)


class _Derivation:
    def __init__(self, program: Program, source: Input, options: Namespace) -> None:
        self._program, self._source, self._options = program, source, options
        self._calls = CallGraph(program.computation)
        self._bodies = [] if options.output else self._calls.bodies
        computations = [program.computation, *(body.computation for body in self._bodies)]
        self.size = sum(computation.inlined_size for computation in computations)

    @cached_property
    def _fusions(self) -> list[_FusionOutput]:
        if self._options.output or not isinstance(self._program, Module):
            return []
        return [
            _FusionOutput(name, fusion, number, _status(partial(fusion.analyze, number)))
            for name, fusion in self._program.fusions.items()
            for number in range(len(fusion.outputs))
        ]

    @property
    def _fusion_count(self) -> str:
        return counted(len({output.name for output in self._fusions}), "fusion")

    def _analyze(self, outputs: Sequence[int | str]) -> Analysis:
        return inputs.analyze(self._program, outputs, self._source, self._options)

    def in_full(self) -> Outcome:
        """Every fusion's status, and every map of the program and of its bodies."""
        program, texts = self._program, []
        if self._fusions:
            heading = f"{self._fusion_count}; pick one with --fusion NAME"
            texts.append(_table(heading, [output.row for output in self._fusions]))
        choices: list[Sequence[int | str]] = [self._options.output]
        if self._options.output is None:
            choices = [[number] for number in range(len(program.outputs))]
        shown = self._show_outputs(program.name, choices, self._analyze, is_entry=True)
        bodies = list(map(self._show_body, self._bodies))
        data = {
            "program": program.name,
            "fusions": [
                {"name": x.name, "output": x.number, **x.status._asdict()} for x in self._fusions
            ],
            **shown.data,
            "bodies": [body.data for body in bodies],
        }
        texts += [shown.text, *(body.text for body in bodies)]
        return Outcome("\n\n".join(filter(None, texts)), data)

    def _show_outputs(
        self,
        name: str,
        choices: Sequence[Sequence[int | str]],
        analyze: Callable[[Sequence[int | str]], Analysis],
        is_entry: bool = False,
    ) -> Outcome:
        texts, outputs = [], []
        for chosen in choices if self._options.full else choices[:_OUTPUTS_SHOWN]:
            try:
                analysis = analyze(chosen)
            except LimitError as error:
                if not (self._fusions or self._bodies):
                    raise
                shown = Outcome(f"not analysed: {error}", {"status": "too large"})
            else:
                shown = self._show_analysis(analysis, is_entry)
            label = f"{'outputs' if chosen[1:] else 'output'} {', '.join(map(str, chosen))}"
            texts.append(f"{label} of {name}: {shown.text}")
            outputs.append({"output": chosen if chosen[1:] else chosen[0]} | shown.data)
        if left_out := len(choices) - len(outputs):
            texts.append(f"{counted(left_out, 'more output')}: pick one with --output")
        return Outcome("\n\n".join(texts), {"outputs": outputs})

    def _show_analysis(self, analysis: Analysis, is_entry: bool) -> Outcome:
        """Requirements, and advice on what to materialize, are for the program's own outputs."""
        if not is_entry:
            return show_analysis(analysis, analysis.constraints)
        shown = show_analysis(
            analysis, inputs.with_requirements(analysis.constraints, self._options)
        )
        return stacked(shown, self._way_on(analysis)) if shown.data["conflict"] else shown

    def _way_on(self, analysis: Analysis) -> Outcome:
        from symtile.cli.views.cuts import show_least_cuts

        return show_least_cuts(analysis, require=self._options.require)

    def _show_body(self, body: Callee) -> Outcome:
        program = Program(body.computation)
        choices = [[number] for number in _computed_outputs(program)]
        shown = self._show_outputs(program.name, choices, program.analyze)
        data: dict[str, Any] = {
            "name": program.name,
            "role": body.role,
            "instruction": instruction_data(body.caller),
            "trips": body.trips,
        }
        return Outcome(shown.text and f"{_body_heading(body)}\n{shown.text}", data | shown.data)

    def summary(self) -> str:
        """What the program holds, one line for each of its first outputs, and how to see more."""
        program = self._program
        numbers = range(len(program.outputs))
        parts = [
            "\n".join([program.name, *labelled(self._contents(), indent=2)]),
            self._summary_of_outputs(
                "outputs; --output N gives one's maps, and what to materialize if it has no sizes",
                program,
                numbers,
                self._analyze,
                _OUTPUTS_SHOWN,
            ),
            self._summary_of_bodies(),
            self._summary_of_fusions(),
            "This is a summary; --full prints every map. "
            + (
                "`symtile fusions` ranks the fusions by estimated time."
                if self._fusions
                else "`symtile partition` cuts the program into kernels."
            ),
        ]
        return "\n\n".join(filter(None, parts))

    def _contents(self) -> dict[str, str]:
        computations = [self._program.computation, *(body.computation for body in self._bodies)]
        values = (x for c in computations for x in ancestors(flatten(c).outputs))
        instructions = [value.instruction for value in values if value.leaf == 0]
        reductions = [x for x in instructions if isinstance(x.operation, ops.Reduction)]
        return {
            "size": f"{counted(self.size, 'instruction')}, with calls inlined",
            "inputs": _arrays_text(self._program.inputs),
            "outputs": _arrays_text(self._program.outputs),
            "reductions": _tally(x.operation.opcode for x in reductions),
            "opaque": _tally(x.opcode for x in instructions if x.is_opaque),
        }

    def _summary_of_outputs(
        self,
        heading: str,
        program: Program,
        numbers: Sequence[int],
        analyze: Callable[[Sequence[int]], Analysis],
        limit: int,
    ) -> str:
        values = flatten(program.computation).outputs
        is_small = program.computation.inlined_size <= _SUMMARIZED_PROGRAM
        rows = [
            (
                str(number),
                f"{values[number]}",
                str(values[number].type),
                str(_status(partial(analyze, [number]))) if is_small else "",
            )
            for number in numbers[:limit]
        ]
        return _table(heading, rows, len(numbers))

    def _summary_of_bodies(self) -> str:
        programs = {body: Program(body.computation) for body in self._bodies}
        outputs = {body: _computed_outputs(program) for body, program in programs.items()}
        busy = [body for body in self._bodies if outputs[body]]
        largest = sorted(busy, key=lambda body: -body.computation.inlined_size)[: _ROWS_SHOWN // 2]
        tables = [
            self._summary_of_outputs(
                _body_heading(body),
                programs[body],
                outputs[body],
                programs[body].analyze,
                _OUTPUTS_OF_A_BODY_SHOWN,
            )
            for body in busy
            if body in largest
        ]
        lines = [(line,) for table in tables for line in table.splitlines()]
        if left_out := len(busy) - len(tables):
            lines.append((f"and {counted(left_out, 'smaller body', 'smaller bodies')}",))
        return _table("loops and branches; pick a body with --fusion NAME", lines) if busy else ""

    def _summary_of_fusions(self) -> str:
        if not self._fusions:
            return ""
        counts = Counter(output.status.status for output in self._fusions)
        totals = ", ".join(f"{counts[status]:,} {status}" for status in _STATUSES if counts[status])
        limited = [x for x in self._fusions if x.status.status != "all sizes valid"]
        limited.sort(key=lambda output: _STATUSES.index(output.status.status))
        alike: dict[tuple[str, ...], list[str]] = {}
        for label, *figures in (output.row for output in limited):
            alike.setdefault(tuple(figures), []).append(label)
        shown = list(alike.items())[:_ROWS_SHOWN]
        rows = [
            (f"{first} +{len(others)}" if others else first, *figures)
            for figures, (first, *others) in shown
        ]
        left_out = len(limited) - sum(len(labels) for _, labels in shown)
        heading = f"{self._fusion_count}; pick one with --fusion NAME\n  of their outputs: {totals}"
        return _table(heading, rows, len(rows) + left_out)


def _computed_outputs(body: Program) -> list[int]:
    """The outputs that take work, the largest first. Counters and unchanged state take none."""
    graph = flatten(body.computation)
    on_arrays: set[Value] = set()
    for value in ancestors(graph.outputs):
        if value.type.size > 1 or not on_arrays.isdisjoint(value.operands):
            on_arrays.add(value)
    on_arrays.difference_update(graph.inputs)
    numbers = [number for number, value in enumerate(graph.outputs) if value in on_arrays]
    return sorted(numbers, key=lambda number: -graph.outputs[number].type.size)


def _body_heading(body: Callee) -> str:
    trips = "" if body.trips is None else f", {counted(body.trips, 'trip')}"
    size = counted(body.computation.inlined_size, "instruction")
    return f"{body.computation.name}: {body.role} of {body.caller.label}, {size}{trips}"


def _table(heading: str, rows: Sequence[Sequence[str]], total: int = 0) -> str:
    """The rows under their heading, and how many of the `total` they leave out."""
    more = [f"and {total - len(rows):,} more"] if total > len(rows) else []
    return "\n  ".join([heading, *columns(rows), *more])


def _arrays_text(types: Sequence[ArrayType]) -> str:
    size = sum(ceil_div(x.size * x.bits, 8) for x in types)
    return f"{counted(len(types), 'array')}, {bytes_text(size)}"


def _tally(words: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in Counter(words).most_common())
