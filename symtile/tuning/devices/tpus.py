"""`Tpu`: the figures of a TPU, and the records of those that symtile knows."""

from dataclasses import dataclass
from typing import NamedTuple

from symtile.tuning.devices.device import Device
from symtile.tuning.memory import MIB

_SOURCE = "JAX's pltpu.get_tpu_info_for_chip; the clock and the time of a launch are assumed"


class TpuConstants(NamedTuple):
    """What JAX's figures do not say. These are round guesses, and none is fitted to timings."""

    matrix_share: float = 0.95
    """The share of its peak that the MXU reaches on large operands."""
    memory_share: float = 0.9
    """The same for HBM, on long runs."""
    run_overhead_bytes: float = 256
    """What each contiguous run of a DMA costs beside its own bytes."""
    latency_seconds: float = 1e-6
    """From the start of a DMA to its first byte."""
    step_seconds: float = 0.2e-6
    """What a step of the grid costs the scalar unit, even if it is skipped."""
    block_seconds: float = 0.03e-6
    """What each block spec adds to that, for its index map and its DMA."""
    vector_slots: float = 4
    """The instructions on whole vector registers that a core issues in a cycle."""
    shuffle_cycles: float = 4
    """To rotate, transpose or reduce one register across its lanes."""
    overlap: float = 3
    """The power of the norm that joins the times of the MXU and the vector units."""
    dma_overlap: float = 8
    """The same for computation and DMAs, which share only the ports of VMEM."""


_CONSTANTS = TpuConstants()


@dataclass(frozen=True, kw_only=True, repr=False)
class Tpu(Device):
    """One TPU chip. Its `cores` share out a parallel axis of the grid, and the chip's rates.

    Each core has `vmem_bytes` of vector memory. An MXU multiplies by a square of `mxu_size`.
    """

    vmem_bytes: int
    mxu_size: int
    clock_hertz: float
    constants: TpuConstants = _CONSTANTS

    @property
    def calibration(self) -> str:
        return "constants are not fitted, as no timings of TPUs stand behind them"


V5E = Tpu(
    name="tpu-v5e",
    source=_SOURCE,
    cores=1,
    matrix_flops=197e12,
    memory_bandwidth=820e9,
    vmem_bytes=128 * MIB,
    mxu_size=128,
    clock_hertz=1.5e9,
    launch_seconds=2e-6,
)
V5P = Tpu(
    name="tpu-v5p",
    source=_SOURCE,
    cores=2,
    matrix_flops=459e12,
    memory_bandwidth=2460e9,
    vmem_bytes=64 * MIB,
    mxu_size=128,
    clock_hertz=1.75e9,
    launch_seconds=V5E.launch_seconds,
)
V6E = Tpu(
    name="tpu-v6e",
    source=_SOURCE,
    cores=1,
    matrix_flops=920e12,
    memory_bandwidth=1640e9,
    vmem_bytes=128 * MIB,
    mxu_size=256,
    clock_hertz=1.75e9,
    launch_seconds=V5E.launch_seconds,
)
TPUS = (V5E, V5P, V6E)
