"""The parts of sharing that need no socket: packing, the transform's digest, and who waits for whom."""

import json
import random
from functools import partial

import numpy as np
import pytest

from readers.digests import bytes_digest
from readers.loading.feed import Ready
from readers.transforms import Normalize, PerSample, RandomCrop, Views
from tests.support import need

need("zmq")
from readers.sharing.cache import Cache  # noqa: E402
from readers.sharing.memory import Space, read_frames  # noqa: E402
from readers.sharing.messages import Label, Span, Want  # noqa: E402
from readers.sharing.packing import pack, unpack  # noqa: E402
from readers.sharing.signature import signature  # noqa: E402


def test_every_kind_of_value_comes_back_as_it_was():
    batch = {
        "strided": np.arange(24, dtype=">i2").reshape(2, 3, 4).transpose(2, 0, 1)[::-1],
        "ragged": [np.zeros((0, 4), np.float32), np.ones((1, 4), bool), np.array(3j)],
        "text \udcff": ["a\0", "\udcff", "", b"", b"\0\xff"],
        "plain": (None, True, 1 << 80, float("nan"), np.float64(1), np.uint8(2), {1: {"array": 0}}),
        "others": [np.array(["ab", "c"]), np.array(["2020"], "M8[s]"), np.array([["a", b"b"]], object)],
    }
    label, buffers = pack(Ready([batch], [4], 0, 0, 0))
    back = unpack(label, partial(read_frames, [memoryview(b"".join(buffers))]))
    assert repr(back) == repr(batch) and back["strided"].flags.writeable and type(back["plain"][4]) is np.float64


@pytest.mark.parametrize("form", [["O", [1]], ["u1", [1 << 50]], ["u1", [-2, -4]], ["nothing", [8]], ["u1"], 3])
def test_an_outline_cannot_ask_for_pointers_or_more_memory(form):
    outline = json.dumps([[], [form], ""]).encode()
    label = Label(len(outline) + 8, len(outline), bytes_digest(outline), 0, 0, 0)
    with pytest.raises(ValueError):
        unpack(label, partial(read_frames, [memoryview(outline + bytes(8))]))


def test_a_signature_follows_settings_and_code_but_not_identity():
    def defined(code):
        exec(code, scope := {})
        return scope["f"]

    def transforms():
        steps = [[], RandomCrop(4), RandomCrop(4, padding=1), Normalize(0, 1), Normalize(1e-12, 1)]
        steps += [Views(a=RandomCrop(size)) for size in (4, 5)]
        for n in (1, 2):
            steps += [
                PerSample(defined(f"f = lambda x: x + {n}")),
                defined(f"N = {n}\ndef g(): return N\ndef f(b): return [g() or f for _ in b]"),
                defined(f"f = (lambda n: lambda b: n)({n})"),
                defined(f"class F:\n  def __call__(self, b): return self.n\nf = F(); f.n = {n}; f.me = f"),
            ]
        return steps

    first, second = transforms(), transforms()
    assert list(map(signature, first)) == list(map(signature, second))
    assert len(set(map(signature, first))) == len(first)


def test_ranges_never_overlap_and_gaps_join():
    space, taken, rng = Space(100), {}, random.Random(0)
    for _ in range(1000):
        if (start := space.take(size := rng.randint(1, 30))) is not None:
            taken[start] = size
        else:
            space.give_back(start := rng.choice(list(taken)), taken.pop(start))
        places = [place for start, size in taken.items() for place in range(start, start + size)]
        assert len(set(places) & set(range(100))) == len(places) == space.used
    for start, size in taken.items():
        space.give_back(start, size)
    assert space.take(100) == 0


def simulate(paces, steps=300, starts=(0, 0), stops_at=None):
    """Clients that train for `paces` hundredths of a second a batch, on a server that keeps ten and needs no time.

    Returns the second at which each finished, and how many batches were made. The last may stop at step `stops_at`.
    """
    cache, made, count = Cache(10), [], 0
    done, free_at, finished = [0] * len(paces), list(starts), {}
    for tick in range(100_000):
        cache.advance(tick / 100)
        for number, pace in enumerate(paces):
            name, step = bytes([number]), done[number]
            if step == steps or (number == len(paces) - 1 and step == stops_at):
                finished.setdefault(number, tick / 100)
            elif tick >= free_at[number]:
                cache.hear(name, Want("", [(step, Span(0, step, step + 1, 0, 1))], [step]))
                while entry := cache.next_to_make():
                    made.append(entry)
                    count += 1
                while made and cache.place(made[0], 1, set(made)):
                    made.pop(0).label = True
                if cache.clients[name].wanted[step].label:
                    cache.hear(name, Want(""))
                    done[number], free_at[number] = step + 1, tick + pace
        assert cache.space.used <= 10
        if len(finished) == len(paces):
            return finished, count
    raise AssertionError("they never finished")


def test_runs_of_like_speed_share_every_batch():
    finished, made = simulate([10, 12], starts=(0, 50))
    assert made == 300 and finished[1] == pytest.approx(36.5, abs=0.2)


def test_a_stopped_client_costs_the_others_under_three_seconds():
    finished, made = simulate([10, 10], stops_at=50)
    assert made == 300 and 31 < finished[0] < 33


def test_a_far_slower_client_is_left_behind():
    finished, made = simulate([10, 40])
    assert made > 550 and finished[0] < 35


def test_a_late_client_holds_nobody_up():
    finished, _ = simulate([10, 20], starts=(0, 1000))
    assert finished[0] < 30
