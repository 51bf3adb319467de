"""The elements that a picture marks as read, against brute force."""

import itertools
import random

import pytest

from symtile.render import read_set
from tests.tiling.oracle import Oracle
from tests.tiling.random_maps import MASKED, random_chain


@pytest.mark.parametrize("most_listed", [0, 1 << 22])
def test_listing_and_solving_find_exactly_what_is_read(most_listed, monkeypatch):
    monkeypatch.setattr(read_set, "MAX_ENUMERATION", most_listed)
    for seed in range(30):
        m, shape = random_chain(random.Random(seed), MASKED)
        if not m.is_known_empty:
            oracle = Oracle(str(m), shape)
            expected = set(map(tuple, oracle.reads[oracle.inside].tolist()))
            around = itertools.product(*[range(e.lower - 1, e.upper + 2) for e in m.results])
            assert set(filter(read_set.ReadSet(m).holds, around)) == expected, m
