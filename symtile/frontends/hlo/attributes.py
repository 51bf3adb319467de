"""Turns an opcode and the text of its attributes into an operation."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias

from symtile.errors import ArgumentError
from symtile.frontends.hlo.type_syntax import integer, integers
from symtile.graph import operations as ops
from symtile.graph.functions import FUNCTIONS
from symtile.graph.graph import Computation
from symtile.indexing import Padding, WindowAxis

Built: TypeAlias = tuple[ops.Operation, Sequence[Computation]]
"""An operation, and the computations that it names."""

# Custom calls that only annotate their operand.
_ANNOTATIONS = (
    "LayoutConstraint",
    "Sharding",
    "annotate_device_placement",
    "xla.sdy.FuncResultSharding",
)
# JAX lowers linear algebra to these on the CPU. Their options are LAPACK's letters, as numbers.
_LAPACK = re.compile(r"lapack_[sdcz](potrf|trsm)_ffi")
_LAPACK_OPTION = re.compile(r"\b(\w+)\s*=\s*([0-9]{2})\s*:\s*ui8")
_LAPACK_TRANSPOSES = {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}
_WINDOW_FIELDS = ("size", "stride", "pad", "lhs_dilate", "rhs_dilate", "rhs_reversal")
_SLICE = re.compile(r"\[([^\[\]:,]*+):([^\[\]:,]*+)(:[^\[\]:,]*+|)\]")
_SLICES = re.compile(rf"(?:{_SLICE.pattern}(?:,|$))*")


class Attributes:
    """An instruction's attributes, by name. `callees` collects the computations they name."""

    def __init__(self, texts: Mapping[str, str], computations: Mapping[str, Computation]) -> None:
        self._texts = texts
        self._computations = computations
        self.callees: list[Computation] = []

    def __contains__(self, name: str) -> bool:
        return name in self._texts

    def text(self, name: str, default: str | None = None) -> str:
        """The value, without the braces or quotes around it."""
        text = self._texts.get(name, default)
        if text is None:
            raise ArgumentError(f"it needs the attribute {name}")
        return (text[1:-1] if text[:1] + text[-1:] in ("{}", '""') else text).strip()

    def integer(self, name: str, default: str | None = None) -> int:
        return integer(self.text(name, default))

    def integers(self, name: str, default: str | None = None) -> tuple[int, ...]:
        return integers(self.text(name, default))

    def number(self, name: str) -> float:
        try:
            return float(self.text(name))
        except ValueError:
            raise ArgumentError(f"{name} must be a number") from None

    def flag(self, name: str, default: str = "false") -> bool:
        text = self.text(name, default).lower()
        if text not in ("true", "false"):
            raise ArgumentError(f"{name} must be true or false")
        return text == "true"

    def computations(self, name: str) -> tuple[Computation, ...]:
        names = [entry.strip().removeprefix("%") for entry in self.text(name).split(",")]
        for callee in names:
            if callee not in self._computations:
                raise ArgumentError(
                    f"no computation named {callee!r:.80} is defined before it",
                    fix="define each computation before its callers; calls cannot form a cycle",
                )
        found = tuple(self._computations[callee] for callee in names)
        self.callees += found
        return found

    def computation(self, name: str) -> Computation:
        first, *others = self.computations(name)
        if others:
            raise ArgumentError(f"{name} must name one computation")
        return first

    def window(self) -> tuple[WindowAxis, ...]:
        fields: dict[str, list[str]] = {}
        for field in "=".join(map(str.strip, self.text("window", "").split("="))).split():
            name, _, value = field.partition("=")
            if name not in _WINDOW_FIELDS:
                raise ArgumentError(f"a window has no field {name!r:.40}")
            fields[name] = value.split("x")
        rank = len(fields.get("size", ()))
        if any(len(entries) != rank for entries in fields.values()):
            raise ArgumentError("each field of its window needs as many entries as size has")
        return tuple(
            _window_axis({name: entries[axis] for name, entries in fields.items()})
            for axis in range(rank)
        )


def _window_axis(fields: Mapping[str, str]) -> WindowAxis:
    low, high, _ = _padding(fields.get("pad", "0_0"))
    return WindowAxis(
        integer(fields["size"]),
        integer(fields.get("stride", "1")),
        low,
        high,
        integer(fields.get("lhs_dilate", "1")),
        integer(fields.get("rhs_dilate", "1")),
        bool(integer(fields.get("rhs_reversal", "0"))),
    )


