"""The pool of Python threads."""

import threading

import pytest

from symtile.jit import parallel


def test_parallel_makes_each_call_once_and_nests():
    calls = []
    parallel(lambda i: parallel(lambda j: calls.append((i, j)), 5, 3), 7, 4)
    assert sorted(calls) == [(i, j) for i in range(7) for j in range(5)]


def test_parallel_uses_the_threads_it_is_given():
    meeting = threading.Barrier(3, timeout=20)
    parallel(lambda _: meeting.wait(), 3, 3)
    assert not meeting.broken


def test_parallel_raises_only_when_no_call_is_running():
    started, finished = threading.Event(), []

    def task(number):
        if number == 0:
            started.wait(20)
            raise KeyError("first")
        started.set()
        threading.Event().wait(0.05)
        finished.append(number)

    with pytest.raises(KeyError, match="first"):
        parallel(task, 2, 2)
    assert finished == [1]
