"""What is written for backed-up topics and group offsets, from made-up backups."""

import pytest

from logkeel.archive.objects.header import GapKind, GapNote
from logkeel.archive.objects.ranges import Span
from logkeel.archive.rules.prune_plan import BY_AGE
from logkeel.formats.topics import consumer_offsets as offsets
from logkeel.metadata.records.definitions import RemoveTopicRecord
from logkeel.metadata.state.cluster import ConfigType
from logkeel.restore.entries import entry, sentence
from logkeel.restore.missing_records import WORDING
from tests.support.builders.backups import flip, moment, spoil_header
from tests.support.builders.cluster_backups import LATE, batch, marker, topic
from tests.support.builders.metadata_logs import ORDERS, an_id, config

FUTURE = 10**13
"""In ms: after every capture."""
OFFSET_1 = {"partition": 0, "first_offset": 1, "last_offset": 1}


def held(scene, name="orders-0"):
    return [record.offset for record in scene.records(name)]


def test_batches_keep_their_bytes_and_a_compacted_end_keeps_its_offset(scene):
    batches = [batch(3), batch(2**31 + 5, epoch=4)]
    scene.controller_log().topic().part(*batches, start=0, end=2**31 + 9)
    scene.restore()
    assert [bytes(data) for _, data in scene.batches()] == batches
    assert scene.segments() == [0, 2**31 + 5, 2**31 + 9]


def test_segments_are_no_larger_than_the_topic_allows(scene):
    scene.controller_log(config("segment.bytes", "150")).topic().part(*map(batch, range(5)))
    scene.restore()
    assert scene.segments() == [0, 2, 4, 5]


def test_records_that_the_cluster_had_deleted_stay_deleted(scene):
    scene.controller_log().topic(log_starts={0: 2}).part(*map(batch, range(4)))
    scene.restore()
    assert (held(scene), scene.log_start()) == ([2, 3], 2)


def test_an_open_transaction_is_aborted_in_an_epoch_of_its_own(scene):
    scene.controller_log().topic().part(batch(0, producer=5_000_000), batch(1, epoch=2000))
    scene.restore()
    last = scene.batches()[-1][0]
    assert (last.base_offset, last.is_control, last.producer_id, last.leader_epoch) == (
        2,
        True,
        5_000_000,
        3000,
    )
    assert scene.state.next_producer_id > 6_000_000


def test_a_transaction_whose_marker_is_in_a_gap_is_not_committed_by_the_next(scene):
    stored = scene.controller_log().topic()
    stored.part(batch(0, producer=7))
    stored.gap(1, 2)
    stored.part(batch(2, producer=7), marker(3, 7))
    (lack,) = scene.restore("--json").facts("records_lacking")
    assert lack == {"topic": "orders", "detail": sentence(entry("gap_dropped", **OFFSET_1), WORDING)}
    assert held(scene) == [2]


def test_damage_stops_the_restore_unless_accepted(scene):
    stored = scene.controller_log().topic()
    parts = [stored.part(batch(offset)) for offset in range(3)]
    flip(parts[1])
    assert "--skip-damaged" in scene.refused()
    (lack,) = scene.restore("--skip-damaged", "--json").facts("records_lacking")
    assert lack == {"topic": "orders", "detail": sentence(entry("gap_damaged", **OFFSET_1), WORDING)}
    assert held(scene) == [0, 2]


def test_a_damaged_last_object_does_not_shorten_a_topic_in_silence(scene):
    stored = scene.controller_log().topic()
    stored.part(batch(0))
    spoil_header(stored.part(batch(1)))
    assert "the end of topics/orders timeline 1 is unreadable" in scene.refused()
    assert scene.restore("--skip-damaged", "--json").facts("topic_tail_damaged") == [{"topic": "orders"}]


def test_the_timeline_is_the_one_with_the_topics_id(scene):
    scene.controller_log().topic().part(batch(0, b"old"))
    scene.topic(topic_id=an_id(5), number=2, opened_at=LATE).part(batch(0, b"accident"))
    assert scene.restore("--json").facts("namesake_not_restored") == [{"topic": "orders", "timeline": 2}]
    assert [record.value for record in scene.records()] == [b"old"]


def test_among_timelines_of_one_topic_none_is_guessed(scene):
    scene.controller_log().topic().part(batch(0), batch(1))
    scene.topic(number=2).part(batch(0))
    assert "--topic-timeline orders=N" in scene.refused(status=2)
    assert "are 1, 2" in scene.refused("--topic-timeline", "orders=3", status=2)
    scene.restore("--topic-timeline", "orders=1")
    assert held(scene) == [0, 1]


def test_a_quiet_timeline_is_not_given_up_for_the_accident_that_followed_it(scene):
    scene.controller_log(opened_at=FUTURE).topic().part(batch(0))
    scene.topic(number=2, opened_at=FUTURE + 1)
    assert "--topic-timeline orders=N" in scene.refused(status=2)


