"""Lays several outputs on one grid."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symtile.affine import Var
from symtile.analysis.propagate import Propagation
from symtile.errors import ArgumentError
from symtile.graph.inline import Value


class Output(NamedTuple):
    """An array that a kernel stores. Its axis n runs along the grid's axis `placement[n]`.

    An axis of extent 1 may lie along none.
    """

    value: Value
    placement: tuple[int | None, ...]


def largest_of(values: Sequence[Value]) -> Value:
    """The output whose shape is the grid's."""
    return max(values, key=lambda value: (value.type.size, value.type.rank))


def placed_outputs(values: Sequence[Value]) -> list[Output]:
    """Each value with its place on the grid of the largest.

    Any place with the right extents is correct. The best one reads what the largest output reads
    at the same index, as a row's mean does along the rows of a square matrix.
    """
    largest = largest_of(values)
    whole = tuple(range(largest.type.rank))
    reads = _plain_reads(largest) if len(values) > 1 else {}
    return [
        Output(value, whole if value is largest else _placement(value, largest, reads))
        for value in values
    ]


def _placement(
    value: Value, largest: Value, reads: dict[Value, list[dict[int, int]]]
) -> tuple[int | None, ...]:
    shape, grid = value.type.shape, largest.type.shape
    placed: dict[int, int] = {}
    for axis, along in _hints(value, reads):
        if shape[axis] == grid[along] > 1 and axis not in placed and along not in placed.values():
            placed[axis] = along
    for axis, extent in enumerate(shape):
        if extent != 1 and axis not in placed:
            free = [n for n, x in enumerate(grid) if x == extent and n not in placed.values()]
            if not free:
                raise ArgumentError(
                    f"no one grid covers {largest} = {largest.type} and {value} = {value.type}",
                    cause=f"the larger has no axis left for axis {axis} of the smaller",
                    fix="analyse them one at a time",
                )
            placed[axis] = axis if axis in free else free[0]
    return tuple(map(placed.get, range(len(shape))))


def _hints(value: Value, reads: dict[Value, list[dict[int, int]]]) -> Iterator[tuple[int, int]]:
    """Pairs of an axis of `value` and one of the grid that index the same axis of some array."""
    for shared, own_ways in _plain_reads(value).items():
        for own in own_ways:
            for theirs in reads.get(shared, ()):
                yield from ((own[n], theirs[n]) for n in own if n in theirs)


def _plain_reads(output: Value) -> dict[Value, list[dict[int, int]]]:
    """For each way in which a value is read, its axes that an axis of `output` indexes directly."""
    found: dict[Value, list[dict[int, int]]] = {}
    identity = tuple(range(output.type.rank))
    for node in Propagation([(output, identity)], output.type.shape, {}).nodes:
        results = enumerate(node.map.results)
        plain = {n: e.index for n, e in results if isinstance(e, Var) and e in node.map.dims}
        found.setdefault(node.value, []).append(plain)
    return found
