"""Which topics the settings select, and how state topics are known. No cluster is needed."""

import json

import pytest

from logkeel.config.loading import load_settings
from logkeel.errors import ConfigError, UsageError
from logkeel.sources.topics.selector import TopicSelector
from logkeel.sources.topics.state_topics import named_by_connector, system_by_name, system_by_record

BROKERS = "kafka: {bootstrap_servers: '127.0.0.1:1'}\n"


@pytest.fixture
def settings(tmp_path):
    def load(text):
        (tmp_path / "config.yaml").write_text(f"store: {{url: /x}}\n{text}")
        return load_settings(tmp_path / "config.yaml")

    return load


def selected(settings):
    topics = settings.captured_topics()
    return [name for name in ("_schemas", "orders", "clicks") if topics and topics.choice().selects(name)]


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        (BROKERS, None, ["_schemas"]),
        ("kafka: {bootstrap_controllers: '127.0.0.1:1'}", None, []),
        (BROKERS + "topics: false", None, []),
        (BROKERS + "topics: true", None, ["_schemas"]),
        (BROKERS + "topics: {include: []}", None, ["_schemas"]),
        (BROKERS + "topics: {include: orders}", None, ["_schemas", "orders"]),
        (BROKERS + "topics: {include: orders, exclude: _schemas}", None, ["orders"]),
        (BROKERS + "topics: {include: orders, state_topics: false}", None, ["orders"]),
        (BROKERS, ["orders,cl*"], ["_schemas", "orders", "clicks"]),
        (BROKERS + "topics: {include: orders}", ["clicks"], ["_schemas", "orders", "clicks"]),
        (BROKERS + "topics: false", ["clicks"], ["clicks"]),
    ],
)
def test_brokers_mean_the_state_topics_and_names_add_to_them(settings, text, flags, expected):
    assert selected(settings(text).with_topics(flags)) == expected


def test_brokers_may_come_from_a_properties_file(settings, tmp_path):
    for key, expected in ("bootstrap.servers", ["_schemas"]), ("bootstrap.controllers", []):
        (tmp_path / "client.properties").write_text(f"{key}=127.0.0.1:1")
        assert selected(settings(f"kafka: {{properties_file: {tmp_path}/client.properties}}")) == expected


def test_topics_are_turned_off_by_a_variable_and_not_on_by_one_for_another_key(settings, monkeypatch):
    monkeypatch.setenv("LOGKEEL_TOPICS__GROUP", "backups")
    assert selected(settings(BROKERS + "topics: false")) == []
    monkeypatch.setenv("LOGKEEL_TOPICS", "false")
    assert selected(settings(BROKERS + "topics: {include: orders}")) == []


def test_a_selection_that_cannot_work_is_refused_and_the_glob_shown(settings):
    with pytest.raises(ConfigError, match="name topics in include"):
        settings("topics: {state_topics: false}")
    with pytest.raises(ConfigError, match=r"write 'orders-\[0-9\]\*'"):
        settings(r"topics: {include: '^orders-\d+$'}")
    for flags in ["a|b"], [""]:
        with pytest.raises(UsageError, match="--topic"):
            settings(BROKERS).with_topics(flags)


@pytest.mark.parametrize(
    ("pattern", "glob", "meant"),
    [
        ("orders.*", "orders*", ("orders-eu",)),
        (".*-eu", "*-eu", ("orders-eu",)),
        ("db.public.*", "db.public*", ("db.public_a",)),
        ("orders.e.*", "orders?e*", ("orders-eu",)),
        ("nothing-*", None, ()),
        ("order", None, ()),
    ],
)
def test_a_pattern_that_matches_nothing_is_found_with_the_glob_that_was_meant(pattern, glob, meant):
    choice = TopicSelector(include=("_schemas", "db.*", pattern), exclude=("gone-for-good",))
    (found,) = choice.unmatched({"_schemas", "orders-eu", "db.public_a"})
    assert (found.pattern, found.glob, found.meant) == (pattern, glob, meant)


@pytest.mark.parametrize(
    ("name", "settings", "system"),
    [
        ("_dek_registry_keys", None, "Schema Registry"),
        ("_schema_encoders", None, "Schema Registry"),
        ("kafkasql-journal", {"cleanup.policy": "delete"}, "Apicurio Registry"),
        ("__share_group_state", None, "Kafka"),
        ("_confluent-ksql-prod_configs", None, "ksqlDB"),
        ("schemahistory.inventory", {"retention.ms": str(2**63 - 1)}, "Debezium"),
        ("dbhistory.inventory", {"retention.ms": "-1"}, "Debezium"),
        ("dbhistory.inventory", {"retention.ms": "604800000"}, None),
        ("connect-offsets", {"cleanup.policy": "compact"}, "Kafka Connect"),
        ("vehicle-connect-status", {"cleanup.policy": "delete"}, None),
        ("counts-store-changelog", {"cleanup.policy": "compact"}, None),
    ],
)
def test_a_name_and_settings_tell_the_system(name, settings, system):
    assert system_by_name(name, settings) == system


@pytest.mark.parametrize(
    ("key", "value", "system"),
    [
        (b"", b'{"source":{"server":"a"},"position":{"pos":4},"ddl":"DROP TABLE t"}', "Debezium"),
        (b"", b'{"source":{"server":"a"},"position":"left"}', None),
        (b'{"tenant":"default","type":"KEK","name":"a"}', b"{}", "Schema Registry"),
        (b"default", b'{"encryptedKeyset":"AQ==","keysetInfo":{}}', "Schema Registry"),
        (b'{"uuid":"a","messageType":"Bootstrap","partitionKey":"b"}', b"", "Apicurio Registry"),
        (b'\0{"bootstrapId":"a"}', b"", "Apicurio Registry"),
        (b"\xff", b"[" * 5000, None),
    ],
    ids=range(7),
)
def test_a_record_tells_the_system(key, value, system):
    assert system_by_record(key, value) == system


def test_a_connector_names_its_schema_history_and_its_own_offsets():
    properties = {"database.history.kafka.topic": " ddl ", "offsets.storage.topic": "own", "topics": "orders"}
    value = json.dumps({"properties": properties}).encode()
    assert named_by_connector(b"connector-db", value) == {"ddl": "Debezium", "own": "Kafka Connect"}
    assert named_by_connector(b"other", value) == {}


def test_a_glob_that_misses_what_a_regular_expression_would_take_is_named():
    topics = ["orders.v1", "orders-eu", "clicks"]
    (warning,) = TopicSelector(include=("orders.*",)).half_matched(topics)
    assert "orders-eu" in warning and "'orders*'" in warning
    assert TopicSelector(include=("orders.*",), exclude=("orders-eu",)).half_matched(topics) == []
    assert TopicSelector(include=("orders*",)).half_matched(topics) == []
