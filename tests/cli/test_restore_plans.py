"""One plan on several hosts, for `restore kraft` and `restore cluster` alike."""

import shlex
from types import SimpleNamespace

import pytest

from logkeel.cli import restore_cluster
from logkeel.metadata import records as r
from logkeel.restore.kraft.leap import EPOCH_MARGIN
from logkeel.restore.kraft.live import Liveness
from tests.inspection.backups import files_in, moment, run
from tests.metadata.logs import an_id
from tests.restore.cluster.made_up import Scene, topic
from tests.restore.kraft.drills import Runbook
from tests.restore.kraft.made_up import founding

COMMANDS = ["restore kraft", "restore cluster"]
PAGES = ["bad-change.md", "lost-quorum.md", "new-hosts.md", "poison-record.md", "whole-cluster.md"]


@pytest.fixture
def scene(tmp_path):
    later = [record for n in range(50) for record in topic(f"later-{n:02}", an_id(200 + n))]
    return Scene(tmp_path).controller_log(r.NoOpRecord(), *later, base=founding(11, 12, 13))


def on_node(scene, command, node, *options, **expected):
    where = ["--node-id", node, "--to", scene.folder / f"host-{node}"]
    return run(command, "--store", scene.store, *where, *options, **expected)


def probes_find(monkeypatch, *epochs):
    """A leader in each of these epochs in turn, or none."""
    left = list(epochs)

    async def probe(_):
        epoch = left.pop(0)
        quorum = epoch and SimpleNamespace(leader_id=11, leader_epoch=epoch, high_watermark=2**40)
        return Liveness(asked=True, quorum=quorum)

    monkeypatch.setattr(restore_cluster, "probe", probe)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_host_that_is_to_follow_a_plan_makes_none(scene, command):
    plan = ["--plan", scene.folder / "plan.json"]
    before = files_in(scene.folder)
    assert (
        "plan.json does not exist"
        in on_node(scene, command, 12, *plan, "--require-plan", "--yes", status=2).err
    )
    assert "add --plan FILE" in on_node(scene, command, 12, "--require-plan", "--yes", status=2).err
    assert files_in(scene.folder) == before

    assert "NEW plan" in on_node(scene, command, 11, *plan, "--yes").out
    assert "NEW plan" not in on_node(scene, command, 12, *plan, "--require-plan", "--yes").out
    first, second = (path.read_bytes() for path in scene.folder.glob("host-*/**/*.checkpoint"))
    assert first == second


@pytest.mark.parametrize("command", COMMANDS)
def test_the_printed_command_for_other_hosts_follows_the_plan_and_looks_for_a_quorum(scene, command):
    nobody = "127.0.0.1:1"
    options = ["--plan", scene.folder / "plan.json", "--bootstrap-controllers", nobody, "--dry-run"]
    lines = on_node(scene, command, 11, *options).out.splitlines()
    words = next(shlex.split(line) for line in lines if line.endswith("--to DIR"))
    assert "--require-plan" in words
    assert words[words.index("--bootstrap-controllers") + 1] == nobody


@pytest.mark.parametrize("page", PAGES)
def test_a_runbook_makes_one_plan_and_never_writes_without_looking_for_a_quorum(page):
    writing = [words for words in Runbook(page).left if "--plan" in words and "--check" not in words]
    assert ["--require-plan" in words for words in writing] == [False, True]
    assert all("--bootstrap-controllers" in words for words in writing)


def test_a_cluster_that_returns_during_the_question_is_not_restored(scene, monkeypatch):
    probes_find(monkeypatch, None, 3)
    refused = run("restore cluster", "--store", scene.store, "--to", scene.to, stdin="y\n", status=1)
    assert "the cluster is alive" in refused.err
    assert not scene.to.exists()


def test_a_late_node_is_written_only_beside_the_cluster_of_its_own_plan(scene, monkeypatch):
    scene.restore()
    far, plan = scene.plan["far"]["epoch"], ["--plan", scene.to / "plan.json", "--yes"]
    probes_find(monkeypatch, far + EPOCH_MARGIN + 1, far + 1)
    assert "the cluster is alive" in on_node(scene, "restore cluster", 12, *plan, status=1).err
    assert "Restored node 12" in on_node(scene, "restore cluster", 12, *plan).out


def test_a_rewound_clusters_preview_lists_all_that_is_undone_and_no_strays(scene):
    preview = scene.restore("--at", moment(7.5), "--dry-run").out
    assert "topic later-49 created" in preview
    assert "Strays" not in preview
