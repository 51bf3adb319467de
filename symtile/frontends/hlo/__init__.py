"""Reads XLA's HLO text into a program."""

from symtile.frontends.hlo.loading import load_hlo, read_hlo

__all__ = ["load_hlo", "read_hlo"]
