"""A backup in format version 1 opens whole. Its files never change: a later version gets files of its own."""

import base64
import hashlib
import json
import shutil

import pytest

from logkeel.formats.kafka.batch import walk
from tests.support.builders import second_reader
from tests.support.builders.backups import run
from tests.support.builders.metadata_logs import log_of
from tests.support.machine import RECORDED
from tests.support.scenarios.topic_restore import Scene, new_name

FIXTURE, RICH = RECORDED / "format-1", RECORDED / "kraft-rich"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
KEY = base64.b64decode((FIXTURE / "key").read_text())
STORED_BATCHES = [
    bytes(batch) for header, batch in walk(log_of(RICH / "log-dir")) if not 82 <= header.base_offset < 143
]
NEWEST_SNAPSHOT = max(RICH.rglob("0*.checkpoint"))


@pytest.fixture(params=["plain", "encrypted"])
def store(request):
    return FIXTURE / request.param


@pytest.fixture
def options(store):
    return ["--store", store, *(["--key-file", FIXTURE / "key"] if store.name == "encrypted" else [])]


@pytest.fixture
def accepted(options, store, tmp_path):
    """The options for a copy in which the gap has been accepted."""
    copied = ["--store", shutil.copytree(store, tmp_path / "copy"), *options[2:]]
    run("accept-gaps", "--yes", *copied)
    return copied


def test_it_verifies_and_tells_its_gap(options, accepted):
    report = run("verify", "--json", *options, status=1).json
    assert [(each["log"], x["kind"]) for each in report["timelines"] for x in each["findings"]] == [
        ("kraft", "gap")
    ]
    run("verify", *accepted)
    logs = {log["log"]: log["timelines"][0] for log in run("status", "--json", *options).json["logs"]}
    assert list(logs) == ["kraft", "redpanda", "topics/events", "topics/paused", "topics/settings"]
    assert [gap["ranges"] for gap in logs["kraft"]["gaps"]] == [[{"partition": 0, "start": 82, "end": 143}]]
    assert [(span["start"], span["end"]) for span in logs["kraft"]["restorable"]] == [(0, 82), (247, 272)]


def test_kafka_boots_from_it_with_the_topics_that_the_cluster_had(options, accepted, kafka_dist):
    report = run("drill", "--class-path", kafka_dist.class_path, "--json", *accepted).json
    assert report["ok"] and {check["outcome"] for check in report["kafka"]["checks"]} == {"ok"}
    shown = run("show", *options).out
    assert all(name in shown for name in ("orders", "payments", "customers.compacted", "audit"))


@pytest.mark.parametrize("topic", ["events", "settings"])
def test_its_topics_restore(options, topic, shared_kafka, store):
    def text(data):
        return None if data is None else data.hex()

    name, servers = new_name(), ["--bootstrap-servers", shared_kafka.bootstrap_servers]
    run("restore topic", topic, "--as", name, "--yes", *servers, *options)
    restored = [
        [
            r.partition,
            r.timestamp,
            text(r.key),
            text(r.value),
            r.headers and [[k, text(v)] for k, v in r.headers],
        ]
        for r in Scene(shared_kafka, store).read(name)
    ]
    if topic == "settings":  # compacted, and pruned: only the last value of each key is promised
        restored = list({record[2]: record for record in restored}.values())
    assert restored == [[partition, *rest] for partition, _, *rest in EXPECTED[topic]]


def test_its_baseline_makes_the_pause_good_and_tells_what_it_lacks(options):
    result = run("export", "paused", "--format", "jsonl", "--to", "-", *options)
    assert [json.loads(line)["key"] for line in result.out.splitlines()] == ["kept", "during", "after"]
    (warning,) = result.err.splitlines()
    assert "a baseline leaves out offset 0 of partition 0" in warning


def test_its_redpanda_files_come_back(options, tmp_path):
    run("export", "redpanda", "--to", tmp_path / "export", *options)
    files = (path for path in (tmp_path / "export").rglob("*") if path.is_file())
    assert {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files} == EXPECTED[
        "redpanda"
    ]


def test_a_reader_written_from_the_specification_agrees(store):
    kraft, events = store / "kraft" / "000001", store / "topics" / "events" / "000001"
    assert second_reader.read_timeline_file(kraft)["identity"]["batch_format"] == "kafka-v2"
    assert second_reader.read_kafka_batches(kraft, KEY) == {0: STORED_BATCHES}
    assert second_reader.read_snapshots(kraft, KEY)[247] == NEWEST_SNAPSHOT.read_bytes()
    identity = second_reader.read_context(kraft, "node-1", KEY)["meta.properties"]
    assert identity == (RICH / "log-dir" / "meta.properties").read_bytes()
    assert json.loads(second_reader.read_context(events, "topic", KEY)["topic.json"])["partitions"] == 2
    aborted, _, committed, _ = second_reader.read_kafka_batches(events, KEY)[1]
    assert b"aborted" in aborted and b"committed" in committed
    for part in events.glob("parts/*"):
        _, (_, section) = second_reader.read_object(part.read_bytes(), KEY)
        assert section["marks"][-1][0] == section["end"]
