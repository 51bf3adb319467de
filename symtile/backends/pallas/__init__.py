"""Pallas for TPUs: whole kernels, and block specs that are exported or else written by hand."""

from symtile.backends.pallas.lint import Finding, Findings, lint_blocks
from symtile.backends.pallas.module import pallas_source
from symtile.backends.pallas.specs import PallasInput, PallasSpecs

__all__ = ["Finding", "Findings", "PallasInput", "PallasSpecs", "lint_blocks", "pallas_source"]
