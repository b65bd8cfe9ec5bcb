"""`logkeel undo` on real Kafka with ACLs on, as a user that has only the documented rights."""

import itertools
import random
import shlex
import time
from contextlib import ExitStack
from functools import partial

import pytest

from logkeel.base.times import iso_time
from tests.support.builders.backups import StoredKraft, run
from tests.support.cli import Daemon
from tests.support.kafka.admin import commit_offsets, group_offsets
from tests.support.kafka.controller_logs import moment_between_changes
from tests.support.kafka.topic_capture import consume, produce
from tests.support.scenarios.kraft_restore import Runbook
from tests.support.scenarios.live_changes import (
    HIDDEN,
    Operator,
    Traffic,
    acl,
    changes,
    cluster_acl,
    codes,
    config,
    entries,
    guarded_cluster,
    quota,
    write_marker,
)

DAY = 86_400_000
OFFSETS = "__consumer_offsets"
_NUMBERS = itertools.count()


class Scene(Operator):
    """Brokers 1 and 101, and a daemon that keeps one log of their state, and the topics `kept-*`."""

    def __init__(self, cluster, folder, log):
        super().__init__(cluster)
        self.store, self.log = folder / "store", log
        self.grant_documented_rights()
        self.set(
            {acl("app", "ALL", "app-", pattern="PREFIXED"): True, acl("app", "READ", "app", "GROUP"): True}
        )
        source = {
            "kraft": {"remote": True, "flush_interval": 0.02},
            "metadata": {"interval": 0.1},
        }
        controllers = {"bootstrap_controllers": cluster.bootstrap_controllers}
        settings = {
            "store": {"url": self.store},
            "kafka": {
                "bootstrap_servers": cluster.bootstrap_servers,
                **(controllers if log == "kraft" else {}),
            },
            "topics": {"include": ["kept-*"], "flush_interval": 0.05, "refresh_interval": 0.2},
            log: source[log],
        }
        self.daemon = Daemon(folder, settings)

    def name(self, prefix="t"):
        return f"{prefix}-{next(_NUMBERS)}"

    def synced(self, *topics):
        now, logs = time.time(), [self.log, *(f"topics/{topic}" for topic in topics)]
        for log in logs:
            since = partial(self.daemon.metric, "last_synced_timestamp_seconds", log=log)
            self.daemon.wait_for(lambda since=since: (since() or 0) > now, f"{log} to be in sync")

    def moment(self):
        """All earlier changes are before it in the backup, and all later ones after it."""
        if self.log == "kraft":
            return iso_time(moment_between_changes(self.cluster) + 1)
        self.wait_applied()
        self.synced()
        moment = int(time.time() * 1000) + 1
        self.synced()
        return iso_time(moment)

    def undo(self, *options, status=0, user="undo"):
        self.wait_applied()
        self.synced()
        return self.run("undo", user, "--store", self.store, "--yes", "--json", *options, status=status)


def scene_of(dist, folder, log, **shape):
    with ExitStack() as stack:
        cluster = stack.enter_context(guarded_cluster(dist, folder / "kafka", brokers=1, **shape))
        made = Scene(cluster, folder, log)
        commit_offsets(cluster, "first", {cluster.create_topic(): 0})
        stack.enter_context(made.daemon)
        made.synced(OFFSETS)
        yield made


@pytest.fixture(scope="module")
def scene(kafka_dist, tmp_path_factory):
    yield from scene_of(kafka_dist, tmp_path_factory.mktemp("undo"), "kraft")


@pytest.fixture
def polling(scene, tmp_path):
    made = Scene(scene.cluster, tmp_path / "polled", "metadata")
    with made.daemon:
        made.synced(OFFSETS)
        yield made


