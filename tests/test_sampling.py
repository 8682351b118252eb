"""Which samples a loader draws: weights, joined datasets, parts and folds."""

import pickle
import threading
from collections import Counter

import numpy as np
import pytest

import readers
from readers import Loader
from readers.transforms import CenterCrop, RandomCrop
from tests.support import assert_same, converted, encode, flip, numbered, pixels, write

LABELS = [0] * 48 + [1] * 9 + [2] * 3


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("sampling") / "data"
    samples = [{"image": pixels(n, 16, 16), "label": label, "n": n} for n, label in enumerate(LABELS)]
    converted([sample | {"patient": f"p{sample['n'] // 3}"} for sample in samples], path)
    return readers.open(path)


def drawn(batches, name="n"):
    return [value for batch in batches for value in batch[name].tolist()]


def pictures(batches):
    return [(n, image.tobytes()) for batch in batches for n, image in zip(batch["n"], batch["image"], strict=True)]


def test_balanced_weights_give_each_class_its_share_and_each_draw_its_own_crop(data):
    loader = Loader(data, 7, shuffle=True, weights="balanced", transform=RandomCrop(8, 8))
    first, second = list(loader), list(loader)
    for epoch in (first, second):
        assert Counter(drawn(epoch, "label")) == {0: 20, 1: 20, 2: 20}
    assert set(drawn(first)) != set(drawn(second))
    crops = [crop for n, crop in pictures(first) if n == 59]
    assert len(crops) >= 5 and len(set(crops)) == len(crops)


def test_samples_come_in_proportion_to_their_weights(data):
    weights = np.arange(60) % 4 * (np.arange(60) < 57)
    loader = Loader(data, 60, shuffle=True, weights=weights.tolist(), fields=["n"], threads=0)
    counts = np.array([np.bincount(drawn(loader), minlength=60) for _ in range(200)])
    shares = 60 * weights / weights.sum()
    assert not counts[:, weights == 0].any() and abs(counts - shares).max() < 2
    np.testing.assert_allclose(counts.mean(axis=0), shares, atol=0.15)


def test_equal_weights_give_an_ordinary_epoch(data):
    options = {"shuffle": True, "seed": 5, "transform": RandomCrop(8)}
    assert pictures(Loader(data, 7, weights=np.full(60, 0.1), **options)) == pictures(Loader(data, 7, **options))


def test_a_weighted_epoch_resumes_from_every_step_at_another_world_size(data):
    options = {"shuffle": True, "weights": "balanced", "transform": RandomCrop(8), "threads": 0}
    whole, loader = pictures(Loader(data, 4, **options)), Loader(data, 6, **options)
    for step, _ in enumerate(loader, 1):
        ranks = [Loader(data, 1, rank=rank, world_size=3, **options) for rank in range(3)]
        for resumed in ranks:
            resumed.load_state_dict(loader.state_dict())
        assert pictures(batch for batches in zip(*ranks, strict=True) for batch in batches) == whole[6 * step :]


def test_a_state_holds_its_weights(data):
    loaders = [Loader(data, 4, shuffle=True, weights=weights) for weights in (None, "balanced", range(60))]
    for saver, loader in zip(loaders, loaders[1:] + loaders[:1], strict=True):
        with pytest.raises(readers.DatasetError, match="saved with weights="):
            loader.load_state_dict(saver.state_dict())


@pytest.mark.parametrize(
    ("weights", "message"),
    [("even", "balanced"), ([1, 2, 3], "by class"), ([0] * 60, "all be 0"), ([-1] + [1] * 59, "negative")],
)
def test_bad_weights(data, weights, message):
    with pytest.raises(ValueError, match=message):
        Loader(data, 4, shuffle=True, weights=weights)
    with pytest.raises(ValueError, match="needs shuffle"):
        Loader(data, 4, weights=weights)


def test_columns_masks_and_slices(data):
    assert data.column("label").tolist() == LABELS and data.column("image").shape == (60, 16, 16, 3)
    assert data.subset(data.column("patient") == "p2").column("n").tolist() == [6, 7, 8]
    assert data.subset([n == 4 for n in range(60)]).column("n").tolist() == [4]
    for part in (np.s_[:5], np.s_[-3:], np.s_[::-7], np.s_[70:]):
        assert data.subset(part).subset(np.s_[1:]).column("n").tolist() == list(range(60))[part][1:]
    with pytest.raises(IndexError, match="each of 60 samples"):
        data.subset([True, False])


