"""Seeded plans of every kind, and a check of their modules against `plan(x)`.

`python -m tests.plan.random_plans LANGUAGE FIRST COUNT` checks many.
"""

import math
import sys

import ml_dtypes
import numpy as np

import symtile
from symtile import IndexingMap, Packed
from symtile.plan.storage import Storage
from tests.plan.support import random_array

SHARED = ["?", "i1", "u2", "f2", "f4", "i4", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
NATIVE = {"pallas": SHARED, "triton": [*SHARED, "f8", "u8", "c8", "c16"]}
DTYPES = [*NATIVE["triton"], ">i4", "S3", "V12", "M8[ns]", ml_dtypes.int4]
PACKED = [Packed(4), Packed(2), Packed(1), Packed(4, True), Packed(2, row_stride=40), Packed(24)]
MAPS = [
    ("(i, j) -> (j floordiv 5, i, j mod 5), domain: i in [0, 6], j in [0, 19]", (4, 7, 5), None),
    ("(i, j) -> (8 - i, j * 3 - 2), domain: i in [0, 8], j in [1, 5]", (9, 14), (11, 7)),
    ("(i)[k] -> (i * 2 + k), domain: i in [0, 9], k in [-1, 1], i * 2 + k in [0, 18]", (19,), None),
    ("(i, j){r} -> (i + r, j), domain: i in [0, 4], j in [0, 5], r in [0, 7]", (12, 6), None),
    (
        "(i){x, class} -> ((i + x) mod 11, class + 2), "
        "domain: i in [0, 20], x in [0, 10], class in [-2, 3], i + class in [0, 17]",
        (11, 6),
        None,
    ),
    ("() -> (2, 1)", (3, 3), None),
]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_plan(rng):
    shape = tuple(map(int, rng.integers(1, 12, rng.integers(2, 4))))
    perm = tuple(map(int, rng.permutation(len(shape))))
    tiles = tuple(map(int, rng.integers(1, 6, 2)))
    dtype = np.dtype(pick(rng, DTYPES))
    elements, result = pick(
        rng,
        [
            *[(dtype, None)] * 4,
            (pick(rng, PACKED), None),
            (pick(rng, PACKED[:-1]), np.uint8),
            (np.int8, pick(rng, PACKED[:-1])),
        ],
    )
    stored = elements if result is None else result
    fill = 1 if isinstance(stored, Packed) else random_elements(rng, (), stored)
    match rng.integers(9):
        case 0:
            return symtile.plan_transpose(shape, perm, elements, out_dtype=result)
        case 1:
            return symtile.plan_transpose(
                shape, perm, dtype, input_tiling=tiles[: rng.integers(3)], output_tiling=tiles
            )
        case 2:
            strides = rng.integers(-20, 20, len(shape)) * pick(rng, [1, dtype.itemsize])
            return symtile.plan_transpose(shape, perm, dtype, input_strides=strides)
        case 3:
            options = {"padding_value": fill, "out_dtype": result}
            return symtile.plan_pack(shape, tiles, elements, perm[:2], perm, **options)
        case 4:
            return symtile.plan_unpack(shape, tiles, elements, perm[:2], perm, out_dtype=result)
        case 5:
            order = ",".join(map(str, perm))
            layout = f"{{{order}:{pick(rng, ['T(4,8)(2,1)', 'T(3,2)', 'T(*,4)L(7)'])}}}"
            side = pick(rng, ["input_layout", "output_layout"])
            return symtile.plan_layout(shape, dtype, **{side: layout})
        case 6:
            rows = shape[0] + int(rng.integers(3))
            return symtile.plan_interleave(shape[:2], rows, elements, out_dtype=result)
        case 7:
            bits = int(pick(rng, [1, 4, 16, 24]))
            return symtile.plan_transpose_padded(
                shape[:2],
                bits,
                n_bytes_a=int(rng.integers(1, 9)),
                output_stride=math.ceil(shape[0] * bits / 8) + int(rng.integers(3)),
            )
    text, operand, out_shape = pick(rng, MAPS)
    options = {"out_shape": out_shape, "fill": fill, "out_dtype": result}
    return symtile.lower(IndexingMap.parse(text), operand, elements, **options)


def random_elements(rng, shape, dtype):
    """Any bits, so that NaNs have payloads. Only a bool is 0 or 1."""
    is_bool = np.dtype(dtype) == bool
    return np.asarray(rng.random(shape) < 0.5) if is_bool else random_array(rng, shape, dtype)


def as_passed(array, language):
    """The array as the manual says that `run` takes and gives it."""
    if array.dtype in [*NATIVE[language], "u1"]:
        return array
    size = math.gcd(array.itemsize, 8 if language == "triton" else 4)
    words = array.reshape(-1).view(f"u{size}")
    return words.reshape(array.shape + ((array.itemsize // size,) if size < array.itemsize else ()))


def run_module(language, source, x, runtime):
    if language == "triton":
        from tests.backends.triton_runs import interpreted

        return interpreted(source, x, *map(np.int32, runtime))
    from tests.backends.pallas_runs import interpreted

    return interpreted(source, x, *runtime)


def input_shape(plan):
    storage = plan.input_storage
    return storage.shape if type(storage) is Storage else (plan.input_size,)


def random_arguments(plan, rng):
    x = random_elements(rng, input_shape(plan), plan.input_storage.dtype)
    return x, [int(rng.integers(r.lower, r.upper + 1)) for r in plan.map.runtime]


def check(plan, language, rng, sizes=None):
    x, runtime = random_arguments(plan, rng)
    source = plan.source(language, sizes)
    (actual,) = run_module(language, source, as_passed(x, language), runtime)
    expected = as_passed(plan(x, runtime=runtime), language)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), plan
    assert actual.tobytes() == expected.tobytes(), plan
    return source


def check_seed(language, seed):
    rng = np.random.default_rng(seed)
    plan = random_plan(rng)
    # Small sizes give several tiles, which the default ones would not on arrays this small.
    sizes = rng.integers(3, 9, len(plan.output_storage.shape)) if seed % 2 else None
    return check(plan, language, rng, sizes)


if __name__ == "__main__":
    language, first, count = sys.argv[1], *map(int, sys.argv[2:])
    for seed in range(first, first + count):
        try:
            check_seed(language, seed)
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__}: {error!s:.300}", flush=True)
