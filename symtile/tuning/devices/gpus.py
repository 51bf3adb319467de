"""`Gpu`: the figures of a GPU, and the records of those that symtile knows."""

from dataclasses import dataclass
from typing import NamedTuple

from symtile.errors import ArgumentError
from symtile.tuning.devices.device import Device
from symtile.tuning.memory import KIB, MIB

ARCHITECTURES = ("sm_80", "sm_90", "sm_100", "gfx942")


class GpuConstants(NamedTuple):
    """What data sheets do not say. `python -m benchmarks.gpu_fit` fits these to measured times."""

    fitted_on: str
    warp_tensor_share: float  # of the peak, for tensor core instructions of a single warp
    memory_share: float  # of the peak bandwidth
    run_overhead_bytes: float  # what starting a contiguous run in memory costs
    l2_bytes_per_cycle: float  # for the whole device
    line_cycles: float  # for a core to ask L2 for one line
    copy_cycles: float  # the latency of an asynchronous copy into shared memory
    narrow_copy_cycles: float  # what each such copy of under 16 bytes holds a thread up
    request_cycles: float  # for L1 to serve a warp that does not copy 16 bytes a thread
    program_cycles: float  # to start a program that has a dot, fill its pipeline and end it
    early_copy_share: float  # of a step, by which a buffer's next copy starts before it ends
    drift_share: float  # of the last wave's idle time, which programs fill by drifting apart
    unit_overlap: float  # how well a core's units work at once; 1 is not at all
    memory_overlap: float  # the same for the cores and the memory
    latency_overlap: float  # the same for one program's waits and the work of the others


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
        if self.threads_per_warp not in (32, 64):
            raise ArgumentError(f"threads_per_warp must be 32 or 64, not {self.threads_per_warp}")
        if self.shared_bytes > self.shared_bytes_per_core:
            raise ArgumentError(
                f"shared_bytes, {self.shared_bytes}, is more than a whole core has",
                fix=f"raise shared_bytes_per_core too, which is {self.shared_bytes_per_core}",
            )
        if self.threads_per_core < self.threads_per_warp or (
            self.registers_per_core < self.threads_per_warp * self.registers
        ):
            raise ArgumentError(
                "a core cannot hold one warp", fix="raise threads_per_core or registers_per_core"
            )

    @property
    def calibration(self) -> str:
        if self in (A100, H100):
            return f"constants are fitted to matmuls that were timed on an {self.name}"
        return f"constants are borrowed from the {self.constants.fitted_on}"


_A100_CONSTANTS = GpuConstants(
    fitted_on="a100",
    warp_tensor_share=1,
    memory_share=0.921,
    run_overhead_bytes=25.8,
    l2_bytes_per_cycle=5680,
    line_cycles=1.12,
    copy_cycles=765,
    narrow_copy_cycles=37.3,
    request_cycles=1.65,
    program_cycles=3100,
    early_copy_share=0.01,
    drift_share=0.352,
    unit_overlap=2.66,
    memory_overlap=2.67,
    latency_overlap=4.21,
)
_H100_CONSTANTS = GpuConstants(
    fitted_on="h100",
    warp_tensor_share=0.378,
    memory_share=0.808,
    run_overhead_bytes=34.5,
    l2_bytes_per_cycle=13600,
    line_cycles=1.23,
    copy_cycles=1230,
    narrow_copy_cycles=66.2,
    request_cycles=5.43,
    program_cycles=3900,
    early_copy_share=0.302,
    drift_share=0.01,
    unit_overlap=3.59,
    memory_overlap=2.64,
    latency_overlap=2.75,
)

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
    launch_seconds=5.73e-6,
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
    launch_seconds=3.49e-6,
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
