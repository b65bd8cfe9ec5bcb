import random

import pytest

from logkeel.formats.topics.consumer_offsets import Commit
from logkeel.metadata.records.ids import ZERO_ID, id_bytes
from logkeel.restore.groups.alignment import Alignment, LiveRecord
from logkeel.restore.groups.numbering import TopicTimeline, numbering_of
from tests.support.builders.metadata_logs import an_id

MINUTE = 60_000
OLD = TopicTimeline(number=1, topic_id=an_id(1), opened_at=0, captured_at=10 * MINUTE)
NEW = TopicTimeline(number=2, topic_id=an_id(2), opened_at=30 * MINUTE, captured_at=40 * MINUTE)


def aligned(backed_up, live, commits, start, end):
    alignment, left = Alignment(commits, start), list(live)
    for record in backed_up:
        if alignment.offer(record, left[0] if left else None):
            left.pop(0)
    alignment.finish(left[0].offset if left else end, live_left=bool(left), backup_end=60)
    return alignment


def test_every_position_leaves_just_the_unread_records():
    """Whatever the restore left out, however it numbered the rest, and whatever Kafka removed since."""
    for seed in range(500):
        draw = random.Random(seed)
        offsets = sorted(draw.sample(range(60), draw.randint(0, 30)))
        restored = [each for each in offsets if draw.random() < 0.8]
        shift = draw.choice([None, 0, 45])
        placed = {old: old if shift is None else shift + n for n, old in enumerate(restored)}
        end = 60 if shift is None else (shift + len(restored))
        kept = {old: new for old, new in placed.items() if draw.random() < 0.8}
        live = [LiveRecord(new, 0, b"%d" % old) for old, new in kept.items()]

        found = aligned([(old, 0, b"%d" % old) for old in offsets], live, range(70), shift or 0, end)

        for commit in range(70):
            at = found.positions[commit].offset
            assert [old for old, new in kept.items() if new >= at] == [old for old in kept if old >= commit]
            assert (shift or 0) <= at <= end
            assert shift is not None or at == min(commit, 60), seed


def test_a_live_record_that_the_backup_lacks_leaves_later_commits_without_a_position():
    backed_up = [(10, 0, b"a"), (11, 0, b"b"), (12, 0, b"c")]
    found = aligned(backed_up, [LiveRecord(0, 0, b"a"), LiveRecord(1, 1, b"b")], [10, 12], 0, 2)
    assert list(found.positions) == [10] and not found.done


@pytest.mark.parametrize(
    ("minute", "cleared", "timelines", "live", "expected"),
    [
        (20, None, [OLD, NEW], NEW, OLD),
        (35, 21, [OLD, NEW], NEW, NEW),
        (20, 5, [OLD, NEW], NEW, OLD),
        (25, 21, [OLD, NEW], NEW, None),
        (25, 21, [OLD], NEW, None),
        (25, 21, [OLD], OLD, OLD),
    ],
    ids=["before", "after", "expired-long-before", "not-opened-yet", "never-opened", "only-expired"],
)
def test_commits_without_a_topic_id_are_of_the_topic_of_their_time(
    minute, cleared, timelines, live, expected
):
    commit = Commit(offset=1, timestamp=minute * MINUTE, tags=((0, id_bytes(ZERO_ID)),))
    found = numbering_of(
        [commit],
        timelines,
        moment=commit.timestamp,
        cleared_at=cleared and cleared * MINUTE,
        live_id=live.topic_id,
    )
    assert (found and found.timelines) == (expected and (expected.number,))


def test_a_topic_id_in_a_commit_decides():
    commit = Commit(offset=1, timestamp=25 * MINUTE, tags=((0, id_bytes(NEW.topic_id)),))
    found = numbering_of([commit], [OLD, NEW], moment=25 * MINUTE, cleared_at=21 * MINUTE, live_id=None)
    assert (found.topic_id, found.timelines) == (NEW.topic_id, (2,))
