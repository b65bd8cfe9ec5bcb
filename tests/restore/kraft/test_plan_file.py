"""The plan as a file, which every voter's host must turn into the same snapshot."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keyring import Keyring, generate_key, parse_key
from logkeel.errors import KeyUnavailable, Refused, UnsupportedVersion, UsageError
from logkeel.formats.framings import FRAMINGS
from logkeel.restore.kraft import plan_file
from logkeel.restore.kraft.far_position import EPOCH_MARGIN, LAST_EPOCH, OFFSET_MARGIN, far_position
from logkeel.restore.kraft.plan import Position, Request, require_agreement
from logkeel.restore.kraft.plan_file import read_plan, write_plan
from logkeel.restore.kraft.planner import draft_restore, open_plan
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders import kraft_disks
from tests.support.builders.kraft_disks import LATE_TOPIC, draft, founding, opened, stored
from tests.support.builders.metadata_logs import an_id, config
from tests.support.cli import back_up_files

BASE = founding(11, 12, 13)


@pytest.fixture
async def restore(tmp_path):
    restore = (await draft(await stored(tmp_path, BASE))).finish()
    write_plan(tmp_path / "plan", restore)
    return restore


async def test_a_plan_gives_the_same_bytes_after_the_backup_has_grown(restore, tmp_path):
    backup = opened(await stored(tmp_path, BASE + LATE_TOPIC, snapshots={7: BASE}))
    again = await open_plan(backup, read_plan(tmp_path / "plan"))
    assert (again.plan, again.snapshot) == (restore.plan, restore.snapshot)


async def test_a_plan_opens_after_retention_has_passed_its_cut(restore, tmp_path):
    later = (*BASE, *LATE_TOPIC, config("retention.ms", "5"))
    store = await stored(tmp_path, later, snapshots={10: later})
    for path in kraft_disks.objects(store):
        path.unlink()
    assert (await open_plan(opened(store), read_plan(tmp_path / "plan"))).snapshot == restore.snapshot


async def test_the_plan_of_an_encrypted_backup_opens_only_with_its_key(tmp_path):
    keys = [tmp_path / "key", tmp_path / "newer"]
    for path in keys:
        path.write_text(generate_key())
    source, store = kraft_disks.disk(tmp_path / "source", 11, BASE), tmp_path / "store"
    back_up_files(source, store, "--key-file", keys[0])
    old, new = (parse_key(path.read_bytes(), "") for path in keys)

    def backup(*held):
        return Backup(DirectoryStore(store, create=False), FRAMINGS, Keyring(held))

    restore = (await draft_restore(backup(old), Request())).finish()
    write_plan(tmp_path / "plan", restore)
    assert (await open_plan(backup(new, old), read_plan(tmp_path / "plan"))).snapshot == restore.snapshot
    with pytest.raises(KeyUnavailable):
        await open_plan(backup(new), read_plan(tmp_path / "plan"))


@pytest.mark.parametrize("endless", [False, True])
def test_a_file_past_the_limit_is_refused_in_one_line(endless, tmp_path, monkeypatch):
    path = Path("/dev/zero") if endless else tmp_path / "plan"
    if endless:
        monkeypatch.setattr(plan_file, "MOST_PLAN_BYTES", 2**20)
    else:
        with path.open("wb") as sparse:
            sparse.truncate(3 * 2**30)
    with pytest.raises(UsageError, match=r"a plan has at most \d+ MiB$"):
        read_plan(path)


def test_a_plan_shows_no_secret_and_is_never_overwritten(restore, tmp_path):
    path = tmp_path / "plan"
    assert kraft_disks.PASSWORD.encode() in restore.snapshot and kraft_disks.PASSWORD not in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(Refused, match="nothing is overwritten"):
        write_plan(path, restore)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: "[]",
        lambda text: "[" * 100_000,
        lambda text: '{"store": {"url": "x"}}',
        lambda text: text.replace('"far"', '"near"'),
        lambda text: text.replace('"sealed_snapshot": "', '"sealed_snapshot": "é'),
    ],
    ids=["empty", "cut short", "a list", "deep", "another file", "a field lost", "not base64"],
)
def test_a_file_that_is_no_whole_plan_is_named(spoil, restore, tmp_path):
    path = tmp_path / "plan"
    path.write_text(spoil(path.read_text()))
    with pytest.raises(UsageError, match=f"{path} is not a whole plan"):
        read_plan(path)


def test_a_directory_and_another_version_are_named(restore, tmp_path):
    with pytest.raises(UsageError, match="cannot read the plan"):
        read_plan(tmp_path)
    path = tmp_path / "plan"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 1}))
    with pytest.raises(UnsupportedVersion, match="version 1"):
        read_plan(path)


@pytest.mark.parametrize(
    "edit", [{"far": {"offset": 5, "epoch": 5}}, {"sealed_snapshot": ""}, {"voters": []}]
)
async def test_an_edited_plan_is_refused(edit, restore, tmp_path):
    path = tmp_path / "plan"
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    with pytest.raises(Refused, match="was edited or damaged"):
        await open_plan(opened(tmp_path / "store"), read_plan(path))


async def test_a_plan_outlives_being_copied_as_text(restore, tmp_path):
    path = tmp_path / "plan"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert (await open_plan(opened(tmp_path / "store"), read_plan(path))).snapshot == restore.snapshot


@pytest.mark.parametrize("cluster", [kraft_disks.CLUSTER, an_id(1)], ids=["same id", "other id"])
async def test_a_plan_opens_with_no_other_backup(cluster, restore, tmp_path):
    records = (*BASE[:-1], config("ssl.keystore.password", "another", "1", kind=4))
    other = await stored(tmp_path / "other", records, cluster=cluster)
    with pytest.raises(Refused, match="another backup"):
        await open_plan(opened(other), read_plan(tmp_path / "plan"))


def test_options_may_be_repeated_or_left_out_but_not_changed(restore):
    plan = replace(restore.plan, request=Request(at=5, at_text="10m ago", drop_offsets=(3,)))
    for same in (Request(), Request(at=6, at_text="10m ago"), Request(timeline=1, drop_offsets=(3,))):
        require_agreement(plan, same)
    contradictions = {
        "with --at 10m ago": Request(at=6, at_text="5m ago"),
        "with --drop-offset 3": Request(drop_offsets=(4,)),
        "without --before-offset": Request(before_offset=0),
        "without --replay-from": Request(replay_from=0),
        "without --adopt-all": Request(adopt_all=True),
    }
    for message, other in contradictions.items():
        with pytest.raises(UsageError, match=message):
            require_agreement(plan, other)


def test_a_leap_passes_the_highest_offset_and_the_highest_epoch_wherever_each_was_seen():
    seen = [Position(offset=9 * OFFSET_MARGIN, epoch=1), Position(offset=1, epoch=9 * EPOCH_MARGIN)]
    leaps = {far_position(seen, chance=random.Random(seed)) for seed in range(20)}
    assert len(leaps) == 20
    assert all(far.offset >= 10 * OFFSET_MARGIN and far.epoch >= 10 * EPOCH_MARGIN for far in leaps)
    with pytest.raises(Refused, match="too near the end"):
        far_position([Position(offset=1, epoch=LAST_EPOCH - EPOCH_MARGIN)])
