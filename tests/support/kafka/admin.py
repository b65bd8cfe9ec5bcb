"""What an operator asks of a `Cluster`, through its AdminClient."""

from contextlib import closing, suppress

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaException, TopicPartition
from confluent_kafka import admin as a


def results(futures):
    return [future.result() for future in futures.values()]


def alter_config(cluster, kind, resource, name, value):
    """None removes the setting. It returns on the commit; `cluster.wait_applied()` waits for the brokers."""
    operation = a.AlterConfigOpType.DELETE if value is None else a.AlterConfigOpType.SET
    entry = a.ConfigEntry(name, value, incremental_operation=operation)
    changed = a.ConfigResource(kind, resource, incremental_configs=[entry])
    results(cluster.admin().incremental_alter_configs([changed]))


def delete_records(cluster, topic, before):
    results(cluster.admin().delete_records([TopicPartition(topic, 0, before)]))


def commit_offsets(cluster, group, offsets, metadata=""):
    """`offsets` is by topic, for partition 0. A coordinator refuses commits while it is loading."""
    wanted = [TopicPartition(topic, 0, offset, metadata) for topic, offset in offsets.items()]
    _as_consumer(cluster, group, lambda consumer: consumer.commit(offsets=wanted, asynchronous=False))


def _as_consumer(cluster, group, ask):
    """librdkafka's AdminClient aborts the process if it has to look for a coordinator twice."""
    settings = {"group.id": group, "enable.auto.commit": False, "isolation.level": "read_uncommitted"}
    settings |= {"bootstrap.servers": cluster.bootstrap_servers, "log_level": 0}

    def answered():
        with suppress(KafkaException):
            return not any(each.error for each in ask(consumer))

    with closing(Consumer(settings)) as consumer:
        cluster.wait_for(answered, f"the coordinator of {group!r}")


def group_offsets(cluster, group):
    """The group's commits, as TopicPartitions."""
    anything = [TopicPartition("__consumer_offsets", 0)]
    _as_consumer(cluster, group, lambda consumer: consumer.committed(anything, timeout=30))
    asked = [ConsumerGroupTopicPartitions(group)]

    def answer():
        (reply,) = cluster.admin().list_consumer_group_offsets(asked, require_stable=True).values()
        return not reply.exception() and reply.result()

    return cluster.wait_for(answer, "the coordinator").topic_partitions
