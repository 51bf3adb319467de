"""Pack, unpack, tiled layouts, interleave and ef57, beside a copy, numpy, torch, XLA and IREE."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import symtile
from benchmarks import arrays, iree_peer
from benchmarks.harness import COPY, FASTEST, Row, Target, best_time, main, peak_memory, race
from symtile.integers import ceil_div

TARGETS = (Target(FASTEST, 2.5, mean=True), Target(COPY, 1.1, mean=True))


@dataclass(frozen=True)
class Library:
    """The few functions in which numpy, torch and JAX differ."""

    module: Any
    permute: Callable
    pad: Callable


@dataclass(frozen=True)
class Case:
    """`ours(x, out=...)`, and the same in any library, as a view where one can be had."""

    group: str
    name: str
    dtype: str
    shape: tuple[int, ...]
    ours: Callable
    theirs: Callable[[Library, Any], Any]
    iree: tuple = field(default=())


def numpy_like(module: Any) -> Library:
    return Library(module, module.transpose, lambda x, high: module.pad(x, [(0, n) for n in high]))


def torch_library(torch: Any) -> Library:
    def pad(x: Any, high: Sequence[int]) -> Any:
        return torch.nn.functional.pad(x, [side for n in reversed(high) for side in (0, n)])

    return Library(torch, torch.permute, pad)


@dataclass(frozen=True)
class Packing:
    """The attributes of a pack, and the pack and its inverse in any library."""

    tiles: tuple[int, ...]
    positions: tuple[int, ...]
    outer: tuple[int, ...]

    @staticmethod
    def of(rank: int, tiles: Sequence[int], positions: Any = None, outer: Any = None) -> "Packing":
        positions = positions or range(rank - len(tiles), rank)
        return Packing(tuple(tiles), tuple(positions), tuple(outer or range(rank)))

    def split(self, shape: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
        """The padded shape, that shape with each tiled axis split, and the order of those axes."""
        tiles = dict(zip(self.positions, self.tiles, strict=True))
        padded, split, starts = [], [], []
        for axis, extent in enumerate(shape):
            count = ceil_div(extent, tiles.get(axis, 1))
            padded.append(count * tiles.get(axis, 1))
            starts.append(len(split))
            split += [count, tiles[axis]] if axis in tiles else [count]
        return padded, split, [starts[a] for a in self.outer] + [starts[a] + 1 for a in tiles]

    def pack(self, library: Library, x: Any) -> Any:
        padded, split, order = self.split(x.shape)
        if padded != list(x.shape):
            x = library.pad(x, [whole - n for whole, n in zip(padded, x.shape, strict=True)])
        return library.permute(x.reshape(split), order)

    def unpack(self, library: Library, y: Any, shape: Sequence[int]) -> Any:
        padded, split, order = self.split(shape)
        x = library.permute(y.reshape([split[axis] for axis in order]), np.argsort(order).tolist())
        return x if padded == list(shape) else x.reshape(padded)[tuple(map(slice, shape))]


def _text(numbers: Sequence[int]) -> str:
    return "x".join(map(str, numbers))


def pack_cases(dtype: str, shape: tuple[int, ...], *attributes: Any) -> Iterator[Case]:
    packing = Packing.of(len(shape), *attributes)
    given = (packing.tiles, packing.positions, packing.outer)
    name = (
        f"{dtype} {_text(shape)} by {_text(packing.tiles)} at {packing.positions} {packing.outer}"
    )
    stored = symtile.indexing.packed_shape(shape, *given)
    yield Case(
        "Pack",
        name,
        dtype,
        shape,
        lambda x, out: symtile.pack(x, *given, out=out),
        packing.pack,
        ("pack", stored, *given),
    )
    yield Case(
        "Unpack",
        name,
        dtype,
        stored,
        lambda y, out: symtile.unpack(y, shape, *given, out=out),
        partial(packing.unpack, shape=shape),
        ("unpack", shape, *given),
    )


def layout_cases(dtype: str, shape: tuple[int, ...], order: tuple, tiles: tuple) -> Iterator[Case]:
    layout = symtile.indexing.Layout(order, tiles)
    shapes = [tuple(shape[axis] for axis in reversed(order))]
    for tile in tiles:
        shapes.append(symtile.indexing.packed_shape(shapes[-1], tile))

    def to_layout(library: Library, x: Any) -> Any:
        x = library.permute(x, order[::-1])
        for tile in tiles:
            x = Packing.of(x.ndim, tile).pack(library, x)
        return x

    def from_layout(library: Library, y: Any) -> Any:
        for tile, before in reversed(list(zip(tiles, shapes, strict=False))):
            y = Packing.of(len(before), tile).unpack(library, y, before)
        if list(order) == sorted(order, reverse=True):
            return y
        return library.permute(y.reshape(shapes[0]), np.argsort(order[::-1]).tolist())

    name, text = f"{dtype} {_text(shape)} {layout}", str(layout)
    ours = partial(symtile.to_layout, layout=text)
    yield Case("Tiled layouts", f"to {name}", dtype, shape, ours, to_layout)
    ours = partial(symtile.from_layout, shape=shape, layout=text)
    yield Case("Tiled layouts", f"from {name}", dtype, (math.prod(shapes[-1]),), ours, from_layout)


def retile_case(dtype: str, shape: tuple[int, int], old: tuple, new: tuple) -> Case:
    def theirs(library: Library, y: Any) -> Any:
        x = Packing.of(2, old).unpack(library, y, shape).reshape(shape)
        return Packing.of(2, new).pack(library, library.permute(x, (1, 0)))

    plan = symtile.plan_transpose(shape, (1, 0), dtype, input_tiling=old, output_tiling=new)
    name = f"{dtype} {_text(shape)} by {_text(old)}, transposed to {_text(new)}"
    return Case("Tiled layouts", name, dtype, (plan.input_size,), plan, theirs)


def interleave_cases(dtype: str, rows: int, factor: int, size: int) -> Iterator[Case]:
    columns = size // (factor * np.dtype(dtype).itemsize)

    def interleave(library: Library, x: Any) -> Any:
        return library.permute(library.pad(x, (factor - rows, 0)) if rows < factor else x, (1, 0))

    def deinterleave(library: Library, y: Any) -> Any:
        return library.permute(y.reshape(columns, factor), (1, 0))[:rows]

    name = f"{dtype} {rows}x{columns} by {factor}"
    ours = partial(symtile.interleave, factor=factor)
    yield Case("Interleave", name, dtype, (rows, columns), ours, interleave)
    ours = partial(symtile.deinterleave, factor=factor, rows=rows)
    yield Case("Interleave", f"inverse of {name}", dtype, (columns * factor,), ours, deinterleave)


def ef57_case(shape: tuple[int, ...], perm: tuple[int, ...]) -> Case:
    def theirs(library: Library, x: Any) -> Any:
        xp = library.module
        high = xp.asarray(x, dtype=xp.float32)
        low = xp.asarray(xp.where(xp.isfinite(high), x - high, 0), dtype=xp.float32)
        return library.permute(xp.stack([high, low], -1), perm)

    plan = symtile.plan_transpose(shape, perm, "float64", transformation="ef57")
    return Case("ef57", f"{_text(shape)} {perm}", "float64", shape, plan, theirs)


def published_cases() -> Iterator[Case]:
    yield from pack_cases("float32", (4096, 4096), (16, 1))
    yield from pack_cases("float32", (4090, 4093), (8, 8))
    yield from pack_cases("int8", (4096, 11008), (16, 2))
    yield from pack_cases("int16", (4096, 11008), (16, 2), (1, 0), (1, 0))
    yield from pack_cases("float32", (32, 250, 56, 56), (16,), (1,))
    yield from layout_cases("float32", (4000, 4000), (1, 0), ((8, 128),))
    yield from layout_cases("int16", (4096, 11008), (1, 0), ((8, 128), (2, 1)))
    yield from layout_cases("int8", (7000, 9000), (0, 1), ((8, 128), (4, 1)))
    yield retile_case("float32", (4000, 4100), (8, 128), (16, 16))
    yield from interleave_cases("float32", 2, 2, 64 << 20)
    yield from interleave_cases("int8", 3, 4, 64 << 20)
    yield from interleave_cases("int16", 13, 16, 64 << 20)
    yield ef57_case((3000, 3000), (0, 1, 2))
    yield ef57_case((3000, 3000), (1, 0, 2))
    yield ef57_case((3000, 3000), (2, 1, 0))


def fresh_cases(rng: np.random.Generator) -> Iterator[Case]:
    def matrix(dtype: str) -> tuple[int, int]:
        rows = int(rng.integers(1000, 9000))
        return rows, int(rng.integers(32 << 20, 64 << 20)) // (rows * np.dtype(dtype).itemsize)

    def order() -> tuple[int, ...]:
        return tuple(rng.permutation(2).tolist())

    for dtype in ("int8", "int16", "float32"):
        tiles = (int(rng.choice([4, 6, 8, 16, 32])), int(rng.choice([1, 2, 4, 8, 16])))
        yield from pack_cases(dtype, matrix(dtype), tiles, order(), order())
        tile = (int(rng.choice([2, 4, 8, 16])), 128)
        yield from layout_cases(dtype, matrix(dtype), order(), (tile,))
        factor = int(rng.choice([2, 4, 8, 16, 32]))
        rows = int(rng.integers(factor // 2, factor)) + 1
        yield from interleave_cases(dtype, rows, factor, int(rng.integers(32 << 20, 64 << 20)))
    yield ef57_case(matrix("float64"), tuple(rng.permutation(3).tolist()))


def peers(case: Case, x: np.ndarray, out: np.ndarray) -> dict[str, Callable]:
    shaped = out.reshape(case.theirs(numpy_like(np), x).shape)
    calls = {
        COPY: arrays.threaded_copy(out, x),
        "numpy": lambda: arrays.split_copy(shaped, case.theirs(numpy_like(np), x))(),
    }
    if torch := arrays.peer("torch"):
        source, target = torch.from_numpy(x), torch.from_numpy(shaped)
        calls["torch"] = lambda: target.copy_(case.theirs(torch_library(torch), source))
    if jax := arrays.peer("jax"):
        calls["xla"] = arrays.xla_into(partial(case.theirs, numpy_like(jax.numpy)), x)
    if case.iree and iree_peer.is_installed():
        calls["iree"] = iree_peer.compile_pack(case.iree[0], x, *case.iree[1:])
    return calls


def measure(case: Case) -> Iterator[Row]:
    x = arrays.random_array(case.shape, case.dtype)
    x = x / 7 if case.group == "ef57" else x
    out = np.empty_like(case.ours(x, out=None))
    wanted = case.theirs(numpy_like(np), x).reshape(out.shape)
    into, allocating = partial(case.ours, x, out=out), partial(case.ours, x, out=None)
    best_time(into, budget=0.02)  # Long enough for the kernels to be compiled.
    out.fill(1)
    calls = peers(case, x, out)
    checked = [into, allocating, *[calls[name] for name in ("xla", "iree") if name in calls]]
    if not all(np.array_equal(np.asarray(call()).reshape(out.shape), wanted) for call in checked):
        raise AssertionError(f"wrong result for {case.name}")
    seconds, times = race(into, calls, budget=0.06)
    yield Row(
        "Packs and layouts, out=",
        f"{case.group}: {case.name}",
        seconds,
        times,
        TARGETS,
        peak_bytes=peak_memory(into),
        peak_limit=arrays.LAYOUT_MEMORY,
        moved_bytes=x.nbytes + out.nbytes,
    )
    yield Row(
        "Packs and layouts, allocating",
        f"{case.group}: {case.name}",
        best_time(allocating, budget=0.05),
        {COPY: times[COPY]},  # Into memory that is mapped already: page faults vary too much.
        TARGETS[1:],
        moved_bytes=x.nbytes + out.nbytes,
    )


def run(seed: int, quick: bool) -> list[Row]:
    cases = [*published_cases(), *fresh_cases(np.random.default_rng(seed))]
    return [row for case in cases[:: 9 if quick else 1] for row in measure(case)]


if __name__ == "__main__":
    main(run)
