"""Replicated topics while brokers and daemons fail. The producer's acknowledgements are the oracle."""

import itertools
import threading
import time

import pytest
from confluent_kafka import ElectionType, TopicPartition

from tests.support.cli import logkeel
from tests.support.kafka.cluster import Cluster
from tests.support.kafka.topic_capture import (
    PATIENCE,
    capture_config,
    capturing,
    catch_up,
    consume,
    produce,
    producer,
    stored,
    timelines,
)

A, B = 101, 102


@pytest.fixture(
    scope="module",
    params=["kafka_dist", pytest.param("oldest_kafka_dist", marks=pytest.mark.long)],
    ids=["newest", "oldest"],
)
def two_brokers(request, tmp_path_factory):
    dist, folder = request.getfixturevalue(request.param), tmp_path_factory.mktemp("kafka")
    properties = {"auto.leader.rebalance.enable": False}
    with Cluster(dist, folder, controllers=1, brokers=[A, B], properties=properties) as cluster:
        yield cluster


@pytest.fixture
def kafka(two_brokers):
    return two_brokers.start()


class SteadyWrites:
    """A record to every partition, some thirty times a second, until the block is left."""

    def __init__(self, cluster, topics, partitions):
        self.acknowledged = {topic: [] for topic in topics}
        self._cluster = cluster
        self._places = list(itertools.product(topics, range(partitions)))
        self._counts = dict.fromkeys(self._places, 0)
        settings = {"enable.idempotence": True, "reconnect.backoff.max.ms": 500, "message.timeout.ms": 0}
        self._client = producer(cluster.bootstrap_servers, **settings)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._write)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, error, *_):
        self._done.set()
        self._thread.join()
        assert error or self._client.flush(PATIENCE) == 0

    def go_on(self):
        """Until every partition has acknowledged some more."""
        before = dict(self._counts)
        self._cluster.wait_for(
            lambda: all(self._counts[place] >= before[place] + 10 for place in before), "more writes"
        )

    def _write(self):
        for number in itertools.count():
            for topic, partition in self._places:
                self._client.produce(topic, b"%d" % number, partition=partition, on_delivery=self._note)
            self._client.poll(0)
            if self._done.wait(0.03):
                return

    def _note(self, error, m):
        if not error:
            self.acknowledged[m.topic()].append((m.partition(), m.offset(), m.key(), m.value()))
            self._counts[m.topic(), m.partition()] += 1


def agreed(cluster, topic, fact):
    """`fact(partition)` for each partition in order, or None unless all running brokers say the same."""

    def facts(view):
        return [fact(each) for each in sorted(view.topics[0].partitions, key=lambda p: p.partition_index)]

    first, *others = (view and facts(view) for view in cluster.views(topic))
    return first if all(other == first for other in others) else None


def leaders_of(cluster, topic):
    return agreed(cluster, topic, lambda partition: partition.leader_id)


def wait_in_sync(cluster, topic, brokers):
    cluster.wait_for(
        lambda: all(agreed(cluster, topic, lambda partition: set(partition.isr_nodes) == brokers) or [False]),
        f"{brokers} to be the replicas in sync",
    )


def elect_preferred(cluster, topic, leaders):
    def elected():
        asked = [TopicPartition(topic, index) for index in range(len(leaders))]
        cluster.admin().elect_leaders(ElectionType.PREFERRED, asked).result()
        return leaders_of(cluster, topic) == leaders

    cluster.wait_for(elected, "the preferred leaders")


async def assert_all_is_stored(cluster, store, writes, partitions):
    for topic, acknowledged in writes.acknowledged.items():
        records = await stored(store, topic)
        assert set(acknowledged) <= set(records)
        assert records == consume(cluster.bootstrap_servers, topic, partitions)
        (timeline,) = await timelines(store, topic)
        assert not (await timeline.scan()).gaps
    logkeel("verify", "--store", store)


