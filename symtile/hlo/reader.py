"""Reads the structure of HLO text: the module, its computations and their instructions."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from symtile.errors import SymtileError
from symtile.hlo.attributes import Built, build_operation
from symtile.hlo.checking import REMEMBERED, Checker
from symtile.hlo.grammar import ASSIGNMENT, INLINE_BODY, LEAVES, MORE, OPCODE, WORDS
from symtile.hlo.literals import read_leaf
from symtile.hlo.plain import PlainReader
from symtile.hlo.scanner import NAME, Scanner, spaced, token
from symtile.hlo.sources import SourceTables
from symtile.hlo.type_syntax import ARRAY_TYPE, TypeReader
from symtile.program import operations as ops
from symtile.program.graph import Computation, Instruction
from symtile.program.program import Module
from symtile.program.shapes import agree, result_type
from symtile.program.types import MAX_NESTING, Type

_MODULE = token(r"HloModule\b(?: (?!ENTRY\s)([^\s,]++)(?! [({]))?")
_COMPUTATION = token(rf"(?:(ENTRY)\b )?%?({NAME})(?= [({{])")
_ASSIGNMENT = token(ASSIGNMENT)
_OPCODE = token(rf"(?:({ARRAY_TYPE}) )?({OPCODE}) \(")
_OPERAND = token(rf"(?:({ARRAY_TYPE}) )?%?({NAME})((?:#[0-9]{{1,9}})*+) ([,)])")
_PARAMETER = token(rf"%?{NAME} :")
_ATTRIBUTE = token(rf", ({NAME}) = ({WORDS})(?:(?={MORE})(?P<more>))?")
_MORE_OF_VALUE, _VALUE_WORDS = re.compile(MORE), re.compile(spaced(WORDS))
_INLINE_BODY = token(INLINE_BODY)
_OPEN, _CLOSE, _SEPARATOR = token(r"\("), token(r"\)"), token("([,)])")
_BEGIN, _END, _ARROW = token(r"\{"), token(r"\}"), token("->")
_CALLEE_ATTRIBUTES = ("calls", "to_apply", "body", "condition", "select", "scatter")


class _Numbered(NamedTuple):
    """A parameter's number, and where it is in the text."""

    number: int
    position: int


@dataclass(slots=True)
class _Body:
    """A computation that is being read."""

    is_bare: bool = False
    named: dict[str, Instruction] = field(default_factory=dict)
    instructions: list[Instruction] = field(default_factory=list)
    parameters: list[_Numbered] = field(default_factory=list)
    callees: list[Computation] = field(default_factory=list)
    started: dict[Instruction, dict[str, str]] = field(default_factory=dict)

    def add(
        self, instruction: Instruction, position: int, callees: Sequence[Computation] = ()
    ) -> None:
        self.instructions.append(instruction)
        self.callees += callees
        if isinstance(instruction.operation, ops.Parameter):
            self.parameters.append(_Numbered(instruction.operation.number, position))


