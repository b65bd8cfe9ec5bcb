from asyncio import sleep

from logkeel.archive.objects import envelope
from logkeel.archive.objects.header import GapKind
from logkeel.archive.writing.memory_budget import MemoryBudget
from logkeel.base.tasks import monotonic
from tests.simulation.cluster import BATCH
from tests.support.builders.archive_model import Scene, virtual


async def started(**options):
    scene = Scene(**options)
    await scene.produce(1)
    daemon = scene.daemon()
    await sleep(3)
    return scene, daemon


@virtual
async def test_a_change_after_a_quiet_spell_is_written_at_once():
    scene, daemon = await started()
    await scene.produce(1)
    await sleep(0.05)
    assert daemon.durable == 2


@virtual
async def test_a_busy_log_costs_one_part_per_flush_interval():
    scene, daemon = await started(controller=False, partitions=50, flush_interval=1)
    for number in range(2000):
        await scene.produce(1, every=0.01, partition=number % 50)
    await sleep(2)
    assert daemon.durable == 2001
    assert 20 <= len(scene.keys(".part")) <= 23


@virtual
async def test_noops_wait_and_count_as_neither_lag_nor_staleness():
    scene, daemon = await started()
    await scene.produce(400, every=0.5, noop=True)
    progress = daemon.progress
    assert (daemon.durable, progress.lag_seconds(monotonic()), progress.backlog.lag_offsets) == (1, 0, 0)
    assert daemon.staleness < 2
    await scene.produce(210, every=0.5, noop=True)
    assert daemon.durable > 600


@virtual
async def test_noops_do_not_wait_behind_a_stored_snapshot():
    scene, daemon = await started()
    await scene.produce(10, every=1, noop=True)
    assert daemon.durable == 1
    scene.history.snapshot(scene.history.nodes[0])
    await sleep(5)
    assert daemon.durable == daemon.progress.snapshot_position > 1


@virtual
async def test_a_catch_up_sends_segments_ahead_and_none_appears_before_its_turn(monkeypatch):
    scene = Scene(segment_bytes=200 * BATCH.size)
    await scene.produce(1000)
    sealed, seal = [], envelope.seal
    monkeypatch.setattr(
        envelope, "seal", lambda header, *rest: sealed.append(header.key) or seal(header, *rest)
    )
    daemon = scene.daemon()
    put = daemon.client.put

    async def held(key, data, *, turn):
        await sleep(60 * (f"segments/{0:020}_" in key))
        await put(key, data, turn=turn)

    daemon.client.put = held
    await sleep(30)
    assert (sum(key.endswith(".segment") for key in sealed), daemon.durable) == (3, 0)
    assert not scene.keys(".segment")
    await sleep(600)
    assert await scene.stored() == {0: list(range(1000))}
    assert len(sealed) == len(set(sealed))


@virtual
async def test_a_failing_noop_write_stops_the_staleness_signal():
    scene, daemon = await started(noop_interval=10)
    daemon.client.weather.down = True
    await scene.produce(120, every=0.5, noop=True)
    assert daemon.staleness > 45


@virtual
async def test_while_the_store_is_down_memory_is_bounded_and_lag_counts_what_was_not_read():
    scene, daemon = await started(segment_bytes=100 * BATCH.size)
    daemon.client.weather.down = True
    await scene.produce(5000, every=0.01)
    await sleep(3)
    backlog = daemon.progress.backlog
    assert backlog.weight <= 4 * scene.policy.segment_bytes
    assert backlog.lag_offsets == 5000
    assert daemon.progress.lag_seconds(monotonic()) > 50 < daemon.staleness
    daemon.client.weather.down = False
    await sleep(10)
    assert await scene.stored() == {0: list(range(5001))}
    assert len(scene.keys(".segment")) >= 45, "a catch-up writes full segments"
    assert daemon.staleness < 2


@virtual
async def test_a_stuck_log_that_holds_all_the_memory_does_not_stop_another():
    budget = MemoryBudget(4096)
    stuck, healthy = Scene(), Scene()
    await stuck.produce(1), await healthy.produce(1)
    blocked, working = stuck.daemon(budget=budget), healthy.daemon(budget=budget)
    await sleep(1)
    blocked.client.weather.down = True
    await stuck.produce(3000), await sleep(1), await healthy.produce(3000), await sleep(10)
    assert (blocked.durable, working.durable) == (1, 3001)


@virtual
async def test_stopping_flushes_noops_and_the_last_change():
    scene, daemon = await started()
    await scene.produce(5, every=0.5, noop=True)
    scene.history.append()
    await daemon.stop()
    assert await scene.stored() == {0: list(range(7))}


@virtual
async def test_of_three_daemons_one_writes_and_another_takes_over():
    scene = Scene()
    await scene.produce(1)
    daemons = [scene.daemon(node) for node in range(3)]
    await scene.produce(100, every=0.1)
    for daemon in daemons:
        daemon.client.requests.clear()
    await scene.produce(300, every=0.1)
    [writing] = [daemon for daemon in daemons if "put" in daemon.client.requests]
    writing.task.cancel()
    await scene.produce(30, every=0.1)
    assert max(daemon.durable for daemon in daemons) > 420
    assert len(scene.keys("timeline.json")) == 1


@virtual
async def test_three_idle_daemons_stay_within_their_daily_requests():
    scene = Scene(side_interval=600)
    await scene.produce(1)
    daemons = [scene.daemon(node) for node in range(3)]
    for hour in range(4):
        if hour == 1:
            for daemon in daemons:
                daemon.client.requests.clear()
        await scene.produce(3600, every=1, noop=True)
        for node in scene.history.nodes:
            scene.history.snapshot(node)
    billed = sum(request in ("put", "list") for daemon in daemons for request in daemon.client.requests)
    assert billed * 8 < 3500


@virtual
async def test_dropped_offsets_become_a_gap_with_a_snapshot_after_it():
    scene, daemon = await started()
    await daemon.stop()
    await scene.produce(9)
    scene.history.drop_prefix(scene.history.nodes[0])
    await scene.produce(2)
    daemon = scene.daemon()
    await sleep(10)
    catalog = await (await scene.timeline()).scan()
    [gap] = catalog.gaps
    assert (gap.kind, gap.spans[0].start, gap.spans[0].end) == (GapKind.DROPPED, 1, 10)
    assert [(window.start, window.end) for window in catalog.windows] == [(0, 1), (10, 12)]
    assert daemon.progress.last_gap > 0


@virtual
async def test_a_peer_that_fills_the_hole_in_time_leaves_no_gap():
    scene, daemon = await started()
    await daemon.stop()
    await scene.produce(9)
    scene.history.drop_prefix(scene.history.nodes[0])
    await scene.produce(2)
    daemon = scene.daemon(0)
    await sleep(2)
    scene.daemon(1)
    await sleep(10)
    assert (scene.keys(".gap"), daemon.progress.last_gap, daemon.durable) == ([], 0, 12)


@virtual
async def test_a_log_without_a_base_is_captured_and_never_called_in_sync():
    scene = Scene()
    await scene.produce(5)
    node = scene.history.nodes[0]
    scene.history.drop_prefix(node)
    node.snapshots.clear()
    await scene.produce(2)
    daemon = scene.daemon()
    await sleep(10)
    assert (daemon.durable, daemon.progress.last_synced) == (7, 0)
    assert "no sound snapshot" in daemon.progress.problems["side files"]
    scene.history.snapshot(node)
    await sleep(10)
    assert daemon.staleness < 2
    assert not daemon.progress.problems
