"""Writes Triton's index arithmetic: the lanes of a tile, its masks and its pointers."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symtile.affine import Atom, Bound, Expr, Var, as_expr, simplify, weighted_sum
from symtile.backends.triton.lanes import axis_order, is_matmul, merged_lanes, padded
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.kernel.body.axes import KernelAxis
from symtile.kernel.body.build import Body
from symtile.kernel.writing import BodyWriter, Names, tuple_text

LARGEST_INT32 = 2**31 - 1


class _AddressTerm(NamedTuple):
    """One term of an address: an atom or a window's coordinate, and its stride."""

    expr: Expr
    stride: int


class AddressWriter(BodyWriter):
    """Indices have 32 bits wherever that is enough. `sizes` collects the named constants."""

    module = "tl"
    truncates = True

    def __init__(self, body: Body, names: Names) -> None:
        super().__init__(body, names)
        self.sizes: dict[str, int] = {}
        self._constants: dict[str, str] = {}
        self._is_wide = False
        statements = list(ir.all_statements(body.statements))
        self._merged = merged_lanes(body, filter(is_matmul, statements))
        loops = [x for x in statements if isinstance(x, ir.ForLoop)]
        limits = [e for loop in loops for pair in loop.ranges.values() for e in pair]
        used = {v for e in (*self.index_exprs(), *limits) for v in self.by_position(e).variables}
        self._only_in_positions = {step for loop in loops for step in loop.steps} - used
        self._only_in_positions -= {v for x in filter(_is_flattened, loops) for v in x.steps}
        accesses = [x for x in statements if isinstance(x, ir.Load | ir.Store)]
        self._coordinates = {bound: (e, x.array) for x in accesses for bound, e in self._windows(x)}
        self._mask_counts = Counter((x.predicate, x.lanes) for x in accesses)
        self._offset_counts = Counter((self._terms(x), x.lanes) for x in accesses)

    # Sizes and lanes

    def constant(self, hint: str, value: int) -> str:
        """The name of a `tl.constexpr` parameter."""
        if hint not in self._constants:
            self._constants[hint] = name = self.names.fresh(hint, is_global=True)
            self.sizes[name] = value
        return self._constants[hint]

    def size_text(self, axis: KernelAxis) -> str:
        size = axis.size if axis.counter else padded(axis.size)
        return self.constant(f"BLOCK_{axis.name.upper()}", size)

    def lane_size(self, lane: Var) -> str:
        axis, size = self.axis_of[lane], padded(lane.extent)
        if axis.lanes != (lane,):
            return str(size)
        if axis.counter and size > lane.extent:
            return self.constant(f"PADDED_{axis.name.upper()}", size)
        return self.size_text(axis)

    def true_size(self, lane: Var) -> str:
        return super().true_size(lane) if self.axis_of[lane].counter else str(lane.extent)

    def lane(self, lane: Var) -> str:
        lanes = self._merged.get(lane, (lane,))
        whole = f"tl.arange(0, {self._product(lanes)})"
        if len(lanes) == 1:
            return whole
        text = self.define(f"{self.stem(sum(lanes, as_expr(0)))}_lane", whole, ())
        if inner := lanes[lanes.index(lane) + 1 :]:
            text = f"{text} // ({self._product(inner)})"
        return text if lane is lanes[0] else f"{text} % {self.lane_size(lane)}"

    def _product(self, lanes: ir.Lanes) -> str:
        return " * ".join(map(self.lane_size, lanes))

    def axes(self, lanes: Iterable[Var]) -> ir.Lanes:
        """One lane for each axis that a tile with these lanes has."""
        return tuple(dict.fromkeys(self._merged.get(lane, (lane,))[0] for lane in lanes))

    def held_lanes(self, lanes: Iterable[Var]) -> ir.Lanes:
        """`lanes`, and those that share their axes."""
        return tuple(v for first in self.axes(lanes) for v in self._merged.get(first, (first,)))

    def shape(self, lanes: Iterable[Var]) -> list[str]:
        return [self._product(self.held_lanes([first])) for first in self.axes(lanes)]

    def aligned(self, text: str, own: ir.Lanes, lanes: ir.Lanes) -> str:
        return super().aligned(text, self.axes(own), self.axes(lanes))

    # Widths

    def index(self, e: Expr, lanes: ir.Lanes) -> str:
        # Padded lanes may overflow, but they are masked.
        self._is_wide, outer = needs_64_bits(e), self._is_wide
        text, self._is_wide = super().index(e, lanes), outer
        return text

    def variable_text(self, atom: Atom, name: str) -> str:
        return _widened(name) if self._is_wide and not needs_64_bits(atom) else name

    def counter_text(self, axis: KernelAxis) -> str:
        text = super().counter_text(axis)
        return _widened(text) if needs_64_bits(axis.position) else text

    # Loops, which count elements where they can, as people write them

    def _counts_elements(self, counter: Var) -> bool:
        axis = self.axis_of[counter]
        is_short = counter.extent * axis.size <= LARGEST_INT32
        return bool(axis.lanes) and is_short and counter in self._only_in_positions

    def counter_name(self, counter: Var) -> str:
        name = super().counter_name(counter)
        return f"{self.axis_of[counter].name}_start" if self._counts_elements(counter) else name

    def first_position(self, axis: KernelAxis) -> str:
        assert axis.counter
        if self._counts_elements(axis.counter):
            return self.lookup(axis.counter)
        return super().first_position(axis)

    def loop_levels(self, loop: ir.ForLoop) -> list[tuple[Sequence[Var], str]]:
        if _is_flattened(loop):
            return [(loop.steps, " * ".join(str(step.extent) for step in loop.steps))]
        return super().loop_levels(loop)

    def step_range(self, loop: ir.ForLoop, step: Var) -> str:
        if not self._counts_elements(step):
            return super().step_range(loop, step)
        axis, limits = self.axis_of[step], []
        for e in loop.ranges.get(step, (as_expr(0), as_expr(step.extent))):
            varying, constant = (e - e.constant) * axis.size, e.constant * axis.size
            if e.terms:
                name = self.define(f"{axis.name}_edge", self.index(varying, ()), e.variables)
                sign = "+" if constant > 0 else "-"
                limits.append(f"{name} {sign} {abs(constant)}" if constant else name)
            else:
                limits.append(str(min(constant, axis.extent)))
        return ", ".join([*limits, self.size_text(axis)])

    def step_count(self, step: Var) -> str:
        # Triton takes a number from 2**31 to 2**32 for an unsigned integer.
        return _widened(str(step.extent)) if step.extent > LARGEST_INT32 else str(step.extent)

    # Windows, whose coordinates are named for the address and the mask to share

    def _windows(self, access: ir.Load | ir.Store) -> list[tuple[Bound, Expr]]:
        """Each bound on an entry of the index that adds several positions, with that entry."""
        return [
            (bound, e)
            for e in access.index
            for bound in access.predicate.bounds
            if bound.expr == e - e.constant and len(self.by_position(e).terms) > 1
        ]

    def _coordinate(self, e: Expr, array: Value) -> tuple[str, ir.Lanes]:
        lanes = self.lanes_of(e, self._all_lanes())
        stem = self.stem(e).partition("_")[0]
        hint = f"{array.name.partition('.')[0]}_{stem}"
        return self.define(hint, self.index(e, lanes), e.variables), lanes

    def _all_lanes(self) -> ir.Lanes:
        return tuple(lane for axis in self.body.axes for lane in axis.lanes)

    def test_name(self, bound: Bound, lanes: ir.Lanes) -> str:
        is_window = bound in self._coordinates
        text = self._window_test(bound, lanes) if is_window else super().test_name(bound, lanes)
        return text if self.lanes_of(bound.expr, lanes) or not lanes else broadcastable(text)

    def _window_test(self, bound: Bound, lanes: ir.Lanes) -> str:
        e, array = self._coordinates[bound]
        name, own = self._coordinate(e, array)
        lower, upper = (limit + e.constant for limit in bound.interval)
        tests = [f"({name} >= {lower})"] if e.lower < lower else []
        tests += [f"({name} < {upper + 1})"] if e.upper > upper else []
        return self.aligned(self.define(f"{name}_mask", " & ".join(tests), e.variables), own, lanes)

    # Pointers

    def address(self, array: Value, index: Sequence[Expr]) -> Sequence[Expr]:
        return [simplify(weighted_sum(zip(index, _strides(array), strict=True)))]

    def _terms(self, access: ir.Load | ir.Store) -> tuple[_AddressTerm, ...]:
        """The terms of an address, from the longest stride to the shortest."""
        windows = [e for _, e in self._windows(access)]
        index = [as_expr(0) if e in windows else e for e in access.index]
        rest = self.by_position(self.address(access.array, index)[0])
        pairs = zip(access.index, _strides(access.array), strict=True)
        terms = [_AddressTerm(e, stride) for e, stride in pairs if e in windows]
        terms += [_AddressTerm(atom, k) for atom, k in rest.terms]
        terms.sort(key=lambda term: -abs(term.stride))
        return (*terms, _AddressTerm(as_expr(1), rest.constant)) if rest.constant else tuple(terms)

    def pointers(self, base: str, access: ir.Load | ir.Store) -> str:
        """The pointers of a tile. What a loop does not change is added before the loop.

        Terms go onto the pointer one by one, so each has 64 bits only if it needs them itself.
        """
        terms, lanes = self._terms(access), access.lanes
        whole = weighted_sum(terms)
        depth = self.depth_of(whole.variables)
        fixed = [x for x in terms if self.depth_of(x.expr.variables) < depth]
        is_shared = len(terms) > 1 and self._offset_counts[terms, lanes] > 1
        if len(fixed) > 1:
            variables = [v for x in fixed for v in x.expr.variables]
            is_tile = bool(self.lanes_of(weighted_sum(fixed), lanes))
            hint = f"{base}s" if is_tile else f"{base.removesuffix('ptr')}start"
            start = self.define(hint, base + self._sum(fixed, access), variables)
            text = start + self._sum([x for x in terms if x not in fixed], access)
        elif is_shared and not depth and not needs_64_bits(whole):
            offsets = self._sum(terms, access).removeprefix(" + ").strip()
            text = f"{base} + {self.define('offsets', offsets, ())}"
        else:
            text = base + self._sum(terms, access)
        varying = [v for x in terms for v in self.lanes_of(x.expr, lanes)]
        if set(self.axes(varying)) != set(self.axes(lanes)):
            text = f"{text} + tl.zeros({tuple_text(self.shape(lanes))}, tl.int32)"
        return text

    def mask(self, access: ir.Load | ir.Store) -> list[str]:
        """The argument `mask`, if there is one. Several tests that go together again get a name."""
        predicate = access.predicate
        if predicate.is_trivial:
            return []
        text = self.predicate(predicate, access.lanes)
        if "&" in text and self._mask_counts[predicate, access.lanes] > 1:
            text = self.define("mask", text, (v for e in predicate.exprs for v in e.variables))
        return [f"mask={text}"]

    def _sum(self, terms: Iterable[_AddressTerm], access: ir.Load | ir.Store) -> str:
        """The text that adds `terms` to what precedes it."""
        signed = ((" - " if x.stride < 0 else " + ", self._product_text(x, access)) for x in terms)
        return "".join(f"{sign}({text})" for sign, text in signed)

    def _product_text(self, term: _AddressTerm, access: ir.Load | ir.Store) -> str:
        e, stride = term.expr, abs(term.stride)
        if not e.terms:  # Triton would extend the sign of a number from 2**31 to 2**32
            return str(stride) if stride <= LARGEST_INT32 else f"tl.full((), {stride}, tl.int64)"
        if isinstance(e, Atom):
            return self.index(e * stride, access.lanes)
        text = self.aligned(*self._coordinate(e, access.array), access.lanes)
        text = _widened(text) if needs_64_bits(e * stride) else text
        return text if stride == 1 else f"{text} * {stride}"


def _is_flattened(loop: ir.ForLoop) -> bool:
    """Triton pipelines only an innermost loop, so the taps of a convolution go in one."""
    is_short = math.prod(step.extent for step in loop.steps) <= LARGEST_INT32
    return len(loop.steps) > 1 and is_short and not loop.ranges and any(map(is_matmul, loop.body))


def needs_64_bits(e: Expr) -> bool:
    """Whether `e`, or a sum on the way to it, can pass the range of an int32."""
    reach = abs(e.constant) + sum(abs(k) * max(-atom.lower, atom.upper) for atom, k in e.terms)
    return reach > LARGEST_INT32 or any(
        needs_64_bits(x) for atom, _ in e.terms for x in atom.operands
    )


def broadcastable(test: str) -> str:
    """Triton's interpreter takes a comparison of scalars for an integer when it broadcasts it."""
    return f"(True & ({test}))"


def _widened(text: str) -> str:
    return f"tl.cast({text}, tl.int64)"


def _strides(array: Value) -> list[int]:
    order, shape = axis_order(array.type), array.type.shape
    return [math.prod(shape[n] for n in order[order.index(axis) + 1 :]) for axis in sorted(order)]
