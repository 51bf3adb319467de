"""The types of a program's values: arrays with XLA's element names, and tuples of them."""

import functools
import itertools
import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from symtile.arguments import Shape
from symtile.errors import LimitError, UnsupportedError
from symtile.indexing import Layout

MAX_RANK = 32
MAX_ELEMENTS = 2**63 - 1
MAX_NESTING = 64
MAX_TUPLE_SIZE = 100_000

Array: TypeAlias = NDArray[Any]
Kind: TypeAlias = Literal["pred", "signed", "unsigned", "float", "complex", "token"]


class Element(NamedTuple):
    """An element type. `dtype_name` is its name in numpy or ml_dtypes."""

    kind: Kind
    bits: int
    dtype_name: str


_FLOAT8 = "e3m4 e4m3 e4m3fn e4m3fnuz e4m3b11fnuz e5m2 e5m2fnuz e8m0fnu"
ELEMENTS: dict[str, Element] = {
    "pred": Element("pred", 8, "bool"),
    **{f"s{bits}": Element("signed", bits, f"int{bits}") for bits in (1, 2, 4, 8, 16, 32, 64)},
    **{f"u{bits}": Element("unsigned", bits, f"uint{bits}") for bits in (1, 2, 4, 8, 16, 32, 64)},
    **{f"f{bits}": Element("float", bits, f"float{bits}") for bits in (16, 32, 64)},
    **{f"f8{name}": Element("float", 8, f"float8_{name}") for name in _FLOAT8.split()},
    **{f"f6{name}": Element("float", 6, f"float6_{name}") for name in ("e2m3fn", "e3m2fn")},
    "f4e2m1fn": Element("float", 4, "float4_e2m1fn"),
    "bf16": Element("float", 16, "bfloat16"),
    "c64": Element("complex", 64, "complex64"),
    "c128": Element("complex", 128, "complex128"),
    "token": Element("token", 0, "bool"),
    "opaque": Element("token", 0, "bool"),
    "unbounded": Element("token", 0, "bool"),
}


@functools.cache
def dtype_of(element: str) -> np.dtype[Any]:
    """The numpy type that holds elements such as `"bf16"`."""
    name = ELEMENTS[element].dtype_name
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    if not hasattr(ml_dtypes, name):
        raise UnsupportedError(f"ml_dtypes has no {name} for {element}", fix="upgrade ml_dtypes")
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


@functools.cache
def element_of(dtype: np.dtype[Any]) -> str:
    """XLA's name for a numpy type."""
    name = dtype.name
    for element, info in ELEMENTS.items():
        if info.dtype_name == name:
            return element
    raise UnsupportedError(f"a program cannot hold {name}", fix="use a boolean or numeric type")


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
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self.element)

    @property
    def leaves(self) -> tuple["ArrayType", ...]:
        return (self,)

    @property
    def physical_layout(self) -> Layout:
        """The layout, which is row-major where none is given."""
        return self.layout or Layout(tuple(reversed(range(self.rank))))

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
