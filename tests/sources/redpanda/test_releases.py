"""Nodes that are older or newer than the release which logkeel was written against."""

import shutil

import pytest

from logkeel.errors import SourceCorrupt
from logkeel.formats.redpanda.kvstore import CLUSTER_UUID, NODE_UUID, load_kvstore
from logkeel.sources.redpanda.segments import NewerFormat
from tests.support.redpanda import files
from tests.support.redpanda.backup import (
    back_up_once,
    batches_in,
    contents,
    durable,
    following,
    only_timeline,
    restore,
    stored_batches,
    timelines,
    until,
)
from tests.support.redpanda.node import Admin, Node


@pytest.fixture
def old(tmp_path):
    """As before 22.3: no founding command, and no UUID of the cluster or the node."""
    node = Node(tmp_path / "old", node_id=3)
    node.put({NODE_UUID: None, CLUSTER_UUID: None})
    node.commit(files.configuration(), files.create_topic("orders"))
    return node


async def test_a_node_from_before_uuids_is_backed_up_and_restored(store, old, tmp_path):
    assert await back_up_once(store, old.path) is None
    timeline = await only_timeline(store)
    assert timeline.info.identity.cluster_id == ""

    await restore(timeline, tmp_path / "new")
    assert batches_in(tmp_path / "new" / files.CONTROLLER) == old.log
    node = load_kvstore(contents(tmp_path / "new" / files.KVSTORE))[0].node
    assert (node.node_id, node.node_uuid) == (3, None)


async def test_its_log_alone_is_backed_up_too(store, old):
    shutil.rmtree(old.path / files.KVSTORE)
    assert await back_up_once(store, old.path) is None
    assert await stored_batches(await only_timeline(store)) == old.log


async def test_two_such_clusters_are_told_apart_by_their_batches(store, old, tmp_path):
    other = Node(tmp_path / "other")
    other.put({NODE_UUID: None, CLUSTER_UUID: None})
    other.commit(files.configuration(), files.create_topic("refunds"))
    for node in (old, other):
        assert await back_up_once(store, node.path) is None
    assert [await stored_batches(each) for each in await timelines(store)] == [old.log, other.log]


async def test_the_upgrade_that_names_the_cluster_starts_a_timeline_under_that_name(store, old):
    assert await back_up_once(store, old.path) is None
    old.commit(files.bootstrap())
    old.put(files.identity_entries(3))
    with Admin(old) as admin:
        assert await back_up_once(store, old.path, admin) is None
    before, after = await timelines(store)
    assert (before.info.identity.cluster_id, after.info.identity.cluster_id) == ("", files.CLUSTER)
    assert await stored_batches(after) == old.log


async def test_a_damaged_founding_command_does_not_pass_for_an_old_release(store, node):
    node.commit(files.create_topic("orders"))
    shutil.rmtree(node.path / files.KVSTORE)
    path, position = node.locate(1)
    files.flip(path, position + 70)
    assert isinstance(await back_up_once(store, node.path), SourceCorrupt)
    assert not store.exists()


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("which", ["first", "last", "kvstore"])
async def test_a_segment_of_a_later_version_is_neither_damage_nor_passed_over(
    store, node, admin, which, running
):
    node.roll()
    node.commit(files.create_topic("orders"))
    path = {"first": node.locate(0)[0], "last": node.locate(2)[0], "kvstore": node.kvstore}[which]
    newer = path.rename(path.with_name(path.name.replace("-v1.", "-v2.")))
    failure = await back_up_once(store, node.path, admin if running else None)
    assert isinstance(failure, NewerFormat) and str(newer) in str(failure)


async def test_a_node_from_before_24_1_is_in_sync_only_while_it_knows_a_leader(store, node, admin):
    admin.replies |= {Admin.REPLICAS: (500, {}), Admin.LEADERSHIP: (200, {"leader_id": -1})}
    async with following(store, admin) as follower:
        await durable(follower, 2)
        node.commit(files.create_topic("orders"))
        await durable(follower, 3)
        assert follower.progress.last_synced == 0
        del admin.replies[Admin.LEADERSHIP]
        await until(lambda: follower.progress.last_synced)
