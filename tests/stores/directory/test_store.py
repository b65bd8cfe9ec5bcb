import contextlib
import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading

import pytest

from logkeel.errors import ObjectMissing, StoreDenied, StoreError, StoreMissing, StoreUnavailable
from logkeel.stores.directory import mounts
from logkeel.stores.directory.file_tree import TEMPORARY_PREFIX
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders.backups import run
from tests.support.machine import RECORDED


@pytest.fixture
def root(tmp_path):
    return tmp_path / "new" / "store"


@pytest.fixture
def store(root):
    return DirectoryStore(root, create=True)


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


async def test_bytes_are_synced_before_the_name_appears_and_every_new_folder_after(store, root, monkeypatch):
    synced = []
    target = root / "a" / "b" / "key"
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, target.exists())))
    await store.put("a/b/key", b"x")
    assert (target.stat().st_ino, False) in synced
    assert synced[-1] == (target.parent.stat().st_ino, True)
    assert {path.stat().st_ino for path in target.parents[:5]} <= {inode for inode, _ in synced}
    synced.clear()
    await store.put("a/b/next", b"x")
    assert len(synced) == 2


async def test_a_root_that_vanishes_is_not_made_again(store, root):
    await store.put("a/1", b"x")
    shutil.rmtree(root)
    for call in (store.list(""), store.get("a/1"), store.put("a/2", b"x")):
        with pytest.raises(StoreMissing, match="mounted"):
            await call
    root.mkdir()
    await store.put("a/2", b"y")
    assert await store.get("a/2") == b"y"


async def test_a_file_is_not_a_store(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path / "file", tmp_path / "file" / "below"):
        with pytest.raises(StoreMissing, match="not a directory"):
            await DirectoryStore(path, create=True).list("")


async def test_what_a_killed_writer_leaves_is_never_listed_and_later_removed(store, root):
    script = (
        "import asyncio, os, pathlib, sys\n"
        "from logkeel.stores.directory.store import DirectoryStore\n"
        "os.rename = lambda *a, **k: os.kill(os.getpid(), 9)\n"
        "asyncio.run(DirectoryStore(pathlib.Path(sys.argv[1]), create=True).put('a/1', b'x'))"
    )
    assert subprocess.run([sys.executable, "-c", script, root]).returncode == -signal.SIGKILL
    [left] = root.glob(TEMPORARY_PREFIX + "*")
    assert await store.list("") == await store.folders("") == []
    await store.put("a/2", b"x")
    assert left.exists()
    (root / "notes").touch()
    for path in (left, root / "notes"):
        os.utime(path, (0, 0))
    await DirectoryStore(root, create=False).put("a/3", b"x")
    assert sorted(path.name for path in root.iterdir()) == ["a", "notes"]


@pytest.mark.parametrize(
    ("number", "kind", "fix"),
    [
        (errno.ENOSPC, StoreUnavailable, "free some space"),
        (errno.EIO, StoreUnavailable, "check the disk"),
        (errno.EACCES, StoreDenied, "give user"),
        (errno.EROFS, StoreDenied, "writable"),
    ],
)
async def test_a_failed_write_leaves_nothing_and_the_next_one_works(
    store, root, monkeypatch, number, kind, fix
):
    await store.put("a/1", b"old")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing(number))
        for call in (store.put("a/1", b"new"), store.create("a/2", b"new")):
            with pytest.raises(kind, match=fix):
                await call
    assert [path.read_bytes() for path in root.rglob("*") if path.is_file()] == [b"old"]
    assert await store.create("a/2", b"new")


async def test_a_hung_disk_runs_into_the_deadline_and_holds_few_threads(root, monkeypatch):
    root.mkdir(parents=True)
    store = DirectoryStore(root, create=False, timeout=0.02)
    awake = threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: awake.wait())
    try:
        for _ in range(12):
            with pytest.raises(StoreUnavailable, match="did not answer"):
                await store.put("a", b"x")
        assert sum(thread.name == "logkeel-directory" for thread in threading.enumerate()) <= 8
    finally:
        awake.set()
    assert {listed.key for listed in await store.list("")} <= {"a"}


