"""`logkeel restore metadata` and `diff --live` against real Kafka, with only the documented rights."""

import pytest

from logkeel.metadata.records import definitions as r
from tests.support.builders import metadata_logs as logs
from tests.support.builders.backups import StoredKraft, moment, run
from tests.support.cli import logkeel
from tests.support.scenarios.live_changes import (
    Operator,
    acl,
    changes,
    cluster_acl,
    codes,
    config,
    entries,
    guarded_cluster,
    quota,
)

DAY = 86_400_000


@pytest.fixture(scope="module")
def target(kafka_dist, tmp_path_factory):
    with guarded_cluster(kafka_dist, tmp_path_factory.mktemp("target")) as cluster:
        operator = Operator(cluster)
        operator.grant_documented_rights()
        yield operator


def topic(name, partitions=1, replicas=(1,), **settings):
    topic_id = logs.an_id(int.from_bytes(name.encode()[-15:]))
    return (
        r.TopicRecord(name=name, topic_id=topic_id),
        *(logs.config(key.replace("_", "."), str(value), name) for key, value in settings.items()),
        *(logs.partition(topic_id, n, replicas=replicas, isr=replicas) for n in range(partitions)),
    )


def read_acl(number, user, name, pattern=3):
    fields = {"resource_type": 2, "pattern_type": pattern, "host": "*", "operation": 3, "permission_type": 3}
    return r.AccessControlEntryRecord(
        id=logs.an_id(number), resource_name=name, principal=f"User:{user}", **fields
    )


def user_quota(user, value):
    entity = (r.EntityData(entity_type="user", entity_name=user),)
    return r.ClientQuotaRecord(entity=entity, key="producer_byte_rate", value=value, remove=False)


def backup_of(folder, *records):
    """Of another cluster."""
    records = (*logs.BASE[:2], *records)
    StoredKraft(folder, logs.log(*records)).part(0, len(records))
    return folder


def restore(target, store, *options, status=0, user="metadata-restore"):
    return target.run("restore metadata", user, "--store", store, "--yes", "--json", *options, status=status)


def test_a_cluster_is_cloned_without_what_is_internal_or_tied_to_a_host(target, tmp_path):
    store = backup_of(
        tmp_path,
        *topic("orders", 3, (1, 2, 3), min_insync_replicas=2, leader_replication_throttled_replicas="0:1"),
        *topic("_schemas", cleanup_policy="compact", min_cleanable_dirty_ratio="0.50"),
        *topic("__consumer_offsets"),
        *topic("_confluent-metrics"),
        logs.config("log.cleaner.backoff.ms", "20000", "", kind=4),
        logs.config("log.cleaner.threads", "2", "1", kind=4),
        logs.config("listener.name.sasl.ssl.key.password", "a-secret", "", kind=4),
        logs.config("consumer.session.timeout.ms", "50000", "readers", kind=32),
        read_acl(1, "alice", "ord", pattern=4),
        user_quota(None, 1e9),
        r.UserScramCredentialRecord(
            name="alice", mechanism=1, salt=b"s", stored_key=b"k", server_key=b"k", iterations=4096
        ),
    )
    wanted = {
        ("topic", "orders"): 3,
        config("orders", "min.insync.replicas"): "1",
        config("orders", "leader.replication.throttled.replicas"): None,
        config("_schemas", "cleanup.policy"): "compact",
        ("topic", "__consumer_offsets"): None,
        ("topic", "_confluent-metrics"): None,
        ("config", "broker", "", "log.cleaner.backoff.ms"): "20000",
        ("config", "broker", "1", "log.cleaner.threads"): None,
        ("config", "group", "readers", "consumer.session.timeout.ms"): "50000",
        acl("alice", "READ", "ord", pattern="PREFIXED"): True,
        quota(None): 1e9,
    }
    (crowded,) = entries(restore(target, store, "--dry-run", status=1))
    assert (crowded["code"], crowded["topics"]) == ("too_few_brokers", ["orders"])
    assert not any(target.read(wanted).values())

    done = restore(target, store, "--replication-factor", 1)
    assert target.read(wanted) == wanted
    left_out = ["internal_left_out", "host_settings_left_out", "users_left_out", "min_isr_lowered"]
    assert codes(done, "warnings") == left_out and "a-secret" not in done.out + done.err
    assert changes(restore(target, store, "--replication-factor", 1)) == []

    compared = target.run(
        "diff", "metadata-restore", "--store", store, "--live", "--topic", "_schemas", "--json"
    )
    assert {each["kind"] for each in compared.json["changes"]} == {"acl"}  # the rights of its own users


def test_it_only_adds_until_it_is_told_to_overwrite_and_never_removes(target, tmp_path):
    name = target.cluster.create_topic("differs", config={"segment.ms": DAY, "flush.ms": 1000})
    store = backup_of(
        tmp_path,
        *topic(name, 2, segment_ms=2 * DAY, retention_ms=DAY, max_message_bytes=5000),
        user_quota("bob", 2e6),
    )
    keys = ("segment.ms", "flush.ms", "retention.ms", "max.message.bytes")
    things = [("topic", name), quota("bob"), *(config(name, key) for key in keys)]
    target.set({quota("bob"): 1e6})

    assert codes(restore(target, store, status=1)) == ["would_lose_records", "differs", "differs", "differs"]
    assert list(target.read(things).values()) == [1, 1e6, str(DAY), "1000", None, "5000"]
    assert codes(restore(target, store, "--overwrite", status=1)) == ["would_lose_records"]
    assert codes(restore(target, store, "--allow-record-loss"), "warnings") == ["only_in_cluster"]
    assert list(target.read(things).values()) == [2, 2e6, str(2 * DAY), "1000", str(DAY), "5000"]


