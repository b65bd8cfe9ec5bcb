"""How a running cluster differs from a backed-up state. No I/O."""

from dataclasses import replace

from logkeel.live.merge import merged
from logkeel.live.served import Served
from logkeel.live.settings import HIDDEN, same_value
from logkeel.metadata.describe.changes import Change
from logkeel.metadata.describe.diff import diff
from logkeel.metadata.state.cluster import ClusterState

_PORTABLE = ("topic", "partition", "config", "acl", "quota", "scram_credential", "feature")


def differences(
    state: ClusterState, served: Served, *, same_cluster: bool, show_secrets: bool
) -> list[Change]:
    """What brokers do not tell counts as unchanged.

    In another cluster, topics go by name, and neither its nodes nor the placement of replicas are compared.
    """
    if same_cluster:
        return diff(state, merged(state, served), show_secrets=show_secrets)
    live = merged(state, served)
    for name, topic_id in state.topic_ids.items():
        if (topic := live.topic_named(name)) and topic.id != topic_id and topic_id not in live.topics:
            del live.topics[topic.id], live.topic_ids[name]
            live.add_topic(name, topic_id)
            for partition in topic.partitions.values():
                live.put_partition(replace(partition, topic_id=topic_id))
    for resource, records in state.configs.items():
        for name, told in live.config_values(*resource).items():
            if name in records and (told == HIDDEN or same_value(told, records[name].value or "")):
                live.put_config(records[name])
    return [
        change
        for change in diff(state, live, show_secrets=show_secrets)
        if change.kind in _PORTABLE and (change.kind, change.action) != ("partition", "changed")
    ]
