"""Flattens calls, tuples and batch norms away, leaving a graph whose every node is one array."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from symtile.errors import LimitError
from symtile.graph import batch_norms
from symtile.graph import operations as ops
from symtile.graph.builder import isolated
from symtile.graph.graph import Computation, Instruction, TileRule
from symtile.graph.types import ArrayType, TupleType

MAX_INLINED_INSTRUCTIONS = 2_000_000


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """Array number `leaf` of an instruction's result. It comes after its operands by `order`.

    It `is_constant` when no parameter and no opaque operation leads to it. The `type` of an
    input or an output has the layout that callers see, which need not be its instruction's.
    """

    instruction: Instruction
    operands: tuple["Value", ...]
    leaf: int
    type: ArrayType
    order: int
    is_constant: bool

    @property
    def operation(self) -> ops.Operation:
        return self.instruction.operation

    @property
    def operand_types(self) -> tuple[ArrayType, ...]:
        """As the instruction has them, with the layouts that a bitcast goes by.

        Past a call, the operands' own types may have other layouts.
        """
        return tuple(self.instruction.operand_types[: len(self.operands)])

    @property
    def tile_rule(self) -> TileRule | None:
        return self.operation.tile_rule(self.type, self.operand_types)

    @property
    def name(self) -> str:
        """The instruction's name, with the leaf where its result is a tuple."""
        is_tuple = isinstance(self.instruction.type, TupleType)
        return f"{self.instruction.name}#{self.leaf}" if is_tuple else self.instruction.name

    def __repr__(self) -> str:
        return f"%{self.name}"


class FlatGraph(NamedTuple):
    """The arrays that a computation takes and gives, in order.

    `names` has the arrays of each instruction, once for each call of its computation.
    """

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    names: dict[str, list[tuple[Value, ...]]]


def flatten(computation: Computation) -> FlatGraph:
    """The computation with every call inlined. Loops and reducers keep their bodies."""
    if computation.flattened is None:
        inliner = _Inliner(computation)
        results = inliner.results(computation, inliner.arguments)[computation.root]
        outputs = tuple(map(inliner.laid_out, results, computation.result_type.leaves))
        computation.flattened = FlatGraph(_joined(inliner.arguments), outputs, inliner.names)
    return cast(FlatGraph, computation.flattened)


def flatten_root(computation: Computation) -> tuple[list[tuple[Value, ...]], tuple[Value, ...]]:
    """The arrays of each operand of the root, and its results.

    Each operand is a copy of its own, so that the two operands of `add(x, x)` can be told apart.
    """
    inliner, root = _Inliner(computation), computation.root
    results = inliner.results(computation, inliner.arguments)
    operands = [
        _joined(
            inliner.values(replace(x, operation=ops.Copy(), type=leaf, operands=(x,)), (value,))
            for leaf, value in zip(x.type.leaves, results[x], strict=True)
        )
        for x in root.operands
    ]
    if not operands:
        return [], results[root]
    alone = isolated(root)
    return operands, inliner.results(alone, operands)[alone.root]


def ancestors(values: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """The values and all that they depend on, operands first. The search stops at `known`."""
    seen = set(values)
    pending = list(seen)
    while pending:
        value = pending.pop()
        for operand in () if value in known else value.operands:
            if operand not in seen:
                seen.add(operand)
                pending.append(operand)
    return sorted(seen, key=lambda value: value.order)


def _joined(groups: Iterable[tuple[Value, ...]]) -> tuple[Value, ...]:
    return tuple(value for group in groups for value in group)


class _Inliner:
    def __init__(self, computation: Computation) -> None:
        if computation.inlined_size > MAX_INLINED_INSTRUCTIONS:
            raise LimitError(
                f"%{computation.name} has over {MAX_INLINED_INSTRUCTIONS:,} instructions "
                "once its calls are inlined",
                fix="analyse one of its fusions or callees",
            )
        self._count = 0
        self.names: dict[str, list[tuple[Value, ...]]] = {}
        self.arguments = [
            self.values(replace(parameter, type=declared), ())
            for parameter, declared in zip(
                computation.parameters, computation.parameter_types, strict=True
            )
        ]

    def values(self, instruction: Instruction, operands: tuple[Value, ...]) -> tuple[Value, ...]:
        self._count += 1
        varies = isinstance(instruction.operation, ops.Parameter | ops.Opaque)
        is_constant = not varies and all(operand.is_constant for operand in operands)
        return tuple(
            Value(instruction, operands, n, leaf, self._count, is_constant)
            for n, leaf in enumerate(instruction.type.leaves)
        )

    def laid_out(self, value: Value, declared: ArrayType) -> Value:
        """An output that has the elements of `value` in the layout of `declared`."""
        if value.type.physical_layout == declared.physical_layout:
            return value
        stored = value.type._replace(layout=declared.layout)
        if not isinstance(value.operation, ops.Parameter | ops.Bitcast):
            return replace(value, type=stored)
        # An input's layout is the caller's, and a bitcast's decides its values. So copy them.
        x = replace(value.instruction, type=value.type)
        copy = Instruction(f"{value.name}.copy", "copy", ops.Copy(), stored, (x,), x.line, x.source)
        return self.values(copy, (value,))[0]

    def results(
        self, body: Computation, arguments: Sequence[tuple[Value, ...]]
    ) -> dict[Instruction, tuple[Value, ...]]:
        results: dict[Instruction, tuple[Value, ...]] = {}
        for instruction in body.instructions:
            operands = [results[operand] for operand in instruction.operands]
            match instruction.operation:
                case ops.Parameter(number):
                    result = arguments[number]
                case ops.Call(callee):
                    result = self.results(callee, operands)[callee.root]
                case ops.BatchNorm() as norm:
                    steps = batch_norms.expanded(norm, instruction)
                    result = self.results(steps, operands)[steps.root]
                case ops.Tuple():
                    result = _joined(operands)
                case ops.GetTupleElement(index):
                    whole = cast(TupleType, instruction.operands[0].type)
                    result = operands[0][whole.leaves_of(index)]
                case ops.Copy() if isinstance(instruction.type, TupleType):
                    result = operands[0]
                case ops.Copy():
                    result = self.values(instruction, operands[0])
                case _:
                    result = self.values(instruction, _joined(operands))
            results[instruction] = result
            if isinstance(instruction.operation, ops.BatchNorm):  # its steps all have its name
                self.names[instruction.name] = []
            self.names.setdefault(instruction.name, []).append(result)
        return results
