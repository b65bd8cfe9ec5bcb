"""Something else deletes from the store while the logs are quiet. Intervals are the default ones."""

from asyncio import sleep

import pytest

from logkeel.archive.maintenance import deletion_watch
from logkeel.archive.maintenance.retention import plan_removal, prune, record_and_delete
from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Run
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.rules.prune_plan import lacks_folded_base
from logkeel.archive.writing.gaps import accept, unaccepted_gaps
from logkeel.archive.writing.writer import Writer
from logkeel.errors import SourceChanged
from logkeel.replay.topic_records import plan_topic_read
from tests.simulation.cluster import History, ModelSession, retention_method
from tests.support.builders.archive_model import Scene, virtual

ONE_PASS = FlushPolicy().consolidate_interval + 15
EVERYTHING = {0: list(range(10))}
both_kinds = pytest.mark.parametrize("controller", [True, False])


@pytest.fixture(autouse=True)
def baselines(monkeypatch):
    read_snapshot = ModelSession.read_snapshot

    async def read(session, offer):
        if offer.baseline:
            yield Run(partition=0, start=0, end=0, data=b"a baseline")
        else:
            async for run in read_snapshot(session, offer):
                yield run

    monkeypatch.setattr(ModelSession, "read_snapshot", read)


async def quiet(*, controller, snapshots=()):
    """Ten batches, and then long enough for consolidation to have nothing left to do."""
    scene = Scene(controller=controller, side_interval=10)
    await scene.produce(1)
    daemon = scene.daemon()
    for offset in range(1, 10):
        if offset in snapshots:
            scene.history.snapshot(scene.history.nodes[0])
        await scene.produce(1, every=1.5)
    await sleep(2000)
    assert (scene.keys(".part"), daemon.progress.last_deletion) == ([], 0)
    return scene, daemon


def delete(scene, *suffixes):
    doomed = [key for suffix in suffixes for key in scene.keys(suffix)]
    assert doomed
    for key in doomed:
        scene.bucket.delete(key)


async def catalog_of(scene, number=1):
    return await (await scene.timeline(number)).scan()


def kinds(daemon):
    return [gap.kind for gap in daemon.progress.unaccepted_gaps]


@both_kinds
@pytest.mark.parametrize("victim", ["", ".segment", "timeline.json", ".context"])
@virtual
async def test_what_the_source_still_has_is_back_within_a_pass(controller, victim):
    scene, daemon = await quiet(controller=controller)
    (file,) = scene.keys("timeline.json")
    opened = scene.bucket.objects[file]
    delete(scene, victim)
    await sleep(ONE_PASS)
    assert await scene.stored() == EVERYTHING
    assert (scene.bucket.objects[file], len(scene.keys(".context"))) == (opened, 1)
    assert (daemon.progress.last_deletion > 0, kinds(daemon), daemon.staleness < 2) == (True, [], True)


@both_kinds
@pytest.mark.parametrize("reconnects", [False, True])
@virtual
async def test_what_the_source_has_dropped_becomes_a_gap_in_the_same_timeline(
    controller, reconnects, monkeypatch
):
    scene, daemon = await quiet(controller=controller)
    scene.history.drop_prefix(scene.history.nodes[0])
    await scene.produce(1, every=20)
    delete(scene, "")
    if reconnects:
        with monkeypatch.context() as patch:
            patch.setattr(ModelSession, "read", changed)
            await sleep(2)
    await sleep(ONE_PASS)
    (gap,) = unaccepted_gaps(await catalog_of(scene))
    assert [(span.start, span.end) for span in gap.spans] == [(0, 10)]
    assert await scene.stored() == {0: [10]}
    assert (daemon.progress.timeline, len(kinds(daemon)), daemon.progress.last_deletion > 0) == (1, 1, True)


async def changed(*_):
    raise SourceChanged("the connection was lost")


@virtual
async def test_a_damaged_timeline_file_is_written_again_by_the_next_daemon():
    scene, daemon = await quiet(controller=True)
    await daemon.stop()
    scene.flip(scene.keys("timeline.json")[0])
    daemon = scene.daemon()
    await sleep(10)
    assert ((await scene.timeline()).damage, daemon.progress.timeline) == ({}, 1)
    assert daemon.log_backup.active.timeline.damage == {}


@pytest.mark.parametrize("many", [False, True])
@virtual
async def test_a_deleted_snapshot_is_uploaded_again(many, monkeypatch):
    if many:
        monkeypatch.setattr(deletion_watch, "PAGE", 1)
    scene, daemon = await quiet(controller=True, snapshots=(3, 6))
    delete(scene, ".snapshot")
    await sleep(ONE_PASS)
    assert [entry.name.position for entry in (await catalog_of(scene)).snapshots] == [3, 6]
    assert (daemon.progress.last_deletion > 0, kinds(daemon)) == (True, [])


async def after_a_gap(*, controller):
    scene, daemon = await quiet(controller=controller)
    await daemon.stop()
    await scene.produce(5)
    scene.history.drop_prefix(scene.history.nodes[0])
    await scene.produce(5)
    daemon = scene.daemon()
    await sleep(60)
    assert kinds(daemon) == [GapKind.DROPPED]
    return scene, daemon


async def accept_all(scene):
    timeline = await scene.timeline()
    for gap in unaccepted_gaps(await timeline.scan()):
        await accept(Writer(timeline), gap)


