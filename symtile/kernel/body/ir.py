"""The statements of a kernel: loads, operations on tiles, loops and stores.

Index expressions use three kinds of variable:

- a *counter* (`Kind.DIM`) is the number of a tile in the grid, or of a step in a loop;
- a *lane* (`Kind.RANGE`) is a position within a tile, and so an axis of the tile;
- an *offset* (`Kind.RUNTIME`) is the value of an `Offset` operation.

Tiles are broadcast against each other by lane, not by position, so there is no operation that
transposes or reshapes. A tile may hold garbage at points that lie outside its array. Whatever
reduces or stores it masks those points.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypeVar

from symtile.affine import Bound, Expr, Interval, Var
from symtile.dtypes import Array
from symtile.graph import operations as ops
from symtile.graph.inline import Value

Lanes: TypeAlias = tuple[Var, ...]


class Predicate(NamedTuple):
    """True where all `bounds` hold, and no lane in `padded` is past its true size."""

    bounds: tuple[Bound, ...] = ()
    padded: Lanes = ()

    @property
    def is_trivial(self) -> bool:
        return not self.bounds and not self.padded

    @property
    def exprs(self) -> list[Expr]:
        return [*(bound.expr for bound in self.bounds), *self.padded]

    def opposite(self) -> Bound | None:
        """The bound that holds just where this predicate fails, if one does."""
        if len(self.bounds) != 1 or self.padded:
            return None
        ((e, (lower, upper)),) = self.bounds
        if lower <= e.lower:
            return Bound(e, Interval(upper + 1, e.upper))
        return Bound(e, Interval(e.lower, lower - 1)) if upper >= e.upper else None

    def implies(self, other: Predicate) -> bool:
        """Whether each test of `other` is seen to follow from one of this predicate's."""
        known = dict(self.bounds)
        return set(other.padded) <= set(self.padded) and all(
            e in known and known[e] & interval == known[e] for e, interval in other.bounds
        )


@dataclass(eq=False, repr=False, kw_only=True)
class Op:
    """A tile of `element`s with an axis for each of its `lanes`, which depends on `counters`.

    `origin` is the program's value that it was first made for. It gives error messages, and a name
    unless the operation has a `role` of its own.
    """

    element: str
    lanes: Lanes = ()
    counters: frozenset[Var] = frozenset()
    operands: tuple[Op, ...] = ()
    origin: Value | None = None
    role: str = ""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.element}{list(self.lanes)} of {self.origin}>"


@dataclass(eq=False, repr=False, kw_only=True)
class Literal(Op):
    """A scalar constant, as an array of rank 0."""

    value: Array


@dataclass(eq=False, repr=False, kw_only=True)
class Index(Op):
    """The integers that an index expression gives."""

    expr: Expr


@dataclass(eq=False, repr=False, kw_only=True)
class Mask(Op):
    """The booleans that a predicate gives."""

    predicate: Predicate


@dataclass(eq=False, repr=False, kw_only=True)
class Offset(Op):
    """Gives `variable` the value of the one operand, clamped to the variable's bounds."""

    variable: Var


@dataclass(eq=False, repr=False, kw_only=True)
class Load(Op):
    """`array[index]` where `predicate` holds, which is where the index lies in the array.

    Elsewhere it is `fill`, or garbage if nothing needs one. The array is an input, a
    constant, or the result of an opaque instruction.
    """

    array: Value
    index: tuple[Expr, ...]
    predicate: Predicate
    fill: Literal | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Compute(Op):
    """An elementwise function, by XLA's opcode. `operation` has its attributes, if it has any.

    `bitcast` keeps the width. A `convert` that `is_rounding` only ends a computation that was done
    in float32 on behalf of a narrower float.
    """

    function: str
    operation: ops.Operation | None = None
    is_rounding: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class Argument(Op):
    """An argument of a `Combiner`."""


class Combiner(NamedTuple):
    """An associative function, from two tuples of scalars laid end to end to one such tuple."""

    arguments: tuple[Argument, ...]
    results: tuple[Op, ...]


@dataclass(eq=False, repr=False, kw_only=True)
class ReduceLanes(Op):
    """Combines the operand along the `reduced` lanes, to which it is broadcast first.

    `combiner` is a commutative opcode such as `add`, or a `Combiner`. The latter reduces several
    operands together, and `Extract` gives each result.
    """

    reduced: Lanes
    combiner: str | Combiner

    @property
    def operand_lanes(self) -> Lanes:
        """The lanes to broadcast the operands to, in an operand's own order if that will do."""
        return _with_reduced(self.lanes, self.reduced, self.operands)


@dataclass(eq=False, repr=False, kw_only=True)
class Extract(Op):
    """Result number `number` of a `ReduceLanes` with a `Combiner`."""

    number: int


