"""einops patterns against einops, and CuTe layouts and bitwise operators against brute force."""

import itertools
import math
import random

import numpy as np
import pytest

from symtile import ArgumentError, IndexingMap, LimitError, ParseError


def points(shape):
    return itertools.product(*map(range, shape))


def read_and_sum(m, x):
    """out[d] is the sum over s of x[m(d, s)]."""
    out = np.zeros([d.extent for d in m.dims], x.dtype)
    for d in points(out.shape):
        for s in points([v.extent for v in m.ranges]):
            out[d] += x[m.evaluate(d, s)]
    return out


def random_side(rng, names):
    names, groups = rng.sample(names, len(names)), []
    while names:
        count = rng.randint(0, 3)
        groups.append(names[:count])
        del names[:count]
    return groups


def side_text(groups):
    return " ".join(group[0] if len(group) == 1 else f"({' '.join(group)})" for group in groups)


@pytest.mark.parametrize("verb", ["rearrange", "repeat", "reduce"])
def test_random_patterns_agree_with_einops(verb):
    einops, rng = pytest.importorskip("einops"), random.Random(verb)
    for _ in range(60):
        lengths = {name: rng.randint(1, 3) for name in ["batch", "h", "w2", "c", "p"]}
        names = list(lengths)
        left = random_side(rng, names[: 3 if verb == "repeat" else 5])
        right = random_side(rng, names[: 3 if verb == "reduce" else 5])
        shape = [math.prod(lengths[name] for name in group) for group in left]
        if rng.random() < 0.5:
            place = rng.randint(0, len(left))
            shape[place:place] = [2, 3][: rng.randint(0, 2)]
            rng.choice(right).append("...")
            pattern = f"{side_text(left[:place])} ... {side_text(left[place:])}"
        else:
            pattern = side_text(left)
        pattern += f" -> {side_text(right)}"
        inferred = {group[0] for group in left if group}
        given = {name: length for name, length in lengths.items() if name not in inferred}
        x = np.arange(math.prod(shape)).reshape(shape) ** 2
        expected = getattr(einops, verb)(x, pattern, *["sum"] * (verb == "reduce"), **given)
        found = read_and_sum(IndexingMap.from_einops(pattern, shape, **given), x)
        assert np.array_equal(found, expected), pattern


@pytest.mark.parametrize(
    ("verb", "pattern", "shape"),
    [
        ("reduce", "b (h 2) (w 2) -> b h w", (2, 4, 6)),
        ("reduce", "... c -> c", (2, 3, 4)),
        ("repeat", "h 1 w -> (2 h) (w 3) 1", (2, 1, 3)),
        ("rearrange", "a b -> (b a)", (0, 3)),
        ("rearrange", " -> ()", ()),
    ],
)
def test_numbers_and_edges_agree_with_einops(verb, pattern, shape):
    einops, x = pytest.importorskip("einops"), np.arange(math.prod(shape)).reshape(shape)
    expected = getattr(einops, verb)(x, pattern, *["sum"] * (verb == "reduce"))
    assert np.array_equal(read_and_sum(IndexingMap.from_einops(pattern, shape), x), expected)


@pytest.mark.parametrize(
    ("pattern", "lengths", "message"),
    [
        ("a b", {}, "expected '->'"),
        ("a (b -> a b", {}, r"expected '\)'"),
        ("a ((b)) -> a b", {}, "column 4: expected an axis"),
        ("a b -> a -> b", {}, "expected an axis"),
        ("a a -> a", {}, "a comes twice"),
        ("a b c -> a b c", {}, "has 3 axes"),
        ("a (b c) -> a b c", {}, "does not settle the length of b"),
        ("a (b c) -> a b c", {"b": 4}, "4 does not divide 6"),
        ("a b -> b a", {"b": 5}, "has the length 5, not 6"),
        ("a b -> b a", {"c": 5}, "no axis 'c'"),
        ("a b -> a c", {}, "c is only on the right"),
        ("a b -> a b ...", {}, "ellipsis is only on the right"),
        ("(a ...) -> a ...", {}, "cannot be in parentheses"),
    ],
)
def test_bad_patterns(pattern, lengths, message):
    with pytest.raises(ArgumentError, match=message):
        IndexingMap.from_einops(pattern, (4, 6), **lengths)


def random_layout(rng, depth):
    if not depth or (depth < 3 and rng.random() < 0.6):
        return rng.randint(1, 3), rng.randint(-4, 20)
    return tuple(
        zip(*[random_layout(rng, depth - 1) for _ in range(rng.randint(1, 2))], strict=True)
    )


