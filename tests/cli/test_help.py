"""What `--help` prints."""

import re
import shlex

import pytest
from typer.main import get_command

from logkeel.cli.main import COMMANDS, TASKS
from logkeel.cli.runner import application_of, command_module
from tests.support.builders.backups import run
from tests.support.cli import logkeel


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_one_group_and_has_help(name):
    layout, parameters = command_module(name).HELP, get_command(application_of(name)).params
    assert "Other" not in layout.arrange(parameters), "name each option in a group of the command's HELP"
    named = " ".join(layout.groups.values()).split()
    assert sorted(named) == sorted(each.opts[0] for each in parameters if each.opts[0] in named)
    assert [each.name for each in parameters if not each.help] == []
    assert [each.name for each in parameters if not (each.metavar or getattr(each, "is_flag", False))] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_example_parses(name):
    text = command_module(name).HELP.example_text().replace("\\\n", " ")
    examples = [words for line in text.splitlines() if (words := shlex.split(re.sub("[#>].*", "", line)))]
    assert 1 <= len(examples) <= 2
    start = ["logkeel", *name.split()]
    for words in examples:
        assert words[: len(start)] == start
        get_command(application_of(name)).make_context(name, words[len(start) :])


@pytest.mark.parametrize("columns", [60, 80])
@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_80_columns_and_ends_with_the_examples_unwrapped(name, columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    shown, layout = run(name, "--help").out, command_module(name).HELP
    assert max(map(len, shown.splitlines())) <= 80
    assert [line for line in shown.splitlines() if line.removesuffix(":") in layout.groups] == [
        f"{title}:" for title in layout.groups
    ]
    examples = shown.partition("\nExamples:\n")[2].splitlines()
    assert [line.removeprefix("  ") for line in examples] == layout.example_text().splitlines()


def test_the_overview_groups_commands_by_task_in_80_columns():
    lines = logkeel("--help").out.splitlines()
    assert max(map(len, lines)) <= 80
    assert [line.removesuffix(":") for line in lines if line.endswith(":")] == list(TASKS)
