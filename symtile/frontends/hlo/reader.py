"""Reads the structure of HLO text: the module, its computations and their instructions."""

import gc
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

from symtile.caches import BoundedDict, bounded_cache
from symtile.errors import SymtileError, UnsupportedError
from symtile.frontends.hlo import entry_layouts, stand_ins
from symtile.frontends.hlo.attributes import Attributes, build_operation, written
from symtile.frontends.hlo.literals import read_leaf
from symtile.frontends.hlo.scanner import (
    FLAT_GROUP,
    NAME,
    SHALLOW_GROUP,
    STRING,
    Scanner,
    spaced,
    token,
)
from symtile.frontends.hlo.sources import SourceTables
from symtile.frontends.hlo.type_syntax import ARRAY_TYPE, BUFFER, TypeReader
from symtile.graph import operations as ops
from symtile.graph.builder import GraphBuilder
from symtile.graph.graph import Computation, Instruction
from symtile.graph.types import MAX_NESTING, UNBOUNDED, Type, agree
from symtile.program.program import Module, Modules

# In these patterns, a space stands for any white space or none.
_OPCODE_NAME = r"[a-z][\w\-]*+"
_BODY_OPENING = rf"\{{(?= (?:ROOT\b )?%?{NAME} =)"
# An attribute's value is _WORDS, unless _MORE follows: deeper brackets, or the space in
# `literal=f32[2] {1, 2}`.
_WORDS = rf'(?:[^\s,(){{}}\[\]"]++|{FLAT_GROUP}|{STRING}|(?!{_BODY_OPENING}){SHALLOW_GROUP})*+'
_MORE = r"[\x20\t]*+(?:[({\[]|(?=-?\d|(?:true|false|-?inf|-?nan)[\s,]))"
_SHORT_VALUE = rf"{_WORDS}(?!{_MORE})"
_SHORT_ATTRIBUTES = rf"(?: , (?!metadata =){NAME} = {_SHORT_VALUE})*+"
_LISTED_NAMES = rf"(?P<operands>%?{NAME}(?:,\x20%?{NAME})*+)\)"

# One match takes `name =` and as many of the next parts as have their usual form: an array type
# with the opcode, a list of names, and short attributes. The scanner goes on from there.
_INSTRUCTION = token(
    rf"(?:(?P<root>ROOT)\b(?! =) )?%?(?P<name>{NAME}) ="
    rf"(?: (?P<type>{ARRAY_TYPE}) (?P<opcode>{_OPCODE_NAME})\("
    rf"(?:{_LISTED_NAMES}"
    rf"(?:(?P<before>{_SHORT_ATTRIBUTES})(?: , metadata = (?P<metadata>{_SHORT_VALUE}))?+"
    rf"(?P<after>{_SHORT_ATTRIBUTES})(?! ,))?+)?+)?+"
)
_MODULE = token(r"HloModule\b(?: (?!ENTRY\s)([^\s,]++)(?! [({]))?")
_NEXT_MODULE = token(r"HloModule\b(?! [({=])")
_COMPUTATION = token(rf"(?:(ENTRY)\b )?%?({NAME})(?= [({{])")
_OPCODE = token(rf"(?:({ARRAY_TYPE}) )?(?!b \()({_OPCODE_NAME}) \(")
_NAMES = token(_LISTED_NAMES)
_OPERAND = token(rf"(?:({ARRAY_TYPE}) )?%?({NAME})((?:#[0-9]{{1,9}})*+) ([,)])")
_ATTRIBUTE = token(rf", ({NAME}) = ({_WORDS})(?:(?={_MORE})(?P<more>))?")
_SHORT_ATTRIBUTE = token(rf", ({NAME}) = ({_WORDS})")
_MORE_OF_VALUE, _VALUE_WORDS = re.compile(_MORE), re.compile(spaced(_WORDS))
_INLINE_BODY = token(_BODY_OPENING)
_OPEN, _CLOSE, _SEPARATOR = token(r"\("), token(r"\)"), token("([,)])")
_BEGIN, _END, _ARROW = token(r"\{"), token(r"\}"), token("->")
_COMMA = token(",")
_CALLEE_ATTRIBUTES = (
    *("calls", "to_apply", "body", "condition", "select", "scatter"),
    *("true_computation", "false_computation", "branch_computations"),
)
_INLINE_BODIES = token(rf"\{{(?= {_BODY_OPENING})")
_LEAVES = ("parameter", "constant")

