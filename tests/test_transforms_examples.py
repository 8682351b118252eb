"""The examples of transforms run as their own first lines say, and learn."""

import re
import runpy
import shlex

import pytest

from tests.support import ROOT, SAMPLES, dsferry, need


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    def run(name, epochs):
        path = ROOT / "examples" / name
        converting, running = map(shlex.split, re.findall(r"^(?:dsferry|python) (.*)", path.read_text(), re.MULTILINE))
        assert dsferry(*converting).code == 0
        monkeypatch.setattr("sys.argv", [*running, "--epochs", str(epochs)])
        runpy.run_path(str(ROOT / running[0]), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample_data").symlink_to(SAMPLES)
    return run


@pytest.fixture
def one_thread():
    """More only spin, on models this small."""
    torch = need("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("name", ["self_supervised.py", "segmentation.py", "detection.py"])
def test_the_loss_falls(example, one_thread, name):
    need("torchvision"), need("albumentations")
    losses = list(map(float, re.findall(r"loss (\S+)", example(name, 8))))
    assert len(losses) == 8 and losses[-1] < 0.8 * losses[0]


def test_lesions_are_found_in_unseen_volumes(example):
    need("keras"), need("nibabel")
    assert float(example("mri_volumes.py", 12).split()[-1]) > 0.7
