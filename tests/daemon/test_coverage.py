"""What a daemon protects by default, and how every tool names what it does not. On a Kafka with ACLs."""

import asyncio
import json

import pytest
from confluent_kafka import admin

from logkeel.config.loading import load_settings
from logkeel.doctor.run_checks import run_checks
from tests.support.builders.backups import run
from tests.support.cli import write_config
from tests.support.kafka.admin import results
from tests.support.kafka.cluster import AUTHORIZER, NEVER_FENCED, Cluster
from tests.support.kafka.topic_capture import capturing, catch_up, eventually, produce, stored

COMPACT, FOR_GOOD = {"cleanup.policy": "compact"}, {"retention.ms": str(2**63 - 1)}
DDL = b'{"source":{"server":"shop"},"position":{"file":"bin.3","pos":154},"ddl":"CREATE TABLE t (id INT)"}'
CONNECTOR = json.dumps({"properties": {"schema.history.internal.kafka.topic": "tables"}}).encode()
TOPICS = {
    "_schemas": (COMPACT, [(b"key", b"schema")]),
    "_dek_registry_keys": (COMPACT, []),
    "kafkasql-journal": ({}, []),
    "shop.ddl": (FOR_GOOD, [DDL]),
    "etl.cfg": (COMPACT, [(b"connector-shop", CONNECTOR)]),
    "tables": ({}, []),
    "ledger": (FOR_GOOD, [b'{"source":"till","amount":3}']),
    "orders-eu": ({}, [b"order"]),
    "app-counts-changelog": (COMPACT, [(b"key", b"1")]),
}
KNOWN_BY_NAME = {"_schemas", "_dek_registry_keys", "kafkasql-journal"}
STATE = KNOWN_BY_NAME | {"shop.ddl", "etl.cfg", "tables"}
USER = "backup"
LOGIN = {
    "listener.name.login.sasl.enabled.mechanisms": "PLAIN",
    "listener.name.login.plain.sasl.jaas.config": (
        f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="pw";'
    ),
}


def acl(resource, name, operation, permission):
    operation, permission = admin.AclOperation[operation], admin.AclPermissionType[permission]
    literal = admin.ResourcePatternType.LITERAL
    return admin.ResourceType[resource], name, literal, f"User:{USER}", "*", operation, permission


class Scene:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.store = cluster, folder, folder / "store"
        self.kraft = {"metadata_log_dir": str(cluster.node(1).metadata_log_dir)}

    def config(self, *, brokers=True, kraft=False, **topics):
        kafka = {"bootstrap_controllers": self.cluster.bootstrap_controllers, "controllers": {}}
        if brokers:
            kafka |= {
                "bootstrap_servers": self.cluster.addresses("LOGIN"),
                "security_protocol": "SASL_PLAINTEXT",
                "sasl": {"mechanism": "PLAIN", "username": USER, "password": "pw"},
            }
        config = {"store": {"url": str(self.store)}, "kafka": kafka, "http": {"listen": "off"}}
        if topics:
            config["topics"] = {"flush_interval": 0.1, "refresh_interval": 0.1} | topics
        return config | ({"kraft": self.kraft} if kraft else {})

    def file(self, config):
        return write_config(self.folder / "config.yaml", config)

    def deny(self, topic, operation="ALL"):
        results(self.cluster.admin().create_acls([admin.AclBinding(*acl("TOPIC", topic, operation, "DENY"))]))
        self.cluster.wait_applied()

    def allow_everything(self):
        results(
            self.cluster.admin().delete_acls([admin.AclBindingFilter(*acl("TOPIC", None, "ANY", "DENY"))])
        )
        self.cluster.wait_applied()

    async def command(self, *arguments, status=0):
        return await in_thread(*arguments, "--store", self.store, status=status)

    async def once(self, config, *arguments, status=0):
        return await in_thread("run", "--once", "--config", self.file(config), *arguments, status=status)

    async def coverage(self, *, drill):
        """What `status` names, by topic. The drill must name the same, and end with this status."""
        found = (await self.command("status", "--json")).json["coverage"]
        drilled = (await self.command("drill", "--json", status=drill)).json["coverage"]
        assert found == drilled and found["unchecked"] == []
        reasons = {each["topic"]: each["reason"] for each in (*found["unprotected"], *found["noted"])}
        return reasons | dict.fromkeys(found["protected"], "protected")

    async def doctor(self, config):
        report = await run_checks(load_settings(self.file(config)), None, timeout=200)
        return {(check.name, check.outcome): check.detail for check in report.checks}


