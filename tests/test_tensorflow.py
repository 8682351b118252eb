import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import readers
from readers.transforms import CenterCrop, Normalize, Resize
from tests.support import ROOT, SAMPLES, assert_same, converted, need, numbered, pixels, python

tf = need("tensorflow")
import keras  # noqa: E402

from readers.keras import KerasDataset  # noqa: E402
from readers.tensorflow import tf_dataset  # noqa: E402


def labels(batches):
    return [int(label) for _, column in batches for label in column]


def test_shapes_cardinality_and_a_new_order_each_pass(to, dst):
    converted(numbered(10), dst, to)
    dataset, loader = tf_dataset(readers.open(dst), 4, shuffle=True), readers.Loader(readers.open(dst), 4, shuffle=True)
    assert dataset.cardinality() == 3
    assert dataset.element_spec == (tf.TensorSpec((None, 8, 8, 3), tf.uint8), tf.TensorSpec((None,), tf.int64))
    for _ in range(2):
        assert_same([images.numpy() for images, _ in list(dataset)], [batch["image"] for batch in loader])


def test_many_fields_text_and_ragged_values(dst):
    converted([{"image": pixels(n, 8, 9 + n, ()), "raw": b"a\0", "label": n} for n in range(3)], dst)
    data = readers.open(dst)
    dataset = tf_dataset(data, 2, fields=["image", "raw", "label"], transform=CenterCrop(6), drop_last=True)
    assert (
        dataset.element_spec[0]["image"].shape == (2, 6, 6, 1)
        and next(iter(dataset))[0]["raw"].numpy().tolist() == [b"a\0"] * 2
    )
    assert tf_dataset(data, 1).element_spec[0].shape == (None, 8, None, 1)
    with pytest.raises(readers.DatasetError, match="CenterCrop"):
        tf_dataset(data, 2)


def test_state(dst):
    converted(numbered(10), dst)
    loader = readers.Loader(readers.open(dst), 3, shuffle=True)
    batches = iter(loader)
    next(batches)
    dataset = tf_dataset(readers.open(dst), 3, shuffle=True, state=loader.state_dict())
    next(iter(dataset))
    assert dataset.cardinality() == 3 and labels(dataset) == [n for batch in batches for n in batch["label"].tolist()]
    with pytest.raises(tf.errors.OpError, match="resumed epoch is over"):
        list(dataset)
    assert labels(tf_dataset(readers.open(dst), 3, shuffle=True, state=loader.state_dict())) == [
        n for b in loader for n in b["label"].tolist()
    ]


@pytest.mark.parametrize(
    "adapter",
    [tf_dataset, KerasDataset, lambda *a, **k: KerasDataset(*a, workers=3, **k)],
    ids=["tf", "keras", "workers"],
)
def test_two_epochs_of_fit_learn_and_see_each_sample_once(dst, adapter):
    converted(SAMPLES / "cifar-10-batches-py", dst)
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            layers.Conv2D(16, 5, 2, activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(10),
        ]
    )

    class LabelSum(keras.metrics.Sum):
        def update_state(self, labels, predictions, sample_weight=None):
            super().update_state(labels)

    model.compile(
        keras.optimizers.Adam(0.01),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy", LabelSum(name="sum")],
    )
    batches = adapter(readers.open(dst, "train"), batch_size=16, shuffle=True, transform=Normalize(0.3, 0.3))
    history = model.fit(batches, epochs=2, verbose=0).history
    assert history["sum"] == [50 * 45] * 2 and history["accuracy"][1] > 0.6 and history["loss"][1] < history["loss"][0]


def test_keras_worker_processes_see_a_new_order_each_epoch(dst, tmp_path):
    converted([{"x": np.float32([n]), "y": np.float32([n])} for n in range(24)], dst)
    script = """
import multiprocessing, sys, keras, readers
from readers.keras import KerasDataset
multiprocessing.set_start_method("fork")  # or a worker would not find `note`
def note(batch):
    with open(sys.argv[2], "a") as log:
        log.write(f"{sorted(batch['x'].ravel().tolist())}\\n")
    return batch
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile("sgd", "mae")
batches = KerasDataset(readers.open(sys.argv[1]), 8, shuffle=True, transform=note, workers=2, use_multiprocessing=True)
model.fit(batches, epochs=3, verbose=0)
"""
    python(script, dst, tmp_path / "log", timeout=120)
    assert len(set((tmp_path / "log").read_text().splitlines())) >= 9


