"""`RankedTilings`: the lazy iterator that the rankings by traffic and by time have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import TypeVar

from symtile.analysis.tile_analysis import TileAnalysis
from symtile.arguments import as_int
from symtile.tiling import time_limit
from symtile.tuning.minimum import minimum_bytes

_Tiling = TypeVar("_Tiling")


class RankedTilings(Iterator[_Tiling]):
    """The tilings of one program, best first. Each is found only when it is asked for."""

    def __init__(self, analysis: TileAnalysis) -> None:
        self.analysis = analysis
        self._found: list[_Tiling] = []
        self._given = 0
        self._pending: Iterator[_Tiling] | None = None

    @abstractmethod
    def _in_order(self) -> Iterator[_Tiling]:
        """A new search, from the best tiling on."""

    def __next__(self) -> _Tiling:
        if not self._find(self._given + 1):
            raise StopIteration
        self._given += 1
        return self._found[self._given - 1]

    def best(self, count: int) -> list[_Tiling]:
        """The first `count` tilings, or all if they are fewer. It leaves the iterator as it is."""
        self._find(count := as_int(count, "count", minimum=0))
        return self._found[:count]

    @time_limit()
    def _find(self, count: int) -> bool:
        """Searches on until `count` tilings are known. False if there are fewer."""
        while len(self._found) < count:
            # A search that raised is over. Starting it again keeps it from passing for complete.
            pending, self._pending = self._pending, None
            pending = pending or islice(self._in_order(), len(self._found), None)
            tiling = next(pending, None)
            self._pending = pending
            if tiling is None:
                return False
            self._found.append(tiling)
        return True

    @cached_property
    def minimum_bytes(self) -> int | None:
        """The bytes of the input elements that the output depends on; None if that is unknown."""
        return minimum_bytes(self.analysis)
