"""XLA's elementwise functions in JAX, spelled with the primitives that Mosaic lowers."""

import dataclasses
from collections.abc import Sequence

from symtile.backends.pallas.library import FUNCTIONS
from symtile.backends.pallas.rounding import WORD_BITS
from symtile.dtypes import ELEMENTS
from symtile.graph import operations as ops
from symtile.kernel.body import ir
from symtile.kernel.body.builder import is_integer, number_of
from symtile.kernel.writing import operator_text

_SAME_NAMES = "abs ceil exp2 floor log log2 maximum minimum sign sqrt tan tanh"
_TEMPLATES = {
    **{name: f"jnp.{name}({{all}})" for name in _SAME_NAMES.split()},
    "atan2": "jnp.arctan2({all})",
    "clamp": "jnp.minimum(jnp.maximum({1}, {0}), {2})",
    "cosine": "jnp.cos({0})",
    "erf": "lax.erf({0})",
    "exponential": "jnp.exp({0})",
    "exponential-minus-one": "expm1({0})",
    "fma": "{0} * {1} + {2}",
    "imag": "jnp.zeros_like({0})",
    "is-finite": "jnp.isfinite({0})",
    "log-plus-one": "jnp.log1p({0})",
    "logistic": "lax.logistic({0})",
    "power": "jnp.power({all})",
    "real": "{0}",
    "remainder": "lax.rem({all})",
    "round-nearest-afz": "lax.round({0})",
    "round-nearest-even": "jnp.round({0})",
    "rsqrt": "lax.rsqrt({0})",
    "sine": "jnp.sin({0})",
}
_ON_INTEGERS = {"divide": "lax.div({all})", "power": "integer_power(jnp.asarray({0}), {1})"}
_FLOAT32_MANTISSA, _FLOAT32_EXPONENT = 23, 8


def holds(element: str) -> bool:
    """Whether a TPU has such elements."""
    kind, bits, _ = ELEMENTS[element]
    return kind != "complex" and bits in (2, 4, 8, 16, 32)


def jax_type(element: str) -> str:
    return "jnp.bool_" if element == "pred" else f"jnp.{ELEMENTS[element].dtype_name}"


def is_word(element: str) -> bool:
    return ELEMENTS[element].bits == WORD_BITS


def cast(text: str, source: str, target: str) -> str:
    return text if source == target else f"({text}).astype({jax_type(target)})"


def element_text(tile: str, subscript: str, element: str) -> str:
    """One element of a tile, as a scalar. Only 32 bits can leave a vector."""
    if is_word(element):
        return f"{tile}[{subscript}]"
    return f"widened({tile})[{subscript}].astype({jax_type(element)})"


def function_text(op: ir.Compute, operands: Sequence[str]) -> str:
    """The text of `op`, from that of its operands."""
    source = op.operands[-1].element
    if isinstance(op.operation, ops.Compare) and isinstance(op.operands[0], ir.Literal):
        mirrored = op.operation.direction.translate(str.maketrans("LG", "GL"))
        operation = dataclasses.replace(op.operation, direction=mirrored)
        op = dataclasses.replace(op, operation=operation, operands=op.operands[::-1])
        operands = operands[::-1]
    match op.function:
        case "convert":
            return converted(operands[0], source, op.element)
        case "bitcast" if "float" in (ELEMENTS[x].kind for x in (source, op.element)):
            return f"lax.bitcast_convert_type({operands[0]}, {jax_type(op.element)})"
        case "bitcast":
            return converted(operands[0], source, op.element)
        case "select":
            return f"jnp.where({', '.join(operands)})"
        case "stochastic-convert":
            x, bits = cast(operands[0], op.operands[0].element, "f32"), ELEMENTS[source].bits
            return converted(f"round_stochastically({x}, {operands[1]}, {bits})", "f32", op.element)
    if source == "pred":
        return _on_booleans(op, operands)
    if not is_integer(source):
        return _on_floats(op, operands)
    if is_word(source):
        return _on_integers(op, operands)
    # The vector unit computes in 32 bits.
    wide = list(map(_as_word, op.operands, operands))
    return cast(_on_integers(op, wide), "pred" if op.element == "pred" else "s32", op.element)


