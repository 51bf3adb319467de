"""Writes a kernel's loads and runtime offsets, and collects the blocks that they fetch."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symtile.affine import Expr, Kind, Var, as_expr, simplify
from symtile.arguments import Shape
from symtile.backends.pallas.blocks import (
    ArrayView,
    FetchedBlock,
    choose_block,
    flat_index,
    reach_of,
    within,
)
from symtile.backends.pallas.functions import cast, is_word
from symtile.backends.pallas.takes import TakeCost, TileTaker
from symtile.backends.pallas.tiles import JaxWriter
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body

MOST_PREFETCHED = 1 << 16
"""The most elements of an array that goes into scalar memory."""
LONGEST_GATHERED = 1024
"""A gather from a table with more rows than this fetches each row by itself."""
MOST_ROW_BLOCKS = 512
"""The most rows of a tile that are fetched so, each with a block spec of its own."""


@dataclass(frozen=True)
class BlockSpec:
    """The spec of a block of `array`, which is reshaped to `shape` and padded to `padded`.

    `index` gives its block indices or, if it is not `is_blocked`, the elements at which it starts.
    With `row`, it is a list of blocks, one for each value of that variable.
    """

    array: Value
    shape: Shape
    padded: Shape
    sizes: Shape
    index: tuple[Expr, ...]
    is_blocked: bool = True
    row: Var | None = None

    @property
    def count_of_blocks(self) -> int:
        return self.row.extent if self.row else 1


class OffsetCall(NamedTuple):
    """A runtime offset as a function of some integers, and of arrays in scalar memory."""

    function: str
    arguments: tuple[Expr, ...]
    refs: tuple[str, ...]


class LoadWriter(JaxWriter):
    """Collects the `blocks` and the `prefetched` arrays that it reads, with their refs' names.

    `offsets` are the runtime offsets that an index map can compute too. `takes` has the cost of
    taking each load's tile from its block, and `first_loads` a load that reads each block.
    """

    def __init__(self, body: Body, reserved: Sequence[str], arrays: Mapping[Value, str]) -> None:
        super().__init__(body, reserved)
        self.blocks: dict[BlockSpec, str] = {}
        self.prefetched: dict[Value, str] = {}
        self.offsets: dict[Var, OffsetCall] = {}
        self.takes: dict[ir.Op, TakeCost] = {}
        self.first_loads: dict[BlockSpec, ir.Load] = {}
        self._arrays = arrays
        self._neighbours = _neighbours(body)

    # Runtime offsets

    def clamped(self, op: ir.Offset) -> str:
        if (op.lanes and not self._is_scalar) or not _is_scalar_function(op):
            return self._clipped(op)
        return self.call_text(self._offset_call(op))

    def call_text(self, call: OffsetCall) -> str:
        arguments = [*(self.index(e, ()) for e in call.arguments), *call.refs]
        return f"{call.function}({', '.join(arguments)})"

    def _clipped(self, op: ir.Offset) -> str:
        (start,), (lower, upper) = op.operands, op.variable.bounds
        text = self.tile(start, op.lanes)
        if start.element == "u32":  # from 2^31 on, it is negative as an int32
            return f"jnp.where({text} < {upper}, {text}, {upper}).astype(jnp.int32)"
        return f"jnp.clip({cast(text, start.element, 's32')}, {lower}, {upper})"

    def _offset_call(self, op: ir.Offset) -> OffsetCall:
        """Defines a function of the module that computes the offset at one point."""
        if op.variable not in self.offsets:
            steps = [x for x in ir.reachable(op.operands) if not isinstance(x, ir.Inline)]
            arrays = dict.fromkeys(x.array for x in steps if isinstance(x, ir.Load))
            refs = tuple(map(self._prefetched, arrays))
            variables = (*sorted(op.counters, key=lambda v: v.index), *op.lanes)
            called = [self._offset_call(x).function for x in steps if isinstance(x, ir.Offset)]
            name = self.names.fresh("find_start")
            hints = [
                f"{self.axis_of[v].name}_lane" if v in op.lanes else self.counter_name(v)
                for v in variables
            ]
            with self.function(name, dict(zip(variables, hints, strict=True)), refs, called):
                self.write(steps, op.operands)
                self.line("return ", self._clipped(op))
            self.offsets[op.variable] = OffsetCall(name, variables, refs)
        return self.offsets[op.variable]

    def _prefetched(self, array: Value) -> str:
        if array not in self.prefetched:
            self.prefetched[array] = self.names.fresh(f"{self._arrays[array]}_smem")
        return self.prefetched[array]

    # Loads

    def load(self, op: ir.Load) -> str:
        view = ArrayView(op.array.type.shape, op.index)
        if self._is_scalar or (not op.lanes and _fits_scalar_memory(op.array)):
            flat = within(flat_index(view), op.array.type.size)
            text = f"{self._prefetched(op.array)}[{self.index(flat, ())}]"
        else:
            text = self._from_blocks(op, view)
        if op.fill is None or op.predicate.is_trivial:
            return text
        mask = self.predicate(op.predicate, op.lanes)
        return f"jnp.where({mask}, {text}, {self.literal(op.fill)})"

    def _from_blocks(self, op: ir.Load, view: ArrayView) -> str:
        offsets = [x for x in op.operands if isinstance(x, ir.Offset)]
        mapped = [x for x in offsets if x.counters <= self.on_grid and _is_scalar_function(x)]
        gathers = [x for x in mapped if x.lanes and x.variable.extent > LONGEST_GATHERED]
        rows = tuple(v for v in op.lanes if any(v in x.lanes for x in gathers))
        known = {*self.on_grid, *(x.variable for x in mapped if not x.lanes)}
        varying = {*op.lanes, *(x.variable for x in offsets if x.lanes)}
        is_separable = all(x in gathers or set(rows).isdisjoint(x.lanes) for x in offsets)
        if gathers and is_separable and math.prod(v.extent for v in rows) <= MOST_ROW_BLOCKS:
            return self._row_by_row(op, view, gathers, rows, known, varying)
        view, shifts = self._with_neighbours(op)
        block = choose_block(view, op.element, known, varying, self._fetches(op))
        taker = TileTaker(self, self._arrays[op.array], op.element, op.lanes, varying)
        text = taker.text(self._ref(op, block), block, shifts)
        self.takes[op] = taker.cost
        return text

    def _fetches(self, op: ir.Load) -> int:
        return math.prod(v.extent for v in op.counters & self.on_grid)

    def _with_neighbours(self, op: ir.Load) -> tuple[ArrayView, dict[Var, Expr]]:
        """An index that also covers the loads that mostly overlap `op`, as those of a stencil do.

        It has a variable for the shift along each axis. The values that give `op` come with it.
        """
        index, shifts = [], {}
        for axis, e in enumerate(op.index):
            constants = [x.index[axis].constant for x in self._neighbours[op]]
            if spread := max(constants) - min(constants):
                shift = Var(Kind.SIZE, -1 - axis, 0, spread)
                shifts[shift] = as_expr(e.constant - min(constants))
                e += shift - shifts[shift]
            index.append(e)
        return ArrayView(op.array.type.shape, tuple(index)), shifts

    def _row_by_row(
        self,
        op: ir.Load,
        view: ArrayView,
        gathers: Sequence[ir.Offset],
        rows: ir.Lanes,
        known: set[Var],
        varying: set[Var],
    ) -> str:
        """A gather with a block for each point of the lanes `rows`, which Pallas then pipelines."""
        stride = math.prod(v.extent for v in rows)
        row = Var(Kind.DIM, -2, 0, stride - 1)
        at_row: dict[Var, Expr] = {}
        for lane in rows:
            stride //= lane.extent
            at_row[lane] = simplify(row // stride % lane.extent)
        starts = [Var(Kind.RUNTIME, -1 - x.variable.index, *x.variable.bounds) for x in gathers]
        for gather, start in zip(gathers, starts, strict=True):
            call = self._offset_call(gather)
            arguments = tuple(e.substitute(at_row) for e in call.arguments)
            self.offsets[start], at_row[gather.variable] = call._replace(arguments=arguments), start
        view = ArrayView(view.shape, tuple(simplify(e.substitute(at_row)) for e in view.index))
        fetches = self._fetches(op) * row.extent
        block = choose_block(view, op.element, {*known, row, *starts}, varying, fetches)
        refs, others = self._ref(op, block, row), tuple(v for v in op.lanes if v not in rows)
        pieces, number, ref = self.assign("rows", "[]"), *map(self.names.fresh, ("row", "row_ref"))
        with self.nested() as scope:
            scope.known[row], margin = number, " " * self.scopes[-2].indent
            needs_row = any(e.variables & {row, *starts} for e in block.positions)
            heading = f"{number}, {ref} in enumerate({refs})" if needs_row else f"{ref} in {refs}"
            scope.lines.append(f"{margin}for {heading}:")
            for start in starts if needs_row else ():
                offset = ir.Offset(element="s32", variable=start)
                name = self.assign("start", self.call_text(self.offsets[start]))
                scope.known[offset] = scope.known[start] = name
            taker = TileTaker(self, self._arrays[op.array], op.element, others, varying)
            self.line("", f"{pieces}.append({taker.text(ref, block, {})})")
        volume = math.prod(v.extent for v in op.lanes)
        self.takes[op] = TakeCost(
            volume, taker.cost.products * row.extent, taker.cost.one_hot_bytes
        )
        text = f"jnp.stack({pieces})"
        text += f".reshape({', '.join(self.shape(rows + others))})" if rows[1:] else ""
        return self.aligned(text, rows + others, op.lanes)

    def _ref(self, op: ir.Load, block: FetchedBlock, row: Var | None = None) -> str:
        array = op.array
        index = tuple(axis.index if block.is_blocked else axis.start for axis in block.axes)
        spec = BlockSpec(
            array, block.shape, block.padded, block.sizes, index, block.is_blocked, row
        )
        if spec not in self.blocks:
            self.first_loads[spec] = op
            self.blocks[spec] = self.names.fresh(
                f"{self._arrays[array]}_{'refs' if row else 'ref'}"
            )
        return self.blocks[spec]


def _neighbours(body: Body) -> dict[ir.Load, list[ir.Load]]:
    """For each load, those of its array that are at most half a tile from the first of them."""
    found: dict[ir.Load, list[ir.Load]] = {}
    groups: dict[Hashable, list[list[ir.Load]]] = {}
    for op in dict.fromkeys(ir.all_of_type(ir.Load, body.statements)):
        alike = groups.setdefault((op.array, *(e.terms for e in op.index)), [])
        group = next((x for x in alike if _is_near(x[0], op)), None)
        if group is None:
            alike.append(group := [])
        group.append(op)
        found[op] = group
    return found


def _is_near(first: ir.Load, other: ir.Load) -> bool:
    spans = (reach_of(e, lambda v: v.kind is not Kind.RANGE).span for e in first.index)
    pairs = zip(first.index, other.index, spans, strict=True)
    return all(abs(a.constant - b.constant) <= span // 2 for a, b, span in pairs)


def _fits_scalar_memory(array: Value) -> bool:
    return is_word(array.type.element) and array.type.size <= MOST_PREFETCHED


def _is_scalar_function(offset: ir.Offset) -> bool:
    """Whether the scalar core can compute an offset, from arrays that fit in its memory."""
    return all(
        op.element in ("s32", "u32", "pred")
        and (
            _fits_scalar_memory(op.array)
            if isinstance(op, ir.Load)
            else isinstance(op, ir.Inline | ir.Compute | ir.Offset)
        )
        for op in ir.reachable([offset])
    )
