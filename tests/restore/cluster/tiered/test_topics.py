"""What is written for tiered topics, and what is refused, from made-up backups."""

import json

import pytest

from logkeel.formats.kafka.partition_files import ProducerEntry, decode_producers, encode_producers
from logkeel.formats.tiered import aiven
from logkeel.metadata.state.cluster import ConfigType
from logkeel.restore.cluster.tiered.remote_records import METADATA_TOPIC, SegmentState, encode_remote
from tests.support.builders.backups import files_in, moment, run, spoil_header
from tests.support.builders.cluster_backups import (
    LATE,
    TIERED_ORDERS,
    batch,
    marker,
    segment,
    update,
    uploaded,
)
from tests.support.builders.metadata_logs import ORDERS, an_id, config
from tests.support.cli import write_config

A, B, C = segment(0, 10), segment(10, 20), segment(20, 30)


@pytest.fixture
def tiered(scene):
    return scene.controller_log(*TIERED_ORDERS, config("retention.ms", "60000"))


def put_in_bucket(scene, of, *, open_from=None, **manifest):
    """Uncompressed and unencrypted."""
    record = of.record
    fields = dict.fromkeys(ProducerEntry.__slots__, 0) | {"id": 9, "transaction_start": open_from}
    snapshot = encode_producers([] if open_from is None else [ProducerEntry(**fields)])
    sizes = {"originalChunkSize": 9, "originalFileSize": 0, "transformedChunkSize": 9}
    usual = {
        "version": "1",
        "chunkIndex": {"type": "fixed", **sizes},
        "segmentIndexes": {"producerSnapshot": {"position": 0, "size": len(snapshot)}},
        "compression": False,
        "remoteLogSegmentMetadata": {
            "remoteLogSegmentId": {"id": of.id},
            "startOffset": of.start,
            "endOffset": record.last_offset,
            "maxTimestampMs": record.max_timestamp,
            "brokerId": 1,
            "eventTimestampMs": record.event_timestamp,
            "segmentLeaderEpochs": dict(of.epochs),
        },
    }
    contents = {
        aiven.LOG: b"",
        aiven.INDEXES: snapshot,
        aiven.MANIFEST: json.dumps(usual | manifest).encode(),
    }
    for suffix, content in contents.items():
        path = (
            scene.folder / "bucket" / f"orders-{ORDERS}" / str(aiven.ObjectName(0, of.start, of.id, suffix))
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return ["--aiven-bucket", scene.folder / "bucket"]


def test_every_replica_gets_the_same_seed(tiered):
    tiered.remote_metadata(*uploaded(A, segment(10, 20, {0: 10, 5000: 14})), log_start=3)
    tiered.restore()
    assert files_in(tiered.replica(node=1)) == files_in(tiered.replica(node=2))
    assert files_in(tiered.replica()) == {
        "00000000000000000020.log": b"",
        "leader-epoch-checkpoint": b"0\n2\n0 3\n5000 14\n",
        "partition.metadata": f"version: 0\ntopic_id: {ORDERS}".encode(),
    }
    assert tiered.log_start() == 3
    assert tiered.state.topics[ORDERS].partitions[0].leader_epoch == 6000


def test_retention_is_suspended_and_remembered(tiered):
    tiered.remote_metadata(*uploaded(A))
    tiered.restore()
    settings = tiered.state.config_values(ConfigType.TOPIC, "orders")
    assert (settings["retention.ms"], settings["retention.bytes"]) == ("-1", "-1")
    assert tiered.plan["cluster"]["topics"][-1]["retention"] == {
        "retention.ms": "60000",
        "retention.bytes": None,
    }


def test_brokers_hear_of_no_unfinished_upload_or_deletion(tiered):
    tiered.remote_metadata(*uploaded(A, B), update(A, SegmentState.DELETE_STARTED), C.record)
    tiered.restore()
    assert (tiered.announced(), tiered.log_start(), tiered.segments()) == ([(10, 20)], 10, [20])


def test_a_hole_is_announced_as_part_of_the_segment_before_it(tiered):
    tiered.remote_metadata(*uploaded(A, C))
    holes = tiered.restore("--json").facts("offsets_in_no_segment")
    assert holes == [{"partition": "orders-0", "spans": ["10 to 19"]}]
    assert tiered.announced() == [(0, 20), (20, 30)]


def test_a_tiered_topic_without_its_metadata_is_refused_and_can_be_left_out(tiered):
    error = tiered.refused()
    assert f"orders: {METADATA_TOPIC} is not in the backup" in error
    tiered.restore(error.split()[-1])
    assert list(tiered.state.topic_ids) == [METADATA_TOPIC]


def test_a_cluster_with_another_metadata_manager_is_refused_even_with_the_bucket(scene):
    scene.controller_log(config("remote.storage.enable", "True"))
    assert "may keep the list of remote segments elsewhere" in scene.refused(*put_in_bucket(scene, A))


def test_a_gap_in_the_metadata_is_refused_unless_accepted(tiered):
    stored = tiered.remote_metadata(*uploaded(A))
    stored.gap(2, 4)
    stored.part(*(batch(offset, encode_remote(each)) for offset, each in enumerate(uploaded(C), 4)))
    assert "lacks records that may be about it" in tiered.refused()
    assert tiered.restore("--skip-damaged", "--json").facts("remote_metadata_incomplete")
    assert tiered.announced() == [(0, 20), (20, 30)]


def test_a_damaged_end_of_the_metadata_does_not_shorten_a_tiered_topic_in_silence(tiered):
    stored = tiered.remote_metadata(*uploaded(A))
    spoil_header(stored.part(*(batch(n, encode_remote(each)) for n, each in enumerate(uploaded(B), 2))))
    assert "is unreadable" in tiered.refused()
    assert tiered.restore("--skip-damaged", "--json").facts("remote_metadata_incomplete")
    assert tiered.announced() == [(0, 10)]


@pytest.mark.parametrize(
    ("value", "cause"), [(b"\x01\x09\x00", "type 9"), (b"\x01\x00\x00\x05", "cannot be read")]
)
def test_an_unreadable_metadata_record_stops_the_restore(tiered, value, cause):
    tiered.remote_metadata(*uploaded(A), value)
    error = tiered.refused()
    assert "offset 2" in error
    assert cause in error


def test_a_topic_that_has_uploaded_nothing_starts_empty(tiered):
    tiered.remote_metadata()
    assert "definition only" in tiered.restore().out
    assert tiered.segments() == [0]


def test_the_leftovers_of_a_deleted_topic_are_not_announced(tiered):
    tiered.remote_metadata(*uploaded(A, segment(0, 5, name="gone", topic_id=an_id(5))))
    assert tiered.restore("--json").facts("segments_of_no_topic") == [{"topic": "gone", "topic_id": an_id(5)}]
    assert tiered.announced() == [(0, 10)]


def test_a_topic_that_was_made_again_after_the_controller_logs_end_needs_a_decision(tiered):
    tiered.remote_metadata(*uploaded(segment(0, 5, topic_id=an_id(5), at=LATE)))
    assert "another topic of that name. --adopt orders" in tiered.refused()
    tiered.restore("--adopt", "orders")
    assert (tiered.state.topic_ids["orders"], tiered.announced()) == (an_id(5), [(0, 5)])


def test_a_topics_own_backup_goes_on_from_its_remote_segments(tiered):
    tiered.remote_metadata(*uploaded(segment(0, 2)))
    tiered.topic().part(batch(0), batch(1, producer=7), marker(2, 7, commit=False), batch(3))
    assert not tiered.restore("--json").facts("aborted_may_return")
    assert [header.base_offset for header, _ in tiered.batches()] == [2, 3]
    (entry,) = decode_producers((tiered.replica() / f"{2:020}.snapshot").read_bytes())
    assert (entry.id, entry.transaction_start) == (7, 1)


@pytest.mark.parametrize("resumes", [False, True])
def test_a_transaction_that_may_have_ended_in_a_remote_segment_is_not_aborted(tiered, resumes):
    tiered.remote_metadata(*uploaded(A))
    stored = tiered.topic()
    stored.part(batch(0, producer=7))
    if resumes:
        stored.gap(1, 9)
        stored.part(batch(9), batch(10))
    assert tiered.restore("--json").facts("aborted_may_return") == [{"partitions": ["orders-0"]}]
    assert not [header for header, _ in tiered.batches() if header.is_control]
    assert not list(tiered.replica().glob("*.snapshot"))


def test_a_backup_of_an_overruled_history_is_not_joined_to_the_segments(tiered):
    tiered.remote_metadata(*uploaded(segment(0, 2, {0: 0, 3: 1})))
    tiered.topic().part(batch(0), batch(1), batch(2))
    assert tiered.restore("--json").facts("backup_contradicts_segments") == [{"partition": "orders-0"}]
    assert (tiered.segments(), tiered.batches()) == ([2], [])


def test_the_bucket_finishes_an_upload_and_adds_a_later_one_and_is_left_as_it_was(tiered):
    tiered.remote_metadata(*uploaded(A), B.record)
    put_in_bucket(tiered, A)
    put_in_bucket(tiered, B)
    bucket = put_in_bucket(tiered, C, open_from=17)
    before = files_in(bucket[1])
    assert [each["count"] for each in tiered.restore(*bucket, "--json").facts("segments_found")] == [2]
    assert tiered.announced() == [(0, 10), (10, 20), (20, 30)]
    assert [(h.base_offset, h.producer_id, h.is_control) for h, _ in tiered.batches()] == [(30, 9, True)]
    assert files_in(bucket[1]) == before


def test_a_bucket_on_the_backups_server_is_read_with_the_backups_credentials(tiered, minio):
    store, bucket = minio.store_config(), minio.new_bucket()
    for name, data in files_in(tiered.store).items():
        minio.s3.put_object(Bucket=store["url"].split("/")[2], Key=f"prod/{name}", Body=data)
    for name, data in files_in(put_in_bucket(tiered, A)[1]).items():
        minio.s3.put_object(Bucket=bucket, Key=f"kafka/{name}", Body=data)
    settings = write_config(tiered.folder / "config.yaml", {"store": store})
    place = [
        "--aiven-bucket",
        f"s3://{bucket}",
        "--aiven-prefix",
        "kafka/",
        "--aiven-endpoint",
        minio.endpoint,
    ]
    run("restore cluster", "--config", settings, "--to", tiered.to, "--yes", "--controllers-fenced", *place)
    assert tiered.announced() == [(0, 10)]


def test_a_deletion_after_the_point_counts_unless_the_bucket_still_has_the_segment(tiered):
    tiered.remote_metadata(*uploaded(A, B), update(A, SegmentState.DELETE_STARTED, at=LATE))
    put_in_bucket(tiered, A)
    bucket, point = put_in_bucket(tiered, B), ["--at", moment(100)]
    assert "0: 10-19;" in tiered.restore(*point, "--dry-run").out
    assert "0: 0-19;" in tiered.restore(*point, *bucket, "--dry-run").out


def test_a_bucket_that_does_not_exist_is_not_blamed_on_the_backups_store(tiered):
    assert "--aiven-bucket" in tiered.refused("--aiven-bucket", tiered.folder / "absent", status=2)


def test_a_bucket_without_any_segment_is_taken_for_a_wrong_address(tiered):
    tiered.remote_metadata(*uploaded(A))
    bucket = put_in_bucket(tiered, A)
    assert "holds no segment" in tiered.refused(*bucket, "--aiven-prefix", "wrong/", status=2)


@pytest.mark.parametrize("change", [{"version": "2"}, {"remoteLogSegmentMetadata": None}])
def test_an_unusable_manifest_is_refused_unless_accepted(tiered, change):
    put_in_bucket(tiered, A)
    bucket = put_in_bucket(tiered, B, **change)
    assert "1 manifest(s) are unusable" in tiered.refused(*bucket)
    tiered.restore(*bucket, "--skip-damaged")
    assert tiered.announced() == [(0, 10)]