async def test_restarts_leader_moves_and_kills_lose_no_acknowledged_record(kafka, daemon_factory, tmp_path):
    topic, store = kafka.create_topic(assignment=[[A, B], [B, A], [A, B]]), tmp_path / "store"
    config, log = capture_config(kafka.bootstrap_servers, store, [topic]), f"topics/{topic}"
    config["archive"] |= {"consolidate_interval": 1, "grace": 1}
    daemon = daemon_factory(config)

    def keeps_up():
        writes.go_on()
        daemon.wait_synced(log)

    with SteadyWrites(kafka, [topic], 3) as writes:
        keeps_up()
        kafka.node(A).stop()
        keeps_up()
        assert leaders_of(kafka, topic) == [B, B, B]

        daemon.kill()
        kafka.start()
        wait_in_sync(kafka, topic, {A, B})
        daemon.start()
        keeps_up()
        elect_preferred(kafka, topic, [A, B, A])
        keeps_up()

        kafka.node(B).kill()
        daemon.kill()
        daemon.start()  # it finds a partition whose leader is dead
        keeps_up()
        assert leaders_of(kafka, topic) == [A, A, A]
        kafka.start()
        wait_in_sync(kafka, topic, {A, B})

        daemon.kill()
        elect_preferred(kafka, topic, [A, B, A])
        writes.go_on()
        daemon.start()
        keeps_up()
    daemon.wait_synced(log)
    daemon.kill()
    await assert_all_is_stored(kafka, store, writes, 3)


async def test_replicas_that_join_leave_and_die_lose_no_acknowledged_record(kafka, daemon_factory, tmp_path):
    topics, store = [kafka.create_topic(assignment=[[A, B], [B, A]]) for _ in range(4)], tmp_path / "store"
    config = capture_config(kafka.bootstrap_servers, store, topics, group=topics[0], group_timeout=6)
    logs = sorted(f"topics/{topic}" for topic in topics)

    def share_of(daemon):
        return [each.labels["log"] for each in daemon.samples() if each.name == "logkeel_timeline"]

    def share_evenly(*daemons):
        def shared():
            shares = [share_of(daemon) for daemon in daemons]
            joined = all(daemon.metric("topics_group_joined") for daemon in daemons)
            even = {len(share) for share in shares} == {len(logs) // len(daemons)}
            return joined and even and sorted(itertools.chain(*shares)) == logs

        def shared_and_synced():
            name = "logkeel_last_synced_timestamp_seconds"
            samples = (each for daemon in daemons for each in daemon.samples() if each.name == name)
            return sum(each.value > now for each in samples) == len(logs) and shared()

        now = time.time()
        daemons[0].wait_for(shared_and_synced, f"{len(daemons)} replicas to share the topics")

    with SteadyWrites(kafka, topics, 2) as writes:
        first = daemon_factory(config)
        share_evenly(first)
        second = daemon_factory(config)
        share_evenly(first, second)
        writes.go_on()

        assert first.terminate() == 0
        share_evenly(second)
        first.start()
        kafka.node(B).stop()  # it may be the coordinator
        share_evenly(first, second)
        writes.go_on()

        second.kill()
        share_evenly(first)
        writes.go_on()
    share_evenly(first)
    first.kill()
    await assert_all_is_stored(kafka, store, writes, 2)


async def test_an_unclean_election_opens_a_timeline_and_leaves_the_old_one_whole(kafka, tmp_path):
    """One daemon sees it happen. The other returns when the new log has grown past its backup."""
    servers, watching, away = kafka.bootstrap_servers, tmp_path / "watching", tmp_path / "away"
    unclean = {"unclean.leader.election.enable": "true"}
    topic, unharmed = (kafka.create_topic(assignment=[[A, B]], config=unclean) for _ in range(2))
    topics = [topic, unharmed]
    shared, kept = (produce(servers, name, [b"on both"] * 5) for name in topics)
    kafka.node(B).stop()
    wait_in_sync(kafka, topic, {A})
    doomed = produce(servers, topic, [b"on one"] * 5)
    assert await catch_up(capture_config(servers, away, topics)) == {}

    async with capturing(capture_config(servers, watching, topics)) as capture:
        await capture.synced(*topics)
        kafka.node(A).stop()
        kafka.node(B).start()
        kafka.wait_ready()
        kafka.wait_for(lambda: all(leaders_of(kafka, name) == [B] for name in topics), "the election")
        rewritten = produce(servers, topic, [b"afterwards"] * 5) + produce(servers, topic, [b"more"] * 5)
        kept += produce(servers, unharmed, [b"afterwards"])
        await capture.synced(*topics)
        assert [capture.metric("timeline", name) for name in topics] == [2, 1]
    assert await catch_up(capture_config(servers, away, topics)) == {}

    assert rewritten[0][1] == doomed[0][1] == 5
    for store in watching, away:
        assert await stored(store, topic, 1) == shared + doomed
        assert await stored(store, topic, 2) == shared + rewritten
        _, second = await timelines(store, topic)
        assert "truncated to offset 5; the backup reaches 10" in second.info.reason
        assert await stored(store, unharmed) == kept
