"""Runs a kernel on several threads, within one native call.

The calling thread posts a job in its mailbox, and opens a slot for each worker that it wants.
Workers that are awake poll the mailbox, take a slot each and run the same kernel. The kernel
divides its work among the slots with `claimed_items`, so the job ends even if no worker comes.

Python cannot interrupt the call, and it returns only when every thread has left the kernel. So
whatever the caller holds stays alive for as long as any thread uses it, even after Ctrl-C.
"""

import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from symtile.caches import bounded_cache
from symtile.dtypes import Array
from symtile.integers import round_up
from symtile.jit import cpython, pool
from symtile.jit.builder import Function, IntLike, IrValue, Struct
from symtile.jit.compiler import CompiledKernel, KernelSpec, kernel_for
from symtile.jit.cpython import address
from symtile.jit.machine import Cpu, host_cpu
from symtile.jit.memory import LINE, aligned_bytes

_SLOT_BYTES = 2 * LINE
"""What a slot takes at the start of a thread's scratch memory. Lines are fetched in pairs."""
_BURST_SECONDS = 3e-4
"""Calls that come this soon after another are likely to be followed by more."""
_IDLE_ROUNDS = 64
"""How many rounds of polls a worker waits for a job before it sleeps: about 0.1 ms."""
_EAGER_ROUNDS = 32
"""How many rounds a caller waits for its workers before it yields, which can cost a time slice."""


class _Mailbox(Struct, new_lines=("open_slots", "finished")):
    """What a calling thread shares with its workers. The fields that are polled start lines."""

    sched_yield: IrValue
    awake: IrValue
    """How many workers are polling."""
    scratch: IrValue
    scratch_bytes: IrValue
    open_slots: IrValue
    job: IrValue
    source: IrValue
    target: IrValue
    finished: IrValue
    faults: IrValue


class _JobFields(Struct):
    kernel: IrValue
    parameters: IrValue
    workers: IrValue
    spacing: IrValue
    """The scratch bytes of each thread."""
    constant: IrValue
    """If not 0, the address that stands for the source."""


class _BoundJobs(Struct):
    """The `self` of a builtin that `bind_jobs` makes. The addresses of the jobs follow it."""

    overlap_low: IrValue
    overlap_high: IrValue
    workers: IrValue
    """The most that any of the jobs needs, as with `scratch_bytes`."""
    scratch_bytes: IrValue
    job_count: IrValue


class _WorkerSlot(Struct):
    """One thread's share of a job. The caller has slot 0."""

    claimed: IrValue
    """How many of this slot's items have been taken."""
    number: IrValue
    count: IrValue
    spacing: IrValue


_AWAKE, _SCRATCH_BYTES = _Mailbox.indices["awake"], _Mailbox.indices["scratch_bytes"]


class NativeJob:
    """A kernel with its parameters, ready to be run many times and by many callers at once.

    The kernel takes five addresses: `parameters, source, target, slot, scratch`.
    """

    def __init__(
        self,
        kernel: CompiledKernel,
        parameters: Array,
        threads: int,
        scratch_bytes: int,
        is_brief: bool,
        constant: Array | None = None,
        tables: Sequence[object] = (),
    ) -> None:
        """`is_brief` means that the job would be over before a sleeping thread could join it.

        A `constant` is read in place of the source. `tables` are what the parameters point to.
        """
        self._held, self._is_brief = (kernel, parameters, constant, tables), is_brief
        self._start = _host_kernel(CallerKernel)
        spacing = round_up(scratch_bytes, LINE) + _SLOT_BYTES
        self.workers, self.scratch_bytes = threads - 1, threads * spacing
        self._fields = _JobFields.pack(
            kernel=kernel.address,
            parameters=address(parameters),
            workers=self.workers,
            spacing=spacing,
            constant=0 if constant is None else address(constant),
        )
        self.address = address(self._fields)

    def run(self, source: int, target: int) -> int:
        """The kernel's result for two addresses: 0 unless it met a fault."""
        mailbox = caller.with_scratch(self.scratch_bytes)
        if not self.workers:
            return self._start.call(address(mailbox), self.address, source, target, None)
        asleep = self.workers - mailbox.item(_AWAKE)
        if asleep > 0 and not (self._is_brief and time.perf_counter() > caller.burst_ends):
            poll = functools.partial(_poll, _host_kernel(WorkerKernel), mailbox)
            pool.submit(poll, asleep, self.workers)
        result = self._start.call(address(mailbox), self.address, source, target, None)
        caller.burst_ends = time.perf_counter() + _BURST_SECONDS
        return result


