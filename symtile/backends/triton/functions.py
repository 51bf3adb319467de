"""XLA's elementwise functions in Triton, with XLA's values wherever Triton's own would differ."""

from collections.abc import Callable

import numpy as np

from symtile.backends.triton.elements import container, triton_type
from symtile.dtypes import ELEMENTS, dtype_of
from symtile.graph import operations as ops
from symtile.kernel.body import ir
from symtile.kernel.body.builder import integer_range, is_integer, number_of
from symtile.kernel.writing import number_text, operator_text

_IN_TRITON = {
    **{name: name for name in ("abs", "ceil", "erf", "exp2", "floor", "fma", "log", "log2")},
    "rsqrt": "rsqrt",
    "sqrt": "sqrt",
    "exponential": "exp",
    "logistic": "sigmoid",
    "cosine": "cos",
    "sine": "sin",
}
_IN_LIBRARY = {
    **{name: name for name in ("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt")},
    **{name: name for name in ("cosh", "sinh", "tan", "tanh", "sign", "maximum", "minimum")},
    "exponential-minus-one": "expm1",
    "log-plus-one": "log1p",
    "power": "power",
    "round-nearest-afz": "round_half_away",
    "round-nearest-even": "round_half_even",
}
# The largest magnitude that rounds to a finite number, and the bits that larger ones become.
_FLOAT8_OVERFLOW = {"f8e4m3fn": (464.0, 0x7F), "f8e5m2": (61439.998046875, 0x7C)}


