"""What a real daemon's metrics and routes say, when all is well and when it is not."""

import json
import re
import time
from types import SimpleNamespace

from prometheus_client import CollectorRegistry

from logkeel import __version__
from logkeel.archive.writing.progress import CAUSES
from logkeel.daemon.metrics import LogMetrics, StoreMetrics
from logkeel.daemon.scheduled.metrics import ScheduledMetrics
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.kraft_files import NOOP_BATCH_BYTES
from logkeel.stores.counting import OPERATIONS, CountingStore
from tests.support.cli import logkeel
from tests.support.kafka.controller_logs import sidecar_config
from tests.support.kafka.topic_capture import produce
from tests.support.machine import ROOT

SYNCED, LAG = "last_synced_timestamp_seconds", "durability_lag_seconds"


def documented_metrics():
    """By name, what its row of docs/reference/metrics.md says."""
    rows = {}
    for section in (ROOT / "docs/reference/metrics.md").read_text().split("\n## "):
        for names, meaning in re.findall(r"^\| (`logkeel_.*?) \| (.+) \|$", section, re.MULTILINE):
            quoted = set(re.findall(r"`(\w+)`", meaning))
            for name in re.findall(r"`(\w+)`", names):
                assert name not in rows, name
                rows[name] = SimpleNamespace(by_log=section.startswith("For each log"), quoted=quoted)
    return rows


def test_the_reference_explains_every_metric_in_the_code_and_no_other():
    """Three collectors compose their names. Every other name is written out in the source."""
    registry = CollectorRegistry()
    LogMetrics(registry, list)
    registry.register(ScheduledMetrics(dict))
    registry.register(StoreMetrics(CountingStore(None)))
    composed = {each.name + "_total" * (each.type == "counter") for each in registry.collect()}
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    written = {name for name in re.findall(r'"(logkeel_\w+)"', source) if f"{name}_total" not in composed}
    documented = documented_metrics()
    assert documented.keys() == composed | written
    assert documented["logkeel_errors_total"].quoted == {"cause", *CAUSES}
    assert documented["logkeel_store_requests_total"].quoted == {"operation", *OPERATIONS}


def stale_for(daemon, seconds):
    daemon.wait_for(lambda: time.time() - daemon.metric(SYNCED) > seconds, "staleness to rise")
    return daemon.metric(SYNCED)


def idle_stretch(node, daemon, proxy):
    """The lag and the uploads after three no-ops. None if Kafka wrote more, such as a late registration."""

    def uploads():
        return sum(sent.kind == "put" and "/parts/" in sent.target for sent in list(proxy.recent))

    daemon.wait_synced()
    start, before = daemon.metric("durable_offset"), uploads()
    daemon.wait_for(lambda: daemon.metric("committed_offset") >= start + 3, "no-ops")
    daemon.wait_synced()
    found = daemon.metric(LAG), daemon.metric("durability_lag_offsets"), uploads() - before
    assert before > 0
    batches = walk(node.metadata_log_bytes(), allow_torn_tail=True)
    sizes = {len(batch) for header, batch in batches if header.base_offset >= start}
    return found if sizes <= {NOOP_BATCH_BYTES} else None


def test_lag_and_staleness_follow_the_store_and_the_quorum(
    cluster_factory, minio, fault_proxy, daemon_factory
):
    cluster, proxy = cluster_factory(controllers=1), fault_proxy(minio.endpoint)
    store = minio.store_config() | {"endpoint": proxy.endpoint}
    daemon = daemon_factory(sidecar_config(cluster, cluster.node(1), store))
    cluster.change_metadata()

    idle = cluster.wait_for(lambda: idle_stretch(cluster.node(1), daemon, proxy), "nothing but no-ops")
    assert idle == (0, 0, 0)

    proxy.freeze()
    cluster.change_metadata("one", "two")
    changed_at, durable = time.time(), daemon.metric("durable_offset")
    daemon.wait_for(lambda: daemon.metric(LAG) > 1.5, "lag to rise")
    assert stale_for(daemon, 1.5) < changed_at
    assert daemon.metric("durable_offset") == durable
    # A no-op that shares the changes' batch is counted with them. The others are not.
    assert 2 <= daemon.metric("durability_lag_offsets") < daemon.metric("committed_offset") - durable - 1
    assert daemon.get("/healthz") == "ok\n"
    proxy.heal()
    daemon.wait_synced()
    assert daemon.metric(LAG) == 0
    assert daemon.metric("commit_to_durable_seconds_sum") > 1.5

    cluster.node(1).kill()
    killed_at = time.time()
    assert stale_for(daemon, 2) < killed_at
    daemon.wait_for(lambda: daemon.metric("errors_total", cause="source"), "the failure to be counted")
    assert daemon.metric(LAG) == 0
    assert daemon.get("/healthz") == "ok\n"
    (log,) = json.loads(daemon.get("/status"))["logs"]
    assert cluster.node(1).controller_address in log["daemon"]["problems"]["read"]
    cluster.start()
    daemon.wait_synced()


