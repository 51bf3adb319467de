"""Reads a layout of CuTe, such as `(4,(2,8)):(2,(1,8))`, as a map from coordinates to offsets."""

import ast
import math
import re
from typing import Any

from symtile.affine.bitwise import MAX_BITS, bitwise_xor
from symtile.affine.expr import Expr, weighted_sum
from symtile.affine.indexing_map import IndexingMap, dims_of
from symtile.affine.simplifier import simplify
from symtile.errors import ArgumentError, LimitError, ParseError

MAX_LAYOUT_CHARACTERS = 2048

_EXAMPLE = "write shape:stride, like (4,(2,8)):(2,(1,8)) or Sw<3,3,3> o 0 o (8,64):(64,1)"
# CuTe prints an integer that is known at compile time as `_4`.
_STATIC_MARK = re.compile(r"\b_(?=-?[0-9])")
# A swizzle, as C++, the Python DSL and pycute print it, and then an offset or a pointer.
_SWIZZLE = re.compile(
    r"""\s*(?:Swizzle|Sw|SW|S)\s*[<(_]\s*(?P<bits>[0-9]+)\s*[,_]\s*(?P<base>[0-9]+)\s*[,_]
        \s*(?P<shift>-?[0-9]+)\s*[>)]?\s*o\s*
        (?:(?:(?P<offset>-?[0-9]+)|smem_ptr\[(?P<width>8|16|32|64|128)b\]\(unset\))\s*o)?""",
    re.VERBOSE,
)


def map_from_cute(layout: Any) -> IndexingMap:
    """The map with one variable for each of the layout's modes, and the offset as its result."""
    text = str(layout).replace("\ufeff", " ")
    if len(text) > MAX_LAYOUT_CHARACTERS:
        raise LimitError(f"a layout may have {MAX_LAYOUT_CHARACTERS:,} characters")
    plain = _STATIC_MARK.sub(" ", text)
    swizzle = _SWIZZLE.match(plain)
    start = swizzle.end() if swizzle else 0
    colon = plain.find(":", start)
    if colon < 0:
        raise ParseError.at(text, len(text.rstrip()), "expected ':' and a stride", fix=_EXAMPLE)
    shape = _nested_integers(text, plain, start, colon)
    stride = _nested_integers(text, plain, colon + 1, len(text))

    modes = [_leaves(shape, stride)]  # which checks that they are nested alike
    if isinstance(shape, tuple):
        modes = [_leaves(*mode) for mode in zip(shape, stride, strict=True)]
    dims = dims_of([math.prod(extent for extent, _ in mode) for mode in modes])
    terms = []
    for d, mode in zip(dims, modes, strict=True):
        below = 1  # within a mode, the first coordinate varies fastest
        for extent, step in mode:
            terms.append((d // below % extent, step))
            below *= extent
    offset = simplify(weighted_sum(terms))
    return IndexingMap(dims, [_swizzled(offset, swizzle) if swizzle else offset])


def _nested_integers(text: str, plain: str, start: int, end: int) -> Any:
    """The integer, or the nested tuple of them, in `plain[start:end]`."""
    part = plain[start:end]
    if stray := re.search(r"[^-0-9(),\s]", part):
        fix = "give each dynamic size a number" if stray[0] == "?" else _EXAMPLE
        problem = f"expected an integer or a tuple, but found {stray[0]!r}"
        raise ParseError.at(text, start + stray.start(), problem, fix=fix)
    try:
        # CuTe writes a tuple of one item without a comma.
        return ast.literal_eval(re.sub(r",?\s*\)", ",)", " ".join(part.split())))
    except (SyntaxError, ValueError, MemoryError):
        problem = "this is not an integer, or a tuple with balanced parentheses"
        raise ParseError.at(text, end - len(part.lstrip()), problem, fix=_EXAMPLE) from None


def _leaves(shape: Any, stride: Any) -> list[tuple[int, int]]:
    """Each extent with its stride, from left to right."""
    if isinstance(shape, int) and isinstance(stride, int):
        if shape < 1:
            raise ArgumentError(f"a layout's extents must be positive, not {shape}")
        return [(shape, stride)]
    if isinstance(shape, int) or isinstance(stride, int) or len(shape) != len(stride):
        raise ArgumentError(
            f"the shape {shape} and the stride {stride} are not nested alike",
            fix="give one stride for each extent",
        )
    return [leaf for pair in zip(shape, stride, strict=True) for leaf in _leaves(*pair)]


def _swizzled(offset: Expr, swizzle: re.Match[str]) -> Expr:
    """`Swizzle<bits, base, shift>`: one field of `bits` bits is XORed into another.

    The lower field starts at bit `base`, and the upper one `abs(shift)` bits above it. With a
    positive shift, it is the lower field that changes.
    """
    bits, base, shift = (int(swizzle[name]) for name in ("bits", "base", "shift"))
    if swizzle["width"]:  # the swizzle of a pointer counts bytes
        base -= (int(swizzle["width"]) // 8).bit_length() - 1
    if base < 0 or not bits <= abs(shift) <= MAX_BITS - bits - base:
        raise ArgumentError(
            f"{swizzle[0].strip()} is no swizzle",
            cause=f"its two fields must lie apart, between an element's size and bit {MAX_BITS}",
        )
    offset += int(swizzle["offset"] or 0)
    source, target = base + max(shift, 0), base - min(shift, 0)
    return bitwise_xor(offset, offset // 2**source % 2**bits * 2**target)
