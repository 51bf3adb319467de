"""An equation applied to shapes: each label's extent and class, and each operand's map."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from numpy.typing import DTypeLike

from symtile.affine import IndexingMap, Kind, dims_of
from symtile.arguments import Ints, Shape, as_shape
from symtile.errors import ArgumentError
from symtile.gemm import Labels
from symtile.ops.einsum.equation import ELLIPSIS, Equation, parse

if TYPE_CHECKING:
    from symtile.program import Program

LabelClass: TypeAlias = Literal["broadcast", "batch", "free", "contract", "reduce"]


@dataclass(frozen=True)
class Signature:
    """One label for each axis. The axes that `...` stands for are named e0, e1 and so on."""

    equation: Equation
    shapes: tuple[Shape, ...]
    inputs: tuple[Labels, ...]
    output: Labels
    extents: dict[str, int]

    @property
    def out_shape(self) -> Shape:
        return self.shape_of(self.output)

    @property
    def summed(self) -> Labels:
        """The labels that the output lacks, in order of first appearance."""
        return tuple([label for label in self.extents if label not in self.output])

    def shape_of(self, labels: Iterable[str]) -> Shape:
        return tuple([self.extents[label] for label in labels])

    def classes(self) -> dict[str, LabelClass]:
        holders = Counter(label for labels in self.inputs for label in set(labels))
        return {label: self._class(label, holders[label] > 1) for label in self.extents}

    def _class(self, label: str, is_shared: bool) -> LabelClass:
        if len(label) > 1:  # Only the axes of `...` have longer names.
            return "broadcast"
        if label in self.output:
            return "batch" if is_shared else "free"
        return "contract" if is_shared else "reduce"

    def maps(self, summed_as: Kind = Kind.RANGE) -> tuple[IndexingMap, ...]:
        """For each operand, the map from the output's axes and then the summed ones.

        An output axis that repeats a label is masked to the diagonal.
        """
        labels, rank = self.output + self.summed, len(self.output)
        dims = dims_of(self.out_shape if summed_as is Kind.RANGE else self.shape_of(labels))
        ranges = dims_of(self.shape_of(labels[len(dims) :]), Kind.RANGE)
        first = {label: (dims + ranges)[labels.index(label)] for label in labels}
        repeats = [axis for axis in range(rank) if labels.index(labels[axis]) != axis]
        # A digit or a sign cannot name a variable, so its code point does.
        words = [label if label[0].isalpha() else f"u{ord(label):04x}" for label in labels]
        names = [f"{word}_{n}" if n in repeats else word for n, word in enumerate(words)]
        diagonal = [(dims[axis] - first[labels[axis]], (0, 0)) for axis in repeats]
        return tuple(
            IndexingMap(
                dims,
                [first[x] if n == self.extents[x] else 0 for x, n in zip(term, shape, strict=True)],
                ranges=ranges,
                constraints=diagonal,
                names=names,
            )
            for term, shape in zip(self.inputs, self.shapes, strict=True)
        )

    def program(self, dtype: DTypeLike) -> "Program":
        from symtile.program import from_contraction

        return from_contraction(self.maps(), self.shapes, self.out_shape, dtype, name="einsum")


class _Occurrence(NamedTuple):
    operand: int
    axis: int
    size: int

    def __str__(self) -> str:
        return f"size {self.size} in operand {self.operand} (axis {self.axis})"


def bind(text: str, shapes: Iterable[Ints]) -> Signature:
    """Matches the labels of an equation with the axes of `shapes`, broadcasting sizes of 1.

    >>> signature = bind("...ij,jk", [(7, 4, 5), (1, 6)])
    >>> signature.output, signature.out_shape
    (('e0', 'i', 'k'), (7, 4, 6))
    """
    equation = parse(text)
    given = tuple(as_shape(shape, f"the shape of operand {n}") for n, shape in enumerate(shapes))
    if len(given) != len(equation.inputs):
        raise ArgumentError(
            f"the equation {equation!s:.200} has terms for {len(equation.inputs)} operands, "
            f"but got {len(given)}",
            fix="pass one operand for each term before '->'",
        )
    counts = list(map(_unnamed_axes, itertools.count(), equation.inputs, given))
    unnamed = [f"e{axis}" for axis in range(max(counts))]
    if unnamed and ELLIPSIS not in equation.output:
        raise ArgumentError(
            f"the output of {equation!s:.200} has no '...'",
            cause=f"it stands for {len(unnamed)} axes of operand {counts.index(len(unnamed))}",
            fix="add '...' to the output, or name those axes to sum over them",
        )
    inputs = tuple(
        _expand(term, unnamed[len(unnamed) - count :])
        for term, count in zip(equation.inputs, counts, strict=True)
    )
    output = _expand(equation.output, unnamed)
    return Signature(equation, given, inputs, output, _extents(inputs, given))


def _unnamed_axes(operand: int, term: Labels, shape: Shape) -> int:
    named = len(term) - (ELLIPSIS in term)
    if len(shape) < named or (len(shape) > named and ELLIPSIS not in term):
        raise ArgumentError(
            f"operand {operand} has shape {shape!s:.200}, "
            f"but its term {''.join(term)!r} names {named} axes",
            fix="give each axis one label, or let '...' stand for the others",
        )
    return len(shape) - named


def _expand(term: Labels, unnamed: Sequence[str]) -> Labels:
    return tuple([x for label in term for x in (unnamed if label == ELLIPSIS else [label])])


def _extents(inputs: Sequence[Labels], shapes: Sequence[Shape]) -> dict[str, int]:
    known: dict[str, _Occurrence] = {}
    for operand, (labels, shape) in enumerate(zip(inputs, shapes, strict=True)):
        own: dict[str, _Occurrence] = {}
        for axis, (label, size) in enumerate(zip(labels, shape, strict=True)):
            here = _Occurrence(operand, axis, size)
            if own.setdefault(label, here).size != size:
                raise _conflict(label, own[label], here, "a diagonal needs equal sizes")
            if label not in known or known[label].size == 1:
                known[label] = here
            elif size not in (1, known[label].size):
                raise _conflict(label, known[label], here, "make them equal, or one of them 1")
    return {label: occurrence.size for label, occurrence in known.items()}


def _conflict(label: str, first: _Occurrence, second: _Occurrence, fix: str) -> ArgumentError:
    name = f"label {label!r}" if len(label) == 1 else f"axis {label[1:]} of '...'"
    return ArgumentError(f"{name} has {first}, but {second}", fix=fix)


def einsum_program(
    equation: str, shapes: Iterable[Ints], dtype: DTypeLike = "float32"
) -> "Program":
    """An einsum as a program, for the same analysis as HLO.

    With `reductions=True`, tile sizes cut the output's axes and then the summed labels.

    >>> einsum_program("ij,jk->ik", [(4, 5), (5, 6)]).analyze(reductions=True).extents
    (4, 6, 5)
    """
    return bind(equation, shapes).program(dtype)
