"""A kernel's sizes, warps and stages as `triton.autotune` takes them."""

from typing import Any

from symtile.backends.triton.lanes import padded
from symtile.backends.triton.module import DIALECT
from symtile.errors import UnsupportedError
from symtile.kernel.kernel import Kernel


def block_sizes(kernel: Kernel) -> dict[str, int]:
    """The size along each axis, under the name that the emitted kernel has for it."""
    axes = [axis for axis in kernel.body(DIALECT).axes if axis.extent > 1]
    return {f"BLOCK_{x.name.upper()}": x.size if x.counter else padded(x.size) for x in axes}


def triton_config(kernel: Kernel) -> Any:
    try:
        import triton
    except ImportError:
        raise UnsupportedError(
            "Triton is not installed", fix="install symtile with its extra named triton"
        ) from None
    warps, stages = kernel.options.num_warps, kernel.options.num_stages
    return triton.Config(block_sizes(kernel), num_warps=warps, num_stages=stages)
