from types import SimpleNamespace

from logkeel.formats.consumer_offsets import CommitKey
from logkeel.inspection.times import format_time
from logkeel.kafka.partition_log import LogRange
from logkeel.restore.entries import entry, sentence
from logkeel.restore.groups_codes import WORDING, Warn
from logkeel.restore.groups_plan import BackedUpGroups, Choice, idle_exclusions, plan_groups


def test_an_exclusion_that_matches_no_group_is_warned_of():
    backed_up = BackedUpGroups(commits={CommitKey(group="billing", topic="t", partition=0): None}, deleted={})
    (note,) = idle_exclusions(backed_up, Choice(groups=(), excluded=("biling", "bill*"), topics=()))
    assert note == entry(Warn.EXCLUSION_UNMATCHED, pattern="biling", similar=["billing"])
    assert "--exclude-group 'biling' matches no group; the backup has 'billing'" in sentence(note, WORDING)


def test_a_plan_names_what_it_clamps_leaves_out_and_finds_deleted():
    def key(topic, partition):
        return CommitKey(group="billing", topic=topic, partition=partition)

    commit = SimpleNamespace(offset=99)
    chosen = BackedUpGroups(commits={key("t", 0): commit, key("t", 1): commit}, deleted={key("t", 2): 5000})
    plan = plan_groups(chosen, {("t", 0): LogRange(start=0, end=10)}, {})
    assert plan.edits == (entry("offsets_clamped", count=1),)
    assert plan.warnings == (
        entry("partitions_absent", topic="t", partitions=[1]),
        entry("offsets_deleted", topic="t", timestamp=5000),
        entry("needs_original_offsets"),
    )
    assert format_time(5000) in sentence(plan.warnings[1], WORDING)
