"""A graph of operations: its evaluation, its analysis, and runs tile by tile."""

from symtile.analysis.nodes import Access, Node
from symtile.program.analysis import Analysis
from symtile.program.builder import from_contraction, from_map
from symtile.program.program import Module, Program

__all__ = ["Access", "Analysis", "Module", "Node", "Program", "from_contraction", "from_map"]
