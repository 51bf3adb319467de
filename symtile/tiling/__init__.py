"""Symbolic tiles, constraints on tile sizes, and verdicts."""

from symtile.tiling import require
from symtile.tiling.box import Tile, as_cell
from symtile.tiling.conditions import (
    ALWAYS,
    LARGEST_SIZE,
    NEVER,
    AllOf,
    Box,
    Condition,
    Rewriter,
    Within,
    all_of,
    any_of,
    divides,
    equals,
    within,
)
from symtile.tiling.constraint import Clause, Constraint, size_variable
from symtile.tiling.cover import narrowed, smallest_operand
from symtile.tiling.deadline import check_time, time_limit, timed
from symtile.tiling.group import Group, unmasked
from symtile.tiling.require import Requirement, as_constraint
from symtile.tiling.search import undecided
from symtile.tiling.symbolic_tile import SymbolicTile
from symtile.tiling.verdict import Verdict, judge
from symtile.tiling.witness import Cover, Witness

__all__ = [
    "ALWAYS",
    "LARGEST_SIZE",
    "NEVER",
    "AllOf",
    "Box",
    "Clause",
    "Condition",
    "Constraint",
    "Cover",
    "Group",
    "Requirement",
    "Rewriter",
    "SymbolicTile",
    "Tile",
    "Verdict",
    "Within",
    "Witness",
    "all_of",
    "any_of",
    "as_cell",
    "as_constraint",
    "check_time",
    "divides",
    "equals",
    "judge",
    "narrowed",
    "require",
    "size_variable",
    "smallest_operand",
    "time_limit",
    "timed",
    "undecided",
    "unmasked",
    "within",
]