def offsets_of(shape, stride):
    """The layout's offsets in order, with the first mode varying fastest."""
    if isinstance(shape, int):
        return [i * stride for i in range(shape)]
    modes = [offsets_of(*mode) for mode in zip(shape, stride, strict=True)]
    return [sum(parts) for parts in itertools.product(*reversed(modes))]


def test_random_layouts():
    rng = random.Random(0)
    for _ in range(100):
        shape, stride = random_layout(rng, 3)
        m = IndexingMap.from_cute(f"{shape}:{stride}".replace(",)", ")"))
        assert len(m.dims) == len(shape)
        backwards = points([d.extent for d in reversed(m.dims)])
        assert [m.evaluate(d[::-1])[0] for d in backwards] == offsets_of(shape, stride)


@pytest.mark.parametrize(
    ("prefix", "swizzle"),
    [
        ("", lambda x: x),
        ("Sw<3,3,3> o _0 o", lambda x: x ^ ((x >> 3) & 0b111000)),
        ("S<2,0,-3> o 5 o", lambda x: (x + 5) ^ (((x + 5) & 3) << 3)),
        ("SW_1_2_4 o 0 o", lambda x: x ^ ((x >> 4) & 4)),
        ("Swizzle(2, 3, 3) o", lambda x: x ^ ((x >> 3) & 0b11000)),
        ("Sw<3,4,3> o smem_ptr[16b](unset) o", lambda x: (2 * x ^ ((2 * x >> 3) & 0x70)) // 2),
    ],
)
def test_swizzled_layouts(prefix, swizzle):
    m = IndexingMap.from_cute(f"\ufeff{prefix} (_16, _64)\r\n : (_64,_1)\n")
    rows, columns = np.indices((16, 64))
    assert np.array_equal(m.evaluate((rows, columns))[0], swizzle(rows * 64 + columns))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(4,8)", "expected ':'"),
        ("(4,(2,8):(2,(1,8))", "balanced parentheses"),
        ("(4,8):", "not an integer"),
        ("(4,8):(1,(2,3))", "not nested alike"),
        ("(4,?):(1,4)", "give each dynamic size a number"),
        ("(4,0):(1,4)", "must be positive"),
        ("Sw<3,3,1> o 0 o 8:1", "is no swizzle"),
        ("(" * 500 + "1" + ")" * 500 + ":1", "not an integer"),
    ],
)
def test_bad_layouts(text, message):
    with pytest.raises(ArgumentError, match=message):
        IndexingMap.from_cute(text)


def random_bitwise(rng, depth):
    """Text that means the same in Python and in a map. Few parentheses leave it to precedence."""
    if not depth:
        return rng.choice(["x", "y", "x", "y", "~x", "-~y", "0xc", str(rng.randint(-9, 40))])
    a, b = random_bitwise(rng, depth - 1), random_bitwise(rng, rng.randrange(depth))
    if rng.random() < 0.25:
        return f"({a} {rng.choice(['<<', '>>', '*', '//', '%'])} {rng.randint(1, 4)})"
    text = f"{a} {rng.choice('&|^&|^+-')} {b}"
    return f"({text})" if rng.random() < 0.5 else text


def test_random_bitwise_expressions():
    rng = random.Random(0)
    for _ in range(120):
        text, lower = random_bitwise(rng, rng.randint(1, 3)), rng.choice([0, 0, -8, -13, 5])
        x, y = np.meshgrid(np.arange(lower, 21), np.arange(9))
        function = eval(f"lambda x, y: {text}")
        parsed = IndexingMap.parse(f"(x, y) -> ({text}), domain: x in [{lower}, 20], y in [0, 8]")
        assert (parsed.evaluate((x, y))[0] == function(x, y)).all(), text
        assert IndexingMap.parse(str(parsed)) == parsed
        traced = IndexingMap.from_function(function, (21, 9))
        assert (traced.evaluate((abs(x), y))[0] == function(abs(x), y)).all(), text


@pytest.mark.parametrize(
    ("text", "simplest"),
    [("x & 7", "x % 8"), ("x & ~7", "x // 8 * 8"), ("x << 4 | y", "x * 16 + y")],
)
def test_fields_of_bits_stay_whole(text, simplest):
    found, expected = (IndexingMap.parse(f"(x, y) -> ({e})", (2**40, 16)) for e in (text, simplest))
    assert found == expected


def test_limits_of_bitwise_operators():
    with pytest.raises(LimitError, match="64 bits"):
        IndexingMap.from_function(lambda x: x ^ 1, [2**70])
    with pytest.raises(LimitError, match="64 bitwise operators"):
        IndexingMap.parse(f"(x) -> ({' ^ '.join('x' * 100)})", [8])
    with pytest.raises(ParseError, match="cannot shift by"):
        IndexingMap.parse("(x) -> (1 << x)", [8])
