"""Stores the ends of runs of packed elements, where they are parts of bytes."""

from collections.abc import Callable

from symtile.jit import Function, IrValue

_ENTRY = 16
"""The bytes of a waiting store: an address, and then the bits to set and those to keep."""
_CAPACITY = 512 * _ENTRY


class SharedBytes:
    """A queue of stores into bytes whose other bits another thread may be storing.

    An atomic store waits for all stores before it, so it is cheaper to make many together.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self._entries, self._used = function.stack(_CAPACITY), function.variable(0)

    def add_ends(self, low: IrValue, high: IrValue, read: Callable[[IrValue], IrValue]) -> None:
        """Queues the partial bytes between two bit addresses. `read` gives the bits for one."""
        for start, bits in ((low, -low & 7), (high.align_down(8), high & 7)):
            with self._function.when(bits):
                self._add(start, read(start), bits)

    def _add(self, position: IrValue, value: IrValue, bits: IrValue) -> None:
        """Queues the low `bits` of `value` for a bit address."""
        function, shift, used = self._function, position & 7, self._used.load()
        mask = ((function.constant(1) << bits) - 1) << shift
        (self._entries + used).store(position >> 3)
        (self._entries + used + 8).store(((value << shift) & mask) | ((mask ^ 255) << 8))
        self._used.store(used + _ENTRY)
        with function.when(used.equals(_CAPACITY - _ENTRY)):
            self.finish()

    def finish(self) -> None:
        """Makes the stores that are waiting."""
        with self._function.loop(self._entries, self._entries + self._used.load(), _ENTRY) as entry:
            address, bits = entry.item(0), entry.item(1)
            # Neither step undoes the same store made by another thread.
            address.atomic_update("and", (bits | (bits >> 8)).resize(8))
            address.atomic_update("or", bits.resize(8))
        self._used.store(0)
