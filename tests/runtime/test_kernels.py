"""Generated kernels against the bit-by-bit oracle, beside protected pages."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from symtile.jit import NativeJob, address, compiler
from symtile.runtime import Cast, Conversion, Copy, Fill, Loop, Schedule
from symtile.runtime.copy.candidates import Candidates
from symtile.runtime.copy.launch import plan_launch
from symtile.runtime.copy.micro.base import ElementForm, MicroKernel
from symtile.runtime.copy.select import choose_view
from symtile.runtime.steps import normalize, widen_elements
from tests.runtime import support
from tests.runtime.support import (
    AARCH64,
    AVX2,
    AVX512,
    HOST,
    SSE2,
    check,
    launch_of,
    tiny_machine,
    transposition,
)

NARROW, WIDEN, EF57 = Conversion.NARROW, Conversion.WIDEN, Conversion.EF57


def ef57(rows, columns, pair_first):
    loops = (Loop(columns, 64, rows * 32), Loop(rows, columns * 64, 32))
    if pair_first:
        step = Copy(loops, 64, 0, 0, EF57, pair_stride=rows * columns * 32)
    else:
        step = Copy(
            tuple(Loop(x.extent, x.source_stride, 2 * x.target_stride) for x in loops),
            64,
            0,
            0,
            EF57,
        )
    return step, rows * columns * 8, rows * columns * 8


# Each case names the micro-kernel that it is there to reach, with 32-byte vectors.
CASES = {
    "float32": (transposition(32, (1104, 37), (1, 0)), "shuffle 16x4"),
    "bytes": (transposition(8, (1201, 53), (1, 0)), "shuffle 64x16"),
    "wide bytes": (transposition(8, (1201, 283), (1, 0)), "buffered shuffle 32x4"),
    "whole lines": (transposition(4, (1536, 1536), (1, 0)), "buffered shuffle 64x8"),
    "odd float64": (transposition(64, (301, 29), (1, 0)), "shuffle 8x4"),
    "short axes": (transposition(32, (6, 5, 7, 3, 5, 6), (5, 4, 3, 2, 1, 0)), "shuffle 16x4"),
    "rows a page apart": (transposition(16, (70, 2048), (1, 0)), "buffered shuffle 16x4"),
    "channels first": (transposition(8, (3, 700, 3), (0, 2, 1)), "shuffle 64x3"),
    "channels last": (transposition(16, (2, 5, 333), (0, 2, 1)), "shuffle 160x1"),
    "small matrices": (transposition(32, (301, 3, 4), (0, 2, 1)), "shuffle 48x1"),
    "cells": (transposition(16, (21, 2, 19, 16), (2, 0, 3, 1)), "shuffle 64x1"),
    "small cells": (transposition(8, (2, 300, 250, 4), (2, 1, 3, 0)), "shuffle 64x4"),
    "three bytes": (transposition(24, (403, 51), (1, 0)), "shuffle 8x4"),
    "runs of 16 bytes": (transposition(32, (90, 21, 4), (1, 0, 2)), "shuffle 4x4"),
    "runs of 12 bytes": (transposition(32, (90, 21, 3), (1, 0, 2)), "move 4x4"),
    "nine rows": (transposition(16, (9, 8000), (1, 0)), "shuffle 288x1"),
    "narrow matrices": (transposition(8, (250, 37, 15), (0, 2, 1)), "shuffle 16x15"),
    "runs of 200 bytes": (transposition(8, (17, 9, 200), (1, 0, 2)), "move 1x1"),
    "huge elements": (transposition(80_008, (3, 2), (1, 0)), "shuffle 64x1"),
    "runs a page apart": (transposition(16, (2048, 70), (1, 0)), "buffered shuffle 16x4"),
    "nibbles": (transposition(4, (1400, 130), (1, 0)), "buffered shuffle 64x8"),
    "odd bits": (transposition(1, (3501, 531), (1, 0)), "buffered shuffle 256x16"),
    "odd crumbs": (transposition(2, (3, 777, 81), (0, 2, 1)), "buffered shuffle 128x8"),
    "interleaved nibbles": (transposition(4, (2, 1001), (1, 0)), "shuffle 128x1"),
    "zipped crumbs": (transposition(2, (3, 8, 1004), (0, 2, 1)), "bit-field shuffle 256x1"),
    "unzipped nibbles": (transposition(4, (1002, 6), (1, 0)), "bit-field shuffle 64x6"),
    "bit planes": (transposition(1, (2008, 8), (1, 0)), "bit-field shuffle 64x8"),
    "narrowing": (transposition(4, (333, 70), (1, 0), NARROW), "buffered shuffle 64x4"),
    "widening": (transposition(1, (5003,), (0,), WIDEN), "shuffle 64x1"),
    "few packed": (transposition(2, (5, 7), (1, 0)), "move 4x4"),
    "ef57": (ef57(70, 33, pair_first=False), "shuffle 8x4"),
    "ef57 in planes": (ef57(70, 33, pair_first=True), "shuffle 16x4"),
    "reversed": ((Copy((Loop(999, -16, 16),), 16, 998 * 16), 1998, 1998), "shuffle 32x1"),
    "strided": ((Copy((Loop(999, 24, 8),), 8), 2995, 999), "shuffle 64x1"),
    "broadcast": ((Copy((Loop(99, 32, 640), Loop(20, 0, 32)), 32), 396, 7920), "shuffle 8x4"),
    "fill": ((Fill((Loop(7, 0, 8000), Loop(301, 0, 24)), 24, b"abc"), 1, 6903), "shuffle 8x1"),
}


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_copy_gets_its_micro_kernel(name):
    (step, _, _), micro = CASES[name]
    assert f"kernel: {micro}," in str(Schedule([step], machine=tiny_machine(AVX2)))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("cpu", "cache"), [(None, 1 << 30), (AVX2, 1), (SSE2, 1)], ids=["host", "avx2", "sse2"]
)
def test_kernels_at_every_alignment(name, cpu, cache):
    if cpu and not support.runs_here(cpu):
        pytest.skip(f"this processor cannot run {cpu.name}")
    (step, source_size, target_size), _ = CASES[name]
    rng = np.random.default_rng(0)
    machine = tiny_machine(cpu, cache)
    for misalignment in (0, 16, 8, 1):
        slack = 64 + (-target_size - misalignment) % 64
        check(step, source_size, target_size, rng, slack=slack, machine=machine)
    check(step, source_size, target_size, rng, machine=machine)


@pytest.mark.parametrize(
    ("bits", "conversion", "shape", "micro"),
    [
        (8, None, (4480, 251), "line shuffle 192x64"),
        (16, None, (2501, 90), "line shuffle 96x32"),
        (32, Cast("f32", "bf16"), (2500, 60), "line shuffle 96x32"),
        (16, Cast("bf16", "f32"), (1312, 700), "line shuffle 48x16"),
        (4, None, (4352, 251), "line shuffle 384x128"),
        (4, None, (2202, 256), "line shuffle 384x128"),
        (2, None, (2051, 461), "line shuffle 512x256"),
        (1, None, (4099, 512), "line shuffle 512x512"),
        (64, None, (777, 23), "line shuffle 24x8"),
        (8, None, (300, 7, 9), "shuffle 63x1"),
    ],
)
def test_kernels_of_64_byte_vectors(bits, conversion, shape, micro):
    perm = (1, 0) if len(shape) == 2 else (0, 2, 1)
    step, source_size, target_size = transposition(bits, shape, perm, conversion)
    rng, machine = np.random.default_rng(0), tiny_machine(AVX512)
    assert f"kernel: {micro}," in str(Schedule([step], machine=machine))
    if not support.runs_here(AVX512):
        pytest.skip("this processor cannot run AVX-512")
    for slack in (0, 64, 48, 63):
        check(step, source_size, target_size, rng, slack=slack, machine=machine)


@pytest.mark.parametrize("name", CASES)
def test_numpy_agrees(name):
    check(*CASES[name][0], np.random.default_rng(0), engine="numpy", machine=tiny_machine())


@pytest.mark.parametrize("seed", range(60))
def test_random_steps_on_kernels(seed):
    support.check_random(seed)


def test_random_steps_on_numpy():
    for seed in range(1000, 1200):
        support.check_random(seed, engine="numpy")


@pytest.mark.parametrize(("bits", "conversion"), [(8, None), (24, None), (4, None), (2, NARROW)])
def test_padding_is_stored_with_the_copy(bits, conversion):
    read, written = support.widths(Copy((), bits, conversion=conversion))
    copy = Copy(
        (Loop(640, read, 4 * written), Loop(3, 640 * read, written)), bits, 0, 0, conversion
    )
    fill = Fill(
        (Loop(640, 0, 4 * written),), written, b"\xfb\x02\x03"[: -(-written // 8)], 3 * written
    )
    schedule = check([copy, fill], 240 * read, 320 * written, np.random.default_rng(0))
    assert str(schedule).count("kernel: shuffle") == str(schedule).count("kernel") == 1


@pytest.mark.parametrize(("bits", "conversion"), [(1, None), (4, None), (2, NARROW)])
def test_long_runs_are_padded_in_the_buffer(bits, conversion):
    read, _ = support.widths(Copy((), bits, conversion=conversion))
    run, pitch = 304 * bits, 536 * read
    copy = Copy((Loop(531, read, run), Loop(301, pitch, bits)), bits, conversion=conversion)
    fill = Fill((Loop(531, 0, run), Loop(3, 0, bits)), bits, b"\0", 301 * bits)
    schedule = check([copy, fill], 301 * pitch // 8, 531 * run // 8, np.random.default_rng(0))
    assert str(schedule).count("kernel: buffered") == str(schedule).count("kernel") == 1


@pytest.mark.parametrize("seed", range(12))
def test_random_matrices_of_many_blocks(seed):
    support.check_random_matrix(seed)


@pytest.mark.parametrize("seed", range(6))
def test_random_matrices_of_long_packed_runs(seed):
    support.check_random_matrix(seed, bits=4 if seed else 2)


@pytest.mark.parametrize("cpu", [None, SSE2], ids=["host", "sse2"])
@pytest.mark.parametrize("pair", [("f16", "f32"), ("f32", "f16"), ("bf16", "f16")], ids=str)
def test_float16_is_exact_to_the_payload_of_a_nan(cpu, pair):
    if cpu and not support.runs_here(cpu):
        pytest.skip(f"this processor cannot run {cpu.name}")
    cast, source = Cast(*pair), np.arange(1 << 16, dtype=np.uint16)
    if cast.source_bits == 32:
        lows = np.array([0, 1, 0x1000, 0x1001, 0x3000], np.uint32)
        source = (source.astype(np.uint32)[:, None] << 16 | lows).ravel()
    step, _, size = transposition(cast.source_bits, source.shape, (0,), cast)
    source, target = source.view(np.uint8), np.zeros(size, np.uint8)
    Schedule([step], engine="native", machine=tiny_machine(cpu)).run(source, target)
    assert np.array_equal(target, support.expected(step, source, target))


def test_ef57_of_special_values():
    specials = [
        np.inf,
        -np.inf,
        np.nan,
        1e300,
        -1e300,
        0.0,
        -0.0,
        5e-324,
        1e-40,
        3.4028235677973366e38,
    ]
    source = np.resize(np.array([*specials, np.pi]), 77)
    step, target = Copy((Loop(77, 64, 64),), 64, conversion=EF57), np.zeros(77 * 8, np.uint8)
    Schedule([step], engine="native").run(source, target)
    assert np.array_equal(target, support.expected(step, source.view(np.uint8), target))
    assert target.view(np.uint32)[1:10:2].tolist() == [0] * 5


@pytest.mark.parametrize(
    ("cpu", "names", "shuffle", "stream"),
    [
        (AARCH64, ["float32", "bytes", "channels first", "odd crumbs", "ef57"], "zip1", "stnp"),
        (AVX512, ["float32", "channels last"], "zmm", "vmovnt"),
    ],
    ids=["aarch64", "avx512"],
)
def test_kernels_compile_for_other_processors(cpu, names, shuffle, stream):
    launches = [launch_of(CASES[name][0][0], tiny_machine(cpu)) for name in names]
    listings = [compiler.assembly(launch.kernel, cpu) for launch in launches]
    assert shuffle in listings[0]
    assert all(stream in listing for listing in listings)


def test_16_byte_elements_stay_in_vector_registers():
    launch = launch_of(transposition(128, (500, 99), (1, 0))[0], tiny_machine(AVX2))
    listing = compiler.assembly(launch.kernel, AVX2)
    assert launch.kernel.stream_width == 32
    assert "vpinsr" not in listing


def test_no_kernel_mixes_sse4a_with_avx():
    step = widen_elements(normalize(transposition(8, (10240, 15, 4), (0, 2, 1))[0]))
    for view in Candidates(ElementForm(8, 8), list(reversed(step.loops)), HOST):
        if view.micro.vectors <= 4:
            listing = compiler.assembly(plan_launch(step, view, 1).kernel, HOST.cpu)
            assert "\tinsertq" not in listing
            assert "\textrq" not in listing


@dataclass(frozen=True)
class Square(MicroKernel):
    """A micro-kernel from outside: 2 by 2 elements of 8 bytes."""

    rows = columns = 2

    def emit(self, place):
        top, bottom = (place.source(row).load_bytes(16).view(64) for row in range(2))
        for column in range(2):
            place.target(column).store(top.shuffle(bottom, [column, column + 2]))


@pytest.mark.parametrize("cache", [1, 1 << 30])
def test_a_new_micro_kernel_needs_only_its_shape_and_its_code(cache):
    x, y = np.arange(301 * 77).reshape(301, 77), np.zeros((77, 301), np.int64)
    step = normalize(transposition(64, x.shape, (1, 0))[0])
    view = replace(choose_view(step, tiny_machine(cache=cache)), micro=Square(ElementForm(64, 64)))
    launch = plan_launch(step, view, threads=2)
    assert launch.kernel.streaming == (cache == 1)
    kernel = compiler.kernel_for(launch.kernel)
    job = NativeJob(kernel, launch.parameters, launch.threads, launch.scratch_bytes, is_brief=False)
    job.run(address(x), address(y))
    assert np.array_equal(y, x.T)


def test_positions_past_32_bits():
    far = 1 << 32
    source, target = (np.zeros(far + 4096, np.uint8) for _ in range(2))  # Never touched in full.
    values = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    source[far:] = values.ravel()
    loops = (Loop(2, 8 * far, 8 * far), Loop(64, 8, 512), Loop(64, 512, 8))
    Schedule([Copy(loops, 8)], engine="native").run(source, target)
    assert np.array_equal(target[far:], values.T.ravel())


def test_scratch_memory_stays_under_a_megabyte():
    for seed in range(400):
        rng = np.random.default_rng(seed)
        bits, conversion = support.KINDS[seed % len(support.KINDS)]
        step = support.random_step(rng, bits, conversion, most_bytes=1 << 30)[0]
        assert launch_of(step, HOST).scratch_bytes < 1 << 20, step
