"""From stored batches to batches that Produce takes. No I/O.

Produce takes one batch per partition and request, without holes. A large, whole batch goes as it is.
Small ones are joined, since a request costs as much as moving a few hundred records.
"""

from collections.abc import Iterable, Iterator

from logkeel.formats.kafka.batch import DELETE_HORIZON, HEADER, LOG_APPEND_TIME, BatchHeader
from logkeel.formats.kafka.compression import Codec
from logkeel.formats.kafka.records import codec_of
from logkeel.formats.kafka.splicing import (
    RECORD_OVERHEAD,
    ProduceBatch,
    RawRecord,
    pack,
    raw_records,
    whole_batch,
)

_WORTH_A_REQUEST_BYTES = 128 * 1024
_WORTH_A_REQUEST_RECORDS = 256


def outgoing_batches(
    batches: Iterable[tuple[BatchHeader, memoryview]], *, start: int, keep_holes: bool, room: int
) -> Iterator[tuple[int, ProduceBatch]]:
    """The records from offset `start` on, each batch with the original offset of its first.

    A joined batch stays within `room` bytes before compression, unless one record is larger.
    """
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
        # Uncompressed records take no less in their batch than their contents do.
        most = header.size + RECORD_OVERHEAD * len(records)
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


def _goes_as_it_is(header: BatchHeader) -> bool:
    return (
        (header.size >= _WORTH_A_REQUEST_BYTES or header.record_count >= _WORTH_A_REQUEST_RECORDS)
        and header.record_count == header.last_offset_delta + 1
        and not header.attributes & (LOG_APPEND_TIME | DELETE_HORIZON)
    )
