"""Targets: what a kind of hardware, or its compiler, asks of each tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from symtile.affine import (
    Expr,
    IndexingMap,
    Kind,
    Mod,
    as_expr,
    ceildiv,
    maximum,
    minimum,
    simplify,
    substitution,
)
from symtile.arguments import Shape, as_int
from symtile.dtypes import ELEMENTS
from symtile.errors import ArgumentError, ArgumentTypeError, SymtileError
from symtile.graph import operations as ops
from symtile.kernel.blocks import Block, at_least_one, product
from symtile.tiling import (
    ALWAYS,
    LARGEST_SIZE,
    NEVER,
    Clause,
    Condition,
    SymbolicTile,
    all_of,
    any_of,
    divides,
    equals,
    unmasked,
    within,
)
from symtile.tuning.functions import next_power_of_two, starts_aligned, tile_count

# A condition, the rule in words, and perhaps what to do when no sizes meet it.
Rule: TypeAlias = tuple[Condition | bool, str] | tuple[Condition | bool, str, str]

CUT_REDUCTIONS = (
    "an axis is read whole; if it is reduced, cut it with analyze(reductions=True) or --reductions"
)


@dataclass(frozen=True)
class Target:
    """A name, and a function that yields `(condition, why)` for each `Block` of a kernel.

    `padding` gives the sizes at which a block is stored, if they differ from its own. With
    several `buffers`, the kernel holds that many copies of each input and output block throughout.
    A boolean is stored in at least `pred_bits`.

    >>> from symtile import load_hlo
    >>> from symtile.tiling import divides
    >>> def rules(block):
    ...     if block.is_input:
    ...         yield divides(32, block.sizes[-1]), "a warp loads 32 elements of a row"
    >>> a = load_hlo('''x = f32[8,96] parameter(0)
    ...                 y = f32[96,8] transpose(x), dimensions={1,0}''').analyze()
    >>> a.check((48, 8), target=Target("warp", rules)).nearest
    [(32, 8), (64, 8)]
    """

    name: str
    rules: Callable[[Block], Iterable[Rule]]
    padding: Callable[[Block], Sequence[Expr | int]] | None = None
    buffers: int = 1
    pred_bits: int = 1

    def __post_init__(self) -> None:
        functions = [self.rules, *([] if self.padding is None else [self.padding])]
        if not isinstance(self.name, str) or not all(map(callable, functions)):
            raise ArgumentTypeError(
                "a target takes a name, and then functions of a block",
                fix="write Target('name', rules), where rules(block) yields (condition, why)",
            )
        as_int(self.buffers, "buffers", minimum=1)
        as_int(self.pred_bits, "pred_bits", minimum=1)

    def clauses(self, block: Block) -> Iterator[Clause]:
        """The rules for one block, checked."""
        origin = f"{self.name} at {block.node.value.instruction.label}"
        for rule in self._listed(self.rules, block):
            match rule:
                case (bool() | Condition() as holds, str(why), *fix):
                    if isinstance(holds, bool):
                        holds = ALWAYS if holds else NEVER
                    advice = "; ".join(map(str, fix)) if holds == NEVER else ""
                    yield Clause(holds, why, origin, fix=advice)
                case _:
                    raise ArgumentTypeError(
                        f"the target {self.name} gave {rule!r:.80} as a rule",
                        fix="yield a condition and a sentence, such as "
                        "`yield divides(8, block.sizes[0]), 'rows come in eights'`",
                    )

    def stored_sizes(self, block: Block) -> tuple[Expr, ...]:
        """The block's sizes after padding."""
        if self.padding is None:
            return block.sizes
        sizes = self._listed(self.padding, block)
        if len(sizes) != len(block.shape) or not all(isinstance(n, Expr | int) for n in sizes):
            raise ArgumentTypeError(
                f"the padding of the target {self.name} gave {sizes!r:.80} for {block}",
                fix="return an expression for each axis, built from block.sizes",
            )
        return tuple(at_least_one(as_expr(size)) for size in sizes)

    def _listed(self, function: Callable[[Block], Iterable[Any]], block: Block) -> list[Any]:
        try:
            found = function(block) or ()
            return list(found) if isinstance(found, Iterable) else [found]
        except SymtileError:
            raise
        except Exception as error:
            raise ArgumentError(
                f"the target {self.name} fails on {block}",
                cause=f"{type(error).__name__}: {error!s:.200}",
                fix="it gets every block, scalars too; compare sizes with within or equals",
            ) from error


