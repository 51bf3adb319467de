"""Python's bitwise operators on bounded expressions, written with divisions by powers of two.

The result holds within the variables' bounds, since those decide how many bits there are.
"""

from collections.abc import Callable

from symtile.affine.expr import Expr, ExprLike, as_expr, weighted_sum
from symtile.affine.simplifier import simplify
from symtile.errors import ArgumentError, LimitError

MAX_BITS = 64
_MAX_SHIFT = 255


def bitwise_and(a: ExprLike, b: ExprLike) -> Expr:
    """`a & b`.

    >>> from symtile.affine import dims_of
    >>> (x,) = dims_of([1000])
    >>> bitwise_and(x, 0b11100)
    ((d0 floordiv 4) mod 8) * 4
    """
    return _bit_by_bit(a, b, lambda total: total // 2)


def bitwise_or(a: ExprLike, b: ExprLike) -> Expr:
    """`a | b`."""
    return _bit_by_bit(a, b, lambda total: (total + 1) // 2)


def bitwise_xor(a: ExprLike, b: ExprLike) -> Expr:
    """`a ^ b`."""
    return _bit_by_bit(a, b, lambda total: total % 2)


def shift_left(a: Expr, bits: Expr) -> Expr:
    return a * _power_of_two(bits)


def shift_right(a: Expr, bits: Expr) -> Expr:
    return a // _power_of_two(bits)


def _power_of_two(exponent: Expr) -> int:
    if exponent.terms or not 0 <= exponent.constant <= _MAX_SHIFT:
        raise ArgumentError(f"cannot shift by {exponent}", fix="shift by a constant below 256")
    return 1 << exponent.constant


def _bit_by_bit(a: ExprLike, b: ExprLike, from_sum: Callable[[Expr], Expr]) -> Expr:
    """The number whose every bit is `from_sum` of the sum of that bit of `a` and that of `b`.

    The simplifier joins the runs of bits that come unchanged from one operand.
    """
    a, b = as_expr(a), as_expr(b)
    width = max(end.bit_length() for e in (a, b) for end in e.bounds)
    if width > MAX_BITS:
        raise LimitError(f"an operand of &, | or ^ may have {MAX_BITS} bits, not {width}")
    parts = []
    for k in range(width + 1):
        bit = simplify(from_sum(simplify(a // 2**k % 2) + simplify(b // 2**k % 2)))
        # In two's complement, the bit past the width is the sign, and its weight is negative.
        parts.append((bit, 2**k if k < width else -(2**k)))
    return simplify(weighted_sum(parts))
