"""A seeded random run of admin operations on a cluster with brokers 1 and 101."""

import datetime
import random

from confluent_kafka import admin as a
from kio.schema.alter_partition_reassignments.v0 import request as reassign
from kio.schema.init_producer_id.v4.request import InitProducerIdRequest

from tests.support.kafka.admin import alter_config, results
from tests.support.kafka.wire import Connection

TOPIC_CONFIGS = {"retention.ms": "7200000", "cleanup.policy": "compact", "max.message.bytes": "99999"}


def call(cluster, request):
    with Connection(cluster.node(1).address(), timeout=120) as connection:
        return connection.call(request)


class AdminRun:
    def __init__(self, cluster, seed):
        self.cluster, self.admin, self.random = cluster, cluster.admin(), random.Random(seed)
        self.topics, self.users = {}, set()

    def run(self, rounds):
        operations = [
            self.topic,
            self.topic,
            self.grow,
            self.move,
            self.config,
            self.acl,
            self.user,
            self.quota,
        ]
        operations *= rounds
        self.random.shuffle(operations)
        self.topic()
        for operation in operations:
            operation()
        request = InitProducerIdRequest(
            transactional_id=None, transaction_timeout=datetime.timedelta(minutes=1)
        )
        self.cluster.wait_for(lambda: not call(self.cluster, request).error_code, "a producer id")

    def some_topic(self):
        return self.random.choice(sorted(self.topics))

    def topic(self):
        name = f"topic-{self.random.randrange(4)}"
        if name not in self.topics:
            count = self.topics[name] = self.random.randint(1, 3)
            assignment = [self.random.sample([1, 101], 2) for _ in range(count)]
            self.cluster.create_topic(name, assignment=assignment, config={"segment.ms": 10**8})
        elif len(self.topics) > 1:
            self.cluster.delete_topic(name)
            del self.topics[name]

    def grow(self):
        name = f"grown-{self.random.randrange(10**6)}"
        self.cluster.create_topic(name)
        results(self.admin.create_partitions([a.NewPartitions(name, self.random.randint(2, 3))]))

    def move(self):
        replicas = tuple(self.random.sample([1, 101], self.random.randint(1, 2)))
        target = reassign.ReassignablePartition(partition_index=0, replicas=replicas)
        topic = reassign.ReassignableTopic(name=self.some_topic(), partitions=(target,))
        reply = call(self.cluster, reassign.AlterPartitionReassignmentsRequest(topics=(topic,)))
        assert not reply.error_code

    def config(self):
        name, value = self.random.choice(sorted(TOPIC_CONFIGS.items()))
        alter_config(self.cluster, "topic", self.some_topic(), name, self.random.choice([value, value, None]))

    def acl(self):
        def binding(cls, user):
            pattern, allow = a.ResourcePatternType.PREFIXED, a.AclPermissionType.ALLOW
            return cls(
                a.ResourceType.TOPIC, "topic-", pattern, f"User:{user}", "*", a.AclOperation.READ, allow
            )

        results(self.admin.delete_acls([binding(a.AclBindingFilter, self.random.randrange(2))]))
        results(self.admin.create_acls([binding(a.AclBinding, self.random.randrange(2))]))

    def user(self):
        name, mechanism = f"user-{self.random.randrange(2)}", a.ScramMechanism.SCRAM_SHA_256
        if name in self.users:
            change = a.UserScramCredentialDeletion(name, mechanism)
        else:
            change = a.UserScramCredentialUpsertion(name, a.ScramCredentialInfo(mechanism, 4096), b"dummy")
        self.users ^= {name}
        results(self.admin.alter_user_scram_credentials([change]))

    def quota(self):
        self.cluster.change_metadata(f"client-{self.random.randrange(5)}")
