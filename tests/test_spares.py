"""A large batch's memory is used again, but never while anything can still see it."""

import weakref

import numpy as np
import pytest

import readers
from readers import spares
from readers.transforms import Normalize, RandomFlip
from tests.support import converted, need, numbered


@pytest.fixture(autouse=True)
def every_batch_is_large(monkeypatch):
    monkeypatch.setattr(spares, "_SMALLEST_BYTES", 1)
    monkeypatch.setattr(spares, "_keepers", set())  # another test's trainer may still hold a pass
    spares._spare.clear()


@pytest.mark.parametrize("holder", ["view", "memoryview", "tensor"])
def test_a_block_is_used_again_only_after_its_last_view_has_gone(holder):
    hold = need("torch").from_numpy if holder == "tensor" else {"view": np.asarray, "memoryview": memoryview}[holder]
    with spares.kept():
        array = spares.empty((4, 100), np.float32)
        address, held = array.ctypes.data, hold(array.T[3:].T[1])
        del array
        other = spares.empty((4, 100), np.float32)
        assert other.ctypes.data != address
        del held
        assert spares.empty((5, 100), np.float32).ctypes.data != address
        assert spares.empty((100, 16), np.uint8).ctypes.data == address


def test_nothing_is_kept_after_a_pass():
    with spares.kept():
        early, late = spares.empty((9,), np.uint8), spares.empty((9,), np.uint8)
        blocks = [weakref.ref(array.base.base.obj) for array in (early, late)]
        del early
        assert blocks[0]() is not None
    del late
    assert all(block() is None for block in blocks)


def test_batches_that_are_kept_do_not_change(compiled, dst):
    converted(numbered(40), dst)
    loader = readers.Loader(readers.open(dst), 2, transform=[RandomFlip(0), Normalize(0, 1), dict], threads=2)
    kept = [batch["image"][1] for step, batch in enumerate(loader) if step % 3 == 0]
    assert np.allclose(kept, readers.open(dst).read(range(1, 40, 6))["image"] / 255)
