"""`ReadSet`, against plain Python."""

import itertools
import math

import pytest

from symtile.affine import Effort, ReadSet
from symtile.affine.solver import reads
from tests.affine.oracle import RandomMap, seeded


@pytest.fixture(params=["listing", "solving"])
def method(request, monkeypatch):
    """Small sets are listed unless they are made to count as large."""
    if request.param == "solving":
        monkeypatch.setattr(reads, "FEW_POINTS", 0)
        monkeypatch.setattr(ReadSet, "_beginning_with", None)
        monkeypatch.setattr(reads, "MAX_ENUMERATION", 0)
    return request.param


def shortest_progression(values):
    lowest = min(values)
    return range(lowest, max(values) + 1, math.gcd(*[x - lowest for x in values]) or 1)


def test_count_hull_contains_and_missing(method):
    holes = 0
    for rng in seeded(80):
        case = RandomMap(rng, longest=5)
        read, expected = ReadSet.of(case.map), set(case.table.values())
        assert read.count(Effort()) == len(expected), case.text
        hull = list(map(shortest_progression, zip(*expected, strict=True)))
        assert read.hull(Effort()) == (hull if expected else None), case.text
        if not expected or math.prod(map(len, hull)) > 200:
            continue
        around = [[axis.start - 1, *axis, axis[-1] + 1] for axis in hull]
        assert set(filter(read.contains, itertools.product(*around))) == expected, case.text
        if method == "listing":
            unread = [x for x in itertools.product(*hull) if x not in expected]
            assert read.missing(hull, Effort()) == min(unread, default=None), case.text
            holes += bool(unread)
    assert holes > 5 or method == "solving"
