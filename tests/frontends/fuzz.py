"""Fuzzes `load` on StableHLO text, and the analysis and runs of what it accepts.

    python -m tests.frontends.fuzz -max_total_time=60    # needs atheris and JAX

An input may raise a SymtileError, but for a mismatch, and nothing else.
"""

import re

from tests.frontends.hlo.fuzz import main

_TOKEN = re.compile(r"\d+|x(?=[\d?]|[a-z]+\d)|[\w.]+|\s+|.", re.DOTALL)
_NUMBERS = ("0", "1", "2", "3", "5", "-1", "?", "4294967296", "9223372036854775807")
_TYPES = ("i1", "i4", "ui8", "i32", "ui64", "bf16", "f32", "f8E8M0FNU", "complex<f32>", "index")


def mutate(text, rng):
    """Changes an extent or a type throughout, which MLIR's verifier may pass, or single tokens."""
    tokens = _TOKEN.findall(text) or [""]
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(tokens))
        old = tokens[at]
        if old.startswith("stablehlo."):
            kind = [token for token in tokens if token.startswith("stablehlo.")]
        else:
            kind = _NUMBERS if old.isdigit() else _TYPES if old in _TYPES else tokens
        new = rng.choice(kind) * (rng.random() < 0.9)
        if kind in (_NUMBERS, _TYPES) and rng.random() < 0.7:
            tokens = [new if token == old else token for token in tokens]
        tokens[at] = new
    return "".join(tokens)


def seed_texts(count=60):
    import jax
    import numpy as np

    from tests.frontends.differential import opaque_steps
    from tests.kernel.random_jax import random_function

    calls = [(step, [np.ones((4, 6), np.float32)]) for step in opaque_steps()]
    with jax.enable_x64():
        calls += map(random_function, range(count))
        texts = [jax.jit(function).lower(*args).as_text() for function, args in calls]
    return [text for text in texts if len(text) < 4000]


if __name__ == "__main__":
    main(seed_texts, mutate)
