"""Runs exported specs in Pallas's interpreter, with a kernel that serves any JAX function."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from tests.backends.pallas_runs import QUICK_TO_COMPILE, export_for_tpu


def run_with_blocks_alone(specs, function, args):
    """Each tile is `function` of arrays that hold the tile's blocks, and poison elsewhere.

    An argument with no block, such as a table of offsets, is passed whole.
    """
    inputs, in_specs, count = specs.inputs, specs.in_specs, len(specs.offsets)
    unread = sorted(set(range(len(args))) - {block.parameter for block in inputs})
    traced = jax.make_jaxpr(function)(*args)
    extra = [*traced.consts, *(args[number] for number in unread)]

    def kernel(*refs):
        ids = [pl.program_id(axis) for axis in range(len(specs.grid))]
        where, blocks = (*ids, *refs[:count]), refs[count:]
        wholes = [ref[...] for ref in refs[count + len(inputs) : -1]]
        arrays = [jnp.full(x.shape, np.nan if x.dtype.kind == "f" else 93, x.dtype) for x in args]
        for number in reversed(unread):
            arrays[number] = wholes.pop()
        for block, spec, ref in zip(inputs, in_specs, blocks, strict=False):
            array = arrays[block.parameter]
            arrays[block.parameter] = placed(array, block, spec, ref[...], where)
        (result,), sizes = jax.core.eval_jaxpr(traced.jaxpr, wholes, *arrays), refs[-1].shape
        corner = [i * size for i, size in zip(ids, sizes, strict=False)]
        padded = jnp.pad(result, [(0, size) for size in sizes]) if sizes else result
        refs[-1][...] = jax.lax.dynamic_slice(padded, corner, sizes)

    grid_spec = pltpu.PrefetchScalarGridSpec(
        count, specs.grid, in_specs + [pl.BlockSpec()] * len(extra), specs.out_specs
    )
    call = pl.pallas_call(kernel, specs.out_shape, grid_spec=grid_spec, interpret=True)
    return quickly_compiled(lambda *x: call(*specs.operands(*x), *extra))(*args)


def quickly_compiled(function):
    return lambda *args: np.asarray(jax.jit(function, compiler_options=QUICK_TO_COMPILE)(*args))


def placed(array, block, spec, values, where):
    """`array` with the elements of the tile's box that the block's mask lets through."""
    if not array.ndim:
        return values
    index = [
        jnp.arange(size) + (i if isinstance(axis, pl.Element) else i * size)
        for i, axis, size in zip(
            spec.index_map(*where), spec.block_shape, values.shape, strict=True
        )
    ]
    values = block.read(values, *where)
    first, *rest = (block.read(i, *where)[block.take] for i in jnp.meshgrid(*index, indexing="ij"))
    if block.mask:
        first = jnp.where(block.mask(*where)[block.take], first, len(array))
    # Without a mask, garbage from outside the array lands on its edge, and spoils the result.
    rest = [i.clip(0, extent - 1) for i, extent in zip(rest, array.shape[1:], strict=True)]
    first = first.clip(0, len(array) - (not block.mask))
    return array.at[first, *rest].set(values[block.take], mode="drop")


def converts_on_tpu(dtype):
    """Whether JAX's TPU lowering takes a kernel that makes a block of `dtype`."""

    def kernel(block, out):
        out[...] = block[...].astype(dtype)

    with jax.enable_x64():
        call = pl.pallas_call(kernel, jax.ShapeDtypeStruct((8, 128), dtype))
        try:
            export_for_tpu(call, jax.ShapeDtypeStruct((8, 128), jnp.float32))
        except Exception:  # each type fails in a way of its own
            return False
    return True


def lowers_for_tpu(specs, types):
    """Whether JAX's own TPU lowering takes the block shapes, for arguments of `types`."""
    grid_spec = pltpu.PrefetchScalarGridSpec(
        len(specs.offsets), specs.grid, specs.in_specs, specs.out_specs
    )
    call = pl.pallas_call(lambda *refs: None, specs.out_shape, grid_spec=grid_spec)
    operands = jax.eval_shape(
        specs.operands, *(jax.ShapeDtypeStruct(t.shape, t.dtype) for t in types)
    )
    try:
        export_for_tpu(call, *operands)
    except ValueError as error:
        if "The Pallas TPU lowering currently requires" not in str(error):
            raise
        return False
    return True
