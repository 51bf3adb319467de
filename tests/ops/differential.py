"""Runs random plans beside protected pages, and compares every nearby byte with numpy.

For a long run: `python -m tests.ops.differential FIRST_SEED COUNT [GENERATOR...]`.
"""

import argparse
import contextlib
import faulthandler

import numpy as np

from symtile.jit import using_machine
from tests.ops.cases import GENERATORS
from tests.plan.support import assert_same, forced, place, raw
from tests.runtime.support import tiny_machine


def check(generator, seed):
    """One random call, first into a new array and then into a given one."""
    rng = np.random.default_rng(seed)
    case = generator(rng)
    x = place(rng, case.shape, case.dtype, source=True, contiguous=case.contiguous_input).array
    expected = case.oracle(x)
    try:
        result = case.call(x, None)
        assert_same(result, expected)
        assert result.flags.c_contiguous

        out = place(rng, expected.shape, expected.dtype, source=False)
        wanted = out.pages.copy()
        written = ... if case.written is None else case.written
        raw(out.within(wanted))[written] = raw(expected)[written]
        assert case.call(x, out.array) is out.array
        assert np.array_equal(out.pages, wanted)
    except Exception as error:
        error.add_note(f"check({generator.__name__}, {seed}): {case}, strides {x.strides}")
        raise


def check_many(generator, seeds, engine):
    """Every other call runs as if the caches were tiny, to reach the paths of large arrays."""
    for parity, machine in enumerate([contextlib.nullcontext(), using_machine(tiny_machine())]):
        with machine, forced(engine):
            for seed in seeds[parity::2]:
                check(generator, seed)


def main():
    by_name = {generator.__name__: generator for generator in GENERATORS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("generators", nargs="*", default=by_name)
    parser.add_argument("--engine", default="native", choices=["native", "numpy", "auto"])
    options = parser.parse_args()
    faulthandler.enable()
    seeds = range(options.first, options.first + options.count)
    for name in options.generators:
        check_many(by_name[name], seeds, options.engine)
        print(f"{name}: {len(seeds)} plans agree", flush=True)


if __name__ == "__main__":
    main()
