"""Changing what a cluster defines, polling it in the test's own process, and reading the backup."""

import time
from pathlib import Path

from confluent_kafka import admin as a
from kio.schema.alter_client_quotas.v1 import request as quotas
from kio.schema.alter_partition_reassignments.v0 import request as moves

from logkeel.archive.backup import Backup
from logkeel.base.progress_bar import NoProgressBar
from logkeel.formats.framings import FRAMINGS
from logkeel.inspection.history.events import HistoryQuery
from logkeel.inspection.history.kraft import kraft_events
from logkeel.inspection.verify.backup import Scope, verify_backup
from logkeel.replay.kraft_point import cluster_at
from logkeel.replay.points import Point
from logkeel.stores.directory.store import DirectoryStore
from tests.support.kafka.admin import results
from tests.support.kafka.topic_capture import catch_up, eventually
from tests.support.kafka.wire import Connection

LISTENERS = {"SASL": "SASL_PLAINTEXT"}
USERS = ("metadata-capture", "limited")
_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
LOGINS = {
    "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN",
    "listener.name.sasl.plain.sasl.jaas.config": (
        f"{_MODULE} required " + " ".join(f'user_{user}="{user}"' for user in USERS) + ";"
    ),
}


def login(cluster, user):
    """A `kafka` section, for a cluster with LISTENERS and LOGINS."""
    sasl = {"mechanism": "PLAIN", "username": user, "password": user}
    return {
        "bootstrap_servers": cluster.addresses("SASL"),
        "security_protocol": "SASL_PLAINTEXT",
        "sasl": sasl,
    }


def polling(kafka, store, **sections):
    kafka = kafka if isinstance(kafka, dict) else {"bootstrap_servers": kafka.bootstrap_servers}
    metadata = {"interval": 0.1}
    return {"store": {"url": str(store)}, "kafka": kafka, "metadata": metadata, "topics": False} | sections


def acl(user, resource, name, operation, permission="ALLOW"):
    kind, pattern = a.ResourceType[resource], a.ResourcePatternType.LITERAL
    allowed = a.AclOperation[operation], a.AclPermissionType[permission]
    return a.AclBinding(kind, name, pattern, f"User:{user}", "*", *allowed)


def grant(cluster, *bindings):
    results(cluster.admin().create_acls(list(bindings), request_timeout=120))


def revoke(cluster, *bindings):
    fields = ("restype", "name", "resource_pattern_type", "principal", "host", "operation", "permission_type")
    filters = [a.AclBindingFilter(*(getattr(each, field) for field in fields)) for each in bindings]
    results(cluster.admin().delete_acls(filters, request_timeout=120))


def add_user(cluster, name):
    info = a.ScramCredentialInfo(a.ScramMechanism.SCRAM_SHA_256, 4096)
    change = a.UserScramCredentialUpsertion(name, info, b"a password")
    results(cluster.admin().alter_user_scram_credentials([change], request_timeout=120))


def set_quota(cluster, client_id, value):
    """None removes it."""
    entry = quotas.EntryData(
        entity=(quotas.EntityData(entity_type="client-id", entity_name=client_id),),
        ops=(quotas.OpData(key="producer_byte_rate", value=float(value or 0), remove=value is None),),
    )
    with Connection(cluster.brokers[0].address(), timeout=120) as connection:
        reply = connection.call(quotas.AlterClientQuotasRequest(entries=(entry,), validate_only=False))
    assert not reply.entries[0].error_code, reply


def reassign(node, topic, replicas):
    """Of partition 0."""
    partition = moves.ReassignablePartition(partition_index=0, replicas=replicas)
    topics = (moves.ReassignableTopic(name=topic, partitions=(partition,)),)
    with Connection(node.address(), timeout=120) as connection:
        reply = connection.call(moves.AlterPartitionReassignmentsRequest(topics=topics))
    assert not reply.responses[0].partitions[0].error_code, reply


def backup_in(store):
    return Backup(DirectoryStore(Path(store), create=False), FRAMINGS)


async def stored(store, timeline=None):
    return await cluster_at(backup_in(store), Point(timeline=timeline), NoProgressBar(), log="metadata")


async def poll_until(config, condition):
    """`run --once` until the stored cluster meets the condition, since brokers obey a change with a delay."""

    async def met():
        await catch_up(config)
        cluster = await stored(config["store"]["url"])
        return condition(cluster) and cluster

    return await eventually(met, "a poll to see it")


async def events(store):
    (timeline,) = (await backup_in(store).timelines("metadata")).readable
    query = HistoryQuery(since=None, until=None, topic=None, kinds=(), show_secrets=False)
    return [each async for each in kraft_events(timeline, query)]


async def findings(store):
    """The kinds that `verify --offline` finds."""
    scope = Scope(log=None, timeline=None, replay=True, max_age=None)
    verdict = await verify_backup(backup_in(store), scope, None, NoProgressBar())
    return sorted(each.kind for part in (*verdict.timelines, *verdict.logs) for each in part.findings)


async def in_sync(*captures):
    now = time.time()
    logs = [each.supervisor.log_backups["metadata"] for each in captures]
    await eventually(lambda: all(log.progress.last_synced > now for log in logs), "a poll to be durable")
