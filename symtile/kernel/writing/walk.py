"""`BodyWriter`: the walk over a kernel's statements, which each language fills in."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from symtile.affine import Atom, Bound, Division, Expr, Kind, Var, from_terms, weighted_sum
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.kernel.body.axes import KernelAxis
from symtile.kernel.body.build import Body
from symtile.kernel.writing.hints import name_of, offset_name, product_name
from symtile.kernel.writing.indices import PythonPrinter, digit_texts
from symtile.kernel.writing.python import (
    LINE_LENGTH,
    Names,
    comment_lines,
    comment_text,
    tidy,
    wrapped,
)

_LONGEST_INLINED = 44
_INDENT = 4


@dataclass
class TextScope:
    """The lines of a function or of a loop's body, and the text of all that they define."""

    indent: int
    lines: list[str] = field(default_factory=list)
    known: dict[Any, str] = field(default_factory=dict)
    uses: Counter[ir.Op] = field(default_factory=Counter)


class BodyWriter(ABC):
    """Writes statements as Python. A subclass gives the text of each kind of operation.

    Methods that give an expression may parenthesize freely: spare parentheses are dropped when a
    line is written. A tile's text has one axis for each of the operation's `lanes`, in that order.
    Index arithmetic is named once, in the outermost scope that has its variables.
    """

    module = ""
    """The module that has `minimum`, `maximum` and `where`."""
    truncates = False
    """Whether `//` and `%` round toward zero."""

    def __init__(self, body: Body, names: Names, indent: int = _INDENT) -> None:
        self.body = body
        self.names = names
        self.scopes = [TextScope(indent)]
        self.axis_of = {v: axis for axis in body.axes for v in axis.position.variables}
        # A variable for the position on each axis, which reads better than its counter and lane.
        self._positions = {
            Var(Kind.SIZE, number, *axis.position.bounds): axis
            for number, axis in enumerate(body.axes)
            if axis.position.terms
        }
        statements = list(ir.all_statements(body.statements))
        extracts = (x for x in statements if isinstance(x, ir.Extract))
        self._extracted = {(x.operands[0].origin, x.number) for x in extracts}
        self._stored_values = {x.value for x in statements if isinstance(x, ir.Store)}
        self._repeats = Counter(
            atom for e in self.index_exprs() for atom in self.by_position(e).atoms()
        )

    # What a language gives

    @abstractmethod
    def literal(self, op: ir.Literal) -> str: ...

    @abstractmethod
    def lane(self, lane: Var) -> str:
        """The integers from 0 along one lane."""

    @abstractmethod
    def load(self, op: ir.Load) -> str: ...

    @abstractmethod
    def compute(self, op: ir.Compute) -> str: ...

    @abstractmethod
    def reduce(self, op: ir.ReduceLanes) -> str:
        """With a `Combiner`, a tuple of results."""

    @abstractmethod
    def dot(self, op: ir.DotLanes) -> str: ...

    @abstractmethod
    def store(self, store: ir.Store) -> None: ...

    @abstractmethod
    def transposed(self, text: str, order: Sequence[int]) -> str: ...

    @abstractmethod
    def filled(self, op: ir.Op, lanes: ir.Lanes) -> str:
        """The tile with the whole shape of `lanes`, and in its own type even if it is a literal."""

    def size_text(self, axis: KernelAxis) -> str:
        """The text of an axis's tile size."""
        return str(axis.size)

    def clamped(self, op: ir.Offset) -> str:
        lower, upper = op.variable.bounds
        prefix = f"{self.module}." if self.module else ""
        return f"{prefix}minimum({prefix}maximum({self.tile(op.operands[0])}, {lower}), {upper})"

    # Statements

    def write(self, statements: Sequence[ir.Statement], results: Iterable[ir.Op] = ()) -> None:
        """Writes `statements` in the current scope. The caller then uses `results` once each."""
        self.scopes[-1].uses.update([*self._uses(statements), *results])
        for statement in statements:
            match statement:
                case ir.ForLoop():
                    self.loop(statement)
                case ir.Store():
                    self.store(statement)
                case _:
                    self._assign(statement)

    def _uses(self, statements: Iterable[ir.Statement]) -> Iterator[ir.Op]:
        """Each use of an operation. One in a loop counts twice, so that it is not moved there."""
        for statement in statements:
            match statement:
                case ir.ForLoop(body=body, accumulators=accumulators):
                    yield from [*self._uses(body), *(x.update for x in accumulators)] * 2
                    yield from (x.initial for x in accumulators)
                case ir.Store():
                    yield statement.value
                case _:
                    yield from self.uses_of(statement)

    def uses_of(self, op: ir.Op) -> Sequence[ir.Op]:
        """The operations whose text that of `op` has. One that is used twice gets a name."""
        return op.operands

    def _assign(self, op: ir.Op) -> None:
        known, hint = self.scopes[-1].known, self.hint(op)
        match op:
            case ir.Load():
                text = self.load(op)
                known[op] = self.assign(hint, text, f"{op.array} = {op.array.type}")
            case ir.Offset():
                known[op] = known[op.variable] = self.assign(offset_name(op), self.clamped(op))
            case ir.Total():
                known[op] = self.lookup(("total", op.accumulator))
            case ir.Extract():
                known[op] = self.lookup((op.operands[0], op.number))
            case ir.ReduceLanes(combiner=ir.Combiner()):
                text = self.reduce(op)
                names = [self._result_name(op, number) for number in range(len(op.operands))]
                self.line(f"{', '.join(names)} = ", text)
                known.update({(op, number): name for number, name in enumerate(names)})
            case ir.ReduceLanes() | ir.DotLanes() | ir.Compute():
                text = tidy(self._expression(op))
                deserves_name = isinstance(op, ir.DotLanes) or op.role == "rescale"
                is_short = len(text) <= _LONGEST_INLINED and not deserves_name
                is_update = ("update", op) in known
                is_inlined = self.scopes[-1].uses[op] == 1 and (is_short or is_update)
                is_inlined |= text.isidentifier()
                known[op] = f"({text})" if is_inlined else self.assign(hint, text)

    def _result_name(self, op: ir.ReduceLanes, number: int) -> str:
        if (op.origin, number) not in self._extracted:
            return f"_{self.names.fresh('unused')}"
        is_position = isinstance(op.operands[number], ir.Index)
        return self.names.fresh("position" if is_position else self.hint(op))

    def _expression(self, op: ir.ReduceLanes | ir.DotLanes | ir.Compute) -> str:
        if isinstance(op, ir.Compute):
            return self.compute(op)
        return self.dot(op) if isinstance(op, ir.DotLanes) else self.reduce(op)

    def loop(self, loop: ir.ForLoop) -> None:
        """Python's own `for` statements, with each accumulator in a variable."""
        names = self.start_accumulators(loop)
        self.write_steps(loop, names)
        self.scopes[-1].known.update({("total", x): name for x, name in names.items()})

    def start_accumulators(self, loop: ir.ForLoop) -> dict[ir.Accumulator, str]:
        """Gives each accumulator a name and its first value. Several dots go by their operands."""
        hints = {x: self.hint(x) for x in loop.accumulators}
        dots = [x for x, hint in hints.items() if hint == "acc"]
        hints |= {x: product_name(x.update) for x in dots if len(dots) > 1}
        return {x: self.assign(hint, self.filled(x.initial, x.lanes)) for x, hint in hints.items()}

    def write_steps(
        self, loop: ir.ForLoop, names: dict[ir.Accumulator, str], comment: str = ""
    ) -> None:
        """The `for` statements alone. A later loop may use the names within them again."""
        outer = self.scopes[-1]
        levels = self.loop_levels(loop)
        reuse = self.names.local(outer.known.values()) if len(self.scopes) == 1 else nullcontext()
        with reuse, self.nested(len(levels)) as scope:
            scope.lines += comment_lines(comment, outer.indent)
            for depth, (steps, limits) in enumerate(levels):
                scope.known.update({v: self.names.fresh(self.counter_name(v)) for v in steps})
                name = self.names.fresh("step") if steps[1:] else scope.known[steps[0]]
                indent = outer.indent + depth * _INDENT
                scope.lines += wrapped(f"for {name} in ", f"range({limits})", indent, ":")
                for step, digit in zip(steps, digit_texts(name, steps), strict=True):
                    if steps[1:]:
                        self.line(f"{scope.known[step]} = ", digit)
            self._assign_together(self.step(loop, names))

    def loop_levels(self, loop: ir.ForLoop) -> list[tuple[Sequence[Var], str]]:
        """The counters and the range of each `for`. The innermost may count through several."""
        return [((step,), self.step_range(loop, step)) for step in loop.steps]

    def step_range(self, loop: ir.ForLoop, step: Var) -> str:
        """The arguments of `range` for one counter of a loop."""
        if step not in loop.ranges:
            return self.step_count(step)
        start, stop = (self.index(e, ()) for e in loop.ranges[step])
        return stop if start == "0" else f"{start}, {stop}"

    def step_count(self, step: Var) -> str:
        return str(step.extent)

    def step(self, loop: ir.ForLoop, names: dict[ir.Accumulator, str]) -> dict[str, str]:
        """Writes a loop's body, with the accumulators under `names`. Gives the update of each."""
        known = self.scopes[-1].known
        known.update(names)
        known.update({("update", x.update): name for x, name in names.items()})
        self.write(loop.body, [x.update for x in names])
        return {name: self._whole(x.update, x.lanes) for x, name in reversed(names.items())}

    def _whole(self, op: ir.Op, lanes: ir.Lanes) -> str:
        return self.tile(op, lanes) if set(op.lanes) == set(lanes) else self.filled(op, lanes)

    def _assign_together(self, updates: dict[str, str]) -> None:
        """Assigns each name its text, as if all at once."""
        names, texts = list(updates), list(updates.values())
        for number, name in enumerate(names):
            if any(re.search(rf"\b{name}\b", text) for text in texts[number + 1 :]):
                self.line(f"{', '.join(names[number:])} = ", f"({', '.join(texts[number:])})")
                return
            self.update(name, texts[number])

    def update(self, name: str, text: str) -> None:
        """Gives an accumulator its next value."""
        self.line(f"{name} = ", text)

    @contextmanager
    def nested(self, depth: int = 1) -> Iterator[TextScope]:
        """A scope whose lines follow whatever is hoisted out of it meanwhile."""
        scope = TextScope(self.scopes[-1].indent + depth * _INDENT)
        self.scopes.append(scope)
        yield scope
        self.scopes.pop()
        self.scopes[-1].lines += scope.lines

    # Lines and names

    def line(
        self, prefix: str, text: str, comment: str = "", scope: TextScope | None = None
    ) -> None:
        scope = scope or self.scopes[-1]
        lines = wrapped(prefix, text, scope.indent)
        noted = f"{lines[0]}  # {comment_text(comment)}"
        if comment and len(lines) == 1 and len(noted) <= LINE_LENGTH:
            scope.lines.append(noted)
        else:
            scope.lines += [*comment_lines(comment, scope.indent), *lines]

    def assign(self, hint: str, text: str, comment: str = "") -> str:
        name = self.names.fresh(hint)
        self.line(f"{name} = ", text, comment)
        return name

    def define(self, hint: str, text: str, variables: Iterable[Var], owner: Hashable = None) -> str:
        """A name for index arithmetic on `variables`, in the outermost scope that has them all.

        Equal texts share a name if they have one `owner`, so that two lanes of a size stay apart.
        """
        text = tidy(text)
        if text.isidentifier() or text.isdigit():
            return text
        scope = self.scopes[self.depth_of(variables)]
        if (text, owner) not in scope.known:
            scope.known[text, owner] = name = self.names.fresh(hint)
            self.line(f"{name} = ", text, scope=scope)
        return scope.known[text, owner]

    def depth_of(self, variables: Iterable[Var]) -> int:
        """The number of the outermost scope that has all of `variables`."""
        needed: set[Var] = set()
        for v in variables:
            needed |= self._positions[v].position.variables if v in self._positions else {v}
        scopes = enumerate(self.scopes)
        return max((n for n, scope in scopes if not needed.isdisjoint(scope.known)), default=0)

    def lookup(self, key: Hashable) -> str:
        return next(scope.known[key] for scope in reversed(self.scopes) if key in scope.known)

    def hint(self, op: ir.Op) -> str:
        """What to name an operation after: the instruction that it comes from."""
        if isinstance(op, ir.Load):
            return op.array.name
        if name := self.scopes[-1].known.get(("update", op)):
            return f"{name}_next"
        match op:
            case ir.Compute(function="select", operands=(ir.Mask(), _, ir.Literal())):
                return "masked"
            case _ if op.role:
                return op.role
            case ir.Compute() if op in self._stored_values:
                return "result"
            case ir.Compute(function="convert", operands=(x,)):
                is_named = not isinstance(x, ir.Index | ir.Mask) and self.lookup(x).isidentifier()
                return f"{self.lookup(x)}_{op.element}" if is_named else self.hint(x)
        return name_of(op)

    def counter_name(self, counter: Var) -> str:
        axis = self.axis_of[counter]
        if not axis.lanes:
            return axis.name
        return f"{axis.name}_tile" if axis in self.body.grid else f"{axis.name}_step"

    # Tiles

    def tile(self, op: ir.Op, lanes: ir.Lanes | None = None) -> str:
        """The text of `op`, with an axis for each of `lanes` if it has any lane at all."""
        lanes = op.lanes if lanes is None else lanes
        match op:
            case ir.Literal():
                return f"({self.literal(op)})"
            case ir.Index():
                return f"({self.typed_index(op, lanes)})"
            case ir.Mask():
                return f"({self.predicate(op.predicate, lanes)})"
        return self.aligned(self.lookup(op), op.lanes, lanes)

    def typed_index(self, op: ir.Index, lanes: ir.Lanes) -> str:
        return self.index(op.expr, lanes)

    def aligned(self, text: str, own: ir.Lanes, lanes: ir.Lanes) -> str:
        """A tile with the axes `own`, transposed and with new axes to broadcast to `lanes`."""
        order = [own.index(lane) for lane in lanes if lane in own]
        if order != sorted(order):
            text = f"({self.transposed(text, order)})"
        if own and len(own) < len(lanes):
            return f"{text}[{', '.join(':' if lane in own else 'None' for lane in lanes)}]"
        return text

    def shape(self, lanes: Iterable[Var]) -> list[str]:
        return [self.lane_size(lane) for lane in lanes]

    def lane_size(self, lane: Var) -> str:
        axis = self.axis_of[lane]
        return self.size_text(axis) if axis.lanes == (lane,) else str(lane.extent)

    # Index arithmetic

    def index_exprs(self) -> Iterator[Expr]:
        """Each index expression that the text will have, to find the parts that repeat."""
        bounds: dict[Bound, None] = {}
        for statement in ir.all_statements(self.body.statements):
            if isinstance(statement, ir.Load | ir.Store):
                yield from self.address(statement.array, statement.index)
                bounds.update(dict.fromkeys(statement.predicate.bounds))
            for op in statement.operands if isinstance(statement, ir.Op) else ():
                if isinstance(op, ir.Mask):
                    bounds.update(dict.fromkeys(op.predicate.bounds))
                elif isinstance(op, ir.Index):
                    yield op.expr
        yield from (bound.expr for bound in bounds)

    def address(self, array: Value, index: Sequence[Expr]) -> Sequence[Expr]:
        """The expressions that the text of a load or a store has."""
        return index

    def by_position(self, e: Expr) -> Expr:
        """`e` with each `counter * size + lane` in it as one variable."""
        terms = [(atom.rebuild(*map(self.by_position, atom.operands)), k) for atom, k in e.terms]
        e = weighted_sum(terms, e.constant)
        for variable, axis in self._positions.items():
            atom, unit = axis.position.terms[-1]
            k = e.coefficient(atom) // unit
            if k and all(e.coefficient(x) == k * step for x, step in axis.position.terms):
                e += (variable - axis.position) * k
        return e

    def index(self, e: Expr, lanes: ir.Lanes) -> str:
        """The text of an index expression, which broadcasts to `lanes`."""
        return self._printer(lanes).sum(self.by_position(e))

    def _printer(self, lanes: ir.Lanes) -> PythonPrinter:
        return PythonPrinter(lambda x: self._named(x, lanes), self.module, truncates=self.truncates)

    def lanes_of(self, e: Expr, lanes: ir.Lanes) -> ir.Lanes:
        """Those of `lanes` along which `e` varies."""
        found: set[Var] = set()
        for v in e.variables:
            if v.kind is Kind.RUNTIME:
                found.update(self._offset_lanes(v))
            else:
                found.update(self._positions[v].lanes if v in self._positions else (v,))
        return tuple(lane for lane in lanes if lane in found)

    def _offset_lanes(self, variable: Var) -> ir.Lanes:
        known = (key for scope in self.scopes for key in scope.known)
        return next(x.lanes for x in known if isinstance(x, ir.Offset) and x.variable is variable)

    def _named(self, atom: Atom, lanes: ir.Lanes) -> str | None:
        """The text of a variable, or of another atom that is used more than once."""
        own = self.lanes_of(atom, lanes)
        if not isinstance(atom, Var):
            if self._repeats[atom] < 2:
                return None
            divisor = atom.divisor if isinstance(atom, Division) else ""
            hint = f"{self.stem(atom)}_{atom.name.removeprefix('floor')}{divisor}"
            name = self.define(hint, self._printer(own).spelled_out(atom), atom.inputs)
        elif atom in self._positions:
            name = self.position(self._positions[atom], own)
        elif atom.kind is Kind.RANGE:
            name = self.lane_name(atom)
        else:
            name = self.lookup(atom)
            own = self._offset_lanes(atom) if atom.kind is Kind.RUNTIME else ()
        return self.aligned(self.variable_text(atom, name), own, lanes)

    def variable_text(self, atom: Atom, name: str) -> str:
        """How an expression uses a variable or another atom that has a name."""
        return name

    def counter_text(self, axis: KernelAxis) -> str:
        """How the position on an axis uses its counter."""
        return self.lookup(axis.counter)

    def stem(self, e: Expr) -> str:
        """The names of the axes that `e` depends on, joined."""
        used = {self._positions.get(v) or self.axis_of.get(v) for v in e.variables}
        return "_".join(axis.name for axis in self.body.axes if axis in used) or "start"

    def lane_name(self, lane: Var) -> str:
        axis = self.axis_of[lane]
        hint = (
            f"{axis.name}_lane{axis.lanes.index(lane)}" if axis.lanes[1:] else f"{axis.name}_lane"
        )
        return self.define(axis.name if axis.position is lane else hint, self.lane(lane), (), lane)

    def position(self, axis: KernelAxis, lanes: ir.Lanes) -> str:
        """A name for the positions of the current tile along `axis`."""
        if len(axis.lanes) == 1 and axis.counter:
            within = self.lane(axis.lanes[0])
        else:
            within = self._printer(lanes).sum(axis.lane)
        if axis.counter is None:
            return self.define(axis.name, within, ())
        if not axis.lanes:
            return self.lookup(axis.counter)
        return self.define(axis.name, f"{self.first_position(axis)} + {within}", [axis.counter])

    def first_position(self, axis: KernelAxis) -> str:
        """Where the current tile starts, on an axis that has a counter and lanes."""
        return f"{self.counter_text(axis)} * {self.size_text(axis)}"

    def predicate(self, predicate: ir.Predicate, lanes: ir.Lanes) -> str:
        """The text of a predicate that is not trivial. Each test is named, on its own lanes."""
        tests = [(x.expr, self.test_name(x, lanes)) for x in predicate.bounds]
        limited = [e for e, (_, upper) in predicate.bounds if upper < e.upper]
        for lane in (lane for lane in predicate.padded if lane not in limited):
            text = f"{self.lane_name(lane)} < {self.true_size(lane)}"
            name = self.define(f"{self.axis_of[lane].name}_mask", text, ())
            tests.append((lane, self.aligned(name, (lane,), lanes)))
        tests.sort(key=lambda test: list(map(lanes.index, self.lanes_of(test[0], lanes))))
        return " & ".join(text for _, text in tests)

    def test_name(self, bound: Bound, lanes: ir.Lanes) -> str:
        e = self.by_position(bound.expr)
        own = self.lanes_of(e, lanes)
        text = self._test(Bound(e, bound.interval), bound.expr, own)
        hint = f"{self.stem(e)}_mask" if len(own) < 2 else "mask"
        if (
            isinstance(e, Var)
            and e in self._positions
            and bound.interval != self._positions[e].inside.interval
        ):
            lower, upper = bound.interval
            hint = (
                f"{self.stem(e)}_from{lower}" if lower > 0 else f"{self.stem(e)}_below{upper + 1}"
            )
        return self.aligned(self.define(hint, text, e.variables), own, lanes)

    def true_size(self, lane: Var) -> str:
        """The text of a lane's size without its padding."""
        return BodyWriter.lane_size(self, lane)

    def _test(self, bound: Bound, original: Expr, lanes: ir.Lanes) -> str:
        """The comparisons that `bound` needs, with what is subtracted on their other side."""
        e, (lower, upper) = bound
        added = from_terms(tuple(term for term in e.terms if term[1] > 0))
        if not added.terms:
            added = e

        def compared(relation: str, limit: int) -> str:
            other = self.index(added - e + limit, lanes)
            return f"({self.index(added, lanes)} {relation} {other})"

        if lower == upper:
            return compared("==", lower)
        tests = [compared(">=", lower)] if original.lower < lower else []
        if original.upper > upper:
            tests.append(compared("<=", upper) if upper == 0 else compared("<", upper + 1))
        return " & ".join(tests)
