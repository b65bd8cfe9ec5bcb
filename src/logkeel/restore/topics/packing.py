"""From stored batches to batches that Produce takes. No I/O.

Produce takes one batch per partition and request, without holes. A large, whole batch goes as it is.
Small ones are joined, since a request costs as much as moving a few hundred records.
"""

from collections.abc import Iterator, Sequence

from logkeel.formats.kafka.batch import DELETE_HORIZON, HEADER, LOG_APPEND_TIME, BatchHeader
from logkeel.formats.kafka.compression import Codec
from logkeel.formats.kafka.records import codec_of
from logkeel.formats.kafka.splicing import (
    QUICKLY_JOINED,
    RECORD_OVERHEAD,
    ProduceBatch,
    RawRecord,
    is_plain,
    join_plain,
    pack,
    raw_records,
    whole_batch,
)

_WORTH_A_REQUEST_BYTES = 128 * 1024
_WORTH_A_REQUEST_RECORDS = 256

_Batch = tuple[BatchHeader, memoryview]


def outgoing_batches(
    batches: Sequence[_Batch], *, start: int, keep_holes: bool, room: int
) -> Iterator[tuple[int, ProduceBatch]]:
    """The records from offset `start` on, each batch with the original offset of its first.

    A joined batch stays within `room` bytes before compression, unless one record is larger.
    """
    if all(header.base_offset >= start and _stays_whole(header, room) for header, _ in batches):
        return _by_batch(batches, keep_holes, room)
    return _by_record(batches, start, keep_holes, room)


def _by_batch(batches: Sequence[_Batch], keep_holes: bool, room: int) -> Iterator[tuple[int, ProduceBatch]]:
    held: list[_Batch] = []
    size = count = 0
    for header, batch in batches:
        as_it_is, most = _goes_as_it_is(header), _most(header)
        if held and (
            as_it_is
            or size + most > room
            or count + header.record_count > QUICKLY_JOINED
            or (keep_holes and header.base_offset != held[-1][0].end_offset)
        ):
            yield held[0][0].base_offset, join_plain(held)
            held, size, count = [], 0, 0
        if as_it_is:
            yield header.base_offset, whole_batch(header, batch)
        else:
            held.append((header, batch))
            size, count = size + most - HEADER.size, count + header.record_count
    if held:
        yield held[0][0].base_offset, join_plain(held)


def _by_record(
    batches: Sequence[_Batch], start: int, keep_holes: bool, room: int
) -> Iterator[tuple[int, ProduceBatch]]:
    held: list[RawRecord] = []
    size, codec = HEADER.size, Codec.NONE
    for header, batch in batches:
        if header.end_offset <= start:
            continue
        as_it_is = header.base_offset >= start and _goes_as_it_is(header)
        if held and (as_it_is or codec_of(header) != codec):
            yield held[0][0], pack(held, codec)
            held, size = [], HEADER.size
        if as_it_is:
            yield header.base_offset, whole_batch(header, batch)
            continue
        codec = codec_of(header)
        records = raw_records(header, batch)
        most = _most(header)
        if not (codec or keep_holes) and header.base_offset >= start and size + most <= room:
            held += records
            size += most
            continue
        for record in records:
            if record[0] < start:
                continue
            weight = len(record[2]) + RECORD_OVERHEAD
            if held and (size + weight > room or (keep_holes and record[0] != held[-1][0] + 1)):
                yield held[0][0], pack(held, codec)
                held, size = [], HEADER.size
            held.append(record)
            size += weight
    if held:
        yield held[0][0], pack(held, codec)


def _most(header: BatchHeader) -> int:
    """Uncompressed records take no less in their batch than their contents do."""
    return header.size + RECORD_OVERHEAD * header.record_count


def _stays_whole(header: BatchHeader, room: int) -> bool:
    return (is_plain(header) and _most(header) <= room) or _goes_as_it_is(header)


def _goes_as_it_is(header: BatchHeader) -> bool:
    return (
        (header.size >= _WORTH_A_REQUEST_BYTES or header.record_count >= _WORTH_A_REQUEST_RECORDS)
        and header.record_count == header.last_offset_delta + 1
        and not header.attributes & (LOG_APPEND_TIME | DELETE_HORIZON)
    )
