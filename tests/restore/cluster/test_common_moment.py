"""What `restore cluster` makes of backups whose topics end at different moments."""

import asyncio

import pytest

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import Heartbeats, LogHeartbeat
from logkeel.archive.objects.context import Context
from logkeel.base.times import iso_time
from logkeel.formats.framings import FRAMINGS
from logkeel.formats.kafka.records import read_records
from logkeel.formats.kafka.transactions import Transactions
from logkeel.formats.topics import consumer_offsets
from logkeel.formats.topics.context import SUBJECT, TopicContext, encode_context
from logkeel.sources.topics.cut_evidence import Evidence, SegmentEnd
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders.backups import run
from tests.support.builders.cluster_backups import TIERED_ORDERS, segment, uploaded
from tests.support.builders.metadata_logs import ORDERS as ORDERS_ID
from tests.support.builders.transaction_logs import (
    OFFSETS,
    STATE,
    Brokers,
    Worker,
    back_up,
    commit_pair,
    store_evidence,
    watermarks,
)

ORDERS, DEBITS, CREDITS = ("orders", 0), ("debits", 0), ("credits", 0)
MINUTE = 60_000


@pytest.fixture
def brokers():
    return Brokers()


def transfers(brokers, count, worker=None, pause=100):
    """Returns the time after each."""
    worker, times = worker or Worker(brokers, 7), []
    for _ in range(count):
        brokers.now += pause
        brokers.append(ORDERS)
        worker.run(DEBITS, CREDITS, source=ORDERS)
        times.append(brokers.now)
    return times


def committed(scene, name):
    outcomes, batches = Transactions(), scene.batches(f"{name}-0")
    for header, batch in batches:
        if header.is_transactional:
            outcomes.observe(0, header, batch)
    assert not outcomes.open
    kept = (
        b for h, b in batches if not h.is_control and (not h.is_transactional or outcomes.committed(0, h))
    )
    return [record for batch in kept for record in read_records(batch)]


def positions(scene):
    values = {consumer_offsets.decode_key(r.key).group: r.value for r in committed(scene, OFFSETS[0])}
    return {group: consumer_offsets.decode_commit(value).offset for group, value in values.items() if value}


def books(scene):
    return len(committed(scene, "debits")), len(committed(scene, "credits")), positions(scene)["group-7"]


def returns(plan):
    return {name: each["returns"] for name, each in plan.topics.items() if name != STATE}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("behind", ["orders", "credits", OFFSETS[0], STATE])
def test_a_transaction_is_whole_or_absent_whichever_log_is_behind(scene, brokers, behind, version):
    times = transfers(brokers, 5, Worker(brokers, 7, version))
    back_up(scene, brokers, until={behind: times[2]})
    plan = scene.restore("--json")
    assert books(scene) == (3, 3, 3)
    assert plan.facts("cut_back")[0]["transactions"] >= 2
    assert not plan.facts("transactions_unproven") + plan.facts("transactions_partial")
    assert returns(plan)["debits"] == "up-to-offset"


def test_every_point_in_time_is_sound_and_as_late_as_can_be(scene, brokers):
    times = transfers(brokers, 3)
    back_up(scene, brokers)
    first_marker = brokers.times[DEBITS][3]
    for time in range(first_marker - 3, times[1]):
        scene.to = scene.folder / str(time)
        scene.restore("--at", iso_time(time))
        assert books(scene) == (1 + (time >= first_marker),) * 3


def test_a_transaction_gets_the_marker_that_lies_behind_one_that_is_left_out(scene, brokers):
    whole, torn = Worker(brokers, 1).steps([DEBITS, CREDITS]), Worker(brokers, 2).steps([CREDITS, ORDERS])
    for steps in (whole,) * 5 + (torn,) * 5 + (whole,) * 2:
        next(steps)
    back_up(scene, brokers)
    plan = scene.restore("--json")
    assert plan.facts("commits_completed") == [{"topic": "credits", "count": 1}]
    assert [[each.value for each in committed(scene, name)] for name in ("debits", "credits", "orders")] == [
        [b"1"],
        [b"1"],
        [],
    ]


