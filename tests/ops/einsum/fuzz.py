"""Fuzzes the equation's parser, and compares the einsums that it accepts with numpy's.

    python -m tests.ops.einsum.fuzz -max_total_time=60    # needs atheris; takes libFuzzer's options

An input is an equation, then `|`, then bytes that pick the shapes.
"""

import itertools
import math
import string
import sys

import numpy as np

_SMALL = 3000


def shapes_for(equation, data):
    """Mostly shapes that fit, with some sizes of 0 and 1 and some that clash."""
    numbers, extents = itertools.chain(data, itertools.repeat(0)), {}

    def sizes(label, number):
        if label == "...":
            return [2, 3, 1][: number % 4]
        return [number % 4 if number > 200 else extents.setdefault(label, 1 + (number + 1) % 3)]

    shapes = [[n for x in term for n in sizes(x, next(numbers))] for term in equation.inputs]
    return shapes, math.prod(extents.values())


def exercise(data):
    from symtile import SymtileError, einsum, plan_einsum
    from symtile.ops.einsum.equation import parse

    text, _, rest = data.partition(b"|")
    try:
        equation = parse(text.decode("utf-8", "surrogateescape"))
    except SymtileError as error:
        str(error).encode()
        return
    assert parse(str(equation)) == equation
    shapes, points = shapes_for(equation, rest)
    lengths = [len(shapes), *map(len, shapes), len(equation.output)]
    if max(points, *map(math.prod, shapes)) > _SMALL or max(lengths) > 8:
        return
    operands = [np.arange(math.prod(shape)).reshape(shape) - 3 for shape in shapes]
    try:
        ours = einsum(str(equation), *operands)
        assert str(plan_einsum(str(equation), *shapes, dtype=int))
    except SymtileError:
        ours = None
    if len(set(equation.output)) < len(equation.output):
        return
    labels = dict.fromkeys(x for term in equation.inputs for x in term if x != "...")
    if len(labels) > len(string.ascii_letters):
        return
    letters = dict(zip(labels, string.ascii_letters, strict=False))  # numpy takes no others
    *inputs, output = (
        "".join(letters.get(x, x) for x in term) for term in (*equation.inputs, equation.output)
    )
    try:
        theirs = np.einsum(f"{','.join(inputs)}->{output}", *operands)
    except ValueError:
        assert ours is None
        return
    # numpy takes the diagonal of a 0 x n array as n elements of stray memory.
    assert np.array_equal(ours, theirs) or (ours is None and any(0 in shape for shape in shapes))


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["symtile.ops.einsum"]):
        import symtile.ops.einsum  # noqa: F401
    atheris.Setup(sys.argv, exercise)
    atheris.Fuzz()
