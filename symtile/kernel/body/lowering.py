"""Lowers the values of a graph, each at an index, by the tile rule of its operation."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from symtile.affine import (
    Bound,
    Expr,
    IndexingMap,
    Interval,
    Kind,
    Var,
    as_expr,
    simplify,
    substitution,
)
from symtile.analysis.local_maps import LocalMaps, local_maps_of
from symtile.analysis.scans import Scan, scan_of
from symtile.dtypes import ELEMENTS, Array
from symtile.errors import UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.array_builder import identity
from symtile.graph.graph import Computation
from symtile.graph.inline import Value, flatten
from symtile.graph.operations import tile_rules as rules
from symtile.graph.reducers import commutative_function
from symtile.graph.reference import evaluate
from symtile.kernel.body.axes import KernelAxis
from symtile.kernel.body.builder import OpBuilder, is_integer
from symtile.kernel.body.constants import computed_constant
from symtile.kernel.body.ir import Op, ScanLane
from symtile.kernel.body.reductions import Operand, ReducedAxes, Reductions

_Index: TypeAlias = tuple[Expr, ...]
_Steps: TypeAlias = Generator[tuple[Value, _Index], Op, Op]
"""Yields each operand that it needs, with its index, and is sent the operation for it."""


class AxisChooser(Protocol):
    """Says which of the kernel's axes a reduction runs over."""

    def axes_for(
        self,
        value: Value,
        ranges: Sequence[Var],
        taken: frozenset[Var],
        enclosing: list[KernelAxis],
    ) -> list[KernelAxis]:
        """One axis for each of `ranges`, with no variable in `taken`, which the index uses.

        `enclosing` are the axes of the reductions that wait for this one, the innermost last.
        """
        ...

    def bounds(self) -> list[Bound]:
        """Where each axis so far is inside its extent."""
        ...


