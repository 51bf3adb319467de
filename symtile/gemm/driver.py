"""Makes all the calls of a short contraction in native code.

Python's threads take some 60 microseconds to share out work, and a few more for each block.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symtile.gemm.block import GemmBlock
from symtile.gemm.kernel import BlockArguments
from symtile.jit import (
    Function,
    IrValue,
    NativeJob,
    Struct,
    address,
    claimed_items,
    kernel_for,
    run_alone,
    thread_number,
)


class BlockCall(NamedTuple):
    """One call of the kernel, on a block that starts so many bytes into each array."""

    block: GemmBlock
    starts: tuple[int, int, int]
    accumulates: bool
    """Whether the result holds earlier terms."""
    scatters: bool
    """Whether it ends a sum in a buffer, which then goes to the result."""
    buffered: tuple[bool, ...]
    """Whether the kernel finds each array in a buffer."""
    upcoming: int = 0
    """Where the next block of the prefetched operand starts."""


class _Call(Struct):
    """A `BlockCall`. For each array, a `_Place` follows it."""

    kernel: IrValue
    parameters: IrValue
    accumulates: IrValue
    scatters: IrValue
    upcoming: IrValue


class _Place(Struct):
    start: IrValue
    transfer: IrValue
    """The job that moves the block to or from its buffer, or 0 if it is used where it lies."""
    finish: IrValue
    """A second job that completes an operand's buffer, or 0."""


class _Parameters(Struct):
    """Where a thread's three buffers and its panel start, and where they end, follow it."""

    task_count: IrValue
    tasks: IrValue
    """A table of the address of each task's first call, and of the end of the last task."""
    prefetched: IrValue


_CALL_BYTES = _Call.nbytes + 3 * _Place.nbytes


def native_driver(
    tasks: Sequence[Sequence[BlockCall]],
    layout: Sequence[int],
    prefetched: int,
    threads: int,
    is_brief: bool,
) -> NativeJob:
    """A job whose source is a table of the three arrays, and whose target holds the buffers."""
    words, scratch_bytes = [], 0
    for call in (call for task in tasks for call in task):
        block = call.block
        words.append(
            _Call.pack(
                kernel=block.kernel.address,
                parameters=block.parameters,
                accumulates=call.accumulates,
                scatters=call.scatters,
                upcoming=call.upcoming,
            )
        )
        for access, start, buffered in zip(block.accesses, call.starts, call.buffered, strict=True):
            jobs = access.jobs if buffered else ()
            transfer, finish, *_ = *[job.address for job in jobs], 0, 0
            words.append(_Place.pack(start=start, transfer=transfer, finish=finish))
            scratch_bytes = max([scratch_bytes, *[job.scratch_bytes for job in jobs]])
    calls = np.concatenate(words)
    ends = address(calls) + _CALL_BYTES * np.cumsum([0, *map(len, tasks)])
    parameters = _Parameters.pack(
        *layout, task_count=len(tasks), tasks=address(ends), prefetched=prefetched
    )
    kernel = kernel_for(_DriverKernel())
    return NativeJob(kernel, parameters, threads, scratch_bytes, is_brief, tables=(calls, ends))


@dataclass(frozen=True)
class _DriverKernel:
    def render(self) -> str:
        function = Function("parameters", "arrays", "buffers", "slot", "scratch")
        table, arrays, buffers, slot, scratch = function.arguments
        p, layout = _Parameters.load(table), table + _Parameters.nbytes
        buffers += thread_number(slot) * layout.item(4)
        arguments = function.stack(BlockArguments.nbytes)
        fields = BlockArguments.at(arguments)
        fields.panel.store(buffers + layout.item(3))
        # What an operand's buffer holds already is not packed again.
        held = [(function.variable(0), function.variable(0)) for _ in range(2)]
        with (
            claimed_items(slot, 1, p.task_count) as task,
            function.loop(p.tasks.item(task), p.tasks.item(task + 1), _CALL_BYTES) as entry,
        ):
            call = _Call.load(entry)
            for n, field in enumerate((fields.left, fields.right, fields.out)):
                place = _Place.load(entry + _Call.nbytes + n * _Place.nbytes)
                in_array, in_buffer = arrays.item(n) + place.start, buffers + layout.item(n)
                field.store(place.transfer.choose(in_buffer, in_array))
                if n < 2:
                    start, job = held[n]
                    is_held = start.load().equals(place.start) & job.load().equals(place.transfer)
                    with function.when((place.transfer > 0) & (is_held ^ 1)):
                        run_alone(place.transfer, in_array, in_buffer, scratch)
                        with function.when(place.finish):
                            run_alone(place.finish, in_array, in_buffer, scratch)
                        start.store(place.start)
                        job.store(place.transfer)
            fields.upcoming.store(arrays.item(p.prefetched) + call.upcoming)
            fields.accumulate.store(call.accumulates)
            call.kernel.call(call.parameters, arguments)
            with function.when(call.scatters):
                run_alone(place.transfer, in_buffer, in_array, scratch)
        return function.finish()
