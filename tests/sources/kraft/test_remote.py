"""What only the remote source can meet. A scripted leader injects the faults that Kafka cannot be made to."""

import dataclasses
import datetime
import struct
from contextlib import aclosing, asynccontextmanager

import pytest
from kio.schema.errors import ErrorCode
from kio.schema.fetch.v17 import response as fetch
from kio.schema.fetch_snapshot.v0 import response as fetch_snapshot

from logkeel.archive.objects.ranges import Span
from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import SourceChanged, SourceCorrupt, SourceError, SourceUnavailable
from logkeel.formats.kafka.records import Record, build_batch
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import retrying
from logkeel.sources.kraft import remote_snapshots
from logkeel.sources.kraft.remote import KraftRemoteSource
from tests.support.kafka.scripted import FETCH, HANG_UP, VOTE, ScriptedKafka, endpoints, never
from tests.support.kafka.wire import kafka_id
from tests.support.machine import ROOT

APIS = {VOTE: (0, 1), FETCH: (4, 17), 59: (0, 1)}
SNAPSHOT = next((ROOT / "tests/data/kraft-rich").rglob("*40-0000000001.checkpoint")).read_bytes()


def room():
    return 2**20


def batch(offset, epoch=1, value=b"change"):
    data = bytes(build_batch([Record(offset=offset, timestamp=1, key=None, value=value, headers=())]))
    return data[:12] + struct.pack(">i", epoch) + data[16:]


@dataclasses.dataclass
class Controller:
    """One record to a batch. It answers as Kafka does, as far as these tests go."""

    log: list
    committed: int
    epoch: int = 1
    leads: bool = True
    hint: object = None
    snapshot: bytes | None = None
    hang_up_once: bool = False

    def __call__(self, request):
        if self.hang_up_once:
            self.hang_up_once = False
            return HANG_UP
        asked = request.topics[0].partitions[0]
        return self._fetch(asked) if request.__api_key__ == FETCH else self._page(asked, request.max_bytes)

    def _fetch(self, asked):
        found = {"error_code": ErrorCode.none, "high_watermark": self.committed, "records": b""}
        if asked.current_leader_epoch != self.epoch or not self.leads:
            leader = fetch.LeaderIdAndEpoch(leader_id=9, leader_epoch=self.epoch)
            found |= {"error_code": ErrorCode.fenced_leader_epoch, "current_leader": leader}
        elif asked.fetch_offset > len(self.log):
            found["diverging_epoch"] = fetch.EpochEndOffset(epoch=self.epoch, end_offset=len(self.log))
        elif asked.fetch_offset == 0 and self.snapshot is not None:
            found["snapshot_id"] = fetch.SnapshotId(end_offset=2, epoch=1)
        else:
            found["records"] = b"".join(self.log[asked.fetch_offset :])
        log = fetch.PartitionData(partition_index=0, log_start_offset=0, aborted_transactions=None, **found)
        hints = [fetch.NodeEndpoint(node_id=9, host=self.hint.host, port=self.hint.port)] if self.hint else []
        return fetch.FetchResponse(
            throttle_time=datetime.timedelta(0),
            error_code=ErrorCode.none,
            responses=(fetch.FetchableTopicResponse(topic_id=None, partitions=(log,)),),
            node_endpoints=tuple(hints),
        )

    def _page(self, asked, limit):
        page = fetch_snapshot.PartitionSnapshot(
            index=0,
            error_code=ErrorCode.none,
            snapshot_id=fetch_snapshot.SnapshotId(end_offset=2, epoch=1),
            current_leader=fetch_snapshot.LeaderIdAndEpoch(leader_id=9, leader_epoch=self.epoch),
            size=len(self.snapshot),
            position=asked.position,
            unaligned_records=self.snapshot[asked.position : asked.position + limit],
        )
        return fetch_snapshot.FetchSnapshotResponse(
            throttle_time=datetime.timedelta(0),
            error_code=ErrorCode.none,
            topics=(fetch_snapshot.TopicSnapshot(name="__cluster_metadata", partitions=(page,)),),
        )


