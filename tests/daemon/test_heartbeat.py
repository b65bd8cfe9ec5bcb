"""What a daemon with quiet logs learns of its store, and what that costs. Intervals are the default ones."""

from asyncio import sleep
from collections import Counter

import pytest

from logkeel.archive.heartbeats import HEARTBEATS, Heartbeats
from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.keyring import Keyring
from logkeel.base.tasks import monotonic
from logkeel.daemon.supervisor import Supervisor
from logkeel.errors import BackupDamaged, StoreDenied
from tests.simulation.cluster import BOOT_TIME, ModelSource
from tests.support.builders.archive_model import Scene, virtual

HOUR = 3600
STALE_FOR_THE_ALERT = 60 + 120


async def quiet_scene(**policy):
    scene = Scene(controller=False, side_interval=600, **policy)
    await scene.produce(3)
    return scene


def start(scene, *names, once=None, keyring=None):
    supervisor = Supervisor(scene.backup(keyring), once=once, shutdown_timeout=10)
    for name in names or ["model"]:
        source = ModelSource(scene.cluster)
        source.log = f"topics/{name}"
        supervisor.add(source, scene.policy)
    return supervisor


async def run_once(scene, *names, **options):
    return await start(scene, *names, once=5, **options).finish()


def staleness(supervisor):
    return min(
        BOOT_TIME + monotonic() - each.progress.last_synced for each in supervisor.log_backups.values()
    )


def refuse(client, monkeypatch, *operations):
    async def refusal(*_, **__):
        await sleep(40)  # as a store that hangs, with every retry
        raise StoreDenied("the key has been revoked")

    for operation in operations:
        monkeypatch.setattr(client, operation, refusal)


@virtual
async def test_a_heartbeat_that_is_asked_for_dates_a_quiet_log_at_once():
    supervisor = start(await quiet_scene())
    await sleep(200)
    supervisor.beat_soon()
    await sleep(5)
    said = (await Heartbeats(supervisor.backup).read())["topics/model"]
    assert BOOT_TIME + monotonic() - said.synced_at / 1000 < 10


@pytest.mark.parametrize("operations", [("put", "get", "list", "delete"), ("put",), ("list",)])
@pytest.mark.parametrize("after", [31, 301])
@virtual
async def test_a_store_that_refuses_makes_quiet_logs_stale_in_time_for_the_alert(
    operations, after, monkeypatch
):
    supervisor = start(await quiet_scene(), "a", "b")
    await sleep(after)
    assert staleness(supervisor) < 3
    with monkeypatch.context() as patch:
        refuse(supervisor.backup.store, patch, *operations)
        await sleep(14 * 60)
        assert staleness(supervisor) > STALE_FOR_THE_ALERT
        assert all(each.progress.errors["store"] for each in supervisor.log_backups.values())
    await sleep(400)
    assert staleness(supervisor) < 3
    assert all(each.progress.problems == {} for each in supervisor.log_backups.values())


@virtual
async def test_a_single_run_with_nothing_new_fails_if_the_store_takes_no_write(monkeypatch):
    scene = await quiet_scene()
    assert await run_once(scene) == {}
    supervisor = start(scene, once=5)
    refuse(supervisor.backup.store, monkeypatch, "put")
    assert [type(error) for error in (await supervisor.finish()).values()] == [StoreDenied]


@pytest.mark.parametrize("topics", [1, 6])
@virtual
async def test_quiet_topics_share_their_requests(topics):
    scene, names = await quiet_scene(), [f"t{n}" for n in range(topics)]
    await run_once(scene, *names)
    supervisor = start(scene, *names)
    await sleep(700)
    supervisor.backup.store.requests.clear()
    await sleep(HOUR)
    requests = Counter(supervisor.backup.store.requests)
    assert (requests["list"], requests["put"], requests["get"]) == (24, 6, 0)  # topics, and journals
    assert len(scene.bucket.keys(HEARTBEATS)) == 1


@virtual
async def test_a_folder_that_was_deleted_between_two_runs_leaves_a_gap():
    scene = await quiet_scene()
    await run_once(scene)
    scene.history.drop_prefix(scene.history.nodes[0])
    for key in scene.bucket.keys("topics/"):
        scene.bucket.delete(key)
    assert [type(error) for error in (await run_once(scene)).values()] == [BackupDamaged]
    (gap,) = (await (await scene.timeline()).scan()).gaps
    assert (gap.kind, gap.spans[0].start, gap.spans[0].end) == (GapKind.DROPPED, 0, 3)


@pytest.mark.parametrize("allow_delete", [True, False])
@virtual
async def test_a_heartbeat_stays_for_as_long_as_it_alone_names_a_log(allow_delete):
    scene = await quiet_scene(allow_delete=allow_delete)
    for names in (["a", "b"], ["a"], ["a"], ["a"]):
        await run_once(scene, *names)
    assert len(scene.bucket.keys(HEARTBEATS)) == (2 if allow_delete else 4)
    said = await Heartbeats(scene.backup()).read()
    assert {log: reached.ends for log, reached in said.items()} == {"topics/a": {0: 3}, "topics/b": {0: 3}}
    assert said["topics/a"].synced_at > said["topics/b"].synced_at > 0


@virtual
async def test_a_reader_with_a_key_takes_only_what_the_key_has_signed():
    scene, keyring = await quiet_scene(), Keyring([bytes(32)])
    await run_once(scene, keyring=keyring)
    said = await Heartbeats(scene.backup(keyring)).read()
    await Heartbeats(scene.backup()).write({"kraft": said["topics/model"]}, allow_delete=False)
    genuine = scene.bucket.keys(HEARTBEATS)[0]
    assert list(await Heartbeats(scene.backup(keyring)).read()) == ["topics/model"]
    assert sorted(await Heartbeats(scene.backup()).read()) == ["kraft", "topics/model"]
    scene.bucket.put(genuine.replace("/0", "/1"), scene.bucket.objects[genuine])
    scene.bucket.delete(genuine)
    assert await Heartbeats(scene.backup(keyring)).read() == {}
