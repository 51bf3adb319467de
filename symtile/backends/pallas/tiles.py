"""Writes a kernel's operations on tiles, and the loops that run within it, in JAX."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from symtile.affine import Bound, Division, Expr, Var
from symtile.backends.pallas.functions import cast, converted, function_text, jax_type
from symtile.backends.pallas.rounding import WORD_BITS
from symtile.dtypes import ELEMENTS
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.kernel.body.axes import KernelAxis
from symtile.kernel.body.build import Body
from symtile.kernel.body.builder import number_of
from symtile.kernel.writing import (
    BodyWriter,
    Names,
    TextScope,
    number_text,
    reduction_name,
    tuple_text,
    wrapped,
)

_MOST_UNROLLED = 64
_WITHIN_INT8 = {"pred", "s2", "u2", "s4", "u4", "s8"}
_PYTHON_NUMBERS = ("f32", "s32")


class JaxWriter(BodyWriter):
    """All but the loads and stores. It collects the module's `constants` and `functions`."""

    module = "jnp"

    def __init__(self, body: Body, reserved: Sequence[str]) -> None:
        super().__init__(body, names := Names(reserved))
        self._reserved = reserved
        self.functions: dict[str, str] = {}
        self.on_grid: frozenset[Var] = frozenset()
        """The counters that have their values from the grid, where the text now is."""
        self._unrolled: frozenset[Var] = frozenset()
        self._sizes = {x: names.fresh(f"BLOCK_{x.name.upper()}") for x in body.axes if x.lanes}
        self.constants = {name: axis.size for axis, name in self._sizes.items()}
        self._is_scalar = False

    # Sizes and indices

    def size_text(self, axis: KernelAxis) -> str:
        return self._sizes[axis]

    def lane(self, lane: Var) -> str:
        if self._is_scalar:
            return self.lookup(lane)
        return f"lax.iota(jnp.int32, {self.lane_size(lane)})"

    def address(self, array: Value, index: Sequence[Expr]) -> Sequence[Expr]:
        return ()

    def is_static(self, e: Expr) -> bool:
        """Whether the text of `e` gives a Python number."""
        is_plain = all(isinstance(atom, Var | Division) for atom in e.atoms())
        return is_plain and e.variables <= self._unrolled

    def test_name(self, bound: Bound, lanes: ir.Lanes) -> str:
        """Mosaic cannot give a tile of booleans a new axis, so each test is made on all lanes."""
        e = self.by_position(bound.expr)
        text = self._test(Bound(e, bound.interval), bound.expr, lanes)
        return self.define(f"{self.stem(e)}_mask", text, e.variables)

    # Tiles

    def literal(self, op: ir.Literal) -> str:
        text = number_text(op).replace('float("', "").replace('")', "")
        text = text.replace("inf", "jnp.inf").replace("nan", "jnp.nan")
        return text if op.element in _PYTHON_NUMBERS else f"{jax_type(op.element)}({text})"

    def tile(self, op: ir.Op, lanes: ir.Lanes | None = None) -> str:
        text = super().tile(op, lanes)
        if not isinstance(op, ir.Index | ir.Mask):
            return text
        is_typed = op.element in ("s32", "pred") and not all(map(self.is_static, ir.exprs_of(op)))
        return text if is_typed else f"{jax_type(op.element)}({text})"

    def aligned(self, text: str, own: ir.Lanes, lanes: ir.Lanes) -> str:
        return text if self._is_scalar else super().aligned(text, own, lanes)

    def transposed(self, text: str, order: Sequence[int]) -> str:
        return f"({text}).T" if len(order) == 2 else f"({text}).transpose{tuple(order)}"

    def filled(self, op: ir.Op, lanes: ir.Lanes) -> str:
        shape, dtype = tuple_text(self.shape(lanes)), jax_type(op.element)
        if isinstance(op, ir.Literal) and not any(op.value.tobytes()):
            return f"jnp.zeros({shape}, {dtype})"
        if isinstance(op, ir.Literal):
            return f"jnp.full({shape}, {self.literal(op)}, {dtype})"
        text = self.tile(op, lanes)
        return text if set(op.lanes) == set(lanes) else f"jnp.broadcast_to({text}, {shape})"

    def compute(self, op: ir.Compute) -> str:
        texts = [self.tile(x, op.lanes) for x in op.operands]
        if op.function == "select" and all(isinstance(x, ir.Literal) for x in op.operands[1:]):
            is_number = op.element in _PYTHON_NUMBERS  # it would take its type from its context
            texts[1] = f"{jax_type(op.element)}{texts[1]}" if is_number else texts[1]
        return function_text(op, texts)

    def reduce(self, op: ir.ReduceLanes) -> str:
        lanes = op.operand_lanes
        texts = [self.filled(x, lanes) for x in op.operands]
        if isinstance(op.combiner, ir.Combiner):
            return self._folded(op, op.combiner, texts, lanes)
        function, element = op.combiner, op.element
        name = reduction_name(function, element)
        if name is None or (element == "u32" and name != "sum"):
            pair = ir.Argument(element=element), ir.Argument(element=element)
            result = ir.Compute(element=element, operands=pair, function=function, origin=op.origin)
            return f"{self._folded(op, ir.Combiner(pair, (result,)), texts, lanes)}[0]"
        return self._reduced(name, texts[0], element, map(lanes.index, op.reduced))

    def scan(self, op: ir.ScanLane) -> str:
        x, axis = self.filled(op.operands[0], op.lanes), op.lanes.index(op.lane)
        return f"running_totals(jnp.{op.function}, {x}, {axis}, reverse={op.reverse})"

    def _reduced(self, name: str, text: str, element: str, axes: Iterable[int]) -> str:
        """Mosaic reduces only floats and int32, along one axis at a time."""
        wide = "f32" if ELEMENTS[element].kind == "float" else "s32"
        text = cast(text, element, wide)
        for axis in sorted(axes, reverse=True):
            text = f"({text}).{name}({axis})"
        return cast(text, wide, element)

    def _folded(
        self, op: ir.ReduceLanes, combiner: ir.Combiner, texts: Sequence[str], lanes: ir.Lanes
    ) -> str:
        name, half = self.names.fresh(f"combine_{self.hint(op)}"), len(combiner.arguments) // 2
        sides = [f"{side}{n}" for side in ("left", "right") for n in range(half)]
        with self.function(name, dict(zip(combiner.arguments, sides, strict=True))):
            steps = [x for x in ir.reachable(combiner.results) if isinstance(x, ir.Compute)]
            self.write(steps, combiner.results)
            self.line("return ", tuple_text(map(self.tile, combiner.results)))
        text = tuple_text(texts)
        for lane in reversed(op.reduced):
            text = f"fold({name}, {text}, {lanes.index(lane)})"
            lanes = tuple(v for v in lanes if v is not lane)
        return text

    @contextmanager
    def function(
        self,
        name: str,
        parameters: Mapping[Any, str],
        refs: Sequence[str] = (),
        called: Sequence[str] = (),
    ) -> Iterator[None]:
        """The scope of a function of the module, in which each tile is one of its elements.

        It takes `parameters`, which have hints for their names, and then `refs`.
        """
        outer = self.names, self.scopes, self._is_scalar, self._unrolled
        self.names = Names([*self._reserved, *self.constants, *refs, *called])
        known = {key: self.names.fresh(hint) for key, hint in parameters.items()}
        heading = wrapped("def ", f"{name}({', '.join([*known.values(), *refs])})", 0, ":")
        self.scopes = [TextScope(4, known=known)]
        self._is_scalar, self._unrolled = True, frozenset()
        yield
        self.functions[name] = "\n".join([*heading, *self.scopes[0].lines])
        self.names, self.scopes, self._is_scalar, self._unrolled = outer

    def dot(self, op: ir.DotLanes) -> str:
        x, y, *addend = op.operands
        batch, rows, columns = ir.matrix_lanes(op)
        if rows and columns and (element := matrix_element(op)):
            text = self._matrix_product(op, element, batch, rows, columns)
        else:
            lanes = op.operand_lanes
            factors = (cast(self.tile(side, lanes), side.element, op.element) for side in (x, y))
            axes = map(lanes.index, op.reduced)
            text = self._reduced("sum", " * ".join(factors), op.element, axes)
        return " + ".join([*(self.tile(z, op.lanes) for z in addend), text])

    def _matrix_product(
        self, op: ir.DotLanes, element: str, batch: ir.Lanes, rows: ir.Lanes, columns: ir.Lanes
    ) -> str:
        """The matrix unit takes one leading batch axis, and the right side either way round."""
        x, y = op.operands[:2]
        reduced = tuple(v for v in x.lanes if v in op.reduced)
        is_by_rows = y.lanes[-1] in reduced
        right = (columns, reduced) if is_by_rows else (reduced, columns)
        arguments = [
            converted(self._matrices(x, batch, rows, reduced), x.element, element),
            converted(self._matrices(y, batch, *right), y.element, element),
        ]
        if batch or is_by_rows:
            first = (0,) if batch else ()
            contracted = (len(first) + 1,), (len(first) + is_by_rows,)
            arguments.append(str((contracted, (first, first))))
        if element == "f32":  # the default would round the operands to bfloat16
            arguments.append('precision="highest"')
        else:
            arguments.append(f"preferred_element_type={jax_type(op.element)}")
        text = f"{'lax.dot_general' if batch or is_by_rows else 'jnp.dot'}({', '.join(arguments)})"
        if max(map(len, (batch, rows, columns))) > 1:
            return f"{self.assign('product', text)}.reshape({', '.join(self.shape(op.lanes))})"
        return text

    def _matrices(self, op: ir.Op, *groups: ir.Lanes) -> str:
        """`op` with one axis for each group of lanes that is not empty."""
        text = self.tile(op, tuple(lane for group in groups for lane in group))
        if max(map(len, groups)) == 1:
            return text
        sizes = (
            str(math.prod(v.extent for v in group)) if group[2:] else " * ".join(self.shape(group))
            for group in groups
            if group
        )
        return f"{text}.reshape({', '.join(sizes)})"

    # Loops within the kernel

    def loop(self, loop: ir.ForLoop) -> None:
        names = self.start_accumulators(loop)
        self.repeat(
            loop, list(names.values()), lambda: self._assign_together(self.step(loop, names))
        )
        self.scopes[-1].known.update({("total", x): name for x, name in names.items()})

    def repeat(self, loop: ir.ForLoop, carried: Sequence[str], step: Callable[[], None]) -> None:
        """Writes `step` within loops over `loop.steps`. It assigns to the names in `carried`."""
        if not loop.steps:
            step()
            return
        counter, *inner = loop.steps
        limits = [self.index(e, ()) for e in loop.ranges.get(counter, ())]
        name, state = self.names.fresh(self.counter_name(counter)), ", ".join(carried) or "None"
        is_unrolled = _unrolled_steps([loop]) <= _MOST_UNROLLED
        outer = self.on_grid, self._unrolled
        self.on_grid -= {counter}
        self._unrolled = self._unrolled | {counter} if is_unrolled else self._unrolled - {counter}
        function = "" if is_unrolled else self.names.fresh(f"{name}_body")
        with self.nested() as scope:
            scope.known[counter], margin = name, " " * self.scopes[-2].indent
            if is_unrolled:
                scope.lines.append(f"{margin}for {name} in range({counter.extent}):")
            else:
                scope.lines += ["", f"{margin}def {function}({name}, carry):"]
                scope.lines += wrapped(f"{state} = ", "carry", scope.indent) if carried else []
            self.repeat(dataclasses.replace(loop, steps=tuple(inner)), carried, step)
            if not is_unrolled:
                scope.lines += [*(wrapped("return ", state, scope.indent) if carried else []), ""]
        self.on_grid, self._unrolled = outer
        if not is_unrolled:
            arguments = ", ".join([*(limits or ["0", str(counter.extent)]), function, f"({state})"])
            self.line(f"{state} = " if carried else "", f"lax.fori_loop({arguments})")


