"""What the bucket of Aiven's tiered-storage plugin adds to the backup. It is only listed and read.

Only topic ids that the backup knows are looked at, because clusters may share a bucket.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from logkeel.base.tasks import fetch_all
from logkeel.errors import (
    KeyUnavailable,
    MalformedData,
    ObjectMissing,
    StoreDenied,
    StoreMissing,
    UnsupportedVersion,
)
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.partition_files import NO_TRANSACTION, decode_producers
from logkeel.formats.kafka.transactions import OpenTransaction
from logkeel.formats.tiered import aiven
from logkeel.formats.tiered.aiven_keys import WrappingKey
from logkeel.metadata.records.ids import Uuid
from logkeel.restore.cluster.tiered.remote_records import (
    EpochStart,
    SegmentId,
    SegmentRecord,
    SegmentState,
    TieredPartition,
)
from logkeel.restore.cluster.tiered.remote_segments import RemoteSegments, Segment
from logkeel.restore.cluster.tiered.seeding import Seed
from logkeel.stores.protocol import Store

UNREADABLE = (KeyUnavailable, MalformedData, ObjectMissing, UnsupportedVersion)
_OBJECTS = {aiven.LOG, aiven.INDEXES, aiven.MANIFEST}
_MAX_MANIFEST_BYTES = 32 * 2**20


class AivenBucket:
    def __init__(self, store: Store, prefix: str, keys: Mapping[str, WrappingKey]) -> None:
        """`prefix` is the plugin's `key.prefix`, as far as the store's URL does not hold it."""
        self.url = store.url
        self.added = 0
        """Segments that the backup did not know to be whole."""
        self.unheard_of: list[Segment] = []
        """Those of them that it did not know at all."""
        self._store = store
        self._prefix = prefix
        self._keys = keys
        self._one_segment = asyncio.Lock()
        """A segment is read whole, and may have a gigabyte."""

    async def reconcile(self, name: str, topic_id: Uuid, known: RemoteSegments) -> list[str]:
        """Adds a topic's newer segments, and marks its missing ones. Returns why some could not be added."""
        folder = self._prefix + aiven.topic_folder(name, topic_id)
        objects: dict[tuple[int, int, Uuid], set[str]] = defaultdict(set)
        try:
            listing = await self._store.list(folder)
        except (StoreDenied, StoreMissing) as error:  # its advice names the settings of the backup's store
            raise type(error)(f"--aiven-bucket is read as a store is: {error}") from None
        for listed in listing:
            if parsed := aiven.parse_object_name(listed.key.removeprefix(folder)):
                objects[parsed.partition, parsed.start_offset, parsed.segment_id].add(parsed.suffix)
        whole = {place for place, suffixes in objects.items() if suffixes == _OBJECTS}
        for (owner_id, number), partition in known.partitions.items():
            for segment in partition.segments.values() if owner_id == topic_id else ():
                if (number, segment.start, segment.id) not in whole and not self._has_other_prefix(segment):
                    partition.missing.add(segment.id)

        async def add(place: tuple[int, int, Uuid]) -> str | None:
            number, start, segment_id = place
            owner = TieredPartition(name=name, topic_id=topic_id, partition=number)
            partition = known.of(owner)
            segment = partition.segments.get(segment_id)
            if segment and segment.state != SegmentState.COPY_STARTED:
                return None
            identity = SegmentId(owner=owner, id=segment_id)
            try:
                record = (
                    segment.record
                    if segment
                    else _record(identity, start, await self._manifest(identity, start))
                )
                finished = Segment(record=record, state=SegmentState.COPY_FINISHED)
                partition.add(finished)
            except UNREADABLE as error:
                return f"{self._key(identity, start, aiven.MANIFEST)}: {error}"
            self.added += 1
            if segment is None:
                self.unheard_of.append(finished)
            return None

        return [fault for fault in await fetch_all(sorted(whole), add) if fault]

    async def open_transactions(self, seed: Seed) -> list[OpenTransaction]:
        """Those that the seed's last segment leaves open. Raises one of `UNREADABLE`.

        Its producer snapshot names them. Failing that, the segment's batches carry on from the snapshot of
        the one before.
        """
        last = seed.segments[-1]
        try:
            return list((await self._snapshot(last)).values())
        except MalformedData:
            before = [segment for segment in seed.segments if segment.end == last.start]
            if last.start and not before:
                raise
        found = await self._snapshot(before[0]) if before else {}
        decoder = aiven.SegmentDecoder(await self._manifest(last.record.segment, last.start), self._keys)
        async with self._one_segment:
            stored = await self._store.get(self._key(last.record.segment, last.start, aiven.LOG))
            await asyncio.to_thread(_track_open, found, decoder, stored, last.record.segment.owner.partition)
        return list(found.values())

    async def _snapshot(self, segment: Segment) -> dict[int, OpenTransaction]:
        identity = segment.record.segment
        manifest = await self._manifest(identity, segment.start)
        decoder = aiven.SegmentDecoder(manifest, self._keys)
        indexes = await self._store.get(self._key(identity, segment.start, aiven.INDEXES))
        return {
            entry.id: _transaction(identity.owner.partition, entry.id, entry.epoch, entry.transaction_start)
            for entry in decode_producers(decoder.index(indexes, manifest.segment_indexes.producer_snapshot))
            if entry.transaction_start != NO_TRANSACTION
        }

    async def _manifest(self, segment: SegmentId, start: int) -> aiven.Manifest:
        key = self._key(segment, start, aiven.MANIFEST)
        return aiven.parse_manifest(await self._store.get(key, first=_MAX_MANIFEST_BYTES))

    def _key(self, segment: SegmentId, start: int, suffix: str) -> str:
        owner = segment.owner
        name = aiven.ObjectName(owner.partition, start, segment.id, suffix)
        return f"{self._prefix}{aiven.topic_folder(owner.name, owner.topic_id)}{name}"

    def _has_other_prefix(self, segment: Segment) -> bool:
        """The plugin can remember the prefix that a segment was uploaded under."""
        prefix = aiven.prefix_in_metadata(segment.custom_metadata or b"")
        return prefix is not None and not f"{self.url}/{self._prefix}".endswith(f"/{prefix}")


