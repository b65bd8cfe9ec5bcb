"""Finding the command that was asked for."""

import subprocess
import sys

import pytest

from logkeel import __version__
from logkeel.cli.main import COMMANDS
from tests.support.builders.backups import run
from tests.support.cli import logkeel


@pytest.mark.parametrize("name", COMMANDS)
def test_every_listed_command_loads(name):
    assert "--config" in run(name, "--help").out


@pytest.mark.parametrize("name", ["accept-gaps", "restore groups"])
def test_a_command_is_reached_by_its_words(name):
    shown = logkeel(*name.split(), "-h", fresh=True).out
    assert shown.startswith(f"Usage: logkeel {name} ")
    assert "--store" in shown


def test_help_names_every_command_and_imports_none():
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules));"
    script += "from logkeel.cli.main import main; main()"
    words = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True).split()
    assert {name.split()[-1] for name in COMMANDS} <= {word.strip(",.") for word in words}
    assert {word for word in words if word.startswith("logkeel.")} <= {"logkeel.cli", "logkeel.cli.main"}


def test_the_version_is_printed():
    assert logkeel("--version").out == f"logkeel {__version__}\n"


@pytest.mark.parametrize(
    ("words", "offered"),
    [("", "status"), ("restore", "kraft"), ("statsu", "status"), ("restore kraf", "kraft")],
)
def test_a_missing_or_misspelt_command_exits_2_and_offers_one(words, offered):
    assert offered in logkeel(*words.split(), status=2).err
