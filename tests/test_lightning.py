"""A plain TorchLoader under the real Lightning. What it must yield is what a hand-written loop gets."""

import json
import logging
import os
import runpy

import pytest

import readers
from readers.transforms import RandomCrop
from tests.support import ROOT, SAMPLES, converted, need, numbered, python_on_loopback

torch, lightning = need("torch"), need("lightning")
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint  # noqa: E402

from readers.torch import TorchLoader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "error::RuntimeWarning:readers")
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
EVERY_STEP = {"every_n_train_steps": 1}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    path = tmp_path_factory.mktemp("lightning") / "data"
    converted(numbered(11), path)
    return readers.open(path)


def loader(data, batch_size=4, **options):
    return TorchLoader(data, batch_size, shuffle=True, transform=RandomCrop(4), **options)


def summary(batch):
    if isinstance(batch, dict):
        return [summary(part) for part in batch.values()]
    return [batch[1].tolist(), batch[0].sum().item()]


def by_hand(batches, epochs=3):
    return [summary(batch) for _ in range(epochs) for batch in batches]


class Model(lightning.LightningModule):
    def __init__(self, make_loader, estimates=False):
        super().__init__()
        self.weight, self.seen, self.validated = torch.nn.Parameter(torch.ones(1)), [], []
        self.make_loader, self.estimates = make_loader, estimates

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch, _):
        self.seen.append(summary(batch))
        return self.weight.sum()

    def validation_step(self, batch, _):
        self.validated += batch[1].tolist()

    def predict_step(self, batch, _):
        return batch[1].tolist()

    def configure_optimizers(self):
        self.estimated = self.trainer.estimated_stepping_batches if self.estimates else None
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(make_loader, resume=None, keep=(), estimates=False, val=None, **options):
    model = Model(make_loader, estimates)
    trainer = lightning.Trainer(
        **{"max_epochs": 3} | QUIET | options, callbacks=list(keep), enable_checkpointing=bool(keep)
    )
    trainer.fit(model, val_dataloaders=val, ckpt_path=resume)
    return model


def resumed_runs(folder, make_loader, when, **options):
    """The uninterrupted run, and by step the run that was resumed from it."""
    whole = fit(make_loader, keep=[ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)], **options)
    return whole, {int(path.stem[5:]): fit(make_loader, path, **options) for path in folder.glob("step=*.ckpt")}


@pytest.mark.parametrize(
    ("when", "options"),
    [
        (EVERY_STEP, {}),
        (EVERY_STEP, {"estimates": True, "val_check_interval": 2}),
        (EVERY_STEP, {"reload_dataloaders_every_n_epochs": 1}),
        ({}, {}),
        ({}, {"estimates": True, "reload_dataloaders_every_n_epochs": 1}),
        ({}, {"max_epochs": None, "max_steps": 9}),
        ({}, {"max_epochs": None, "max_steps": 9, "estimates": True, "val_check_interval": 1.0}),
    ],
)
def test_every_checkpoint_goes_on_with_the_batches_of_the_whole_run(data, tmp_path, when, options):
    val = TorchLoader(data, 11) if "val_check_interval" in options else None
    expected = by_hand(loader(data))
    whole, resumed = resumed_runs(tmp_path, lambda: loader(data), when, val=val, **options)
    assert whole.seen == expected and sorted(resumed) == (list(range(1, 10)) if when else [3, 6, 9])
    for step, run in resumed.items():
        assert run.seen == expected[step:] and run.estimated in (None, 9)
        assert run.validated == list(range(11)) * (len(run.validated) // 11)


def test_a_shared_loader_resumes_like_a_local_one(data, tmp_path, monkeypatch):
    need("zmq")
    from readers.sharing import Server, SharedLoader

    monkeypatch.chdir(tmp_path)
    with Server(readers.Loader(data, 4, shuffle=True, transform=RandomCrop(4))):
        when = {"every_n_train_steps": 4}
        whole, resumed = resumed_runs(tmp_path, lambda: TorchLoader(SharedLoader()), when, max_epochs=2)
    assert whole.seen == by_hand(loader(data), 2) and resumed[4].seen == whole.seen[4:]


def test_a_short_loader_beside_a_long_one(data, tmp_path):
    def both():
        return {"long": loader(data, 2), "short": loader(data, 6, seed=1)}

    whole, resumed = resumed_runs(tmp_path, both, EVERY_STEP, max_epochs=1)
    assert [short for _, short in whole.seen] == by_hand(both()["short"])
    assert {step: run.seen for step, run in resumed.items()} == {step: whole.seen[step:] for step in range(1, 7)}


def test_a_step_that_failed_is_taken_again(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Model, "on_after_backward", lambda model: 1 / (4 - model.global_step))
        fit(lambda: loader(data), keep=[OnExceptionCheckpoint(tmp_path)])
    assert fit(lambda: loader(data), tmp_path / "on_exception.ckpt").seen == by_hand(loader(data))[4:]


def test_larger_steps_in_the_middle_of_an_epoch_get_a_warning(data, tmp_path):
    fit(lambda: loader(data, 1), keep=[ModelCheckpoint(tmp_path, "first", every_n_train_steps=2)], max_steps=2)
    with pytest.warns(RuntimeWarning, match="end the epoch early"):
        fit(lambda: loader(data), tmp_path / "first.ckpt")


def test_a_hook_may_look_at_a_batch(data, monkeypatch):
    looks = []
    monkeypatch.setattr(Model, "on_train_epoch_start", lambda m: looks.append(next(iter(m.trainer.train_dataloader))))
    expected = by_hand(loader(data))
    assert fit(lambda: loader(data)).seen == expected and list(map(summary, looks)) == expected[::3]


def test_the_example_learns(dst, tmp_path, monkeypatch, capsys):
    need("torchvision")
    converted(SAMPLES / "cifar-10-batches-py", dst)
    monkeypatch.setattr("sys.argv", ["train_lightning.py", str(dst), str(tmp_path / "run"), "--epochs", "3"])
    runpy.run_path(str(ROOT / "examples/train_lightning.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.25


def test_predict(data):
    predicted = lightning.Trainer(**QUIET).predict(Model(None), TorchLoader(data, 6))
    assert predicted == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]


JOB = """
import json, os, sys, readers
from tests.test_lightning import Model, fit, loader
batches = loader(readers.open(sys.argv[1]), 2)
def log(model):
    with open(f"{sys.argv[2]}/{model.trainer.strategy._start_method}-{model.global_rank}", "w") as file:
        json.dump(model.seen, file)
Model.on_train_end = log
for strategy in ("ddp",) if "LOCAL_RANK" in os.environ else ("ddp_fork", "ddp"):
    fit(lambda: batches, strategy=strategy, devices=2)
"""


def test_a_loader_that_is_built_before_the_ranks_exist(data, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "PYTHONPATH": str(ROOT)}
    python_on_loopback(tmp_path / "job.py", data.path, tmp_path, env=os.environ | loopback)
    for rank in (0, 1):
        for method in ("fork", "popen"):
            seen = json.loads((tmp_path / f"{method}-{rank}").read_text())
            assert seen == by_hand(loader(data, 2, rank=rank, world_size=2))
