"""Reads a torch model into a program, by way of `torch.export`."""

from symtile.frontends.torch.exporting import from_torch, read_pt2

__all__ = ["from_torch", "read_pt2"]