def test_folds_are_stratified(data):
    folds = data.folds(3)
    assert sorted(n for _, held_out in folds for n in held_out.column("n")) == list(range(60))
    for fit, held_out in folds:
        assert Counter(held_out.column("label").tolist()) == {0: 16, 1: 3, 2: 1}
        assert set(fit.column("n")) == set(range(60)) - set(held_out.column("n"))
    assert folds[0][1].fingerprint == data.folds(3)[0][1].fingerprint != data.folds(3, seed=1)[0][1].fingerprint


def test_folds_keep_groups_whole_and_spread_the_classes(data):
    folds = data.folds(3, group="patient")
    for (fit, held_out), (_, same) in zip(folds, data.folds(3, group=data.column("patient").tolist()), strict=True):
        assert not set(fit.column("patient")) & set(held_out.column("patient")) and len(fit) + len(held_out) == 60
        assert 18 <= len(held_out) <= 24 and (held_out.column("label") == 1).sum() == 3
        assert same.fingerprint == held_out.fingerprint
    with pytest.raises(ValueError, match=r"number of groups \(20\), not 21"):
        data.folds(21, group="patient")


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """Pixels, PNG files and larger PNG files, whose classes overlap."""
    folder, parts, expected = tmp_path_factory.mktemp("pets"), [], []
    for number, (classes, store, height) in enumerate(
        [("cat dog", "pixels", 8), ("ant dog", "original", 8), ("cat", "original", 9)]
    ):
        own = [
            (name, pixels(100 * number + 10 * at + n, height))
            for at, name in enumerate(classes.split())
            for n in (0, 1)
        ]
        files = {f"train/{name}/{n}.png": encode(image) for n, (name, image) in enumerate(own)}
        converted(write(folder / f"source{number}", files), folder / str(number), store=store)
        parts.append(readers.open(folder / str(number)))
        expected += own
    return parts, expected


def test_concat_matches_classes_by_name(pets):
    parts, expected = pets
    both = readers.concat(parts[:2])
    assert both.class_to_idx == {"cat": 0, "dog": 1, "ant": 2} and isinstance(both, readers.Dataset)
    assert both.column("label").tolist() == [0, 0, 1, 1, 2, 2, 1, 1] and parts[1][0]["label"] == 0
    assert_same(both.read([7, 0, -3, 7])["image"], np.stack([expected[n][1] for n in (7, 0, 5, 7)]))
    assert both.read([])["image"].shape == (0, 8, 10, 3)
    assert both.fingerprint != readers.concat(parts[1::-1]).fingerprint


@pytest.mark.parametrize("first", [0, 1])
def test_a_concat_goes_wherever_a_dataset_does(pets, first):
    parts, expected = pets[0][first:], pets[1][4 * first :][::-1]
    joined = readers.concat(
        [parts[0], readers.concat([part for part in parts[1:] for part in (part.subset([]), part)])]
    )
    backwards = pickle.loads(pickle.dumps(joined.subset(np.s_[::-1])))
    assert backwards.fingerprint == joined.subset(np.s_[::-1]).fingerprint != joined.fingerprint
    assert [backwards.classes[sample["label"]] for sample in backwards] == [name for name, _ in expected]
    assert_same(backwards.read(range(len(joined)))["image"], [image for _, image in expected])
    batches = Loader(backwards, 4, transform=CenterCrop((8, 10)))
    assert_same([image for batch in batches for image in batch["image"]], [image[:8] for _, image in expected])


def test_concat_refuses_what_it_cannot_match(pets, data, tmp_path):
    converted([{"image": pixels(0), "label": 0, "key": "a"}], tmp_path / "unnamed")
    converted([{"image": pixels(0, channels=()), "label": 0, "key": "a"}], tmp_path / "grey")
    others = {"same fields": data, "class names in only one": readers.open(tmp_path / "unnamed")}
    for message, other in (others | {"8x10x3 in one": readers.open(tmp_path / "grey")}).items():
        with pytest.raises(readers.DatasetError, match=message):
            readers.concat([pets[0][0], other])


def test_a_concat_fills_its_caches_and_names_the_part_that_is_damaged(tmp_path):
    for name in "ab":
        converted(numbered(6), tmp_path / name)
    cached = readers.concat([readers.open(tmp_path / name, cache=tmp_path / f"cache-{name}") for name in "ab"])
    cached.fetch_ahead([np.array([0]), np.array([7])], ["image"], threading.Event())
    assert len(list(tmp_path.glob("cache-*/**/*.bin"))) >= 2
    flip(tmp_path / "b/train/image-00000.bin", 200)
    with pytest.raises(readers.DamagedError, match=r"b/train.*sample 1 "):
        list(Loader(readers.concat([readers.open(tmp_path / name) for name in "ab"]), 4))
