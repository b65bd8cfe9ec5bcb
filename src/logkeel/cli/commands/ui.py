"""`logkeel ui`."""

import asyncio
import gc
import signal
import sys
from typing import Annotated

import typer
from pydantic import ValidationError

from logkeel.base.shell import Shell
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.output import say, warn
from logkeel.config.daemon import HttpSettings
from logkeel.errors import UsageError
from logkeel.ui.reader import Reader
from logkeel.ui.server import USUAL_PORT, serving

HELP = Help(
    groups={
        "The page": "--listen",
    },
    examples="""
        logkeel ui --store s3://my-bucket/prod
    """,
)


async def command(
    invocation: Invocation,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help=f"Where to serve the page. Default: 127.0.0.1:{USUAL_PORT}, or a free port if that one is "
            "taken.",
        ),
    ] = None,
) -> None:
    """Serve a read-only web page: what the backup holds, what changed and when, and what to run.

    It reads only the store, prints the address to open, and runs until Ctrl-C.
    """
    address = None if listen is None else _address(listen)
    settings = invocation.settings()
    async with invocation.backup(settings) as backup:
        await backup.store.folders("")  # a wrong store is an error here, and not on the page
        await serve(Reader(backup, settings.wanted_topics()), invocation.shell(settings), address)


async def serve(reader: Reader, shell: Shell, address: tuple[str | None, int] | None = None) -> None:
    # The page holds up to a million small objects, which the default would walk through every few views.
    gc.set_threshold(50_000)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serving(reader, shell, address) as url:
        if address and address[0] not in ("127.0.0.1", "localhost", "::1"):
            warn("warning: the page and its token cross the network unencrypted; an SSH tunnel is safer")
        say("Open this address. Whoever has it can read the page. Ctrl-C ends it.")
        say(url)
        sys.stdout.flush()
        await stop.wait()


def _address(listen: str) -> tuple[str | None, int]:
    try:
        address = HttpSettings(listen=listen).address()
    except ValidationError:
        address = None
    if address is None:
        raise UsageError(f"--listen takes an address such as 127.0.0.1:{USUAL_PORT}, and not {listen!r}")
    return address
