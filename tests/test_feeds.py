"""A loader's parts: sources and feeds that are not ours, batches by number, changed steps, and the rank."""

import warnings

import pytest

import readers
from readers import Field, Loader
from readers.loading import ranks
from readers.loading.feed import Feed, Ready
from readers.loading.keras_batches import KerasLoader
from readers.transforms import CenterCrop, RandomCrop
from readers.transforms.steps import Step
from tests.support import assert_same, converted, need, numbered

OPTIONS = {"shuffle": True, "transform": RandomCrop(6)}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("feeds") / "data"
    converted(numbered(23), path)
    return readers.open(path)


def labels(batches):
    return [int(label) for batch in batches for label in batch["label"]]


class Squares(readers.SampleSource):
    schema = property(lambda self: {"label": Field("label", "label", "int64")})
    fingerprint = "squares"

    def __len__(self):
        return 7

    def read(self, indices, fields=None, *, decode=True):
        return {"label": indices**2}


class Relay(Feed):
    """Stands for a server: it knows a request only by its numbers."""

    def __init__(self, loader):
        self._loader = loader
        self.batch_size, self.drop_last, self.path, self.split = loader.batch_size, False, "relay", "train"

    schema = property(lambda self: self._loader.dataset.schema)

    def __len__(self):
        return len(self._loader.dataset)

    def identity(self):
        return self._loader.feed.identity()

    def batches(self, request):
        first = request.schedule.start // self.batch_size
        for step in request.steps:
            batch = self._loader.batch_at(request.epoch, first + step)
            chosen = {name: batch[name] for name in request.adapter.fields}
            yield Ready([request.adapter.finish(chosen)], [len(batch["label"])], 0, 0, 0)


class Brightness(Step):
    def output_schema(self, schema):
        return {**schema, "brightness": Field("brightness", "array", "float64")}

    def apply(self, batch, drawn, context):
        return batch | {"brightness": batch["image"].mean(axis=(1, 2, 3))}


def doubled(batch):
    return batch | {"double": 2 * batch["label"]}


def test_a_source_needs_four_members():
    assert labels(Loader(Squares(), 3)) == [0, 1, 4, 9, 16, 25, 36]


def test_a_feed_gets_the_cursor_the_state_and_the_adapters(data):
    local, relay = Loader(data, 5, **OPTIONS), Relay(Loader(data, 5, **OPTIONS))
    local.set_epoch(3)
    batches = iter(local)
    next(batches)
    remote = KerasLoader(relay)
    remote.load_state_dict(local.state_dict())
    assert len(remote) == 4
    assert_same([images for images, _ in remote], [batch["image"] for batch in batches])
    assert remote.state_dict() == local.state_dict() and remote.stats.samples == 18
    for option in ({"batch_size": 2}, {"shuffle": True}, {"transform": dict}, {"threads": 0}):
        with pytest.raises(TypeError, match=f"ready made, so {next(iter(option))} "):
            Loader(relay, **option)


def test_a_batch_by_number_is_that_of_the_pass(data):
    loader = Loader(data, 3, rank=1, world_size=2, **OPTIONS)
    epochs = [list(loader), list(loader)]
    state = loader.state_dict()
    for epoch, batches in enumerate(epochs):
        assert_same([loader.batch_at(epoch, step)["image"] for step in range(4)], [b["image"] for b in batches])
    assert_same(loader.batch_at(1, -1)["label"], epochs[1][3]["label"])
    assert loader.state_dict() == state
    with pytest.raises(IndexError, match="4 steps"):
        loader.batch_at(0, 4)


def test_a_new_transform_takes_effect_at_the_next_pass(data):
    loader, sizes = Loader(data, 1, transform=CenterCrop(2), prefetch=1), []
    for batch in loader:
        loader.transform = [CenterCrop(4)]
        sizes.append(batch["image"].shape[1])
    assert set(sizes) == {2} and {batch["image"].shape[1] for batch in loader} == {4}
    with pytest.raises(TypeError):
        loader.transform = 3
    assert loader.transform[0].size == (4, 4)


