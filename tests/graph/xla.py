"""XLA's CPU compiler as an oracle for HLO text. It needs JAX."""

import jax
import numpy as np
from jax._src.lib import _jax, xla_client

_hlo = getattr(xla_client, "hlo", _jax)  # the parser's home varies with the version


def run_xla(text, *args):
    """The flattened outputs of a module."""
    device = jax.devices("cpu")[0]
    proto = _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    with jax.enable_x64(True):
        executable = device.client.compile_and_load(
            _jax.mlir.hlo_to_stablehlo(proto), [device], xla_client.CompileOptions()
        )
        return [np.asarray(x) for x in executable.execute([jax.device_put(x) for x in args])]


def knows_opcode(opcode):
    try:
        _hlo.hlo_module_from_text(f"HloModule m\nENTRY e {{ ROOT r = f32[] {opcode}(?) }}")
    except RuntimeError as error:
        return "Unknown opcode" not in str(error)
    raise AssertionError("XLA read ill-formed text")
