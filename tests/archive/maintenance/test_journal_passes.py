import os
from asyncio import sleep
from collections import Counter
from dataclasses import replace

import pytest

from logkeel.archive.maintenance import journal_passes
from logkeel.archive.maintenance.journal_merge import InputDamaged
from logkeel.archive.maintenance.journal_passes import JournalMaintenance
from logkeel.archive.maintenance.retention import plan_removal, record_and_delete
from logkeel.archive.objects.journal import JournalName, pack_journal
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.reading import journals
from logkeel.archive.reading.reader import RangeUnavailable
from logkeel.archive.rules import journal_plan
from logkeel.archive.writing.writer import Writer
from logkeel.base.progress_bar import NoProgressBar
from logkeel.errors import NotEncrypted, ObjectMissing, StoreDenied
from logkeel.inspection.unencrypted import plan_trust
from logkeel.inspection.verify.timeline import verify_timeline
from logkeel.replay.points import damaged_tail
from tests.simulation.cluster import BATCH, BOOT_TIME
from tests.support.builders import second_reader
from tests.support.builders.archive_model import virtual
from tests.support.builders.journal_model import TopicsScene, progress_of, stop

HOUR = 3600
KEY = Keyring([os.urandom(32)])


def whole(count):
    return {0: list(range(count))}


def topics_in_journals(scene):
    members = (second_reader.journal_members(scene.bucket.objects[key]) for key in scene.journals())
    return {name.split("/")[1] for each in members for name in each}


async def findings(scene, topic, keyring=None):
    timeline = await scene.of(topic).timeline(keyring=keyring)
    verdict = await verify_timeline(timeline, NoProgressBar(), replay=False, newest=True)
    return [(finding.kind, finding.made_good) for finding in verdict.findings]


@pytest.mark.parametrize("keyring", [None, KEY], ids=["plain", "encrypted"])
@virtual
async def test_rounds_merge_into_few_journals_and_then_into_one_segment_for_each_topic(keyring):
    scene = TopicsScene()
    scene.start(keyring)
    await scene.write(200)
    timeline = await scene.of("b").timeline(keyring=keyring)
    assert len((await timeline.scan()).objects) <= 20
    assert len(scene.journals()) < 110
    assert await scene.stored(keyring=keyring) == whole(200)
    assert await findings(scene, "b", keyring) == []

    await sleep(80 * 60 - 200)
    assert (scene.journals(), len(scene.keys(".segment"))) == ([], 3)
    assert await scene.stored(keyring=keyring) == whole(200)


@virtual
async def test_a_topic_moves_out_as_soon_as_its_share_is_worth_an_object():
    scene = TopicsScene("ab", segment_bytes=2000 * BATCH.size)
    scene.start()
    for _ in range(20):
        await scene.write(50, "a", every=0)
        await scene.write(1, "b")
    assert [key.split("/")[1] for key in scene.keys(".segment")] == ["a"]
    assert await scene.of("a").stored() == whole(1000)


@virtual
async def test_the_journals_of_a_daemon_that_is_gone_are_drained_by_the_next_and_by_a_single_run():
    for once in (None, 5):
        scene = TopicsScene()
        await scene.backed_up(5)
        for _ in range(2):
            await sleep(1000)
            successor = scene.start(once=once)
            assert await (successor.finish() if once else sleep(10, {})) == {}
            await stop(successor)
        assert scene.journals() == []
        assert await scene.of("a").stored() == whole(5)


@pytest.mark.parametrize("place", [20, -50], ids=["header", "content"])
@virtual
async def test_a_damaged_member_costs_only_itself_and_is_read_from_kafka_again(place):
    scene = TopicsScene()
    await scene.backed_up(5)
    scene.damage_member(scene.journals()[2], "b", place)
    assert await scene.of("a").stored() == await scene.of("c").stored() == whole(5)
    assert (await findings(scene, "a"), await findings(scene, "b")) == (
        [],
        [("damaged", False), ("missing", False)],
    )
    with pytest.raises(RangeUnavailable, match=r"offset 2 .*\.journal#topics/b/.* is damaged"):
        await scene.of("b").stored()

    daemon = scene.start()
    await sleep(2 * HOUR)
    assert await scene.of("b").stored() == whole(5)
    assert (await findings(scene, "b"), scene.journals(), progress_of(daemon, "b").damaged_objects) == (
        [],
        [],
        0,
    )


@virtual
async def test_single_runs_repair_a_damaged_member_too():
    scene = TopicsScene()
    await scene.backed_up(5)
    scene.damage_member(scene.journals()[2], "b")
    for _ in range(2):
        await sleep(1000)
        run = scene.start(once=5)
        assert await run.finish() == {}
        await stop(run)
    assert await scene.of("b").stored() == whole(5)


