"""Tables whose rows are pictures."""

import csv
import io

import numpy as np
import pytest

from convert.sources.containers import pixel_csv
from readers.errors import DatasetError
from tests.array_files import (
    PIXELS,
    blob,
    check,
    items,
    values,
)
from tests.support import load, refusal


def table(header, rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([header, *rows] if header else rows)
    return text.getvalue()


def pixel_items(src, text, encoding="utf-8"):
    (src / "a.csv").write_bytes(text.encode(encoding))
    assert pixel_csv.is_pixel_table(text.encode(encoding)[: 1 << 16])
    return items(pixel_csv, src / "a.csv")


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")])
@pytest.mark.parametrize("names", [[f"pixel{n}" for n in range(64)], list(range(64)), ["pixels"]])
def test_pixel_tables_with_a_header(src, delimiter, encoding, names):
    cells = PIXELS.tolist() if len(names) > 1 else [[" ".join(map(str, row))] for row in PIXELS]
    rows = [[n, *row, f"0{n}", n / 2, f'é,;\n"{n}'] for n, row in enumerate(cells)]
    text = table(["label", *names, "id", "weight", "note"], [*rows[:5], [], ["", ""], *rows[5:]], delimiter)
    found = pixel_items(src, f"A title\r\n{text}", encoding)
    assert list(found) == ["pixels", "label", "id", "weight", "note"]
    check(found["pixels"], PIXELS, "uint8")
    check(found["label"], np.arange(12))
    check(found["weight"], np.arange(12) / 2)
    assert values(found["id"])[7] == "07" and values(found["note"])[7] == 'é,;\n"7'


@pytest.mark.parametrize(("at", "name"), [(0, "column_1"), (64, "column_65")])
@pytest.mark.parametrize("form", ["%d", "%.18e"])
def test_pixel_tables_without_a_header(src, at, name, form):
    dark = PIXELS * (np.arange(64) > 1)
    np.savetxt(text := io.StringIO(), np.insert(dark, at, np.arange(12), axis=1), form, ",")
    found = pixel_items(src, text.getvalue())
    check(found["pixels"], dark, "uint8")
    check(found[name], np.arange(12))


def test_a_label_that_could_be_at_either_end_gets_a_warning(src):
    (src / "a.csv").write_text(table(None, np.pad(PIXELS[:, :61], [(0, 0), (2, 2)]).tolist()))
    assert "first or the last" in pixel_csv.open_container(blob(src / "a.csv"), str(src)).warnings[0]


@pytest.mark.parametrize("prefix", ["", "pixel"])
def test_pixel_columns_that_were_sorted_as_text_are_put_back(src, prefix):
    order = sorted(range(64), key=str)
    check(
        pixel_items(src, table([f"{prefix}{n}" for n in order], PIXELS[:, order].tolist()))["pixels"], PIXELS, "uint8"
    )


@pytest.mark.parametrize(("last", "dtype"), [(256, "int16"), (-70000, "int32"), (0.1, "float64")])
def test_one_late_pixel_widens_them_all(src, last, dtype):
    rows = [*np.tile(PIXELS, (500, 1)).tolist(), [last] * 64]
    check(pixel_items(src, table(None, rows))["pixels"], np.array(rows), dtype)


def test_rows_longer_than_the_head_are_pixels_too(src):
    wide = np.tile(PIXELS[:3], 625)
    for header in (None, [f"p{n}" for n in range(40000)]):
        assert pixel_items(src, table(header, wide.tolist()))["pixels"].whole().tolist() == wide.tolist()


@pytest.mark.parametrize("last", ["1,2,3", "1," * 63, "1," * 64 + "1", "x," * 63 + "1"])
def test_a_bad_row_of_pixels_is_named(src, last):
    with pytest.raises(DatasetError, match=r"a\.csv: line 14 "):
        pixel_items(src, table([f"pixel{n}" for n in range(64)], PIXELS.tolist()) + last)


def test_tables_of_labels_are_not_pixels():
    hot, runs = (PIXELS > 200).astype(int).tolist(), " ".join(f"{100 * n + 1} 5" for n in range(32))
    for text in (
        table(["file", *(f"class{n}" for n in range(80))], [["a.jpg", *row, *row[:16]] for row in hot]),
        table(["id", *range(64)], [[n, *row] for n, row in enumerate(hot)]),
        table(None, [["a", *row] for row in hot]),
        table(["file", *(f"f{n}" for n in range(1024))], [["a.png", *row * 16] for row in PIXELS.tolist()]),
        table(["ImageId", "EncodedPixels"], [["a", runs], ["b", runs]]),
        table(["ImageId", "EncodedPixels"], [["a", "5 2 " * n] for n in range(32, 40)]),
        table(["ImageId", "Label"], [[1, 0]]),
        "",
    ):
        assert not pixel_csv.is_pixel_table(text.encode()), text[:80]


def test_a_flawed_label_does_not_change_the_others_in_silence(src):
    def with_last(cell):
        rows = [[label, *row] for label, row in zip([*[0, 1] * 5, 0, cell], PIXELS.tolist(), strict=True)]
        (src / "a.csv").write_text(table(["label", *(f"pixel{n}" for n in range(64))], rows))
        return src

    assert load(with_last(1))["train"]["label"] == [0, 1] * 6
    assert "not a whole number" in refusal(with_last(""))
    assert load(with_last("inf"), on_error="skip")["train"]["label"] == [*[0, 1] * 5, 0]
    assert "but for 'n/a'" in load(with_last("n/a")).warnings
