import asyncio
import base64
import contextlib
import datetime
import sys
import tracemalloc
import uuid

import pytest
from kio.schema.errors import ErrorCode
from kio.schema.fetch.v13 import response as fetched
from kio.schema.metadata.v12.request import MetadataRequest, MetadataRequestTopic
from kio.schema.metadata.v12.response import MetadataResponse
from kio.schema.sasl_authenticate.v1 import SaslAuthenticateResponse
from kio.schema.sasl_handshake.v1 import SaslHandshakeResponse

from logkeel.errors import SourceDenied, SourceUnavailable, UnsupportedVersion
from logkeel.kafka.access import Address, Endpoints, KafkaAccess, MskLogin, PasswordLogin, Role, Security
from logkeel.kafka.errors import ConnectionLost, RequestFailed
from logkeel.kafka.wire.dialer import Dialer
from tests.support.kafka.messages import fetch_request, metadata_reply
from tests.support.kafka.scripted import (
    BROKER_APIS,
    HANG_UP,
    METADATA,
    SASL_AUTHENTICATE,
    SASL_HANDSHAKE,
    ScriptedKafka,
    endpoints,
    never,
    to_bytes,
)

SASL_APIS = BROKER_APIS | {SASL_HANDSHAKE: (0, 1), SASL_AUTHENTICATE: (0, 2)}


def ask_about(name, topic_id=None):
    topic = MetadataRequestTopic(name=name, topic_id=topic_id)
    return MetadataRequest(topics=(topic,), include_topic_authorized_operations=False)


@contextlib.asynccontextmanager
async def connected(answer, apis=BROKER_APIS, login=None, **options):
    async with ScriptedKafka(answer, apis) as server:
        access = KafkaAccess(brokers=endpoints(server, security=lambda: Security(login=login)), **options)
        with contextlib.closing(await Dialer(access, Role.BROKER).connect(server.address)) as connection:
            yield connection


async def test_overlapping_requests_each_get_their_own_reply():
    async with connected(metadata_reply) as connection:
        replies = await asyncio.gather(*(connection.send(ask_about(n), MetadataResponse) for n in "abc"))
    assert [reply.topics[0].name for reply in replies] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "sent", [b"\0\0\0\0", b"\x7f\xff\xff\xff", b"\xff\xff\xff\xff", b"\0\0\0\x04\0\0\0\x63"]
)
async def test_a_reply_of_an_absurd_length_or_to_another_request_ends_the_connection(sent, monkeypatch):
    async with connected(metadata_reply) as connection:
        await connection.send(ask_about("a"), MetadataResponse)
        write = asyncio.StreamWriter.write
        monkeypatch.setattr(asyncio.StreamWriter, "write", lambda server, _: write(server, sent))
        with pytest.raises(ConnectionLost):
            await connection.send(ask_about("a"), MetadataResponse)
        assert not connection.usable


async def test_a_missed_deadline_closes_the_connection_and_fails_what_waits_behind():
    async with connected(never, request_timeout=10_000) as connection:
        behind = asyncio.create_task(connection.send(ask_about("b"), MetadataResponse))
        with pytest.raises(SourceUnavailable, match="did not answer Metadata"):
            await connection.send(ask_about("a"), MetadataResponse, timeout=0.05)
        assert not connection.usable
        with pytest.raises(ConnectionLost):
            await behind
        with pytest.raises(ConnectionLost):
            await connection.send(ask_about("c"), MetadataResponse)


@pytest.mark.parametrize(
    ("answer", "message"), [(HANG_UP, "closed the connection"), (b"\0\0", "cannot be read")]
)
async def test_a_missing_or_cut_reply_is_an_outage(answer, message):
    async with connected(lambda request: answer) as connection:
        with pytest.raises(SourceUnavailable, match=message):
            await connection.send(ask_about("a"), MetadataResponse)
        assert not connection.usable


async def test_the_first_offered_version_that_is_served_is_chosen():
    async with connected(never, BROKER_APIS | {METADATA: (5, 9)}) as connection:
        assert connection.version(MetadataRequest, range(4, 13)) == 5
        assert connection.version(MetadataRequest, [10, 8, 7]) == 8
        with pytest.raises(UnsupportedVersion, match="v10 to v12; upgrade it"):
            connection.version(MetadataRequest, [10, 11, 12])
        with pytest.raises(UnsupportedVersion, match="upgrade logkeel"):
            connection.version(MetadataRequest, [4])


