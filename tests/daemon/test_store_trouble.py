"""A store that fails for a while, in the ways that real ones do: the daemon recovers without a restart."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import cli
from tests.support.cli import logkeel
from tests.support.kafka.controller_logs import exported_log, sidecar_config
from tests.support.kafka.topic_capture import capture_config
from tests.support.machine import unavailable
from tests.support.stores.servers import ALLOW_EVERYTHING, bucket_of


@pytest.fixture
def start(shared_kafka, daemon_factory):
    def started(store, **sections):
        daemon = daemon_factory(sidecar_config(shared_kafka, shared_kafka.node(1), store, **sections))
        daemon.wait_synced()
        return daemon

    return started


def outlives(daemon, kafka, cure, *store_options):
    """Make a change that cannot be stored, cure the fault, and return what the daemon said of it."""
    name, change_end = kafka.change_metadata(), kafka.quorum().high_watermark
    said, *_ = daemon.wait_for(
        lambda: [event["event"] for event in daemon.events() if event.get("activity") == "write"],
        "a write to fail",
    )
    assert daemon.metric("errors_total", cause="store") > 0
    assert daemon.metric("durability_lag_seconds") > 0
    assert daemon.metric("durable_offset") < change_end
    assert daemon.get("/healthz") == "ok\n"
    cure()
    daemon.wait_synced()
    exported = exported_log("--config", daemon.config, *store_options)
    assert name.encode() in exported
    assert exported == kafka.node(1).metadata_log_bytes()[: len(exported)]
    logkeel("verify", "--config", daemon.config, *store_options)
    assert "recovered" in [event["event"] for event in daemon.events()]
    return said


def test_a_full_disk(start, shared_kafka, tmp_path, monkeypatch):
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"', str(disk)]
    if subprocess.run([*mounted, "true"], check=False).returncode:
        unavailable("a small file system", "allow unprivileged user namespaces")
    with monkeypatch.context() as patch:
        patch.setattr(cli, "COMMAND", [*mounted, *cli.COMMAND])
        daemon = start({"url": disk / "store"})
    inside = Path(f"/proc/{daemon.process.pid}/root") / disk.relative_to("/")
    ballast = os.open(inside / "ballast", os.O_WRONLY | os.O_CREAT)
    with pytest.raises(OSError, match="No space"):
        while True:
            os.write(ballast, bytes(4096))
    os.close(ballast)
    said = outlives(daemon, shared_kafka, (inside / "ballast").unlink, "--store", inside / "store")
    assert "No space left" in said or "full" in said


def test_credentials_that_expire_and_are_renewed(start, shared_kafka, minio, fault_proxy, tmp_path):
    def renew():
        keys = minio.temporary_keys(ALLOW_EVERYTHING)
        for name, value in keys.items():
            (tmp_path / name).write_text(value)
        return keys

    old, proxy = renew(), fault_proxy(minio.endpoint)
    files = {f"{name}_file": tmp_path / name for name in old}
    daemon = start({"url": minio.store_config()["url"], "endpoint": proxy.endpoint, **files})
    proxy.fail(400, "ExpiredToken", when=lambda sent: old["access_key_id"] in sent.headers["authorization"])
    assert "expired" in outlives(daemon, shared_kafka, renew).lower()
    assert old["secret_access_key"] not in daemon.log_file.read_text()


def test_throttling(start, shared_kafka, bucket_server, fault_proxy):
    proxy = fault_proxy(bucket_server.endpoint)
    daemon = start(bucket_server.store_config() | {"endpoint": proxy.endpoint})
    proxy.throttle()
    assert "SlowDown" in outlives(daemon, shared_kafka, proxy.heal)


def test_refused_deletes_stop_no_upload_and_are_made_up_for(start, shared_kafka, minio, fault_proxy):
    proxy = fault_proxy(minio.endpoint)
    proxy.refuse_deletes()
    maintenance = {"consolidate_interval": "100ms", "grace": 0}
    daemon = start(minio.store_config() | {"endpoint": proxy.endpoint}, archive=maintenance)

    def parts():
        (log,) = logkeel("status", "--json", "--config", daemon.config).json["logs"]
        return log["timelines"][0]["parts"]

    daemon.wait_for(lambda: daemon.metric("store_errors_total", operation="delete"), "a refused delete")
    name = shared_kafka.change_metadata()
    daemon.wait_synced()
    assert parts() > 0
    assert any("allow s3:DeleteObject" in event["event"] for event in daemon.events())
    proxy.heal()
    daemon.wait_for(lambda: parts() == 0, "the merged parts to go")
    assert name.encode() in exported_log("--config", daemon.config)


def test_a_daemon_that_starts_before_its_bucket_exists_waits_for_it(shared_kafka, minio, daemon_factory):
    store = minio.store_config()
    bucket = bucket_of(store)
    minio.s3.delete_bucket(Bucket=bucket)
    daemon = daemon_factory(sidecar_config(shared_kafka, shared_kafka.node(1), store))
    daemon.wait_for(lambda: (daemon.metric("errors_total", cause="store") or 0) > 2, "several attempts")
    assert daemon.metric("last_synced_timestamp_seconds") == 0
    assert sum(bucket in event["event"] for event in daemon.events()) == 1
    minio.s3.create_bucket(Bucket=bucket)
    daemon.wait_synced()


def test_a_store_that_refuses_everything_makes_a_quiet_topic_stale(
    shared_kafka, minio, fault_proxy, daemon_factory
):
    topic, proxy = shared_kafka.create_topic(), fault_proxy(minio.endpoint)
    config = capture_config(shared_kafka.bootstrap_servers, "", [topic], state_topics=False)
    store = minio.store_config() | {"endpoint": proxy.endpoint}
    daemon = daemon_factory(config | {"store": store, "archive": {"consolidate_interval": "500ms"}})
    daemon.wait_synced(f"topics/{topic}")
    proxy.fail(403, "AccessDenied")
    daemon.wait_for(lambda: time.time() - daemon.metric("last_synced_timestamp_seconds") > 4, "staleness")
    assert daemon.metric("errors_total", cause="store") > 0
    proxy.heal()
    daemon.wait_synced(f"topics/{topic}")
