"""Operations whose every element depends on the same element of each operand."""

from dataclasses import dataclass, field
from typing import NamedTuple

from symtile import indexing
from symtile.arguments import Shape
from symtile.errors import ArgumentError
from symtile.graph.graph import ArrayTypes, Computation, Maps, Operation, TileRule, Types
from symtile.graph.operations.checks import (
    arrays,
    common_shape,
    require,
    require_call,
    require_kind,
)
from symtile.graph.operations.tile_rules import Apply
from symtile.graph.types import ArrayType, Type, same_element, scalars


class FunctionType(NamedTuple):
    """How many operands an elementwise function takes, and which kinds of element."""

    arity: int
    kinds: tuple[str, ...]


_INTEGER = ("signed", "unsigned")
_BITS = ("pred", *_INTEGER)
_FLOAT = ("float",)
_INEXACT = ("float", "complex")
_NUMBER = _INTEGER + _INEXACT
_ANY = _BITS + _INEXACT
_REAL_PART = {"c64": "f32", "c128": "f64"}

FUNCTIONS = {
    name: FunctionType(arity, kinds)
    for arity, kinds, names in [
        (1, _ANY, "convert"),
        (1, _BITS, "not"),
        (1, _INTEGER, "count-leading-zeros popcnt"),
        (1, _NUMBER, "abs negate sign"),
        (1, _FLOAT, "cbrt ceil erf floor is-finite round-nearest-afz round-nearest-even"),
        (1, _INEXACT, "acos acosh asin asinh atan atanh cosh cosine sine sinh tan tanh"),
        (1, _INEXACT, "exp2 exponential exponential-minus-one log log-plus-one log2 logistic"),
        (1, _INEXACT, "imag real rsqrt sqrt"),
        (2, _ANY, "add maximum minimum multiply"),
        (2, _BITS, "and or xor"),
        (2, _INTEGER, "mulhi shift-left shift-right-arithmetic shift-right-logical"),
        (2, _INTEGER + _FLOAT, "remainder"),
        (2, _NUMBER, "divide power subtract"),
        (2, _FLOAT, "complex"),
        (2, _INEXACT, "atan2"),
        (3, _ANY, "clamp select"),
        (3, _FLOAT, "fma"),
    ]
    for name in names.split()
}
"""XLA's elementwise functions, by opcode."""


class Pointwise(Operation):
    """Each output element depends on the same element of each operand, or on a scalar."""

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return [indexing.elementwise(x.shape, result.shape) for x in operands]

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        return Apply()


@dataclass(frozen=True)
class Elementwise(Pointwise):
    """`function` is one of `FUNCTIONS`, such as `"add"` or `"select"`."""

    function: str

    @property
    def opcode(self) -> str:
        return self.function

    def result_type(self, operands: Types) -> Type:
        if self.function not in FUNCTIONS or self.function == "convert":
            raise ArgumentError(f"{self.function!r} is no function of its operands alone")
        arity, kinds = FUNCTIONS[self.function]
        values = arrays(operands, arity)
        if self.function == "select":
            condition, *values = values
            if condition.kind != "pred":
                raise ArgumentError(f"its condition must be pred, not {condition}")
            common_shape([_spread(condition, values[0].shape), *values])
        elif self.function == "clamp":
            values = [_spread(operand, values[1].shape) for operand in values]
        x = _common_type(values)
        require_kind(x, *kinds)
        match self.function:
            case "is-finite":
                return ArrayType("pred", x.shape)
            case "complex":
                return ArrayType("c128" if x.element == "f64" else "c64", x.shape)
            case "abs" | "real" | "imag" if x.kind == "complex":
                return ArrayType(_REAL_PART[x.element], x.shape)
        return x


@dataclass(frozen=True)
class Convert(Elementwise):
    """The same values, as near as the type `element` holds them."""

    function: str = field(default="convert", init=False)
    element: str

    def result_type(self, operands: Types) -> Type:
        (x,) = arrays(operands, 1)
        require_kind(x, *FUNCTIONS["convert"].kinds)
        return ArrayType(self.element, x.shape)


@dataclass(frozen=True)
class Compare(Pointwise):
    direction: str
    total_order: bool = False

    def result_type(self, operands: Types) -> Type:
        if self.direction not in ("EQ", "NE", "LT", "LE", "GT", "GE"):
            raise ArgumentError(
                f"its direction must be EQ, NE, LT, LE, GT or GE, not {self.direction!r}"
            )
        return ArrayType("pred", _common_type(arrays(operands, 2)).shape)


@dataclass(frozen=True)
class ReducePrecision(Pointwise):
    exponent_bits: int
    mantissa_bits: int

    def result_type(self, operands: Types) -> Type:
        (x,) = arrays(operands, 1)
        require_kind(x, "float")
        has_both = self.exponent_bits >= 1 and self.mantissa_bits >= 0
        require(has_both, "it needs an exponent and a mantissa")
        return x


@dataclass(frozen=True)
class StochasticConvert(Pointwise):
    """Rounds away from zero with a probability equal to the fractional part.

    The second operand holds the random numbers: unsigned integers, read as fractions in [0, 1).
    """

    element: str

    def result_type(self, operands: Types) -> Type:
        x, random = arrays(operands, 2)
        if x.kind != "float" or random.kind != "unsigned" or x.bits != random.bits:
            raise ArgumentError(
                f"it takes floats and unsigned integers of one width, not {x} and {random}"
            )
        return ArrayType(self.element, common_shape([x, random]))


@dataclass(frozen=True)
class Map(Pointwise):
    body: Computation

    def result_type(self, operands: Types) -> Type:
        values = arrays(operands)
        result = require_call(self.body, scalars(values))
        if not isinstance(result, ArrayType) or result.rank:
            raise ArgumentError(f"{self.body} must give a scalar")
        return result.with_shape(common_shape(values))


def _common_type(operands: ArrayTypes) -> ArrayType:
    """The type of the widest operand. They may differ only in the precision of floats."""
    common_shape(operands)
    first = widest = operands[0]
    for other in operands:
        if other.element != first.element:
            if not same_element(first, other):
                raise ArgumentError(f"{first} and {other} differ in type")
            widest = other if other.bits > widest.bits else widest
    return widest


def _spread(operand: ArrayType, shape: Shape) -> ArrayType:
    """A scalar operand of select or clamp stands for a whole array."""
    return operand if operand.rank else operand.with_shape(shape)
