"""Between the value of a record in the metadata log and its typed form."""

import functools
import struct
from typing import NamedTuple

from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.kafka.records import Record, control_key, control_type_of
from logkeel.formats.kafka.varints import read_unsigned, unsigned
from logkeel.metadata.records import partitions
from logkeel.metadata.records.definitions import AnyRecord, PartitionRecord
from logkeel.metadata.records.flexible import Reader, Writer, struct_reader, struct_writer
from logkeel.metadata.records.layouts import CONTROL_LAYOUTS, METADATA_LAYOUTS, NEWEST_KAFKA
from logkeel.metadata.records.schema import Layout

_FRAME_VERSION = 1


class Decoded(NamedTuple):
    """The version stands apart, so that records which say the same are equal."""

    record: AnyRecord
    version: int


class Encoded(NamedTuple):
    key: bytes | None
    value: bytes


def decode(raw: Record, *, control: bool) -> Decoded:
    """`control` says whether the record's batch is a control batch."""
    data = raw.value or b""
    try:
        if control:
            # A control record has no frame; its first field is its version.
            type_id, version, position = control_type_of(raw), struct.unpack_from(">h", data)[0], 0
        elif len(data) > 2 and data[0] == _FRAME_VERSION and data[1] | data[2] < 0x80:  # a byte each
            type_id, version, position = data[1], data[2], 3
        else:
            frame, position = read_unsigned(data, 0)
            if frame != _FRAME_VERSION:
                raise UnsupportedVersion(f"frame version {frame}")
            type_id, position = read_unsigned(data, position)
            version, position = read_unsigned(data, position)
        record, position = _reader(control, type_id, version)(data, position)
        if position != len(data):
            raise MalformedData(f"{len(data) - position} bytes follow its last field")
    except UnsupportedVersion as error:
        raise UnsupportedVersion(
            f"the record at offset {raw.offset} has {error}, which is unknown to this logkeel "
            f"(it knows Kafka up to {NEWEST_KAFKA}); upgrade logkeel"
        ) from None
    except MalformedData as error:
        raise MalformedData(f"the record at offset {raw.offset} is malformed: {error}") from None
    except (IndexError, struct.error):
        raise MalformedData(f"the record at offset {raw.offset} is malformed: it ends early") from None
    return Decoded(record, version)


def encode(record: AnyRecord, version: int) -> Encoded:
    """Refuses a record that holds more than `version` can."""
    key, frame, write = _writer(type(record).__name__, version)
    try:
        return Encoded(key, frame + write(record))
    except (MalformedData, struct.error, UnicodeEncodeError) as error:
        raise MalformedData(f"a {type(record).__name__} cannot be written: {error}") from None


@functools.cache
def _reader(control: bool, type_id: int, version: int) -> Reader:
    for layout in CONTROL_LAYOUTS if control else METADATA_LAYOUTS:
        if layout.type_id == type_id:
            if not 0 <= version <= layout.newest_version:
                raise UnsupportedVersion(
                    f"version {version} of {layout.struct.cls.__name__} (type {type_id})"
                )
            read = struct_reader(layout.struct, version)
            return partitions.partition_reader(version, read) if _has_shortcut(layout, version) else read
    raise UnsupportedVersion(f"{'control' if control else 'record'} type {type_id} (version {version})")


@functools.cache
def _writer(name: str, version: int) -> tuple[bytes | None, bytes, Writer]:
    for layout in METADATA_LAYOUTS + CONTROL_LAYOUTS:
        if layout.struct.cls.__name__ == name and 0 <= version <= layout.newest_version:
            write = struct_writer(layout.struct, version)
            if _has_shortcut(layout, version):
                write = partitions.partition_writer(version, write)
            if layout in CONTROL_LAYOUTS:
                return control_key(layout.type_id), b"", write
            return None, unsigned(_FRAME_VERSION) + unsigned(layout.type_id) + unsigned(version), write
    raise UnsupportedVersion(f"version {version} of {name} is unknown to this logkeel")


def _has_shortcut(layout: Layout, version: int) -> bool:
    return layout.struct.cls is PartitionRecord and version in partitions.KNOWN_VERSIONS