@dataclass(eq=False, repr=False, kw_only=True)
class ScanLane(Op):
    """The running totals of the operand along `lane`, to which it is broadcast first.

    `function` is `add`, `multiply`, `maximum` or `minimum`, and elements have 32 bits or more.
    With `reverse`, the totals start from the lane's end.
    """

    lane: Var
    function: str
    reverse: bool


@dataclass(eq=False, repr=False, kw_only=True)
class DotLanes(Op):
    """The sum over the `reduced` lanes of the product of two operands, plus any third operand.

    The first two have one element type, and both have every reduced lane. The result's lanes are
    those that both have, then those of the first alone, then those of the second alone.
    """

    reduced: Lanes

    @property
    def operand_lanes(self) -> Lanes:
        """The lanes of the products. A matrix that meets a vector needs no transposing."""
        return _with_reduced(self.lanes, self.reduced, self.operands[1::-1])


def _with_reduced(kept: Lanes, reduced: Lanes, operands: Iterable[Op]) -> Lanes:
    whole = (x.lanes for x in operands if len(x.lanes) == len(kept + reduced))
    return next((x for x in whole if tuple(v for v in x if v in kept) == kept), kept + reduced)


def matrix_lanes(op: DotLanes) -> tuple[Lanes, Lanes, Lanes]:
    """The lanes of a dot's batch, of its rows and of its columns."""
    x, y = op.operands[:2]
    batch = tuple(v for v in op.lanes if v in x.lanes and v in y.lanes)
    rows, columns = (tuple(v for v in op.lanes if v not in side.lanes) for side in (y, x))
    return batch, rows, columns


StepRanges: TypeAlias = dict[Var, tuple[Expr, Expr]]
"""For some counters of a loop, the first step that matters and the one after the last."""


@dataclass(eq=False, repr=False, kw_only=True)
class Accumulator(Op):
    """A tile that a loop over `steps` carries. As an operand, it is the value when a step begins.

    It starts as `initial`, and each step replaces it with `update`. That may also read the
    accumulators in `companions`, which then need to be in the same loop.
    """

    steps: tuple[Var, ...]
    initial: Op
    update: Op = field(init=False)
    companions: tuple[Accumulator, ...] = ()
    ranges: StepRanges = field(default_factory=dict)
    reductions: list[int] = field(default_factory=list)  # the `order` of each value that it serves


@dataclass(eq=False, repr=False, kw_only=True)
class Total(Op):
    """The value of an accumulator after its loop."""

    accumulator: Accumulator


@dataclass(eq=False)
class Store:
    """`array[index] = value` where `predicate` holds. `array` is the kernel's output `number`."""

    number: int
    array: Value
    index: tuple[Expr, ...]
    lanes: Lanes
    predicate: Predicate
    value: Op


@dataclass(eq=False)
class ForLoop:
    """Runs `body` for each value of the counters `steps`, the last one fastest.

    Every accumulator takes its update at once, when a step ends. A counter with no entry in
    `ranges` takes all of its values.
    """

    steps: tuple[Var, ...]
    ranges: StepRanges
    accumulators: list[Accumulator]
    body: list[Statement]


Statement: TypeAlias = Op | Store | ForLoop

Inline: TypeAlias = Literal | Index | Mask
"""The operations that are never statements: they are made wherever they are used."""

_Statement = TypeVar("_Statement", bound=Statement)


def exprs_of(op: Op) -> Sequence[Expr]:
    """The index expressions that a load, an index or a mask is made from."""
    match op:
        case Load():
            return op.index
        case Index():
            return [op.expr]
        case Mask():
            return op.predicate.exprs
    return ()


def reads_of(statement: Statement) -> Sequence[Op]:
    """The tiles that a statement reads as it begins. For a loop, not those that its body does."""
    match statement:
        case Store():
            return [statement.value]
        case ForLoop():
            return [x.initial for x in statement.accumulators]
        case Total():
            return [statement.accumulator]
    return statement.operands


def inputs_of(op: Op) -> Sequence[Op]:
    """The operations that `op` needs. For a total, those that its whole loop needs."""
    if isinstance(op, Total):
        carried = (*op.accumulator.companions, op.accumulator)
        return [x for accumulator in carried for x in (accumulator.initial, accumulator.update)]
    return op.operands


def reachable(roots: Iterable[Op]) -> Iterator[Op]:
    """The roots and all that they need, once each, with each operation after its inputs."""
    seen: set[Op] = set()
    pending = [(root, False) for root in list(roots)[::-1]]
    while pending:
        op, is_expanded = pending.pop()
        if is_expanded:
            yield op
        elif op not in seen:
            seen.add(op)
            pending += [(op, True), *((x, False) for x in inputs_of(op)[::-1])]


def all_statements(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Each statement, and after a loop those within it."""
    for statement in statements:
        yield statement
        if isinstance(statement, ForLoop):
            yield from all_statements(statement.body)


def all_of_type(kind: type[_Statement], statements: Iterable[Statement]) -> list[_Statement]:
    """The statements of one kind, those within loops too."""
    return [x for x in all_statements(statements) if isinstance(x, kind)]
