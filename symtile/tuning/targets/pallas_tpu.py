"""What Pallas asks of a block on a TPU, and how it pads one."""

from collections.abc import Iterator

from symtile.affine import (
    Division,
    Expr,
    Kind,
    Var,
    as_expr,
    ceildiv,
    maximum,
    minimum,
    simplify,
)
from symtile.backends.pallas import rounding
from symtile.backends.pallas.rounding import LANES, SUBLANES, WORD_BITS, alignments
from symtile.kernel.blocks import Block
from symtile.tiling import (
    any_of,
    divides,
    equals,
    within,
)
from symtile.tuning.functions import next_power_of_two
from symtile.tuning.targets.target import Rule, Target, element_bits, is_power_of_two

_MOST_ROWS = 32  # each has a block spec of its own


def _fetched(block: Block) -> list[Expr]:
    """At most what is fetched of an input, once it is rounded out to the tiling within its array.

    A box that no tile size aligns, such as a halo, may start anywhere in a tile of the TPU's. It is
    then fetched by element offsets, and those cannot reach the ragged end of an axis.
    """
    array, results, sizes = block.node.value.type, block.node.map.results, []
    is_aligned = [_is_digit(e) or size == 1 for e, size in zip(results, block.window, strict=True)]
    multiples = alignments(array.rank, array.element)
    for axis, (size, extent, n) in enumerate(
        zip(block.window, array.shape, multiples, strict=True)
    ):
        if extent % n and not all(is_aligned):
            sizes.append(as_expr(extent))
        elif block.follows_tile(axis):
            sizes.append(size)
        else:
            slack = 0 if is_aligned[axis] else n - 1
            sizes.append(simplify(minimum(_rounded_up(size + slack, n), extent)))
    return sizes


def _is_digit(index: Expr) -> bool:
    """Whether `index` is a constant or one digit of a variable, whose boxes never overlap."""
    while isinstance(index, Division):
        index = index.dividend
    return not index.terms or (isinstance(index, Var) and index.kind is not Kind.RUNTIME)


def _padding(block: Block) -> list[Expr]:
    """Whole lanes, and whole tiles of packed sublanes. A few rows take a power of two."""
    is_fetched = block.is_transferred and not block.is_output
    sizes = _fetched(block) if is_fetched else list(block.sizes)
    packing = rounding.packing(block.node.value.type.element)
    if block.is_offset or not sizes:
        return sizes
    if len(sizes) == 1:
        return [_rounded_up(sizes[0], LANES * packing)]
    *outer, rows, columns = sizes
    rows = minimum(_rounded_up(rows, SUBLANES * packing), next_power_of_two(maximum(rows, packing)))
    return [*outer, rows, _rounded_up(columns, LANES)]


def _rounded_up(size: Expr, multiple: int) -> Expr:
    return simplify(ceildiv(size, multiple)) * multiple


def _rules(block: Block) -> Iterator[Rule]:
    """After `_check_block_mappings` in JAX 0.12's Mosaic lowering. Scalars go to SMEM."""
    array = block.node.value.type
    if block.is_transferred or not (block.is_offset or block.opcode == "constant"):
        yield (
            array.kind != "complex" and element_bits(block) in (2, 4, 8, 16, 32),
            f"an element is real, and takes 2, 4, 8, 16 or 32 bits, unlike {array.element}",
            f"convert {block.node.value} from {array.element} outside the kernel",
        )
    if not block.is_transferred:
        return
    yield within(block.copies, upper=_MOST_ROWS), f"a tile gathers at most {_MOST_ROWS} rows"
    window, shape, packing = block.window, block.shape, rounding.packing(array.element)
    # Any other axis is rounded out.
    is_ruled = [block.is_output or block.follows_tile(axis) for axis in range(len(shape))]
    if is_ruled == [True]:
        least, chunk = LANES * packing, SUBLANES * LANES
        is_tiled = is_power_of_two(window[0]) & within(window[0], lower=least)
        yield (
            equals(window[0], shape[0]) | divides(chunk, window[0]) | is_tiled,
            f"a block of rank 1 is the whole array, a multiple of {chunk}, "
            f"or a power of two from {least}",
        )
    if len(shape) < 2:
        return
    rows, columns = window[-2:]
    if is_ruled[-1]:
        yield (
            equals(columns, shape[-1]) | divides(LANES, columns),
            f"a block's last axis is the array's, or a multiple of {LANES}",
        )
    if is_ruled[-2]:
        short = rounding.short_rows(array.element)
        yield (
            any_of(
                [
                    equals(rows, shape[-2]),
                    divides(SUBLANES, rows),
                    *(equals(rows, n) for n in short),
                ]
            ),
            f"a block's last but one axis is the array's, {''.join(f'{n}, ' for n in short)}"
            f"or a multiple of {SUBLANES}",
        )


PALLAS_TPU = Target(
    "pallas-tpu", _rules, _padding, buffers=2, pred_bits=WORD_BITS, gathers_rows=True
)
