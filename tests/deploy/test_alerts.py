"""`promtool test rules` judges each alert, as shipped and as the chart renders it.

A scenario changes some series of a sound cluster with three sidecars, and names every alert that then fires.
All the others must stay quiet.
"""

import json
import re
from dataclasses import dataclass, field

import pytest
import yaml

from logkeel.daemon.metrics import MOST_UNPOOLED_TOPICS, POOL
from tests.support.builders.daemon_metrics import TopicsDaemon
from tests.support.deploy.prometheus import ALERTS, shipped_rules
from tests.support.deploy.rendering import REMOTE, one, release_for, render
from tests.support.deploy.tools import DEPLOY, program, run
from tests.support.machine import ROOT

# In promtool's notation, with a sample each minute from time 0: `5x9` repeats 5, and `0+60x9` counts up.
MINUTES = 80
NOW = f"0+60x{MINUTES}"
LONG_AGO = -1_000_000
DAY = 86400


def steady(value):
    return f"{value}+0x{MINUTES}"


def until(minute, values, then="stale"):
    """`values` is one value, or a start and a step."""
    return f"{values if '+' in str(values) else f'{values}+0'}x{minute} {then}"


STOPPED_AT_10 = until(10, "0+60", steady(600))
SOUND = {
    "last_synced_timestamp_seconds": NOW,
    "durability_lag_seconds": 0,
    "unaccepted_gaps": 0,
    "last_deletion_timestamp_seconds": 0,
    "timeline": 1,
    "timeline_opened_timestamp_seconds": LONG_AGO,
    "last_snapshot_timestamp_seconds": 1,
    "committed_offset": 9000,
    "snapshot_offset": 5000,
    "last_disk_change_timestamp_seconds": 0,
    "missing_offsets": 0,
    "damaged_objects": 0,
    "disputed_objects": 0,
    "replay_guard_failed": 0,
    "replay_guard_offset": 0,
    "verification_failed": 0,
    "last_verified_timestamp_seconds": 1,
    "verification_interval_seconds": 21600,
    "errors_total": 0,
    "log_info": 1,
    "build_info": 1,
    "up": 1,
}


def daemon(
    instance,
    *,
    cluster="A",
    log="kraft",
    namespace="kafka",
    job="logkeel",
    ends=None,
    relabelled=False,
    **changes,
):
    """One daemon's series. A change of None leaves one out. After the minute `ends`, the daemon is dead."""
    series = {}
    for name, values in (SOUND | changes).items():
        labels = {"namespace": namespace, "job": job, "instance": instance, "log": log}
        if name in ("up", "build_info") or name.startswith("topics_"):
            del labels["log"]
        if name == "errors_total":
            labels["cause"] = "source_corrupt"
        if name == "log_info":
            labels["exported_cluster_id" if relabelled else "cluster_id"] = cluster
        if relabelled:
            labels["cluster_id"] = "own"
        if ends:
            values = until(ends, "0+60" if values == NOW else values, steady(0) if name == "up" else "stale")
        selector = ",".join(f'{key}="{value}"' for key, value in labels.items())
        if values is not None:
            metric = name if name == "up" else f"logkeel_{name}"
            series[f"{metric}{{{selector}}}"] = values if isinstance(values, str) else steady(values)
    return series


def all_three(**changes):
    return daemon("a", **changes) | daemon("b", **changes) | daemon("c", **changes)


def one_of_three(**changes):
    return daemon("a", **changes) | daemon("b") | daemon("c")


def cron_job(**values):
    labels = '{namespace="kafka",cronjob="logkeel-verify"}'
    return all_three() | {f"kube_cronjob_status_{key}{labels}": steady(each) for key, each in values.items()}


def failed_unit(value):
    labels = '{namespace="kafka",name="logkeel-verify.service",state="failed"}'
    return all_three() | {f"node_systemd_unit_state{labels}": steady(value)}


@dataclass
class Scenario:
    series: dict
    firing: dict = field(default_factory=dict)
    """By minute: the alerts, without "Logkeel", one name for each instance of an alert."""