@asynccontextmanager
async def session_on(*servers):
    session = await KraftRemoteSource(KafkaAccess(controllers=endpoints(*servers)), "cluster").connect()
    try:
        yield session
    finally:
        await session.close()


async def data_from(session, offset, room=room):
    return b"".join(run.data for run in (await session.read({0: offset}, room)).runs)


async def whole_snapshot(session, offer):
    async with aclosing(session.read_snapshot(offer)) as runs:
        return b"".join([run.data async for run in runs])


async def test_nothing_above_the_high_watermark_is_released_or_kept():
    leader = Controller([batch(0), batch(1), batch(2, value=b"doomed")], committed=2)
    async with ScriptedKafka(leader, APIS) as server, session_on(server) as session:
        assert await data_from(session, 0) == batch(0) + batch(1)
        assert await data_from(session, 2) == b""
        leader.log[2], leader.committed = batch(2, value=b"kept"), 3
        assert await data_from(session, 2) == batch(2, value=b"kept")
    assert {request.replica_state.replica_id for request in server.requests} == {-1}
    assert {request.cluster_id for request in server.requests} == {"cluster"}


async def test_a_reply_is_cut_to_the_room_and_no_room_fetches_no_data():
    leader = Controller([batch(offset) for offset in range(5)], committed=5)
    async with ScriptedKafka(leader, APIS) as server, session_on(server) as session:
        reading = await session.read({0: 1}, lambda: 1)
        assert (reading.runs[0].data, reading.more) == (batch(1), True)
        reading = await session.read({0: 1}, lambda: 0)
        assert (reading.runs, reading.committed) == ((), {0: 5})
        assert (await session.reread(Span(partition=0, start=1, end=3), 2**20)).data == batch(1) + batch(2)


@pytest.mark.parametrize(
    ("unsound", "fault"),
    [
        (batch(1)[:-1] + b"\x01", "fails its CRC"),
        (batch(1, epoch=2), "impossible epoch 2"),
        (batch(7), "damaged header"),
    ],
    ids=["a flipped bit", "bytes of a later epoch", "another offset"],
)
async def test_an_unsound_batch_is_reported_and_what_precedes_it_is_released(unsound, fault):
    leader = Controller([batch(0), unsound, batch(2)], committed=3)
    async with ScriptedKafka(leader, APIS) as server, session_on(server) as session:
        assert await data_from(session, 0) == batch(0)
        assert await data_from(session, 1) == b""
        with pytest.raises(SourceCorrupt, match=f"offset 1 .*{fault}"):
            await data_from(session, 1)


@pytest.mark.parametrize(
    "log",
    [[batch(0), batch(1, value=b"other"), batch(2)], [batch(0)]],
    ids=["other bytes in the same epoch", "a shorter log"],
)
async def test_a_new_connection_to_another_history_ends_the_session_for_good(log):
    leader = Controller([batch(0), batch(1)], committed=2)
    async with ScriptedKafka(leader, APIS) as server, session_on(server) as session:
        assert await data_from(session, 0) == batch(0) + batch(1)
        leader.log, leader.committed, leader.hang_up_once = log, len(log), True
        with pytest.raises(SourceChanged):
            await data_from(session, 2)
        with pytest.raises(SourceChanged):
            await session.snapshots()


async def test_a_lost_connection_to_the_same_history_goes_unnoticed():
    leader = Controller([batch(0), batch(1)], committed=2)
    async with ScriptedKafka(leader, APIS) as server, session_on(server) as session:
        await data_from(session, 0)
        leader.log, leader.committed, leader.hang_up_once = [*leader.log, batch(2)], 3, True
        assert await data_from(session, 2) == batch(2)


async def test_the_leader_is_found_by_a_hint_and_past_a_frozen_controller():
    async with (
        ScriptedKafka(Controller([batch(0)], committed=1), APIS) as leader,
        ScriptedKafka(Controller([], committed=0, leads=False, hint=leader.address), APIS) as follower,
        ScriptedKafka(never, APIS) as frozen,
        session_on(frozen, follower) as session,
    ):
        assert await data_from(session, 0) == batch(0)


