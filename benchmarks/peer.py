"""The fastest other backup program for topics that we know: osodevops/kafka-backup, as of 0.17.4."""

import os

import yaml

from benchmarks.rig import measure

_TUNED = {"compression_level": 1, "fetch_max_bytes": 8 * 2**20, "include_offset_headers": False}


class Peer:
    """One backup of one topic, in a bucket of its own on the server of `store`."""

    def __init__(self, rig, store, servers, topic):
        self._program, self._folder, self._topic = rig.peer, rig.new_folder(), topic
        self._cluster = {"bootstrap_servers": servers.split(","), "topics": {"include": [topic]}}
        self._storage = {
            "backend": "s3",
            "bucket": rig.minio.new_bucket(),
            "region": "us-east-1",
            "endpoint": store["endpoint"],
            "access_key": store["access_key_id"],
            "secret_key": store["secret_access_key"],
            "path_style": True,
            "allow_http": True,
        }

    def back_up(self):
        return self._run("backup", source=self._cluster, backup={"compression": "zstd", **_TUNED})

    def restore(self, name):
        options = {"create_topics": True, "topic_mapping": {self._topic: name}}
        return self._run("restore", target=self._cluster, restore=options)

    def _run(self, mode, **sections):
        common = {"mode": mode, "backup_id": "benchmark", "storage": self._storage}
        common["metrics"] = {"enabled": False}  # or it listens on all addresses
        config = self._folder / f"{mode}.yaml"
        config.write_text(yaml.safe_dump(common | sections))
        env = {"PATH": os.environ["PATH"], "TMPDIR": str(self._folder)}
        return measure([self._program, mode, "--config", config], env)