def fires(series, *names, at=20):
    return Scenario(series, {at: names})


def quiet(series):
    return Scenario(series, {20: (), MINUTES: ()})


TOPIC = "topics/_schemas"
NEVER_REACHED = {"last_synced_timestamp_seconds": 0, "log_info": None, "timeline": 0}
NEVER_STARTED = dict.fromkeys(SOUND) | {"up": 0}


def searching(instance, at, selected):
    return daemon(instance, topics_last_search_timestamp_seconds=at, topics_selected=selected)


def extra(name, instance, **labels):
    labels = {"namespace": "kafka", "job": "logkeel", "instance": instance} | labels
    selector = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return {f"logkeel_{name}{{{selector}}}": steady(1)}


UNPROTECTED = extra("topic_unprotected", "a", log=TOPIC, reason="not_backed_up")
WAITS = 'logkeel_prestart_waiting{namespace="kafka",job="logkeel",node="1",reason="%s"}'
SCENARIOS = {
    "a sound cluster": quiet(all_three()),
    "every sidecar stalls": Scenario(
        all_three(last_synced_timestamp_seconds=STOPPED_AT_10),
        {13: (), 14: ("BackupStale",), 45: ("BackupStale", *["DaemonStale"] * 3)},
    ),
    "a node waits for one reason after another, with no sidecar up": Scenario(
        {
            WAITS % "store_fails": "1 1 stale",
            WAITS % "no_quorum": "_ _ 1 1 stale",
        },
        {1: (), 3: ("NodeWaits",), 4: ()},
    ),
    "they recover": Scenario(
        all_three(last_synced_timestamp_seconds=until(10, "0+60", "600+0x9 1260+60x60")),
        {20: ("BackupStale",), 21: ()},
    ),
    "one dead sidecar of three": Scenario(one_of_three(ends=10), {20: (), 40: (), 45: ("DaemonDown",)}),
    "one stalled sidecar of three": Scenario(
        one_of_three(last_synced_timestamp_seconds=STOPPED_AT_10, durability_lag_seconds=NOW),
        {20: (), 45: ("DaemonStale",)},
    ),
    "a sound cluster does not hide a stale one": fires(
        all_three() | daemon("z", cluster="B", last_synced_timestamp_seconds=STOPPED_AT_10), "BackupStale"
    ),
    "a sound log does not hide a stale one": fires(
        all_three() | daemon("a", log=TOPIC, last_synced_timestamp_seconds=STOPPED_AT_10), "BackupStale"
    ),
    "the targets have a cluster_id of their own": fires(
        all_three(relabelled=True, last_synced_timestamp_seconds=STOPPED_AT_10), "BackupStale"
    ),
    "no daemon ever reached the cluster": fires(all_three(**NEVER_REACHED), "BackupStale"),
    "one daemon never reached the cluster": fires(one_of_three(**NEVER_REACHED)),
    "no daemon ever reached the store": fires(all_three(last_synced_timestamp_seconds=0), "BackupStale"),
    "every daemon lags": fires(all_three(durability_lag_seconds=20), "LagHigh"),
    "one daemon lags": quiet(one_of_three(durability_lag_seconds=20)),
    "a daemon that is cut off does not hide the lag": fires(
        all_three(durability_lag_seconds=20) | daemon("a", last_synced_timestamp_seconds=0), "LagHigh"
    ),
    "nothing was ever scraped": fires({}, "MetricsAbsent"),
    "one of two clusters vanishes": fires(all_three() | daemon("z", cluster="B", ends=10), "MetricsAbsent"),
    "every topic vanishes": fires(all_three() | daemon("z", log=TOPIC, ends=10), "MetricsAbsent"),
    "one topic is no longer selected": quiet(
        daemon("z", log="topics/old", ends=10) | daemon("z", log=TOPIC, topic_missing=0)
    ),
    "a topic is deleted": fires(
        daemon("a", log=TOPIC, topic_missing=1, last_synced_timestamp_seconds=STOPPED_AT_10),
        "TopicMissing",
        at=45,
    ),
    "one replica may not see a topic that another backs up": quiet(
        daemon("a", log=TOPIC, topic_missing=0) | daemon("b") | extra("topic_missing", "b", log=TOPIC)
    ),
    "a state topic has no backup": fires(all_three() | UNPROTECTED, "TopicUnprotected"),
    "a hidden topic raises one alert": fires(
        all_three() | UNPROTECTED | extra("topic_missing", "a", log=TOPIC), "TopicMissing"
    ),
    "a pattern matches nothing": Scenario(
        all_three() | extra("topics_pattern_unmatched", "a", setting="include", pattern="a.*", glob="a*"),
        {20: (), 65: ("PatternUnmatched",)},
    ),
    "the daemons of one of two jobs never start": fires(
        all_three() | daemon("z", job="logkeel-b", **NEVER_STARTED), "MetricsAbsent"
    ),
    "the brokers are never reached": Scenario(
        searching("a", 0, 0), {20: ("TopicSearchStale",), MINUTES: ("TopicSearchStale",)}
    ),
    "one replica reaches the brokers": quiet(searching("a", 0, 0) | searching("b", NOW, 3)),
    "no topic can be seen": Scenario(searching("a", NOW, 0), {20: (), 65: ("NoTopicSelected",)}),
    "polling is denied": fires(
        all_three() | extra("metadata_unseen", "a", subject="acls", cause="denied"), "MetadataUnseen"
    ),
    "the server does not serve a request": quiet(
        all_three() | extra("metadata_unseen", "a", subject="users", cause="unsupported")
    ),
    "a gap, until it is accepted": Scenario(
        one_of_three(unaccepted_gaps=until(30, 1, steady(0))), {20: ("Gap",), 31: ()}
    ),
    "a deletion that was repaired": fires(one_of_three(last_deletion_timestamp_seconds=60), "ObjectsDeleted"),
    "a new timeline": fires(all_three(timeline=2, timeline_opened_timestamp_seconds=60), "NewTimeline"),
    "the first timeline": quiet(all_three(timeline_opened_timestamp_seconds=60)),
    "an old timeline": quiet(all_three(timeline=2, timeline_opened_timestamp_seconds=-DAY)),
    "no snapshot for hours": fires(all_three(last_snapshot_timestamp_seconds=-4 * 3600), "SnapshotsStalled"),
    "no snapshot, and no growth": quiet(
        all_three(last_snapshot_timestamp_seconds=-DAY, committed_offset=5001)
    ),
    "a topic has no snapshots": quiet(daemon("a", log=TOPIC, last_snapshot_timestamp_seconds=-DAY)),
    "a changed disk": fires(one_of_three(last_disk_change_timestamp_seconds=60), "DiskChanged"),
    "a corrupt batch": Scenario(
        one_of_three(errors_total=until(10, 0, steady(1))), {10: (), 20: ("SourceCorrupt",), MINUTES: ()}
    ),
    "corruption before the first scrape": fires(one_of_three(errors_total=1), "SourceCorrupt"),
    "objects vanish": fires(one_of_three(missing_offsets=7), "ObjectsMissing"),
    "objects are damaged": fires(one_of_three(damaged_objects=1), "ObjectsDamaged"),
    "damage is repaired at once": Scenario(
        one_of_three(damaged_objects=until(2, 1, steady(0))), {2: (), 6: ()}
    ),
    "objects disagree": fires(one_of_three(disputed_objects=2), "ObjectsDisputed"),
    "a replay fails": fires(
        one_of_three(replay_guard_failed=1, replay_guard_offset=4711), "ReplayGuardFailed"
    ),
    "a replay fails at offset 0": fires(one_of_three(replay_guard_failed=1), "ReplayGuardFailed"),
    "verification fails": fires(one_of_three(verification_failed=1), "VerificationFailed"),
    "verification is overdue": Scenario(
        all_three(last_verified_timestamp_seconds=-DAY), {20: (), 65: ("VerificationOverdue",)}
    ),
    "one daemon's verification is overdue": quiet(one_of_three(last_verified_timestamp_seconds=-DAY)),
    "verification is off": quiet(
        all_three(last_verified_timestamp_seconds=-DAY, verification_interval_seconds=0)
    ),
    "the CronJob fails": fires(
        cron_job(last_schedule_time=9, last_successful_time=5, active=0), "DrillFailed"
    ),
    "the CronJob has never passed": fires(cron_job(last_schedule_time=9, active=0), "DrillFailed"),
    "the CronJob still runs": quiet(cron_job(last_schedule_time=9, last_successful_time=5, active=1)),
    "the CronJob passes": quiet(cron_job(last_schedule_time=9, last_successful_time=12, active=0)),
    "the unit fails": fires(failed_unit(1), "DrillFailed"),
    "the unit passes": quiet(failed_unit(0)),
}


