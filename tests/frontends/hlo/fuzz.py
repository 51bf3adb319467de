"""Fuzzes the reader, and the analysis and runs of what it accepts.

    python -m tests.frontends.hlo.fuzz -max_total_time=60    # needs atheris

An input may raise a SymtileError, but for a mismatch, and nothing else.
"""

import random
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_TOKEN = re.compile(r"\d+|[\w.\-]+|\s+|.", re.DOTALL)
_NUMBERS = ("0", "1", "2", "3", "5", "-1", "4294967296", "9223372036854775807")
_TYPES = ("pred", "s4", "u8", "s32", "u64", "bf16", "f32", "f8e8m0fnu", "c64", "token")
_SMALL = 5000


def exercise(text):
    from symtile import MismatchError, SymtileError, load
    from symtile.graph import operations
    from symtile.graph.inline import ancestors

    try:
        module = load(text if isinstance(text, bytes) else text.encode())  # and so never a path
        for program in (module, *list(module.fusions.values())[:1]):
            program.operand_maps(-1)
            analysis = program.analyze(-1, reductions=len(text) % 2 == 0)
            sizes = [max(2, n // 4) for n in analysis.extents]  # many small tiles run slowly
            assert analysis.check(sizes).reason
            values = ancestors([analysis.output, *analysis.inputs])
            loops = any(isinstance(value.operation, operations.While) for value in values)
            if not loops and all(value.type.size <= _SMALL for value in values):
                analysis.verify(sizes)
    except MismatchError:
        raise
    except SymtileError:
        pass


def mutate(text, rng):
    """Changes whole tokens, which gets past the grammar far more often than changing bytes."""
    if rng.random() < 0.2:
        text = re.sub(
            r"(?<![\w.])" + rng.choice(_TYPES + _NUMBERS) + r"\b",
            rng.choice(_TYPES + _NUMBERS),
            text,
        )
    tokens = _TOKEN.findall(text) or [""]
    for _ in range(rng.randint(0, 2)):
        at = rng.randrange(len(tokens))
        kind = _NUMBERS if tokens[at].isdigit() else _TYPES if tokens[at] in _TYPES else tokens
        tokens[at] = rng.choice(kind) * (rng.random() < 0.9)
    return "".join(tokens)


def seed_texts():
    from tests.frontends.hlo import dumps
    from tests.program.checks import CORPUS
    from tests.program.random_programs import RandomProgram

    texts = [dumps.GPU, dumps.TPU, dumps.TERSE]
    texts += [
        path.read_text() for path in sorted(CORPUS.glob("*.hlo")) if path.stat().st_size < 3000
    ]
    return texts + [RandomProgram(seed, RandomProgram.ALL, 2).text for seed in range(40)]


def main(seeds, mutate):
    """Runs atheris on the texts or bytes that `seeds` gives, with `mutate` for texts."""
    import atheris

    with atheris.instrument_imports(include=["symtile.frontends", "symtile.graph"]):
        import symtile.frontends.loading  # noqa: F401

    def mutator(data, limit, seed):
        rng = random.Random(seed)
        if rng.random() < 0.3 or b"\0" in data:
            return atheris.Mutate(data, limit)
        return mutate(data.decode(errors="replace"), rng).encode()[:limit]

    with tempfile.TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        for number, content in enumerate(seeds()):
            content = content if isinstance(content, bytes) else content.encode()
            Path(folder, str(number)).write_bytes(content)
        atheris.Setup([*sys.argv, folder], exercise, custom_mutator=mutator)
        atheris.Fuzz()


if __name__ == "__main__":
    main(seed_texts, mutate)
