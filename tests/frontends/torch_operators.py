"""Compares `from_torch` with torch on the samples that torch keeps for its own operators.

Run `python -m tests.frontends.torch_operators FIRST COUNT [DTYPE [SAMPLES]]`. It needs expecttest.
An operator may be opaque or refused, but it must never be wrong.
"""

import collections
import logging
import random
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from symtile import SymtileError, from_torch
from symtile.arrays import as_array
from tests.program.checks import assert_close

TOLERANCES = {torch.bfloat16: 3e-2, torch.float16: 4e-3}


def outcome(operator, sample, tolerance):
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [n for n, x in enumerate(leaves) if isinstance(x, torch.Tensor)]
    tensors = [leaves[n].clone() for n in places]

    def call(*given):
        replaced = dict(zip(places, given, strict=True))
        filled = [replaced.get(n, x) for n, x in enumerate(leaves)]
        args, kwargs = pytree.tree_unflatten(filled, structure)
        return operator(*args, **kwargs)

    try:
        expected = pytree.tree_leaves(call(*(x.clone() for x in tensors)))
        expected = [as_array(torch.as_tensor(x), "result") for x in expected if x is not None]
    except Exception:
        return "refused"
    try:
        actual = from_torch(call, *tensors).run(*tensors)
    except SymtileError as error:
        if "cannot evaluate" in error.message:
            return "opaque"
        if error.message.startswith("%") and "symbolic" not in error.message:
            raise  # a rule built an instruction that is not sound
        return "refused"
    for found, wanted in zip(actual[: len(expected)], expected, strict=True):
        assert_close(found, wanted, tolerance)
    return "equal"


def main(first, count, dtype="float32", samples="3"):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    dtype, names = getattr(torch, dtype), collections.defaultdict(list)
    for operator in op_db[int(first) : int(first) + int(count)]:
        if dtype not in operator.supported_dtypes("cpu") or "empty" in operator.name:
            continue
        found = list(operator.sample_inputs("cpu", dtype))
        outcomes = set()
        for sample in random.Random(0).sample(found, min(len(found), int(samples))):
            try:
                outcomes.add(outcome(operator, sample, TOLERANCES.get(dtype, 2e-4)))
            except Exception as error:
                outcomes.add("WRONG")
                print(operator.full_name, sample.summary()[:300], repr(error)[:400], flush=True)
        if outcomes:
            worst = min(outcomes, key=["WRONG", "opaque", "refused", "equal"].index)
            names[worst].append(operator.full_name)
    for kind, listed in names.items():
        print(f"{len(listed)} {kind}:", *listed if kind != "equal" else ())
    return bool(names["WRONG"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
