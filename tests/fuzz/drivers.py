"""Each function hands bytes to a parser, and uses the result as the parser's callers do.

Checksums are made to fit first: damage that fails one never reaches the code behind it. Where a parser takes
several inputs, `CUT` parts them.
"""

import base64
import hashlib
import json
import struct
import tempfile
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import zstandard
from crc32c import crc32c
from kio.index import load_response_schema

from logkeel.archive.objects import envelope, journal, keys
from logkeel.archive.objects.keyring import Keyring, parse_key
from logkeel.archive.objects.timeline_file import decode_timeline
from logkeel.archive.reading.journals import Journals
from logkeel.base.times import format_time, parse_time
from logkeel.config.kafka import keystores
from logkeel.config.kafka.jaas import parse_jaas
from logkeel.config.yaml_file import read_yaml
from logkeel.errors import ConfigError, MalformedData
from logkeel.formats.kafka import batch as kafka_batch
from logkeel.formats.kafka import kraft_files, partition_files, splicing
from logkeel.formats.kafka.compression import Codec, decompress
from logkeel.formats.kafka.records import Record, build_batch, read_records
from logkeel.formats.kafka.transactions import Transactions
from logkeel.formats.redpanda import batch as redpanda_batch
from logkeel.formats.redpanda import files as redpanda_files
from logkeel.formats.redpanda import kvstore
from logkeel.formats.redpanda.commands import read_command
from logkeel.formats.tiered import aiven
from logkeel.formats.topics import consumer_offsets, ksqldb
from logkeel.formats.topics import context as topic_context
from logkeel.inspection.history.topic_secrets import masked_value
from logkeel.kafka.wire import codec as wire
from logkeel.metadata.describe.diff import diff
from logkeel.metadata.describe.history import History
from logkeel.metadata.describe.manifest import manifest, record_json
from logkeel.metadata.records import codec
from logkeel.metadata.state.cluster import ClusterState
from logkeel.metadata.state.replay import Replay
from logkeel.metadata.state.snapshot import fold_snapshot, load_snapshot
from logkeel.restore.cluster.plan_file import read_cluster_plan
from logkeel.restore.cluster.tiered.remote_records import decode_remote, encode_remote
from logkeel.restore.kraft.voters import parse_voters
from logkeel.sources.kraft.commit_check import release
from logkeel.sources.topics.sharing import decode_topics, encode_topics
from logkeel.sources.topics.state_topics import named_by_connector, system_by_record
from logkeel.stores.options import parse_url

CUT = b"\n~cut~\n"
KEY = b"k" * 32
REPLIES = ((0, 10), (1, 11), (1, 17), (2, 7), (3, 8), (3, 12), (9, 8), (19, 7), (32, 4), (55, 2), (59, 1))
REPLY_SCHEMAS = [load_response_schema(*reply) for reply in REPLIES]


def _parts(data, count):
    return [*data.split(CUT, count - 1), *[b""] * count][:count]


def _text(data):
    """As an argument, a variable or a file's name arrives."""
    return data.decode(errors="surrogateescape")


