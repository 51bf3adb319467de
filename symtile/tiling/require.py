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

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

from symtile.affine import Var
from symtile.arguments import Shape, as_int
from symtile.errors import ArgumentError, ArgumentTypeError, LimitError, ParseError
from symtile.tiling.conditions import LARGEST_SIZE, Condition, divides, equals, within
from symtile.tiling.constraint import Clause, Constraint, size_variable

MAX_AXIS = 255

Requirement: TypeAlias = Constraint | str | Sequence[Constraint | str] | None


def power_of_two(axis: int) -> Constraint:
    """The size on `axis` is 1, 2, 4, 8, ..."""
    return _on(axis, "a power of two", lambda t: divides(t, LARGEST_SIZE))


def multiple_of(axis: int, factor: int) -> Constraint:
    factor = as_int(factor, "factor", minimum=1)
    return _on(axis, f"a multiple of {factor}", lambda t: divides(factor, t))


def divisor_of(axis: int, multiple: int) -> Constraint:
    multiple = as_int(multiple, "multiple", minimum=1)
    return _on(axis, f"a divisor of {multiple}", lambda t: divides(t, multiple))


def exactly(axis: int, size: int) -> Constraint:
    size = as_int(size, "size", minimum=1)
    return _on(axis, str(size), lambda t: equals(t, size))


def at_least(axis: int, size: int) -> Constraint:
    size = as_int(size, "size")
    return _on(axis, f"at least {size}", lambda t: within(t, lower=size))


def at_most(axis: int, size: int) -> Constraint:
    size = as_int(size, "size")
    return _on(axis, f"at most {size}", lambda t: within(t, upper=size))


def parse(rule: str, rank: int = MAX_AXIS + 1) -> Constraint:
    """One of the requirements above, written as it prints, on an output of `rank`.

    >>> print(parse("128 divides t1") & parse("t0 is a power of two") & parse("t0<=64"))
    128 divides t1 and t0 is a power of two and t0 <= 64
    """
    for pattern, build in _SPELLINGS.items():
        words = pattern.replace("AXIS", "t(?P<axis>[0-9]{1,3})").replace("N", "(?P<n>[0-9]{1,38})")
        if match := re.fullmatch(words.replace(" ", r"\s*"), str(rule).strip()):
            numbers = {name: int(digits) for name, digits in match.groupdict().items()}
            axis = numbers.pop("axis")
            if axis >= rank:
                raise ArgumentError(f"{rule!r} names axis {axis}, but the output's rank is {rank}")
            return build(axis, *numbers.values())
    raise ParseError(
        f"cannot read the requirement {rule!r:.60}",
        fix="write one like '8 divides t0', 't0 divides 96', 't1 is a power of two', "
        "'t0 == 4', 't0 >= 8' or 't0 <= 64'",
    )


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


_SPELLINGS: dict[str, Callable[..., Constraint]] = {
    "AXIS is a power of two": power_of_two,
    "N divides AXIS": multiple_of,
    "AXIS divides N": divisor_of,
    "AXIS ==? N": exactly,
    "AXIS >= N": at_least,
    "AXIS <= N": at_most,
}


def _on(axis: int, wanted: str, condition: Callable[[Var], Condition]) -> Constraint:
    axis = as_int(axis, "axis", minimum=0)
    if axis > MAX_AXIS:
        raise LimitError(f"axis {axis} is past the limit of {MAX_AXIS}")
    clause = Clause(condition(size_variable(axis)), f"t{axis} must be {wanted}", "your requirement")
    return Constraint([LARGEST_SIZE] * (axis + 1), [clause])
