"""`IndexingMap`: which element of an operand each element of a result reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from symtile.affine.domain import NEVER, Bound, assume, simplify_domain
from symtile.affine.expr import (
    Expr,
    ExprLike,
    Interval,
    Kind,
    Var,
    as_expr,
    renumbered,
    sort_key,
    substitution,
)
from symtile.affine.grid import Indices, all_within, as_entries, evaluate_at
from symtile.affine.printing import are_names, default_name, format_domain, format_signature
from symtile.affine.simplifier import Rewrite, Simplifier, simplify
from symtile.arguments import Ints, as_ints, as_shape
from symtile.dtypes import Array
from symtile.errors import ArgumentError, ArgumentTypeError, LimitError, SymtileError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from symtile.affine.banks import BankConflict
    from symtile.affine.bridges.to_sympy import SympyMap
    from symtile.affine.solver.questions import Answer


_FIELDS = ("dims", "results", "ranges", "runtime", "constraints", "names")


def dims_of(shape: Ints, kind: Kind = Kind.DIM) -> tuple[Var, ...]:
    """One variable for each axis of `shape`, running from 0."""
    extents = as_ints(shape, "shape")
    return tuple([Var(kind, axis, 0, extent - 1) for axis, extent in enumerate(extents)])


@dataclass(frozen=True, init=False, repr=False, eq=False)
class IndexingMap:
    """A function from integer points to integer points, with a domain.

    `dims` index the output. `ranges` sweep a reduction or a window, and `runtime` variables stand
    for offsets that are known only when the program runs. The domain is the box of the variables'
    bounds, less the points that break one of the `constraints`. Names play no part in equality.

    >>> m = IndexingMap.parse("(i) -> (i floordiv 6, i mod 6), domain: i in [0, 47]")
    >>> m.evaluate([20])
    (3, 2)
    >>> flat = IndexingMap.parse("(r, c) -> (r * 6 + c), domain: r in [0, 7], c in [0, 5]")
    >>> print(m.then(flat))
    (i) -> (i), domain: i in [0, 47]
    """

    dims: tuple[Var, ...]
    results: tuple[Expr, ...]
    ranges: tuple[Var, ...]
    runtime: tuple[Var, ...]
    constraints: tuple[Bound, ...]
    names: tuple[str, ...]  # one for each variable, or none for XLA's d0, s0 and rt0
    _is_known_empty: bool = field(init=False)

    def __init__(
        self,
        dims: Iterable[Var],
        results: Iterable[ExprLike],
        *,
        ranges: Iterable[Var] = (),
        runtime: Iterable[Var] = (),
        constraints: Iterable[tuple[ExprLike, tuple[int, int]]] = (),
        names: Iterable[str] = (),
    ) -> None:
        try:
            self.__dict__.update(
                dims=tuple(dims),
                results=tuple(map(as_expr, results)),
                ranges=tuple(ranges),
                runtime=tuple(runtime),
                constraints=_as_constraints(constraints) if constraints else (),
                names=tuple(names),
            )
        except (TypeError, ValueError) as error:
            if isinstance(error, SymtileError):
                raise
            raise ArgumentTypeError(
                "a map takes sequences of variables, of results and of (expression, bounds) pairs",
                cause=str(error),
                fix="for text, use IndexingMap.parse",
            ) from None
        self._validate()

    def _validate(self) -> None:
        variables, is_empty, places = self.variables, False, set()
        for v in variables:
            if not isinstance(v, Var):
                raise ArgumentTypeError(f"{v!r:.60} is not a variable", fix="use dims_of(shape)")
            is_empty |= v.lower > v.upper
            places.add(v.place)
        if len(places) < len(variables):
            raise ArgumentError(f"the variables {variables} are not distinct")
        if stray := self.used_variables.difference(variables):
            v = min(stray, key=sort_key)
            raise ArgumentError(
                f"the map uses {v} in {v.bounds}, which is not one of its variables",
                fix="list it in dims, ranges or runtime, with the same bounds",
            )
        if self.names and not are_names(self.names, len(variables)):
            raise ArgumentError(f"{self.names} is not a distinct identifier for each variable")
        for bound in self.constraints:  # those on variables count only if their interval is empty
            is_empty |= not bound.interval.size if bound.expr.terms else bound.never
        self.__dict__["_is_known_empty"] = bool(is_empty)

    @staticmethod
    def parse(
        text: str, shape: Ints | None = None, ranges: Ints = (), runtime: Ints = ()
    ) -> IndexingMap:
        """Reads XLA's or MLIR's text. Raises `ParseError`, with a line and a column.

        For text without a domain, `shape`, `ranges` and `runtime` give the variables' extents.

        >>> print(IndexingMap.parse("affine_map<(i, j) -> (j, i mod 4)>", (8, 2)))
        (i, j) -> (j, i mod 4), domain: i in [0, 7], j in [0, 1]
        """
        from symtile.affine.parsing import parse_map

        return parse_map(text, _variables(() if shape is None else shape, ranges, runtime))

    @staticmethod
    def from_function(
        function: Callable[..., Any], shape: Ints, ranges: Ints = (), runtime: Ints = ()
    ) -> IndexingMap:
        """The map that a function of integers computes. It takes one argument for each extent.

        >>> print(IndexingMap.from_function(lambda i, k: min(i * 2 + k, 7), (4,), ranges=(3,)))
        (i)[k] -> (min(i * 2 + k, 7)), domain: i in [0, 3], k in [0, 2]
        """
        from symtile.affine.bridges.tracing import map_from_function

        return map_from_function(function, *_variables(shape, ranges, runtime))

    @staticmethod
    def from_einops(pattern: str, shape: Ints, **lengths: int) -> IndexingMap:
        """What einops reads of an array of `shape`. An axis that it reduces is a range variable.

        >>> print(IndexingMap.from_einops("(h w) c -> c h w", (12, 2), h=3))
        (c, h, w) -> (h * 4 + w, c), domain: c in [0, 1], h in [0, 2], w in [0, 3]
        """
        from symtile.affine.bridges.einops import map_from_einops

        return map_from_einops(pattern, shape, lengths)

    @staticmethod
    def from_cute(layout: Any) -> IndexingMap:
        """A CuTe layout, from its modes to the offset. It is text, or an object that prints so.

        >>> print(IndexingMap.from_cute("(4,(2,8)):(2,(1,8))"))
        (d0, d1) -> (d0 * 2 + (d1 floordiv 2) * 8 + d1 mod 2), domain: d0 in [0, 3], d1 in [0, 15]
        """
        from symtile.affine.bridges.cute import map_from_cute

        return map_from_cute(layout)

    @staticmethod
    def from_sympy(
        results: Any,
        dims: Mapping[Any, Ints] | None = None,
        ranges: Mapping[Any, Ints] | None = None,
        runtime: Mapping[Any, Ints] | None = None,
        constraints: Iterable[tuple[Any, Ints]] = (),
    ) -> IndexingMap:
        """Reads what `to_sympy` gives, or sympy expressions with the bounds of each symbol."""
        from symtile.affine.bridges.from_sympy import map_from_sympy

        return map_from_sympy(results, dims, ranges, runtime, constraints)

    @staticmethod
    def from_isl(relation: Any) -> IndexingMap:
        """Reads a bounded isl map, or its text. One with several images gains range variables."""
        from symtile.affine.bridges.isl import map_from_isl

        return map_from_isl(relation)

    @staticmethod
    def identity(shape: Ints) -> IndexingMap:
        """The map that reads each element of `shape` where it is."""
        dims = dims_of(as_shape(shape))
        return IndexingMap(dims, dims)

    @property
    def variables(self) -> tuple[Var, ...]:
        return self.dims + self.ranges + self.runtime

    @property
    def used_variables(self) -> set[Var]:
        """The variables that a result or a constraint mentions."""
        used: set[Var] = set()
        for e in (*self.results, *[bound.expr for bound in self.constraints]):
            for atom, _ in e.terms:
                used |= atom.inputs
        return used

    @property
    def variable_names(self) -> dict[Var, str]:
        names = self.names or map(default_name, self.variables)
        return dict(zip(self.variables, names, strict=True))

    @property
    def domain(self) -> list[Bound]:
        """The bounds of each variable, and then the constraints."""
        return [*[Bound(v, v.bounds) for v in self.variables], *self.constraints]

    @property
    def is_known_empty(self) -> bool:
        """Whether a bound or a constraint plainly fails. `is_empty` decides in every case."""
        return self._is_known_empty

    def bind(self, dims: Ints, ranges: Ints = (), runtime: Ints = ()) -> dict[Var, int]:
        """The value of each variable at a point."""
        point = (
            as_ints(dims, "dims", length=len(self.dims))
            + as_ints(ranges, "ranges", length=len(self.ranges))
            + as_ints(runtime, "runtime", length=len(self.runtime))
        )
        return dict(zip(self.variables, point, strict=True))

    def evaluate(
        self, dims: Indices, ranges: Indices = (), runtime: Indices = ()
    ) -> tuple[Any, ...]:
        """The results at a point, whether or not it is in the domain.

        With arrays in place of integers, each result is an array of their broadcast shape. It
        holds int64, or Python integers where that could overflow.
        """
        return tuple(evaluate_at(self.results, self.variables, self._point(dims, ranges, runtime)))

    def contains(self, dims: Indices, ranges: Indices = (), runtime: Indices = ()) -> Any:
        """Whether a point is in the domain. With arrays, as in `evaluate`, an array of answers."""
        if self.is_known_empty and not self.variables:
            return False  # the text of an empty map does not give its rank
        domain, point = self.domain, self._point(dims, ranges, runtime)
        return all_within(evaluate_at([e for e, _ in domain], self.variables, point), domain)

    def _point(self, dims: Indices, ranges: Indices, runtime: Indices) -> tuple[Any, ...]:
        return (
            as_entries(dims, "dims", len(self.dims))
            + as_entries(ranges, "ranges", len(self.ranges))
            + as_entries(runtime, "runtime", len(self.runtime))
        )

    def replace(self, **fields: Any) -> IndexingMap:
        """This map with other values for some of the constructor's arguments."""
        current = {name: self.__dict__[name] for name in _FIELDS}
        if unknown := fields.keys() - current:
            raise ArgumentTypeError(
                f"a map has no {min(unknown)}", fix=f"use one of {list(current)}"
            )
        return IndexingMap(**current | fields)

    def substitute(self, replacements: Mapping[Var, ExprLike], **fields: Any) -> IndexingMap:
        """This map with variables replaced in its expressions. `fields` are as in `replace`."""
        apply = substitution(replacements)
        constraints = [(apply(e), interval) for e, interval in self.constraints]
        return self.replace(results=map(apply, self.results), constraints=constraints, **fields)

    def rebind(self, variables: Mapping[Var, Var]) -> IndexingMap:
        """This map with some variables exchanged for others, such as ones with other bounds."""
        return self.substitute(
            variables,
            dims=[variables.get(v, v) for v in self.dims],
            ranges=[variables.get(v, v) for v in self.ranges],
            runtime=[variables.get(v, v) for v in self.runtime],
        )

    def simplify(self, trace: list[Rewrite] | None = None) -> IndexingMap:
        """The same function on the same domain, in simpler terms.

        The variables keep their order. Each rule that fires is appended to `trace`.

        >>> m, trace = IndexingMap.parse("(a) -> (a * 9 mod 8), domain: a in [0, 3]"), []
        >>> print(m.simplify(trace), *trace, sep="\\n")
        (a) -> (a), domain: a in [0, 3]
        fold_congruence: (a * 9) mod 8 -> a
        """
        if trace is None:
            return _simplified(self, simplify)
        if not isinstance(trace, list):
            raise ArgumentTypeError(f"trace must be a list to append to, not {trace!r:.60}")
        return _simplified(self, Simplifier(trace, self.variable_names))

    def then(self, other: IndexingMap) -> IndexingMap:
        """`x -> other(self(x))`, simplified. This map's range and runtime variables come first."""
        return _composed(self, as_map(other, "then"))

    def inverse(self) -> IndexingMap:
        """From each element that is read to the output positions that read it.

        Range variables count those positions where there are several, and constraints leave out
        the elements that are never read. Runtime variables stay as they are.

        >>> print(IndexingMap.parse("(i, j) -> (i * 3)", (4, 2)).inverse())
        (d0)[s0] -> (d0 floordiv 3, s0), domain: d0 in [0, 9], s0 in [0, 1], d0 mod 3 in [0, 0]
        """
        from symtile.affine.solver.inverse import inverted

        return inverted(self)

    def remove_unused(self, *, dims: bool = False) -> IndexingMap:
        """This map without the range and runtime variables that play no part in what it reads.

        With `dims`, unused dimension variables go too, which lowers the rank.
        """
        from symtile.affine.transforms import without_unused

        return without_unused(self, dims=dims)

    def rescale(self) -> IndexingMap:
        """This map with each range variable that steps by `n` rewritten as `n * s + r`.

        >>> text = "()[s0] -> (s0), domain: s0 in [0, 9], s0 mod 3 in [1, 1]"
        >>> print(IndexingMap.parse(text).rescale())
        ()[s0] -> (s0 * 3 + 1), domain: s0 in [0, 2]
        """
        from symtile.affine.transforms import rescaled

        return rescaled(self)

    def with_only_dims(self) -> IndexingMap:
        """This map with its range and runtime variables as further dimension variables."""
        dims = renumbered(self.variables, Kind.DIM)
        return self.substitute(dims, dims=dims.values(), ranges=(), runtime=(), names=())

    # Each question below is answered exactly, or raises `UndecidedError`: after a fixed amount of
    # work, or if `seconds` are given, after that time.

    def equivalent(self, other: IndexingMap, *, seconds: float | None = None) -> Answer:
        """Whether both maps have the same domain, and the same results at each point of it.

        >>> m = IndexingMap.parse("(i) -> (i mod 1000)", [2**40])
        >>> m.equivalent(IndexingMap.parse("(i) -> (i mod 2000)", [2**40]))
        no: at (1000) the maps give (0,) and (1000,)
        """
        from symtile.affine.solver.questions import ask, equivalent

        return ask(equivalent, self, as_map(other, "equivalent"), seconds=seconds)

    def is_empty(self, *, seconds: float | None = None) -> Answer:
        """Whether the domain has no point."""
        from symtile.affine.solver.questions import ask, is_empty

        return ask(is_empty, self, seconds=seconds)

    def is_injective(self, *, seconds: float | None = None) -> Answer:
        """Whether no element is read twice, whatever the runtime variables are."""
        from symtile.affine.solver.questions import ask, is_injective

        return ask(is_injective, self, seconds=seconds)

    def is_bijective(self, shape: Ints | None = None, *, seconds: float | None = None) -> Answer:
        """Whether each element of `shape` is read once. It defaults to the least that would do."""
        from symtile.affine.solver.questions import ask, is_bijective

        return ask(is_bijective, self, shape, seconds=seconds)

    def in_bounds(self, shape: Ints, *, seconds: float | None = None) -> Answer:
        """Whether every read lies within an operand of `shape`."""
        from symtile.affine.solver.questions import ask, in_bounds

        return ask(in_bounds, self, shape, seconds=seconds)

    def result_bounds(self, *, seconds: float | None = None) -> tuple[Interval, ...] | None:
        """The least and the greatest value of each result, or None if the domain is empty."""
        from symtile.affine.solver.questions import ask, result_bounds

        return ask(result_bounds, self, seconds=seconds)

    def count_elements(self, runtime: Ints | None = None, *, seconds: float | None = None) -> int:
        """The number of distinct elements read at those `runtime` values, or else at any."""
        from symtile.affine.solver.questions import ask, count_elements

        return ask(count_elements, self, runtime, seconds=seconds)

    def bank_conflicts(
        self,
        dtype: DTypeLike = "f32",
        *,
        axis: int = 0,
        vector: int = 1,
        shape: Ints | None = None,
        banks: int = 32,
    ) -> BankConflict:
        """The worst conflict in shared memory, when dimension variable `axis` numbers the threads.

        Each value of the other variables is another access. In one, each thread reads `vector`
        elements, from the offset that the map gives, or from its index in an array of `shape`.

        >>> IndexingMap.from_function(lambda thread: thread * 2, [32]).bank_conflicts()
        2-way conflict: (0), (16) read different words of bank 0
        """
        from symtile.affine.banks import worst_conflict

        return worst_conflict(self, dtype, axis, vector, shape, banks)

    def to_sympy(self) -> SympyMap:
        """The results as a tuple of sympy expressions, which also carries the `domain`."""
        from symtile.affine.bridges.to_sympy import map_to_sympy

        return map_to_sympy(self)

    def to_isl(self) -> Any:
        """An `islpy.Map` from dims to what they read, with runtime variables as parameters."""
        from symtile.affine.bridges.isl import map_to_isl

        return map_to_isl(self)

    def to_latex(self) -> str:
        """The map as a LaTeX formula, as notebooks show it."""
        from symtile.affine.latex import map_to_latex

        return map_to_latex(self)

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.to_latex()}$"

    def _identity(self) -> tuple[Any, ...]:
        if self._is_known_empty:
            return ()
        return self.dims, self.ranges, self.runtime, self.results, self.constraints

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IndexingMap) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __str__(self) -> str:
        if self.is_known_empty:
            return "KNOWN EMPTY"
        text = format_signature(self.variables, self.results, self.variable_names)
        domain = format_domain(self.domain, self.variable_names)
        return f"{text}, domain: {domain}" if domain else text

    def __repr__(self) -> str:
        try:
            return f"IndexingMap.parse({str(self)!r})"
        except LimitError:
            return f"<an IndexingMap of {len(self.dims)} dims, too long to print>"


