"""Writes the statements of a kernel as the body of a Triton function."""

import math
from collections.abc import Iterable, Mapping, Sequence

from symtile.affine import Atom, Expr, Var, as_expr, simplify
from symtile.backends.refusals import operations_of, refusal
from symtile.backends.triton.elements import container, triton_type
from symtile.backends.triton.functions import FunctionWriter, wrapped_integer
from symtile.dtypes import ELEMENTS
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.kernel.body.axes import KernelAxis
from symtile.kernel.body.build import Body
from symtile.kernel.writing import BodyWriter, Names, TextScope, number_text, tuple_text

MAX_TILE_ELEMENTS = 1 << 20

_LARGEST_INT32 = 2**31 - 1
_LEAST_DOT_DEPTH = {
    "f16": 16,
    "bf16": 16,
    "f32": 16,
    "f64": 16,
    "s8": 32,
    "f8e4m3fn": 32,
    "f8e5m2": 32,
}
_COMBINERS = {"multiply": "multiply", "and": "bitwise_and", "or": "bitwise_or"}
_REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min", "xor": "xor_sum"}
_ON_BOOLEANS = {"add": "max", "or": "max", "multiply": "min", "and": "min"}


def padded(size: int) -> int:
    return 1 << (size - 1).bit_length()


class TritonWriter(BodyWriter):
    """`pointers` names the array of each load, and `stored` that of each output.

    It collects `sizes`, the named constants that the text has, and `library`, the functions that it
    calls. `combiners` has the source of the functions that it defines.
    """

    module = "tl"
    truncates = True

    def __init__(
        self, body: Body, names: Names, pointers: Mapping[Value, str], stored: Sequence[str]
    ) -> None:
        super().__init__(body, names)
        self.sizes: dict[str, int] = {}
        self.library: set[str] = set()
        self.combiners: list[str] = []
        self._pointers = pointers
        self._stored = stored
        self._constants: dict[str, str] = {}
        self._functions = FunctionWriter(self.library, self.tile)
        self._shifts = _softmax_maxima(body)
        self._is_wide = False

    # Sizes and indices

    def constant(self, hint: str, value: int) -> str:
        """The name of a `tl.constexpr` parameter."""
        if hint not in self._constants:
            self._constants[hint] = name = self.names.fresh(hint)
            self.sizes[name] = value
        return self._constants[hint]

    def size_text(self, axis: KernelAxis) -> str:
        return self.constant(f"BLOCK_{axis.name.upper()}", axis.size)

    def lane_size(self, lane: Var) -> str:
        axis, size = self.axis_of[lane], padded(lane.extent)
        if axis.lanes == (lane,) and size > lane.extent:
            return self.constant(f"PADDED_{axis.name.upper()}", size)
        return self.size_text(axis) if axis.lanes == (lane,) else str(size)

    def lane(self, lane: Var) -> str:
        return f"tl.arange(0, {self.lane_size(lane)})"

    def index(self, e: Expr, lanes: ir.Lanes) -> str:
        # Masked lanes may overflow, but that does no harm.
        self._is_wide, outer = _needs_64_bits(e), self._is_wide
        text, self._is_wide = super().index(e, lanes), outer
        return text

    def variable_text(self, atom: Atom, text: str) -> str:
        is_narrow = not _needs_64_bits(atom)
        return f"tl.cast({text}, tl.int64)" if self._is_wide and is_narrow else text

    def counter_text(self, axis: KernelAxis) -> str:
        text = super().counter_text(axis)
        return f"tl.cast({text}, tl.int64)" if _needs_64_bits(axis.position) else text

    def typed_index(self, op: ir.Index, lanes: ir.Lanes) -> str:
        text = self.index(op.expr, lanes)
        is_typed = op.element == "s32" and not _needs_64_bits(op.expr)
        return text if is_typed else f"tl.cast({text}, {triton_type(op.element)})"

    def clamped(self, op: ir.Offset) -> str:
        (start,), (lower, upper) = op.operands, op.variable.bounds
        text = self.tile(start)
        if ELEMENTS[start.element].bits < ELEMENTS[op.element].bits:
            text = f"{text}.to({triton_type(op.element)})"
        text = f"tl.minimum(tl.maximum({text}, {lower}), {upper})"
        is_typed = start.element == op.element or ELEMENTS[start.element].bits < 32
        return text if is_typed else f"{text}.to({triton_type(op.element)})"

    def address(self, array: Value, index: Sequence[Expr]) -> Sequence[Expr]:
        flat = as_expr(0)
        for e, extent in zip(index, array.type.shape, strict=True):
            flat = flat * extent + e
        return [simplify(flat)]

    def _pointer(self, base: str, access: ir.Load | ir.Store) -> str:
        (offset,) = self.address(access.array, access.index)
        if offset == 0 and not access.lanes:
            return base
        text = self.index(offset, access.lanes)
        # Terms go onto the pointer one by one, so that only the last sum has the tile's shape.
        is_safe = not _needs_64_bits(offset) and not text.startswith("-")
        text = f"{base} + {text}" if is_safe else f"{base} + ({text})"
        if self.lanes_of(offset, access.lanes) != access.lanes:
            text = f"{text} + tl.zeros({tuple_text(self.shape(access.lanes))}, tl.int32)"
        return text

    def _mask(self, access: ir.Load | ir.Store) -> list[str]:
        if access.predicate.is_trivial:
            return []
        return [f"mask={self.predicate(access.predicate, access.lanes)}"]

    # Operations

    def literal(self, op: ir.Literal) -> str:
        return number_text(op)

    def transposed(self, text: str, order: Sequence[int]) -> str:
        return f"tl.trans({text})" if len(order) == 2 else f"tl.permute({text}, {tuple(order)})"

    def filled(self, op: ir.Op, lanes: ir.Lanes) -> str:
        shape, dtype = tuple_text(self.shape(lanes)), triton_type(op.element)
        if isinstance(op, ir.Literal) and number_text(op) in ("0", "0.0"):
            return f"tl.zeros({shape}, {dtype})"
        if isinstance(op, ir.Literal):
            return f"tl.full({shape}, {number_text(op)}, {dtype})"
        text = self._functions.typed(op, lanes)
        return text if set(op.lanes) == set(lanes) else f"tl.broadcast_to({text}, {shape})"

    def load(self, op: ir.Load) -> str:
        self._require_fits(op.origin, op.lanes)
        other = [f"other={self._functions.argument(op.fill, ())}"] if op.fill else []
        if op.fill and ELEMENTS[op.element].bits < 64:
            other = [f"other={number_text(op.fill)}"]
        arguments = [self._pointer(self._pointers[op.array], op), *self._mask(op), *other]
        return wrapped_integer(f"tl.load({', '.join(arguments)})", op.element)

    def store(self, store: ir.Store) -> None:
        self._require_fits(store.array, store.lanes)
        value = self._functions.argument(store.value, store.lanes)
        arguments = [self._pointer(self._stored[store.number], store), value, *self._mask(store)]
        self.line("", f"tl.store({', '.join(arguments)})", f"{store.array} = {store.array.type}")

    def compute(self, op: ir.Compute) -> str:
        self._require_fits(op.origin, op.lanes)
        if op in self._shifts:
            return f"tl.maximum({', '.join(self.tile(x, op.lanes) for x in op.operands)})"
        return self._functions.text(op)

    def reduce(self, op: ir.ReduceLanes) -> str:
        main = max(op.operands, key=lambda x: len(x.lanes))
        lanes = op.lanes + op.reduced
        if tuple(v for v in main.lanes if v not in op.reduced) == op.lanes and len(
            main.lanes
        ) == len(lanes):
            lanes = main.lanes
        self._require_fits(op.origin, lanes)
        texts = [self.filled(x, lanes) for x in op.operands]
        axes = sorted(map(lanes.index, op.reduced), reverse=True)
        if isinstance(op.combiner, str):
            return self._reduced(op, op.combiner, texts[0], axes)
        text, name = tuple_text(texts), self._combiner(op, op.combiner)
        for axis in axes:
            text = f"tl.reduce({text}, {axis}, {name})"
        return text

    def _reduced(self, op: ir.Op, function: str, text: str, axes: Iterable[int]) -> str:
        kind, bits, _ = ELEMENTS[op.element]
        if kind == "pred":
            text = f"({text}).to(tl.int32)"
        name = _ON_BOOLEANS.get(function) if kind == "pred" else None
        name = name or _REDUCTIONS.get(function)
        for axis in axes:
            if name is None:
                self.library.add(_COMBINERS[function])
                text = f"tl.reduce({text}, {axis}, {_COMBINERS[function]})"
            elif kind == "float" and name != "sum" and op not in self._shifts:
                text = self._functions.call(f"{name}_or_nan", text, axis)
            else:
                text = f"tl.{name}({text}, {axis})"
        if kind == "pred":
            return f"{text} != 0"
        # Triton reduces narrow integers in 32 bits.
        return (
            wrapped_integer(f"{text}.to({triton_type(op.element)})", op.element)
            if bits < 32
            else text
        )

    def _combiner(self, op: ir.Op, combiner: ir.Combiner) -> str:
        """Defines a function for `tl.reduce`, and gives its name."""
        name, half = self.names.fresh(f"combine_{self.hint(op)}"), len(combiner.arguments) // 2
        parameters = [
            self.names.fresh(f"{side}{n}") for side in ("left", "right") for n in range(half)
        ]
        known = dict(zip(combiner.arguments, parameters, strict=True))
        outer, self.scopes = self.scopes, [TextScope(4, known=known)]
        steps = [x for x in ir.reachable(combiner.results) if isinstance(x, ir.Compute)]
        self.write(steps, combiner.results)
        self.line("return ", ", ".join(self._functions.typed(x, ()) for x in combiner.results))
        lines, self.scopes = self.scopes[0].lines, outer
        self.combiners.append(
            "\n".join(["@triton.jit", f"def {name}({', '.join(parameters)}):", *lines])
        )
        return name

    def dot(self, op: ir.DotLanes) -> str:
        x, y, *addend = op.operands
        batch = tuple(v for v in op.lanes if v in x.lanes and v in y.lanes)
        rows, columns = (tuple(v for v in op.lanes if v not in side.lanes) for side in (y, x))
        depth = math.prod(padded(v.extent) for v in op.reduced)
        if not (rows and columns and depth >= _LEAST_DOT_DEPTH.get(x.element, math.inf)):
            return self._multiplied_and_summed(op)
        self._require_fits(op.origin, op.lanes)
        arguments = [
            self._matrices(x, batch, rows, op.reduced),
            self._matrices(y, batch, op.reduced, columns),
        ]
        arguments += [self._matrices(z, batch, rows, columns) for z in addend]
        if x.element == "f32":  # the default would round the operands to 10 bits of mantissa
            arguments.append('input_precision="ieee"')
        if op.element != "f32":
            arguments.append(f"out_dtype={triton_type(op.element)}")
        text = f"tl.dot({', '.join(arguments)})"
        if max(map(len, (batch, rows, columns))) > 1:
            return f"tl.reshape({text}, {tuple_text(self.shape(op.lanes))})"
        return text

    def _matrices(self, op: ir.Op, *groups: ir.Lanes) -> str:
        """`op` with one axis for each group of lanes that is not empty."""
        text = self.tile(op, tuple(lane for group in groups for lane in group))
        if max(map(len, groups)) == 1:
            return text
        return f"tl.reshape({text}, {tuple_text(' * '.join(self.shape(g)) for g in groups if g)})"

    def _multiplied_and_summed(self, op: ir.DotLanes) -> str:
        x, y, *addend = op.operands
        lanes = op.lanes + op.reduced
        for side in (x, y):  # a matrix that meets a vector needs no transposing
            if tuple(v for v in side.lanes if v not in op.reduced) == op.lanes:
                lanes = side.lanes
        self._require_fits(op.origin, lanes)
        factors = [self.tile(side, lanes) for side in (x, y)]
        if container(x.element) != op.element:
            factors = [f"{factor}.to({triton_type(op.element)})" for factor in factors]
        axes = sorted(map(lanes.index, op.reduced), reverse=True)
        total = self._reduced(op, "add", " * ".join(factors), axes)
        return " + ".join([*(self.tile(z, op.lanes) for z in addend), total])

    def _require_fits(self, value: Value | None, lanes: ir.Lanes) -> None:
        shape = tuple(padded(lane.extent) for lane in lanes)
        if math.prod(shape) > MAX_TILE_ELEMENTS:
            raise refusal(
                "Triton",
                value,
                f"its tile of {shape} has over {MAX_TILE_ELEMENTS:,} elements",
                "use smaller sizes, and cut the loops too with reductions=True or --reductions",
            )


