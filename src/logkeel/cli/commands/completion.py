"""`logkeel completion`."""

from enum import StrEnum
from typing import Annotated

import typer
from typer.completion import get_completion_script  # type: ignore[attr-defined]

from logkeel.cli.invocation import Invocation


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


async def command(invocation: Invocation, shell: Annotated[Shell, typer.Argument()]) -> None:
    """Print the script that lets a shell complete commands and options.

    \b
    bash: logkeel completion bash >> ~/.bashrc
    zsh:  logkeel completion zsh >> ~/.zshrc, after compinit
    fish: logkeel completion fish > ~/.config/fish/completions/logkeel.fish
    """
    print(get_completion_script(prog_name="logkeel", complete_var="_LOGKEEL_COMPLETE", shell=shell.value))
