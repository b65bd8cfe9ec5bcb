"""The source inside this process, where a test can choose the moment of each change."""

import shutil

import pytest

from logkeel.errors import SourceCorrupt
from logkeel.formats.redpanda.kvstore import load_kvstore
from logkeel.sources.redpanda import source
from logkeel.sources.redpanda.node_files import VERBATIM_BYTES
from tests.support.redpanda import files
from tests.support.redpanda.backup import (
    back_up_once,
    batches_in,
    contents,
    context_keys,
    durable,
    following,
    only_timeline,
    restore,
    stored_batches,
    stored_snapshots,
    timelines,
    until,
)
from tests.support.redpanda.node import Admin, Node


async def stored(store):
    return await stored_batches(await only_timeline(store))


async def test_a_batch_that_is_replaced_while_the_admin_api_answers_is_not_stored(store, node, admin):
    def answer_after_an_election():
        del admin.replies[Admin.STATUS]
        node.elect()
        node.commit(files.create_topic("winner"))
        return 200, {"committed_index": node.committed - 1}

    async with following(store, admin) as follower:
        await durable(follower, 2)
        node.append(files.create_topic("loser!"))
        asked = len(admin.asked)
        await until(lambda: len(admin.asked) > asked + 3)
        admin.replies[Admin.STATUS] = answer_after_an_election
        await durable(follower, 3)
    assert await stored(store) == node.log
    assert node.log[-1].term == 2


async def test_a_follower_is_read_only_up_to_its_own_commit_index(store, node, admin):
    node.append(files.create_topic("diverged"))
    admin.replies[Admin.REPLICAS] = Admin.replicas(end=10, term=2)
    async with following(store, admin) as follower:
        await durable(follower, 2)
        asked = len(admin.asked)
        await until(lambda: len(admin.asked) > asked + 2)
    assert await stored(store) == node.committed_log


@pytest.mark.parametrize("diverged", [1, 5], ids=["below its end", "past its end"])
async def test_a_snapshot_from_the_leader_commits_no_batch_that_it_overtakes(diverged, store, node, admin):
    async with following(store, admin) as follower:
        await durable(follower, 2)
        node.append(*(files.create_topic(f"diverged-{number}") for number in range(diverged)))
        # The file is in place before the log behind it is dropped.
        (node.folder / "snapshot.partial.1").write_bytes(files.controller_snapshot(5, 2, node.cluster, b"s"))
        (node.folder / "snapshot.partial.1").rename(node.folder / "snapshot")
        await durable(follower, 5)
        await until(lambda: follower.progress.snapshot_position == 5)
        assert not follower.progress.last_gap
    assert await stored(store) == node.log[:2]


async def test_terms_stay_with_their_batches_across_parts_and_consolidation(tmp_path, store, node, admin):
    async with following(store, admin) as follower:
        for number in range(12):
            await durable(follower, node.end)
            if number % 3 == 0:
                node.elect()
            node.commit(files.create_topic(f"topic-{number}"))
        await durable(follower, node.end)
    assert await back_up_once(store, node.path, admin) is None
    parts = list(store.rglob("*.part"))
    assert len(parts) >= 12
    for part in parts:
        part.unlink()
    await restore(await only_timeline(store), tmp_path / "restored")
    node.roll()
    assert contents(tmp_path / "restored" / files.CONTROLLER) == contents(node.folder)


async def test_snapshots_in_quick_succession_never_break_a_running_backup(tmp_path, store, node, admin):
    async with following(store, admin) as follower:
        for number in range(8):
            await durable(follower, node.end)
            node.commit(files.create_topic(f"topic-{number}"))
            node.snapshot()
        node.commit(files.create_topic("last"))
        await durable(follower, node.end)
        await until(lambda: follower.progress.snapshot_position == node.end - 1)
        assert not follower.progress.last_gap
    await restore(await only_timeline(store), tmp_path / "restored")
    folder = tmp_path / "restored" / files.CONTROLLER
    assert contents(folder)["snapshot"] == node.snapshots[node.end - 1]
    assert batches_in(folder)[-1] == node.log[-1]


@pytest.mark.parametrize("byte", [0, 4, 8, 16, 17, 30, 70], ids=str)
async def test_a_flipped_bit_anywhere_in_a_batch_ends_the_backup_before_it(byte, store, node):
    node.commit(files.create_topic("damaged"), files.create_topic("behind"))
    path, position = node.locate(2)
    files.flip(path, position + byte)
    error = await back_up_once(store, node.path)
    assert isinstance(error, SourceCorrupt)
    assert "committed offset 2 cannot be read" in str(error)
    assert await stored(store) == node.log[:2]


@pytest.mark.parametrize(("byte", "part"), [(9, "header"), (14, "metadata"), (-1, "payload")])
async def test_each_crc_of_a_snapshot_is_checked(byte, part, store, node):
    node.snapshot(keep_segments=True)
    files.flip(node.folder / "snapshot", byte)
    assert f"its {part} fails its CRC" in str(await back_up_once(store, node.path))
    assert await stored(store) == node.log
    assert not await stored_snapshots(await only_timeline(store))


