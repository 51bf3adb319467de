"""Reads ahead over instructions in the form that XLA prints, each in one match.

Python runs several short loops much faster than one long one, so a run of instructions goes through
each stage together. Anything unusual or wrong is left to the reader, which can say where it is.
"""

import functools
import re
from collections.abc import Iterable, Mapping

from symtile.errors import ArgumentError, SymtileError
from symtile.frontends.hlo.attributes import Built, build_operation
from symtile.frontends.hlo.checking import REMEMBERED
from symtile.frontends.hlo.grammar import ASSIGNMENT, LEAVES, MORE, OPCODE, WORDS
from symtile.frontends.hlo.literals import read_leaf
from symtile.frontends.hlo.scanner import NAME, Scanner, token
from symtile.frontends.hlo.type_syntax import ARRAY_TYPE, TypeReader
from symtile.graph.graph import Computation
from symtile.graph.types import Type

_RUN = 64
_VALUE = rf"{WORDS}(?!{MORE})"
_OTHERS = rf"(?: , (?!metadata =){NAME} = {_VALUE})*+"
_PLAIN = token(
    rf"{ASSIGNMENT} (?P<type>{ARRAY_TYPE}) (?P<opcode>{OPCODE})(?<!-start)(?<!-done)"
    rf"\((?P<operands>%?{NAME}(?:,\x20%?{NAME})*+)\)"
    rf"(?P<before>{_OTHERS})(?: , metadata = (?P<metadata>{_VALUE}))?+(?P<after>{_OTHERS})(?! ,)"
)
_ATTRIBUTE = token(rf", ({NAME}) = ({WORDS})")


class PlainReader:
    def __init__(
        self, scanner: Scanner, types: TypeReader, computations: Mapping[str, Computation]
    ) -> None:
        self._scanner = scanner
        self._types = types
        self._built = functools.lru_cache(REMEMBERED)(functools.partial(_from_text, computations))

    def ahead(self) -> Iterable[tuple[re.Match[str], Type, Built]]:
        """The text, type and operation of each of the next few. The scanner does not move."""
        text = self._scanner.text
        line = _PLAIN.match(text, self._scanner.position)
        if line is None:
            return ()
        lines = [line]
        while len(lines) < _RUN and (line := _PLAIN.match(text, line.end())):
            lines.append(line)
        built: list[Built] = []
        try:
            types = [self._types.array_at(line, "type") for line in lines]
            for line, declared in zip(lines, types, strict=True):
                opcode = line["opcode"]
                operation = self._built(opcode, line["before"] + line["after"])
                if opcode in LEAVES:
                    operation = read_leaf(opcode, line["operands"], declared), ()
                built.append(operation)
        except SymtileError:
            return ()
        return zip(lines, types, built, strict=True)


def _from_text(computations: Mapping[str, Computation], opcode: str, attributes: str) -> Built:
    texts = dict(pairs := _ATTRIBUTE.findall(attributes))
    if len(texts) < len(pairs):
        raise ArgumentError("an attribute is given twice")
    return build_operation(opcode, texts, computations)
