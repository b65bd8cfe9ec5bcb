"""A real Prometheus scrapes a real daemon, which backs up a real Kafka to MinIO."""

import contextlib
import json
import math
import re
from types import SimpleNamespace

import pytest

from tests.support.cli import Daemon
from tests.support.deploy.prometheus import ALERTS, Prometheus, shipped_rules
from tests.support.deploy.tools import DEPLOY
from tests.support.fault_proxy import FaultProxy
from tests.support.kafka.controller_logs import sidecar_config
from tests.support.machine import wait_until

DASHBOARD = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]


def hurried(rules):
    """The staleness alert takes three minutes as shipped. Only its two durations change here."""
    assert "> 60" in rules
    assert "for: 2m" in rules
    return rules.replace("> 60", "> 5").replace("for: 2m", "for: 1s")


@contextlib.contextmanager
def monitored(folder, kafka, minio, rules, interval):
    topic = kafka.create_topic()
    with FaultProxy(minio.endpoint) as proxy:
        store = minio.store_config() | {"endpoint": proxy.endpoint}
        topics = {"include": [topic], "state_topics": False}
        config = sidecar_config(kafka, kafka.controllers[0], store, topics=topics)
        config["kafka"]["bootstrap_servers"] = kafka.bootstrap_servers
        config["metadata"] = {"interval": "1s"}
        config["verification"] = {"interval": "5s"}
        with (
            Daemon(folder / "daemon", config) as daemon,
            Prometheus(folder / "prometheus", rules, f"127.0.0.1:{daemon.port}", interval) as prometheus,
        ):
            daemon.wait_for(
                lambda: prometheus.values("count(logkeel_last_synced_timestamp_seconds > 0)") == [3],
                "Prometheus to see every log in sync",
            )
            yield SimpleNamespace(kafka=kafka, proxy=proxy, daemon=daemon, prometheus=prometheus)


@pytest.fixture(scope="module")
def site(tmp_path_factory, shared_kafka, minio):
    folder = tmp_path_factory.mktemp("monitoring")
    with monitored(folder, shared_kafka, minio, hurried(ALERTS.read_text()), "1s") as running:
        yield running


def wait_verified(site):
    verified = "count(logkeel_last_verified_timestamp_seconds > 0)"
    site.daemon.wait_for(lambda: site.prometheus.values(verified) == [3], "every log to be verified")


def freeze_and_heal(site):
    def stale():
        wanted = {"alertname": "LogkeelBackupStale", "log": "kraft"}
        return [alert for alert in site.prometheus.alerts() if wanted.items() <= alert["labels"].items()]

    wait_until(lambda: not stale(), "a quiet start")
    site.proxy.freeze()
    try:
        site.kafka.change_metadata()
        (alert,) = wait_until(
            lambda: [a for a in stale() if a["state"] == "firing"], "the alert", timeout=400
        )
        assert site.daemon.metric("durability_lag_offsets", log="kraft") > 0
    finally:
        site.proxy.heal()
    assert alert["labels"]["cluster_id"] == site.kafka.cluster_id
    assert alert["annotations"]["summary"] == "The backup of kraft has stopped."
    wait_until(lambda: not stale(), "the alert to clear")


def test_the_staleness_alert_fires_while_the_store_is_frozen_and_then_clears(site):
    freeze_and_heal(site)


@pytest.mark.long
def test_it_does_so_with_the_shipped_durations(tmp_path, shared_kafka, minio):
    with monitored(tmp_path, shared_kafka, minio, ALERTS.read_text(), "15s") as site:
        freeze_and_heal(site)


def test_a_sound_backup_raises_no_alert(site):
    wait_verified(site)
    wait_until(lambda: not site.prometheus.alerts(), "no alert to be pending")
    assert {rule["health"] for rule in site.prometheus.rules()} == {"ok"}


def test_the_daemon_sets_every_metric_that_an_alert_or_the_dashboard_names(site):
    wait_verified(site)
    variables = [variable["query"] for variable in DASHBOARD["templating"]["list"]]
    expressions = [rule["expr"] for rule in shipped_rules().values()] + QUERIES + variables
    named = set(re.findall(r"\b(?:logkeel|process)_\w+", " ".join(expressions)))
    named.remove("logkeel_prestart_waiting")  # not the daemon's
    assert len(named) > 25
    declared = set(re.findall(r"^# TYPE (\w+)", site.daemon.get("/metrics"), re.MULTILINE))
    without_series = named - {sample.name for sample in site.daemon.samples()}
    only_in_trouble = {"topic_unprotected", "topics_pattern_unmatched", "metadata_unseen"}
    assert without_series == {f"logkeel_{name}" for name in only_in_trouble} <= declared
    assert site.daemon.metric("errors_total", cause="source_corrupt") == 0


def test_every_query_of_the_dashboard_returns_data(site):
    def has_data(query):
        filled = query.replace("$job", ".+").replace("$log", ".+").replace("$__rate_interval", "5m")
        return any(math.isfinite(value) for value in site.prometheus.values(filled))

    wait_verified(site)
    site.kafka.change_metadata()
    without_data = set(QUERIES)

    def all_had_data():
        # A scrape that misses its second hides every series until the next one.
        without_data.difference_update(list(filter(has_data, without_data)))
        return not without_data

    with contextlib.suppress(AssertionError):
        wait_until(all_had_data, "data", interval=0.5)
    assert without_data == set()