@virtual
async def test_a_snapshot_that_nothing_replaces_is_a_gap_though_no_offset_is_lost():
    scene, daemon = await after_a_gap(controller=True)
    await accept_all(scene)
    scene.history.snapshot(scene.history.nodes[0])
    del scene.history.nodes[0].snapshots[0]
    await sleep(ONE_PASS)
    scene.bucket.delete(scene.keys(".snapshot")[0])
    await sleep(ONE_PASS)
    catalog = await catalog_of(scene)
    assert [(window.start, window.end) for window in catalog.windows] == [(0, 10), (20, 20)]
    assert unaccepted_gaps(catalog) == catalog.lost_moments == daemon.progress.unaccepted_gaps != []


@both_kinds
@virtual
async def test_a_running_daemon_learns_that_a_gap_was_accepted(controller):
    scene, daemon = await after_a_gap(controller=controller)
    await accept_all(scene)
    await sleep(ONE_PASS)
    assert (kinds(daemon), daemon.progress.gaps, daemon.progress.last_deletion) == ([], 1, 0)


@pytest.mark.parametrize("accepted", [False, True])
@virtual
async def test_a_deleted_gap_record_comes_back_as_it_was(accepted):
    scene, daemon = await after_a_gap(controller=False)
    if accepted:
        await accept_all(scene)
        await sleep(ONE_PASS)
    delete(scene, ".gap")
    await sleep(ONE_PASS)
    (gap,) = (await catalog_of(scene)).gaps
    assert (gap.kind, gap.spans) == (GapKind.DROPPED, (Span(partition=0, start=10, end=15),))
    assert (gap.accepted, len(kinds(daemon))) == (accepted, not accepted)


async def folded():
    scene, daemon = await quiet(controller=False)
    await scene.produce(1, every=10)
    writer = Writer(await scene.timeline())
    done = await prune(writer, retention_method(scene.history, compacted=True), keep=100)
    await sleep(ONE_PASS)
    assert (done.floor, daemon.progress.last_deletion) == ({0: 10}, 0)
    return scene, daemon


@virtual
async def test_a_deleted_floor_is_recorded_again():
    scene, daemon = await folded()
    delete(scene, ".gap")
    await sleep(ONE_PASS)
    catalog = await catalog_of(scene)
    assert (catalog.pruned, plan_topic_read(catalog, catalog.ends).base) == ({0: 10}, catalog.snapshots[0])
    assert (daemon.progress.last_deletion > 0, kinds(daemon)) == (True, [])


@virtual
async def test_a_deleted_fold_is_replaced_by_a_baseline():
    scene, daemon = await folded()
    delete(scene, ".snapshot")
    await sleep(ONE_PASS)
    catalog = await catalog_of(scene)
    assert not lacks_folded_base(catalog)
    assert plan_topic_read(catalog, catalog.ends).base.header.snapshot.baseline
    assert kinds(daemon) == [GapKind.LOST]


@virtual
async def test_a_range_that_is_read_again_after_compaction_gets_a_baseline():
    scene, daemon = await quiet(controller=False)
    scene.history.batches[0][4].records = 0
    delete(scene, ".segment")
    await sleep(ONE_PASS)
    catalog = await catalog_of(scene)
    assert plan_topic_read(catalog, catalog.ends).gaps == ()
    assert [gap.kind for gap in plan_topic_read(catalog, {0: 6}).gaps] == [GapKind.TOMBSTONES]
    assert (catalog.missing(), list(catalog.excused), kinds(daemon)) == ([], [], [GapKind.LOST])
    await sleep(10 * ONE_PASS)
    assert len(scene.keys(".snapshot")) == 1


@pytest.mark.parametrize(
    ("victim", "gaps"), [("timeline.json", []), ("segments/", [GapKind.LOST]), ("", [GapKind.LOST])]
)
@virtual
async def test_an_earlier_timeline_is_watched_too(victim, gaps):
    scene, daemon = await quiet(controller=False)
    scene.cluster.histories.append(History(1, controller=False))
    await scene.produce(1, every=ONE_PASS)
    assert (daemon.progress.timeline, daemon.progress.last_deletion) == (2, 0)
    for key in scene.bucket.keys(f"{scene.log}/000001/{victim}"):
        scene.bucket.delete(key)
    await sleep(3 * ONE_PASS)
    assert (daemon.progress.last_deletion > 0, kinds(daemon)) == (True, gaps)
    assert len(scene.keys("timeline.json")) == (2 if victim else 1)


@virtual
async def test_a_timeline_that_prune_removes_is_no_loss():
    scene, daemon = await quiet(controller=False)
    scene.cluster.histories.append(History(1, controller=False))
    await scene.produce(1, every=ONE_PASS)
    earlier = await scene.timeline(1)
    await record_and_delete(Writer(earlier), await plan_removal(earlier))
    await sleep(2 * ONE_PASS)
    assert (daemon.progress.last_deletion, kinds(daemon)) == (0, [])


@virtual
async def test_a_faulty_snapshot_that_is_taken_out_stays_out():
    scene, daemon = await quiet(controller=True, snapshots=(3, 6))
    faulty, sound = scene.keys(".snapshot")
    daemon.log_backup.active.deletions.excuse(faulty)
    scene.bucket.delete(faulty)
    await sleep(2 * ONE_PASS)
    assert (scene.keys(".snapshot"), daemon.progress.last_deletion) == ([sound], 0)
