"""The commands. To add one, write a function and mark it with `@command`.

A command imports the stages that it needs when it runs, so that it loads no others.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symtile.cli import inputs
from symtile.cli.files import write_file
from symtile.cli.inputs import Input
from symtile.cli.outcome import Outcome, stacked
from symtile.cli.progress import ProgressLine
from symtile.cli.views.tiles import show_constraint, show_tile

_TILING_OPTIONS = ("--require", "--target", "--memory", "--dtype")
_GPU_OPTIONS = ("--warps", "--stages")
_PARTITION_OPTIONS = ("--fuse", "--donate")
_TILINGS_SHOWN, _STEPS_SHOWN = 10, 20

_Run = Callable[[Input, Namespace], Outcome]


class Command(NamedTuple):
    run: _Run
    summary: str
    options: Sequence[str]
    required: Sequence[str]
    without: Sequence[str]


COMMANDS: list[Command] = []


def command(
    summary: str, *options: str, required: Sequence[str] = (), without: Sequence[str] = ()
) -> Callable[[_Run], _Run]:
    """Makes a function the command of the same name. `main.py` defines the options.

    The command also takes those that are common to all, except for any in `without`.
    """

    def register(run: _Run) -> _Run:
        COMMANDS.append(Command(run, summary, [*required, *options], required, without))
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
    *_GPU_OPTIONS,
    "--pallas",
    "--svg",
    required=["--tile"],
)
def explain(source: Input, options: Namespace) -> Outcome:
    from symtile.cli.explanation import explain_sizes

    return explain_sizes(source, options)


@command(
    "run a tiling or a partition's kernels on numpy, and compare with a reference",
    *("--tile", "--dtype", "--inputs", "--seed", "--target", "--fuse"),
)
def verify(source: Input, options: Namespace) -> Outcome:
    from symtile.cli.verification import verify_input

    return verify_input(source, options)


@command("rank tilings", *_TILING_OPTIONS, "--pallas", "--triton-configs", "--top")
def tiles(source: Input, options: Namespace) -> Outcome:
    from symtile.cli.ranking import rank_tilings

    return rank_tilings(source, options, _top(options, _TILINGS_SHOWN))


def _top(options: Namespace, default: int) -> int:
    from symtile.arguments import as_int

    return default if options.top is None else as_int(options.top, "--top", minimum=1)


@command(
    "list a compiled module's fusions by estimated time",
    "--target",
    "--top",
    "--full",
    without=("--output", "--materialize", "--reductions"),
)
def fusions(source: Input, options: Namespace) -> Outcome:
    from symtile.cli.targets import DEFAULT_GPU, DEFAULT_TPU, required_device
    from symtile.cli.views.dumps import show_padding, show_step_costs
    from symtile.dumps.costs import step_costs
    from symtile.dumps.padding import has_tiled_layouts, padded_arrays

    top = _top(options, _STEPS_SHOWN)
    program = inputs.load_program(source, options)
    entry = program.computation
    is_tiled = has_tiled_layouts(entry)
    device = required_device(options, DEFAULT_TPU if is_tiled else DEFAULT_GPU)
    with ProgressLine("distinct steps") as progress:
        costs = step_costs(entry, device, progress)
    parts = [show_step_costs(program.name, costs, device, len(costs) if options.full else top)]
    if is_tiled:
        parts.append(show_padding(padded_arrays(entry), in_full=options.full))
    return stacked(*parts)


@command(
    "cut a program into kernels for a device",
    *("--target", *_PARTITION_OPTIONS, "--dtype", "--top", "--full"),
    without=("--output", "--reductions"),
)
def partition(source: Input, options: Namespace) -> Outcome:
    from symtile.cli.partitioning import explain_cuts, partition_of
    from symtile.cli.targets import DEFAULT_GPU, required_device
    from symtile.cli.views.partitions import cuts_data, partition_data, partition_text

    top, device = _top(options, _STEPS_SHOWN), required_device(options, DEFAULT_GPU)
    found = partition_of(inputs.load_program(source, options), device, options)
    if options.json or options.full:  # that takes long, and the short text shows only a few
        explain_cuts(found)
    if options.json:
        return Outcome("", partition_data(found) | cuts_data(found.cuts))
    return Outcome(partition_text(found, None if options.full else top), {})


@command(
    "write kernels in Triton, Pallas or pseudocode",
    "--tile",
    *_TILING_OPTIONS,
    *_GPU_OPTIONS,
    *_PARTITION_OPTIONS,
    "-o",
    required=["--to"],
)
def emit(source: Input, options: Namespace) -> Outcome:
    from symtile.cli.emission import emit_source

    text, data, _ = emit_source(source, options)
    data = {"language": options.to, **data, "source": text}
    if options.o is None:
        return Outcome(text.removesuffix("\n"), data)
    write_file(options.o, text)
    return Outcome(f"wrote {options.o}", data | {"file": str(options.o)})


@command(
    "write one self-contained HTML page",
    "--tile",
    *_TILING_OPTIONS,
    *_GPU_OPTIONS,
    *_PARTITION_OPTIONS,
    required=["-o"],
)
def report(source: Input, options: Namespace) -> Outcome:
    from symtile.cli.reporting import report_page

    page = report_page(source, options)
    write_file(options.o, page)
    return Outcome(f"wrote {options.o}", {"file": str(options.o)})
