"""Runs an emitted Triton module on numpy arrays with no GPU, or compiles it for one.

`TRITON_INTERPRET` holds for a whole process, so `interpreted` turns the interpreter on by itself,
for one call. It is also stricter than Triton's: each tensor lies against a guard page, an access
outside the tensors or a second store to an element is an error, and a masked load with no `other`
gives garbage and not zeros.
"""

import contextlib
import dataclasses
import functools
import itertools
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import torch
import triton.language as tl
from triton.compiler import code_generator  # noqa: F401  # it must see the language unpatched
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from benchmarks import gpu_compiler
from tests.runtime.support import fenced

TARGETS = gpu_compiler.TARGETS

_HELD_AS_BITS = {
    tl.bfloat16: ml_dtypes.bfloat16,
    tl.float8e4nv: ml_dtypes.float8_e4m3fn,
    tl.float8e5: ml_dtypes.float8_e5m2,
}


def interpreted(source, *args, at_end=True):
    """The module's outputs as numpy arrays. Integers of under 8 bits come back in whole bytes.

    The guard page follows each tensor, or without `at_end` precedes it. An argument that is a torch
    tensor already is used where it lies.
    """
    memory = _GuardedMemory(at_end)
    with (
        imported(source) as module,
        _interpreting(memory),
        mock.patch.object(torch, "empty", memory.empty),
        mock.patch.object(torch, "tensor", memory.tensor),
        mock.patch.object(torch.Tensor, "contiguous", lambda x: memory.contiguous(x)),
    ):
        outputs = module.run(*map(memory.copy_of, args))
    return tuple(map(_to_numpy, outputs))


def compiled(source, *args, target="sm_90"):
    """The kernels that the module launches, for arguments with these shapes and dtypes."""
    tensors = [torch.empty(x.shape, dtype=_torch_type(x.dtype), device="meta") for x in args]
    with imported(source) as module:
        if not hasattr(module, "kernel"):  # its outputs are empty
            return []
        return [gpu_compiler.compiled(lambda: module.run(*tensors), target)]


@contextlib.contextmanager
def imported(source):
    """Triton reads a function's text from its file, which must therefore last."""
    with tempfile.TemporaryDirectory() as folder:
        yield gpu_compiler.imported(source, Path(folder))


def _in_whole_bytes(dtype):
    name = np.dtype(dtype).name
    return np.dtype(f"{name[:-1]}8" if name[:-1] in ("int", "uint") else dtype)


def _torch_type(dtype):
    return getattr(torch, _in_whole_bytes(dtype).name)


def _to_numpy(tensor):
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    flat = tensor.contiguous().view(-1)
    return flat.view(torch.uint8).numpy().view(dtype).reshape(tensor.shape).copy()


class _GuardedMemory:
    """Stands in for torch's constructors, and knows where each tensor lies."""

    def __init__(self, at_end):
        self._at_end = at_end
        self._rng = np.random.default_rng(0)
        self._tensors = []
        self._stored = set()
        self._empty, self._tensor = torch.empty, torch.tensor

    def empty(self, shape, dtype, device=None):
        if 0 in shape:
            return self._empty(shape, dtype=dtype)
        data, _ = fenced(int(np.prod(shape)) * dtype.itemsize, self._at_end, self._rng)
        self._tensors.append(torch.from_numpy(data).view(dtype).reshape(shape))
        return self._tensors[-1]

    def tensor(self, data, dtype, device=None):
        values = self._tensor(data, dtype=dtype)
        return self.empty(values.shape, dtype).copy_(values)

    def contiguous(self, tensor):
        is_so = tensor.is_contiguous()
        return tensor if is_so else self.empty(tensor.shape, tensor.dtype).copy_(tensor)

    def copy_of(self, array):
        if isinstance(array, torch.Tensor):
            self._tensors.append(array)
            return array
        array = np.asarray(array).astype(_in_whole_bytes(array.dtype), order="C")
        tensor = self.empty(array.shape, _torch_type(array.dtype))
        if array.size:
            tensor.reshape(-1).view(torch.uint8).numpy()[:] = array.reshape(-1).view(np.uint8)
        return tensor

    def require_inside(self, pointers, mask):
        used = pointers.data[np.broadcast_to(mask.data != 0, pointers.data.shape)]
        if used.size:
            first, last = int(used.min()), int(used.max())
            ends = ((x.data_ptr(), x.data_ptr() + x.nbytes) for x in self._tensors)
            assert any(start <= first and last < stop for start, stop in ends), "out of bounds"
        return used

    def require_first_store(self, pointers, mask):
        used, before = self.require_inside(pointers, mask), len(self._stored)
        self._stored.update(used.tolist())
        assert len(self._stored) == before + used.size, "stored twice"


