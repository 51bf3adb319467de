"""Turns an opcode and the text of its attributes into an operation."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Literal

from symtile.caches import bounded_cache
from symtile.errors import ArgumentError
from symtile.frontends.hlo.type_syntax import integer, integers
from symtile.graph import operations as ops
from symtile.graph.graph import Computation
from symtile.graph.types import ArrayType, TupleType, Type
from symtile.indexing import Padding, WindowAxis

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
# One axis of a slice, or else a stray character.
_SLICE = re.compile(r"\[({0}):({0})(?::({0}))?+\](?:,|$)|.".format(r"[+-]?+[0-9]{1,19}+"))


class Attributes:
    """An instruction's attributes by name, and its declared type.

    `used_type` says whether the type was asked for. If not, the operation serves any type.
    """

    def __init__(
        self,
        texts: Mapping[str, str],
        computations: Mapping[str, Computation],
        declared: Type | None,
    ) -> None:
        self._texts = texts
        self._computations = computations
        self._declared = declared
        self.used_type = False

    def declared(self) -> Type | None:
        self.used_type = True
        return self._declared

    def type(self) -> Type:
        return written(self.declared())

    def array(self) -> ArrayType:
        declared = self.type()
        if isinstance(declared, TupleType):
            raise ArgumentError(f"its result must be an array, not the tuple {declared}")
        return declared

    def element(self) -> str | None:
        return self.array().element if self.declared() else None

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
        return tuple(self._computations[callee] for callee in names)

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


def written(declared: Type | None) -> Type:
    if declared is None:
        raise ArgumentError("its type does not follow from its operands, so it must be written")
    return declared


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


@bounded_cache(4096)
def _padding(text: str) -> Padding:
    amounts = integers(text, "_")
    if len(amounts) not in (2, 3):
        raise ArgumentError(f"padding is written low_high or low_high_interior, not {text!r:.40}")
    return Padding(*amounts)


def _pad(a: Attributes) -> ops.Pad:
    text = a.text("padding", "")
    return ops.Pad(tuple(map(_padding, text.split("x"))) if text else ())


def _slice(a: Attributes) -> ops.Slice:
    starts, limits, strides = [], [], []
    for start, limit, stride in _SLICE.findall("".join(a.text("slice").split())):
        if not start:
            raise ArgumentError("a slice is written {[start:limit], [start:limit:stride], ...}")
        starts.append(int(start))
        limits.append(int(limit))
        strides.append(int(stride) if stride else 1)
    return ops.Slice(tuple(starts), tuple(limits), tuple(strides))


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
        a.element(),
    )


def _dot(a: Attributes) -> ops.Dot:
    return ops.Dot(
        a.integers("lhs_contracting_dims", ""),
        a.integers("rhs_contracting_dims", ""),
        a.integers("lhs_batch_dims", ""),
        a.integers("rhs_batch_dims", ""),
        a.element(),
    )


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
    gives_tuple = isinstance(a.declared(), TupleType)
    return ops.Scan(axis, carries, a.flag("is_reverse"), a.computation("to_apply"), gives_tuple)


def _top_k(a: Attributes) -> ops.TopK:
    """Without the attribute `k`, as in the custom call, the result's last axis gives it."""
    largest = a.flag("largest", "true")
    if "k" in a:
        return ops.TopK(a.integer("k"), largest)
    leaves = a.type().leaves
    return ops.TopK(leaves[0].shape[-1] if leaves and leaves[0].rank else 0, largest)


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
        return _top_k(a)
    if target in _ANNOTATIONS:
        return ops.Copy()
    routine = _LAPACK.fullmatch(target)
    known = _lapack_call(routine[1], a.text("backend_config", "")) if routine else None
    return known or ops.Unknown(a.type(), target)


def _device_id(a: Attributes) -> ops.Unknown:
    return ops.Unknown(a.declared() or ArrayType("u32", ()))


_BUILDERS: dict[str, Callable[[Attributes], ops.Operation]] = {
    "add-dependency": lambda a: ops.Copy(),
    "after-all": lambda a: ops.AfterAll(),
    "async": lambda a: ops.Call(a.computation("calls")),
    "batch-norm-grad": functools.partial(_batch_norm, "grad"),
    "batch-norm-inference": functools.partial(_batch_norm, "inference"),
    "batch-norm-training": functools.partial(_batch_norm, "training"),
    "bitcast": lambda a: ops.Bitcast(a.array()),
    "bitcast-convert": lambda a: ops.BitcastConvert(a.array().element),
    "broadcast": lambda a: ops.Broadcast(a.array().shape, a.integers("dimensions", "")),
    "call": lambda a: ops.Call(a.computation("to_apply")),
    "cholesky": lambda a: ops.Cholesky(a.flag("lower")),
    "compare": _compare,
    "concatenate": lambda a: ops.Concatenate(a.integer("dimensions")),
    "conditional": _conditional,
    "convert": lambda a: ops.Convert(a.array().element),
    "convolution": _convolution,
    "copy": lambda a: ops.Copy(),
    "custom-call": _custom_call,
    "domain": lambda a: ops.Copy(),
    "dot": _dot,
    "dynamic-slice": lambda a: ops.DynamicSlice(a.integers("dynamic_slice_sizes")),
    "dynamic-update-slice": lambda a: ops.DynamicUpdateSlice(),
    "fft": lambda a: ops.Fft(a.text("fft_type").upper(), a.integers("fft_length"), a.element()),
    "fusion": lambda a: ops.Call(a.computation("calls")),
    "gather": _gather,
    "get-dimension-size": lambda a: ops.GetDimensionSize(a.integer("dimensions")),
    "get-tuple-element": lambda a: ops.GetTupleElement(a.integer("index")),
    "iota": lambda a: ops.Iota(a.array(), a.integer("iota_dimension")),
    "map": lambda a: ops.Map(a.computation("to_apply")),
    "opt-barrier": lambda a: ops.Copy(),
    "pad": _pad,
    "partition-id": _device_id,
    "ragged-dot": _ragged_dot,
    "reduce": lambda a: ops.Reduce(a.integers("dimensions"), a.computation("to_apply")),
    "reduce-precision": lambda a: ops.ReducePrecision(
        a.integer("exponent_bits"), a.integer("mantissa_bits")
    ),
    "reduce-window": lambda a: ops.ReduceWindow(a.window(), a.computation("to_apply")),
    "replica-id": _device_id,
    "reshape": lambda a: ops.Reshape(a.array().shape),
    "reverse": lambda a: ops.Reverse(a.integers("dimensions")),
    "scaled-dot": _dot,
    "scan": _scan,
    "scatter": _scatter,
    "select-and-scatter": lambda a: ops.SelectAndScatter(
        a.window(), a.computation("select"), a.computation("scatter")
    ),
    "set-dimension-size": lambda a: ops.Unknown(None),  # an axis `<=n` counts as `n`
    "slice": _slice,
    "sort": lambda a: ops.Sort(a.integer("dimensions"), a.computation("to_apply")),
    "stochastic-convert": lambda a: ops.StochasticConvert(a.array().element),
    "topk": _top_k,
    "transpose": lambda a: ops.Transpose(a.integers("dimensions")),
    "triangular-solve": _triangular_solve,
    "tuple": lambda a: ops.Tuple(),
    "while": lambda a: ops.While(a.computation("condition"), a.computation("body")),
}


def build_operation(opcode: str, attributes: Attributes) -> ops.Operation:
    if opcode in _BUILDERS:
        return _BUILDERS[opcode](attributes)
    return ops.Elementwise(opcode) if opcode in ops.FUNCTIONS else ops.Unknown(attributes.type())
