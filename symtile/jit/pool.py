"""Worker threads, shared by everything in the process."""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue


class _NumberedCalls:
    """Numbered calls that any thread may claim. It keeps alive whatever the calls use."""

    def __init__(self, task: Callable[[int], object], count: int) -> None:
        self.task = task
        self.unclaimed = list(reversed(range(count)))
        self.errors: list[BaseException] = []

    def work(self) -> None:
        while True:
            try:
                number = self.unclaimed.pop()
            except IndexError:
                return
            try:
                self.task(number)
            except BaseException as error:
                self.errors.append(error)
                self.unclaimed.clear()


class _WorkRequest:
    """Asks one worker to help. The caller withdraws it if no worker came in time."""

    def __init__(self, calls: _NumberedCalls) -> None:
        self.calls: _NumberedCalls | None = calls
        self.busy = threading.Lock()

    def accept(self) -> None:
        with self.busy:
            if calls := self.calls:
                calls.work()
                del calls  # What the calls use must be freed before the caller returns.

    def withdraw(self) -> None:
        self.calls = None
        with self.busy:  # Waits for a worker that has begun.
            pass


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.requests: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self.size = 0
        self.growing = threading.Lock()

    def grow(self, size: int) -> None:
        with self.growing:
            while self.size < size:
                try:
                    threading.Thread(target=self.serve, name="symtile", daemon=True).start()
                except RuntimeError:  # Out of threads, or shutting down: the caller does the work.
                    return
                self.size += 1

    def serve(self) -> None:
        while True:
            self.requests.get()()


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.reset)


def submit(call: Callable[[], object], count: int, size: int) -> None:
    """Asks `count` of at least `size` workers to make `call` when they can, and does not wait."""
    if _pool.size < size:
        _pool.grow(size)
    for _ in range(min(count, _pool.size - _pool.requests.qsize())):
        _pool.requests.put(call)


def parallel(task: Callable[[int], object], count: int, threads: int) -> None:
    """Calls `task(0)` to `task(count - 1)` on at most `threads` threads, the caller's among them.

    It returns, or raises the first error, once no call is running. The caller never waits for a
    worker that has not begun, so calls may nest and may come from many threads at once.
    """
    calls = _NumberedCalls(task, count)
    workers = min(threads, count) - 1
    if _pool.size < workers:
        _pool.grow(workers)
    requests = [_WorkRequest(calls) for _ in range(min(workers, _pool.size))]
    try:
        for request in requests:
            _pool.requests.put(request.accept)
        calls.work()
    finally:
        calls.unclaimed.clear()
        for request in requests:
            request.withdraw()
    if calls.errors:
        raise calls.errors[0]
