"""Changing a running cluster and reading it again, with no code of logkeel's; and running commands on it.

A thing is a tuple, such as ("config", "topic", "orders", "retention.ms"). Its value None means absent.
"""

import datetime
import threading
import time

from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka import admin as a
from kio.schema.alter_client_quotas.v1 import request as quotas
from kio.schema.alter_partition_reassignments.v0 import request as reassign
from kio.schema.api_versions.v3.request import ApiVersionsRequest
from kio.schema.describe_client_quotas.v1.request import DescribeClientQuotasRequest
from kio.schema.describe_configs.v2 import request as describe
from kio.schema.incremental_alter_configs.v1 import request as alter
from kio.schema.update_features.v1 import request as features
from kio.schema.write_txn_markers.v1 import request as markers

from tests.support.builders.backups import run
from tests.support.cli import PLAN_MANUAL, write_config
from tests.support.kafka.admin import results
from tests.support.kafka.cluster import AUTHORIZER, NEVER_FENCED, PATIENCE, Cluster
from tests.support.kafka.secured import documented_acls
from tests.support.kafka.topic_capture import producer
from tests.support.kafka.wire import Connection, describe_topics
from tests.support.machine import wait_until

USERS = ("undo", "metadata-restore", "app", "limited")
HIDDEN = object()
"""The value of a secret config, as brokers tell it."""

_RESOURCES = {"topic": 2, "broker": 4, "client_metrics": 16, "group": 32}
_SOURCES = {"topic": 1, "broker": 2, "client_metrics": 7, "group": 8}
_VERSIONS = ApiVersionsRequest(client_software_name="harness", client_software_version="1")
_FREQUENT_NO_OPS = {"metadata.max.idle.interval.ms": 50}
_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
_LOGINS = {
    "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN",
    "listener.name.sasl.plain.sasl.jaas.config": (
        f"{_MODULE} required " + " ".join(f'user_{user}="{user}"' for user in USERS) + ";"
    ),
}


def acl(user, operation, name="*", resource="TOPIC", permission="ALLOW", pattern="LITERAL"):
    return ("acl", resource, name, pattern, f"User:{user}", "*", operation, permission)


def cluster_acl(user, operation, permission="ALLOW"):
    return acl(user, operation, "kafka-cluster", "BROKER", permission)


def config(topic, name):
    return ("config", "topic", topic, name)


def quota(user, name="producer_byte_rate"):
    """The user None is the default."""
    return ("quota", user, name)


def codes(result, part="left"):
    """Of `undo` or `restore metadata` with --json: those of the plan, and then those of carrying it out."""
    return [each["code"] for each in entries(result, part)]


def entries(result, part="left"):
    assert result.out, result.err
    document = result.json
    found = [each for section in ("plan", "outcome") for each in (document[section] or {}).get(part, ())]
    assert all(f"`{each['code']}`" in PLAN_MANUAL for each in found)
    return found


def changes(result):
    return [(each["action"], each["subject"]) for each in result.json["plan"]["changes"]]


def guarded_cluster(dist, root, properties=None, **shape):
    """With ACLs on, and a listener at which each of `USERS` logs in."""
    properties = AUTHORIZER | NEVER_FENCED | _LOGINS | _FREQUENT_NO_OPS | (properties or {})
    return Cluster(
        dist, root, combined=1, listeners={"SASL": "SASL_PLAINTEXT"}, properties=properties, **shape
    )


def write_marker(cluster, topic):
    """Uses up an offset of the first partition, without the cost of a transaction coordinator."""
    marker = markers.WritableTxnMarker(
        producer_id=7,
        producer_epoch=0,
        transaction_result=True,
        topics=(markers.WritableTxnMarkerTopic(name=topic, partition_indexes=(0,)),),
        coordinator_epoch=0,
    )
    partitions = describe_topics(cluster.brokers[0].address(), topic).topics[0].partitions
    leader = cluster.node(next(each.leader_id for each in partitions if each.partition_index == 0))
    with Connection(leader.address(), timeout=120) as connection:
        reply = connection.call(markers.WriteTxnMarkersRequest(markers=(marker,)))
    assert not reply.markers[0].topics[0].partitions[0].error_code