TargetLike: TypeAlias = Target | str | Sequence[Target | str] | None


def as_targets(target: TargetLike) -> tuple[Target, ...]:
    """The distinct targets, all of which a tiling must suit."""
    if target is None:
        return ()
    found = map(_as_target, target if isinstance(target, list | tuple) else [target])
    return tuple({id(one): one for one in found}.values())


def _as_target(target: object) -> Target:
    if isinstance(target, Target):
        return target
    fix = f"use {', '.join(TARGETS)}, a Target of your own, or a list of those"
    if not isinstance(target, str):
        raise ArgumentTypeError(f"target must be a name or a Target, not {target!r:.60}", fix=fix)
    name = target.strip().lower().replace("_", "-")
    if name not in TARGETS:
        raise ArgumentError(f"there is no target named {target!r:.60}", fix=fix)
    return TARGETS[name]


def _is_power_of_two(size: Expr) -> Condition:
    return divides(size, LARGEST_SIZE)


def _element_bits(block: Block) -> int:
    """The width of the block's type, whatever its layout."""
    return ELEMENTS[block.node.value.type.element].bits


def _fix_if_whole(block: Block, *axes: int) -> str:
    """What to do about a rule that one of `axes` breaks at all sizes."""
    variables = (v for axis in axes for v in block.node.map.results[axis].variables)
    return CUT_REDUCTIONS if any(v.kind is Kind.RANGE for v in variables) else ""


_TRITON_ELEMENTS = 1 << 20
_TRITON_GRID = 2**31 - 1
_TRITON_DOT_AXIS = 256
_TRITON_LEAST_K = {8: 32, 32: 8, 64: 4}  # by the operands' bits; 16 for all others


def _triton_padding(block: Block) -> list[Expr]:
    return list(map(next_power_of_two, block.sizes))


def _triton(block: Block) -> Iterator[Rule]:
    """After XLA's triton_emitter_constraints.cc, and `min_dot_size` in Triton's CUDA backend."""
    padded, operation = tuple(_triton_padding(block)), block.node.value.operation
    if block.is_output:
        for size, extent in zip(block.sizes, block.shape, strict=True):
            yield (
                _is_power_of_two(size) | equals(size, extent),
                "an output size is a power of two or the whole axis",
            )
        if math.prod(block.shape) >= _TRITON_GRID:
            yield (
                within(product(map(tile_count, block.shape, block.sizes)), upper=_TRITON_GRID - 1),
                f"the output has fewer than {_TRITON_GRID:,} tiles",
            )
    for step in block.steps:
        yield (
            _is_power_of_two(step) | equals(step, step.upper),
            "a reduction's step is a power of two or the whole axis",
        )
    yield (
        _holds_at_most(padded, _TRITON_ELEMENTS),
        f"a tile, padded to powers of two, holds at most {_TRITON_ELEMENTS:,} elements",
        _fix_if_whole(block, *range(len(padded))),
    )
    if isinstance(operation, ops.Reshape | ops.Bitcast):
        for condition in _valid_at(block.node.local.maps[0], block.shape, padded):
            yield condition, "a reshape stays valid on the tile padded to powers of two"
    if isinstance(operation, ops.Concatenate):
        yield from _triton_concatenate(block, operation.axis)
    is_product = isinstance(operation, ops.Contraction) and len(operation.maps) > 1
    if isinstance(operation, ops.Dot) or (is_product and block.node.local.maps[0].ranges):
        yield from _triton_dot(block)


def _triton_concatenate(block: Block, axis: int) -> Iterator[Rule]:
    size, offset = block.sizes[axis], block.node.tile.offset_map.results[axis]
    for operand in block.node.value.operands[:-1]:
        yield (
            divides(next_power_of_two(size), operand.type.shape[axis]),
            "each concatenated operand but the last is a multiple of the padded tile",
            _fix_if_whole(block, axis),
        )
    is_fixed = all(v.kind is not Kind.RUNTIME for v in offset.variables)
    yield (
        is_fixed and equals(offset, 0) & (equals(block.strides[axis], 1) | equals(size, 1)),
        "a concatenated axis is read from its start, with a stride of 1",
    )


