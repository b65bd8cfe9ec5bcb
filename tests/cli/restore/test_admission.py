"""One plan on several hosts, for `restore kraft` and `restore cluster` alike."""

import shlex

import pytest

from logkeel.cli.restore import admission as restore_admission
from logkeel.errors import StoreDenied
from logkeel.kafka.controllers.quorum import QuorumState
from logkeel.metadata.records import definitions as r
from logkeel.restore.kraft import admission
from logkeel.restore.kraft.evidence.liveness import Liveness
from logkeel.restore.kraft.far_position import EPOCH_MARGIN
from logkeel.restore.kraft.plan_file import read_plan
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders.backups import files_in, moment, run
from tests.support.builders.cluster_backups import Scene, batch, topic
from tests.support.builders.kraft_disks import ALL_DOWN, founding
from tests.support.builders.metadata_logs import an_id
from tests.support.cli import back_up_files
from tests.support.scenarios.kraft_restore import Runbook, codes

COMMANDS = ["restore kraft", "restore cluster"]
PAGES = [
    "formatted-quorum.md",
    "lost-quorum.md",
    "new-hosts.md",
    "poison-record.md",
    "rewind.md",
    "whole-cluster.md",
]


@pytest.fixture
def scene(tmp_path):
    later = [record for n in range(50) for record in topic(f"later-{n:02}", an_id(200 + n))]
    return Scene(tmp_path).controller_log(r.NoOpRecord(), *later, base=founding(11, 12, 13))


def on_node(scene, command, node, *options, **expected):
    where = ["--node-id", node, "--to", scene.folder / f"host-{node}"]
    return run(command, "--store", scene.store, *where, *options, **expected)


def probes_find(monkeypatch, *epochs):
    """A leader in each of these epochs in turn, or every node down."""
    left = list(epochs)

    async def probe(_):
        if epoch := left.pop(0):
            return Liveness(quorum=QuorumState(leader_id=11, leader_epoch=epoch, high_watermark=2**40))
        return Liveness(down_controllers=3, down_addresses=2)

    async def continues(*_):
        return None

    monkeypatch.setattr(restore_admission, "probe", probe)
    monkeypatch.setattr(restore_admission, "displaced_timeline", continues)


def writing(command):
    return ["--yes", *(ALL_DOWN if command == "restore kraft" else ALL_DOWN[:1])]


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

    on_node(scene, command, 11, *plan, *writing(command))
    on_node(scene, command, 12, *plan, "--require-plan", *writing(command))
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


@pytest.mark.parametrize("command", COMMANDS)
def test_a_host_that_lacks_the_plan_file_makes_no_other_unless_the_first_is_abandoned(scene, command):
    first, second = (["--plan", scene.folder / name, *writing(command)] for name in ("first", "second"))
    on_node(scene, command, 11, *first)
    before = files_in(scene.folder)
    refused = on_node(scene, command, 12, *second, "--json", status=1)
    assert codes(refused.json["refusals"]) == ["plan_exists"] and str(scene.folder / "first") in refused.err
    assert files_in(scene.folder) == before

    on_node(scene, command, 12, *second, "--new-plan")
    assert codes(on_node(scene, command, 13, *first, "--json", status=1).json["refusals"]) == [
        "plan_superseded"
    ]
    on_node(scene, command, 13, *second)
    assert run("verify", "--store", scene.store, "--json").json["ok"]


@pytest.mark.parametrize("failure", ["a rival", "denied"])
def test_a_plan_that_cannot_be_recorded_writes_nothing(scene, failure, monkeypatch):
    async def create(*_):
        if failure == "denied":
            raise StoreDenied("read-only credentials")
        return False

    monkeypatch.setattr(DirectoryStore, "create", create)
    before, options = files_in(scene.folder), ["--plan", scene.folder / "plan", "--yes", *ALL_DOWN]
    error = on_node(scene, "restore kraft", 11, *options, status=1).err
    assert ("--new-plan" if failure == "denied" else "another host") in error and files_in(
        scene.folder
    ) == before
    on_node(scene, "restore kraft", 11, *options, "--new-plan", status=int(failure != "denied"))


