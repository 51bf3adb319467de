"""`Gpu`: the figures of a GPU, and the records of those that symtile knows."""

from dataclasses import dataclass
from typing import NamedTuple

from symtile.errors import ArgumentError
from symtile.tuning.devices.device import Device

KIB, MIB = 1 << 10, 1 << 20
ARCHITECTURES = ("sm_80", "sm_90", "sm_100", "gfx942")


class GpuConstants(NamedTuple):
    """What data sheets do not say. `python -m benchmarks.gpu_fit` fits these to measured times."""

    fitted_on: str
    tensor_share: float = 0.8
    warp_tensor_share: float = 0.65
    memory_share: float = 0.85
    run_overhead_bytes: float = 16
    l2_bytes_per_cycle: float = 3000
    core_bytes_per_cycle: float = 48
    line_cycles: float = 1.0
    shared_bytes_per_cycle: float = 128
    memory_instruction_cycles: float = 2.0
    latency_cycles: float = 600
    barrier_cycles: float = 60
    program_cycles: float = 500
    overlap: float = 3.0


@dataclass(frozen=True, kw_only=True, repr=False)
class Gpu(Device):
    """A GPU. A core is a streaming multiprocessor, or a compute unit on AMD.

    `architecture` names the code that Triton generates for it. `shared_bytes` is the most shared
    memory that one program can have, and `registers` the most that one thread can.
    """

    architecture: str
    clock_hertz: float
    l2_bytes: int
    shared_bytes: int
    shared_bytes_per_core: int
    vector_lanes: int
    constants: GpuConstants
    registers: int = 255
    registers_per_core: int = 65536
    threads_per_core: int = 2048
    threads_per_warp: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.architecture not in ARCHITECTURES:
            raise ArgumentError(
                f"there is no model of the architecture {self.architecture!r:.60}",
                fix=f"use the nearest of {', '.join(ARCHITECTURES)}; sm_86 and sm_89 are as sm_80",
            )

    @property
    def calibration(self) -> str:
        if self in (A100, H100):
            return f"constants are fitted to matmuls that were timed on an {self.name}"
        return f"constants are borrowed from the {self.constants.fitted_on}"


_A100_CONSTANTS = GpuConstants("a100")
_H100_CONSTANTS = GpuConstants("h100")

A100 = Gpu(
    name="a100",
    source="XLA's a100_sxm_80.txtpb",
    architecture="sm_80",
    cores=108,
    clock_hertz=1.41e9,
    matrix_flops=312e12,
    vector_lanes=64,
    memory_bandwidth=2039e9,
    l2_bytes=40 * MIB,
    shared_bytes=163 * KIB,
    shared_bytes_per_core=164 * KIB,
    launch_seconds=4e-6,
    constants=_A100_CONSTANTS,
)
H100 = Gpu(
    name="h100",
    source="XLA's h100_sxm.txtpb",
    architecture="sm_90",
    cores=132,
    clock_hertz=1.98e9,
    matrix_flops=989e12,
    vector_lanes=128,
    memory_bandwidth=3352e9,
    l2_bytes=50 * MIB,
    shared_bytes=227 * KIB,
    shared_bytes_per_core=228 * KIB,
    launch_seconds=4e-6,
    constants=_H100_CONSTANTS,
)
B200 = Gpu(
    name="b200",
    source="XLA's b200.txtpb",
    architecture="sm_100",
    cores=148,
    clock_hertz=1.965e9,
    matrix_flops=2225e12,
    vector_lanes=128,
    memory_bandwidth=7672e9,
    l2_bytes=132_644_864,
    shared_bytes=227 * KIB,
    shared_bytes_per_core=228 * KIB,
    launch_seconds=H100.launch_seconds,
    constants=_H100_CONSTANTS,
)
MI300X = Gpu(
    name="mi300x",
    source="ROCm's pages on the MI300's microarchitecture and on GPU specifications",
    architecture="gfx942",
    cores=304,
    clock_hertz=2.1e9,
    matrix_flops=1307e12,
    vector_lanes=128,
    memory_bandwidth=5300e9,
    l2_bytes=32 * MIB,
    shared_bytes=64 * KIB,
    shared_bytes_per_core=64 * KIB,
    registers=512,
    registers_per_core=131072,
    threads_per_warp=64,
    launch_seconds=A100.launch_seconds,
    constants=_A100_CONSTANTS,
)
GPUS = (A100, H100, B200, MI300X)
