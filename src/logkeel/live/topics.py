"""Telling a deleted topic from a hidden one. A listing leaves both out, and says nothing."""

import uuid
from collections.abc import Collection, Iterable

from kio.schema.errors import ErrorCode

from logkeel.errors import UnsupportedVersion
from logkeel.kafka.brokers.replica_logs import hosted_partitions
from logkeel.kafka.brokers.topology import ClusterInfo, describe_cluster, errors_by_id
from logkeel.kafka.errors import AclDenied
from logkeel.kafka.wire.connection import Connection
from logkeel.live.unseen import Cause, Subject, Unseen, denied, unseen
from logkeel.metadata.records.ids import id_bytes, is_made_up
from logkeel.metadata.state.cluster import ClusterState

_NO_SUCH_TOPIC = "logkeel.has-no-such-topic"


async def not_deleted(
    connection: Connection, witnesses: Iterable[Connection], info: ClusterInfo, known: ClusterState
) -> list[Unseen]:
    """The known topics that `info` lacks without proof. One of the `witnesses` may still list them."""
    absent = known.topic_ids.keys() - info.topics.keys() - info.topic_errors.keys()
    if not absent:
        return []
    # By name, a login is denied for a deleted topic too, once the topic's own ACLs have gone with it.
    ids = {
        uuid.UUID(bytes=id_bytes(i)): name for name in absent if not is_made_up(i := known.topic_ids[name])
    }
    codes = {ids[each]: code for each, code in (await errors_by_id(connection, ids)).items() if each in ids}
    if rest := absent - codes.keys():
        codes |= (await describe_cluster(connection, rest)).topic_errors
    hidden = {name for name in absent if codes.get(name) == ErrorCode.topic_authorization_failed}
    gone = {
        n
        for n in absent
        if codes.get(n) in (ErrorCode.unknown_topic_id, ErrorCode.unknown_topic_or_partition)
    }
    for witness in witnesses:
        if gone:
            gone -= (await describe_cluster(witness, gone)).topics.keys()
    found = [denied(Subject.TOPICS, connection.principal, hidden)] if hidden else []
    if disputed := absent - hidden - gone:
        found.append(unseen(Subject.TOPICS, Cause.UNANSWERED, "the brokers disagree on them", disputed))
    return found


async def hosted_topics(connections: Iterable[Connection]) -> frozenset[str] | None:
    """The topics on these brokers' disks, whatever the ACLs on them. None if the brokers do not tell."""
    try:
        return frozenset([each.topic for one in connections for each in await hosted_partitions(one)])
    except (AclDenied, UnsupportedVersion):
        return None


async def never_listed(connection: Connection, unlisted: Collection[str] | None) -> list[Unseen]:
    """Those that ACLs hide. With None, only whether the login is limited to some names."""
    suspects = [_NO_SUCH_TOPIC] if unlisted is None else unlisted
    if not suspects:
        return []
    codes = (await describe_cluster(connection, suspects)).topic_errors
    hidden = {name for name, code in codes.items() if code == ErrorCode.topic_authorization_failed}
    return [denied(Subject.TOPICS, connection.principal, hidden - {_NO_SUCH_TOPIC})] if hidden else []
