"""A consumer's Fetch to and from bytes: version 13 by topic id, or 11 by name. No I/O.

kio takes tens of ms for a Fetch of 1,000 partitions, and there are several in a second.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kio.schema.errors import ErrorCode
from kio.schema.fetch.v11.request import FetchRequest as RequestByName
from kio.schema.fetch.v13.request import FetchRequest as RequestById

from logkeel.formats.kafka.varints import unsigned
from logkeel.kafka.brokers.replies import Reply
from logkeel.kafka.wire.codec import EncodedRequest, read_error_code

_REQUEST = struct.Struct(">iiiibii")
"""Replica, wait, least and most bytes, isolation, session and its epoch."""
_WANTED_BY_NAME = struct.Struct(">iiqqi")
_WANTED_BY_ID = struct.Struct(">iiqiqix")
_FOUND = struct.Struct(">ihq8xq")
"""Partition, error, high watermark and log start."""
_ID = struct.Struct("16s")
_ABORTED_TRANSACTION_BYTES = 16
_NO_DATA = b""


class Wanted(NamedTuple):
    partition: int
    epoch: int
    offset: int
    limit: int


class Found(NamedTuple):
    error: ErrorCode | None
    high_watermark: int
    log_start: int
    data: bytes | memoryview


@dataclass(frozen=True, slots=True, kw_only=True)
class FetchReply:
    error: ErrorCode
    throttle: float
    partitions: Mapping[tuple[bytes, int], Found]
    """By the topic's id or name, and the partition."""
    has_data: bool


def encode_fetch(
    topics: Sequence[tuple[bytes, Sequence[Wanted]]], *, by_id: bool, wait: float, limit: int
) -> EncodedRequest:
    """Each topic is its id or its name. The request opens no session, and reads uncommitted records too."""
    head = _REQUEST.pack(-1, round(wait * 1000), 1, limit, 0, 0, -1)
    body = b"".join([head, *(_by_id(topics) if by_id else _by_name(topics))])
    return EncodedRequest(schema=RequestById if by_id else RequestByName, pieces=(body,))


def _by_id(topics: Sequence[tuple[bytes, Sequence[Wanted]]]) -> Iterable[bytes]:
    yield unsigned(len(topics) + 1)
    for topic, partitions in topics:
        yield topic + unsigned(len(partitions) + 1)
        for partition, epoch, offset, limit in partitions:
            yield _WANTED_BY_ID.pack(partition, epoch, offset, -1, -1, limit)
        yield b"\0"
    yield b"\1\1\0"  # no forgotten topics, no rack, no tags


def _by_name(topics: Sequence[tuple[bytes, Sequence[Wanted]]]) -> Iterable[bytes]:
    yield len(topics).to_bytes(4)
    for topic, partitions in topics:
        yield len(topic).to_bytes(2) + topic + len(partitions).to_bytes(4)
        for partition, epoch, offset, limit in partitions:
            yield _WANTED_BY_NAME.pack(partition, epoch, offset, -1, limit)
    yield bytes(6)  # no forgotten topics, no rack


def decode_fetch(data: memoryview, *, by_id: bool) -> FetchReply:
    """`data` begins with its header, and the records are slices of it. Raises `MalformedData`."""
    reply = Reply(data, flexible=by_id)
    throttle, error, _session = reply.int32(), reply.error_code(), reply.int32()
    partitions, has_data = {}, False
    for _ in range(reply.count()):
        topic = reply.unpack(_ID)[0] if by_id else (reply.text() or "").encode()
        for _ in range(reply.count()):
            partition, code, high_watermark, log_start = reply.unpack(_FOUND)
            for _ in range(reply.count()):
                reply.take(_ABORTED_TRANSACTION_BYTES)
                reply.skip_tags()
            reply.place += 4  # the preferred replica
            records: bytes | memoryview = _NO_DATA
            if size := reply.count():
                records, has_data = reply.take(size), True
            reply.skip_tags()
            failure = read_error_code(code.to_bytes(2, signed=True), 0)[0] if code else None
            partitions[topic, partition] = Found(failure, high_watermark, log_start, records)
        reply.skip_tags()
    reply.skip_tags()
    return FetchReply(error=error, throttle=throttle / 1000, partitions=partitions, has_data=has_data)
