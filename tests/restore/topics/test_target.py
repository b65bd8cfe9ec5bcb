"""What a restore does about the topic that it finds, the point that it is given, and a damaged backup."""

import asyncio
import subprocess
import time
from unittest.mock import AsyncMock

import pytest
from confluent_kafka.admin import NewPartitions

from logkeel.kafka.brokers.cluster import retrying
from logkeel.restore.topics import execution, plan
from tests.support.builders.backups import flip
from tests.support.cli import COMMAND, logkeel, write_config
from tests.support.kafka.admin import delete_records
from tests.support.kafka.topic_capture import capture_config, capturing
from tests.support.machine import free_port
from tests.support.scenarios.topic_restore import Scene, moment, new_name, numbered, send, without_offsets


@pytest.fixture
def topic(scene):
    name = scene.kafka.create_topic(config={"segment.ms": 777_777})
    scene.send(name, numbered(6), numbered(4, 6))
    scene.back_up(name)
    return name


def test_a_topic_that_holds_records_is_refused_and_left_alone(scene, topic):
    result = scene.restore(topic, "--topic-config", "segment.ms=1000", status=1)

    assert "holds records that no restore wrote" in result.err
    assert (scene.values(topic), scene.config(topic)) == (numbered(10), {"segment.ms": "777777"})


def test_with_json_standard_output_holds_the_plan_or_the_refusal_alone(scene, topic):
    refused = scene.restore(topic, "--json", status=1).json
    assert (refused["plan"], [x["code"] for x in refused["refusals"]]) == (None, ["topic_not_empty"])

    name = new_name()
    document = scene.restore(topic, "--as", name, "--skip-offset", 3, "--json").json
    found = document["plan"]
    assert (found["topic"], found["source_topic"], found["kind"]) == (name, topic, "ordinary")
    assert (found["records"], found["end_offsets"], found["exists"]) == (9, {"0": 10}, False)
    assert found["config"] == scene.config(name)
    assert ("record_skipped", 3) in [(x["code"], x.get("offset")) for x in found["edits"]]
    assert [x["code"] for x in found["warnings"]] == ["offsets_change"]
    assert len(scene.values(name)) == 9


def test_nothing_is_created_until_the_plan_is_confirmed(scene, topic):
    name = new_name()
    arguments = ["restore", "topic", topic, "--as", name, "--bootstrap-servers", scene.servers]

    shown = scene.run(*arguments, "--dry-run").out
    assert "10 records" in shown
    assert "will be created: 1 partition, replication factor 1" in shown
    assert "segment.ms=777777" in shown
    assert "not confirmed" in scene.run(*arguments, stdin="n\n", status=1).err
    assert not scene.partitions(name)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--replication-factor", 3], 1, "pass --replication-factor 1"),
        (["--topic-config", "retention.ms=soon"], 2, "check --topic-config"),
        (["--skip-offset", 10], 2, "--skip-offset 10 names no committed record"),
    ],
)
def test_a_wish_that_cannot_be_met_is_refused_before_the_topic_is_made(
    scene, topic, arguments, status, message
):
    name = new_name()
    assert message in scene.restore(topic, "--as", name, *arguments, status=status).err
    assert not scene.partitions(name)


def test_groups_are_advised_with_the_name_that_the_topic_gets(scene, topic):
    name = new_name()
    (_, step) = scene.restore(topic, "--as", name, "--skip-offset", 3, "--json").json["steps"]
    assert f"`logkeel restore groups --topic {topic} --as {topic}={name}`" in step


def test_a_cluster_that_does_not_answer_is_named(scene, topic, monkeypatch):
    monkeypatch.setitem(retrying.__kwdefaults__, "give_up_after", 1)
    address = f"127.0.0.1:{free_port()}"
    assert address in scene.run("restore", "topic", topic, "--bootstrap-servers", address, status=1).err


def test_an_empty_topic_gets_the_partitions_and_config_of_the_backup(scene):
    topic = scene.kafka.create_topic(partitions=20, config={"cleanup.policy": "compact"})
    client = scene.producer()
    for index in range(19):
        send(client, topic, [{"key": "key", "value": str(index)}], index)
    scene.back_up(topic)
    narrow, wide = scene.kafka.create_topic(), scene.kafka.create_topic(partitions=21)

    scene.restore(topic, "--as", narrow, "--topic-config", "segment.ms=123456")

    assert (scene.partitions(narrow), scene.read(narrow)) == (20, scene.read(topic))
    assert scene.config(narrow) == {"cleanup.policy": "compact", "segment.ms": "123456"}
    assert scene.restore(topic, "--as", narrow, "--json").json["plan"]["records_held"] == 19
    refused = scene.restore(topic, "--as", wide, "--json", status=1)
    assert refused.facts("too_many_partitions") == [{"topic": wide, "count": 21, "needed": 20}]