@pytest.mark.parametrize(
    ("controller", "message"),
    [
        (Controller([], committed=0, leads=False), "list every controller"),
        (Controller([batch(0)], committed=-1), "not yet committed anything"),
    ],
)
async def test_without_a_leader_that_has_committed_there_is_no_session(controller, message):
    async with ScriptedKafka(controller, APIS) as server:
        with pytest.raises(SourceUnavailable, match=message):
            async with session_on(server):
                pass


async def test_a_snapshot_comes_in_pages_and_never_from_two_leaders(monkeypatch):
    monkeypatch.setattr(remote_snapshots, "_CHUNK_BYTES", 500)
    leader = Controller([batch(0), batch(1)], committed=2, snapshot=SNAPSHOT)
    async with ScriptedKafka(leader, APIS) as server, session_on(server) as session:
        (offer,) = await session.snapshots()
        assert await whole_snapshot(session, offer) == SNAPSHOT
        async with aclosing(session.read_snapshot(offer)) as runs:
            await anext(runs)
            leader.epoch, leader.hang_up_once = 2, True
            with pytest.raises(SourceUnavailable, match="leader changed"):
                await anext(runs)


@pytest.mark.parametrize(
    "content", [b"", SNAPSHOT[:-1], SNAPSHOT[:900] + b"\xff\xff" + SNAPSHOT[902:]], ids=len
)
async def test_a_damaged_snapshot_is_reported(content):
    leader = Controller([batch(0), batch(1)], committed=2, snapshot=content)
    async with ScriptedKafka(leader, APIS) as server, session_on(server) as session:
        (offer,) = await session.snapshots()
        with pytest.raises(SourceCorrupt, match="snapshot at offset 2"):
            await whole_snapshot(session, offer)


def source_for(cluster_id=None, **kafka):
    return KraftRemoteSource(kafka_access(KafkaSettings.model_validate(kafka)), cluster_id)


async def test_a_wrong_cluster_id_names_the_setting(shared_kafka):
    source = source_for(kafka_id(), bootstrap_controllers=shared_kafka.bootstrap_controllers)
    with pytest.raises(SourceError, match=r"does not belong to cluster .*; correct kraft\.cluster_id"):
        await retrying(source.connect)


async def test_a_first_backup_after_a_snapshot_gets_the_history_and_follows_a_new_cluster_id(
    any_kafka_dist, cluster_factory, shared_kafka
):
    properties = {"metadata.log.max.record.bytes.between.snapshots": 1024}
    cluster = cluster_factory(any_kafka_dist, controllers=1, properties=properties)
    (node,) = cluster.nodes
    cluster.change_metadata(*(f"filler-{index}" for index in range(50)))
    # Kafka offers a snapshot a moment after its file appears, and before it begins the next.
    cluster.wait_for(
        lambda: (
            cluster.change_metadata() and len(list(node.metadata_partition_dir.glob("*1.checkpoint"))) > 1
        ),
        "two snapshots",
    )
    source = source_for(bootstrap_controllers=cluster.bootstrap_controllers)
    session = await retrying(source.connect)
    assert session.identity.cluster_id == cluster.cluster_id
    assert (await session.opening()).starts == {0: 1}
    data = await retrying(lambda: data_from(session, 1))
    assert data
    assert data in node.metadata_log_bytes()

    mixed = source_for(
        bootstrap_controllers=cluster.bootstrap_controllers, bootstrap_servers=shared_kafka.bootstrap_servers
    )
    with pytest.raises(SourceError, match="at the same cluster"):
        await retrying(mixed.connect)

    node.wipe()
    cluster.cluster_id = kafka_id()
    node.format()
    cluster.start()
    with pytest.raises(SourceChanged):
        await retrying(lambda: data_from(session, 1))
    await session.close()
    session = await retrying(source.connect)
    await session.close()
    assert session.identity.cluster_id == cluster.cluster_id
