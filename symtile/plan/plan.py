"""`Plan`: a map between two storages, lowered once for each pair of strides that it meets."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from symtile.affine import NEVER, IndexingMap, Kind, as_map
from symtile.arguments import Ints, Shape, as_int, as_ints, as_shape
from symtile.arrays import as_operand, as_output, like_operand, mark_written
from symtile.caches import BoundedDict
from symtile.dtypes import Array, without_metadata
from symtile.errors import ArgumentError
from symtile.plan.lowering import (
    ELEMENTS_PER_PIECE,
    ElementTransfer,
    gather_steps,
    lower_steps,
    over_result,
)
from symtile.plan.storage import Elements, Storage, conversion_between, storage_for
from symtile.runtime import Cast, Conversion, Engine, Gather, Schedule, Step

if TYPE_CHECKING:
    from symtile.plan.verification import Verification
    from symtile.tiling import SymbolicTile

MAX_SCHEDULES = 64
"""How many lowerings, for different strides or runtime values, one plan keeps."""

_NO_RUNTIME = ()
_ScheduleKey: TypeAlias = tuple[Shape | None, Shape | None, Shape | None]
"""What a schedule is for: the source's strides, the target's, and the runtime values.

Strides of None are those of a contiguous array. With None for runtime values, the schedule is a
gather that takes them as arguments.
"""


class Plan:
    """A reusable `y[d] = x[map(d)]`, with a fill value outside the map's domain.

    Make one with `lower` or a `plan_` function. It may be called from many threads, and pickles.

    >>> m = IndexingMap.parse("(i) -> (i floordiv 2), domain: i in [0, 5]")
    >>> plan = lower(m, (3,), np.int8, out_shape=(8,), fill=-1)
    >>> plan(np.array([7, 8, 9], np.int8))
    array([ 7,  7,  8,  8,  9,  9, -1, -1], dtype=int8)
    """

    def __init__(
        self,
        m: IndexingMap,
        source: Storage,
        target: Storage,
        fill: object,
        threads: int | None = None,
        tile: "SymbolicTile | None" = None,
        sizes: Shape | None = None,
        conversion: Conversion | Cast | None = None,
    ) -> None:
        """Elements are packed, unpacked or cast as the storages need. Only ef57 must be asked for.

        With ef57 the map has one more result, which picks the high or the low half.
        """
        self.map, self.fill = m, fill
        self.input_storage, self.output_storage = source, target
        self.out_shape = target.shape[: len(m.dims)]
        self.threads = None if threads is None else as_int(threads, "threads", minimum=1)
        self._tile, self._sizes = tile, sizes
        rebuilt = m
        if tile and sizes:
            from symtile.plan.tiles import tiled_map

            rebuilt = tiled_map(tile, sizes)
        self._result_map = over_result(rebuilt, self.out_shape)
        self._least_runtime = tuple([r.lower for r in m.runtime])
        if conversion is None:
            # The pickles of 0.1.0 name no conversion, so there only the map tells of ef57.
            is_ef57 = len(m.results) > len(source.shape)
            conversion = Conversion.EF57 if is_ef57 else conversion_between(source, target)
        bits = target.bits if conversion is Conversion.NARROW else source.bits
        self._transfer = ElementTransfer(bits, conversion, fill, target.bits)
        self._allocate = target.allocator()
        # Elements that only move keep the dtype of each call's own input, with its metadata.
        self._converted_dtype = None if conversion is None else without_metadata(target.dtype)
        self._schedules: BoundedDict[_ScheduleKey, Schedule] = BoundedDict(MAX_SCHEDULES)
        # Calls that check nothing, by the shapes, strides and dtypes that have passed the checks.
        self._calls: BoundedDict[object, Callable[..., bool]] = BoundedDict(MAX_SCHEDULES)
        self._find_call = self._calls.get  # Bound once, as a small call is all overhead.
        self._gathers = False

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.map, self.input_storage, self.output_storage, self.fill, self.threads
        return Plan, (*arguments, self._tile, self._sizes, self._transfer.conversion)

    @cached_property
    def tile(self) -> "SymbolicTile":
        """The symbolic tile of the plan's map."""
        from symtile.tiling import SymbolicTile

        return self._tile or SymbolicTile.from_indexing_map(self.map, self.out_shape)

    @cached_property
    def sizes(self) -> Shape | None:
        """The given tile sizes, or else large valid ones. None if none were found."""
        from symtile.plan.tiles import choose_sizes

        return choose_sizes(self.tile) if self._sizes is None else self._sizes

    @property
    def conversion(self) -> Conversion | Cast | None:
        """What happens to each element on its way."""
        return self._transfer.conversion

    @property
    def steps(self) -> tuple[Step, ...]:
        """The copies, fills and gathers for contiguous arrays, at the least runtime values."""
        return self._contiguous_schedule().steps

    @property
    def input_size(self) -> int:
        """The elements in the input's buffer, padding included; bytes for packed elements."""
        return self.input_storage.size

    @property
    def output_size(self) -> int:
        """The elements in the output's buffer, padding included; bytes for packed elements."""
        return self.output_storage.size

    def __call__(self, x: Any, out: Any = None, runtime: Ints = _NO_RUNTIME) -> Any:
        """The result for `x`, written to `out` if one is given. Both may have any strides."""
        if type(x) is not np.ndarray:
            return like_operand(self(as_operand(x, "x"), out, runtime), x, out)
        if runtime is _NO_RUNTIME:
            if out is None:
                call = self._find_call((x.shape, x.strides, x.dtype))
                dtype = x.dtype if self._converted_dtype is None else self._converted_dtype
                if call and call(x, result := self._allocate(dtype)):
                    return result
            elif type(out) is np.ndarray:
                key = (x.shape, x.strides, x.dtype, out.shape, out.strides, out.dtype)
                call = self._find_call(key)
                if call and out.flags.writeable and call(x, out):
                    return out
        return self._check_and_run(x, out, runtime)

    def verify(self) -> "Verification":
        """Runs the generated kernels, and compares with a plain numpy gather.

        Raises `MismatchError` at the first wrong element, and `LimitError` for too large a plan.
        """
        from symtile.plan.verification import verify

        if self.input_storage.dtype.hasobject:
            # Kernels may not move references, so plain bytes of the same width stand in.
            raw = np.dtype((np.void, self.input_storage.bits // 8))
            source, target = (
                replace(storage, dtype=raw) for storage in (self.input_storage, self.output_storage)
            )
            fill = bytes(raw.itemsize)
            return Plan(
                self.map, source, target, fill, self.threads, self._tile, self._sizes
            ).verify()
        native = functools.cache(functools.partial(self._lower, engine="native"))
        run = functools.partial(self._run, native)
        return verify(
            self.map,
            self.input_storage,
            self.output_storage,
            self.fill,
            self._transfer.conversion,
            run,
        )

    def source(self, language: str, sizes: Ints | None = None) -> str:
        """A module in `"triton"` or `"pallas"`, whose `run(x, *runtime)` gives `(plan(x),)`.

        `sizes` tile the result. By default, they are the best for an A100 or a TPU v5e.
        """
        from symtile.program.plan_source import plan_source

        return plan_source(self, language, sizes)

    def __str__(self) -> str:
        sizes = "none found" if self.sizes is None else self.sizes
        schedule = self._contiguous_schedule()
        arrays = f"{self.input_storage} -> {self.output_storage}"
        return f"{arrays}\nmap: {self.map}\ntile sizes: {sizes}\n{schedule}"

    def __repr__(self) -> str:
        return f"<Plan {self.input_storage} -> {self.output_storage}>"

    def _contiguous_schedule(self) -> Schedule:
        return self._lower((None, None, self._least_runtime))

    def _check_and_run(self, x: Array, out: Any, runtime: Ints) -> Any:
        values = self._checked(runtime)
        source = self.input_storage.accept(x, "x")
        dtype = source.dtype if self._converted_dtype is None else self._converted_dtype
        result = self._allocate(dtype) if out is None else as_output(out)
        target = self.output_storage.accept(result, "out")
        mark_written(out)
        if np.may_share_memory(source, result):
            source = source.copy("K")
        if target.dtype.kind == "T":
            # numpy keeps variable-width strings apart from their array, so they move as objects.
            objects = np.empty(target.shape, object)
            self._run(self._schedule, source.astype(object), objects, values)
            target[...] = objects
        else:
            self._run(self._schedule, source, target, values)
            if source is x and target is result and not values and not x.dtype.hasobject:
                self._remember_call(source, target, has_out=out is not None)
        if target is not result and not np.may_share_memory(target, result):
            words = target if target.dtype == result.dtype else target.view(result.dtype)
            result[...] = words.reshape(result.shape)
        return result if out is None else out

    def _checked(self, runtime: Ints) -> Shape:
        values = as_ints(runtime, "runtime", length=len(self.map.runtime))
        for r, value in zip(self.map.runtime, values, strict=True):
            if not r.lower <= value <= r.upper:
                raise ArgumentError(
                    f"the runtime value {value} of {self.map.variable_names[r]} is out of bounds",
                    fix=f"pass one in {r.bounds}",
                )
        return values

    def _remember_call(self, source: Array, target: Array, *, has_out: bool) -> None:
        arrays = (source, target) if has_out else (source,)
        key = tuple([part for a in arrays for part in (a.shape, a.strides, a.dtype)])
        schedule = self._schedule((source.strides, target.strides, ()))
        self._calls.store(key, schedule.bind(source, target))

    def _run(
        self,
        schedule_for: Callable[[_ScheduleKey], Schedule],
        source: Array,
        target: Array,
        runtime: Shape,
    ) -> None:
        """Runs on arrays that the storages have accepted, with runtime values within bounds.

        Runtime values that only shift the reads share a schedule. Others are put into the map,
        which is lowered for each, until a gather that takes them as arguments is cheaper.
        """
        strides = (source.strides, target.strides)
        if not runtime:
            schedule_for((*strides, ())).run(source, target)
        elif self._runtime_only_shifts:
            schedule = schedule_for((*strides, self._least_runtime))
            schedule.run(source, target, source_start=self._shift(source, runtime))
        else:
            if not self._gathers:
                schedule = schedule_for((*strides, runtime))
                if not self._prefers_gather(schedule):
                    schedule.run(source, target)
                    return
                self._gathers = True
            schedule_for((*strides, None)).run(source, target, runtime)

    def _schedule(self, key: _ScheduleKey) -> Schedule:
        return self._schedules.get(key) or self._schedules.store(key, self._lower(key))

    def _lower(self, key: _ScheduleKey, engine: Engine = "auto") -> Schedule:
        source_strides, target_strides, runtime = key
        m, transfer = self._result_map, self._transfer
        strides = (
            self.input_storage.bit_strides(source_strides),
            self.output_storage.bit_strides(target_strides),
        )
        if runtime:
            m = m.substitute(dict(zip(m.runtime, runtime, strict=True)), runtime=(), names=())
        lowering = gather_steps if runtime is None else lower_steps
        steps = lowering(m, *strides, transfer) if transfer.bits else []
        return Schedule(
            [*steps, *self.output_storage.spare_bit_fills()], threads=self.threads, engine=engine
        )

    def _prefers_gather(self, schedule: Schedule) -> bool:
        """Whether `schedule` is a gather already, or a small map is lowered again and again."""
        if self._transfer.conversion is not None:
            return False  # A gather cannot convert elements.
        is_small = math.prod(self.output_storage.shape) < ELEMENTS_PER_PIECE
        if is_small and len(self._schedules) >= MAX_SCHEDULES:
            return True
        return any(isinstance(step, Gather) for step in schedule.steps)

    @cached_property
    def _runtime_only_shifts(self) -> bool:
        """Whether runtime values only move all reads alike, by whole bytes."""
        term_inputs = [atom.inputs for e in self._result_map.results for atom, _ in e.terms]
        in_mask = [v for bound in self._result_map.constraints for v in bound.expr.variables]
        return (
            self.input_storage.bits >= 8
            and all(len({v.kind for v in inputs}) == 1 for inputs in term_inputs)
            and all(v.kind is not Kind.RUNTIME for v in in_mask)
        )

    @cached_property
    def _least_read(self) -> Shape:
        return self._first_read(self._least_runtime)

    def _first_read(self, runtime: Shape) -> Shape:
        values = dict.fromkeys(self._result_map.dims, 0)
        values.update(zip(self._result_map.runtime, runtime, strict=True))
        return tuple([e.evaluate(values) for e in self._result_map.results])

    def _shift(self, source: Array, runtime: Shape) -> int:
        """By how many bytes `runtime` moves the reads, from where its least values put them."""
        strides = self.input_storage.bit_strides(source.strides)
        axes = zip(self._first_read(runtime), self._least_read, strides, strict=True)
        return sum([(new - old) * stride for new, old, stride in axes]) // 8


def lower(
    m: IndexingMap,
    shape: Ints,
    dtype: Elements,
    *,
    sizes: Ints | None = None,
    out_shape: Ints | None = None,
    fill: object = 0,
    out_dtype: Elements | None = None,
    threads: int | None = None,
) -> Plan:
    """A plan for `y[d] = x[m(d)]` on an operand of `shape`, with `fill` outside the domain.

    Range variables become the last axes of `y`. Invalid `sizes` raise `TilingError`; with none,
    large valid ones are picked. A map with no strided form runs as a gather. `dtype` and
    `out_dtype` may be `Packed`, or two floats to cast between.

    >>> m = IndexingMap.parse("(i)[k] -> (i * 2 + k), domain: i in [0, 2], k in [0, 2]")
    >>> lower(m, (7,), np.int64, sizes=(2,))(np.arange(7)).tolist()
    [[0, 1, 2], [2, 3, 4], [4, 5, 6]]
    """
    from symtile.plan.tiles import check_reads, choose_sizes
    from symtile.tiling import SymbolicTile

    m = as_map(m, "lower")
    source = storage_for(as_shape(shape), dtype)
    if m.is_known_empty:
        m = m.replace(results=[0] * len(source.shape), constraints=[NEVER])
    if len(m.results) != len(source.shape):
        raise ArgumentError(
            f"the map has {len(m.results)} results, but the operand has shape {source.shape}",
            fix="pass the shape of the array that the map reads",
        )
    tile = SymbolicTile.from_indexing_map(m, out_shape)
    stored = (*tile.out_shape, *[s.extent for s in m.ranges])
    target = storage_for(stored, dtype if out_dtype is None else out_dtype)
    element = target.element(fill, "fill")
    check_reads(tile.map, source.shape, tile.out_shape)
    if sizes is None:
        sizes = choose_sizes(tile)
    else:
        sizes = as_ints(sizes, "sizes", length=len(tile.out_shape), minimum=1)
    return Plan(tile.map, source, target, element, threads, tile, sizes)


def plan_between(
    m: IndexingMap,
    source: Storage,
    target: Storage,
    threads: int | None,
    conversion: Conversion | None = None,
) -> Plan:
    """The plan of a map that is known to stay within `source`, with zeros outside its domain."""
    return Plan(m, source, target, target.element(0, "fill"), threads, conversion=conversion)
