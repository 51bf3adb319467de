"""Views what users pass as numpy arrays: arrays, buffers, lists, and tensors on the CPU."""

import sys
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import Array, as_dtype
from symtile.errors import ArgumentError, ArgumentTypeError


def as_array(value: Any, name: str) -> Array:
    """`value` as a plain numpy array, without a copy if it has memory of its own."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray) and isinstance(value, np.ma.MaskedArray):
        raise ArgumentTypeError(
            f"{name} is a masked array, whose mask would be lost",
            fix=f"pass {name}.data and {name}.mask in turn",
        )
    try:
        return _from_torch(value) if is_torch(value) else _from_protocols(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise ArgumentTypeError(
            f"{name} cannot be read as an array",
            cause=str(error),
            fix="pass a numpy array, or a dense tensor on the CPU",
        ) from None


def as_operand(value: Any, name: str) -> Array:
    """`as_array` for a call whose result goes back to torch, where a gradient would be lost."""
    if type(value) is np.ndarray:
        return value
    _refuse_grad(value, name)
    return as_array(value, name)


def like_operand(result: Any, operand: object, out: object) -> Any:
    """`result` as a tensor that shares its memory, if `operand` is torch's and there is no `out`.

    It stays in numpy if torch has no tensors of its dtype.
    """
    if type(operand) is np.ndarray or out is not None or not is_torch(operand):
        return result
    torch, array = sys.modules["torch"], np.asarray(result)
    dtype = array.dtype
    if dtype.kind in "biufc" and dtype.type.__module__ == "numpy" and dtype.char not in "gG":
        return torch.from_numpy(array)
    if "float" in dtype.name and hasattr(torch, dtype.name):
        return torch.from_numpy(array.view(f"i{dtype.itemsize}")).view(getattr(torch, dtype.name))
    return result


def as_output(value: Any) -> Array:
    """A writable view of an `out=`, in which each element has memory of its own.

    Call `mark_written` before writing to it.
    """
    array = value
    if type(value) is not np.ndarray:
        array, is_tensor = as_operand(value, "out"), is_torch(value)
        if array.flags.owndata or (is_tensor and (value.is_conj() or value.is_neg())):
            raise ArgumentTypeError(
                f"out must be an array that can be written in place, not {value!r:.60}",
                fix="pass a numpy array or a CPU tensor of torch",
            )
        if is_tensor and not array.flags.writeable:
            array = _writable(array)
    flags = array.flags
    if not flags.writeable:
        raise ArgumentError("out is read-only", fix="pass a writable array, or no out")
    if not flags.forc and _is_broadcast(array):
        raise ArgumentError(
            "out has a stride of 0, so its elements share memory",
            fix="pass an array that is not broadcast",
        )
    return array  # type: ignore[no-any-return]


def mark_written(value: object) -> None:
    """Tells torch that a tensor changes, so that `backward` refuses to use its saved values."""
    if type(value) is not np.ndarray and is_torch(value):
        sys.modules["torch"].autograd.graph.increment_version(value)


def row_major(shape: Shape, unit: int) -> Shape:
    """The strides of a C-contiguous array whose last axis steps by `unit`."""
    strides = []
    for extent in reversed(shape):
        strides.append(unit)
        unit *= extent
    return tuple(reversed(strides))


def _is_broadcast(array: Array) -> bool:
    return any(n > 1 and not stride for n, stride in zip(array.shape, array.strides, strict=True))


def _from_protocols(value: Any) -> Array:
    # numpy's own protocol comes first, as it also carries the types of ml_dtypes.
    if hasattr(value, "__array__"):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    array = np.asarray(memoryview(value) if isinstance(value, bytes) else value)
    # numpy takes whatever it cannot read for the one element of a new array.
    if not array.ndim and array.flags.owndata and not isinstance(value, Number):
        raise TypeError(f"{type(value).__name__} is not a type of array, list or number")
    return array


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _refuse_grad(value: Any, name: str) -> None:
    if is_torch(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ArgumentError(
            f"{name} requires grad, but autograd cannot follow what symtile does",
            fix="detach it, or call under torch.no_grad()",
        )


def _from_torch(tensor: Any) -> Array:
    """Through DLPack, as `Tensor.numpy` would keep the tensor from ever being resized."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    tensor = tensor.resolve_conj().resolve_neg()
    if not tensor.is_floating_point() or tensor.itemsize > 2:
        return np.from_dlpack(tensor)
    # numpy's DLPack takes bfloat16 and float8 only as integers.
    integers = getattr(sys.modules["torch"], f"int{8 * tensor.itemsize}")
    return np.from_dlpack(tensor.view(integers)).view(as_dtype(tensor.dtype))


def _writable(array: Array) -> Array:
    """Older releases of numpy and torch mark as read-only all that passes through DLPack."""
    raw = array.view(f"V{array.itemsize}")
    interface = raw.__array_interface__ | {"data": (raw.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=raw)).view(array.dtype)