def _simplified(m: IndexingMap, rewrite: Simplifier) -> IndexingMap:
    if m.is_known_empty:
        return m
    constraints = list(m.constraints)
    if constraints:
        domain = simplify_domain(m.variables, constraints, rewrite)
        if domain is None:
            return m.replace(constraints=[NEVER])
        narrowed, constraints = domain
        if tuple(narrowed) != m.variables:
            m = m.replace(constraints=()).rebind(dict(zip(m.variables, narrowed, strict=True)))
    results = [rewrite(e) for e in m.results]
    if constraints:
        results = [assume(e, constraints, rewrite) for e in results]
    return m.replace(results=_keep_identity(results, m.dims), constraints=constraints)


def _keep_identity(results: list[Expr], dims: Sequence[Var]) -> Sequence[Expr]:
    """`dims`, if the results are those but for axes of size 1 that were folded to constants."""
    for e, d in zip(results, dims, strict=False):
        if e is not d and (d.lower != d.upper or e != d.lower):
            return results
    return dims if len(results) == len(dims) else results


def _composed(first: IndexingMap, second: IndexingMap) -> IndexingMap:
    is_empty = first.is_known_empty or second.is_known_empty
    if len(second.dims) != len(first.results):
        if is_empty:  # the text of an empty map does not give its ranks
            return first.replace(constraints=[NEVER])
        raise ArgumentError(
            f"cannot compose {first!r:.200} with {second!r:.200}",
            cause=f"{len(first.results)} results feed {len(second.dims)} dimension variables",
            fix="check the order: in a.then(b), a is applied first",
        )
    replacements: dict[Var, Expr] = dict(zip(second.dims, first.results, strict=True))
    constraints = list(first.constraints)
    for d, e in replacements.items():
        if e.lower < d.lower or e.upper > d.upper:
            constraints.append(Bound(e, d.bounds))
    ranges, runtime, names = first.ranges, first.runtime, first.names
    if second.ranges or second.runtime:
        more_ranges = renumbered(second.ranges, Kind.RANGE, len(ranges))
        more_runtime = renumbered(second.runtime, Kind.RUNTIME, len(runtime))
        replacements.update(more_ranges | more_runtime)
        ranges, runtime = (*ranges, *more_ranges.values()), (*runtime, *more_runtime.values())
        names = ()
    apply = substitution(replacements) if is_empty else simplify.substitution(replacements)
    constraints += [Bound(apply(e), interval) for e, interval in second.constraints]
    m = type(first)(
        first.dims,
        _keep_identity(list(map(apply, second.results)), first.dims),
        ranges=ranges,
        runtime=runtime,
        constraints=[NEVER] if is_empty else constraints,
        names=names,
    )
    return _simplified(m, simplify) if constraints else m