@virtual
async def test_what_a_damaged_journal_replaces_is_read_in_its_place():
    scene = TopicsScene(allow_delete=False)
    await scene.backed_up(18)
    (merged,) = (key for key in scene.journals() if second_reader.journal_rank(key).generation)
    scene.damage_member(merged, "b")
    assert await scene.of("b").stored() == whole(18)
    assert await findings(scene, "b") == [("damaged", True)]


@virtual
async def test_a_merge_that_was_planned_before_its_input_proved_damaged_is_planned_again():
    scene = TopicsScene(allow_delete=False)
    await scene.backed_up(18)
    scene.damage_member(
        next(key for key in scene.journals() if second_reader.journal_rank(key).generation), "b"
    )
    backup = scene.backup()
    await backup.journals.look()
    planned = list(backup.journals.live)
    backup.journals.unsound.add(planned[0])
    with pytest.raises(InputDamaged):
        await JournalMaintenance(backup, scene.policy)._merge(planned, 0)
    assert await scene.of("b").stored() == whole(18)


@virtual
async def test_members_outlive_their_index():
    scene = TopicsScene()
    await scene.backed_up(5)
    scene.flip(scene.journals()[-1], 30)
    assert await scene.of("b").stored() == whole(5)
    assert await findings(scene, "b") == [("damaged", True)]
    scene.start()
    await sleep(HOUR)
    assert (await scene.stored(), await findings(scene, "b"), scene.journals()) == (whole(5), [], [])


@virtual
async def test_a_last_journal_that_is_all_damage_is_not_taken_for_the_end_of_the_backup():
    scene = TopicsScene()
    await scene.backed_up(5)
    last = scene.journals()[-1]
    scene.bucket.objects[last] = bytes(len(scene.bucket.objects[last]))
    catalog = await (await scene.of("b").timeline()).scan()
    assert [entry.key for entry in damaged_tail(catalog)] == [last]
    assert await findings(scene, "b") == [("damaged", False)]

    await sleep(10)
    scene.start()
    await sleep(2 * HOUR)
    assert (await scene.stored(), await findings(scene, "b"), scene.journals()) == (whole(5), [], [last])


@pytest.mark.parametrize("planted_bug", [False, True])
@virtual
async def test_a_round_that_a_listing_has_missed_is_not_replaced(planted_bug, monkeypatch):
    """The simulation meets this too seldom to catch a merge that bridges the hole."""
    if planted_bug:
        monkeypatch.setattr(journal_passes, "stretches", lambda names: filter(None, [sorted(names)]))
    scene = TopicsScene()
    await scene.backed_up(5)
    missed = scene.journals()[2]
    data = scene.bucket.objects[missed]
    await sleep(1000)
    backup = scene.backup()
    scene.bucket.delete(missed)
    await backup.journals.look()
    scene.bucket.put(missed, data)
    await JournalMaintenance(backup, scene.policy).run_pass()
    assert bool((await (await scene.of("b").timeline()).scan()).missing()) == planted_bug


@virtual
async def test_a_timeline_outlives_its_folder():
    scene = TopicsScene()
    await scene.backed_up(5)
    for key in scene.bucket.keys("topics/b/"):
        scene.bucket.delete(key)
    assert "topics/b" in await scene.backup().logs()
    assert await scene.of("b").stored() == whole(5)


@virtual
async def test_a_purge_takes_a_removed_timeline_out_of_every_journal_at_once():
    scene = TopicsScene()
    await scene.backed_up(40)
    timeline = await scene.of("b").timeline()
    await record_and_delete(Writer(timeline), await plan_removal(timeline))
    assert topics_in_journals(scene) == set("abc")
    await JournalMaintenance(scene.backup(), scene.policy).purge([timeline])
    assert topics_in_journals(scene) == set("ac")
    assert await scene.of("a").stored() == whole(40)


@virtual
async def test_a_recent_look_is_not_reused_once_a_journal_has_vanished():
    scene = TopicsScene()
    await scene.backed_up(5)
    reader = await scene.of("a").timeline()
    last = (await reader.scan()).newest
    removed = await scene.of("b").timeline()
    await record_and_delete(Writer(removed), await plan_removal(removed))
    await JournalMaintenance(scene.backup(), scene.policy).purge([removed])
    await sleep(10)
    with pytest.raises(ObjectMissing):
        await reader.load(last)
    await reader.journals.look(max_age=HOUR)
    assert [member.name.end for member in reader.known_members()] == [1, 2, 3, 4, 5]


