"""What the rules share: placing indices on axes, and checking attributes."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from symtile.affine import Bound, Expr, Interval
from symtile.arguments import Shape
from symtile.errors import ArgumentError, ArgumentTypeError

_T = TypeVar("_T")


def placed(axes: Iterable[int], values: Iterable[_T]) -> list[_T]:
    """The list that holds each value at its axis."""
    at = dict(zip(axes, values, strict=True))
    return [at[axis] for axis in range(len(at))]


def other_axes(rank: int, axes: Sequence[int]) -> tuple[int, ...]:
    return tuple([axis for axis in range(rank) if axis not in axes])


def inside(index: Iterable[Expr], shape: Shape) -> list[Bound]:
    """The constraints that keep `index` within `shape`, less those that always hold."""
    bounds = [Bound(e, Interval(0, n - 1)) for e, n in zip(index, shape, strict=True)]
    return [bound for bound in bounds if not bound.always]


def as_list(values: Iterable[Any], name: str, *, length: int | None = None) -> list[Any]:
    """`values` as a list, with one entry for each of `length` axes."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ArgumentTypeError(f"{name} must be a sequence, not {values!r:.60}")
    entries = list(values)
    if length is not None and len(entries) != length:
        raise ArgumentError(
            f"{name} has {len(entries)} entries for {length} axes", fix="give one for each axis"
        )
    return entries


def require_fit(name: str, sizes: Shape, shape: Shape) -> None:
    for axis, (size, extent) in enumerate(zip(sizes, shape, strict=True)):
        if size > extent:
            raise ArgumentError(
                f"{name} {sizes} does not fit the shape {shape}",
                cause=f"axis {axis} has only {extent} elements",
            )


def require_equal(what: str, first: Sequence[int], second: Sequence[int]) -> None:
    if tuple(first) != tuple(second):
        raise ArgumentError(
            f"{what} must have equal sizes, but have {tuple(first)} and {tuple(second)}"
        )
