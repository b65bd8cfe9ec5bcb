"""What goes into a topic comes back out of its restore, as an independent client reads both."""

import random
import time

from logkeel.formats.kafka.batch import HEADER, walk
from logkeel.formats.kafka.compression import Codec
from logkeel.formats.kafka.records import codec_of
from tests.support.kafka.admin import delete_records
from tests.support.scenarios.topic_restore import EAGER_COMPACTION, numbered, send, without_offsets

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
FOREVER = 2**63 - 1
ROOMY = {"message.max.bytes": 8_000_000, "batch.size": 8_000_000}
TEXT = b"compressible " * 40
ODD = [
    {"key": b"tombstone", "value": None},
    {"key": None, "value": TEXT},
    {"key": None, "value": None},
    {"key": b"", "value": b""},
    {"key": b"\xff\x00\xfe", "value": bytes(range(256))},
    {"value": TEXT, "headers": [("null", None), ("empty", b""), ("twice", b"1"), ("twice", b"2"), ("", b"")]},
    *({"value": TEXT, "timestamp": stamp} for stamp in (1, 2**62, -1, 1_700_000_000_123, -5, 2**41)),
]


def test_odd_records_come_back_exactly_under_every_codec(any_scene):
    scene = any_scene
    limits = {"max.message.bytes": 8_000_000, "message.timestamp.after.max.ms": FOREVER, "retention.ms": -1}
    topic = scene.kafka.create_topic(partitions=len(CODECS), config=limits)
    huge = random.Random(0).randbytes(1_500_000) + TEXT * 1000
    timeless = [{"value": TEXT, "timestamp": -1}] * 2
    for index, codec in enumerate(CODECS):
        batches = (timeless, ODD, [huge], [TEXT] * 2000, ODD[::-1], [TEXT])
        scene.send(topic, *batches, partition=index, **ROOMY, **{"compression.type": codec})
    # The topic no longer takes what it holds.
    scene.configure(topic, {"max.message.bytes": "100000", "message.timestamp.after.max.ms": "1000"})
    original, config = scene.read(topic), scene.config(topic)
    scene.back_up(topic)
    scene.kafka.delete_topic(topic)

    result = scene.restore(topic)

    assert len(original) == len(CODECS) * (2004 + 2 * len(ODD))
    assert scene.read(topic) == original
    assert scene.config(topic) == config
    assert f"Restored {len(original)} records" in result.out
    for index, codec in enumerate(CODECS):
        assert Codec[codec.upper()] in {codec_of(h) for h, _ in walk(scene.log_bytes(topic, index))}


def test_only_committed_transactions_come_back(any_scene):
    scene = any_scene
    topic = scene.kafka.create_topic(partitions=2)
    good, bad, slow = (scene.transactional(topic) for _ in range(3))
    for client in (good, bad):
        client.begin_transaction()
    for round_number in range(2):
        send(good, topic, [b"committed-%d" % round_number])
        send(bad, topic, [b"aborted"])
    send(good, topic, numbered(300), partition=1)
    good.commit_transaction()
    bad.abort_transaction()
    bad.begin_transaction()
    send(bad, topic, [b"second attempt"])
    bad.commit_transaction()
    slow.begin_transaction()
    send(slow, topic, [b"open"])
    scene.send(topic, [b"behind the open one"])
    scene.kafka.wait_for_end(topic, 10)
    scene.kafka.wait_for_end(topic, 301, partition=1)
    scene.back_up(topic)
    slow.abort_transaction()
    scene.kafka.wait_for(lambda: len(scene.read(topic)) == 304, "the last transaction to end")
    original = scene.read(topic)

    packed = scene.restore(topic, "--as", f"{topic}-packed", "--json")
    spaced = scene.copy(topic, "--preserve-offsets")

    assert without_offsets(scene.read(f"{topic}-packed", "read_uncommitted")) == without_offsets(original)
    assert packed.facts("aborted_left_out") == [{"count": 2}]
    assert packed.facts("unfinished_left_out") == [{"count": 1}]
    assert "offsets differ from the original" in packed.err
    assert scene.read(spaced, "read_uncommitted") == scene.read(spaced) == original
    assert (scene.range(spaced), scene.range(spaced, 1)) == ((0, 10), (0, 301))