class Operator:
    """Acts as a super user, and runs logkeel as the users of docs/reference/kafka-access.md."""

    def __init__(self, cluster):
        self.cluster = cluster

    def grant_documented_rights(self):
        rights = [acl(u, op.name, name, kind.name) for u, kind, name, op in documented_acls() if u in USERS]
        self.set(dict.fromkeys(rights, True))

    def login(self, user):
        """The options that make a command that user's."""
        sasl = {"mechanism": "PLAIN", "username": user, "password": user}
        section = {"kafka": {"security_protocol": "SASL_PLAINTEXT", "sasl": sasl}}
        file = write_config(self.cluster.root / f"{user}.yaml", section)
        return ["--config", file, "--bootstrap-servers", self.cluster.addresses("SASL")]

    def run(self, command, user, *options, **expected):
        return run(command, *self.login(user), *options, **expected)

    def set(self, values):
        """Returns once every broker shows it."""
        acls = {thing: value for thing, value in values.items() if thing[0] == "acl"}
        if added := [_binding(a.AclBinding, thing) for thing, value in acls.items() if value]:
            results(self.cluster.admin().create_acls(added, request_timeout=120))
        if removed := [_binding(a.AclBindingFilter, thing) for thing, value in acls.items() if not value]:
            results(self.cluster.admin().delete_acls(removed, request_timeout=120))
        for thing, value in values.items():
            if thing not in acls:
                getattr(self, f"_set_{thing[0]}")(*thing[1:], value)
        self.wait_applied()

    def read(self, things):
        self.wait_applied()
        return {thing: getattr(self, f"_read_{thing[0]}")(*thing[1:]) for thing in things}

    def wait_applied(self):
        """As the cluster's own, but it leaves no change in the log: the later batch is a no-op."""
        end = self.cluster.quorum().high_watermark

        def applied():
            return all(
                self._call(_VERSIONS, node).finalized_features_epoch >= end for node in self.cluster.brokers
            )

        wait_until(applied, "the brokers to apply a later batch", PATIENCE, interval=0.02)

    def _call(self, request, node=None):
        with Connection((node or self.cluster.brokers[0]).address(), timeout=120) as connection:
            return connection.call(request)

    def _owner(self, kind, name):
        return self.cluster.node(int(name)) if kind == "broker" and name else None

    def _set_config(self, kind, name, key, value):
        change = alter.AlterableConfig(name=key, config_operation=int(value is None), value=value)
        resource = alter.AlterConfigsResource(
            resource_type=_RESOURCES[kind], resource_name=name, configs=(change,)
        )
        request = alter.IncrementalAlterConfigsRequest(resources=(resource,), validate_only=False)
        (result,) = self._call(request, self._owner(kind, name)).responses
        assert not result.error_code, result

    def _read_config(self, kind, name, key):
        resource = describe.DescribeConfigsResource(
            resource_type=_RESOURCES[kind], resource_name=name, configuration_keys=None
        )
        request = describe.DescribeConfigsRequest(resources=(resource,), include_synonyms=False)
        (result,) = self._call(request, self._owner(kind, name)).results
        source = 3 if (kind, name) == ("broker", "") else _SOURCES[kind]
        found = (each for each in result.configs if (each.name, each.config_source) == (key, source))
        return next((HIDDEN if each.value is None else each.value for each in found), None)

    def _read_acl(self, *fields):
        wanted = _binding(a.AclBindingFilter, ("acl", *fields))
        return bool(self.cluster.admin().describe_acls(wanted, request_timeout=120).result()) or None

    def _set_quota(self, user, key, value):
        entry = quotas.EntryData(
            entity=(quotas.EntityData(entity_type="user", entity_name=user),),
            ops=(quotas.OpData(key=key, value=float(value or 0), remove=value is None),),
        )
        (result,) = self._call(quotas.AlterClientQuotasRequest(entries=(entry,), validate_only=False)).entries
        assert not result.error_code, result

    def _read_quota(self, user, key):
        for entry in self._call(DescribeClientQuotasRequest(components=(), strict=False)).entries:
            if [(part.entity_type, part.entity_name) for part in entry.entity] == [("user", user)]:
                return next((each.value for each in entry.values if each.key == key), None)
        return None

    def _set_user(self, name, password):
        mechanism = a.ScramMechanism.SCRAM_SHA_256
        change = a.UserScramCredentialDeletion(name, mechanism)
        if password:
            info = a.ScramCredentialInfo(mechanism, 4096)
            change = a.UserScramCredentialUpsertion(name, info, str(password).encode())
        results(self.cluster.admin().alter_user_scram_credentials([change], request_timeout=120))

    def _read_user(self, name):
        return (
            name in self.cluster.admin().describe_user_scram_credentials(request_timeout=120).result() or None
        )

    def _set_replicas(self, topic, replicas):
        target = reassign.ReassignablePartition(partition_index=0, replicas=replicas)
        topics = (reassign.ReassignableTopic(name=topic, partitions=(target,)),)
        reply = self._call(reassign.AlterPartitionReassignmentsRequest(topics=topics))
        assert not reply.error_code and not reply.responses[0].partitions[0].error_code, reply
        self.wait_for_replicas(topic, replicas)

    def wait_for_replicas(self, topic, replicas):
        self.cluster.wait_for(lambda: self._read_replicas(topic) == replicas, "the move to end")

    def _read_replicas(self, topic):
        partitions = describe_topics(self.cluster.brokers[0].address(), topic).topics[0].partitions
        return next(each.replica_nodes for each in partitions if each.partition_index == 0)

    def _set_topic(self, name, partitions):
        """The value is the number of partitions."""
        if partitions is None:
            self.cluster.delete_topic(name)
        elif self._read_topic(name):
            results(self.cluster.admin().create_partitions([a.NewPartitions(name, partitions)]))
        else:
            self.cluster.create_topic(name, partitions)

    def _read_topic(self, name):
        return len(describe_topics(self.cluster.brokers[0].address(), name).topics[0].partitions) or None

    def _set_feature(self, name, level):
        direction = 1 if level > self._read_feature(name) else 2
        update = features.FeatureUpdateKey(feature=name, max_version_level=level, upgrade_type=direction)
        request = features.UpdateFeaturesRequest(
            timeout=datetime.timedelta(minutes=1), feature_updates=(update,)
        )
        reply = self._call(request)
        assert not reply.error_code and not any(each.error_code for each in reply.results), reply

    def _read_feature(self, name):
        reply = self._call(_VERSIONS)
        return next((each.max_version_level for each in reply.finalized_features if each.name == name), 0)


