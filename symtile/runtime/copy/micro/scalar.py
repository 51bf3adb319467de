"""The micro-kernel that moves elements one by one: wide ones, or any that suit no vector."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from symtile.jit import LINE, IrValue
from symtile.runtime.copy.micro.base import MicroKernel, TilePlace
from symtile.runtime.copy.micro.bits import cover, join, load_field, split_floats, store_field
from symtile.runtime.copy.micro.network import LANE


@dataclass(frozen=True)
class ScalarMove(MicroKernel):
    """One load and one store for each element, or each vector's worth of it."""

    shape: tuple[int, int]
    vector: int
    """The widest load, in bytes."""
    any_size: bool = False
    """Whether the size of an element is a parameter, of more than a line."""

    is_scalar = True

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def columns(self) -> int:
        return self.shape[1]

    def can_stream(self, element_bits: int) -> bool:
        return not self.form.ef57 and element_bits % (8 * LANE) == 0

    def __str__(self) -> str:
        return f"move {self.rows}x{self.columns}"

    def emit(self, place: TilePlace) -> None:
        form = self.form
        if self.any_size:
            self._move_any_size(place)
            return
        if place.ahead:
            for row in range(self.rows):
                form.address(place.ahead(row)).prefetch()
        if form.is_packed:
            bits = min(form.source_bits, form.target_bits)
            for source, target in self._elements(place):
                value = load_field(source * form.source_unit, bits)
                if form.cast:
                    target.store(form.convert(value.function.splat(value, 1, 8)))
                else:
                    store_field(target * form.target_unit, value, form.target_bits)
        elif form.cast:
            self._cast(place)
        elif form.ef57:
            for source, target in self._elements(place):
                pair = split_floats(source.load_bytes(8))
                target.store(pair.pick([0]))
                (target + place.parameters.pair_stride).store(pair.pick([1]))
        else:
            place.store(lambda: self._vectors(place))

    def _elements(self, place: TilePlace) -> Iterator[tuple[IrValue, IrValue]]:
        """The two positions of each element, in the target's order."""
        along = place.parameters.row_step // self.form.target_unit
        across = place.parameters.column_step >> (0 if self.form.splits_source_bytes else 3)
        sources = [place.source(row) for row in range(self.rows)]
        for column in range(self.columns):
            run = place.target(column)
            for row, source in enumerate(sources):
                yield source + across * column, run + along * row

    def _cast(self, place: TilePlace) -> None:
        """Casts the whole tile as one vector."""
        sources, targets = zip(*self._elements(place), strict=True)
        loaded = [source.load_bytes(self.form.source_bits // 8) for source in sources]
        vector = self.form.convert(join(loaded)).view(self.form.target_bits)
        for number, target in enumerate(targets):
            target.store(vector.pick([number]))

    def _vectors(self, place: TilePlace) -> Iterator[tuple[IrValue, IrValue]]:
        size = self.form.source_bits // 8
        width, starts = cover(size, max(LANE, math.gcd(size, self.vector)))
        for source, target in self._elements(place):
            for start in starts:
                yield (source + start).load_bytes(width), target + start

    def _move_any_size(self, place: TilePlace) -> None:
        size, source, target = place.parameters.element_bytes, place.source(0), place.target(0)
        function, ahead = size.function, place.ahead(0) if place.ahead else None

        def move(offset: IrValue, count: int, width: int) -> None:
            starts = [offset + start for start in range(0, count, width)]
            place.store(lambda: (((source + at).load_bytes(width), target + at) for at in starts))

        whole_lines = size.align_down(LINE)
        with function.loop(0, whole_lines, LINE) as offset:
            if ahead:
                (ahead + offset).prefetch()
            move(offset, LINE, self.vector)
        if ahead:
            (ahead + size - 1).prefetch()
        with function.loop(whole_lines, size, LANE) as offset:
            move(offset.at_most(size - LANE), LANE, LANE)
