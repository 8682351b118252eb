"""A plain TorchLoader under the real accelerate and Hugging Face Trainer."""

import json
import os
import runpy

import pytest

import readers
from readers.transforms import Normalize, RandomCrop
from tests import s3_servers
from tests.support import ROOT, SAMPLES, converted, need, numbered, python_on_loopback

os.environ["HF_HUB_OFFLINE"] = "1"
torch, accelerate = need("torch"), need("accelerate")
from readers.torch import TorchLoader  # noqa: E402


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("accelerate") / "data"
    converted(numbered(11), path)
    return readers.open(path)


@pytest.fixture(autouse=True)
def forget_accelerators():
    yield
    accelerate.state.AcceleratorState._reset_state(True)
    accelerate.state.GradientState._reset_state()


def loader(data, batch_size=4, **options):
    return TorchLoader(data, batch_size, shuffle=True, transform=[RandomCrop(4), Normalize(0, 1)], **options)


def summaries(batches):
    return [[labels.tolist(), images.sum().item()] for images, labels in batches]


def prepared(data, **options):
    accelerator = accelerate.Accelerator(cpu=True, **options)
    return accelerator, accelerator.prepare(loader(data))


def test_save_state_and_skip_first_batches_from_every_step(data, tmp_path):
    accelerator, batches = prepared(data)
    whole = []
    for _ in range(3):
        for batch in batches:
            whole += summaries([batch])
            accelerator.save_state(tmp_path / str(len(whole)))
    assert type(batches) is TorchLoader and not isinstance(batches, torch.utils.data.DataLoader)
    for step in range(1, 9):
        accelerator, batches = prepared(data)
        accelerator.load_state(tmp_path / str(step))
        seen = []
        while batches.epoch < 3:
            seen += summaries(batches)
        assert seen == whole[step:]

        # As accelerate's own examples resume: by counting steps.
        accelerator.load_state(tmp_path / str(step))
        epoch, done = divmod(step, len(batches))
        generator = torch.get_rng_state()
        rest = accelerator.skip_first_batches(batches, done)
        seen = summaries(rest)
        assert len(rest) == len(seen) and torch.equal(generator, torch.get_rng_state())
        assert seen + [batch for _ in range(epoch + 1, 3) for batch in summaries(batches)] == whole[step:]


def test_skipped_batches_are_not_read(data):
    read, reference = [], loader(data)
    batches = TorchLoader(data, 4, transform=lambda batch: read.append(batch["label"].tolist()) or batch)
    assert len(list(accelerate.skip_first_batches(batches, 2))) == 1 and read == [[8, 9, 10]]
    batches = loader(data)
    assert not list(accelerate.skip_first_batches(batches, 3))
    list(reference)
    assert summaries(batches) == summaries(reference)


def test_gradients_are_applied_at_the_end_of_an_epoch(data):
    accelerator, batches = prepared(data, gradient_accumulation_steps=2)
    applied = []
    for _ in range(2):
        for _ in batches:
            with accelerator.accumulate():
                applied.append(accelerator.sync_gradients)
    assert applied == [False, True, True] * 2 and not accelerator.gradient_state.in_dataloader


def test_batches_go_to_the_accelerators_device(data, monkeypatch):
    monkeypatch.setattr(accelerate.Accelerator, "device", torch.device("meta"))
    assert next(iter(prepared(data)[1]))[0].is_meta
    assert next(iter(prepared(data, device_placement=False)[1]))[0].is_cpu


JOB = """
import json, os, sys, accelerate, readers
from readers.torch import TorchLoader
loader = TorchLoader(readers.open(sys.argv[1]), 2, shuffle=True)
child = os.fork()
rank = "0" if child else "1"
os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", MASTER_PORT=sys.argv[2])
accelerator = accelerate.Accelerator(cpu=True)
loader = accelerator.prepare(loader)
steps = [accelerator.gather_for_metrics(labels.tolist(), use_gather_object=True) for _, labels in loader]
accelerator.end_training()
if not child:
    os._exit(0)
os.wait()
print(json.dumps(steps))
"""


def test_two_processes_share_an_epoch_once(data):
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    printed = python_on_loopback("-c", JOB, data.path, s3_servers.free_port(), env=loopback, timeout=120)
    assert json.loads(printed.splitlines()[-1]) == [labels for labels, _ in summaries(loader(data))]


@pytest.mark.skipif(torch.__version__ < "2.6", reason="transformers loads no checkpoint with an older torch")
def test_the_hugging_face_trainer_resumes_from_every_step(data, tmp_path):
    transformers = need("transformers")

    class Model(torch.nn.Linear):
        def forward(self, pixel_values, labels):
            seen.extend(summaries([(pixel_values, labels)]))
            return {"loss": self.weight.sum()}

    def train(folder, checkpoint=None):
        options = {"num_train_epochs": 2, "save_steps": 1, "use_cpu": True, "report_to": [], "disable_tqdm": True}
        trainer = transformers.Trainer(Model(1, 1), transformers.TrainingArguments(str(folder), **options))
        trainer.get_train_dataloader = lambda: loader(data, as_dict={"image": "pixel_values", "label": "labels"})
        seen.clear()
        trainer.train(checkpoint)
        return seen

    seen, by_hand = [], loader(data)
    expected = summaries(by_hand) + summaries(by_hand)
    assert train(tmp_path) == expected
    for step in range(1, 6):
        assert train(tmp_path / "resumed", str(tmp_path / f"checkpoint-{step}")) == expected[step:]


def test_the_hugging_face_example_learns(dst, tmp_path, monkeypatch, capsys):
    need("transformers")
    converted(SAMPLES / "cifar-10-batches-py", dst)
    monkeypatch.setattr("sys.argv", ["train_hugging_face.py", str(dst), str(tmp_path / "run")])
    runpy.run_path(str(ROOT / "examples/train_hugging_face.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.25
