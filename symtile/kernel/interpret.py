"""Runs the statements of a kernel on numpy.

Loops run step by step, with their accumulators in the types that the kernel gives them. Many
programs of the grid go through each numpy call together, as further axes of every tile.
"""

import functools
import itertools
import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symtile.affine import Expr, Var, variables_of
from symtile.dtypes import Array, dtype_of
from symtile.graph.array_builder import identity
from symtile.graph.inline import Value
from symtile.graph.reference import computing
from symtile.graph.reference.arithmetic import contract, fold_commutative
from symtile.graph.reference.elements import convert, native, widest
from symtile.integers import ceil_div
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body
from symtile.kernel.body.pointwise import compute_on_arrays
from symtile.kernel.box_run.arrays import poison, running_totals
from symtile.kernel.progress import Progress

_BATCH_ELEMENTS = 1 << 22
_WORK_OF_A_CALL = 20_000


class _NamedArray(NamedTuple):
    """An array with one axis for each of `axes`, which are lanes or counters of the grid."""

    data: Array
    axes: tuple[Var, ...] = ()

    def along(self, axes: Sequence[Var]) -> Array:
        """The data with exactly these axes, of size 1 where it has none of its own."""
        order = [self.axes.index(v) for v in axes if v in self.axes]
        lengths = dict(zip(self.axes, self.data.shape, strict=True))
        return self.data.transpose(order).reshape([lengths.get(v, 1) for v in axes])


def interpret(
    body: Body, arrays: Mapping[Value, Array], outputs: Sequence[Value], progress: Progress | None
) -> list[Array]:
    """The outputs, from the `arrays` that the body loads."""
    with computing():
        results = [np.full(x.type.shape, poison(x.type.dtype)) for x in outputs]
        chunks, done = _batch_shape(body), 0
        for corner in itertools.product(*(range(0, v.extent, n) for v, n in chunks.items())):
            counters = {
                v: np.arange(first, min(first + chunks[v], v.extent))
                for v, first in zip(chunks, corner, strict=True)
            }
            _GridBatch(arrays, results, counters).run(body.statements)
            done += math.prod(map(len, counters.values()))
            if progress:
                progress(done, math.prod(v.extent for v in chunks))
    return results


def interpreter_work(body: Body) -> int:
    """About the number of elements that `interpret` computes, with a fee for each numpy call."""
    chunks = _batch_shape(body)
    batches = math.prod(ceil_div(v.extent, n) for v, n in chunks.items())

    def work(statements: Iterable[ir.Statement]) -> int:
        total = 0
        for statement in statements:
            if isinstance(statement, ir.ForLoop):
                total += math.prod(v.extent for v in statement.steps) * work(statement.body)
            elif isinstance(statement, ir.Op):
                total += _WORK_OF_A_CALL + _elements(statement, chunks)
        return total

    return batches * work(body.statements)


def _elements(op: ir.Op, chunks: Mapping[Var, int]) -> int:
    lanes = op.lanes + op.reduced if isinstance(op, ir.ReduceLanes) else op.lanes
    return math.prod([v.extent for v in lanes] + [chunks.get(v, 1) for v in op.counters])


def _batch_shape(body: Body) -> dict[Var, int]:
    """How many values of each counter of the grid to take at once, so that tiles stay small."""
    chunks = {axis.counter: axis.counter.extent for axis in body.grid if axis.counter}
    operations = ir.all_of_type(ir.Op, body.statements)
    for op in operations:
        own = sorted(op.counters & chunks.keys(), key=lambda v: v.index)
        while _elements(op, chunks) > _BATCH_ELEMENTS and any(chunks[v] > 1 for v in own):
            longest = max(own, key=chunks.__getitem__)
            chunks[longest] = ceil_div(chunks[longest], 2)
    return chunks


