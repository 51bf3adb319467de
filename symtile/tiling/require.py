"""Requirements of your own on tile sizes, to combine with a tile's constraints.

>>> from symtile import IndexingMap, SymbolicTile, require
>>> m = IndexingMap.parse("(d0) -> (d0 floordiv 6, d0 mod 6), domain: d0 in [0, 47]")
>>> wanted = require.power_of_two(0) & require.at_least(0, 4) & require.at_most(0, 32)
>>> for clause in (SymbolicTile.from_indexing_map(m).constraints & wanted).conflict():
...     print(clause)
t0 divides 6 or 6 divides t0
t0 is a power of two
t0 >= 4
"""

from collections.abc import Sequence
from typing import TypeAlias

from symtile.arguments import Shape
from symtile.errors import ArgumentError, ArgumentTypeError
from symtile.tiling.clause import MAX_AXIS, Clause, parse_clause, required_clause
from symtile.tiling.constraint import Constraint

Requirement: TypeAlias = Constraint | str | Sequence[Constraint | str] | None


def power_of_two(axis: int) -> Constraint:
    """The size on `axis` is 1, 2, 4, 8, ..."""
    return Constraint(*required_clause("AXIS is a power of two", axis))


def multiple_of(axis: int, factor: int) -> Constraint:
    return Constraint(*required_clause("N divides AXIS", axis, factor))


def divisor_of(axis: int, multiple: int) -> Constraint:
    return Constraint(*required_clause("AXIS divides N", axis, multiple))


def exactly(axis: int, size: int) -> Constraint:
    return Constraint(*required_clause("AXIS == N", axis, size))


def at_least(axis: int, size: int) -> Constraint:
    return Constraint(*required_clause("AXIS >= N", axis, size))


def at_most(axis: int, size: int) -> Constraint:
    return Constraint(*required_clause("AXIS <= N", axis, size))


def parse(rule: str, rank: int = MAX_AXIS + 1) -> Constraint:
    """One of the requirements above, written as it prints, on an output of `rank`.

    >>> print(parse("128 divides t1") & parse("t0 is a power of two") & parse("t0<=64"))
    128 divides t1 and t0 is a power of two and t0 <= 64
    """
    return Constraint(*parse_clause(rule, rank))


def as_constraint(requirement: Requirement, extents: Shape) -> Constraint:
    """One requirement or a list of them, as constraints or text, on an output of `extents`."""
    clauses: list[Clause] = []
    for given in requirement if isinstance(requirement, list | tuple) else [requirement]:
        one = parse(given, len(extents)) if isinstance(given, str) else given
        if one is None:
            continue
        if not isinstance(one, Constraint):
            raise ArgumentTypeError(
                f"a requirement must be a Constraint or text, not {one!r:.60}",
                fix="write one like '8 divides t0', or require.multiple_of(0, 8)",
            )
        if len(one.extents) > len(extents):
            raise ArgumentError(
                f"the requirement names axis {len(one.extents) - 1}, but the rank is {len(extents)}"
            )
        clauses += one.on(extents).clauses
    return Constraint(extents, clauses)