@virtual
async def test_a_drain_does_not_bring_back_what_retention_has_given_up():
    scene = TopicsScene()
    await scene.backed_up(5)
    timeline = await scene.of("b").timeline()
    await record_and_delete(Writer(timeline), await plan_removal(timeline))
    del scene.topics["b"]
    scene.start()
    await sleep(HOUR)
    assert (scene.journals(), [key.split("/")[1] for key in scene.keys(".segment")]) == ([], ["a", "c"])


@virtual
async def test_a_journal_that_the_key_has_not_signed_hides_nothing():
    scene = TopicsScene()
    await scene.backed_up(5, KEY)
    name = JournalName(second_reader.journal_rank(scene.journals()[0]).writer, 999, 1000, 9, "f" * 16)
    scene.bucket.put(str(name), pack_journal(name, {}, Keyring()))
    with pytest.raises(NotEncrypted, match=str(name)):
        await scene.of("a").stored(keyring=KEY)

    forger = Keyring([os.urandom(32)])
    forger._keys = {KEY.ids[0]: os.urandom(32)}
    scene.bucket.objects[str(name)] = pack_journal(name, {}, forger)
    assert await scene.stored(keyring=KEY) == whole(5)
    scene.start(KEY)
    await sleep(HOUR)
    assert await scene.stored(keyring=KEY) == whole(5)


@virtual
async def test_journals_from_before_the_key_are_trusted_with_the_rest_and_then_encrypted():
    scene = TopicsScene()
    await scene.backed_up(20)
    with pytest.raises(NotEncrypted):
        await scene.of("a").stored(keyring=KEY)
    backup = scene.backup(KEY)
    await backup.encryption.record((await plan_trust(backup, NoProgressBar())).digests)
    assert await scene.stored(keyring=KEY) == whole(20)
    scene.start(KEY)
    await sleep(HOUR)
    catalog = await (await scene.timeline(keyring=KEY)).scan()
    assert [entry.header.encryption.key_id for entry in catalog.objects] == KEY.ids
    assert await scene.stored(keyring=KEY) == whole(20)


@virtual
async def test_where_nothing_is_deleted_opening_a_topic_does_not_grow_with_its_age(monkeypatch):
    monkeypatch.setattr(journals, "PAGE", 40)
    monkeypatch.setattr(journal_plan, "_MOST_ROUNDS", 64)
    scene, costs = TopicsScene("a", allow_delete=False), []
    scene.start()
    for total in (200, 800):
        await scene.write(total - scene.topics["a"].history.ends[0])
        timeline = await scene.of("a").timeline()
        await timeline.scan()
        costs.append(Counter(timeline.store.requests))
        assert await scene.stored() == whole(total)
    assert len(scene.journals()) > 800
    assert costs[1]["list"] <= costs[0]["list"] + 4 and costs[1]["get"] <= 25


@virtual
async def test_once_deletes_are_allowed_the_old_rounds_go_and_never_count_again(monkeypatch):
    monkeypatch.setattr(journals, "PAGE", 20)
    scene = TopicsScene("a", allow_delete=False)
    await scene.backed_up(100)
    scene.policy = replace(scene.policy, allow_delete=True)
    scene.start()
    await sleep(2 * HOUR)
    assert (scene.journals(), len(scene.keys(".segment"))) == ([], 1)
    assert scene.bucket.modified[scene.keys(".segment")[0]] < BOOT_TIME + 1200
    assert sum(key.endswith(".segment") for key in scene.bucket.modified) == 1


@virtual
async def test_a_topic_whose_folder_is_refused_holds_up_no_drain_and_then_fails_alone(monkeypatch):
    scene = TopicsScene()
    daemon = scene.start()
    await scene.write(5)
    put = daemon.backup.store.put

    async def refuse(key, data, **options):
        if key.startswith("topics/b/"):
            raise StoreDenied("not there")
        await put(key, data, **options)

    monkeypatch.setattr(daemon.backup.store, "put", refuse)
    await sleep(80 * 60)
    assert topics_in_journals(scene) == {"b"}
    await scene.write(3)
    assert [progress_of(daemon, name).problems for name in "abc"] == [{}, {"write": "not there"}, {}]
    assert (await scene.of("a").stored(), await scene.of("b").stored()) == (whole(8), whole(5))


@virtual
async def test_a_failing_merge_shows_in_every_topic_and_stops_no_round(monkeypatch):
    scene = TopicsScene()
    daemon = scene.start()

    async def refuse(keys):
        raise StoreDenied("no deletes")

    monkeypatch.setattr(daemon.backup.store, "delete", refuse)
    await scene.write(150)
    assert [progress_of(daemon, name).problems for name in "abc"] == [{"journals": "no deletes"}] * 3
    assert len((await (await scene.of("a").timeline()).scan()).objects) < 40
    assert await scene.stored() == whole(150)
    monkeypatch.undo()
    await sleep(30)
    assert progress_of(daemon, "a").problems == {}
