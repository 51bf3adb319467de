"""What Pallas asks of a block on a TPU, and how it pads one."""

from collections.abc import Iterator

from symtile.affine import (
    Expr,
    ceildiv,
    maximum,
    minimum,
    simplify,
)
from symtile.kernel.blocks import Block
from symtile.tiling import (
    any_of,
    divides,
    equals,
    within,
)
from symtile.tuning.functions import next_power_of_two
from symtile.tuning.targets.target import Rule, Target, element_bits, is_power_of_two

_SUBLANES, _LANES = 8, 128
_WORD_BITS = 32


def _packing(block: Block) -> int:
    """The elements in a word of a TPU's memory. A boolean takes a whole word."""
    is_pred = block.node.value.type.kind == "pred"
    return 1 if is_pred else max(1, _WORD_BITS // max(1, element_bits(block)))


def _padding(block: Block) -> list[Expr]:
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
    window, shape, packing = block.window, block.shape, _packing(block)
    if len(shape) == 1:
        least, chunk = _LANES * packing, _SUBLANES * _LANES
        is_tiled = is_power_of_two(window[0]) & within(window[0], lower=least)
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


PALLAS_TPU = Target("pallas-tpu", _rules, _padding, buffers=2, pred_bits=_WORD_BITS)