def test_a_moment_gives_the_records_partitions_and_config_of_that_moment(scene):
    topic = scene.kafka.create_topic(config={"segment.ms": 111_111})

    async def history():
        async with capturing(capture_config(scene.servers, scene.store, [topic])) as capture:
            await capture.synced(topic)
            # Capture time decides, whatever time a producer claims.
            scene.send(topic, [{"value": b"before", "timestamp": int(time.time() + 600) * 1000}])
            await capture.synced(topic)
            at = moment()
            scene.send(topic, [{"value": b"after", "timestamp": int(time.time() - 600) * 1000}])
            await capture.synced(topic)
            return at

    at = asyncio.run(history())
    scene.kafka.admin().create_partitions([NewPartitions(topic, 2)])[topic].result()
    scene.configure(topic, {"segment.ms": "222222"})
    scene.back_up(topic)

    copy = scene.copy(topic, "--at", at)

    assert (scene.values(copy), scene.partitions(copy)) == ([b"before"], 1)
    assert scene.config(copy) == {"segment.ms": "111111"}


def test_a_restore_goes_on_from_the_middle_of_a_batch_but_not_from_another_restore(scene, topic):
    copy = scene.copy(topic, "--before-offset", 4)
    assert scene.values(copy) == numbered(4)

    assert "holds another record" in scene.restore(topic, "--as", copy, "--skip-offset", 2, status=1).err
    assert "4 were there already" in scene.restore(topic, "--as", copy).out
    assert scene.read(copy) == scene.read(topic)