class Lowering:
    """Gives the operation for a value at an index. `arguments` stand for some parameters."""

    def __init__(
        self,
        builder: OpBuilder,
        chooser: AxisChooser,
        reductions: Reductions | None = None,
        arguments: Mapping[Value, Op] | None = None,
    ) -> None:
        self._b = builder
        self._chooser = chooser
        self._reductions = reductions or Reductions(builder)
        self._arguments = arguments or {}
        self._lowered: dict[tuple[Value, _Index], Op] = {}
        self._combined: dict[tuple[object, ...], list[Op]] = {}
        self._local_maps: dict[Value, LocalMaps] = {}
        self._constants: dict[Value, Array] = {}
        self._enclosing: list[KernelAxis] = []

    def lower(self, value: Value, index: _Index) -> Op:
        # Graphs are too deep for Python's stack, so each value waits in a generator.
        stack, outer = [((value, index), self._steps(value, index))], self._b.origin
        op: Op | None = None
        while stack:
            key, steps = stack[-1]
            self._b.origin = outer if self._arguments else key[0]
            try:
                wanted = next(steps) if op is None else steps.send(op)
            except StopIteration as done:
                op = self._lowered[key] = self._b.convert(done.value, key[0].type.element)
                stack.pop()
            else:
                if (op := self._lowered.get(wanted)) is None:
                    stack.append((wanted, self._steps(*wanted)))
        assert op
        return op

    def _steps(self, value: Value, index: _Index) -> _Steps:
        b, element = self._b, value.type.element
        if value in self._arguments:
            return self._arguments[value]
        if isinstance(value.operation, ops.Constant):
            return self._constant(value, index)
        rule = value.tile_rule
        if rule is None:
            if self._arguments:
                raise UnsupportedError(f"{value.instruction.label} cannot be applied to a tile")
            return b.load(value, index)
        if value not in self._local_maps:
            self._local_maps[value] = local_maps_of(value, self._constants)
        reader = _Reader(value, self._local_maps[value], index)
        runtime = max((m.runtime for m in reader.local.maps), key=len, default=())
        for variable, start in zip(runtime, reader.local.starts, strict=True):
            offsets = yield value.operands[start.operand], reader.index_of(start.map)
            reader.bind(Kind.RUNTIME, variable.index, b.offset(offsets, variable.bounds))
        match rule:
            case rules.Position(axis):
                return b.index(index[axis], element)
            case rules.FirstInDomain(numbers):
                return (yield from self._first_in_domain(reader, numbers))
            case rules.Reinterpret():
                return (yield from self._reinterpreted(reader, rule))
            case rules.Combine() if (scan := scan_of(value)) and (
                lane := _consecutive_lane(b, index, scan.axis)
            ):
                return (yield from self._scanned(reader, scan, index, lane))
            case rules.Combine() | rules.SumOfProducts():
                return b.rounded((yield from self._reduced(reader, rule)), element)
        operands = []
        for number in range(len(value.operands)):
            operands.append((yield reader.operand(number)))
        if isinstance(value.operation, ops.Map):
            return self._called(value.operation.body, operands)[0]
        return b.arithmetic(value.operation, operands, element)

    def _called(self, body: Computation, arguments: Sequence[Op]) -> list[Op]:
        """The results of a computation of scalars, applied to each point of some tiles."""
        graph = flatten(body)
        pairs = zip(graph.inputs, arguments, strict=True)
        given = {value: self._b.convert(op, value.type.element) for value, op in pairs}
        inner = Lowering(self._b, self._chooser, self._reductions, given)
        return [inner.lower(output, ()) for output in graph.outputs]

    def _constant(self, value: Value, index: _Index) -> Op:
        if value not in self._constants:
            (self._constants[value],) = evaluate([value], {})
        computed = computed_constant(self._b, self._constants[value], index, value.type.element)
        return computed or self._b.load(value, index)

    def _first_in_domain(self, reader: "_Reader", numbers: Sequence[int]) -> _Steps:
        b, choices = self._b, []
        result: Op = b.literal(0, reader.value.type.element)
        for number in numbers:
            if (predicate := b.predicate(reader.domain(number))) is not None:
                op = b.convert((yield reader.operand(number)), result.element)
                if predicate.is_trivial:
                    result = op
                    break
                choices.append((predicate, op))
        else:
            if choices and len(numbers) > 1:  # the pieces of a concatenation leave no gap
                result = choices.pop()[1]
        for predicate, op in reversed(choices):
            result = b.where(predicate, op, result)
        return result

    def _reinterpreted(self, reader: "_Reader", rule: rules.Reinterpret) -> _Steps:
        """A bitcast. Elements of another width are cut apart, or joined, as unsigned integers."""
        b, value = self._b, reader.value
        have, want = (x.bits for x in (value.operand_types[0], value.type))
        if have == want:
            return (yield from self._piece(reader, value.type.element))
        source, target = f"u{have}", f"u{want}"
        if source not in ELEMENTS or target not in ELEMENTS:
            raise UnsupportedError(
                f"a kernel cannot hold the bits of {value.instruction.label}",
                fix=f"materialize it, with materialize=[{value.instruction.name!r}]",
            )
        if have > want:
            whole = yield from self._piece(reader, source)
            shift = b.index(reader.composed([rule.part])[0] * want, source)
            # Converting to a narrower integer keeps the low bits.
            narrow = value.type.element if is_integer(value.type.element) else target
            bits = b.convert(b.apply("shift-right-logical", whole, shift), narrow)
        else:
            bits = b.literal(0, target)
            for part in range(want // have):
                reader.bind(Kind.RANGE, 0, as_expr(part))
                piece = b.convert((yield from self._piece(reader, source)), target)
                bits = b.apply(
                    "or", bits, b.apply("shift-left", piece, b.literal(part * have, target))
                )
        return _bitcast(b, bits, value.type.element)

    def _piece(self, reader: "_Reader", element: str) -> _Steps:
        """The bits of the first operand as `element`s, and zeros where its map is masked."""
        b = self._b
        if (predicate := b.predicate(reader.domain(0))) is None:
            return b.literal(0, element)
        bits = _bitcast(
            b, b.convert((yield reader.operand(0)), reader.value.operand_types[0].element), element
        )
        return b.where(predicate, bits, b.literal(0, element))

    def _reduced(self, reader: "_Reader", rule: rules.Combine | rules.SumOfProducts) -> _Steps:
        b, value = self._b, reader.value
        is_product = isinstance(rule, rules.SumOfProducts)
        count = len(value.operands) // 2
        groups = (
            rule.factors if isinstance(rule, rules.SumOfProducts) else [[n] for n in range(count)]
        )
        initial = []
        for number in () if is_product else range(count, 2 * count):
            # A result may be declared in another precision, which need not hold the initial value.
            types = value.operands[number].type, value.instruction.type.leaves[number - count]
            widest = max(types, key=lambda x: x.bits).element
            initial.append(b.convert((yield reader.operand(number)), widest))
        maps = [reader.local.maps[number] for group in groups for number in group]
        if any(m.is_known_empty for m in maps):
            return b.literal(0, value.type.element) if is_product else initial[value.leaf]
        taken = b.variables(reader.bound_exprs).union(*({*x.lanes, *x.counters} for x in initial))
        axes = self._chooser.axes_for(value, maps[0].ranges, taken, self._enclosing)
        for variable, axis in zip(maps[0].ranges, axes, strict=True):
            reader.bind(Kind.RANGE, variable.index, axis.position + variable.lower)
        self._enclosing += axes
        operands = []
        for group in groups:
            factors = []
            for number in group:
                factors.append((yield reader.operand(number)))
            bounds = [bound for number in group for bound in reader.domain(number)]
            operands.append(Operand(self._product(factors), bounds))
        del self._enclosing[len(self._enclosing) - len(axes) :]
        over = ReducedAxes(axes, self._chooser.bounds())
        if isinstance(rule, rules.SumOfProducts):
            return self._reductions.sum_of_products(operands, value.type.element, over)
        operands = [
            x._replace(op=b.convert(x.op, start.element))
            for x, start in zip(operands, initial, strict=True)
        ]
        if function := commutative_function(rule.body):
            return self._reductions.commutative(function, operands[0], initial[0], over)

        def combine(arguments: Sequence[Op]) -> list[Op]:
            return [_combinable(b, x) for x in self._called(rule.body, arguments)]

        operands = [x._replace(op=_combinable(b, x.op)) for x in operands]
        initial = [_combinable(b, x) for x in initial]
        key = value.order, *reader.bound_exprs  # each result of the instruction comes here
        if key not in self._combined:
            self._combined[key] = self._reductions.general(combine, operands, initial, over)
        return self._combined[key][value.leaf]

    def _scanned(self, reader: "_Reader", scan: Scan, index: _Index, lane: Var) -> _Steps:
        """A scan within the tile, on top of one reduction of all that comes before the tile."""
        b, value, (function, axis, reverse) = self._b, reader.value, scan
        x, e, extent = value.operands[0], index[axis], value.type.shape[axis]
        wide = value.type.element
        if value.type.bits < 32:
            wide = "f32" if value.type.kind == "float" else "s32"
        neutral = b.literal(identity(function, wide), wide)
        inside = b.predicate([Bound(e, Interval(0, extent - 1))], [lane])
        terms = b.where(inside, b.convert((yield x, index), wide), neutral)
        lanes = terms.lanes if lane in terms.lanes else (*terms.lanes, lane)
        is_backward = reverse != (e.coefficient(lane) < 0)
        totals = b.make(
            ScanLane, wide, [terms], lanes, lane=lane, function=function, reverse=is_backward
        )
        before = b.convert((yield reader.operand(1)), wide)
        first = simplify(e.substitute({lane: lane.upper if is_backward else 0}))
        if first.lower < extent - 1 if reverse else first.upper > 0:
            taken = b.variables([*index[:axis], first, *index[axis + 1 :]])
            ranges = reader.local.maps[0].ranges
            (over,) = self._chooser.axes_for(value, ranges, taken, self._enclosing)
            gap = over.position - first if reverse else first - over.position
            earlier = yield x, (*index[:axis], over.position, *index[axis + 1 :])
            term = Operand(b.convert(earlier, wide), [Bound(gap, Interval(1, gap.upper))])
            axes = ReducedAxes([over], self._chooser.bounds())
            before = self._reductions.commutative(function, term, before, axes)
        result = totals if before is neutral else b.apply(function, totals, before)
        return b.rounded(result, value.type.element)

    def _product(self, factors: Sequence[Op]) -> Op:
        """An operand of a dot, times its block scale if it has one."""
        if len(factors) == 1:
            return factors[0]
        element = "f64" if any(x.element == "f64" for x in factors) else "f32"
        return self._b.apply("multiply", *(self._b.convert(x, element) for x in factors))


class _Reader:
    """Composes one value's maps with an index, to give the index of each operand."""

    def __init__(self, value: Value, local: LocalMaps, index: _Index) -> None:
        self.value = value
        self.local = local
        self._exprs = {(Kind.DIM, axis): e for axis, e in enumerate(index)}

    def bind(self, kind: Kind, number: int, e: Expr) -> None:
        self._exprs[kind, number] = e

    @property
    def bound_exprs(self) -> list[Expr]:
        return list(self._exprs.values())

    def operand(self, number: int) -> tuple[Value, _Index]:
        return self.value.operands[number], self.index_of(self.local.maps[number])

    def index_of(self, m: IndexingMap) -> _Index:
        return self.composed(m.results)

    def domain(self, number: int) -> list[Bound]:
        """Where an operand's map applies. Points outside the value itself are left to its user."""
        m = self.local.maps[number]
        if m.is_known_empty:
            return [Bound(as_expr(0), Interval(1, 1))]
        exprs = self.composed([bound.expr for bound in m.constraints])
        bounds = [Bound(e, bound.interval) for e, bound in zip(exprs, m.constraints, strict=True)]
        for d, extent in zip(m.dims, self.value.type.shape, strict=True):
            e = self._exprs[Kind.DIM, d.index]
            lower = d.lower if d.lower > 0 else e.lower
            bounds.append(Bound(e, Interval(lower, d.upper if d.upper < extent - 1 else e.upper)))
        return [bound for bound in bounds if not bound.always]

    def composed(self, exprs: Sequence[Expr]) -> _Index:
        given: dict[Any, Expr] = {
            v: self._exprs[v.kind, v.index] for e in exprs for v in e.variables
        }
        composed = substitution(given)
        return tuple(given[e] if e in given else simplify(composed(e)) for e in exprs)


def _consecutive_lane(b: OpBuilder, index: _Index, axis: int) -> Var | None:
    """The lane along which `index` goes up or down `axis` by ones, if it moves in no other way."""
    e = index[axis]
    match b.lanes_in([e]):
        case (lane,) if abs(e.coefficient(lane)) == 1:
            rest = [*index[:axis], e - lane * e.coefficient(lane), *index[axis + 1 :]]
            return None if lane in b.variables(rest) else lane
    return None


def _combinable(b: OpBuilder, op: Op) -> Op:
    """Triton cannot reduce float8, so a reducer's narrowest floats are carried in float32."""
    return b.widened(op) if ELEMENTS[op.element].bits < 16 else op


def _bitcast(b: OpBuilder, op: Op, element: str) -> Op:
    return op if op.element == element else b.compute("bitcast", [op], element)