def bind_jobs(
    jobs: Sequence[NativeJob], overlap: tuple[int, int]
) -> Callable[[Array, Array, Array], bool] | None:
    """A builtin `run(source, target, caller.mailbox)`, or None if this Python cannot make one.

    It runs the jobs with no Python or ctypes in between. It does nothing and returns False if the
    target's distance from the source is strictly between the two of `overlap`, or if workers must
    be woken or scratch memory allocated, which `NativeJob.run` does.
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


class _CallerState(threading.local):
    """The mailbox and the scratch memory of each thread that runs jobs."""

    def __init__(self) -> None:
        self.burst_ends = 0.0
        self.reset()

    def reset(self) -> None:
        """Starts a mailbox that no worker polls."""
        self.mailbox: Array = aligned_bytes(round_up(_Mailbox.nbytes, LINE)).view(np.int64)
        self.mailbox.fill(0)
        self.mailbox[_Mailbox.indices["sched_yield"]] = _SCHED_YIELD

    def with_scratch(self, size: int) -> Array:
        """The mailbox, once it has `size` bytes of scratch memory."""
        if self.mailbox.item(_SCRATCH_BYTES) < size:
            self.mailbox[_SCRATCH_BYTES] = 0  # If Ctrl-C comes next, the old address is not used.
            self._scratch = aligned_bytes(size)
            self.mailbox[_Mailbox.indices["scratch"]] = address(self._scratch)
            self.mailbox[_SCRATCH_BYTES] = size
        return self.mailbox


_SCHED_YIELD = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value
caller = _CallerState()
os.register_at_fork(after_in_child=caller.reset)


@bounded_cache(2)
def _host_kernel(kind: Callable[[Cpu], KernelSpec]) -> CompiledKernel:
    """Quicker than `kernel_for`, and never waits for another thread's compilation."""
    return kernel_for(kind(host_cpu()))


def _poll(worker: CompiledKernel, mailbox: Array) -> None:
    worker.call(address(mailbox), None, None, None, None)


@dataclass(frozen=True)
class CallerKernel:
    """Runs a job, and returns once no worker is in it. The result is not 0 if a kernel's was."""

    cpu: Cpu

    def render(self) -> str:
        function = Function("mailbox", "job", "source", "target")
        mailbox, job, source, target = function.arguments
        return function.finish(_emit_job(self.cpu, _Mailbox.at(mailbox), job, source, target))


@dataclass(frozen=True)
class WorkerKernel:
    """Takes part in the jobs of a mailbox, until none has come for a while."""

    cpu: Cpu

    def render(self) -> str:
        function, polls_a_round = Function("mailbox"), _polls_a_round(self.cpu)
        mailbox = _Mailbox.at(function.arguments[0])
        polls_left = function.variable(_IDLE_ROUNDS * polls_a_round)
        mailbox.awake.atomic_update("add", 1)
        with (
            function.repeat(lambda: polls_left.load() > 0),
            function.if_else(mailbox.open_slots.atomic_load() > 0) as (has_job, is_idle),
        ):
            with has_job:
                # The count goes below zero when several workers reach for the last slot.
                slot = mailbox.open_slots.atomic_update("sub", 1)
                with function.when(slot > 0):
                    _run_in_slot(mailbox, slot)
                polls_left.store(_IDLE_ROUNDS * polls_a_round)
            with is_idle:
                function.pause(self.cpu)
                polls_left.store(polls_left.load() - 1)
                with function.when((polls_left.load() % polls_a_round).equals(0)):
                    mailbox.sched_yield.load().call()
        mailbox.awake.atomic_update("sub", 1)
        return function.finish()


@dataclass(frozen=True)
class BuiltinKernel:
    """The code of every builtin that `bind_jobs` makes."""

    cpu: Cpu

    def render(self) -> str:
        function = Function("self", "arguments", "count")
        owner, arguments, _ = function.arguments
        words = cpython.array_data(owner)
        source, target, mail = (cpython.array_data(arguments.item(n)) for n in range(3))
        bound, mailbox, distance = _BoundJobs.at(words), _Mailbox.at(mail), target - source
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
            _emit_job(self.cpu, mailbox, job, source, target)
        return function.finish(cpython.python_bool(can_run))


def _polls_a_round(cpu: Cpu) -> int:
    """The polls that take about as long as one `sched_yield`. Only x86 has a slow `pause`."""
    return 32 if cpu.is_x86 else 1024


