"""A real worker of Kafka Connect, with the FileStream connectors."""

import contextlib
import json
import urllib.request

from tests.support.machine import free_port, wait_until
from tests.support.scenarios.topic_restore import new_name

CONVERTER = "org.apache.kafka.connect.storage.StringConverter"


class Worker:
    def __init__(self, scene, folder, **more):
        self._port, self._folder = free_port(), folder
        self.topics = {kind: new_name() for kind in ("config", "offset", "status")}
        self._dist = scene.kafka.dist.with_file_connectors()
        settings = {
            "bootstrap.servers": scene.servers,
            "listeners": f"http://127.0.0.1:{self._port}",
            "key.converter": CONVERTER,
            "value.converter": CONVERTER,
            "plugin.discovery": "service_load",
            "offset.flush.interval.ms": 200,
            "offset.storage.partitions": 5,
            "status.storage.partitions": 2,
        }
        for kind, topic in self.topics.items():
            settings |= {f"{kind}.storage.topic": topic, f"{kind}.storage.replication.factor": 1}
        self._settings = settings | more

    @contextlib.contextmanager
    def running(self):
        """In a group of its own, so that it need not wait for its killed predecessor's session to end."""
        path, self._log = self._folder / "worker.properties", self._folder / "worker.log"
        path.write_text("".join(f"{k}={v}\n" for k, v in (self._settings | {"group.id": new_name()}).items()))
        self._process = self._dist.spawn(
            "org.apache.kafka.connect.cli.ConnectDistributed", path, log=self._log
        )
        try:
            self.wait_for(lambda: self.ask("/connectors") is not None, "the worker to start")
            yield
        finally:
            self._process.close()

    def ask(self, path, body=None):
        url, headers = f"http://127.0.0.1:{self._port}{path}", {"Content-Type": "application/json"}
        data, method = (json.dumps(body).encode(), "PUT") if body else (None, "GET")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError):
            return json.load(
                opener.open(urllib.request.Request(url, data, headers, method=method), timeout=60)
            )
        return None

    def wait_for(self, condition, what):
        def met():
            assert self._process.poll() is None, self._log.read_text()[-4000:]
            return condition()

        return wait_until(met, what, timeout=240, interval=0.3)

    def send_file(self, name, path, topic, **more):
        """Returns the connector's config."""
        config = {
            "name": name,
            "connector.class": "FileStreamSource",
            "file": str(path),
            "topic": topic,
        } | more
        self.wait_for(lambda: self.ask(f"/connectors/{name}/config", config), "the connector to be made")
        return config

    def positions(self, name):
        found = self.ask(f"/connectors/{name}/offsets") or {"offsets": []}
        return [each["offset"]["position"] for each in found["offsets"]]
