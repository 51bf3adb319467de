"""Operations on packed elements, beside a plain copy and numpy (unpack, rearrange, repack)."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

import symtile
from benchmarks import arrays
from benchmarks.harness import COPY, Row, Target, best_time, main, peak_memory, race

TARGETS = (Target(COPY, 0.7, mean=True), Target(COPY, 0.3))


@dataclass(frozen=True)
class Case:
    """`ours(data, out=...)` on `size` random bytes, and the same in numpy."""

    group: str
    name: str
    size: int
    ours: Callable
    theirs: Callable[[np.ndarray], np.ndarray]


def pack_bits(x: np.ndarray, bits: int, aligned: bool = False) -> np.ndarray:
    count = 8 // bits
    rows = np.ascontiguousarray(x).reshape(-1, x.shape[-1] if aligned else x.size)
    if bits == 1:
        return np.packbits(rows & 1, axis=1, bitorder="little").reshape(-1)
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % count)]) & (1 << bits) - 1
    data = rows[:, ::count].copy()
    for place in range(1, count):
        data |= rows[:, place::count] << place * bits
    return data.reshape(-1)


def unpack_bits(data: np.ndarray, shape: tuple, bits: int, aligned: bool = False) -> np.ndarray:
    if bits == 1:
        x = np.unpackbits(data, bitorder="little")
    else:
        x = np.stack([data >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], axis=-1)
    size = int(np.prod(shape))
    rows = size // shape[-1] if aligned else 1
    return x.reshape(rows, -1)[:, : size // rows].reshape(shape)


def _name(bits: int, shape: tuple[int, ...]) -> str:
    return f"{bits}-bit {'x'.join(map(str, shape))}"


def transpose_case(
    bits: int, shape: tuple, perm: tuple = (1, 0), aligned: bool = False, kind: str = ""
) -> Case:
    return Case(
        f"Sub-byte transposes{kind}",
        f"{_name(bits, shape)} {perm} {'row-aligned' if aligned else 'dense'}",
        symtile.Packed(bits, aligned).nbytes(shape),
        partial(symtile.transpose_packed, shape=shape, perm=perm, bits=bits, row_aligned=aligned),
        lambda data: pack_bits(
            unpack_bits(data, shape, bits, aligned).transpose(perm), bits, aligned
        ),
    )


def other_cases(bits: int, shape: tuple[int, int]) -> Iterator[Case]:
    rows, columns = shape
    size, name = symtile.Packed(bits).nbytes(shape), _name(bits, shape)
    case = partial(Case, "Other sub-byte operations")
    unpacked = partial(unpack_bits, shape=shape, bits=bits)
    ours = partial(symtile.unpack_bits, shape=shape, bits=bits, dtype=np.uint8)
    yield case(f"unpack_bits {name}", size, ours, unpacked)
    ours = partial(symtile.pack_bits, bits=bits)
    yield case(f"pack_bits {name}", rows * columns, ours, partial(pack_bits, bits=bits))
    yield case(
        f"transpose_to_bits {name}",
        rows * columns,
        lambda x, out: symtile.transpose_to_bits(x.reshape(shape), (1, 0), bits, out=out),
        lambda x: pack_bits(x.reshape(shape).T, bits),
    )
    yield case(
        f"pack_packed {name} by 16x8",
        size,
        partial(symtile.pack_packed, shape=shape, bits=bits, inner_tiles=(16, 8)),
        lambda data: pack_bits(unpacked(data).reshape(rows // 16, 16, -1, 8).swapaxes(1, 2), bits),
    )
    yield case(
        f"interleave_packed {name} by 4",
        size,
        partial(symtile.interleave_packed, shape=(4, rows // 4 * columns), factor=4, bits=bits),
        lambda data: pack_bits(unpacked(data).reshape(4, -1).T, bits),
    )


def padded_case(size: int, shape: tuple[int, int]) -> Case:
    """Elements of `size` bytes, of which the last in each row is cut short."""
    rows, columns = shape
    valid = columns * size - size // 2

    def theirs(data: np.ndarray) -> np.ndarray:
        lines = np.pad(data.reshape(rows, -1)[:, :valid], [(0, 0), (0, size // 2)])
        return np.ascontiguousarray(lines.view(f"V{size}").T).view(np.uint8)

    ours = partial(symtile.transpose_padded, shape=shape, bits=8 * size, n_bytes_a=valid)
    return Case("Padded transposes", _name(8 * size, shape), rows * columns * size, ours, theirs)


def all_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield transpose_case(4, (4096, 11008))
    yield transpose_case(4, (32, 1024, 2048), (0, 2, 1))
    yield transpose_case(2, (8192, 14336))
    yield transpose_case(1, (8192, 16384))
    for bits in (4, 2, 1):
        rows, columns = (int(n) | 1 for n in rng.integers(6000, 12000, 2))
        yield transpose_case(bits, (rows, columns), aligned=True)
        yield transpose_case(bits, (rows, columns))
        yield from other_cases(bits, (rows // 16 * 16, columns // 16 * 8))
    for size in (3, 12, 64):
        rows = int(rng.integers(700, 3000))
        yield padded_case(size, (rows, (40 << 20) // (rows * size)))
    for bits in (4, 2, 1):
        large = partial(transpose_case, bits, kind=", 32 MB and up")
        rows = int(rng.integers(6000, 20000)) | 1
        shape = (rows, int(rng.integers(32 << 23, 48 << 23)) // (bits * rows) | 1)
        yield from (large(shape, aligned=True), large(shape), large((16384, 16384 // bits)))
        short = partial(transpose_case, bits, kind=" with a short side")
        side = int(rng.choice([2, 3, 4, 8, 16, 32]))
        length = 8 * int(rng.integers(4 << 20, 40 << 20) // (bits * side))
        yield from (short((side, length)), short((length, side)))


def width_cases(bits: int, count: int) -> Iterator[Case]:
    """Elements that run on from one byte into the next."""

    def pack(x: np.ndarray) -> np.ndarray:
        words = sum((x[i::8] & 2**bits - 1).astype("<u8") << np.uint64(bits * i) for i in range(8))
        return words.view(np.uint8).reshape(-1, 8)[:, :bits].copy()

    def unpack(data: np.ndarray) -> np.ndarray:
        words = np.pad(data.reshape(-1, bits), [(0, 0), (0, 8 - bits)]).view("<u8")[:, 0]
        fields = [(words >> np.uint64(bits * i)).astype(np.uint8) for i in range(8)]
        return np.stack(fields, axis=-1) & 2**bits - 1

    case, name = partial(Case, "Other sub-byte operations"), _name(bits, (count,))
    yield case(f"pack_bits {name}", count, partial(symtile.pack_bits, bits=bits), pack)
    ours = partial(symtile.unpack_bits, shape=(count,), bits=bits, dtype=np.uint8)
    yield case(f"unpack_bits {name}", count * bits // 8, ours, unpack)


def measure(case: Case) -> Row:
    data = arrays.random_array((case.size,), np.uint8)
    start = time.perf_counter()
    wanted = case.theirs(data)
    numpy_seconds = time.perf_counter() - start  # It is far too slow to need a second turn.
    out = np.empty_like(case.ours(data, out=None))
    ours = partial(case.ours, data, out=out)
    best_time(ours, budget=0.02)  # Long enough for the kernels to be compiled.
    out.fill(255)
    if not np.array_equal(ours().reshape(-1), wanted.reshape(-1)):
        raise AssertionError(f"wrong result for {case.name}")
    # Where the two sides differ in size, the copy moves as many bytes in all.
    half = np.ones((data.nbytes + out.nbytes) // 2, np.uint8)
    seconds, times = race(
        ours, {COPY: arrays.threaded_copy(np.empty_like(half), half)}, budget=0.09
    )
    return Row(
        case.group,
        case.name,
        seconds,
        times | {"numpy": numpy_seconds},
        TARGETS,
        peak_bytes=peak_memory(ours),
        peak_limit=arrays.LAYOUT_MEMORY,
        moved_bytes=data.nbytes + out.nbytes,
    )


def run(seed: int, quick: bool) -> list[Row]:
    rng = np.random.default_rng(seed)
    cases = list(all_cases(rng))
    cases += [
        case for bits in (3, 6) for case in width_cases(bits, 8 * int(rng.integers(4e6, 6e6)))
    ]
    return [measure(case) for case in cases[:: 6 if quick else 1]]


if __name__ == "__main__":
    main(run)
