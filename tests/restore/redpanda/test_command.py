import shlex

import pytest

from logkeel.errors import BackupDamaged, Refused, UsageError
from logkeel.formats.redpanda.kvstore import load_kvstore
from tests.support.cli import logkeel
from tests.support.redpanda import files
from tests.support.redpanda.backup import back_up_once, batches_in, contents, only_timeline, restore
from tests.support.redpanda.node import Admin, Node
from tests.support.scenarios.kraft_restore import Runbook

MINUTE = 60_000


@pytest.fixture
def store(tmp_path):
    return tmp_path / "a store"


async def back_up(store, node):
    with Admin(node) as admin:
        assert await back_up_once(store, node.path, admin) is None


def with_an_accident(path, node_id=0):
    """Offset 4 deletes a topic."""
    node = Node(path, node_id).found()
    node.commit(files.create_topic("orders", time=files.TIME + MINUTE))
    node.elect()
    node.commit(files.configuration(time=files.TIME + 2 * MINUTE))
    node.commit(files.delete_topic("orders", time=files.TIME + 3 * MINUTE))
    (node.path / "config_cache.yaml").write_text("after: the accident\n")
    return node


def kvstore_in(directory):
    return load_kvstore(contents(directory / files.KVSTORE))[0]


async def test_the_runbook_takes_every_node_back_to_before_an_accident(tmp_path, store):
    nodes = [with_an_accident(tmp_path / f"old-{node_id}", node_id) for node_id in range(2)]
    for node in nodes:
        await back_up(store, node)
    runbook = Runbook("redpanda.md", STORE=store)
    assert "from offset 0 to 5" in runbook.next().out
    runbook.next()
    assert "offset 4: topic orders deleted (term 2)" in runbook.next().out
    plan = runbook.next(OFFSET=4, NODE_ID=0, DATA_DIR=tmp_path / "data dir").out
    assert not runbook.left
    assert "is experimental" in plan
    assert "never against a running Redpanda" in plan

    (tmp_path / "data dir").rename(tmp_path / "new-0")
    (printed,) = [line for line in plan.splitlines() if line.strip().startswith("logkeel ")]
    logkeel(*shlex.split(printed)[1:], "--yes")
    (tmp_path / "data dir").rename(tmp_path / "new-1")

    for node in nodes:
        restored = tmp_path / f"new-{node.node_id}"
        assert batches_in(restored / files.CONTROLLER) == node.log[:4]
        assert kvstore_in(restored).entries == {
            **files.identity_entries(node.node_id),
            files.VOTE: files.int64(2),
            files.LAST_APPLIED: files.int64(3),
        }
        assert list(contents(restored)) == ["redpanda.yaml"]
        assert not [path for path in restored.rglob("*") if path.stat().st_mode & 0o007]


async def test_a_time_cuts_the_log_and_nothing_is_written_unasked(tmp_path, store):
    node = with_an_accident(tmp_path / "old")
    await back_up(store, node)
    command = ["restore", "redpanda", "--store", store, "--at", "2025-06-15T15:08:00Z", "--to"]
    assert "up to offset 2 of term 1" in logkeel(*command, tmp_path / "new", "--dry-run").out
    assert not (tmp_path / "new").exists()
    (refusal,) = logkeel(*command, node.path, "--yes", "--json", status=1).facts("target_in_use")
    assert refusal["path"] == str(node.path)


async def test_with_json_standard_output_holds_the_plan_alone(tmp_path, store):
    node = with_an_accident(tmp_path / "old")
    await back_up(store, node)
    command = ["restore", "redpanda", "--store", store, "--before-offset", 4, "--json", "--to"]
    document = logkeel(*command, tmp_path / "new", stdin="y\n").json
    plan = document["plan"]
    assert (plan["node_id"], plan["before_offset"], plan["term"], document["refusals"]) == (0, 4, 2, [])
    assert [x["code"] for x in plan["edits"]] == ["tail_left_out", "kvstore_rewound", "config_cache_left_out"]
    assert [x["code"] for x in plan["warnings"]] == ["experimental", "records_not_restored", "only_node"]
    assert batches_in(tmp_path / "new" / files.CONTROLLER) == node.log[:4]

    def refusals(target):
        refused = logkeel(*command, target, "--yes", status=1).json
        assert refused["plan"] is None
        return [x["code"] for x in refused["refusals"]]

    assert refusals(tmp_path / "new") == ["target_in_use"]
    files.flip(next(path for path in store.rglob("*") if path.suffix in (".part", ".segment")), -3)
    assert refusals(tmp_path / "other") == ["backup_damaged"]


