"""Polling real Kafka with ACLs on."""

import asyncio
import shutil
import time

import pytest
from confluent_kafka.admin import NewPartitions

from logkeel.errors import ConfigError, StoreUnavailable
from logkeel.kafka.wire.connection import Connection
from logkeel.live.reader import StaleBrokers
from logkeel.live.settings import HIDDEN
from logkeel.metadata.records.ids import is_made_up
from logkeel.sources.polled import source
from logkeel.stores.bucket.store import BucketStore
from logkeel.stores.directory.store import DirectoryStore
from tests.support.cli import logkeel, write_config
from tests.support.kafka.admin import alter_config, results
from tests.support.kafka.cluster import AUTHORIZER, NEVER_FENCED, Cluster
from tests.support.kafka.secured import documented_acls
from tests.support.kafka.topic_capture import capturing, catch_up, eventually
from tests.support.kafka.wire import kafka_id
from tests.support.kafka.zookeeper import ZooKeeperCluster
from tests.support.scenarios.polling import (
    LISTENERS,
    LOGINS,
    acl,
    add_user,
    backup_in,
    events,
    findings,
    grant,
    in_sync,
    login,
    poll_until,
    polling,
    reassign,
    revoke,
    set_quota,
    stored,
)

USER = "metadata-capture"
SECRET = "listener.name.sasl.plain.sasl.jaas.config"
REDPANDA = {0: 7, 3: 8, 18: 3, 29: 2, 32: 4, 35: 2, 46: 0, 48: 1}
"""The highest version that Redpanda 24.3 serves of each request that is sent. Produce marks a broker."""


def grant_documented(cluster):
    documented = (each for each in documented_acls() if each[0] == USER)
    grant(cluster, *(acl(USER, kind.name, name, operation.name) for _, kind, name, operation in documented))
    cluster.wait_applied()


@pytest.fixture(scope="module")
def kafka(kafka_dist, tmp_path_factory):
    properties = AUTHORIZER | NEVER_FENCED | LOGINS | {"broker.rack": "east"}
    root = tmp_path_factory.mktemp("kafka")
    with Cluster(
        kafka_dist, root, combined=1, brokers=1, listeners=LISTENERS, properties=properties
    ) as cluster:
        grant_documented(cluster)
        yield cluster


def quotas_in(cluster):
    return {entity[0][1] for entity in cluster.state.quotas}


def gaps_in(cluster):
    return {(each.subject, each.cause, *each.names) for each in cluster.unseen}


def without(items, *names):
    return [{key: value for key, value in each.items() if key not in names} for each in items]


def visible(shown):
    """All of `show --json` but what docs/reference/polling.md says that polling cannot see."""
    of_partitions = ("directories", "partition_epoch", "eligible_leader_replicas", "last_known_elr")
    return {
        key: shown[key] for key in ("cluster_id", "metadata_version", "features", "configs", "quotas")
    } | {
        "brokers": without(shown["brokers"], "epoch", "incarnation_id", "directories", "supported_features"),
        "topics": [
            each | {"partitions": without(each["partitions"], *of_partitions)} for each in shown["topics"]
        ],
        "acls": sorted(without(shown["acls"], "id"), key=str),
        "scram_credentials": shown["scram_credentials"],
    }


