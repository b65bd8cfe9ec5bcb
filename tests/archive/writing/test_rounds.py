from asyncio import Event, sleep
from collections import Counter
from dataclasses import replace

from logkeel.archive.objects.keys import FORMAT_MARKER
from logkeel.config.topics import TopicsSettings
from tests.simulation.cluster import BATCH
from tests.support.builders import second_reader
from tests.support.builders.archive_model import virtual
from tests.support.builders.journal_model import TopicsScene, progress_of, stop


def topics_in(scene, key):
    return "".join(name.split("/")[1] for name in second_reader.journal_members(scene.bucket.objects[key]))


def durable(supervisor, topic):
    return progress_of(supervisor, topic).backlog.durable.get(0, 0)


@virtual
async def test_busy_topics_share_one_object_a_second_and_none_waits_longer():
    scene, lags = TopicsScene("abcdefgh"), []
    daemon = scene.start()
    await scene.write(3)
    for name in scene.topics:
        progress_of(daemon, name).on_durable = lags.append
    before = scene.journals()
    await scene.write(100, every=0.1)
    rounds = [key for key in scene.journals() if key not in before]
    assert 9 <= len(rounds) <= 11
    assert {topics_in(scene, key) for key in rounds} == {"abcdefgh"}
    assert max(lags) < 1.2
    await stop(daemon)
    assert scene.keys(".part") == []
    assert await scene.of("h").stored() == {0: list(range(103))}


@virtual
async def test_a_change_after_a_quiet_spell_is_stored_at_once():
    scene = TopicsScene()
    daemon = scene.start()
    await scene.write(1, every=30)
    await scene.write(1, "b", every=0.1)
    assert durable(daemon, "b") == 2


@virtual
async def test_a_stuck_topic_delays_no_other():
    scene, never = TopicsScene(), Event()
    daemon = scene.start()
    await scene.write(2)
    daemon.log_backups["topics/a"].active.shipper._before_write = lambda *_: never.wait()
    for count in range(3, 10):
        await scene.write(1, every=1.5)
        assert [durable(daemon, name) for name in "abc"] == [2, count, count]


@virtual
async def test_offsets_wait_alone_and_go_with_any_other_topic():
    scene, lone = TopicsScene("oa"), TopicsSettings().offsets_interval()
    daemon = scene.start(policies={"o": replace(scene.policy, flush_interval=lone, noop_interval=lone)})
    await scene.write(100, "o")
    assert (lone, len(scene.journals())) == (10, 10)
    await scene.write(3, "o")
    assert durable(daemon, "o") < 103
    await scene.write(1, "a")
    assert durable(daemon, "o") == 103


def test_offsets_never_wait_less_than_other_topics_nor_ten_times_longer():
    given = ({"flush_interval": 0.1}, {"flush_interval": 30}, {"offsets_flush_interval": 2})
    assert [TopicsSettings(**each).offsets_interval() for each in given] == [1, 30, 2]


@virtual
async def test_a_stop_does_not_wait_for_the_next_round():
    scene = TopicsScene(flush_interval=3600, noop_interval=3600)
    await scene.backed_up(5)
    assert await scene.of("c").stored() == {0: list(range(5))}


@virtual
async def test_a_refused_round_shows_in_every_topic_and_is_sent_again():
    scene = TopicsScene()
    daemon = scene.start()
    await scene.write(2)
    daemon.backup.store.weather.down = True
    await scene.write(5, "a")
    await scene.write(5)
    assert [(durable(daemon, name), progress_of(daemon, name).problems["write"]) for name in "abc"] == [
        (2, "refused")
    ] * 3
    daemon.backup.store.weather.down = False
    await sleep(10)
    assert [durable(daemon, name) for name in "abc"] == [12, 7, 7]
    numbers = [second_reader.journal_rank(key).last for key in scene.journals()]
    assert numbers == list(range(len(numbers)))


@virtual
async def test_a_large_part_is_an_object_of_its_own():
    scene = TopicsScene("a", segment_bytes=100 * BATCH.size)
    daemon = scene.start()
    await sleep(1)
    for _ in range(30):
        scene.topics["a"].history.append()
    await sleep(1)
    await stop(daemon)
    assert (len(scene.keys(".part")), scene.journals(), scene.keys(FORMAT_MARKER)) == (1, [], [])


@virtual
async def test_one_of_three_daemons_writes_all_topics_and_the_others_seldom_list():
    scene = TopicsScene()
    daemons = [scene.start() for _ in range(3)]
    await scene.write(120)
    standing_by = [[progress_of(daemon, name).standby for name in "abc"] for daemon in daemons]
    assert sorted(standing_by) == [[False] * 3, [True] * 3, [True] * 3]
    writer, standby = (daemons[standing_by.index([each] * 3)] for each in (False, True))
    standby.backup.store.requests.clear()
    await scene.write(100)
    requests = Counter(standby.backup.store.requests)
    assert requests["put"] == 0 and requests["list"] <= 8 and requests["get"] < 200

    writer.backup.store.weather.down = True
    await scene.write(1, every=5)
    assert [durable(standby, name) for name in "abc"] == [221] * 3


@virtual
async def test_a_deleted_format_marker_is_put_back():
    scene = TopicsScene("a")
    scene.start()
    await scene.write(2)
    (marker,) = scene.keys(FORMAT_MARKER)
    scene.bucket.delete(marker)
    await sleep(310)
    assert scene.keys(FORMAT_MARKER) == [marker]
