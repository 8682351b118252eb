"""Checks on a column of values that are stored as they came."""

from dataclasses import replace
from typing import Any

import numpy as np

from convert.prepare.log import BatchLog
from convert.prepare.pictures import ImageFile
from convert.values.fields import widen_all
from readers import limits
from readers.schema import Field, Values


def encode_text(field: Field, texts: Values, log: BatchLog) -> list[bytes]:
    try:
        return list(map(str.encode, texts))
    except (TypeError, UnicodeError):
        encoded = []
    for row, text in enumerate(texts):
        try:
            encoded.append(b"" if row in log.bad else text.encode())
        except UnicodeError:
            log.reject(row, f"field {field.name!r} is not valid Unicode")
            encoded.append(b"")
    return encoded


def is_too_large(value: Any) -> bool:
    data = value.data if isinstance(value, ImageFile) else value
    return (len(data) if isinstance(data, bytes) else np.asarray(data).nbytes) > limits.VALUE_BYTES


def too_large(field: Field) -> str:
    return f"field {field.name!r} is over the limit of 1 GiB for one value"


def check_sizes(field: Field, values: Values, log: BatchLog) -> None:
    if field.kind == "text" and max(map(len, values)) <= limits.VALUE_BYTES:
        return
    for row, value in enumerate(values):
        if row not in log.bad and is_too_large(value):
            log.reject(row, too_large(field))


def covering(field: Field, values: Values, log: BatchLog) -> Field:
    """Some sources know only their first values' shape and type, so a list of arrays is held against those."""
    if field.is_blob or field.kind == "label" or not isinstance(values, list):
        return field
    forms = {
        (value.dtype, value.shape): row
        for row, value in enumerate(values)
        if isinstance(value, np.ndarray) and row not in log.bad
    }
    for (dtype, shape), row in forms.items():
        field = widen_all((field,), (replace(field, dtype=dtype.name, shape=shape),), log.name(row))[0]
    return field
