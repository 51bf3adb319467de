"""What a register tile is told about its surroundings.

A copy is seen as a matrix. Its *columns* are close together in the source and its *rows* in the
target, so each column becomes one *run* of the target. A tile moves `rows` by `columns` of it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from symtile.jit import Int, IntLike, Vector
from symtile.runtime.codegen.parameters import Parameters


@dataclass(frozen=True, slots=True)
class Place:
    """Where one tile is. Rows and columns count from its corner."""

    source: Callable[[IntLike], Int]
    """The position of a row."""
    target: Callable[[IntLike], Int]
    """The position of a column's run."""
    parameters: Parameters[Int]
    column: Int
    """The tile's first column, within its block."""
    ahead: Callable[[IntLike], Int] | None = None
    """The position of a row of a later tile, to prefetch."""
    streaming: Int | None = None
    """Whether stores go straight to memory, `stream_width` bytes at a time."""
    stream_width: int = 0

    def store(self, stores: Callable[[], Iterator[tuple[Vector, Int]]]) -> None:
        """Stores each vector at its address."""
        if self.streaming is None:
            for vector, address in stores():
                address.store(vector)
            return
        for streaming in self.streaming.function.either(self.streaming):
            for vector, address in stores():
                width = min(self.stream_width, vector.size) if streaming else vector.size
                whole = vector.view(8)
                for start in range(0, vector.size, width):
                    piece = whole.pick(range(start, start + width))
                    (address + start).store(piece, streaming=streaming)
