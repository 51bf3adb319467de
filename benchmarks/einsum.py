"""Einsum beside numpy, torch, XLA CPU and pytblis. Every result is C-contiguous."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import symtile
from benchmarks import tccg
from benchmarks.arrays import THREADS, extra_memory, peer
from benchmarks.harness import FASTEST, Row, Target, best_time, main, time_peers
from symtile.arrays import as_array
from symtile.dtypes import as_dtype

TCCG_ELEMENTS = 25 << 20
"""Gives the extents that TCCG has for float64. The cases run in float32."""
MAX_MULTIPLICATIONS = 1 << 32
"""TCCG's cases with more than this are shrunk, or they alone would take ten minutes."""
GEMM_BOUND_FROM = 100
"""The multiplications for each element from which moving data takes less time than arithmetic."""
BLAS_SPIN_SECONDS = 0.15
"""How long OpenBLAS's threads keep the cores busy after a call."""

AHEAD = (Target(FASTEST, 1),)
THRICE = (Target(FASTEST, 3, mean=True),)
LEVEL = (Target(FASTEST, 0.95, mean=True), Target(FASTEST, 0.8))


@dataclass(frozen=True)
class Case:
    equation: str
    extents: Mapping[str, int]
    dtype: str = "float32"

    @property
    def terms(self) -> list[str]:
        """The labels of each operand, and then of the result."""
        return self.equation.replace("->", ",").split(",")

    def count(self, labels: Any) -> int:
        return math.prod(self.extents[label] for label in labels)

    @property
    def is_gemm_bound(self) -> bool:
        return self.count(self.extents) >= GEMM_BOUND_FROM * sum(map(self.count, self.terms))

    def operands(self) -> list[np.ndarray]:
        """Small integers, so that every order of summation gives the same result."""
        values = np.random.default_rng(0).integers(-2, 3, 100_003).astype(as_dtype(self.dtype))
        shapes = [[self.extents[label] for label in term] for term in self.terms[:-1]]
        return [np.resize(values[n:], shape) for n, shape in enumerate(shapes)]

    def __str__(self) -> str:
        extents = " ".join(f"{label}{extent}" for label, extent in self.extents.items())
        return f"{self.equation} {extents}" + f" {self.dtype}" * (self.dtype != "float32")


def case(equation: str, dtype: str = "float32", **extents: int) -> Case:
    """`extents` has sizes for groups of labels, such as `ij=8`."""
    return Case(equation, {x: size for labels, size in extents.items() for x in labels}, dtype)


def peer_calls(case: Case, operands: list[np.ndarray]) -> dict[str, Callable[[], Any]]:
    """The peers that are installed and take the case's dtype."""
    equation, kind, calls = case.equation, operands[0].dtype.kind, {}
    if case.dtype != "bfloat16":
        calls["numpy"] = lambda: np.asarray(
            np.einsum(equation, *operands, optimize=True), order="C"
        )
    if (torch := peer("torch")) and kind != "b":
        dtype = getattr(torch, case.dtype)
        tensors = [torch.from_numpy(x.view(np.uint8)).view(dtype) for x in operands]
        calls["torch"] = lambda: torch.einsum(equation, *tensors).contiguous()
    if jax := peer("jax"):
        with jax.enable_x64():
            held = jax.device_put(operands)
            compiled = jax.jit(lambda xs: jax.numpy.einsum(equation, *xs)).lower(held).compile()
        calls["XLA"] = lambda: compiled(held).block_until_ready()
    if (pytblis := peer("pytblis")) and operands[0].dtype.char in "fdFD":
        pytblis.set_num_threads(THREADS)
        calls["pytblis"] = lambda: np.asarray(pytblis.einsum(equation, *operands), order="C")
    return calls


def measure(group: str, case: Case, targets: tuple[Target, ...]) -> Iterator[Row]:
    """A row for the allocating call and one for `out=`. The peers allocate."""
    operands = case.operands()
    calls = peer_calls(case, operands)
    out = np.asarray(symtile.einsum(case.equation, *operands))
    if calls:
        name = "pytblis" if "pytblis" in calls else next(iter(calls))
        expected = as_array(calls[name](), name).astype(out.dtype, copy=False)
        if not np.array_equal(out, expected):
            raise AssertionError(f"{case} differs from {name}")
        del expected
    ours = {
        group: lambda: symtile.einsum(case.equation, *operands),
        f"{group}, out=": lambda: symtile.einsum(case.equation, *operands, out=out),
    }
    peers = {}
    if "numpy" in calls:  # It goes first and alone, since BLAS's threads spin for long.
        peers["numpy"] = best_time(calls.pop("numpy"), budget=0.05)
        time.sleep(BLAS_SPIN_SECONDS)
    peers |= time_peers(calls | ours, budget=0.05)
    seconds = {title: peers.pop(title) for title in ours}
    size = sum(x.nbytes for x in (*operands, out))
    for title, call in ours.items():
        yield Row(
            title,
            str(case),
            seconds[title],
            peers,
            targets,
            peak_bytes=extra_memory(call, out.nbytes * (title == group)),
            peak_limit=max(size, 1 << 16),
        )


def tccg_cases() -> list[Case]:
    sizes = [tccg.contractions(int(TCCG_ELEMENTS * 0.8**step)) for step in range(16)]
    options = ([Case(*option) for option in row] for row in zip(*sizes, strict=True))
    return [next(c for c in row if c.count(c.extents) <= MAX_MULTIPLICATIONS) for row in options]


