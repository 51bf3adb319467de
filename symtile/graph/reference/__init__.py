"""Evaluates a program on whole numpy arrays. It is the reference, and uses no indexing rule."""

from symtile.graph.reference import control, elementwise, linalg, mapped, movement  # noqa: F401
from symtile.graph.reference.interpreter import apply, computing, evaluate, require_evaluable
from symtile.graph.reference.movement import along, as_indices

__all__ = ["along", "apply", "as_indices", "computing", "evaluate", "require_evaluable"]
