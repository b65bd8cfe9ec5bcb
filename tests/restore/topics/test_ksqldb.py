"""A command topic, written as ksqlDB writes it. ksqlDB itself cannot be run here."""

import codecs
import json

import pytest

from tests.support.cli import logkeel
from tests.support.kafka.topic_capture import capture_config
from tests.support.scenarios.kraft_restore import Runbook
from tests.support.scenarios.topic_restore import command, new_name, send

AS_KSQLDB_MAKES_IT = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "unclean.leader.election.enable": "false",
}
COMMANDS = [
    command("stream/`ORDERS`/create", "CREATE STREAM ORDERS (ID INT)\n  WITH (KAFKA_TOPIC='a:b');"),
    command("table/`GRÖSSE`/create", "CREATE TABLE `GRÖSSE` AS SELECT * FROM ORDERS;", "CTAS_GRÖSSE_1"),
    command("terminate/CTAS_GRÖSSE_1/execute", "TERMINATE CTAS_GRÖSSE_1;"),
]


def command_topic():
    return f"_confluent-ksql-{new_name()}_command_topic"


def write_commands(scene, topic, commands):
    """One transaction for each."""
    client, end = scene.transactional(topic), scene.range(topic)[1]
    for key, value in commands:
        client.begin_transaction()
        send(client, topic, [{"key": key, "value": value}])
        client.commit_transaction()
    scene.kafka.wait_for_end(topic, end + 2 * len(commands))


def pairs(scene, topic):
    return [(record.key, record.value) for record in scene.read(topic, "read_uncommitted")]


@pytest.fixture
def topic(scene):
    name = scene.kafka.create_topic(command_topic(), config=AS_KSQLDB_MAKES_IT)
    write_commands(scene, name, COMMANDS)
    return name


def test_a_command_topic_that_came_back_empty_gets_its_offsets_and_bytes_again(scene, topic, daemon_factory):
    log, original = f"topics/{topic}", scene.read(topic)
    daemon = daemon_factory(capture_config(scene.servers, scene.store, [topic]))
    daemon.wait_synced(log)
    assert daemon.metric("timeline", log=log) == 1
    scene.kafka.delete_topic(topic)
    scene.kafka.create_topic(topic, config=AS_KSQLDB_MAKES_IT)
    daemon.wait_for(lambda: daemon.metric("timeline", log=log) == 2, "a second timeline")

    assert "choose one with --timeline" in scene.restore(topic, status=2).err
    result = scene.restore(topic, "--timeline", 1)

    assert "Stop every ksqlDB server" in result.out
    assert [record.offset for record in original] == [0, 2, 4]
    assert scene.read(topic) == scene.read(topic, "read_uncommitted") == original
    assert scene.config(topic) == AS_KSQLDB_MAKES_IT
    write_commands(scene, topic, COMMANDS[:1])
    assert scene.read(topic)[-1].offset == 6
    daemon.wait_synced(log)
    events = scene.run("history", topic, "--timeline", 2, "--json").json["events"]
    assert [event["offset"] for event in events] == [0, 2, 4, 6]


def test_a_retention_of_zero_is_neither_in_the_backup_nor_in_the_restore(scene, topic):
    original = scene.read(topic)
    scene.back_up(topic)
    scene.configure(topic, {"retention.ms": "0"})
    scene.kafka.wait_for(lambda: scene.range(topic) == (6, 6), "retention to empty the topic")
    scene.back_up(topic)

    assert scene.restore(topic, "--json", status=1).facts("topic_not_empty")
    scene.kafka.delete_topic(topic)
    (edit,) = scene.restore(topic, "--json").facts("setting_required")

    assert (edit["key"], edit["old"], edit["value"]) == ("retention.ms", "0", "-1")
    assert (scene.read(topic), scene.config(topic)) == (original, AS_KSQLDB_MAKES_IT)


def test_the_console_producer_loads_the_exported_file(scene, topic, tmp_path):
    scene.back_up(topic)
    scene.run("export", topic, "--format", "ksqldb", "--to", tmp_path / "commands")
    target, exported = scene.kafka.create_topic(), (tmp_path / "commands").read_bytes()

    scene.kafka.dist.run(
        "org.apache.kafka.tools.ConsoleProducer",
        *("--bootstrap-server", scene.servers, "--topic", target),
        *("--reader-property", "parse.key=true", "--reader-property", "key.separator=:"),
        stdin=exported,
    )

    assert exported == b"".join(key + b":" + value + b"\n" for key, value in COMMANDS)
    assert pairs(scene, target) == COMMANDS