async def in_thread(*arguments, status):
    """A command runs an event loop of its own."""
    return await asyncio.to_thread(run, *arguments, status=status)


@pytest.fixture(scope="module")
def cluster(kafka_dist, tmp_path_factory):
    options = {"listeners": {"LOGIN": "SASL_PLAINTEXT"}, "properties": AUTHORIZER | NEVER_FENCED | LOGIN}
    cluster = Cluster(kafka_dist, tmp_path_factory.mktemp("kafka"), combined=1, **options)
    try:
        cluster.start()
        grants = [acl("TOPIC", "*", operation, "ALLOW") for operation in ("READ", "DESCRIBE_CONFIGS")]
        results(cluster.admin().create_acls([admin.AclBinding(*grant) for grant in grants]))
        for name, (config, records) in TOPICS.items():
            produce(cluster.bootstrap_servers, cluster.create_topic(name, config=config), records)
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def scene(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "logkeel.cli.commands.drill._STOP_SIGNALS", ()
    )  # only the main thread can have handlers
    scene = Scene(cluster, tmp_path)
    yield scene
    scene.allow_everything()


def series(capture, name):
    families = capture.supervisor.registry.collect()
    return [s.labels for f in families for s in f.samples if s.name == f"logkeel_{name}" and s.value]


def missing(capture):
    return {labels["log"].removeprefix("topics/") for labels in series(capture, "topic_missing")}


async def test_brokers_are_enough_for_the_state_topics_and_a_flag_adds_more(scene):
    await scene.once(scene.config(kraft=True), "--topic", "orders-*")
    expected = dict.fromkeys({*STATE, "orders-eu"}, "protected") | {"app-counts-changelog": "changelog"}
    assert await scene.coverage(drill=0) == expected
    assert await stored(scene.store, "shop.ddl") == [(0, 0, None, DDL)]
    found = await scene.doctor(scene.config(kraft=True))
    assert "shop.ddl" in found["topics.coverage", "ok"]
    assert "app-counts-changelog" in found["topics.left_out", "ok"]

    before = list(scene.store.glob("topic-coverage/*"))
    await scene.once(scene.config(kraft=True), "--topic", "orders-*")
    assert list(scene.store.glob("topic-coverage/*")) == before


async def test_without_brokers_the_controller_log_tells_what_is_unprotected(scene):
    sidecar = scene.config(brokers=False, kraft=True) | {"verification": {"interval": 1}}
    async with capturing(sidecar) as capture:
        labels = await eventually(lambda: series(capture, "topic_unprotected"), "the metric")
        assert {each["log"] for each in labels} == {f"topics/{name}" for name in KNOWN_BY_NAME}
        assert capture.metric("changelogs_left_out") == 1
    changelog = {"app-counts-changelog": "changelog"}
    assert await scene.coverage(drill=1) == dict.fromkeys(KNOWN_BY_NAME, "not_backed_up") | changelog
    assert "_schemas" in (await scene.doctor(sidecar))["topics.coverage", "failed"]
    assert "_schemas" in (await scene.doctor(scene.config(kraft=True)))["topics.coverage", "warning"]
    for command, status in ("status", 0), ("drill", 1):
        assert "UNPROTECTED  not backed up: _dek" in (await scene.command(command, status=status)).out

    await scene.once(scene.config(kraft=True) | {"topics": False})
    assert await scene.coverage(drill=0) == dict.fromkeys(KNOWN_BY_NAME, "excluded") | changelog


async def test_a_sidecar_does_not_hide_that_the_daemon_for_topics_has_died(scene):
    await scene.once(scene.config(stale_after="1ms"))
    await scene.once(scene.config(kraft=True) | {"topics": False})
    reasons = await scene.coverage(drill=1)
    assert {name for name in reasons if reasons[name] == "stale"} == STATE


