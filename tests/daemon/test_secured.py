"""Whole backups of a secured Kafka, by users with exactly the documented ACLs, into MinIO over HTTPS."""

import re
import shutil

import pytest
from confluent_kafka import Producer, admin

from tests.support.builders.metadata_logs import log_of
from tests.support.certificates import Authority
from tests.support.cli import logkeel, write_config
from tests.support.kafka.controller_logs import exported_log
from tests.support.kafka.secured import NOBODY
from tests.support.kafka.wire import kafka_id
from tests.support.stores.servers import Minio, documented_policy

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
    return section | https_minio.temporary_keys(documented_policy(section))


def stop_and_export(daemon, log, folder):
    """Stops the daemon, which must have met no lasting fault."""
    daemon.wait_synced(log)
    assert daemon.terminate() == 0
    assert [event for event in daemon.events() if event["level"] == "error"] == []
    assert "pass=word" not in daemon.log_file.read_text()
    logkeel("export", log, "--format", "segments", "--to", folder, "--config", daemon.config)
    return log_of(folder)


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
    exported = stop_and_export(daemon, "kraft", tmp_path / "export")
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
    exported = stop_and_export(daemon, f"topics/{topic}", tmp_path / "export")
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
    config = {"store": {"url": tmp_path / "store"}, "kafka": secured_kafka.settings(user)}
    config |= {"topics": False} | section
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


def wait_denied(daemon, cause):
    daemon.wait_for(lambda: daemon.metric("errors_total", cause=cause), cause)


def test_a_password_and_store_keys_that_are_rotated_need_no_restart(
    secured_kafka, https_minio, store, daemon_factory, tmp_path
):
    cluster, user = secured_kafka.cluster, f"rotating-{kafka_id()}"
    resource = (admin.ResourceType.BROKER, "kafka-cluster", admin.ResourcePatternType.LITERAL)
    right = (f"User:{user}", "*", admin.AclOperation.DESCRIBE, admin.AclPermissionType.ALLOW)
    (granted,) = (
        cluster.admin().create_acls([admin.AclBinding(*resource, *right)], request_timeout=120).values()
    )
    granted.result()
    secured_kafka.set_passwords({user: "first"})
    keys = {name: store.pop(name) for name in ("access_key_id", "secret_access_key", "session_token")}

    def mount(version, **secrets):
        """As Kubernetes does it: one link moves, so that all files change together."""
        (tmp_path / version).mkdir()
        for name, value in secrets.items():
            (tmp_path / version / name).write_text(value + "\n")
        (tmp_path / "next").symlink_to(version)
        (tmp_path / "next").replace(tmp_path / "secrets")

    mount("1", password="first", **keys)
    login = {"mechanism": "SCRAM-SHA-512", "username": user, "password_file": tmp_path / "secrets/password"}
    # This listener ends every session after seconds, so the daemon has to log in again and again.
    kafka = {"bootstrap_servers": secured_kafka.node.address("BRIEF"), "security_protocol": "SASL_PLAINTEXT"}
    daemon = daemon_factory(
        {
            "store": store | {f"{name}_file": tmp_path / "secrets" / name for name in keys},
            "kafka": kafka | {"sasl": login},
            "kraft": {"metadata_log_dir": secured_kafka.node.metadata_log_dir},
        }
    )
    daemon.wait_synced()

    secured_kafka.set_passwords({user: "second"})
    wait_denied(daemon, "source_denied")
    elsewhere = {"Effect": "Allow", "Action": "s3:ListBucket", "Resource": "arn:aws:s3:::elsewhere"}
    mount(
        "2",
        password="second",
        **https_minio.temporary_keys({"Version": "2012-10-17", "Statement": [elsewhere]}),
    )
    with cluster.churn():
        wait_denied(daemon, "store")
    mount("3", password="second", **keys)
    change = cluster.change_metadata()
    daemon.wait_synced()
    assert daemon.terminate() == 0
    assert keys["secret_access_key"] not in daemon.log_file.read_text()
    assert change.encode() in exported_log("--config", daemon.config)


def test_a_certificate_that_is_renewed_needs_no_restart(secured_kafka, daemon_factory, tmp_path):
    def mount(identity):
        return {
            name: shutil.copy(getattr(identity, name), tmp_path / name) for name in ("cert_file", "key_file")
        }

    kafka = secured_kafka.mutual_tls_settings("remote-capture")
    kafka["tls"] |= mount(secured_kafka.authority.issue("lapsed", expired=True))
    daemon = daemon_factory({"store": {"url": tmp_path / "store"}, "kafka": kafka, "kraft": {"remote": True}})
    daemon.wait_for(lambda: daemon.metric("errors_total"), "a refusal")
    assert daemon.metric("last_synced_timestamp_seconds", log="kraft") == 0
    mount(secured_kafka.identity("remote-capture"))
    daemon.wait_synced()
    assert daemon.terminate() == 0