class Reader:
    def __init__(self, text: str) -> None:
        self._scanner = Scanner(text)
        self._tables = SourceTables()
        self._computations: dict[str, Computation] = {}
        self._built = functools.lru_cache(REMEMBERED)(
            functools.partial(_from_pairs, self._computations)
        )
        self._checker = Checker(self._scanner)
        self._types = TypeReader(self._scanner)
        self._plain = PlainReader(self._scanner, self._types, self._computations)
        self._depth = 0

    def module(self) -> Module:
        try:
            return self._module()
        finally:
            # Even after an error, since a wrong type on an earlier line comes first.
            self._checker.settle()

    def _module(self) -> Module:
        scanner = self._scanner
        header = scanner.take(_MODULE)
        self._attributes()
        entry = None
        if scanner.sees(_ASSIGNMENT):
            entry = self._computations["main"] = self._body("main", _Body(is_bare=True))
        while not (scanner.at_end() and self._computations):
            if self._tables.read_table(scanner):
                continue
            head = scanner.expect(_COMPUTATION, "a computation, such as `ENTRY main {`")
            if head[2] in self._computations or (head[1] and entry):
                repeated = "ENTRY" if head[1] and entry else f"computation named {head[2]}"
                raise scanner.error(f"this is a second {repeated}", head.start(2))
            computation = self._computations[head[2]] = self._computation(head[2])
            entry = computation if head[1] else entry
            self._attributes()
        computations = list(self._computations.values())
        entry = entry or computations[-1]
        return Module((header and header[1]) or entry.name, computations, entry)

    def _computation(self, name: str) -> Computation:
        scanner = self._scanner
        start = scanner.position
        signature = self._signature() if scanner.take(_OPEN) else None
        scanner.expect(_BEGIN, "'{'")
        computation = self._body(name, _Body())
        types = [instruction.type for instruction in (*computation.parameters, computation.root)]
        if signature and not (len(signature) == len(types) and all(map(agree, signature, types))):
            raise scanner.error(f"the signature differs from the body, {computation}", start)
        return computation

    def _signature(self) -> list[Type]:
        """The parameters' types, and then the result's."""
        scanner = self._scanner
        types = []
        is_closed = bool(scanner.take(_CLOSE))
        while not is_closed:
            scanner.take(_PARAMETER)
            types.append(self._types.read())
            is_closed = scanner.expect(_SEPARATOR, "',' or ')'")[1] == ")"
        scanner.expect(_ARROW, "'->'")
        return [*types, self._types.read()]

    def _body(self, name: str, body: _Body) -> Computation:
        scanner = self._scanner
        start, root = scanner.position, None
        for head, instruction in self._statements(body):
            is_root, label = head["root"], instruction.name
            if label in body.named or (is_root and root):
                repeated = "ROOT" if is_root and root else f"instruction named {label}"
                raise scanner.error(f"this is a second {repeated}", head.start("name"))
            body.named[label] = instruction
            root = instruction if is_root else root
        if not body.instructions or not (body.is_bare or scanner.take(_END)):
            raise scanner.expected("`name = type opcode(operands)`, or the '}' after the last one")
        for expected, (number, position) in enumerate(sorted(body.parameters)):
            if number != expected:
                problem = f"this is parameter {number}, where %{name} needs parameter {expected}"
                raise scanner.error(problem, position, fix="number them 0, 1, 2, ..., each once")
        try:
            return Computation(name, body.instructions, root or body.instructions[-1], body.callees)
        except SymtileError as error:
            raise self._scanner.placed(error, start, f"%{name}") from None

    def _statements(self, body: _Body) -> Iterator[tuple[re.Match[str], Instruction]]:
        """Each instruction of a body, after the match that holds its name."""
        scanner, named = self._scanner, body.named.__getitem__
        while True:
            for head, declared, (operation, callees) in self._plain.ahead():
                name, opcode, names, metadata = head.group("name", "opcode", "operands", "metadata")
                listed = () if opcode in LEAVES else names.replace("%", "").split(", ")
                try:
                    operands = tuple(map(named, listed))
                except KeyError:
                    break
                start, scanner.position = head.start("name"), head.end()
                line = scanner.line_at(start)
                source = self._tables.source(metadata) if metadata else None
                instruction = Instruction(name, opcode, operation, declared, operands, line, source)
                body.add(instruction, start, callees)
                if operands:
                    self._checker.defer(instruction, start)
                yield head, instruction
            if (found := scanner.take(_ASSIGNMENT)) is None:
                return
            yield found, self._instruction(found["name"], found.start("name"), body)

    def _instruction(self, name: str, start: int, body: _Body) -> Instruction:
        """Reads what follows `name =`. An instruction nested in another's operands has no name."""
        scanner = self._scanner
        line = scanner.line_at(start)
        declared: Type | None = None
        if not (head := scanner.take(_OPCODE)):
            declared = self._types.recurring()
            head = scanner.expect(_OPCODE, "an opcode and its operands, such as add(x, y)")
        elif head[1]:
            declared = self._types.array_at(head, 1)
        opcode = head[2]
        literal = self._literal() if opcode in LEAVES else ""
        operands = () if opcode in LEAVES else self._operands(body)
        texts = self._attributes() if name else {}
        metadata = texts.pop("metadata", None)
        label, meant = name or f"{opcode}.anon.{len(body.instructions)}", opcode
        if operands and operands[0] in body.started and opcode.endswith("-done"):
            # An asynchronous `x-done` means `x`, on the operands and attributes of its start.
            meant, texts = opcode.removesuffix("-done"), body.started[operands[0]]
            operands = operands[0].operands
        if declared is None:
            self._checker.settle()
        try:
            if opcode in LEAVES:
                operation: ops.Operation = read_leaf(opcode, literal, declared)
                callees: Sequence[Computation] = ()
            else:
                operation, callees = self._built(meant, *texts.items())
            result = declared or self._checker.result(operation, operands, None)
        except SymtileError as error:
            raise scanner.placed(error, start, f"%{label} ({opcode})") from None
        source = self._tables.source(metadata) if metadata else None
        instruction = Instruction(label, opcode, operation, result, operands, line, source)
        if opcode.endswith("-start"):
            body.started[instruction] = texts
        body.add(instruction, start, callees)
        if declared and opcode not in LEAVES:
            self._checker.defer(instruction, start)
        return instruction

    def _literal(self) -> str:
        start = self._scanner.position
        self._scanner.close_bracket()
        return self._scanner.text[start : self._scanner.position - 1]

    def _operands(self, body: _Body) -> tuple[Instruction, ...]:
        scanner = self._scanner
        operands: list[Instruction] = []
        while True:
            if found := scanner.take(_OPERAND):
                stated = self._types.array_at(found, 1) if found[1] else None
                operands.append(self._named(found, stated, body))
                separator = found[4]
            elif not operands and scanner.take(_CLOSE):
                return tuple(operands)
            else:
                operand, separator = self._unusual_operand(body)
                operands.append(operand)
            if separator == ")":
                return tuple(operands)

    def _unusual_operand(self, body: _Body) -> tuple[Instruction, str]:
        """A name after a tuple type, or a nested instruction; and the ',' or ')' that follows."""
        scanner = self._scanner
        scanner.at_end()
        start = scanner.position
        if scanner.sees(_OPEN):
            stated = self._types.recurring()
            if found := scanner.take(_OPERAND):
                return self._named(found, stated, body), found[4]
            scanner.position = start
        elif not scanner.sees(_OPCODE):
            raise scanner.expected("an operand, then ',' or ')'")
        self._descend()
        nested = self._instruction("", start, body)
        self._depth -= 1
        return nested, scanner.expect(_SEPARATOR, "',' or ')'")[1]

    def _named(self, found: re.Match[str], stated: Type | None, body: _Body) -> Instruction:
        name, position = found[2], found.start(2)
        operand = body.named.get(name)
        if operand is None:
            if not (body.is_bare and stated):
                fix = "define each instruction before its users; they cannot form a cycle"
                raise self._scanner.error(f"%{name} is not defined here", position, fix=fix)
            # A line pasted from a dump states its operands' types, so they can be parameters.
            parameter = ops.Parameter(len(body.parameters))
            operand = body.named[name] = Instruction(name, "parameter", parameter, stated)
            body.add(operand, position)
        if found[3]:
            for index in found[3][1:].split("#"):
                operand = self._element(operand, index, position, body)
        if stated and not agree(stated, operand.type):
            raise self._scanner.error(f"%{name} is {operand.type}, not {stated}", position)
        return operand

    def _element(self, whole: Instruction, index: str, position: int, body: _Body) -> Instruction:
        """The operand `whole#index`."""
        self._checker.settle()
        name, opcode = f"{whole.name}#{index}", "get-tuple-element"
        try:
            operation = ops.GetTupleElement(int(index))
            item = result_type(operation, [whole.type], None)
        except SymtileError as error:
            raise self._scanner.placed(error, position, f"%{name}") from None
        body.instructions.append(Instruction(name, opcode, operation, item, (whole,), whole.line))
        return body.instructions[-1]

    def _attributes(self) -> dict[str, str]:
        scanner = self._scanner
        texts = {}
        while found := scanner.take(_ATTRIBUTE):
            name, value, more = found.groups()
            if more is not None:
                value = self._long_value(name, found.start(2))
            if name in texts:
                raise scanner.error(f"this is a second attribute named {name}", found.start(1))
            texts[name] = value
        return texts

    def _long_value(self, name: str, start: int) -> str:
        """A value with nested brackets or spaces, or a computation that is written in place."""
        scanner = self._scanner
        if name in _CALLEE_ATTRIBUTES:
            end, scanner.position = scanner.position, start
            if scanner.take(_INLINE_BODY):
                self._descend()
                callee = self._body(f"{name}.{start}", _Body())
                self._depth -= 1
                self._computations[callee.name] = callee
                return callee.name
            scanner.position = end
        while more := scanner.take(_MORE_OF_VALUE):
            if more[0].strip():
                scanner.close_bracket()
            scanner.take(_VALUE_WORDS)
        return scanner.text[start : scanner.position]

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self._scanner.too_deep()


def _from_pairs(
    computations: Mapping[str, Computation], opcode: str, *texts: tuple[str, str]
) -> Built:
    return build_operation(opcode, dict(texts), computations)
