"""Cuts a program into kernels for a device, and runs or emits them together."""

from symtile.partition.least import LeastCuts, least_cuts
from symtile.partition.partition import ControlStep, Partition
from symtile.partition.steps import Buffer, Cut, KernelStep, LibraryStep, PartitionStep

__all__ = [
    "Buffer",
    "ControlStep",
    "Cut",
    "KernelStep",
    "LeastCuts",
    "LibraryStep",
    "Partition",
    "PartitionStep",
    "least_cuts",
]
