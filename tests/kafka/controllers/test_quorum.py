import asyncio
import contextlib
import importlib

import pytest
from kio.schema.describe_quorum.v2.response import Listener, Node
from kio.schema.errors import ErrorCode

from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import ConfigError, SourceDenied, SourceUnavailable, UnsupportedVersion
from logkeel.kafka.access import KafkaAccess, parse_address
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.controllers import quorum as quorum_module
from logkeel.kafka.controllers.quorum import QuorumClient, sibling_listeners
from tests.support.kafka.messages import metadata_reply
from tests.support.kafka.scripted import (
    CONTROLLER_APIS,
    DESCRIBE_QUORUM,
    METADATA,
    PRODUCE,
    ScriptedKafka,
    endpoints,
    never,
)
from tests.support.kafka.wire import kafka_id


def reply(request, error=ErrorCode.none, top_error=ErrorCode.none, leader=1, high_watermark=10):
    schema = importlib.import_module(f"kio.schema.describe_quorum.v{request.__version__}.response")
    newest = request.__version__ == 2
    message = {"error_message": None} if newest else {}
    voter = schema.ReplicaState(
        replica_id=1, log_end_offset=12, **({"replica_directory_id": None} if newest else {})
    )
    partition = schema.PartitionData(
        partition_index=0,
        error_code=error,
        leader_id=leader,
        leader_epoch=3,
        high_watermark=high_watermark,
        current_voters=(voter,),
        observers=(),
        **message,
    )
    topics = (
        () if top_error else (schema.TopicData(topic_name="__cluster_metadata", partitions=(partition,)),)
    )
    return schema.DescribeQuorumResponse(
        error_code=top_error, topics=topics, **message, **({"nodes": ()} if newest else {})
    )


def follower(request):
    return reply(request, error=ErrorCode.not_leader_or_follower, leader=0, high_watermark=0)


def controller(answer=reply, apis=CONTROLLER_APIS):
    return ScriptedKafka(answer, apis)


def broker(**options):
    def answer(request):
        return metadata_reply(request, [server]) if request.__api_key__ == METADATA else reply(request)

    server = ScriptedKafka(answer, **options)
    return server


def client_of(*controllers, brokers=(), timeout=10_000):
    access = KafkaAccess(
        controllers=endpoints(*controllers) if controllers else None,
        brokers=endpoints(*brokers) if brokers else None,
    )
    return QuorumClient(access, timeout=timeout)


async def test_it_follows_real_leaders_past_a_frozen_one_and_reports_a_lost_majority(cluster_factory):
    cluster = cluster_factory(controllers=3, dynamic=True)
    # Given only the leader, it must learn the others from the cluster.
    old = cluster.leader()
    access = kafka_access(KafkaSettings(bootstrap_controllers=old.controller_address))
    everyone = kafka_access(KafkaSettings(bootstrap_controllers=cluster.bootstrap_controllers))
    async with QuorumClient(access) as client, QuorumClient(everyone) as informed:
        first = await retrying(client.describe)
        assert {voter.id: kafka_id(voter.directory_id) for voter in first.voters} == {
            node.id: node.directory_id for node in cluster.nodes
        }
        old.pause()
        for each in client, informed:
            state = await retrying(each.describe, give_up_after=200)
            assert state.leader_id != old.id
            assert state.leader_epoch > first.leader_epoch
            assert state.high_watermark > first.high_watermark
        old.kill()
        next(node for node in cluster.nodes if node.id not in (old.id, state.leader_id)).kill()
        with pytest.raises(SourceUnavailable, match="no leader of the metadata quorum answered"):
            while await informed.describe():  # the leader takes a few seconds to resign
                await asyncio.sleep(0.1)


async def test_the_oldest_kafka_describes_its_quorum_and_topics(cluster_factory, oldest_kafka_dist):
    cluster = cluster_factory(oldest_kafka_dist, combined=1)
    name = cluster.create_topic()
    before = cluster.quorum()
    for key in "bootstrap_controllers", "bootstrap_servers":
        access = kafka_access(KafkaSettings.model_validate({key: getattr(cluster, key)}))
        async with QuorumClient(access) as client:
            state = await retrying(client.describe)
        assert (state.leader_id, state.leader_epoch) == (before.leader_id, before.epoch)
        assert before.high_watermark <= state.high_watermark <= cluster.quorum().high_watermark
        assert state.voters[0].directory_id is None
        assert state.voters[0].last_caught_up_ms > 0
    assert state.cluster_id == cluster.cluster_id
    async with Cluster(access) as brokers:
        assert (await brokers.topic(name)).id


