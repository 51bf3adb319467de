"""A Python builtin that runs jobs on two arrays, with no Python or ctypes in between."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from symtile.dtypes import Array
from symtile.jit import cpython
from symtile.jit.builder import Function, Int, Struct
from symtile.jit.compiler import kernel_for
from symtile.jit.machine import Cpu, host_cpu
from symtile.jit.threads import Mailbox, NativeJob, emit_job


class _BoundJobs(Struct):
    """The builtin's `self`. The addresses of the jobs follow it."""

    overlap_low: Int
    overlap_high: Int
    workers: Int
    """The most that any of the jobs needs, as with `scratch_bytes`."""
    scratch_bytes: Int
    job_count: Int


def bind_jobs(
    jobs: Sequence[NativeJob], overlap: tuple[int, int]
) -> Callable[[Array, Array, Array], bool] | None:
    """`run(source, target, caller.mailbox)`, or None if this interpreter cannot have it.

    It does nothing and returns False if the target's distance from the source is strictly between
    the two of `overlap`, if too few workers are awake, or if scratch memory is short.
    `NativeJob.run` wakes workers and allocates scratch memory.
    """
    if not cpython.MAKES_BUILTINS:
        return None
    words = _BoundJobs.pack(
        *(job.address for job in jobs),
        overlap_low=overlap[0],
        overlap_high=overlap[1],
        workers=max((job.workers for job in jobs), default=0),
        scratch_bytes=max((job.scratch_bytes for job in jobs), default=0),
        job_count=len(jobs),
    )
    kernel = kernel_for(BuiltinKernel(host_cpu()))
    return cpython.new_builtin(kernel.address, words, keep_alive=(kernel, jobs))


@dataclass(frozen=True)
class BuiltinKernel:
    """The code of every builtin that `bind_jobs` makes."""

    cpu: Cpu

    def render(self) -> str:
        function = Function("self", "arguments", "count")
        owner, arguments, _ = function.arguments
        words = cpython.array_data(owner)
        source, target, mail = (cpython.array_data(arguments.item(n)) for n in range(3))
        bound, mailbox, distance = _BoundJobs.at(words), Mailbox.at(mail), target - source
        can_run = (
            ((distance <= bound.overlap_low.load()) | (distance >= bound.overlap_high.load()))
            & (mailbox.awake.load() >= bound.workers.load())
            & (mailbox.scratch_bytes.load() >= bound.scratch_bytes.load())
        )
        with (
            function.when(can_run),
            cpython.without_gil(function),
            function.loop(0, bound.job_count.load()) as number,
        ):
            job = words.item(number + _BoundJobs.nbytes // 8)
            emit_job(self.cpu, mailbox, job, source, target)
        return function.finish(cpython.python_bool(can_run))
