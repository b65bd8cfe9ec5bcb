"""The plan as a file, which every voter's host must turn into the same snapshot."""

import json
import random
from dataclasses import replace

import pytest

from logkeel.errors import Refused, UnsupportedVersion, UsageError
from logkeel.restore.kraft.leap import EPOCH_MARGIN, LAST_EPOCH, OFFSET_MARGIN, leap
from logkeel.restore.kraft.plan import Position, Request, require_agreement
from logkeel.restore.kraft.plan_file import read_plan, write_plan
from logkeel.restore.kraft.planner import open_plan, since_plan
from logkeel.restore.kraft.target import write_controller
from tests.metadata.logs import an_id, config
from tests.restore.kraft import made_up
from tests.restore.kraft.made_up import LATE_TOPIC, draft, founding, opened, stored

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
    assert (await since_plan(backup, restore.plan)).grown_to == 9


def test_a_plan_shows_no_secret_and_is_never_overwritten(restore, tmp_path):
    path = tmp_path / "plan"
    assert made_up.PASSWORD.encode() in restore.snapshot and made_up.PASSWORD not in path.read_text()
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


def test_a_directory_and_a_later_version_are_named(restore, tmp_path):
    with pytest.raises(UsageError, match="cannot read the plan"):
        read_plan(tmp_path)
    path = tmp_path / "plan"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(UnsupportedVersion, match="version 2"):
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


@pytest.mark.parametrize("cluster", [made_up.CLUSTER, an_id(1)], ids=["same id", "other id"])
async def test_a_plan_opens_with_no_other_backup(cluster, restore, tmp_path):
    records = (*BASE[:-1], config("ssl.keystore.password", "another", "1", kind=4))
    other = await stored(tmp_path / "other", records, cluster=cluster)
    with pytest.raises(Refused, match="another backup"):
        await open_plan(opened(other), read_plan(tmp_path / "plan"))


async def test_a_plan_that_a_later_restore_has_leapt_past_is_refused(restore, tmp_path):
    far = restore.plan.far
    later = replace(restore.plan, far=Position(offset=far.offset - 1, epoch=far.epoch + 1))
    rival = await draft(tmp_path / "store")
    write_controller(tmp_path / "rival", replace(rival, plan=later).finish(), 11)
    assert await made_up.back_up(tmp_path / "store", tmp_path / "rival") is None
    with pytest.raises(Refused, match="comes from another restore"):
        await since_plan(opened(tmp_path / "store"), restore.plan)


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
    leaps = {leap(seen, chance=random.Random(seed)) for seed in range(20)}
    assert len(leaps) == 20
    assert all(far.offset >= 10 * OFFSET_MARGIN and far.epoch >= 10 * EPOCH_MARGIN for far in leaps)
    with pytest.raises(Refused, match="too near the end"):
        leap([Position(offset=1, epoch=LAST_EPOCH - EPOCH_MARGIN)])
