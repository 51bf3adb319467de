"""Writes the statements of a kernel as the body of a Triton function."""

import ast
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from symtile.backends.refusals import refusal
from symtile.backends.triton.addresses import AddressWriter, broadcastable, needs_64_bits
from symtile.backends.triton.elements import container, triton_type
from symtile.backends.triton.functions import FunctionWriter, wrapped_integer
from symtile.backends.triton.lanes import is_matmul, padded, volume
from symtile.backends.triton.operands import masked_loads, operand_orders
from symtile.backends.triton.partials import with_partial_results
from symtile.backends.triton.softmax import ScaledScores, scaled_scores, softmax_operations
from symtile.backends.triton.steps import stretches
from symtile.dtypes import ELEMENTS
from symtile.errors import LimitError
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body
from symtile.kernel.writing import INDENT, Names, TextScope, number_text, reduction_name, tuple_text

MAX_TILE_ELEMENTS = 1 << 20
MAX_NESTED_FORS = 20
"""Python compiles no more `for` statements within each other."""

_COMBINERS = {"multiply": "multiply", "and": "bitwise_and", "or": "bitwise_or"}


class TritonWriter(AddressWriter):
    """`loaded` names the array of each load, and `stored` that of each output.

    It collects `library`, the functions that the text calls, and `combiners`, the source of those
    that it defines. It notes whether the text `has_log2_e`, and whether it `has_exp_scaled`.
    """

    def __init__(
        self, body: Body, names: Names, loaded: Mapping[Value, str], stored: Sequence[str]
    ) -> None:
        super().__init__(body, names)
        self.library: set[str] = set()
        self.combiners: list[str] = []
        self.has_log2_e = self.has_exp_scaled = False
        self._loaded = loaded
        self._stored = stored
        self._functions = FunctionWriter(self.library, self.tile)
        self._in_softmax = softmax_operations(body)
        self._scaled: dict[ir.Op, ScaledScores] = {}  # by its exponential, and by its maximum
        self._orders = operand_orders(body)
        self._masked = {x.operands[1]: load for x, load in masked_loads(body).items()}

    def write(self, statements: Sequence[ir.Statement], results: Iterable[ir.Op] = ()) -> None:
        """A whole body starts by refusing other sizes, for which its masks would be wrong."""
        super().write(statements, results)
        if statements is self.body.statements:
            sizes = sorted(x for x in self.sizes.items() if x[0] != "BAND")
            self.scopes[0].lines[:0] = [f"    tl.static_assert({x} == {n})" for x, n in sizes]

    # Loops

    def loop(self, loop: ir.ForLoop) -> None:
        enclosing = (self.scopes[-1].indent - self.scopes[0].indent) // INDENT
        if enclosing + len(self.loop_levels(loop)) > MAX_NESTED_FORS:
            raise LimitError(
                f"the Triton kernel has over {MAX_NESTED_FORS} `for` statements within each other",
                fix="take some reductions whole, or partition the program",
            )
        loop, totals = with_partial_results(loop)
        names = self.start_accumulators(loop)
        for part, originals, comment in stretches(loop):
            self._in_softmax |= {new for new, old in originals.items() if old in self._in_softmax}
            self._orders |= {x: self._orders[y] for x, y in originals.items() if y in self._orders}
            carried = dict(zip(part.accumulators, names.values(), strict=True))
            self.write_steps(self._without_scaling(part), carried, comment)
        known = self.scopes[-1].known
        known.update({("total", x): name for x, name in names.items()})
        for accumulator, total in totals.items():
            self.write([*total.operands, total])
            known["total", accumulator] = self.tile(total, accumulator.lanes)

    def _without_scaling(self, loop: ir.ForLoop) -> ir.ForLoop:
        """`loop` less the operations that `exp_scaled` does the work of."""
        readers: dict[ir.Op, list[ir.Op]] = defaultdict(list)
        for op in ir.reachable(x.update for x in loop.accumulators):
            for x in op.operands:
                readers[x].append(op)
        for accumulator in loop.accumulators:
            readers[accumulator.update].append(accumulator)
        skipped: list[ir.Statement] = []
        for op in readers.keys() & self._in_softmax & set(loop.body):
            if len(op.operands) == 1 and (scores := scaled_scores(op, readers)):
                self._scaled[op] = self._scaled[scores.maximum] = scores
                skipped += scores.skipped
        body = [x for x in loop.body if x not in skipped]
        return ir.ForLoop(loop.steps, loop.ranges, loop.accumulators, body)

    def update(self, name: str, text: str) -> None:
        match ast.parse(text, mode="eval").body:
            case ast.BinOp(ast.Name(left), ast.Add(), right) if left == name:
                self.line(f"{name} += ", ast.unparse(right))
            case _:
                super().update(name, text)

    def uses_of(self, op: ir.Op) -> Sequence[ir.Op]:
        if scores := self._scaled.get(op):
            return [scores.product] if op is scores.maximum else [scores.product, scores.shift]
        return op.operands

    def hint(self, op: ir.Op) -> str:
        is_weights = op in self._in_softmax and isinstance(op, ir.Compute) and not op.role
        return "weights" if is_weights and len(op.operands) == 1 else super().hint(op)

    # Indices as values

    def typed_index(self, op: ir.Index, lanes: ir.Lanes) -> str:
        text = self.index(op.expr, lanes)
        is_typed = op.element == "s32" and not needs_64_bits(op.expr)
        return text if is_typed else f"tl.cast({text}, {triton_type(op.element)})"

    def clamped(self, op: ir.Offset) -> str:
        (start,), (lower, upper) = op.operands, op.variable.bounds
        text = self.tile(start)
        if ELEMENTS[start.element].bits < ELEMENTS[op.element].bits:
            text = f"{text}.to({triton_type(op.element)})"
        text = f"tl.minimum(tl.maximum({text}, {lower}), {upper})"
        is_typed = start.element == op.element or ELEMENTS[start.element].bits < 32
        return text if is_typed else f"{text}.to({triton_type(op.element)})"

    # Operations

    def tile(self, op: ir.Op, lanes: ir.Lanes | None = None) -> str:
        if op in self._orders and isinstance(op, ir.Load | ir.Compute):
            return self.aligned(self.lookup(op), self._orders[op], lanes or op.lanes)
        return super().tile(op, lanes)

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
        if op.element == "pred" and lanes and not op.lanes:
            text = broadcastable(text)
        return text if set(op.lanes) == set(lanes) else f"tl.broadcast_to({text}, {shape})"

    def load(self, op: ir.Load) -> str:
        self._require_fits(op.origin, op.lanes)
        op = dataclasses.replace(self._masked.get(op, op), lanes=self._orders.get(op, op.lanes))
        other = [f"other={self._functions.argument(op.fill, ())}"] if op.fill else []
        if op.fill and ELEMENTS[op.element].bits < 64:
            other = [f"other={number_text(op.fill)}"]
        mask = self.mask(op)
        arguments = [self.pointers(self._loaded[op.array], op), *mask, *(other if mask else ())]
        return wrapped_integer(f"tl.load({', '.join(arguments)})", op.element)

    def store(self, store: ir.Store) -> None:
        self._require_fits(store.array, store.lanes)
        value = self._functions.argument(store.value, store.lanes)
        arguments = [self.pointers(self._stored[store.number], store), value, *self.mask(store)]
        self.line("", f"tl.store({', '.join(arguments)})", f"{store.array} = {store.array.type}")

    def compute(self, op: ir.Compute) -> str:
        self._require_fits(op.origin, op.lanes)
        if op.function == "select" and op.operands[1] in self._masked:
            return self.tile(op.operands[1], self._orders.get(op, op.lanes))
        if op in self._orders:
            return self._functions.text(dataclasses.replace(op, lanes=self._orders[op]))
        if op not in self._in_softmax or op.element != "f32":
            return self._functions.text(op)
        if scores := self._scaled.get(op):
            self.has_log2_e = self.has_exp_scaled = True
            x, shift = (self.tile(x, op.lanes) for x in (scores.product, scores.shift))
            return f"exp_scaled({x}, {scores.scale:.9}, {shift})"
        if op.function == "exponential":
            self.has_log2_e = True
            return f"tl.exp2({self.tile(op.operands[0], op.lanes)} * LOG2_E)"
        if op.function == "maximum":
            return f"tl.maximum({', '.join(self.tile(x, op.lanes) for x in op.operands)})"
        return self._functions.text(op)

    def reduce(self, op: ir.ReduceLanes) -> str:
        lanes = op.operand_lanes
        self._require_fits(op.origin, lanes)
        axes = self._places(op.reduced, lanes)
        if scores := self._scaled.get(op):  # a positive scale keeps the order
            largest = self._reduced(op, "maximum", self.tile(scores.product, lanes), axes)
            return largest if scores.scale == 1 else f"{largest} * {scores.scale:.9}"
        texts = [self.filled(x, lanes) for x in op.operands]
        if isinstance(op.combiner, str):
            return self._reduced(op, op.combiner, texts[0], axes)
        text, name = tuple_text(texts), self._combiner(op, op.combiner)
        for axis in axes:
            text = f"tl.reduce({text}, {axis}, {name})"
        return text

    def scan(self, op: ir.ScanLane) -> str:
        self._require_fits(op.origin, op.lanes)
        arguments = [self.filled(op.operands[0], op.lanes), *self._places((op.lane,), op.lanes)]
        name = {"add": "cumsum", "multiply": "cumprod"}.get(op.function, "associative_scan")
        if name == "associative_scan":
            self.library.add(op.function)
            arguments.append(op.function)
        arguments += ["reverse=True"] if op.reverse else []
        return f"tl.{name}({', '.join(map(str, arguments))})"

    def _places(self, reduced: ir.Lanes, lanes: ir.Lanes) -> list[int]:
        """The numbers of the axes that hold the `reduced` lanes, from the last."""
        return sorted(map(self.axes(lanes).index, self.axes(reduced)), reverse=True)

    def _reduced(self, op: ir.Op, function: str, text: str, axes: Iterable[int]) -> str:
        kind, bits, _ = ELEMENTS[op.element]
        if kind == "pred":
            text = f"({text}).to(tl.int32)"
        name = "xor_sum" if function == "xor" else reduction_name(function, op.element)
        for axis in axes:
            if name is None:
                self.library.add(_COMBINERS[function])
                text = f"tl.reduce({text}, {axis}, {_COMBINERS[function]})"
            elif kind == "float" and name != "sum" and op not in self._in_softmax:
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
        name = self.names.fresh(f"combine_{self.hint(op)}", is_global=True)
        half = len(combiner.arguments) // 2
        outer, self.scopes = self.scopes, [TextScope(4)]
        with self.names.local(()):
            sides = itertools.product(("left", "right"), range(half))
            parameters = [self.names.fresh(f"{side}{n}") for side, n in sides]
            self.scopes[0].known.update(zip(combiner.arguments, parameters, strict=True))
            self.scopes[0].known["result", combiner.results[-1]] = name
            steps = [x for x in ir.reachable(combiner.results) if isinstance(x, ir.Compute)]
            self.write(steps, combiner.results)
            self.line("return ", ", ".join(self._functions.typed(x, ()) for x in combiner.results))
        lines, self.scopes = self.scopes[0].lines, outer
        self.combiners.append(
            "\n".join(["@triton.jit", f"def {name}({', '.join(parameters)}):", *lines])
        )
        return name

    def dot(self, op: ir.DotLanes) -> str:
        if not is_matmul(op):
            return self._multiplied_and_summed(op)
        x, y, *addend = op.operands
        batch, rows, columns = ir.matrix_lanes(op)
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
        if any(len(self.axes(lanes)) > 1 for lanes in (batch, rows, columns)):
            return f"tl.reshape({text}, {tuple_text(self.shape(op.lanes))})"
        return text

    def _matrices(self, op: ir.Op, *groups: ir.Lanes) -> str:
        """`op` with one axis for each group of lanes that is not empty."""
        text = self.tile(op, tuple(lane for group in groups for lane in group))
        if all(len(self.axes(lanes)) <= 1 for lanes in groups):
            return text
        return f"tl.reshape({text}, {tuple_text(' * '.join(self.shape(g)) for g in groups if g)})"

    def _multiplied_and_summed(self, op: ir.DotLanes) -> str:
        x, y, *addend = op.operands
        lanes = op.operand_lanes
        self._require_fits(op.origin, lanes)
        factors = [self.tile(side, lanes) for side in (x, y)]
        if container(x.element) != op.element:
            factors = [f"{factor}.to({triton_type(op.element)})" for factor in factors]
        total = self._reduced(op, "add", " * ".join(factors), self._places(op.reduced, lanes))
        return " + ".join([*(self.tile(z, op.lanes) for z in addend), total])

    def _require_fits(self, value: Value | None, lanes: ir.Lanes) -> None:
        lanes = self.held_lanes(lanes)
        if volume(lanes) > MAX_TILE_ELEMENTS:
            shape = tuple(padded(lane.extent) for lane in lanes)
            raise refusal(
                "Triton",
                value,
                f"its tile of {shape} has over {MAX_TILE_ELEMENTS:,} elements",
                "use smaller sizes, and cut the loops too with reductions=True or --reductions",
            )