def test_what_the_cluster_refuses_is_named_and_holds_up_nothing_else(target, tmp_path):
    store = backup_of(
        tmp_path,
        *topic("vendors", segment_ms=DAY, vendors_own_setting="true", compression_type="a-token"),
        *topic("bad name"),
        *topic("plain"),
        user_quota("carol", -1.0),
        user_quota("dave", 1e6),
    )
    things = [config("vendors", "segment.ms"), ("topic", "plain"), quota("dave")]
    for _ in range(2):
        refused = entries(restore(target, store, status=1))
        assert sorted(name for each in refused for name in each["subjects"]) == [
            "config compression.type of topic vendors",
            "config vendors.own.setting of topic vendors",
            "quota producer_byte_rate of user carol",
            "topic 'bad name'",
        ]
        assert list(target.read(things).values()) == [str(DAY), 1, 1e6]


def test_a_point_and_a_part_can_be_chosen(target, tmp_path):
    early = (*topic("shop-a"), *topic("else"), read_acl(1, "erin", "shop-", 4), read_acl(2, "erin", "else"))
    store = backup_of(tmp_path, *early, user_quota("erin", 1e6), *topic("shop-b"))
    chosen = restore(target, store, "--at", moment(2 + len(early)), "--topic", "shop-*", "--dry-run")
    assert [subject for _, subject in changes(chosen)] == [
        "topic shop-a",
        "ACL ALLOW User:erin to READ topics starting with shop- from host *",
    ]
    assert len(changes(restore(target, store, "--kind", "acl", "--dry-run"))) == 2
    for wrong in (["--topic", "shpo-a"], ["--kind", "feature"], ["--topic", ""]):
        assert not restore(target, store, *wrong, status=2).out


def test_a_missing_right_is_named_with_its_cure(target, tmp_path):
    store = backup_of(tmp_path, *topic("denied"), read_acl(1, "frank", "denied"))
    left = entries(restore(target, store, user="limited", status=1))
    assert [each["code"] for each in left] == ["unseen", "refused"]
    assert all("--allow-principal User:limited" in each["detail"] for each in left)
    target.run("diff", "limited", "--store", store, "--live", status=1)


def test_a_polled_backup_is_compared_with_its_cluster_and_restored_into_it(target, tmp_path):
    name = target.cluster.create_topic("polled", 2, config={"segment.ms": DAY})
    wanted = {("topic", name): 2, config(name, "segment.ms"): str(DAY), acl("grace", "READ", name): True}
    target.set({acl("grace", "READ", name): True})
    logkeel("run", "--once", "--store", tmp_path, "--bootstrap-servers", target.cluster.bootstrap_servers)

    def differences():
        found = target.run("diff", "metadata-restore", "--store", tmp_path, "--live", "--json").json[
            "changes"
        ]
        return [(each["kind"], each["action"]) for each in found]

    assert differences() == []
    target.set({("topic", name): None, acl("grace", "READ", name): None})
    assert differences() == [("topic", "deleted"), ("config", "deleted"), ("acl", "deleted")]
    restore(target, tmp_path)
    assert target.read(wanted) == wanted


@pytest.mark.long
def test_a_cluster_that_is_open_to_all_gets_the_acls_that_close_it_last(kafka_dist, target, tmp_path):
    wanted = {("topic", "open"): 1, quota("heidi"): 1e6, acl("heidi", "ALL", "open"): True}
    wanted[cluster_acl("heidi", "ALL")] = True
    target.set(wanted)
    store = tmp_path / "store"
    logkeel("run", "--once", "--store", store, "--bootstrap-servers", target.cluster.bootstrap_servers)
    with guarded_cluster(kafka_dist, tmp_path / "kafka", {"allow.everyone.if.no.acl.found": True}) as cluster:
        done = restore(Operator(cluster), store, user="limited")
        assert Operator(cluster).read(wanted) == wanted
    assert codes(done, "warnings")[-2:] == ["login_may_lose_rights", "read_back_denied"]


@pytest.mark.parametrize(
    "options",
    [
        ["undo"],
        ["undo", "--until", "1h"],
        ["undo", "--since", "1h", "--offset", "5"],
        ["undo", "--since", "1h", "--until", "2h"],
        ["undo", "--since", "2999-01-01"],
        ["undo", "--since", "1h", "--kind", "broker"],
        *(["undo", "--offset", text] for text in ("9-5", "1,204", "-3", "five", "")),
        ["diff", "--live", "--to", "1h"],
        ["diff", "--from", "1h"],
    ],
    ids=" ".join,
)
def test_a_wrong_choice_is_refused_before_anything_is_read(options, tmp_path):
    result = run(*options, "--store", tmp_path / "absent", "--bootstrap-servers", "127.0.0.1:1", status=2)
    assert "--" in result.err and "absent" not in result.err