@pytest.mark.parametrize("command", COMMANDS)
def test_with_no_address_it_takes_the_operators_word_and_yes_is_not_that(scene, command):
    plan, before = ["--plan", scene.folder / "plan.json"], files_in(scene.folder)
    assert (
        "--controllers-fenced"
        in on_node(scene, command, 11, *plan, "--yes", stdin="fenced\n" * 3, status=1).err
    )
    on_node(scene, command, 11, *plan, stdin="y\n" * 3, status=1)
    assert files_in(scene.folder) == before
    on_node(scene, command, 11, *plan, stdin="Fenced\nstopped\ny\n" if "kraft" in command else "fenced\ny\n")


def test_a_topic_whose_own_backup_shows_the_controller_log_to_be_stale_is_not_set_aside_unasked(scene):
    scene.topic("newer", an_id(5), opened_at=2 * 10**12).part(batch(0))
    options = ["--plan", scene.folder / "plan", "--yes", *ALL_DOWN]
    error = on_node(scene, "restore kraft", 11, *options, status=1).err
    assert "topic newer" in error and not (scene.folder / "host-11").exists()
    on_node(scene, "restore kraft", 11, *options, *error.split()[-2:])


def test_a_topics_own_backup_tells_how_far_its_partitions_came(scene):
    scene.topic().part(batch(0), batch(1))
    on_node(scene, "restore kraft", 11, "--plan", scene.folder / "plan", "--yes", *ALL_DOWN)
    assert read_plan(scene.folder / "plan").plan.reached["orders"][0].backed_up == 2


def test_a_plan_file_inside_the_target_is_refused_before_anything_is_written(scene):
    inside = ["--plan", scene.folder / "host-11" / "plan", "--yes"]
    assert "outside" in on_node(scene, "restore kraft", 11, *inside, status=2).err
    assert not (scene.folder / "host-11").exists()


@pytest.mark.parametrize("page", PAGES)
def test_a_runbook_makes_one_plan_and_never_writes_without_looking_for_a_quorum(page):
    commands = [words for words in Runbook(page).left if "--plan" in words and "--node-id" in words]
    assert ["--require-plan" in words for words in commands] == [False, True]
    assert all({"--bootstrap-controllers", "--bootstrap-servers"} <= set(words) for words in commands)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_quorum_that_returns_during_the_question_stops_the_restore(scene, command, monkeypatch):
    probes_find(monkeypatch, None, 3)
    before = files_in(scene.folder)
    refused = on_node(scene, command, 12, "--plan", scene.folder / "plan", stdin="y\n", status=1)
    assert "the quorum is alive" in refused.err and files_in(scene.folder) == before


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("how", ["--yes", "--dry-run"])
def test_a_late_node_is_written_only_beside_the_quorum_of_its_own_fresh_plan(
    scene, command, how, monkeypatch
):
    scene.restore()
    far, plan = scene.plan["far"]["epoch"], ["--plan", scene.to / "plan.json", how, "--json"]
    probes_find(monkeypatch, far + EPOCH_MARGIN + 1, far + 1, far + 1)
    assert codes(on_node(scene, command, 12, *plan, status=1).json["refusals"]) == ["quorum_alive"]
    assert "late_node" in codes(on_node(scene, command, 12, *plan).json["plan"]["warnings"])
    monkeypatch.setattr(admission, "LATE_NODE_MS", -1)
    assert codes(on_node(scene, command, 13, *plan, status=1).json["refusals"]) == ["quorum_alive"]


@pytest.mark.parametrize("command", COMMANDS)
def test_an_old_plan_whose_quorum_has_run_is_not_followed(scene, command, monkeypatch):
    scene.restore()
    back_up_files(scene.to / "node-11", scene.store)
    monkeypatch.setattr(admission, "LATE_NODE_MS", -1)
    refused = on_node(
        scene, command, 12, "--plan", scene.to / "plan.json", *writing(command), "--json", status=1
    )
    assert codes(refused.json["refusals"]) == ["plan_spent"]


def test_a_long_list_is_cut_short_but_in_a_preview(scene):
    options = ["--at", moment(7.5), "--plan", scene.folder / "plan"]
    assert "later-49 created" in on_node(scene, "restore kraft", 11, *options, "--dry-run").out
    assert "later-49 created" not in on_node(scene, "restore kraft", 11, *options, "--yes", *ALL_DOWN).out


def test_a_rewound_clusters_preview_lists_all_that_is_undone_and_no_strays(scene):
    preview = scene.restore("--at", moment(7.5), "--dry-run").out
    assert "topic later-49 created" in preview
    assert "Strays" not in preview
