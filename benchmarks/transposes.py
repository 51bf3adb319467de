"""Large and medium transposes beside a plain copy, numpy, torch, XLA CPU and PjRt."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

import symtile
from benchmarks import arrays
from benchmarks.harness import COPY, FASTEST, Row, Target, best_time, main, race

LARGE_TARGETS = (
    Target(FASTEST, 3, mean=True),
    Target(COPY, 1.1, mean=True),
    Target(COPY, 0.7),
    Target(FASTEST, 1),
)
MEDIUM_TARGETS = (Target(FASTEST, 3, mean=True), Target(FASTEST, 1))


@dataclass(frozen=True)
class Case:
    origin: str
    dtype: str
    shape: tuple[int, ...]
    perm: tuple[int, ...] = (1, 0)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        shape, perm = "x".join(map(str, self.shape)), "".join(map(str, self.perm))
        return f"{self.origin} {self.dtype} {shape} ({perm})"


def published_cases() -> Iterator[Case]:
    yield Case("matrix", "float32", (7264, 7264))
    yield Case("matrix", "float32", (1000, 1000))
    yield Case("matrix", "float64", (3001, 2999))
    yield Case("matrix", "uint8", (8192, 8192))
    yield Case("matrix", "complex128", (1531, 1777))
    # The shapes of XLA's transpose benchmark. Each type takes the cube nearer to 100 MB.
    for dtype, side in (("uint8", 512), ("float32", 256)):
        for size in (256, 512, 1024):
            yield Case("xla", dtype, (size, size))
        for perm in ((0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)):
            yield Case("xla", dtype, (side, side, side), perm)
        yield Case("xla", dtype, (64, 224, 224, 3), (1, 2, 3, 0))
        yield Case("xla", dtype, (256, 64, 64, 3), (1, 3, 2, 0))
    yield Case("weights", "int16", (4096, 11008))
    yield Case("weights", "int16", (14336, 4096))
    yield Case("weights", "int8", (5120, 13824))
    yield Case("weights", "int16", (768, 3072))
    yield Case("heads", "int16", (4, 2048, 32, 128), (0, 2, 1, 3))
    yield Case("heads", "float32", (8, 256, 12, 64), (0, 2, 3, 1))
    for dtype, large, medium in (("uint8", 256, 16), ("float32", 64, 4)):
        for batch in (large, medium):
            yield Case("images", dtype, (batch, 224, 224, 3), (0, 3, 1, 2))
            yield Case("images", dtype, (batch, 3, 224, 224), (0, 2, 3, 1))
    yield Case("images", "uint8", (3000, 4000, 3), (1, 0, 2))


def fresh_cases(rng: np.random.Generator, count: int, least: int, most: int) -> Iterator[Case]:
    """Ranks 2 to 6 with any extents, of `least` to `most` bytes. One in three has a short axis."""
    dtypes = ("uint8", "int16", "float32", "float64", "complex128")
    for number in range(count):
        dtype, rank = str(rng.choice(dtypes)), 2 + number % 5
        elements = math.exp(rng.uniform(math.log(least), math.log(most))) / np.dtype(dtype).itemsize
        perm = np.arange(rank)
        while (perm == np.arange(rank)).all():
            perm = rng.permutation(rank)
        logs = rng.uniform(0.7, 1.3, rank)
        shape = np.exp(logs / logs.sum() * math.log(elements)).round().astype(int)
        if number % 3 == 2:
            shape[rng.choice([rank - 1, perm[-1]])] = rng.integers(2, 5)
        longest = shape.argmax()
        shape[longest] = math.ceil(elements * shape[longest] / shape.prod())
        yield Case("fresh", dtype, tuple(shape.tolist()), tuple(perm.tolist()))


def short_cases(rng: np.random.Generator, count: int, least: int, most: int) -> Iterator[Case]:
    """Fresh cases whose innermost axes, on both sides, have 2 to 20 elements."""
    for case in fresh_cases(rng, 3 * count, least, most):
        shape, inner = np.array(case.shape), list({len(case.shape) - 1, case.perm[-1]})
        if count and len(inner) == 2 and len(shape) > 2:
            shape[inner] = rng.integers(2, 21, 2)
            free = rng.choice([axis for axis in range(len(shape)) if axis not in inner])
            shape[free] = math.ceil(shape[free] * math.prod(case.shape) / shape.prod())
            count -= 1
            yield Case("short", case.dtype, tuple(shape.tolist()), case.perm)


def peers_into(x: np.ndarray, perm: tuple[int, ...], out: np.ndarray) -> dict[str, Callable]:
    calls = {COPY: arrays.threaded_copy(out, x), "numpy": arrays.split_copy(out, x.transpose(perm))}
    if torch := arrays.peer("torch"):
        source, target = torch.from_numpy(x).permute(perm), torch.from_numpy(out)
        calls["torch"] = lambda: target.copy_(source)
    if arrays.peer("jax"):
        calls["xla"] = arrays.xla_into(lambda x: x.transpose(perm), x)
    return calls


def peers_allocating(x: np.ndarray, perm: tuple[int, ...]) -> dict[str, Callable]:
    view = x.transpose(perm)
    calls = {
        COPY: lambda: arrays.threaded_copy(np.empty_like(x), x)(),
        "numpy": lambda: arrays.split_copy(np.empty(view.shape, x.dtype), view)(),
    }
    if torch := arrays.peer("torch"):
        calls["torch"] = torch.from_numpy(x).permute(perm).contiguous
    if jax := arrays.peer("jax"):

        def device_put() -> None:
            with jax.enable_x64():
                jax.device_put(view).block_until_ready()

        calls["xla"] = arrays.xla_allocating(lambda x: x.transpose(perm), x)
        calls["pjrt"] = device_put
    return calls


def measure(case: Case, size: str, targets: tuple[Target, ...]) -> Iterator[Row]:
    x, perm = arrays.random_array(case.shape, case.dtype), case.perm
    out = np.empty(x.transpose(perm).shape, x.dtype)
    ways = {
        "out=": (lambda: symtile.transpose(x, perm, out=out), peers_into(x, perm, out)),
        "allocating": (lambda: symtile.transpose(x, perm), peers_allocating(x, perm)),
    }
    wanted = np.ascontiguousarray(x.transpose(perm))
    for way, (ours, peers) in ways.items():
        best_time(ours, budget=0.02)  # Long enough for the kernel to be compiled.
        out.fill(0)
        if not np.array_equal(ours(), wanted):
            raise AssertionError(f"wrong result for {case}")
        yield Row(
            f"{size} transposes, {way}",
            str(case),
            *race(ours, peers, budget=0.06),
            targets,
            peak_bytes=arrays.extra_memory(ours, 0 if way == "out=" else out.nbytes),
            peak_limit=arrays.LAYOUT_MEMORY,
            moved_bytes=2 * x.nbytes,
        )


def run(seed: int, quick: bool) -> list[Row]:
    rng, published = np.random.default_rng(seed), list(published_cases())
    large = [case for case in published if case.nbytes >= 32e6]
    large += fresh_cases(rng, 15, 32 << 20, 96 << 20)
    medium = [case for case in published if 256e3 <= case.nbytes < 32e6]
    medium += fresh_cases(rng, 15, 256 << 10, 8 << 20)
    large += short_cases(rng, 10, 32 << 20, 64 << 20)
    medium += short_cases(rng, 10, 256 << 10, 4 << 20)
    step = 12 if quick else 1
    rows = [row for case in large[::step] for row in measure(case, "Large", LARGE_TARGETS)]
    return rows + [
        row for case in medium[::step] for row in measure(case, "Medium", MEDIUM_TARGETS)
    ]


if __name__ == "__main__":
    main(run)
