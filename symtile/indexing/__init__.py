"""One rule for each operation: shapes and attributes in, indexing maps out.

A rule's map takes an index of the output to the index of the operand that it reads. `shape` is
the operand's. The rule for an operation on several arrays gives one map for each, in order.
The other direction is the map's `inverse`.

>>> from symtile import indexing
>>> print(indexing.reshape((8, 6), (48,)))
(d0) -> (d0 floordiv 6, d0 mod 6), domain: d0 in [0, 47]
"""

from symtile.indexing.dynamic import dynamic_slice, dynamic_update_slice, gather
from symtile.indexing.layouts import (
    Layout,
    as_layout,
    bitcast,
    from_physical,
    physical_shape,
    to_physical,
)
from symtile.indexing.movement import (
    broadcast,
    concatenate,
    elementwise,
    iota,
    pad,
    reshape,
    reverse,
    slice,
    transpose,
)
from symtile.indexing.packing import pack, packed_shape, unpack
from symtile.indexing.reductions import convolution, dot, reduce, reduce_window
from symtile.indexing.shapes import Padding, WindowAxis

__all__ = [
    "Layout",
    "Padding",
    "WindowAxis",
    "as_layout",
    "bitcast",
    "broadcast",
    "concatenate",
    "convolution",
    "dot",
    "dynamic_slice",
    "dynamic_update_slice",
    "elementwise",
    "from_physical",
    "gather",
    "iota",
    "pack",
    "packed_shape",
    "pad",
    "physical_shape",
    "reduce",
    "reduce_window",
    "reshape",
    "reverse",
    "slice",
    "to_physical",
    "transpose",
    "unpack",
]
