"""The types of a program's values: arrays with XLA's element names, and tuples of them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import ELEMENTS, Kind, dtype_of
from symtile.errors import LimitError
from symtile.indexing import Layout, physical_shape

MAX_RANK = 32
MAX_ELEMENTS = 2**63 - 1
MAX_NESTING = 64
MAX_TUPLE_SIZE = 100_000


class ArrayType(NamedTuple):
    """An array's element type and shape, and its layout if it has one.

    >>> print(ArrayType("bf16", (8, 128)))
    bf16[8,128]
    """

    element: str
    shape: Shape
    layout: Layout | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> Kind:
        return ELEMENTS[self.element].kind

    @property
    def bits(self) -> int:
        """The width of the element type itself, whatever the layout."""
        return ELEMENTS[self.element].bits

    @property
    def stored_bits(self) -> int:
        """What one element takes in memory: the layout's `E(n)`, or else `bits`."""
        return (self.layout and self.layout.element_bits) or self.bits

    @property
    def buffer_bits(self) -> int:
        """The size of the whole array in memory, with its layout's padding, at `bits` each."""
        return math.prod(physical_shape(self.shape, self.layout)) * self.bits

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self.element)

    @property
    def leaves(self) -> tuple["ArrayType", ...]:
        return (self,)

    @property
    def physical_layout(self) -> Layout:
        """The layout, which is row-major where none is given."""
        return self.layout or Layout.row_major(self.rank)

    def with_shape(self, shape: Shape) -> "ArrayType":
        return ArrayType(self.element, shape)

    def __str__(self) -> str:
        return f"{self.element}[{','.join(map(str, self.shape))}]"


UNBOUNDED = ArrayType("unbounded", ())
"""Stands for any array that has an axis with no bound, such as `f32[?,8]`."""


class TupleType:
    """A tuple, possibly nested. Its value is held as the flat list of its `leaves`."""

    def __init__(self, items: tuple["Type", ...]) -> None:
        inner = [item for item in items if isinstance(item, TupleType)]
        self._depth: int = 1 + max((item._depth for item in inner), default=0)
        self._entries: int = len(items) + sum(item._entries for item in inner)
        if self._depth > MAX_NESTING or self._entries > MAX_TUPLE_SIZE:
            raise LimitError(
                f"a tuple may nest {MAX_NESTING} deep and hold {MAX_TUPLE_SIZE:,} entries in all"
            )
        self.items = items
        self.leaves: tuple[ArrayType, ...] = tuple(leaf for item in items for leaf in item.leaves)
        self._starts = [0, *itertools.accumulate(len(item.leaves) for item in items)]
        self._hash = hash(items)

    def leaves_of(self, index: int) -> slice:
        """Which of the leaves belong to item `index`."""
        return slice(self._starts[index], self._starts[index + 1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TupleType) and self.items == other.items

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return TupleType, (self.items,)

    def __repr__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


Type: TypeAlias = ArrayType | TupleType


def same_element(a: ArrayType, b: ArrayType) -> bool:
    """XLA's passes may leave floats of mixed precision, so all floats count as one type."""
    return a.element == b.element or a.kind == b.kind == "float"


def agree(a: Type, b: Type) -> bool:
    """Whether two types are the same but for layouts and precision."""
    if a is b:
        return True
    if isinstance(a, ArrayType) and isinstance(b, ArrayType):
        return a.shape == b.shape and (a.element == b.element or same_element(a, b))
    if isinstance(a, TupleType) and isinstance(b, TupleType):
        return len(a.items) == len(b.items) and all(map(agree, a.items, b.items))
    return False


def one_or_tuple(types: Sequence[ArrayType]) -> Type:
    """The result of a variadic operation."""
    return types[0] if len(types) == 1 else TupleType(tuple(types))


def scalars(types: Sequence[ArrayType]) -> list[ArrayType]:
    return [ArrayType(array.element, ()) for array in types]
