"""Reads the structure of HLO text: the module, its computations and their instructions."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from symtile.errors import SymtileError
from symtile.frontends.hlo import entry_layouts, stand_ins
from symtile.frontends.hlo.attributes import Built, build_operation
from symtile.frontends.hlo.checking import REMEMBERED, Checker
from symtile.frontends.hlo.grammar import ASSIGNMENT, INLINE_BODY, LEAVES, MORE, OPCODE, WORDS
from symtile.frontends.hlo.literals import read_leaf
from symtile.frontends.hlo.plain import PlainReader
from symtile.frontends.hlo.scanner import NAME, Scanner, spaced, token
from symtile.frontends.hlo.sources import SourceTables
from symtile.frontends.hlo.type_syntax import ARRAY_TYPE, BUFFER, TypeReader
from symtile.graph import operations as ops
from symtile.graph.functions import FUNCTIONS
from symtile.graph.graph import Computation, Instruction
from symtile.graph.shapes import agree, result_type
from symtile.graph.types import MAX_NESTING, UNBOUNDED, ArrayType, Type
from symtile.program.program import Module, Modules

_MODULE = token(r"HloModule\b(?: (?!ENTRY\s)([^\s,]++)(?! [({]))?")
_NEXT_MODULE = token(r"HloModule\b(?! [({=])")
_COMPUTATION = token(rf"(?:(ENTRY)\b )?%?({NAME})(?= [({{])")
_ASSIGNMENT = token(ASSIGNMENT)
_OPCODE = token(rf"(?:({ARRAY_TYPE}) )?(?!b \()({OPCODE}) \(")
_OPERAND = token(rf"(?:({ARRAY_TYPE}) )?%?({NAME})((?:#[0-9]{{1,9}})*+) ([,)])")
_ATTRIBUTE = token(rf", ({NAME}) = ({WORDS})(?:(?={MORE})(?P<more>))?")
_MORE_OF_VALUE, _VALUE_WORDS = re.compile(MORE), re.compile(spaced(WORDS))
_INLINE_BODY = token(INLINE_BODY)
_OPEN, _CLOSE, _SEPARATOR = token(r"\("), token(r"\)"), token("([,)])")
_BEGIN, _END, _ARROW = token(r"\{"), token(r"\}"), token("->")
_COMMA = token(",")
_CALLEE_ATTRIBUTES = (
    *("calls", "to_apply", "body", "condition", "select", "scatter"),
    *("true_computation", "false_computation", "branch_computations"),
)
_INLINE_BODIES = token(rf"\{{(?= {INLINE_BODY})")
_DEVICE_NUMBERS = ("partition-id", "replica-id")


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


def read_modules(text: str) -> Module:
    """The module in `text`, or a `Modules` if it has several."""
    scanner = Scanner(text)
    modules = [Reader(scanner).module()]
    while not scanner.at_end():
        modules.append(Reader(scanner).module())
    return Modules(modules) if len(modules) > 1 else modules[0]


class Reader:
    """Reads one module, from where the scanner is."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._tables = SourceTables()
        self._computations: dict[str, Computation] = {}
        self._missing: set[str] = set()
        self._built = functools.lru_cache(REMEMBERED)(
            functools.partial(_from_pairs, self._computations)
        )
        self._checker = Checker(self._scanner)
        self._types = TypeReader(self._scanner)
        self._plain = PlainReader(self._scanner, self._types, self._computations)
        self._declared: tuple[Sequence[Type], Type] | None = None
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
        attributes = set(self._attributes())
        entry = None
        if scanner.sees(_ASSIGNMENT):
            entry = self._computations["main"] = self._body("main", _Body(is_bare=True))
        while not (self._computations and (scanner.at_end() or scanner.sees(_NEXT_MODULE))):
            if self._tables.read_table(scanner):
                continue
            head = scanner.expect(_COMPUTATION, "a computation, such as `ENTRY main {`")
            if head[2] in self._computations or (head[1] and entry):
                repeated = "ENTRY" if head[1] and entry else f"computation named {head[2]}"
                raise scanner.error(f"this is a second {repeated}", head.start(2))
            if head[2] in self._missing:
                fix = "define each computation before its callers"
                raise scanner.error(f"%{head[2]} is called above", head.start(2), fix=fix)
            computation = self._computations[head[2]] = self._computation(head[2])
            entry = computation if head[1] else entry
            self._attributes()
        computations = list(self._computations.values())
        entry = entry or computations[-1]
        name = (header and header[1]) or entry.name
        if self._declared:
            entry_layouts.declare(entry, *self._declared)
        if entry_layouts.is_as_jax_lowered(name, attributes, entry):
            entry.result_type = entry_layouts.row_major(entry.result_type)
        return Module(name, computations, entry)

    def _entry_layout(self, start: int) -> tuple[Sequence[Type], Type]:
        """The parameters and the result in `entry_computation_layout`."""
        scanner = self._scanner
        end, scanner.position = scanner.position, start
        scanner.expect(_BEGIN, "'{'")
        parameters = self._types.items()
        scanner.expect(_ARROW, "'->'")
        result = self._types.read()
        scanner.position = end
        return parameters, result

    def _computation(self, name: str) -> Computation:
        """Like XLA, this compares only the result of a signature with the body."""
        scanner = self._scanner
        start, result = scanner.position, None
        if scanner.take(_OPEN):
            scanner.close_bracket()
            scanner.expect(_ARROW, "'->'")
            result = self._types.recurring()
        scanner.expect(_BEGIN, "'{'")
        computation = self._body(name, _Body())
        if result and not agree(result, computation.root.type):
            problem = f"the signature's result differs from the body's, {computation.root.type}"
            raise scanner.error(problem, start)
        return computation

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
            elif body.is_bare and (missing := self._missing_callees(texts)):
                operation, callees = _without_callee(meant, texts, missing[0], operands, declared)
            else:
                operation, callees = self._built(meant, *texts.items())
            declared = declared or _implied_type(opcode, operands)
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

    def _missing_callees(self, texts: Mapping[str, str]) -> list[str]:
        """A line that is pasted from a dump comes without the computations that it calls."""
        listed = ",".join(texts[name] for name in _CALLEE_ATTRIBUTES if name in texts)
        missing = [name for name in re.findall(NAME, listed) if name not in self._computations]
        self._missing.update(missing)
        return missing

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
            elif scanner.take(_CLOSE):
                return tuple(operands)
            else:
                operand, separator = self._unusual_operand(body)
                operands.append(operand)
            if separator == ")":
                return tuple(operands)

    def _unusual_operand(self, body: _Body) -> tuple[Instruction, str]:
        """A name after a tuple or buffer type, or a nested instruction; and the next ',' or ')'."""
        scanner = self._scanner
        scanner.at_end()
        start = scanner.position
        if scanner.sees(_OPEN) or scanner.sees(BUFFER):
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
                if body.is_bare:
                    fix = f"define it first, or write its type before it, as in f32[8] %{name:.80}"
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
            if name == "entry_computation_layout":
                self._declared = self._entry_layout(found.start(2))
            texts[name] = value
        return texts

    def _long_value(self, name: str, start: int) -> str:
        """A value with nested brackets or spaces, or a computation that is written in place."""
        scanner = self._scanner
        if name in _CALLEE_ATTRIBUTES:
            end, scanner.position = scanner.position, start
            if scanner.sees(_INLINE_BODY):
                return self._inline_body(name)
            if scanner.take(_INLINE_BODIES):
                names = [self._inline_body(name)]
                while scanner.take(_COMMA):
                    names.append(self._inline_body(name))
                scanner.expect(_END, "',' or '}'")
                return ",".join(names)
            scanner.position = end
        while more := scanner.take(_MORE_OF_VALUE):
            if more[0].strip():
                scanner.close_bracket()
            scanner.take(_VALUE_WORDS)
        return scanner.text[start : scanner.position]

    def _inline_body(self, attribute: str) -> str:
        """Reads a computation that is written in place, and gives it a name."""
        name = f"{attribute}.{self._scanner.position}"
        self._scanner.expect(_BEGIN, "'{'")
        self._descend()
        self._computations[name] = self._body(name, _Body())
        self._depth -= 1
        return name

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self._scanner.too_deep()


def _implied_type(opcode: str, operands: Sequence[Instruction]) -> Type | None:
    """The type that XLA infers for an instruction which has no shape rule here."""
    if opcode in _DEVICE_NUMBERS:
        return ArrayType("u32", ())
    if opcode == "set-dimension-size" and operands:
        return operands[0].type
    is_unbounded = opcode in FUNCTIONS and any(x.type == UNBOUNDED for x in operands)
    return UNBOUNDED if is_unbounded else None


def _without_callee(
    opcode: str,
    texts: Mapping[str, str],
    callee: str,
    operands: Sequence[Instruction],
    declared: Type | None,
) -> Built:
    """The operation is opaque, unless its indexing does not depend on what it calls."""
    if declared and opcode in ("map", "reduce", "reduce-window"):
        function = stand_ins.missing_function(callee, operands, declared)
        return build_operation(opcode, texts, {callee: function})
    return ops.Unknown(f"%{callee}"), ()


def _from_pairs(
    computations: Mapping[str, Computation], opcode: str, *texts: tuple[str, str]
) -> Built:
    return build_operation(opcode, dict(texts), computations)