class _GridBatch:
    """Some programs of the grid, run together."""

    def __init__(
        self, arrays: Mapping[Value, Array], results: list[Array], counters: Mapping[Var, Array]
    ) -> None:
        self._arrays = arrays
        self._results = results
        self._lengths = {v: len(values) for v, values in counters.items()}
        # The values of operations and of variables, in a scope for each loop.
        self._known: ChainMap[Any, _NamedArray] = ChainMap(
            {v: _NamedArray(values, (v,)) for v, values in counters.items()}
        )

    def run(self, statements: Iterable[ir.Statement]) -> None:
        for statement in statements:
            match statement:
                case ir.ForLoop():
                    self._loop(statement)
                case ir.Store():
                    self._store(statement)
                case ir.ReduceLanes(combiner=ir.Combiner() as combiner):
                    for number, x in enumerate(self._combined(statement, combiner)):
                        self._known[statement, number] = x
                case ir.Offset(variable=v):
                    start = self._tile(statement.operands[0])
                    clamped = np.clip(convert(start.data, "f64"), *v.bounds).astype(np.int64)
                    self._known[v] = _NamedArray(np.asarray(clamped), start.axes)
                case _:
                    self._known[statement] = self._made(statement)

    def _loop(self, loop: ir.ForLoop) -> None:
        carried = {x: self._tile(x.initial) for x in loop.accumulators}
        limits = {v: tuple(map(self._index, pair)) for v, pair in loop.ranges.items()}
        ranges = [
            range(limits[v][0].data.min(), limits[v][1].data.max())
            if v in limits
            else range(v.extent)
            for v in loop.steps
        ]
        for point in itertools.product(*ranges):
            steps = {v: _NamedArray(np.asarray(n)) for v, n in zip(loop.steps, point, strict=True)}
            self._known = self._known.new_child({**steps, **carried})
            self.run(loop.body)
            updates = {x: self._tile(x.update) for x in loop.accumulators}
            self._known = self._known.parents
            for v, (start, stop) in limits.items():  # some programs of the batch skip this step
                is_taken = _mapped(lambda a, n, b: (a <= n) & (n < b), start, steps[v], stop)
                updates = {x: _mapped(np.where, is_taken, updates[x], carried[x]) for x in updates}
            carried = updates
        for accumulator, total in carried.items():
            self._known["total", accumulator] = total

    def _store(self, store: ir.Store) -> None:
        parts = [
            self._tile(store.value),
            self._mask(store.predicate),
            *map(self._index, store.index),
        ]
        axes = _joined_axes(parts)
        values, inside, *index = np.broadcast_arrays(*(x.along(axes) for x in parts))
        if inside.all():
            self._results[store.number][tuple(index)] = values.reshape(
                values.shape if index else ()
            )
        elif index:
            self._results[store.number][tuple(i[inside] for i in index)] = values[inside]
        elif inside.any():
            self._results[store.number][()] = values[inside][0]

    def _tile(self, op: ir.Op) -> _NamedArray:
        match op:
            case ir.Literal():
                return _NamedArray(op.value)
            case ir.Index():
                return _mapped(lambda i: convert(i, op.element), self._index(op.expr))
            case ir.Mask():
                return self._mask(op.predicate)
        return self._known[op]

    def _made(self, op: ir.Op) -> _NamedArray:
        match op:
            case ir.Load():
                return self._load(op)
            case ir.Compute():
                return _computed(op, [self._tile(x) for x in op.operands])
            case ir.Total():
                return self._known["total", op.accumulator]
            case ir.Extract():
                return self._known[op.operands[0], op.number]
            case ir.DotLanes():
                return self._dot(op)
            case ir.ReduceLanes(combiner=str(function)):
                (x,), kept = self._spread([self._tile(op.operands[0])], op.reduced)
                start = widest(convert(np.asarray(identity(function, op.element)), op.element))
                total = fold_commutative(function, native(x), start, len(op.reduced), None)
                return _NamedArray(convert(total, op.element), kept)
            case ir.ScanLane():
                (x,), kept = self._spread([self._tile(op.operands[0])], (op.lane,))
                totals = running_totals(op.function, x, reverse=op.reverse)
                return _NamedArray(convert(totals, op.element), (*kept, op.lane))
        raise TypeError(op)

    def _variable(self, v: Var) -> _NamedArray:
        return self._known.get(v) or _NamedArray(np.arange(v.extent), (v,))

    def _index(self, e: Expr) -> _NamedArray:
        variables = variables_of([e])

        def evaluate(*values: Array) -> Any:
            return e.evaluate(dict(zip(variables, values, strict=True)))

        return _mapped(evaluate, *map(self._variable, variables))

    def _mask(self, predicate: ir.Predicate) -> _NamedArray:
        inside = _NamedArray(np.array(True))
        for e, (lower, upper) in predicate.bounds:
            index = self._index(e)
            holds = _NamedArray((lower <= index.data) & (index.data <= upper), index.axes)
            inside = _mapped(np.logical_and, inside, holds)
        return inside

    def _load(self, load: ir.Load) -> _NamedArray:
        array = self._arrays[load.array]
        fill = load.fill.value if load.fill else poison(array.dtype)

        def gathered(inside: Array, *index: Array) -> Array:
            if inside.all():
                return np.asarray(array[index])
            clipped = (np.clip(i, 0, n - 1) for i, n in zip(index, array.shape, strict=True))
            return np.where(inside, array[tuple(clipped)], fill)

        return _mapped(gathered, self._mask(load.predicate), *map(self._index, load.index))

    def _dot(self, dot: ir.DotLanes) -> _NamedArray:
        x, y, *addend = map(self._tile, dot.operands)
        kept = tuple(v for v in _joined_axes([x, y]) if v not in dot.reduced)
        factors = [factor.along(kept + dot.reduced) for factor in (x, y)]
        total = contract(factors, tuple(v.extent for v in dot.reduced), dtype_of(dot.element))
        product = _NamedArray(convert(total, dot.element), kept)
        return _mapped(np.add, product, *addend) if addend else product

    def _spread(
        self, tiles: Sequence[_NamedArray], reduced: ir.Lanes
    ) -> tuple[list[Array], tuple[Var, ...]]:
        """The tiles in one shape that ends with the `reduced` lanes, and its other axes."""
        kept = tuple(v for v in _joined_axes(tiles) if v not in reduced)
        shape = [self._lengths.get(v, v.extent) for v in kept + reduced]
        return [np.broadcast_to(x.along(kept + reduced), shape) for x in tiles], kept

    def _combined(self, op: ir.ReduceLanes, combiner: ir.Combiner) -> Iterator[_NamedArray]:
        """Joins neighbours until one element is left, so the combiner need only be associative."""
        arrays, kept = self._spread([self._tile(x) for x in op.operands], op.reduced)
        rows = [x.reshape(*x.shape[: len(kept)], -1) for x in arrays]
        while (length := rows[0].shape[-1]) > 1:
            paired = length - length % 2
            joined = _called(combiner, [x[..., side:paired:2] for side in (0, 1) for x in rows])
            pairs = zip(joined, rows, strict=True)
            rows = [np.concatenate([head, x[..., paired:]], axis=-1) for head, x in pairs]
        return (_NamedArray(x[..., 0], kept) for x in rows)


