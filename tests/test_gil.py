"""How the loader's threads share the GIL with the training loop. The rates are in the benchmarks."""

import sys
import threading

import pytest

import readers
from readers import kernels
from readers.loading import prefetch
from tests.support import converted, numbered


@pytest.fixture
def interval():
    before = sys.getswitchinterval()
    sys.setswitchinterval(0.005)
    yield lambda: round(sys.getswitchinterval(), 4)
    sys.setswitchinterval(before)


def test_the_switch_interval_is_short_only_during_a_pass(dst, interval, monkeypatch):
    monkeypatch.setattr("readers.loading.gil._passes", set())
    converted(numbered(4), dst)
    loader = readers.Loader(readers.open(dst), 2)
    for _ in loader:
        list(loader)
        assert interval() == 0.0001
    assert interval() == 0.005
    assert {interval() for _ in readers.Loader(readers.open(dst), 2, transform=dict)} == {0.005}
    sys.setswitchinterval(0.001)
    assert {interval() for _ in loader} == {0.001} == {interval()}


def test_a_lone_thread_wakes_the_loop_at_its_next_long_call(monkeypatch):
    monkeypatch.setattr(prefetch, "_POLL_SECONDS", 30)
    taken, events = threading.Event(), []

    def work(number):
        taken.wait(0.05)
        events.append(f"long call {number}")
        kernels.this_thread.before_long_call()
        assert number == 0 or taken.wait(10)
        return number

    for number in prefetch.prefetch(work, range(2), 1):
        events.append(f"took {number}")
        taken.set()
    assert events == ["long call 0", "long call 1", "took 0", "took 1"]


def test_a_read_that_hangs_does_not_hold_back_the_batch_before_it():
    taken = threading.Event()

    def work(number):
        assert number == 0 or taken.wait(10)
        kernels.this_thread.before_long_call()
        return number

    assert [taken.set() or number for number in prefetch.prefetch(work, range(2), 1)] == [0, 1]
