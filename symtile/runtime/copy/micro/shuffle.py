"""The micro-kernel that permutes elements in registers."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from symtile.integers import ceil_div
from symtile.jit import LINE, LINE_BITS, IntLike, IrValue, floor_power_of_two
from symtile.runtime.copy.costs import Work
from symtile.runtime.copy.micro.base import ElementForm, MicroKernel, TilePlace
from symtile.runtime.copy.micro.bits import (
    cover,
    join,
    load_shifted,
    narrow,
    split_floats,
    transpose_fields,
    widen,
)
from symtile.runtime.copy.micro.network import LANE, Labels, ShuffleNetwork

MOST_VECTORS = 48
"""The size of the largest shuffle network. Compile time grows with it."""

_MOST_LINES = 16
"""The same, for vectors of 64 bytes. Larger ones spill, and lose to narrower vectors."""
_LONG_NETWORK = 512


class Pick(NamedTuple):
    """A source element: `offset` elements after the start of one of the `part`s of a row."""

    part: int
    offset: int


Cell: TypeAlias = tuple[tuple[Pick | None, ...], ...]
"""What one row adds to the run of each column. `None` is padding."""


class _SourceLabel(NamedTuple):
    """An element, by where it is in the source."""

    row: int
    part: int
    offset: int


_PADDING = _SourceLabel(-1, 0, 0)


class _RunPiece(NamedTuple):
    """The first `length` elements of one lane of a vector."""

    vector: IrValue
    lane: int
    length: int


class _LaneLoad(NamedTuple):
    """Up to a lane of elements from one part of one row."""

    row: int
    part: int
    offsets: tuple[int, ...]


@dataclass(frozen=True)
class Shuffle(MicroKernel):
    """Loads lanes, permutes their elements in registers, and stores lanes.

    Each row adds the elements `cell[column]` to each column's run. With a `pitch`, rows are that
    many elements apart, and loads span them; without one, rows may be anywhere. A lane takes
    `lane_rows` rows, a vector has `lanes`, and the tile repeats that `groups` times.
    """

    cell: Cell
    pitch: int | None
    lane_rows: int
    lanes: int
    groups: int
    fill: bytes = b""
    field_bits: int = 0
    """If not 0, fields of this width are transposed too: among the parts, or else the columns."""

    @property
    def rows(self) -> int:
        return self.lane_rows * self.lanes * self.groups

    @property
    def columns(self) -> int:
        return len(self.cell)

    @property
    def lane_run(self) -> int:
        """The elements that one lane's rows add to a run."""
        return self.lane_rows * len(self.cell[0])

    @property
    def vectors(self) -> int:
        """How many vectors one network makes."""
        return ceil_div(self.lane_run, self.form.lane_length) * self.columns

    @property
    def source_lanes(self) -> int:
        """About how many loaded lanes give elements to a stored one."""
        n, picks = self.form.lane_length, self.cell[0]
        places = (divmod(i, len(picks)) for i in range(min(n, self.lane_run)))
        labels = (self._label(row, picks[i]) for row, i in places)
        return len({(row, part, offset // n) for row, part, offset in labels})

    @property
    def stores_whole_lanes(self) -> bool:
        padded = self.form.target_bits % (8 * self.form.slot) and self.form.target_bits > 8
        return not padded and self.lane_run % self.form.lane_length == 0

    @property
    def loads_whole_lanes(self) -> bool:
        """Whether each load is a lane of consecutive elements that starts on a byte."""
        n, starts = self.form.lane_length, [load.offsets[0] for load in self.loads]
        period = 8 if self.form.straddles_bytes else 8 // self.form.source_bits
        return math.gcd(n, (self.pitch or 0) * self.lane_rows, *starts) % period == 0 and all(
            load.offsets == tuple(range(start, start + n))
            for start, load in zip(starts, self.loads, strict=True)
        )

    @property
    def loads_pairs(self) -> bool:
        """Whether loads take each element at an even offset together with the next."""
        return all(at ^ 1 in load.offsets for load in self.loads for at in load.offsets)

    @functools.cached_property
    def loads(self) -> list[_LaneLoad]:
        needed: dict[tuple[int, int], list[int]] = {}
        labels = {label for run in self._runs() for label in run} - {_PADDING}
        for row, part, offset in sorted(labels):
            needed.setdefault((row, part), []).append(offset)
        n = self.form.lane_length
        return [
            _LaneLoad(row, part, tuple(offsets[start : start + n]))
            for (row, part), offsets in needed.items()
            for start in range(0, len(offsets), n)
        ]

    @property
    def has_pitch(self) -> bool:
        return self.pitch is not None

    @property
    def follows_runs(self) -> bool:
        return self.has_pitch

    @property
    def stores_padding(self) -> bool:
        return bool(self.fill)

    def can_stream(self, element_bits: int) -> bool:
        return self.stores_whole_lanes and self.form.target_bits >= 8

    def fits(self, rows: int, columns: int) -> bool:
        form = self.form
        # The last tile moves back and repeats some rows. With one group it would repeat fewer.
        is_wasteful = self.groups > 1 and -rows % self.rows > rows // 4
        return (
            super().fits(rows, columns)
            and not is_wasteful
            and self.vectors <= MOST_VECTORS + form.lane_length
            and (self.lanes * form.lane < LINE or self.vectors <= _MOST_LINES)
            and (not form.splits_pairs or self.loads_pairs)
            and (form.source_bits >= 8 or self.loads_whole_lanes)
            and (form.target_bits >= 8 or self.stores_whole_lanes)
        )

    def work(self, registers: int) -> Work:
        """An estimate, which does without the search for the network."""
        n, vectors = self.form.lane_length, self.vectors * self.groups
        zips, merges = 0, vectors * max(1, self.source_lanes - 1) * (2 if n <= 4 else 3)
        is_square = self.pitch is None and len(self.cell[0]) == 1
        is_even = self.stores_whole_lanes and self.lane_rows >= n and self.vectors % 2 == 0
        # Then log2(n) rounds of zips will do, in place of merges.
        if (is_square or is_even) and vectors * (n.bit_length() - 1) < merges:
            zips, merges = vectors * (n.bit_length() - 1), 0
        return Work(
            tiles=1,
            zips=zips,
            merges=merges,
            late_shuffles=max(0, zips + merges - _LONG_NETWORK),
            lanes=vectors * self.lanes,
            wide_lanes=vectors * (self.form.lane > LANE),
            spills=max(0, vectors - registers),
            rows=0 if self.has_pitch else self.rows,
        )

    def __str__(self) -> str:
        kind = "bit-field shuffle" if self.field_bits else "shuffle"
        return f"{kind} {self.rows * len(self.cell[0])}x{self.columns}"

    def emit(self, place: TilePlace) -> None:
        n = self.form.lane_length
        inputs = [
            [_SourceLabel(row, part, at) for at in offsets] for row, part, offsets in self.loads
        ]
        padding = sum(run.count(_PADDING) for run in self._runs())
        inputs += [[_PADDING] * n] * ceil_div(padding, n)
        outputs = [run[at : at + n] for run in self._runs() for at in range(0, len(run), n)]
        padded: list[Labels] = [(*lane, *[None] * (n - len(lane))) for lane in inputs + outputs]
        network = ShuffleNetwork(padded[: len(inputs)], padded[len(inputs) :])
        if place.ahead:
            self._prefetch(place, place.ahead)
        groups = [self._group(place, network, group) for group in range(self.groups)]
        if self.stores_whole_lanes:
            place.store(lambda: self._whole_stores(place, groups))
        else:
            self._store_pieces(place, groups)

    def _group(self, place: TilePlace, network: ShuffleNetwork, group: int) -> list[IrValue]:
        load = functools.partial(self._load, place, group)
        if not self.field_bits:
            return network.emit(load, self.form.lane)
        if self.columns > 1:
            return self._transpose_fields(network.emit(load, self.form.lane))
        loaded = self._transpose_fields([load(number) for number in range(len(self.loads))])
        return network.emit(lambda number: loaded[number], self.form.lane)

    def _transpose_fields(self, vectors: list[IrValue]) -> list[IrValue]:
        bits = self.field_bits
        apart = len(vectors) * bits // 8
        results = [transpose_fields(vectors[first::apart], bits, bits) for first in range(apart)]
        return [vector.view(8) for field in zip(*results, strict=True) for vector in field]

    def _runs(self) -> list[list[_SourceLabel]]:
        """The elements that one lane's rows add to each run."""
        return [
            [self._label(row, pick) for row in range(self.lane_rows) for pick in picks]
            for picks in self.cell
        ]

    def _label(self, row: int, pick: Pick | None) -> _SourceLabel:
        if pick is None:
            return _PADDING
        if self.pitch is None:
            return _SourceLabel(row, pick.part, pick.offset)
        return _SourceLabel(0, pick.part, pick.offset + row * self.pitch)

    def _position(
        self, place: TilePlace, rows: Callable[[IntLike], IrValue], first: int, load: _LaneLoad
    ) -> IrValue:
        """Where `load` starts, in the lane that begins at row `first`."""
        start = rows(first + load.row) if self.pitch is None else rows(0)
        if load.part:
            start += place.parameters.parts.item(load.part)
        offset = load.offsets[0] + first * (self.pitch or 0)
        return start + offset * self.form.source_bits // self.form.source_unit

    def _load(self, place: TilePlace, group: int, number: int) -> IrValue:
        if number >= len(self.loads):
            element = self.fill.ljust(self.form.slot, b"\0")
            return place.column.function.literal(element * self.form.lane_length * self.lanes)
        load = self.loads[number]
        firsts = [(group * self.lanes + lane) * self.lane_rows for lane in range(self.lanes)]
        origins = [self._position(place, place.source, first, load) for first in firsts]
        return _load_lanes(self.form, origins, [at - load.offsets[0] for at in load.offsets])

    def _prefetch(self, place: TilePlace, ahead: Callable[[IntLike], IrValue]) -> None:
        if self.pitch is None and len(self.loads) == self.lane_rows:
            self._prefetch_in_turn(place, ahead)
        else:
            self._prefetch_each_line(place, ahead)

    def _prefetch_in_turn(self, place: TilePlace, ahead: Callable[[IntLike], IrValue]) -> None:
        """Several tiles cross each line of a row. They take turns, so that requests flow evenly."""
        offsets = self.loads[0].offsets
        crossing = max(1, LINE_BITS // ((offsets[-1] - offsets[0] + 1) * self.form.source_bits))
        turns = min(self.rows, floor_power_of_two(crossing))
        turn = place.column // self.columns % turns
        for row in range(0, self.rows - turns + 1, turns):
            self.form.address(ahead(turn + row)).prefetch()

    def _prefetch_each_line(self, place: TilePlace, ahead: Callable[[IntLike], IrValue]) -> None:
        form = self.form
        lines: dict[tuple[int, int, int], tuple[int, _LaneLoad]] = {}
        for first in range(0, self.rows, self.lane_rows):
            for load in self.loads:
                offset = load.offsets[0] + first * (self.pitch or 0)
                row = first + load.row if self.pitch is None else 0
                lines[row, load.part, offset * form.source_bits // LINE_BITS] = first, load
        for first, load in lines.values():
            form.address(self._position(place, ahead, first, load)).prefetch()

    def _pieces(self, groups: list[list[IrValue]], column: int) -> list[_RunPiece]:
        """The pieces of a run, in order."""
        n = self.form.lane_length
        counts = [min(n, self.lane_run - start) for start in range(0, self.lane_run, n)]
        return [
            _RunPiece(vectors[column * len(counts) + number], lane, count)
            for vectors in groups
            for lane in range(self.lanes)
            for number, count in enumerate(counts)
        ]

    def _whole_stores(
        self, place: TilePlace, groups: list[list[IrValue]]
    ) -> Iterator[tuple[IrValue, IrValue]]:
        n, bits = self.form.lane_length, self.form.target_bits
        for column in range(self.columns):
            address = place.target(column)
            pieces = self._pieces(groups, column)
            for number in range(0, len(pieces), self.lanes):
                vector = _join_lanes(pieces[number : number + self.lanes])
                stored = narrow(vector, bits) if bits < 8 else vector
                yield stored, address + number * n * bits // 8

    def _store_pieces(self, place: TilePlace, groups: list[list[IrValue]]) -> None:
        for column in range(self.columns):
            address = place.target(column)
            for vector, lane, count in self._pieces(groups, column):
                _store_elements(self.form, vector, lane, count, address)
                address += count * self.form.target_bits // 8


def _join_lanes(pieces: Sequence[_RunPiece]) -> IrValue:
    """Whole lanes of any vectors, end to end."""
    vectors = list(dict.fromkeys(piece.vector for piece in pieces))
    if len(vectors) > 2:
        half = len(pieces) // 2
        return join([_join_lanes(pieces[:half]), _join_lanes(pieces[half:])])
    picks = [
        vectors.index(vector) * vector.count + lane * length + i
        for vector, lane, length in pieces
        for i in range(length)
    ]
    return vectors[0].shuffle(vectors[-1], picks)


def _load_lanes(form: ElementForm, origins: Sequence[IrValue], offsets: Sequence[int]) -> IrValue:
    """A lane for each origin, of the elements at `offsets` after it, which rise from 0.

    Packed elements must be a whole lane of consecutive ones.
    """
    if form.source_bits < 8:
        load_packed = load_shifted if form.splits_source_bytes else IrValue.load_bytes
        size = form.lane_length * form.source_bits // 8
        packed = join([load_packed(origin, size) for origin in origins])
        return form.convert(widen(packed, form.source_bits))
    size = form.source_bits // 8
    if form.cast:
        return form.convert(join([_load_elements(form, origin, offsets) for origin in origins]))
    wanted = [
        offsets[i] * size + byte if i < len(offsets) and byte < size else None
        for i in range(form.lane_length)
        for byte in range(form.slot)
    ]
    width, starts = cover((offsets[-1] + 1) * size, form.lane)
    padding = (None,) * (form.lane - width)
    addresses = [form.address(origin) for origin in origins]

    def load(number: int) -> IrValue:
        pieces = [(address + starts[number]).load_bytes(width) for address in addresses]
        return join([piece.pick((*range(width), *padding)) for piece in pieces])

    held = [(*range(start, start + width), *padding) for start in starts]
    (vector,) = ShuffleNetwork(held, [tuple(wanted)]).emit(load, form.lane)
    return split_floats(vector) if form.ef57 else vector


def _load_elements(form: ElementForm, origin: IrValue, offsets: Sequence[int]) -> IrValue:
    """As many elements as a lane holds once they are cast. The last repeats if there are fewer."""
    spanned = origin.load_bytes((offsets[-1] + 1) * form.source_bits // 8).view(form.source_bits)
    return spanned.pick([*offsets, *[offsets[-1]] * (form.lane_length - len(offsets))])


def _store_elements(
    form: ElementForm, vector: IrValue, lane: int, count: int, address: IrValue
) -> None:
    """Stores the first `count` whole-byte elements of one lane."""
    size, as_bytes = form.target_bits // 8, vector.view(8)
    picks = [lane * form.lane + i * form.slot + byte for i in range(count) for byte in range(size)]
    width, starts = cover(len(picks), form.lane)
    for start in starts:
        piece = as_bytes.pick(picks[start : start + width])
        (address + start).store(piece)
