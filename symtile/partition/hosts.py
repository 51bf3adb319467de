"""The Python around a partition's kernels, as torch and as JAX spell it."""

from collections.abc import Sequence
from typing import ClassVar

from symtile.backends.pallas import library as pallas_library
from symtile.backends.pallas.functions import jax_type
from symtile.backends.triton import library as triton_library
from symtile.backends.triton.elements import torch_type
from symtile.backends.triton.module import CHECKED
from symtile.graph import operations as ops
from symtile.graph.types import ArrayType
from symtile.kernel.writing import tuple_text
from symtile.partition.equivalents import is_descending, scatter_function


def _functions(source: str) -> dict[str, str]:
    texts = source.strip().split("\n\n\n")
    return {text.partition("def ")[2].partition("(")[0]: text for text in texts}


class Host:
    """`context` is the keyword that every function of the module passes on.

    `functions` are those that the calls may use, and `shared` those that several kernels may.
    `copy` follows the name of an array that a step must not write over.
    """

    language: ClassVar[str]
    library: ClassVar[str]
    context: ClassVar[str]
    copy: ClassVar[str]
    imports: ClassVar[dict[str, str]]
    functions: ClassVar[dict[str, str]]
    shared: ClassVar[frozenset[str]]

    def dtype(self, element: str) -> str:
        raise NotImplementedError

    def full(self, array: ArrayType, number: str) -> str:
        raise NotImplementedError

    def concatenate(self, names: Sequence[str], axis: int) -> str:
        return f"{self._module}.concatenate({tuple_text(names)}, {axis})"

    def call(
        self, op: ops.Operation, types: Sequence[ArrayType], names: Sequence[str]
    ) -> str | None:
        """An expression for the tuple of an opaque instruction's results, if there is one."""
        match op:
            case ops.Sort(axis) if (descending := is_descending(op, types[0])) is not None:
                return f"sorted_by_first({tuple_text(names)}, {axis}, descending={descending})"
            case ops.TopK(k, largest):
                return f"top_k({names[0]}, {k}, largest={largest})"
            case ops.Scan(axis, reverse=reverse):  # only a running sum gets here
                return f"running_sum({', '.join(names)}, {axis}, reverse={reverse})"
            case ops.Scatter() if (function := scatter_function(op)) in self._scatters:
                x, indices, updates = names
                if op.index_vector_dim == types[1].rank:
                    indices += "[..., None]"
                elif op.index_vector_dim != types[1].rank - 1:
                    indices = f"{self._module}.moveaxis({indices}, {op.index_vector_dim}, -1)"
                batches = [n - (n > op.index_vector_dim) for n in op.scatter_indices_batching_dims]
                arguments = f"{x}, {indices}, {updates}"
                return tuple_text([self._scatter(op, self._scatters[function], arguments, batches)])
            case ops.Fft(kind, lengths):
                axes = tuple(range(-len(lengths), 0))
                return tuple_text(
                    [f"{self._module}.fft.{kind.lower()}n({names[0]}, {lengths}, {axes})"]
                )
        return None

    _module: ClassVar[str]
    _scatters: ClassVar[dict[str | None, str]]

    def _scatter(self, op: ops.Scatter, how: str, arguments: str, batches: Sequence[int]) -> str:
        raise NotImplementedError


