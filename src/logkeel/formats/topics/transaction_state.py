"""The records of `__transaction_state`, in which coordinators log each step of a transaction."""

import struct
from enum import IntEnum

from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.kafka import varints

TOPIC = "__transaction_state"

VALUE_HEAD = struct.Struct(">hqh4xb")
"""A value's version, producer id, producer epoch and status. Its partitions follow."""
_NEWEST_VERSION = 1
_I16, _I32 = struct.Struct(">h"), struct.Struct(">i")


class Status(IntEnum):
    EMPTY = 0
    """A producer has been given its epoch."""
    ONGOING = 1
    PREPARE_COMMIT = 2
    """It names every partition, and has the epoch that the markers will bear."""
    PREPARE_ABORT = 3
    COMPLETE_COMMIT = 4
    COMPLETE_ABORT = 5


def decode_partitions(value: bytes) -> tuple[list[tuple[str, int]], int]:
    """The topics and partitions that a record's value names, and the position after them."""
    found: list[tuple[str, int]] = []
    position = VALUE_HEAD.size

    def length(layout: struct.Struct) -> int:
        nonlocal position
        if version:
            size, position = varints.read_unsigned(value, position)
            return max(size - 1, 0)
        position += layout.size
        return max(int(layout.unpack_from(value, position - layout.size)[0]), 0)

    try:
        version = VALUE_HEAD.unpack_from(value)[0]
        if not 0 <= version <= _NEWEST_VERSION:
            raise UnsupportedVersion(
                f"a record of {TOPIC} has version {version}, which this logkeel does not know; "
                "upgrade logkeel"
            )
        for _ in range(length(_I32)):
            size = length(_I16)
            topic = value[position : position + size].decode(errors="replace")
            position += size
            count = length(_I32)
            found += ((topic, number) for number in struct.unpack_from(f">{count}i", value, position))
            position += count * _I32.size
            if version:
                position = _past_tags(value, position)
    except struct.error:
        raise MalformedData(f"a record of {TOPIC} ends inside a field") from None
    return found, position


def _past_tags(value: bytes, position: int) -> int:
    count, position = varints.read_unsigned(value, position)
    for _ in range(count):
        size, position = varints.read_unsigned(value, varints.read_unsigned(value, position)[1])
        position += size
    return position
