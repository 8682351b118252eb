"""The cells of an Excel workbook, as text."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from convert.sources.tables.table import TableError
from readers import limits
from readers.errors import DatasetError
from readers.extras import require

Rows = list[tuple[int, list[str]]]
_OLE = b"\xd0\xcf\x11\xe0"
_SAVE = "Open it in a spreadsheet program and save it as CSV"


def sheets(name: str, data: bytes) -> dict[str, Rows]:
    """Each sheet's rows that are not empty, with their numbers. A row ends at its last cell that is not empty."""
    if not data.startswith((b"PK", _OLE)):
        cause = "is empty" if not data else "is not an Excel workbook inside, whatever its name says"
        raise TableError(f"it {cause}. {_SAVE}")
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl remarks on styles and extensions that it drops
            return _xls(data) if data.startswith(_OLE) else _xlsx(name, data)
    except (TableError, DatasetError, MemoryError):
        raise
    except Exception as error:  # both libraries let any error of their parsers through
        raise TableError(f"it is cut short or damaged ({error}). Copy it again, or save it as CSV") from None


def _xlsx(name: str, data: bytes) -> dict[str, Rows]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {member.filename: member.file_size for member in archive.infolist()}
    if not any(re.fullmatch(r"xl/workbook\w*\.xml", member) for member in members):
        opendocument = "content.xml" in members or name.lower().endswith(".ods")
        kind = "an OpenDocument file" if opendocument else "a zip file other than an .xlsx workbook"
        raise TableError(f"it is {kind}, which is not read as a table. {_SAVE}")
    if sum(size for member, size in members.items() if member.endswith(".xml")) > limits.TABLE_BYTES:
        raise TableError(f"it unpacks to over the limit of 1 GiB for a table. {_SAVE}")
    load = require("openpyxl", "excel").load_workbook
    found: dict[str, Rows] = {}
    with closing(load(io.BytesIO(data), read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            found[sheet.title], blanks = _xlsx_rows(sheet)
            if blanks:
                with closing(load(io.BytesIO(data), read_only=True)) as formulas:
                    _refuse_formulas(formulas[sheet.title], blanks)
    return found


def _xlsx_rows(sheet: Any) -> tuple[Rows, set[str]]:
    """The rows, and the cells that are stored without a value."""
    sheet.reset_dimensions()  # some writers state a wrong size, which would cut the sheet
    rows, blanks = [], set()
    for row in sheet.iter_rows():
        rows.append([_text(cell.value, cell.number_format) for cell in row])
        blanks |= {c.coordinate for c in row if c.value is None and c.data_type == "n" and hasattr(c, "coordinate")}
    return _numbered(rows), blanks


def _refuse_formulas(sheet: Any, blanks: set[str]) -> None:
    """A program that writes a formula does not work it out, and the cell would pass for an empty one."""
    sheet.reset_dimensions()
    for row in sheet.iter_rows():
        for cell in row:
            if cell.data_type == "f" and cell.coordinate in blanks:
                raise TableError(
                    f"cell {cell.coordinate} of sheet {sheet.title!r} is a formula that was never worked out. {_SAVE}"
                )


def _xls(data: bytes) -> dict[str, Rows]:
    xlrd = require("xlrd", "excel")
    streams = {entry.name.lower() for entry in xlrd.compdoc.CompDoc(data, logfile=io.StringIO()).dirlist}
    if streams.isdisjoint({"workbook", "book"}):
        kind = "protected by a password" if "encryptedpackage" in streams else "an Office file but not a workbook"
        raise TableError(f"it is {kind}. Open it in the program that wrote it and save the table as CSV")
    try:
        book = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    except xlrd.XLRDError as error:  # encryption, for one
        raise TableError(f"it is a workbook that cannot be read ({error}). {_SAVE}") from None

    def text(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return _text(moment.time() if cell.value < 1 else moment)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        style = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        return _text(bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value, style and style.format_str)

    return {sheet.name: _numbered(list(map(text, row)) for row in sheet.get_rows()) for sheet in book.sheets()}


def _text(value: Any, style: str | None = None) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if value != int(value):
            return f"{value:.15g}"  # the digits that Excel keeps
        return str(int(value)).zfill(len(style) if style and not style.strip("0") else 0)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().removesuffix("T00:00:00")
    return "" if value is None else str(value).strip()


def _numbered(rows: Iterable[list[str]]) -> Rows:
    return [
        (number, cells[: max(at for at, cell in enumerate(cells) if cell) + 1])
        for number, cells in enumerate(rows, 1)
        if any(cells)
    ]
