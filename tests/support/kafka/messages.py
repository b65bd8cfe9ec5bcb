"""Requests and replies that several tests of the client need."""

import datetime
import importlib
import time

from kio.schema.errors import ErrorCode
from kio.schema.fetch.v13 import request as fetch
from kio.schema.fetch.v13.response import FetchResponse
from kio.schema.produce.v7 import request as producing
from kio.schema.produce.v7.response import ProduceResponse

from logkeel.formats.kafka.records import Record, build_batch
from logkeel.kafka.errors import Acl


def fetch_request(topic_id, offset=0, epoch=-1, wait=0):
    partition = fetch.FetchPartition(
        partition=0,
        fetch_offset=offset,
        partition_max_bytes=1 << 20,
        current_leader_epoch=epoch,
        last_fetched_epoch=epoch,
    )
    return fetch.FetchRequest(
        max_wait=datetime.timedelta(seconds=wait),
        min_bytes=1,
        topics=(fetch.FetchTopic(topic_id=topic_id, partitions=(partition,)),),
        forgotten_topics_data=(),
    )


async def read(cluster, topic):
    request = fetch_request((await cluster.topic(topic)).id)
    reply = await (await cluster.leader(topic, 0)).send(request, FetchResponse)
    return reply.responses[0].partitions[0].records


async def produce(cluster, topic, value):
    now = int(time.time() * 1000)  # retention would soon delete an old record
    batch = bytes(build_batch([Record(offset=0, timestamp=now, key=None, value=value, headers=())]))
    data = producing.TopicProduceData(
        name=topic, partition_data=(producing.PartitionProduceData(index=0, records=batch),)
    )
    request = producing.ProduceRequest(acks=-1, timeout=datetime.timedelta(minutes=1), topic_data=(data,))
    connection = await cluster.leader(topic, 0)
    code = (await connection.send(request, ProduceResponse)).responses[0].partition_responses[0].error_code
    connection.check(code, "produce", needs=Acl(operations=("Write",), resource="topic", name=topic))
    return batch


def metadata_reply(request, brokers=(), cluster_id="cluster"):
    """In the request's version. `brokers` get ids from 1, and the first leads every topic asked about."""
    schema = importlib.import_module(f"kio.schema.metadata.v{request.__version__}.response")
    partition = schema.MetadataResponsePartition(error_code=ErrorCode.none, partition_index=0, leader_id=1)
    no_id = {"topic_id": None} if request.__version__ >= 10 else {}
    return schema.MetadataResponse(
        throttle_time=datetime.timedelta(0),
        cluster_id=cluster_id,
        brokers=tuple(
            schema.MetadataResponseBroker(node_id=node_id, host=broker.address.host, port=broker.address.port)
            for node_id, broker in enumerate(brokers, 1)
        ),
        topics=tuple(
            schema.MetadataResponseTopic(
                error_code=ErrorCode.none, name=topic.name, partitions=(partition,), **no_id
            )
            for topic in request.topics or ()
        ),
    )
