"""`verify`, `drill` and `accept-gaps` on a backup of sound objects that is not whole, or not new."""

import asyncio
import shutil
import time

import pytest

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import Heartbeats, LogHeartbeat
from logkeel.archive.objects.header import GapKind, GapNote
from logkeel.archive.objects.ranges import Span
from logkeel.archive.runtime import Runtime
from logkeel.doctor.backup import backup_checks
from logkeel.doctor.facts import Facts
from logkeel.formats.framings import FRAMINGS
from logkeel.inspection.verify.source_comparison import Comparison, compare, look_at_quorum
from logkeel.kafka.controllers.quorum import QuorumState
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders.backups import StoredKraft, StoredTopic, files_in, moment, run

DAY = 86400
CHECKS = ("verify", "drill")


def kinds(stored, *options, status=1):
    report = stored("verify", "--json", *options, status=status).json
    assert report["ok"] == (status == 0)
    return [
        finding["kind"] for each in (*report["timelines"], *report["logs"]) for finding in each["findings"]
    ]


def exits(stored, *options):
    return {stored(check, *options, status=None).status for check in CHECKS}


def gap(stored, start, end, kind=GapKind.DROPPED):
    spans = [Span(partition=0, start=start, end=end)]
    return stored._write(stored.writer.write_gap(spans, GapNote(kind=kind)))


def beat(stored, *, ago=0, synced_ago=None, others=()):
    now = time.time() - ago
    backup = Backup(DirectoryStore(stored.store, create=False), FRAMINGS, runtime=Runtime(wall=lambda: now))
    synced_at = int(1000 * (time.time() - (ago if synced_ago is None else synced_ago)))
    said = LogHeartbeat(
        timeline=stored.timeline.info, ends=dict(stored.ends), others=others, synced_at=synced_at
    )
    asyncio.run(Heartbeats(backup).write({stored.log: said}, allow_delete=True))


@pytest.fixture
def topic(tmp_path):
    """Two parts, both captured three days ago."""
    stored = StoredTopic(tmp_path / "store", policy="delete")
    for key in (b"a", b"b"):
        stored.capture(int(time.time()) - 3 * DAY, [(key, b"1")])
    return stored


@pytest.mark.parametrize("kind", [GapKind.DROPPED, GapKind.LOST, GapKind.TOMBSTONES])
def test_a_gap_fails_every_check_until_it_is_accepted(topic, kind):
    topic.ends[0] = 2 if kind is GapKind.TOMBSTONES else 5
    gap(topic, 2, topic.ends[0], kind)
    topic.capture(int(time.time()), [(b"c", b"1")])
    assert (kinds(topic), exits(topic)) == (["gap"], {1})

    before = files_in(topic.store)
    topic("accept-gaps", "--dry-run")
    topic("accept-gaps", stdin="n\n", status=1)
    topic("accept-gaps", status=2)
    topic("accept-gaps", "other", "--yes", status=2)
    assert files_in(topic.store) == before

    for _ in range(2):
        topic("accept-gaps", "state", "--yes")
    assert len(files_in(topic.store).items() - before.items()) == 1
    assert exits(topic) == {0}
    (result,) = topic("drill", "--json").json["logs"]
    assert result["outcome"] == "warning"
    (listed,) = topic("status", "--json").json["logs"][0]["timelines"][0]["gaps"]
    assert (listed["kind"], listed["unaccepted"]) == (kind, False)

    gap(topic, topic.ends[0], topic.ends[0] + 3)
    assert (kinds(topic), exits(topic)) == (["gap"], {1})


def test_a_gap_stops_counting_when_retention_has_passed_it(kraft):
    kraft.fill(edges=(0, 10), snapshots=(20, 30, 45)).fill(edges=(20, 30, 45, 60), snapshots=())
    kraft.gap(10, 20)
    assert kinds(kraft) == ["gap"]
    kraft("prune", "--keep", "10s", "--yes")
    assert kinds(kraft, status=0) == []


