"""Compares a tile-by-tile run with the evaluation on whole arrays."""

from symtile.kernel.verification.comparison import compare
from symtile.kernel.verification.random_inputs import random_array
from symtile.kernel.verification.trials import Comparison, verify

__all__ = ["Comparison", "compare", "random_array", "verify"]