async def test_once_the_leader_is_known_a_call_is_one_request(monkeypatch):
    monkeypatch.setattr(quorum_module, "_STAGGER", 1000)
    async with controller(follower) as first, controller() as leader, client_of(first, leader) as client:
        assert [(await client.describe()).high_watermark for _ in range(5)] == [10] * 5
    assert (len(first.requests), len(leader.requests), leader.connections) == (1, 5, 1)


async def test_a_follower_that_wins_the_election_is_found_while_the_old_leader_hangs():
    def elected(request):
        return follower(request) if len(heir.requests) < 3 else reply(request, leader=2)

    async with controller() as old, controller(elected) as heir, client_of(old, heir) as client:
        await client.describe()
        old.answer = never
        assert (await client.describe()).leader_id == 2


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (follower, "does kafka.bootstrap_controllers list every controller"),
        (lambda request: reply(request, high_watermark=-1), "not yet committed"),
        (lambda request: reply(request, leader=-1), "knows no leader"),
        (lambda request: reply(request, top_error=ErrorCode.request_timed_out), "REQUEST_TIMED_OUT"),
        (lambda request: reply(request, error=ErrorCode.unknown_server_error), "UNKNOWN_SERVER_ERROR"),
    ],
)
async def test_a_reply_without_a_committed_leader_is_no_answer(answer, message):
    async with controller(answer) as server, client_of(server) as client:
        with pytest.raises(SourceUnavailable, match=message):
            await client.describe()


async def test_a_hanging_request_ends_at_its_deadline():
    async with controller(never) as server, client_of(server, timeout=0.05) as client:
        with pytest.raises(SourceUnavailable, match=r"did not answer DescribeQuorum in 0\.05 s"):
            await client.describe()


@pytest.mark.parametrize("version", [0, 1])
async def test_older_versions_of_the_request_give_the_same_state(version):
    async with (
        controller(apis=CONTROLLER_APIS | {DESCRIBE_QUORUM: (0, version)}) as old,
        controller() as new,
        client_of(old) as old_client,
        client_of(new) as new_client,
    ):
        assert await old_client.describe() == await new_client.describe()


async def test_brokers_stand_in_for_controllers_until_these_answer_again(monkeypatch):
    async with controller(follower) as node, broker() as relay, client_of(node, brokers=[relay]) as client:
        assert (await client.describe()).cluster_id == "cluster"
        node.answer = reply
        monkeypatch.setattr(quorum_module, "_STAGGER", 1000)
        assert (await client.describe()).cluster_id == "cluster"
        monkeypatch.setattr(quorum_module, "_FALLBACK_SPELL", 0)
        assert (await client.describe()).cluster_id is None
    assert [request.__api_key__ for request in relay.requests].count(METADATA) == 1


async def test_a_denial_is_repeated_without_asking_again(monkeypatch):
    def denied(request):
        return reply(request, top_error=ErrorCode.cluster_authorization_failed)

    monkeypatch.setattr("logkeel.kafka.wire.reconnecting.Backoff.next_delay", lambda self: 1000)
    async with controller(denied) as server, client_of(server) as client:
        for _ in range(5):
            with pytest.raises(SourceDenied, match="--operation Describe --cluster"):
                await client.describe()
    assert len(server.requests) == 1


async def test_a_cluster_without_kraft_is_named_as_such_unless_controllers_may_yet_answer():
    async with broker(apis={PRODUCE: (3, 9), METADATA: (0, 8)}) as server, controller(follower) as node:
        async with client_of(brokers=[server]) as client:
            with pytest.raises(UnsupportedVersion, match="not part of a KRaft cluster"):
                await client.describe()
        async with client_of(node, brokers=[server]) as client:
            with pytest.raises(SourceUnavailable):
                await client.describe()


async def test_a_cancelled_call_leaves_nothing_behind():
    async with controller(never) as server, client_of(server) as client:
        call = asyncio.create_task(client.describe())
        while not server.requests:
            await asyncio.sleep(0.01)
        call.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await call
        server.answer = reply
        assert (await client.describe()).leader_id == 1


def test_some_address_is_required():
    with pytest.raises(ConfigError, match=r"kafka\.bootstrap_controllers"):
        QuorumClient(KafkaAccess())


@pytest.mark.parametrize(
    ("given", "learnt"),
    [("a:9094", ["a:9094", "b:9094"]), ("localhost:9093", ["a:9093", "b:9093"]), ("proxy:443", [])],
)
def test_only_the_listener_that_was_given_is_learnt(given, learnt):
    ports = {"CONTROLLER": 9093, "SECURE": 9094}
    nodes = [
        Node(
            node_id=1,
            listeners=tuple(Listener(name=name, host=host, port=port) for name, port in ports.items()),
        )
        for host in ("a", "b", "0.0.0.0")
    ]
    assert list(map(str, sibling_listeners([parse_address(given)], nodes))) == learnt
