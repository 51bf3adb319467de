"""Symbolic tiles, constraints on tile sizes, and verdicts."""

from symtile.affine import check_time, time_limit, timed
from symtile.tiling import require
from symtile.tiling.clause import Clause, MapEvidence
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
from symtile.tiling.constraint import Constraint, without_spares
from symtile.tiling.domains import narrowed, smallest_operand, unmasked
from symtile.tiling.require import Requirement, as_constraint
from symtile.tiling.search import Branch, branch_and_bound
from symtile.tiling.symbolic_tile import SymbolicTile
from symtile.tiling.tile import Tile, as_cell
from symtile.tiling.verdict import Verdict, judge
from symtile.tiling.witness import Cover, Witness

__all__ = [
    "ALWAYS",
    "LARGEST_SIZE",
    "NEVER",
    "AllOf",
    "Box",
    "Branch",
    "Clause",
    "Condition",
    "Constraint",
    "Cover",
    "MapEvidence",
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
    "branch_and_bound",
    "check_time",
    "divides",
    "equals",
    "judge",
    "narrowed",
    "require",
    "smallest_operand",
    "time_limit",
    "timed",
    "unmasked",
    "within",
    "without_spares",
]
