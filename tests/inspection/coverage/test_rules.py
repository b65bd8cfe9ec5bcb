"""Which topics count as protected, and whose settings decide that."""

from dataclasses import replace
from itertools import permutations

import pytest

from logkeel.inspection.coverage.record import CoverageRecord, DaemonNote, TopicNote, merge
from logkeel.inspection.coverage.rules import ClusterTopic, ClusterTopics, StoredTopic, judge
from logkeel.sources.topics.selector import TopicSelector

HOUR = 3_600_000
NOW = 100 * HOUR
NO_TOPICS = TopicSelector(state_topics=False)
FRESH, OLD = StoredTopic(topic_id="a", synced_at=NOW), StoredTopic(topic_id="a", synced_at=NOW - 2 * HOUR)
SEEN, MISSED = TopicNote(seen_at=1), TopicNote(seen_at=1, missing_at=NOW - HOUR)


def daemon(name="d", started=1, choice=TopicSelector(), controller=False, **fields):  # noqa: B008
    fields = {"written_at": started} | fields
    return DaemonNote(id=name, controller=controller, choice=choice, started_at=started, **fields)


def verdict(name="_schemas", *, daemons=(), note=None, stored=None, cluster="a", own=None):
    """`cluster` is the topic's id in the controller log, False if it is not there, None without that log."""
    record = CoverageRecord(daemons=tuple(daemons), topics={name: note} if note else {})
    listed = {name: ClusterTopic(topic_id=cluster)} if cluster else {}
    topics = None if cluster is None else ClusterTopics(topics=listed, at=NOW - 1)
    found = judge(record, topics, {name: stored} if stored else {}, now=NOW, own=own)
    reasons = [f"FAILS {each.reason}" for each in found.unprotected] + [each.reason for each in found.noted]
    (only,) = reasons + ["protected"] * len(found.protected) or [None]
    return only


GLOB = daemon(choice=TopicSelector(include=("orders-*",)))
CASES = {
    "only the controller log is backed up": ({}, "FAILS not_backed_up"),
    "its daemon no longer names it": ({"name": "pay", "stored": OLD, "daemons": [daemon()]}, "deselected"),
    "it is fresh": ({"stored": FRESH}, "protected"),
    "its daemon has stopped": ({"stored": OLD}, "FAILS stale"),
    "a daily run says so": ({"stored": OLD, "daemons": [daemon(stale_after=90000)]}, "protected"),
    "it is quiet, and no daemon left a word": ({"stored": StoredTopic(captured_at=1)}, "unconfirmed"),
    "a daemon never got it in sync": ({"stored": StoredTopic(), "daemons": [daemon()]}, "FAILS stale"),
    "its settings are not stored": ({"stored": StoredTopic(has_settings=False)}, "FAILS no_settings"),
    "it was created again": ({"stored": OLD, "cluster": "b"}, "FAILS not_backed_up"),
    "the controller log is behind its new timeline": ({"stored": FRESH, "cluster": "b"}, "protected"),
    "it is newer than the controller log": ({"stored": FRESH, "cluster": False}, "protected"),
    "an ACL hides it": ({"stored": OLD, "note": MISSED}, "FAILS missing"),
    "it is hidden or deleted": ({"stored": OLD, "note": MISSED, "cluster": None}, "FAILS missing"),
    "it is deleted": ({"stored": OLD, "note": MISSED, "cluster": False}, "deleted"),
    "a peer can still read it": ({"stored": FRESH, "note": MISSED}, "protected"),
    "it is retired": ({"stored": OLD, "note": replace(MISSED, retired_at=NOW - 1)}, "retired"),
    "it is back after that": ({"stored": FRESH, "note": replace(MISSED, retired_at=NOW - 1)}, "protected"),
    "it is excluded": ({"daemons": [daemon(choice=TopicSelector(exclude=("_sch*",)))]}, "excluded"),
    "topics are off": ({"daemons": [daemon(choice=NO_TOPICS)]}, "excluded"),
    "topics are off for whoever asks": ({"own": NO_TOPICS}, "excluded"),
    "but a daemon wants it": ({"own": NO_TOPICS, "daemons": [daemon()]}, "FAILS not_backed_up"),
    "or whoever asks does": (
        {"own": TopicSelector(), "daemons": [daemon(choice=NO_TOPICS)]},
        "FAILS not_backed_up",
    ),
    "only a daemon has seen it": ({"note": SEEN, "cluster": None}, "FAILS not_backed_up"),
    "its records tell what it is": (
        {"name": "x", "note": TopicNote(system="Debezium")},
        "FAILS not_backed_up",
    ),
    "an ordinary topic": ({"name": "orders-eu"}, None),
    "a glob selects what its login cannot see": (
        {"name": "orders-eu", "daemons": [GLOB]},
        "FAILS not_backed_up",
    ),
    "it is stored, and no longer selected": ({"name": "orders-eu", "stored": OLD}, None),
    "a regular expression skips it": (
        {"name": "orders-eu", "daemons": [daemon(meant=("orders-eu",))], "cluster": None},
        "FAILS not_backed_up",
    ),
    "a misspelt name": (
        {"name": "odrers", "daemons": [daemon(choice=TopicSelector(include=("odrers",)))], "cluster": False},
        "FAILS not_backed_up",
    ),
    "a changelog": ({"name": "app-counts-changelog"}, "changelog"),
    "a changelog that is backed up": (
        {"name": "orders-changelog", "daemons": [GLOB], "stored": FRESH},
        "protected",
    ),
}


@pytest.mark.parametrize(("given", "expected"), CASES.values(), ids=CASES)
def test_a_topic_is_judged(given, expected):
    assert verdict(**given) == expected


@pytest.mark.parametrize(
    ("daemons", "left"),
    [
        ([daemon("old"), daemon("restarted", 5)], ["restarted"]),
        ([daemon("peer", written_at=9), daemon("later", 5)], ["later", "peer"]),
        ([daemon("rolled", written_at=9, stopped=True), daemon("later", 5)], ["later"]),
        ([daemon("dead"), daemon("sidecar", 5, NO_TOPICS, controller=True)], ["dead", "sidecar"]),
        ([daemon("old", controller=True), daemon("off", 5, NO_TOPICS, controller=True)], ["off"]),
    ],
)
def test_a_daemon_replaces_only_one_that_had_its_job_before_it(daemons, left):
    for order in permutations(daemons):
        assert [each.id for each in merge(CoverageRecord(daemons=(each,)) for each in order).daemons] == left
