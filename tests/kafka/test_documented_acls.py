"""Each user of docs/reference/kafka-access.md can do its job on a real Kafka, and not more."""

import contextlib
import datetime
import uuid

import pytest
from kio.schema.create_topics.v5 import request as create
from kio.schema.create_topics.v5.response import CreateTopicsResponse
from kio.schema.delete_records.v1 import request as delete
from kio.schema.delete_records.v1.response import DeleteRecordsResponse
from kio.schema.describe_configs.v2 import request as configs
from kio.schema.describe_configs.v2.response import DescribeConfigsResponse
from kio.schema.errors import ErrorCode
from kio.schema.fetch.v13.response import FetchResponse
from kio.schema.offset_commit.v7 import request as commit
from kio.schema.offset_commit.v7.response import OffsetCommitResponse
from kio.schema.write_txn_markers.v1 import request as markers
from kio.schema.write_txn_markers.v1.response import WriteTxnMarkersResponse

from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import SourceDenied
from logkeel.kafka.access import Role
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.kafka.wire.dialer import Dialer
from tests.support.kafka.messages import fetch_request, produce, read

MINUTE = datetime.timedelta(minutes=1)


def access(kafka, user):
    return kafka_access(KafkaSettings.model_validate(kafka.settings(user) | {"connect_timeout": 120}))


async def create_topic(cluster):
    name = f"acl-{uuid.uuid4()}"
    topic = create.CreatableTopic(
        name=name, num_partitions=1, replication_factor=1, assignments=(), configs=()
    )
    connection = await cluster.controller()
    reply = await connection.send(
        create.CreateTopicsRequest(topics=(topic,), timeout=MINUTE), CreateTopicsResponse
    )
    connection.check(reply.topics[0].error_code, "create a topic")
    return name


async def test_only_cluster_action_reads_the_metadata_log(secured_kafka):
    async def fetch_as(user):
        async with QuorumClient(access(secured_kafka, user), timeout=120) as quorum:
            epoch = (await quorum.describe()).leader_epoch
        dialer = Dialer(access(secured_kafka, user), Role.CONTROLLER)
        with contextlib.closing(await dialer.connect(dialer.addresses[0])) as connection:
            request = fetch_request(uuid.UUID(int=1), offset=1, epoch=epoch)
            return await connection.send(request, FetchResponse)

    assert (await fetch_as("remote-capture")).responses[0].partitions[0].records
    assert (await fetch_as("file-capture")).error_code == ErrorCode.cluster_authorization_failed


async def test_topic_capture_reads_what_topic_restore_wrote_and_cannot_write(secured_kafka):
    async with Cluster(access(secured_kafka, "topic-restore")) as cluster:
        name = await create_topic(cluster)
        batch = await retrying(lambda: produce(cluster, name, b"value"))
        assert (await read(cluster, name))[16:] == batch[16:]
    async with Cluster(access(secured_kafka, "topic-capture")) as cluster:
        assert name in (await cluster.metadata()).topics
        assert (await read(cluster, name))[16:] == batch[16:]
        resource = configs.DescribeConfigsResource(
            resource_type=2, resource_name=name, configuration_keys=None
        )
        request = configs.DescribeConfigsRequest(resources=(resource,))
        assert (await (await cluster.any_broker()).send(request, DescribeConfigsResponse)).results[0].configs
        with pytest.raises(SourceDenied, match=f"User:topic-capture --operation Write --topic {name}$"):
            await produce(cluster, name, b"value")


async def test_offset_restore_writes_markers_and_deletes_a_leading_gap(secured_kafka):
    async with Cluster(access(secured_kafka, "offset-restore")) as cluster:
        name = await create_topic(cluster)
        await retrying(lambda: produce(cluster, name, b"filler"))
        connection = await cluster.leader(name, 0)
        marker = markers.WritableTxnMarker(
            producer_id=7,
            producer_epoch=0,
            transaction_result=False,
            topics=(markers.WritableTxnMarkerTopic(name=name, partition_indexes=(0,)),),
            coordinator_epoch=0,
        )
        reply = await connection.send(
            markers.WriteTxnMarkersRequest(markers=(marker,)), WriteTxnMarkersResponse
        )
        assert reply.markers[0].topics[0].partitions[0].error_code == ErrorCode.none
        cut = delete.DeleteRecordsPartition(partition_index=0, offset=2)
        request = delete.DeleteRecordsRequest(
            topics=(delete.DeleteRecordsTopic(name=name, partitions=(cut,)),), timeout=MINUTE
        )
        assert (await connection.send(request, DeleteRecordsResponse)).topics[0].partitions[
            0
        ].low_watermark == 2


async def test_group_restore_commits_offsets_at_the_coordinator(secured_kafka):
    name = secured_kafka.cluster.create_topic()
    position = commit.OffsetCommitRequestPartition(
        partition_index=0, committed_offset=0, committed_metadata=""
    )
    request = commit.OffsetCommitRequest(
        group_id=name,
        member_id="",
        topics=(commit.OffsetCommitRequestTopic(name=name, partitions=(position,)),),
    )

    async def attempt():
        connection = await cluster.coordinator(name)
        code = (await connection.send(request, OffsetCommitResponse)).topics[0].partitions[0].error_code
        connection.check(code, "commit")
        return code

    async with Cluster(access(secured_kafka, "group-restore")) as cluster:
        assert await retrying(attempt, give_up_after=200) == ErrorCode.none


async def test_a_denied_topic_or_group_is_not_taken_for_a_missing_one(secured_kafka):
    async with Cluster(access(secured_kafka, "file-capture")) as cluster:
        with pytest.raises(SourceDenied, match=r"User:file-capture --operation Describe --topic orders$"):
            await cluster.topic("orders")
        with pytest.raises(SourceDenied, match=r"--group 'night shift'$"):
            await cluster.coordinator("night shift")