def test_an_application_whose_changelog_is_left_behind_is_asked_about(scene, brokers):
    changelog, worker, times = "group-7-store-changelog", Worker(brokers, 7), []
    for _ in range(5):
        brokers.now += 10 * MINUTE
        brokers.append(ORDERS)
        worker.run(DEBITS, (changelog, 0), source=ORDERS)
        times.append(brokers.now)
    back_up(scene, brokers, until={changelog: times[1]})
    scene.restore("--go-back", "--dry-run")
    (asked,) = scene.restore("--no-go-back", "--json", status=1).facts("application_ahead")
    assert (asked["application"], asked["topics"]) == ("group-7", [changelog])


def test_a_capture_that_stopped_long_ago_is_asked_about(scene, brokers):
    times = transfers(brokers, 5, pause=10 * MINUTE)
    back_up(scene, brokers, until={"credits": times[1]})
    (asked,) = scene.restore("--json", status=1).facts("capture_stopped")
    assert not scene.to.exists()
    assert (asked["stopped"], asked["transactions"]) == (["credits"], 3)
    assert asked["topics"] == [OFFSETS[0], "debits"]
    assert times[1] < asked["since"] < times[2] < times[3] < asked["until"]

    scene.restore("--go-back")
    assert books(scene) == (2, 2, 2)
    followed = ("--plan", scene.to / "plan.json", "--no-go-back")
    assert "--go-back contradicts" in scene.restore(*followed, to=scene.folder / "other", status=2).err

    scene.to = scene.folder / "ahead"
    plan = scene.restore("--no-go-back", "--new-plan", "--json")
    assert books(scene) == (5, 2, 5)
    assert [each["topic"] for each in plan.facts("capture_given_up")] == ["credits"]
    assert [(each["count"], each["lacking"]) for each in plan.facts("transactions_partial")] == [
        (3, ["credits"])
    ]
    assert returns(plan) == {"orders": "all"} | dict.fromkeys(("debits", "credits", OFFSETS[0]), "unproven")


def test_a_drill_takes_the_cut_and_warns_of_a_capture_that_stopped(scene, brokers):
    times = transfers(brokers, 5, pause=10 * MINUTE)
    back_up(scene, brokers, until={"credits": times[1]})
    logs = {
        each["log"]: each for each in run("drill", "--store", scene.store, "--json", status=None).json["logs"]
    }
    assert logs["topics/debits"]["detail"].startswith("2 record(s)")
    assert [logs[f"topics/{name}"]["outcome"] for name in ("credits", "orders")] == ["warning", "ok"]


@pytest.mark.parametrize("lacking", ["orders", "credits"])
def test_a_topic_that_is_not_backed_up_is_named_and_not_waited_for(scene, brokers, lacking):
    transfers(brokers, 2)
    back_up(scene, brokers, left_out=[lacking])
    plan = scene.restore("--json")
    (named,) = plan.facts("transactions_partial")
    assert (named["count"], named["lacking"], len(named["first"])) == (2, [lacking], 2)
    assert (len(committed(scene, "debits")), returns(plan)["debits"]) == (2, "unproven")


def test_a_share_that_compaction_took_before_capture_is_named(scene, brokers):
    transfers(brokers, 3)
    brokers.logs[CREDITS][2:4] = [b"", b""]
    back_up(scene, brokers)
    plan = scene.restore("--json")
    assert [(each["count"], each["lacking"]) for each in plan.facts("transactions_partial")] == [
        (1, ["credits"])
    ]
    assert books(scene) == (3, 2, 3)


def say_in_sync(stored, time):
    said = {
        each.log: LogHeartbeat(timeline=each.timeline.info, ends=each.ends(), synced_at=time)
        for each in stored.values()
    }
    backup = Backup(DirectoryStore(stored["debits"].store, create=False), FRAMINGS)
    asyncio.run(Heartbeats(backup).write(said, allow_delete=True))


def test_without_the_coordinators_log_only_old_transactions_are_proved(scene, brokers):
    transfers(brokers, 2)
    stored = back_up(scene, brokers, left_out=[STATE])
    plan = scene.restore("--json", "--dry-run")
    assert [each["topics"] for each in plan.facts("transactions_unproven")] == [["credits", "debits"]]
    assert "all" not in (returns(plan)["debits"], returns(plan)["credits"])

    say_in_sync(stored, brokers.now + MINUTE)
    assert set(returns(scene.restore("--json")).values()) == {"all"}


