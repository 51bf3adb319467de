"""Compares a tile-by-tile run with the evaluation on whole arrays."""

from symtile.program.verification.comparison import compare
from symtile.program.verification.random_inputs import random_array
from symtile.program.verification.trials import Comparison, verify

__all__ = ["Comparison", "compare", "random_array", "verify"]
