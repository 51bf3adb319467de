"""The checks on operands' types that many operations share. Those on shapes are in `indexing`."""

from symtile.arguments import Shape
from symtile.errors import ArgumentError
from symtile.graph.graph import ArrayTypes, Computation, Types
from symtile.graph.types import ArrayType, Type, agree
from symtile.text import counted


def require(condition: bool, problem: str) -> None:
    """For a fixed message. One that needs formatting would cost more than its check."""
    if not condition:
        raise ArgumentError(problem)


def arrays(operands: Types, count: int | None = None, *, at_least: int = 1) -> list[ArrayType]:
    """The operands, which must be arrays, `count` in number if that is given."""
    found = len(operands)
    if count is None and found < at_least:
        raise ArgumentError(f"it takes at least {counted(at_least, 'operand')}, not {found}")
    if count is not None and count != found:
        raise ArgumentError(f"it takes {counted(count, 'operand')}, not {found}")
    for operand in operands:
        if not isinstance(operand, ArrayType):
            raise ArgumentError(f"an operand must be an array, not the tuple {operand}")
    return list(operands)  # type: ignore[arg-type]


def require_kind(x: ArrayType, *kinds: str) -> None:
    if x.kind not in kinds:
        raise ArgumentError(f"it is not defined on {x}")


def require_integers(indices: ArrayType) -> None:
    if indices.kind not in ("signed", "unsigned"):
        raise ArgumentError(f"indices must be integers, not {indices}")


def require_call(body: Computation, arguments: Types, result: Type | None = None) -> Type:
    """Checks what a computation takes and gives, and returns the latter."""
    expected = [parameter.type for parameter in body.parameters]
    if len(expected) != len(arguments) or not all(map(agree, expected, arguments)):
        raise ArgumentError(f"{body} cannot take ({', '.join(map(str, arguments))})")
    if result is not None and not agree(body.root.type, result):
        raise ArgumentError(f"{body} must give {result}")
    return body.root.type


def common_shape(types: ArrayTypes) -> Shape:
    for other in types[1:]:
        if other.shape != types[0].shape:
            raise ArgumentError(f"its operands {types[0]} and {other} differ in shape")
    return types[0].shape