async def test_a_request_is_not_sent_in_a_version_that_would_drop_a_value():
    async with connected(metadata_reply, BROKER_APIS | {METADATA: (0, 8)}) as connection:
        with pytest.raises(UnsupportedVersion, match="has no topic_id"):
            await connection.send(ask_about("a", uuid.uuid4()), MetadataResponse, or_versions=[8])


def fetch_reply(records):
    partition = fetched.PartitionData(
        partition_index=0,
        error_code=ErrorCode.none,
        high_watermark=5,
        snapshot_id=fetched.SnapshotId(end_offset=4, epoch=2),
        aborted_transactions=None,
        records=records,
    )
    topic = fetched.FetchableTopicResponse(topic_id=uuid.UUID(int=9), partitions=(partition,))
    return fetched.FetchResponse(
        throttle_time=datetime.timedelta(0), error_code=ErrorCode.none, responses=(topic,)
    )


async def test_tagged_fields_and_error_codes_of_a_newer_server_are_survived():
    expected = fetch_reply(b"batches")
    plain = to_bytes(expected)
    newer = plain[:4] + (999).to_bytes(2) + plain[6:-2] + b"\1\x63\2ab" * 2  # on the topic and on the reply
    async with connected(lambda request: newer) as connection:
        reply = await connection.send(fetch_request(None), fetched.FetchResponse)
        assert reply.responses == expected.responses
        with pytest.raises(RequestFailed, match=r"cannot fetch at .*: Kafka answered ERROR_999") as failure:
            connection.check(reply.error_code, "fetch")
    assert failure.value.code == 999


async def test_a_large_reply_is_held_once_when_it_has_been_read():
    size = 8 << 20
    data = to_bytes(fetch_reply(bytes(size)))
    async with connected(lambda request: data) as connection:
        tracemalloc.start()
        try:
            reply = await connection.send(fetch_request(None), fetched.FetchResponse)
            await asyncio.sleep(0)
            ours = tracemalloc.take_snapshot().filter_traces(
                [tracemalloc.Filter(False, "*/kafka/scripted.py")]
            )
        finally:
            tracemalloc.stop()
    assert len(reply.responses[0].partitions[0].records) == size
    assert sum(trace.size for trace in ours.traces) < 1.5 * size


@pytest.mark.parametrize(
    ("greeting", "error", "message"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", SourceDenied, "speaks HTTP"),
        (b"\0\0\0\x08\0\0\0\1junk", SourceUnavailable, "is a Kafka listener"),
        (b"", SourceUnavailable, "hung up without an answer"),
        (None, SourceUnavailable, "took more than"),
    ],
)
async def test_a_port_that_is_not_kafka_is_reported(greeting, error, message):
    async def greet(reader, writer):
        with contextlib.closing(writer):
            await reader.read(-1 if greeting is None else 100)
            writer.write(greeting or b"")

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        address = Address(host="127.0.0.1", port=server.sockets[0].getsockname()[1])
        access = KafkaAccess(
            brokers=Endpoints(addresses=(address,)), connect_timeout=0.2 if greeting is None else 120
        )
        with pytest.raises(error, match=message):
            await Dialer(access, Role.BROKER).connect(address)


def accept_any_login(seen, challenge):
    def answer(request):
        if request.__api_key__ == SASL_HANDSHAKE:
            return SaslHandshakeResponse(error_code=ErrorCode.none, mechanisms=(request.mechanism,))
        seen.append(request.auth_bytes)
        return SaslAuthenticateResponse(error_code=ErrorCode.none, error_message=None, auth_bytes=challenge)

    return answer


async def test_a_server_that_does_not_know_the_scram_password_is_refused():
    login = PasswordLogin(mechanism="SCRAM-SHA-256", username="user", password="secret")
    with pytest.raises(SourceDenied, match="could not prove"):
        async with connected(accept_any_login([], b"r=other,s=AAAA,i=1"), SASL_APIS, login):
            pass


async def test_msk_gets_a_token_signed_for_its_region():
    pytest.importorskip("aws_msk_iam_sasl_signer")
    seen = []
    answer = accept_any_login(seen, b'{"version":"2020_10_22"}')
    async with connected(answer, SASL_APIS, MskLogin(region="eu-west-1"), connect_timeout=120):
        token = seen[0].split(b"Bearer ")[1].rstrip(b"\1")
    url = base64.urlsafe_b64decode(token + b"==").decode()
    assert "Action=kafka-cluster%3AConnect" in url
    assert "X-Amz-Credential=logkeel-test%2F" in url
    assert "%2Feu-west-1%2Fkafka-cluster%2F" in url


async def test_msk_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(SourceDenied, match=r"pip install .\.\[msk\]"):
        async with connected(never, SASL_APIS, MskLogin()):
            pass
