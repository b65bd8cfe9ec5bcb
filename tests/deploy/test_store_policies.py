"""The IAM policies of deploy/iam, as MinIO enforces them."""

import contextlib
import subprocess

import pytest

from logkeel.config.loading import load_settings
from logkeel.errors import StoreDenied
from logkeel.stores.opening import open_store
from tests.support.cli import COMMAND, logkeel, write_config
from tests.support.deploy.tools import shipped_policy
from tests.support.process import TetheredProcess


def config_for(use, minio, store, folder, **sections):
    keys = minio.temporary_keys(shipped_policy(use, store))
    return write_config(folder / f"{use}.yaml", {"store": store | keys, **sections})


def test_they_are_enough_to_recover_a_lost_cluster(cluster_factory, minio, tmp_path):
    cluster, store = cluster_factory(combined=1), minio.store_config()
    (node,) = cluster.nodes
    topic = cluster.create_topic()
    logkeel("keygen", "--to", tmp_path / "key")
    sections = {
        "kafka": {key: getattr(cluster, key) for key in ("bootstrap_servers", "bootstrap_controllers")},
        "encryption": {"key_files": [tmp_path / "key"]},
        "http": {"listen": "off"},
    }
    daemon = write_config(tmp_path / "daemon.yaml", {"store": store, "kraft": {"remote": True}, **sections})
    logkeel("run", "--once", "--config", daemon)
    node.wipe()

    def start(use, *arguments):
        command = [*COMMAND, use, "--config", config_for(use, minio, store, tmp_path, **sections), *arguments]
        with (tmp_path / f"{use}.log").open("wb") as log:
            return TetheredProcess(command, stdout=log, stderr=subprocess.STDOUT)

    def logs():
        return "\n".join(path.read_text() for path in tmp_path.glob("*.log"))

    prestart = start("prestart", "--server-properties", node.write_config())
    cluster.wait_for(lambda: "logkeel recover" in logs() or prestart.poll() is not None, "the node to wait")
    recover = start("recover", "--yes")
    try:
        cluster.wait_for(lambda: {prestart.poll(), recover.poll()} != {None}, "the node to be written")
        assert prestart.poll() == 0, logs()
        cluster.start()
        assert recover.wait(300) == 0, logs()
    finally:
        prestart.close()
        recover.close()
    assert topic in cluster.admin().list_topics(timeout=60).topics


@pytest.mark.parametrize(("use", "others"), [("prestart", "recovery-plans"), ("recover", "node-reports")])
async def test_neither_can_change_the_backup_or_speak_for_the_other(use, others, minio, tmp_path):
    config = config_for(use, minio, minio.store_config(), tmp_path)
    store = await open_store(load_settings(config).store.options())
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(store.close)
        for folder in ("kraft", "topics/orders", others):
            with pytest.raises(StoreDenied):
                await store.put(f"{folder}/object", b"x")
            with pytest.raises(StoreDenied):
                await store.delete([f"{folder}/object"])
