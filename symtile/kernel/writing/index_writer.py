"""`IndexWriter`: the lines and names of a function, and the index arithmetic in it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from symtile.affine import Atom, Bound, Division, Expr, Kind, Var, from_terms, weighted_sum
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.kernel.body.axes import KernelAxis
from symtile.kernel.body.build import Body
from symtile.kernel.writing.indices import PythonPrinter
from symtile.kernel.writing.python import (
    LINE_LENGTH,
    Names,
    comment_lines,
    comment_text,
    tidy,
    wrapped,
)

INDENT = 4


@dataclass
class TextScope:
    """The lines of a function or of a loop's body, and the text of all that they define."""

    indent: int
    lines: list[str] = field(default_factory=list)
    known: dict[Any, str] = field(default_factory=dict)
    uses: Counter[ir.Op] = field(default_factory=Counter)


class IndexWriter(ABC):
    """Names index arithmetic once, in the outermost scope that has its variables."""

    module = ""
    """The module that has `minimum`, `maximum` and `where`."""
    truncates = False
    """Whether `//` and `%` round toward zero."""

    def __init__(self, body: Body, names: Names, indent: int = INDENT) -> None:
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
        self._repeats = Counter(
            atom for e in self.index_exprs() for atom in self.by_position(e).atoms()
        )

    # What a language gives

    @abstractmethod
    def lane(self, lane: Var) -> str:
        """The integers from 0 along one lane."""

    @abstractmethod
    def transposed(self, text: str, order: Sequence[int]) -> str: ...

    def size_text(self, axis: KernelAxis) -> str:
        """The text of an axis's tile size."""
        return str(axis.size)

    # Lines and names

    @contextmanager
    def nested(self, depth: int = 1) -> Iterator[TextScope]:
        """A scope whose lines follow whatever is hoisted out of it meanwhile."""
        scope = TextScope(self.scopes[-1].indent + depth * INDENT)
        self.scopes.append(scope)
        yield scope
        self.scopes.pop()
        self.scopes[-1].lines += scope.lines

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

    def counter_name(self, counter: Var) -> str:
        axis = self.axis_of[counter]
        if not axis.lanes:
            return axis.name
        return f"{axis.name}_tile" if axis in self.body.grid else f"{axis.name}_step"

    # Shapes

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
        return IndexWriter.lane_size(self, lane)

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