def test_added_fields_are_yielded(data):
    TorchLoader = need("readers.torch").TorchLoader
    bright = data.read(range(4))["image"].mean(axis=(1, 2, 3)).tolist()

    def first(kind, **options):
        return next(iter(kind(data, 4, **options)))

    assert [column.tolist() for column in first(TorchLoader, transform=Brightness(None))[1:]] == [[0, 1, 2, 3], bright]
    assert first(TorchLoader, transform=Brightness(None), fields=["brightness"])[0].tolist() == bright
    inputs, targets = first(KerasLoader, transform=Brightness(None))
    assert inputs["brightness"].tolist() == bright and targets.tolist() == [0, 1, 2, 3]
    for kind in (TorchLoader, KerasLoader):
        assert first(kind, transform=doubled, fields=["image", "double"])[1].tolist() == [0, 2, 4, 6]
        assert list(first(kind, transform=doubled, as_dict=True)) == [*data.fields, "double"]
        with pytest.warns(UserWarning, match=r"fields=\['image', 'label', 'double'\]"):
            assert len(first(kind, transform=doubled)) == 2
        with pytest.raises(readers.DatasetError, match="did not make the field 'triple'"):
            first(kind, transform=doubled, fields=["triple"])
        with pytest.raises(readers.DatasetError, match="has no field 'triple'"):
            kind(data, 4, transform=CenterCrop(2), fields=["triple"])
    renamed = first(TorchLoader, as_dict={"image": "pixel_values", "label": "labels"}, device="meta")
    assert {name: (v.shape, v.is_meta) for name, v in renamed.items()} == {
        "pixel_values": ((4, 3, 8, 8), True),
        "labels": ((4,), True),
    }


def test_an_object_that_is_not_ours_names_the_call_that_works(data):
    utilities, adapters = need("torch").utils.data, need("readers.torch")
    wrapped = adapters.TorchDataset(data)
    remedies = [
        (utilities.ConcatDataset([wrapped, wrapped]), "readers.concat"),
        (utilities.Subset(wrapped, [0]), "dataset.subset"),
        (wrapped, "Pass its .dataset"),
        (data.path, "readers.open.path"),
        (utilities.TensorDataset(), "dsferry convert"),
    ]
    for thing, remedy in remedies:
        for taker in (adapters.TorchLoader, KerasLoader, adapters.TorchDataset, lambda x, _: readers.concat([data, x])):
            with pytest.raises(TypeError, match=remedy):
                taker(thing, 2)


@pytest.fixture
def environment(monkeypatch):
    for name in {name for names in ranks._LAUNCHERS for name in names} | {"SLURM_NTASKS"}:
        monkeypatch.delenv(name, raising=False)
    return lambda text: [monkeypatch.setenv(*pair.split("=")) for pair in text.split()]


SRUN = "SLURM_PROCID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=8"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "variables",
    [
        "RANK=1 WORLD_SIZE=8",
        "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=8 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 MASTER_ADDR=127.0.0.1",
        "PMI_RANK=1 PMI_SIZE=8 MPI_LOCALNRANKS=4",
        f"{SRUN} MASTER_ADDR=127.0.0.1",
        "RANK=1 WORLD_SIZE=8 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 MASTER_ADDR=127.0.0.1",
    ],
)
def test_the_rank_is_found_when_a_pass_begins(data, environment, variables):
    loader = Loader(data, 2)
    environment(variables)
    assert labels(loader) == [2, 3, 16] and (loader.rank, loader.world_size, len(loader)) == (1, 8, 2)


@pytest.mark.parametrize("variables", [SRUN, f"{SRUN} PMI_RANK=1 PMI_SIZE=8"])
def test_tasks_that_may_be_independent_each_get_everything_and_a_warning(data, environment, variables):
    environment(variables)
    with pytest.warns(RuntimeWarning, match="8 tasks.*world_size=1") as caught:
        assert labels(Loader(data, 2)) == list(range(23))
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert labels(Loader(data, 2, world_size=1)) == list(range(23))


def test_a_rank_that_was_stated_stays_and_one_that_is_missing_may_come_later(data, environment):
    environment("WORLD_SIZE=8")
    early = Loader(data, 2)
    with pytest.raises(ValueError, match="rank must be"):
        list(early)
    environment("RANK=1")
    late = Loader(data, 2)
    assert labels(early) == [2, 3, 16]
    environment("RANK=2")
    assert labels(late) == [2, 3, 16]