class Traffic:
    """A producer and a consumer, as the user `app`. At the end, all that was sent must have been read."""

    def __init__(self, cluster, topic):
        self.errors, self._sent, self._received = [], [], []
        self._topic, self._stopping = topic, threading.Event()
        login = {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "app",
            "sasl.password": "app",
            "error_cb": self._note,
        }
        servers = cluster.addresses("SASL")
        self._producer = producer(servers, **login, **{"enable.idempotence": True})
        reading = {"group.id": "app", "enable.auto.commit": False, "fetch.wait.max.ms": 20, "log_level": 0}
        self._consumer = Consumer({"bootstrap.servers": servers, **reading, **login})
        self._thread = threading.Thread(target=self._work)

    def __enter__(self):
        self._consumer.assign([TopicPartition(self._topic, 0, -2)])
        self._thread.start()
        return self

    def __exit__(self, failure, *_):
        self._stopping.set()
        self._thread.join()
        deadline = time.monotonic() + PATIENCE
        while not failure and len(self._received) < len(self._sent) and time.monotonic() < deadline:
            self._receive(0.1)
        self._consumer.close()
        assert failure or (not self.errors and self._received == self._sent != []), self.errors

    def _work(self):
        while not self._stopping.wait(0.02):
            self._sent.append(b"%d" % len(self._sent))
            self._producer.produce(self._topic, self._sent[-1], partition=0, on_delivery=self._note)
            self._producer.poll(0)
            self._receive(0)
        self._producer.flush(PATIENCE)

    def _receive(self, seconds):
        for message in self._consumer.consume(1000, seconds):
            if message.error():
                self._note(message.error())
            else:
                self._received.append(message.value())

    def _note(self, error, *_):
        """librdkafka reports it too when it drops a bootstrap connection of its own accord."""
        if error and error.code() not in (KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN):
            self.errors.append(error)


def _binding(cls, thing):
    _, resource, name, pattern, principal, host, operation, permission = thing
    return cls(
        a.ResourceType[resource],
        name,
        a.ResourcePatternType[pattern],
        principal,
        host,
        a.AclOperation[operation],
        a.AclPermissionType[permission],
    )
