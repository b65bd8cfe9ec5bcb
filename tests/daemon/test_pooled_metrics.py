"""What a daemon with many topics shows of each, and of their pool."""

import re
from collections import Counter

import pytest
from prometheus_client import CollectorRegistry, Histogram

from logkeel.daemon.metrics import MOST_UNPOOLED_STATE_TOPICS, MOST_UNPOOLED_TOPICS, POOL
from logkeel.inspection.verify.rotation import TimeWindow
from tests.support.builders.daemon_metrics import TopicsDaemon
from tests.support.machine import ROOT

MANY = MOST_UNPOOLED_TOPICS + 1
FIRST, SECOND = "topics/topic-0", "topics/topic-1"
STATE_TOPICS = [f"topics/connect-{number:02}-offsets" for number in range(40)]
PARTS = "commit_to_durable_seconds_count"


def names(daemon, *logs):
    return {re.sub("^logkeel_|_(count|sum|bucket)$", "", name) for name, _ in daemon.series(*logs)}


def work(daemon):
    """Every log is busy, is a standby, has a snapshot, and has lived through outages."""
    errors = dict.fromkeys(("source", "source_denied", "store", "other"), 2)
    for log in daemon.results:
        daemon.change(log, lag=1, errors=errors, stored_after=(0.2, 3), standby=True, last_pruned=1)
        daemon.change(log, last_snapshot=1, snapshot_position=5)
    return daemon


@pytest.mark.parametrize("topics", [MOST_UNPOOLED_TOPICS, 1000])
async def test_up_to_a_thousand_topics_take_at_most_12_000_series(topics):
    daemon = work(TopicsDaemon(topics - len(STATE_TOPICS), ["kraft", "metadata", *STATE_TOPICS]))
    topic_missing, of_the_process = topics, 50
    assert len(daemon.series()) + topic_missing + of_the_process <= 12_000


async def test_few_topics_controller_logs_and_state_topics_keep_every_series():
    whole = len(TopicsDaemon(1).series())
    few = TopicsDaemon(MOST_UNPOOLED_TOPICS, ["kraft"])
    assert (len(few.series()), few.series(POOL)) == (whole * MANY, {})
    many = TopicsDaemon(MANY, ["kraft", "topics/_schemas", *STATE_TOPICS])
    sizes = Counter(dict(labels)["log"] for _, labels in many.series())
    kept = {"kraft", "topics/_schemas", *STATE_TOPICS[: MOST_UNPOOLED_STATE_TOPICS - 1]}
    assert {log for log, size in sizes.items() if size == whole} == kept


async def test_every_name_stays_and_sums_are_as_without_pooling():
    alone, pooled = work(TopicsDaemon(1)), work(TopicsDaemon(MANY))
    assert names(pooled) == names(alone)
    summed = ("committed_offset", "buffered_bytes", "durability_lag_offsets", "gaps", "errors_total", PARTS)
    for name in summed:
        assert pooled.value(name) == MANY * alone.value(name), name


async def test_the_reference_says_which_series_a_pooled_topic_keeps():
    page = (ROOT / "docs/reference/metrics.md").read_text()
    own, summed, worst = (
        set(re.findall(r"`(\w+)`", re.search(rf"^\| {row} \| (.+)", page, re.MULTILINE)[1]))
        for row in ("Its own series", r"Summed in \S+", r"The worst value in \S+")
    )
    assert names(TopicsDaemon(MANY), FIRST) == own - {"topic_missing", "topic_unprotected"}
    series = work(TopicsDaemon(MANY)).series(POOL)
    pooled = {re.sub("^logkeel_|_(count|sum|bucket)$", "", key[0]) for key in series if series[key]}
    assert pooled == (summed | worst) - {"source_corrupt"}


async def test_the_pool_shows_the_worst_of_its_topics():
    daemon = work(TopicsDaemon(MANY))
    daemon.change(FIRST, window=TimeWindow(start=-5, end=1), last_pruned=0)
    daemon.change(SECOND, window=TimeWindow(start=-90, end=-2), failed=True)
    worst = ("restorable_start", "restorable_end", "last_pruned")
    assert [daemon.value(f"{name}_timestamp_seconds", log=POOL) for name in worst] == [-5, -2, 0]


async def test_a_fault_has_a_series_while_it_lasts():
    daemon = TopicsDaemon(MANY)
    daemon.change(FIRST, missing_offsets=7, errors={"source_corrupt": 1})
    assert [daemon.value("missing_offsets", log=log) for log in (FIRST, SECOND, POOL)] == [7, None, 0]
    assert [daemon.value("errors_total", log=log) for log in (FIRST, SECOND, POOL)] == [1, None, 0]
    daemon.change(FIRST, missing_offsets=0)
    assert daemon.value("missing_offsets", log=FIRST) is None


async def test_the_pools_counters_do_not_fall_when_topics_leave_it():
    daemon = work(TopicsDaemon(MANY, STATE_TOPICS))

    def counters():
        return daemon.value(PARTS, log=POOL), daemon.value("errors_total", log=POOL)

    before = counters()
    daemon.remove(STATE_TOPICS[0])  # another takes its place outside the pool
    daemon.remove(FIRST)
    daemon.remove(SECOND)
    daemon.add(SECOND)
    assert counters() == counters() == before
    assert daemon.series(FIRST) == {}


async def test_a_topic_has_all_its_counts_again_when_pooling_ends():
    daemon = work(TopicsDaemon(MANY))
    assert daemon.value(PARTS, log=FIRST) is None
    daemon.remove(SECOND)
    assert (daemon.value(PARTS, log=FIRST), daemon.series(POOL)) == (2, {})
    daemon.add(SECOND)
    assert daemon.value(PARTS, log=POOL) == 2 * (MANY - 1)


async def test_the_histogram_is_what_prometheus_own_client_makes():
    name, ages = "logkeel_commit_to_durable_seconds", (0, 0.01, 0.011, 1, 2.5, 299, 301)
    bounds = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
    theirs, daemon = (
        Histogram(name, "", ["log"], buckets=bounds, registry=CollectorRegistry()),
        TopicsDaemon(1),
    )
    daemon.change(FIRST, stored_after=ages)
    for age in ages:
        theirs.labels(FIRST).observe(age)
    (family,) = theirs.collect()
    expected = {(s.name, tuple(s.labels.items())): s.value for s in family.samples if "created" not in s.name}
    assert {key: value for key, value in daemon.series().items() if key[0].startswith(name)} == expected