def test_each_kind_of_change_is_undone_while_clients_run(scene):
    topic = scene.cluster.create_topic("app-orders", assignment=[[1]])
    secret = ("config", "broker", "101", "listener.name.sasl.ssl.key.password")
    before = {
        config(topic, "retention.ms"): str(30 * DAY),
        config(topic, "max.message.bytes"): None,
        config(topic, "segment.ms"): str(DAY),
        ("config", "broker", "", "log.cleaner.backoff.ms"): "20000",
        ("config", "broker", "101", "log.cleaner.backoff.ms"): None,
        ("config", "group", "readers", "consumer.session.timeout.ms"): "50000",
        ("config", "client_metrics", "probe", "interval.ms"): "60000",
        secret: "the-old-secret",
        acl("alice", "READ", topic): True,
        acl("alice", "READ"): True,
        acl("mallory", "ALL"): None,
        acl("mallory", "ALL", topic): True,
        acl("bob", "WRITE", "app-", permission="DENY", pattern="PREFIXED"): None,
        quota("alice"): 1e7,
        quota(None, "request_percentage"): None,
        ("user", "mallory"): None,
        ("replicas", topic): (1,),
        ("feature", "streams.version"): 1,
    }
    scene.set({thing: value for thing, value in before.items() if value is not None})
    since = scene.moment()
    mistakes = {
        config(topic, "retention.ms"): str(DAY),
        config(topic, "max.message.bytes"): "5000",
        config(topic, "segment.ms"): None,
        ("config", "broker", "", "log.cleaner.backoff.ms"): "1000",
        ("config", "broker", "101", "log.cleaner.backoff.ms"): "2000",
        ("config", "group", "readers", "consumer.session.timeout.ms"): None,
        ("config", "client_metrics", "probe", "interval.ms"): "1000",
        secret: "the-new-secret",
        acl("alice", "READ", topic): None,
        acl("mallory", "ALL"): True,
        acl("bob", "WRITE", "app-", permission="DENY", pattern="PREFIXED"): True,
        quota("alice"): None,
        quota(None, "request_percentage"): 900.0,
        ("user", "mallory"): "password",
        ("replicas", topic): (101,),
        ("feature", "streams.version"): 0,
    }
    with Traffic(scene.cluster, topic):
        scene.set(mistakes)
        wrong = scene.read(before)
        assert len(changes(scene.undo("--since", since, "--dry-run"))) == len(mistakes)
        assert scene.read(before) == wrong

        done = scene.undo("--since", since)
        scene.wait_for_replicas(topic, (1,))
    assert scene.read(before) == before | {secret: HIDDEN}
    assert changes(done)[0] == ("change", f"config retention.ms of topic {topic}")
    assert done.json["outcome"]["done"] == len(mistakes)
    assert codes(done, "warnings") == ["records_may_be_gone", "secrets_unchecked", "data_moves"]
    assert "-secret" not in done.out + done.err
    assert changes(scene.undo("--since", since)) == []
    shown = run("show", "--store", scene.store, "--json", "--show-secrets").out
    assert "the-old-secret" in shown and "the-new-secret" not in shown


def test_the_offsets_of_history_choose_changes_and_a_later_one_is_a_conflict(scene):
    topic = scene.cluster.create_topic(scene.name(), config={"segment.ms": DAY})
    first, second, later = (config(topic, key) for key in ("segment.ms", "flush.ms", "max.message.bytes"))
    since = scene.moment()
    scene.set({first: str(2 * DAY), second: "5000"})
    scene.synced()
    hint = run("history", "--store", scene.store, "--since", since, "--topic", topic).err
    words = shlex.split(hint.partition("\n  logkeel undo")[2])
    assert words[:4] == ["--store", str(scene.store), "--bootstrap-servers", "$BROKERS"]
    chosen = words[4:]
    scene.set({first: str(3 * DAY), later: "5000"})

    (conflict,) = entries(scene.undo(*chosen, status=1))
    assert conflict["code"] == "conflict"
    assert [conflict[key] for key in ("before", "after", "current")] == [str(n * DAY) for n in (1, 2, 3)]
    assert scene.read([first, second, later]) == {first: str(3 * DAY), second: None, later: "5000"}
    assert scene.undo(*chosen, "--force").json["plan"]["settled"] == 1
    assert scene.read([first, later]) == {first: str(DAY), later: "5000"}