async def test_a_kvstore_from_before_the_cut_is_written_as_it_was(tmp_path, store):
    node = with_an_accident(tmp_path / "old")
    await back_up(store, node)
    kvstore = contents(node.kvstore.parent)
    node.commit(files.create_topic("wanted"), files.create_topic("unwanted"))
    await back_up(store, node)
    plan = await restore(await only_timeline(store), tmp_path / "new", 6)
    assert not plan.node.rewound
    assert contents(tmp_path / "new" / files.KVSTORE) == kvstore
    assert sorted(contents(tmp_path / "new")) == ["config_cache.yaml", "redpanda.yaml"]


async def test_no_cut_gets_a_snapshot_or_a_kvstore_from_after_it(tmp_path, store):
    node = Node(tmp_path / "old").found()
    for number in range(6):
        node.commit(files.create_topic(f"topic-{number}"))
        if number % 2:
            await back_up(store, node)
            node.snapshot()
            await back_up(store, node)
    for end in range(1, node.end + 1):
        target = tmp_path / str(end)
        await restore(await only_timeline(store), target, end)
        base = max((offset for offset in node.snapshots if offset <= end), default=0)
        assert contents(target / files.CONTROLLER).get("snapshot") == node.snapshots.get(base)
        log = batches_in(target / files.CONTROLLER)
        assert log[0].offset <= base
        assert log == node.log[log[0].offset : end]
        assert kvstore_in(target).applied_end <= end
        assert kvstore_in(target).log_start <= base


async def test_a_damaged_snapshot_in_the_store_gives_way_to_the_log(tmp_path, store):
    node = with_an_accident(tmp_path / "old")
    node.snapshot(keep_segments=True)
    await back_up(store, node)
    (snapshot,) = store.rglob("*.snapshot")
    files.flip(snapshot, -3)
    assert snapshot.name in logkeel("verify", "--store", store, status=1).out
    await restore(await only_timeline(store), tmp_path / "new")
    assert "snapshot" not in contents(tmp_path / "new" / files.CONTROLLER)
    assert batches_in(tmp_path / "new" / files.CONTROLLER) == node.log
    assert kvstore_in(tmp_path / "new").log_start == 0


async def test_a_damaged_log_in_the_store_writes_nothing(tmp_path, store):
    await back_up(store, with_an_accident(tmp_path / "old"))
    (segment,) = [*store.rglob("*.segment"), *store.rglob("*.part")]
    files.flip(segment, -3)
    with pytest.raises(BackupDamaged, match="logkeel verify"):
        await restore(await only_timeline(store), tmp_path / "new")
    assert not (tmp_path / "new").exists()


async def test_a_cut_that_only_a_snapshot_covers_names_the_ones_that_work(tmp_path, store):
    node = Node(tmp_path / "old").found()
    await back_up(store, node)
    node.commit(files.create_topic("one"), files.create_topic("two"))
    node.snapshot()
    await back_up(store, node)
    with pytest.raises(UsageError, match="--before-offset can be 1 to 2, or 4"):
        await restore(await only_timeline(store), tmp_path / "new", 3)


async def test_the_node_is_never_guessed(tmp_path, store):
    for node_id in (0, 7):
        await back_up(store, Node(tmp_path / str(node_id), node_id).found())
    for node_id, message in [(None, "has nodes 0, 7; choose one"), (3, "no kvstore of node 3")]:
        with pytest.raises(UsageError, match=message):
            await restore(await only_timeline(store), tmp_path / "new", node_id=node_id)


async def test_a_backup_without_a_kvstore_points_to_export(tmp_path, store):
    node = Node(tmp_path / "old").found()
    node.kvstore.unlink()
    await back_up(store, node)
    with pytest.raises(Refused, match="logkeel export redpanda"):
        await restore(await only_timeline(store), tmp_path / "new")


async def test_prune_leaves_the_log_alone_and_says_why(tmp_path, store):
    node = with_an_accident(tmp_path / "old")
    for number in range(2):
        node.commit(files.create_topic(f"topic-{number}", time=files.TIME + (9 + number) * MINUTE))
        node.snapshot(keep_segments=True)
        await back_up(store, node)
    before = sorted(store.rglob("*"))
    out = logkeel("prune", "--store", store, "--keep", "0.001s", "--yes").out
    assert "not pruned: logkeel cannot replay this log" in out
    assert sorted(store.rglob("*")) == before