def test_a_large_restore_that_fails_midway_is_resumed_without_duplicates(scene):
    topic = scene.kafka.create_topic(partitions=2)
    client = scene.producer(**{"batch.size": 60_000})
    for start in range(0, 8000, 500):
        send(client, topic, [value.ljust(10_000) for value in numbered(500, start)], start // 500 % 2)
    scene.back_up(topic)
    name = new_name()
    last = [path for path in scene.objects(topic) if int(path.name.split("_")[1]) == 8000]
    for path in last:
        flip(path)

    failed = scene.restore(topic, "--as", name, status=1)
    assert any(path.name in failed.err for path in last)
    assert "The same command goes on" in failed.err
    assert 0 < scene.range(name)[1] + scene.range(name, 1)[1] < 8000
    for path in last:
        flip(path)

    assert scene.restore(topic, "--as", name, "--json").json["plan"]["records_held"] > 0
    assert scene.read(name) == scene.read(topic)
    assert scene.config(name) == {}


def test_a_lost_object_stops_a_restore_unless_the_loss_is_accepted(scene):
    topic, name = scene.kafka.create_topic(), new_name()

    async def three_parts():
        async with capturing(capture_config(scene.servers, scene.store, [topic])) as capture:
            for value in numbered(3):
                scene.send(topic, [value])
                await capture.synced(topic)

    asyncio.run(three_parts())
    min(scene.store.glob("topic-journals/recent/*")).unlink()

    assert "--skip-damaged" in scene.restore(topic, "--as", name, status=1).err
    assert not scene.partitions(name)
    plan = scene.restore(topic, "--as", name, "--skip-damaged", "--preserve-offsets", "--json")
    assert plan.facts("gap_damaged") == [{"partition": 0, "first_offset": 1, "last_offset": 1}]
    assert scene.read(name) == scene.read(topic)[::2]


@pytest.mark.parametrize("harm", [flip, lambda path: path.unlink()], ids=["damaged", "gone"])
def test_a_folded_topic_is_restored_from_its_snapshot_and_refused_without_it(scene, harm):
    topic, name = (
        scene.kafka.create_topic(config={"cleanup.policy": "compact", "delete.retention.ms": 0}),
        new_name(),
    )
    pairs = [("a", "old"), ("b", "kept"), ("c", "doomed"), ("a", "new"), ("c", None)]

    async def history():
        async with capturing(capture_config(scene.servers, scene.store, [topic])) as capture:
            scene.send(topic, [{"key": key, "value": value} for key, value in pairs])
            await capture.synced(topic)
            await asyncio.sleep(1.2)  # the window to keep lies between the two captures
            scene.send(topic, [{"key": "d", "value": "recent"}])
            await capture.synced(topic)

    early = moment()
    asyncio.run(history())
    scene.run("prune", "--keep", "1s", "--yes")
    (snapshot,) = scene.store.rglob("*.snapshot")
    if harm is flip:
        live = [record for record in scene.read(topic) if record.value in (b"kept", b"new", b"recent")]
        assert scene.read(scene.copy(topic, "--preserve-offsets")) == live
        assert "retention has given up" in scene.restore(topic, "--as", name, "--at", early, status=2).err
        assert "before offset 5" in scene.restore(topic, "--as", name, "--before-offset", 2, status=2).err
    harm(snapshot)

    refusal = scene.restore(topic, "--as", name, status=1).err
    assert "snapshot that held the keys" in refusal
    assert "--skip-damaged" in refusal
    assert not scene.partitions(name)
    assert scene.restore(topic, "--as", name, "--skip-damaged", "--json").facts("base_lost")
    assert scene.values(name) == [b"recent"]


def test_the_documented_acls_suffice_and_a_missing_one_is_named_before_any_change(secured_kafka, tmp_path):
    scene = Scene(secured_kafka.cluster, tmp_path / "store")
    topic, name = scene.kafka.create_topic(), new_name()
    scene.send(topic, numbered(2), numbered(4, 2))
    delete_records(scene.kafka, topic, 2)
    scene.back_up(topic)

    def restore_as(user, *arguments, **options):
        config = write_config(tmp_path / "config.yaml", {"kafka": secured_kafka.settings(user)})
        topic_request = ["--skip-offset", 3, "--yes", *arguments]
        return scene.run("restore", "topic", topic, "--config", config, *topic_request, **options)

    denied = restore_as("topic-restore", "--as", name, "--preserve-offsets", status=1)
    assert "--operation Alter --cluster" in denied.err
    assert not scene.partitions(name)
    restore_as("topic-restore", "--as", f"{name}-packed")
    restore_as("offset-restore", "--as", name, "--preserve-offsets")

    assert [record.offset for record in scene.read(name)] == [2, 4, 5]
    assert without_offsets(scene.read(f"{name}-packed")) == without_offsets(scene.read(name))


def test_a_restore_stops_when_another_producer_writes_to_its_topic(scene, topic, monkeypatch):
    name, get_id = new_name(), execution.new_producer_id

    async def intrude(*arguments):
        scene.send(name, [b"intruder"])
        return await get_id(*arguments)

    monkeypatch.setattr(execution, "new_producer_id", intrude)

    assert "something else writes to it" in scene.restore(topic, "--as", name, status=1).err


def test_without_markers_only_a_registrys_holes_can_be_filled(scene, topic, monkeypatch):
    """Kafka plays a cluster that does not serve WriteTxnMarkers, as Redpanda does not."""
    monkeypatch.setattr(plan, "serves_markers", AsyncMock(return_value=False))
    registry = scene.kafka.create_topic(config={"cleanup.policy": "compact"})
    keys = [b'{"keytype":"SCHEMA","seq":%d,"magic":1}' % offset for offset in range(3)]
    scene.send(registry, [{"key": key, "value": b"{}"} for key in keys])
    scene.back_up(registry)

    copy = scene.copy(registry, "--skip-offset", 1)
    holed = ["--skip-offset", 1, "--preserve-offsets", "--json"]
    refusal = scene.restore(topic, "--as", new_name(), *holed, status=1)

    assert [record.key for record in scene.read(copy)] == [keys[0], b'{"keytype":"NOOP","magic":0}', keys[2]]
    assert refusal.facts("holes_unfillable") == [{"count": 1}]


@pytest.mark.long
def test_a_setting_that_a_newer_kafka_has_dropped_is_left_out(scene, old_hasty_kafka):
    old = Scene(old_hasty_kafka, scene.store)
    topic = old.kafka.create_topic(config={"message.downconversion.enable": "false", "segment.ms": 777_777})
    old.send(topic, numbered(3))
    old.back_up(topic)

    (left_out,) = scene.restore(topic, "--json").facts("setting_left_out")
    assert left_out["key"] == "message.downconversion.enable"
    assert (scene.read(topic), scene.config(topic)) == (old.read(topic), {"segment.ms": "777777"})


def test_a_topic_that_only_brokers_write_points_to_its_own_command():
    result = logkeel("restore", "topic", "orders", "--as", "__consumer_offsets", status=2)
    assert "logkeel restore groups" in result.err


@pytest.mark.long
def test_a_restore_outlives_kill_9_of_itself_and_of_a_leader(cluster_factory, tmp_path):
    kafka = cluster_factory(combined=1, brokers=2)
    scene, name = Scene(kafka, tmp_path / "store"), new_name()
    topic = kafka.create_topic(partitions=3, replication_factor=3, config={"min.insync.replicas": 2})
    client = scene.transactional(topic)
    for number in range(60):
        client.begin_transaction()
        send(client, topic, [value.ljust(1000) for value in numbered(300, number * 300)], number % 3)
        client.abort_transaction() if number % 7 == 3 else client.commit_transaction()
    for index in range(3):
        scene.kafka.wait_for_end(topic, 20 * 301, index)
    scene.back_up(topic)
    original = scene.read(topic)
    where = ["--store", str(scene.store), "--bootstrap-servers", scene.servers]
    command = [*COMMAND, "restore", "topic", topic, "--as", name, "--preserve-offsets", "--yes", *where]

    def written():
        return sum(path.stat().st_size for path in kafka.root.glob(f"**/{name}-*/*.log"))

    def start_and_await_progress():
        before, process = written(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
        kafka.wait_for(lambda: written() > before + 2_000_000, "the restore to write")
        return process

    with start_and_await_progress() as process:
        process.kill()
    with start_and_await_progress() as process:
        kafka.brokers[-1].kill()
    assert process.returncode == 0
    kafka.remove_node(kafka.brokers[-1])

    assert scene.read(name, "read_uncommitted") == original
