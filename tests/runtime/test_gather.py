"""Gathers, on both engines, against the map evaluated point by point."""

import itertools
import math

import numpy as np
import pytest

from symtile.affine import IndexingMap
from symtile.errors import ArgumentError
from symtile.runtime import Gather, Loop, Schedule
from tests.runtime.support import fenced, read_fields, tiny_machine, write_fields

ENGINES = ["native", "numpy"]
MAPS = [
    ("(i) -> ((i * 7) mod 101), domain: i in [0, 9000]", (9001,), ()),
    (
        "(i, j) -> ((i - 50) floordiv 7 + 8 + (j - i) mod 5), domain: i in [0, 99], j in [0, 60]",
        (100, 61),
        (),
    ),
    (
        "(i, j) -> (min(i * j, 100) + max(-i, -3) + 3), "
        "domain: i in [2, 20], j in [0, 30], (i + j) mod 3 in [0, 1]",
        (25, 31),
        (),
    ),
    ("(i)[s] -> ((i + s) ceildiv 2), domain: i in [0, 40], s in [0, 2]", (41, 3), ()),
    ("(i){r} -> ((i + r) mod 13), domain: i in [0, 40], r in [-9, 9]", (41,), (-7,)),
    ("(i){r} -> ((i + r) mod 13), domain: i in [0, 40], r in [-9, 9]", (41,), (10**30,)),
    ("(i) -> ((i * 10000000000000000000007) mod 103), domain: i in [0, 200]", (201,), ()),
    ("(i, j) -> (i - j), domain: i in [0, 69], j in [0, 69], i - j in [0, 99]", (70, 70), ()),
    ("(i) -> ((i * 9 - 27) mod 11 + (i - 3) floordiv 7), domain: i in [3, 90]", (95,), ()),
    (
        "(i, j, k) -> ((i * 5 + j) floordiv 3 + (500 - k * 13) mod 37), "
        "domain: i in [0, 9], j in [0, 4], k in [0, 6]",
        (10, 5, 7),
        (),
    ),
    ("() -> (5)", (), ()),
    ("(i) -> (i), domain: i in [10, 0]", (4,), ()),
]


def gather(m, shape, bits, fill):
    strides = [bits * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    loops = tuple(Loop(extent, 0, stride) for extent, stride in zip(shape, strides, strict=True))
    return Gather(loops, bits, m, (bits,), fill)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("text", "shape", "runtime", "bits"),
    [(*case, 32) for case in MAPS] + [(*MAPS[2], bits) for bits in (1, 3, 4, 8, 24, 640)],
)
def test_gather(text, shape, runtime, bits, engine):
    m, rng = IndexingMap.parse(text), np.random.default_rng(0)
    source, _ = fenced(13 * bits, True, rng)
    target, _ = fenced(-(-math.prod(shape) * bits // 8), True, rng)
    fill, wanted, rank = rng.bytes(-(-bits // 8)), target.copy(), len(m.dims)
    points = [(p[:rank], p[rank:], runtime) for p in itertools.product(*map(range, shape))]
    inside = np.array([m.contains(*point) for point in points])
    reads = [m.evaluate(*point)[0] if ok else 0 for point, ok in zip(points, inside, strict=True)]
    values = read_fields(source, np.array(reads) * bits, bits)
    values[~inside] = np.frombuffer(fill, np.uint8)
    write_fields(wanted, np.arange(len(points)) * bits, bits, values)
    steps = [gather(m, shape, bits, fill)]
    Schedule(steps, threads=3, engine=engine, machine=tiny_machine()).run(source, target, runtime)
    assert np.array_equal(target, wanted)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("result", "size"), [("i mod 9", 8), ("i mod 8 - 1", 8), ("i mod 2", 0)])
@pytest.mark.parametrize("at_end", [False, True])
def test_a_read_outside_the_source_is_refused(result, size, at_end, engine):
    m = IndexingMap.parse(f"(i) -> ({result}), domain: i in [0, 19]")
    source, _ = fenced(8, at_end, np.random.default_rng(0))
    with pytest.raises(ArgumentError, match="reads outside the source"):
        Schedule([gather(m, (20,), 8, b"\0")], engine=engine).run(
            source[:size], np.zeros(20, np.uint8)
        )


def test_a_large_gather_is_right_before_and_after_it_is_compiled():
    size = 1 << 18
    m = IndexingMap.parse(f"(i) -> ((i * 7) mod 101), domain: i in [0, {size - 1}]")
    source, schedule = np.arange(101, dtype=np.uint8), Schedule([gather(m, (size,), 8, b"\0")])
    for _ in range(3):
        target = np.zeros(size, np.uint8)
        schedule.run(source, target)
        assert np.array_equal(target, np.arange(size) * 7 % 101)
    assert "kernel: compiled gather" in str(schedule)


def test_objects_are_gathered_by_reference():
    m = IndexingMap.parse("(i) -> ((i * 2) mod 3), domain: i in [0, 2]")
    source, target = np.array([[0], "b", 2.5], object), np.empty(4, object)
    Schedule([gather(m, (4,), 64, "pad")]).run(source, target)
    assert target.tolist() == [[0], 2.5, "b", "pad"]
    assert target[0] is source[0]
