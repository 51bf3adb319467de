"""Checks an operation against its operands, and gives the type of its result."""

from symtile.graph.shapes import arithmetic, control, linalg, movement  # noqa: F401
from symtile.graph.shapes.movement import bitcast_layouts
from symtile.graph.shapes.signature import agree, result_type, stated_type

__all__ = ["agree", "bitcast_layouts", "result_type", "stated_type"]