_TORCH_FUNCTIONS = '''
@functools.cache
def embedded(name, shape, dtype, device):
    if device.type == "meta" or 0 in shape:
        return torch.empty(shape, dtype=dtype, device=device)
    data = bytearray(base64.b64decode(ARRAYS[name]))
    return torch.frombuffer(data, dtype=dtype).reshape(shape).to(device)


def sorted_by_first(arrays, axis, descending):
    order = torch.argsort(arrays[0], dim=axis, descending=descending, stable=True)
    return tuple(torch.take_along_dim(x, order, axis) for x in arrays)


def top_k(x, k, largest):
    """Of equal elements the first is taken, which `torch.topk` does not promise."""
    values, indices = torch.sort(x, descending=largest, stable=True)
    return values[..., :k], indices[..., :k].int()


def accumulate(x, function, axis, reverse):
    x = x.flip(axis) if reverse else x
    if function in ("add", "multiply"):
        y = (torch.cumsum if function == "add" else torch.cumprod)(x, axis, dtype=x.dtype)
    else:
        y = (torch.cummax if function == "maximum" else torch.cummin)(x, axis).values
    return y.flip(axis) if reverse else y


def running_sum(x, initial, axis, reverse):
    terms = torch.cat([initial.unsqueeze(axis), x.flip(axis) if reverse else x], axis)
    sums = terms.cumsum(axis, dtype=x.dtype)
    partial = sums.narrow(axis, 1, x.shape[axis])
    return partial.flip(axis) if reverse else partial, sums.select(axis, -1)


def update_slice(x, update, starts):
    """Writes over `x`. The starts are clamped on the device, so the host does not wait."""
    index = []
    for axis, (start, length) in enumerate(zip(starts, update.shape, strict=True)):
        last = x.shape[axis] - length
        start = start.long().clamp(0, last) if torch.is_tensor(start) else min(max(start, 0), last)
        steps = start + torch.arange(length, device=x.device)
        index.append(steps.reshape(-1, *[1] * (x.ndim - 1 - axis)))
    bits = getattr(torch, f"int{8 * x.element_size()}", x.dtype)  # not all types can be indexed
    x.view(bits)[tuple(index)] = update.view(bits)
    return x


def scatter(x, indices, updates, reduce, windows, inserted, starts, batches):
    """XLA's scatter, which writes over `x`. It drops a window that does not lie within `x`."""
    if not x.numel() or not updates.numel():
        return x
    others = [n for n in range(updates.ndim) if n not in windows]
    kept = [n for n in range(x.ndim) if n not in inserted and n not in batches]
    along = dict(zip(kept, windows, strict=True)) | {n: others[m] for n, m in batches.items()}
    shape = [1 if n in windows else size for n, size in enumerate(updates.shape)]
    position = torch.zeros(updates.shape, dtype=torch.int64, device=x.device)
    is_inside = position == 0
    for axis, extent in enumerate(x.shape):
        position, length = position * extent, 1
        if axis in along:
            length = updates.shape[along[axis]]
            steps = torch.arange(length, device=x.device)
            position += steps.reshape(-1, *[1] * (updates.ndim - 1 - along[axis]))
        if axis in starts:
            start = indices[..., starts.index(axis)].reshape(shape).long()
            is_inside &= (start >= 0) & (start <= extent - length)
            position += start
    # Leaving updates out would make the host wait. So a dropped one is made to change nothing.
    flat, updates, is_inside = x.flatten(), updates.flatten(), is_inside.flatten()
    position = torch.where(is_inside, position.flatten(), 0)
    if reduce == "set":
        kept = is_inside.byte().argmax(0, keepdim=True)
        position = torch.where(is_inside, position, position[kept])
        harmless = torch.where(is_inside[kept], updates[kept], flat[:1])
        flat.scatter_(0, position, torch.where(is_inside, updates, harmless))
    else:
        harmless = flat[:1] if reduce in ("amax", "amin") else x.new_full((), reduce == "prod")
        flat.scatter_reduce_(0, position, torch.where(is_inside, updates, harmless), reduce)
    return flat.reshape(x.shape)


def scan(body, arrays, carries, axis, reverse, device):
    slices = []
    for step in range(arrays[0].shape[axis])[:: -1 if reverse else 1]:
        results = body(*(x.select(axis, step) for x in arrays), *carries, device=device)
        count = len(results) - len(carries)
        slices.append(results[:count])
        carries = results[count:]
    columns = zip(*slices[:: -1 if reverse else 1], strict=True)
    return (*(torch.stack(column, axis) for column in columns), *carries)


def repeat(trips, body, state, device):
    for _ in range(trips):
        state = body(*state, device=device)
    return state


def while_loop(condition, body, state, device):
    """On meta tensors, which have no values to test, the body runs once."""
    if device.type == "meta":
        condition(*state, device=device)
        return body(*state, device=device)
    while condition(*state, device=device)[0]:
        state = body(*state, device=device)
    return state


def switch(index, branches, device):
    """An index out of range takes the last branch. On meta tensors every branch runs."""
    if device.type == "meta":
        results = [branch(*operands, device=device) for branch, operands in branches]
        return results[0]
    number = int(not index) if index.dtype == torch.bool else int(index)
    branch, operands = branches[number if 0 <= number < len(branches) else -1]
    return branch(*operands, device=device)
'''


class TorchHost(Host):
    language, library, context, _module = "triton", "torch", "device", "torch"
    copy = ".clone()"
    imports: ClassVar = {x: f"import {x}" for x in ("base64", "functools", "torch")}
    functions: ClassVar = {"checked": CHECKED} | _functions(_TORCH_FUNCTIONS)
    shared = frozenset([*triton_library.FUNCTIONS, *functions, "exp_scaled", "LOG2_E"])
    _scatters: ClassVar = {
        "set": "set",
        "add": "sum",
        "multiply": "prod",
        "maximum": "amax",
        "minimum": "amin",
    }

    def dtype(self, element: str) -> str:
        return torch_type(element)

    def full(self, array: ArrayType, number: str) -> str:
        return (
            f"torch.full({array.shape}, {number}, dtype={self.dtype(array.element)}, device=device)"
        )

    def _scatter(self, op: ops.Scatter, how: str, arguments: str, batches: Sequence[int]) -> str:
        axes = f"windows={op.update_window_dims}, inserted={op.inserted_window_dims}"
        batched = dict(zip(op.input_batching_dims, batches, strict=True))
        starts = op.scatter_dims_to_operand_dims
        return f"scatter({arguments}, {how!r}, {axes}, starts={starts}, batches={batched})"


