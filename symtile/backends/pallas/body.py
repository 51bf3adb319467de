"""Writes a Pallas kernel: the part of it that runs at each step of the grid, and its stores."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from symtile.affine import Expr, Kind, Var, as_expr
from symtile.backends.pallas.blocks import is_squeezed
from symtile.backends.pallas.functions import element_text, jax_type
from symtile.backends.pallas.grid import PallasGrid, Phase
from symtile.backends.pallas.loads import BlockSpec, LoadWriter
from symtile.backends.pallas.rounding import LANES, SUBLANES, short_rows
from symtile.backends.pallas.stages import Stage, stages_of
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body
from symtile.kernel.writing import tuple_text, wrapped


class ScratchTile(NamedTuple):
    """The ref that holds the tile of `op`, and the name under which the tile is read from it."""

    op: ir.Op
    ref: str
    name: str


class PallasWriter(LoadWriter):
    """Also collects the block of each of the `outputs`, and the tiles that are kept in `scratch`.

    No variable outlives a step of the grid. So accumulators live in scratch memory, as does the
    result of a reduction that a later stage needs. Loads and elementwise operations are redone.
    """

    def __init__(
        self,
        body: Body,
        reserved: Sequence[str],
        arrays: Mapping[Value, str],
        stored: Sequence[str],
    ) -> None:
        super().__init__(body, reserved, arrays)
        self.grid = PallasGrid(body)
        self.outputs: dict[int, BlockSpec] = {}
        self.scratch: list[ScratchTile] = []
        self._homes: dict[ir.Op, ScratchTile] = {}
        self.stored = [self.names.fresh(f"{name}_ref") for name in stored]
        self.ids = {
            v: self.names.fresh("step" if v is self.grid.step else self.counter_name(v))
            for v in self.grid.axes
        }

    def write_kernel(self) -> None:
        grid = self.grid
        self.on_grid = frozenset(grid.tiles)
        self.scopes[0].known.update(self.ids)
        for number, name in enumerate(self.ids.values()):
            self.line(f"{name} = ", f"pl.program_id({number})")
        if not grid.phases:
            self.write(self.body.statements)
            return
        between, within, kept = stages_of(self.body.statements, grid.phases)
        for phase, before, steps, results in zip(grid.phases, between, within, kept, strict=False):
            accumulators = phase.loop.accumulators
            if before.statements or accumulators:
                with self._when("initialize", self._at_step(phase, is_last=False)):
                    self._restore(before.saved)
                    self.write(before.statements, [*results, *(x.initial for x in accumulators)])
                    for op in results:
                        self._allocate(op, op)
                    for x in accumulators:
                        self._allocate(x, x.initial)
            self._homes.update({x: self._homes[x.accumulator] for x in phase.totals})
            self._write_phase(phase, steps)
        if between[-1].statements:
            with self._when("finish", self._at_step(grid.phases[-1], is_last=True)):
                self._restore(between[-1].saved)
                self.write(between[-1].statements)

    def _at_step(self, phase: Phase, *, is_last: bool) -> list[str]:
        if self.grid.step:
            return [f"{self.ids[self.grid.step]} == {phase.last if is_last else phase.first}"]
        return [f"{self.ids[v]} == {v.upper if is_last else 0}" for v in phase.counters]

    def _write_phase(self, phase: Phase, stage: Stage) -> None:
        loop, step, tests = phase.loop, self.grid.step, []
        counters: dict[Var, Expr] = phase.digits(step) if step else {v: v for v in phase.counters}
        if step:
            tests += [f"{self.ids[step]} >= {phase.first}"] * (phase.first > 0)
            tests += [f"{self.ids[step]} <= {phase.last}"] * (phase.last < step.upper)
        for v, e in counters.items():
            start, stop = loop.ranges.get(v, (as_expr(0), as_expr(v.extent)))
            tests += [f"{self.index(e, ())} >= {self.index(start, ())}"] if start != 0 else []
            tests += [f"{self.index(e, ())} < {self.index(stop, ())}"] if stop != v.extent else []
        taps = tuple(v for v in loop.steps if v not in phase.counters)
        inner = dataclasses.replace(loop, steps=taps, body=stage.statements)
        with self._when("accumulate" if loop.accumulators else "store_tile", tests):
            for v, e in counters.items():  # what depends on them is then made in this scope
                name = self.index(e, ())
                is_named = name.isidentifier()
                self.scopes[-1].known[v] = (
                    name if is_named else self.assign(self.counter_name(v), name)
                )
            self.on_grid |= set(counters)
            self._restore(stage.saved)
            self.repeat(inner, [], lambda: self._write_step(inner))
            self.on_grid -= set(counters)

    def _write_step(self, loop: ir.ForLoop) -> None:
        self._restore(loop.accumulators)
        names = {x: self.lookup(x) for x in loop.accumulators}
        updates = self.step(loop, names)
        for accumulator, name in names.items():
            self._save(accumulator, updates[name])

    @contextmanager
    def _when(self, hint: str, tests: Sequence[str]) -> Iterator[None]:
        """A scope that runs only where all of `tests` hold."""
        with self.nested(1 if tests else 0) as scope:
            indent = self.scopes[-2].indent
            scope.lines.append("")
            if tests:
                condition = " & ".join(f"({test})" for test in tests)
                scope.lines += wrapped("@", f"pl.when({condition})", indent)
                scope.lines.append(f"{' ' * indent}def {self.names.fresh(hint)}():")
            yield
            scope.lines.append("")

    # Scratch memory. A scalar is kept as a tile of (1, 1), which is what the vector unit stores.

    def _allocate(self, op: ir.Op, initial: ir.Op) -> None:
        name = self.names.fresh(self.hint(op))
        self._homes[op] = home = ScratchTile(op, self.names.fresh(f"{name}_ref"), name)
        self.scratch.append(home)
        self._save(op, self.filled(initial, op.lanes) if op.lanes else self.tile(initial))

    def _save(self, op: ir.Op, text: str) -> None:
        text = text if op.lanes else f"jnp.full((1, 1), {text}, {jax_type(op.element)})"
        self.line(f"{self._homes[op].ref}[...] = ", text)

    def _restore(self, operations: Iterable[ir.Op]) -> None:
        for op in operations:
            _, ref, name = self._homes[op]
            text = f"{ref}[...]"
            self.line(f"{name} = ", text if op.lanes else element_text(text, "0, 0", op.element))
            self.scopes[-1].known[op] = name

    # Stores

    def store(self, store: ir.Store) -> None:
        """Pallas drops whatever a block has past the end of its array."""
        self.outputs[store.number] = spec = self._output_block(store)
        sizes = [n for axis, n in enumerate(spec.sizes) if not is_squeezed(spec.sizes, axis)]
        text = self.filled(store.value, store.lanes)
        if not store.lanes:
            dtype = jax_type(store.value.element)
            text = f"jnp.full({tuple_text(sizes)}, {self.tile(store.value)}, {dtype})"
        elif sizes != [lane.extent for lane in store.lanes]:
            text = f"({text}).reshape({self.stored[store.number]}.shape)"
        tests = [f"{self.lookup(v)} == 0" for v in self.grid.lacked_by(store)]
        target, note = f"{self.stored[store.number]}[...] = ", f"{store.array} = {store.array.type}"
        if not tests:
            self.line(target, text, note)
            return
        with self._when("store_once", tests):
            self.line(target, text, note)

    def _output_block(self, store: ir.Store) -> BlockSpec:
        """The tile itself. The array is reshaped if that makes the tile a block for a TPU."""
        axes: list[tuple[int, int, Expr]] = []
        for e, extent in zip(store.index, store.array.type.shape, strict=True):
            counter = next((v for v in e.variables if v.kind is Kind.DIM), None)
            if counter is None:
                axes.append((extent, extent, as_expr(0)))
            else:
                size = self.axis_of[counter].size
                axes.append((extent, size, self.grid.stored_tile(store, counter)))
        unit = 1, 1, as_expr(0)
        if not axes:
            axes = [unit, unit]
        elif len(axes) == 1 and not _is_tiled(*axes[0][:2], SUBLANES * LANES):
            axes = [unit, *axes] if _is_tiled(*axes[0][:2], LANES) else [*axes, unit]
        if len(axes) > 1:
            extent, size, index = axes[-2]
            if not _is_tiled(extent, size, SUBLANES) and extent % size == 0:
                axes[-2:-1] = [(extent // size, 1, index), (size, size, as_expr(0))]
        shape, sizes, indices = zip(*axes, strict=True)
        return BlockSpec(store.array, shape, shape, sizes, indices)


def _is_tiled(extent: int, size: int, multiple: int) -> bool:
    return size == extent or size % multiple == 0


def suits_tpu(spec: BlockSpec, *, with_short_rows: bool) -> bool:
    """Whether an output's block has last axes that a TPU accepts."""
    (rows, columns), (height, width) = (1, *spec.shape)[-2:], (1, *spec.sizes)[-2:]
    is_short = with_short_rows and height in short_rows(spec.array.type.element)
    return _is_tiled(columns, width, LANES) and (is_short or _is_tiled(rows, height, SUBLANES))