def matrix_element(op: ir.DotLanes) -> str | None:
    """The narrowest type of the matrix unit that holds a dot's operands exactly, if any does."""
    sources = set(map(_source_element, op.operands[:2]))
    if op.operands[0].element == "s8" or (op.element == "s32" and sources <= _WITHIN_INT8):
        return "s8"
    if op.element != "f32":
        return None
    return "bf16" if all(x == "bf16" or ELEMENTS[x].bits <= 8 for x in sources) else "f32"


def _source_element(op: ir.Op) -> str:
    """The type that the values of `op` had, before they were widened to 32 bits or masked."""
    match op:
        case ir.Compute(function="convert", operands=(x,)) if op.element in ("f32", "s32"):
            return _source_element(x) if ELEMENTS[x.element].bits < WORD_BITS else op.element
        case ir.Compute(function="select", operands=(_, x, other)) if number_of(other) == 0:
            return _source_element(x)
    return op.element


def _unrolled_steps(statements: Iterable[ir.Statement]) -> float:
    """How many steps the loops among `statements` have, or infinity if that can vary."""
    return sum(
        math.prod(math.inf if v in loop.ranges else v.extent for v in loop.steps)
        * max(_unrolled_steps(loop.body), 1)
        for loop in statements
        if isinstance(loop, ir.ForLoop)
    )
