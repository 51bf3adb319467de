"""The lint, against painting every block onto an array."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import symtile
from symtile import lint_blocks


def kinds(findings):
    return [finding.kind for finding in findings]


class Element:
    """Stands in for `pl.Element`, so that these tests need no JAX."""

    def __init__(self, block_size, padding=(0, 0)):
        self.block_size, self.padding = block_size, padding


@st.composite
def specs(draw):
    shape = draw(st.lists(st.integers(1, 7), max_size=3))
    grid = draw(st.lists(st.integers(0, 4), max_size=2))
    sizes = st.integers(1, 4)
    padding = st.tuples(st.integers(0, 2), st.integers(0, 2))
    blocks = [draw(st.none() | sizes | st.builds(Element, sizes, padding)) for _ in shape]
    index = st.tuples(*[st.integers(-1, 3)] * len(shape))
    return shape, grid, blocks, {point: draw(index) for point in np.ndindex(*grid)}


def spans(blocks, index):
    for block, i in zip(blocks, index, strict=True):
        if isinstance(block, Element):
            yield range(i - block.padding[0], i - block.padding[0] + block.block_size)
        else:
            yield range(i * (block or 1), (i + 1) * (block or 1))


@given(specs())
def test_findings_and_witnesses_match_a_painted_array(spec):
    shape, grid, blocks, table = spec
    writers = {element: [] for element in np.ndindex(*shape)}
    for point, index in table.items():
        for element in itertools.product(*spans(blocks, index)):
            writers.get(element, []).append(point)
    found = {f.kind: f for f in lint_blocks(shape, grid, blocks, lambda *point: table[point])}

    unwritten = [element for element, points in writers.items() if not points]
    assert ("never written" in found) == bool(unwritten)
    if unwritten:
        assert found["never written"].element == unwritten[0]
        assert f"{len(unwritten)} of {math.prod(shape)} elements" in str(found["never written"])
    twice = [(element, tuple(points[:2])) for element, points in writers.items() if points[1:]]
    assert [f[1:3] for f in found.values() if f.kind == "written twice"] == twice[:1]
    if not any(isinstance(block, Element) for block in blocks):
        inside = {point for points in writers.values() for point in points}
        assert ("out of bounds" in found) == (len(inside) < len(table))
    if finding := found.get("out of bounds"):
        assert finding.element not in writers
        assert finding.element in itertools.product(*spans(blocks, table[finding.points[0]]))


def test_a_partial_last_block_is_sound():
    findings = lint_blocks((10, 3, 20), (3, 3, 3), (4, None, 8), lambda i, b, j: (i, b, j))
    assert (findings, str(findings)) == ([], "no faults")


def test_an_input_may_be_read_twice_or_not_at_all():
    assert lint_blocks((16,), 4, (4,), lambda i: i // 2, output=False) == []
    assert kinds(lint_blocks((16,), 4, (4,), lambda i: i + 1, output=False)) == ["out of bounds"]


def test_a_halo_must_be_declared_as_padding():
    def check(block):
        return kinds(lint_blocks((16,), 4, [block], lambda i: i * 4, output=False))

    assert check(Element(6, (1, 1))) == []
    assert check(Element(8)) == ["out of bounds"]


def test_accumulation_is_allowed_only_if_declared_and_consecutive():
    (finding,) = lint_blocks((16,), (2, 3), (8,), lambda i, k: i)
    assert "pass reduction_axes=(1,)" in str(finding)
    assert lint_blocks((16,), (2, 3), (8,), lambda i, k: i, reduction_axes=[1]) == []
    (finding,) = lint_blocks((16,), (3, 2), (8,), lambda k, i: i, reduction_axes=[0])
    assert finding.points == ((0, 0), (1, 0))
    assert "last in the grid" in str(finding)
    assert "written twice" in kinds(lint_blocks((16,), (2, 3), (8,), None, reduction_axes=[1]))


def test_a_huge_array_with_few_blocks():
    (finding,) = lint_blocks((10**15, 10**15), (2, 2), (1, 1), lambda i, j: (i, j))
    assert finding.element == (0, 2)


def test_prefetched_tables_reach_the_index_map():
    order = np.array([2, 0, 0])
    findings = lint_blocks((6,), 3, (2,), lambda i, table: table[i], prefetch=[order])
    assert [(f.kind, f.element) for f in findings] == [
        ("never written", (2,)),
        ("written twice", (0,)),
    ]


@pytest.mark.parametrize("count", [4, 400])
def test_jax_flavoured_specs(count):
    jax = pytest.importorskip("jax")
    from jax.experimental import pallas as pl

    def check(index_map, block=8):
        spec = pl.BlockSpec((pl.Squeezed(), block), lambda i: (0, index_map(i)))
        return kinds(lint_blocks((1, 8 * count), (count,), spec))

    jnp, faulty = jax.numpy, ["never written", "written twice"]
    assert check(lambda i: jax.lax.rem(i + 1, count), pl.Blocked(8)) == []
    assert check(lambda i: jnp.max(jnp.array([i, 0]))) == []
    assert check(lambda i: i.astype(jnp.int32) * 8, pl.Element(8)) == []
    assert check(lambda i: jnp.minimum(i, count - 2)) == faulty
    assert check(lambda i: jnp.int32(0) if i < 2 else i) == faulty
    assert lint_blocks((4, 4), (), pl.BlockSpec()) == []
    with pytest.raises(symtile.UnsupportedError, match="cannot be checked"):
        check(lambda i: pl.ds(i, 8), pl.BoundedSlice(8))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((8,), (2,), (4, 4), lambda i: i), "does not have the rank"),
        (((8,), (2,), (0,), lambda i: i), "at least 1"),
        (((8,), (2,), 4, lambda i: i), "must be a tuple"),
        (((8,), (2,), (4,), "i"), "must be a function"),
        (((8,), (2,), (4,), lambda i, j: i), r"fails at the grid point \(0\)"),
        (((8,), (2,), (4,), lambda i: 1 // (1 - i)), r"fails at the grid point \(1\)"),
        (((8,), (2,), (4,), lambda i: (i, i)), "returns 2 indices"),
        (((8,), (2,), (4,), lambda i: i / 2), "divide with //"),
        (((8,), (2,), (4,), lambda i: 10**30), r"past 2\^63"),
        (((8,), (10**5, 10**5), (4,), lambda i, j: i), "over 4,194,304 points"),
        (((10**30,), (2,), (4,), lambda i: i), "is past"),
        (((8,), "ab", (4,), lambda i: i), "grid must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(symtile.SymtileError, match=message):
        lint_blocks(*arguments)
