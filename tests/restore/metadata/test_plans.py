"""The decisions, on made-up logs and clusters."""

import asyncio
import uuid
from dataclasses import replace

import pytest

from logkeel.base.progress_bar import NoProgressBar
from logkeel.errors import UsageError
from logkeel.kafka.brokers.topology import ClusterInfo, PartitionInfo, TopicInfo
from logkeel.kafka.errors import RequestFailed
from logkeel.live.served import Served
from logkeel.live.settings import HIDDEN
from logkeel.metadata.records import definitions as r
from logkeel.metadata.state.cluster import ConfigResource
from logkeel.restore.metadata.comparison import differences
from logkeel.restore.metadata.items import Config, Values, topic_config
from logkeel.restore.metadata.plan import Consent, Stage, refusal_of
from logkeel.restore.metadata.record_loss import loses_records
from logkeel.restore.metadata.selector import UNDOABLE, selector_of
from logkeel.restore.metadata.steps import StepRecorder
from logkeel.restore.metadata.target import Target
from logkeel.restore.metadata.undo_plan import BackedUp, Holding, UndoRequest, plan_undo
from logkeel.restore.metadata.window import Choice, read_window, window_of
from tests.support.builders import metadata_logs as logs
from tests.support.builders.backups import StoredKraft
from tests.support.builders.metadata_logs import BASE, ORDERS, an_id, config

DAY = 86_400_000
KAFKAS = {
    ("log.retention.hours", 5): "168",
    ("log.retention.bytes", 5): "-1",
    ("log.cleanup.policy", 5): "delete",
}
ALLOW, DENY = 3, 2


def acl(number, user, permission=ALLOW, *, on="orders", operation=2):
    kind = 4 if on == "kafka-cluster" else 2
    fields = {"pattern_type": 3, "host": "*", "operation": operation, "permission_type": permission}
    return r.AccessControlEntryRecord(
        id=an_id(number), resource_type=kind, resource_name=on, principal=f"User:{user}", **fields
    )


def removed(record):
    return r.RemoveAccessControlEntryRecord(id=record.id)


def planned(
    earlier,
    chosen,
    later=(),
    *,
    offsets=None,
    records=None,
    unrecorded=(),
    times=None,
    polled=False,
    **request,
):
    """The cluster is as at the end of the log, but for `unrecorded`, and the login is User:me.

    `times` chooses in place of offsets. The first of `chosen` is at time 0, and each next record 10 later.
    """
    start = len(BASE) + len(earlier)
    recorder = StepRecorder(start)
    state = logs.replayed(logs.log(*BASE, *earlier, *chosen, *later), observer=recorder).state
    spans = [range(start + n, start + n + 1) for n in offsets or range(len(chosen))]
    window = window_of(Choice(offsets=tuple(spans)), recorder.steps, state)
    if times:
        steps = [replace(step, timestamp=10 * (step.offset - start)) for step in recorder.steps]
        window = window_of(Choice(**times), steps, state, ends_at=steps[-1].timestamp, polled=polled)
    if unrecorded:
        state = logs.replayed(logs.log(*BASE, *earlier, *chosen, *later, *unrecorded)).state
    topics = dict.fromkeys(state.topic_ids)
    info = ClusterInfo(cluster_id="made-up", controller_id=1, brokers={}, topics=topics, topic_errors={})
    resources = frozenset([ConfigResource(4, ""), *(ConfigResource(2, name) for name in topics)])
    served = Served(
        info=info, features={}, configs={}, config_resources=resources, acls=(), quotas={}, users={}
    )
    target = Target(values=Values(state), served=served, principal="User:me", defaults={1: KAFKAS})
    return plan_undo(window, target, UndoRequest(**request), records)


def left(plan):
    return [each.code for each in plan.left]


