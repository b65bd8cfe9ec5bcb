"""What a real Kafka drops, and what is deleted from the store, as the commands and the daemon report it."""

import shutil

import pytest

from logkeel.archive.heartbeats import HEARTBEATS
from logkeel.daemon.wiring import cluster_comparison
from tests.support.builders.backups import run
from tests.support.cli import write_config
from tests.support.kafka.admin import delete_records
from tests.support.kafka.controller_logs import sidecar_config
from tests.support.kafka.topic_capture import capture_config, produce
from tests.support.machine import free_port
from tests.support.redpanda import files as redpanda_files
from tests.support.redpanda.backup import config_for
from tests.support.redpanda.node import Admin, Node


@pytest.fixture
def impatient(monkeypatch):
    """For tests in which no daemon runs that `verify` could wait for."""
    monkeypatch.setattr(cluster_comparison, "_give_up_after", lambda *_, **__: 0)


class Site:
    def __init__(self, folder, config):
        self.store, self.settings = folder / "store", config
        self.config = write_config(folder / "config.yaml", config)

    def __call__(self, command, *options, status=0):
        return run(command, *options, "--config", self.config, status=status)

    def kinds(self, *options):
        result = self("verify", "--json", *options, status=None)
        findings = [
            x["kind"] for each in (*result.json["timelines"], *result.json["logs"]) for x in each["findings"]
        ]
        assert result.status == bool(findings)
        return findings

    def compared(self, *options):
        return [log["log"] for log in self("verify", "--json", *options).json["logs"] if log["compared"]]

    def delete_newest(self):
        """With the heartbeats, which would show it without the cluster."""
        max(self.store.rglob("*.segment"), key=lambda path: path.name.split("_")[:2]).unlink()
        shutil.rmtree(self.store / HEARTBEATS)


@pytest.fixture
def topic(shared_kafka):
    return shared_kafka.create_topic(partitions=2)


@pytest.fixture
def site(shared_kafka, topic, tmp_path):
    config = capture_config(shared_kafka.bootstrap_servers, tmp_path / "store", [topic], state_topics=False)
    site = Site(tmp_path, config)
    produce(shared_kafka.bootstrap_servers, topic, [b"x" * 100] * 50)
    site("run", "--once")
    return site


def test_records_that_are_deleted_past_the_backups_end_fail_every_check(shared_kafka, topic, site, impatient):
    produce(shared_kafka.bootstrap_servers, topic, [b"lost"] * 5)
    delete_records(shared_kafka, topic, 55)
    assert site.kinds("--max-age", "1h") == ["behind"]
    for _ in range(2):
        assert "offsets 50 to 54" in site("run", "--once", status=1).err
    produce(shared_kafka.bootstrap_servers, topic, [b"later"])
    site("run", "--once", status=1)
    assert site.kinds() == ["gap"]
    site("drill", status=1)

    site("accept-gaps", "--yes")
    for command in (["run", "--once"], ["verify"], ["drill"]):
        site(*command)
    exported = site("export", topic, "--format", "jsonl", "--to", "-").out
    assert len(exported.splitlines()) == 51


def test_verify_sees_by_the_cluster_that_a_topics_newest_object_is_gone(shared_kafka, topic, site, impatient):
    produce(shared_kafka.bootstrap_servers, topic, [b"newest"], partition=1)
    assert (site.kinds(), site.kinds("--max-age", "1h"), site.kinds("--offline")) == (["behind"], [], [])
    site("run", "--once")
    assert site.compared() == [f"topics/{topic}"]
    site.delete_newest()
    assert site.kinds() == ["behind"]
    address = ("--bootstrap-servers", shared_kafka.bootstrap_servers)
    run("verify", "--store", site.store, *address, status=1)
    site("run", "--once")
    run("verify", "--store", site.store, "--max-age", "1ms", *address)


def test_verify_sees_a_selected_topic_with_no_backup_and_one_that_was_made_anew(
    shared_kafka, topic, site, impatient
):
    site.settings["topics"]["include"].append(shared_kafka.create_topic())
    write_config(site.config, site.settings)
    assert site.kinds("--max-age", "1h") == ["behind"]
    site("run", "--once")
    shared_kafka.delete_topic(topic)
    assert site.kinds() == []
    shared_kafka.create_topic(topic)
    assert site.kinds("--max-age", "1h") == ["behind"]


