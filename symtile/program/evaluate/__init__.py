"""Evaluates a program on whole numpy arrays. It is the reference, and uses no indexing rule."""

from symtile.program.evaluate import (  # noqa: F401 (they register rules)
    control,
    linalg,
    movement,
    normalization,
)
from symtile.program.evaluate.interpreter import apply, computing, evaluate, require_evaluable
from symtile.program.evaluate.movement import along, as_indices

__all__ = ["along", "apply", "as_indices", "computing", "evaluate", "require_evaluable"]
