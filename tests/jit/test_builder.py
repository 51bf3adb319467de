"""Small generated functions against numpy."""

from dataclasses import dataclass

import numpy as np
import pytest

from symtile.jit import Function, IrType, IrValue, Struct, address, compiler, kernel_for
from symtile.jit.threads import BuiltinKernel, CallerKernel, WorkerKernel
from tests.runtime.support import AARCH64, AVX2, HOST


@dataclass(frozen=True)
class Spec:
    write: object

    def render(self):
        function = Function("a", "b", "c")
        result = self.write(function, *function.arguments)
        return function.finish(0 if result is None else result)


def call(write, *arguments):
    words = [address(x) if isinstance(x, np.ndarray) else x for x in arguments]
    kernel = kernel_for(Spec(write))
    return kernel.call(*words, *[0] * (5 - len(words)))


def dot_twice(function, x, y, out):
    for _ in range(2):
        start = [function.constant(0), out.load_as(IrType("float", 8))]
        with function.do_while(start) as ((at, total), repeat_if):
            total += (x + at).load_as(total.type) * y.offset(at).load_as(total.type)
            at += 32
            repeat_if(at < 160, [at, total])
        out.store(total)
    return at + 1


def test_loops_carry_vectors_of_floats():
    x, y = np.random.default_rng(0).integers(-9, 9, (2, 5, 8)).astype(np.float32)
    out = np.zeros(8, np.float32)
    assert call(dot_twice, x, y, out) == 161
    assert np.array_equal(out, 2 * (x * y).sum(0))


@pytest.mark.parametrize(("cpu", "fused"), [(AVX2, "vfmadd"), (AARCH64, "fmla")])
def test_a_product_and_its_sum_are_fused(cpu, fused):
    assert fused in compiler.assembly(Spec(dot_twice), cpu)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: (x + 3) * y - 7,
        lambda x, y: -x >> 2,
        lambda x, y: (x << 3) ^ (y | 1) & 0x55,
        lambda x, y: (x < y) * 5 + (x >= 4),
        lambda x, y: (x & 127) // 7 + (y & 63) % 5,
    ],
)
def test_operators_mean_the_same_on_scalars_vectors_and_numpy(formula):
    x, y = np.random.default_rng(1).integers(-100, 100, (2, 8), np.int32)
    out, kind = np.zeros(8, np.int32), IrType("i32", 8)
    call(lambda _, a, b, c: c.store(formula(a.load_as(kind), b.load_as(kind))), x, y, out)
    assert np.array_equal(out, formula(x, y))
    assert call(lambda _, a, b, c: formula(a, b), int(x[0]), int(y[0])) == out[0]


@pytest.mark.parametrize("lanes", [1, 8, 64, 128])
@pytest.mark.parametrize("method", ["all", "any"])
def test_all_and_any_take_every_length_of_vector(method, lanes):
    def test(_, a, *__):
        return getattr(a.load_bytes(lanes), method)()

    for ones in (slice(0), slice(1), slice(1, None), slice(-1), slice(-1, None), slice(None)):
        flags = np.zeros(lanes, np.uint8)
        flags[ones] = 1
        assert call(test, flags) == getattr(flags, method)()


def test_if_else_takes_one_branch():
    def distance(function, a, b, _):
        result = function.variable(0)
        with function.if_else(a < b) as (then, otherwise):
            with then:
                result.store(b - a)
            with otherwise:
                result.store(a - b)
        return result.load()

    assert (call(distance, 3, 10), call(distance, 9, 4)) == (7, 5)


def test_python_and_generated_code_agree_on_a_struct():
    class Record(Struct, new_lines=["total"]):
        first: IrValue
        second: IrValue
        total: IrValue

    def add(function, record, *_):
        fields = Record.load(record)
        Record.at(record).total.store(fields.first - fields.second)

    words = Record.pack(99, total=0, second=2, first=7)
    call(add, words)
    assert words.tolist() == [7, 2, 0, 0, 0, 0, 0, 0, 5, 99]


@pytest.mark.parametrize("kernel", [CallerKernel, WorkerKernel, BuiltinKernel])
@pytest.mark.parametrize(("cpu", "instruction"), [(AVX2, "\tpause"), (AARCH64, "\tyield")])
def test_spin_loops_pause(kernel, cpu, instruction):
    assert instruction in compiler.assembly(kernel(cpu), cpu)


@dataclass(frozen=True)
class Returns:
    number: int

    def render(self):
        return Function().finish(self.number)


def test_the_least_recently_used_kernel_is_dropped():
    for number in [*range(compiler.MAX_KERNELS), 0, compiler.MAX_KERNELS]:
        kernel_for(Returns(number))
    kept = [compiler.is_compiled(Returns(number), HOST.cpu) for number in range(3)]
    assert kept == [True, False, True]
