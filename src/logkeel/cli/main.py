"""The entry point. It imports only the command that was asked for, so that help is quick."""

import gc
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from logkeel import __version__

COMMANDS = {
    "run": "Back up continuously, or catch up once and exit.",
    "demo": "See the whole story on a recorded log, with no server.",
    "doctor": "Check the configuration, the cluster and the store.",
    "keygen": "Make an encryption key.",
    "trust-unencrypted": "Go on with a backup that began without a key.",
    "status": "Show logs, timelines, restorable windows and gaps.",
    "verify": "Read everything back, and name what is damaged.",
    "drill": "Rehearse a restore.",
    "accept-gaps": "Accept what the backup has lost, so that checks pass again.",
    "prune": "Apply retention by hand.",
    "retire": "Stop reporting a topic that is gone on purpose.",
    "history": "List what changed, and when.",
    "show": "Show the cluster's state at a point.",
    "diff": "Compare the cluster's state at two points.",
    "export": "Write a log out as files.",
    "restore kraft": "Write a bootable KRaft controller directory.",
    "restore topic": "Produce a topic back into a running cluster.",
    "restore groups": "Commit consumer groups' offsets back.",
    "restore cluster": "Write every node's log directory, after all disks are lost.",
    "restore redpanda": "Write a Redpanda node's controller files (experimental).",
}


class _LazyGroup(TyperGroup):
    """Holds only names and summaries, and loads a command once it has been chosen."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, chosen, rest = super().resolve_command(ctx, args)
        if isinstance(chosen, TyperCommand):
            gc.disable()  # imports make no garbage, and collecting slows them
            from logkeel.cli.runner import load_command

            chosen = load_command(f"{ctx.info_name} {name}" if ctx.parent else str(name))
            gc.freeze()
            gc.enable()
        return name, chosen, rest


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"logkeel {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Continuous backup and restore of the control plane of a Kafka or Redpanda cluster."""


def main() -> None:
    root = typer.Typer(
        cls=_LazyGroup,
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    kinds = ", ".join(name.split()[1] for name in COMMANDS if " " in name)
    restore = typer.Typer(cls=_LazyGroup, short_help=f"Restore one of: {kinds}.", no_args_is_help=True)
    root.add_typer(restore, name="restore")
    for name, summary in COMMANDS.items():
        (restore if " " in name else root).command(name.split()[-1], short_help=summary)(lambda: None)
    try:
        root(prog_name="logkeel")
    finally:
        gc.freeze()  # the collections at exit would only take time