def test_the_keras_example_learns(dst, monkeypatch, capsys):
    converted(SAMPLES / "mri.h5", dst, split="val=0.25", group_by=r"patient\d+")
    monkeypatch.setattr("sys.argv", ["train_keras.py", str(dst)])
    runpy.run_path(str(ROOT / "examples/train_keras.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.8


def test_a_state_from_the_last_step_starts_the_next_epoch(dst):
    converted(numbered(10), dst)
    loader = readers.Loader(readers.open(dst), 4, shuffle=True)
    dataset = tf_dataset(readers.open(dst), 4, shuffle=True, state=loader.state_dict() | {"epoch": 2, "position": 10})
    loader.set_epoch(3)
    for _ in range(2):
        assert labels(dataset) == [n for batch in loader for n in batch["label"]]


@pytest.mark.parametrize(
    ("transform", "shape"),
    [
        (Normalize(0, 1), (None, 8, 3)),
        (lambda batch: batch, (None, 8, 3)),
        (Resize(4), (None, None, 3)),
        (CenterCrop(4), (4, 4, 3)),
        (lambda batch: batch | {"image": [image[:5] for image in batch["image"]]}, (5, 8, 3)),
    ],
)
def test_one_odd_size_among_many(dst, transform, shape):
    converted([{"image": pixels(n, 8 + 4 * (n == 50), 8), "label": n} for n in range(100)], dst)
    dataset = tf_dataset(readers.open(dst), 1, transform=transform)
    assert dataset.element_spec[0].shape[1:] == shape and labels(dataset) == list(range(100))


def test_keras_resumes_at_an_epoch_and_may_take_a_field_twice(dst):
    converted([{"x": np.float32([n])} for n in range(12)], dst)

    def orders(first):
        seen = []
        batches = KerasDataset(
            readers.open(dst), 12, shuffle=True, fields=["x", "x"], transform=lambda b: seen.append(b["x"].copy()) or b
        )
        batches.set_epoch(first)
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile(loss="mse")
        model.fit(batches, initial_epoch=first, epochs=3, verbose=0)
        return seen

    whole = orders(0)
    assert_same(orders(2)[-1], whole[-1])
    assert not np.array_equal(whole[-1], whole[-2])


class Recorder(keras.Model):
    """Keeps the samples that it was trained on, which are fewer than those that Keras has read ahead."""

    def __init__(self):
        super().__init__()
        self.seen = []
        self.compile(run_eagerly=True)

    def train_step(self, batch):
        self.seen.append(batch[0].numpy().tolist())
        return {"loss": 0.0}


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    path = tmp_path_factory.mktemp("keras") / "data"
    converted([{"x": n} for n in range(200)], path)
    return readers.open(path)


@pytest.mark.parametrize("workers", [1, 2])
def test_short_epochs_add_up_to_whole_passes(numbers, workers):
    def fit(first):
        model, batches = Recorder(), KerasDataset(numbers, 10, shuffle=True, workers=workers)
        batches.set_epoch(first)
        model.fit(batches, steps_per_epoch=5, initial_epoch=first, epochs=8, verbose=0)
        assert_same(batches[3][0], batches[3][0])
        return model.seen

    seen = fit(0)
    if workers > 1:  # batches within Keras's queue of ten may swap places
        assert set(np.ravel(seen[:30])) == set(range(200)) and len({tuple(batch) for batch in seen}) == 40
    else:
        assert sorted(np.ravel(seen[:20])) == list(range(200))
        assert sorted(np.ravel(seen[20:])) == list(range(200)) and seen[20:] != seen[:20] and fit(3) == seen[15:]


def test_short_epochs_of_a_tf_dataset_do_too(numbers):
    model = Recorder()
    model.fit(tf_dataset(numbers, 10, shuffle=True), steps_per_epoch=5, epochs=8, verbose=0, shuffle=False)
    assert sorted(np.ravel(model.seen[:20])) == sorted(np.ravel(model.seen[20:])) == list(range(200))


def test_batches_that_keras_shards_are_not_sharded_twice(numbers, monkeypatch):
    from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

    if not hasattr(keras.distribution.DataParallel, "num_data_shards"):
        pytest.skip("this version of Keras does not shard a PyDataset")
    monkeypatch.setenv("WORLD_SIZE", "2")
    seen = []
    for rank in (0, 1):
        monkeypatch.setenv("RANK", str(rank))
        batches = KerasDataset(numbers, 10, shuffle=True)
        # TensorFlow has no distribution of its own in Keras 3, so this stands for JAX's.
        keras.distribution.set_distribution(
            SimpleNamespace(auto_shard_dataset=True, num_data_shards=2, data_shard_id=rank)
        )
        try:
            seen += [n for (part,) in PyDatasetAdapter(batches).get_numpy_iterator() for n in part.tolist()]
            with pytest.raises(ValueError, match="auto_shard_dataset=False"):
                KerasDataset(numbers, 10, rank=rank, world_size=2)
        finally:
            keras.distribution.set_distribution(None)
        assert len(batches) == 10
    assert sorted(seen) == list(range(200))


def test_dicts_and_added_fields(numbers):
    def square(batch):
        return batch | {"square": batch["x"] ** 2}

    assert next(iter(tf_dataset(numbers, 3, transform=square, as_dict=True)))["square"].numpy().tolist() == [0, 1, 4]
    assert next(iter(tf_dataset(numbers, 3, transform=square, fields=["x", "square"])))[1].numpy()[2] == 4
    assert list(tf_dataset(numbers, 3, transform=square, as_dict={"square": "y"}).element_spec) == ["y"]
