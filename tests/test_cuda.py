"""The way to a CUDA device, against a stand-in whose copies are put off for as long as CUDA would be allowed to."""

import contextlib
import inspect
import threading
import time

import numpy as np
import pytest

import readers
from readers.transforms import Normalize, RandomCrop, RandomFlip
from tests.support import assert_same, converted, need, numbered, pixels

torch = need("torch")
from readers.loading.cuda import Ring  # noqa: E402
from readers.torch import TorchLoader  # noqa: E402

DEVICE = torch.device("cuda", 1)
NORMALIZE = Normalize((0.49, 0.48, 0.45), (0.25, 0.24, 0.26))
VIEWS = {"__get__", "__getitem__", "permute"}


class Stream:
    def __init__(self):
        self.copies, self.done, self.awaited = [], 0, []
        self._lock = threading.Lock()

    def run(self, count):
        with self._lock:
            for target, source in self.copies[self.done : count]:
                target[...] = source
            self.done = max(self.done, count)

    def record_event(self):
        return Event(self)

    def wait_event(self, event):
        self.awaited.append(event)


class Event:
    def __init__(self, stream):
        self._stream, self._count = stream, len(stream.copies)

    def query(self):
        return self._stream.done >= self._count

    def synchronize(self):
        self._stream.run(self._count)


class Gpu:
    """A copy reads its source only when the host waits for it, or when a stream that waited for it computes."""

    def __init__(self, patch):
        self.compute, self.side = Stream(), Stream()
        self.current, self.local = self.compute, threading.local()
        self.pinned, self.unrecorded = [], set()
        self._empty, self._to = torch.empty, torch.Tensor.to
        gpu = self

        class OnDevice(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, arguments=(), keywords=None):
                while function.__name__ not in VIEWS and gpu.current.awaited:
                    gpu.current.awaited.pop().synchronize()
                return super().__torch_function__(function, types, arguments, keywords)

            def record_stream(self, stream):
                assert stream is gpu.compute
                gpu.unrecorded.remove(id(self))

        self.tensor = OnDevice
        streams = {"Stream": lambda _: self.side, "current_stream": lambda _: self.current, "stream": self.stream}
        for name, function in (streams | {"device": self.device, "current_device": lambda: DEVICE.index}).items():
            inspect.signature(getattr(torch.cuda, name)).bind(*inspect.signature(function).parameters)
            patch(torch.cuda, name, function)
        patch(torch, "empty", self.empty)
        patch(torch.Tensor, "to", lambda tensor, *arguments, **keywords: self.to(tensor, *arguments, **keywords))
        patch(torch.Tensor, "pin_memory", lambda tensor: self.empty(tensor.shape, tensor.dtype).copy_(tensor))

    @contextlib.contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before

    @contextlib.contextmanager
    def device(self, device):
        self.local.device = device
        yield
        del self.local.device

    def empty(self, size, dtype, device="cpu", pin_memory=True):
        assert self.local.device == DEVICE and pin_memory
        self.pinned.append(buffer := self._empty(size, dtype=dtype, device=device))
        return buffer

    def to(self, source, device, non_blocking=False):
        assert device == DEVICE
        target = source.clone()
        if non_blocking:
            assert source.untyped_storage().data_ptr() in [buffer.data_ptr() for buffer in self.pinned]
            self.current.copies.append((target.zero_().numpy(), source.numpy()))
            if self.current is self.compute:
                self.compute.wait_event(self.compute.record_event())
        target = target.as_subclass(self.tensor)
        if self.current is self.side:
            self.unrecorded.add(id(target))
        return target


@pytest.fixture
def gpu(monkeypatch):
    return Gpu(monkeypatch.setattr)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "data"
    converted(numbered(61), path)
    return readers.open(path)


def assert_as_on_the_host(gpu, dataset, batch_size, **options):
    """All batches are kept, and none is looked at until the last has come."""
    batches = list(TorchLoader(dataset, batch_size, device="cuda", **options))
    options.pop("processes", None)
    for batch, expected in zip(batches, TorchLoader(dataset, batch_size, **options), strict=True):
        for column, wanted in zip(batch, expected, strict=True):
            pairs = zip(column, wanted, strict=True) if isinstance(wanted, list) else [(column, wanted)]
            for value, same in pairs:
                if isinstance(same, str):
                    assert value == same
                    continue
                assert isinstance(value, gpu.tensor)
                assert not same.numel() or value.squeeze().stride() == same.squeeze().stride()
                assert_same(value.numpy(), same.numpy())
    assert not gpu.unrecorded