def _triton_dot(block: Block) -> Iterator[Rule]:
    for operand in block.operands:
        for axis, size in enumerate(operand.sizes):
            yield (
                within(size, upper=_TRITON_DOT_AXIS),
                f"an axis of a dot's operand tile is at most {_TRITON_DOT_AXIS}",
                _fix_if_whole(operand, axis),
            )
    if block.steps and block.operands:
        bits = max(map(_element_bits, block.operands[:2]))
        least = _TRITON_LEAST_K.get(bits, 16)
        # A kernel masks a shorter contraction, and so takes it in one step.
        is_whole = all_of(equals(step, step.upper) for step in block.steps)
        depth = product(
            block.steps if len(block.steps) == 1 else map(next_power_of_two, block.steps)
        )
        yield (
            within(depth, lower=least) | is_whole,
            f"a dot of {bits}-bit operands steps by at least {least}, or by the whole axis",
        )


@lru_cache(maxsize=1024)
def _holds_at_most(sizes: tuple[Expr, ...], limit: int) -> Condition:
    return within(product(sizes), upper=limit)


@lru_cache(maxsize=1024)
def _valid_at(m: IndexingMap, shape: Shape, padded: tuple[Expr, ...]) -> list[Condition]:
    """The map's own constraints at sizes that may pass its extents, and are not cut down."""
    constraint = SymbolicTile.from_indexing_map(m, shape).constraints
    sizes = dict(zip(constraint.sizes, padded, strict=True))
    conditions = []
    for clause in constraint.clauses:
        whole, formula = clause.condition, clause.condition.formula()
        condition = formula.rewrite(substitution(sizes))
        if formula != whole:  # sizes can be tried one by one only within the extents
            inside = all_of(within(sizes[t], upper=t.upper) for t in whole.variables)
            clamped = substitution({t: minimum(size, t.upper) for t, size in sizes.items()})
            condition |= inside & whole.rewrite(clamped)
        conditions.append(condition)
    return conditions


_SUBLANES, _LANES = 8, 128
_TPU_WORD_BITS = 32


