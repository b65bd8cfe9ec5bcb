"""`logkeel keygen`."""

from pathlib import Path
from typing import Annotated

import typer

from logkeel.archive.objects.keyring import generate_key, key_id, parse_key
from logkeel.base.staged_files import staged_file
from logkeel.cli.invocation import Invocation
from logkeel.cli.output import say, warn


async def command(
    invocation: Invocation,
    to: Annotated[
        Path | None, typer.Option(help="A new file, readable by its owner only. Default: standard output.")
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
