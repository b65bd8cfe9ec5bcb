"""`logkeel prestart`. `cli/intact_node.py` answers the usual case before this is loaded."""

import asyncio
import math
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import structlog
import typer
from prometheus_client import CollectorRegistry, Gauge, start_http_server

from logkeel.base.quoting import printable
from logkeel.base.tasks import first_of, monotonic
from logkeel.cli.help import Help
from logkeel.cli.intact_node import REPLACE_VARIABLE
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import BootstrapServers, seconds_of
from logkeel.cli.output import say
from logkeel.config.daemon import LoggingSettings
from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.security import bootstrap_lists
from logkeel.config.settings import Settings
from logkeel.daemon.log_output import configure_logging
from logkeel.errors import Refused
from logkeel.recovery.codes import PRESTART_WORDING, Start
from logkeel.recovery.node.config import NodeProperties
from logkeel.recovery.node.directories import is_intact
from logkeel.recovery.node.prestart import Prestart
from logkeel.restore.entries import Entry, entry, sentence

_REPEAT_SECONDS = 60.0

log = structlog.get_logger()


HELP = Help(
    groups={
        "This node": "--server-properties",
        "Kafka's settings, if that file is made later": "--node-id --process-roles --log-dirs "
        "--metadata-log-dir --quorum-voters --bootstrap-controllers",
        "While it waits": "--timeout --listen --bootstrap-servers",
        "Recovery": "--replace --auto",
    },
    examples=r"""
        logkeel prestart --store s3://my-bucket/prod \
          --server-properties /etc/kafka/server.properties
    """,
)


async def command(
    invocation: Invocation,
    server_properties: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="This node's Kafka configuration. Variables such as KAFKA_NODE_ID or KAFKA_CFG_NODE_ID "
            "override it, and options override both.",
        ),
    ] = None,
    node_id: Annotated[str | None, typer.Option(metavar="N", help="Kafka's node.id.")] = None,
    process_roles: Annotated[str | None, typer.Option(metavar="ROLES", help="Kafka's process.roles.")] = None,
    log_dirs: Annotated[str | None, typer.Option(metavar="DIRS", help="Kafka's log.dirs.")] = None,
    metadata_log_dir: Annotated[
        str | None, typer.Option(metavar="DIR", help="Kafka's metadata.log.dir.")
    ] = None,
    quorum_voters: Annotated[
        str | None, typer.Option(metavar="ID@HOST:PORT", help="Kafka's controller.quorum.voters.")
    ] = None,
    bootstrap_controllers: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Kafka's controller.quorum.bootstrap.servers.")
    ] = None,
    bootstrap_servers: BootstrapServers = None,
    replace: Annotated[
        bool,
        typer.Option(
            "--replace",
            envvar=REPLACE_VARIABLE,
            help="When `logkeel recover` asks for it: report what this node's disk holds although it is "
            "intact, and wait for a plan. Use it for one start only, or every start will wait.",
        ),
    ] = False,
    auto: Annotated[
        bool,
        typer.Option(
            "--auto",
            envvar="LOGKEEL_PRESTART_AUTO",
            help="Recover without an operator, if every voter's disk is empty and the plan needs no "
            "decision. Give it on every voter, with --bootstrap-servers.",
        ),
    ] = False,
    timeout: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="Stop waiting after this long, such as 10m, and exit with status 1. Default: no limit.",
        ),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Where to serve /metrics. Default: the port after the daemon's, normally 127.0.0.1:9465.",
        ),
    ] = None,
) -> int:
    """Run this before every start of Kafka, so that a lost disk is not formatted as a new cluster.

    It exits with status 0 when Kafka may start, at once if the disk is intact. Otherwise it waits until the
    node can safely join a live quorum, or until `logkeel recover` has a plan for it.
    """
    properties = NodeProperties(
        server_properties,
        {
            "node.id": node_id,
            "process.roles": process_roles,
            "log.dirs": log_dirs,
            "metadata.log.dir": metadata_log_dir,
            "controller.quorum.voters": quorum_voters,
            "controller.quorum.bootstrap.servers": bootstrap_controllers,
        },
    )
    if not replace and is_intact(properties):
        return _started(entry(Start.INTACT))
    seconds = None if timeout is None else seconds_of(timeout, "--timeout")
    node = properties.config()
    reasons = _Reasons(node.id)
    prestart = Prestart(properties, reasons.note, replace=replace, auto=auto)
    configure_logging(LoggingSettings(), quiet=False)

    async def run() -> Entry:
        with ExitStack() as stack:
            # What a killed run has left is finished without the store, or the configuration.
            if ready := await prestart.lock(stack):
                return ready
            given = {"kafka.bootstrap_servers": bootstrap_servers, "http.listen": listen}
            # A sidecar's configuration often names only its own controller.
            brokers, configured = bootstrap_lists(invocation.settings(given).kafka)
            given["kafka.bootstrap_controllers"] = ",".join(dict.fromkeys((*node.controllers, *configured)))
            addresses = ["--bootstrap-controllers", ",".join(node.controllers)]
            addresses += ["--bootstrap-servers", ",".join(brokers) or "BROKERS"]
            reasons.command = invocation.command_line("recover", *addresses)
            settings = invocation.settings(given, quiet=False)
            access = kafka_access(settings.kafka)
            reasons.serve_at(settings, next_port=listen is None)
            async with invocation.backup(settings) as backup:
                return await prestart.wait(backup, access, allow_delete=settings.store.allow_delete)

    if ready := await first_of(run(), _stopped(seconds)):
        return _started(ready)
    raise Refused(f"Kafka must not start yet. {reasons.last}".strip())


def _started(reason: Entry) -> int:
    say(f"Kafka may start: {sentence(reason, PRESTART_WORDING)}.")
    return 0


async def _stopped(seconds: float | None) -> None:
    """As a container's first process it has no default for SIGTERM."""
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    await first_of(stop.wait(), asyncio.sleep(math.inf if seconds is None else seconds))


class _Reasons:
    """Why the node waits: in the log, and as a metric of its own, since no sidecar runs before Kafka does."""

    def __init__(self, node: int) -> None:
        self._node = str(node)
        self.command = "logkeel recover"
        self._registry = CollectorRegistry()
        self._gauge = Gauge(
            "logkeel_prestart_waiting",
            "1 while a node's pre-start step keeps Kafka from starting.",
            ["node", "reason"],
            registry=self._registry,
        )
        self._address: tuple[str | None, int] | None = None
        self._logged = "", -math.inf
        self.last = ""

    def serve_at(self, settings: Settings, *, next_port: bool) -> None:
        """Under systemd the daemon runs meanwhile, and has its own port."""
        if address := settings.http.address():
            self._address = address[0], address[1] and address[1] + next_port

    def note(self, reason: Entry) -> None:
        self.last = sentence(Entry(reason.code, {**reason.facts, "command": self.command}), PRESTART_WORDING)
        if reason.code != self._logged[0]:
            self._gauge.clear()
            self._gauge.labels(self._node, reason.code).set(1)
        if reason.code != self._logged[0] or monotonic() > self._logged[1] + _REPEAT_SECONDS:
            self._logged = reason.code, monotonic()
            more = {"asking": reason.facts["asking"]} if "asking" in reason.facts else {}
            log.warning("Kafka waits", node=self._node, reason=str(reason.code), detail=self.last, **more)
        if address := self._address:
            self._address = None
            try:
                start_http_server(address[1], address[0] or "0.0.0.0", self._registry)
            except (OSError, OverflowError) as error:
                log.warning("no metrics are served", port=address[1], error=printable(str(error)))