def test_what_destroys_records_takes_its_own_flag_and_what_cannot_be_undone_is_listed(scene):
    topic, created, user = scene.cluster.create_topic(scene.name()), scene.name(), ("user", scene.name())
    retention, grant = config(topic, "retention.ms"), acl("carol", "READ", topic)
    scene.set({user: "one"})
    since = scene.moment()
    scene.set({retention: str(8 * DAY), ("topic", created): 1, ("topic", topic): 3, user: "two", grant: True})
    things = [retention, ("topic", created), grant]

    for_good = ["too_many_partitions", "password_needed"]
    cautious = scene.undo("--since", since, "--force", status=1)
    assert codes(cautious) == ["would_delete_topic", "would_lose_records", *for_good]
    assert list(scene.read(things).values()) == [str(8 * DAY), 1, None]
    assert codes(scene.undo("--since", since, "--delete-topics", "--allow-record-loss", status=1)) == for_good
    assert list(scene.read(things).values()) == [None, None, None]


def values_in(scene, topic, partitions=2):
    return [
        (p, offset, value)
        for p, offset, _, value in consume(scene.cluster.bootstrap_servers, topic, partitions)
    ]


def deleted_with_records(scene, **settings):
    """A marker takes up offset 1 of its first partition, so the records after it return at other offsets."""
    cluster, servers = scene.cluster, scene.cluster.bootstrap_servers
    topic = cluster.create_topic(scene.name("kept"), 2, 2, config={"segment.ms": DAY, **settings})
    produce(servers, topic, [b"a"])
    write_marker(cluster, topic)
    produce(servers, topic, [b"b", b"c"])
    produce(servers, topic, [b"other"], partition=1)
    commit_offsets(cluster, f"{topic}-reader", {topic: 3})
    scene.synced(topic, OFFSETS)
    since = scene.moment()
    cluster.delete_topic(topic)
    cluster.wait_for(lambda: not group_offsets(cluster, f"{topic}-reader"), "the offsets to go")
    if scene.log == "metadata":  # the tombstones are then before the time at which a poll dates the deletion
        scene.synced(OFFSETS)
    return topic, since


RESTORED = [(0, 0, b"a"), (0, 1, b"b"), (0, 2, b"c"), (1, 0, b"other")]


@pytest.mark.parametrize("log", ["scene", pytest.param("polling", marks=pytest.mark.long)])
def test_a_deleted_topic_returns_with_its_records_and_its_groups_resume_at_theirs(request, log):
    scene = request.getfixturevalue(log)
    topic, since = deleted_with_records(scene)
    done = scene.undo("--since", since, "--topic", "kept-*")
    assert [each["groups"] for each in done.json["plan"]["topics"]] == [[f"{topic}-reader"]]
    assert values_in(scene, topic) == RESTORED
    assert [each.offset for each in group_offsets(scene.cluster, f"{topic}-reader")] == [2]
    shape = scene.read([config(topic, "segment.ms"), config(topic, "retention.ms"), ("replicas", topic)])
    assert [*list(shape.values())[:2], len(shape["replicas", topic])] == [str(DAY), None, 2]

    produce(scene.cluster.bootstrap_servers, topic, [b"new"])
    again = scene.undo("--since", since, "--topic", topic, "--recreated", "replace", "--delete-topics")
    assert (changes(again), again.json["plan"]["topics"], again.json["outcome"]) == ([], [], None)


def test_a_topic_that_was_created_again_is_replaced_only_on_an_answer(scene):
    topic, since = deleted_with_records(scene, **{"retention.ms": 1_800_000})
    produce(scene.cluster.bootstrap_servers, scene.cluster.create_topic(topic), [b"newer"])
    options = ["--since", since, "--topic", topic]
    assert codes(scene.undo(*options, "--force", "--delete-topics", status=1)) == ["topic_recreated"]
    kept = scene.undo(*options, "--recreated", "keep", status=1)
    assert codes(kept) == ["would_lose_records", "records_not_restored"]
    assert values_in(scene, topic) == [(0, 0, b"newer")]

    asked = scene.run(
        "undo", "undo", "--store", scene.store, "--json", *options, stdin="replace\ny\n", status=1
    )
    assert changes(asked) == [("remove", f"topic {topic}"), ("add", f"topic {topic}")]
    assert values_in(scene, topic) == RESTORED
    retention = config(topic, "retention.ms")
    assert codes(asked) == ["would_lose_records"] and scene.read([retention]) == {retention: "-1"}
    scene.undo(*options, "--allow-record-loss")
    assert scene.read([retention]) == {retention: "1800000"}


