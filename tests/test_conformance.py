"""What every format in the registry must do."""

import json
import multiprocessing
import os
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import convert
import readers
from readers.formats import FORMATS
from tests.support import SAMPLES, assert_same, converted, h5, need, numbered, python, snapshot

DTYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES += ["bool", "float16", "float32", "float64", "complex64", "complex128", ">i4", ">f8"]
NAMES = st.sampled_from(["a/b", "../up", "A", "a", "a.b", "", "_offsets", "CON", "名前", "x" * 200, "q\n\0"]).filter(
    bool
) | st.text(min_size=1, max_size=5)
VARIANTS = [(name, {}) for name in FORMATS]
VARIANTS += [("memmap", {"align": "record"}), ("hdf5", {"compression": "gzip"}), ("hdf5", {"compression": "zstd"})]


@pytest.fixture(params=VARIANTS, ids=lambda pair: "-".join([pair[0], *pair[1].values()]))
def variant(request):
    to, options = request.param
    for module in {"parquet": ["pyarrow"], "zstd": ["hdf5plugin", "zstandard"]}.get(options.get("compression", to), []):
        need(module)
    return {"to": to, **options}


@st.composite
def columns(draw):
    """A strategy for the values of one field."""
    kind = draw(st.sampled_from(["array"] * 4 + ["text", "bytes"]))
    if kind != "array":
        return (
            st.text(max_size=20) if kind == "text" else st.binary(max_size=20).map(lambda data: data and b"\0" + data)
        )
    sides = draw(
        st.lists(st.sampled_from([st.just(0), st.just(1), st.just(3), st.just(11), st.integers(0, 12)]), max_size=3)
    )
    return arrays.arrays(draw(st.sampled_from(DTYPES)), st.tuples(*sides))


@st.composite
def datasets(draw):
    schema = draw(
        st.dictionaries(NAMES.filter(lambda name: name.lower() not in ("y", "gt")), columns(), min_size=1, max_size=4)
    )
    return draw(st.lists(st.fixed_dictionaries(schema), min_size=1, max_size=9))


@settings(max_examples=25)
@given(samples=datasets(), shard_size=st.sampled_from([None, 1, 300]), split=NAMES, data=st.data())
def test_any_schema_reads_back_exactly(variant, samples, shard_size, split, data):
    with tempfile.TemporaryDirectory() as folder:
        converted({split: samples}, folder, shard_size=shard_size, verify=True, **variant)
        dataset = readers.open(folder, split)
        indices = data.draw(st.lists(st.integers(-len(samples), len(samples) - 1), max_size=12))
        batch = dataset.read(indices)
        assert set(batch) == set(samples[0])
        for name, values in batch.items():
            assert_same(list(values), [samples[index][name] for index in indices])
            assert all(
                v.flags.writeable
                for v in ([values] if isinstance(values, np.ndarray) else values)
                if isinstance(v, np.ndarray)
            )


def test_every_dtype_fixed_ragged_and_scalar(variant, dst):
    rng = np.random.default_rng(0)

    def values(dtype, shape):
        bits = rng.integers(0, 2 if dtype == "bool" else 256, (*shape, np.dtype(dtype).itemsize), np.uint8)
        return bits.view(dtype).reshape(shape)

    samples = [
        {
            f"{dtype} {form}": values(dtype, shape)
            for dtype in DTYPES
            for form, shape in (("0", ()), ("2", (2, 3)), ("?", (n * 700, 2)))
        }
        for n in (1, 0, 3, 2)
    ]
    converted(samples, dst, verify=True, **variant)
    for name, column in readers.open(dst).read([3, 1, 1, 0, 2]).items():
        assert isinstance(column, list) == name.endswith("?")
        assert_same(list(column), [samples[index][name] for index in (3, 1, 1, 0, 2)])


def test_more_than_one_batch_in_a_shard(variant, dst):
    samples = [
        {"big": np.full((n % 7 + 1) * 30_000, n, np.int32), "wide": np.full(5000, n, np.int16), "text": "t" * n}
        for n in range(60)
    ]
    converted(samples, dst, shard_size="none", **variant)
    order = np.random.default_rng(0).permutation(60).tolist()
    for name, column in readers.open(dst).read(order).items():
        assert_same(list(column), [samples[index][name] for index in order])


