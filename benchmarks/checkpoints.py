"""Repacks every matrix of a model once, in a new process, beside numpy and torch.

The weights are in memory before the clock starts. Planning, loading LLVM, compiling and the page
faults of the results, which are all kept, are timed. The peers are imported beforehand, which takes
torch about a second. Each case has two rows: with symtile's own import on the clock, and without.
"""

import compileall
import importlib.util
import math
import subprocess
import sys
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import FASTEST, TURNS, Row, Target, main

_GPT2_LAYER = [(768, 2304), (768, 768), (768, 3072), (3072, 768)]
GPT2 = [(50257, 768), (1024, 768), *_GPT2_LAYER * 12]
_LLAMA_LAYER = [(2048, 2048), (512, 2048), (512, 2048), (2048, 2048), (8192, 2048), (8192, 2048)]
LLAMA_1B_WORDS = [(n, k // 8) for n, k in [*_LLAMA_LAYER, (2048, 8192)] * 16]


@dataclass(frozen=True)
class Case:
    """A pack by `tiles` of the matrices, or of their transposes. With no tiles, a transpose."""

    shapes: list[tuple[int, int]]
    tiles: tuple[int, ...]
    transposes: bool = False
    out_dtype: str | None = None
    is_int4: bool = False
    """Whether it is the work of `examples/repack_checkpoint.py`, on words of int32."""

    @property
    def positions(self) -> tuple[int, int]:
        return (1, 0) if self.transposes else (0, 1)


CASES = {
    "GPT-2, float32 by 16x16": Case(GPT2, (16, 16)),
    "GPT-2, float32 by 16x2, transposed": Case(GPT2, (16, 2), transposes=True),
    "GPT-2, to bfloat16 by 32x2": Case(GPT2, (32, 2), out_dtype="bfloat16"),
    "GPT-2, float32, transposed": Case(GPT2, (), transposes=True),
    "Llama 3.2 1B, int4 by 16x64": Case(LLAMA_1B_WORDS, (16, 64), transposes=True, is_int4=True),
}


def with_symtile(case: Case, x: np.ndarray) -> np.ndarray:
    symtile = sys.modules["symtile"]
    if not case.tiles:
        return symtile.transpose(x)
    if case.is_int4:
        return symtile.pack_packed(x, (len(x), 8 * x.shape[1]), 4, case.tiles, case.positions)
    return symtile.pack(x, case.tiles, case.positions, out_dtype=case.out_dtype)


def tiled_view(case: Case, x: Any, pad: Callable, permute: Callable) -> Any:
    if not case.tiles:
        return permute(x, (1, 0))
    height, width = case.tiles[::-1] if case.transposes else case.tiles
    x = pad(x, -len(x) % height) if len(x) % height else x
    x = x.reshape(len(x) // height, height, -1, width)
    return permute(x, (0, 2, 3, 1) if case.transposes else (0, 2, 1, 3))


def swap_nibbles(x: Any, stack: Callable) -> Any:
    """Bytes that pair two columns, as bytes that pair two rows. Nothing is spread out."""
    even, odd = x[0::2], x[1::2]
    return stack([(even & 15) | (odd << 4), (even >> 4) | (odd & 240)], -1).reshape(len(even), -1)


def halved(case: Case) -> Case:
    return Case(case.shapes, (case.tiles[0], case.tiles[1] // 2), case.transposes)


def with_numpy(case: Case, x: np.ndarray) -> np.ndarray:
    if case.is_int4:
        x, case = swap_nibbles(x.view(np.uint8), np.stack), halved(case)
    view = tiled_view(case, x, lambda x, rows: np.pad(x, [(0, rows), (0, 0)]), np.transpose)
    return view.astype(case.out_dtype or x.dtype, order="C")


def with_torch(case: Case, array: np.ndarray) -> np.ndarray:
    torch = sys.modules["torch"]
    x = torch.from_numpy(array)
    if case.is_int4:
        x, case = swap_nibbles(x.view(torch.uint8), torch.stack), halved(case)
    pad = torch.nn.functional.pad
    view = tiled_view(case, x, lambda x, rows: pad(x, (0, 0, 0, rows)), torch.permute)
    result = torch.empty(view.shape, dtype=getattr(torch, case.out_dtype or "", x.dtype))
    return result.copy_(view).view(torch.uint8).numpy()


CONTENDERS = {"symtile": with_symtile, "numpy": with_numpy, "torch": with_torch}


def repack(name: str, contender: str) -> None:
    """Prints the seconds that importing symtile and the case take here, and a checksum."""
    case = CASES[name]
    if contender == "torch":
        importlib.import_module("torch")
    elif case.out_dtype:
        importlib.import_module("ml_dtypes")  # It gives numpy, and so symtile, the dtype.
    values = np.random.default_rng(0).standard_normal(100_003, np.float32)
    values = values.view(np.int32) if case.is_int4 else values
    weights = [np.resize(values, shape) for shape in case.shapes]
    # A virtual machine takes up to ten times as long over pages that its host has taken back.
    np.ones(2 * sum(x.nbytes for x in weights), np.uint8)
    start = time.perf_counter()
    if contender == "symtile":
        from symtile import pack, pack_packed, transpose  # noqa: F401
    imported = time.perf_counter()
    results = [CONTENDERS[contender](case, x) for x in weights]
    seconds = time.perf_counter() - imported
    print(imported - start, seconds, sum(zlib.crc32(y.view(np.uint8)) for y in results))


def measure(name: str, turns: int) -> list[Row]:
    contenders = [x for x in CONTENDERS if importlib.util.find_spec(x)]
    times, with_import, checksums = dict.fromkeys(contenders, math.inf), math.inf, set()
    for contender in contenders * turns:
        code = f"from benchmarks.checkpoints import repack; repack({name!r}, {contender!r})"
        importing, seconds, checksum = subprocess.check_output([sys.executable, "-c", code]).split()
        times[contender] = min(times[contender], float(seconds))
        if contender == "symtile":
            with_import = min(with_import, float(importing) + float(seconds))
        checksums.add(checksum)
    if len(checksums) > 1:
        raise AssertionError(f"the results differ for {name}")
    ours, targets = times.pop("symtile"), (Target(FASTEST, 2),)
    return [
        Row("Checkpoints in a new process", name, with_import, times, targets),
        Row("Checkpoints in a new process, after all imports", name, ours, times, targets),
    ]


def run(seed: int, quick: bool) -> list[Row]:
    compileall.compile_dir(Path(__file__).parents[1] / "symtile", quiet=1)  # As pip would have.
    return [row for name in CASES for row in measure(name, 1 if quick else TURNS)]


if __name__ == "__main__":
    main(run)