def test_a_topic_that_was_not_backed_up_returns_empty_and_as_before_the_first_mistake(scene):
    topic = scene.cluster.create_topic(scene.name(), 3, config={"retention.ms": 9 * DAY})
    since, retention = scene.moment(), config(topic, "retention.ms")
    scene.set({retention: "1000", ("topic", topic): None})
    assert codes(scene.undo("--since", since, status=1)) == ["records_lost"]
    assert scene.read([("topic", topic), retention]) == {("topic", topic): 3, retention: str(9 * DAY)}
    assert changes(scene.undo("--since", since, "--delete-topics", status=1)) == []


def test_the_login_keeps_its_rights_unless_told_and_then_loses_them_last(scene):
    since = scene.moment()
    own = [cluster_acl("limited", each) for each in ("ALTER", "ALTER_CONFIGS")]
    other = {quota("dave"): 5e6, acl("dave", "READ"): True}
    scene.set(dict.fromkeys(own, True) | other)
    options = ["--since", since, "--kind", "acls,quotas"]
    assert codes(scene.undo(*options, "--dry-run", user="limited", status=1)) == ["would_lock_out"] * 2
    done = scene.undo(*options, "--allow-lockout", user="limited")
    assert done.json["outcome"]["done"] == 4
    assert not any(scene.read([*own, *other]).values())


def test_a_change_that_the_backup_lacks_is_never_taken_for_nothing_to_undo(scene):
    since = scene.moment()
    scene.synced()
    scene.daemon.kill()
    try:
        scene.set({quota("erin"): 5e6})
        result = scene.run("undo", "undo", "--store", scene.store, "--since", since, "--json", status=1)
    finally:
        scene.daemon.start()
    (behind,) = entries(result)
    assert (behind["code"], behind["subjects"]) == (
        "backup_behind",
        ["quota producer_byte_rate of user erin"],
    )


def test_what_changes_while_the_question_waits_is_not_overwritten(scene, monkeypatch):
    since, busy, quiet = scene.moment(), quota("frank"), quota("grace")
    scene.set({busy: 1e6, quiet: 1e6})
    scene.synced()
    monkeypatch.setattr("builtins.input", lambda _: scene.set({busy: 2e6}) or "y")
    result = scene.run("undo", "undo", "--store", scene.store, "--since", since, "--json", status=1)
    assert codes(result) == ["changed_meanwhile"]
    assert scene.read([busy, quiet]) == {busy: 2e6, quiet: None}


def test_another_cluster_is_refused_and_so_is_an_offset_without_a_change(scene, tmp_path):
    StoredKraft(tmp_path).fill()
    refused = scene.run("undo", "undo", "--store", tmp_path, "--offset", 20, "--yes", "--json", status=1)
    assert refused.facts("other_cluster") == [{"backed_up": "made-up", "live": scene.cluster.cluster_id}]
    for wrong in (["--offset", 0], ["--offset", 10**9], ["--since", "1h", "--topic", "no-such-topic"]):
        assert not scene.undo(*wrong, status=2).out


def test_what_the_cluster_was_founded_with_is_never_undone(scene):
    everything = scene.undo("--since", "1d", "--kind", "feature,config", "--dry-run", status=None)
    named = str(changes(everything)) + str(entries(everything))
    assert "metadata.version" not in named and "min.insync.replicas" not in named


