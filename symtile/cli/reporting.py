"""`report`: the page of a partition, or of one kernel."""

from argparse import Namespace
from pathlib import Path

from symtile.cli import inputs
from symtile.cli.inputs import Input
from symtile.cli.partitioning import explain_cuts, partition_of, wants_partition
from symtile.cli.targets import load_tilings, read_hardware
from symtile.partition import KernelStep
from symtile.render.listing import listed_steps
from symtile.render.report import Report
from symtile.render.report_partition import PartitionReport
from symtile.tiling import time_limit


def report_page(source: Input, options: Namespace) -> str:
    """A partition that is a single kernel gets the fuller page of that kernel."""
    if source.kind == "hlo":
        title = f"{Path(source.name).name} {options.fusion or ''}".strip()
    else:  # the equation, or the map as the user wrote it, without its long domain
        title = source.text.partition("domain:")[0].strip().rstrip(", \n")
    hardware = read_hardware(options)
    if wants_partition(hardware, options) and hardware.device:
        partition = partition_of(inputs.load_program(source, options), hardware.device, options)
        match [entry.step for entry in listed_steps(partition)]:
            case [KernelStep(tiling=tiling)]:
                return Report(tiling.tilings, title=title).html()
        explain_cuts(partition)
        return PartitionReport(partition, title=title).html()
    with time_limit():
        tilings = load_tilings(source, hardware, options)
        launch = {"num_warps": options.warps, "num_stages": options.stages}
        return Report(tilings, options.tile, title=title, **launch).html()
