"""The coverage record in a store."""

import pytest

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keyring import Keyring
from logkeel.errors import KeyUnavailable
from logkeel.formats.framings import FRAMINGS
from logkeel.inspection.coverage.folder import FOLDER, CoverageFolder
from logkeel.inspection.coverage.record import CoverageRecord, TopicNote
from logkeel.stores.counting import CountingStore
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders.backups import flip


def folder_in(path, *keys):
    return CoverageFolder(Backup(DirectoryStore(path, create=True), FRAMINGS, Keyring(keys)))


async def note(folder, name, *, read=True, allow_delete=True):
    if read:
        await folder.read()
    await folder.write(CoverageRecord(topics={name: TopicNote(seen_at=1)}), allow_delete=allow_delete)


async def test_writers_that_overlap_lose_nothing_and_leave_one_object(tmp_path):
    one, other = folder_in(tmp_path), folder_in(tmp_path)
    await note(one, "a")
    await other.read()
    await note(one, "b")
    await note(other, "c", read=False)
    assert list((await folder_in(tmp_path).read()).topics) == ["a", "b", "c"]
    await note(one, "d")
    assert len(list((tmp_path / FOLDER).iterdir())) == 1
    assert list((await other.read()).topics) == ["a", "b", "c", "d"]
    assert await Backup(DirectoryStore(tmp_path, create=False), FRAMINGS).logs() == []


async def test_where_nothing_is_deleted_only_the_last_few_are_read(tmp_path):
    writer = folder_in(tmp_path)
    for number in range(50):
        await note(writer, f"topic-{number}", allow_delete=False)
    store = CountingStore(DirectoryStore(tmp_path, create=False))
    assert len((await CoverageFolder(Backup(store, FRAMINGS)).read()).topics) == 50
    assert (len(list((tmp_path / FOLDER).iterdir())), store.requests["get"]) == (50, 32)


async def test_with_a_key_it_is_encrypted_and_a_plain_one_has_no_say(tmp_path):
    store, key = tmp_path / "store", bytes(32)
    await note(folder_in(store, key), "payroll")
    keyless = folder_in(store)
    assert (await keyless.read()).topics == {} and "no key was given" in keyless.unreadable
    with pytest.raises(KeyUnavailable):
        await note(keyless, "forged")
    await note(folder_in(tmp_path / "elsewhere"), "forged")
    (forged,) = (tmp_path / "elsewhere" / FOLDER).iterdir()
    forged.rename(store / FOLDER / forged.name)
    assert list((await folder_in(store, key).read()).topics) == ["payroll"]


async def test_a_damaged_one_is_named_and_written_anew(tmp_path):
    await note(folder_in(tmp_path), "a")
    damaged, folder = flip(*(tmp_path / FOLDER).iterdir()), folder_in(tmp_path)
    assert (await folder.read()).topics == {} and damaged.name in folder.unreadable
    await note(folder, "b")
    assert (list((await folder.read()).topics), folder.unreadable) == (["b"], None)
