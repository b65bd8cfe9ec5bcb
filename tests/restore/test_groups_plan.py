from logkeel.formats.consumer_offsets import CommitKey
from logkeel.restore.groups_plan import BackedUpGroups, Choice, idle_exclusions


def test_an_exclusion_that_matches_no_group_is_warned_of():
    backed_up = BackedUpGroups(commits={CommitKey(group="billing", topic="t", partition=0): None}, deleted={})
    (note,) = idle_exclusions(backed_up, Choice(groups=(), excluded=("biling", "bill*"), topics=()))
    assert "--exclude-group biling matches no group; it has 'billing'" in note