def _joined_axes(tiles: Iterable[_NamedArray]) -> tuple[Var, ...]:
    return tuple(sorted({v for x in tiles for v in x.axes}, key=lambda v: (v.kind, v.index)))


def _mapped(function: Any, *tiles: _NamedArray) -> _NamedArray:
    """`function` of arrays, on tiles that are broadcast against each other by name."""
    axes = _joined_axes(tiles)
    result = np.asarray(function(*(x.along(axes) for x in tiles)))
    return _NamedArray(result.reshape(result.shape or (1,) * len(axes)), axes)


def _computed(op: ir.Compute, operands: Sequence[_NamedArray]) -> _NamedArray:
    compute = functools.partial(compute_on_arrays, op.function, op.operation, element=op.element)
    return _mapped(lambda *arrays: compute(arrays), *operands)


def _called(combiner: ir.Combiner, arguments: Sequence[Array]) -> list[Array]:
    known: dict[ir.Op, Array] = dict(zip(combiner.arguments, arguments, strict=True))
    for op in ir.reachable(combiner.results):
        if isinstance(op, ir.Compute):
            operands = [known[x] for x in op.operands]
            known[op] = compute_on_arrays(op.function, op.operation, operands, op.element)
        elif isinstance(op, ir.Literal):
            known[op] = op.value
    return [np.broadcast_to(known[op], arguments[0].shape) for op in combiner.results]