def expecting(minute, names):
    counts = {name: names.count(name) for name in names}
    return {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{minute}m",
        "exp_samples": [
            {"labels": f'{{alertname="Logkeel{name}"}}', "value": n} for name, n in counts.items()
        ],
    }


def judge(folder, rules, scenarios, interval="1m"):
    tests = [
        {
            "name": name,
            "interval": interval,
            "input_series": [{"series": key, "values": values} for key, values in scenario.series.items()],
            "promql_expr_test": [expecting(minute, names) for minute, names in scenario.firing.items()],
        }
        for name, scenario in scenarios.items()
    ]
    for index, test in enumerate(tests):
        suite = {"rule_files": [str(rules)], "evaluation_interval": interval, "tests": [test]}
        (folder / f"{index}-{re.sub(r'[^a-zA-Z]+', '-', test['name'])}.yaml").write_text(
            yaml.safe_dump(suite)
        )
    done = run(program("promtool"), "test", "rules", *sorted(folder.glob("[0-9]*.yaml")))
    assert done.stdout.count("SUCCESS") == len(tests)


def chart_rules(folder, release="logkeel", **values):
    rule = one(render({"config": REMOTE, **values}, release=release), "PrometheusRule")
    (folder / "rules.yaml").write_text(yaml.safe_dump(rule["spec"]))
    return folder / "rules.yaml"


