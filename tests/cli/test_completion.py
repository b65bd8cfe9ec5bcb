"""The printed scripts, in the real shells."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from logkeel.cli.main import COMMANDS
from tests.support.cli import logkeel
from tests.support.machine import unavailable

# Each prints what a tab would offer after the line in $LINE. zsh's own `_arguments` works at a prompt only.
ASK = {
    "bash": """eval "$SCRIPT"; read -ra COMP_WORDS <<<"$LINE"; [[ $LINE == *' ' ]] && COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _logkeel_completion logkeel; printf '%s\\n' "${COMPREPLY[@]}"
    """,
    "zsh": """compdef() { :; }; _arguments() { grep -oP '"\\K[a-z-]+(?=")' <<<"$1"; }
        eval "$SCRIPT"; words=("${(@s: :)LINE}"); CURRENT=$#words; _logkeel_completion
    """,
    "fish": """echo $SCRIPT | source; complete --do-complete $LINE | cut -f1""",
}


def offered(shell, line, home):
    program = shutil.which(shell) or unavailable(shell, "install it from your system's packages")
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(home), "LINE": line}
    env["SCRIPT"] = logkeel("completion", shell).out
    return subprocess.check_output([program, "-c", ASK[shell]], env=env, cwd=home, text=True).split()


def test_every_command_is_offered(tmp_path):
    assert set(offered("bash", "logkeel ", tmp_path)) == {name.split()[0] for name in COMMANDS}
    assert offered("bash", "logkeel restore kr", tmp_path) == ["kraft"]


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(name, marks=pytest.mark.long) for name in ("zsh", "fish"))]
)
def test_a_commands_own_options_and_the_common_ones_are_offered(shell, tmp_path):
    assert {"--dry-run", "--store"} <= set(offered(shell, "logkeel restore kraft --", tmp_path))
