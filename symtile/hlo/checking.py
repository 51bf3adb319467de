"""Checks instructions against their operands' types, and says where one does not fit."""

import operator
from collections.abc import Iterable

from symtile.errors import SymtileError
from symtile.hlo.scanner import Scanner
from symtile.program.graph import Instruction
from symtile.program.operations import Operation
from symtile.program.shapes import result_type
from symtile.program.types import Type

REMEMBERED = 1024
"""How many recent results each cache of the reader keeps. A program repeats most of its parts."""

_BATCH = 256
_TYPE_OF = operator.attrgetter("type")


class Checker:
    """A declared type is taken on trust at first, and checked later in a batch.

    Python runs two short loops faster than one long one.
    """

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._pending: dict[Instruction, int] = {}
        self._results: dict[tuple[object, ...], Type] = {}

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
                self.result(x.operation, x.operands, x.type)
            except SymtileError as error:
                raise self._scanner.placed(error, position, f"%{x.name} ({x.opcode})") from None

    def result(
        self, operation: Operation, operands: Iterable[Instruction], declared: Type | None
    ) -> Type:
        """`result_type`, remembered. The operation must outlive the checker."""
        types = tuple(map(_TYPE_OF, operands))
        key = (id(operation), declared, types)
        result = self._results.get(key)
        if result is None:
            if len(self._results) == REMEMBERED:
                self._results.clear()
            result = self._results[key] = result_type(operation, types, declared)
        return result