def test_every_alert_has_a_scenario_that_fires_it():
    fired = {name for each in SCENARIOS.values() for names in each.firing.values() for name in names}
    assert {f"Logkeel{name}" for name in fired} == shipped_rules().keys()


def test_each_alert_fires_in_its_scenarios_and_in_no_other(tmp_path):
    judge(tmp_path, ALERTS, SCENARIOS)


@pytest.mark.long
def test_the_charts_rules_do_the_same(tmp_path):
    judge(tmp_path, chart_rules(tmp_path), SCENARIOS)


def scraped(instance, topics, changes):
    """What the daemon's own collectors show of one topic, and of the pool. It changes after minute 10."""
    process, log, series = TopicsDaemon(topics), "topics/topic-0", {}
    before = process.series(log, POOL)
    process.change(log, **changes)
    after = process.series(log, POOL)
    for key in before | after:
        name, labels = key
        labels = {"namespace": "kafka", "job": "logkeel", "instance": instance, **dict(labels)}
        selector = ",".join(f'{label}="{value}"' for label, value in labels.items())
        first = f"{before[key]:.0f}+0x10" if key in before else "_x11"
        values = f"{first} {steady(round(after[key])) if key in after else 'stale'}"
        if name == "logkeel_last_synced_timestamp_seconds":
            values = STOPPED_AT_10 if "last_synced" in changes else NOW
        series[f"{name}{{{selector}}}"] = values
    return series | extra("build_info", instance)


