"""`logkeel demo`."""

import hashlib
import json
import shlex
import shutil
import socket
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from subprocess import Popen
from typing import Annotated

import typer

from logkeel.archive.backup import Backup
from logkeel.cli.help import STORE_OPTIONS, Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.output import say, say_fitted
from logkeel.config.daemon import LoggingSettings
from logkeel.daemon.log_output import configure_logging
from logkeel.demo.commands import running
from logkeel.demo.demo_daemon import DemoDaemon, staged
from logkeel.demo.recorded_controller import RecordedController
from logkeel.errors import LogkeelError, UsageError
from logkeel.formats.framings import FRAMINGS
from logkeel.formats.kafka.properties import format_properties
from logkeel.stores.directory.store import DirectoryStore

_STORE = ("--store", "bucket")
_ROW = "   {:>9}  {:>7}  {:>7}  {:>5}  {:>8}  {}"


HELP = Help(
    groups={
        "The demo": "--ui --keep",
        "Not used by this command": STORE_OPTIONS,
    },
    examples="""
        logkeel demo

        # Keep its backup, to try other commands on
        logkeel demo --keep demo
    """,
)


async def command(
    invocation: Invocation,
    keep: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Work in this new directory, and keep it afterwards. Default: a temporary one.",
        ),
    ] = None,
    ui: Annotated[
        bool,
        typer.Option("--ui", help="At the end, serve the web page of `logkeel ui` for the demo's backup."),
    ] = False,
) -> None:
    """Back up a recorded controller log as it grows, lose its disk, and recover it.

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
        if ui:
            await _serve_page(folder / "bucket")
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
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))  # it takes no connection, like a cluster that is gone
        address = f"127.0.0.1:{nobody.getsockname()[1]}"
        node = {"node.id": str(player.node_id), "process.roles": "broker,controller", "log.dirs": "restored"}
        node["controller.quorum.voters"] = f"{player.node_id}@{address}"
        (folder / "server.properties").write_bytes(format_properties(node))
        say("\n4. The node restarts on an empty disk. Its pre-start step keeps Kafka from formatting that.")
        prestart = ("prestart", "--server-properties", "server.properties", "--listen", "off", *_STORE)
        with _shown(folder, prestart) as step:
            _echo(json.loads(_line_of(step, prestart))["detail"])
            say("\n5. From any machine, one command finds out what is lost, and publishes a plan.")
            recover = ("recover", "--bootstrap-servers", address, "--yes", *_STORE)
            with _shown(folder, recover) as operator:
                while not (line := _line_of(operator, recover)).startswith("Published"):
                    _echo(line)
                _echo(line)
                say("\n6. The pre-start step takes the plan, and ends.\n")
                _finish(step, prestart)
    say_fitted(
        "\nKafka would now boot from that directory. `recover` would elect the fullest replicas, check the "
        "records, and exit 0. The demo has no Kafka, so it stops here."
    )


async def _serve_page(bucket: Path) -> None:
    from logkeel.base.shell import Shell
    from logkeel.cli.commands.ui import serve
    from logkeel.ui.reader import Reader

    say("\n7. `logkeel ui` shows that backup in a browser.\n")
    shell = Shell(start=Invocation(None, {"store.url": bucket}).command_line)
    await serve(Reader(Backup(DirectoryStore(bucket, create=False), FRAMINGS)), shell)


def _run(folder: Path, *arguments: str) -> None:
    with _shown(folder, arguments) as process:
        _finish(process, arguments)


def _shown(folder: Path, arguments: Sequence[str]) -> AbstractContextManager["Popen[str]"]:
    say(f"\n   $ logkeel {shlex.join(arguments)}")
    sys.stdout.flush()
    return running(folder, arguments)


def _line_of(process: "Popen[str]", arguments: Sequence[str]) -> str:
    if not (line := process.stdout.readline() if process.stdout else "") or line.startswith("error:"):
        raise LogkeelError(f"`logkeel {arguments[0]}` ended early. {line}")
    return line


def _finish(process: "Popen[str]", arguments: Sequence[str]) -> None:
    for line in process.stdout or ():
        _echo(line)
    if process.wait():
        raise LogkeelError(f"`logkeel {arguments[0]}` failed with status {process.returncode}")


def _echo(line: str) -> None:
    say_fitted(line.rstrip("\n"), margin="   ")
    sys.stdout.flush()
