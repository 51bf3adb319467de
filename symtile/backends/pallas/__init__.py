"""Block specs for Pallas: exported from a tiling, or written by hand and checked."""

from symtile.backends.pallas.lint import Finding, Findings, lint_blocks
from symtile.backends.pallas.specs import PallasInput, PallasSpecs

__all__ = ["Finding", "Findings", "PallasInput", "PallasSpecs", "lint_blocks"]
