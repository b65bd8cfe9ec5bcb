"""Whole backups of a secured Kafka, by users with exactly the documented ACLs, into MinIO over HTTPS."""

import json
import re

import pytest
from confluent_kafka import Producer

from tests.support.certificates import Authority
from tests.support.cli import logkeel, write_config
from tests.support.machine import ROOT
from tests.support.secured_kafka import NOBODY
from tests.support.store_servers import Minio

LOGINS = pytest.mark.parametrize("login", ["settings", "mutual_tls_settings"], ids=["SCRAM", "mutual TLS"])


@pytest.fixture(scope="module")
def https_minio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("https-minio")
    with Minio(folder / "server", authority=Authority(folder / "certificates")) as server:
        yield server


@pytest.fixture
def store(https_minio):
    """With the documented policy, and no more."""
    section = https_minio.store_config()
    [policy] = re.findall(r"```json\n(.*?)```", (ROOT / "docs" / "stores.md").read_text(), re.S)
    return section | https_minio.temporary_keys(
        json.loads(policy.replace("my-bucket", section["url"].split("/")[2]))
    )


def exported_log(daemon, log, folder):
    """Stops the daemon, which must have met no lasting fault."""
    daemon.wait_synced(log)
    assert daemon.terminate() == 0
    assert [event for event in daemon.events() if event["level"] == "error"] == []
    assert "pass=word" not in daemon.log_file.read_text()
    logkeel("export", log, "--format", "segments", "--to", folder, "--config", daemon.config)
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*.log")))


@LOGINS
@pytest.mark.parametrize("user", ["file-capture", "remote-capture"])
def test_the_metadata_log_is_backed_up(secured_kafka, store, daemon_factory, tmp_path, login, user):
    node, cluster = secured_kafka.node, secured_kafka.cluster
    # Between them, these learn the cluster's id in both ways that need no further ACL.
    brokers = login == "settings"
    kraft = {"metadata_log_dir": node.metadata_log_dir}
    if user == "remote-capture":
        kraft = {"remote": True} | ({} if brokers else {"cluster_id": cluster.cluster_id})
    kafka = getattr(secured_kafka, login)(user, brokers=brokers)
    daemon = daemon_factory({"store": store, "kafka": kafka, "kraft": kraft})
    daemon.wait_synced()
    change = cluster.change_metadata()
    exported = exported_log(daemon, "kraft", tmp_path / "export")
    assert change.encode() in exported
    assert exported in node.metadata_log_bytes()


@LOGINS
def test_a_topic_is_backed_up(secured_kafka, store, daemon_factory, tmp_path, login):
    cluster = secured_kafka.cluster
    topic = cluster.create_topic()
    kafka = getattr(secured_kafka, login)("topic-capture", controllers=False)
    topics = {"include": [topic]} | ({"group": f"{topic}-backups"} if login == "settings" else {})
    daemon = daemon_factory({"store": store, "kafka": kafka, "topics": topics})
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers})
    for index in range(20):
        producer.produce(topic, f"value-{index}".encode())
    assert producer.flush(120) == 0
    exported = exported_log(daemon, f"topics/{topic}", tmp_path / "export")
    assert b"value-19" in exported
    assert exported == next((secured_kafka.node.log_dirs[0] / f"{topic}-0").glob("*.log")).read_bytes()


@pytest.mark.parametrize(
    ("job", "user", "fix"),
    [
        ("files", NOBODY, "User:nobody --operation Describe --cluster"),
        (
            "remote",
            "file-capture",
            "User:file-capture --operation Describe --operation ClusterAction --cluster",
        ),
        ("topics", NOBODY, "User:nobody --operation .* --topic orders"),
    ],
)
def test_a_denied_acl_gets_one_message_that_says_what_to_fix(secured_kafka, tmp_path, job, user, fix):
    section = {
        "files": {"kraft": {"metadata_log_dir": secured_kafka.node.metadata_log_dir}},
        "remote": {"kraft": {"remote": True}},
        "topics": {"topics": {"include": ["orders"]}},
    }[job]
    config = {"store": {"url": tmp_path / "store"}, "kafka": secured_kafka.settings(user)} | section
    result = logkeel("run", "--once", "--config", write_config(tmp_path / "config.yaml", config), status=1)
    (message,) = result.err.splitlines()
    assert re.search(f"kafka-acls.sh .* --add --allow-principal {fix}$", message)


def test_a_denied_daemon_says_so_once_and_keeps_running(secured_kafka, daemon_factory, tmp_path):
    config = {"store": {"url": tmp_path / "store"}, "kafka": secured_kafka.settings(NOBODY)}
    daemon = daemon_factory(config | {"kraft": {"remote": True}})
    daemon.wait_for(lambda: (daemon.metric("errors_total", cause="source_denied") or 0) >= 3, "three denials")
    (error,) = (event for event in daemon.events() if event["level"] == "error")
    assert error["event"].endswith("User:nobody --operation Describe --operation ClusterAction --cluster")
    assert daemon.metric("last_synced_timestamp_seconds", log="kraft") == 0