@pytest.mark.parametrize(
    ("name", "old", "new", "brokers", "loses"),
    [
        ("retention.ms", "2000", "1000", [], True),
        ("retention.ms", "-1", " 1000 ", [], True),
        ("retention.ms", "1000", "-1", [], False),
        ("retention.ms", str(6 * DAY), None, [KAFKAS], False),
        ("retention.ms", str(8 * DAY), None, [KAFKAS], True),
        ("retention.ms", None, str(8 * DAY), [KAFKAS], False),
        ("retention.ms", str(DAY), None, [KAFKAS, KAFKAS | {("log.retention.minutes", 4): "60"}], True),
        ("retention.ms", str(DAY), None, [KAFKAS | {("log.retention.ms", 3): "5"}], True),
        ("retention.ms", str(8 * DAY), None, [KAFKAS | {("log.retention.hours", 4): "-1"}], False),
        ("retention.ms", "1000", None, [{}], True),
        ("retention.ms", None, "-1", [{}], False),
        ("retention.bytes", None, "1000", [KAFKAS], True),
        ("retention.bytes", "1000", None, [KAFKAS], False),
        ("cleanup.policy", "compact", None, [KAFKAS], True),
        ("cleanup.policy", None, "compact", [KAFKAS], True),
        ("cleanup.policy", "compact, delete", "compact", [], False),
        ("unclean.leader.election.enable", "false", "TRUE", [], True),
        ("remote.log.delete.on.disable", None, "true", [], True),
        ("segment.ms", "2000", "1000", [], False),
    ],
)
def test_a_loss_is_judged_by_what_every_broker_would_use(name, old, new, brokers, loses):
    assert loses_records(topic_config("orders", name), old, new, brokers) == loses


def test_a_default_of_all_brokers_falls_back_on_their_files():
    item, settings = (
        Config(ConfigResource(4, ""), "log.retention.ms"),
        {("log.retention.ms", 3): str(9 * DAY)},
    )
    assert loses_records(item, str(9 * DAY), None, [KAFKAS | settings])
    assert not loses_records(item, str(DAY), None, [KAFKAS | {("log.retention.ms", 3): str(DAY)}])


def test_an_unchosen_change_between_two_chosen_ones_is_a_conflict():
    steps = [config("segment.ms", value) for value in "123"]
    assert left(planned([], steps, offsets=[0, 2])) == ["conflict"]
    assert [change.wanted for change in planned([], steps, offsets=[0, 2], force=True).changes] == [None]
    assert [change.wanted for change in planned([], steps, offsets=[2]).changes] == ["2"]


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("ZK Migration", r.EndTransactionRecord()),
        ("First seen by polling", r.EndTransactionRecord()),
        (None, r.AbortTransactionRecord()),
    ],
)
def test_a_baseline_and_an_aborted_transaction_are_no_changes(name, end):
    plan = planned([], [r.BeginTransactionRecord(name=name), acl(1, "alice"), end, acl(2, "bob")])
    assert [change.item.acl.principal for change in plan.changes] == ["User:bob"]


def test_acls_change_in_an_order_that_neither_opens_nor_closes_more_than_either_state():
    mine, allow, deny = acl(1, "me", on="kafka-cluster"), acl(2, "a"), acl(3, "b", DENY)
    own = acl(4, "me")
    mistakes = [acl(5, "c", DENY), acl(6, "d"), removed(allow), removed(deny), removed(own), acl(7, "*")]
    plan = planned([mine, allow, deny, own], mistakes)
    assert [change.item.acl.principal[5:] for change in plan.changes] == ["me", "b", "a", "d", "c", "*"]


@pytest.mark.parametrize(
    ("earlier", "mistake", "withheld"),
    [
        ([], acl(1, "me"), True),
        ([], acl(1, "*", on="kafka-cluster"), True),
        ([acl(2, "me", on="kafka-cluster")], acl(1, "*", on="kafka-cluster"), False),
        ([acl(1, "*", DENY, on="kafka-cluster")], removed(acl(1, "*")), True),
        ([], acl(1, "me", DENY), False),
        (
            [],
            r.UserScramCredentialRecord(
                name="me", mechanism=1, salt=b"s", stored_key=b"k", server_key=b"k", iterations=4096
            ),
            True,
        ),
    ],
)
def test_what_would_lock_the_login_out_is_withheld(earlier, mistake, withheld):
    assert left(planned(earlier, [mistake])) == ["would_lock_out"] * withheld
    assert len(planned(earlier, [mistake], consent=Consent(lockout=True)).changes) == 1


def test_tiering_is_undone_by_no_longer_copying_and_that_is_not_undone_in_turn():
    on, stopped = config("remote.storage.enable", "true"), config("remote.log.copy.disable", "true")
    (change,) = planned([], [on]).changes
    assert (change.item.name, change.wanted) == (stopped.name, "true")
    assert planned([], [on, stopped]).changes == ()


def test_a_move_that_is_under_way_is_sent_back_to_the_old_order():
    moving = r.PartitionChangeRecord(
        topic_id=ORDERS, partition_id=0, replicas=(3, 2, 1), adding_replicas=(3,), removing_replicas=(1,)
    )
    (change,) = planned([], [moving]).changes
    assert (change.current, change.wanted) == ((3, 2), (1, 2))