def _emit_job(
    cpu: Cpu, mailbox: _Mailbox, job: IrValue, source: IrValue, target: IrValue
) -> IrValue:
    """Generates the calling thread's part in the job at an address, and gives its result."""
    function, fields, scratch = job.function, _JobFields.at(job), mailbox.scratch.load()
    constant, workers = fields.constant.load(), fields.workers.load()
    source, zero = constant.choose(constant, source), function.constant(0)
    with function.if_else(workers) as (shared, alone):
        with shared:
            _post(mailbox, job, source, target)
            _run_in_slot(mailbox, zero)
            left_open = mailbox.open_slots.atomic_update("xchg", 0).at_least(0)
            _wait(cpu, mailbox, joined=workers - left_open)
        with alone:
            mailbox.faults.store(run_alone(job, source, target, scratch))
    return mailbox.faults.load()


def run_alone(job: IrValue, source: IrValue, target: IrValue, scratch: IrValue) -> IrValue:
    """In a kernel, runs all of the job at an address on this thread, and gives its result."""
    fields, no_slot = _JobFields.at(job), job.function.constant(0)
    return fields.kernel.load().call(fields.parameters.load(), source, target, no_slot, scratch)


def thread_number(slot: IrValue) -> IrValue:
    """In a kernel, which of the job's threads has `slot`."""
    number = slot.function.variable(0)
    with slot.function.when(slot):
        number.store(_WorkerSlot.at(slot).number.load())
    return number.load()


def _post(mailbox: _Mailbox, job: IrValue, source: IrValue, target: IrValue) -> None:
    fields = _JobFields.at(job)
    workers, spacing = fields.workers.load(), fields.spacing.load()
    with job.function.loop(0, workers + 1) as number:
        _start_slot(mailbox.scratch.load() + number * spacing, number, workers + 1, spacing)
    mailbox.finished.store(0)
    mailbox.faults.store(0)
    mailbox.job.store(job)
    mailbox.source.store(source)
    mailbox.target.store(target)
    mailbox.open_slots.atomic_update("xchg", workers)


def _start_slot(place: IrValue, number: IntLike, count: IntLike, spacing: IntLike) -> None:
    slot = _WorkerSlot.at(place)
    slot.claimed.store(0)
    slot.number.store(number)
    slot.count.store(count)
    slot.spacing.store(spacing)


def _run_in_slot(mailbox: _Mailbox, number: IrValue) -> None:
    job = _JobFields.at(mailbox.job.load())
    slot = mailbox.scratch.load() + number * job.spacing.load()
    fault = job.kernel.load().call(
        job.parameters.load(),
        mailbox.source.load(),
        mailbox.target.load(),
        slot,
        slot + _SLOT_BYTES,
    )
    mailbox.faults.atomic_update("or", fault)
    mailbox.finished.atomic_update("add", 1)


def _wait(cpu: Cpu, mailbox: _Mailbox, joined: IrValue) -> None:
    """Waits until the caller, and the workers that `joined` it, have all finished."""
    function = joined.function
    polls = function.variable(0)
    with function.repeat(lambda: mailbox.finished.atomic_load() <= joined):
        function.pause(cpu)
        polls.store(polls.load() + 1)
        with function.when(polls.load() > _EAGER_ROUNDS * _polls_a_round(cpu)):
            mailbox.sched_yield.load().call()


@contextmanager
def claimed_items(slot: IrValue, size: IntLike, total: IntLike) -> Iterator[IrValue]:
    """In a kernel, a loop over the items up to `total` that this thread claims, `size` at a time.

    `slot` is the kernel's argument, which is 0 if the thread is alone. Each slot owns an equal
    range of the items, which keeps a thread's data together, and in its cache if the job comes
    again. A thread that finishes its range steals from the ranges of the others.
    """
    function, alone = slot.function, slot.equals(0)
    only_slot = function.stack(_WorkerSlot.nbytes)
    _start_slot(only_slot, number=0, count=1, spacing=0)
    slot, size = alone.choose(only_slot, slot), alone.choose(total, size)
    own = _WorkerSlot.at(slot)
    number, count, first = own.number.load(), own.count.load(), function.variable(0)
    with function.loop(number, number + count) as turn:
        owner = (turn < count).choose(turn, turn - count)
        other = _WorkerSlot.at(slot + (owner - number) * own.spacing.load())
        start, stop = owner * total // count, (owner + 1) * total // count

        def claim() -> IrValue:
            claimed = start + other.claimed.atomic_update("add", size)
            first.store(claimed)
            return claimed < stop

        with (
            function.repeat(claim),
            function.loop(first.load(), (first.load() + size).at_most(stop)) as item,
        ):
            yield item