async def test_a_pattern_that_matches_nothing_is_named_and_a_regular_expression_is_an_error(scene):
    config = scene.config(include=["orders.*", "nothing-*"])
    said = (await scene.once(config, status=2)).err
    assert "write 'orders*'" in said and "'nothing-*'" in said
    assert await stored(scene.store, "_schemas")
    assert (await scene.coverage(drill=1))["orders-eu"] == "not_backed_up"
    assert "write 'orders*'" in (await scene.doctor(config))["config.topics", "failed"]
    async with capturing(config) as capture:
        labels = await eventually(lambda: series(capture, "topics_pattern_unmatched"), "the metric")
    assert {each["pattern"]: each["glob"] for each in labels} == {"orders.*": "orders*", "nothing-*": ""}


async def test_a_hidden_topic_stays_reported_through_restarts_until_it_is_retired(scene):
    config, hidden = scene.config(include=["orders-*"]), {"orders-eu", "shop.ddl"}
    async with capturing(config) as capture:
        await capture.synced(*hidden)
        for name in hidden:
            scene.deny(name)
        await eventually(lambda: missing(capture) == hidden, "the alert")
    assert set(await catch_up(config)) == {f"topics/{name}" for name in hidden}
    reasons = await scene.coverage(drill=1)
    assert {name for name in reasons if reasons[name] == "missing"} == hidden
    assert "orders-eu, shop.ddl" in (await scene.doctor(config))["topics.coverage", "failed"]
    await scene.command("retire", "odrers-*", "--yes", status=2)

    async with capturing(config) as capture:
        await eventually(lambda: missing(capture) == hidden, "the alert after a restart")
        await scene.command("retire", "orders-*", "--yes")
        await eventually(lambda: missing(capture) == {"shop.ddl"}, "the daemon to notice")
    assert await catch_up(excluding := scene.config(include=["orders-*"], exclude=["shop.ddl"])) == {}
    assert hidden.isdisjoint(await scene.coverage(drill=0))
    assert await stored(scene.store, "orders-eu")

    scene.allow_everything()
    assert await catch_up(excluding) == {}
    scene.deny("orders-eu")
    assert set(await catch_up(excluding)) == {"topics/orders-eu"}


async def test_a_state_topic_that_the_login_never_saw_is_named_by_the_controller_log(scene):
    for name in "_schemas", "tables":
        scene.deny(name)
    await scene.once(scene.config(kraft=True), status=1)
    reasons = await scene.coverage(drill=1)
    assert {name for name in reasons if reasons[name] == "not_backed_up"} == {"_schemas", "tables"}


async def test_a_topic_whose_settings_are_denied_is_never_green(scene):
    scene.deny("shop.ddl", "DESCRIBE_CONFIGS")
    config = scene.config(exclude=["tables"]) | {"verification": {"interval": 0.5}}
    async with capturing(config) as capture:
        await eventually(lambda: capture.metric("verification_failed", "shop.ddl"), "verification")
        await capture.synced("_schemas")
        assert capture.metric("last_synced_timestamp_seconds", "shop.ddl") == 0
    assert "DescribeConfigs" in (await scene.once(config, status=1)).err
    verdicts = (await scene.command("verify", "--json", status=1)).json["timelines"]
    found = {each["log"]: [finding["kind"] for finding in each["findings"]] for each in verdicts}
    assert {log: kinds for log, kinds in found.items() if kinds} == {"topics/shop.ddl": ["no_settings"]}
    assert (await scene.coverage(drill=1))["shop.ddl"] == "no_settings"

    scene.allow_everything()
    async with capturing(config) as capture:
        await capture.synced("shop.ddl")
        await scene.command("verify")
        scene.deny("shop.ddl", "DESCRIBE_CONFIGS")
        await eventually(lambda: capture.progress("shop.ddl").errors["source_denied"], "the denial")
        stopped_at = capture.progress("shop.ddl").last_synced
        await capture.synced("_schemas")
        await capture.synced("_schemas")
        assert capture.progress("shop.ddl").last_synced == stopped_at
