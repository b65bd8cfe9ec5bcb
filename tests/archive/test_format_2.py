"""A backup in format version 2 opens whole. Its files never change: a later version gets files of its own."""

import base64
import json
import shutil

import pytest

from logkeel.formats.kafka.records import read_records
from tests.support.builders import second_reader
from tests.support.builders.backups import run
from tests.support.builders.cluster_backups import StoredPartition, batch
from tests.support.builders.metadata_logs import an_id
from tests.support.kafka.topic_capture import consume
from tests.support.machine import RECORDED
from tests.support.scenarios.topic_restore import new_name

FIXTURE = RECORDED / "format-2"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
KEY = base64.b64decode((FIXTURE / "key").read_text())


@pytest.fixture(params=["plain", "encrypted"])
def store(request):
    return FIXTURE / request.param


@pytest.fixture
def options(store):
    return ["--store", store, *(["--key-file", FIXTURE / "key"] if store.name == "encrypted" else [])]


def test_it_verifies_and_tells_its_ends_even_without_the_key(options, store):
    run("verify", *options)
    logs = run("status", "--json", "--store", store).json["logs"]
    assert {log["log"]: log["timelines"][0]["position"] for log in logs} == {
        f"topics/{topic}": len(records) for topic, records in EXPECTED.items()
    }


def test_its_topics_restore(options, shared_kafka):
    name, servers = new_name(), shared_kafka.bootstrap_servers
    run("restore topic", "orders", "--as", name, "--yes", "--bootstrap-servers", servers, *options)
    restored = [
        [partition, offset, key.decode(), value.decode()]
        for partition, offset, key, value in consume(servers, name, 2)
    ]
    assert restored == EXPECTED["orders"]


@pytest.mark.parametrize("topic", EXPECTED)
def test_a_reader_written_from_the_specification_agrees(store, topic):
    batches = second_reader.read_kafka_batches(store / "topics" / topic / "000001", KEY)
    assert [
        [partition, record.offset, record.key and record.key.decode(), record.value.decode()]
        for partition in sorted(batches)
        for batch in batches[partition]
        for record in read_records(batch)
    ] == EXPECTED[topic]


def test_a_reader_of_format_1_meets_a_higher_version_in_each_topic(store):
    for topic in EXPECTED:
        (marker,) = store.glob(f"topics/{topic}/000001/gaps/*.gap")
        assert b'"version":2,' in marker.read_bytes()


def test_removing_a_timeline_takes_its_records_out_of_the_journals(tmp_path):
    store = shutil.copytree(FIXTURE / "plain", tmp_path / "store")
    StoredPartition(store, "audit", an_id(9), number=2, opened_at=2**42).part(batch(0))
    run("prune", "audit", "--remove-timeline", "1", "--yes", "--store", store)
    journals = [second_reader.journal_members(path.read_bytes()) for path in store.rglob("*.journal")]
    assert {key.split("/")[1] for members in journals for key in members} == {"orders"}
    assert len(
        run("export", "orders", "--format", "jsonl", "--to", "-", "--store", store).out.splitlines()
    ) == len(EXPECTED["orders"])
    assert run("status", "audit", "--json", "--store", store).json["logs"][0]["timelines"][0]["removed"]


@pytest.mark.parametrize("gone", [["topic-journals"], ["topic-journals", "daemon-heartbeats"]], ids="+".join)
def test_a_copy_without_its_journals_is_not_taken_for_whole(tmp_path, gone):
    options = ["--store", shutil.copytree(FIXTURE / "plain", tmp_path / "store", ignore=lambda *_: gone)]
    export = ["export", "orders", "--format", "jsonl", "--to", "-", *options]
    assert "has vanished" in run("verify", *options, status=1).out
    assert "has vanished" in run(*export, status=1).err
    assert "has vanished" in run(*export, "--skip-damaged").err
    run("accept-gaps", "--yes", *options)
    run("verify", *options)
    assert len(run(*export).out.splitlines()) == 1
