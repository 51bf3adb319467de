"""Random JAX functions that use every operation with an indexing rule."""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.program.random_programs import RandomProgram

DTYPES = ["float32"] * 5 + ["int32"] * 2 + ["float64", "float16", "int8", "uint16", "int64"]
EXTENTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 21, 35)
MOST_ELEMENTS = 1500


def random_function(seed, dtype=None):
    """A function that gives a list of arrays, and its arguments. It needs `jax.enable_x64`."""
    args = []
    jax.eval_shape(lambda: _Chain(seed, dtype, args, is_first=True).outputs())
    return lambda *given: _Chain(seed, dtype, list(given), is_first=False).outputs(), args


class _Chain:
    """Each step takes an array of `dtype` to another. The first run makes up the arguments.

    Arguments are small whole numbers. A step that jumps, such as an argmax, is taken only while
    every value `is_exact`, so that a difference in rounding stays small.
    """

    MOVES = ("reshape", "transpose", "reverse", "slice", "broadcast", "pad", "concatenate")
    MOVES += ("dynamic_slice", "update", "gather", "take_along", "roll", "repeat")
    SUMS = ("reduce", "reduce", "custom_reduce", "window", "convolve", "dot", "dot", "cumulate")
    SUMS += ("combine", "mask", "centre", "gram", "dequantize", "table")
    JUMPS = ("arg_extreme", "bit_reduce", "bitcast", "integer_dot", "as_indices", "pair_window")
    SMOOTH = ("softmax", "softmax", "attend", "squash")

    def __init__(self, seed, dtype, args, is_first):
        self.rng, self.values = random.Random(seed), np.random.default_rng(seed)
        self.variants = random.Random(f"variants {seed}")  # for choices that keep a step's shape
        self.args, self.is_first = args, is_first
        self.dtype = jnp.dtype(dtype or self.rng.choice(DTYPES))
        self.is_float = jnp.issubdtype(self.dtype, jnp.floating)
        self.is_exact = self.dtype not in (jnp.float16, jnp.bfloat16)

    def outputs(self):
        rng = self.rng
        self.earlier = [self.input([rng.choice(EXTENTS) for _ in range(rng.randint(1, 2))])]
        for _ in range(rng.randint(1, 5)):
            x = self.earlier[-1]
            if x.size > MOST_ELEMENTS or x.ndim > 4:
                break
            steps = self.MOVES + self.SUMS + self.JUMPS * self.is_exact
            steps += self.SMOOTH * self.is_float
            step = getattr(self, rng.choice(steps) if x.ndim else "broadcast")
            self.earlier.append(step(x).astype(self.dtype))
        return [self.earlier[-1], *rng.sample(self.earlier[:-1], rng.random() < 0.25)]

    def input(self, shape, low=-3, high=3, dtype=None):
        if not self.is_first:
            return self.args.pop(0)
        self.args.append(self.values.integers(low, high + 1, shape).astype(dtype or self.dtype))
        return jnp.asarray(self.args[-1])

    def number(self, n):
        return np.array(n).astype(self.dtype)

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def axes(self, x):
        return tuple(sorted(self.rng.sample(range(x.ndim), self.rng.randint(1, min(x.ndim, 3)))))

    def draw(self, low, high, count):
        return [self.rng.randint(low, high) for _ in range(count)]

    def start(self, extent):
        return self.input((), -1, extent, np.int32)

    # Data movement

    def reshape(self, x):
        return x.reshape(RandomProgram.factors(self, x.size))

    def transpose(self, x):
        return x.transpose(self.rng.sample(range(x.ndim), x.ndim))

    def reverse(self, x):
        return jnp.flip(x, self.axes(x))

    def slice(self, x):
        starts = [self.rng.randint(0, n // 3) for n in x.shape]
        return lax.slice(x, starts, x.shape, self.draw(1, 3, x.ndim))

    def broadcast(self, x):
        axis = self.rng.randint(0, x.ndim)
        shape = (*x.shape[:axis], self.rng.randint(2, 6), *x.shape[axis:])
        return jnp.broadcast_to(jnp.expand_dims(x, axis), shape)

    def pad(self, x):
        widths = [(0, 0, 0)] * x.ndim
        for axis in self.axes(x)[:2]:
            least = -((x.shape[axis] - 1) // 2)
            widths[axis] = (*self.draw(max(least, -2), 3, 2), self.rng.randint(0, 2))
        fill = self.input(()) if self.rng.random() < 0.3 else self.number(self.rng.randint(0, 2))
        return lax.pad(x, fill, widths)

    def concatenate(self, x):
        axis = self.axis(x)
        other = self.input(
            [self.rng.randint(0, 4) if n == axis else e for n, e in enumerate(x.shape)]
        )
        return jnp.concatenate(
            self.rng.sample([x, other, x * 2], 3)[: self.rng.randint(2, 3)], axis
        )

    def dynamic_slice(self, x):
        sizes = [self.rng.randint(-(-n // 2), n) for n in x.shape]
        return lax.dynamic_slice(x, [self.start(n) for n in x.shape], sizes)

    def update(self, x):
        patch = self.input([self.rng.randint(1, n) for n in x.shape])
        if self.rng.random() < 0.5:
            x, patch = self.input([n + self.rng.randint(0, 3) for n in x.shape]), x
        return lax.dynamic_update_slice(x, patch, [self.start(n) for n in x.shape])

    def gather(self, x):
        axis, dtype = self.axis(x), self.rng.choice(["int32", "int8", "uint32", "int64"])
        ids = self.input(self.draw(1, 5, self.rng.randint(1, 2)), -1, min(x.shape[axis], 99), dtype)
        if x.ndim > 1 and self.rng.random() < 0.3:
            return x.at[ids, ids[::-1]].get(mode="clip")
        return jnp.take(x, ids, axis, mode=self.rng.choice(["clip", "fill"]), fill_value=1)

    def take_along(self, x):
        axis = self.axis(x)
        shape = [self.rng.randint(1, 5) if n == axis else e for n, e in enumerate(x.shape)]
        return jnp.take_along_axis(x, self.input(shape, 0, x.shape[axis] - 1, np.int32), axis)

    def roll(self, x):
        return jnp.roll(x, self.rng.randint(-4, 4), self.axis(x))

    def repeat(self, x):
        count, axis = self.rng.randint(2, 3), self.axis(x)
        if self.variants.random() < 0.5:
            return jnp.repeat(x, count, axis)
        interleaved = jnp.stack([x + self.number(n) for n in range(count)], axis + 1)
        return interleaved.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])

    # Arithmetic

    def reduce(self, x):
        return self.rng.choice([jnp.sum, jnp.max, jnp.min])(x, self.axes(x))

    def custom_reduce(self, x):
        if self.is_exact and self.rng.random() < 0.5:
            return jnp.prod(jnp.where(x > 1, -1, 1).astype(x.dtype), self.axes(x))

        def either(a, b):
            return a + b - a * b

        def both(a, b):
            return a[0] + b[0], jnp.maximum(a[1], b[1])

        axes = self.axes(x)
        if self.is_exact and self.variants.random() < 0.4:
            return lax.reduce((x > 0).astype(x.dtype), self.number(0), either, axes)
        total, largest = lax.reduce((x, abs(x)), (self.number(0),) * 2, both, axes)
        return total - largest

    def geometry(self, extents):
        """Sizes, strides, padding and both dilations of a window that fits."""
        count = len(extents)
        sizes, strides = self.draw(1, 3, count), self.draw(1, 3, count)
        base, dilation = ([self.rng.choice((1, 1, 2)) for _ in extents] for _ in range(2))
        padding = []
        for n, size, step in zip(extents, sizes, dilation, strict=True):
            low = self.rng.randint(0, 2)
            padding.append((low, max(self.rng.randint(0, 2), (size - 1) * step + 1 - n - low)))
        return sizes, strides, padding, base, dilation

    def window_of(self, x):
        plain = ([1] * x.ndim, [1] * x.ndim, [(0, 0)] * x.ndim, [1] * x.ndim, [1] * x.ndim)
        axes = self.axes(x)[:2]
        for field, values in zip(plain, self.geometry([x.shape[n] for n in axes]), strict=True):
            for axis, value in zip(axes, values, strict=True):
                field[axis] = value
        return plain

    def window(self, x):
        if self.rng.random() < 0.5:
            return lax.reduce_window(x, self.number(0), lax.add, *self.window_of(x))
        return lax.reduce_window(x, self.number(0), lax.max, *self.window_of(x))

    def cumulate(self, x):
        axis = self.axis(x)
        sizes = [n if number == axis else 1 for number, n in enumerate(x.shape)]
        padding = [(n - 1, 0)[:: self.rng.choice((1, -1))] for n in sizes]
        function = self.variants.choice([lax.add, lax.add, lax.max, lax.min])
        return lax.reduce_window(x, self.number(0), function, sizes, [1] * x.ndim, padding)

    def convolve(self, x):
        x = x.reshape((1,) * (3 - x.ndim) + x.shape)
        sizes, strides, padding, base, dilation = self.geometry(x.shape[2:])
        side = self.rng.randrange(2)  # groups of the batch, or of the features
        groups = self.rng.choice([n for n in (1, 2, 3, 4) if x.shape[side] % n == 0])
        features = x.shape[1] // groups if side else x.shape[1]
        w = self.input((groups * self.rng.randint(1, 3), features, *sizes), -1, 1)
        count = {"feature_group_count" if side else "batch_group_count": groups}
        if not self.is_float:  # XLA's CPU compiler lacks some integer convolutions
            x, w = (x % 8).astype(np.int32), w.astype(np.int8).astype(np.int32)
        return lax.conv_general_dilated(x, w, strides, padding, base, dilation, **count)

    def contraction(self, x, dtype=None):
        order = self.rng.sample(range(x.ndim), x.ndim)
        depth = self.rng.randint(1, min(x.ndim, 2))
        summed, batch = order[:depth], order[depth : depth + self.rng.randint(0, 1)]
        shape = [x.shape[n] for n in (*batch, *summed)] + [self.rng.choice(EXTENTS)]
        own = list(range(len(shape) - 1))
        numbers = (summed, own[len(batch) :]), (batch, own[: len(batch)])
        return self.input(shape, -1, 1, dtype), numbers

    def dot(self, x):
        return lax.dot_general(x, *self.contraction(x))

    def gram(self, x):
        rows = x.reshape(-1, x.shape[-1])[:20]
        rows = jnp.clip(rows, 0, 3)
        return rows @ rows.T

    def dequantize(self, x):
        depth, columns = x.shape[-1], self.rng.choice(EXTENTS)
        packed = self.input((depth, columns), 0, 255, np.uint8)
        match self.rng.randrange(3):
            case 0:
                w = lax.bitcast_convert_type(packed, jnp.int8) // 16
            case 1:
                w = lax.bitcast_convert_type(packed, jnp.int4).reshape(depth, -1)
            case _:
                w = (packed[..., None] >> jnp.arange(0, 8, 4, np.uint8) & 15).reshape(depth, -1)
        return x @ (w.astype(np.int32).astype(x.dtype) * self.input(w.shape[1:], -1, 1))

    def combine(self, x):
        others = [y.reshape(x.shape) for y in self.earlier if y.size == x.size]
        y = self.rng.choice([*others, self.input(x.shape[self.axis(x) :])])
        return self.rng.choice([jnp.add, jnp.subtract, jnp.maximum, jnp.minimum])(x, y)

    def band(self, x):
        """A mask from positions, which are computed by JAX or held in a table."""
        library = self.rng.choice([jnp, jnp, np])
        dtype = self.rng.choice([np.int32, np.int32, np.float32])
        i, j = (library.indices(x.shape, dtype)[self.axis(x)] for _ in range(2))
        low, high = self.rng.randint(-5, 2), self.rng.randint(2, 9)
        tests = [i - j >= low, j < high, abs(i - j) <= high, (i - j >= low) & (i - j < high)]
        return self.rng.choice([*tests, i - 2 * j != low, (i + j) % 3 > 0, (i < j) | (j > high)])

    def mask(self, x):
        if self.rng.random() < 0.3:
            return x * self.band(x).astype(x.dtype)
        return jnp.where(self.band(x), x, self.number(self.rng.randint(0, 1)))

    def table(self, x):
        positions = np.arange(math.prod(x.shape[-2:])).reshape(x.shape[-2:])
        return x + self.rng.choice([positions, positions % 5, positions > 3]).astype(x.dtype)

    def centre(self, x):
        return x - self.rng.choice([jnp.max, jnp.sum])(x, self.axes(x), keepdims=True)

    # Steps that jump

    def arg_extreme(self, x):
        return self.rng.choice([jnp.argmax, jnp.argmin])(x, self.axis(x))

    def bit_reduce(self, x):
        bits = x > 0 if self.rng.random() < 0.5 else (x % 64).astype(np.uint8)
        reduce = self.rng.choice([lax.reduce_and, lax.reduce_or, lax.reduce_xor])
        return reduce(bits, self.axes(x))

    def bitcast(self, x):
        whole = (x % 100).astype(np.int32) * 0x01030507
        parts = lax.bitcast_convert_type(whole, self.rng.choice([np.uint8, np.int16, jnp.uint4]))
        if self.rng.random() < 0.5:
            return parts.astype(np.int32) % 7
        return lax.bitcast_convert_type(parts[..., ::-1], np.uint32) % 7

    def integer_dot(self, x):
        w, numbers = self.contraction(x, np.int8)
        narrow = (x % 100).astype(np.int8)
        return lax.dot_general(narrow, w, numbers, preferred_element_type=np.int32)

    def as_indices(self, x):
        return self.input((7, 2))[(x % 7).astype(np.int32)]

    def pair_window(self, x):
        def larger(a, b):
            is_first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] > b[1]))
            return jnp.where(is_first, a[0], b[0]), jnp.where(is_first, a[1], b[1])

        pair = abs(x % 5), self.input(x.shape, 0, 9, np.int32)
        return lax.reduce_window(pair, (self.number(0), np.int32(0)), larger, *self.window_of(x))[1]

    # Steps that round

    def squash(self, x):
        self.is_exact = False
        return self.rng.choice([jnp.tanh, jax.nn.sigmoid, jax.nn.gelu, jax.nn.softplus])(x / 4)

    def weights(self, x, axes):
        self.is_exact, x = False, 3 * jnp.tanh(x / 8)
        if self.rng.random() < 0.3:
            return jax.nn.softmax(x, axes, where=self.band(x))
        if self.rng.random() < 0.6:
            x = jnp.where(self.band(x), x, jnp.finfo(x.dtype).min)
        return jax.nn.softmax(x, axes)

    def softmax(self, x):
        axes = self.axes(x)
        weights = self.weights(x, axes)
        return (weights * self.input(x.shape)).sum(axes) if self.rng.random() < 0.5 else weights

    def attend(self, x):
        keys = self.rng.choice(EXTENTS)
        k, v = self.input((x.shape[-1], keys), -1, 1), self.input((keys, self.rng.randint(1, 9)))
        return self.weights(x @ k, -1) @ v
