"""Map text and pickles that release 0.1.0 wrote still load, and give the values that numpy does.

To write the archive, run this file with a checkout of that release first on `PYTHONPATH`.
"""

import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import symtile
from symtile import IndexingMap, Packed, SymbolicTile
from symtile.affine import dims_of, maximum, minimum, select

ARCHIVE = Path(__file__).with_name("stored_formats.zip")

X = np.arange(1, 61, dtype=np.int16).reshape(6, 10)
FLAT = X.ravel()
NIBBLES = (X % 16).astype(np.uint8)
DOUBLES = X + 2.0**-30
HALVES = np.stack([X, np.full(X.shape, 2.0**-30)], axis=-1).astype(np.float32)
BFLOATS = X.astype(ml_dtypes.bfloat16)
CUBE = np.arange(48, dtype=np.float32).reshape(4, 4, 3)
SQUARE = np.arange(160_000, dtype=np.int32).reshape(400, 400) % 7


def piecewise():
    i, j = dims_of((6, 10))
    return IndexingMap((i, j), [minimum(i, j) + maximum(i * j, 3), select(i - j, i, j)])


def parsed(text):
    return lambda: IndexingMap.parse(text)


MAPS = {
    "reshape": (
        parsed("(i, j) -> (j floordiv 5, i, j mod 5), domain: i in [0, 5], j in [0, 9]"),
        lambda i, j: (j // 5, i, j % 5),
    ),
    "reversal": (
        parsed("(d0, d1) -> (5 - d0, d1 ceildiv 3), domain: d0 in [0, 5], d1 in [0, 9]"),
        lambda i, j: (5 - i, (j + 2) // 3),
    ),
    "piecewise": (piecewise, lambda i, j: (min(i, j) + max(i * j, 3), i if i <= j else j)),
}
"""For each map from a 6 x 10 domain, how it was made and what it computes."""

WINDOW = (
    "(i)[k]{r} -> (r + i + k - 1), domain: i in [0, 2], k in [0, 2], r in [0, 4], i + k in [1, 3]"
)
SHIFT = "(i){r} -> (i + r), domain: i in [0, 9], r in [0, 50]"
SCRAMBLE = "(i) -> ((i * i + i * 37) mod 59), domain: i in [0, 199]"


WITHOUT_CLOSED_FORM = {
    "clamp": ("(i) -> (min(i, 5))", [12]),
    "window": ("(i)[k] -> ((i + k * 2) floordiv 4, (i + k * 2) mod 4)", [24], [3]),
    "flat": ("(i, j) -> ((i * 6 + j) floordiv 4 + (i * 6 + j) mod 4)", [4, 6]),
}


def tiled(x, tile, fill=0):
    """A matrix as whole tiles, in row-major order."""
    padding = [(0, -extent % size) for extent, size in zip(x.shape, tile, strict=True)]
    x = np.pad(x, padding, constant_values=fill)
    return x.reshape(-1, tile[0], x.shape[1] // tile[1], tile[1]).swapaxes(1, 2)


def packed(nibbles):
    pairs = nibbles.reshape(-1, 2)
    return pairs[:, 0] | pairs[:, 1] << 4


def transposing(dtype, perm=(1, 0), **options):
    return lambda: symtile.plan_transpose(X.shape, perm, dtype, **options)


def lowering(text, shape, **options):
    return lambda: symtile.lower(IndexingMap.parse(text), shape, X.dtype, **options)


def contracting(equation, *operands):
    shapes, dtypes = [x.shape for x in operands], [x.dtype for x in operands]
    expected = np.einsum(equation, *operands)
    return lambda: symtile.plan_einsum(equation, *shapes, dtype=dtypes), operands, expected


def ef57(perm, **options):
    return transposing("f8", perm, transformation="ef57", **options)


PLANS = {
    "transpose": (transposing("i2", threads=2), [X], X.T),
    "bfloat16": (transposing(BFLOATS.dtype), [BFLOATS], BFLOATS.T),
    "objects": (transposing(object), [X.astype(object)], X.T.astype(object)),
    "strided": (transposing("i2", input_strides=(-20, 2)), [FLAT], X[::-1].T),
    "tilings": (
        transposing("i2", input_tiling=(4, 4), output_tiling=(3, 4)),
        [tiled(X, (4, 4)).ravel()],
        tiled(X.T, (3, 4)).ravel(),
    ),
    "ef57 pairs": (ef57((1, 0)), [DOUBLES], HALVES.swapaxes(0, 1)),
    "ef57 planes": (ef57((2, 0, 1)), [DOUBLES], HALVES.transpose(2, 0, 1)),
    "ef57 padded": (
        ef57((0, 1), output_tiling=(3,)),
        [DOUBLES],
        np.pad(HALVES, [(0, 0), (0, 0), (0, 1)]).ravel(),
    ),
    "pack": (
        lambda: symtile.plan_pack(X.shape, (4, 4), "i2", padding_value=-1),
        [X],
        tiled(X, (4, 4), -1),
    ),
    "unpack": (lambda: symtile.plan_unpack(X.shape, (4, 4), "i2"), [tiled(X, (4, 4))], X),
    "layout": (
        lambda: symtile.plan_layout(X.shape, "i2", input_layout="{0,1}", output_layout="T(4,8)"),
        [X.T.ravel()],
        tiled(X, (4, 8)).ravel(),
    ),
    "interleave": (lambda: symtile.plan_interleave(X.shape, 6, "i2"), [X], X.T.ravel()),
    "deinterleave": (lambda: symtile.plan_deinterleave(X.shape, 6, "i2"), [X.T.ravel()], X),
    "packed bits": (transposing(Packed(4)), [packed(NIBBLES)], packed(NIBBLES.T)),
    "to bits": (transposing("u1", out_dtype=Packed(4)), [NIBBLES], packed(NIBBLES.T)),
    "from bits": (transposing(Packed(4), out_dtype="u1"), [packed(NIBBLES)], NIBBLES.T),
    "padded rows": (
        lambda: symtile.plan_transpose_padded(X.shape, 8, out_shape=(10, 8)),
        [NIBBLES.ravel()],
        np.pad(NIBBLES.T, [(0, 0), (0, 2)]).ravel(),
    ),
    "given sizes": (
        lowering(str(MAPS["reshape"][0]()), (2, 6, 5), sizes=(4, 5)),
        [X.reshape(2, 6, 5)],
        X.reshape(2, 6, 5).swapaxes(0, 1).reshape(6, 10),
    ),
    "gather": (
        lowering(SCRAMBLE, (60,)),
        [FLAT],
        FLAT[[(i * i + i * 37) % 59 for i in range(200)]],
    ),
    "runtime offset": (lowering(SHIFT, (60,)), [FLAT, None, (7,)], FLAT[7:17]),
    "masked window": (
        lowering(WINDOW, (60,), fill=-1),
        [FLAT, None, (4,)],
        np.array([[-1, 5, 6], [5, 6, 7], [6, 7, -1]], np.int16),
    ),
    "einsum chain": contracting("iij,kj,kl->li", CUBE, CUBE[0], CUBE[1]),
    "einsum ellipsis": contracting("...j,j", CUBE, np.arange(3.0)),
    "einsum kernel": contracting("ij,kj->ik", SQUARE, SQUARE[:100]),
}
"""For each plan, how it was made, the arguments of a call, and the result."""

STATES = ["new", "used"]


def stored(name):
    with zipfile.ZipFile(ARCHIVE) as archive:
        return archive.read(name)


@pytest.mark.parametrize("form", ["txt", "pickle"])
@pytest.mark.parametrize("name", MAPS)
def test_maps(name, form):
    make, compute = MAPS[name]
    data = stored(f"map {name}.{form}")
    m = pickle.loads(data) if form == "pickle" else IndexingMap.parse(data.decode())
    assert {m} == {make()}
    for point in np.ndindex(X.shape):
        values = dict(zip(m.dims, point, strict=True))
        assert tuple(e.evaluate(values) for e in m.results) == compute(*point)


def test_map_text_with_every_kind_of_variable():
    plan = symtile.lower(IndexingMap.parse(stored("map window.txt").decode()), (60,), "i2", fill=-1)
    _, arguments, expected = PLANS["masked window"]
    assert np.array_equal(plan(*arguments), expected)


@pytest.mark.parametrize("state", STATES)
def test_symbolic_tiles(state):
    tile = pickle.loads(stored(f"tile {state}.pickle"))
    read = np.array([MAPS["reshape"][1](i, j) for i in (2, 3) for j in range(5, 10)])
    box = tile.at((2, 5), (1, 1))
    assert box.offsets == tuple(read.min(axis=0))
    assert box.sizes == tuple(np.ptp(read, axis=0) + 1)
    assert not tile.constraints.holds((2, 3))


@pytest.mark.parametrize("name", WITHOUT_CLOSED_FORM)
def test_size_maps_without_closed_form(name):
    m = IndexingMap.parse(*WITHOUT_CLOSED_FORM[name])
    tile, size_map = SymbolicTile(m), pickle.loads(stored(f"size map {name}.pickle"))
    assert not tile.closed_form
    assert size_map == pickle.loads(pickle.dumps(size_map)) == tile.size_map
    valid = list(tile.valid_sizes())
    assert valid
    for sizes in valid:
        points = np.indices([*sizes, *[k.extent for k in m.ranges]])
        reads = m.evaluate(points[: len(sizes)], points[len(sizes) :])
        assert size_map.evaluate(sizes) == tuple(len(np.unique(x)) for x in reads)


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("name", PLANS)
def test_plans(name, state):
    make, arguments, expected = PLANS[name]
    plan = pickle.loads(stored(f"plan {name} {state}.pickle"))
    for result in (plan(*arguments), pickle.loads(pickle.dumps(plan))(*arguments)):
        assert result.dtype == expected.dtype
        assert np.array_equal(result, expected)
    assert str(plan) == str(make())


def released_objects():
    """Each member of the archive, with its name."""
    yield "map window.txt", str(IndexingMap.parse(WINDOW))
    for name, (make, _) in MAPS.items():
        yield f"map {name}.txt", str(m := make())
        yield f"map {name}.pickle", pickle.dumps(m)
    tile = SymbolicTile.from_indexing_map(MAPS["reshape"][0]())
    yield "tile new.pickle", pickle.dumps(tile)
    str(tile), tile.at((2, 5), (0, 0))
    yield "tile used.pickle", pickle.dumps(tile)
    for name, arguments in WITHOUT_CLOSED_FORM.items():
        size_map = SymbolicTile(IndexingMap.parse(*arguments)).size_map
        yield f"size map {name}.pickle", pickle.dumps(size_map)
    for name, (make, arguments, _) in PLANS.items():
        yield f"plan {name} new.pickle", pickle.dumps(plan := make())
        str(plan), plan(*arguments)
        yield f"plan {name} used.pickle", pickle.dumps(plan)


if __name__ == "__main__":
    with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in released_objects():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