def _needs_64_bits(e: Expr) -> bool:
    """Whether `e`, or a sum on the way to it, can pass the range of an int32."""
    reach = abs(e.constant) + sum(abs(k) * max(-atom.lower, atom.upper) for atom, k in e.terms)
    return reach > _LARGEST_INT32 or any(
        _needs_64_bits(x) for atom, _ in e.terms for x in atom.operands
    )


def _softmax_maxima(body: Body) -> set[ir.Op]:
    """The maxima that are subtracted from their own operands, for a sum of exponentials.

    A NaN among the operands reaches that sum anyway, so Triton's own maximum may ignore it.
    """
    found: set[ir.Op] = set()
    for op in operations_of(body):
        if isinstance(op, ir.ReduceLanes) and op.combiner == "add":
            for term in _nearby(op.operands[0], ("convert", "select")):
                if isinstance(term, ir.Compute) and term.function == "exponential":
                    functions = ("subtract", "multiply", "convert", "select", "maximum")
                    near = _nearby(term.operands[0], functions)
                    maxima = {
                        x for x in near if isinstance(x, ir.ReduceLanes) and x.combiner == "maximum"
                    }
                    maxima = {x for x in maxima if x.operands[0] in near}
                    updates = (
                        x for x in near if isinstance(x, ir.Compute) and x.function == "maximum"
                    )
                    found |= maxima | {x for x in updates if not maxima.isdisjoint(x.operands)}
    return found


def _nearby(op: ir.Op, functions: Sequence[str]) -> set[ir.Op]:
    """`op`, and the operations that it is made from through only these functions."""
    found, pending = set(), [op]
    while pending:
        if (x := pending.pop()) not in found:
            found.add(x)
            pending += x.operands if isinstance(x, ir.Compute) and x.function in functions else ()
    return found