def test_only_tokens_that_somebody_issued_or_ended_are_listed():
    def token(name, expires):
        times = {"issue_timestamp": 0, "max_timestamp": 10**9, "expiration_timestamp": expires}
        return r.DelegationTokenRecord(owner="a", requester="a", renewers=(), token_id=name, **times)

    earlier = [token("expired", 1), token("ended", 10**8), token("renewed", 10**8)]
    gone = [r.RemoveDelegationTokenRecord(token_id=name) for name in ("expired", "ended")]
    plan = planned(earlier, [*gone, token("renewed", 10**9), token("new", 10**8)])
    assert left(plan) == ["token_issued", "token_removed"] and not plan.changes


DELETED = r.RemoveTopicRecord(topic_id=ORDERS)
NAMESAKE = [r.TopicRecord(name="orders", topic_id=an_id(7)), logs.partition(an_id(7))]


def test_a_topic_whose_records_cannot_be_written_is_not_created_in_their_way():
    plan = planned([], [DELETED], records={"orders": BackedUp(timeline=1, synced_at=0, obstacle="damaged")})
    assert (plan.changes, left(plan)) == ((), ["records_not_restored"])


@pytest.mark.parametrize(
    ("holding", "stages", "reasons"),
    [
        (Holding.NOTHING, [], ["topic_recreated"]),
        (Holding.OTHER, [], ["topic_recreated"]),
        (Holding.PART, [Stage.RECORDS], []),
        (Holding.WHOLE, [], []),
    ],
)
def test_only_an_interrupted_restore_is_resumed_without_an_answer(holding, stages, reasons):
    plan = planned(
        [], [DELETED], NAMESAKE, records={"orders": BackedUp(timeline=1, synced_at=0, holding=holding)}
    )
    assert ([change.stage for change in plan.changes], left(plan)) == (stages, reasons)


def test_an_accident_that_recurs_unrecorded_after_its_undo_is_not_taken_for_undone():
    grant, again = acl(1, "app"), acl(2, "app")
    history = [grant], [removed(grant), again]
    assert left(planned(*history, times={"since": 0})) == []
    assert left(planned(*history, times={"since": 0}, unrecorded=[removed(again)])) == ["backup_behind"]


def test_an_accident_that_recurs_on_a_topic_that_came_back_is_not_taken_for_undone():
    lowered = config("retention.ms", "5")
    whole = {"orders": BackedUp(timeline=1, synced_at=0, holding=Holding.WHOLE)}
    plan = planned([], [DELETED, *NAMESAKE, lowered], records=whole, times={"since": 0})
    assert [(each.item, each.wanted) for each in plan.changes] == [
        (topic_config("orders", "retention.ms"), None)
    ]
    plan = planned([], [DELETED, *NAMESAKE], records=whole, times={"since": 0}, unrecorded=[lowered])
    assert (plan.changes, left(plan)) == ((), ["backup_behind"])
    plan = planned([], [DELETED], [*NAMESAKE, lowered], records=whole)
    assert (plan.changes, left(plan)) == ((), [])


@pytest.mark.parametrize(("until", "reasons"), [(5, []), (15, ["backup_behind"])])
def test_a_stretch_that_ends_after_the_backup_is_compared_with_the_cluster(until, reasons):
    grant, times = acl(1, "app"), {"since": 1, "until": until}
    plan = planned([grant], [acl(2, "a"), acl(3, "b")], times=times, unrecorded=[removed(grant)])
    assert left(plan) == reasons


@pytest.mark.parametrize(
    ("since", "polled", "reasons", "warnings"),
    [(1, True, ["only_seen_later"], []), (0, True, [], ["more_seen_later"]), (1, False, [], [])],
)
def test_what_the_next_poll_found_may_belong_to_the_stretch(since, polled, reasons, warnings):
    grants = [acl(number, f"app{number}") for number in (1, 2, 3)]
    plan = planned(grants, [removed(x) for x in grants], times={"since": since, "until": 5}, polled=polled)
    assert (left(plan), [each.code for each in plan.warnings]) == (reasons, warnings)
    for each in (*plan.left, *plan.warnings):
        assert each.facts["first_offset"] == each.facts["last_offset"] == len(BASE) + 4


def test_a_topic_is_never_created_with_the_stand_in_for_a_secret():
    plan = planned([config("plugin.key", HIDDEN), config("segment.ms", "1")], [DELETED])
    assert plan.changes[0].wanted.config == {"segment.ms": "1"}
    assert left(plan) == ["records_lost", "value_unknown"]


