"""Checks an operation against its operands, and gives the type of its result."""

from symtile.program.shapes import (  # noqa: F401 (they register rules)
    arithmetic,
    control,
    linalg,
    movement,
)
from symtile.program.shapes.movement import bitcast_layouts
from symtile.program.shapes.signature import agree, result_type, stated_type

__all__ = ["agree", "bitcast_layouts", "result_type", "stated_type"]