async def test_a_polled_backup_and_a_kraft_backup_give_the_same_show(kafka, tmp_path):
    polled, kraft, key = tmp_path / "polled", tmp_path / "kraft", tmp_path / "key"
    logkeel("keygen", "--to", key)
    config = polling(login(kafka, USER), polled, encryption={"key_files": [str(key)]})
    options = ["--config", write_config(tmp_path / "polled.yaml", config)]
    doomed = kafka.create_topic(config={"retention.ms": 1234})
    changed = kafka.create_topic(replication_factor=2, config={"segment.ms": 999_999, "retention.ms": 5})
    gone = acl("app", "TOPIC", doomed, "READ")
    grant(kafka, gone)
    set_quota(kafka, "dropped", 1)
    kafka.wait_applied()
    assert await catch_up(config) == {}

    kafka.delete_topic(doomed)
    revoke(kafka, gone)
    kafka.create_topic(
        partitions=3, config={"min.cleanable.dirty.ratio": "0.25", "cleanup.policy": "compact"}
    )
    results(kafka.admin().create_partitions([NewPartitions(changed, 2)]))
    alter_config(kafka, "topic", changed, "segment.ms", None)
    alter_config(kafka, "topic", changed, "retention.ms", "6")
    alter_config(kafka, "broker", "101", "log.cleaner.backoff.ms", "700")
    alter_config(kafka, "broker", "1", SECRET, LOGINS[SECRET])
    alter_config(kafka, "group", "app", "consumer.session.timeout.ms", "50000")
    grant(kafka, acl("app", "GROUP", "ünï code", "READ", "DENY"))
    add_user(kafka, "app")
    set_quota(kafka, "dropped", None)
    set_quota(kafka, "kept", 1024)
    kafka.wait_applied()
    behind = logkeel("verify", *options, "--json", status=1, env={"LOGKEEL_ARCHIVE__TAKEOVER_AFTER": "0.1"})
    assert [each["kind"] for each in behind.json["logs"][0]["findings"]] == ["behind"]
    logkeel("run", "--once", *options)
    controllers = {"bootstrap_controllers": kafka.bootstrap_controllers}
    assert (
        await catch_up({"store": {"url": str(kraft)}, "kafka": controllers, "kraft": {"remote": True}}) == {}
    )

    shown = logkeel("show", *options, "--json").json
    assert (shown["log"], shown["unseen"]) == ("metadata", [])
    assert visible(shown) == visible(logkeel("show", "--store", kraft, "--json").json)
    assert {each["resource_type"] for each in shown["configs"]} == {"topic", "broker", "group"}
    revealed = logkeel("show", *options, "--show-secrets").out
    assert HIDDEN in revealed
    assert "PlainLoginModule" not in revealed
    history = logkeel("history", "metadata", *options, "--json").json["events"]
    assert [
        each["topic"] for each in history if each["details"].get("action") == "deleted" and each["topic"]
    ] == [
        doomed,
        changed,
        doomed,
    ]
    assert logkeel("verify", *options, "--json").json["logs"][0]["compared"]
    assert [each["outcome"] for each in logkeel("drill", *options, "--json").json["logs"]] == ["ok"]
    assert not any(changed.encode() in path.read_bytes() for path in polled.rglob("*.poll"))
    assert all(b'"encryption"' in path.read_bytes() for path in polled.rglob("*.poll"))


def test_brokers_alone_mean_the_metadata_log_which_boots_no_controller(kafka, tmp_path):
    store, topic = tmp_path / "store", kafka.create_topic()
    options = ["--store", store, "--bootstrap-servers", kafka.bootstrap_servers, "--topic", topic]
    logkeel("run", "--once", *options)
    status = logkeel("status", "--store", store, "--json").json
    assert {"metadata", f"topics/{topic}"} <= {each["log"] for each in status["logs"]}
    checks = {each["name"]: each["outcome"] for each in logkeel("doctor", *options, "--json").json["checks"]}
    assert checks["acl.metadata"] == "ok"
    refused = logkeel(
        "restore", "kraft", "--store", store, "--node-id", 1, "--to", tmp_path / "node", "--dry-run", status=2
    )
    assert "cannot boot controllers" in refused.err


async def test_what_is_denied_is_reported_and_never_recorded_as_deleted(kafka, tmp_path):
    seen, hidden, doomed = (kafka.create_topic(config={"retention.ms": 7}) for _ in range(3))
    config = polling(login(kafka, "limited"), tmp_path)
    both = ("DESCRIBE", "DESCRIBE_CONFIGS")
    own = [acl("limited", "TOPIC", name, operation) for name in (seen, doomed) for operation in both]
    grant(kafka, *own)
    kafka.wait_applied()
    assert list(await catch_up(config)) == ["metadata"]
    first = await stored(tmp_path)
    assert (set(first.state.topic_ids), first.state.acls) == ({seen, doomed}, {})
    assert {("topics", "denied"), ("acls", "denied"), ("quotas", "denied"), ("users", "denied")} <= gaps_in(
        first
    )
    assert set(await findings(tmp_path)) == {"unseen"}

    on_cluster = [acl("limited", "BROKER", "kafka-cluster", operation) for operation in both]
    grant(kafka, *on_cluster)
    kafka.wait_applied()
    await catch_up(config)
    second = await stored(tmp_path)
    assert second.state.acls
    assert any(hidden in each.names for each in second.unseen if each.subject == "topics")
    assert all("first seen" in each.text for each in await events(tmp_path) if each.kind == "acl")

    kafka.delete_topic(doomed)
    revoke(kafka, *own, *on_cluster)
    kafka.wait_applied()
    async with capturing(config) as capture:
        await in_sync(capture)
        labels = {"subject": "topics", "cause": "denied"}
        assert capture.supervisor.registry.get_sample_value("logkeel_metadata_unseen", labels) == 1
    last = await stored(tmp_path)
    assert set(last.state.topic_ids) == {seen}
    assert (last.state.config_values(2, seen), last.state.acls) == ({"retention.ms": "7"}, second.state.acls)
    assert ("topics", "denied", seen) in gaps_in(last)


