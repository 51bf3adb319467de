"""Shortens conditions for people to read, by proving which parts of them are idle."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from symtile.affine import Budget, Var
from symtile.errors import UndecidedError
from symtile.tiling.conditions import ALWAYS, AnyOf, Box, Condition, Rewriter, any_of
from symtile.tiling.search import is_feasible, whole_box

_STEPS_PER_PROOF = 400


def essential(conditions: Sequence[Condition]) -> list[Condition]:
    """Equivalent conditions, in the same places. One that the others imply becomes `ALWAYS`."""
    kept = list(conditions)

    def is_impossible(index: int, *assumed: Condition) -> bool:
        context = [*[c for i, c in enumerate(kept) if i != index and c.is_closed], *assumed]
        with suppress(UndecidedError):
            return not is_feasible(context, whole_box(context), _Steps(_STEPS_PER_PROOF))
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


class _Steps(Budget):
    """A budget in steps, so that what is printed does not depend on the machine's load."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps

    def check(self) -> None:
        self.steps -= 1
        if self.steps < 0:
            raise UndecidedError("the proof takes too many steps")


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
