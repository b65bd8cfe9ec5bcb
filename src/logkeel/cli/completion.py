"""Answering a shell that asks, in the environment, for completions or for the script that will ask."""

import os
from collections.abc import Mapping

import typer

from logkeel.cli.runner import load_command

VARIABLE = "_LOGKEEL_COMPLETE"


def answer_shell(commands: Mapping[str, str]) -> None:
    """Exits. Only the commands whose words have been typed are imported; the others are names alone."""
    typed = set(f"{os.getenv('COMP_WORDS', '')} {os.getenv('_TYPER_COMPLETE_ARGS', '')}".split())
    root = typer.Typer(rich_markup_mode=None)
    groups = {"": root}
    for name, summary in commands.items():
        group, _, last = name.rpartition(" ")
        if group not in groups:
            groups[group] = typer.Typer(rich_markup_mode=None)
            root.add_typer(groups[group], name=group)
        function = load_command(name) if typed.issuperset(name.split()) else lambda: None
        groups[group].command(last, short_help=summary)(function)
    root([], prog_name="logkeel", complete_var=VARIABLE)
