import subprocess
from types import SimpleNamespace

import pytest

from logkeel.base.times import format_time
from logkeel.formats.topics.consumer_offsets import CommitKey
from logkeel.kafka.brokers.partition_log import LogRange
from logkeel.restore.entries import Stopped, entry, sentence
from logkeel.restore.groups.codes import WORDING, Warn
from logkeel.restore.groups.plan import (
    BackedUpGroups,
    GroupSelector,
    idle_exclusions,
    plan_groups,
    refuse_live,
)


def test_an_exclusion_that_matches_no_group_is_warned_of():
    backed_up = BackedUpGroups(commits={CommitKey(group="billing", topic="t", partition=0): None}, deleted={})
    (note,) = idle_exclusions(backed_up, GroupSelector(groups=(), excluded=("biling", "bill*"), topics=()))
    assert note == entry(Warn.EXCLUSION_UNMATCHED, pattern="biling", similar=["billing"])
    assert "--exclude-group 'biling' matches no group; the backup has 'billing'" in sentence(note, WORDING)


def test_a_plan_names_what_it_clamps_leaves_out_and_finds_deleted():
    def key(topic, partition):
        return CommitKey(group="billing", topic=topic, partition=partition)

    commit = SimpleNamespace(offset=99)
    chosen = BackedUpGroups(commits={key("t", 0): commit, key("t", 1): commit}, deleted={key("t", 2): 5000})
    plan = plan_groups(chosen, {("t", 0): LogRange(start=0, end=10)}, {}, {})
    assert plan.edits == (entry("offsets_clamped", count=1),)
    assert plan.warnings == (
        entry("partitions_absent", topic="t", partitions=[1]),
        entry("topic_ends_early", topic="t"),
        entry("offsets_deleted", topic="t", timestamp=5000),
    )
    assert format_time(5000) in sentence(plan.warnings[2], WORDING)


@pytest.mark.parametrize("group", ["a\nCommitted 3 offsets.", "it's\t\\n1 é\u2028", "a b", "*"])
def test_a_live_group_is_named_on_one_line_with_an_option_that_excludes_just_it(group):
    with pytest.raises(Stopped) as caught:
        refuse_live([group])
    assert str(caught.value).isprintable()
    script = "printf '%s\\0' " + caught.value.reason.facts["options"]
    option, pattern, _ = subprocess.check_output(["bash", "-c", script], encoding="utf-8").split("\0")
    taken = [
        name
        for name in (group, "other")
        if GroupSelector(excluded=[pattern]).takes(CommitKey(group=name, topic="t", partition=0))
    ]
    assert (option, taken) == ("--exclude-group", ["other"])


def test_no_fact_of_a_plan_can_start_a_line():
    assert sentence(entry("c", one="a\nb", many=["c\nd"]), {"c": "{one} {many}"}) == r"a\nb c\nd"