async def test_create_works_without_hard_links(store, monkeypatch):
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    assert await store.create("t", b"first")
    assert not await store.create("t", b"second")
    assert await store.get("t") == b"first"


async def test_links_pipes_and_undecodable_names_are_not_objects(store, root, tmp_path):
    await store.put("a", b"x")
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_bytes(b"mine")
    (root / "folder").symlink_to(outside)
    (root / "link").symlink_to(outside / "file")
    (root / os.fsdecode(b"\xff")).touch()
    os.mkfifo(root / "pipe")
    assert [listed.key for listed in await store.list("")] == ["a"]
    for key in ("link", "pipe"):
        with pytest.raises(ObjectMissing):
            await store.get(key)
    for call in (store.put("folder/file", b"x"), store.get("folder/file"), store.delete(["folder/file"])):
        with pytest.raises(StoreError, match="symbolic link"):
            await call
    await store.put("link", b"x")
    assert (outside / "file").read_bytes() == b"mine"


@pytest.mark.parametrize("moved", ["kraft", "topics", "topics/events", "topics/events/000001"])
def test_a_log_behind_a_link_is_not_passed_over(tmp_path, moved):
    store = shutil.copytree(RECORDED / "format-1" / "plain", tmp_path / "store")
    (store / moved).symlink_to((store / moved).rename(tmp_path / "elsewhere"))
    assert "symbolic link" in run("verify", "--store", store, status=1).err


@pytest.mark.parametrize("inside", ["", "kafka/prod"])
async def test_no_backup_is_begun_where_a_volume_is_not_mounted(tmp_path, monkeypatch, inside):
    (point := tmp_path / "my volume").mkdir()
    row = "nas:/export " + str(point).replace(" ", "\\040") + " nfs defaults 0 0\n"
    for table, text in (
        ("FSTAB", f"# a {tmp_path}\n\n/dev/a none swap\n/dev/b / ext4\n{row}"),
        ("MOUNTS", ""),
    ):
        (tmp_path / table).write_text(text)
        monkeypatch.setattr(mounts, table, tmp_path / table)
    await DirectoryStore(tmp_path / "beside", create=True).put("a", b"x")
    store = DirectoryStore(point / inside, create=True)
    with pytest.raises(StoreUnavailable, match="nothing is mounted"):
        await store.put("a", b"x")
    assert not any(point.iterdir())

    mounts.MOUNTS.write_text(row)
    await store.put("a", b"x")
    mounts.MOUNTS.write_text("")
    assert await DirectoryStore(point / inside, create=True).get("a") == b"x"


async def test_the_root_itself_may_be_a_link(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    await DirectoryStore(tmp_path / "link", create=True).put("a", b"x")
    assert (tmp_path / "real" / "a").read_bytes() == b"x"


async def test_other_users_cannot_read_a_backup(store, root):
    await store.put("a/1", b"password")
    assert not any(path.stat().st_mode & stat.S_IRWXO for path in (root, *root.rglob("*")))


@pytest.mark.parametrize("replacement", ["a/parts/2", "a/segments/1"])
@pytest.mark.parametrize("named", [True, False], ids=["named and then gone", "never named"])
async def test_a_listing_has_an_object_or_the_one_that_replaced_it(
    store, root, monkeypatch, replacement, named
):
    await store.put("a/parts/1", b"x")
    scandir = os.scandir

    def replacing(folder):
        entries = list(scandir(folder))
        if [entry.name for entry in entries] == ["1"] and (root / "a/parts/1").exists():
            (root / replacement).parent.mkdir(exist_ok=True)
            (root / "a/parts/1").rename(root / replacement)
            entries = entries if named else []
        return contextlib.nullcontext(entries)

    monkeypatch.setattr(os, "scandir", replacing)
    assert [listed.key for listed in await store.list("a/")] == [replacement]
