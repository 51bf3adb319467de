"""Layout operations that cast in the same pass, beside a copy, numpy, torch and XLA."""

from collections.abc import Callable
from functools import partial

import numpy as np

import symtile
from benchmarks import arrays
from benchmarks.harness import COPY, Row, main, race
from benchmarks.packing import TARGETS
from symtile.dtypes import as_dtype

CASTS = [
    ("float32", "bfloat16"),
    ("bfloat16", "float32"),
    ("float16", "bfloat16"),
    ("bfloat16", "float8_e4m3fn"),
    ("float8_e4m3fn", "bfloat16"),
]
TILES = {"transpose": None, "pack by 16x16": (16, 16), "pack by 32x2": (32, 2)}


def measure(source: str, target: str, operation: str, shape: tuple[int, int]) -> Row:
    values = np.random.default_rng(0).standard_normal(100_003).astype(as_dtype(source))
    x, tiles = np.resize(values, shape), TILES[operation]
    call: Callable = symtile.transpose
    split, perm = shape, (1, 0)
    if tiles:
        call = partial(symtile.pack, inner_tiles=tiles)
        split, perm = (-1, tiles[0], shape[1] // tiles[1], tiles[1]), (0, 2, 1, 3)
    view = x.reshape(split).transpose(perm)
    out = call(x, out_dtype=target)
    wanted = view.astype(out.dtype, order="C")
    ours = partial(call, x, out=out, out_dtype=target)
    ours().fill(0)
    if not np.array_equal(ours().view(np.uint8), wanted.view(np.uint8)):
        raise AssertionError(f"wrong result for {operation} from {source} to {target}")
    half = np.ones((x.nbytes + out.nbytes) // 2, np.uint8)
    peers = {
        COPY: arrays.threaded_copy(np.empty_like(half), half),
        "numpy": arrays.split_copy(out, view),
    }
    if torch := arrays.peer("torch"):
        read, written = (
            torch.from_numpy(a.view(np.uint8)).view(getattr(torch, a.dtype.name)) for a in (x, out)
        )
        peers["torch"] = partial(written.copy_, read.reshape(split).permute(perm))
    if arrays.peer("jax"):
        peers["xla"] = arrays.xla_into(lambda x: x.reshape(split).transpose(perm).astype(target), x)
    case = f"{operation}, {source} to {target}, {shape[0]}x{shape[1]}"
    return Row("Casts", case, *race(ours, peers, budget=0.06), TARGETS, moved_bytes=2 * half.size)


def run(seed: int, quick: bool) -> list[Row]:
    rng = np.random.default_rng(seed)
    cases = [
        (*cast, operation, tuple((32 * rng.integers(110, 170, 2)).tolist()))
        for cast in CASTS
        for operation in TILES
    ]
    return [measure(*case) for case in cases[:: 7 if quick else 1]]


if __name__ == "__main__":
    main(run)
