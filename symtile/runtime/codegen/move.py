"""The tile that moves elements one by one: wide ones, or any whose strides suit no vector."""

from collections.abc import Iterator
from dataclasses import dataclass

from symtile.jit import LINE, Int, Vector
from symtile.runtime.codegen import access
from symtile.runtime.codegen.access import Form
from symtile.runtime.codegen.network import LANE
from symtile.runtime.codegen.place import Place


@dataclass(frozen=True)
class Move:
    """One load and one store for each element, or each vector's worth of it."""

    form: Form
    rows: int
    columns: int
    vector: int
    """The widest load, in bytes."""
    any_size: bool = False
    """Whether the size of an element is a parameter, of more than a line."""

    def __str__(self) -> str:
        return f"move {self.rows}x{self.columns}"

    def emit(self, place: Place) -> None:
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
                value = access.load_field(source * form.source_unit, bits)
                access.store_field(target * form.target_unit, value, form.target_bits)
        elif form.ef57:
            for source, target in self._elements(place):
                pair = access.split_floats(source.load_bytes(8))
                target.store(pair.pick([0]))
                (target + place.parameters.pair_stride).store(pair.pick([1]))
        else:
            place.store(lambda: self._vectors(place))

    def _elements(self, place: Place) -> Iterator[tuple[Int, Int]]:
        """The two positions of each element, in the target's order."""
        along = place.parameters.row_step // self.form.target_unit
        across = place.parameters.column_step >> (0 if self.form.splits_source_bytes else 3)
        sources = [place.source(row) for row in range(self.rows)]
        for column in range(self.columns):
            run = place.target(column)
            for row, source in enumerate(sources):
                yield source + across * column, run + along * row

    def _vectors(self, place: Place) -> Iterator[tuple[Vector, Int]]:
        size = self.form.source_bits // 8
        width, starts = access.cover(size, LANE if size % self.vector else self.vector)
        for source, target in self._elements(place):
            for start in starts:
                yield (source + start).load_bytes(width), target + start

    def _move_any_size(self, place: Place) -> None:
        size, source, target = place.parameters.element_bytes, place.source(0), place.target(0)
        function, ahead = size.function, place.ahead(0) if place.ahead else None

        def move(offset: Int, count: int, width: int) -> None:
            starts = [offset + start for start in range(0, count, width)]
            place.store(lambda: (((source + at).load_bytes(width), target + at) for at in starts))

        whole_lines = size & -LINE
        with function.loop(0, whole_lines, LINE) as offset:
            if ahead:
                (ahead + offset).prefetch()
            move(offset, LINE, self.vector)
        if ahead:
            (ahead + size - 1).prefetch()
        with function.loop(whole_lines, size, LANE) as offset:
            move(offset.at_most(size - LANE), LANE, LANE)
