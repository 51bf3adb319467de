"""Transposes of plain weight matrices of 32 MB and up, beside a copy."""

from collections.abc import Iterator

import numpy as np

import symtile
from benchmarks import arrays
from benchmarks.harness import COPY, Row, Target, main, time_peers
from symtile.jit import allocate

TARGETS = (Target(COPY, 1.1, mean=True), Target(COPY, 0.8))
PAGE = 4096


def shapes(rng: np.random.Generator, itemsize: int) -> Iterator[tuple[int, int]]:
    """Rows that are whole pages in both arrays, in one of them, and in neither."""
    page = PAGE // itemsize
    for units in ((page, page), (256, page), (page, 1), (1, 1), (1, 1)):
        elements = int(rng.integers(32 << 20, 80 << 20)) // itemsize
        rows = -(-int(elements**0.5 * 2 ** rng.uniform(-1, 1)) // units[0]) * units[0]
        columns = -(-elements // (rows * units[1])) * units[1]
        yield rows | (units[0] == 1), columns | (units[1] == 1)


def measure(shape: tuple[int, int], dtype: str) -> Iterator[Row]:
    x = arrays.random_array(shape, dtype)
    # numpy's large arrays start 16 bytes into a cache line. torch's and symtile's start on one.
    outs = {"aligned": allocate(shape[::-1], x.dtype), "numpy's": np.empty(shape[::-1], dtype)}
    calls = {name: lambda out=out: symtile.transpose(x, out=out) for name, out in outs.items()}
    for call in calls.values():
        call()  # After this, a kernel runs.
        call().fill(0)
    if not np.array_equal(calls["aligned"](), x.T) or not np.array_equal(
        *(f() for f in calls.values())
    ):
        raise AssertionError(f"wrong result for {dtype} {shape}")
    times = time_peers({COPY: arrays.threaded_copy(outs["aligned"], x), **calls}, budget=0.06)
    for name in outs:
        yield Row(
            f"Weight matrices, {name} out",
            f"{dtype} {shape[0]}x{shape[1]}",
            times[name],
            {COPY: times[COPY]},
            TARGETS,
            moved_bytes=2 * x.nbytes,
        )


def run(seed: int, quick: bool) -> list[Row]:
    rng, dtypes = np.random.default_rng(seed), ("int8", "int16", "float32", "float64")
    cases = [(shape, dtype) for dtype in dtypes for shape in shapes(rng, np.dtype(dtype).itemsize)]
    return [row for case in cases[:: 6 if quick else 1] for row in measure(*case)]


if __name__ == "__main__":
    main(run)
