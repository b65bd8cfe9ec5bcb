import asyncio
import uuid

import pytest
from kio.schema.fetch.v13.response import FetchResponse

from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import ConfigError, SourceDenied, SourceUnavailable, UnsupportedVersion
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.topology import describe_cluster
from logkeel.kafka.wire.codec import encode_request
from tests.support.kafka.messages import fetch_request, metadata_reply, produce
from tests.support.kafka.scripted import BROKER_APIS, HANG_UP, METADATA, ScriptedKafka, endpoints, never
from tests.support.machine import free_port


@pytest.fixture
async def cluster(secured_kafka):
    addresses = [f"127.0.0.1:{free_port()}", secured_kafka.node.address()]  # the first is down
    async with Cluster(
        kafka_access(KafkaSettings(bootstrap_servers=addresses, connect_timeout=120))
    ) as client:
        yield client


def client_of(*servers, **options):
    return Cluster(KafkaAccess(brokers=endpoints(*servers), **options))


def scripted(**options):
    """A broker that names itself, or else the servers in its `named`."""
    server = ScriptedKafka(lambda request: metadata_reply(request, server.named), **options)
    server.named = [server]
    return server


async def test_asking_about_a_topic_never_creates_it(secured_kafka, cluster):
    name = f"absent-{uuid.uuid4()}"
    assert await cluster.topic(name) is None
    with pytest.raises(SourceUnavailable, match="no partition 0"):
        await cluster.leader(name, 0)
    later = secured_kafka.cluster.create_topic()
    topics = (await cluster.metadata()).topics
    assert later in topics
    assert name not in topics


async def test_metadata_has_ids_leaders_and_epochs(secured_kafka, cluster):
    name = secured_kafka.cluster.create_topic(partitions=3)
    info = await cluster.metadata([name])
    assert info.cluster_id == secured_kafka.cluster.cluster_id
    assert str(info.brokers[1]) == secured_kafka.node.address()
    assert isinstance(info.topics[name].id, uuid.UUID)
    partitions = [(each.index, each.leader, each.leader_epoch) for each in info.topics[name].partitions]
    assert partitions == [(0, 1, 0), (1, 1, 0), (2, 1, 0)]


async def test_a_long_poll_in_its_own_lane_holds_up_nothing(secured_kafka, cluster):
    name = secured_kafka.cluster.create_topic()
    request = encode_request(fetch_request((await cluster.topic(name)).id, wait=500))
    connection = await cluster.leader(name, 0, lane="poll")

    async def poll():
        while not (
            records := (await connection.send(request, FetchResponse, timeout=550))
            .responses[0]
            .partitions[0]
            .records
        ):
            await asyncio.sleep(0.05)  # the broker has not yet taken up the leadership
        return records

    polling = asyncio.create_task(poll())
    batch = await retrying(lambda: produce(cluster, name, b"x" * 900_000))
    assert (await polling)[16:] == batch[16:]


@pytest.mark.parametrize("newest", [4, 8, 9, 11])
async def test_an_older_server_is_asked_in_its_version(newest):
    async with scripted(apis=BROKER_APIS | {METADATA: (0, newest)}) as server, client_of(server) as client:
        topic = await client.topic("orders")
    assert (topic.id, topic.partitions[0].leader) == (None, 1)
    assert [(r.__version__, r.allow_auto_topic_creation) for r in server.requests] == [(newest, False)]


async def test_a_server_that_would_create_topics_is_not_asked():
    async with scripted(apis=BROKER_APIS | {METADATA: (0, 3)}) as server, client_of(server) as client:
        with pytest.raises(UnsupportedVersion, match="Metadata v0 to v3"):
            await client.topic("orders")
    assert not server.requests


async def test_it_uses_named_brokers_and_returns_to_the_bootstrap_list():
    async with scripted() as seed, scripted() as named, client_of(seed) as client:
        seed.named = [named]
        await client.metadata()
        answer, seed.answer = seed.answer, lambda request: HANG_UP
        assert (await client.any_broker()).address == named.address
        await named.stop()
        seed.answer, seed.named = answer, [seed]

        async def ask_broker_1():
            return await describe_cluster(await client.broker(1), ())

        assert (await retrying(ask_broker_1)).brokers == {1: seed.address}


async def test_a_frozen_broker_does_not_hold_up_the_others():
    async with (
        ScriptedKafka(never) as frozen,
        scripted() as live,
        client_of(frozen, live, request_timeout=10_000) as client,
    ):
        assert (await client.metadata()).brokers == {1: live.address}


async def test_a_connection_that_the_server_dropped_is_replaced_unnoticed():
    async with scripted() as server, client_of(server) as client:
        await client.metadata()
        answer = server.answer
        server.answer = lambda request: HANG_UP if server.connections == 1 else answer(request)
        assert (await client.metadata()).cluster_id == "cluster"
        assert server.connections == 2


async def test_a_broker_that_knows_no_brokers_is_not_believed():
    async with scripted() as server, client_of(server) as client:
        server.named = []
        with pytest.raises(SourceUnavailable, match="knows no live broker"):
            await client.topic("orders")


async def test_an_unreachable_cluster_names_the_address_and_the_setting():
    address = f"127.0.0.1:{free_port()}"
    async with Cluster(kafka_access(KafkaSettings(bootstrap_servers=address))) as client:
        with pytest.raises(SourceUnavailable, match=rf"{address} \(Connection refused\); check kafka.boot"):
            await client.metadata()


def test_brokers_must_be_configured():
    with pytest.raises(ConfigError, match=r"kafka\.bootstrap_servers is not set"):
        Cluster(KafkaAccess())


async def test_retrying_outlasts_an_outage_but_not_a_denial_or_its_time():
    async def attempt():
        raise errors.pop(0)

    errors = [SourceUnavailable("first"), SourceDenied("second"), SourceUnavailable("third")]
    with pytest.raises(SourceDenied):
        await retrying(attempt)
    with pytest.raises(SourceUnavailable, match="third"):
        await retrying(attempt, give_up_after=0)