def _numbers(handle):
    """The interpreter holds bfloat16 and float8 as integers."""
    dtype = _HELD_AS_BITS.get(handle.dtype.scalar)
    return handle.data.view(dtype).astype(np.float32) if dtype else handle.data


def _converted(handle, target, *_):
    """The interpreter's own conversions of those types neither round to even nor know NaN."""
    held = interpreter._get_np_dtype(target.scalar)
    numbers = _numbers(handle)
    if target.scalar.is_fp8():  # as on a GPU
        largest = float(ml_dtypes.finfo(_HELD_AS_BITS[target.scalar]).max)
        numbers = np.clip(numbers, -largest, largest)
    data = numbers.astype(_HELD_AS_BITS.get(target.scalar, held)).view(held)
    return interpreter.TensorHandle(data, target.scalar)


@contextlib.contextmanager
def _interpreting(memory):
    builder = interpreter.interpreter_builder
    load, store, binary = builder.create_masked_load, builder.create_masked_store, builder.binary_op

    def checked_load(pointers, mask, other, *rest):
        memory.require_inside(pointers, mask)
        if other is None and pointers.data.size > 1:  # it takes a scalar `other=0` for none
            element = pointers.get_element_ty()
            dtype = interpreter._get_np_dtype(element)
            ones = np.frombuffer(b"\xff" * dtype.itemsize, dtype)[0]  # NaN in every float
            other = interpreter.TensorHandle(np.full(pointers.data.shape, ones), element)
        return load(pointers, mask, other, *rest)

    def checked_store(pointers, value, mask, *rest):
        memory.require_first_store(pointers, mask)
        return store(pointers, value, mask, *rest)

    def checked_binary(x, y, function):
        assert x.dtype.scalar not in _HELD_AS_BITS, f"the interpreter cannot compute in {x.dtype}"
        return binary(x, y, function)

    def dot(x, y, addend, *_):
        total = np.matmul(_numbers(x), _numbers(y), dtype=addend.data.dtype) + addend.data
        return interpreter.TensorHandle(total, addend.dtype.scalar)

    def remainder(x, y):  # as on NVIDIA's GPUs, where it is not exact
        quotient = interpreter.TensorHandle(-np.trunc(x.data / y.data), x.dtype)
        rest = np.where(np.isinf(y.data), x.data, builder.create_fma(quotient, y, x).data)
        return interpreter.TensorHandle(rest, x.dtype)

    @functools.cache
    def rewritten(function):
        return interpreter.FunctionRewriter(function).rewrite_ast()

    def call(function, *args, **named):
        return rewritten(function.fn)(*args, **named)

    def launch(function, *values, grid, warmup, **named):
        constants = {name: x for name, x in named.items() if name in function.arg_names}
        assert named.keys() - constants.keys() <= {*gpu_compiler.OPTIONS, "num_ctas"}
        grid = (*(grid(constants) if callable(grid) else grid), 1, 1)[:3]
        builder.set_grid_dim(*grid)
        for program in itertools.product(*map(range, grid)):
            builder.set_grid_idx(*program)
            call(function, *map(interpreter._implicit_cvt, values), **constants)

    changes = {
        "create_masked_load": checked_load,
        "create_masked_store": checked_store,
        "binary_op": checked_binary,
        "create_dot": dot,
        "create_frem": remainder,
        "cast_impl": _converted,
        "create_fp_to_fp": _converted,
        "options": dataclasses.replace(builder.options, sanitize_overflow=False),
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(builder, **changes))
        stack.enter_context(mock.patch.multiple(JITFunction, __call__=call, run=launch))
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(warnings.catch_warnings(action="ignore", category=RuntimeWarning))
        # It patches the modules that a function can see: `tl` from here, and `tl.core` from there.
        for function in (interpreted, tl.standard.sum.fn):
            stack.callback(interpreter._patch_lang(function).restore)
        yield
