"""A Kafka node and a bucket on this machine, for logkeel in the guest. Java would be too slow in there."""

import contextlib
import subprocess

from tests.support.cli import COMMAND, logkeel, write_config
from tests.support.deploy.tools import shipped_policy
from tests.support.process import TetheredProcess


class Scene(contextlib.ExitStack):
    def __init__(self, guest, cluster, minio, folder):
        super().__init__()
        self.guest, self.cluster, self.node = guest, cluster, cluster.nodes[0]
        self._minio, self._folder = minio, folder
        self.store = minio.store_config()
        self.kafka = {key: getattr(cluster, key) for key in ("bootstrap_servers", "bootstrap_controllers")}
        self.key = logkeel("keygen").out
        (folder / "key").write_text(self.key)
        encryption = {"key_files": [folder / "key"]}
        config = {"store": self.store, "kafka": self.kafka, "encryption": encryption, "topics": False}
        self._config = write_config(folder / "config.yaml", config)

    def store_without_keys(self):
        return {key: self.store[key] for key in ("url", "endpoint")}

    def keys_for(self, use):
        return self._minio.temporary_keys(shipped_policy(use, self.store))

    def server_properties(self, log_dir):
        """The node's, as they would be if it ran in the guest."""
        return self.node.write_config().read_text().replace(str(self.node.log_dirs[0]), log_dir)

    def back_up(self):
        logkeel("run", "--once", "--config", self._config, env={"LOGKEEL_KRAFT__REMOTE": "true"})

    def wait_until_stored(self, topic, timeline=1):
        def stored():
            return (
                topic in logkeel("history", "--config", self._config, "--timeline", timeline, status=None).out
            )

        self.guest.wait_for(stored, f"the backup to hold the topic {topic}")

    def start_recovery(self):
        with (self._folder / "recover.log").open("wb") as log:
            command = [*COMMAND, "recover", "--config", self._config, "--yes"]
            self._recover = TetheredProcess(command, stdout=log, stderr=subprocess.STDOUT)
        self.callback(self._recover.close)

    def wait_while_recovering(self, condition, what):
        def met():
            assert self._recover.poll() is None, (self._folder / "recover.log").read_text()
            return condition()

        self.guest.wait_for(met, what)

    def finish_recovery(self, log_dir):
        """Boot real Kafka on what was written in the guest, and return the topics that it serves."""
        self.guest.download(log_dir, self._folder / "recovered")
        self.node.use_log_dirs(self._folder / "recovered")
        self.cluster.start()
        assert self._recover.wait(600) == 0, (self._folder / "recover.log").read_text()
        return self.cluster.admin().list_topics(timeout=60).topics
