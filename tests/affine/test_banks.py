"""Bank conflicts against a count of the words that each bank must deliver."""

import collections
import random

import pytest

from symtile import ArgumentError, IndexingMap, UndecidedError

BYTES = {"s8": 1, "f16": 2, "f32": 4, "f64": 8}


def words_of(m, point, size, vector):
    start = m.evaluate(point)[0] * size
    return {byte // 4 for byte in range(start, start + size * vector)}


def most_ways(m, size, vector):
    threads = min(32, 128 // (size * vector))
    banks = collections.defaultdict(set)
    for thread in range(m.dims[0].lower, m.dims[0].upper + 1):
        for step in range(m.dims[1].extent):
            if m.contains((thread, step)):
                for word in words_of(m, (thread, step), size, vector):
                    banks[thread // threads, step, word % 32].add(word)
    return max(map(len, banks.values()), default=0)


def test_random_accesses():
    rng = random.Random(0)
    for _ in range(150):
        dtype = rng.choice(list(BYTES))
        vector = rng.choice([n for n in (1, 1, 2, 4, 8) if n * BYTES[dtype] <= 16])
        a, b, c = (rng.choice([1, 2, 3, 4, 8, 16, 32, 33]) for _ in range(3))
        offset = rng.choice(
            [
                f"t * {a} + k * {b}",
                f"t % {a} * {b} + t // {a} * {c} + k",
                f"t * {a} + (k ^ t % {b})",
            ]
        )
        mask = rng.choice(["", "", f", (t + k) mod {b} in [0, 1]", ", t + k in [0, 20]"])
        domain = f"t in [{rng.choice([0, 0, 7])}, {rng.choice([19, 31, 150])}], k in [0, 5]{mask}"
        m = IndexingMap.parse(f"(t, k) -> (({offset}) * {vector}), domain: {domain}")
        found = m.bank_conflicts(dtype, vector=vector)
        assert found.ways == most_ways(m, BYTES[dtype], vector) == len(found.witness), m
        firsts = {min(words_of(m, point.dims, BYTES[dtype], vector)) for point in found.witness}
        assert len(firsts) == found.ways and {word % 32 for word in firsts} <= {found.bank}
        assert all(m.contains(*point) for point in found.witness)
        assert len({(t // 32, k) for (t, k), _, _ in found.witness}) <= 1


def test_a_column_conflicts_until_it_is_padded_or_swizzled():
    tile = IndexingMap.identity((32, 32))
    assert tile.bank_conflicts(shape=(32, 32)).ways == 32
    assert not tile.bank_conflicts(shape=(32, 32), axis=1)
    assert not tile.bank_conflicts(shape=(32, 33))
    swizzle = IndexingMap.from_function(lambda r, c: r * 32 + (c ^ r), (32, 32))
    assert [swizzle.bank_conflicts(axis=axis).ways for axis in (0, 1)] == [1, 1]


def test_a_huge_map_is_decided_by_one_period():
    assert IndexingMap.from_cute(f"({2**40},{2**30}):(6,7)").bank_conflicts().ways == 2
    with pytest.raises(UndecidedError):
        IndexingMap.parse("(t, k) -> (t * k)", (2**20, 2**20)).bank_conflicts()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("(t) -> (t * 2)", {"vector": 4}, r"\(1\) reads at the offset 2"),
        ("(t) -> (5 - t)", {}, "offset -1"),
        ("(t) -> (t)", {"vector": 8}, "cannot read 256 bits"),
        ("(t) -> (t, t)", {}, "not one offset"),
        ("(t) -> (t, t)", {"shape": (32, 8)}, "outside the shape"),
        ("(t) -> (t)", {"axis": 1}, "axis 1"),
    ],
)
def test_bad_accesses(text, options, message):
    with pytest.raises(ArgumentError, match=message):
        IndexingMap.parse(text, [32]).bank_conflicts(**options)