def test_compacted_batches_come_back_empty_or_without_their_tail(any_scene):
    scene = any_scene
    topic = scene.kafka.create_topic(partitions=len(CODECS), config=EAGER_COMPACTION)

    def keyed(*keys):
        return [{"key": key, "value": None if key == "deleted" else TEXT} for key in keys]

    for index, codec in enumerate(CODECS):
        options = {"partition": index, "compression.type": codec, "enable.idempotence": True}
        scene.send(topic, keyed("head", "kept", "hole", "also kept", "tail"), keyed("all"), **options)
        scene.send(topic, keyed("head", "hole", "tail", "all", "deleted"), **options)
    client = scene.producer()

    def cleaned():
        done = True
        for index in range(len(CODECS)):
            send(client, topic, keyed("filler"), index)
            counts = [
                (h.record_count, h.last_offset_delta + 1) for h, _ in walk(scene.log_bytes(topic, index))
            ]
            done = done and counts[:2] == [(2, 5), (0, 1)]
        return done

    scene.kafka.wait_for(cleaned, "the cleaner")
    scene.configure(topic, {"cleanup.policy": "delete"})
    scene.back_up(topic)

    def lasting(name):
        return [record for record in scene.read(name, "read_uncommitted") if record.key != b"filler"]

    original = lasting(topic)
    assert [record.offset for record in original] == [1, 3, 6, 7, 8, 9, 10] * len(CODECS)
    assert lasting(scene.copy(topic, "--preserve-offsets")) == original
    assert without_offsets(lasting(scene.copy(topic))) == without_offsets(original)


def test_a_large_batch_is_forwarded_with_its_bytes(scene):
    topic = scene.kafka.create_topic()
    scene.send(topic, numbered(5000), **{"compression.type": "zstd"})
    scene.back_up(topic)

    def bodies(name):
        return [bytes(batch[HEADER.size :]) for _, batch in walk(scene.log_bytes(name))]

    assert bodies(scene.copy(topic)) == bodies(topic)


def test_append_times_are_kept_and_the_topic_stamps_new_records_again(scene):
    config = {"message.timestamp.type": "LogAppendTime", "compression.type": "gzip"}
    topic = scene.kafka.create_topic(config=config)
    scene.send(topic, [{"value": TEXT, "timestamp": 7}] * 400, [{"value": b"small", "timestamp": 8}])
    scene.back_up(topic)

    copy = scene.copy(topic)

    assert scene.read(copy) == scene.read(topic)
    assert scene.config(copy) == config


def test_a_log_that_starts_late_starts_there_again(any_scene):
    scene = any_scene
    topic = scene.kafka.create_topic()
    scene.send(topic, numbered(2500), numbered(10, 2500))
    delete_records(scene.kafka, topic, 2500)
    scene.configure(topic, {"cleanup.policy": "compact"})
    scene.back_up(topic)

    copy = scene.copy(topic, "--preserve-offsets")

    assert scene.read(copy) == scene.read(topic)
    assert scene.range(copy) == (2500, 2510)
    assert scene.config(copy) == {"cleanup.policy": "compact"}


def test_retention_does_not_delete_the_old_records_that_were_just_restored(scene):
    topic = scene.kafka.create_topic(config={"retention.ms": -1})
    last_year = int(time.time() - 365 * 86400) * 1000
    scene.send(topic, [{"value": b"old", "timestamp": last_year}])
    scene.back_up(topic)
    scene.configure(topic, {"retention.ms": "86400000"})
    scene.kafka.wait_for(lambda: scene.range(topic) == (1, 1), "retention to empty the topic")
    scene.back_up(topic)
    scene.kafka.delete_topic(topic)

    (edit,) = scene.restore(topic, "--json").facts("retention_time_lifted")

    assert edit == {"key": "retention.ms", "old": "86400000", "value": "-1"}
    assert scene.config(topic) == {"retention.ms": "-1"}
    assert [(record.timestamp, record.value) for record in scene.read(topic)] == [(last_year, b"old")]
