"""Builds computations, and checks each instruction as it is added. Every front end uses this."""

import math
from operator import attrgetter

from symtile.caches import BoundedDict
from symtile.errors import ArgumentError, LimitError
from symtile.graph import operations as ops
from symtile.graph.graph import Computation, Instruction, Operation, Source, Types
from symtile.graph.types import MAX_ELEMENTS, MAX_NESTING, MAX_RANK, Type, agree

_TYPE_OF = attrgetter("type")


class GraphBuilder:
    """Collects the instructions of one computation.

    >>> from symtile.graph.types import ArrayType
    >>> builder = GraphBuilder("flip")
    >>> x = builder.parameter(ArrayType("f32", (2, 3)), "x")
    >>> builder.add(ops.Transpose((1, 0)), (x,))
    %transpose.1 = f32[3,2] transpose(%x)
    >>> builder.finish()
    %flip (x: f32[2,3]) -> f32[3,2]
    """

    def __init__(self, name: str, max_elements: float = MAX_ELEMENTS) -> None:
        self.name = name
        self._max_elements = max_elements
        self.instructions: list[Instruction] = []
        self._parameters: list[tuple[int, int]] = []  # each one's number, and its place above
        self._depth = 1
        self._inlined_by_calls = 0
        # Programs repeat their instructions. An entry holds its operation, so the id stays unique.
        self._checked: BoundedDict[object, tuple[Type, Operation]] = BoundedDict(1024)

    def parameter(self, given: Type, name: str = "") -> Instruction:
        """Adds the next parameter."""
        return self.add(ops.Parameter(len(self._parameters), given), name=name, opcode="parameter")

    def add(
        self,
        operation: Operation,
        operands: tuple[Instruction, ...] = (),
        declared: Type | None = None,
        name: str = "",
        opcode: str = "",
        line: int = 0,
        source: Source | None = None,
    ) -> Instruction:
        """Adds an instruction, or raises ArgumentError and adds nothing.

        `declared` is the result's type as the program states it. It may differ from the inferred
        type only in layouts and in the precision of floats. The rest is for messages.
        """
        if operands:
            types = tuple(map(_TYPE_OF, operands))
            key = id(operation), declared, types
            result, _ = self._checked.get(key) or self._checked.store(
                key, (self._check(operation, types, declared), operation)
            )
        else:
            result = self._check(operation, (), declared)
        if isinstance(operation, ops.Parameter):
            self._parameters.append((operation.number, len(self.instructions)))
        elif isinstance(operation, ops.Call):
            self._inlined_by_calls += operation.body.inlined_size
        opcode = opcode or operation.opcode
        name = name or f"{opcode}.{len(self.instructions)}"
        instruction = Instruction(name, opcode, operation, result, operands, line, source)
        self.instructions.append(instruction)
        return instruction

    def _check(self, operation: Operation, operands: Types, declared: Type | None) -> Type:
        result = operation.result_type(operands)
        if declared is not None and declared is not result:
            if not agree(declared, result):
                raise ArgumentError(f"it is declared as {declared}, but gives {result}")
            result = declared
        for leaf in result.leaves:
            shape = leaf.shape
            # An empty array is measured by its longest axis.
            if len(shape) > MAX_RANK or (math.prod(shape) or max(shape)) > self._max_elements:
                raise LimitError(f"an array may have {MAX_RANK} axes and 2^63 - 1 elements")
        for callee in operation.callees():
            self._depth = max(self._depth, callee.depth + 1)
        return result

    def misnumbered_parameter(self) -> tuple[Instruction, int] | None:
        """The first parameter that breaks the sequence 0, 1, 2, ..., and the number it needs."""
        self._parameters.sort()
        for expected, (number, place) in enumerate(self._parameters):
            if number != expected:
                return self.instructions[place], expected
        return None

    def finish(self, root: Instruction | None = None) -> Computation:
        """The computation that gives `root`, by default the last instruction."""
        if not self.instructions:
            raise ArgumentError("it has no instruction")
        if wrong := self.misnumbered_parameter():
            raise ArgumentError(
                f"it needs parameter {wrong[1]} in place of %{wrong[0].name}",
                fix="number the parameters 0, 1, 2, ..., each once",
            )
        if self._depth > MAX_NESTING:
            raise LimitError(f"the calls from %{self.name} nest more than {MAX_NESTING} deep")
        instructions, root = tuple(self.instructions), root or self.instructions[-1]
        parameters = tuple([instructions[place] for _, place in self._parameters])
        types = tuple(map(_TYPE_OF, parameters))
        size = len(instructions) + self._inlined_by_calls
        return Computation(
            self.name, instructions, root, parameters, types, root.type, self._depth, size
        )


def isolated(instruction: Instruction) -> Computation:
    """The computation that applies one instruction to parameters."""
    builder, x = GraphBuilder(instruction.name), instruction
    parameters = tuple(
        builder.add(ops.Parameter(number, p.type), name=p.name, line=p.line, source=p.source)
        for number, p in enumerate(x.operands)
    )
    copy = builder.add(x.operation, parameters, x.type, x.name, x.opcode, x.line, x.source)
    copy.attributes = x.attributes
    return builder.finish()
