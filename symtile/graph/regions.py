"""Picks values of a flat graph by name, and cuts the graph at some of them."""

import difflib
from collections.abc import Sequence
from dataclasses import replace

from symtile.errors import ArgumentError
from symtile.graph import operations as ops
from symtile.graph.inline import FlatGraph, Value, ancestors


def values_named(graph: FlatGraph, name: str, *, every_call: bool = False) -> list[Value]:
    """The arrays of the instruction with this name: one, or each of a tuple. `name#1` picks one.

    In a computation that is called several times, that is an error unless `every_call` is meant.
    """
    wanted = name.strip().removeprefix("%")
    if found := graph.names.get(wanted):
        if len(found) > 1 and not every_call:
            raise ArgumentError(
                f"%{wanted} is in a computation that is called {len(found)} times",
                fix="name the call, or analyse that computation alone",
            )
        return [value for call in found for value in call]
    stem, _, leaf = wanted.rpartition("#")
    if stem in graph.names and leaf.isdecimal() and int(leaf) < len(graph.names[stem][0]):
        return [values_named(graph, stem)[int(leaf)]]
    similar = difflib.get_close_matches(wanted, list(graph.names), 5, 0)
    raise ArgumentError(
        f"there is no instruction named {name!r:.80}", fix=f"use one such as {', '.join(similar)}"
    )


def with_inputs(
    inputs: Sequence[Value], outputs: Sequence[Value], materialized: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """The inputs and outputs of a copy of a graph, in which `materialized` are further inputs."""
    copies: dict[Value, Value] = {}
    for number, value in enumerate(materialized, len(inputs)):
        parameter = ops.Parameter(number, value.instruction.type)
        instruction = replace(value.instruction, operation=parameter, operands=())
        copies[value] = replace(value, instruction=instruction, operands=(), is_constant=False)
    for value in ancestors(outputs, copies):
        if value not in copies and any(operand in copies for operand in value.operands):
            operands = tuple(copies.get(operand, operand) for operand in value.operands)
            copies[value] = replace(value, operands=operands, is_constant=False)
    return [*inputs, *(copies[x] for x in materialized)], [copies.get(x, x) for x in outputs]
