"""`logkeel restore kraft` as it is typed, with no server."""

import shlex

import pytest

from tests.restore.kraft.made_up import PASSWORD, founding, stored, tree
from tests.support.cli import logkeel
from tests.support.machine import free_port


@pytest.fixture
async def command(tmp_path):
    store = await stored(tmp_path / "it's here", founding(11, 12, 13))
    return ["restore", "kraft", "--store", store, "--node-id", 11, "--to", tmp_path / "11"]


def test_the_printed_commands_give_every_voter_the_same_snapshot(command, tmp_path):
    printed = logkeel(*command, "--plan", tmp_path / "the plan", "--yes").out
    assert "could not check whether a quorum is alive" in printed and PASSWORD not in printed
    assert (
        printed.index("Cut ") < printed.index("1. Fence the old controllers") < printed.index("Restored node")
    )
    for words in (shlex.split(line) for line in printed.splitlines() if line.endswith("--to DIR")):
        logkeel(*words[1:-1], tmp_path / words[-3], stdin="y\n")
    first, *others = (tree(tmp_path / node / "__cluster_metadata-0") for node in ("11", "12", "13"))
    assert len(first) == 1 and others == [first, first]


def test_nothing_is_written_without_a_plan_file_and_a_yes(command, tmp_path):
    before, plan = tree(tmp_path), ["--plan", tmp_path / "plan"]
    assert "add --plan FILE" in logkeel(*command, "--yes", status=2).err
    assert "not confirmed" in logkeel(*command, *plan, stdin="n\n", status=1).err
    nobody = ["--bootstrap-controllers", f"127.0.0.1:{free_port()}"]
    assert "nothing answers" in logkeel(*command, *plan, *nobody, "--dry-run").out
    assert tree(tmp_path) == before