def test_the_stand_in_offers_only_what_torch_has():
    for ours, theirs in ((Stream, torch.cuda.Stream), (Event, torch.cuda.Event)):
        for name in {name for name in vars(ours) if not name.startswith("_")} - {"run"}:
            inspect.signature(getattr(theirs, name)).bind(*inspect.signature(getattr(ours, name)).parameters)


@pytest.mark.parametrize("threads", [0, 3])
def test_a_few_buffers_serve_all_batches_and_none_is_reused_too_soon(gpu, data, threads):
    assert_as_on_the_host(gpu, data, 2, transform=dict, threads=threads, channels_last=True)
    assert 1 < len(gpu.pinned) <= 9 and not gpu.compute.copies


@pytest.mark.parametrize("options", [{}, {"channels_last": True}, {"processes": 1}])
def test_bytes_go_across_and_are_normalised_there(gpu, data, options):
    steps = [RandomCrop(8, 2), RandomFlip(), NORMALIZE]
    assert_as_on_the_host(gpu, data, 4, shuffle=True, transform=steps, **options)
    assert {source.dtype.name for _, source in gpu.side.copies} == {"uint8", "int64"} and len(steps) == 3


@pytest.mark.parametrize(
    ("sample", "steps"),
    [
        (lambda n: {"image": pixels(n, channels=())}, [Normalize(0.3, 0.7)]),
        (lambda n: {"image": pixels(n)}, [Normalize(0.3, (0.7, 0.1, 3))]),
        (lambda n: {"image": pixels(n, 4 + n)}, [NORMALIZE]),
        (lambda n: {"image": pixels(n), "mask": pixels(n, channels=()) % 2}, [NORMALIZE]),
        (lambda n: {"image": pixels(n), "b": pixels(n, 2)[None]}, [Normalize((1, 2, 3), 7, fields=["b"])]),
        (lambda n: {"image": pixels(n)}, [NORMALIZE, RandomCrop(8, 2), NORMALIZE]),
        (lambda n: {"image": pixels(n)}, [lambda batch: batch | {"image": batch["image"][:, ::-1]}, NORMALIZE]),
        (lambda n: {"a": np.arange(n, dtype=np.int16), "b": n > 1, "c": f"text {n}"}, []),
        (lambda n: {"a": n / 3}, [lambda batch: {"a": torch.from_numpy(batch["a"])}]),
    ],
)
def test_other_kinds_of_batch(gpu, dst, sample, steps):
    converted([sample(n) for n in range(5)], dst)
    assert_as_on_the_host(gpu, readers.open(dst), 2, transform=steps, fields=list(sample(0)))


def test_a_wrong_normalize_is_the_same_error(gpu, data):
    with pytest.raises(readers.DatasetError, match=r"2 means.*3 channels"):
        list(TorchLoader(data, 4, device="cuda", transform=Normalize((0, 1), 1)))


def test_only_the_next_batch_is_sent_ahead_and_a_pass_may_be_left(gpu, data):
    loader = TorchLoader(data, 2, fields=["label"], transform=dict, device=DEVICE, threads=4)
    ahead, kept = [], []
    for taken, (labels,) in zip(range(1, 9), loader, strict=False):
        time.sleep(0.01)
        ahead.append(len(gpu.side.copies) - taken)
        kept.append(labels)
    assert max(ahead) == 1
    kept += [labels for (labels,) in loader]
    assert torch.cat(kept).tolist() == [*range(16), *range(61)]


def test_a_buffer_that_is_too_small_is_replaced(gpu):
    ring = Ring(DEVICE)
    for size in (10, 5000, 10, 4000):
        assert ring.receive(ring.stage([np.arange(size)]))[0].tolist() == list(range(size))
    assert len(gpu.pinned) == 2
