"""Reads a pattern of einops, such as `b (h w) c -> b c h w`, as a map."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from symtile.affine.expr import Expr, Kind, Var, weighted_sum
from symtile.affine.indexing_map import IndexingMap, dims_of
from symtile.affine.printing import are_names
from symtile.affine.simplifier import simplify
from symtile.arguments import Ints, Shape, as_int, as_shape
from symtile.errors import ArgumentError, ArgumentTypeError, LimitError, ParseError
from symtile.text import counted

MAX_PATTERN_CHARACTERS = 2048

_ELLIPSIS = "..."
_TOKEN = re.compile(r"\.\.\.|\w+|\S")
_EXAMPLE = "write a pattern like 'b (h w) c -> b c h w'"

Group: TypeAlias = tuple[str, ...]
"""The named axes that one axis of an array is made of, the major one first."""


class EinopsPattern(NamedTuple):
    """A pattern in which every axis has a name and a length. Each side has a group for each axis.

    The axes that an ellipsis or a number stands for get names that no pattern can spell.
    """

    inputs: tuple[Group, ...]
    outputs: tuple[Group, ...]
    lengths: dict[str, int]

    @property
    def out_shape(self) -> Shape:
        return tuple(math.prod(self.lengths[name] for name in group) for group in self.outputs)

    @property
    def reduced(self) -> list[str]:
        return _only_in(self.inputs, self.outputs)

    @property
    def repeated(self) -> list[str]:
        return _only_in(self.outputs, self.inputs)


def map_from_einops(text: str, shape: Ints, lengths: Mapping[str, int]) -> IndexingMap:
    """The map from an index of the pattern's output to the index of its input."""
    pattern = bind_pattern(text, shape, lengths)
    dims = dims_of(pattern.out_shape)
    ranges = dims_of([pattern.lengths[name] for name in pattern.reduced], Kind.RANGE)
    position: dict[str, Expr] = dict(zip(pattern.reduced, ranges, strict=True))
    for d, group in zip(dims, pattern.outputs, strict=True):
        for name, stride in _strides(group, pattern.lengths):
            position[name] = d // stride % max(pattern.lengths[name], 1)
    results = [
        weighted_sum((position[name], stride) for name, stride in _strides(group, pattern.lengths))
        for group in pattern.inputs
    ]
    names = _variable_names([*dims, *ranges], [*pattern.outputs, *((x,) for x in pattern.reduced)])
    return IndexingMap(dims, map(simplify, results), ranges=ranges, names=names)


def bind_pattern(text: str, shape: Ints, lengths: Mapping[str, int]) -> EinopsPattern:
    """The pattern for an input of `shape`. `lengths` has those that the shape does not settle.

    >>> pattern = bind_pattern("b (h w) -> h (b w)", (2, 12), {"h": 3})
    >>> pattern.outputs, pattern.out_shape
    ((('h',), ('b', 'w')), (3, 8))
    """
    if not isinstance(text, str):
        raise ArgumentTypeError(f"a pattern must be a string, not {text!r:.60}", fix=_EXAMPLE)
    if len(text) > MAX_PATTERN_CHARACTERS:
        raise LimitError(f"a pattern may have {MAX_PATTERN_CHARACTERS:,} characters")
    text, shape = text.replace("\ufeff", " "), as_shape(shape)
    arrow = text.find("->")
    if arrow < 0:
        raise ParseError.at(text, len(text.rstrip()), "expected '->'", fix=_EXAMPLE)
    known: dict[str, int] = {}
    sides = _side(text, 0, arrow, known), _side(text, arrow + 2, len(text), known)
    inputs, outputs = _without_ellipsis(*sides, shape)

    pattern = EinopsPattern(inputs, outputs, known)
    for name, length in lengths.items():
        if not any(name in group for group in inputs + outputs):
            raise ArgumentError(f"the pattern {text!r:.200} has no axis {name!r:.40}")
        known[name] = as_int(length, f"the length of {name}", minimum=0)
    for axis, group in enumerate(inputs):
        _infer_length(group, known, shape, axis)
    if new := [name for name in pattern.repeated if name not in known]:
        raise ArgumentError(
            f"{new[0]} is only on the right of {text!r:.200}",
            fix=f"check its spelling, or to repeat along it give its length, as {new[0]}=2",
        )
    return pattern