# What changes on one daemon, whether it does so on its peer too, and what then fires.
TOPIC_FAULTS = {
    "nothing": ({}, True, {20: (), MINUTES: ()}),
    "a stall": ({"last_synced": 600}, True, {20: ("BackupStale",)}),
    "one stalls": ({"last_synced": 600}, False, {20: (), 45: ("DaemonStale",)}),
    "lag": ({"lag": 20}, True, {20: ("LagHigh",)}),
    "one lags": ({"lag": 20}, False, {20: ()}),
    "a gap": ({"unaccepted_gaps": ["one"]}, False, {10: (), 11: ("Gap",)}),
    "a new timeline": ({"timeline": 2, "timeline_opened": 600}, True, {20: ("NewTimeline",)}),
    "corruption": (
        {"errors": {"source_corrupt": 1}},
        False,
        {10: (), 11: ("SourceCorrupt",), 65: ("SourceCorrupt",), MINUTES: ()},
    ),
    "other errors": ({"errors": {"store": 5, "source": 5}}, True, {20: ()}),
    "a deletion": ({"last_deletion": 600}, False, {20: ("ObjectsDeleted",)}),
    "objects vanish": ({"missing_offsets": 7}, False, {20: ("ObjectsMissing",)}),
    "damage": ({"damaged_objects": 1}, False, {20: ("ObjectsDamaged",)}),
    "a dispute": ({"disputed_objects": 2}, False, {20: ("ObjectsDisputed",)}),
    "verification fails": ({"failed": True}, False, {20: ("VerificationFailed",)}),
    "verification is overdue": ({"last_verified": -DAY}, True, {20: (), MINUTES: ("VerificationOverdue",)}),
    "one verification is overdue": ({"last_verified": -DAY}, False, {MINUTES: ()}),
}


@pytest.mark.parametrize("topics", [pytest.param(1, marks=pytest.mark.long), MOST_UNPOOLED_TOPICS + 1])
async def test_a_topic_raises_the_same_alerts_alone_and_pooled(tmp_path, topics):
    sound, scenarios = scraped("b", topics, {}), {}
    for name, (changes, both, firing) in TOPIC_FAULTS.items():
        peer = scraped("b", topics, changes) if both else sound
        scenarios[name] = Scenario(scraped("a", topics, changes) | peer, firing)
    judge(tmp_path, ALERTS, scenarios)


async def test_every_panel_about_topics_has_data_when_all_are_pooled(tmp_path):
    panels = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
    queries = [
        target["expr"].replace("$job", ".+").replace("$log", ".+").replace("$__rate_interval", "5m")
        for panel in panels
        for target in panel.get("targets", ())
        if "$log" in target["expr"] and panel["title"] != "Offsets since the last snapshot"
    ]
    series = scraped("a", MOST_UNPOOLED_TOPICS + 1, {})
    has_data = {"eval_time": "20m", "exp_samples": [{"labels": "{}", "value": 1}]}
    test = {
        "interval": "1m",
        "input_series": [{"series": key, "values": values} for key, values in series.items()],
        "promql_expr_test": [{"expr": f"group({query})", **has_data} for query in queries],
    }
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"tests": [test]}))
    assert len(queries) > 15
    assert "SUCCESS" in run(program("promtool"), "test", "rules", tmp_path / "panels.yaml").stdout


def test_alerts_about_an_event_end_after_a_day(tmp_path):
    events = {"last_deletion_timestamp_seconds": 1, "last_disk_change_timestamp_seconds": 1}
    series = daemon(
        "a",
        last_synced_timestamp_seconds="0+3600x30",
        last_snapshot_timestamp_seconds="0+3600x30",
        last_verified_timestamp_seconds="0+3600x30",
        timeline=2,
        timeline_opened_timestamp_seconds=1,
        **events,
    )
    scenario = Scenario(series, {23 * 60: ("ObjectsDeleted", "DiskChanged", "NewTimeline"), 25 * 60: ()})
    judge(tmp_path, ALERTS, {"a day passes": scenario}, interval="1h")


