"""What the rules share: bounds on an index, and lists among their arguments."""

from collections.abc import Iterable
from typing import Any

from symtile.affine import Bound, Expr, Interval
from symtile.arguments import Shape
from symtile.errors import ArgumentTypeError


def inside(index: Iterable[Expr], shape: Shape) -> list[Bound]:
    """The constraints that keep `index` within `shape`, less those that always hold."""
    bounds = [Bound(e, Interval(0, n - 1)) for e, n in zip(index, shape, strict=True)]
    return [bound for bound in bounds if not bound.always]


def as_list(values: Iterable[Any], name: str) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ArgumentTypeError(f"{name} must be a sequence, not {values!r:.60}")
    return list(values)
