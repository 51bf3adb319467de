"""Writes how a tile is taken from its block: by slices, then shifts, reshapes and gathers."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symtile.affine import Expr, Kind, Var, as_expr, simplify
from symtile.backends.pallas.blocks import (
    FetchedBlock,
    SlicedDigits,
    is_multiple,
    is_squeezed,
    reach_of,
    sliced_digits,
    within,
)
from symtile.backends.pallas.functions import element_text, is_word
from symtile.backends.pallas.rounding import LANES, SUBLANES, WORD_BITS, alignments
from symtile.backends.pallas.tiles import JaxWriter
from symtile.kernel.body import ir
from symtile.kernel.writing import tuple_text

_LONGEST_CHAIN = 48
_WORD_BYTES = WORD_BITS / 8
_SELECTIONS_IN_A_SHUFFLE = 4


@dataclass
class TakeCost:
    """What it takes to get a tile from its block, beyond an index of the ref.

    `shuffled` elements cross lanes or sublanes. A gather is `products` multiply-adds with a one-hot
    matrix of `one_hot_bytes`. A model may give each figure as an array, for many kernels at once.
    """

    shuffled: Any = 0
    products: Any = 0
    one_hot_bytes: Any = 0

    @property
    def is_a_copy(self) -> Any:
        """Whether the tile needs memory of its own."""
        return self.shuffled + self.products > 0

    def add_product(self, length: Any, positions: Any, volume: Any) -> None:
        """A tile of `volume` takes `positions` among `length` elements, a byte at a time."""
        self.products = self.products + _WORD_BYTES * length * volume
        self.one_hot_bytes = np.maximum(self.one_hot_bytes, _WORD_BYTES * length * positions)

    def add_selection(self, length: Any, volume: Any) -> None:
        """Each element of a tile of `volume` is selected from `length` others, with no MXU."""
        self.shuffled = self.shuffled + length * volume / _SELECTIONS_IN_A_SHUFFLE
        self.one_hot_bytes = np.maximum(self.one_hot_bytes, _WORD_BYTES * length * volume)


class _AxisCut(NamedTuple):
    """A `subscript` of one axis, and what is then left to do on that axis.

    It has `length` elements once it is moved by any `shift`, or none if the subscript drops it.
    Then it is reshaped by `digits` or, if there are none, gathered at `positions`.
    """

    subscript: str
    length: int
    digits: SlicedDigits | None
    positions: Expr
    shift: Expr | None = None


class TileTaker:
    """Takes one tile with these `lanes`. `varying` are the variables that vary within it."""

    def __init__(
        self, writer: JaxWriter, hint: str, element: str, lanes: ir.Lanes, varying: Set[Var]
    ) -> None:
        self._writer = writer
        self._hint = hint
        self._element = element
        self._lanes = lanes
        self._varying = varying
        self._volume = math.prod(v.extent for v in lanes)
        self.cost = TakeCost()

    def text(self, ref: str, block: FetchedBlock, shifts: Mapping[Var, Expr]) -> str:
        """`shifts` are the values of the variables by which loads that share the block differ."""
        writer, lanes = self._writer, self._lanes
        axes = [n for n in range(len(block.shape)) if not is_squeezed(block.sizes, n)]
        own = block._replace(positions=_substituted(block.positions, shifts))
        cuts = [self._cut(own, axis) for axis in axes]
        tiled = zip(cuts[::-1], (LANES, SUBLANES), strict=False)
        moves = sum(_is_shuffled(cut, multiple) for cut, multiple in tiled)
        self.cost.shuffled += moves * self._volume
        is_rolled = any(x.shift is not None and not writer.is_static(x.shift) for x in cuts)
        if is_rolled and (halo := self._halo(ref, block, axes, shifts)):
            ref, cuts = halo
        text, labels = self._reshaped(self._shifted(ref, cuts), [x for x in cuts if x.length])
        for label, cut in enumerate(x for x in cuts if x.length):
            if cut.digits is None:
                text, labels = self._gathered(self._short(text), labels, _label(label), cut)
        text = writer.aligned(text if labels == lanes else self._short(text), labels, lanes)
        if len(labels) < len(lanes):
            return f"jnp.broadcast_to({text}, {tuple_text(writer.shape(lanes))})"
        return text

    def _short(self, text: str) -> str:
        is_short = len(self._hint) + len(text) <= _LONGEST_CHAIN
        return text if is_short else self._writer.assign(f"{self._hint}_part", text)

    # Slices and shifts

    def _cut(self, block: FetchedBlock, axis: int) -> _AxisCut:
        """As much as an index of the ref can do on one axis."""
        writer, e, size = self._writer, block.positions[axis], block.sizes[axis]
        digits = sliced_digits(block.positions, axis, self._varying)
        start, span = reach_of(e, lambda v: v not in self._varying)
        # Only 32-bit elements can be read from any sublane, and none from any lane.
        is_leading, is_last = axis < len(block.shape) - 2, axis == len(block.shape) - 1
        is_addressable = is_word(self._element) and not is_last
        if digits is None:
            if subscript := self._slice(block, axis, start, span):
                return _AxisCut(subscript, span, None, simplify(e - start))
            if 2 * span < size or _is_long_progression(simplify(e - start)):
                return _AxisCut(":", span, None, simplify(e - start), start)
            return _AxisCut(":", size, None, e)
        is_narrow_scalar = is_last and not self._lanes and not is_word(self._element)
        is_indexable = is_leading or is_addressable or size == 1 or writer.is_static(e)
        if not digits.lanes and is_indexable and not is_narrow_scalar:
            return _AxisCut(writer.index(within(e, size), ()), 0, digits, e)
        stride = digits.radices[-1] if len(digits.lanes) == 1 else 1
        if stride > 1 and is_addressable and start.lower >= 0 and start.upper + span <= size:
            (lane,) = digits.lanes
            subscript = f"pl.ds({writer.index(start, ())}, {writer.lane_size(lane)}, {stride})"
            return _AxisCut(
                subscript, span, SlicedDigits(start, (lane,), (lane.extent, 1), (0, 0)), e
            )
        is_one_lane = [lane.extent for lane in digits.lanes] == [digits.span]
        length = writer.lane_size(digits.lanes[0]) if is_one_lane else ""
        subscript = self._slice(block, axis, digits.start, digits.span, length)
        return _AxisCut(
            subscript or ":", digits.span, digits, e, None if subscript else digits.start
        )

    def _slice(
        self, block: FetchedBlock, axis: int, start: Expr, span: int, length: str = ""
    ) -> str | None:
        """The subscript of a ref for `span` elements from `start`, if a TPU can load those."""
        multiple = alignments(len(block.shape), self._element)[axis]
        is_static, size = self._writer.is_static(start), block.sizes[axis]
        if start.lower < 0 or start.upper + span > size:
            return None
        if not (is_static or is_multiple(start, multiple)):
            return None
        if start == 0 or span == size:
            return ":" if span == size else f":{length or span}"
        first = self._writer.index(start, ())
        first = first if is_static or multiple == 1 else f"pl.multiple_of({first}, {multiple})"
        return f"pl.ds({first}, {length or span})"

    def _shifted(self, source: str, cuts: Sequence[_AxisCut], scope: Set[Var] | None = None) -> str:
        """With `scope`, each step is named where those variables are known."""
        writer, subscripts = self._writer, [cut.subscript for cut in cuts]
        text = f"{source}[{_subscript(subscripts)}]"
        for axis, cut in enumerate(x for x in cuts if x.length):
            if cut.shift is not None:
                function = "window" if writer.is_static(cut.shift) else "rolled"
                shift = writer.index(cut.shift, ())
                if scope is None:
                    text = f"{function}({self._short(text)}, {shift}, {cut.length}, {axis})"
                else:
                    text = f"{function}({text}, {shift}, {cut.length}, {axis})"
                    text = writer.define(f"{self._hint}_halo", text, scope)
        return text

    def _halo(
        self, ref: str, block: FetchedBlock, axes: Sequence[int], shifts: Mapping[Var, Expr]
    ) -> tuple[str, list[_AxisCut]] | None:
        """What all taps of a window or a stencil read, shifted once, and one tap's static cuts."""
        variables = {v for e in block.positions for v in e.variables}
        taps = {v for v in variables if v in shifts or self._writer.is_static(v)}
        inner = {*taps, *self._varying}
        reaches = [reach_of(e, lambda v: v not in inner) for e in block.positions]
        pairs = zip(block.positions, reaches, strict=True)
        positions = _substituted([e - reach.start for e, reach in pairs], shifts)
        digits = [sliced_digits(positions, axis, self._varying) for axis in axes]
        if not taps or not all(x and self._writer.is_static(x.start) for x in digits):
            return None
        outer, cuts = [], []
        for axis, own in zip(axes, filter(None, digits), strict=True):
            start, span = reaches[axis].start, max(reaches[axis].span, own.start.upper + own.span)
            if own.start.lower < 0:
                return None
            subscript = self._slice(block, axis, start, span)
            outer.append(
                _AxisCut(subscript or ":", span, None, start, None if subscript else start)
            )
            first, stop = (self._writer.index(e, ()) for e in (own.start, own.start + own.span))
            subscript = ":" if own.span == span else f"{first}:{stop}"
            cuts.append(_AxisCut(subscript, own.span, own, as_expr(0)))
        fetched = {v for axis in block.axes for v in axis.index.variables}
        return self._shifted(ref, outer, (variables - inner) | fetched), cuts

    # Reshapes and gathers

    def _reshaped(self, text: str, cuts: Sequence[_AxisCut]) -> tuple[str, ir.Lanes]:
        """Gives each digit an axis. It also gives the lane, or else the label, of each axis."""
        shape: list[str] = []
        picks: list[str] = []
        labels: list[Var] = []
        for number, cut in enumerate(cuts):
            if cut.digits is None:
                shape, picks = [*shape, str(cut.length)], [*picks, ":"]
                labels.append(_label(number))
                continue
            _, lanes, radices, firsts = cut.digits
            for lane, radix, first in zip(lanes, radices, firsts, strict=False):
                is_whole = radix == lane.extent
                shape.append(self._writer.lane_size(lane) if is_whole else str(radix))
                picks.append(":" if is_whole else f"{first}:{first + lane.extent}")
            labels += lanes
            if radices[-1] > 1 or not lanes:
                shape, picks = [*shape, str(radices[-1])], [*picks, str(firsts[-1])]
        if len(shape) > len(cuts):
            text = f"{self._short(text)}.reshape({', '.join(shape)})"
        if picks and not labels:
            text = element_text(self._short(text), _subscript(picks), self._element)
        elif set(picks) - {":"}:
            text = f"{self._short(text)}[{_subscript(picks)}]"
        return text, tuple(labels)

    def _gathered(
        self, text: str, labels: ir.Lanes, label: Var, cut: _AxisCut
    ) -> tuple[str, ir.Lanes]:
        """Replaces the axis with this label by the lanes of its positions."""
        writer, rest = self._writer, tuple(v for v in labels if v is not label)
        own = writer.lanes_of(cut.positions, self._lanes)
        is_own_axis = own and set(own).isdisjoint(rest)
        if is_own_axis and _is_long_progression(cut.positions):
            stride, size = cut.positions.coefficient(own[0]), writer.lane_size(own[0])
            self.cost.add_product(LANES * abs(stride), LANES, self._volume)
            return f"strided({text}, {stride}, {size}, {labels.index(label)})", rest + own
        positions = writer.index(cut.positions, own)
        if is_own_axis:
            self.cost.add_product(cut.length, math.prod(v.extent for v in own), self._volume)
            return f"take({text}, {positions}, {labels.index(label)})", rest + own
        # The positions vary along other axes of the block too.
        joined = rest + tuple(lane for lane in own if lane not in rest)
        self.cost.add_selection(cut.length, math.prod(v.extent for v in joined))
        operands = [
            writer.aligned(text, labels, (label, *joined)),
            writer.aligned(writer.assign("positions", positions), own, joined),
        ]
        return f"take_along({', '.join(operands)})", joined


def _is_shuffled(cut: _AxisCut, multiple: int) -> bool:
    """Whether a cut of an axis that is tiled by `multiple` moves elements within registers."""
    if cut.digits is None or not cut.length:
        return cut.shift is not None
    *outer, last, gap = 1, *cut.digits.radices
    is_split = gap > 1 or (math.prod(outer) > 1 and (multiple == LANES or last % multiple > 0))
    return is_split or not is_multiple(cut.digits.start, multiple)


def _is_long_progression(e: Expr) -> bool:
    """Whether `e` goes up from 0 or down to it in equal steps, along more lanes than a TPU has."""
    match e.terms:
        case [(Var(kind=Kind.RANGE) as lane, _)]:
            return e.lower == 0 and lane.extent > LANES
    return False


def _substituted(exprs: Sequence[Expr], values: Mapping[Var, Expr]) -> tuple[Expr, ...]:
    return tuple(simplify(e.substitute(values)) for e in exprs)


def _label(number: int) -> Var:
    """Stands for an axis of a block that has no lane yet."""
    return Var(Kind.RANGE, -1 - number, 0, 0)


def _subscript(entries: Sequence[str]) -> str:
    return ", ".join(entries) if set(entries) - {":"} else "..."
