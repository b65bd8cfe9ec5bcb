import itertools
from dataclasses import replace

from logkeel.metadata.describe.diff import diff, disagreements
from logkeel.metadata.records import definitions as r
from tests.support.builders.metadata_logs import (
    BASE,
    ORDERS,
    RICH,
    an_id,
    config,
    log,
    log_of,
    partition,
    replayed,
)


def rich_before(offset):
    return replayed(log_of(RICH), before_offset=offset).state


def after(*records):
    return replayed(log(*BASE, *records)).state


def test_a_diff_is_empty_exactly_when_the_states_are_equal():
    states = [rich_before(offset) for offset in range(273)]
    for before, later in itertools.pairwise(states):
        assert bool(diff(before, later)) == bool(diff(later, before)) == (before != later)


def test_a_recreated_topic_is_a_deletion_and_a_creation():
    assert [change.text for change in diff(rich_before(162), rich_before(171))] == [
        "topic payments deleted",
        "topic payments created",
        "config compression.type of topic payments removed (was zstd)",
        "config retention.ms of topic payments changed from 3600000 to 7200000",
    ]


def acl(number, acl_id):
    return r.AccessControlEntryRecord(
        id=an_id(acl_id),
        resource_type=2,
        resource_name="orders",
        pattern_type=3,
        principal=f"User:{number}",
        host="*",
        operation=3,
        permission_type=3,
    )


def test_acls_that_were_set_again_are_no_difference():
    old, again = (after(*(acl(n, first + n) for n in range(20))) for first in (100, 200))
    assert diff(old, again) == []
    assert len(disagreements(old, again)) == 40, "a later record removes an ACL by its id"

    again.acls[an_id(203)] = replace(acl(3, 203), permission_type=2)
    again.acls[an_id(300)] = acl(4, 300)
    assert [(x.action, (x.before or x.after)["id"]) for x in diff(old, again)] == [
        ("created", an_id(203)),
        ("deleted", an_id(103)),
    ]


def test_a_changed_secret_is_listed_though_masked():
    old, new = (after(config("ssl.key.password", value, "1", 4)) for value in ("one", "two"))
    assert [x.text for x in diff(old, new)] == [
        "config ssl.key.password of broker 1 changed to another hidden value"
    ]
    assert diff(old, new, show_secrets=True)[0].text.endswith("changed from one to two")


def test_what_a_healthy_kafka_forgets_is_no_disagreement():
    ours = after(
        r.ZkMigrationStateRecord(zk_migration_state=3),
        config("message.format.version", "2.8"),
        replace(partition(ORDERS, eligible_leader_replicas=(2,)), unknown_tags=((40, b"x"),)),
    )
    assert disagreements(ours, after(config("retention.ms", "1", resource="gone"))) == []


def test_a_doctored_snapshot_disagrees():
    honest, doctored = rich_before(247), rich_before(247)
    doctored.acls.popitem()
    assert [(change.kind, change.action) for change in disagreements(honest, doctored)] == [
        ("acl", "deleted")
    ]
    feature = r.FeatureLevelRecord(name="eligible.leader.replicas.version", feature_level=1)
    assert disagreements(after(feature, partition(ORDERS, eligible_leader_replicas=(2,))), after(feature))
