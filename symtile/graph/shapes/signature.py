"""What every shape rule shares: the types around an operation, and checks on them."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from symtile.arguments import Shape
from symtile.errors import ArgumentError, LimitError
from symtile.graph.graph import Computation
from symtile.graph.operations import Operation
from symtile.graph.types import MAX_ELEMENTS, MAX_RANK, ArrayType, TupleType, Type


@dataclass(slots=True)
class Signature:
    """The operands' types, and the result's where the program states it."""

    operands: Sequence[Type]
    declared: Type | None

    def arrays(self, count: int | None = None, *, at_least: int = 1) -> list[ArrayType]:
        """The operands, which must be arrays, `count` in number if that is given."""
        found = len(self.operands)
        if count is None and found < at_least:
            raise ArgumentError(f"it takes at least {at_least} operands, not {found}")
        if count is not None and count != found:
            raise ArgumentError(f"it takes {count} operand{'s' * (count != 1)}, not {found}")
        return [as_array(operand, "an operand") for operand in self.operands]

    @property
    def stated(self) -> Type:
        """The declared type, for an operation whose operands do not determine it."""
        return _written(self.declared)

    @property
    def stated_array(self) -> ArrayType:
        return as_array(self.stated, "its result")

    def accumulated(self, operand: ArrayType, shape: Shape) -> ArrayType:
        """The result of a product, which may be declared with any element type."""
        return (self.stated_array if self.declared else operand).with_shape(shape)


@functools.singledispatch
def infer(operation: Operation, signature: Signature) -> Type:
    """The type that an operation gives. Without a rule, it is whatever was declared."""
    return signature.stated


_rule_of: Callable[[type], Callable[[Operation, Signature], Type]] = functools.cache(infer.dispatch)


def result_type(operation: Operation, operands: Sequence[Type], declared: Type | None) -> Type:
    """The type of the result. Raises ArgumentError where it, or an operand, does not fit."""
    inferred = _rule_of(type(operation))(operation, Signature(operands, declared))
    result = declared or inferred
    if not agree(result, inferred):
        raise ArgumentError(f"it is declared as {result}, but gives {inferred}")
    return _within_limits(result)


def stated_type(declared: Type | None) -> Type:
    """`result_type` of a parameter or a constant."""
    return _within_limits(_written(declared))


def _written(declared: Type | None) -> Type:
    if declared is None:
        raise ArgumentError("its type does not follow from its operands, so it must be written")
    return declared


def _within_limits(result: Type) -> Type:
    for leaf in result.leaves:
        shape = leaf.shape
        if len(shape) > MAX_RANK or (math.prod(shape) or max(shape)) > MAX_ELEMENTS:
            raise LimitError(f"an array may have {MAX_RANK} axes and 2^63 - 1 elements")
    return result


def require(condition: bool, problem: str) -> None:
    """For a fixed message. One that needs formatting would cost more than its check."""
    if not condition:
        raise ArgumentError(problem)


def as_array(given: Type, name: str) -> ArrayType:
    if isinstance(given, ArrayType):
        return given
    raise ArgumentError(f"{name} must be an array, not the tuple {given}")


def same_element(a: ArrayType, b: ArrayType) -> bool:
    """XLA's passes may leave floats of mixed precision, so all floats count as one type."""
    return a.element == b.element or a.kind == b.kind == "float"


def agree(a: Type, b: Type) -> bool:
    """Whether two types are the same but for layouts and precision."""
    if a is b:
        return True
    if isinstance(a, ArrayType) and isinstance(b, ArrayType):
        return a.shape == b.shape and same_element(a, b)
    if isinstance(a, TupleType) and isinstance(b, TupleType):
        return len(a.items) == len(b.items) and all(map(agree, a.items, b.items))
    return False


@functools.lru_cache(maxsize=1024)
def _are_axes(axes: tuple[int, ...], rank: int) -> bool:
    return len(set(axes).intersection(range(rank))) == len(axes)


def require_axes(axes: Sequence[int], rank: int, name: str) -> None:
    if not _are_axes(tuple(axes), rank):
        raise ArgumentError(f"{name} {list(axes)} must be distinct axes below {rank}")


def require_per_axis(entries: Sequence[object], operand: ArrayType, name: str) -> None:
    if len(entries) != len(operand.shape):
        count = len(entries)
        raise ArgumentError(f"{name} must have one entry for each axis of {operand}, not {count}")


def require_integers(indices: ArrayType) -> None:
    if indices.kind not in ("signed", "unsigned"):
        raise ArgumentError(f"indices must be integers, not {indices}")


def require_call(body: Computation, arguments: Sequence[Type], result: Type | None = None) -> Type:
    """Checks what a computation takes and gives, and returns the latter."""
    expected = [parameter.type for parameter in body.parameters]
    fits = len(expected) == len(arguments) and all(map(agree, expected, arguments))
    if not fits:
        raise ArgumentError(f"{body} cannot take ({', '.join(map(str, arguments))})")
    if result is not None and not agree(body.root.type, result):
        raise ArgumentError(f"{body} must give {result}")
    return body.root.type


def one_or_tuple(types: Sequence[ArrayType]) -> Type:
    """The result of a variadic operation."""
    return types[0] if len(types) == 1 else TupleType(tuple(types))


@functools.cache
def _scalar(element: str) -> ArrayType:
    return ArrayType(element, ())


def scalars(types: Sequence[ArrayType]) -> list[ArrayType]:
    return [_scalar(array.element) for array in types]


def common_shape(types: Sequence[ArrayType]) -> Shape:
    for other in types[1:]:
        if other.shape != types[0].shape:
            raise ArgumentError(f"its operands {types[0]} and {other} differ in shape")
    return types[0].shape


def without(shape: Sequence[int], axes: Sequence[int]) -> Shape:
    return tuple([extent for axis, extent in enumerate(shape) if axis not in axes])