_JAX_FUNCTIONS = '''
@functools.cache
def embedded(name, shape, dtype):
    return np.frombuffer(base64.b64decode(ARRAYS[name]), dtype).reshape(shape)


def sorted_by_first(arrays, axis, descending):
    order = jnp.argsort(arrays[0], axis, descending=descending, stable=True)
    return tuple(jnp.take_along_axis(x, order, axis) for x in arrays)


def top_k(x, k, largest):
    if largest:
        return lax.top_k(x, k)
    indices = jnp.argsort(x, stable=True)[..., :k].astype(jnp.int32)
    return jnp.take_along_axis(x, indices, -1), indices


def accumulate(x, function, axis, reverse):
    calls = dict(add=lax.cumsum, multiply=lax.cumprod, maximum=lax.cummax, minimum=lax.cummin)
    wide = x.astype(jnp.float32) if x.dtype in (jnp.float16, jnp.bfloat16) else x
    return calls[function](wide, axis, reverse).astype(x.dtype)


def update_slice(x, update, starts):
    unsigned = jax.dtypes.canonicalize_dtype(np.uint64)  # a negative start counts as 0
    return lax.dynamic_update_slice(x, update, [jnp.maximum(n, 0).astype(unsigned) for n in starts])


def running_sum(x, initial, axis, reverse):
    sums = lax.cumsum(x, axis, reverse) + jnp.expand_dims(initial, axis)
    return sums, initial + x.sum(axis, x.dtype)


def scan(body, arrays, carries, axis, reverse, interpret):
    def step(carries, slices):
        results = body(*slices, *carries, interpret=interpret)
        count = len(results) - len(carries)
        return results[count:], results[:count]

    arrays = [jnp.moveaxis(x, axis, 0) for x in arrays]
    carries, stacks = lax.scan(step, carries, arrays, reverse=reverse)
    return (*(jnp.moveaxis(x, 0, axis) for x in stacks), *carries)


def repeat(trips, body, state, interpret):
    return lax.fori_loop(0, trips, lambda _, state: body(*state, interpret=interpret), state)


def while_loop(condition, body, state, interpret):
    """The test is part of the state, as the interpreter cannot run within a loop's condition."""

    def tested(state):
        return condition(*state, interpret=interpret)[0], state

    def step(pair):
        return tested(body(*pair[1], interpret=interpret))

    return lax.while_loop(lambda pair: pair[0], step, tested(state))[1]


def switch(index, branches, interpret):
    """An index out of range takes the last branch."""
    number = jnp.where(index, 0, 1) if index.dtype == bool else index
    number = jnp.where(number < 0, len(branches), number)
    calls = [functools.partial(f, *operands, interpret=interpret) for f, operands in branches]
    return lax.switch(number, calls)
'''


class JaxHost(Host):
    language, library, context, _module = "pallas", "JAX", "interpret", "jnp"
    copy = ""  # XLA decides what is written in place
    imports: ClassVar = {
        "base64": "import base64",
        "functools": "import functools",
        "jnp": "import jax.numpy as jnp",
        "lax": "from jax import lax",
        "jax": "import jax",
        "np": "import numpy as np",
    }
    functions: ClassVar = {"checked": pallas_library.FUNCTIONS["checked"]} | _functions(
        _JAX_FUNCTIONS
    )
    shared = frozenset([*pallas_library.FUNCTIONS, *functions])
    _scatters: ClassVar = {
        "set": "scatter",
        "add": "scatter_add",
        "multiply": "scatter_mul",
        "maximum": "scatter_max",
        "minimum": "scatter_min",
    }

    def dtype(self, element: str) -> str:
        return jax_type(element)

    def full(self, array: ArrayType, number: str) -> str:
        return f"jnp.full({array.shape}, {number}, {self.dtype(array.element)})"

    def _scatter(self, op: ops.Scatter, how: str, arguments: str, batches: Sequence[int]) -> str:
        axes = (op.update_window_dims, op.inserted_window_dims, op.scatter_dims_to_operand_dims)
        numbers = (*axes, op.input_batching_dims, tuple(batches))
        return f"lax.{how}({arguments}, lax.ScatterDimensionNumbers{numbers}, mode='drop')"