@functools.lru_cache(maxsize=4096)
def _padding(text: str) -> Padding:
    amounts = integers(text, "_")
    if len(amounts) not in (2, 3):
        raise ArgumentError(f"padding is written low_high or low_high_interior, not {text!r:.40}")
    return Padding(*amounts)


def _pad(a: Attributes) -> ops.Pad:
    text = a.text("padding", "")
    return ops.Pad(tuple(map(_padding, text.split("x"))) if text else ())


def _slice(a: Attributes) -> ops.Slice:
    text = "".join(a.text("slice").split())
    if not _SLICES.fullmatch(text):
        raise ArgumentError("a slice is written {[start:limit], [start:limit:stride], ...}")
    listed: list[int] = []
    for start, limit, stride in _SLICE.findall(text):
        listed += integer(start), integer(limit), integer(stride[1:]) if stride else 1
    numbers = tuple(listed)
    return ops.Slice(numbers[::3], numbers[1::3], numbers[2::3])


def _labelled_axes(labels: str, letters: str) -> ops.Axes:
    expected = letters + "0123456789"[: max(len(labels) - 2, 0)]
    if sorted(labels) != sorted(expected):
        raise ArgumentError(f"{labels!r:.40} in dim_labels must be an order of {expected!r}")
    return tuple(map(labels.index, expected))


def _convolution(a: Attributes) -> ops.Convolution:
    operands, _, output = a.text("dim_labels").partition("->")
    image, _, kernel = operands.partition("_")
    return ops.Convolution(
        a.window(),
        _labelled_axes(image, "bf"),
        _labelled_axes(kernel, "oi"),
        _labelled_axes(output, "bf"),
        a.integer("feature_group_count", "1"),
        a.integer("batch_group_count", "1"),
    )


def _dot(a: Attributes) -> ops.Dot:
    parts = ("lhs_contracting", "rhs_contracting", "lhs_batch", "rhs_batch")
    return ops.Dot(*(a.integers(f"{part}_dims", "") for part in parts))


def _ragged_dot(a: Attributes) -> ops.RaggedDot:
    group_axis = a.integer("rhs_group_dims") if a.text("rhs_group_dims", "") else None
    return ops.RaggedDot(_dot(a), a.integer("lhs_ragged_dims"), group_axis)


def _triangular_solve(a: Attributes) -> ops.TriangularSolve:
    transpose = a.text("transpose_a", "NO_TRANSPOSE").upper()
    return ops.TriangularSolve(
        a.flag("left_side"), a.flag("lower"), a.flag("unit_diagonal"), transpose
    )


def _batch_norm(kind: Literal["inference", "training", "grad"], a: Attributes) -> ops.BatchNorm:
    return ops.BatchNorm(kind, a.integer("feature_index"), a.number("epsilon"))


def _scan(a: Attributes) -> ops.Scan:
    axis, carries = a.integer("dimensions"), a.integer("num_carries")
    return ops.Scan(axis, carries, a.flag("is_reverse"), a.computation("to_apply"))


def _gather(a: Attributes) -> ops.Gather:
    return ops.Gather(
        a.integers("offset_dims"),
        a.integers("collapsed_slice_dims"),
        a.integers("start_index_map"),
        a.integer("index_vector_dim"),
        a.integers("slice_sizes"),
        a.integers("operand_batching_dims", ""),
        a.integers("start_indices_batching_dims", ""),
    )


def _scatter(a: Attributes) -> ops.Scatter:
    return ops.Scatter(
        a.integers("update_window_dims"),
        a.integers("inserted_window_dims"),
        a.integers("scatter_dims_to_operand_dims"),
        a.integer("index_vector_dim"),
        a.integers("input_batching_dims", ""),
        a.integers("scatter_indices_batching_dims", ""),
        a.computation("to_apply"),
    )


def _compare(a: Attributes) -> ops.Compare:
    is_total = a.text("type", "") == "TOTALORDER" or a.text("order", "") == "TOTAL"
    return ops.Compare(a.text("direction").upper(), is_total)


def _conditional(a: Attributes) -> ops.Conditional:
    if "branch_computations" in a:
        return ops.Conditional(a.computations("branch_computations"))
    return ops.Conditional((a.computation("true_computation"), a.computation("false_computation")))


def _lapack_call(routine: str, config: str) -> ops.Operation | None:
    match routine, {name: chr(int(code)) for name, code in _LAPACK_OPTION.findall(config)}:
        case "potrf", {"uplo": triangle}:
            return ops.Cholesky(triangle == "L", is_lapack=True)
        case "trsm", {"side": side, "uplo": triangle, "diag": diagonal, "trans_x": letter}:
            transpose = _LAPACK_TRANSPOSES.get(letter, letter)
            return ops.TriangularSolve(side == "L", triangle == "L", diagonal == "U", transpose)
    return None


