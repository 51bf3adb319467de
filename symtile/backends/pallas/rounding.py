"""Rounds one axis of a block out to a TPU's tiling, and keeps it within its array."""

import math
from dataclasses import dataclass

from symtile.affine import Expr, Interval, as_expr, maximum, minimum, simplify
from symtile.caches import bounded_cache
from symtile.dtypes import ELEMENTS
from symtile.integers import round_up

SUBLANES, LANES = 8, 128
WORD_BITS = 32
LARGEST_INDEX = 2**31 - 1


@dataclass(frozen=True)
class RoundedAxis:
    """A block of `size` elements that begins at element `index * unit` of its array.

    The wanted span begins `offset` into the block. Those of its elements that lie in the array lie
    in the block; the others may not. If `unit == size`, then `index` is a block index, and the last
    block may overhang the array. Otherwise the block is a `pl.Element`, which never does.
    """

    size: int
    unit: int
    index: Expr
    offset: Expr

    @property
    def is_blocked(self) -> bool:
        return self.unit == self.size

    @property
    def start(self) -> Expr:
        return self.index * self.unit


def packing(element: str) -> int:
    """The elements in a word of a TPU's memory. A boolean takes a whole word."""
    return 1 if element == "pred" else max(1, WORD_BITS // max(1, ELEMENTS[element].bits))


def short_rows(element: str) -> list[int]:
    """The numbers of rows under 8 that a block may have, from JAX 0.12.1 on."""
    return [n for n in (1, 2, 4) if n >= packing(element)]


def alignments(rank: int, element: str) -> tuple[int, ...]:
    """For each axis of an array, the multiple that its blocks are rounded to."""
    if rank == 1:
        return (SUBLANES * LANES,)
    return (*[1] * rank, SUBLANES * packing(element), LANES)[2:]


@bounded_cache(4096)
def round_axis(
    start: Expr, span: int, extent: int, alignment: int, *, by_element: bool = False
) -> RoundedAxis:
    """A small block, aligned or else the whole axis, that holds `span` elements from `start`.

    A TPU takes `pl.Element` on all axes of a block or on none. So if one axis turns out not to be
    blocked, round the others again `by_element`.

    >>> from symtile.affine import dims_of
    >>> (i,) = dims_of([32])
    >>> round_axis(i * 32, 32, 1024, 128)
    RoundedAxis(size=128, unit=128, index=d0 floordiv 4, offset=(d0 mod 4) * 32)
    >>> halo = round_axis(i * 32 - 1, 34, 1024, 8)
    >>> halo.size, halo.start
    (48, min(max(d0 * 4 - 1, 0), 122) * 8)
    """
    choices = [] if by_element else [_blocked(start, span, extent, alignment)]
    if start.terms or by_element:
        choices.append(_by_element(start, span, extent, alignment))
    whole = RoundedAxis(extent, extent, as_expr(0), start)
    return min([whole, *filter(None, choices)], key=lambda axis: axis.size)


def _blocked(start: Expr, span: int, extent: int, alignment: int) -> RoundedAxis | None:
    """The least block size whose multiples the span never crosses."""
    if start.terms:
        period = _period(start)
        low = [n for n in range(1, math.isqrt(period) + 1) if period % n == 0]
        fitting = [n for n in (*low, *(period // n for n in low)) if start.constant % n + span <= n]
        size = min((math.lcm(n, alignment) for n in fitting), default=extent)
    else:
        first, last = max(start.constant, 0), min(start.constant + span, extent) - 1
        sizes = range(round_up(max(last - first, 0) + 1, alignment), extent, alignment)
        size = next((n for n in sizes if first // n >= last // n), extent)
        number = min(first, extent - 1) // size
        return RoundedAxis(size, size, as_expr(number), start - number * size)
    # Where the index is clamped, the whole span is outside the array.
    index = _clamped(simplify(start // size), Interval(0, (extent - 1) // size))
    return RoundedAxis(size, size, index, simplify(start % size))


def _by_element(start: Expr, span: int, extent: int, alignment: int) -> RoundedAxis | None:
    step = math.gcd(_period(start), alignment)
    size = round_up(alignment - step + start.constant % step + span, alignment)
    below, last = simplify(start // alignment), (extent - size) // alignment
    # No aligned block within the array reaches a ragged end.
    if last < 0 or (extent % alignment and start.upper + span > extent - extent % alignment):
        return None
    index = _clamped(below, Interval(0, last))
    offset = start % alignment if index == below else start - index * alignment
    return RoundedAxis(size, alignment, index, simplify(offset))


def _period(start: Expr) -> int:
    """All values of `start` differ by multiples of this."""
    return math.gcd(*(k for _, k in start.terms))


def _clamped(e: Expr, allowed: Interval) -> Expr:
    e = maximum(e, allowed.lower) if e.lower < allowed.lower else e
    return minimum(e, allowed.upper) if e.upper > allowed.upper else e