class FunctionWriter:
    """Gives the text of a `Compute`. `used` collects the library's functions that it calls."""

    def __init__(self, used: set[str], text_of: Callable[[ir.Op, ir.Lanes], str]) -> None:
        self._used = used
        self._text_of = text_of

    def call(self, name: str, *arguments: object) -> str:
        self._used.add(name)
        return f"{name}({', '.join(map(str, arguments))})"

    def typed(self, op: ir.Op, lanes: ir.Lanes) -> str:
        """The text of `op` as a tensor. A Python number would take its type from its context."""
        if isinstance(op, ir.Literal):
            return f"tl.full((), {number_text(op)}, {triton_type(op.element)})"
        text = self._text_of(op, lanes)
        is_python_number = isinstance(op, ir.Index | ir.Mask) and not op.lanes
        return f"tl.cast({text}, {triton_type(op.element)})" if is_python_number else text

    def argument(self, op: ir.Op, lanes: ir.Lanes) -> str:
        """The text of `op` for one of Triton's functions, which read numbers as 32 bits."""
        number = number_of(op)
        is_plain = op.element == "s32" or (op.element == "f32" and not 0 < abs(number or 0) < 2e-38)
        return self._text_of(op, lanes) if is_plain else self.typed(op, lanes)

    def text(self, op: ir.Compute) -> str:
        source = op.operands[-1].element
        typed = [self.typed(x, op.lanes) for x in op.operands]
        match op.function:
            case "convert":
                return self.converted(typed[0], source, op.element)
            case "bitcast":
                return _bitcast(typed[0], source, op.element)
            case "select":
                return f"tl.where({', '.join(self._select_operands(op))})"
            case "stochastic-convert":
                wide = self.converted(typed[0], op.operands[0].element, "f64")
                whole = self.call("round_stochastically", wide, typed[1], ELEMENTS[source].bits)
                return self.converted(whole, "f64", op.element)
        if source == "pred":
            return _on_booleans(op, typed)
        if is_integer(source):
            return self._on_integers(op, typed)
        return self._on_floats(op, typed)

    def _select_operands(self, op: ir.Compute) -> list[str]:
        # Beside a tensor, a number takes that tensor's type.
        is_numbers = all(isinstance(x, ir.Literal | ir.Index) for x in op.operands[1:])
        text_of = self.argument if is_numbers or op.element[:2] == "f8" else self._text_of
        return [
            self._text_of(op.operands[0], op.lanes),
            *(text_of(x, op.lanes) for x in op.operands[1:]),
        ]

    def _operator(self, op: ir.Compute) -> str | None:
        texts = [
            self._text_of(x, op.lanes) if isinstance(x, ir.Literal) else self.typed(x, op.lanes)
            for x in op.operands
        ]
        return operator_text(op, texts)

    def converted(self, x: str, source: str, target: str) -> str:
        is_from_float = ELEMENTS[source].kind == "float"
        if is_from_float and ELEMENTS[source].bits < 32 and target != "f32":
            x, source = f"({x}).to(tl.float32)", "f32"
        if target == "pred":
            return f"({x}) != 0"
        if target in _FLOAT8_OVERFLOW:
            x = x if source == "f32" else f"({x}).to(tl.float32)"
            return self.call("to_float8", x, *_FLOAT8_OVERFLOW[target], triton_type(target))
        if is_from_float and is_integer(target):
            return self.call("saturated", x, *integer_range(target), triton_type(target))
        if source == "pred" and ELEMENTS[target].kind == "float":
            x = f"({x}).to(tl.uint8)"
        x = x if container(source) == container(target) else f"({x}).to({triton_type(target)})"
        is_exact = is_integer(source) and is_integer(target) and _contains(target, source)
        return x if is_exact else wrapped_integer(x, target)

    def _on_floats(self, op: ir.Compute, typed: list[str]) -> str:
        arguments = [self.argument(x, op.lanes) for x in op.operands]
        exponent = number_of(op.operands[-1])
        match op.function, op.operation:
            case "negate", _:  # Triton's own minus is 0 - x, which loses the sign of zero
                return f"({typed[0]}) * -1.0"
            case "is-finite", _:
                return f'tl.abs({typed[0]}) < float("inf")'
            case "remainder", _:
                return f"({typed[0]}) % ({typed[1]})"
            case "clamp", _:
                return self.call("minimum", self.call("maximum", *arguments[:2]), arguments[2])
            case (("maximum" | "minimum"), _):
                return self.call(op.function, *arguments)
            case "power", _ if exponent in (2, 3):
                return " * ".join([f"({typed[0]})"] * int(exponent))
            case _, ops.Compare(total_order=True):
                keys = [self.call("total_order", x) for x in typed]
                return operator_text(op, keys, is_ordered=True) or ""
            case _, ops.ReducePrecision() as precision:
                return self._reduced_precision(typed[0], op.element, precision)
        if op.function in _IN_TRITON:
            return f"tl.{_IN_TRITON[op.function]}({', '.join(arguments)})"
        if op.function in ("real", "imag"):
            return typed[0] if op.function == "real" else f"tl.zeros_like({typed[0]})"
        return self._operator(op) or self.call(_IN_LIBRARY[op.function], *typed)

    def _reduced_precision(self, x: str, element: str, precision: ops.ReducePrecision) -> str:
        own = np.finfo(dtype_of(element))
        if precision.mantissa_bits < own.nmant:
            x = self.call("round_mantissa", x, own.nmant - precision.mantissa_bits)
        if precision.exponent_bits < own.nexp:
            bias = 2 ** (precision.exponent_bits - 1) - 1
            x = self.call("limit_exponent", x, 2.0 ** (1 - bias), 2.0 ** (bias + 1))
        return x

    def _on_integers(self, op: ir.Compute, typed: list[str]) -> str:
        element = op.operands[-1].element
        x, last, bits = typed[0], number_of(op.operands[-1]), ELEMENTS[element].bits
        own, is_signed = triton_type(element), ELEMENTS[element].kind == "signed"
        match op.function:
            case "maximum" | "minimum":
                arguments = ", ".join(self.argument(x, op.lanes) for x in op.operands)
                return f"tl.{op.function}({arguments})"
            case "clamp":
                return f"tl.minimum(tl.maximum({typed[1]}, {x}), {typed[2]})"
            case "abs":
                text = f"tl.abs({x})"
            case "sign":
                text = f"(({x}) > 0).to({own}) - (({x}) < 0).to({own})"
            case "negate":
                text = f"0 - ({x})"
            case "divide" | "remainder" if last is not None and last > 0:
                return f"({x}) {'//' if op.function == 'divide' else '%'} {last}"
            case "divide" | "remainder" | "power":
                text = self.call(f"integer_{op.function}", *typed)
            case "popcnt":
                text = f"{self.call('count_ones', _unsigned(x, element))}.to({own})"
            case "count-leading-zeros":
                text = f"({bits} - {self.call('bit_length', _unsigned(x, element))}).to({own})"
            case "mulhi" if bits == 64:
                text = (
                    self.call("signed_high_product", *typed)
                    if is_signed
                    else f"tl.umulhi({x}, {typed[1]})"
                )
            case "mulhi":
                wide = "tl.int64" if is_signed else "tl.uint64"
                text = f"((({x}).to({wide}) * ({typed[1]}).to({wide})) >> {bits}).to({own})"
            case "shift-left" | "shift-right-logical" | "shift-right-arithmetic":
                text = self._shifted(op, typed)
            case _:
                text = self._operator(op) or ""
        is_closed = op.function in ("and", "or", "xor", "compare")
        return text if is_closed else wrapped_integer(text, element)

    def _shifted(self, op: ir.Compute, typed: list[str]) -> str:
        """XLA reads the count as unsigned, and shifts every bit out if that is too large."""
        element, (x, count) = op.element, typed
        bits, own = ELEMENTS[element].bits, triton_type(element)
        limits = _known_range(op.operands[1])
        is_in_range = limits[0] >= 0 and limits[1] < bits
        as_type = {"shift-right-logical": "u", "shift-right-arithmetic": "s"}.get(op.function)
        if as_type and as_type != element[0]:
            x = _bitcast(x, element, f"{as_type}{bits}")
        shifted_type = triton_type(f"{as_type or element[0]}{bits}")
        if isinstance(op.operands[1], ir.Literal) and is_in_range:
            steps = str(limits[0])
        else:
            steps = count if is_in_range else f"tl.minimum({_unsigned(count, element)}, {bits - 1})"
            steps = (
                steps if is_in_range and shifted_type == own else f"({steps}).to({shifted_type})"
            )
        text = f"({x}) {'>>' if as_type else '<<'} ({steps})"
        text = text if shifted_type == own else f"({text}).to({own})"
        if is_in_range or as_type == "s":
            return text
        return f"tl.where(({_unsigned(count, element)}) < {bits}, {text}, 0)"