def _custom_call(a: Attributes) -> ops.Operation:
    target = a.text("custom_call_target", "")
    if target == "TopK":
        return ops.TopK()
    if routine := _LAPACK.fullmatch(target):
        return _lapack_call(routine[1], a.text("backend_config", "")) or ops.Unknown(target)
    return ops.Copy() if target in _ANNOTATIONS else ops.Unknown(target)


_BUILDERS: dict[str, Callable[[Attributes], ops.Operation]] = {
    "add-dependency": lambda a: ops.Copy(),
    "after-all": lambda a: ops.AfterAll(),
    "async": lambda a: ops.Call(a.computation("calls")),
    "batch-norm-grad": functools.partial(_batch_norm, "grad"),
    "batch-norm-inference": functools.partial(_batch_norm, "inference"),
    "batch-norm-training": functools.partial(_batch_norm, "training"),
    "bitcast": lambda a: ops.Bitcast(),
    "bitcast-convert": lambda a: ops.BitcastConvert(),
    "broadcast": lambda a: ops.Broadcast(a.integers("dimensions", "")),
    "call": lambda a: ops.Call(a.computation("to_apply")),
    "cholesky": lambda a: ops.Cholesky(a.flag("lower")),
    "compare": _compare,
    "concatenate": lambda a: ops.Concatenate(a.integer("dimensions")),
    "conditional": _conditional,
    "convolution": _convolution,
    "copy": lambda a: ops.Copy(),
    "custom-call": _custom_call,
    "domain": lambda a: ops.Copy(),
    "dot": _dot,
    "dynamic-slice": lambda a: ops.DynamicSlice(a.integers("dynamic_slice_sizes")),
    "dynamic-update-slice": lambda a: ops.DynamicUpdateSlice(),
    "fft": lambda a: ops.Fft(a.text("fft_type").upper(), a.integers("fft_length")),
    "fusion": lambda a: ops.Call(a.computation("calls")),
    "gather": _gather,
    "get-dimension-size": lambda a: ops.GetDimensionSize(a.integer("dimensions")),
    "get-tuple-element": lambda a: ops.GetTupleElement(a.integer("index")),
    "iota": lambda a: ops.Iota(a.integer("iota_dimension")),
    "map": lambda a: ops.Map(a.computation("to_apply")),
    "opt-barrier": lambda a: ops.Copy(),
    "pad": _pad,
    "partition-id": lambda a: ops.DeviceId(),
    "ragged-dot": _ragged_dot,
    "reduce": lambda a: ops.Reduce(a.integers("dimensions"), a.computation("to_apply")),
    "reduce-precision": lambda a: ops.ReducePrecision(
        a.integer("exponent_bits"), a.integer("mantissa_bits")
    ),
    "reduce-window": lambda a: ops.ReduceWindow(a.window(), a.computation("to_apply")),
    "replica-id": lambda a: ops.DeviceId(),
    "reshape": lambda a: ops.Reshape(),
    "reverse": lambda a: ops.Reverse(a.integers("dimensions")),
    "scaled-dot": _dot,
    "scan": _scan,
    "scatter": _scatter,
    "select-and-scatter": lambda a: ops.SelectAndScatter(
        a.window(), a.computation("select"), a.computation("scatter")
    ),
    "set-dimension-size": lambda a: ops.SetDimensionSize(),
    "slice": _slice,
    "sort": lambda a: ops.Sort(a.integer("dimensions"), a.computation("to_apply")),
    "stochastic-convert": lambda a: ops.StochasticConvert(),
    "topk": lambda a: ops.TopK(a.flag("largest", "true"), a.integer("k") if "k" in a else None),
    "transpose": lambda a: ops.Transpose(a.integers("dimensions")),
    "triangular-solve": _triangular_solve,
    "tuple": lambda a: ops.Tuple(),
    "while": lambda a: ops.While(a.computation("condition"), a.computation("body")),
}


def build_operation(
    opcode: str, texts: Mapping[str, str], computations: Mapping[str, Computation]
) -> Built:
    """`texts` are the instruction's attributes, by name."""
    if opcode not in _BUILDERS:
        return ops.Elementwise(opcode) if opcode in FUNCTIONS else ops.Unknown(), []
    attributes = Attributes(texts, computations)
    return _BUILDERS[opcode](attributes), attributes.callees
