"""A kernel's sizes, warps and stages as `triton.autotune` takes them."""

from typing import Any

from symtile.backends.triton.lanes import padded
from symtile.backends.triton.module import DIALECT
from symtile.errors import UnsupportedError
from symtile.kernel.kernel import Kernel, KernelOptions


def block_sizes(kernel: Kernel) -> dict[str, int]:
    """The size along each axis, under the name that the emitted kernel has for it.

    All tilings of a program give the same names: those of the kernel that cuts every loop. A
    whole axis is padded to a power of two.
    """
    steps = {loop: (2,) * len(sizes) for loop, sizes in (kernel.options.steps or {}).items()}
    finest = Kernel(kernel.symbolic, (2,) * len(kernel.sizes), KernelOptions(steps))
    cut = {axis.key: axis.size for axis in kernel.body(DIALECT).axes if axis.counter}
    return {
        f"BLOCK_{axis.name.upper()}": cut.get(axis.key, padded(axis.extent))
        for axis in finest.body(DIALECT).axes
        if axis.extent > 1
    }


def triton_config(kernel: Kernel) -> Any:
    try:
        import triton
    except ImportError:
        raise UnsupportedError(
            "Triton is not installed", fix="install symtile with its extra named triton"
        ) from None
    warps, stages = kernel.options.num_warps, kernel.options.num_stages
    return triton.Config(block_sizes(kernel), num_warps=warps, num_stages=stages)