def wrapped_integer(x: str, element: str) -> str:
    """`x`, which is in a byte, with the bits that `element` lacks set by its sign."""
    kind, bits, _ = ELEMENTS[element]
    if container(element) == element:
        return x
    return f"({x}) << {8 - bits} >> {8 - bits}" if kind == "signed" else f"({x}) & {2**bits - 1}"


def _on_booleans(op: ir.Compute, typed: list[str]) -> str:
    if op.function == "clamp":
        return f"(({typed[0]}) | ({typed[1]})) & ({typed[2]})"
    if isinstance(op.operation, ops.Compare) and op.operation.direction not in ("EQ", "NE"):
        typed = [f"({x}).to(tl.uint8)" for x in typed]
    return operator_text(op, typed) or ""


def _bitcast(x: str, source: str, target: str) -> str:
    if "pred" in (source, target):
        return f"({x}) != 0" if target == "pred" else f"({x}).to({triton_type(target)})"
    return wrapped_integer(f"({x}).to({triton_type(target)}, bitcast=True)", target)


def _unsigned(x: str, element: str) -> str:
    return x if element[0] == "u" else _bitcast(x, element, f"u{ELEMENTS[element].bits}")


def _contains(wide: str, narrow: str) -> bool:
    return integer_range(wide) & integer_range(narrow) == integer_range(narrow)


def _known_range(op: ir.Op) -> tuple[int, int]:
    if isinstance(op, ir.Literal):
        return number_of(op), number_of(op)
    return op.expr.bounds if isinstance(op, ir.Index) else integer_range(op.element)
