"""Partitions INPUT, for the commands that take a whole program."""

from argparse import Namespace

from symtile.cli.progress import ProgressLine
from symtile.cli.targets import Hardware
from symtile.errors import ArgumentError
from symtile.partition import Partition
from symtile.program import Program
from symtile.tuning import Device

_ONE_KERNEL_OPTIONS = ("tile", "output", "reductions", "require", "memory")


def wants_partition(hardware: Hardware, options: Namespace) -> bool:
    """Whether the options name a device, and nothing that is about a single kernel."""
    given = [f"--{name}" for name in _ONE_KERNEL_OPTIONS if getattr(options, name) is not None]
    given += [f"--target {rules.name}" for rules in hardware.rules]
    if options.fuse and (given or not hardware.device):
        raise ArgumentError(
            "--fuse is for a partition, and this asks for one kernel",
            fix=f"leave out {given[0]}" if given else "name a device with --target",
        )
    return hardware.device is not None and not given


def partition_of(program: Program, device: Device, options: Namespace) -> Partition:
    materialize, fuse = options.materialize or (), options.fuse or ()
    with ProgressLine("partitioning", counts=False) as progress:
        return program.partition(device, materialize=materialize, fuse=fuse, progress=progress)
