"""Rounded block axes, against the elements that each start needs."""

import itertools
import random

from symtile.affine import dims_of
from symtile.backends.pallas.rounding import round_axis


def test_a_block_is_aligned_and_holds_what_its_span_has_of_the_array():
    rng = random.Random(0)
    i, j = dims_of([7, 3])
    for _ in range(1500):
        start = i * rng.choice((0, 1, 3, 4, 8, -8, 16)) + j * rng.choice((0, 0, 0, 2, 32))
        start += rng.choice((0, 0, -1, -9, 5, 48))
        span, extent = rng.choice((1, 3, 4, 8, 10)), rng.choice((5, 24, 50, 64, 131))
        alignment, by_element = rng.choice((1, 8)), rng.random() < 0.3
        axis = round_axis(start, span, extent, alignment, by_element=by_element)
        assert axis.size == extent or axis.size % alignment == axis.unit % alignment == 0
        for point in itertools.product(range(7), range(3)):
            values = dict(zip((i, j), point, strict=True))
            wanted, first, offset = (e.evaluate(values) for e in (start, axis.start, axis.offset))
            assert 0 <= first < extent
            assert first + axis.size <= extent or (axis.is_blocked and not by_element)
            for n in range(span):
                if 0 <= wanted + n < extent:
                    assert first + offset == wanted and 0 <= offset + n < axis.size
