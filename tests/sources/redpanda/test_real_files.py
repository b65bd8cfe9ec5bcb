"""Directories that real Redpanda nodes wrote."""

import shutil

import pytest

from logkeel.formats.redpanda.kvstore import KvStore, build_snapshot, load_kvstore, read_snapshot
from tests.support.cli import logkeel, write_config
from tests.support.machine import public_data
from tests.support.redpanda import files
from tests.support.redpanda.backup import (
    back_up_once,
    batches_in,
    config_for,
    contents,
    durable,
    exported,
    following,
    only_timeline,
    restore,
)
from tests.support.redpanda.node import Admin, Node

REAL_CLUSTER = "aa6d5d3c-b1be-49f6-95a3-7ccf3badf75a"


def original(directory):
    """Its segments without their padding, and its snapshot."""
    found = contents(directory / files.CONTROLLER)
    logs = {name: b"".join(files.split(data)) for name, data in found.items() if name.endswith(".log")}
    return {**logs, "snapshot": found["snapshot"]}


@pytest.mark.parametrize("name", ["redpanda-23.2", "redpanda-snapshot-only"])
def test_a_directory_comes_back_with_its_bytes_and_names(name, tmp_path, store):
    directory = public_data(name)
    config = write_config(tmp_path / "config.yaml", config_for(store, directory))
    logkeel("run", "--once", "--assume-committed", "--config", config)
    assert logkeel("verify", "--store", store, "--json").json["ok"]
    assert contents(exported(store, tmp_path / "export")) == original(directory)


async def test_bytes_and_terms_survive_parts_and_consolidation(tmp_path, store):
    directory = public_data("redpanda-23.2")
    real = batches_in(directory / files.CONTROLLER)
    node = Node(tmp_path / "data", cluster=REAL_CLUSTER)
    node.commit(real[0].data, real[1].data)
    with Admin(node) as admin:
        async with following(store, admin) as follower:
            for written in real[2:]:
                await durable(follower, node.end)
                if written.term > node.term:
                    node.elect()
                node.commit(written.data)
            await durable(follower, node.end)
    assert len(list(store.rglob("*.part"))) >= len(real) - 2
    assert batches_in(exported(store, tmp_path / "from-parts")) == real

    assert await back_up_once(store, directory) is None
    for part in store.rglob("*.part"):
        part.unlink()
    assert contents(exported(store, tmp_path / "from-segment")) == original(directory)


async def test_a_restore_has_the_same_log_and_kvstore(tmp_path, store):
    directory = public_data("redpanda-23.2")
    assert await back_up_once(store, directory) is None
    plan = await restore(await only_timeline(store), tmp_path / "node")
    assert not plan.node.rewound
    assert contents(tmp_path / "node" / files.CONTROLLER) == original(directory)
    restored, real = (load_kvstore(contents(d / files.KVSTORE)) for d in (tmp_path / "node", directory))
    assert restored == real
    assert (real[0].cluster_uuid, real[0].node.node_id, real[0].node.cores) == (REAL_CLUSTER, 0, 1)


async def test_a_kvstore_is_rewound_to_every_earlier_offset(tmp_path, store):
    assert await back_up_once(store, public_data("redpanda-23.2")) is None
    for end in range(2, 15):
        await restore(await only_timeline(store), tmp_path / str(end), end)
        kvstore, _ = load_kvstore(contents(tmp_path / str(end) / files.KVSTORE))
        assert (kvstore.reach, kvstore.log_start, kvstore.cluster_uuid) == (end, 0, REAL_CLUSTER)


def test_a_kvstore_snapshot_is_built_as_redpanda_builds_it():
    real = (public_data("redpanda-23.2") / files.KVSTORE / "snapshot").read_bytes()
    offset, time, entries = read_snapshot(real)
    assert build_snapshot(KvStore(entries=entries, next_offset=offset, timestamp=time)) == real


async def test_history_names_the_real_commands(store):
    assert await back_up_once(store, public_data("redpanda-23.2")) is None
    events = logkeel("history", "redpanda", "--store", store, "--json").json["events"]
    assert [event["details"]["term"] for event in events] == [1] * 9 + [2] * 2 + [3] * 4
    assert not [event for event in events if event["fault"] or event["kind"] == "unknown"]
    assert events[-1]["text"] == "topic __consumer_offsets created (term 3)"


@pytest.mark.parametrize(("name", "position"), [("9-2-v1.log", 100), ("snapshot", 1500)])
async def test_a_flipped_bit_in_a_real_file_is_reported(name, position, tmp_path, store):
    shutil.copytree(public_data("redpanda-23.2"), tmp_path / "copy", copy_function=shutil.copyfile)
    files.flip(tmp_path / "copy" / files.CONTROLLER / name, position)
    error = str(await back_up_once(store, tmp_path / "copy"))
    assert name in error
    assert "fails its CRC" in error