def test_a_backup_that_stopped_long_before_the_deletion_is_restored_and_is_not_called_whole():
    plan = planned([], [DELETED], records={"orders": BackedUp(timeline=1, synced_at=-60_000)})
    assert (len(plan.changes), left(plan)) == (1, ["records_end_early"])


def test_records_that_may_not_return_with_a_topic_are_named():
    def warnings(chosen, synced_at):
        plan = planned([], chosen, records={"orders": BackedUp(timeline=1, synced_at=synced_at)}, times=times)
        return [each.code for each in plan.warnings]

    times = {"since": 0}
    assert warnings([DELETED], 0) == []
    assert warnings([DELETED, *NAMESAKE, r.RemoveTopicRecord(topic_id=an_id(7))], 0) == ["deleted_again"]


def test_a_topics_clients_get_their_acls_back_only_after_its_records():
    grant = acl(1, "app")
    plan = planned([grant], [removed(grant), DELETED], records={"orders": BackedUp(timeline=1, synced_at=0)})
    assert [change.item.kind for change in plan.changes] == ["topic", "acl"]
    assert plan.changes[1].stage > Stage.RECORDS


def test_a_created_topic_that_was_configured_later_is_a_conflict():
    created = [r.TopicRecord(name="new", topic_id=an_id(7))]
    later = [config("segment.ms", "1", "new")]
    assert left(planned([], created, later, delete_topics=True)) == ["conflict"]
    assert len(planned([], created, later, delete_topics=True, force=True).changes) == 1


def test_a_secret_is_taken_out_of_the_reason_for_its_refusal():
    item = Config(ConfigResource(4, ""), "plugin.password")
    assert "hunter2" not in refusal_of(item, "hunter2", RequestFailed("Invalid value hunter2", 40))[1]


def test_in_another_cluster_topics_go_by_name_and_a_value_may_be_spelt_otherwise():
    ratio, resource = "min.cleanable.dirty.ratio", ConfigResource(2, "orders")
    state = logs.replayed(logs.log(*BASE, config(ratio, "0.50"), config("segment.ms", "1"))).state
    partition = PartitionInfo(index=0, leader=7, leader_epoch=0, replicas=(7,), in_sync=(7,))
    topics = {
        "orders": TopicInfo(name="orders", id=uuid.UUID(int=9), is_internal=False, partitions=(partition,))
    }
    served = Served(
        info=ClusterInfo(cluster_id="other", controller_id=7, brokers={}, topics=topics, topic_errors={}),
        features={},
        configs={(resource, ratio): "0.5", (resource, "segment.ms"): "2"},
        config_resources=frozenset([resource]),
        acls=(),
        quotas={},
        users={},
    )
    found = differences(state, served, same_cluster=False, show_secrets=False)
    assert [(each.kind, each.after["name"]) for each in found] == [("config", "segment.ms")]


def window(stored, **choice):
    found = asyncio.run(read_window(stored.timeline, Choice(**choice), NoProgressBar()))
    return [(step.before, step.after) for step in found.chosen], [each.code for each in found.unknown]


def test_a_window_is_read_from_the_snapshot_before_it_and_its_ends_are_included(tmp_path):
    stored = StoredKraft(tmp_path).fill()
    expected = ([("29", "30"), ("30", "31")], [])
    assert window(stored, since=30_000, until=31_000) == expected
    assert window(stored, offsets=(range(30, 32),)) == expected


def test_a_change_in_a_gap_is_undone_only_if_the_whole_gap_is_chosen(tmp_path):
    stored = StoredKraft(tmp_path).fill(edges=(0, 20), snapshots=(30,))
    stored.gap(20, 30)
    stored.part(30, 60)
    assert window(stored, since=19_000, until=29_000) == ([("18", "19"), ("19", "29")], [])
    assert window(stored, since=25_000, until=30_000) == ([("29", "30")], ["gap"])
    assert window(stored, since=31_000, until=31_000) == ([("30", "31")], [])


def test_a_window_from_before_the_backup_says_so(tmp_path):
    stored = StoredKraft(tmp_path, start=30).fill(edges=(30, 60), snapshots=(30,))
    assert window(stored, since=1000, until=30_000) == ([("29", "30")], ["before_backup"])


def test_kinds_are_taken_as_people_type_them():
    selector = selector_of(["a, b"], ["ACLs,users", "conf", "scram-credential"], UNDOABLE)
    assert selector == replace(selector, topics=("a", "b"), kinds={"acl", "scram_credential", "config"})
    with pytest.raises(UsageError):
        selector_of([], ["acks"], UNDOABLE)
