"""The records of a TFRecord file, checked and parsed as `tf.train.Example` without TensorFlow."""

import struct
from collections.abc import Iterator
from functools import cache
from itertools import repeat
from typing import IO, Any

from convert.sources.containers.flat import damaged, inflate, to_scratch
from convert.sources.files.archives import Budget
from convert.sources.files.blobs import Blob
from readers.errors import DatasetError
from readers.extras import require

_HEADER = struct.Struct("<QI")
# tensorflow/core/example/{example,feature}.proto. Field 2 is that of a SequenceExample.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Integers" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type {
  name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes" number: 1 type: TYPE_MESSAGE type_name: ".Bytes" oneof_index: 0 }
  field { name: "float32" number: 2 type: TYPE_MESSAGE type_name: ".Floats" oneof_index: 0 }
  field { name: "int64" number: 3 type: TYPE_MESSAGE type_name: ".Integers" oneof_index: 0 }
}
message_type {
  name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".Features.FeatureEntry" }
  nested_type {
    name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_MESSAGE type_name: ".Feature" }
  }
}
message_type {
  name: "Example"
  field { name: "features" number: 1 type: TYPE_MESSAGE type_name: ".Features" }
  field { name: "sequences" number: 2 type: TYPE_BYTES }
}
"""


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def is_tfrecord(head: bytes) -> bool:
    """Whether uncompressed content begins with a length and its CRC-32C, worked out here so as to need no extra."""
    crc = 0xFFFFFFFF
    for byte in head[:8]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == _masked(crc ^ 0xFFFFFFFF)


def uncompressed(blob: Blob, scratch: str) -> Blob:
    """The file itself, or a copy in scratch space if it was written with GZIP or ZLIB."""
    head = blob.head(_HEADER.size)
    if is_tfrecord(head) or not head.startswith((b"\x1f\x8b", b"\x78")):
        return blob

    def blocks() -> Iterator[bytes]:
        budget = Budget(blob.size)
        for block in inflate(blob):
            budget.spend(len(block), blob)
            yield block

    return to_scratch(blob.name, blocks(), scratch)


@cache
def _example() -> Any:
    descriptors, pools, factory, text = (
        require(f"google.protobuf.{name}", "tfrecord")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory", "text_format")
    )
    pool = pools.DescriptorPool()
    pool.Add(text.Parse(_SCHEMA, descriptors.FileDescriptorProto()))
    return factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def not_examples(blob: Blob, what: str = "not tf.train.Example") -> DatasetError:
    return DatasetError(
        f"{blob.name}: its records are {what}, and dsferry reads only Examples. "
        "Parse them with tf.data in a Python dataset, and pass that to convert.convert."
    )


def examples(blob: Blob, file: IO[bytes], starts: list[int] | None = None) -> Iterator[tuple[int, Any]]:
    """Where each record ends, and its features by name: of those at `starts`, or else of all."""
    crc, parse = require("google_crc32c", "tfrecord").value, _example().FromString
    malformed = require("google.protobuf.message", "tfrecord").DecodeError
    read, end, last = file.read, 0, blob.size
    for wanted in starts or repeat(None):
        if (start := end if wanted is None else wanted) >= last:
            return
        if start != end:
            file.seek(start)
        header = read(_HEADER.size)
        size, check = _HEADER.unpack(header.ljust(_HEADER.size))
        end = start + _HEADER.size + size + 4
        if check != _masked(crc(header[:8])) or end > last:
            raise damaged(blob, f"the record at byte {start:,} is incomplete, or its length is wrong")
        data = read(size)
        if int.from_bytes(read(4), "little") != _masked(crc(data)):
            raise damaged(blob, f"the record at byte {start:,} fails its checksum")
        try:
            example = parse(data)
        except malformed:
            raise not_examples(blob) from None
        if example.sequences:
            raise not_examples(blob, "tf.train.SequenceExample")
        yield end, example.features.feature
