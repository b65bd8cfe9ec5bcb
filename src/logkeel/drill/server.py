"""The drill's Kafka: one combined node, with its files, its command line and what its log says."""

import os
import re
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from logkeel.drill.installation import Installation
from logkeel.drill.isolation import CONTROLLER_LISTENER, LOOPBACK, IsolatedState, Ports
from logkeel.drill.scratch import Scratch
from logkeel.formats.kafka.kraft_files import META_PROPERTIES, PARTITION_FOLDER, NodeIdentity
from logkeel.formats.kafka.properties import format_properties
from logkeel.kafka.access import Endpoints, KafkaAccess, PasswordLogin, Security
from logkeel.metadata.describe.masking import MASK, is_secret
from logkeel.metadata.state.snapshot import fold_snapshot
from logkeel.restore.kraft.plan import Plan
from logkeel.restore.kraft.target import meta_properties

_USER = "logkeel-drill"
_FOREVER_MS = str(2**31 - 1)
_INHERITED = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "TZ")
"""Not JAVA_TOOL_OPTIONS and its like, which can load an agent, and not the store's credentials."""
_LOG4J_1 = {
    "log4j.rootLogger": "WARN, out",
    "log4j.appender.out": "org.apache.log4j.ConsoleAppender",
    "log4j.appender.out.layout": "org.apache.log4j.PatternLayout",
    "log4j.appender.out.layout.ConversionPattern": "%p %m%n",
}
_LOG4J_2 = {
    "rootLogger.level": "WARN",
    "rootLogger.appenderRef.out.ref": "out",
    "appender.out.type": "Console",
    "appender.out.name": "out",
    "appender.out.layout.type": "PatternLayout",
    "appender.out.layout.pattern": "%p %m%n",
}
_TROUBLE = re.compile(r"\b(?:ERROR|FATAL)\b|^Error\b|^Caused by: |^[\w.$]+(?:Exception|Error)\b|OutOfMemory")
_FAULT = re.compile(r"Encountered [\w ]*fault")
_LOG_BYTES = 4 * 2**20
_LINES_SHOWN, _LINE_LENGTH = 4, 400