def _as_word(op: ir.Op, text: str) -> str:
    """A narrow integer as an int32. A literal or an index was one before it was given its type."""
    if isinstance(op, ir.Literal):
        return f"({number_of(op)})"
    is_typed_index = isinstance(op, ir.Index) and op.lanes
    return (
        text.removeprefix(jax_type(op.element)) if is_typed_index else cast(text, op.element, "s32")
    )


def converted(x: str, source: str, target: str) -> str:
    """Mosaic converts only to and from 32 bits, unless both types are integers."""
    is_from_float, is_to_float = (ELEMENTS[e].kind == "float" for e in (source, target))
    is_narrow = not is_word(source) and not is_word(target)
    if source != target and is_narrow and (is_from_float or is_to_float):
        x, source = cast(x, source, "f32"), "f32"
    return cast(x, source, target)


def _spelled(op: ir.Compute, operands: Sequence[str], template: str | None = None) -> str:
    if template is None and (text := operator_text(op, operands)):
        return text
    if template is None and op.function in FUNCTIONS:
        template = f"{op.function}({{all}})"
    return (template or _TEMPLATES[op.function]).format(*operands, all=", ".join(operands))


def _on_booleans(op: ir.Compute, operands: Sequence[str]) -> str:
    if op.function == "clamp":
        return "({} | {}) & {}".format(*operands)
    if op.function == "compare":
        operands = [f"jnp.int32({x})" for x in operands]
    return _spelled(op, operands)


def _on_floats(op: ir.Compute, operands: Sequence[str]) -> str:
    match op.operation:
        case ops.Compare(total_order=True):
            keys = [f"total_order({x})" for x in operands]
            return operator_text(op, keys, is_ordered=True) or ""
        case ops.ReducePrecision(exponent_bits=exponent, mantissa_bits=mantissa):
            text, bias = operands[0], 2 ** (exponent - 1) - 1
            if mantissa < _FLOAT32_MANTISSA:
                text = f"round_mantissa({text}, {_FLOAT32_MANTISSA - mantissa})"
            if exponent < _FLOAT32_EXPONENT:
                text = f"limit_exponent({text}, 2.0**{1 - bias}, 2.0**{bias + 1})"
            return text
    if op.function == "power" and (exponent := number_of(op.operands[1])) in (2, 3):
        return f"{operands[0]} ** {int(exponent)}"
    return _spelled(op, operands)


def _on_integers(op: ir.Compute, operands: Sequence[str]) -> str:
    """On operands that are held in 32 bits, whatever their own width."""
    element, x = op.operands[-1].element, operands[0]
    bits = ELEMENTS[element].bits
    unsigned = x if is_word(element) or element[0] == "u" else f"({x} & {2**bits - 1})"
    match op.function:
        case "abs" if element[0] == "u":
            return x
        case "popcnt":
            return f"lax.population_count({unsigned})"
        case "count-leading-zeros":
            return f"lax.clz({unsigned})" + ("" if is_word(element) else f" - {WORD_BITS - bits}")
        case "mulhi" if is_word(element):
            return f"high_product({x}, {operands[1]})"
        case "mulhi":
            return f"{x} * {operands[1]} >> {bits}"
        case "shift-left":
            return _shifted(op, "{} << {}", x, operands[1])
        case "shift-right-logical":
            is_signed = element == "s32"
            template = "lax.shift_right_logical({}, {})" if is_signed else "{} >> {}"
            return _shifted(op, template, unsigned, operands[1])
        case "shift-right-arithmetic":
            spare = WORD_BITS - bits
            signed = f"({x} << {spare} >> {spare})" if spare and element[0] == "u" else x
            template = "lax.shift_right_arithmetic({}, {})" if element == "u32" else "{} >> {}"
            return _shifted(op, template, signed, operands[1])
    return _spelled(op, operands, _ON_INTEGERS.get(op.function))


def _shifted(op: ir.Compute, template: str, x: str, count: str) -> str:
    """XLA shifts every bit out if the count is out of range. Mosaic leaves that undefined."""
    steps = op.operands[1]
    known = steps.expr.bounds if isinstance(steps, ir.Index) else [number_of(steps)]
    if all(n is not None and 0 <= n < WORD_BITS for n in known):
        return template.format(x, count)
    is_in_range = f"({count} >> 5 == 0)"
    if op.function == "shift-right-arithmetic":
        return template.format(x, f"jnp.where({is_in_range}, {count}, {WORD_BITS - 1})")
    return f"jnp.where({is_in_range}, {template.format(x, count)}, 0)"
