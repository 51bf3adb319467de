"""Writes expressions and constraints in the language of isl, and asks it for a point."""

from collections.abc import Iterable, Mapping, Sequence

from symtile.affine.domain import Bound
from symtile.affine.expr import Atom, Division, Expr, FloorDiv, Var
from symtile.affine.piecewise import Max, Min, Select
from symtile.errors import UndecidedError, UnsupportedError


class IslWriter:
    """Writes isl's text, with one helper variable for each operation so that none repeats."""

    def __init__(self, names: Mapping[Var, str]) -> None:
        self.atoms: dict[Atom, str] = dict(names.items())
        self.helpers: list[str] = []
        self.conditions: list[str] = []
        self.require([Bound(v, v.bounds) for v in names])

    def sum(self, e: Expr) -> str:
        terms = [f"{k} * {self._atom(atom)}" for atom, k in e.terms]
        return f"({' + '.join([str(e.constant), *terms])})"

    def require(self, constraints: Iterable[Bound]) -> None:
        for e, (lower, upper) in constraints:
            self.conditions.append(f"{lower} <= {self.sum(e)} <= {upper}")

    def _atom(self, atom: Atom) -> str:
        if atom not in self.atoms:
            self.atoms[atom] = self._define(atom, *map(self.sum, atom.operands))
        return self.atoms[atom]

    def _define(self, atom: Atom, *operands: str) -> str:
        name = f"_e{len(self.helpers)}"
        match atom, operands:
            case FloorDiv(divisor=n), (x,):
                condition = f"0 <= {x} - {n} * {name} < {n}"
            case Division(dividend=dividend, divisor=n), (x,):
                return f"({x} - {n} * {self.sum(dividend // n)})"
            case Min(), (a, b):
                condition = f"{name} = min({a}, {b})"
            case Max(), (a, b):
                condition = f"{name} = max({a}, {b})"
            case Select(), (test, a, b):
                condition = f"(({test} <= 0 and {name} = {a}) or ({test} > 0 and {name} = {b}))"
            case _:
                raise UnsupportedError(f"isl cannot express {atom}, which is not quasi-affine")
        self.helpers.append(name)
        self.conditions.append(condition)
        return name


def isl_sample(
    goal: Expr, constraints: Sequence[Bound], variables: Sequence[Var], operations: int
) -> dict[Var, int] | None:
    """A point where `goal` is not zero. Raises `UndecidedError` after that many operations."""
    import islpy

    names = {v: f"x{i}" for i, v in enumerate(variables)}
    writer = IslWriter(names)
    writer.require(constraints)
    nonzero = f"{writer.sum(goal)} != 0"
    space = ", ".join([*names.values(), *writer.helpers])
    text = f"{{ [{space}] : {' and '.join([*writer.conditions, nonzero])} }}"
    context = islpy.Context()
    context.set_max_operations(operations)
    try:
        point = islpy.Set.read_from_str(context, text).sample_point()
        if point.is_void():
            return None
        context.set_max_operations(0)
        return {
            v: int(point.get_coordinate_val(islpy.dim_type.set, i).to_str())
            for i, v in enumerate(variables)
        }
    except islpy.Error as error:
        raise UndecidedError(f"isl gave up after {operations} operations") from error