@dataclass(frozen=True, slots=True, kw_only=True)
class Server:
    isolated: IsolatedState
    process: subprocess.Popen[bytes]
    access: KafkaAccess
    metadata_folder: Path
    output: Path

    def faults(self) -> list[str]:
        """A broker survives a record that it cannot apply, and only says so in its log."""
        lines = self._lines()
        found = [index for index, line in enumerate(lines) if _FAULT.search(line)]
        return self._shown([line for index in found for line in lines[index : index + 2]])  # and its cause

    def last_words(self) -> list[str]:
        lines = self._lines()
        return self._shown([line for line in lines if _TROUBLE.search(line)] or lines[-_LINES_SHOWN:])

    def _lines(self) -> list[str]:
        with self.output.open("rb") as file:
            text = file.read(_LOG_BYTES).decode(errors="replace")
        configs = (config for held in self.isolated.state.configs.values() for config in held.values())
        for value in sorted({c.value for c in configs if c.value and is_secret(c)}, key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", MASK, text)
        return [line.strip() for line in text.splitlines() if line.strip()]

    @staticmethod
    def _shown(lines: list[str]) -> list[str]:
        return [line[:_LINE_LENGTH] for line in dict.fromkeys(lines)][:_LINES_SHOWN]


@contextmanager
def reserved_ports() -> Iterator[Ports]:
    """Linux lets Kafka listen on a port that is merely bound here, so nobody else is given it meanwhile."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(3)]
        for each in sockets:
            each.bind((LOOPBACK, 0))
        broker, controller, nowhere = (each.getsockname()[1] for each in sockets)
        for each in sockets[:2]:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if sys.platform != "linux":
                each.close()
        yield Ports(broker=broker, controller=controller, nowhere=nowhere)


@contextmanager
def launched(
    scratch: Scratch, installation: Installation, plan: Plan, isolated: IsolatedState, timeout: float
) -> Iterator[Server]:
    home, password = scratch.path / "kafka", secrets.token_hex(16)
    data = home / "data"
    (data / PARTITION_FOLDER).mkdir(parents=True)
    node = NodeIdentity(
        cluster_id=plan.source.cluster_id, node_id=isolated.node_id, directory_id=isolated.directory_id
    )
    snapshot = fold_snapshot(isolated.state, epoch=plan.far.epoch, timestamp=plan.source.cut_timestamp)
    files = {
        data / PARTITION_FOLDER / plan.snapshot_name: snapshot,
        data / META_PROPERTIES: meta_properties(node),
        home / "server.properties": format_properties(server_properties(isolated, password)),
        home / "log4j.properties": format_properties(_LOG4J_1),
        home / "log4j2.properties": format_properties(_LOG4J_2),
        home / "hosts": f"{LOOPBACK} localhost {socket.gethostname()}\n".encode(),
    }
    for path, content in files.items():
        path.write_bytes(content)
    security = Security(login=PasswordLogin(mechanism="PLAIN", username=_USER, password=password))
    access = KafkaAccess(
        brokers=Endpoints(addresses=(isolated.ports.broker_address,), security=lambda: security),
        request_timeout=timeout,
    )
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with scratch.process(command_line(installation), output=home / "server.log", env=env) as process:
        yield Server(
            isolated=isolated,
            process=process,
            access=access,
            metadata_folder=data / PARTITION_FOLDER,
            output=home / "server.log",
        )


def command_line(installation: Installation) -> list[str]:
    """Paths are relative to the server's folder, so that its name can hold any character."""
    return [
        installation.java,
        f"-Xmx{installation.heap}",
        "-XX:+UseSerialGC",
        "-XX:+ExitOnOutOfMemoryError",
        # Each of these would leave a file outside the scratch directory, the last with every secret in it.
        "-XX:-UsePerfData",
        "-XX:+DisableAttachMechanism",
        "-XX:-CreateCoredumpOnCrash",
        "-Djava.io.tmpdir=.",
        "-Djdk.net.hosts.file=hosts",  # in place of DNS
        "-Djava.net.preferIPv4Stack=true",
        "-Djava.awt.headless=true",
        "-Dlog4j.configuration=file:log4j.properties",
        "-Dlog4j2.configurationFile=log4j2.properties",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        *("-cp", os.pathsep.join(installation.class_path), "kafka.Kafka", "server.properties"),
    ]


def server_properties(isolated: IsolatedState, password: str) -> Mapping[str, str]:
    broker, controller = isolated.ports.broker_address, isolated.ports.controller_address
    login = (
        "org.apache.kafka.common.security.plain.PlainLoginModule required "
        f'username="{_USER}" password="{password}" user_{_USER}="{password}";'
    )
    quorum = (
        {"controller.quorum.bootstrap.servers": str(controller)}
        if isolated.state.voters
        else {"controller.quorum.voters": f"{isolated.node_id}@{controller}"}
    )
    return {
        "process.roles": "broker,controller",
        "node.id": str(isolated.node_id),
        "log.dirs": "data",
        **quorum,
        "listeners": f"BROKER://{broker},{CONTROLLER_LISTENER}://{controller}",
        "inter.broker.listener.name": "BROKER",
        "controller.listener.names": CONTROLLER_LISTENER,
        # Other users of this host can reach loopback too.
        "listener.security.protocol.map": f"BROKER:SASL_PLAINTEXT,{CONTROLLER_LISTENER}:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.mechanism.controller.protocol": "PLAIN",
        "listener.name.broker.plain.sasl.jaas.config": login,
        f"listener.name.{CONTROLLER_LISTENER.lower()}.plain.sasl.jaas.config": login,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": f"User:{_USER}",
        # A broker needs some key to load delegation tokens, and must not expire them under the comparison.
        "delegation.token.secret.key": secrets.token_hex(16),
        "delegation.token.expiry.check.interval.ms": _FOREVER_MS,
        # Kafka writes a snapshot of its own after its first record, and then falls silent.
        "metadata.log.max.record.bytes.between.snapshots": "1",
        "metadata.max.idle.interval.ms": "0",
        "initial.broker.registration.timeout.ms": _FOREVER_MS,
        "broker.session.timeout.ms": _FOREVER_MS,
        "broker.heartbeat.interval.ms": "500",
        "auto.create.topics.enable": "false",
        "log.cleaner.dedupe.buffer.size": str(2 * 2**20),
    }
