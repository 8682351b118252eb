"""Other people's LMDB files, WebDataset shards and Parquet files, written by the stock libraries."""

import gzip
import json
import pickle

import lmdb
import numpy as np
import pytest
import webdataset

from tests.support import assert_same, encode, load, need, pixels, refusal, tar_bytes, write


def environment(folder, records, **options):
    with lmdb.open(str(folder), 1 << 26, **options) as env, env.begin(write=True) as transaction:
        for key, value in records.items():
            transaction.put(key, value)
    return folder


def datum(channels, height, width, data, label, encoded=False):
    size = bytes([len(data) & 0x7F | 0x80, len(data) >> 7])
    return bytes([0x08, channels, 0x10, height, 0x18, width, 0x22]) + size + data + bytes([0x28, label, 0x38, encoded])


def test_caffe_datums_become_rgb(src):
    blue_green_red = bytes([10] * 6 + [20] * 6 + [30] * 6)
    environment(src / "train_lmdb", {b"00_a": datum(3, 2, 3, blue_green_red, 7)})
    environment(src / "val_lmdb", {b"00_b": datum(0, 0, 0, encode(pixels(0)), 2, True)})
    data = load(src)
    assert_same(data["train"]["image"], [np.tile(np.uint8([30, 20, 10]), (2, 3, 1))])
    assert_same(data["val"]["image"], [pixels(0)])
    assert (data.labels(), data.labels("val")) == ({"00_a": 7}, {"00_b": 2})


def test_datums_of_one_late_size_and_one_bad(src):
    records = {b"%03d" % n: datum(1, 4, 5 + (n == 41), bytes(4 * (5 + (n == 41))), n) for n in range(50)} | {
        b"017": b"\xff"
    }
    data = load(environment(src, records), on_error="skip")
    assert data["train"]["image"][40].shape == (4, 6) and [item.key for item in data.report.skipped] == ["017"]


def test_ocr_records(src):
    records = {
        b"num-samples": b"2",
        b"image-000000001": encode(pixels(1)),
        b"image-000000002": encode(pixels(2)),
        b"label-000000001": b"007",
    }
    assert "no 'label' record" in refusal(environment(src, records))
    data = load(environment(src, {b"label-000000002": "é".encode()}))["train"]
    assert data["label"] == ["007", "é"]
    assert_same(data["image"], [pixels(1), pixels(2)])


@pytest.mark.parametrize("version", [0, 1])
def test_plain_images_in_a_deep_tree_of_either_version(src, version):
    sides = np.random.default_rng(0).integers(1, 45, 900)
    records = {b"name %d" % n * (1 + n % 20): encode(pixels(n, side, side)) for n, side in enumerate(sides)}
    try:
        lmdb.version(lib_version=version)
        options = {"lib_version": version}
    except TypeError:
        options = pytest.skip("this release of lmdb writes only the older format") if version else {}
    data = load(environment(src, records, **options))["train"]
    assert data["key"] == [key.decode() for key in sorted(records)]
    assert [encode(image) for image in data["image"]] == [records[key] for key in sorted(records)]


def test_lmdb_that_is_refused(src):
    assert "pickles" in refusal(environment(src / "a", {b"0": pickle.dumps((b"x", 1)), b"__len__": pickle.dumps(1)}))
    assert "could be anything" in refusal(environment(src / "b", {b"0": b"hello"}))
    file = environment(src / "c", {b"%d" % n: encode(pixels(n, 50, 50)) for n in range(9)}) / "data.mdb"
    file.write_bytes(file.read_bytes()[:-5000])
    assert "cut short" in refusal(src / "c")


def test_webdataset_shards(src):
    for shard in range(3):
        with webdataset.TarWriter(str(src / f"shard-{shard:03d}.tar")) as writer:
            for n in range(2):
                image = {"png" if n else "jpg": encode(pixels(n))}
                writer.write(
                    {
                        "__key__": f"dir/{n}",
                        **image,
                        "cls": shard,
                        "txt": "é",
                        "json": {"a": n},
                        "depth.npy": np.arange(n + 1.0),
                    }
                )
    (src / "shard-001.tar").write_bytes(gzip.compress((src / "shard-001.tar").read_bytes()))
    data = load(f"{src}/shard-{{000..001}}.tar")["train"]
    assert (data["key"], data["label"], data["text"][0], json.loads(data["json"][1])) == (
        ["dir/0", "dir/1"] * 2,
        [0, 0, 1, 1],
        "é",
        {"a": 1},
    )
    assert_same(data["image"], [pixels(0), pixels(1)] * 2)
    assert_same(data["depth"], [np.arange(1.0), np.arange(2.0)] * 2)


