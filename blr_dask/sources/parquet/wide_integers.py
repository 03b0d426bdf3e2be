"""The footer of a Parquet file with 128-bit integers, as polars writes them.

pyarrow refuses the whole file, because the Arrow schema in the footer declares a width that it lacks. Dropping that
schema would lose the other columns' zones, durations and periods, so only the declared width is changed.
"""

import base64
import re
import struct
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from blr_dask.sources.storage import read_range

# Positions of fields in the FlatBuffers tables of Arrow's Message.fbs and Schema.fbs.
_MESSAGE_HEADER = 2
_SCHEMA_FIELDS = 1
_FIELD_TYPE_CODE = 2
_FIELD_TYPE = 3
_FIELD_CHILDREN = 5
_INT_WIDTH = 0
_INT_CODE = 2
_IPC_PREFIX_BYTES = 8


def readable_footer(location: str) -> pq.FileMetaData:
    """The footer, changed so that pyarrow takes each 128-bit integer for 16 plain bytes."""
    length = int.from_bytes(read_range(location, -8, None)[:4], "little")
    footer = read_range(location, -8 - length, None)
    for encoded in re.findall(rb"(?s)ARROW:schema.{2,6}?(/////[\w+/]+=*)", footer):
        footer = footer.replace(encoded, base64.b64encode(_narrowed(base64.b64decode(encoded))))
    return pq.read_metadata(pa.BufferReader(footer))


def _narrowed(message: bytes) -> bytearray:
    data = bytearray(message)
    schema = _target(data, _slot(data, _target(data, _IPC_PREFIX_BYTES), _MESSAGE_HEADER))
    for field in _fields(data, _slot(data, schema, _SCHEMA_FIELDS)):
        if data[_slot(data, field, _FIELD_TYPE_CODE)] == _INT_CODE:
            width = _slot(data, _target(data, _slot(data, field, _FIELD_TYPE)), _INT_WIDTH)
            data[width] = min(data[width], 64)
    return data


def _fields(data: bytearray, slot: int) -> Iterator[int]:
    """The fields in the vector to which a slot points, and all their descendants."""
    vector = _target(data, slot)
    for number in range(_integer(data, vector) if slot else 0):
        field = _target(data, vector + 4 + 4 * number)
        yield field
        yield from _fields(data, _slot(data, field, _FIELD_CHILDREN))


def _slot(data: bytearray, table: int, position: int) -> int:
    """Where a table holds one of its fields, or 0 if it lacks that."""
    layout = table - _integer(data, table)
    entry = 4 + 2 * position
    offset = _integer(data, layout + entry, "<H") if entry < _integer(data, layout, "<H") else 0
    return offset and table + offset


def _target(data: bytearray, slot: int) -> int:
    return slot + _integer(data, slot)


def _integer(data: bytearray, position: int, form: str = "<i") -> int:
    return int(struct.unpack_from(form, data, position)[0])
