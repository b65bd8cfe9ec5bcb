"""`logkeel restore kraft` as it is typed, with no server."""

import shlex
from enum import EnumType

import pytest

from logkeel.restore.cluster import codes as cluster_codes
from logkeel.restore.kraft import codes as kraft_codes
from tests.support.builders.kraft_disks import ALL_DOWN, PASSWORD, founding, stored, tree
from tests.support.cli import logkeel
from tests.support.machine import ROOT, free_port


@pytest.fixture
async def command(tmp_path):
    store = await stored(tmp_path / "it's here", founding(11, 12, 13))
    return ["restore", "kraft", "--store", store, "--node-id", 11, "--to", tmp_path / "11"]


def test_the_printed_commands_give_every_voter_the_same_snapshot(command, tmp_path):
    printed = logkeel(*command, "--plan", tmp_path / "the plan", "--yes", *ALL_DOWN).out
    assert PASSWORD not in printed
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
    assert "not confirmed" in logkeel(*command, *plan, *ALL_DOWN, stdin="n\n", status=1).err
    nobody = ["--bootstrap-controllers", f"127.0.0.1:{free_port()}"]
    assert "nothing answers" in logkeel(*command, *plan, *nobody, "--dry-run").out
    assert tree(tmp_path) == before


def test_json_is_all_that_is_printed_and_every_entry_has_a_code_and_a_sentence(command):
    result = logkeel(*command, "--dry-run", "--json")
    plan = result.json["plan"]
    assert "Steps" in result.err and PASSWORD not in result.out
    assert (plan["held"], plan["must_be_down"], plan["contents"]["topics"]) == (1, [1, 2], 1)
    held = next(each for each in plan["edits"] if each["code"] == "held")
    assert held["first"] == ["orders-0"] and "--finish" in held["text"]
    assert [each["code"] for each in result.json["questions"]] == [
        "controllers_not_asked",
        "brokers_not_asked",
    ]
    assert "--finish" in result.json["steps"][-1]


def test_every_code_has_a_sentence_and_is_in_the_manual():
    for module in (kraft_codes, cluster_codes):
        kinds = [each for each in vars(module).values() if isinstance(each, EnumType) and each.__members__]
        codes = [code.value for kind in kinds for code in kind]
        manual = (ROOT / "docs/reference/plan-codes.md").read_text()
        assert len(set(codes)) == len(codes) and set(codes) <= module.WORDING.keys()
        assert [code for code in codes if f"`{code}`" not in manual] == []


def test_options_for_finishing_are_refused_elsewhere(command):
    assert "go with --finish" in logkeel(*command, "--without-broker", 1, status=2).err
    assert "give --bootstrap-servers" in logkeel("restore", "kraft", "--finish", status=2).err