def test_a_bad_command_is_found_in_the_history_and_left_out(scene, topic, tmp_path):
    secret = command("stream/`S`/create", "CREATE STREAM S WITH ('basic.auth.user.info'='me:hunter2');")
    write_commands(scene, topic, [(b'"stream/`BAD`/create"', b"{not json"), secret])
    scene.back_up(topic)
    export = ["export", topic, "--format", "ksqldb", "--to", tmp_path / "commands"]

    history = scene.run("history", topic).out
    assert "offset 0: CREATE STREAM ORDERS (ID INT) WITH (KAFKA_TOPIC='a:b');" in history
    assert "offset 6: not a ksqlDB command" in history
    assert "hunter2" not in history
    assert "--skip-offset 6" in scene.run(*export, status=1).err
    assert not (tmp_path / "commands").exists()
    scene.run(*export, "--skip-offset", 6)
    assert (tmp_path / "commands").read_bytes().splitlines() == [b":".join(c) for c in [*COMMANDS, secret]]

    copy = scene.copy(topic, "--skip-offset", 6)
    assert scene.read(copy) == [record for record in scene.read(topic) if record.offset != 6]


def test_ksqldbs_own_file_is_restored_as_the_runbook_says(scene, tmp_path):
    topic = command_topic()
    commands = [*COMMANDS, command("stream/`A:B`/create", "CREATE STREAM `A:B` AS SELECT 1;", "CSAS_A:B_41")]
    file = tmp_path / f"backup_{topic}_1700000000000"
    file.write_bytes(codecs.BOM_UTF8 + b"\r\n".join(b":".join(each) for each in commands))
    runbook = Runbook("topics.md", FILE=file, BROKERS=scene.servers)
    runbook.left = runbook.left[-1:]

    runbook.next()

    assert pairs(scene, topic) == commands
    assert [record.offset for record in scene.read(topic)] == [0, 2, 4, 41]
    assert scene.config(topic) == AS_KSQLDB_MAKES_IT
    assert runbook.again("--json").json["plan"]["records_held"] == 4


def test_a_corrupt_line_is_named_before_anything_is_produced(scene, tmp_path):
    topic, file = command_topic(), tmp_path / "commands"
    lines = [b":".join(each) for each in COMMANDS]
    file.write_bytes(b"\n".join([lines[0], b"", lines[1][:-9], lines[2]]))

    where = ["--bootstrap-servers", scene.servers, "--yes"]
    result = logkeel("restore", "topic", topic, "--from-ksqldb-file", file, *where, status=1)

    assert "line 3: its value is not JSON" in result.err
    assert not scene.partitions(topic)


def test_json_lines_hold_any_bytes_and_hide_secrets_unless_asked(scene):
    topic = scene.kafka.create_topic(partitions=2)
    connector = json.dumps({"properties": {"name": "db", "connection.url": "jdbc:x?password=hunter2"}})
    headers = [("h", None), ("h", b"\x80")]
    odd = {"key": b"\xff\x00", "value": "zwölf\n\u2028", "timestamp": 2**40, "headers": headers}
    scene.configure(topic, {"retention.ms": "-1"})
    scene.send(topic, [odd, {"key": b"", "value": None}])
    scene.send(topic, [{"key": "connector-db", "value": connector}], partition=1)
    scene.back_up(topic)

    def export(*options):
        text = scene.run("export", topic, "--format", "jsonl", "--to", "-", *options).out
        return sorted(
            map(json.loads, text.splitlines()), key=lambda line: (line["partition"], line["offset"])
        )

    first, tombstone, masked = export()
    assert first == {
        "partition": 0,
        "offset": 0,
        "timestamp_ms": 2**40,
        "key": {"base64": "/wA="},
        "value": "zwölf\n\u2028",
        "headers": [{"key": "h", "value": None}, {"key": "h", "value": {"base64": "gA=="}}],
    }
    assert (tombstone["key"], tombstone["value"]) == ("", None)
    assert masked["masked"]
    assert "hunter2" not in masked["value"]
    assert export("--show-secrets")[2]["value"] == connector
