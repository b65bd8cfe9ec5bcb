"""A small blocking Kafka client. It shares no code with logkeel, so that it can judge logkeel."""

import base64
import dataclasses
import io
import socket
import uuid

from kio.index import load_response_from_request
from kio.schema.alter_client_quotas.v1 import request as quotas
from kio.schema.describe_quorum.v1 import request as old_describe
from kio.schema.describe_quorum.v2 import request as describe
from kio.schema.list_offsets.v7 import request as offsets
from kio.schema.metadata.v12.request import MetadataRequest, MetadataRequestTopic
from kio.serial import entity_reader, entity_writer

DESCRIBE_QUORUM = describe.DescribeQuorumRequest(
    topics=(
        describe.TopicData(
            topic_name="__cluster_metadata", partitions=(describe.PartitionData(partition_index=0),)
        ),
    )
)
_OLD_DESCRIBE_QUORUM = old_describe.DescribeQuorumRequest(
    topics=(
        old_describe.TopicData(
            topic_name="__cluster_metadata", partitions=(old_describe.PartitionData(partition_index=0),)
        ),
    )
)


def kafka_id(value=None):
    """A UUID as Kafka prints it. A new one never starts with a dash, which tools would take for a flag."""
    text = base64.urlsafe_b64encode((value or uuid.uuid4()).bytes).decode().rstrip("=")
    return kafka_id() if value is None and text.startswith("-") else text


class Connection:
    """Carries kio requests to one plaintext listener. Every failure is an OSError."""

    def __init__(self, address, timeout=10):
        host, port = address.rsplit(":", 1)
        self._socket = socket.create_connection((host, int(port)), timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._socket.close()

    def send(self, request):
        """Send without awaiting the reply."""
        header = request.__header_schema__(
            request_api_key=request.__api_key__,
            request_api_version=request.__version__,
            correlation_id=0,
            client_id="harness",
        )
        frame = io.BytesIO()
        entity_writer(type(header))(frame, header)
        entity_writer(type(request))(frame, request)
        self._socket.sendall(frame.tell().to_bytes(4) + frame.getvalue())

    def call(self, request):
        self.send(request)
        frame = self._read(int.from_bytes(self._read(4)))
        schema = load_response_from_request(request)
        _, header_size = entity_reader(schema.__header_schema__)(frame, 0)
        return entity_reader(schema)(frame, header_size)[0]

    def _read(self, size):
        data = bytearray()
        while len(data) < size:
            if not (chunk := self._socket.recv(size - len(data))):
                raise ConnectionError("Kafka closed the connection")
            data += chunk
        return bytes(data)


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Replica:
    directory_id: str | None
    log_end_offset: int


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Quorum:
    """The leader's view. Voters and observers are keyed by node id."""

    leader_id: int
    epoch: int
    high_watermark: int
    voters: dict[int, Replica]
    observers: dict[int, Replica]


def describe_quorum(address, timeout=3, release=(3, 9)):
    """The quorum, or None unless `address` answers for a leader that has committed in its epoch."""
    reply = _ask(address, DESCRIBE_QUORUM if release >= (3, 9) else _OLD_DESCRIBE_QUORUM, timeout)
    if reply is None or reply.error_code:
        return None
    state = reply.topics[0].partitions[0]
    if state.error_code or state.high_watermark < 0:
        return None
    return Quorum(
        leader_id=state.leader_id,
        epoch=state.leader_epoch,
        high_watermark=state.high_watermark,
        voters=_replicas(state.current_voters),
        observers=_replicas(state.observers),
    )


def _replicas(states):
    return {
        state.replica_id: Replica(
            directory_id=getattr(state, "replica_directory_id", None)
            and kafka_id(state.replica_directory_id),
            log_end_offset=state.log_end_offset,
        )
        for state in states
    }


def describe_topics(address, *names):
    """One broker's Metadata reply, or None if it does not answer."""
    request = MetadataRequest(
        topics=tuple(MetadataRequestTopic(topic_id=None, name=name) for name in names),
        allow_auto_topic_creation=False,
        include_topic_authorized_operations=False,
    )
    return _ask(address, request)


def high_watermarks(address, topic, partitions):
    """By partition, for those of `partitions` that this broker serves as their leader."""
    latest = tuple(offsets.ListOffsetsPartition(partition_index=index, timestamp=-1) for index in partitions)
    topics = (offsets.ListOffsetsTopic(name=topic, partitions=latest),)
    reply = _ask(address, offsets.ListOffsetsRequest(replica_id=-1, isolation_level=0, topics=topics))
    found = (each for answer in (reply.topics if reply else ()) for each in answer.partitions)
    return {each.partition_index: each.offset for each in found if not each.error_code}


def _ask(address, request, timeout=10):
    try:
        with Connection(address, timeout) as connection:
            return connection.call(request)
    except OSError:
        return None


def quota_request(*client_ids, rate=1_000_000):
    """Sets a quota on each client id: a ClientQuotaRecord each, for which no broker is needed."""
    operation = quotas.OpData(key="producer_byte_rate", value=float(rate), remove=False)
    entries = tuple(
        quotas.EntryData(
            entity=(quotas.EntityData(entity_type="client-id", entity_name=name),), ops=(operation,)
        )
        for name in client_ids
    )
    return quotas.AlterClientQuotasRequest(entries=entries, validate_only=False)
