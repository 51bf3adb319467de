"""Random steps, an oracle that moves single bits, and buffers between protected pages."""

import ctypes
import math
import mmap

import numpy as np

from symtile.dtypes import dtype_of
from symtile.jit import Cpu, Machine
from symtile.runtime import Cast, Conversion, Copy, Fill, Loop, Schedule
from symtile.runtime.copy.launch import plan_launch
from symtile.runtime.copy.select import choose_view
from symtile.runtime.steps import normalize, widen_elements

X86 = "x86_64-unknown-linux-gnu"
SSE2 = Cpu(X86, "x86-64", "+sse2")
AVX2 = Cpu(X86, "haswell", "+avx2,+f16c")
AVX512 = Cpu(X86, "icelake-server", "+avx2,+f16c,+avx512f,+avx512bw,+avx512vl,+avx512vbmi")
AARCH64 = Cpu("aarch64-unknown-linux-gnu", "generic", "+neon")
HOST = Machine()

_libc = ctypes.CDLL(None, use_errno=True)


def fenced(size, at_end, rng):
    """Random bytes that touch a protected page at one end, and the readable pages round them."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for start in (0, page + inner):
        assert _libc.mprotect(ctypes.c_void_p(pages.ctypes.data + start), page, 0) == 0
    readable = pages[page:-page]
    readable[:] = np.frombuffer(rng.bytes(inner), np.uint8)
    return (readable[inner - size :] if at_end else readable[:size]), readable


def tiny_machine(cpu=None, cache=1):
    """Small arrays take the paths of large ones on it: blocks, streaming stores and threads."""
    caches = (HOST.cache_bytes(1), HOST.cache_bytes(2), cache)
    return Machine(cpu, caches, cpu_count=8, thread_bytes=16, waking_bytes=256)


def random_machine(rng, cpu=None):
    """A tiny machine with `cpu`, or else mostly with the host's processor."""
    drawn = [SSE2, AVX2, None][rng.choice(3, p=[0.15, 0.25, 0.6])]
    cpu = cpu or (drawn if drawn and runs_here(drawn) else None)
    return tiny_machine(cpu, cache=1 if rng.random() < 0.6 else 1 << 30)


def positions(extents, strides, offset):
    grids = np.ix_(*map(np.arange, extents))
    total = sum((grid * stride for grid, stride in zip(grids, strides, strict=True)), offset)
    return np.broadcast_to(total, extents).ravel()


def widths(step):
    """The bits of an element in the source and in the target."""
    conversion = getattr(step, "conversion", None)
    if isinstance(conversion, Cast):
        return step.bits, 8 * dtype_of(conversion.target).itemsize
    return {
        Conversion.NARROW: (8, step.bits),
        Conversion.WIDEN: (step.bits, 8),
        Conversion.EF57: (64, 32),
        None: (step.bits, step.bits),
    }[conversion]