def test_a_routine_gap_and_one_that_a_peer_has_filled_do_not_count(kraft):
    kraft.fill(edges=(0, 10), snapshots=(20,)).fill(edges=(20, 60), snapshots=())
    gap(kraft, 10, 20, GapKind.ROUTINE)
    kraft.gap(30, 40)
    assert kinds(kraft, status=0) == []


def test_a_gap_in_an_earlier_timeline_is_accepted_with_the_rest(kraft):
    kraft.fill(edges=(0, 10), snapshots=(20,)).fill(edges=(20, 60), snapshots=()).gap(10, 20)
    StoredKraft(kraft.store, number=2).fill()
    assert kinds(kraft) == ["gap"]
    kraft("accept-gaps", "--yes")
    assert kinds(kraft, status=0) == []


@pytest.mark.parametrize("victim", ["the newest part", "the folder", "an earlier timeline"])
def test_a_heartbeat_shows_what_has_vanished_without_a_hole(topic, victim):
    StoredTopic(topic.store, name="other").capture(1, [(b"a", b"1")])
    if victim == "an earlier timeline":
        newer = StoredTopic(topic.store, number=2)
        newer.capture(int(time.time()), [(b"a", b"1")])
        beat(newer, others=(1,))
    else:
        beat(topic)
    assert exits(topic) == {0}
    topic.find("part", 1).unlink() if victim == "the newest part" else shutil.rmtree(topic.folder)
    assert (kinds(topic), kinds(topic, "state"), exits(topic)) == (["vanished"], ["vanished"], {1})
    topic("accept-gaps", "state", "--yes")
    assert exits(topic) == {0}


def test_a_copy_of_an_old_backup_is_old(topic, tmp_path):
    beat(topic, ago=2 * DAY)
    topic.store = shutil.copytree(topic.store, tmp_path / "copy", copy_function=shutil.copyfile)
    (result,) = topic("drill", "--json").json["logs"]
    assert result["last_written"] == moment(topic.now)
    assert kinds(topic, "--max-age", "47h") == ["too_old"]
    assert (exits(topic, "--max-age", "47h"), exits(topic, "--max-age", "49h"), exits(topic)) == (
        {1},
        {0},
        {0},
    )


def test_a_quiet_log_is_as_new_as_its_heartbeat(topic):
    assert exits(topic, "--max-age", "1h") == {1}
    beat(topic, ago=500)
    assert exits(topic, "--max-age", "1h") == {0}


def test_a_log_of_which_only_some_partitions_are_stored_is_as_old_as_its_last_sync(topic):
    topic.capture(int(time.time()), [(b"c", b"1")])
    beat(topic, ago=100, synced_ago=DAY)
    assert exits(topic, "--max-age", "1h") == {1}


def test_a_retired_topic_may_age(topic):
    topic("retire", "state", "--yes")
    assert exits(topic, "--max-age", "1h") == {0}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("age", ["soon", "0s", "24", "-1h"])
def test_a_wrong_age_is_refused(topic, check, age):
    assert "--max-age" in run(check, "--store", topic.store, f"--max-age={age}", status=2).err


async def test_doctor_fails_on_a_gap_that_nobody_has_accepted(tmp_path):
    stored = await asyncio.to_thread(StoredKraft, tmp_path / "store")
    await asyncio.to_thread(lambda: (stored.part(0, 20), gap(stored, 20, 30)))
    backup = Backup(DirectoryStore(stored.store, create=False), FRAMINGS)
    checks = await backup_checks(backup, True, Facts())
    assert [check.name for check in checks if check.outcome == "failed"] == ["backup.gaps"]


async def test_a_log_whose_last_minutes_may_be_no_ops_is_neither_in_sync_nor_a_problem(tmp_path):
    stored = await asyncio.to_thread(StoredKraft, tmp_path / "store")
    await asyncio.to_thread(stored.part, 0, 20)
    backup = Backup(DirectoryStore(stored.store, create=False), FRAMINGS)
    quorum = QuorumState(leader_id=1, leader_epoch=1, high_watermark=25)
    looks = {"kraft": lambda _: look_at_quorum(backup, "kraft", quorum, noop_wait=float("inf"))}
    assert await compare(looks, give_up_after=0) == Comparison()
