"""`logkeel demo`."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from logkeel.cli.invocation import Invocation
from logkeel.cli.output import say, say_fitted
from logkeel.config.daemon import LoggingSettings
from logkeel.config.settings import ENV_PREFIX
from logkeel.daemon.log_output import configure_logging
from logkeel.demo.demo_daemon import DemoDaemon, staged
from logkeel.demo.recorded_controller import RecordedController
from logkeel.errors import LogkeelError, UsageError

_STORE = ("--store", "bucket")
_ROW = "   {:>9}  {:>7}  {:>7}  {:>5}  {:>8}  {}"


async def command(
    invocation: Invocation,
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Work in this new directory, and leave it there.")
    ] = None,
) -> None:
    """Back up a recorded controller log as it grows, lose its disk, and restore it.

    It needs no server, and reads no configuration.
    """
    if any(invocation.overrides.values()):
        raise UsageError("the demo uses a store of its own; `logkeel run` backs up into yours")
    configure_logging(LoggingSettings(), quiet=True)
    with ExitStack() as stack:
        folder = _demo_folder(keep, stack)
        player = RecordedController(folder / "kafka")
        await _follow(player, folder)
        _export(player, folder)
        _recover(player, folder)
    if keep:
        say(f"\nTry more with `logkeel show --store {shlex.quote(str(keep / 'bucket'))}`.")
    else:
        say("\nThe temporary directory is gone. `logkeel demo --keep DIR` leaves the backup to explore.")


def _demo_folder(keep: Path | None, stack: ExitStack) -> Path:
    try:
        if keep is None:
            return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="logkeel-demo-")))
        keep.mkdir(parents=True, exist_ok=True)
        if any(keep.iterdir()):
            raise UsageError(f"{keep} is not empty; give --keep a new directory")
    except OSError as error:
        what = keep or "a temporary directory"
        raise UsageError(f"cannot make {what}: {error.strerror}; name a writable one with --keep") from None
    return keep.absolute()


async def _follow(player: RecordedController, folder: Path) -> None:
    say("1. A recorded Kafka controller log grows, and the daemon follows it into a directory.\n")
    say(_ROW.format("committed", "durable", "lag", "parts", "segments", "").rstrip())
    async with staged(player, folder / "bucket") as stage:
        for offset in (40, 80, 120):
            await stage.play_until(offset)
            await _report(stage)
        stage.freeze_store()
        await stage.play_until(160)
        await _report(stage, "the store has stopped answering")
        await stage.play_until(200)
        await _report(stage)
        stage.thaw_store()
        await stage.wait_durable()
        await _report(stage, "the store is back")
        await stage.play_until(player.end)
        await stage.wait_durable()
        await _report(stage)
        await stage.consolidate()
        await _report(stage, "the parts are consolidated")


async def _report(stage: DemoDaemon, remark: str = "") -> None:
    now = await stage.glance()
    lag = f"{now.lag_seconds:.2f} s"
    say(_ROW.format(now.committed, now.durable, lag, now.parts, now.segments, remark).rstrip())
    sys.stdout.flush()


def _export(player: RecordedController, folder: Path) -> None:
    say("\n2. The backup holds the controller's own bytes.")
    _run(folder, "export", "kraft", "--format", "segments", "--to", "export", *_STORE)
    exported = b"".join(path.read_bytes() for path in sorted((folder / "export").rglob("*.log")))
    original = player.log_file.read_bytes()
    say()
    for name, data in (("Kafka's log", original), ("the export", exported)):
        say(f"   {name:<12} {len(data)} bytes, sha256 {hashlib.sha256(data).hexdigest()}")
    if exported != original:
        raise LogkeelError("the export differs from the log; please report this")
    say("   They are identical.")


def _recover(player: RecordedController, folder: Path) -> None:
    shutil.rmtree(player.directory)
    say("\n3. The controller's disk is lost. The backup still tells what happened, and when.")
    _run(folder, "history", "--kind", "topic", *_STORE)
    say("\n4. A restore shows its plan, and writes a directory that Kafka boots from.")
    where = ("--node-id", str(player.node_id), "--to", "restored")
    _run(folder, "restore", "kraft", *where, "--controllers-fenced", "--brokers-stopped", "--yes", *_STORE)


def _run(folder: Path, *arguments: str) -> None:
    """As the user would run it, but out of reach of settings that point at a real backup."""
    say(f"\n   $ logkeel {shlex.join(arguments)}")
    sys.stdout.flush()
    done = subprocess.run(
        [sys.executable, "-P", "-m", "logkeel", *arguments],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if not name.upper().startswith(ENV_PREFIX)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    for line in done.stdout.splitlines():
        say_fitted(line, margin="   ")
    if done.returncode:
        raise LogkeelError(f"`logkeel {arguments[0]}` failed with status {done.returncode}")
