"""`Plan`: a map between two storages, lowered once for each pair of strides that it meets."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from symtile.affine import IndexingMap
from symtile.arguments import Ints, Shape, as_int, as_ints
from symtile.arrays import as_array, as_output, mark_written
from symtile.dtypes import Array, without_metadata
from symtile.errors import ArgumentError
from symtile.plan.dispatch import MAX_SCHEDULES, Dispatcher
from symtile.plan.grid import choose_sizes, tiled_map
from symtile.plan.steps import Transfer, over_result
from symtile.plan.storage import Storage, conversion_between
from symtile.plan.verification import Verification, verify
from symtile.runtime import Conversion, Schedule, Step
from symtile.tiling import SymbolicTile

_NO_RUNTIME = ()


class Plan:
    """A reusable `y[d] = x[map(d)]`, with a fill value outside the map's domain.

    Make one with `lower` or a `plan_` function. It may be called from many threads, and pickles.

    >>> from symtile.plan import lower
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
        tile: SymbolicTile | None = None,
        sizes: Shape | None = None,
    ) -> None:
        self.map, self.source, self.target, self.fill = m, source, target, fill
        self.out_shape = target.shape[: len(m.dims)]
        self.threads = None if threads is None else as_int(threads, "threads", minimum=1)
        self._tile, self._sizes = tile, sizes
        index = over_result(tiled_map(tile, sizes) if tile and sizes else m, self.out_shape)
        # With ef57 the map has one more result, which picks the high or the low half.
        is_ef57 = len(m.results) > len(source.shape)
        conversion = Conversion.EF57 if is_ef57 else conversion_between(source, target)
        bits = target.bits if conversion is Conversion.NARROW else source.bits
        transfer = Transfer(bits, conversion, fill, target.bits)
        self._dispatcher = Dispatcher(index, source, target, transfer, self.threads)
        self._allocate = target.allocator()
        # Elements that only move keep the dtype of each call's own input, with its metadata.
        self._converted_dtype = None if conversion is None else without_metadata(target.dtype)
        # Calls that check nothing, by the shapes, strides and dtypes that have passed the checks.
        self._calls: dict[tuple[object, ...], Callable[[Array, Array], bool]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        storages = (self.source, self.target)
        return Plan, (self.map, *storages, self.fill, self.threads, self._tile, self._sizes)

    @cached_property
    def tile(self) -> SymbolicTile:
        """The symbolic tile of the plan's map."""
        return self._tile or SymbolicTile.from_indexing_map(self.map, self.out_shape)

    @cached_property
    def sizes(self) -> Shape | None:
        """The given tile sizes, or else large valid ones. None if none were found."""
        return choose_sizes(self.tile) if self._sizes is None else self._sizes

    @property
    def steps(self) -> tuple[Step, ...]:
        """The copies, fills and gathers for contiguous arrays, at the least runtime values."""
        return self._contiguous_schedule().steps

    @property
    def input_size(self) -> int:
        """The elements in the input's buffer, padding included; bytes for packed elements."""
        return self.source.size

    @property
    def output_size(self) -> int:
        """The elements in the output's buffer, padding included; bytes for packed elements."""
        return self.target.size

    def __call__(self, x: Any, out: Any = None, runtime: Ints = _NO_RUNTIME) -> Any:
        """The result for `x`, written to `out` if one is given. Both may have any strides."""
        if type(x) is np.ndarray and runtime is _NO_RUNTIME:
            if out is None:
                call = self._calls.get((x.shape, x.strides, x.dtype))
                dtype = x.dtype if self._converted_dtype is None else self._converted_dtype
                if call and call(x, result := self._allocate(dtype)):
                    return result
            elif type(out) is np.ndarray:
                key = (x.shape, x.strides, x.dtype, out.shape, out.strides, out.dtype)
                call = self._calls.get(key)
                if call and out.flags.writeable and call(x, out):
                    return out
        return self._check_and_run(as_array(x, "x"), out, runtime)

    def verify(self) -> Verification:
        """Runs the generated kernels, and compares with a plain numpy gather.

        Raises `MismatchError` at the first wrong element, and `LimitError` for too large a plan.
        """
        if self.source.dtype.hasobject:
            # Kernels may not move references, so plain bytes of the same width stand in.
            raw = np.dtype((np.void, self.source.bits // 8))
            source, target = (replace(storage, dtype=raw) for storage in (self.source, self.target))
            fill = bytes(raw.itemsize)
            return Plan(
                self.map, source, target, fill, self.threads, self._tile, self._sizes
            ).verify()
        return verify(
            self.map, self.source, self.target, self.fill, self._dispatcher.on_engine("native").run
        )

    def __str__(self) -> str:
        sizes = "none found" if self.sizes is None else self.sizes
        schedule = self._contiguous_schedule()
        return f"{self.source} -> {self.target}\nmap: {self.map}\ntile sizes: {sizes}\n{schedule}"

    def __repr__(self) -> str:
        return f"<Plan {self.source} -> {self.target}>"

    def _contiguous_schedule(self) -> Schedule:
        return self._dispatcher.schedule(None, None, self._dispatcher.least_runtime)

    def _check_and_run(self, x: Array, out: Any, runtime: Ints) -> Any:
        values = self._checked(runtime)
        source = self.source.accept(x, "x")
        dtype = source.dtype if self._converted_dtype is None else self._converted_dtype
        result = self._allocate(dtype) if out is None else as_output(out)
        target = self.target.accept(result, "out")
        mark_written(out)
        if np.may_share_memory(source, result):
            source = source.copy("K")
        if target.dtype.kind == "T":
            # numpy keeps variable-width strings apart from their array, so they move as objects.
            objects = np.empty(target.shape, object)
            self._dispatcher.run(source.astype(object), objects, values)
            target[...] = objects
        else:
            self._dispatcher.run(source, target, values)
            if source is x and target is result and not values and not x.dtype.hasobject:
                self._remember(source, target, is_given=out is not None)
        if target is not result and not np.may_share_memory(target, result):
            result[...] = target.reshape(result.shape)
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

    def _remember(self, source: Array, target: Array, *, is_given: bool) -> None:
        if len(self._calls) >= MAX_SCHEDULES:
            self._calls.clear()
        arrays = (source, target) if is_given else (source,)
        key = tuple([part for a in arrays for part in (a.shape, a.strides, a.dtype)])
        self._calls[key] = self._dispatcher.bind(source, target)


def plan_between(m: IndexingMap, source: Storage, target: Storage, threads: int | None) -> Plan:
    """The plan of a map that is known to stay within `source`, with zeros outside its domain."""
    return Plan(m, source, target, target.element(0, "fill"), threads)
