"""The 57 float32 transposes of the HPTT paper (Springer, Su and Bientinesi, 2017).

HPTT joins if the environment variable HPTT_LIBRARY names its shared library.
"""

import ctypes
import math
import os
from collections.abc import Callable

import numpy as np

import symtile
from benchmarks import arrays
from benchmarks.harness import COPY, Row, Target, main, peak_memory, race

# Three shapes for each permutation, turned from the paper's column-major order to row-major.
CASES = {
    (1, 0): [(7264, 7264), (1216, 43408), (43408, 1216)],
    (1, 0, 2): [(384, 384, 368), (384, 64, 2144), (2307, 64, 368)],
    (0, 2, 1): [(355, 384, 384), (59, 384, 2320), (59, 2320, 384)],
    (2, 1, 0): [(384, 355, 384), (384, 59, 2320), (2320, 59, 384)],
    (2, 1, 0, 3): [(96, 75, 96, 80), (96, 75, 16, 464), (582, 75, 16, 80)],
    (3, 0, 2, 1): [(75, 96, 75, 96), (75, 96, 12, 608), (75, 608, 12, 96)],
    (2, 0, 3, 1): [(75, 96, 75, 96), (75, 96, 12, 608), (75, 608, 12, 96)],
    (1, 0, 3, 2): [(75, 75, 96, 96), (75, 12, 96, 608), (75, 12, 608, 96)],
    (3, 2, 1, 0): [(96, 75, 75, 96), (96, 75, 12, 608), (608, 75, 12, 96)],
    (1, 3, 2, 0, 4): [(48, 28, 28, 48, 32), (48, 28, 28, 8, 176), (298, 28, 28, 8, 32)],
    (4, 0, 3, 2, 1): [(28, 48, 28, 28, 48), (28, 48, 28, 4, 352), (28, 352, 28, 4, 48)],
    (1, 3, 0, 4, 2): [(28, 28, 48, 28, 48), (28, 28, 48, 4, 352), (28, 28, 352, 4, 48)],
    (2, 0, 4, 1, 3): [(28, 28, 28, 48, 48), (28, 28, 4, 48, 352), (28, 28, 4, 352, 48)],
    (4, 3, 2, 1, 0): [(48, 28, 28, 28, 48), (48, 28, 28, 4, 352), (352, 28, 28, 4, 48)],
    (4, 1, 0, 3, 2, 5): [
        (15, 15, 32, 15, 32, 16),
        (15, 15, 32, 15, 10, 48),
        (15, 15, 103, 15, 10, 16),
    ],
    (1, 4, 0, 5, 3, 2): [
        (15, 15, 32, 15, 15, 32),
        (15, 15, 32, 15, 5, 112),
        (15, 15, 112, 15, 5, 32),
    ],
    (2, 0, 4, 1, 5, 3): [
        (15, 15, 15, 32, 15, 32),
        (15, 15, 15, 32, 5, 112),
        (15, 15, 15, 112, 5, 32),
    ],
    (1, 5, 4, 0, 3, 2): [
        (15, 15, 32, 15, 15, 32),
        (15, 15, 32, 15, 5, 112),
        (15, 15, 112, 15, 5, 32),
    ],
    (5, 4, 3, 2, 1, 0): [
        (32, 15, 15, 15, 15, 32),
        (32, 15, 15, 15, 5, 112),
        (112, 15, 15, 15, 5, 32),
    ],
}


def hptt_call(library: str, x: np.ndarray, perm: tuple[int, ...], out: np.ndarray) -> Callable:
    function, integers = ctypes.CDLL(library).sTensorTranspose, ctypes.c_int * x.ndim
    source = ctypes.c_float(1), ctypes.c_void_p(x.ctypes.data), integers(*x.shape), None
    target = ctypes.c_float(0), ctypes.c_void_p(out.ctypes.data), None
    row_major = 1
    return lambda: function(integers(*perm), x.ndim, *source, *target, arrays.THREADS, row_major)


def measure(x: np.ndarray, perm: tuple[int, ...], out: np.ndarray, wanted: np.ndarray) -> Row:
    def ours() -> None:
        symtile.transpose(x, perm, out=out)

    case = f"{'x'.join(map(str, x.shape))} ({''.join(map(str, perm))})"
    peers = {}
    if library := os.environ.get("HPTT_LIBRARY"):
        peers["hptt"] = hptt_call(library, x, perm, out)
    arrays.split_copy(wanted, x.transpose(perm))()
    for call in (*peers.values(), ours, ours):
        out.fill(0)
        call()
        if not np.array_equal(out, wanted):
            raise AssertionError(f"wrong result for {case}")
    return Row(
        "The cases of the HPTT paper",
        case,
        *race(ours, {COPY: arrays.threaded_copy(out, x), **peers}, budget=0.06),
        (Target("hptt", 2, mean=True), Target("hptt", 1)),
        peak_bytes=peak_memory(ours),
        peak_limit=arrays.LAYOUT_MEMORY,
        moved_bytes=2 * x.nbytes,
    )


def run(seed: int, quick: bool) -> list[Row]:
    cases = [(shape, perm) for perm, shapes in CASES.items() for shape in shapes]
    most = max(math.prod(shape) for shape, _ in cases)
    source = arrays.random_array((most,), np.float32, seed)
    target, spare = np.empty_like(source), np.empty_like(source)
    rows = []
    for shape, perm in cases[:: 10 if quick else 1]:
        size, out_shape = math.prod(shape), [shape[axis] for axis in perm]
        out, wanted = (buffer[:size].reshape(out_shape) for buffer in (target, spare))
        rows.append(measure(source[:size].reshape(shape), perm, out, wanted))
    return rows


if __name__ == "__main__":
    main(run)
