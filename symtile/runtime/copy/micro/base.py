"""What a micro-kernel must provide, and what it is told about its tile."""

import abc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from symtile.integers import ceil_div
from symtile.jit import IntLike, IrValue
from symtile.runtime.casts import emit_cast
from symtile.runtime.copy.costs import Work
from symtile.runtime.copy.micro.network import LANE
from symtile.runtime.copy.parameters import CopyBlock, CopyParameters
from symtile.runtime.copy.shared_bytes import SharedBytes
from symtile.runtime.steps import Cast


@dataclass(frozen=True, slots=True)
class ElementForm:
    """How elements lie in memory. In registers each takes a whole `slot`.

    Positions in generated code are byte addresses, or bit addresses where bytes are split.
    """

    source_bits: int
    target_bits: int
    ef57: bool = False
    splits_source_bytes: bool = False
    """Whether a row may start within a byte."""
    splits_target_bytes: bool = False
    """Whether a run may start or end within a byte."""
    cast: Cast | None = None
    """Elements are cast as they are loaded, so a slot holds one of the target."""
    has_float16: bool = False
    """Whether the cast may use the processor's instructions for float16."""
    lane: int = LANE
    """The bytes within which shuffles move elements: a whole vector where that is cheap."""

    @property
    def slot(self) -> int:
        """The bytes of an element in a register: a power of two."""
        size = ceil_div(self.target_bits if self.cast else self.source_bits, 8)
        return 1 << (size - 1).bit_length()

    @property
    def lane_length(self) -> int:
        """The elements in a lane."""
        return self.lane // self.slot

    @property
    def rows_in_byte(self) -> int:
        """The elements in a byte of the target, or else 1."""
        return ceil_div(8, self.target_bits)

    @property
    def columns_in_byte(self) -> int:
        """The same for the source."""
        return ceil_div(8, self.source_bits)

    @property
    def source_unit(self) -> int:
        """The bits in one step of a position in the source."""
        return 1 if self.splits_source_bytes else 8

    @property
    def target_unit(self) -> int:
        return 1 if self.splits_target_bytes else 8

    @property
    def is_packed(self) -> bool:
        """Whether either side has several elements in a byte."""
        return min(self.source_bits, self.target_bits) < 8

    @property
    def straddles_bytes(self) -> bool:
        """Whether a packed element may lie in two bytes."""
        return min(self.source_bits, self.target_bits) in (3, 5, 6, 7)

    @property
    def splits_pairs(self) -> bool:
        """Whether the two float32 of each ef57 pair are moved as elements of their own."""
        return self.ef57 and self.source_bits == 32

    def convert(self, vector: IrValue) -> IrValue:
        """Loaded elements, after any cast."""
        return emit_cast(vector, self.cast, self.has_float16) if self.cast else vector

    def address(self, position: IrValue) -> IrValue:
        """The byte of the source that holds `position`."""
        return position >> 3 if self.splits_source_bytes else position


@dataclass(frozen=True, slots=True)
class TilePlace:
    """Where one tile is. Rows and columns count from its corner."""

    source: Callable[[IntLike], IrValue]
    """The position of a row."""
    target: Callable[[IntLike], IrValue]
    """The position of a column's run."""
    parameters: CopyParameters
    row: IrValue
    column: IrValue
    """The tile's corner, within its block."""
    block: CopyBlock
    buffer: IrValue
    """The address of the thread's transpose buffer."""
    ahead: Callable[[IntLike], IrValue] | None = None
    """The position of a row of a later tile, to prefetch."""
    streaming: IrValue | None = None
    """Whether stores go straight to memory, `stream_width` bytes at a time."""
    stream_width: int = 0
    shared: SharedBytes | None = None
    """Where the ends of runs go, if they can be parts of bytes."""

    def store(self, stores: Callable[[], Iterator[tuple[IrValue, IrValue]]]) -> None:
        """Stores each vector at its address."""
        if self.streaming is None:
            for vector, address in stores():
                address.store(vector)
            return

        def store_all(streaming: bool) -> None:
            for vector, address in stores():
                width = min(self.stream_width, vector.size) if streaming else vector.size
                whole = vector.view(8)
                for start in range(0, vector.size, width):
                    piece = whole.pick(range(start, start + width))
                    (address + start).store(piece, streaming=streaming)

        self.streaming.function.specialize(self.streaming, store_all)


@dataclass(frozen=True)
class MicroKernel(abc.ABC):
    """Generates the straight-line code that moves one tile, of `rows` by `columns` elements.

    Blocking, stores and the loops know a micro-kernel only through this class. A subclass is a
    frozen dataclass whose fields hold all that its code depends on, and its `str` is its name.
    """

    form: ElementForm

    is_scalar: ClassVar[bool] = False
    """Whether it moves elements one by one. Then strides may be anything, and may split bytes."""
    is_buffered: ClassVar[bool] = False
    """Whether it reads a transpose buffer that `fill_buffer` fills, rather than the source."""
    is_streaming: ClassVar[bool] = False
    """Whether it stores past the cache at any alignment, and so needs no write buffer.

    Its tiles follow the source's rows, and it is given the rows below them to prefetch.
    """

    @property
    @abc.abstractmethod
    def rows(self) -> int: ...

    @property
    @abc.abstractmethod
    def columns(self) -> int: ...

    @abc.abstractmethod
    def emit(self, place: TilePlace) -> None:
        """Generates the loads and stores of one tile."""

    def fits(self, rows: int, columns: int) -> bool:
        """Whether it can move a matrix of this size."""
        return rows >= self.rows and columns >= self.columns

    def work(self, registers: int) -> Work | None:
        """The work of one tile. With None it is never weighed against others."""
        return None

    def can_stream(self, element_bits: int) -> bool:
        """Whether it stores whole lanes through `TilePlace.store`, which can bypass the cache."""
        return False

    @property
    def has_pitch(self) -> bool:
        """Whether its loads span evenly spaced rows, which then need no table."""
        return False

    @property
    def follows_runs(self) -> bool:
        """Whether tiles must follow each other along the target's runs when they stream."""
        return True

    @property
    def stores_padding(self) -> bool:
        return False

    @property
    def row_multiple(self) -> int:
        """A block's rows are a multiple of this, unless the matrix has fewer."""
        return self.rows

    @property
    def block_multiple(self) -> int:
        """A block's columns are a multiple of this."""
        return self.columns

    @property
    def preferred_columns(self) -> int:
        """It is fastest in blocks whose columns are a multiple of this."""
        return self.block_multiple

    def covered_rows(self, block: CopyBlock) -> IrValue:
        """How many rows the tiles of a block cover."""
        return block.rows.size

    def buffer_layout(self, rows: int, columns: int) -> tuple[int, int]:
        """The pitch and the size in bytes of the transpose buffer for a block."""
        return 0, 0

    def fill_buffer(self, buffer: IrValue, p: CopyParameters, block: CopyBlock) -> None:  # noqa: B027
        """Generates whatever must run before the tiles of a block."""