def test_a_timeline_from_before_an_earlier_restore_is_named_when_it_is_passed_over(scene):
    scene.controller_log().topic().part(batch(0))
    scene.controller_log(number=2, opened_at=FUTURE).topic(number=2, opened_at=FUTURE + 1)
    plan = scene.restore("--timeline", 2, "--json")
    assert plan.facts("topic_timeline_passed_over") == [{"topic": "orders", "timeline": 1}]


def test_a_point_before_the_daemon_of_a_restored_cluster_began_is_not_given_the_older_history(scene):
    scene.controller_log().topic().part(batch(0))
    scene.controller_log(number=2, opened_at=FUTURE).topic(number=2, opened_at=FUTURE + 2000)
    between = moment(FUTURE // 1000 + 1)
    assert "--topic-timeline orders=N" in scene.refused("--timeline", 2, "--at", between, status=2)


def test_a_log_starts_where_retention_has_pruned_its_backup(scene):
    stored = scene.controller_log().topic()
    stored.part(batch(0), batch(1))
    stored.part(batch(2))
    note = GapNote(kind=GapKind.PRUNED, detail=BY_AGE)
    stored._write(stored.writer.write_gap([Span(partition=0, start=0, end=2)], note))
    scene.restore()
    assert (held(scene), scene.log_start()) == ([2], 2)


def test_a_timeline_that_is_skipped_as_unreadable_is_named(scene):
    scene.controller_log().topic().part(batch(0))
    for path in (scene.store / "topics").rglob("*"):
        if path.is_file():
            path.write_bytes(b"x")
    assert "--skip-damaged" in scene.refused()
    (skipped,) = scene.restore("--skip-damaged", "--json").facts("topic_timeline_unreadable")
    assert skipped["topic"] == "orders" and skipped["folder"].startswith("topics/orders/")


@pytest.mark.parametrize("options", [(), ("--at", moment(LATE))])
def test_a_backed_up_topic_that_does_not_return_is_named(scene, options):
    scene.controller_log().topic("other", an_id(6)).part(batch(0))
    assert scene.restore(*options, "--json").facts("topics_unknown") == [{"topics": ["other"]}]


def test_the_plan_says_when_the_logs_are_not_cut_at_one_moment(scene):
    scene.controller_log().topic().part(batch(0))
    assert scene.restore("--dry-run", "--json").facts("no_common_moment")
    assert not scene.restore("--dry-run", "--at", moment(LATE), "--json").facts("no_common_moment")


def test_a_topic_that_is_newer_than_the_controller_log_is_defined_from_its_backup(scene):
    context = {"partitions": 3, "overrides": {"cleanup.policy": "compact"}}
    scene.controller_log().topic("new", an_id(5), opened_at=LATE, **context).part(batch(0))
    scene.topic("deleted", an_id(6)).part(batch(0))
    scene.restore()
    assert scene.state.topic_ids == {"orders": ORDERS, "new": an_id(5)}
    assert len(scene.state.topic_named("new").partitions) == 3
    assert scene.state.config_values(ConfigType.TOPIC, "new") == context["overrides"]
    assert held(scene, "new-0") == [0]


def test_a_topic_that_was_made_and_deleted_after_the_cut_does_not_return(scene):
    scene.controller_log(*topic("late", an_id(5)), RemoveTopicRecord(topic_id=an_id(5)))
    scene.topic("late", an_id(5), opened_at=LATE).part(batch(0))
    plan = scene.restore("--before-offset", 7, "--json")
    assert "late" not in scene.state.topic_ids
    assert plan.facts("topics_unknown") == [{"topics": ["late"]}]


def test_transaction_state_is_not_restored(scene):
    scene.controller_log(*topic("__transaction_state", an_id(5)))
    scene.topic("__transaction_state", an_id(5)).part(batch(0))
    scene.restore()
    assert not list(scene.to.rglob("__transaction_state-0"))


def test_group_offsets_past_the_end_are_clamped_and_those_of_absent_topics_deleted(scene):
    scene.controller_log(*topic(offsets.TOPIC, an_id(5))).topic().part(batch(0), batch(1))
    commits = [("fits", "orders", 2), ("ahead", "orders", 9), ("ahead", "gone", 1)]
    scene.topic(offsets.TOPIC, an_id(5)).part(
        *(
            batch(
                number,
                offsets.encode_commit(offsets.Commit(offset=offset, leader_epoch=8, timestamp=1)),
                offsets.encode_key(offsets.CommitKey(group=group, topic=name, partition=0)),
            )
            for number, (group, name, offset) in enumerate(commits)
        )
    )
    plan = scene.restore("--json")
    assert plan.facts("offsets_moved_back") == [{"offsets": ["'ahead' on orders-0 from 9 to 2"]}]
    assert plan.facts("offsets_deleted") == [{"count": 1}]
    gone, clamped = scene.records(f"{offsets.TOPIC}-0")[3:]
    assert (offsets.decode_key(gone.key).topic, gone.value) == ("gone", None)
    assert offsets.decode_commit(clamped.value) == offsets.Commit(offset=2, leader_epoch=-1, timestamp=1)
