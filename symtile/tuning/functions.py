"""Functions of tile sizes that targets need, and that index expressions cannot spell."""

from dataclasses import dataclass
from typing import Any

from symtile.affine import Atom, Effort, Expr, Interval, Var, as_expr, cached_question, find_nonzero
from symtile.integers import ceil_div


def next_power_of_two(size: Expr) -> Expr:
    return _NextPowerOfTwo(size).rebuild(size)  # `rebuild` folds a constant size


def tile_count(extent: int, size: Expr) -> Expr:
    """The number of tiles of `size` that cover `extent`."""
    operands = as_expr(extent), size
    return _CeilDivBySize(*operands).rebuild(*operands)


def starts_aligned(start: Expr, dims: tuple[Var, ...], sizes: list[Var], multiple: int) -> Expr:
    """1 if `start` is a multiple at the corner of every tile, else 0. `sizes` cut `dims`."""
    return _StartsAligned(_Starts(start, dims, multiple), *sizes)


class _NextPowerOfTwo(Atom):
    __slots__ = ()
    name = "next_power_of_two"

    def compute(self, *values: Any) -> Any:
        return 1 << (int(values[0]) - 1).bit_length()

    def bound(self, *bounds: Interval) -> Interval:
        return Interval(*map(self.compute, bounds[0]))


class _CeilDivBySize(Atom):
    __slots__ = ()
    name = "tile_count"

    def compute(self, *values: Any) -> Any:
        extent, size = values
        return ceil_div(extent, size)

    def bound(self, *bounds: Interval) -> Interval:
        extent, size = bounds
        return Interval(*map(self.compute, extent, reversed(size)))


@dataclass(frozen=True)
class _Starts:
    start: Expr
    dims: tuple[Var, ...]
    multiple: int

    def __lt__(self, other: "_Starts") -> bool:
        return repr(self) < repr(other)  # atoms are ordered by their arguments


@cached_question
def _are_aligned(effort: Effort, starts: _Starts, sizes: tuple[int, ...]) -> bool:
    corner = {d: d.within(0, d.upper // t) * t for d, t in zip(starts.dims, sizes, strict=True)}
    return find_nonzero([starts.start.substitute(corner) % starts.multiple], (), effort) is None


class _StartsAligned(Atom):
    __slots__ = ()
    name = "starts_aligned"

    def compute(self, *values: Any) -> Any:
        return int(_are_aligned(self.arguments[0], tuple(map(int, values))))

    def bound(self, *bounds: Interval) -> Interval:
        if any(interval.size > 1 for interval in bounds):
            return Interval(0, 1)
        answer = self.compute(*(interval.lower for interval in bounds))
        return Interval(answer, answer)
