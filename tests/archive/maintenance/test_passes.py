from asyncio import sleep
from contextlib import nullcontext

import pytest
from structlog.testing import capture_logs

from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Disagreement, run_of
from logkeel.archive.reading.reader import RangeUnavailable
from logkeel.archive.writing.writer import Writer
from logkeel.errors import SourceCorrupt
from logkeel.inspection.verify.rotation import Rotation
from tests.simulation.cluster import History, ModelSession
from tests.support.builders.archive_model import Scene, virtual


async def with_parts(count=10, **options):
    scene = Scene(**{"consolidate_interval": 60, "grace": 100, "side_interval": 60, **options})
    await scene.produce(1)
    daemon = scene.daemon()
    await sleep(1)
    await scene.produce(count - 1, every=1.5)
    return scene, daemon


@virtual
async def test_parts_stay_for_the_grace_period_and_then_go():
    scene, _ = await with_parts()
    await sleep(100)
    assert (len(scene.keys(".part")), len(scene.keys(".segment"))) == (10, 1)
    await sleep(160)
    assert (scene.keys(".part"), await scene.stored()) == ([], {0: list(range(10))})


@virtual
async def test_nothing_is_deleted_where_deletes_are_not_allowed():
    scene, daemon = await with_parts(allow_delete=False)
    await sleep(1000)
    assert "delete" not in daemon.client.requests
    assert (len(scene.keys(".part")), len(scene.keys(".segment"))) == (10, 1)


@virtual
async def test_foreign_files_are_ignored_and_never_deleted():
    scene, _ = await with_parts()
    part = scene.keys(".part")[0]
    foreign = ["notes.txt", "kraft/README", "kraft/000009/x", "kraft/000001/parts/a_b_c.part", f"{part}.bak"]
    for key in foreign:
        scene.bucket.put(key, b"mine")
    await sleep(400)
    assert all(key in scene.bucket.objects for key in foreign)
    assert (await scene.backup().timelines("kraft")).next_number == 2
    assert await scene.stored() == {0: list(range(10))}


@virtual
async def test_the_number_of_segments_follows_size_and_not_age():
    scene, _ = await with_parts(consolidate_interval=10, grace=0)
    await scene.produce(1000, every=1)
    assert len(scene.keys(".segment")) <= 8


@pytest.mark.parametrize("controller", [True, False])
@pytest.mark.parametrize("harm", ["flip", "delete"])
@virtual
async def test_a_damaged_or_deleted_range_is_uploaded_again(controller, harm):
    scene, daemon = await with_parts(controller=controller)
    victim = scene.keys(".part")[4]
    scene.flip(victim) if harm == "flip" else scene.bucket.delete(victim)
    with pytest.raises(RangeUnavailable, match="lacks offset 4"):
        await scene.stored()
    await sleep(1000)
    assert await scene.stored() == {0: list(range(10))}
    assert victim not in scene.bucket.objects
    assert (daemon.progress.missing_offsets, daemon.progress.damaged_objects) == (0, 0)


@virtual
async def test_a_range_that_neither_store_nor_source_has_becomes_a_gap():
    scene, daemon = await with_parts()
    scene.history.drop_prefix(scene.history.nodes[0])
    await scene.produce(1)
    scene.bucket.delete(scene.keys(".part")[4])
    await sleep(200)
    catalog = await (await scene.timeline()).scan()
    assert [(gap.kind, gap.spans[0].start) for gap in catalog.gaps] == [(GapKind.LOST, 4)]
    assert catalog.windows[-1].end == 11
    assert daemon.progress.last_gap > 0


@virtual
async def test_an_emptied_bucket_is_filled_again():
    scene, daemon = await with_parts()
    for key in scene.bucket.keys(""):
        scene.bucket.delete(key)
    await sleep(100)
    assert await scene.stored() == {0: list(range(10))}
    assert daemon.staleness < 2


@virtual
async def test_a_reader_uses_another_copy_of_a_damaged_object():
    scene, daemon = await with_parts()
    await sleep(70)
    await daemon.stop()
    scene.flip(scene.keys(".segment")[0])
    assert await scene.stored() == {0: list(range(10))}


