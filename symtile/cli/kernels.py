"""Finds the kernel that `emit` writes: its outputs, and its sizes if the options give none."""

from __future__ import annotations

from argparse import Namespace

from symtile.cli import inputs
from symtile.cli.inputs import Input
from symtile.errors import ArgumentError, TilingError
from symtile.kernel.kernel import Kernel
from symtile.program import Analysis, Program
from symtile.program.default_sizes import (
    MEMORY_OF_LANGUAGE,
    TARGET_OF_LANGUAGE,
    ranked_sizes,
    unranked_sizes,
)
from symtile.tiling import time_limit
from symtile.tuning import Tilings


def load_kernel(source: Input, options: Namespace) -> Kernel:
    """The kernel at `--tile`, or else at the best sizes. It suits any limits that are given."""
    program = inputs.load_program(source, options)
    has_limits = any(x is not None for x in (options.target, options.memory, options.require))
    if options.tile is not None:
        analysis = _analyze(program, source, options, cut_loops=False)
        if has_limits:
            inputs.tilings_of(analysis, options).limits.check(options.tile).require()
        return analysis.kernel(options.tile)

    analysis = _analyze(program, source, options, cut_loops=True)
    language = "triton" if options.to == "pseudocode" else options.to
    target, memory = TARGET_OF_LANGUAGE[language], MEMORY_OF_LANGUAGE[language]
    with time_limit():
        tilings = inputs.tilings_of(analysis, options, target, memory)
        if has_limits:
            return _best_within_limits(tilings)
        if (sizes := ranked_sizes(tilings, language)) is not None:
            return analysis.kernel(sizes)
    # With no sizes for its loops, the kernel chooses steps that suit each of them.
    analysis = _analyze(program, source, options, cut_loops=False)
    return analysis.kernel(unranked_sizes(analysis, language))


def _analyze(program: Program, source: Input, options: Namespace, *, cut_loops: bool) -> Analysis:
    """The analysis of the outputs that `--output` names, or of them all."""
    outputs = options.output or list(range(len(program.outputs)))
    try:
        return inputs.analyze(program, outputs, source, options, cut_loops=cut_loops)
    except ArgumentError as error:
        if not options.output and error.message.startswith("no one grid"):
            error.fix = f"pick among the {len(outputs)} outputs with --output"
        raise


def _best_within_limits(tilings: Tilings) -> Kernel:
    if conflict := tilings.conflict():
        raise TilingError(
            f"no tiling fits ({', '.join(tilings.limits.notes[-2:])})",
            cause="; ".join(f"`{x}` from {x.origin}: {x.why}" for x in conflict),
            fix="; ".join(filter(None, (x.fix for x in conflict)))
            or "relax the limits, or leave them out to get a kernel at small sizes",
        )
    return tilings.best(1)[0].kernel()
