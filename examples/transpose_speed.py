"""Times a transpose beside a plain copy of the same bytes."""

import timeit

import numpy as np

import symtile

x = np.random.default_rng(0).random((4000, 4000), np.float32)
y = np.empty_like(x)
assert np.array_equal(symtile.transpose(x, out=y, threads=1), x.T)

# numpy uses one thread, so symtile is held to one too.
calls = {
    "a plain copy": lambda: np.copyto(y, x),
    "symtile.transpose": lambda: symtile.transpose(x, out=y, threads=1),
    "numpy's transpose": lambda: np.copyto(y, x.T),
}
print(f"{x.dtype}{list(x.shape)}, {x.nbytes / 1e6:.0f} MB, one thread")
for name, call in calls.items():
    print(f"{name:20}{min(timeit.repeat(call, number=1, repeat=5)) * 1000:6.1f} ms")
