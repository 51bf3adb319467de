"""`TileAnalysis`: how the tiles of a program's output read every value in it."""

import copy
import functools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

from symtile.analysis.boxes import BoxEvaluator
from symtile.analysis.local_maps import local_maps_of
from symtile.analysis.nodes import Node
from symtile.analysis.outputs import Output, largest_of
from symtile.analysis.propagate import Propagation
from symtile.analysis.verdicts import ProgramVerdict, clauses_of
from symtile.arguments import Ints, Shape, as_ints
from symtile.dtypes import Array
from symtile.errors import ArgumentError
from symtile.graph.graph import Instruction
from symtile.graph.inline import Value, ancestors
from symtile.graph.inputs import bind
from symtile.graph.reference import as_indices, evaluate
from symtile.integers import ceil_div
from symtile.tiling import Clause, Constraint, Tile, as_cell, judge


class ReductionAxis(NamedTuple):
    """An axis of a loop, which tile sizes cut. `instruction` is the last of those that share it."""

    instruction: Instruction
    extent: int
    instructions: tuple[Instruction, ...]


class TileAnalysis:
    """The maps, symbolic tiles and constraints of `outputs`, with the axes of some loops cut.

    `nodes` has each distinct (value, map) pair, users before their operands. Tile sizes and
    indices have one entry for each of `extents`: the `shape` of `output`, which is the largest of
    the outputs, and then any `reductions`. Each of `loops` is reductions that share their axes.
    """

    def __init__(
        self, inputs: Sequence[Value], outputs: Sequence[Output], loops: Sequence[Sequence[Value]]
    ) -> None:
        self.inputs = tuple(inputs)
        self.gathers_rows = False
        self.placed_outputs = outputs
        self.outputs = tuple(output.value for output in outputs)
        self.output = largest_of(self.outputs)
        self.shape: Shape = self.output.type.shape
        self.reductions: list[ReductionAxis] = []
        self._cut_axes: dict[Value, range] = {}
        for loop in loops:
            first = len(self.shape) + len(self.reductions)
            extents = [s.extent for s in local_maps_of(loop[0], {}).maps[0].ranges]
            if all(extents):
                instructions = tuple(dict.fromkeys(value.instruction for value in loop))
                self.reductions += [
                    ReductionAxis(instructions[0], n, instructions) for n in extents
                ]
                self._cut_axes.update(dict.fromkeys(loop, range(first, first + len(extents))))
        self.extents: Shape = self.shape + tuple(axis.extent for axis in self.reductions)
        propagation = Propagation(outputs, self.extents, self._cut_axes)
        self.nodes: list[Node] = propagation.nodes
        self.roots = propagation.roots
        """The node of each output, or None for one with no elements."""

    def gathering_rows(self) -> Self:
        """The same analysis for a kernel that fetches a box for each runtime offset of a tile."""
        other = copy.copy(self)
        other.gathers_rows = True
        for name in ("_origins", "constraints"):
            vars(other).pop(name, None)
        return other

    def bind(self, args: Sequence[Any]) -> dict[Value, Array]:
        """The array for each input, from a user's arguments."""
        return bind(self.inputs, args)

    def axes_cutting(self, value: Value) -> range:
        """The axes of `extents` that cut what `value` reduces."""
        return self._cut_axes.get(value, range(0))

    @cached_property
    def input_nodes(self) -> list[list[Node]]:
        """For each parameter, the distinct ways in which it is read."""
        found: dict[Value, list[Node]] = {value: [] for value in self.inputs}
        for node in self.nodes:
            found.get(node.value, []).append(node)
        return list(found.values())

    @cached_property
    def opaque(self) -> list[Instruction]:
        """The instructions with no indexing rule, which count as reading their operands whole."""
        instructions = dict.fromkeys(node.value.instruction for node in self.nodes)
        return [instruction for instruction in instructions if instruction.is_opaque]

    @cached_property
    def _origins(self) -> dict[Clause, Instruction]:
        accesses = dict.fromkeys(node.access for node in self.nodes)
        return clauses_of(accesses, gathers_rows=self.gathers_rows)

    @cached_property
    def constraints(self) -> Constraint:
        """The sizes that are valid for every instruction."""
        return Constraint(self.extents, self._origins)

    def check(self, sizes: Ints) -> ProgramVerdict:
        """Whether `sizes` are valid; if not, which instruction is why, and which sizes are."""
        verdict = judge(self.constraints, self._as_sizes(sizes))
        return ProgramVerdict.of(verdict, self._origins[verdict.clause] if verdict.clause else None)

    def clamp(self, sizes: Ints) -> Shape:
        """The sizes, each at most its axis's extent."""
        pairs = zip(self._as_sizes(sizes), self.extents, strict=True)
        return tuple(max(1, min(size, extent)) for size, extent in pairs)

    def grid(self, sizes: Ints) -> Shape:
        """The number of tiles along each axis."""
        return tuple(map(ceil_div, self.extents, self.clamp(sizes)))

    def reads(self, sizes: Ints, index: Ints, *args: Any) -> list[list[Tile]]:
        """For each parameter, the boxes that tile `index` of the grid reads.

        Under valid sizes they are the symbolic tiles' boxes, so one at an edge may reach past its
        array. Under others they are covers. `args` are needed only for runtime offsets.
        """
        cell = as_cell(index, self.grid(sizes))
        evaluator = self.box_evaluator(sizes, self.bind(args) if args else {})
        boxes = (
            dict.fromkeys(evaluator.boxes(node.access, cell).single() for node in nodes)
            for nodes in self.input_nodes
        )
        return [[box for box in distinct if box is not None] for distinct in boxes]

    def box_evaluator(self, sizes: Ints, inputs: Mapping[Value, Array]) -> BoxEvaluator:
        """Gives the boxes at `sizes`. Runtime offsets are computed from `inputs`."""

        @functools.cache
        def contents(value: Value) -> Array:
            if not inputs and not set(self.inputs).isdisjoint(ancestors([value])):
                raise ArgumentError(
                    f"the boxes depend on the runtime offsets in {value.instruction.label}",
                    fix="pass the program's arguments after the tile's index",
                )
            return as_indices(evaluate([value], inputs)[0])

        return BoxEvaluator(self.clamp(sizes), contents)

    def _as_sizes(self, sizes: Ints) -> Shape:
        given = as_ints(sizes, "the tile sizes", minimum=1)
        if len(given) != len(self.extents):
            more = "" if self.reductions else "; to cut reductions too, analyze(reductions=True)"
            raise ArgumentError(
                f"the tile sizes {given} must have {len(self.extents)} entries, not {len(given)}",
                fix=f"give one for each axis of {self.extents}{more}",
            )
        return given
