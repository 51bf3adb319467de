"""Checks instructions against their operands' types, and says where one does not fit."""

import operator
from collections.abc import Iterable

from symtile.errors import SymtileError, UnsupportedError
from symtile.frontends.hlo import stand_ins
from symtile.frontends.hlo.scanner import Scanner
from symtile.graph.graph import Instruction
from symtile.graph.operations import Bitcast, Operation, Unknown
from symtile.graph.shapes import result_type
from symtile.graph.types import UNBOUNDED, Type

REMEMBERED = 1024
"""How many recent results each cache of the reader keeps. A program repeats most of its parts."""

_BATCH = 256
_TYPE_OF = operator.attrgetter("type")


class Checker:
    """A declared type is taken on trust at first, and checked later in a batch.

    Python runs two short loops faster than one long one. An instruction that is sound, but that the
    shape rules do not cover, becomes opaque, so that it fails only the work that reaches it.
    """

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._pending: dict[Instruction, int] = {}
        self._results: dict[tuple[object, ...], tuple[Type, Operation]] = {}

    def defer(self, instruction: Instruction, position: int) -> None:
        self._pending[instruction] = position
        if len(self._pending) == _BATCH:
            self.settle()

    def settle(self) -> None:
        """Raises an error for the first deferred instruction that is wrong."""
        if not self._pending:
            return
        pending, self._pending = self._pending, {}
        for x, position in pending.items():
            try:
                if isinstance(x.operation, Bitcast):
                    x.operation = stand_ins.bitcast(x) or x.operation
                self.result(x.operation, x.operands, x.type)
            except SymtileError as error:
                if not _is_beyond_the_rules(x, error):
                    raise self._scanner.placed(error, position, f"%{x.name} ({x.opcode})") from None
                x.operation = Unknown()

    def result(
        self, operation: Operation, operands: Iterable[Instruction], declared: Type | None
    ) -> Type:
        """`result_type`, remembered. An entry holds its operation, whose id is in its key."""
        types = tuple(map(_TYPE_OF, operands))
        key = (id(operation), declared, types)
        known = self._results.get(key)
        if known is None:
            if len(self._results) == REMEMBERED:
                self._results.clear()
            known = self._results[key] = result_type(operation, types, declared), operation
        return known[0]


def _is_beyond_the_rules(instruction: Instruction, error: SymtileError) -> bool:
    """Whether an instruction that its rule refuses may yet be sound."""
    return (
        isinstance(error, UnsupportedError)
        or instruction.opcode == "custom-call"  # it may have any type, whatever its target
        or UNBOUNDED in (*instruction.operand_types, *instruction.type.leaves)
    )