def test_every_metric_is_documented_and_tells_the_truth(cluster_factory, minio, fault_proxy, daemon_factory):
    began = time.time()
    cluster = cluster_factory(
        combined=1, properties={"metadata.log.max.record.bytes.between.snapshots": 2048}
    )
    topic, proxy = cluster.create_topic(partitions=2), fault_proxy(minio.endpoint)
    produce(cluster.bootstrap_servers, topic, [(b"key", b"value")] * 3)
    daemon = daemon_factory(
        {
            "store": minio.store_config() | {"endpoint": proxy.endpoint},
            "kafka": {"bootstrap_servers": cluster.bootstrap_servers},
            "kraft": {"metadata_log_dir": cluster.node(1).metadata_log_dir},
            "topics": {"include": [topic, "absent"], "state_topics": False, "group": "logkeel"},
            "verification": {"interval": "2s"},
            "retention": {"keep": "1d", "interval": "2s"},
        }
    )
    cluster.change_metadata(*(f"client-{number}" for number in range(100)))
    for name in ("snapshot_age_seconds", "last_verified_timestamp_seconds", "last_pruned_timestamp_seconds"):
        daemon.wait_for(lambda name=name: daemon.metric(name, log="kraft"), name)
    daemon.wait_synced(f"topics/{topic}")
    daemon.wait_synced()
    daemon.wait_for(lambda: daemon.metric("topic_unprotected", log="topics/absent"), "coverage")

    def quiet_scrape():
        scrape = daemon.samples()
        seen = {s.name.removeprefix("logkeel_"): s.value for s in scrape if s.labels.get("log") == "kraft"}
        caught_up = seen[LAG] == seen["durability_lag_offsets"] == 0
        # A snapshot can be stored while the batches before it are still being read.
        return caught_up and seen["snapshot_offset"] <= seen["committed_offset"] and scrape

    samples = daemon.wait_for(quiet_scrape, "a quiet moment")
    end, now = cluster.quorum().high_watermark, time.time()
    read = set()

    def value(name, **labels):
        read.add(re.sub("_(count|sum|bucket)$", "", f"logkeel_{name}"))
        (found,) = (s for s in samples if s.name == f"logkeel_{name}" and labels.items() <= s.labels.items())
        return found.value

    def kraft(name, **labels):
        return value(name, log="kraft", **labels)

    for name in (
        *("last_synced", "timeline_opened", "last_snapshot", "last_verified", "last_pruned"),
        *("restorable_start", "restorable_end"),
    ):
        assert began < kraft(f"{name}_timestamp_seconds") <= now, name
    for name in (
        *("standby", "gaps", "last_gap_timestamp_seconds", "last_disk_change_timestamp_seconds"),
        *("unaccepted_gaps", "last_deletion_timestamp_seconds"),
        *("missing_offsets", "damaged_objects", "disputed_objects", "verification_failed"),
        *("replay_guard_failed", "replay_guard_offset", "durability_lag_seconds", "durability_lag_offsets"),
    ):
        assert kraft(name) == 0, name
    assert 0 < kraft("snapshot_offset") <= kraft("committed_offset") <= end
    assert 100 < kraft("durable_offset") <= kraft("committed_offset")
    assert (kraft("buffered_bytes") > 0) == (kraft("durable_offset") < kraft("committed_offset"))
    assert 0 < kraft("snapshot_age_seconds") < now - began
    assert kraft("commit_to_durable_seconds_count") >= 1
    assert (kraft("timeline"), kraft("verification_interval_seconds")) == (1, 2)
    assert kraft("log_info", cluster_id=cluster.cluster_id) == value("build_info", version=__version__) == 1
    assert kraft("errors_total", cause="other") == value("store_errors_total", operation="put") == 0
    puts = value("store_requests_total", operation="put")
    daemon.wait_for(lambda: 0 < puts <= proxy.counts["put"], "every counted PUT to arrive")
    assert value("store_bytes_total", direction="up") > 0
    assert value("durable_offset", log=f"topics/{topic}") == 3
    assert (value("topic_missing", log=f"topics/{topic}"), value("topic_missing", log="topics/absent")) == (
        0,
        1,
    )
    assert (value("topics_selected"), value("topics_group_joined")) == (2, 1)
    assert value("topic_unprotected", log="topics/absent", reason="not_backed_up") == 1
    assert (value("topics_pattern_unmatched", pattern="absent"), value("changelogs_left_out")) == (1, 0)
    assert began < value("topics_last_search_timestamp_seconds") <= now

    served = {re.sub("_(count|sum|bucket)$", "", s.name) for s in samples if s.name.startswith("logkeel_")}
    documented = documented_metrics()
    # Only a polling daemon has the first, and only a waiting pre-start step the second.
    assert served == read == documented.keys() - {"logkeel_metadata_unseen", "logkeel_prestart_waiting"}
    for sample in samples:
        if row := documented.get(re.sub("_(count|sum|bucket)$", "", sample.name)):
            assert ("log" in sample.labels) == row.by_log, sample.name
            assert sample.labels.keys() - {"log", "le"} <= row.quoted, sample.name

    seen = {log["log"]: log for log in json.loads(daemon.get("/status"))["logs"]}[f"topics/{topic}"]
    (stored,) = logkeel("status", f"topics/{topic}", "--json", "--config", daemon.config).json["logs"]
    assert seen["daemon"]["durable_position"] == 3
    assert seen["timelines"][0]["end_offsets"] == stored["timelines"][0]["end_offsets"]
    assert seen["timelines"][0].keys() == stored["timelines"][0].keys()
