"""Where arrays come from, and the tuples and calls that flattening removes."""

from dataclasses import dataclass
from typing import Any, Literal

from symtile.dtypes import Array
from symtile.errors import ArgumentError, UnsupportedError
from symtile.graph.graph import ArrayTypes, Computation, Operation, TileRule, Types
from symtile.graph.operations.checks import arrays, require, require_call, require_kind
from symtile.graph.operations.tile_rules import Position
from symtile.graph.types import ArrayType, TupleType, Type, agree
from symtile.indexing.shapes import require_axes


@dataclass(frozen=True)
class Parameter(Operation):
    number: int
    type: Type

    def result_type(self, operands: Types) -> Type:
        require(not operands, "it takes no operand")
        return self.type


@dataclass(frozen=True, eq=False)
class Weight(Parameter):
    """A parameter that brings its own value, as a torch module's do. It follows all the others.

    `tensor` is the module's own, and `name` is its name there.
    """

    name: str
    tensor: Any

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def array(self) -> Array:
        """The elements on numpy. A tensor on the CPU is not copied."""
        from symtile.arrays import as_array

        if self.tensor.is_meta:
            raise UnsupportedError(
                f"the weight {self.name} has no values, as it is on the meta device",
                fix="read a model that has its weights to run it; analysis works without them",
            )
        return as_array(self.tensor.cpu(), f"the weight {self.name}")


@dataclass(frozen=True)
class FixedParameter(Parameter):
    """A Python number that a function was traced with. The program holds only for that `value`."""

    value: complex


@dataclass(frozen=True, eq=False)
class Constant(Operation):
    """One numpy array for each leaf of `type`, or None for a leaf that the text left out.

    An array is held as it is given, so a weight is not copied, and a splat can be a broadcast view.
    It has the leaf's shape, or else it is a vector of the leaf's first elements in row-major order,
    after which all bits are zero. Evaluation converts it to the leaf's element type.
    """

    type: Type
    leaves: tuple[Array | None, ...]

    # Comparing contents would read all of a weight.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def result_type(self, operands: Types) -> Type:
        leaves = self.type.leaves
        if operands or len(self.leaves) != len(leaves):
            raise ArgumentError("it takes no operand, and holds one array for each leaf")
        for number, x in enumerate(self.leaves):
            leaf = leaves[number]
            if not (x is None or (x.ndim == 1 and len(x) <= leaf.size) or x.shape == leaf.shape):
                raise ArgumentError(f"an array of shape {x.shape} cannot hold a {leaf}")
        return self.type


@dataclass(frozen=True)
class Iota(Operation):
    type: ArrayType
    axis: int

    def result_type(self, operands: Types) -> Type:
        arrays(operands, 0)
        require_axes((self.axis,), self.type.rank, "the axis")
        return self.type

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        return Position(self.axis)


class Tuple(Operation):
    def result_type(self, operands: Types) -> Type:
        return TupleType(tuple(operands))


@dataclass(frozen=True)
class GetTupleElement(Operation):
    index: int

    def result_type(self, operands: Types) -> Type:
        if len(operands) != 1 or not isinstance(operands[0], TupleType):
            raise ArgumentError("it takes one operand, a tuple")
        items = operands[0].items
        if not 0 <= self.index < len(items):
            raise ArgumentError(f"a tuple of {len(items)} has no index {self.index}")
        return items[self.index]


@dataclass(frozen=True)
class Call(Operation):
    """A call or a fusion."""

    body: Computation

    def result_type(self, operands: Types) -> Type:
        return require_call(self.body, operands)


@dataclass(frozen=True)
class BatchNorm(Operation):
    """`axis` holds the features, and statistics are taken over all the other axes.

    It needs no maps and no tile rule, since flattening replaces it by simpler instructions.
    """

    kind: Literal["inference", "training", "grad"]
    axis: int
    epsilon: float

    def result_type(self, operands: Types) -> Type:
        x, *others = arrays(operands, 3 if self.kind == "training" else 5)
        require_kind(x, "float")
        require_axes((self.axis,), x.rank, "the feature axis")
        features = x.with_shape((x.shape[self.axis],))
        expected = [features] * 3 + [x if self.kind == "grad" else features]
        for operand, wanted in zip(others, expected, strict=False):
            if not agree(operand, wanted):
                raise ArgumentError(f"an operand beside {x} must be {wanted}, not {operand}")
        return x if self.kind == "inference" else TupleType((x, features, features))
