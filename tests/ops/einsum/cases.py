"""Random einsums, arrays of every layout, and the oracles to compare with."""

import itertools
import string
from typing import NamedTuple

import ml_dtypes
import numpy as np

NUMPY_DTYPES = [*"?bBhHiIlLefdgFDO", ">f4", ">i2"]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


class Case(NamedTuple):
    equation: str
    operands: list

    def __repr__(self):
        arrays = [(x.shape, x.strides, str(x.dtype)) for x in self.operands]
        return f"Case({self.equation!r}, {arrays})"


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_values(rng, shape, dtype):
    """Small integers, whose sums are exact in any order."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < pick(rng, [0.02, 0.2, 0.7]))
    values = np.asarray(rng.integers(0 if dtype.kind == "u" else -2, 3, shape))
    if dtype.kind == "c":
        values = values + 1j * rng.integers(-2, 3, shape)
    return np.asarray(values).astype(dtype)


def with_random_layout(rng, x, *, may_broadcast=True):
    """An array like `x` that is permuted, sliced, reversed, unaligned or broadcast."""
    if rng.random() < 0.4 or not x.ndim:
        return x
    order = rng.permutation(x.ndim) if rng.random() < 0.6 else np.arange(x.ndim)
    steps = [pick(rng, [1, 1, 1, 1, -1, 2]) for _ in order]
    shape = [x.shape[a] * abs(s) + pick(rng, [0, 0, 1]) for a, s in zip(order, steps, strict=True)]
    base = np.zeros(shape, x.dtype)
    if rng.random() < 0.1 and not x.dtype.hasobject:
        base = np.ndarray(shape, x.dtype, np.zeros(base.nbytes + 1, np.uint8), offset=1)
    view = base[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view = view[tuple(map(slice, x.shape))]
    view[...] = x
    if may_broadcast and x.size and rng.random() < 0.1:
        return np.broadcast_to(view.take([0], rng.integers(x.ndim)), x.shape)
    return view


def random_case(rng, dtypes, sizes=(0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5), *, inflate=False):
    """A valid einsum, with diagonals, ellipses and broadcast sizes of 1."""
    letters = rng.choice(list(string.ascii_letters), rng.integers(1, 6), replace=False).tolist()
    extents = {letter: pick(rng, sizes) for letter in letters}
    unnamed = [pick(rng, sizes) for _ in range(pick(rng, [0, 0, 1, 2]))]
    common = pick(rng, dtypes)
    terms, operands = [], []
    for _ in range(pick(rng, [1, 1, 2, 2, 2, 2, 3, 4, 5])):
        term = [pick(rng, letters) for _ in range(rng.integers(5))]
        own = {x: 1 if rng.random() < 0.1 else extents[x] for x in letters}
        shape = [own[x] for x in term]
        if rng.random() < (0.7 if unnamed else 0.1):
            at = rng.integers(len(term) + 1)
            term.insert(at, "...")
            tail = unnamed[pick(rng, [0, 0, 1]) :]
            shape[at:at] = [1 if rng.random() < 0.2 else n for n in tail]
        dtype = common if rng.random() < 0.8 else pick(rng, dtypes)
        terms.append("".join(term))
        operands.append(with_random_layout(rng, random_values(rng, shape, dtype)))
    equation = ",".join(terms)
    if inflate or rng.random() < 0.8:
        output = [x for x in letters if x in equation and rng.random() < 0.6]
        if inflate and output:
            output += [pick(rng, output) for _ in range(rng.integers(1, 3))]
        output += ["..."] * ("..." in equation)
        equation += "->" + "".join(rng.permutation(output))
    return Case(equation, operands)


def random_product(rng, dtype, work):
    """A product of two operands with about `work` multiplications, or a sum over one."""
    count = rng.integers(1, 7)
    weights = rng.dirichlet(np.ones(count) * 2)
    extents = {}
    for letter, weight in zip(string.ascii_lowercase, weights, strict=False):
        extent, multiple = work**weight, pick(rng, [1, 1, 4, 8, 16])
        extents[letter] = max(2, round(extent / multiple) * multiple or round(extent))
    is_sum = rng.random() < 0.15
    places = [(0,), (0, 2)] if is_sum else [(0, 1, 2), *[(0, 1), (0, 2), (1, 2)] * 2]
    holders = {letter: pick(rng, places) for letter in extents}
    if count >= 3 and not is_sum and rng.random() < 0.6:  # Rows, columns and terms, all long.
        longest = rng.permutation(sorted(extents, key=extents.get)[-3:]).tolist()
        holders |= dict(zip(longest, places[1:4], strict=True))
    terms = ["".join(rng.permutation([x for x in extents if n in holders[x]])) for n in range(3)]
    inputs = terms[: 1 if is_sum else 2]
    arrays = [random_values(rng, [extents[x] for x in term], dtype) for term in inputs]
    return Case(f"{','.join(inputs)}->{terms[2]}", [with_random_layout(rng, x) for x in arrays])


def numpy_einsum(equation, *operands):
    """`np.einsum`, with floats of under 32 bits rounded once."""
    dtype = np.result_type(*operands)
    if dtype not in (np.float16, BFLOAT16):
        return np.einsum(equation, *operands, optimize=False)
    wide = np.einsum(equation, *[x.astype(np.float64) for x in operands], optimize=False)
    with np.errstate(over="ignore"):
        return wide.astype(dtype)


def loop_einsum(equation, *operands):
    """The definition, for explicit equations in which `...` does not occur."""
    left, output = equation.split("->")
    terms, extents = left.split(","), {}
    for term, x in zip(terms, operands, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            if extents.get(label, 1) == 1:
                extents[label] = size
    result = np.zeros([extents[label] for label in output], object)
    for point in itertools.product(*map(range, extents.values())):
        at, product = dict(zip(extents, point, strict=True)), 1
        for term, x in zip(terms, operands, strict=True):
            product *= x.item(*[at[label] % n for label, n in zip(term, x.shape, strict=True)])
        result[tuple(at[label] for label in output)] += product
    return result


def assert_same(actual, expected, case=None):
    assert type(actual) is type(expected) or not np.ndim(expected), case
    if isinstance(expected, np.ndarray | np.generic):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), case
    assert np.array_equal(actual, expected), case
