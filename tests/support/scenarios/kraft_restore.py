"""What the scenarios on real Kafka share: runbooks, clients, and an operator's moves."""

import re
import shlex
import shutil
import subprocess
import threading
from contextlib import closing, suppress
from string import Template

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicCollection, TopicPartition
from confluent_kafka import admin as a

from tests.support.cli import logkeel
from tests.support.kafka.admin import results
from tests.support.kafka.controller_logs import sidecar_config
from tests.support.kafka.wire import describe_topics, kafka_id
from tests.support.machine import ROOT

RUNBOOKS = ROOT / "docs" / "runbooks"
RELEASES = ["kafka_dist", pytest.param("oldest_kafka_dist", marks=pytest.mark.long)]
QUIET = {"log_level": 0, "reconnect.backoff.max.ms": 500, "topic.metadata.refresh.interval.ms": 1000}


class Runbook:
    """A page's commands for a restore by hand, in order. Each is run as written, and confirmed."""

    def __init__(self, page, **variables):
        blocks = re.findall(r"```sh\n(.*?)```", (RUNBOOKS / page).read_text(), re.DOTALL)
        lines = "".join(blocks).replace("\\\n", " ").splitlines()
        self.left = [shlex.split(line)[1:] for line in lines if re.match("logkeel (?!recover )", line)]
        self.variables = variables
        self._current = None

    def next(self, *more, **options):
        self._current = self.left.pop(0)
        return self.again(*more, **options)

    def again(self, *more, status=0, **variables):
        self.variables |= variables
        words = [Template(word).substitute(self.variables) for word in self._current]
        return logkeel(*words, *more, status=status, stdin="y\n")

    def on_each(self, hosts):
        """The next command, once with each host's variables."""
        self._current = self.left.pop(0)
        for variables in hosts:
            assert "Following the plan" in self.again(**variables).out

    def finish(self, cluster, *more):
        """The last command of each page."""
        result = self.next("--wait", "200s", *more, BROKERS=cluster.bootstrap_servers)
        assert "The cluster matches the plan" in result.out
        assert not self.left
        return result


def at(node):
    return {"NODE_ID": node.id, "LOG_DIR": node.metadata_log_dir}


def sidecar(node, store):
    return sidecar_config(node.cluster, node, {"url": store}, archive={"gap_wait": "1s"})


def set_log_aside(node, kept):
    kept.mkdir(parents=True)
    shutil.move(node.metadata_partition_dir, kept)
    shutil.copy(node.metadata_log_dir / "meta.properties", kept)
    return kept


def restore(store, node, *options, status=0):
    """As the runbooks do it: with the cluster's addresses, and no other option."""
    cluster = node.cluster
    where = ["--node-id", node.id, "--to", node.metadata_log_dir]
    where += ["--bootstrap-controllers", cluster.bootstrap_controllers]
    where += ["--bootstrap-servers", cluster.bootstrap_servers] if cluster.brokers else []
    return logkeel("restore", "kraft", "--store", store, *where, "--yes", *options, status=status)


def finish(cluster, *options, wait="200s", status=0):
    asked = ["--finish", "--wait", wait, "--bootstrap-servers", cluster.bootstrap_servers]
    return logkeel("restore", "kraft", *asked, "--yes", *options, status=status)


def codes(entries):
    return [each["code"] for each in entries]


def run_renames(printed):
    """The `mv` commands that logkeel has printed. Returns how many."""
    commands = [line for line in printed.splitlines() if line.lstrip().startswith(("mv ", "rm "))]
    for line in commands:
        subprocess.run(["sh", "-c", line], check=True)
    return len(commands)


def check(store, plan, cluster, *options, wait="200s", status=0):
    asked = ["--check", "--wait", wait, "--bootstrap-servers", cluster.bootstrap_servers]
    return logkeel("restore", "kraft", "--store", store, "--plan", plan, *asked, *options, status=status)


def acl(user, cls=a.AclBinding):
    pattern, allow = a.ResourcePatternType.LITERAL, a.AclPermissionType.ALLOW
    return cls(a.ResourceType.TOPIC, "orders", pattern, f"User:{user}", "*", a.AclOperation.READ, allow)


