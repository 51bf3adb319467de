"""The commands. To add one, write a function and mark it with `@command`.

A command imports the stages that it needs when it runs, so that it loads no others.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from symtile.cli import inputs
from symtile.cli.files import write_file
from symtile.cli.inputs import Input
from symtile.cli.outcome import Outcome, stacked
from symtile.cli.progress import ProgressLine
from symtile.cli.views.analyses import analysis_data, show_failing_instruction, show_reads
from symtile.cli.views.tiles import show_constraint, show_middle_tile, show_tile, show_verdict
from symtile.cli.views.tilings import show_pallas, show_ranking, show_tiling
from symtile.errors import LimitError, UndecidedError, UnsupportedError

if TYPE_CHECKING:
    from symtile.arguments import Shape
    from symtile.program import Analysis
    from symtile.render.picture import Picture
    from symtile.tiling import Verdict

_DEFAULT_SIZE = 8
_TILING_OPTIONS = ("--require", "--target", "--memory", "--dtype")

_Run = Callable[[Input, Namespace], Outcome]


class Command(NamedTuple):
    run: _Run
    summary: str
    options: Sequence[str]
    required: Sequence[str]


COMMANDS: list[Command] = []


def command(summary: str, *options: str, required: Sequence[str] = ()) -> Callable[[_Run], _Run]:
    """Makes a function the command of the same name. `main.py` defines the options."""

    def register(run: _Run) -> _Run:
        COMMANDS.append(Command(run, summary, [*required, *options], required))
        return run

    return register


@command("print maps, symbolic tiles and constraints", "--require", "--full")
def derive(source: Input, options: Namespace) -> Outcome:
    if source.kind == "map":
        tile = inputs.load_tile(source, options)
        constraint = inputs.with_requirements(tile.constraints, options)
        return stacked(show_tile(tile), show_constraint(constraint))
    from symtile.cli.derivation import derive_program

    return derive_program(source, options)


@command(
    "give the verdict on tile sizes, with cause, witness and fix",
    *_TILING_OPTIONS,
    "--pallas",
    "--svg",
    required=["--tile"],
)
def explain(source: Input, options: Namespace) -> Outcome:
    from symtile.tiling import SymbolicTile, judge, time_limit

    sizes = options.tile
    has_target = options.pallas or options.target is not None or options.memory is not None
    with time_limit() if has_target else nullcontext():
        subject: SymbolicTile | Analysis
        verdict: Verdict
        tilings = None
        if has_target:
            subject = inputs.load_analysis(source, options)
            tilings = inputs.tilings_of(subject, options)
            verdict = against_target = tilings.limits.check(sizes)
        else:
            load = inputs.load_tile if source.kind == "map" else inputs.load_analysis
            subject = load(source, options)
            verdict = judge(inputs.with_requirements(subject.constraints, options), sizes)

        parts, picture = [show_verdict(verdict)], verdict.picture
        tiling = tilings.at(sizes) if verdict and tilings is not None else None
        if tiling is not None:
            parts.append(show_tiling(tiling))
        if not isinstance(subject, SymbolicTile):
            checked = subject.check(sizes) if tilings is None else against_target
            parts.append(show_failing_instruction(checked.instruction))
            if verdict:
                parts.append(show_reads(subject, sizes))
            if options.svg and picture is None:
                picture = _draw_first_input(subject, verdict.sizes)
        elif verdict and 0 not in subject.out_shape:
            box, picture = show_middle_tile(subject, sizes)
            parts.append(box)
        if options.svg:
            parts.append(_write_svg(picture, options.svg))
        if tiling is not None and options.pallas:
            parts.append(show_pallas(tiling))
    return stacked(*parts)


def _draw_first_input(analysis: Analysis, sizes: Shape) -> Picture | None:
    """What one tile reads of the first input that is not a scalar."""
    from symtile.render.picture import draw_middle_tile

    arrays = [node for nodes in analysis.input_nodes for node in nodes if node.value.type.shape]
    with suppress(UndecidedError):
        return draw_middle_tile(arrays[0].tile, sizes) if arrays else None
    return None


def _write_svg(picture: Picture | None, path: Path) -> Outcome:
    if picture is None:
        return Outcome(f"there is nothing to draw, so {path} was not written", {"svg": None})
    write_file(path, picture.svg())
    return Outcome("", {"svg": str(path)})


@command(
    "run a tiling on numpy, and compare with a reference", "--tile", "--dtype", "--inputs", "--seed"
)
def verify(source: Input, options: Namespace) -> Outcome:
    if source.kind == "map":
        return _verify_plan(source, options)
    program = inputs.load_program(source, options)
    analysis = inputs.analyze(program, options.output or [0], source, options)
    sizes = _small_sizes(analysis) if options.tile is None else options.tile
    verdict = analysis.check(sizes)
    args = []
    if options.inputs:
        args = inputs.read_arrays(options.inputs, analysis.inputs, len(program.inputs))
    with ProgressLine("tiles") as progress:
        result = analysis.verify(sizes, *args, seed=options.seed, progress=progress)
    data = {"verified": True, **result._asdict()}
    if not verdict:
        covered = Outcome(f"\nwith covering boxes instead, {result}", data)
        return stacked(show_verdict(verdict), covered)
    lines = [verdict.summary, str(result)]
    with suppress(UnsupportedError, LimitError):
        plan = analysis.plan(sizes[: len(analysis.shape)])
        lines += ["", f"it only moves data, so it is one plan:\n{plan}", str(plan.verify())]
        data["plan"] = str(plan)
    return Outcome("\n".join(lines), {"status": "valid", "sizes": sizes, **data})


def _verify_plan(source: Input, options: Namespace) -> Outcome:
    """Lowers a map on the smallest operand that holds its reads, and checks the plan."""
    from symtile.plan import lower
    from symtile.tiling import smallest_operand

    tile = inputs.load_tile(source, options)
    if options.tile is not None and not (verdict := tile.check(options.tile)):
        return show_verdict(verdict)
    shape, dtype = smallest_operand(tile.map), inputs.element_dtype(options)
    plan = lower(tile.map, shape, dtype, sizes=options.tile, out_shape=tile.out_shape)
    result = plan.verify()
    data = {
        "status": "valid",
        "verified": True,
        "sizes": plan.sizes,
        "operand_shape": shape,
        "plan": str(plan),
    }
    return Outcome(f"{plan}\n{result}", data)


def _small_sizes(analysis: Analysis) -> Shape:
    """Small sizes, which are valid if any are."""
    sizes = tuple(max(1, min((extent + 1) // 2, _DEFAULT_SIZE)) for extent in analysis.extents)
    nearest = analysis.check(sizes).nearest
    return nearest[0] if nearest else sizes


@command("rank valid tilings", *_TILING_OPTIONS, "--pallas", "--top")
def tiles(source: Input, options: Namespace) -> Outcome:
    from symtile.arguments import as_int
    from symtile.tiling import time_limit

    count = as_int(options.top, "--top", minimum=1)
    with time_limit():
        tilings = inputs.tilings_of(inputs.load_analysis(source, options), options)
        best = tilings.best(count)
        parts = [show_ranking(tilings, best)]
        if best and options.pallas:
            parts.append(show_pallas(best[0]))
    return stacked(*parts)


@command(
    "write a kernel in Triton, Pallas or pseudocode",
    "--tile",
    *_TILING_OPTIONS,
    "-o",
    required=["--to"],
)
def emit(source: Input, options: Namespace) -> Outcome:
    from symtile.cli.kernels import load_kernel

    kernel = load_kernel(source, options)
    text = f"{kernel}\n" if options.to == "pseudocode" else kernel.source(options.to)
    data = {
        "language": options.to,
        "sizes": kernel.sizes,
        "grid": kernel.grid,
        "inputs": [value.name for value in kernel.inputs],
        **analysis_data(kernel.analysis),
        "source": text,
    }
    if options.o is None:
        return Outcome(text.removesuffix("\n"), data)
    write_file(options.o, text)
    return Outcome(f"wrote {options.o}", data | {"file": str(options.o)})


@command("write one self-contained HTML page", "--tile", *_TILING_OPTIONS, required=["-o"])
def report(source: Input, options: Namespace) -> Outcome:
    from symtile.render.report import Report
    from symtile.tiling import time_limit

    if source.kind == "hlo":
        title = f"{Path(source.name).name} {options.fusion or ''}".strip()
    else:  # the equation, or the map as the user wrote it, without its long domain
        title = source.text.partition("domain:")[0].strip().rstrip(", \n")
    with time_limit():
        tilings = inputs.tilings_of(inputs.load_analysis(source, options), options)
        page = Report(tilings, options.tile, title=title).html()
    write_file(options.o, page)
    return Outcome(f"wrote {options.o}", {"file": str(options.o)})