def _side(text: str, start: int, end: int, lengths: dict[str, int]) -> list[Group | None]:
    """The groups of one side, with None for an ellipsis that stands alone.

    Each number becomes a name, which is entered in `lengths`.
    """
    groups: list[Group | None] = []
    opened: list[str] | None = None
    seen: set[str] = set()
    for token in _TOKEN.finditer(text, start, end):
        word = token[0]
        if word == "(" and opened is None:
            opened = []
            continue
        if word == ")" and opened is not None:
            groups.append(tuple(opened))
            opened = None
            continue
        if word in seen:
            raise ParseError.at(text, token.start(), f"{word} comes twice on one side")
        if word.isdecimal() and int(word):
            names = [] if int(word) == 1 else [f"{word}@{token.start()}"]
            lengths.update(dict.fromkeys(names, int(word)))
        elif word.isidentifier() or word == _ELLIPSIS:
            names = [word]
            seen.add(word)
        else:
            problem = f"expected an axis, but found {word!r:.40}"
            raise ParseError.at(text, token.start(), problem, fix=_EXAMPLE)
        if opened is None:
            groups.append(None if word == _ELLIPSIS else tuple(names))
        else:
            opened += names
    if opened is not None:
        raise ParseError.at(text, len(text[:end].rstrip()), "expected ')'", fix=_EXAMPLE)
    return groups


def _without_ellipsis(
    left: list[Group | None], right: list[Group | None], shape: Shape
) -> tuple[tuple[Group, ...], tuple[Group, ...]]:
    """Both sides, with a name for each axis that the ellipsis stands for."""
    if any(_ELLIPSIS in group for group in left if group):
        raise ArgumentError("an ellipsis on the left cannot be in parentheses", fix=_EXAMPLE)
    has_ellipsis = None in left
    if not has_ellipsis and any(group is None or _ELLIPSIS in group for group in right):
        raise ArgumentError("the ellipsis is only on the right", fix="write it on the left too")
    listed = len(left) - has_ellipsis
    if listed > len(shape) or (listed < len(shape) and not has_ellipsis):
        raise ArgumentError(
            f"the pattern's left side has {counted(listed, 'axis', 'axes')}, "
            f"but the shape {shape} has {len(shape)}"
        )
    hidden = [f"{_ELLIPSIS}{number}" for number in range(len(shape) - listed)]

    def expanded(side: list[Group | None]) -> Iterable[Group]:
        for group in side:
            if group is None:
                yield from ((name,) for name in hidden)
            else:
                yield tuple(x for name in group for x in (hidden if name == _ELLIPSIS else [name]))

    return tuple(expanded(left)), tuple(expanded(right))


def _infer_length(group: Group, lengths: dict[str, int], shape: Shape, axis: int) -> None:
    """Checks that `group` makes up an axis of `shape`, and enters the one length that it lacks."""
    unknown = [name for name in group if name not in lengths]
    product = math.prod(lengths.get(name, 1) for name in group)
    subject = f"axis {axis} of {shape} is ({' '.join(name.partition('@')[0] for name in group)})"
    if len(unknown) > 1 or (unknown and not product):
        raise ArgumentError(
            f"{subject}, which does not settle the length of {unknown[0]}",
            fix=f"give it, as {unknown[0]}=2",
        )
    if unknown and shape[axis] % product:
        raise ArgumentError(f"{subject}, but {product} does not divide {shape[axis]}")
    if unknown:
        lengths[unknown[0]] = shape[axis] // product
    elif product != shape[axis]:
        raise ArgumentError(f"{subject}, which has the length {product}, not {shape[axis]}")


def _strides(group: Group, lengths: Mapping[str, int]) -> Iterable[tuple[str, int]]:
    stride = 1
    for name in reversed(group):
        yield name, stride
        stride *= max(lengths[name], 1)


def _only_in(side: Iterable[Group], other: Iterable[Group]) -> list[str]:
    others = {name for group in other for name in group}
    return [name for group in side for name in group if name not in others]


def _variable_names(variables: list[Var], groups: list[Group]) -> list[str]:
    """The pattern's own names, such as `h_w` for `(h w)`, if they serve."""
    names = [
        name if (name := "_".join(group)).isidentifier() else str(v)
        for v, group in zip(variables, groups, strict=True)
    ]
    return names if are_names(names, len(names)) else []