async def test_daemons_that_poll_side_by_side_write_one_history_and_nothing_while_idle(kafka, tmp_path):
    config, names = polling(kafka, tmp_path, archive={"takeover_after": 0.2}), []
    async with capturing(config) as one, capturing(config) as two, capturing(config) as three:
        await in_sync(one, two, three)
        for _ in range(12):
            names.append(await asyncio.to_thread(kafka.change_metadata))
            await asyncio.sleep(0.05)
        await asyncio.to_thread(kafka.wait_applied)
        await in_sync(one, two, three)
    told = [
        (each.details["subject"], each.details["action"])
        for each in await events(tmp_path)
        if each.kind == "quota"
    ]
    assert sorted(told) == sorted((f"client-id={name}", "created") for name in names)
    assert await findings(tmp_path) == []

    before = set((tmp_path / "metadata").rglob("*.p[ao]*"))
    async with capturing(config) as idle:
        for _ in range(3):
            await in_sync(idle)
    assert set((tmp_path / "metadata").rglob("*.p[ao]*")) <= before


async def test_only_a_sole_poller_takes_a_store_that_ignores_create_only(kafka, minio, monkeypatch):
    config = polling(kafka, "") | {"store": minio.store_config()}
    assert await catch_up(config) == {}
    upload = BucketStore._upload
    monkeypatch.setattr(
        BucketStore, "_upload", lambda *args, **options: upload(*args, **options | {"exclusive": False})
    )
    assert isinstance((await catch_up(config))["metadata"], ConfigError)
    assert await catch_up(config | {"metadata": {"sole_poller": True}}) == {}


async def test_a_poll_that_was_decided_and_never_shipped_is_shipped_by_the_next_daemon(kafka, tmp_path):
    config = polling(kafka, tmp_path)
    await catch_up(config)
    name = kafka.change_metadata()
    before = await poll_until(config, lambda cluster: name in quotas_in(cluster))
    for folder in ("segments", "parts", "../../daemon-heartbeats"):
        shutil.rmtree(tmp_path / "metadata" / "000001" / folder, ignore_errors=True)
    assert await catch_up(config) == {}
    after = await stored(tmp_path)
    assert (after.state, after.timestamp) == (before.state, before.timestamp)


async def test_lag_rises_while_the_store_is_down_and_the_change_keeps_its_time(kafka, tmp_path, monkeypatch):
    async def down(*_):
        raise StoreUnavailable("it is down")

    async with capturing(polling(kafka, tmp_path)) as capture:
        await in_sync(capture)
        progress = capture.supervisor.log_backups["metadata"].progress
        with monkeypatch.context() as patch:
            patch.setattr(DirectoryStore, "create", down)
            name = kafka.change_metadata()
            await eventually(lambda: progress.errors["store"], "the failure")
            assert progress.backlog.lag_offsets == 1
            healed = time.time()
        await in_sync(capture)
    cluster = await stored(tmp_path)
    assert name in quotas_in(cluster)
    assert cluster.timestamp <= healed * 1000


async def test_snapshots_let_retention_prune_and_a_lost_end_opens_a_timeline(kafka, tmp_path, monkeypatch):
    config = polling(kafka, tmp_path)
    monkeypatch.setattr(source, "_SNAPSHOT_INTERVAL", 0)
    await catch_up(config)
    for _ in range(3):
        name = kafka.change_metadata()
        before = await poll_until(config, lambda cluster, name=name: name in quotas_in(cluster))
    logkeel("prune", "--store", tmp_path, "--keep", "1ms", "--yes")
    (timeline,) = (await backup_in(tmp_path).timelines("metadata")).readable
    assert (await timeline.scan()).pruned[0] > 1
    assert (await stored(tmp_path)).state == before.state
    assert await findings(tmp_path) == []

    for folder in ("segments", "snapshots"):
        shutil.rmtree(tmp_path / timeline.folder / folder)
    assert await catch_up(config) == {}
    assert (await stored(tmp_path, timeline=2)).state == before.state


async def test_a_running_daemon_makes_the_end_restorable_again_after_a_loss(kafka, tmp_path):
    config = polling(kafka, tmp_path)
    await catch_up(config)
    name = kafka.change_metadata()
    before = await poll_until(config, lambda cluster: name in quotas_in(cluster))
    async with capturing(config) as capture:
        await in_sync(capture)
        log = capture.supervisor.log_backups["metadata"]
        for folder in ("segments", "parts", "polls"):
            shutil.rmtree(tmp_path / log.active.timeline.folder / folder, ignore_errors=True)
        log.active.maintenance.request_repair()
        await eventually(lambda: log.progress.snapshot_position >= before.offset, "a new snapshot")
        assert log.progress.unaccepted_gaps
    assert (await stored(tmp_path)).state == before.state
    assert await findings(tmp_path) == ["gap"]