def _as_constraints(constraints: Iterable[Any]) -> tuple[Bound, ...]:
    bounds = [
        Bound(as_expr(e), Interval(*as_ints(ends, "a constraint's bounds", length=2)))
        for e, ends in constraints
    ]
    return tuple(sorted(bounds, key=lambda bound: (sort_key(bound.expr), bound.interval)))


def domain_mask(m: IndexingMap, values: dict[Any, Any]) -> Array:
    """Which of the points that `values` list are in the domain. It broadcasts against them."""
    bounds = [*[Bound(d, d.bounds) for d in m.dims], *m.constraints]
    inside = np.array(not m.is_known_empty)
    for bound in bounds:
        if not np.all(test := bound.admits(bound.expr.evaluate(values))):
            inside = inside & test
    return inside


def as_map(value: object, method: str) -> IndexingMap:
    """`value`, which was passed to `method`, if it is a map."""
    if not isinstance(value, IndexingMap):
        raise ArgumentTypeError(
            f"`{method}` takes an IndexingMap, not {value!r:.60}",
            fix="for text, use IndexingMap.parse",
        )
    return value


def _variables(shape: Ints, ranges: Ints, runtime: Ints) -> list[tuple[Var, ...]]:
    return [
        dims_of(as_shape(shape)),
        dims_of(as_shape(ranges, "ranges"), Kind.RANGE),
        dims_of(as_shape(runtime, "runtime"), Kind.RUNTIME),
    ]