def test_members_that_are_gzipped_pickled_or_absent(src):
    members = [
        (f"{n}.{ending}", data)
        for n in range(3)
        for ending, data in (("txt.gz", gzip.compress(b"hi")), ("pyd", pickle.dumps(n)))
    ]
    data = load(write(src, {"a.tar": tar_bytes(members[:-1])}), on_error="skip")
    assert (
        data["train"]["text"] == ["hi", "hi"]
        and data["train"]["pyd"][1] == pickle.dumps(1)
        and "never runs" in data.warnings
    )
    assert data.report.skipped[0].reason == "it has no .pyd member"


@pytest.mark.parametrize("size", [1024, 1536, 1600, 2048, 4096])
def test_a_shard_cut_anywhere_is_an_error(src, size):
    whole = tar_bytes({f"{n}.{ending}": b"1" for n in range(2) for ending in ("cls", "txt")}, format=0)
    assert "cut short" in refusal(write(src, {"a.tar": whole[:size]}))


def test_numbered_archives_of_images_may_be_shards_or_classes(src):
    write(src, {f"{n}.tar": tar_bytes({"a.png": encode(pixels(n))}) for n in range(2)})
    assert "--from webdataset or --from images" in refusal(src)
    assert load(src, from_="images").labels() == {"0/a.png": "0", "1/a.png": "1"}
    assert load(src, from_="webdataset")["train"]["key"] == ["a", "a"]


@pytest.mark.parametrize("with_metadata", [True, False])
def test_parquet(src, with_metadata):
    arrow, parquet = need("pyarrow"), need("pyarrow.parquet")
    columns = {
        "image": [{"bytes": encode(pixels(n)), "path": None} for n in range(40)],
        "label": [n % 2 for n in range(40)],
        "tokens": [list(range(1 + (n == 37))) for n in range(40)],
        "words": [["a", "b"]] * 40,
        "text": [None if n == 5 else str(n) for n in range(40)],
    }
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["z", "a"]}}
    table = arrow.table(
        columns, metadata={"huggingface": json.dumps({"info": {"features": features}})} if with_metadata else None
    )
    parquet.write_table(table, src / "train-00000-of-00001.parquet", row_group_size=7)
    parquet.write_table(table[:3], src / "test-00000-of-00001.parquet")
    assert "sample 5 of 'train': it has a null" in refusal(src)
    data = load(src, on_error="skip", shuffle=0)
    numbers = list(map(int, data["train"]["text"]))
    assert sorted(numbers) == [n for n in range(40) if n != 5] != numbers
    assert_same(data["train"]["image"], [pixels(n) for n in numbers])
    assert [row.tolist() for row in data["train"]["tokens"]] == [columns["tokens"][n] for n in numbers]
    assert data["test"]["words"][0] == '["a", "b"]' and data.datasets["test"].classes == (
        ["z", "a"] if with_metadata else None
    )
    file = src / "test-00000-of-00001.parquet"
    file.write_bytes(file.read_bytes()[:-9])
    assert "test-00000-of-00001.parquet: the Parquet file is cut short" in refusal(src)


def parquet_files(folder, paths):
    """Each has one row, which holds its path."""
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        need("pyarrow.parquet").write_table(need("pyarrow").table({"path": [path]}), folder / path)
    return folder


def test_each_series_of_files_is_a_split(src):
    names = ("train", "validation_matched", "validation_mismatched", "test", "unsupervised")
    paths = {name: [f"plain/{name}-0000{n}-of-00002.parquet" for n in range(2)] for name in names}
    data = load(parquet_files(src, [path for series in paths.values() for path in series]))
    assert {name: split["path"] for name, split in data.items()} == paths


def test_configurations_are_not_merged(src):
    parquet_files(src, [f"{c}/{s}-00000-of-00001.parquet" for c in ("cropped", "full") for s in ("train", "test")])
    assert "'cropped', 'full'" in refusal(src)
    assert load(src / "full")["test"]["path"] == ["full/test-00000-of-00001.parquet"]


def test_partitions_are_merged(src):
    paths = [f"year={year}/train.parquet" for year in (2020, 2021)]
    assert load(parquet_files(src, paths))["train"]["path"] == paths


def test_an_lmdb_file_for_each_class(src):
    for n, name in enumerate(("bedroom_train", "church_outdoor_train", "church_outdoor_val")):
        environment(src / f"{name}_lmdb", {b"f%d" % n: encode(pixels(n), "WEBP")})
    data = load(src)
    assert (data.labels(), data.labels("val")) == ({"f0": "bedroom", "f1": "church_outdoor"}, {"f2": "church_outdoor"})


