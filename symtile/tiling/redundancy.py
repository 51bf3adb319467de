"""Shortens conditions for people to read, by proving which parts of them are redundant."""

from collections.abc import Sequence
from dataclasses import dataclass

from symtile.affine import Attempt, Effort, Var
from symtile.tiling.conditions import ALWAYS, AnyOf, Box, Condition, Rewriter, any_of
from symtile.tiling.search import is_feasible, whole_box

_STEPS_PER_PROOF = 22_000


def without_redundancy(conditions: Sequence[Condition]) -> list[Condition]:
    """Equivalent conditions, in the same places. One that the others imply becomes `ALWAYS`."""
    kept = list(conditions)

    def is_impossible(index: int, *assumed: Condition) -> bool:
        context = [*[c for i, c in enumerate(kept) if i != index and c.is_closed], *assumed]
        with Attempt():
            return not is_feasible(context, whole_box(context), Effort(_STEPS_PER_PROOF))
        return False

    for index, condition in reversed(list(enumerate(kept))):
        if not condition.is_closed:
            continue
        if is_impossible(index, _Not(condition)):
            kept[index] = ALWAYS
        elif isinstance(condition, AnyOf):
            options = list(condition.parts)
            for option in reversed(condition.parts):
                rest = [other for other in options if other is not option]
                options = rest if is_impossible(index, option, _Not(any_of(rest))) else options
            kept[index] = any_of(options)
    return kept


@dataclass(frozen=True)
class _Not(Condition):
    """A negation, for asking whether some conditions imply another."""

    condition: Condition

    @property
    def variables(self) -> frozenset[Var]:
        return self.condition.variables

    def holds(self, values: dict[Var, int]) -> bool:
        return not self.condition.holds(values)

    def over(self, box: Box) -> bool | None:
        value = self.condition.over(box)
        return None if value is None else not value

    def rewrite(self, rewriter: Rewriter) -> Condition:
        return _Not(self.condition.rewrite(rewriter))

    def to_sympy(self) -> object:
        return ~self.condition.to_sympy()