def _packing(block: Block) -> int:
    """The elements in a word of a TPU's memory. A boolean takes a whole word."""
    is_pred = block.node.value.type.kind == "pred"
    return 1 if is_pred else max(1, _TPU_WORD_BITS // max(1, _element_bits(block)))


def _tpu_padding(block: Block) -> list[Expr]:
    """Whole lanes, and whole tiles of packed sublanes. A few rows take a power of two."""
    sizes, packing = list(block.window if block.is_transferred else block.sizes), _packing(block)
    if block.is_offset or not sizes:
        return sizes
    if len(sizes) == 1:
        return [_rounded_up(sizes[0], _LANES * packing)]
    *outer, rows, columns = sizes
    rows = minimum(
        _rounded_up(rows, _SUBLANES * packing), next_power_of_two(maximum(rows, packing))
    )
    return [*outer, rows, _rounded_up(columns, _LANES)]


def _rounded_up(size: Expr, multiple: int) -> Expr:
    return simplify(ceildiv(size, multiple)) * multiple


def _pallas_tpu(block: Block) -> Iterator[Rule]:
    """After `_check_block_mappings` in JAX 0.12's Mosaic lowering. Scalars go to SMEM."""
    array = block.node.value.type
    if block.is_transferred or not (block.is_offset or block.opcode == "constant"):
        yield (
            array.kind != "complex" and _element_bits(block) in (2, 4, 8, 16, 32),
            f"an element is real, and takes 2, 4, 8, 16 or 32 bits, unlike {array.element}",
            f"convert {block.node.value} from {array.element} outside the kernel",
        )
    if not block.is_transferred:
        return
    window, shape, packing = block.window, block.shape, _packing(block)
    if len(shape) == 1:
        least, chunk = _LANES * packing, _SUBLANES * _LANES
        is_tiled = _is_power_of_two(window[0]) & within(window[0], lower=least)
        yield (
            equals(window[0], shape[0]) | divides(chunk, window[0]) | is_tiled,
            f"a block of rank 1 is the whole array, a multiple of {chunk}, "
            f"or a power of two from {least}",
        )
    elif shape:
        rows, columns = window[-2:]
        yield (
            equals(columns, shape[-1]) | divides(_LANES, columns),
            f"a block's last axis is the array's, or a multiple of {_LANES}",
        )
        short = [n for n in (1, 2, 4) if n >= packing]
        yield (
            any_of(
                [
                    equals(rows, shape[-2]),
                    divides(_SUBLANES, rows),
                    *(equals(rows, n) for n in short),
                ]
            ),
            f"a block's last but one axis is the array's, {''.join(f'{n}, ' for n in short)}"
            f"or a multiple of {_SUBLANES}",
        )


_TMA_RANK, _TMA_BOX, _TMA_STRIDE = 5, 256, 8
_TMA_ALIGNMENT_BITS = 16 * 8


def _tma(block: Block) -> Iterator[Rule]:
    """After CUDA's cuTensorMapEncodeTiled, uninterleaved. A scalar input needs no transfer."""
    if not block.is_transferred or not (block.shape or block.is_output):
        return
    yield 1 <= len(block.shape) <= _TMA_RANK, f"an array has rank 1 to {_TMA_RANK}"
    yield block.bits in (8, 16, 32, 64), "an element takes 1, 2, 4 or 8 bytes"
    if not block.shape or not block.bits:
        return
    inner, *outer = block.minor_to_major
    row_bits = block.shape[inner] * block.bits
    longest_bits = math.prod(block.shape[axis] for axis in block.minor_to_major[:-1]) * block.bits
    is_plain = not block.node.value.type.physical_layout.tiles
    yield is_plain, "an array's layout is not tiled"
    yield (
        not outer or row_bits % _TMA_ALIGNMENT_BITS == 0,
        f"an array's outer strides are multiples of 16 bytes, but its rows take {row_bits / 8:.0f}",
    )
    yield (
        max(block.shape) <= 1 << 32 and longest_bits < 8 << 40,
        "an array's extents are at most 2^32, and its strides under 2^40 bytes",
    )
    yield equals(block.strides[inner], 1), "a box's inner axis is contiguous"
    yield (
        divides(_TMA_ALIGNMENT_BITS, block.sizes[inner] * block.bits),
        "a box's inner axis takes a multiple of 16 bytes",
    )
    if block.bits in (8, 16, 32, 64):
        yield (
            _starts_at_multiples(block, inner, _TMA_ALIGNMENT_BITS // block.bits),
            "a box's inner axis starts at a multiple of 16 bytes, in all tiles and at all offsets",
        )
    for axis, (size, stride) in enumerate(zip(block.sizes, block.strides, strict=True)):
        yield within(stride, 1, _TMA_STRIDE), f"a box's element strides are 1 to {_TMA_STRIDE}"
        yield (
            within(size * stride, upper=_TMA_BOX),
            f"a box's axis spans at most {_TMA_BOX} elements",
            _fix_if_whole(block, axis),
        )


def _starts_at_multiples(block: Block, axis: int, multiple: int) -> Condition:
    """The sizes at which every box starts at a multiple along `axis`, at any runtime offsets."""
    tile, m = block.node.tile, unmasked(block.node.map, block.node.access.extents)
    lowest = substitution({v: v.lower for v in m.variables})
    is_first_aligned = divides(multiple, lowest(tile.offset_map.results[axis]))
    # How far another box lies from the first, as a function of its tile's corner.
    start = m.results[axis].substitute({s: s.lower for s in m.ranges})
    distance = simplify((start - lowest(start)) % multiple)
    if isinstance(distance, Mod) and distance.divisor == multiple:
        distance = distance.dividend
    sizes = {
        d: t for d, t in zip(m.dims, tile.constraints.sizes, strict=True) if d in distance.variables
    }
    if not distance.is_affine:
        aligned = starts_aligned(distance, tuple(sizes), list(sizes.values()), multiple)
        return is_first_aligned & equals(aligned, 1)
    moves = [divides(multiple, distance.coefficient(r)) for r in m.runtime if r.extent > 1]
    for d, t in sizes.items():
        step = abs(distance.coefficient(d))
        # A single tile never moves. Usually its size is among the multiples anyway.
        is_single = equals(t, t.upper) if t.upper * step % multiple else NEVER
        moves.append(divides(multiple, t * step) | is_single)
    return all_of([is_first_aligned, *moves])


TARGETS = {
    target.name: target
    for target in (
        Target("triton", _triton, _triton_padding),
        Target("pallas-tpu", _pallas_tpu, _tpu_padding, buffers=2, pred_bits=_TPU_WORD_BITS),
        Target("tma", _tma),
    )
}
GPU_TARGETS = (TARGETS["triton"], TARGETS["tma"])