def test_a_polled_backup_undoes_what_it_saw_and_never_writes_a_secret_that_it_did_not(polling):
    secret, grant = ("config", "broker", "1", "listener.name.sasl.ssl.key.password"), acl("heidi", "READ")
    polling.set({secret: "unseen", grant: True})
    since = polling.moment()
    polling.set({secret: None, grant: None})
    done = polling.undo("--since", since, status=1)
    assert (done.json["plan"]["log"], codes(done)) == ("metadata", ["value_unknown"])
    assert polling.read([secret, grant]) == {secret: None, grant: True}
    early = polling.undo("--since", "1d", "--kind", "acl", "--dry-run", status=1)
    assert "before_backup" in codes(early) and "User:undo" not in str(changes(early)) + str(entries(early))


def test_the_runbook_finds_the_mistake_and_undoes_it(scene):
    grant = acl("ivan", "READ")
    scene.set({grant: True})
    moment = scene.moment()
    scene.set({grant: None})
    scene.synced()
    book = Runbook("bad-change.md", STORE=scene.store, BROKERS=scene.cluster.bootstrap_servers, MOMENT=moment)
    assert "ACL removed: ALLOW User:ivan" in book.next().out
    book.next()
    assert scene.read([grant]) == {grant: True}
    assert "User:ivan" not in book.next().out
    assert not book.left


def undo_a_random_window(scene, seed):
    """The model is a list of states. Each thing has a few values, so that changes cancel and recur."""
    chance = random.Random(seed)
    topics = [scene.cluster.create_topic(scene.name(), assignment=[[1, 101]]) for _ in range(2)]
    user = scene.name("user")
    domains = {
        **{config(topic, "retention.ms"): [None, str(DAY), str(20 * DAY)] for topic in topics},
        **{config(topic, "cleanup.policy"): [None, "compact"] for topic in topics},
        **{("replicas", topic): [(1, 101), (101, 1)] for topic in topics},
        **{acl(user, "READ", topic): [None, True] for topic in (*topics, "*")},
        **{quota(user, key): [None, 1e6, 2e6] for key in ("producer_byte_rate", "consumer_byte_rate")},
        ("config", "client_metrics", user, "interval.ms"): [None, "1000", "2000"],
        ("topic", scene.name()): [None, 1],
    }
    states, moments = [{thing: values[0] for thing, values in domains.items()}], []
    for _ in range(3):
        moments.append(scene.moment())
        old = states[-1]
        things = chance.sample(sorted(domains), 6)
        made = {thing: chance.choice([x for x in domains[thing] if x != old[thing]]) for thing in things}
        made = {thing: value for thing, value in made.items() if thing[0] != "topic" or value}
        scene.set(made)
        states.append(old | made)
    first = chance.randrange(3)
    last = chance.randrange(first + 1, 4)
    force = chance.random() < 0.3
    before, after, live = states[first], states[last], states[-1]
    touched = [thing for thing in domains if before[thing] != after[thing]]
    conflicts = [x for x in touched if live[x] not in (before[x], after[x]) and not force]
    expected = live | {thing: before[thing] for thing in touched if thing not in conflicts}

    options = ["--since", moments[first], "--delete-topics", "--allow-record-loss"]
    options += [*(["--until", moments[last]] if last < 3 else []), *(["--force"] if force else [])]
    done = scene.undo(*options, status=int(bool(conflicts)))
    assert codes(done) == ["conflict"] * len(conflicts)
    assert scene.read(domains) == expected
    assert changes(scene.undo(*options, status=int(bool(conflicts)))) == []


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 20))])
def test_a_random_window_is_undone_as_the_model_says(scene, seed):
    undo_a_random_window(scene, seed)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(20, 26))
def test_so_it_is_from_a_polled_backup(polling, seed):
    undo_a_random_window(polling, seed)


@pytest.mark.long
def test_so_it_is_on_the_oldest_release_where_an_upgrade_cannot_be_undone(oldest_kafka_dist, tmp_path):
    for scene in scene_of(oldest_kafka_dist, tmp_path, "kraft", format_args=["--release-version", "3.7-IV0"]):
        since = scene.moment()
        scene.set({("feature", "metadata.version"): 21})
        assert codes(scene.undo("--since", since, "--kind", "feature", status=1)) == ["feature_fixed"]
        for seed in range(30, 34):
            undo_a_random_window(scene, seed)
