"""A snapshot file (`<end offset>-<epoch>.checkpoint`): loading one, and folding a state into one.

A snapshot is a header batch, batches of records, and a footer batch. Offsets in it count from 0 and say
nothing about the log: only the file's name tells where in the log it stands.
"""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from logkeel.errors import MalformedData, Refused
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import Record, build_batch, read_records
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records import versions
from logkeel.metadata.records.codec import decode, encode
from logkeel.metadata.records.partitions import editable
from logkeel.metadata.state.cluster import ClusterState, InvalidChange, quota_order
from logkeel.metadata.state.transitions import apply

BATCH_BYTES = 512 * 1024
"""A batch ends once its records pass this. Kafka reads batches of up to 8 MiB."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    state: ClusterState
    end_offset: int
    """The first offset of the log that it does not hold."""
    epoch: int
    timestamp: int
    """Of the last record that it holds, in milliseconds."""


def load_snapshot(data: bytes | memoryview, *, end_offset: int) -> Snapshot:
    """`end_offset` comes from the file's name.

    The snapshot at offset 0 is the one that formatting writes. Kafka 4.x keeps the bootstrap records in it,
    but they are not state yet: the first leader appends them to the log. So only its voters are taken.
    """
    state = ClusterState()
    header: r.SnapshotHeaderRecord | None = None
    epoch, count, ended = 0, 0, False
    for batch_header, batch in walk(data):
        control = batch_header.is_control
        for raw in read_records(batch):
            record, version = decode(raw, control=control)
            if ended or raw.offset != count:
                raise MalformedData(f"the snapshot has missing or surplus records after its first {count}")
            count += 1
            if header is None:
                if not isinstance(record, r.SnapshotHeaderRecord):
                    raise MalformedData("the snapshot does not start with a header")
                header, epoch = record, batch_header.leader_epoch
            elif isinstance(record, r.SnapshotFooterRecord):
                ended = True
            elif control or end_offset > 0:
                try:
                    apply(state, record)
                except InvalidChange as error:
                    raise MalformedData(
                        f"record {raw.offset} of the snapshot, a {type(record).__name__}, "
                        f"cannot be replayed: {error}"
                    ) from None
                state.versions_read = state.versions_read.after_reading(record, version)
    if header is None or not ended:
        raise MalformedData("the snapshot is empty or cut short: it has no footer")
    timestamp = header.last_contained_log_timestamp
    return Snapshot(state=state, end_offset=end_offset, epoch=epoch, timestamp=timestamp)


def fold_snapshot(state: ClusterState, *, epoch: int, timestamp: int) -> bytes:
    """The snapshot of `state`. Equal states with the same record versions give equal bytes."""
    if not (state.metadata_version or state.brokers or state.topics):
        raise Refused(
            "at this point the log has not yet set a metadata.version, and Kafka cannot start from that; "
            "choose a later point"
        )
    opening: list[r.ControlRecord] = [
        r.SnapshotHeaderRecord(version=0, last_contained_log_timestamp=timestamp)
    ]
    if state.kraft_version:
        if state.voters is None:
            raise Refused(
                "the quorum is dynamic, but at this point it has no voters yet; choose a later point"
            )
        opening += (r.KRaftVersionRecord(version=0, kraft_version=state.kraft_version), state.voters)

    file = io.BytesIO()  # joining the batches would hold all twice
    offset = 0

    def write(records: Iterable[tuple[r.AnyRecord, int]], *, control: bool) -> None:
        nonlocal offset
        pending: list[Record] = []
        size = 0
        for record, version in records:
            if size >= BATCH_BYTES and not control:
                file.write(build_batch(pending, leader_epoch=epoch))
                pending, size = [], 0
            key, value = encode(record, version)
            pending.append(Record(offset, timestamp, key, value))
            offset += 1
            size += len(value)
        if pending:
            file.write(build_batch(pending, leader_epoch=epoch, control=control))

    write(((record, 0) for record in opening), control=True)
    write(_records_of(state), control=False)
    write([(r.SnapshotFooterRecord(version=0), 0)], control=True)
    return file.getvalue()


def _records_of(state: ClusterState) -> Iterator[tuple[r.MetadataRecord, int]]:
    """In Kafka's order: metadata.version governs all that follows, and a topic precedes its partitions."""
    written = state.record_versions
    for name in sorted(state.features, key=_feature_order):
        yield state.features[name], 0
    if written.zk_migration or state.zk_migration.zk_migration_state:
        yield state.zk_migration, 0
    for node in sorted(state.brokers):
        yield state.brokers[node], written.broker
    for node in sorted(state.controllers):
        yield state.controllers[node], 0

    has_directories = written.partition >= versions.partition_record_version(versions.DIRECTORIES)
    for topic in sorted(state.topics.values(), key=lambda topic: topic.name):
        yield r.TopicRecord(name=topic.name, topic_id=topic.id, unknown_tags=topic.unknown_tags), 0
        for _, partition in sorted(topic.partitions.items()):
            if not has_directories:
                bare = editable(partition)
                bare.directories = ()
                partition = bare.freeze()
            yield partition, written.partition

    for _, configs in sorted(state.configs.items()):
        yield from ((config, 0) for _, config in sorted(configs.items()))
    for entity in sorted(state.quotas, key=quota_order):
        yield from ((quota, 0) for _, quota in sorted(state.quotas[entity].items()))
    if state.producer_ids:
        yield state.producer_ids, 0
    yield from ((acl, 0) for _, acl in sorted(state.acls.items()))
    yield from ((credential, 0) for _, credential in sorted(state.scram_credentials.items()))
    yield from ((token, 0) for _, token in sorted(state.tokens.items()))


def _feature_order(name: str) -> tuple[bool, bool, str]:
    """Of two metadata versions the later counts, and a cluster that has both has moved to Confluent's."""
    return name != versions.METADATA_VERSION, name != versions.CONFLUENT_METADATA_VERSION, name
