"""Prints a block as XLA compiles it for a GPU that is not there, with default flags.

    python -m benchmarks.xla_gpu SPEC BLOCK [gradient] [tokens=4096 ...]

SPEC is a file from XLA's `xla/backends/gpu/target_config/specs/`. This needs JAX's CUDA plugin and
`nvidia-cuda-nvcc-cu12`, and no symtile. XLA may abort, so run it in a process of its own.
"""

import sys
from pathlib import Path

import jax
from jax.experimental import topologies

from benchmarks.blocks import BLOCKS


def compiled_text(spec: str, name: str, *options: str) -> str:
    jax.config.update("jax_platforms", "cpu")
    sizes = {key: int(size) for key, _, size in (x.partition("=") for x in options) if size}
    block = BLOCKS[name](**sizes)
    block = block.gradient() if "gradient" in options else block
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=Path(spec).read_text("utf-8"), topology="1x1x1"
    )
    on_gpu = jax.sharding.SingleDeviceSharding(topology.devices[0])
    args = [jax.ShapeDtypeStruct(x, jax.numpy.bfloat16, sharding=on_gpu) for x in block.shapes]
    return jax.jit(block.function).lower(*args).compile().as_text()


if __name__ == "__main__":
    print(compiled_text(*sys.argv[1:]))