def read_fields(data, places, bits):
    if bits >= 8:
        return data[places[:, None] // 8 + np.arange(bits // 8)]
    flags = (data[(places + bit) // 8] >> (places + bit) % 8 & 1 for bit in range(bits))
    return sum(flag << bit for bit, flag in enumerate(flags)).astype(np.uint8)[:, None]


def write_fields(data, places, bits, values):
    if bits >= 8:
        data[places[:, None] // 8 + np.arange(bits // 8)] = values
        return
    flags = np.unpackbits(data, bitorder="little")
    for bit in range(bits):
        flags[places + bit] = values[:, 0] >> bit & 1
    data[:] = np.packbits(flags, bitorder="little")


def expected(step, source, target):
    """What `target` should hold after a copy or a fill."""
    result, extents = target.copy(), [loop.extent for loop in step.loops]
    read_bits, written_bits = widths(step)
    places = positions(extents, [loop.target_stride for loop in step.loops], step.target_offset)
    if isinstance(step, Fill):
        values = np.frombuffer(step.value, np.uint8)[None]
    else:
        strides = [loop.source_stride for loop in step.loops]
        values = read_fields(source, positions(extents, strides, step.source_offset), read_bits)
    if getattr(step, "conversion", None) is Conversion.EF57:
        with np.errstate(all="ignore"):
            wide = values.view(np.float64)
            high = wide.astype(np.float32)
            low = (wide - high).astype(np.float32)
        low[~np.isfinite(high)] = 0
        write_fields(result, places + step.pair_stride, 32, low.view(np.uint8))
        values = high.view(np.uint8)
    if isinstance(getattr(step, "conversion", None), Cast):
        values = cast(values, step.bits, step.conversion).view(np.uint8)
    write_fields(result, places, written_bits, values)
    return result


@np.errstate(all="ignore")
def cast(values, bits, conversion):
    if bits >= 8:
        numbers = values.view(dtype_of(conversion.source)).astype(np.float32)
    else:
        numbers = values.astype(int)
        numbers[numbers >= 2 ** (bits - conversion.source.startswith("s"))] -= 2**bits
    return numbers.astype(dtype_of(conversion.target))


def random_layout(rng, extents, bits, *, source):
    """Strides, an offset and a size in bytes: a random order of axes, at times with gaps."""
    plain = rng.random() < 0.6
    strides, stride = [0] * len(extents), bits
    for axis in rng.permutation(len(extents)):
        if not plain and rng.random() < 0.25:
            gap = rng.choice(
                [stride, 2 * stride, math.gcd(bits, 8) * rng.integers(1, 9), -stride % 8]
            )
            stride += int(gap)
        strides[axis], stride = stride, stride * extents[axis]
        if not plain and rng.random() < 0.2:
            strides[axis] *= -1
        if not plain and source and rng.random() < 0.08:
            strides[axis] = 0
    moves = [(extent - 1) * stride for extent, stride in zip(extents, strides, strict=True)]
    start = 0 if plain or bits >= 8 else int(rng.integers(8)) * bits % 8
    offset = start - sum(move for move in moves if move < 0)
    return strides, offset, -(-(start + sum(map(abs, moves)) + bits) // 8)


def random_extents(rng, most):
    pools = ([2, 3, 4], range(1, 21), [8, 16, 32, 64, 128, 256], range(20, 300), range(300, 5000))
    rank = rng.choice(7, p=[0.02, 0.08, 0.35, 0.25, 0.15, 0.08, 0.07])
    extents = [int(rng.choice(pools[rng.integers(len(pools))])) for _ in range(rank)]
    while math.prod(extents) > most:
        extents[int(np.argmax(extents))] //= 2
    return extents


def random_step(rng, bits, conversion=None, fill=False, most_bytes=100_000):
    """A step, and the bytes of its source and of its target."""
    read_bits, written_bits = widths(Copy((), bits, conversion=conversion))
    extents = random_extents(rng, min(8 * most_bytes // bits, 3 * most_bytes))
    pair = [2] if conversion is Conversion.EF57 else []
    reads, source_offset, source_size = random_layout(rng, extents, read_bits, source=True)
    writes, target_offset, target_size = random_layout(
        rng, extents + pair, written_bits, source=False
    )
    loops = tuple(map(Loop, extents, reads, writes))
    if fill:
        return Fill(loops, bits, rng.bytes(-(-bits // 8)), target_offset), 1, target_size
    pair_stride = writes[-1] if pair else 32
    step = Copy(loops, bits, source_offset, target_offset, conversion, pair_stride)
    return step, source_size, target_size


def transposition(bits, shape, perm, conversion=None):
    """The copy between two dense buffers, and their sizes."""
    read_bits, written_bits = widths(Copy((), bits, conversion=conversion))
    extents = [shape[axis] for axis in perm]
    reads = [read_bits * math.prod(shape[axis + 1 :]) for axis in perm]
    writes = [written_bits * math.prod(extents[i + 1 :]) for i in range(len(perm))]
    step = Copy(tuple(map(Loop, extents, reads, writes)), bits, conversion=conversion)
    return step, *(-(-width * math.prod(shape) // 8) for width in (read_bits, written_bits))


def random_padded(rng, bits, conversion=None):
    """A copy with short runs, the fill that completes them, and the sizes of the buffers."""
    read_bits, written_bits = widths(Copy((), bits, conversion=conversion))
    kept, added, count = (int(rng.integers(1, limit)) for limit in (9, 6, 2000))
    reads, source_offset, source_size = random_layout(rng, [count, kept], read_bits, source=True)
    run = (kept + added) * written_bits
    loops = (Loop(count, reads[0], run), Loop(kept, reads[1], written_bits))
    gaps = (Loop(count, 0, run), Loop(added, 0, written_bits))
    fill = Fill(gaps, written_bits, rng.bytes(-(-written_bits // 8)), kept * written_bits)
    return (
        [Copy(loops, bits, source_offset, 0, conversion), fill],
        source_size,
        -(-count * run // 8),
    )


def launch_of(step, machine):
    step = widen_elements(normalize(step))
    return plan_launch(step, choose_view(step, machine), threads=2)


def check(steps, source_size, target_size, rng, engine="native", slack=0, machine=HOST):
    """Runs steps beside protected pages, and compares every byte near the target.

    With `slack`, the target ends that many bytes before its page does.
    """
    steps = steps if isinstance(steps, list) else [steps]
    source, _ = fenced(source_size, rng.random() < 0.6, rng)
    target, surroundings = fenced(target_size + slack, slack or rng.random() < 0.6, rng)
    target, wanted = target[:target_size], surroundings.copy()
    part = wanted[target.ctypes.data - surroundings.ctypes.data :][:target_size]
    for step in steps:
        part[:] = expected(step, source, part)
    schedule = Schedule(steps, threads=int(rng.integers(1, 5)), engine=engine, machine=machine)
    schedule.run(source, target)
    assert np.array_equal(surroundings, wanted), f"{steps}\n{schedule}"
    if len(steps) > 1:  # The first run of a padded copy still runs the fill by itself too.
        target[:] = ~target
        part[:] = expected(steps[1], source, expected(steps[0], source, target))
        schedule.run(source, target)
        assert np.array_equal(surroundings, wanted), f"{steps}\n{schedule}"
    return schedule


KINDS = [
    *((bits, None) for bits in (1, 2, 4, 8, 8, 16, 24, 32, 32, 40, 64, 96, 128, 512, 520, 1024)),
    *((bits, way) for bits in (1, 2, 4) for way in (Conversion.NARROW, Conversion.WIDEN)),
    *[(64, Conversion.EF57)] * 2,
    *((bits, way) for bits in (3, 6) for way in (None, Conversion.NARROW, Conversion.WIDEN)),
    (5, Conversion.WIDEN),
    (7, Conversion.NARROW),
    *(
        (bits, Cast(source, target))
        for bits, source, target in [
            (32, "f32", "bf16"),
            (32, "f32", "f8e4m3fn"),
            (16, "bf16", "f32"),
            (16, "f16", "bf16"),
            (8, "f8e5m2", "f16"),
            (8, "f8e4m3fnuz", "f32"),
            (4, "s4", "s8"),
            (3, "s3", "s16"),
            (2, "u2", "u32"),
            (1, "s1", "s64"),
        ]
    ),
]


def check_random(seed, engine="native", cpu=None):
    """One random copy, fill or padded copy, on a machine with a tiny or a huge cache."""
    rng = np.random.default_rng(seed)
    bits, conversion = KINDS[rng.integers(len(KINDS))]
    if conversion is not Conversion.EF57 and rng.random() < 0.1:
        case = random_padded(rng, bits, conversion)
    else:
        case = random_step(rng, bits, conversion, fill=conversion is None and rng.random() < 0.1)
    check(*case, rng, engine, machine=random_machine(rng, cpu))


def check_random_matrix(seed, cpu=None, bits=None):
    """A few matrices of many blocks, whose rows and runs may be whole bytes or lines apart.

    With `bits`, they are of packed elements, and take several lines each way.
    """
    rng, is_packed = np.random.default_rng(seed), bits is not None
    kinds = [kind for kind in KINDS if kind[0] <= 64 and kind[1] is not Conversion.EF57]
    bits, conversion = (bits, None) if is_packed else kinds[rng.integers(len(kinds))]
    read_bits, written_bits = widths(Copy((), bits, conversion=conversion))
    most = 2_000_000 // max(1, bits // 8)
    rows = int(2 ** rng.uniform(rng.choice([2, 9]), 14))
    columns = int(np.clip(2 ** rng.uniform(0, 14), 1, most // rows))
    if is_packed:
        rows, columns = (int(rng.integers(n, 2 * n)) // bits for n in (8 * 512, 850))
    count = int(np.clip(rng.integers(-2, 5), 1, max(1, most // (rows * columns))))

    def rounded(size):
        return size + -size % int(rng.choice([1, 1, 8, 512, 512, 4096]))

    pitch, run = rounded(columns * read_bits), rounded(rows * written_bits)
    batch = Loop(count, rows * pitch + 8 * int(rng.integers(3)), rounded(columns * run))
    if rng.random() < 0.3:
        batch = Loop(count, batch.source_stride, batch.target_stride + 8 * int(rng.integers(40)))
    outer = (batch, Loop(columns, read_bits, run))
    steps = [Copy((*outer, Loop(rows, pitch, written_bits)), bits, conversion=conversion)]
    if (spare := run // written_bits - rows) and rng.random() < 0.7:
        gaps, zero = (*outer, Loop(spare, 0, written_bits)), bytes(-(-written_bits // 8))
        steps.append(Fill(gaps, written_bits, zero, rows * written_bits))
    last_row = (count - 1) * batch.source_stride + (rows - 1) * pitch
    sizes = (last_row + columns * read_bits, (count - 1) * batch.target_stride + columns * run)
    machine, slack = random_machine(rng, cpu), int(rng.choice([0, 0, 16, 37]))
    check(steps, *(-(-size // 8) for size in sizes), rng, slack=slack, machine=machine)


def runs_here(cpu):
    return all(HOST.cpu.has(feature[1:]) for feature in cpu.features.split(","))