async def test_a_daemon_polls_once_more_as_it_stops(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr("logkeel.archive.writing.shipper._LAST_READ_SECONDS", 100)
    config = polling(kafka, tmp_path, metadata={"interval": 120}, archive={"shutdown_timeout": 120})
    async with capturing(config) as capture:
        progress = capture.supervisor.log_backups["metadata"].progress
        await eventually(lambda: progress.last_synced, "the first poll")
        name = kafka.change_metadata()
        kafka.wait_applied()
    assert name in quotas_in(await stored(tmp_path))


async def test_it_stays_within_the_requests_of_redpanda(kafka, tmp_path, monkeypatch):
    def serves(connection, api_key, version=None):
        return (version or 0) <= REDPANDA.get(api_key, -1) and real(connection, api_key, version)

    real, config = Connection.serves, polling(kafka, tmp_path)
    kept, doomed = kafka.create_topic(config={"retention.ms": 8}), kafka.create_topic()
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "serves", serves)
        assert await catch_up(config) == {}
        kafka.delete_topic(doomed)
        assert await catch_up(config) == {}
    cluster = await stored(tmp_path)
    assert gaps_in(cluster) == {("users", "unsupported")}
    assert doomed not in cluster.state.topic_ids
    assert is_made_up(cluster.state.topic_ids[kept])
    assert cluster.state.config_values(2, kept) == {"retention.ms": "8"}
    assert cluster.state.acls
    assert await findings(tmp_path) == []

    assert await catch_up(config) == {}
    assert (await stored(tmp_path)).state.topic_ids == cluster.state.topic_ids


async def test_a_stale_broker_is_not_believed_and_a_formatted_cluster_opens_a_timeline(
    cluster_factory, tmp_path
):
    cluster = cluster_factory(combined=1, brokers=1)
    fresh, stale = cluster.node(1), cluster.node(101)
    kafka = {"bootstrap_servers": fresh.address(), "connect_timeout": 1}
    topic = cluster.create_topic(assignment=[[1]])
    stale.pause()
    reassign(fresh, topic, (101,))
    cluster.change_metadata()  # the answer to its last fetch
    names = [kafka_id() for _ in range(2000)]
    cluster.change_metadata(*names)
    before = await poll_until(polling(kafka, tmp_path), lambda stored: names[-1] in quotas_in(stored))
    moving = before.state.topic_named(topic).partitions[0]
    assert (moving.adding_replicas, moving.removing_replicas) == ((101,), (1,))
    fresh.kill()
    stale.resume()

    async def refused():
        failures = await catch_up(polling(cluster, tmp_path, archive={"once_timeout": 0.3}))
        return isinstance(failures["metadata"], StaleBrokers)

    await eventually(refused, "the stale broker to answer")
    assert (await stored(tmp_path)).state == before.state

    cluster.remove_node(stale)
    fresh.wipe()
    fresh.format()
    cluster.start()

    async def accepted():
        return not await catch_up(polling(cluster, tmp_path, archive={"once_timeout": 1}))

    await eventually(accepted, "a second timeline")
    assert (await stored(tmp_path, timeline=1)).state == before.state
    assert not (await stored(tmp_path, timeline=2)).state.quotas


async def test_kafka_3_9_with_zookeeper(oldest_kafka_dist, tmp_path):
    properties = LOGINS | AUTHORIZER | {"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"}
    shape = {"brokers": 2, "listeners": LISTENERS, "properties": properties}
    with ZooKeeperCluster(oldest_kafka_dist, tmp_path / "kafka", **shape) as cluster:
        store, gone = tmp_path / "store", acl("app", "TOPIC", "doomed", "READ")
        grant(cluster, gone)
        grant_documented(cluster)
        cluster.create_topic("doomed")
        config = polling(login(cluster, USER), store)
        assert await catch_up(config) == {}
        acls = len((await stored(store)).state.acls)

        cluster.create_topic("orders", 2, 2, {"retention.ms": 9})
        revoke(cluster, gone)
        alter_config(cluster, "broker", "102", "log.cleaner.backoff.ms", "700")
        add_user(cluster, "app")
        set_quota(cluster, "app", 1024)
        cluster.delete_topic("doomed")

        def complete(stored):
            state = stored.state
            settled = (
                list(state.topic_ids) == ["orders"] and len(state.acls) == acls - 1 and not stored.unseen
            )
            return settled and state.config_values(4, "102") == {"log.cleaner.backoff.ms": "700"}

        state = (await poll_until(config, complete)).state
    assert state.config_values(2, "orders") == {"retention.ms": "9"}
    assert not is_made_up(state.topic_ids["orders"])
    assert [sorted(each.replicas) for _, each in state.partitions()] == [[101, 102]] * 2
    assert [key.user for key in state.scram_credentials] == ["app"]
    assert [each["producer_byte_rate"].value for each in state.quotas.values()] == [1024]
    assert [each.name for each in state.brokers[101].endpoints] == ["PLAINTEXT", "SASL"]
    assert not state.features
    assert await findings(store) == []
