"""`logkeel completion`."""

from enum import StrEnum
from typing import Annotated

import typer
from typer.completion import get_completion_script  # type: ignore[attr-defined]

from logkeel.cli.help import STORE_OPTIONS, Help
from logkeel.cli.invocation import Invocation


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


HELP = Help(
    groups={
        "Not used by this command": STORE_OPTIONS,
    },
    examples="""
        # For zsh, append to ~/.zshrc instead, after compinit
        logkeel completion bash >> ~/.bashrc

        logkeel completion fish > ~/.config/fish/completions/logkeel.fish
    """,
)


async def command(
    invocation: Invocation,
    shell: Annotated[Shell, typer.Argument(metavar="SHELL", help="The shell to print the script for.")],
) -> None:
    """Print the script that lets a shell complete commands and options."""
    print(get_completion_script(prog_name="logkeel", complete_var="_LOGKEEL_COMPLETE", shell=shell.value))