async def test_damage_that_a_snapshot_gets_past_is_a_gap_that_alerts(store, node, admin, monkeypatch):
    monkeypatch.setattr(source, "_RETRY_PAUSES", ())
    async with following(store, admin) as follower:
        await durable(follower, 2)
        node.append(files.create_topic("damaged"))
        path, position = node.locate(2)
        files.flip(path, position + 75)
        node.commit()
        await until(lambda: follower.progress.errors)
        node.snapshot()
        await durable(follower, 3)
        await until(lambda: follower.progress.last_gap)
    assert await stored(store) == node.log[:2]


async def test_a_node_gets_past_damage_once_a_peer_has_stored_the_batch(
    tmp_path, store, node, admin, monkeypatch
):
    monkeypatch.setattr(source, "_RETRY_PAUSES", ())
    monkeypatch.setattr(source, "_DAMAGE_TIMEOUT", 0.05)
    peer = Node(tmp_path / "peer", node_id=1).found()
    async with following(store, admin) as follower:
        await durable(follower, 2)
        for each in (node, peer):
            each.append(files.create_topic("damaged here"), files.create_topic("sound"))
        path, position = node.locate(2)
        files.flip(path, position + 75)
        node.commit()
        peer.commit()
        await until(lambda: follower.progress.errors["source_corrupt"])
        assert await back_up_once(store, peer.path) is None
        node.commit(files.create_topic("only here"))
        await durable(follower, 5)
    assert await stored(store) == node.log


async def test_the_torn_tail_of_a_crashed_node_is_left_out(store, node):
    node.append(files.create_topic("torn", b"x" * 9000))
    path, _ = node.locate(2)
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(bytes(4096))
    assert await back_up_once(store, node.path) is None
    assert await stored(store) == node.log[:2]


async def test_the_empty_segment_of_a_term_that_wrote_nothing_is_passed_over(store, node):
    node.elect()
    (node.folder / "2-2-v1.log").write_bytes(bytes(4096))
    node.elect()
    node.commit(files.configuration())
    assert await back_up_once(store, node.path) is None
    assert [written.term for written in await stored(store)] == [1, 1, 3]


@pytest.mark.parametrize("cluster", [files.CLUSTER, files.OTHER_CLUSTER], ids=["restored", "new"])
async def test_another_history_opens_a_timeline_and_leaves_the_old_one(cluster, store, node, admin):
    node.commit(files.create_topic("old"))
    async with following(store, admin) as follower:
        await durable(follower, 3)
        admin.replies[Admin.STATUS] = (503, {})
        shutil.rmtree(node.path)
        admin.node = Node(node.path, cluster=cluster).found()
        admin.node.elect()
        admin.node.commit(files.configuration(), files.create_topic("new"))
        admin.replies.clear()
        await durable(follower, 4, timeline=2)
    found = sorted(await timelines(store), key=lambda timeline: timeline.info.number)
    assert [await stored_batches(timeline) for timeline in found] == [node.log, admin.node.log]


async def test_the_backup_goes_on_when_redpanda_restarts(store, node, admin):
    async with following(store, admin) as follower:
        await durable(follower, 2)
        admin.replies[Admin.STATUS] = (503, {})
        await until(lambda: follower.progress.errors)
        admin.replies[Admin.STATUS] = (200, {"committed_index": -(2**63)})
        asked = len(admin.asked)
        await until(lambda: len(admin.asked) > asked + 1)
        node.elect()
        node.commit(files.configuration())
        admin.replies.clear()
        await durable(follower, 3)
    assert await stored(store) == node.log


async def test_a_kvstore_that_is_ahead_of_the_commit_index_is_not_stored_so(tmp_path, store, node, admin):
    node.append(files.configuration())
    node.put({files.HIGHEST_KNOWN: files.int64(2), files.CONFIGURATIONS: b"uncommitted"})
    assert await back_up_once(store, node.path, admin) is None
    await restore(await only_timeline(store), tmp_path / "restored")
    kvstore, _ = load_kvstore(contents(tmp_path / "restored" / files.KVSTORE))
    assert kvstore.entries == {**files.identity_entries(0), files.LAST_APPLIED: files.int64(1)}


async def test_data_partitions_do_not_swell_the_stored_kvstore(tmp_path, store, node, admin):
    node.put({b"\x04partition": bytes(VERBATIM_BYTES)})
    assert await back_up_once(store, node.path, admin) is None
    (context,) = await context_keys(await only_timeline(store))
    plan = await restore(await only_timeline(store), tmp_path / "restored")
    assert sum(map(len, plan.node.files.values())) < 1000
    assert (context.name.subject, plan.node.identity.node_uuid) == ("node-0", files.node_uuid(0))


async def test_a_directory_of_two_clusters_is_refused(store, node):
    node.put(files.identity_entries(0, files.OTHER_CLUSTER))
    assert "mixes two clusters" in str(await back_up_once(store, node.path))


async def test_a_wrong_directory_gets_the_name_of_the_setting(tmp_path, store):
    assert "redpanda.data_directory must be" in str(await back_up_once(store, tmp_path / "nowhere"))