def scram_user(name):
    return a.UserScramCredentialUpsertion(
        name, a.ScramCredentialInfo(a.ScramMechanism.SCRAM_SHA_256, 4096), b"dummy"
    )


def principals(cluster):
    anything = a.AclBindingFilter(
        a.ResourceType.ANY,
        None,
        a.ResourcePatternType.ANY,
        None,
        None,
        a.AclOperation.ANY,
        a.AclPermissionType.ANY,
    )
    return sorted(binding.principal for binding in cluster.admin().describe_acls(anything).result())


def topic_config(cluster, topic, name):
    return results(cluster.admin().describe_configs([a.ConfigResource("topic", topic)]))[0][name].value


def topic_id(cluster, topic):
    return str(results(cluster.admin().describe_topics(TopicCollection([topic])))[0].topic_id)


def partition_of(broker, topic):
    """Partition 0, as one broker sees it."""
    reply = describe_topics(broker.address(), topic)
    return reply.topics[0].partitions[0] if reply and reply.topics[0].partitions else None


def produce(cluster, topic, values, partition=0, **config):
    """With acks=all. Every value must be acknowledged."""
    errors = []
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, "acks": "all", **QUIET, **config})
    for value in values:
        producer.produce(topic, value, partition=partition, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(200) == 0
    assert errors == [None] * len(values)


def consume(cluster, topic, partitions=1, **config):
    """Every value up to the high watermarks."""
    settings = {"bootstrap.servers": cluster.bootstrap_servers, "group.id": "unused", **QUIET}
    consumer = Consumer(settings | {"enable.partition.eof": True, "enable.auto.commit": False} | config)
    values, ended = [], set()

    def at_the_end():
        while (message := consumer.poll(0.2)) is not None:
            if not message.error():
                values.append(message.value())
            elif message.error().code() == KafkaError._PARTITION_EOF:
                ended.add(message.partition())
        return len(ended) == partitions

    try:
        consumer.assign([TopicPartition(topic, number, -2) for number in range(partitions)])
        cluster.wait_for(at_the_end, f"the end of {topic}")
    finally:
        consumer.close()
    return values


class Load:
    """An idempotent acks=all producer that runs until the block ends."""

    def __init__(self, cluster, topic):
        self.acknowledged, self.errors = [], []
        self._cluster, self._topic, self._done = cluster, topic, threading.Event()
        self._producer = Producer(
            {"bootstrap.servers": cluster.bootstrap_servers, "enable.idempotence": True, **QUIET}
        )
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, failure, *_):
        self._done.set()
        self._thread.join()
        assert failure or self._producer.flush(200) == 0

    def wait_for_more(self):
        wanted = len(self.acknowledged) + 10
        self._cluster.wait_for(lambda: len(self.acknowledged) >= wanted, "more records to be acknowledged")

    def _run(self):
        number = 0
        while not self._done.wait(0.05):
            self._producer.produce(self._topic, b"%d" % number, on_delivery=self._delivered)
            self._producer.poll(0)
            number += 1

    def _delivered(self, error, message):
        (self.errors if error else self.acknowledged).append(error or message.value())


def create_topic(config, name, assignment):
    """Through one broker, while others may be frozen."""
    admin = a.AdminClient(config | QUIET)
    admin.create_topics([a.NewTopic(name, len(assignment), replica_assignment=assignment)])[name].result()


def format_controllers(cluster):
    """As a launcher does on finding their disks empty."""
    voters = ",".join(f"{node.id}@{node.controller_address}:{kafka_id()}" for node in cluster.controllers)
    cluster.format(cluster.controllers, *(["--initial-controllers", voters] if cluster.dynamic else []))


def group_offset(cluster, commit=None):
    """That of group `billing` on `orders-0`, after committing one if it is given.

    Not by the AdminClient: librdkafka aborts the process when the coordinator of one goes away.
    """
    consumer = Consumer({"bootstrap.servers": cluster.bootstrap_servers, "group.id": "billing", **QUIET})

    def answer():
        with suppress(KafkaException):
            if commit is not None:
                consumer.commit(offsets=[TopicPartition("orders", 0, commit)], asynchronous=False)
            return consumer.committed([TopicPartition("orders", 0)], timeout=30)

    with closing(consumer):
        return cluster.wait_for(answer, "the group's coordinator")[0].offset
