"""The part of a graph that one kernel computes, in a form that equal kernels share."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from symtile.graph import operations as ops
from symtile.graph.inline import FlatGraph, Value
from symtile.partition.dataflow import Vertex
from symtile.partition.forms import row_major

Entry: TypeAlias = tuple[Any, ...]
"""A `Form`, and then the place of each operand among the earlier entries."""


class Structure(NamedTuple):
    """What a kernel does, with no names. `outputs` are places among the `entries`."""

    entries: tuple[Entry, ...]
    outputs: tuple[int, ...]


@dataclass(eq=False)
class Region:
    """`vertices` has the vertex behind each entry of the `structure`, those of `inputs` too."""

    outputs: tuple[Vertex, ...]
    inputs: list[Vertex]
    vertices: list[Vertex]
    structure: Structure

    @cached_property
    def computed(self) -> list[Vertex]:
        entries = zip(self.vertices, self.structure.entries, strict=True)
        return [vertex for vertex, entry in entries if not entry[0].is_input]

    @cached_property
    def reductions(self) -> list[Vertex]:
        return [vertex for vertex in self.computed if vertex.form.is_reduction]

    @cached_property
    def main_work(self) -> Sequence[Vertex]:
        """Its products, or else its reductions, or else its first output."""
        return [x for x in self.reductions if x.form.flops] or self.reductions or self.outputs[:1]

    @property
    def bytes_moved(self) -> int:
        """Its inputs and outputs. An input that it only looks into counts for what it takes."""
        needed = [0] * len(self.vertices)  # elements of each entry
        moved = sum(vertex.nbytes for vertex in self.outputs)
        for place, (form, *operands) in reversed(list(enumerate(self.structure.entries))):
            value = form.value
            size = value.type.size
            count = size if place in self.structure.outputs else min(needed[place], size)
            moved += count * value.type.dtype.itemsize if form.is_input else 0
            looks_up = isinstance(value.operation, ops.DynamicSlice | ops.Gather)
            for number, operand in enumerate(operands):
                is_part = isinstance(value.operation, ops.Pointwise) or (looks_up and not number)
                needed[operand] += count if is_part else value.operand_types[number].size
        return moved

    def graph(self) -> FlatGraph:
        """The region as a program of its own, on row-major arrays."""
        values: list[Value] = []
        inputs: list[Value] = []
        orders: dict[object, int] = {}  # the results of one instruction share an order
        for vertex, (form, *places) in zip(self.vertices, self.structure.entries, strict=True):
            value, operands = vertex.value, tuple(values[place] for place in places)
            instruction, array = value.instruction, value.type
            if form.is_input or not isinstance(value.operation, ops.Bitcast):
                array = row_major(array)
            if form.is_input:
                parameter = ops.Parameter(len(inputs), array)
                instruction = replace(
                    instruction, name=value.name, operation=parameter, type=array, operands=()
                )
            order = orders.setdefault((instruction, operands), len(orders))
            is_constant = not form.is_input and all(x.is_constant for x in operands)
            leaf = 0 if form.is_input else value.leaf
            values.append(Value(instruction, operands, leaf, array, order, is_constant))
            inputs += values[-1:] if form.is_input else []
        return FlatGraph(tuple(inputs), tuple(values[n] for n in self.structure.outputs), {})


def region_of(outputs: Sequence[Vertex], stored: Container[Vertex]) -> Region:
    """All that `outputs` need, back to what other steps have `stored`."""
    places: dict[Vertex, int] = {}
    entries: list[Entry] = []
    vertices: list[Vertex] = []
    inputs: list[Vertex] = []
    pending = list(outputs)[::-1]
    while pending:
        vertex = pending[-1]
        if vertex in places:
            pending.pop()
            continue
        defining = vertex
        if vertex in stored and not vertex.is_free and vertex not in outputs:
            entry: Entry = (vertex.input_form,)
            inputs.append(vertex)
        else:
            if vertex.combined and vertex.partials[0] in stored:
                defining = vertex.combined
            entry = (defining.form, *map(places.get, defining.operands))
            if None in entry:
                pending += defining.operands[::-1]
                continue
        places[vertex] = len(entries)
        entries.append(entry)
        vertices.append(defining)
    structure = Structure(tuple(entries), tuple(map(places.__getitem__, outputs)))
    return Region(tuple(outputs), inputs, vertices, structure)
