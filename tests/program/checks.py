"""What the tests of whole programs share."""

import random
from pathlib import Path

import numpy as np

from symtile.kernel.interpret import interpreter_work

CORPUS = Path(__file__).parent.parent / "corpus"
CORPUS_FILES = sorted(path.name for path in CORPUS.glob("*.hlo"))


def stored_arrays(file):
    """The inputs of a corpus program, and what JAX made of them."""
    with np.load(CORPUS / f"{file.partition('.')[0]}.npz") as saved:
        return [[saved[key] for key in saved if key.startswith(kind)] for kind in ("arg", "out")]


def assert_close(actual, expected, tolerance, noise=0):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        wide = [x.astype(complex) for x in (actual, expected)]
        np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance + noise)


def sizes_to_try(analysis, seed=0):
    """Single elements, whole axes, random sizes, and the valid ones nearest to those."""
    rng = random.Random(seed)
    extents = tuple(max(extent, 1) for extent in analysis.extents)
    drawn = tuple(rng.randint(1, extent) for extent in extents)
    return dict.fromkeys([(1,) * len(extents), extents, drawn, *analysis.check(drawn).nearest])


def assert_matches(program, args, expected, tolerance, seed=0):
    """The program gives `expected`: whole, by tile, and by tile with its reductions cut too."""
    outputs = program.run(*args)
    assert len(outputs) == len(expected)
    rng = random.Random(seed)
    for number, wanted in enumerate(expected):
        assert_close(outputs[number], wanted, tolerance)
        analysis = program.analyze(number)
        for sizes in sizes_to_try(analysis, seed):
            assert_close(analysis.run(sizes, *args), wanted, tolerance)
            assert_kernel_matches(analysis.kernel(sizes), args, wanted, tolerance)
        stepped = program.analyze(number, reductions=True)
        sizes = [rng.randint(1, max(extent, 1)) for extent in stepped.extents]
        assert_close(stepped.run(sizes, *args), wanted, tolerance)
        assert_kernel_matches(stepped.kernel(sizes), args, wanted, tolerance)


def assert_kernel_matches(kernel, args, wanted, tolerance):
    assert "store(" in str(kernel) or not wanted.size
    if interpreter_work(kernel.body()) < 1 << 27:  # stacked windows recompute a great deal
        assert_close(kernel.run(*args)[0], wanted, tolerance)


def covered(boxes, shape):
    """Which elements of an array some boxes hold."""
    held = np.zeros(shape, bool)
    for box in boxes:
        axes = [[i for i in axis if 0 <= i < n] for axis, n in zip(box.axes, shape, strict=True)]
        held[np.ix_(*axes)] = True
    return held


def assert_boxes_suffice(program, output, sizes, args, seed=0):
    """Changing every input outside a tile's boxes leaves it as it was, in the whole-array run."""
    analysis, rng = program.analyze(output), np.random.default_rng(seed)
    expected = program.run(*args)[output]
    grid = analysis.grid(sizes)
    for index in {tuple(n - 1 for n in grid), tuple(int(rng.integers(n)) for n in grid)}:
        reads = analysis.reads(sizes, index, *args)
        changed = [
            np.where(covered(boxes, x.shape), x, x + rng.integers(1, 9, x.shape)).astype(x.dtype)
            for x, boxes in zip(args, reads, strict=True)
        ]
        tile = tuple(slice(k * size, (k + 1) * size) for k, size in zip(index, sizes, strict=True))
        np.testing.assert_array_equal(program.run(*changed)[output][tile], expected[tile])
        assert analysis.reads(sizes, index, *changed) == reads
