"""One Kafka server of a test cluster: its configuration, its disks and its process."""

import os
import shutil
import signal
from pathlib import Path

from tests.support.machine import free_port

CONTROLLER = "controller"
BROKER = "broker"

_SMALL_AND_QUICK = {
    "num.network.threads": 1,
    "num.io.threads": 2,
    "background.threads": 2,
    "num.recovery.threads.per.data.dir": 1,
    "group.coordinator.threads": 1,
    "log.cleaner.dedupe.buffer.size": 2 << 20,
    "log.cleaner.backoff.ms": 500,
    "log.initial.task.delay.ms": 500,
    "log.retention.check.interval.ms": 1000,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "auto.create.topics.enable": False,
    # A leader resigns after 1.5 fetch timeouts without its majority. Less than this, and a busy machine
    # holds elections that no test asked for.
    "controller.quorum.fetch.timeout.ms": 3000,
    "controller.quorum.election.backoff.max.ms": 500,
    "broker.heartbeat.interval.ms": 500,
    # A restarted broker cannot register until its last session has run out.
    "broker.session.timeout.ms": 6000,
    "initial.broker.registration.timeout.ms": 300_000,
}


class Node:
    """`properties`, `log_dirs`, `ports`, `heap`, `jvm_flags` and `dist` may change between starts."""

    def __init__(self, cluster, node_id, roles, *, home, log_dirs, properties):
        self.cluster = cluster
        self.id = node_id
        self.roles = tuple(roles)
        self.home = home
        self.dist = cluster.dist
        self.properties = dict(properties)
        self.heap = "512m"
        self.jvm_flags = []
        self.log_dirs = [home / f"data-{index}" for index in range(log_dirs)]
        self.log_file = home / "server.log"
        self.paused = False
        self.needs_format = True
        self._process = None
        self._log_start = 0
        self.ports = {}
        self.new_ports()
        home.mkdir(parents=True)

    def __repr__(self):
        return f"{'+'.join(self.roles)} {self.id}"

    @property
    def is_controller(self):
        return CONTROLLER in self.roles

    @property
    def is_broker(self):
        return BROKER in self.roles

    @property
    def metadata_log_dir(self):
        """The directory that holds `meta.properties` and `__cluster_metadata-0`."""
        return Path(self.settings().get("metadata.log.dir", self.log_dirs[0]))

    @property
    def metadata_partition_dir(self):
        return self.metadata_log_dir / "__cluster_metadata-0"

    def metadata_log_bytes(self):
        """The segments on disk, joined, whether committed or not."""
        return b"".join(path.read_bytes() for path in sorted(self.metadata_partition_dir.glob("*.log")))

    @property
    def directory_id(self):
        lines = (self.metadata_log_dir / "meta.properties").read_text().splitlines()
        return next(line.partition("=")[2] for line in lines if line.startswith("directory.id="))

    def address(self, listener=None):
        """`host:port` of a listener: by default the broker's, or else the controller's."""
        return f"127.0.0.1:{self.ports[listener or ('PLAINTEXT' if self.is_broker else 'CONTROLLER')]}"

    @property
    def controller_address(self):
        return self.address("CONTROLLER")

    def new_ports(self):
        names = [
            *(self.cluster.listeners if self.is_broker else ()),
            *(self.cluster.controller_listeners if self.is_controller else ()),
        ]
        self.ports = {name: free_port() for name in names}

    def settings(self):
        """The server's properties. The node's override the cluster's, and None removes one."""
        cluster = self.cluster
        protocols = cluster.listeners | cluster.controller_listeners
        replicas = min(3, len(cluster.brokers)) or 1
        endpoints = ",".join(f"{name}://{self.address(name)}" for name in self.ports)
        settings = _SMALL_AND_QUICK | {
            "node.id": self.id,
            "process.roles": ",".join(self.roles),
            "log.dirs": ",".join(map(str, self.log_dirs)),
            "listeners": endpoints,
            "advertised.listeners": endpoints,
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in protocols.items()),
            "controller.listener.names": ",".join(cluster.controller_listeners),
            "inter.broker.listener.name": "PLAINTEXT",
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
        }
        if cluster.dynamic:
            settings["controller.quorum.bootstrap.servers"] = cluster.bootstrap_controllers
        else:
            voters = (f"{node.id}@{node.controller_address}" for node in cluster.controllers)
            settings["controller.quorum.voters"] = ",".join(voters)
        settings |= cluster.properties | self.properties
        return {key: value for key, value in settings.items() if value is not None}

    def write_config(self):
        path = self.home / "server.properties"
        path.write_text("".join(f"{key}={_property(value)}\n" for key, value in self.settings().items()))
        return path

    def format(self, *args):
        """Format as a replaced disk: in a dynamic quorum the node comes back as an observer."""
        self.cluster.format([self], *args)

    def wipe(self):
        """Kill the server and lose its disks. It stays unformatted until `format()`."""
        self.kill()
        for path in {*self.log_dirs, self.metadata_log_dir}:
            if path.exists():
                shutil.rmtree(path)

    def use_log_dirs(self, *paths):
        """Run from now on in directories that something else wrote. The cluster will not format them."""
        self.log_dirs = [Path(path).resolve() for path in paths]
        self.needs_format = False

    def start(self):
        """Launch on the disks as they are, without waiting. `Cluster.wait_ready` waits."""
        if self.alive:
            raise AssertionError(f"{self} is running already")
        self.kill()
        self.needs_format = False
        self._log_start = self.log_file.stat().st_size if self.log_file.exists() else 0
        self._process = self.dist.spawn(
            "kafka.Kafka", self.write_config(), log=self.log_file, heap=self.heap, jvm_flags=self.jvm_flags
        )

    def stop(self, timeout=120):
        """SIGTERM, and wait for the exit. A broker needs the quorum to stop promptly."""
        if self.alive:
            self.resume()
            self._process.terminate()
            self._process.wait(timeout)
        self.kill()

    def kill(self):
        if self._process:
            self._process.close()
        self._process = None
        self.paused = False

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)
        # Until one thread has taken the signal, the others go on answering.
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.paused = True

    def resume(self):
        self._process.send_signal(signal.SIGCONT)
        self.paused = False

    @property
    def pid(self):
        return self._process.pid

    @property
    def alive(self):
        return self._process is not None and self._process.poll() is None

    @property
    def crashed(self):
        """Whether the server exited without being told to."""
        return self._process is not None and self._process.poll() is not None

    @property
    def ready(self):
        return self.alive and "Kafka Server started" in self.log_text(this_run=True)

    def log_text(self, this_run=False):
        if not self.log_file.exists():
            return ""
        return self.log_file.read_bytes()[self._log_start if this_run else 0 :].decode(errors="replace")

    def log_tail(self):
        """The first errors since the last start, which a long shutdown would bury, and the last lines."""
        lines = self.log_text(this_run=True).splitlines()
        starts = [index for index, line in enumerate(lines[:-20]) if "] ERROR " in line][:3]
        errors = [line for index in starts for line in lines[index : index + 4]]
        return "\n".join([f"--- {self}: {self.log_file}", *errors, "...", *lines[-20:]])


def _property(value):
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).replace("\\", "\\\\").replace("\n", "\\n")
