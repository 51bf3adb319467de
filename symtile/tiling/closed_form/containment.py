"""When every tile lies within one row of a split, and when that is the only way to be valid."""

from math import gcd

from symtile.affine import Bound, Effort, Expr, Interval, gcd_of_values, weighted_sum
from symtile.tiling.closed_form.axes import Split, TiledAxis
from symtile.tiling.conditions import NEVER, Condition, all_of, divides

_STEPS = 300_000


def within_one_row(split: Split) -> Condition:
    """No tile reaches into a second row: a tile ends wherever one step could change the row."""
    axis, first = split.axis, split.width - split.phase
    if axis.overlaps:
        return NEVER
    if not axis.parts:
        return divides(axis.size, first if split.row.extent == 2 else gcd(first, split.width))
    position = weighted_sum([(part.var, k) for part, k in axis.parts])
    position += split.phase - position.lower
    effort = Effort(_STEPS)
    return all_of(
        divides(part.size, _gcd_of_wraps(position, split.width, part, k, effort))
        for part, k in axis.parts
        if part.size != 1
    )


def _gcd_of_wraps(position: Expr, width: int, part: TiledAxis, k: int, effort: Effort) -> int:
    """The gcd of the places along `part` where the row changes for some value of the others."""
    if abs(k) >= width:
        return 1
    x = part.var.within(1, part.var.upper)
    column = position.substitute({part.var: x}) % width
    wraps = Bound(column, Interval(0, k - 1) if k > 0 else Interval(width + k, width - 1))
    return gcd_of_values(x, [wraps], effort)


def may_hold_whole_rows(split: Split) -> bool:
    """Whether a tile of a strided sum could wrap and still be valid.

    As no part steps by whole rows, it would have to be one progression whose stride divides the
    width, and each tile would have to begin at the start of a row.
    """
    parts, width = sorted(split.axis.parts, key=lambda part: abs(part[1])), split.width
    for stride in {abs(k) for part, k in parts if width % k == 0 and part.size != 1}:
        length, is_possible = stride, True
        for part, k in parts:
            if part.size != 1 and k % stride == 0 and abs(k) <= length:
                length += abs(k) * part.var.upper
            elif part.size.lower > 1 or stride <= k % width <= width - stride:
                is_possible = False  # it breaks the progression, or moves the next tile off a row
        if is_possible and length >= 2 * width and _may_begin_a_row(split, stride):
            return True
    return False


def _may_begin_a_row(split: Split, stride: int) -> bool:
    """Whether the first tile may begin within `stride` of the end of a row that it runs from."""
    column, steps = split.column.start, [k for part, k in split.axis.parts if part.size != 1]
    if min(steps) > 0:
        return column.lower < stride
    return max(steps) > 0 or column.upper >= split.width - stride
