"""Random torch functions, with views, updates in place through them, and mixed types."""

import math
import random

import torch
from torch.nn import functional as F

DTYPES = [torch.float32] * 4 + [torch.int64, torch.int32, torch.float64, torch.bfloat16]
DTYPES += [torch.float16, torch.int8, torch.uint8, torch.bool]
EXTENTS = (1, 2, 3, 4, 5, 6, 8, 12)
MOST_ELEMENTS = 2000
LARGEST = 256
"""Every type of float holds the whole numbers up to this."""


def random_function(seed):
    """A function that gives a list of tensors, and its arguments."""
    chain = _Chain(seed)
    return chain.function, chain.args


class _Chain:
    """Each method draws a step for the tensor `x`: a function of that tensor, and of the arguments.

    A step is kept if eager torch takes it. Values are small whole numbers, so that no comparison
    depends on rounding. A step that rounds comes only at the end.
    """

    VIEWS = ("reshape", "permute", "slice", "select", "expand", "unfold", "diagonal", "split")
    COPIES = ("move", "pad", "join", "index", "gather", "convert")
    SUMS = ("binary", "binary", "unary", "reduce", "extreme", "product", "convolve", "pool")
    WRITES = ("update", "update", "assign", "assign", "scatter")

    def __init__(self, seed):
        self.rng, self.generator = random.Random(seed), torch.Generator().manual_seed(seed)
        self.args, self.steps, self.kept = [], [], None
        rng = self.rng
        self.input([rng.choice(EXTENTS) for _ in range(rng.randint(1, 3))], rng.choice(DTYPES))
        for _ in range(rng.randint(2, 9)):
            self.try_step(rng.choice(self.VIEWS * 2 + self.COPIES + self.SUMS + self.WRITES))
        if rng.random() < 0.4:
            self.try_step("smooth")
        self.kept = [-1, *rng.sample(range(len(self.steps) + 1), min(2, len(self.steps)))]

    def function(self, *args):
        values = [args[0]]
        for source, step in self.steps:
            values.append(step(values[source], args))
        return [values[n] for n in self.kept] if self.kept else values

    def values(self):
        return self.function(*(x.clone() for x in self.args))

    def try_step(self, name):
        values, counts = self.values(), (len(self.args), len(self.steps))
        source = self.rng.choice([len(values) - 1] * 3 + [self.rng.randrange(len(values))])
        x = values[source]
        try:
            self.steps.append((source, getattr(self, name if x.ndim else "expand")(x)))
            if all(map(_is_small_and_whole, self.values())) or name == "smooth":
                return
        except (RuntimeError, TypeError, IndexError, ValueError):
            pass
        del self.args[counts[0] :], self.steps[counts[1] :]

    def input(self, shape, dtype, low=-3, high=3):
        """The number of a new argument."""
        low = max(low, 0) if dtype == torch.bool else low
        x = torch.randint(low, high + 1, tuple(shape), generator=self.generator)
        self.args.append(x.to(dtype))
        return len(self.args) - 1

    def like(self, x):
        """An argument that broadcasts against `x`, mostly of its type."""
        shape = [self.rng.choice((n, n, 1)) for n in x.shape[self.rng.randint(0, x.ndim) :]]
        return self.input(shape, self.rng.choice([x.dtype, x.dtype, *self.rng.sample(DTYPES, 1)]))

    def axis(self, x):
        return self.rng.randrange(-x.ndim, x.ndim)

    def part(self, x):
        return tuple(
            slice(self.rng.randint(-n, n // 2), self.rng.choice((None, n + 2, -1)), step)
            for n, step in zip(x.shape, self.rng.choices((1, 1, 2, 3), k=x.ndim), strict=True)
        )

    def one_of(self, *steps):
        return self.rng.choice(steps)

    # Views

    def reshape(self, x):
        first = self.rng.choice([n for n in range(1, x.numel() + 1) if x.numel() % n == 0])
        axis = self.axis(x)
        return self.one_of(
            lambda x, a: x.reshape(first, -1),
            lambda x, a: x.flatten(axis),
            lambda x, a: x.unflatten(axis, (-1, 2)),
            lambda x, a: x.unsqueeze(axis),
            lambda x, a: x.squeeze(),
            lambda x, a: x.contiguous(),
        )

    def permute(self, x):
        order, i, j = self.rng.sample(range(x.ndim), x.ndim), self.axis(x), self.axis(x)
        return self.one_of(
            lambda x, a: x.permute(order),
            lambda x, a: x.transpose(i, j),
            lambda x, a: x.movedim(i, j),
        )

    def slice(self, x):
        part = self.part(x)
        return lambda x, a: x[part]

    def select(self, x):
        axis = self.axis(x)
        position = self.rng.randrange(-x.shape[axis], x.shape[axis])
        return lambda x, a: x.select(axis, position)

    def expand(self, x):
        shape = [self.rng.randint(1, 3) if n == 1 else n for n in (1, *x.shape)]
        return lambda x, a: x.expand(shape).clone()

    def unfold(self, x):
        """A copy, since an update through windows that overlap has no defined order."""
        axis = self.axis(x)
        size = self.rng.randint(1, x.shape[axis])
        step = self.rng.randint(1, size + 1)
        return lambda x, a: x.unfold(axis, size, step).clone()

    def diagonal(self, x):
        offset, i, j = self.rng.randint(-1, 2), self.axis(x), self.axis(x)
        return lambda x, a: x.diagonal(offset, i, j)

    def split(self, x):
        axis, count = self.axis(x), self.rng.randint(2, 3)
        return self.one_of(
            lambda x, a: x.chunk(count, axis)[-1],
            lambda x, a: x.split(count, axis)[1],
            lambda x, a: x.unbind(axis)[-1],
            lambda x, a: x.tensor_split(count, axis)[1],
        )

    # Copies

    def move(self, x):
        axis, n = self.axis(x), self.rng.randint(-3, 3)
        return self.one_of(
            lambda x, a: x.flip(axis),
            lambda x, a: x.roll(n, axis),
            lambda x, a: x.roll(n),
            lambda x, a: x.repeat(2, *[1] * (x.ndim - 1), abs(n)),
            lambda x, a: x.repeat_interleave(abs(n), axis),
            lambda x, a: x.tril(n),
            lambda x, a: x.triu(n),
            lambda x, a: x.rot90(n),
            lambda x, a: x.diag_embed(n),
            lambda x, a: F.pixel_shuffle(x, 2),
            lambda x, a: F.interpolate(x, scale_factor=2),
        )

    def pad(self, x):
        amounts = [self.rng.randint(-1, 2) for _ in range(2 * self.rng.randint(1, 2))]
        mode = self.rng.choice(["constant", "constant", "reflect", "replicate", "circular"])
        return lambda x, a: F.pad(x, amounts, mode, 1 if mode == "constant" else None)

    def join(self, x):
        axis, other = self.axis(x), self.input(x.shape, self.rng.choice([x.dtype, *DTYPES[3:6]]))
        join = self.one_of(torch.cat, torch.stack)
        return lambda x, a: join([x, a[other], x], axis)

    def index(self, x):
        axis = self.axis(x) % x.ndim
        n, last = x.shape[axis], x.shape[-1]
        rows = self.input([self.rng.randint(1, 4), 1], torch.int64, -n, n - 1)
        columns = self.input([3], torch.int64, -last, last - 1)
        before = (slice(None),) * axis
        return self.one_of(
            lambda x, a: x[(*before, a[rows])],
            lambda x, a: x[(*before, a[rows], ..., a[columns])],
            lambda x, a: x.index_select(-1, a[columns] % last),
        )

    def gather(self, x):
        axis, shape = self.axis(x), [self.rng.randint(1, n) for n in x.shape]
        index = self.input(shape, torch.int64, 0, x.shape[axis] - 1)
        return lambda x, a: x.gather(axis, a[index])

    def convert(self, x):
        dtype = self.rng.choice(DTYPES)
        return lambda x, a: x.to(dtype)

    # Arithmetic

    def binary(self, x):
        other, n = self.like(x), self.rng.choice((-2, 1, 2, 3, 2.0, True))
        function = self.one_of(
            *(torch.add, torch.sub, torch.mul, torch.lt, torch.ge, torch.eq, torch.bitwise_xor),
            *(torch.floor_divide, torch.remainder, torch.fmod, torch.maximum, torch.logical_and),
            lambda x, y: torch.where(x > 0, x, y),
            lambda x, y: torch.div(x, y, rounding_mode="trunc"),
            lambda x, y: x.clamp(min=y),
            lambda x, y: x >> abs(y),
            lambda x, y: torch.add(x, y, alpha=2),
        )
        return self.one_of(lambda x, a: function(x, a[other]), lambda x, a: function(x, n))

    def unary(self, x):
        function = self.one_of(
            *(torch.neg, torch.abs, torch.sign, torch.square, torch.relu, torch.logical_not),
            *(torch.bitwise_not, torch.ones_like, lambda x: (x / 2).round(), lambda x: 1 - x),
            lambda x: x + torch.arange(x.shape[-1]),
            lambda x: x.masked_fill(x < 0, 2),
        )
        return lambda x, a: function(x)

    def reduce(self, x):
        axes = self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim))
        axis, keep = self.axis(x), self.rng.random() < 0.5
        function = self.one_of(torch.sum, torch.amax, torch.amin, torch.any, torch.all)
        return self.one_of(
            *[lambda x, a: function(x, axes, keep)] * 3,
            lambda x, a: x.sign().prod(axis, keep),
            lambda x, a: x.cumsum(axis),
            lambda x, a: x.count_nonzero(axes),
        )

    def extreme(self, x):
        axis, flag, which = self.axis(x), self.rng.random() < 0.5, self.rng.randrange(2)
        return self.one_of(
            lambda x, a: x.argmax(axis, flag),
            lambda x, a: x.min(axis, flag)[which],
            lambda x, a: x.sort(dim=axis, descending=flag, stable=True)[which],
            lambda x, a: x.topk(2, axis, flag).values,
        )

    def product(self, x):
        n = self.rng.choice(EXTENTS)
        w, bias = self.input((n, x.shape[-1]), x.dtype, -1, 1), self.input([n], x.dtype)
        return self.one_of(
            lambda x, a: F.linear(x, a[w], a[bias]),
            lambda x, a: x @ a[w].T,
            lambda x, a: x.sign() @ x.sign().mT,
            lambda x, a: torch.einsum("...k,nk->n...", x, a[w]),
            lambda x, a: x @ a[w][0],
        )

    def convolve(self, x):
        count = self.rng.randint(max(x.ndim - 2, 1), max(x.ndim - 1, 1))
        features, is_transposed = x.shape[-count - 1], self.rng.random() < 0.4
        groups = self.rng.choice([n for n in (1, 2, 3) if features % n == 0])
        outer = (features, 2) if is_transposed else (2 * groups, features // groups)
        w = self.input([*outer, *self.rng.choices((1, 2, 3), k=count)], x.dtype, -1, 1)
        options = {name: self.rng.randint(1, 2) for name in ("stride", "dilation")}
        options |= {"padding": self.rng.randint(0, 2), "groups": groups}
        function = getattr(F, f"conv{'_transpose' * is_transposed}{min(count, 3)}d")
        return lambda x, a: function(x, a[w], **options)

    def pool(self, x):
        size, stride = self.rng.randint(1, 3), self.rng.randint(1, 3)
        window = size, stride, self.rng.randint(0, size // 2)
        ceil_mode = self.rng.random() < 0.5
        return self.one_of(
            lambda x, a: F.max_pool1d(x, *window, ceil_mode=ceil_mode),
            lambda x, a: F.max_pool2d(x, *window, ceil_mode=ceil_mode),
            lambda x, a: F.avg_pool2d(x, *window, ceil_mode=ceil_mode, divisor_override=1),
        )

    # Writes, which also change every view of the same memory

    def update(self, x):
        other = self.like(x)
        return self.one_of(
            lambda x, a: x.add_(a[other]),
            lambda x, a: x.mul_(2),
            lambda x, a: x.copy_(a[other]),
            lambda x, a: x.clamp_(-1, 2),
            lambda x, a: x.masked_fill_(a[other] > 0, 1),
            lambda x, a: x.zero_(),
        )

    def assign(self, x):
        part, position = self.part(x), self.input([1], torch.int64, -len(x), len(x) - 1)
        values = self.like(x[part])
        place, value = self.one_of(
            (lambda x, a: part, lambda a: a[values]),
            (lambda x, a: part, lambda a: 1),
            (lambda x, a: x > 1, lambda a: 0),
            (lambda x, a: a[position], lambda a: 3),
        )

        def step(x, a):
            x[place(x, a)] = value(a)
            return x

        return step

    def scatter(self, x):
        axis, shape = self.axis(x), [self.rng.randint(1, n) for n in x.shape]
        index = self.input(shape, torch.int64, 0, x.shape[axis] - 1)
        values = self.input(x.shape, x.dtype)
        return self.one_of(
            lambda x, a: x.scatter(axis, a[index], 2),
            lambda x, a: x.scatter_add_(axis, a[index], a[values]),
            lambda x, a: x.scatter_reduce(axis, a[index], a[values], "amax"),
        )

    # Steps that round

    def smooth(self, x):
        axis, width = self.axis(x), x.shape[-1:]
        return self.one_of(
            lambda x, a: (x / 4).softmax(axis),
            lambda x, a: (x / 4).logsumexp(axis),
            lambda x, a: F.layer_norm(x / 4, width),
            lambda x, a: F.rms_norm(x / 4, width),
            lambda x, a: F.gelu(x / 4) + F.silu(x / 4) + torch.tanh(x),
            lambda x, a: (x / 4).var(axis, correction=0) + (x / 4).mean(axis),
            lambda x, a: F.scaled_dot_product_attention(*[x.tanh()] * 3, is_causal=axis < 0),
            lambda x, a: F.interpolate(x / 4, scale_factor=1.5, mode="linear"),
            lambda x, a: F.adaptive_avg_pool1d(x / 4, math.isqrt(width[0])),
        )


def _is_small_and_whole(x):
    if not (0 < x.numel() <= MOST_ELEMENTS and x.ndim <= 5):
        return False
    wide = x.double()
    return bool(((wide.abs() <= LARGEST) & (wide == wide.round())).all())
