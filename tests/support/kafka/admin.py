"""What an operator asks of a `Cluster`, through its AdminClient."""

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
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
    asked = [ConsumerGroupTopicPartitions(group, wanted)]

    def accepted():
        (reply,) = cluster.admin().alter_consumer_group_offsets(asked).values()
        return not reply.exception() and not any(each.error for each in reply.result().topic_partitions)

    cluster.wait_for(accepted, "the coordinator to take the commit")


def group_offsets(cluster, group, stable=True):
    """The group's commits, as TopicPartitions."""
    asked = [ConsumerGroupTopicPartitions(group)]

    def answer():
        (reply,) = cluster.admin().list_consumer_group_offsets(asked, require_stable=stable).values()
        return not reply.exception() and reply.result()

    return cluster.wait_for(answer, "the coordinator").topic_partitions
