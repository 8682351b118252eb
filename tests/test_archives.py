"""Names and links in zip and tar files, and braces in paths."""

import io
import struct
import tarfile
import zipfile
import zlib

import pytest

from convert.sources.files.listing import expand
from readers import DatasetError
from tests.array_files import unpacked
from tests.support import need, tar_bytes, write


def zip_bytes(names, encoding="utf-8", with_copy=False, links=()):
    """As tools write it that do not flag their names' encoding. Each member holds its name, or a link its target."""

    class Entry(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), 0

    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in ({name: name for name in names} | dict(links)).items():
            entry, copy = Entry(name), struct.pack("<BI", 1, zlib.crc32(name.encode(encoding))) + name.encode()
            entry.extra = struct.pack("<HH", 0x7075, len(copy)) + copy if with_copy else b""
            entry.external_attr = (0o120777 if name in links else 0o100644) << 16
            archive.writestr(entry, content)
    return file.getvalue()


def contents(tree):
    return {path: tree.blob(path).read().decode() for path in tree.paths()}


@pytest.mark.parametrize(
    ("written", "with_copy", "told"),
    [("utf-8", False, None), ("utf-8", False, "cp932"), ("gbk", True, None), ("cp932", False, "cp932")],
)
def test_names_in_a_zip(tmp_path, written, with_copy, told):
    names = ["ソファ/1", "ソ/1", "猫/1", "犬/1"]  # in cp932, the second byte of ソ is a backslash
    tree = unpacked(tmp_path, "a.zip", zip_bytes(names, written, with_copy), encoding=told)
    assert (contents(tree), tree.warnings) == ({name: name for name in names}, [])


def test_names_in_a_zip_whose_encoding_is_unknown(tmp_path):
    tree = unpacked(tmp_path, "a.zip", content := zip_bytes(["café\\1", "b"], "cp437"))
    assert sorted(tree.paths()) == ["b", "café/1"] and ["--encoding" in text for text in tree.warnings] == [True]
    with pytest.raises(DatasetError, match=r"not in ascii.*--encoding"):
        unpacked(tmp_path, "a.zip", content, encoding="ascii")


def test_different_members_of_one_name_are_reported(tmp_path):
    for content in (zip_bytes(["a/1", "a\\1"]), tar_bytes([("a/1", b"x"), ("./a/1", b"y")])):
        assert ["share" in text for text in unpacked(tmp_path, "a", content).warnings] == [True]
    assert not unpacked(tmp_path, "a", tar_bytes([("a/1", b"x")] * 2)).warnings


def test_links_in_a_zip(tmp_path):
    tree = unpacked(tmp_path, "a.zip", zip_bytes(["a/1"], links={"b/2": "../a/1", "3": "b/2", "4": "4", "5": "../x"}))
    assert contents(tree) == dict.fromkeys(["a/1", "b/2", "3"], "a/1") and "'4', '5' lead to no" in tree.warnings[0]
    with pytest.raises(DatasetError, match="zip -y"):
        unpacked(tmp_path, "a.zip", zip_bytes([], links={"a.png": "../a.png"}))


def test_a_symlink_to_a_hard_link_in_a_tar(tmp_path):
    folder = write(tmp_path / "in", {"a": "content"})
    (folder / "b").hardlink_to(folder / "a")
    (folder / "c").symlink_to("b")
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.add(folder, "in")
    assert contents(unpacked(tmp_path, "a.tar", file.getvalue())) == dict.fromkeys(["in/a", "in/b", "in/c"], "content")


def test_zstd_named_as_a_tar_is_said_to_be_zstd(tmp_path):
    with pytest.raises(DatasetError, match="unpack it with zstd"):
        unpacked(tmp_path, "a.tar", need("zstandard").compress(tar_bytes({"a": b"x"})))


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("{8..10}", "8 9 10"),
        ("{08..10}{a,}", "08 08a 09 09a 10 10a"),
        ("{08..100}", " ".join(f"{n:02d}" for n in range(8, 101))),
        ("{a,b{1..2}}", "a b1 b2"),
        ("a{b/{x}{1..2}", "a{b/{x}1 a{b/{x}2"),
    ],
    ids=range(5),
)
def test_braces(tmp_path, pattern, names):
    write(tmp_path, dict.fromkeys(names.split(), ""))
    assert expand([f"{tmp_path}/{pattern}"]) == sorted(str(tmp_path / name) for name in names.split())


def test_braces_have_a_limit(tmp_path):
    with pytest.raises(DatasetError, match="1,000,000 names"):
        expand([f"{tmp_path}/{{0..99999999999}}"])
