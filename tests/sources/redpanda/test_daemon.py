"""The daemon and the commands as processes, beside a stand-in node."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cli import logkeel, write_config
from tests.support.machine import public_data
from tests.support.redpanda import files
from tests.support.redpanda.backup import (
    batches_in,
    config_for,
    contents,
    exported,
    only_timeline,
    stored_batches,
    stored_snapshots,
)
from tests.support.redpanda.node import Admin, Node


def status(store):
    (log,) = logkeel("status", "--json", "--store", store).json["logs"]
    (timeline,) = log["timelines"]
    return timeline


def restored(store, target):
    logkeel("restore", "redpanda", "--store", store, "--to", target, "--yes")
    return target / files.CONTROLLER


def wait_stored(daemon, node):
    daemon.wait_for(
        lambda: daemon.metric("durable_offset", log="redpanda") == node.committed, "the commit to be stored"
    )


def wait_asked(daemon, admin):
    """Until the daemon has been through the files, as they are now, at least once."""
    asked = admin.asked.count(Admin.STATUS)
    daemon.wait_for(lambda: admin.asked.count(Admin.STATUS) >= asked + 4, "further questions")


def made_batches(chance):
    for number in itertools.count():
        yield files.create_topic(f"topic-{number}", chance.randbytes(chance.choice([9, 300, 5000, 40_000])))


def real_batches(chance):
    real = batches_in(public_data("redpanda-23.2") / files.CONTROLLER)
    return (chance.choice(real[2:]).data for _ in itertools.count())


def churn(node, supply, chance, go, stop):
    node.between_writes = lambda: time.sleep(chance.random() * 0.01)
    node.append(next(supply))
    node.elect()
    while go.wait() and not stop.is_set():
        node.append(*itertools.islice(supply, chance.choice([1, 1, 3, 12])))
        time.sleep(chance.random() * 0.03)
        match chance.randrange(10):
            case 0 | 1:
                node.elect()
                node.commit(files.configuration(time=files.TIME + node.term))
            case 2:
                node.roll()
            case 3:  # only the first of the waiting batches
                node.committed = next(w.end for w in node.log if w.end > node.committed)
            case _:
                node.commit()


@pytest.mark.parametrize(("supply", "kills"), [(made_batches, 4), (real_batches, 3)])
async def test_a_daemon_that_is_killed_at_random_stores_exactly_what_is_committed(
    supply, kills, tmp_path, store, daemon_factory
):
    chance, go, stop = random.Random(kills), threading.Event(), threading.Event()
    batches = supply(random.Random(1))
    node = Node(tmp_path / "data", seed=kills).found()
    with Admin(node) as admin, ThreadPoolExecutor(1) as pool:
        config = config_for(store, node.path, admin)
        config["archive"] |= {"consolidate_interval": 0.2, "grace": 0.1, "takeover_after": 0.2}
        daemon = daemon_factory(config)
        writer = pool.submit(churn, node, batches, random.Random(2), go, stop)
        try:
            for _ in range(kills):
                go.set()
                goal = node.committed + 10
                daemon.wait_for(
                    lambda goal=goal: (daemon.metric("durable_offset") or 0) > goal or writer.done(),
                    "progress",
                )
                time.sleep(chance.random() * 0.4)
                daemon.kill()
                time.sleep(chance.random() * 0.3)
                go.clear()  # so that a slow start does not make a huge log
                daemon.start()
        finally:
            stop.set()
            go.set()
        writer.result()
        node.append(files.create_topic("never-committed"))
        wait_stored(daemon, node)
        wait_asked(daemon, admin)
        assert daemon.terminate() == 0

    assert node.term > 1
    assert await stored_batches(await only_timeline(store)) == node.committed_log
    assert batches_in(exported(store, tmp_path / "export")) == node.committed_log
    assert not [event for event in daemon.events() if event["level"] == "error"]
    assert logkeel("verify", "--store", store, "--json").json["ok"]


async def test_a_truncated_suffix_gives_way_to_the_next_term(tmp_path, store, node, admin, daemon_factory):
    daemon = daemon_factory(config_for(store, node.path, admin))
    node.commit(files.create_topic("kept"))
    node.append(files.create_topic("lost-1"), files.create_topic("lost-2"))
    wait_stored(daemon, node)
    wait_asked(daemon, admin)
    node.elect()
    node.commit(files.configuration(), files.create_topic("kept-2"), files.create_topic("kept-3"))
    wait_stored(daemon, node)
    assert daemon.terminate() == 0

    assert await stored_batches(await only_timeline(store)) == node.log
    folder = restored(store, tmp_path / "restored")
    assert sorted(contents(folder)) == ["0-1-v1.log", "3-2-v1.log"]
    assert batches_in(folder) == node.log


async def test_a_snapshot_that_removes_the_active_segment_leaves_a_restorable_backup_and_pages_nobody(
    tmp_path, store, node, admin, daemon_factory
):
    daemon = daemon_factory(config_for(store, node.path, admin))
    wait_stored(daemon, node)
    node.snapshot()  # of what is stored
    node.commit(files.create_topic("read"))
    wait_stored(daemon, node)
    daemon.kill()
    node.commit(files.create_topic("never-read"))
    node.snapshot()
    assert list(contents(node.folder)) == ["snapshot"]
    daemon.start()
    wait_stored(daemon, node)
    node.commit(files.create_topic("after"))
    wait_stored(daemon, node)
    daemon.wait_synced("redpanda")
    assert daemon.metric("last_gap_timestamp_seconds") == 0
    assert not daemon.metric("errors_total")
    assert daemon.terminate() == 0
    assert {event["level"] for event in daemon.events() if "log" in event} == {"info"}

    assert [(w["start"], w["end"]) for w in status(store)["restorable"]] == [(0, 3), (4, 5)]
    logkeel("verify", "--store", store)
    assert contents(restored(store, tmp_path / "restored")) == {
        "snapshot": node.snapshots[4],
        "4-1-v1.log": node.log[-1].data,
    }


async def test_a_flipped_bit_in_a_committed_batch_is_reported_and_not_uploaded(
    store, node, admin, daemon_factory
):
    daemon = daemon_factory(config_for(store, node.path, admin))
    wait_stored(daemon, node)
    node.append(files.create_topic("sound"), files.create_topic("damaged"), files.create_topic("behind"))
    path, position = node.locate(3)
    files.flip(path, position + 75)
    node.commit()
    daemon.wait_for(lambda: daemon.metric("errors_total", cause="source_corrupt"), "the report")
    daemon.wait_for(lambda: daemon.metric("durability_lag_offsets") == 2, "the lag")
    assert f"committed offset 3 cannot be read from {path}" in daemon.log_file.read_text()
    assert await stored_batches(await only_timeline(store)) == node.log[:3]

    files.flip(path, position + 75)
    wait_stored(daemon, node)
    assert await stored_batches(await only_timeline(store)) == node.log


async def test_a_flipped_bit_in_a_snapshot_is_reported_and_not_uploaded(
    tmp_path, store, node, admin, daemon_factory
):
    node.snapshot(keep_segments=True)
    files.flip(node.folder / "snapshot", -1)
    once = write_config(tmp_path / "once.yaml", config_for(store, node.path, admin))
    assert "its payload fails its CRC" in logkeel("run", "--once", "--config", once, status=1).err

    daemon = daemon_factory(config_for(store, node.path, admin))
    daemon.wait_for(lambda: daemon.metric("errors_total", cause="source_corrupt"), "the report")
    node.commit(files.create_topic("later"))
    wait_stored(daemon, node)
    assert not list(store.rglob("*.snapshot"))

    node.snapshot()
    daemon.wait_for(lambda: list(store.rglob("*.snapshot")), "the next snapshot")
    assert await stored_snapshots(await only_timeline(store)) == {3: node.snapshots[3]}
