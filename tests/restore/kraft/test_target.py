"""Writing a controller's directory: whole or not at all, and over nothing."""

import errno
import os
from dataclasses import replace
from pathlib import Path

import pytest

from logkeel.errors import LogkeelError, Refused, UsageError
from logkeel.formats.kafka.kraft_files import (
    PARTITION_FOLDER,
    NodeIdentity,
    parse_node_identity,
    snapshot_name,
)
from logkeel.restore.kraft.plan import PlannedVoter
from logkeel.restore.kraft.target import meta_properties, write_controller
from tests.support.builders.kraft_disks import CLUSTER, disk, draft, founding, replica, stored, tree
from tests.support.builders.metadata_logs import ORDERS, an_id


@pytest.fixture
async def restore(tmp_path):
    return (await draft(await stored(tmp_path, founding(11, 12)))).finish()


def test_a_new_directory_gets_two_files(restore, tmp_path):
    target = tmp_path / "new" / "data"
    directory_id = write_controller(target, restore, 12)
    files, snapshot = tree(target), f"{PARTITION_FOLDER}/{restore.plan.snapshot_name}"
    assert sorted(files) == [PARTITION_FOLDER, snapshot, "meta.properties"]
    assert files[snapshot] == restore.snapshot and not (target / snapshot).stat().st_mode & 0o007
    identity = NodeIdentity(cluster_id=CLUSTER, node_id=12, directory_id=directory_id)
    assert parse_node_identity(files["meta.properties"]) == identity


def test_a_formatted_directory_keeps_its_identity_and_its_partitions(restore, tmp_path):
    target = disk(tmp_path / "data", 11)
    replica(target, "orders-0", ORDERS, [0])
    (target / PARTITION_FOLDER).mkdir()
    (target / PARTITION_FOLDER / snapshot_name(0, 0)).write_bytes(b"from formatting")
    before = tree(target)
    assert write_controller(target, restore, 11) == an_id(811)
    assert tree(target) == before | {f"{PARTITION_FOLDER}/{restore.plan.snapshot_name}": restore.snapshot}


@pytest.mark.parametrize("inside", ["", PARTITION_FOLDER])
def test_what_an_interrupted_restore_left_is_named(inside, restore, tmp_path):
    target = disk(tmp_path / "data", 11)
    (target / inside / ".logkeel-x").mkdir(parents=True)
    with pytest.raises(Refused, match="logkeel-x is left from an interrupted restore"):
        write_controller(target, restore, 11)


def a_file(path):
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    return path


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: disk(path, 11, founding()), "holds a metadata log"),
        (lambda path: disk(path, 12), "belongs to node 12"),
        (lambda path: disk(path, 11, cluster="other"), "belongs to cluster other"),
        (lambda path: disk(path, 11) / PARTITION_FOLDER, "names the directory that holds"),
        (a_file, "is not a directory"),
        (lambda path: a_file(path / "thesis.txt").parent, "holds thesis.txt"),
    ],
)
def test_an_unfit_target_is_refused_and_left_alone(make, message, restore, tmp_path):
    target = make(tmp_path / "data")
    before = tree(tmp_path)
    with pytest.raises(Refused, match=message):
        write_controller(target, restore, 11)
    assert tree(tmp_path) == before


def test_a_second_restore_a_broker_and_a_foreign_directory_id_are_refused(restore, tmp_path):
    write_controller(tmp_path / "data", restore, 11)
    with pytest.raises(Refused, match="holds a metadata log"):
        write_controller(tmp_path / "data", restore, 11)
    with pytest.raises(UsageError, match="node 1 is not a voter: they are 11, 12"):
        write_controller(tmp_path / "broker", restore, 1)
    plan = replace(restore.plan, dynamic=True, voters=(PlannedVoter(id=11, directory_id=an_id(5)),))
    with pytest.raises(Refused, match=f"the plan gives voter 11 the id {an_id(5)}"):
        write_controller(disk(tmp_path / "formatted", 11), replace(restore, plan=plan), 11)


@pytest.mark.parametrize("failing", [".checkpoint", ".properties"])
def test_a_full_disk_leaves_nothing_and_the_next_attempt_works(failing, restore, tmp_path, monkeypatch):
    write = Path.write_bytes

    def write_half(path, data):
        if path.suffix == failing:
            write(path, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_half)
        with pytest.raises(LogkeelError, match="No space left"):
            write_controller(tmp_path / "data", restore, 11)
    assert not (tmp_path / "data").exists()
    write_controller(tmp_path / "data", restore, 11)
    assert (tmp_path / "data" / "meta.properties").exists()


def test_meta_properties_appears_only_after_the_whole_snapshot(restore, tmp_path, monkeypatch):
    target, rename, seen = tmp_path / "data", Path.rename, []

    def watched(path, to):
        rename(path, to)
        seen.append({name: data for name, data in tree(target).items() if data and name[0] != "."})

    monkeypatch.setattr(Path, "rename", watched)
    write_controller(target, restore, 11)
    assert list(seen[0].values()) == [restore.snapshot] and "meta.properties" in seen[1]


def test_a_cluster_id_stays_text():
    node = NodeIdentity(cluster_id="a=b\nnode.id=9 \\ é 🙂", node_id=1, directory_id=an_id(1))
    assert parse_node_identity(meta_properties(node)) == node
