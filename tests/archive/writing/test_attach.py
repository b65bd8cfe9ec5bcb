import copy
from asyncio import sleep

from logkeel.archive.maintenance.retention import plan_removal, record_and_delete
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.writing.writer import Writer
from tests.simulation.cluster import History
from tests.support.builders.archive_model import Scene, virtual


async def backed_up(scene, keyring=None, node=0):
    daemon = scene.daemon(node, keyring)
    await sleep(20)
    await daemon.stop()
    return daemon.progress


async def replaced(scene, batches, **history):
    scene.cluster.histories.append(History(len(scene.cluster.histories), controller=True, **history))
    await scene.produce(batches, every=0.01)


@virtual
async def test_a_wiped_cluster_opens_a_timeline_whether_it_is_shorter_or_longer():
    scene = Scene()
    await scene.produce(10)
    await backed_up(scene)
    first = dict(scene.bucket.objects)
    for number, length in ((2, 3), (3, 30)):
        await replaced(scene, length)
        assert (await backed_up(scene)).timeline == number
        assert await scene.stored(number) == {0: list(range(length))}
    assert first.items() <= scene.bucket.objects.items()


@virtual
async def test_a_wiped_cluster_that_ends_before_the_backup_begins_opens_a_timeline():
    scene = Scene()
    await scene.produce(50)
    scene.history.drop_prefix(scene.history.nodes[0])
    await scene.produce(5)
    await backed_up(scene)
    await replaced(scene, 3)
    assert (await backed_up(scene)).timeline == 2


@virtual
async def test_a_restore_opens_a_timeline_and_the_old_cluster_returns_to_its_own():
    scene = Scene()
    await scene.produce(10)
    await backed_up(scene)
    await replaced(scene, 2, start=10**6, epoch=10**6)
    assert (await backed_up(scene)).timeline == 2
    assert "leapt" in (await scene.timeline(2)).info.reason
    scene.cluster.histories.append(scene.cluster.histories[0])
    await scene.produce(2)
    assert (await backed_up(scene)).timeline == 1
    assert await scene.stored(2) == {0: [10**6, 10**6 + 1]}


@virtual
async def test_a_timeline_that_bytes_prove_wins_over_a_newer_one_that_merely_could_fit():
    scene = Scene()
    await scene.produce(50)
    await backed_up(scene)
    await replaced(scene, 3)
    await backed_up(scene)
    scene.cluster.histories.append(scene.cluster.histories[0])
    scene.history.nodes[0].starts[0] = 40
    assert (await backed_up(scene)).timeline == 1


@virtual
async def test_a_follower_that_lags_changes_nothing():
    scene = Scene()
    await scene.produce(4)
    scene.history.nodes[1].stuck_at = dict(scene.history.ends)
    await scene.produce(6)
    await backed_up(scene)
    before = scene.bucket.keys("")
    progress = await backed_up(scene, node=1)
    assert (progress.timeline, progress.last_synced, scene.bucket.keys("")) == (1, 0, before)


@virtual
async def test_a_log_rewound_under_a_running_daemon_goes_on_in_a_new_timeline():
    scene = Scene()
    await scene.produce(5)
    rewound = History(1, controller=True)
    rewound.batches, rewound.ends = copy.deepcopy((scene.history.batches, scene.history.ends))
    await scene.produce(5)
    daemon = scene.daemon()
    await sleep(5)
    first = {key: scene.bucket.objects[key] for key in scene.keys(".part")}
    scene.cluster.histories.append(rewound)
    await sleep(5)
    assert daemon.progress.timeline == 1
    await scene.produce(2)
    await sleep(10)
    assert (daemon.progress.timeline, await scene.stored(2)) == (2, {0: list(range(7))})
    assert {key: scene.bucket.objects[key] for key in scene.keys(".part") if "000001/" in key} == first


@virtual
async def test_the_key_can_be_rotated():
    scene, old, new = Scene(), b"o" * 32, b"n" * 32
    for keyring in (Keyring([old]), Keyring([old, new]), Keyring([new, old])):
        await scene.produce(3)
        assert (await backed_up(scene, keyring)).timeline == 1
    assert await scene.stored(keyring=Keyring([new, old])) == {0: list(range(9))}


@virtual
async def test_a_missing_or_wrong_key_is_named_and_never_opens_a_timeline():
    scene, keyring = Scene(controller=False), Keyring([b"k" * 32])
    await scene.produce(3)
    await backed_up(scene, keyring)
    await scene.produce(3)
    before = scene.bucket.keys("")
    for other in (None, Keyring([b"x" * 32])):
        assert keyring.ids[0] in (await backed_up(scene, other)).problems["attach"]
    assert scene.bucket.keys("") == before


@virtual
async def test_a_timeline_outlives_its_timeline_file():
    scene = Scene()
    await scene.produce(3)
    await backed_up(scene)
    scene.flip(scene.keys("timeline.json")[0], 30)
    await scene.produce(3)
    assert (await backed_up(scene)).timeline == 1
    assert await scene.stored() == {0: list(range(6))}


@virtual
async def test_a_daemon_without_its_key_opens_no_timeline_for_a_topic_that_was_made_anew():
    scene, keyring = Scene(controller=False), Keyring([b"k" * 32])
    await scene.produce(3)
    await backed_up(scene, keyring)
    before = scene.bucket.keys("")
    scene.cluster.histories.append(History(1, controller=False))
    await scene.produce(3)
    assert keyring.ids[0] in (await backed_up(scene)).problems["attach"]
    assert scene.bucket.keys("") == before
    assert (await backed_up(scene, keyring)).timeline == 2


@virtual
async def test_a_removed_timeline_is_never_continued():
    scene = Scene(controller=False)
    await scene.produce(3)
    await backed_up(scene)
    timeline = await scene.timeline()
    await record_and_delete(Writer(timeline), await plan_removal(timeline))
    await scene.produce(3)
    assert (await backed_up(scene)).timeline == 2
    assert await scene.stored(2) == {0: list(range(6))}


@virtual
async def test_a_node_that_cannot_compare_bytes_joins_the_timeline_that_a_peer_opens_meanwhile():
    scene = Scene()
    await scene.produce(10)
    await backed_up(scene)
    await replaced(scene, 30)
    scene.history.drop_prefix(scene.history.nodes[1])
    slow = scene.daemon(1)
    listing = slow.client.list

    async def delayed(folder, **options):
        slow.client.list = listing
        await sleep(30)
        return await listing(folder, **options)

    slow.client.list = delayed
    await sleep(1)
    assert (await backed_up(scene)).timeline == 2
    await sleep(60)
    await slow.stop()
    assert slow.progress.timeline == 2


@virtual
async def test_a_topic_that_returns_to_an_older_history_opens_a_timeline():
    scene = Scene(controller=False)
    await scene.produce(10)
    await backed_up(scene)
    scene.cluster.histories.append(History(1, controller=False))
    await scene.produce(2)
    assert (await backed_up(scene)).timeline == 2
    scene.cluster.histories.append(scene.cluster.histories[0])
    assert (await backed_up(scene)).timeline == 3
    assert await scene.stored(3) == await scene.stored(1) == {0: list(range(10))}
