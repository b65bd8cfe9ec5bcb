"""`logkeel keygen`."""

from pathlib import Path
from typing import Annotated

import typer

from logkeel.archive.objects.keyring import generate_key, key_id, parse_key
from logkeel.base.staged_files import staged_file
from logkeel.cli.help import STORE_OPTIONS, Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.output import say, warn

HELP = Help(
    groups={
        "The key": "--to",
        "Not used by this command": STORE_OPTIONS,
    },
    examples="""
        logkeel keygen --to /etc/logkeel/key
    """,
)


async def command(
    invocation: Invocation,
    to: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write the key to this new file, which only its owner can read. Default: standard output.",
        ),
    ] = None,
) -> None:
    """Make an encryption key. Keep a copy away from the cluster: without it the backup is lost."""
    key = generate_key()
    if to is None:
        say(key)
    else:
        with staged_file(to) as file:
            file.write(f"{key}\n".encode())
    warn(
        f"Made key {key_id(parse_key(key.encode(), 'the new key'))}. Keep a copy away from the cluster: "
        "without it the backup cannot be read."
    )
