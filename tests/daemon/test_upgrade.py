"""From the first release, which is taken from the project's history, with both versions at work."""

import base64
import io
import os
import subprocess
import tarfile

import pytest

from tests.support.cli import logkeel
from tests.support.kafka.controller_logs import sidecar_config
from tests.support.kafka.topic_capture import consume, produce
from tests.support.machine import ROOT

pytestmark = pytest.mark.long

FIRST_RELEASE = "893383bfe27baa53fa79e5fd550c238075caf1ff"


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The environment in which `logkeel` is that release."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(
        ["git", "archive", FIRST_RELEASE, "src"], cwd=ROOT, capture_output=True, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    env = {"PYTHONPATH": str(folder / "src")}
    assert "0.1.0" in logkeel("--version", env=env).out
    return env


@pytest.mark.parametrize("encrypted", [False, True], ids=["plain", "encrypted"])
def test_a_backup_goes_on_beside_the_old_daemon_which_refuses_what_it_cannot_read(
    old, cluster_factory, daemon_factory, tmp_path, encrypted
):
    cluster, store, key = cluster_factory(combined=1), tmp_path / "store", tmp_path / "key"
    servers, options = cluster.bootstrap_servers, ["--store", store]
    config = sidecar_config(cluster, cluster.node(1), {"url": store})
    config["kafka"]["bootstrap_servers"] = servers
    config |= {
        "topics": {"include": ["orders", "quiet"]},
        "archive": {"consolidate_interval": "1s", "grace": 0},
    }
    if encrypted:
        key.write_bytes(base64.b64encode(os.urandom(32)))
        config["encryption"], options = {"key_files": [key]}, [*options, "--key-file", key]
    written = []

    def write(count, *daemons):
        for number in range(count):
            written.extend(produce(servers, "orders", [b"%d" % len(written)], number % 2))
            for daemon in daemons:
                daemon.wait_for(
                    lambda daemon=daemon: (
                        daemon.metric("durable_offset", log="topics/orders") == len(written)
                    ),
                    "the record to be durable",
                )

    cluster.create_topic("orders", 2)
    cluster.create_topic("quiet")
    produce(servers, "quiet", [b"only"])
    before = daemon_factory(config, env=old)
    write(10, before)
    before.wait_synced("topics/quiet")

    after = daemon_factory(config)
    write(20, before, after)
    assert before.terminate() == 0
    write(3, after)
    cluster.change_metadata()
    after.wait_synced()
    assert after.terminate() == 0

    assert not [event for event in after.events() if event["level"] == "error"]
    assert list(store.rglob("*.journal"))
    assert {path.parent.name for path in store.rglob("timeline.json")} == {"000001"}
    logkeel("verify", *options)
    logkeel("restore", "topic", "orders", "--as", "copy", "--yes", "--bootstrap-servers", servers, *options)
    assert consume(servers, "copy", 2) == sorted(written)

    exported = ["--format", "jsonl", "--to", "-"]
    for command in (
        ["status"],
        ["verify"],
        ["export", "orders", *exported],
        ["restore", "topic", "orders", "--as", "old", "--yes", "--bootstrap-servers", servers],
        ["prune", "orders", "--keep", "1s", "--yes"],
    ):
        refusal = logkeel(*command, *options, env=old, status=1)
        assert "format version 2" in refusal.err and "use a newer logkeel" in refusal.err, command
    assert "format version 2" in logkeel("run", "--once", "--config", before.config, env=old, status=1).err
    logkeel("verify", "kraft", *options, env=old)
    assert "only" in logkeel("export", "quiet", *exported, *options, env=old).out
