"""`verify`: checks the plan of a map, one kernel of a program, or each kernel of a partition.

It imports each stage only when its input needs that one.
"""

from __future__ import annotations

from argparse import Namespace
from contextlib import suppress
from typing import TYPE_CHECKING

from symtile.cli import inputs
from symtile.cli.inputs import Input
from symtile.cli.outcome import Outcome, stacked
from symtile.cli.progress import ProgressLine
from symtile.cli.views.tiles import show_verdict
from symtile.errors import ArgumentError, LimitError, UnsupportedError
from symtile.text import columns, counted

if TYPE_CHECKING:
    from symtile.arguments import Shape
    from symtile.program import Analysis

_DEFAULT_SIZE = 8


def verify_input(source: Input, options: Namespace) -> Outcome:
    if options.target or options.fuse:
        return _verify_partition(source, options)
    if source.kind == "map":
        return _verify_plan(source, options)
    program = inputs.load_program(source, options)
    analysis = inputs.analyze(program, options.output or [0], source, options)
    sizes = _small_sizes(analysis) if options.tile is None else options.tile
    verdict = analysis.check(sizes)
    args = []
    if options.inputs:
        args = inputs.read_arrays(options.inputs, analysis.inputs, len(program.inputs))
    with ProgressLine("verifying", counts=False) as progress:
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


def _verify_partition(source: Input, options: Namespace) -> Outcome:
    from symtile.cli.partitioning import partition_of, wants_partition
    from symtile.cli.targets import DEFAULT_GPU, read_hardware, required_device

    device = required_device(options, DEFAULT_GPU)
    if options.inputs or not wants_partition(read_hardware(options), options):
        raise ArgumentError(
            "with --target, verify checks each kernel of the partition, on seeded inputs",
            fix="leave out --target, or else --tile, --output, --reductions and --inputs",
        )
    partition = partition_of(inputs.load_program(source, options), device, options)
    with ProgressLine("verifying", counts=False) as progress:
        results = partition.verify(seed=options.seed, progress=progress)
    heading = f"{partition.name} on the {device.name}: {counted(len(results), 'distinct kernel')}"
    lines = columns([(name, str(result)) for name, result in results.items()])
    kernels = [{"name": name, **result._asdict()} for name, result in results.items()]
    return Outcome("\n  ".join([heading, *lines]), {"verified": True, "kernels": kernels})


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
