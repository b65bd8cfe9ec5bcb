"""kio is the oracle."""

import uuid
from contextlib import suppress
from datetime import timedelta

import pytest
from kio.schema.errors import ErrorCode
from kio.schema.fetch import v11, v13

from logkeel.errors import MalformedData
from logkeel.kafka.brokers.fetch_codec import Found, Wanted, decode_fetch, encode_fetch
from tests.support.kafka.scripted import to_bytes

IDS = {"few": uuid.UUID(int=2**127 + 1), "many": uuid.UUID(int=2)}
RECORDS = bytes(range(256)) * 100

pytestmark = pytest.mark.parametrize("by_id", [True, False])


def naming(name, by_id):
    return {"topic_id": IDS[name]} if by_id else {"topic": name}


def key(name, by_id):
    return IDS[name].bytes if by_id else name.encode()


def test_a_request_is_what_kio_would_write(by_id):
    schema = (v13 if by_id else v11).request
    topics = [
        ("few", [Wanted(7, -1, 2**40, 1)]),
        ("many", [Wanted(number, 3, number, 2**22) for number in range(200)]),
        ("few", [Wanted(0, 0, 0, 5)]),
    ]

    def partition(wanted):
        number, epoch, offset, limit = wanted
        return schema.FetchPartition(
            partition=number, current_leader_epoch=epoch, fetch_offset=offset, partition_max_bytes=limit
        )

    expected = schema.FetchRequest(
        max_wait=timedelta(seconds=0.1),
        min_bytes=1,
        max_bytes=999,
        topics=tuple(
            schema.FetchTopic(**naming(name, by_id), partitions=tuple(map(partition, wanted)))
            for name, wanted in topics
        ),
        forgotten_topics_data=(),
    )
    encoded = encode_fetch(
        [(key(n, by_id), wanted) for n, wanted in topics], by_id=by_id, wait=0.1, limit=999
    )
    assert (encoded.schema, b"".join(encoded.pieces)) == (type(expected), to_bytes(expected))


def reply(by_id, records=RECORDS, idle=200):
    schema = (v13 if by_id else v11).response

    def partition(number, code=ErrorCode.none, records=None, aborted=None, **more):
        return schema.PartitionData(
            partition_index=number,
            error_code=code,
            high_watermark=2**40 + number,
            last_stable_offset=5,
            log_start_offset=number,
            aborted_transactions=aborted,
            records=records,
            **more,
        )

    tagged = {"current_leader": schema.LeaderIdAndEpoch(leader_id=2, leader_epoch=9)} if by_id else {}
    few = (
        partition(
            0, records=records, aborted=(schema.AbortedTransaction(producer_id=1, first_offset=2),) * 2
        ),
        partition(1, ErrorCode.fenced_leader_epoch, **tagged),
        partition(2, ErrorCode.unknown_server_error, records=b"", aborted=()),
    )
    responses = (
        schema.FetchableTopicResponse(**naming("few", by_id), partitions=few),
        schema.FetchableTopicResponse(**naming("many", by_id), partitions=tuple(map(partition, range(idle)))),
    )
    whole = schema.FetchResponse(
        throttle_time=timedelta(seconds=1.5), error_code=ErrorCode.none, responses=responses
    )
    return bytes(5 if by_id else 4) + to_bytes(whole)


def test_a_reply_that_kio_wrote_is_read(by_id):
    found = decode_fetch(memoryview(reply(by_id)), by_id=by_id)
    assert (found.error, found.throttle, found.has_data) == (ErrorCode.none, 1.5, True)
    assert found.partitions == {
        (key("few", by_id), 0): Found(None, 2**40, 0, RECORDS),
        (key("few", by_id), 1): Found(ErrorCode.fenced_leader_epoch, 2**40 + 1, 1, b""),
        (key("few", by_id), 2): Found(ErrorCode.unknown_server_error, 2**40 + 2, 2, b""),
        **{(key("many", by_id), number): Found(None, 2**40 + number, number, b"") for number in range(200)},
    }
    assert not decode_fetch(memoryview(reply(by_id, records=b"")), by_id=by_id).has_data


def test_a_reply_that_is_cut_short_anywhere_is_refused(by_id):
    whole = memoryview(reply(by_id, records=b"batch", idle=1))
    for size in range(len(whole)):
        with pytest.raises(MalformedData):
            decode_fetch(whole[:size], by_id=by_id)


def test_a_flipped_byte_raises_nothing_but_malformed_data(by_id):
    whole = reply(by_id, records=b"batch", idle=1)
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 0xFF
        with suppress(MalformedData):
            decode_fetch(memoryview(bytes(damaged)), by_id=by_id)
