"""Gives the steps of each of torch's operators their names and their types."""

from typing import Any

from symtile.dtypes import ELEMENTS
from symtile.graph import operations as ops
from symtile.graph.array_builder import ArrayBuilder
from symtile.graph.builder import GraphBuilder
from symtile.graph.graph import Instruction, Source
from symtile.graph.types import TupleType

_LARGEST_E4M3 = 448


class NoRule(Exception):
    """No operations are known for an operator with these arguments, so it is opaque."""


class TensorBuilder(ArrayBuilder):
    """Adds the steps of one operator after another. `node` is the FX node whose rule is running."""

    def __init__(self, name: str) -> None:
        self.graph = GraphBuilder(name)
        self.node: Any = None
        self._names: dict[str, int] = {}
        self.start(name, "call", None)

    def start(self, name: str, opcode: str, source: Source | None) -> None:
        """Begins an operator. Its steps are named `name.0`, `name.1` and so on."""
        self._names[name] = count = self._names.get(name, 0) + 1  # inlined graphs may share names
        name = name if count == 1 else f"{name}-{count}"
        self.whole = Instruction(name, opcode, ops.Tuple(), TupleType(()), source=source)
        self._first = len(self.graph.instructions)

    def add(self, operation: ops.Operation, *operands: Instruction) -> Instruction:
        step = super().add(operation, *operands)
        step.name += f".{len(self.graph.instructions) - 1 - self._first}"
        return step

    def convert(self, x: Instruction, element: str) -> Instruction:
        """torch and XLA differ on values that the new type cannot hold."""
        kind, bits, _ = ELEMENTS[element]
        if element == "f8e4m3fn" and x.result.element != element:  # torch saturates, with no NaN
            x = self.apply("clamp", -_LARGEST_E4M3, self.convert(x, "f32"), _LARGEST_E4M3)
        elif x.result.kind == "float" and kind in ("signed", "unsigned") and bits < 32:
            x = self.convert(x, "s32")  # torch wraps, where XLA saturates
        return super().convert(x, element)

    def name_result(self, result: Any) -> None:
        """Gives the operator's own name to the step that makes its result, or its first one."""
        first = result[0] if isinstance(result, list | tuple) and result else result
        if isinstance(first, Instruction) and isinstance(first.operation, ops.GetTupleElement):
            (first,) = first.operands
        if first in self.graph.instructions[self._first :]:
            first.name = self.whole.name

    def as_types(self, found: Any, types: Any) -> Any:
        """A rule's result, or a list of them, in the types that torch declares."""
        if isinstance(types, list):
            return [self.as_types(*pair) for pair in zip(found, types, strict=True)]
        if types is None or found is None:
            return None
        return self.convert(self.reshape(found, types.shape), types.element)