@contextmanager
def _file(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        yield Path(file.name)


def _with_kafka_crcs(data):
    data, at = bytearray(data), 0
    while at + kafka_batch.HEADER.size <= len(data):
        end = at + kafka_batch.LENGTH_END + int.from_bytes(data[at + 8 : at + 12])
        struct.pack_into(">I", data, at + 17, crc32c(data[at + kafka_batch.CRC_START : end]))
        at = end
    return bytes(data)


def _with_redpanda_crcs(data):
    layout, batches, at = redpanda_batch.HEADER, [], 0
    while at + layout.size <= len(data):
        header = redpanda_batch.BatchHeader._make(layout.unpack_from(data, at))
        body = data[at + layout.size : at + max(header.size, layout.size)]
        batches.append(layout.pack(*redpanda_batch.sealed(header, body)) + body)
        at += len(batches[-1])
    return b"".join(batches) + data[at:]


def _metadata_batches(data):
    """Records' values, each after a byte that holds its control type, or 0."""
    for offset, part in enumerate(data.split(CUT)):
        key = b"\0\0\0" + part[:1] if any(part[:1]) else None
        yield build_batch([Record(offset, offset, key, part[1:])], leader_epoch=1, control=bool(key))


def _describe(state, changes=()):
    changes = [*changes, *diff(ClusterState(), state)]
    assert all(change.text.isprintable() for change in changes)
    json.dumps([manifest(state), [change.as_json() for change in changes]], allow_nan=False)


def kafka_batches(data):
    transactions = Transactions()
    for header, batch in kafka_batch.walk(_with_kafka_crcs(data)):
        if header.is_transactional:
            transactions.observe(0, header, batch)
            transactions.committed(0, header)
        list(read_records(batch))


def spliced_batches(data):
    for header, batch in kafka_batch.walk(data, check_crc=False):
        if loose := splicing.raw_records(header, batch):
            splicing.pack(loose, Codec.NONE).seal(1, 0, 0)
        assert [each[:2] for each in loose] == [each[:2] for each in read_records(batch)]


def compression(data):
    assert len(decompress(Codec(1 + sum(data[:1]) % 4), data[1:], 2**20)) <= 2**20


def committed_batches(data):
    data = _with_kafka_crcs(data)
    run = release(data, start=0, end=2**40, epoch_before=None, leader_epoch=9).run
    assert b"".join(batch for _, batch in kafka_batch.walk(run.data)) == data[: len(run.data)]


def metadata_record(data):
    [batch, *_] = _metadata_batches(data)
    [raw] = read_records(batch)
    record, version = codec.decode(raw, control=raw.key is not None)
    codec.encode(record, version)
    json.dumps(record_json(record), allow_nan=False)


def metadata_log(data):
    Replay().feed(_with_kafka_crcs(data))


def metadata_replay(data):
    history = History()
    replay = Replay(collect_faults=True, observer=history)
    replay.feed(b"".join(_metadata_batches(data)))
    _describe(replay.state, history.finish())
    load_snapshot(fold_snapshot(replay.state, epoch=1, timestamp=1), end_offset=1)


def metadata_snapshot(data):
    data = _with_kafka_crcs(data)
    check = kraft_files.SnapshotCheck()
    with suppress(MalformedData):
        check.feed(data[:100])
        check.feed(data[100:])
        check.finish()
    _describe(load_snapshot(data, end_offset=1).state)


def remote_record(data):
    record = decode_remote(data)
    assert decode_remote(encode_remote(record)) == record


def offset_commit(data):
    key, value = _parts(data, 2)
    if found := consumer_offsets.decode_key(key):
        consumer_offsets.partition_of(found.group, 50)
        assert consumer_offsets.decode_key(consumer_offsets.encode_key(found)) == found
    commit = consumer_offsets.decode_commit(value)
    assert consumer_offsets.decode_commit(consumer_offsets.encode_commit(commit)) == commit


def producer_snapshot(data):
    partition_files.decode_producers(data[:2] + crc32c(data[6:]).to_bytes(4) + data[6:])


def kafka_reply(data):
    _, end = wire.decode(REPLY_SCHEMAS[sum(data[:1]) % len(REPLIES)], data, 1)
    assert end <= len(data)


def redpanda_log(data):
    for _, batch in redpanda_batch.walk(_with_redpanda_crcs(data), check_crc=True):
        read_command(batch)


def redpanda_snapshot(data):
    metadata, payload = _parts(data, 2)
    data = redpanda_files.build_frame(metadata) + payload
    redpanda_files.snapshot_cluster_uuid(data)
    check = redpanda_files.PayloadCheck(redpanda_files.read_snapshot_head(data))
    check.feed(data)
    check.finish()


def redpanda_kvstore_log(data):
    store, _ = kvstore.load_kvstore({"0-0-v1.log": _with_redpanda_crcs(data)})
    store = store.rewound(5)
    assert kvstore.read_snapshot(kvstore.build_snapshot(store))[2] == store.entries


def redpanda_kvstore_snapshot(data):
    """Its records' CRC is checked last, after all of them were parsed."""
    metadata, batch = _parts(data, 2)
    batch = batch[:4] + crc32c(batch[8:65]).to_bytes(4, "little") + batch[8:]
    kvstore.load_kvstore({"snapshot": redpanda_files.build_frame(metadata) + batch})


def aiven_segment(data):
    text, chunk_list, stored = _parts(data, 3)
    aiven.prefix_in_metadata(stored)
    packed = base64.b64encode(zstandard.compress(chunk_list))
    found = aiven.parse_manifest(text.replace(b"CHUNKS", packed, 1))
    decoder = aiven.SegmentDecoder(found, {})
    decoder.index(stored, found.segment_indexes.producer_snapshot)
    list(decoder.log(stored))


def ksqldb_file(data):
    for command in ksqldb.parse_file(data):
        assert command.query_number >= 0
        assert ksqldb.parse_file(ksqldb.encode_line(command.key, command.value)) == [command]


def state_record(data):
    key, value = _parts(data, 2)
    system_by_record(key, value)
    named_by_connector(key, value)
    masked_value(key, value)


def frame(number, content):
    return struct.pack("<II", 0x184D2A5A + number, len(content)) + content


def sealed(text, body):
    head = frame(0, text + bytes(32))[:-32]
    data = head + hashlib.sha256(head).digest() + body + frame(3, bytes(32))[:-32]
    return data + hashlib.sha256(data).digest()


def object_fields(data):
    text, marks, content = _parts(data, 3)
    body = frame(1, marks and zstandard.compress(marks)) + zstandard.compress(content)
    envelope.unseal(sealed(text, body), Keyring())


def object_frames(data):
    with suppress(MalformedData):
        envelope.read_header(data)
    envelope.unseal(sealed(*_parts(data, 2)), Keyring([KEY]))


def journal_index(data):
    frame = struct.pack("<II", 0x184D2A5E, len(text := zstandard.compress(data)) + 64) + text
    name = journal.JournalName.of_round("0" * 16, 0)
    _read_members(journal.read_index(name, frame + hashlib.sha256(frame).digest() + bytes(32), Keyring()))


def damaged_journal(data):
    _read_members(journal.search_members(journal.JournalName.of_round("0" * 16, 0), data, "a fault"))


def _read_members(found):
    assert sum(map(len, found.timelines.values())) == len(found.members)
    for folder, lines in found.members.items():
        for line in lines:
            Journals(None, Keyring(), None).member(found, folder, line)


def timeline_file(data):
    decode_timeline(data + b',\n  "sha256": "%s"\n}\n' % hashlib.sha256(data).hexdigest().encode())


def context_file(data):
    context = topic_context.decode_context({topic_context.FILE: data})
    assert topic_context.decode_context(topic_context.encode_context(context)) == context


def names(data):
    text = _text(data)
    for parse in (
        keys.parse_name,
        keys.parse_timeline,
        journal.parse_journal_name,
        kraft_files.parse_segment_name,
        kraft_files.parse_snapshot_name,
        redpanda_files.parse_segment_name,
        aiven.parse_object_name,
        ksqldb.topic_of_file,
    ):
        parse(text)
    assert decode_topics(encode_topics(decode_topics(data))) == decode_topics(data)
    keys.parse_log(f"{text}/")


def log_name(data):
    assert keys.parse_log(keys.log_folder(_text(data))) == _text(data)


def key_file(data):
    assert len(parse_key(data, "the file")) == 32


def properties(data):
    kraft_files.parse_node_identity(data)


def jaas(data):
    """Its caller turns a plain ValueError into a ConfigError."""
    try:
        parse_jaas(_text(data))
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise ConfigError(str(error)) from None


def truststore(data):
    keystores.load_authorities(
        keystores.KeyFile(data=data, origin="ca_file"), keystores.Password(origin="password")
    )


def yaml_file(data):
    with _file(data) as path:
        json.dumps(read_yaml(path).values, ensure_ascii=False).encode()


def time(data):
    format_time(parse_time(_text(data), datetime(2026, 3, 1, 15, tzinfo=UTC)))


def voter(data):
    parse_voters(_text(data).split(","))


def store_url(data):
    parse_url(_text(data))


def plan_file(data):
    with _file(data) as path:
        plan = read_cluster_plan(path)
    plan.complete(plan.controllers.unseal(KEY))