def _record(identity: SegmentId, start: int, manifest: aiven.Manifest) -> SegmentRecord:
    facts = manifest.remote_log_segment_metadata
    if facts is None:
        raise UnsupportedVersion("it is from before September 2023, and does not give the segment's offsets")
    if (facts.id, facts.start_offset) != (identity.id, start):
        raise MalformedData("it describes another segment than its name does")
    return SegmentRecord(
        segment=identity,
        start_offset=start,
        last_offset=facts.end_offset,
        broker_id=facts.broker_id,
        max_timestamp=facts.max_timestamp_ms,
        event_timestamp=facts.event_timestamp_ms,
        epochs=tuple(EpochStart(epoch=e, offset=o) for e, o in sorted(facts.segment_leader_epochs.items())),
        size=manifest.chunk_index.original_file_size,
    )


def _transaction(partition: int, producer_id: int, epoch: int, first: int) -> OpenTransaction:
    return OpenTransaction(
        partition=partition, producer_id=producer_id, producer_epoch=epoch, first_offset=first, records=0
    )


def _track_open(
    found: dict[int, OpenTransaction], decoder: aiven.SegmentDecoder, stored: bytes, number: int
) -> None:
    rest = b""
    for chunk in decoder.log(stored):
        data, used = rest + chunk, 0
        for header, _ in walk(data, allow_torn_tail=True):
            used += header.size
            if header.is_control:
                found.pop(header.producer_id, None)
            elif header.is_transactional:
                first = _transaction(number, header.producer_id, header.producer_epoch, header.base_offset)
                found[header.producer_id] = replace(
                    found.get(header.producer_id, first), producer_epoch=header.producer_epoch
                )
        rest = data[used:]
    if rest:
        raise MalformedData("the segment ends inside a batch")