@virtual
async def test_objects_that_disagree_are_reported_and_neither_merged_nor_deleted():
    scene, daemon = await with_parts()
    other = History(9, controller=True)
    for _ in range(12):
        other.append()
    run = run_of(Span(partition=0, start=9, end=12), (batch.framed() for batch in other.between(0, 9, 12)))
    writer = Writer(await scene.timeline())
    stranger = await writer.upload(await writer.seal_runs(Kind.PART, [run], 0))
    ours = scene.keys(".part")[9:]
    await sleep(4000)
    assert stranger.key in ours
    assert (scene.keys(".part"), daemon.progress.disputed_objects) == (ours, 2)
    with pytest.raises(Disagreement, match="offset 9"):
        await scene.stored()


async def with_damaged_snapshot(**options):
    scene, daemon = await with_parts(**options)
    scene.history.snapshot(scene.history.nodes[0])
    await sleep(500)
    (victim,) = scene.keys(".snapshot")
    scene.flip(victim)
    return scene, daemon, victim


async def verified(daemon):
    active = daemon.log_backup.active
    await Rotation(active.timeline).read_back({}, 2**30, nullcontext())
    active.maintenance.request_repair()
    await sleep(300)


@pytest.mark.parametrize("allow_delete", [True, False])
@virtual
async def test_a_damaged_snapshot_goes_once_it_has_a_sound_copy(allow_delete):
    scene, daemon, victim = await with_damaged_snapshot(allow_delete=allow_delete)
    await verified(daemon)
    assert len(set(scene.keys(".snapshot")) - {victim}) == 1
    assert (victim in scene.bucket.objects) == daemon.progress.damaged_objects == (not allow_delete)


@virtual
async def test_damage_that_any_reader_in_the_daemon_finds_is_repaired_unasked():
    scene, daemon, victim = await with_damaged_snapshot()
    await Rotation(daemon.log_backup.active.timeline).read_back({}, 2**30, nullcontext())
    await sleep(300)
    (snapshot,) = scene.keys(".snapshot")
    assert snapshot != victim


@virtual
async def test_a_damaged_snapshot_without_a_copy_stays_and_is_counted_until_it_is_deleted():
    scene, daemon, victim = await with_damaged_snapshot()
    scene.history.nodes[0].snapshots.clear()
    await verified(daemon)
    assert (scene.keys(".snapshot"), daemon.progress.damaged_objects) == ([victim], 1)
    scene.bucket.delete(victim)
    await sleep(100)
    assert daemon.progress.damaged_objects == 0


@pytest.mark.parametrize("controller", [True, False])
@virtual
async def test_a_repair_that_keeps_failing_does_not_hold_up_consolidation(controller, monkeypatch):
    async def refuse(*_):
        raise SourceCorrupt("the source's copy is damaged too")

    scene, daemon = await with_parts(controller=controller, grace=0)
    with monkeypatch.context() as patch:
        patch.setattr(ModelSession, "reread", refuse)
        scene.bucket.delete(scene.keys(".part")[4])
        with capture_logs() as events:
            await scene.produce(400, every=1.5)
        assert len(scene.keys(".part")) < 60
        assert sum(event["event"] == "wrote a segment" for event in events) <= 600 / 60 + 2
        assert "damaged too" in daemon.progress.problems["maintenance"]
        assert daemon.progress.missing_offsets == 1
    await sleep(100)
    assert await scene.stored() == {0: list(range(410))}
    assert daemon.progress.problems == {}


@pytest.mark.parametrize("controller", [True, False])
@virtual
async def test_a_range_that_is_damaged_in_the_source_too_holds_up_no_other_repair(controller, monkeypatch):
    reread = ModelSession.reread

    async def spoilt(session, span, limit):
        if span.start == 4:
            raise SourceCorrupt("the source's copy is damaged too")
        return await reread(session, span, limit)

    scene, daemon = await with_parts(controller=controller)
    monkeypatch.setattr(ModelSession, "reread", spoilt)
    for key in scene.keys(".part")[2:7:2]:
        scene.bucket.delete(key)
    await sleep(200)
    catalog = await (await scene.timeline()).scan()
    assert (catalog.missing(), list(catalog.gaps)) == ([Span(partition=0, start=4, end=5)], [])
    assert "damaged too" in daemon.progress.problems["maintenance"]
