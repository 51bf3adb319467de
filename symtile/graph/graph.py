"""The program graph: instructions, and the computations that hold them."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from symtile.errors import LimitError
from symtile.graph.operations import Call, Opaque, Operation, Parameter
from symtile.graph.types import MAX_NESTING, ArrayType, Type

_MANY_OBJECTS = 50_000


class Source(NamedTuple):
    """The line of the user's code that an instruction came from."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(eq=False, slots=True, repr=False)
class Instruction:
    """One operation on the results of earlier ones. `line` is in the HLO text, or 0."""

    name: str
    opcode: str
    operation: Operation
    type: Type
    operands: tuple["Instruction", ...] = ()
    line: int = 0
    source: Source | None = None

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
        return isinstance(self.operation, Opaque)

    @property
    def label(self) -> str:
        """How messages name the instruction: `%flat (reshape, line 7, model.py:12)`."""
        places = [self.opcode, self.line and f"line {self.line}", self.source]
        text = f"%{self.name} ({', '.join(str(place) for place in places if place)})"
        return "".join(c if c.isprintable() else "?" for c in text)

    def __repr__(self) -> str:
        operands = ", ".join(f"%{operand.name}" for operand in self.operands)
        return f"%{self.name} = {self.type} {self.opcode}({operands})"


class Computation:
    """Instructions, each after its operands, with parameters numbered from 0.

    `callees` are the computations that the instructions name. `parameter_types` and `result_type`
    have the layouts that a caller sees, which a module's header may declare for its entry.
    """

    def __init__(
        self,
        name: str,
        instructions: Sequence[Instruction],
        root: Instruction,
        callees: Sequence["Computation"] = (),
    ) -> None:
        self.name = name
        self.instructions = tuple(instructions)
        self.root = root
        self.depth: int = 1 + max([callee.depth for callee in callees]) if callees else 1
        if self.depth > MAX_NESTING:
            raise LimitError(f"the calls from %{name} nest more than {MAX_NESTING} deep")
        self.inlined_size: int = len(instructions)
        numbered: dict[int, Instruction] = {}
        for instruction in instructions:
            operation = instruction.operation
            if isinstance(operation, Parameter):
                numbered[operation.number] = instruction
            elif isinstance(operation, Call):
                self.inlined_size += operation.body.inlined_size
        self.parameters = tuple([numbered[number] for number in sorted(numbered)])
        self.parameter_types = tuple([parameter.type for parameter in self.parameters])
        self.result_type = root.type

    def __repr__(self) -> str:
        parameters = ", ".join(f"{p.name}: {p.type}" for p in self.parameters)
        return f"%{self.name} ({parameters}) -> {self.root.type}"


def isolated(instruction: Instruction) -> Computation:
    """The computation that applies one instruction to parameters."""
    parameters = tuple(
        Instruction(x.name, "parameter", Parameter(number), x.type, (), x.line, x.source)
        for number, x in enumerate(instruction.operands)
    )
    root = replace(instruction, operands=parameters)
    return Computation(instruction.name, (*parameters, root), root)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For building a graph, which the cycle collector would walk many times and find all alive."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            # This moves them to the oldest generation without the two walks that lead there.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
