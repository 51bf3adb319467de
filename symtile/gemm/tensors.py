"""Arrays with a label on each axis, and the contraction of two of them."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from symtile.arguments import Shape
from symtile.arrays import row_major
from symtile.dtypes import Array
from symtile.jit import ALIGNED_FROM, allocate

DType: TypeAlias = np.dtype[Any]
Labels: TypeAlias = tuple[str, ...]
_T = TypeVar("_T")


@dataclass(frozen=True)
class Tensor:
    """An array without its contents. Strides are bytes."""

    labels: Labels
    shape: Shape
    strides: Shape
    dtype: DType

    @staticmethod
    def dense(labels: Iterable[str], extents: Mapping[str, int], dtype: DType) -> "Tensor":
        """A new row-major array."""
        labels = tuple(labels)
        shape = tuple([extents[label] for label in labels])
        return Tensor(labels, shape, row_major(shape, dtype.itemsize), dtype)

    @cached_property
    def extents(self) -> dict[str, int]:
        return dict(zip(self.labels, self.shape, strict=True))

    @cached_property
    def stride_of(self) -> dict[str, int]:
        """How far a step along each label moves. A repeated label moves along a diagonal."""
        strides = dict.fromkeys(self.labels, 0)
        for label, stride in zip(self.labels, self.strides, strict=True):
            strides[label] += stride
        return strides

    @cached_property
    def order(self) -> Labels:
        """The labels as they lie in memory, outermost first. Broadcast labels come before all."""
        distances = {label: abs(stride) or math.inf for label, stride in self.stride_of.items()}
        return tuple(sorted(distances, key=distances.__getitem__, reverse=True))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def allocator(self) -> Callable[[], Array]:
        """A function that makes a row-major array of this shape and dtype."""
        make = np.empty if self.nbytes < ALIGNED_FROM else allocate
        return functools.partial(make, self.shape, self.dtype)

    def select(self, labels: Iterable[str]) -> "Tensor":
        """The view with one axis for each of `labels`."""
        labels = tuple(labels)
        shape = tuple([self.extents[label] for label in labels])
        return Tensor(labels, shape, tuple([self.stride_of[x] for x in labels]), self.dtype)

    def like(self, labels: Iterable[str], dtype: DType) -> "Tensor":
        """A new array with some of these labels."""
        return Tensor.dense(labels, self.extents, dtype)

    def cut(self, sizes: Mapping[str, int]) -> "Tensor":
        """The view of the first `sizes` along each label."""
        return Tensor(self.labels, tuple([sizes[x] for x in self.labels]), self.strides, self.dtype)

    def block_bytes(self, sizes: Mapping[str, int]) -> int:
        return math.prod([sizes[x] for x in self.labels]) * self.dtype.itemsize

    def ordered(self, labels: Collection[str]) -> Labels:
        """Those of `labels` that it has, outermost first."""
        return tuple([x for x in self.order if x in labels])

    def is_contiguous(self, labels: Labels) -> bool:
        """Whether `labels`, outermost first, walk through adjacent elements."""
        return not labels or (
            self.stride_of[labels[-1]] == self.dtype.itemsize and self.merges(labels)
        )

    def contiguous_end(self, labels: Labels) -> Labels:
        """The longest suffix of `labels` that is contiguous."""
        while not self.is_contiguous(labels):
            labels = labels[1:]
        return labels

    def merges(self, labels: Sequence[str]) -> bool:
        """Whether `labels`, outermost first, can be viewed as one axis."""
        return all(
            self.stride_of[outer] == self.stride_of[inner] * self.extents[inner]
            for outer, inner in itertools.pairwise(labels)
        )


class ByClass(NamedTuple, Generic[_T]):
    """Something for each class of a `GemmProblem`'s labels."""

    batch: _T
    rows: _T
    columns: _T
    depth: _T


@dataclass(frozen=True)
class GemmProblem:
    """`out[batch, rows, columns] = sum over depth of left[batch, rows, depth] * right[...]`.

    Each label is in one of these four classes. In "bij,bjk->bik" they are b, i, k and j.
    """

    left: Tensor
    right: Tensor
    out: Tensor
    paired: str | None = field(default=None, kw_only=True)
    """If set, each step along this label of the depth stands for two terms of bfloat16."""
    ends_in_half: bool = field(default=False, kw_only=True)
    """Whether the last step along `paired` has only one term."""

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.left, self.right, self.out

    @cached_property
    def extents(self) -> dict[str, int]:
        return self.left.extents | self.right.extents

    @cached_property
    def batch(self) -> Labels:
        return tuple(
            [x for x in self.out.order if x in self.left.labels and x in self.right.labels]
        )

    @cached_property
    def rows(self) -> Labels:
        return tuple([x for x in self.out.order if x not in self.right.labels])

    @cached_property
    def columns(self) -> Labels:
        return tuple([x for x in self.out.order if x not in self.left.labels])

    @property
    def larger(self) -> Tensor:
        return self.left if self.left.size >= self.right.size else self.right

    @cached_property
    def depth(self) -> Labels:
        return tuple([x for x in self.larger.order if x not in self.out.labels])

    @cached_property
    def classes(self) -> ByClass[Labels]:
        return ByClass(self.batch, self.rows, self.columns, self.depth)

    @cached_property
    def multiplications(self) -> int:
        return math.prod(self.extents.values())

    @property
    def elements(self) -> int:
        return self.left.size + self.right.size + self.out.size

    @property
    def nbytes(self) -> int:
        if self.paired:  # An element of an operand stands for two, whichever dtype it has here.
            return 4 * (self.left.size + self.right.size) + self.out.nbytes
        return self.left.nbytes + self.right.nbytes + self.out.nbytes

    def count(self, labels: Iterable[str]) -> int:
        return math.prod([self.extents[label] for label in labels])

    def strides(self, label: str) -> list[int]:
        """How far a step along `label` moves in each array."""
        return [tensor.stride_of.get(label, 0) for tensor in self.tensors]

    def swapped(self) -> "GemmProblem":
        return replace(self, left=self.right, right=self.left)


class AxisView:
    """Views an array with one axis for each group of labels, of size 1 if it lacks them."""

    def __init__(self, tensor: Tensor, groups: Iterable[Sequence[str]]) -> None:
        held = [[x for x in group if x in tensor.labels] for group in groups]
        self.perm = tuple([tensor.labels.index(x) for group in held for x in group])
        self.shape = tuple([math.prod([tensor.extents[x] for x in group]) for group in held])
        self.transposes = list(self.perm) != sorted(self.perm)
        self.reshapes = any(len(group) != 1 for group in held)

    def of(self, x: Any) -> Any:
        if self.transposes:
            x = x.transpose(self.perm)
        return x.reshape(self.shape) if self.reshapes else x