def test_only_the_recent_past_is_read_and_a_stale_log_widens_it(scene, brokers):
    worker = Worker(brokers, 7)
    worker.run(DEBITS, ("unsaved", 0))
    times = transfers(brokers, 6, worker, pause=30 * MINUTE)
    stored = back_up(scene, brokers, left_out=["unsaved"], until={"credits": times[2]})
    say_in_sync(stored, times[2])
    say_in_sync({name: each for name, each in stored.items() if name != "credits"}, brokers.now)
    assert not scene.restore("--go-back", "--json").facts("transactions_partial")
    assert books(scene) == (4, 3, 3)


def copy(brokers, count):
    """A reader that commits outside transactions, after its output. Returns the time after each commit."""
    times = []
    for _ in range(count):
        brokers.now += 1000
        for partition in (ORDERS, ("audit", 0)):
            brokers.append(partition)
        brokers.append(OFFSETS, *commit_pair("auditor", ORDERS, len(brokers.logs[ORDERS])))
        times.append(brokers.now)
    return times


@pytest.mark.parametrize("among_transactions", [False, True])
def test_a_plain_commit_does_not_return_without_the_output_before_it(scene, brokers, among_transactions):
    times = copy(brokers, 4)
    if among_transactions:
        transfers(brokers, 1)
    watermarks(brokers, back_up(scene, brokers, until={"audit": times[1]}), *times)
    plan = scene.restore("--json")
    assert positions(scene) == {"auditor": 2} | ({"group-7": 5} if among_transactions else {})
    assert plan.facts("cut_back")[0]["positions"] == 2
    assert returns(plan)[OFFSETS[0]] == "up-to-offset"


def test_an_idle_topic_holds_no_plain_commit_back(scene, brokers):
    brokers.append(("idle", 0))
    brokers.now += 600 * MINUTE
    times = copy(brokers, 2)
    stored = back_up(scene, brokers)
    assert scene.restore("--json", "--dry-run").facts("positions_unproven")[0]["topics"] == [
        "audit",
        "idle",
        "orders",
    ]
    watermarks(brokers, stored, *times)
    plan = scene.restore("--json")
    assert positions(scene) == {"auditor": 2}
    assert not plan.facts("cut_back") + plan.facts("positions_unproven")


def test_plain_commits_far_past_a_stopped_capture_are_asked_about(scene, brokers):
    times = copy(brokers, 100)
    watermarks(brokers, back_up(scene, brokers, until={"audit": times[9]}), *times)
    assert scene.restore("--json", status=1).facts("capture_stopped")[0]["stopped"] == ["audit"]
    scene.restore("--go-back")
    assert positions(scene) == {"auditor": 9}


def test_input_that_was_deleted_after_a_commit_that_is_left_out_returns(scene, brokers):
    times = transfers(brokers, 3)
    orders = back_up(scene, brokers, until={"credits": times[0]})["orders"]
    for orders.now, start in ((times[0] / 1000, 1), (times[2] / 1000, 3)):
        context = TopicContext(
            name="orders", topic_id=ORDERS_ID, partitions=1, replication_factor=2, log_starts={0: start}
        )
        orders._write(
            orders.writer.write_context(
                Context(subject=SUBJECT, position=start, files=encode_context(context)), None
            )
        )
    scene.restore()
    assert scene.log_start() == positions(scene)["group-7"] == 1


def test_remote_segments_past_the_cut_are_left_out(scene, brokers):
    worker, times = Worker(brokers, 7), []
    for _ in range(3):
        brokers.now += 100
        worker.run(ORDERS, DEBITS)
        times.append(brokers.now)
    back_up(scene, brokers, until={"debits": times[0]}, records=TIERED_ORDERS)
    scene.remote_metadata(*uploaded(segment(0, 2), segment(2, 6)))
    scene.restore()
    assert (scene.announced(), committed(scene, "orders")) == ([(0, 2)], [])


def test_an_aborted_transaction_across_the_end_of_the_remote_segments_is_aborted_again(scene):
    last = segment(0, 5)
    stored = scene.controller_log(*TIERED_ORDERS).remote_metadata(*uploaded(last))
    end = SegmentEnd(topic_id=ORDERS_ID, partition=0, end=5, aborted=((9, 3),))
    store_evidence(stored, Evidence(segments={last.id: end}))
    assert not scene.restore("--json").facts("aborted_may_return")
    ((marker, _),) = scene.batches()
    assert (marker.base_offset, marker.is_control, marker.producer_id) == (5, True, 9)