def test_lmdb_files_of_the_same_pictures_are_not_joined_end_to_end(src):
    for name, side in (("HR", 16), ("LR_bicubic_X2", 8)):
        environment(src / f"DIV2K_train_{name}.lmdb", {b"0001_s001": encode(pixels(0, side, side))})
    assert "same keys" in refusal(src)


def test_missing_files_of_a_series_are_reported(src):
    assert "1 of the 3 files of 'train'" in load(parquet_files(src, ["train-00001-of-00003.parquet"])).warnings


def test_shards_are_counted_against_their_info_file(src):
    members = {f"{n}.{kind}": data for n in range(4) for kind, data in (("cls", b"%d" % n), ("png", encode(pixels(n))))}
    info = json.dumps({"splits": {"train": {"num_samples": 8}}})
    data = load(write(src, {"pets-train-0000.tar": tar_bytes(members), "_info.json": info}))
    assert data["train"]["label"] == [0, 1, 2, 3] and "4 samples, but _info.json says 8" in data.warnings
    assert not load(write(src, {"pets-train-0001.tar": tar_bytes(members)})).warnings


def test_an_index_beside_each_shard_is_not_the_data(src):
    write(
        src,
        {"00000.tar": tar_bytes({"a.png": encode(pixels(0)), "a.txt": b"hi"}), "00000.parquet": b"PAR1" + bytes(9000)},
    )
    assert load(src)["train"]["text"] == ["hi"]


def test_files_that_are_named_as_a_split_need_not_say_so(src):
    parts = [environment(src / name, {name.encode(): encode(pixels(0))}) for name in ("ST", "MJ_train")]
    assert "SPLIT=PATH" in refusal(src) and len(load({"train": parts})["train"]["image"]) == 2


@pytest.mark.parametrize(
    "names", [["{0}.0.png", "{0}.1.png", "{0}.2.png", "{0}.3.png"], ["0.png", "0.txt", "1.png", "1.txt"]]
)
def test_a_tar_of_class_folders_is_not_a_shard(src, names):
    paths = [f"{s}/{kind}/{name.format(kind)}" for s in ("train", "val") for kind in ("cat", "dog") for name in names]
    members = {path: encode(pixels(0)) if path.endswith("png") else b"a pet" for path in paths}
    data = load(write(src, {"pets.tar": tar_bytes(members)}) / "pets.tar")
    assert data.labels("val") == {p: p.split("/")[1] for p in paths if p.startswith("val") and p.endswith("png")}


def test_json_in_class_folders_of_a_tar_could_be_either(src):
    pair = {"png": encode(pixels(0)), "json": b"{}"}
    write(
        src, {"pets.tar": tar_bytes({f"{kind}/1.{ending}": pair[ending] for kind in ("cat", "dog") for ending in pair})}
    )
    assert "--from webdataset or --from images" in refusal(src)
    assert load(src, from_="images")["train"]["label"] == [0, 1]
    assert load(src, from_="webdataset")["train"]["json"] == ["{}", "{}"]


def test_the_class_is_the_label_rather_than_the_id(src):
    members = {f"{n}.{ending}": b"%d" % (n + add) for n in range(4) for ending, add in (("id", 100), ("cls", 0))}
    data = load(write(src, {"00.tar": tar_bytes(members)}))["train"]
    assert (data["label"], data["id"]) == ([0, 1, 2, 3], [100, 101, 102, 103])


def test_lmdb_keys_that_begin_with_a_class_are_separate_samples(src):
    keys = [f"{kind}-{n}" for kind in ("cat", "dog") for n in range(3)]
    assert load(environment(src, {key.encode(): encode(pixels(0)) for key in keys}))["train"]["key"] == keys


def test_parquet_partitions_and_lists_of_labels(src):
    pa, pq = need("pyarrow"), need("pyarrow.parquet")
    columns = {"tags_labels": [[1], [2, 3], [4], [5]], "label": [3, 3, 7, 7], "site": ["a b", "a b", "c/d", "c/d"]}
    pq.write_to_dataset(pa.table(columns), src, partition_cols=["label", "site"])
    data = load(src)["train"]
    assert data | {"tags_labels": [value.tolist() for value in data["tags_labels"]]} == columns


def test_a_parquet_split_whose_labels_are_all_null_has_none(src):
    pa, pq = need("pyarrow"), need("pyarrow.parquet")
    src.mkdir(exist_ok=True)
    for name, labels in {"train": [4, 5], "val": [None, 5], "test": [None, None]}.items():
        pq.write_table(pa.table({"x": [1, 2], "label": pa.array(labels, pa.int64())}), src / f"{name}.parquet")
    data = load(src, on_error="skip")
    assert (data["val"], data["test"]) == ({"x": [2], "label": [5]}, {"x": [1, 2]}) and "only nulls" in data.warnings
