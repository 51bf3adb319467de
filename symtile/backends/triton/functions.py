"""XLA's elementwise functions in Triton, with XLA's values wherever Triton's own would differ."""

from collections.abc import Callable

import numpy as np

from symtile.backends.triton.elements import container, triton_type
from symtile.dtypes import ELEMENTS, dtype_of
from symtile.graph import operations as ops
from symtile.kernel.body import ir
from symtile.kernel.body.builder import integer_range, is_integer, number_of
from symtile.kernel.writing import number_text, operator_text

_TRITON_HAS = ("abs", "ceil", "erf", "exp2", "floor", "fma", "log", "log2", "rsqrt", "sqrt")
_TRITON_NAMES = {
    **{name: name for name in _TRITON_HAS},
    "exponential": "exp",
    "logistic": "sigmoid",
    "cosine": "cos",
    "sine": "sin",
}
# The library has every other function of floats, under its opcode unless it is named here.
_LIBRARY_NAMES = {
    "exponential-minus-one": "expm1",
    "log-plus-one": "log1p",
    "round-nearest-afz": "round_half_away",
    "round-nearest-even": "round_half_even",
}
# The largest magnitude that rounds to a finite number, and the bits that larger ones become.
_FLOAT8_OVERFLOW = {"f8e4m3fn": (464.0, 0x7F), "f8e5m2": (61439.99609375, 0x7C)}
_SMALLEST_FLOAT32 = 2.0**-126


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
        # The interpreter counts steps in Python's integers. Other indices are already cast.
        is_python_number = _is_scalar_index(op) and op.element in ("s32", "pred")
        return f"tl.cast({text}, {triton_type(op.element)})" if is_python_number else text

    def argument(self, op: ir.Op, lanes: ir.Lanes) -> str:
        """The text of `op` for one of Triton's functions, which read numbers as 32 bits."""
        is_subnormal = 0 < abs(number_of(op) or 0) < _SMALLEST_FLOAT32  # Triton would take float64
        is_plain = op.element in ("s32", "f32") and not is_subnormal
        return self._text_of(op, lanes) if is_plain else self.typed(op, lanes)

    def text(self, op: ir.Compute) -> str:
        source = op.operands[-1].element
        typed = [self.typed(x, op.lanes) for x in op.operands]
        if op.lanes and op.element == source == "pred":
            # The interpreter cannot broadcast a comparison of scalars, but it can this.
            pairs = zip(op.operands, typed, strict=True)
            typed = [text if x.lanes else f"True & ({text})" for x, text in pairs]
        match op.function:
            case "convert":
                return self.converted(typed[0], source, op.element)
            case "bitcast":
                return _bitcast(typed[0], source, op.element)
            case "select" if source == "pred":
                return f"tl.where({', '.join(typed)})"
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
        test, *choices = op.operands
        is_numbers = all(isinstance(x, ir.Literal) or _is_scalar_index(x) for x in choices)
        text_of = self.argument if is_numbers or op.element in _FLOAT8_OVERFLOW else self._text_of
        return [self._text_of(test, op.lanes), *(text_of(x, op.lanes) for x in choices)]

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
        x = x if container(source) == container(target) else f"({x}).to({triton_type(target)})"
        is_exact = is_integer(source) and is_integer(target) and _contains(target, source)
        return x if is_exact else wrapped_integer(x, target)

    def _on_floats(self, op: ir.Compute, typed: list[str]) -> str:
        arguments = [self.argument(x, op.lanes) for x in op.operands]
        exponent = number_of(op.operands[-1])
        match op.function, op.operation:
            case "is-finite", _:
                return f'tl.abs({typed[0]}) < float("inf")'
            case "clamp", _:
                low, x, high = arguments
                return self.call("minimum", self.call("maximum", x, low), high)
            case (("maximum" | "minimum"), _):
                return self.call(op.function, *arguments)
            case "power", _ if exponent in (2, 3):
                return " * ".join([f"({typed[0]})"] * int(exponent))
            case "power", _ if exponent == -1:
                return f"1 / ({typed[0]})"
            case (("tanh" | "power"), _) if op.element == "f64":
                return self.call(f"{op.function}_float64", *typed)
            case _, ops.Compare(total_order=True):
                keys = [self.call("total_order", x) for x in typed]
                return operator_text(op, keys, is_ordered=True) or ""
            case _, ops.ReducePrecision() as precision:
                return self._reduced_precision(typed[0], op.element, precision)
        if op.function in _TRITON_NAMES:
            return f"tl.{_TRITON_NAMES[op.function]}({', '.join(arguments)})"
        if op.function in ("real", "imag"):
            return typed[0] if op.function == "real" else f"tl.zeros_like({typed[0]})"
        return self._operator(op) or self.call(_LIBRARY_NAMES.get(op.function, op.function), *typed)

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
            case "divide" | "remainder" if last is not None and last > 0:
                return f"({x}) {'//' if op.function == 'divide' else '%'} {last}"
            case "divide" | "remainder" | "power":
                text = self.call(f"integer_{op.function}", *typed)
            case "popcnt":
                text = f"{self.call('count_ones', _unsigned(x, element))}.to({own})"
            case "count-leading-zeros":
                text = f"({bits} - {self.call('bit_length', _unsigned(x, element))}).to({own})"
            case "mulhi" if element == "s64":
                text = self.call("signed_high_product", *typed)
            case "mulhi" if element == "u64":
                text = f"tl.umulhi({x}, {typed[1]})"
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
        bits = ELEMENTS[element].bits
        # Triton's >> goes by the type of its operands, and XLA's by its opcode.
        sign = {"shift-right-logical": "u", "shift-right-arithmetic": "s"}.get(op.function)
        shifted_as = f"{sign}{bits}" if sign else element
        least, most = _known_range(op.operands[1])
        is_in_range = least >= 0 and most < bits
        if is_in_range:
            steps = str(least) if least == most else self.converted(count, element, shifted_as)
        else:
            steps = f"tl.minimum({_unsigned(count, element)}, {bits - 1})"
            steps = f"{steps}.to({triton_type(shifted_as)})"
        text = f"({self.converted(x, element, shifted_as)}) {'>>' if sign else '<<'} ({steps})"
        text = text if shifted_as == element else f"({text}).to({triton_type(element)})"
        if is_in_range or sign == "s":
            return text
        return f"tl.where(({_unsigned(count, element)}) < {bits}, {text}, 0)"


def wrapped_integer(x: str, element: str) -> str:
    """`x`, which is in a byte, with the bits that `element` lacks set by its sign."""
    kind, bits, _ = ELEMENTS[element]
    if container(element) == element:
        return x
    return f"({x}) << {8 - bits} >> {8 - bits}" if kind == "signed" else f"({x}) & {2**bits - 1}"


def _is_scalar_index(op: ir.Op) -> bool:
    return isinstance(op, ir.Index | ir.Mask) and not op.lanes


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
    unsigned = f"u{ELEMENTS[element].bits}"
    return (
        x
        if element == unsigned
        else wrapped_integer(f"({x}).to({triton_type(unsigned)})", unsigned)
    )


def _contains(wide: str, narrow: str) -> bool:
    return integer_range(wide) & integer_range(narrow) == integer_range(narrow)


def _known_range(op: ir.Op) -> tuple[int, int]:
    match op:
        case ir.Literal():
            return number_of(op), number_of(op)
        case ir.Index():
            return op.expr.bounds
        case ir.Compute(function="and", operands=(_, ir.Literal() as kept)) if number_of(kept) >= 0:
            return 0, number_of(kept)
    return integer_range(op.element)
