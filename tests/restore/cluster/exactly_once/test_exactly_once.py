"""Exactly-once applications on real Kafka lose every disk in mid-flight, are restored, and resume."""

import contextlib
import itertools
import random
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import OffsetSpec
from kio.schema.offset_fetch.v5 import OffsetFetchRequest

from tests.support.cli import logkeel
from tests.support.kafka.admin import results
from tests.support.kafka.cluster import NEVER_FENCED
from tests.support.kafka.topic_capture import producer
from tests.support.kafka.wire import Connection, describe_topics
from tests.support.process import TetheredProcess
from tests.support.scenarios import tiered_cluster as t

HERE = Path(__file__).parent
TOPICS = {"orders": 8, "debits": 2, "credits": 2, "audit": 1, "counts": 1}
STATE = "__transaction_state"
BACKLOG = 200
"""Orders wait at this many, so that a slow machine can work them off after the restore."""
DOUBTS = ("transactions_unproven", "transactions_partial", "positions_unproven")


class Shop:
    """A cluster with a stream of orders, an application, and two daemons that share the topics."""

    def __init__(self, cluster, application, folder):
        self.cluster, self.application, self.folder = cluster, application, folder
        self.store, self.group = folder / "store", "counter" if application == "streams" else "bank"
        self._numbers, self._runs = itertools.count(), itertools.count()
        for name, partitions in TOPICS.items():
            cluster.create_topic(name, partitions, len(cluster.brokers))

    def start(self):
        servers, log, dist = (
            self.cluster.bootstrap_servers,
            self.folder / "application.log",
            self.cluster.dist,
        )
        if self.application == "librdkafka":
            with log.open("ab") as output:
                command = [sys.executable, HERE / "bank.py", servers]
                return contextlib.closing(TetheredProcess(command, stdout=output, stderr=output))
        if self.application == "java":
            return contextlib.closing(dist.with_sources(HERE / "Bank.java").spawn("Bank", servers, log=log))
        dist = dist.with_artifacts("kafka-streams").with_sources(HERE / "CountOrders.java")
        state = self.folder / f"state-{next(self._runs)}"
        return contextlib.closing(dist.spawn("CountOrders", servers, state, log=log))

    def order(self, client):
        number = next(self._numbers)
        client.produce("orders", str(number), partition=number % TOPICS["orders"])

    @contextlib.contextmanager
    def ordering(self):
        client, stop = (
            producer(self.cluster.bootstrap_servers, **{"enable.idempotence": True}),
            threading.Event(),
        )

        def keep_ordering():
            ordered = done = 0
            while not stop.wait(0.025):
                if ordered < done + BACKLOG:
                    self.order(client)
                    ordered += 1
                elif not stop.wait(0.2) and (reply := self.ask_offsets(self.group)):
                    orders = (each for x in reply.topics if x.name == "orders" for each in x.partitions)
                    done = sum(each.committed_offset for each in orders)

        thread = threading.Thread(target=keep_ordering)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            client.purge()

    def lose_everything_in_mid_flight(self, daemon_factory, chance, failover=False):
        cluster, config = self.cluster, t.capture(self.cluster, self.store)
        wanted = [*TOPICS, "counter-*"]
        config["topics"] = {"include": wanted, "group": "logkeel", "refresh_interval": 0.5}
        second = {key: value for key, value in config.items() if key != "kraft"}
        daemons = [daemon_factory(each, wait=False) for each in (config, second)]
        with self.ordering(), self.start():
            self.wait_for_progress()
            for name in cluster.admin().list_topics(timeout=120).topics:
                self.wait_synced(daemons, f"topics/{name}")
            self.wait_synced(daemons, "kraft")
            if failover:
                (state,) = describe_topics(cluster.brokers[0].address(), STATE).topics
                coordinator = cluster.node(state.partitions[0].leader_id)
                chance.choice([coordinator.kill, coordinator.stop])()
                self.wait_for_progress()
            time.sleep(chance.uniform(0.5, 2))
            print("lost at", round(time.time() * 1000))
            for daemon in daemons:
                daemon.kill()
            t.lose_every_disk(cluster)

    def wait_synced(self, daemons, log):
        def synced(daemon):
            with contextlib.suppress(OSError):
                return (daemon.metric("last_synced_timestamp_seconds", log=log) or 0) > now

        now = time.time()
        self.cluster.wait_for(lambda: any(map(synced, daemons)), f"{log} to be in sync")

    def positions(self, group=None):
        group = group or self.group
        return {number: end for (topic, number), end in self.committed(group).items() if topic == "orders"}

    def ask_offsets(self, group):
        """librdkafka's admin client can crash while it waits for a coordinator, so every broker is asked."""
        for node in self.cluster.brokers:
            with contextlib.suppress(OSError), Connection(node.address()) as connection:
                reply = connection.call(OffsetFetchRequest(group_id=group, topics=None))
                if not reply.error_code:
                    return reply
        return None

    def committed(self, group):
        topics = self.cluster.wait_for(lambda: self.ask_offsets(group), "the coordinator").topics
        return {
            (x.name, each.partition_index): each.committed_offset for x in topics for each in x.partitions
        }

    def wait_for_progress(self):
        before = sum(self.positions().values())
        self.cluster.wait_for(lambda: sum(self.positions().values()) > before + 24, "transactions")

    def read(self, topic):
        """By partition: the values that a read_committed consumer gets."""
        settings = {"bootstrap.servers": self.cluster.bootstrap_servers, "group.id": "unused", "log_level": 0}
        settings |= {"enable.partition.eof": True, "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        values, ended = {number: [] for number in range(TOPICS[topic])}, set()
        with contextlib.closing(Consumer(settings)) as consumer:
            consumer.assign([TopicPartition(topic, number, -2) for number in values])
            while ended != values.keys():
                message = consumer.poll(240)
                if not message.error():
                    values[message.partition()].append(message.value().decode())
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    ended.add(message.partition())
        return values

    def all_of(self, topic):
        return Counter(itertools.chain(*self.read(topic).values()))

    def check_books(self):
        """Before anything resumes: just the orders below the group's offsets are booked, each once."""
        orders = self.read("orders")
        done = Counter(each for number, end in self.positions().items() for each in orders[number][:end])
        assert done and done.total() == sum(self.positions().values())
        assert self.all_of("debits") == self.all_of("credits") == done
        audited = {each for number, end in self.positions("auditor").items() for each in orders[number][:end]}
        assert audited <= self.all_of("audit").keys()

    def resume_and_count(self):
        client = producer(self.cluster.bootstrap_servers, **{"enable.idempotence": True})
        for _ in range(16):
            self.order(client)
        assert client.flush(240) == 0
        orders = self.all_of("orders")
        ends = {TopicPartition("orders", number): OffsetSpec.latest() for number in range(TOPICS["orders"])}
        total = sum(each.offset for each in results(self.cluster.admin().list_offsets(ends)))
        with self.start():
            self.cluster.wait_for(lambda: sum(self.positions().values()) == total, "the last order")
            if self.application == "streams":
                wanted = {f"{digit}={count}" for digit, count in Counter(each[-1] for each in orders).items()}
                self.cluster.wait_for(lambda: self.all_of("counts").keys() >= wanted, "the counts")
                self.cluster.wait_for(self.streams_is_done, "the repartitioned orders")
                counts = dict(each.split("=") for each in self.read("counts")[0])
                assert {f"{digit}={count}" for digit, count in counts.items()} == wanted
                return
            for topic in ("debits", "credits"):  # a marker is written after the group has its offset
                self.cluster.wait_for(lambda topic=topic: self.all_of(topic).keys() >= orders.keys(), topic)
                assert self.all_of(topic) == orders
            if self.application == "librdkafka":
                self.cluster.wait_for(lambda: self.all_of("audit").keys() >= orders.keys(), "the audit")

    def streams_is_done(self):
        """Nothing but markers follows its position in the repartition topic."""
        found = {key: offset for key, offset in self.committed("counter").items() if key[0] != "orders"}
        ends = results(
            self.cluster.admin().list_offsets({TopicPartition(*key): OffsetSpec.latest() for key in found})
        )
        return all(end.offset - offset <= 1 for offset, end in zip(found.values(), ends, strict=True))


def survive(shop, daemon_factory, seed, failover=False):
    shop.lose_everything_in_mid_flight(daemon_factory, random.Random(seed), failover)
    plan = t.restore(shop.store, shop.folder / "to", "--json")
    print(plan.facts("cut_back"), plan.facts("commits_completed"))
    assert not [code for code in DOUBTS if plan.facts(code)]
    t.boot(shop.cluster, shop.folder / "to")
    if shop.application != "streams":
        shop.check_books()
    shop.resume_and_count()


def test_the_bank_books_every_order_once(cluster_factory, daemon_factory, tmp_path):
    cluster = cluster_factory(combined=1, properties=NEVER_FENCED)
    survive(Shop(cluster, "librdkafka", tmp_path), daemon_factory, seed=0)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("application", ["librdkafka", "java", "streams"])
def test_thirty_rounds(application, seed, request, cluster_factory, daemon_factory, tmp_path):
    """Two in ten have three brokers and lose their coordinator first. One is on Kafka 3.9."""
    failover = seed % 5 == 1
    dist = request.getfixturevalue("oldest_kafka_dist" if seed == 2 else "kafka_dist")
    shape = {"controllers": 1, "brokers": 3} if failover else {"combined": 1, "properties": NEVER_FENCED}
    survive(Shop(cluster_factory(dist, **shape), application, tmp_path), daemon_factory, seed, failover)


@pytest.mark.long
@pytest.mark.parametrize("application", ["librdkafka", "java"])
def test_the_bank_moves_into_a_new_cluster(application, cluster_factory, daemon_factory, tmp_path):
    shop = Shop(cluster_factory(combined=1, properties=NEVER_FENCED), application, tmp_path)
    shop.lose_everything_in_mid_flight(daemon_factory, random.Random(0))
    shop.cluster = cluster_factory(combined=1, properties=NEVER_FENCED)
    where = ("--store", shop.store, "--bootstrap-servers", shop.cluster.bootstrap_servers, "--yes")
    logkeel("restore", "topic", "*", *where)
    logkeel("restore", "groups", "--exclude-group", "logkeel", *where)
    shop.check_books()
    shop.resume_and_count()
