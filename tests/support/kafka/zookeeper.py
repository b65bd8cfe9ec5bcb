"""Real Kafka 3 brokers in ZooKeeper mode, with the ZooKeeper that their release depends on."""

import socket

from tests.support.kafka.cluster import Cluster
from tests.support.machine import free_port

_KRAFT_ONLY = ("process.roles", "controller.listener.names", "controller.quorum.voters")


class ZooKeeperCluster(Cluster):
    def __init__(self, dist, root, *, brokers, properties=None, **shape):
        self._port = free_port()
        self._zookeeper = None
        own = dict.fromkeys(_KRAFT_ONLY) | {
            "zookeeper.connect": f"127.0.0.1:{self._port}",
            "zookeeper.session.timeout.ms": 120_000,
        }
        super().__init__(dist, root, brokers=brokers, properties=own | (properties or {}), **shape)
        for node in self.nodes:
            node.needs_format = False

    def start(self, wait=True):
        if self._zookeeper is None:
            settings = {
                "dataDir": self.root / "zookeeper",
                "clientPortAddress": "127.0.0.1",
                "clientPort": self._port,
                "maxSessionTimeout": 120_000,
                "admin.enableServer": "false",
                "forceSync": "no",
            }
            config = self.root / "zookeeper.properties"
            config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
            main = "org.apache.zookeeper.server.ZooKeeperServerMain"
            self._zookeeper = self.dist.spawn(main, config, log=self.root / "zookeeper.log")
            self.wait_for(self._zookeeper_listens, "ZooKeeper")
        return super().start(wait)

    def wait_ready(self, quorum=True):
        self.wait_for(self._brokers_know_each_other, "the brokers to list each other")

    def close(self):
        super().close()
        if self._zookeeper:
            self._zookeeper.close()

    def _zookeeper_listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0