_Texts: TypeAlias = tuple[tuple[str, str], ...]
"""The name and the text of each attribute, other than the metadata."""


@dataclass(slots=True)
class _OpenComputation:
    """A computation that is being read. It `is_bare` if its lines stand in no braces.

    `positions` has where each parameter is in the text, and `started` the attributes of each
    asynchronous start.
    """

    builder: GraphBuilder
    is_bare: bool
    named: dict[str, Instruction] = field(default_factory=dict)
    positions: dict[Instruction, int] = field(default_factory=dict)
    started: dict[Instruction, _Texts] = field(default_factory=dict)


def read_modules(text: str) -> Module:
    """The module in `text`, or a `Modules` if it has several."""
    # The cycle collector would walk the growing graph many times, and find all of it alive.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        scanner = Scanner(text)
        modules = [ModuleReader(scanner).module()]
        while not scanner.at_end():
            modules.append(ModuleReader(scanner).module())
        return Modules(modules) if len(modules) > 1 else modules[0]
    finally:
        if was_collecting:
            gc.enable()


class ModuleReader:
    """Reads one module, from where the scanner is."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._tables = SourceTables()
        self._computations: dict[str, Computation] = {}
        self._missing: set[str] = set()
        self._operations: BoundedDict[object, ops.Operation] = BoundedDict(1024)
        self._types = TypeReader(self._scanner)
        self._declared: tuple[Sequence[Type], Type] | None = None
        self._depth = 0

    def module(self) -> Module:
        scanner = self._scanner
        header = scanner.take(_MODULE)
        attributes = set(self._attributes())
        entry = None
        if scanner.sees(_INSTRUCTION):
            entry = self._computations["main"] = self._body("main", is_bare=True)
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
            entry.result_type = entry_layouts.with_row_major_layout(entry.result_type)
        entry.notes = self._types.notes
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
        computation = self._body(name)
        if result and not agree(result, computation.root.type):
            problem = f"the signature's result differs from the body's, {computation.root.type}"
            raise scanner.error(problem, start)
        return computation

    def _body(self, name: str, is_bare: bool = False) -> Computation:
        scanner, body = self._scanner, _OpenComputation(GraphBuilder(name), is_bare)
        start, root = scanner.position, None
        while head := scanner.take(_INSTRUCTION):
            instruction, is_root = self._instruction(head, body), head["root"]
            label = instruction.name
            if label in body.named or (is_root and root):
                repeated = "ROOT" if is_root and root else f"instruction named {label}"
                raise scanner.error(f"this is a second {repeated}", head.start("name"))
            body.named[label] = instruction
            root = instruction if is_root else root
        if not body.named or not (is_bare or scanner.take(_END)):
            raise scanner.expected("`name = type opcode(operands)`, or the '}' after the last one")
        try:
            return body.builder.finish(root)
        except SymtileError as error:
            wrong = body.builder.misnumbered_parameter()
            position = body.positions[wrong[0]] if wrong else start
            raise scanner.placed(error, position, f"%{name}") from None

    def _instruction(self, head: re.Match[str], body: _OpenComputation) -> Instruction:
        """Reads the parts of an instruction that `head` does not hold, and adds it."""
        scanner = self._scanner
        _, name, written_type, opcode, listed, before, metadata, after = head.groups()
        start = head.start("name")
        line = scanner.line_at(start)
        declared: Type | None
        if opcode is None:
            declared, opcode = self._type_and_opcode()
        else:
            declared = self._types.known.get(written_type) or self._types.array_at(head, "type")

        arguments: str | tuple[Instruction, ...]
        if listed is None:
            arguments = self._arguments(opcode, body)
        elif opcode in _LEAVES:
            arguments = listed
        else:
            try:
                arguments = _look_up(listed, body)
            except KeyError:
                scanner.position = head.start("operands")
                arguments = self._operands(body)  # which says where the unknown name is

        texts = None if before is None else _distinct_attributes(before + after)
        if texts is None:
            if before is not None:
                scanner.position = head.start("before")
            by_name = self._attributes()
            metadata = by_name.pop("metadata", None)
            texts = tuple(by_name.items())
        return self._add(body, name, start, line, declared, opcode, arguments, texts, metadata)

    def _type_and_opcode(self) -> tuple[Type | None, str]:
        if head := self._scanner.take(_OPCODE):
            return self._types.array_at(head, 1) if head[1] else None, head[2]
        declared = self._types.recurring()
        head = self._scanner.expect(_OPCODE, "an opcode and its operands, such as add(x, y)")
        return declared, head[2]

    def _add(
        self,
        body: _OpenComputation,
        name: str,
        start: int,
        line: int,
        declared: Type | None,
        opcode: str,
        arguments: str | tuple[Instruction, ...],
        texts: _Texts = (),
        metadata: str | None = None,
    ) -> Instruction:
        """Turns the parts of an instruction into an operation, which the builder checks."""
        source = self._tables.source(metadata) if metadata else None
        try:
            if isinstance(arguments, str):
                leaf = read_leaf(opcode, arguments, written(declared))
                added = body.builder.add(leaf, (), declared, name, opcode, line, source)
                body.positions[added] = start
                return added
            operands, meant, operation = arguments, opcode, None
            if operands and operands[0] in body.started and opcode.endswith("-done"):
                # An asynchronous `x-done` means `x`, on the operands and attributes of its start.
                meant, texts = opcode.removesuffix("-done"), body.started[operands[0]]
                operands = operands[0].operands
            if meant == "bitcast" and declared and len(operands) == 1:
                operation = stand_ins.bitcast(operands[0].type, declared, name, line, source)
            elif body.is_bare and texts:
                operation = self._without_callee(meant, texts, operands, declared)
            operation = operation or self._operation(meant, texts, declared)
            try:
                added = body.builder.add(operation, operands, declared, name, opcode, line, source)
            except SymtileError as error:
                operation = _beyond_the_rules(error, opcode, operands, declared)
                added = body.builder.add(operation, operands, declared, name, opcode, line, source)
        except SymtileError as error:
            raise self._scanner.placed(error, start, f"%{name} ({opcode})") from None
        added.attributes = texts
        if operation.is_opaque and opcode.endswith("-start"):
            body.started[added] = texts
        return added

    def _operation(self, opcode: str, texts: _Texts, declared: Type | None) -> ops.Operation:
        """Instructions that are written alike share one operation."""
        known = self._operations
        operation = known.get((opcode, texts)) or known.get((opcode, texts, declared))
        if operation is None:
            attributes = Attributes(dict(texts), self._computations, declared)
            operation = build_operation(opcode, attributes)
            key = (opcode, texts, declared) if attributes.used_type else (opcode, texts)
            known.store(key, operation)
        return operation

    def _without_callee(
        self, opcode: str, texts: _Texts, operands: Sequence[Instruction], declared: Type | None
    ) -> ops.Operation | None:
        """For a line that is pasted from a dump without the computations that it calls.

        The operation is opaque, unless its indexing does not depend on what it calls.
        """
        listed = [text for name, text in texts if name in _CALLEE_ATTRIBUTES]
        callees = re.findall(NAME, ",".join(listed)) if listed else []
        missing = [callee for callee in callees if callee not in self._computations]
        if not missing:
            return None
        self._missing.update(missing)
        if opcode not in ("map", "reduce", "reduce-window"):
            return ops.Unknown(written(declared), f"%{missing[0]}")
        function = stand_ins.missing_function(missing[0], operands, written(declared))
        return build_operation(opcode, Attributes(dict(texts), {missing[0]: function}, declared))

    def _arguments(self, opcode: str, body: _OpenComputation) -> str | tuple[Instruction, ...]:
        """What stands in the parentheses: operands, or the text of a literal or a number."""
        if opcode not in _LEAVES:
            return self._operands(body)
        start = self._scanner.position
        self._scanner.close_bracket()
        return self._scanner.text[start : self._scanner.position - 1]

    def _operands(self, body: _OpenComputation) -> tuple[Instruction, ...]:
        scanner = self._scanner
        start = scanner.position
        if names := scanner.take(_NAMES):
            with suppress(KeyError):  # the loop below says where an unknown name is
                return _look_up(names["operands"], body)
            scanner.position = start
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

    def _unusual_operand(self, body: _OpenComputation) -> tuple[Instruction, str]:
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
        line = scanner.line_at(start)
        declared, opcode = self._type_and_opcode()
        arguments = self._arguments(opcode, body)
        name = f"{opcode}.anon.{len(body.builder.instructions)}"
        nested = self._add(body, name, start, line, declared, opcode, arguments)
        self._depth -= 1
        return nested, scanner.expect(_SEPARATOR, "',' or ')'")[1]

    def _named(
        self, found: re.Match[str], stated: Type | None, body: _OpenComputation
    ) -> Instruction:
        name, position = found[2], found.start(2)
        operand = body.named.get(name)
        if operand is None:
            if not (body.is_bare and stated):
                fix = "define each instruction before its users; they cannot form a cycle"
                if body.is_bare:
                    fix = f"define it first, or write its type before it, as in f32[8] %{name:.80}"
                raise self._scanner.error(f"%{name} is not defined here", position, fix=fix)
            # A line pasted from a dump states its operands' types, so they can be parameters.
            try:
                operand = body.named[name] = body.builder.parameter(stated, name)
            except SymtileError as error:
                raise self._scanner.placed(error, position, f"%{name}") from None
            body.positions[operand] = position
        for index in found[3].split("#")[1:]:  # as in `x#1#0`
            part, line, texts = f"{operand.name}#{index}", operand.line, (("index", index),)
            opcode = "get-tuple-element"
            operand = self._add(body, part, position, line, None, opcode, (operand,), texts)
        if stated and not agree(stated, operand.type):
            raise self._scanner.error(f"%{name} is {operand.type}, not {stated}", position)
        return operand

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
        self._computations[name] = self._body(name)
        self._depth -= 1
        return name

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self._scanner.too_deep()


def _look_up(names: str, body: _OpenComputation) -> tuple[Instruction, ...]:
    """The instructions in a list such as `%x, %y`. Raises `KeyError`."""
    listed = names.replace("%", "")
    if "," not in listed:
        return (body.named[listed],)
    return tuple(map(body.named.__getitem__, listed.split(", ")))


@bounded_cache(1024)
def _distinct_attributes(text: str) -> _Texts | None:
    """The attributes in a text whose values are all short, or None if one is given twice."""
    texts = tuple(_SHORT_ATTRIBUTE.findall(text))
    return texts if len(texts) < 2 or len(dict(texts)) == len(texts) else None


def _beyond_the_rules(
    error: SymtileError, opcode: str, operands: Sequence[Instruction], declared: Type | None
) -> ops.Unknown:
    """Stands in for an instruction that its type rule refuses, but that may yet be sound.

    It then fails only the work that reaches it. For any other instruction, `error` is raised.
    """
    has_unbounded_operand = any(UNBOUNDED in x.type.leaves for x in operands)
    if declared is None:
        if has_unbounded_operand and opcode in ops.FUNCTIONS:
            return ops.Unknown(UNBOUNDED)
    elif (
        isinstance(error, UnsupportedError)
        or opcode == "custom-call"  # it may have any type, whatever its target
        or has_unbounded_operand
        or UNBOUNDED in declared.leaves
    ):
        return ops.Unknown(declared)
    raise error
