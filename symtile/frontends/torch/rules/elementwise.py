"""Elementwise primitives, and new tensors. torch's decompositions have promoted the types."""

import functools
import math
from typing import Any

from symtile.arrays import as_array
from symtile.frontends.torch.builder import NoRule, TensorBuilder
from symtile.frontends.torch.rules.table import rule
from symtile.graph import operations as ops
from symtile.graph.array_builder import Operand
from symtile.graph.graph import Instruction
from symtile.graph.types import ArrayType

_SAME_NAME = (
    "abs acos acosh add asin asinh atan atan2 atanh cbrt ceil cosh erf exp2 floor log log2 "
    "maximum minimum rsqrt sinh sqrt tan tanh real imag"
)
_FUNCTIONS = {name: name for name in _SAME_NAME.split()} | {
    "bitwise_and": "and",
    "bitwise_not": "not",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "cos": "cosine",
    "div": "divide",
    "exp": "exponential",
    "expm1": "exponential-minus-one",
    "fmod": "remainder",
    "isfinite": "is-finite",
    "log1p": "log-plus-one",
    "mul": "multiply",
    "neg": "negate",
    "round": "round-nearest-even",
    "shift_left": "shift-left",
    "sin": "sine",
    "sub": "subtract",
}
# torch also takes integers and booleans for these, and gives them back.
_KEEP_WHOLE_NUMBERS = ("abs", "ceil", "floor", "round-nearest-even")
_MAX_SPACED_ELEMENTS = 1 << 16


def _function(name: str, b: TensorBuilder, out: ArrayType, *operands: Operand) -> Operand:
    first = next((x for x in operands if isinstance(x, Instruction)), None)
    first = first or b.full(operands[0], out.element)
    if first.result.kind not in ops.FUNCTIONS[name].kinds:
        if name in _KEEP_WHOLE_NUMBERS:
            return first
        raise NoRule
    return b.apply(name, *(operands if first in operands else (first, *operands[1:])))


def _comparison(direction: str, b: TensorBuilder, out: ArrayType, x: Operand, y: Operand) -> Any:
    return b.compare(direction, x, y)


for _name, _opcode in _FUNCTIONS.items():
    rule(f"prims.{_name}")(functools.partial(_function, _opcode))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(f"prims.{_name}")(functools.partial(_comparison, _name.upper()))
rule("aten.sigmoid")(lambda b, out, x: b.apply("logistic", b.convert(x, out.element)))
rule("aten.complex")(lambda b, out, x, y: b.apply("complex", x, y))
rule("prims.reciprocal")(lambda b, out, x: b.apply("divide", 1, x))
rule("prims.log10")(lambda b, out, x: b.apply("multiply", b.apply("log", x), 1 / math.log(10)))


def _ignoring_nan(function: str, b: TensorBuilder, out: ArrayType, x: Any, y: Any) -> Instruction:
    both = b.select(b.compare("NE", y, y), x, b.apply(function, x, y))
    return b.select(b.compare("NE", x, x), y, both)


rule("prims.fmax")(functools.partial(_ignoring_nan, "maximum"))
rule("prims.fmin")(functools.partial(_ignoring_nan, "minimum"))


@rule("prims.shift_right_arithmetic")
def _shift_right(b: TensorBuilder, out: ArrayType, x: Operand, count: Operand) -> Operand:
    """XLA's arithmetic shift would copy the top bit of an unsigned number too."""
    function = "shift-right-arithmetic" if out.kind == "signed" else "shift-right-logical"
    return _function(function, b, out, x, count)


@rule("prims.where")
def _where(b: TensorBuilder, out: ArrayType, test: Instruction, x: Operand, y: Operand) -> Any:
    return b.select(test, b.full(x, out.element, out.shape), y)


@rule("prims.pow")
def _power(b: TensorBuilder, out: ArrayType, x: Operand, exponent: Operand) -> Instruction:
    x = b.full(x, out.element, out.shape)
    if exponent == 3:  # as in GELU. torch's decomposition has taken care of squares
        return b.apply("multiply", b.apply("multiply", x, x), x)
    return b.apply("power", x, exponent)


@rule("prims.trunc")
def _truncate(b: TensorBuilder, out: ArrayType, x: Instruction) -> Instruction:
    if out.kind != "float":
        return x
    return b.select(b.compare("LT", x, 0), b.apply("ceil", x), b.apply("floor", x))


@rule("prims.sign")
def _sign(b: TensorBuilder, out: ArrayType, x: Instruction) -> Instruction:
    """The sign of NaN is 0 in torch."""
    return x if out.kind == "pred" else b.select(b.compare("EQ", x, x), b.apply("sign", x), 0)


@rule("prims.signbit")
def _sign_bit(b: TensorBuilder, out: ArrayType, x: Instruction) -> Instruction:
    if x.result.kind == "float":
        x = b.add(ops.BitcastConvert(f"s{x.result.bits}"), x)
    return b.compare("LT", x, 0)


@rule("prims.remainder")
def _remainder(b: TensorBuilder, out: ArrayType, x: Operand, y: Operand) -> Instruction:
    """It has the divisor's sign, and XLA's has the dividend's."""
    y = b.full(y, out.element, out.shape)
    rest = b.apply("remainder", x, y)
    differs = b.compare("NE", b.compare("LT", rest, 0), b.compare("LT", y, 0))
    is_off = b.apply("and", differs, b.compare("NE", rest, 0))
    return b.select(is_off, b.apply("add", rest, y), rest)


@rule("aten.full", "aten.full_like", "aten.fill", "prims.fill")
def _full(b: TensorBuilder, out: ArrayType, like: Any, value: Operand) -> Instruction:
    return b.full(value, out.element, out.shape)


@rule("aten.scalar_tensor", "prims.scalar_tensor")
def _scalar(b: TensorBuilder, out: ArrayType, value: Operand) -> Instruction:
    return b.full(value, out.element)


@rule("aten.empty", "aten.empty_like", "aten.empty_strided", "aten.empty_permuted")
@rule("prims.empty_strided", "prims.empty_permuted")
def _empty(b: TensorBuilder, out: ArrayType, *_: Any) -> Instruction:
    return b.full(0, out.element, out.shape)


@rule("aten.linspace", "aten.logspace")
def _spaced(b: TensorBuilder, out: ArrayType, *args: Any, **_: Any) -> Instruction:
    """torch computes the values here, since its decompositions give other integers than it does."""
    if any(isinstance(x, Instruction) for x in args):
        raise NoRule
    values = b.node.target(*args, **b.node.kwargs | {"device": "cpu"})
    return b.literal(as_array(values, "a constant"))


@rule("aten.arange")
def _arange(b: TensorBuilder, out: ArrayType, *args: Any) -> Instruction:
    start, step = args[0] if len(args) > 1 else 0, args[2] if len(args) > 2 else 1
    is_whole = start % 1 == step % 1 == 0
    # torch rounds by runs of its vector length, so only it knows the last bit of such values.
    is_rounded = not is_whole or (out.kind == "float" and out.bits < 32)
    if is_rounded and (out.size <= _MAX_SPACED_ELEMENTS or out.kind != "float"):
        return _spaced(b, out, *args)
    counter = out.element if out.kind != "float" else "s64" if is_whole else "f64"
    return _progression(b, ArrayType(counter, out.shape), start=start, step=step)


@rule("prims.iota")
def _progression(
    b: TensorBuilder, out: ArrayType, *_: Any, start: float, step: float
) -> Instruction:
    x = b.iota(out.shape, 0, out.element)
    x = x if step == 1 else b.apply("multiply", x, step)
    return b.apply("add", x, start) if start else x