def fresh_case(rng: np.random.Generator, least: float = 2e6, most: float = 16e6) -> Case:
    """A contraction in any order of labels, whose largest array has `least` to `most` elements."""
    while True:
        counts = [rng.integers(2), *rng.integers(1, 4, 3)]
        letters = iter("abcdefghij")
        batch, rows, columns, depth = ([next(letters) for _ in range(n)] for n in counts)
        terms = (batch + rows + depth, batch + depth + columns, batch + rows + columns)
        left, right, out = ("".join(rng.permutation(term)) for term in terms)
        extents = {x: int(2 ** rng.uniform(2, 7.5)) for x in sorted(left + right)}
        drawn = Case(f"{left},{right}->{out}", extents, rng.choice(["float32", "float64"]).item())
        if least < max(map(drawn.count, drawn.terms)) < most and not drawn.is_gemm_bound:
            return drawn


def groups(seed: int) -> dict[str, tuple[tuple[Target, ...], list[Case]]]:
    rng = np.random.default_rng(seed)
    short = np.random.default_rng([seed, 1])
    sides = (8 * short.integers(60, 250, 9)).tolist()
    published = tccg_cases()
    scores, values = "bqhd,bkhd->bhqk", "bhqk,bkhd->bqhd"
    other_dtypes = ["bfloat16", "float16", "int8", "int32", "int64", "bool", "complex64"]
    return {
        "TCCG, bound by data movement": (THRICE, [c for c in published if not c.is_gemm_bound]),
        "TCCG, bound by GEMM": (LEVEL, [c for c in published if c.is_gemm_bound]),
        "other contractions": (
            THRICE,
            [
                case("abcd,dbea->ec", abcde=72),
                case("abcde,efbad->cf", ae=48, bd=32, cf=24),
                case("efcad,bf->abcde", a=48, b=24, cdef=32),
                *(fresh_case(rng) for _ in range(12)),
            ],
        ),
        "attention": (
            AHEAD,
            [
                case(equation, **extents)
                for extents in (
                    {"b": 8, "h": 12, "d": 64, "qk": 256},
                    {"b": 1, "h": 16, "d": 128, "qk": 1024},
                    {"b": 16, "h": 32, "d": 128, "q": 1, "k": 500},
                )
                for equation in (scores, values)
            ],
        ),
        "GEMM": (
            LEVEL,
            [
                case("ij,jk->ik", ijk=2048),
                case("ij,jk->ik", "float64", ijk=1000),
                case("ij,kj->ik", i=512, j=4096, k=1376),
                case("ij,jk->ik", ijk=256),
                case("bij,bjk->bik", b=32, ijk=256),
                case("ij,jk->ik", "bfloat16", **dict(zip("ijk", sides[:3], strict=True))),
                case("ij,kj->ik", "bfloat16", **dict(zip("ijk", sides[3:6], strict=True))),
                case("ij,kj->ik", **dict(zip("ijk", sides[6:], strict=True))),
                case("bij,bkj->bik", "bfloat16", b=5, i=sides[0], j=sides[1] // 4 | 1, k=sides[2]),
            ],
        ),
        "thin products": (
            AHEAD,
            [
                case(equation, dtype, i=2 * sides[0] + 1, j=sides[1], k=k)
                for equation in ("ij,kj->ik", "ji,jk->ki")
                for dtype, k in (("float32", 3), ("float64", 13), ("bfloat16", 24))
            ],
        ),
        "0.1 to 2 ms": (AHEAD, [fresh_case(short, 1e5, 1e6) for _ in range(8)]),
        "tiny operands": (
            AHEAD,
            [
                case("ij,jk->ik", ijk=8),
                case("i,i->", i=16),
                case("ii->", i=8),
                case("i,j->ij", ij=8),
                case("bij,bkj->kib", b=2, ijk=4),
                case("ij,jk,kl->il", ijkl=8),
            ],
        ),
        "many tiny matrices": (
            AHEAD,
            [
                case("bij,bjk->bik", b=1_000_000, ijk=2),
                case("bij,bjk->bik", b=500_000, ijk=3),
                case("bij,bkj->bik", b=200_000, ijk=4),
                case("bij,bjk->bik", "float64", b=50_000, ijk=8),
                case("bij,bj->bi", b=1_000_000, ij=3),
                case("bi,bi->b", b=2_000_000, i=3),
                case("ijb,jkb->ikb", b=500_000, ijk=3),
            ],
        ),
        "sums and elementwise products": (
            AHEAD,
            [
                case("ijk->j", ijk=250),
                case("ijk->ki", ijk=250),
                case("ij,ij->i", ij=3000),
                case("ij,ji->", ij=3000),
                case("ij,ji->ij", ij=3000),
                case("ij,j->ij", ij=3000),
                case("i,j->ij", ij=3000),
                case("iij,jk->ki", ijk=300),
                case("ij,jk,kl,l->i", ijkl=1500),
            ],
        ),
        "other dtypes": (
            AHEAD,
            [
                each
                for dtype in other_dtypes
                for each in (
                    case("ij,jk->ik", dtype, ijk=400),
                    case("dabe,ce->abcd", dtype, abd=48, ce=24),
                )
            ],
        ),
    }


def run(seed: int, quick: bool) -> list[Row]:
    return [
        row
        for group, (targets, cases) in groups(seed).items()
        for each in (cases[:: max(2, len(cases) // 2)] if quick else cases)
        for row in measure(f"einsum: {group}", each, targets)
    ]


if __name__ == "__main__":
    main(run)
