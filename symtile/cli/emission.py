"""`emit`: the source of a whole partition, or of one kernel."""

from __future__ import annotations

from argparse import Namespace

from symtile.cli import inputs
from symtile.cli.inputs import Input
from symtile.cli.outcome import Outcome
from symtile.cli.partitioning import partition_of, wants_partition
from symtile.cli.targets import (
    DEFAULT_DEVICES,
    DEFAULT_GPU,
    Hardware,
    read_hardware,
    require_language,
    tilings_of,
    verdict_on_tile,
)
from symtile.cli.views.analyses import analysis_data
from symtile.cli.views.partitions import partition_data, partition_pseudocode
from symtile.errors import ArgumentError, TilingError
from symtile.kernel.kernel import Kernel
from symtile.program import Analysis, Program
from symtile.tiling import time_limit
from symtile.tuning import DeviceTilings


def emit_source(source: Input, options: Namespace) -> Outcome:
    """The outcome's text is the source, and its data says what that computes, and how."""
    needs_device = options.tile is None or options.warps is not None or options.stages is not None
    default = DEFAULT_DEVICES.get(options.to, DEFAULT_GPU) if needs_device else None
    hardware = read_hardware(options, default)
    program = inputs.load_program(source, options)
    if wants_partition(hardware, options) and hardware.device:
        require_language(hardware, options.to)
        partition = partition_of(program, hardware.device, options)
        is_pseudocode = options.to == "pseudocode"
        text = partition_pseudocode(partition) if is_pseudocode else partition.source(options.to)
        arguments = [buffer.name for buffer in partition.inputs]
        return Outcome(text, {"inputs": arguments, **partition_data(partition)})
    with time_limit():
        kernel = _one_kernel(_analyze(program, source, options), hardware, options)
    data = {
        "sizes": kernel.sizes,
        "grid": kernel.grid,
        "num_warps": kernel.options.num_warps,
        "num_stages": kernel.options.num_stages,
        "inputs": [value.name for value in kernel.inputs],
        **analysis_data(kernel.analysis),
    }
    return Outcome(f"{kernel}\n" if options.to == "pseudocode" else kernel.source(options.to), data)


def _analyze(program: Program, source: Input, options: Namespace) -> Analysis:
    """The analysis of the outputs that `--output` names, or of them all."""
    outputs = options.output or list(range(len(program.outputs)))
    try:
        return inputs.analyze(program, outputs, source, options, cut_loops=True)
    except ArgumentError as error:
        if not options.output and error.message.startswith("no one grid"):
            error.fix = f"pick among the {len(outputs)} outputs with --output"
        raise


def _one_kernel(analysis: Analysis, hardware: Hardware, options: Namespace) -> Kernel:
    """The kernel at `--tile`, or else at the best sizes. It suits any limits that are given."""
    if not any([*hardware, options.memory, options.require]):
        return analysis.kernel(options.tile)
    tilings = tilings_of(analysis, hardware, options)
    if isinstance(tilings, DeviceTilings) and tilings.refusal:
        raise tilings.refusal
    if options.tile is not None:
        verdict_on_tile(tilings, options).require()
    if not isinstance(tilings, DeviceTilings):
        return analysis.kernel(options.tile)
    if options.tile is not None:
        return tilings.at(options.tile, num_warps=options.warps, num_stages=options.stages).kernel()
    if conflict := tilings.conflict():
        raise TilingError(
            f"no tiling fits the {tilings.device.name}",
            cause="; ".join(f"from {x.origin}: {x.why}" for x in conflict),
            fix="; ".join(filter(None, (x.fix for x in conflict))) or "relax the limits",
        )
    return tilings.best(1)[0].kernel()