def test_the_charts_rules_see_their_own_namespace_only(tmp_path):
    rules = chart_rules(tmp_path)
    for rule in yaml.safe_load(rules.read_text())["groups"][0]["rules"]:
        scoped = rule["expr"].replace('{namespace="kafka", ', "{").replace('{namespace="kafka"}', "")
        assert scoped == shipped_rules()[rule["alert"]]["expr"]
        assert not re.search(r'\b((logkeel|kube|node)_\w+|up)\b(?!\{namespace="kafka")', rule["expr"])
    stalled = {"last_synced_timestamp_seconds": STOPPED_AT_10}
    scenarios = {
        "stale here": fires(all_three(**stalled) | daemon("z", namespace="other"), "BackupStale"),
        "stale there": fires(all_three() | daemon("z", namespace="other", **stalled)),
        "absent here": fires(daemon("z", namespace="other"), "MetricsAbsent"),
    }
    judge(tmp_path, rules, scenarios)


def test_the_deployment_does_not_hide_absent_sidecars_and_can_hand_over_to_them(tmp_path):
    release = release_for("kraft")
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(one(release, "PrometheusRule")["spec"]))
    (endpoint,) = one(release, "PodMonitor", "logkeel-sidecar")["spec"]["podMetricsEndpoints"]
    (relabeling,) = endpoint["relabelings"]
    job = "kafka/logkeel"  # the operator names a job after its PodMonitor
    topics = daemon("deployment", job=job, log=TOPIC)
    remote = daemon("replaced", job=job, ends=10)
    sidecars = all_three(**{relabeling["targetLabel"]: relabeling["replacement"]})
    scenarios = {
        "no sidecar was added": fires(topics, "MetricsAbsent"),
        "sidecars take over": fires(topics | remote | sidecars),
    }
    judge(tmp_path, tmp_path / "rules.yaml", scenarios)


def test_the_charts_rules_take_overrides_and_follow_the_releases_name(tmp_path):
    overrides = {"LogkeelGap": {"enabled": False}, "LogkeelLagHigh": {"for": "1h", "severity": "info"}}
    values = {"overrides": overrides, "alertLabels": {"team": "data"}, "runbookUrl": "https://wiki.example/a"}
    path = chart_rules(tmp_path, prometheusRule=values, fullnameOverride="backup")
    rules = {rule["alert"]: rule for rule in yaml.safe_load(path.read_text())["groups"][0]["rules"]}
    assert shipped_rules().keys() - rules.keys() == {"LogkeelGap"}
    lag = rules["LogkeelLagHigh"]
    assert (lag["for"], lag["labels"]) == ("1h", {"severity": "info", "team": "data"})
    assert lag["annotations"]["runbook_url"] == "https://wiki.example/a#logkeellaghigh"
    assert 'job=~".*backup.*"' in rules["LogkeelDaemonDown"]["expr"]
    assert 'cronjob=~".*backup.*-verify"' in rules["LogkeelDrillFailed"]["expr"]


def test_the_prometheus_configuration_and_its_rules_are_valid():
    checked = run(program("promtool"), "check", "config", DEPLOY / "prometheus" / "prometheus.yaml")
    assert f"{len(shipped_rules())} rules found" in checked.stdout


def test_each_alert_links_to_its_own_section_which_gives_its_severity():
    for name, rule in shipped_rules().items():
        page, _, anchor = rule["annotations"]["runbook_url"].partition("#")
        text = (ROOT / page).read_text()
        assert anchor == name.lower()
        section = text.partition(f"\n### {name}\n")[2].partition("\n#")[0]
        assert section.strip().lower().startswith(f"**{rule['labels']['severity']}"), name


def test_each_section_is_of_a_shipped_alert_and_gives_a_command_and_a_way_out():
    page = (ROOT / "docs/alerts.md").read_text()
    sections = re.findall(r"^### (\w+)\n(.*?)(?=^#)", page, re.MULTILINE | re.DOTALL)
    assert sorted(name for name, _ in sections) == sorted(shipped_rules())
    for name, text in sections:
        _meaning, check, fix, *_ = text.strip().split("\n\n")
        assert re.match(r"\*\*Check\*\* [^`]*`[\w.-]+ [^`]+`", check), name
        assert fix.startswith("**Fix** "), name
