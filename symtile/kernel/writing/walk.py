"""`BodyWriter`: the walk over a kernel's statements, which each language fills in."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext

from symtile.affine import Var
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body
from symtile.kernel.writing.hints import name_of, offset_name, product_name
from symtile.kernel.writing.index_writer import INDENT, IndexWriter
from symtile.kernel.writing.indices import digit_texts
from symtile.kernel.writing.python import Names, comment_lines, tidy, tuple_text, wrapped

_LONGEST_INLINED = 44


class BodyWriter(IndexWriter):
    """Writes statements as Python. A subclass gives the text of each kind of operation.

    Methods that give an expression may parenthesize freely: spare parentheses are dropped when a
    line is written. A tile's text has one axis for each of the operation's `lanes`, in that order.
    """

    def __init__(self, body: Body, names: Names, indent: int = INDENT) -> None:
        super().__init__(body, names, indent)
        extracts = ir.all_of_type(ir.Extract, body.statements)
        self._extracted = {(x.operands[0].origin, x.number) for x in extracts}
        self._stored_values = {x.value for x in ir.all_of_type(ir.Store, body.statements)}

    # What a language gives

    @abstractmethod
    def literal(self, op: ir.Literal) -> str: ...

    @abstractmethod
    def load(self, op: ir.Load) -> str: ...

    @abstractmethod
    def compute(self, op: ir.Compute) -> str: ...

    @abstractmethod
    def reduce(self, op: ir.ReduceLanes) -> str:
        """With a `Combiner`, a tuple of results."""

    @abstractmethod
    def scan(self, op: ir.ScanLane) -> str: ...

    @abstractmethod
    def dot(self, op: ir.DotLanes) -> str: ...

    @abstractmethod
    def store(self, store: ir.Store) -> None: ...

    @abstractmethod
    def filled(self, op: ir.Op, lanes: ir.Lanes) -> str:
        """The tile with the whole shape of `lanes`, and in its own type even if it is a literal."""

    def clamped(self, op: ir.Offset) -> str:
        lower, upper = op.variable.bounds
        prefix = f"{self.module}." if self.module else ""
        return f"{prefix}minimum({prefix}maximum({self.tile(op.operands[0])}, {lower}), {upper})"

    # Statements

    def write(self, statements: Sequence[ir.Statement], results: Iterable[ir.Op] = ()) -> None:
        """Writes `statements` in the current scope. The caller then uses `results` once each."""
        self.scopes[-1].uses.update(self._uses(statements) + Counter(results))
        for statement in statements:
            match statement:
                case ir.ForLoop():
                    self.loop(statement)
                case ir.Store():
                    self.store(statement)
                case _:
                    self._assign(statement)

    def _uses(self, statements: Iterable[ir.Statement]) -> Counter[ir.Op]:
        """The uses of each operation. One in a loop counts twice, so that it is not moved there."""
        uses: Counter[ir.Op] = Counter()
        for statement in statements:
            match statement:
                case ir.ForLoop(body=body, accumulators=accumulators):
                    uses.update([*self._uses(body), *(x.update for x in accumulators)] * 2)
                    uses.update(x.initial for x in accumulators)
                case ir.Store():
                    uses[statement.value] += 1
                case _:
                    uses.update(self.uses_of(statement))
        return uses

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
                self.line(f"{', '.join(names) if names[1:] else tuple_text(names)} = ", text)
                known.update({(op, number): name for number, name in enumerate(names)})
            case ir.ReduceLanes() | ir.ScanLane() | ir.DotLanes() | ir.Compute():
                text = tidy(self._expression(op))
                deserves_name = isinstance(op, ir.DotLanes) or op.role == "rescale"
                is_short = len(text) <= _LONGEST_INLINED and not deserves_name
                is_last = ("update", op) in known or ("result", op) in known
                is_inlined = self.scopes[-1].uses[op] == 1 and (is_short or is_last)
                is_inlined |= text.isidentifier()
                known[op] = f"({text})" if is_inlined else self.assign(hint, text)

    def _result_name(self, op: ir.ReduceLanes, number: int) -> str:
        if (op.origin, number) not in self._extracted:
            return f"_{self.names.fresh('unused')}"
        is_position = isinstance(op.operands[number], ir.Index)
        return self.names.fresh("position" if is_position else self.hint(op))

    def _expression(self, op: ir.ReduceLanes | ir.ScanLane | ir.DotLanes | ir.Compute) -> str:
        match op:
            case ir.Compute():
                return self.compute(op)
            case ir.DotLanes():
                return self.dot(op)
            case ir.ScanLane():
                return self.scan(op)
        return self.reduce(op)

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
            scope.known.update({v: self.names.fresh(self.counter_name(v)) for v in loop.steps})
            self._assign_together(self.step(loop, names))
            body, scope.lines = scope.lines, comment_lines(comment, outer.indent)
            used = {word for line in body for word in re.findall(r"\w+", line.partition("#")[0])}
            for depth, (steps, limits) in enumerate(levels):
                counters = [scope.known[step] for step in steps]
                name = self.names.fresh("step") if steps[1:] else counters[0]
                target = f"_{name}" if used.isdisjoint(counters) else name
                indent = outer.indent + depth * INDENT
                scope.lines += wrapped(f"for {target} in ", f"range({limits})", indent, ":")
                for counter, digit in zip(counters, digit_texts(name, steps), strict=True):
                    if counter != name and counter in used:
                        self.line(f"{counter} = ", digit)
            scope.lines += body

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

    # Tiles and their names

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
