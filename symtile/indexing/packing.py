"""Rules for pack and unpack, with the attributes of MLIR's `linalg.pack`."""

from typing import NamedTuple

from symtile.affine import Expr, IndexingMap, dims_of
from symtile.arguments import Ints, Shape, as_axes, as_ints, as_permutation, as_shape
from symtile.errors import ArgumentError
from symtile.indexing.common import inside
from symtile.indexing.shapes import placed
from symtile.integers import ceil_div


class _Packing(NamedTuple):
    shape: Shape
    tiles: dict[int, int]  # the tile size of each tiled axis, in the order of the inner axes
    outer_axes: tuple[int, ...]

    @property
    def packed_shape(self) -> Shape:
        outer = [ceil_div(self.shape[axis], self.tiles.get(axis, 1)) for axis in self.outer_axes]
        return (*outer, *self.tiles.values())


def _as_packing(shape: Ints, tiles: Ints, positions: Ints | None, outer: Ints | None) -> _Packing:
    shape, sizes = as_shape(shape), as_ints(tiles, "inner_tiles", minimum=1)
    rank = len(shape)
    if len(sizes) > rank:
        raise ArgumentError(f"inner_tiles {sizes} has more entries than {shape} has axes")
    positions = range(rank - len(sizes), rank) if positions is None else positions
    axes = as_axes(as_ints(positions, "inner_dims_pos", length=len(sizes)), "inner_dims_pos", rank)
    order = as_permutation(range(rank) if outer is None else outer, "outer_dims_perm", rank)
    return _Packing(shape, dict(zip(axes, sizes, strict=True)), order)


def packed_shape(
    shape: Ints,
    inner_tiles: Ints,
    inner_dims_pos: Ints | None = None,
    outer_dims_perm: Ints | None = None,
) -> Shape:
    """The outer axes in the order of `outer_dims_perm`, then the tiles.

    >>> packed_shape((10, 6), (4, 2), outer_dims_perm=(1, 0))
    (3, 3, 4, 2)
    """
    return _as_packing(shape, inner_tiles, inner_dims_pos, outer_dims_perm).packed_shape


def pack(
    shape: Ints,
    inner_tiles: Ints,
    inner_dims_pos: Ints | None = None,
    outer_dims_perm: Ints | None = None,
    *,
    out_shape: Ints | None = None,
) -> IndexingMap:
    """out[outer, inner] = x[outer * tile + inner]. The padding is what lies outside the domain.

    `out_shape` may have larger outer axes than needed, which adds whole tiles of padding.

    >>> print(pack((10,), (4,)))
    (d0, d1) -> (d0 * 4 + d1), domain: d0 in [0, 2], d1 in [0, 3], d0 * 4 + d1 in [0, 9]
    """
    packing = _as_packing(shape, inner_tiles, inner_dims_pos, outer_dims_perm)
    rank, least = len(packing.shape), packing.packed_shape
    out = least if out_shape is None else as_shape(out_shape, "out_shape", rank=len(least))
    if out[rank:] != least[rank:] or any(n < m for n, m in zip(out, least, strict=True)):
        raise ArgumentError(
            f"out_shape {out} cannot hold the tiles of {packing.shape}",
            fix=f"use {least}, or larger outer axes",
        )
    dims = dims_of(out)
    index: list[Expr] = placed(packing.outer_axes, dims[:rank])
    for (axis, tile), inner in zip(packing.tiles.items(), dims[rank:], strict=True):
        index[axis] = index[axis] * tile + inner
    return IndexingMap(dims, index, constraints=inside(index, packing.shape))


def unpack(
    shape: Ints,
    inner_tiles: Ints,
    inner_dims_pos: Ints | None = None,
    outer_dims_perm: Ints | None = None,
) -> IndexingMap:
    """out[d] = packed[d // tile, d % tile]. `shape` is the unpacked one, as in `pack`.

    >>> print(unpack((10,), (4,)))
    (d0) -> (d0 floordiv 4, d0 mod 4), domain: d0 in [0, 9]
    """
    packing = _as_packing(shape, inner_tiles, inner_dims_pos, outer_dims_perm)
    dims = dims_of(packing.shape)
    outer = [dims[axis] // packing.tiles.get(axis, 1) for axis in packing.outer_axes]
    return IndexingMap(dims, [*outer, *[dims[axis] % t for axis, t in packing.tiles.items()]])
