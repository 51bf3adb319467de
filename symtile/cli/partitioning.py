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
    if (options.fuse or options.donate) and (given or not hardware.device):
        flag = "--fuse" if options.fuse else "--donate"
        raise ArgumentError(
            f"{flag} is for a partition, and this asks for one kernel",
            fix=f"leave out {given[0]}" if given else "name a device with --target",
        )
    return hardware.device is not None and not given


def partition_of(program: Program, device: Device, options: Namespace) -> Partition:
    names = {key: getattr(options, key) or () for key in ("materialize", "fuse", "donate")}
    with ProgressLine("partitioning", counts=False) as progress:
        return program.partition(device, progress=progress, **names)


def explain_cuts(partition: Partition) -> None:
    """Finds the reason for every cut, which the partition then keeps, and shows the progress."""
    steps = list(partition.all_steps())
    with ProgressLine("steps explained") as progress:
        for done, step in enumerate(steps, 1):
            partition.cuts_of(step)
            progress(done, len(steps))
