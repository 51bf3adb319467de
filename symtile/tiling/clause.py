"""`Clause`: one condition on the sizes with its cause, and the clauses that users can require."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from symtile.affine import Var
from symtile.arguments import Shape, as_int
from symtile.errors import ArgumentError, LimitError, ParseError
from symtile.tiling.conditions import (
    LARGEST_SIZE,
    Condition,
    divides,
    equals,
    size_variable,
    within,
)
from symtile.tiling.witness import Witness

MAX_AXIS = 255


class MapEvidence(Protocol):
    """The part of a map that a clause was derived from."""

    def quote(self, results: Iterable[int]) -> str:
        """Some of its results, as the map's author wrote them."""

    def witness(self, given: Shape) -> Witness | None:
        """Points that show it failing at the sizes `given`, or None if it passes."""


@dataclass(frozen=True)
class Clause:
    """One condition on the sizes, and where it comes from. Only the condition counts in `==`."""

    condition: Condition
    why: str = field(default="", compare=False)  # the rule behind it, in words
    origin: str = field(default="", compare=False)  # an instruction, a target or the user
    group: MapEvidence | None = field(default=None, compare=False, repr=False)
    results: frozenset[int] = field(default=frozenset(), compare=False, repr=False)
    fix: str = field(default="", compare=False, repr=False)  # for when no sizes meet it

    @property
    def source(self) -> str:
        """The results of the map that give rise to this clause, as text."""
        return self.group.quote(self.results) if self.group else ""

    def __str__(self) -> str:
        return str(self.condition)


class _RequirementForm(NamedTuple):
    """One kind of requirement on a size `t`, with a number that users pass as `argument`."""

    words: str
    condition: Callable[[Var, int], Condition]
    argument: str = "size"
    minimum: int | None = 1


_FORMS = {
    "AXIS is a power of two": _RequirementForm("a power of two", divides),
    "N divides AXIS": _RequirementForm("a multiple of {}", lambda t, n: divides(n, t), "factor"),
    "AXIS divides N": _RequirementForm("a divisor of {}", divides, "multiple"),
    "AXIS == N": _RequirementForm("{}", equals),
    "AXIS >= N": _RequirementForm("at least {}", lambda t, n: within(t, lower=n), minimum=None),
    "AXIS <= N": _RequirementForm("at most {}", lambda t, n: within(t, upper=n), minimum=None),
}


def required_clause(spelling: str, axis: int, n: int = LARGEST_SIZE) -> tuple[Shape, list[Clause]]:
    """The extents and the clause of a requirement, such as `N divides AXIS`."""
    form = _FORMS[spelling]
    n, axis = as_int(n, form.argument, minimum=form.minimum), as_int(axis, "axis", minimum=0)
    if axis > MAX_AXIS:
        raise LimitError(f"axis {axis} is past the limit of {MAX_AXIS}")
    why = f"t{axis} must be {form.words.format(n)}"
    clause = Clause(form.condition(size_variable(axis), n), why, "your requirement")
    return (LARGEST_SIZE,) * (axis + 1), [clause]


def parse_clause(rule: str, rank: int = MAX_AXIS + 1) -> tuple[Shape, list[Clause]]:
    """The `required_clause` that `rule` spells, on an output of `rank`."""
    for spelling in _FORMS:
        pattern = spelling.replace("==", "==?").replace("AXIS", "t(?P<axis>[0-9]{1,3})")
        pattern = pattern.replace(" ", r"\s*").replace("N", "(?P<n>[0-9]{1,38})")
        if match := re.fullmatch(pattern, str(rule).strip()):
            numbers = {name: int(digits) for name, digits in match.groupdict().items()}
            if (axis := numbers["axis"]) >= rank:
                raise ArgumentError(f"{rule!r} names axis {axis}, but the output's rank is {rank}")
            return required_clause(spelling, **numbers)
    raise ParseError(
        f"cannot read the requirement {rule!r:.60}",
        fix="write one like '8 divides t0', 't0 divides 96', 't1 is a power of two', "
        "'t0 == 4', 't0 >= 8' or 't0 <= 64'",
    )
