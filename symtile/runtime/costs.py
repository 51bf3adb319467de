"""Estimates what a shuffle tile costs, without the search for its network.

The unit is one zip. The weights are a least-squares fit to the times of every tile that was
offered for 1,200 random transposes with short axes, within the level 2 cache of a Zen 3.
"""

from symtile.runtime.codegen.shuffle import Shuffle
from symtile.runtime.panel import Panel
from symtile.runtime.stores import is_large, is_scattered

_REGISTERS = 16
_LONG_NETWORK = 512
"""Shuffles past this many count twice: the loop outgrows the cache of decoded instructions."""
_MATRIX = 64
_TILE = 8
_LANE = 9
"""Loading a lane, and storing it."""
_SPILL = 12
_ROW = 5
"""Finding a row in the table."""


def cost_of(panel: Panel, tile: Shuffle) -> float:
    """The cost of each bit. Tiles that move back at an edge count in full.

    Stores that are too scattered to stream take about twice as long.
    """
    vectors, network = tile.vectors * tile.groups, _network(tile) * tile.groups
    cost = _TILE + network + max(0, network - _LONG_NETWORK) + _LANE * vectors * tile.lanes
    cost += _SPILL * max(0, vectors - _REGISTERS) + (0 if panel.has_pitch else _ROW * tile.rows)
    tiles = -(-panel.row_count // tile.rows) * -(-panel.column_count // tile.columns)
    cost = (_MATRIX + tiles * cost) * (2 if is_large(panel) and is_scattered(panel) else 1)
    return cost / (panel.run_bits * panel.column_count)


def _network(tile: Shuffle) -> int:
    n = tile.form.lane_length
    merges = max(1, tile.givers - 1) * (2 if n <= 4 else 3)
    is_square = tile.pitch is None and len(tile.cell[0]) == 1
    is_even = tile.stores_whole_lanes and tile.lane_rows >= n and tile.vectors % 2 == 0
    return tile.vectors * (min(merges, n.bit_length() - 1) if is_square or is_even else merges)
