"""The program graph: instructions, the operations that they apply, and computations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

from symtile.affine import IndexingMap, Kind, dims_of
from symtile.graph.types import ArrayType, Type

Types: TypeAlias = Sequence[Type]
ArrayTypes: TypeAlias = Sequence[ArrayType]
Maps: TypeAlias = list[IndexingMap]


class Source(NamedTuple):
    """The line of the user's code that an instruction came from, and its torch module's path."""

    file: str
    line: int
    module: str = ""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file else ""
        return " at ".join(filter(None, (self.module, place)))


class Start(NamedTuple):
    """Where a runtime variable comes from: an operand, and the map to the element of it."""

    operand: int
    map: IndexingMap


class TileRule:
    """How a tile of a result follows from its operands' tiles. See `operations.tile_rules`."""


@dataclass(frozen=True)
class Operation:
    """What an instruction does, with XLA's semantics. Each subclass holds its attributes and rules.

    The rules other than `result_type` are asked about one array of the result, and are given the
    operands' arrays with tuples flattened.
    """

    is_opaque: ClassVar[bool] = False

    @property
    def opcode(self) -> str:
        """The name for messages where a front end gives none, such as `reduce-window`."""
        return "-".join(re.findall("[A-Z][a-z]*", type(self).__name__)).lower()

    def callees(self) -> Sequence["Computation"]:
        """The computations among the attributes. Override this for any that is not named `body`."""
        body = getattr(self, "body", None)
        return (body,) if body else ()

    def result_type(self, operands: Types) -> Type:
        """Raises ArgumentError if the operands or the attributes do not fit."""
        raise NotImplementedError

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        """For each operand, the map from an index of the result to the elements that it reads."""
        return whole_maps(result, operands)

    def offset_sources(self, maps: Maps) -> list[Start]:
        """The source of each runtime variable in `operand_maps`."""
        return []

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule | None:
        """None if the result is computed whole."""
        return None


def whole_maps(result: ArrayType, operands: ArrayTypes) -> Maps:
    """The maps by which each element of the result reads all of each operand."""
    every_index = (dims_of(x.shape, Kind.RANGE) for x in operands)
    return [IndexingMap(dims_of(result.shape), ranges, ranges=ranges) for ranges in every_index]


@dataclass(eq=False, slots=True, repr=False)
class Instruction:
    """One operation on the results of earlier ones. `line` is in the program's text, or 0.

    `attributes` has the name and text of each attribute as HLO wrote it, other than the metadata.
    """

    name: str
    opcode: str
    operation: Operation
    type: Type
    operands: tuple["Instruction", ...] = ()
    line: int = 0
    source: Source | None = None
    attributes: tuple[tuple[str, str], ...] = ()

    @property
    def result(self) -> ArrayType:
        """The type of the result, or of the first one where there are several."""
        return self.type.leaves[0]

    @property
    def operand_types(self) -> list[ArrayType]:
        """The types of the operands' arrays, with tuples flattened."""
        return [leaf for operand in self.operands for leaf in operand.type.leaves]

    @property
    def is_opaque(self) -> bool:
        return self.operation.is_opaque

    @property
    def label(self) -> str:
        """How messages name the instruction: `%flat (reshape, line 7, model.py:12)`."""
        places = [self.opcode, self.line and f"line {self.line}", self.source]
        text = f"%{self.name} ({', '.join(str(place) for place in places if place)})"
        return "".join(c if c.isprintable() else "?" for c in text)

    def __repr__(self) -> str:
        operands = ", ".join(f"%{operand.name}" for operand in self.operands)
        return f"%{self.name} = {self.type} {self.opcode}({operands})"


@dataclass(eq=False, repr=False)
class Computation:
    """Instructions, each after its operands. A `GraphBuilder` makes one.

    `parameter_types` and `result_type` have the layouts that a caller sees, which a module's header
    may declare for its entry. `depth` is how deep its calls nest, and `inlined_size` the number of
    its instructions with calls inlined. `flatten` keeps its result in `flattened`. The `notes` of
    an entry tell the user where the program was not read quite as it was written.
    """

    name: str
    instructions: tuple[Instruction, ...]
    root: Instruction
    parameters: tuple[Instruction, ...]
    parameter_types: tuple[Type, ...]
    result_type: Type
    depth: int
    inlined_size: int
    flattened: Any = None
    notes: tuple[str, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        # Pickle would recurse along the whole length of the flat graph.
        return {**self.__dict__, "flattened": None}

    def __repr__(self) -> str:
        parameters = ", ".join(f"{p.name}: {p.type}" for p in self.parameters)
        return f"%{self.name} ({parameters}) -> {self.root.type}"
