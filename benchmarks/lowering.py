"""`lower` on maps that are not transposes: strided views, the compiled gather, and retilings.

numpy, torch and XLA gather by `take`, with indices that are computed before the timing starts.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

import symtile
from benchmarks import arrays
from benchmarks.harness import COPY, FASTEST, Row, Target, best_time, main, race, time_peers


@dataclass(frozen=True)
class Case:
    """A map's results on `i` and `j`, for an operand of `shape`."""

    name: str
    results: str
    shape: tuple[int, ...]
    view: Callable | None = None
    """The same operation as a user of numpy or JAX would write it, if not with `take`."""


def strided_cases(n: int) -> Iterator[Case]:
    yield Case("reversed", f"{n - 1} - i, {n - 1} - j", (n, n), lambda x: x[::-1, ::-1])
    yield Case("rotated", f"{n - 1} - j, i", (n, n), lambda x: x[::-1].T)
    yield Case("every other", "i, j * 2", (n, 2 * n), lambda x: x[:, ::2])
    yield Case("every other, transposed", "j, i * 2", (n, 2 * n), lambda x: x[:, ::2].T)
    yield Case("repeated", "i, j floordiv 2", (n, n // 2), lambda x: x.repeat(2, axis=1))


def gather_cases(n: int) -> Iterator[Case]:
    yield Case("skewed rows", f"i, (i + j) mod {n}", (n, n))
    yield Case("quadratic", f"i, (j * j) mod {n}", (n, n))
    yield Case("clamped", f"i, min(i + j, {n - 1})", (n, n))
    yield Case("scrambled", f"((i * {n} + j) * 7919) mod {n * n}", (n * n,))


def take(operands: tuple) -> np.ndarray:
    x, indices = operands
    return x.reshape(-1).take(indices, mode="clip")


def measure(group: str, case: Case, n: int, dtype: str) -> Iterator[Row]:
    domain = f"i in [0, {n - 1}], j in [0, {n - 1}]"
    m = symtile.IndexingMap.parse(f"(i, j) -> ({case.results}), domain: {domain}")
    plan, x = symtile.lower(m, case.shape, dtype), arrays.random_array(case.shape, dtype)
    operation, operands = case.view, x
    if operation is None:
        indices = np.ravel_multi_index(m.evaluate(np.ogrid[:n, :n]), case.shape)
        operation, operands = take, (x, indices)
    wanted = np.ascontiguousarray(operation(operands))
    out = np.empty_like(wanted)
    peers = {
        COPY: arrays.threaded_copy(out, wanted),
        "numpy": lambda: np.ascontiguousarray(operation(operands)),
    }
    if arrays.peer("jax"):
        peers["xla"] = arrays.xla_into(operation, operands)
    if operation is take and (torch := arrays.peer("torch")):
        source, listed = torch.from_numpy(x).view(-1), torch.from_numpy(indices).view(-1)
        peers["torch"] = partial(
            torch.index_select, source, 0, listed, out=torch.from_numpy(out).view(-1)
        )
    times = time_peers(peers, budget=0.05)
    for way, ours in {"out=": lambda: plan(x, out), "allocating": lambda: plan(x)}.items():
        best_time(ours, budget=0.02)  # Long enough for the kernel to be compiled.
        out.fill(0)
        if not np.array_equal(ours(), wanted):
            raise AssertionError(f"wrong result for {case.name}")
        yield Row(
            f"{group}, {way}",
            f"{case.name} {dtype} {n}x{n}",
            best_time(ours, budget=0.05),
            times,
            (Target(FASTEST, 2, mean=True), Target(FASTEST, 1)) if way == "out=" else (),
            peak_bytes=arrays.extra_memory(ours, 0 if way == "out=" else out.nbytes),
            peak_limit=arrays.LAYOUT_MEMORY,
            moved_bytes=2 * out.nbytes,
        )


def retiling(rng: np.random.Generator, dtype: str, perm: tuple[int, int]) -> Row:
    """From one tiling to another, of which neither divides the other."""
    old = (int(rng.choice([4, 8, 16])), int(rng.choice([16, 32, 128])))
    new = (int(rng.choice([3, 6, 10])), int(rng.choice([12, 24, 100])))
    side = int((rng.integers(32 << 20, 48 << 20) / np.dtype(dtype).itemsize) ** 0.5)
    matrix = arrays.random_array((side, side), dtype)
    x, wanted = symtile.pack(matrix, old), symtile.pack(matrix.transpose(perm), new).reshape(-1)
    plan = symtile.plan_transpose(matrix.shape, perm, dtype, input_tiling=old, output_tiling=new)
    out = plan(x)
    plan(x, out).fill(0)
    if not np.array_equal(plan(x, out), wanted):
        raise AssertionError(f"wrong result for {plan!r}")
    return Row(
        "Tilings of which neither divides the other",
        f"{dtype} {side}x{side} {perm}, from {old} to {new}",
        *race(lambda: plan(x, out), {COPY: arrays.threaded_copy(out, x)}, budget=0.06),
        (Target(COPY, 0.7, mean=True), Target(COPY, 0.3)),
        moved_bytes=x.nbytes + out.nbytes,
    )


def run(seed: int, quick: bool) -> list[Row]:
    rng = np.random.default_rng(seed)
    n = 2 * int(rng.integers(1500, 1700))
    groups = {"Strided maps": strided_cases(n), "Gathers": gather_cases(n)}
    dtypes = ("float32", "int16", "int8")[: 1 if quick else None]
    return [retiling(rng, dtype, perm) for dtype in dtypes for perm in ((0, 1), (1, 0))] + [
        row
        for group, cases in groups.items()
        for case in list(cases)[: 1 if quick else None]
        for dtype in ("float32", "uint8")
        for row in measure(group, case, n, dtype)
    ]


if __name__ == "__main__":
    main(run)