@pytest.mark.parametrize("source", ["cifar-10-batches-py", "images", "mri.h5"])
def test_any_chain_of_formats_keeps_the_fingerprint(tmp_path, source):
    need("pyarrow")
    previous, seen = SAMPLES / source, []
    for step, to in enumerate([*FORMATS, "memmap"]):
        report = converted(previous, tmp_path / str(step), to, shard_size=[None, "100KiB"][step % 2])
        previous = tmp_path / str(step)
        seen.append({name: (split.fingerprint, split.fields) for name, split in report.splits.items()})
        assert convert.verify(previous, source=SAMPLES / source).ok
    assert all(item == seen[0] for item in seen)


@pytest.mark.parametrize("name", ["memmap", "webdataset"])
def test_files_are_the_same_byte_for_byte_with_any_workers(tmp_path, name):
    for workers in (1, 2):
        converted(SAMPLES / "images", tmp_path / str(workers), name, workers=workers, shard_size="20KiB", shuffle=3)
    assert snapshot(tmp_path / "1") == snapshot(tmp_path / "2")


def _labels(dataset, results):
    results.put(dataset.read([7, 0, 19])["label"].tolist())


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_after_a_read_in_the_parent(to, dst, method):
    converted(numbered(20), dst, to, shard_size=1000)
    dataset, context = readers.open(dst), multiprocessing.get_context(method)
    dataset.read(range(20))
    results = context.Queue()
    worker = context.Process(target=_labels, args=(dataset, results))
    worker.start()
    assert results.get(timeout=60) == [7, 0, 19]
    worker.join()
    assert dataset[3]["label"] == 3 and len(pickle.dumps(dataset)) < 500


def test_threads_share_a_dataset_even_while_it_is_closed(to, dst):
    samples = numbered(40)
    converted(samples, dst, to, shard_size=1000)
    dataset = readers.open(dst)

    def read(seed):
        indices = np.random.default_rng(seed).integers(0, 40, 16)
        assert_same(list(dataset.read(indices)["image"]), [samples[index]["image"] for index in indices])
        dataset.close()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read, range(200)))


def test_no_handle_or_map_leaks_over_thousands_of_epochs(to, dst):
    converted(numbered(4), dst, to)
    descriptors = len(os.listdir("/proc/self/fd"))
    for _ in range(2000):
        with readers.open(dst) as dataset:
            dataset.read([0, 3])
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    with open("/proc/self/maps") as maps:
        assert str(dst) not in maps.read()


def test_many_shards_under_a_small_limit_on_open_files(to, dst):
    script = """
import resource, sys, convert, readers
from readers.storage import mapped
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
mapped.MOST_MAPS = 50
convert.convert([{"label": n, "key": str(n)} for n in range(80)], sys.argv[1], sys.argv[2], shard_size=1, verify=True)
data = readers.open(sys.argv[1])
assert [data[n]["label"] for n in range(80)] == data.read(range(80))["label"].tolist() == list(range(80))
print(open("/proc/self/maps").read().count(sys.argv[1]))
"""
    assert 0 < int(python(script, dst, to)) < 60


def test_reading_needs_no_write_access_and_changes_nothing(to, dst):
    converted(numbered(4), dst, to)
    before = snapshot(dst)
    for path in [dst, *dst.rglob("*")]:
        path.chmod(0o555)
    assert readers.open(dst)[2]["key"] == "sample 2" and convert.verify(dst).ok
    assert snapshot(dst) == before


def test_a_thread_reads_hdf5_while_shards_are_written(variant, src, dst):
    script = """
import convert.shards.plan, json, sys
convert.shards.plan.BATCH_BYTES = 9000
convert.convert(*sys.argv[1:3], **json.loads(sys.argv[3]))
"""
    h5(src / "a.h5", {"v": np.arange(600 * 1000, dtype=np.int32).reshape(600, -1)})
    python(script, src, dst, json.dumps(variant))
    assert readers.open(dst).read(range(600))["v"].ravel().tolist() == list(range(600 * 1000))
