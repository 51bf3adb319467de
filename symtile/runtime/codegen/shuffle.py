"""The tile that permutes elements in registers."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from symtile.jit import LINE_BITS, Int, IntLike, Vector
from symtile.runtime.codegen import access
from symtile.runtime.codegen.access import Form
from symtile.runtime.codegen.network import Labels, Network
from symtile.runtime.codegen.place import Place


class Pick(NamedTuple):
    """A source element: `offset` elements after the start of one of the `part`s of a row."""

    part: int
    offset: int


Cell: TypeAlias = tuple[tuple[Pick | None, ...], ...]
"""What one row adds to the run of each column. `None` is padding."""


class _Label(NamedTuple):
    """An element, by where it is in the source."""

    row: int
    part: int
    offset: int


_PADDING = _Label(-1, 0, 0)


class _Piece(NamedTuple):
    """The first `length` elements of one lane of a vector."""

    vector: Vector
    lane: int
    length: int


class _Load(NamedTuple):
    """Up to a lane of elements from one part of one row."""

    row: int
    part: int
    offsets: tuple[int, ...]


@dataclass(frozen=True)
class Shuffle:
    """Loads lanes, permutes their elements in registers, and stores lanes.

    Each row adds the elements `cell[column]` to each column's run. With a `pitch`, rows are that
    many elements apart, and loads span them; without one, rows may be anywhere. A lane takes
    `lane_rows` rows, a vector has `lanes`, and the tile repeats that `groups` times.
    """

    form: Form
    cell: Cell
    pitch: int | None
    lane_rows: int
    lanes: int
    groups: int
    fill: bytes = b""
    field_bits: int = 0
    """If not 0, bytes trade fields of this width: those of the parts, or else of the columns."""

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
        """How many one network makes."""
        return -(-self.lane_run // self.form.lane_length) * self.columns

    @property
    def givers(self) -> int:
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
        return (self.pitch or 0) * self.lane_rows % 8 == 0 and all(
            start % 8 == 0 and load.offsets == tuple(range(start, start + n))
            for start, load in zip(starts, self.loads, strict=True)
        )

    @property
    def loads_pairs(self) -> bool:
        """Whether loads take each element at an even offset together with the next."""
        return all(at ^ 1 in load.offsets for load in self.loads for at in load.offsets)

    @functools.cached_property
    def loads(self) -> list[_Load]:
        needed: dict[tuple[int, int], list[int]] = {}
        labels = {label for run in self._runs() for label in run} - {_PADDING}
        for row, part, offset in sorted(labels):
            needed.setdefault((row, part), []).append(offset)
        n = self.form.lane_length
        return [
            _Load(row, part, tuple(offsets[start : start + n]))
            for (row, part), offsets in needed.items()
            for start in range(0, len(offsets), n)
        ]

    def __str__(self) -> str:
        kind = "trading shuffle" if self.field_bits else "shuffle"
        return f"{kind} {self.rows * len(self.cell[0])}x{self.columns}"

    def emit(self, place: Place) -> None:
        n = self.form.lane_length
        inputs = [[_Label(row, part, at) for at in offsets] for row, part, offsets in self.loads]
        padding = sum(run.count(_PADDING) for run in self._runs())
        inputs += [[_PADDING] * n] * -(-padding // n)
        outputs = [run[at : at + n] for run in self._runs() for at in range(0, len(run), n)]
        padded: list[Labels] = [(*lane, *[None] * (n - len(lane))) for lane in inputs + outputs]
        network = Network(padded[: len(inputs)], padded[len(inputs) :])
        if place.ahead:
            self._prefetch(place, place.ahead)
        groups = [self._group(place, network, group) for group in range(self.groups)]
        if self.stores_whole_lanes:
            place.store(lambda: self._whole_stores(place, groups))
        else:
            self._store_pieces(place, groups)

    def _group(self, place: Place, network: Network, group: int) -> list[Vector]:
        load = functools.partial(self._load, place, group)
        if not self.field_bits:
            return network.emit(load)
        if self.columns > 1:
            return self._traded(network.emit(load))
        return network.emit(self._traded([*map(load, range(len(self.loads)))]).__getitem__)

    def _traded(self, vectors: list[Vector]) -> list[Vector]:
        form, apart = Form(self.field_bits, self.field_bits), len(vectors) * self.field_bits // 8
        traded = [access.trade(form, vectors[first::apart]) for first in range(apart)]
        return [vector.view(8) for field in zip(*traded, strict=True) for vector in field]

    def _runs(self) -> list[list[_Label]]:
        """The elements that one lane's rows add to each run."""
        return [
            [self._label(row, pick) for row in range(self.lane_rows) for pick in picks]
            for picks in self.cell
        ]

    def _label(self, row: int, pick: Pick | None) -> _Label:
        if pick is None:
            return _PADDING
        if self.pitch is None:
            return _Label(row, pick.part, pick.offset)
        return _Label(0, pick.part, pick.offset + row * self.pitch)

    def _position(
        self, place: Place, rows: Callable[[IntLike], Int], first: int, load: _Load
    ) -> Int:
        """Where `load` starts, in the lane that begins at row `first`."""
        start = rows(first + load.row) if self.pitch is None else rows(0)
        if load.part:
            start += place.parameters.parts.item(load.part)
        offset = load.offsets[0] + first * (self.pitch or 0)
        return start + offset * self.form.source_bits // self.form.source_unit

    def _load(self, place: Place, group: int, number: int) -> Vector:
        if number >= len(self.loads):
            element = self.fill.ljust(self.form.slot, b"\0")
            return place.column.function.literal(element * self.form.lane_length * self.lanes)
        load = self.loads[number]
        firsts = [(group * self.lanes + lane) * self.lane_rows for lane in range(self.lanes)]
        origins = [self._position(place, place.source, first, load) for first in firsts]
        return access.load_lanes(self.form, origins, [at - load.offsets[0] for at in load.offsets])

    def _prefetch(self, place: Place, ahead: Callable[[IntLike], Int]) -> None:
        if self.pitch is None and len(self.loads) == self.lane_rows:
            self._prefetch_in_turn(place, ahead)
        else:
            self._prefetch_each_line(place, ahead)

    def _prefetch_in_turn(self, place: Place, ahead: Callable[[IntLike], Int]) -> None:
        """Several tiles cross each line of a row. They take turns, so that requests flow evenly."""
        offsets = self.loads[0].offsets
        crossing = max(1, LINE_BITS // ((offsets[-1] - offsets[0] + 1) * self.form.source_bits))
        turns = min(self.rows, 1 << crossing.bit_length() - 1)
        turn = place.column // self.columns % turns
        for row in range(0, self.rows - turns + 1, turns):
            self.form.address(ahead(turn + row)).prefetch()

    def _prefetch_each_line(self, place: Place, ahead: Callable[[IntLike], Int]) -> None:
        form = self.form
        lines: dict[tuple[int, int, int], tuple[int, _Load]] = {}
        for first in range(0, self.rows, self.lane_rows):
            for load in self.loads:
                offset = load.offsets[0] + first * (self.pitch or 0)
                row = first + load.row if self.pitch is None else 0
                lines[row, load.part, offset * form.source_bits // LINE_BITS] = first, load
        for first, load in lines.values():
            form.address(self._position(place, ahead, first, load)).prefetch()

    def _pieces(self, groups: list[list[Vector]], column: int) -> list[_Piece]:
        """The pieces of a run, in order."""
        n = self.form.lane_length
        counts = [min(n, self.lane_run - start) for start in range(0, self.lane_run, n)]
        return [
            _Piece(vectors[column * len(counts) + number], lane, count)
            for vectors in groups
            for lane in range(self.lanes)
            for number, count in enumerate(counts)
        ]

    def _whole_stores(
        self, place: Place, groups: list[list[Vector]]
    ) -> Iterator[tuple[Vector, Int]]:
        n, bits = self.form.lane_length, self.form.target_bits
        for column in range(self.columns):
            address = place.target(column)
            pieces = self._pieces(groups, column)
            for number in range(0, len(pieces), self.lanes):
                joined = pieces[number : number + self.lanes]
                picks = [
                    operand * vector.count + lane * n + i
                    for operand, (vector, lane, _) in enumerate(joined)
                    for i in range(n)
                ]
                vector = joined[0].vector.shuffle(joined[-1].vector, picks)
                stored = access.narrow(vector, bits) if bits < 8 else vector
                yield stored, address + number * n * bits // 8

    def _store_pieces(self, place: Place, groups: list[list[Vector]]) -> None:
        for column in range(self.columns):
            address = place.target(column)
            for vector, lane, count in self._pieces(groups, column):
                access.store_elements(self.form, vector, lane, count, address)
                address += count * self.form.target_bits // 8
