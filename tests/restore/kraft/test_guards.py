"""What keeps a tired operator from mixing snapshots, or from restoring beside a living quorum."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from logkeel.cli import restore_kraft
from logkeel.cli.restore_kraft_report import print_plan
from logkeel.restore.kraft.check import judge_quorum, judge_strays
from logkeel.restore.kraft.live import Liveness
from logkeel.restore.kraft.plan_file import read_plan
from logkeel.restore.kraft.planner import SincePlan
from tests.inspection.backups import run
from tests.restore.kraft.made_up import founding, stored


@pytest.fixture
def restore(tmp_path):
    store = asyncio.run(stored(tmp_path / "backup", founding(11, 12, 13)))

    def restore(node, *more, plan=tmp_path / "plan", **options):
        target = ["--node-id", node, "--to", tmp_path / str(node)]
        return run("restore kraft", "--store", store, "--plan", plan, *target, *more, **options)

    return restore


def answer(monkeypatch, *answers):
    left = list(answers)

    async def probe(_):
        return Liveness(asked=True, quorum=left.pop(0))

    monkeypatch.setattr(restore_kraft, "probe", probe)


def quorum(epoch, offset):
    """Node 11 leads, and has not heard from the others."""
    voters = [
        SimpleNamespace(id=n, log_end_offset=end, last_caught_up_ms=None, directory_id=None)
        for n, end in ((11, offset), (12, -1), (13, -1))
    ]
    return SimpleNamespace(
        leader_id=11, leader_epoch=epoch, high_watermark=offset, voters=voters, cluster_id="c"
    )


def test_a_plan_file_that_was_not_copied_is_called_out(restore, tmp_path):
    restore(11, "--yes")
    assert "NEW plan" not in restore(12, "--dry-run").out
    assert "NEW plan" in restore(12, "--dry-run", plan=tmp_path / "typo").out
    assert "typo does not exist" in restore(12, "--check", plan=tmp_path / "typo", status=2).err


def test_a_plan_file_inside_the_target_is_refused_before_anything_is_written(restore, tmp_path):
    assert "outside" in restore(11, "--yes", plan=tmp_path / "11" / "plan", status=2).err
    assert not (tmp_path / "11").exists()


def test_a_quorum_that_returns_during_the_question_stops_the_restore(restore, tmp_path, monkeypatch):
    answer(monkeypatch, None, quorum(3, 50))
    result = restore(12, "--bootstrap-controllers", "127.0.0.1:1", stdin="y\n", status=1)
    assert "the quorum is alive" in result.err
    assert "--bootstrap-controllers 127.0.0.1:1 --node-id 13" in result.out
    assert not (tmp_path / "12").exists() and not (tmp_path / "plan").exists()


def test_only_a_fresh_plan_may_add_a_late_voter_and_only_to_its_own_quorum(restore, tmp_path, monkeypatch):
    restore(11, "--yes")
    far = read_plan(tmp_path / "plan").plan.far
    own = quorum(far.epoch + 1, far.offset + 9)
    answer(monkeypatch, own, quorum(far.epoch + 1_500_000, far.offset * 2), own)
    assert "never been started" in restore(12, "--dry-run").out
    assert "the quorum is alive" in restore(12, "--yes", status=1).err
    monkeypatch.setattr(restore_kraft, "_LATE_VOTER_MS", -1)
    assert "the quorum is alive" in restore(12, "--yes", status=1).err


def test_brokers_may_not_stay_up_once_the_log_has_outgrown_the_plan(restore, tmp_path, monkeypatch):
    restore(11, "--yes")
    plan = replace(read_plan(tmp_path / "plan").plan, stop_reasons=(), brokers=(1,))

    async def since_plan(*_):
        return SincePlan(grown_to=plan.source.cut + 1, booted=None)

    monkeypatch.setattr(restore_kraft, "since_plan", since_plan)
    now, _ = asyncio.run(restore_kraft._reconsidered(None, plan, Liveness(asked=False)))
    assert "brokers may have applied" in now.stop_reasons[0]


def test_no_edit_is_cut_from_the_plan_and_a_preview_shows_all_that_is_undone(restore, tmp_path, capsys):
    restore(11, "--yes")
    edits, undone = (tuple(f"{kind} {n}" for n in range(50)) for kind in ("edit", "change"))
    plan = replace(read_plan(tmp_path / "plan").plan, edits=edits, undone=undone)
    print_plan(plan)
    printed = capsys.readouterr().out
    assert "edit 49" in printed and "change 49" not in printed
    print_plan(plan, whole=True)
    assert "change 49" in capsys.readouterr().out


def test_the_check_does_not_pass_on_the_wrong_folder_or_another_restores_quorum(restore, tmp_path):
    restore(11, "--yes")
    plan = read_plan(tmp_path / "plan").plan
    (tmp_path / "11" / "orders-0.abc-stray").mkdir()
    assert judge_strays(plan, [tmp_path / "11" / "__cluster_metadata-0"]).outcome == "failed"
    assert "holds no meta.properties" in judge_strays(plan, [tmp_path / "backup"]).detail
    (check,) = judge_quorum(plan, None, quorum(plan.far.epoch + 1_500_000, plan.far.offset * 2))
    assert check.outcome == "failed" and "later restore" in check.detail
