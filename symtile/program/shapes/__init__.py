"""Checks an operation against its operands, and gives the type of its result."""

from symtile.program.shapes import arithmetic, control, movement  # noqa: F401 (they register rules)
from symtile.program.shapes.movement import bitcast_layouts
from symtile.program.shapes.signature import agree, result_type, stated_type

__all__ = ["agree", "bitcast_layouts", "result_type", "stated_type"]