def test_a_lost_cluster_fails_verify_only_if_its_address_is_asked_for(site):
    nobody = f"127.0.0.1:{free_port()}"
    write_config(site.config, site.settings | {"kafka": {"bootstrap_servers": nobody}})
    (log,) = site("verify", "--json").json["logs"]
    assert (log["compared"], nobody in log["not_compared"]) == (False, True)
    assert site.kinds("--bootstrap-servers", nobody) == ["not_compared"]


@pytest.mark.parametrize("remote", [False, True])
def test_verify_tells_a_controllers_changes_from_its_no_ops(shared_kafka, tmp_path, impatient, remote):
    config = sidecar_config(shared_kafka, shared_kafka.node(1), {"url": tmp_path / "store"})
    site = Site(
        tmp_path,
        config | ({"kraft": {"remote": True, "cluster_id": shared_kafka.cluster_id}} if remote else {}),
    )

    def passes_behind_no_ops():
        site("run", "--once", status=None)
        end = shared_kafka.quorum().high_watermark
        shared_kafka.wait_for(lambda: shared_kafka.quorum().high_watermark > end, "a no-op")
        return "behind" not in site.kinds("--no-replay")

    shared_kafka.wait_for(passes_behind_no_ops, "a stretch of no-ops")
    shared_kafka.change_metadata()
    assert "behind" in site.kinds("--no-replay")


def test_with_brokers_alone_verify_sees_a_controller_log_that_has_stopped(shared_kafka, tmp_path, impatient):
    site = Site(tmp_path, sidecar_config(shared_kafka, shared_kafka.node(1), {"url": tmp_path / "store"}))
    site("run", "--once")
    shared_kafka.change_metadata()
    elsewhere = {
        "store": site.settings["store"],
        "kafka": {"bootstrap_servers": shared_kafka.bootstrap_servers},
    }
    write_config(site.config, elsewhere)
    assert site.compared("--no-replay") == []
    write_config(
        site.config, elsewhere | {"kraft": {"metadata_log_dir": tmp_path / "none", "noop_interval": "1ms"}}
    )
    assert site.kinds("--no-replay") == ["behind"]


def test_verify_compares_with_a_redpanda_node(tmp_path, impatient):
    node = Node(tmp_path / "data").found()
    with Admin(node) as admin:
        site = Site(tmp_path, config_for(tmp_path / "store", node.path, admin))
        site("run", "--once")
        assert site.compared() == ["redpanda"]
        node.commit(redpanda_files.create_topic("new"))
        assert site.kinds() == ["behind"]


def test_a_daemon_puts_a_deleted_folder_back_and_records_what_kafka_has_dropped(
    shared_kafka, topic, site, daemon_factory
):
    servers, log = shared_kafka.bootstrap_servers, f"topics/{topic}"
    daemon = daemon_factory(site.settings | {"archive": {"consolidate_interval": "500ms", "gap_wait": 0}})
    kept = produce(servers, topic, [b"kept"] * 3)
    assert site.compared() == [log]
    delete_records(shared_kafka, topic, 50)
    (site.store / log).rename(site.store.parent / "deleted")
    daemon.wait_for(lambda: daemon.metric("unaccepted_gaps", log=log), "a gap")
    assert (daemon.metric("timeline"), daemon.metric("last_deletion_timestamp_seconds") > 0) == (1, True)
    assert set(site.kinds()) == {"gap"}
    lost, *_ = site("status", "--json").json["logs"][0]["timelines"][0]["gaps"]
    assert (lost["kind"], lost["ranges"]) == ("lost", [{"partition": 0, "start": 0, "end": 50}])
    site("accept-gaps", topic, "--yes")
    daemon.wait_for(lambda: daemon.metric("unaccepted_gaps", log=log) == 0, "the acceptance to be noticed")
    site("drill")
    assert len(site("export", topic, "--format", "jsonl", "--to", "-").out.splitlines()) == len(kept)
