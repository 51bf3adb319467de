"""Small programs, and figures for them found by walking over every tile."""

import itertools
import math

import numpy as np

import symtile
from tests.program.checks import CORPUS

SUM = "sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }\n"


def typed(shape, element="f32"):
    return f"{element}[{','.join(map(str, shape))}]"


def listed(numbers):
    return "{" + ",".join(map(str, numbers)) + "}"


def analyze(*lines, reductions=False):
    text = SUM + "ENTRY main {\n" + "\n".join(lines) + "\n}"
    return symtile.load_hlo(text).analyze(reductions=reductions)


def applied(call, shape, out_shape=None, element="f32"):
    """The analysis of one instruction on the parameter `x`."""
    result = typed(shape if out_shape is None else out_shape, element)
    return analyze(f"x = {typed(shape, element)} parameter(0)", f"y = {result} {call}")


def transposed(shape, order):
    call = f"transpose(x), dimensions={listed(order)}"
    return applied(call, shape, [shape[axis] for axis in order])


def matmul(rows, columns, depth, reductions=False):
    return analyze(
        f"a = {typed([*rows, depth])} parameter(0)",
        f"b = {typed([depth, *columns])} parameter(1)",
        f"c = {typed([*rows, *columns])} dot(a, b), "
        f"lhs_contracting_dims={{{len(rows)}}}, rhs_contracting_dims={{0}}",
        reductions=reductions,
    )


def centred(shape):
    """Each row less its sum: the input is read as a tile, and as whole rows."""
    kept = range(len(shape) - 1)
    return analyze(
        f"x = {typed(shape)} parameter(0)",
        "zero = f32[] constant(0)",
        f"sums = {typed(shape[:-1])} reduce(x, zero), dimensions={{{len(kept)}}}, to_apply=sum",
        f"wide = {typed(shape)} broadcast(sums), dimensions={listed(kept)}",
        f"y = {typed(shape)} subtract(x, wide)",
    )


def corpus(file, output=0, reductions=False):
    return symtile.load_hlo(CORPUS / file).analyze(output, reductions=reductions)


def every_size(analysis):
    return itertools.product(*(range(1, max(n, 1) + 1) for n in analysis.extents))


def counted_bytes(analysis, sizes, args=()):
    """The bytes of the boxes that the tiles of a run are given."""
    bits = 0
    for index in np.ndindex(*analysis.grid(sizes)):
        for value, boxes in zip(analysis.inputs, analysis.reads(sizes, index, *args), strict=True):
            bits += value.type.bits * sum(math.prod(box.sizes) for box in boxes)
    return -(-bits // 8)


def substituted(formula, sizes):
    return formula.subs({t: sizes[int(t.name[1:])] for t in formula.free_symbols})
