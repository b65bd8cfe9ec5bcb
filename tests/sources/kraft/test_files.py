"""The file source on recorded directories, with a leader that says what the test tells it."""

import hashlib
import json
import shutil

import pytest

from logkeel.errors import SourceChanged, SourceCorrupt, SourceError, SourceUnavailable
from logkeel.formats.kafka.batch import walk
from logkeel.kafka.controllers.quorum import QuorumState, Replica
from logkeel.sources import file_watch
from logkeel.sources.kraft import files as kraft_files
from logkeel.sources.kraft.files import KraftFileSource
from tests.support.builders.metadata_logs import log_of
from tests.support.machine import RECORDED

DIVERGENT, RICH = RECORDED / "kraft-divergent", RECORDED / "kraft-rich" / "log-dir"
FIRST_SEGMENT = f"__cluster_metadata-0/{0:020}.log"
EXPECTED = json.loads((DIVERGENT / "expected.json").read_text())


class Leader:
    def __init__(self, epoch, high_watermark, nodes=(1, 2, 3), cluster_id=None):
        self.epoch, self.high_watermark, self.nodes, self.cluster_id = (
            epoch,
            high_watermark,
            nodes,
            cluster_id,
        )
        self.while_answering = lambda: None

    async def describe(self):
        self.while_answering()
        voters = [
            Replica(id=node, directory_id=None, log_end_offset=0, last_fetch_ms=None, last_caught_up_ms=None)
            for node in self.nodes
        ]
        return QuorumState(
            leader_id=2,
            leader_epoch=self.epoch,
            high_watermark=self.high_watermark,
            voters=tuple(voters),
            cluster_id=self.cluster_id,
        )


@pytest.fixture
async def connect(monkeypatch):
    monkeypatch.setattr(kraft_files, "_IDLE_ASK", 0.001)
    sessions = []

    async def connected(path, leader):
        sessions.append(await KraftFileSource(path, leader).connect())
        return sessions[-1]

    yield connected
    for session in sessions:
        await session.close()


async def drain(session, offset=0, room=2**20):
    """All that the source releases now, and the offset after it."""
    data = b""
    while runs := (await session.read({0: offset}, lambda: room)).runs:
        data, offset = data + runs[0].data, runs[0].end
    return data, offset


def copied(source, tmp_path):
    return shutil.copytree(source, tmp_path / "kafka")


def below(log, offset):
    return b"".join(batch for header, batch in walk(log) if header.end_offset <= offset)


async def test_a_deposed_leader_yields_nothing_although_its_log_lies_below_the_high_watermark(connect):
    with pytest.raises(SourceUnavailable, match="no batch of the leader's epoch 4"):
        await connect(DIVERGENT / "controller-1", Leader(4, 29))


@pytest.mark.parametrize("node", [2, 3])
async def test_the_other_voters_yield_the_committed_log(connect, node):
    data, end = await drain(await connect(DIVERGENT / f"controller-{node}", Leader(4, 29)))
    assert end == 29
    assert hashlib.sha256(data).hexdigest() in json.dumps(EXPECTED)


async def test_a_divergent_suffix_is_held_back_until_truncation_replaces_it(connect, tmp_path):
    path, leader = copied(DIVERGENT / "controller-1", tmp_path), Leader(2, 22)
    committed = log_of(DIVERGENT / "controller-2")
    session = await connect(path, leader)
    assert await drain(session) == (below(committed, 22), 22)
    leader.epoch, leader.high_watermark = 4, 29
    assert await drain(session, 22) == (b"", 22)

    leader.while_answering = lambda: (path / FIRST_SEGMENT).write_bytes(committed)
    data, end = await drain(session, 22)
    assert (below(committed, 22) + data, end) == (committed, 29)


@pytest.mark.parametrize("inotify", [True, False])
async def test_a_torn_tail_waits_at_every_byte_until_it_is_whole(connect, tmp_path, inotify, monkeypatch):
    if not inotify:
        monkeypatch.setattr(file_watch, "_watch", lambda _: None)
    path, log = copied(DIVERGENT / "controller-2", tmp_path), log_of(DIVERGENT / "controller-2")
    whole = len(below(log, 28))
    (path / FIRST_SEGMENT).write_bytes(log[:whole])
    session = await connect(path, Leader(4, 29))
    assert (await drain(session))[1] == 28
    for size in range(whole, len(log)):
        (path / FIRST_SEGMENT).write_bytes(log[:size])
        assert await drain(session, 28) == (b"", 28)
    (path / FIRST_SEGMENT).write_bytes(log)
    assert await drain(session, 28) == (log[whole:], 29)


@pytest.mark.parametrize("room", [1, 200, 4096])
async def test_any_room_gives_the_whole_log_across_its_segments(connect, room):
    assert await drain(await connect(RICH, Leader(4, 272)), room=room) == (log_of(RICH), 272)


async def test_a_high_watermark_releases_only_the_batches_wholly_below_it(connect):
    for mark in range(247, 273):
        data, _ = await drain(await connect(RICH, Leader(4, mark)))
        assert data == below(log_of(RICH), mark)


async def test_a_deleted_prefix_shows_as_a_run_that_starts_later(connect, tmp_path):
    path = copied(RICH, tmp_path)
    session = await connect(path, Leader(4, 272))
    (path / FIRST_SEGMENT).unlink()
    assert (await session.read({0: 0}, lambda: 1)).runs[0].start == 61


@pytest.mark.parametrize("harm", ["wipe", "format", "rewind"])
async def test_a_directory_that_changes_its_history_ends_the_session(connect, tmp_path, harm):
    path = copied(DIVERGENT / "controller-2", tmp_path)
    session = await connect(path, Leader(4, 29))
    if harm == "wipe":
        shutil.rmtree(path)
    elif harm == "format":
        (path / "meta.properties").write_bytes((path / "meta.properties").read_bytes() + b"\n")
    else:
        (path / FIRST_SEGMENT).write_bytes(log_of(DIVERGENT / "controller-1"))
    with pytest.raises(SourceChanged):
        await drain(session)


async def test_no_flipped_bit_in_a_committed_batch_is_released(connect, tmp_path):
    path, log = copied(DIVERGENT / "controller-2", tmp_path), log_of(DIVERGENT / "controller-2")
    start, end = len(below(log, 26)), len(below(log, 27))
    for place in range(start, end):
        damaged = bytearray(log)
        damaged[place] ^= 1 << place % 8
        (path / FIRST_SEGMENT).write_bytes(damaged)
        session = await connect(path, Leader(4, 29))
        assert await drain(session) == (log[:start], 26), place
        with pytest.raises(SourceCorrupt, match="offset 26"):
            await drain(session, 26)
            pytest.fail(f"damage at byte {place - start} of the batch passed for a torn tail")


async def test_another_clusters_leader_proves_nothing(connect):
    with pytest.raises(SourceError, match="leads to cluster other"):
        await connect(RICH, Leader(4, 272, cluster_id="other"))
    with pytest.raises(SourceUnavailable, match="does not know node 1"):
        await connect(RICH, Leader(4, 272, nodes=[7]))


async def test_a_damaged_snapshot_is_refused(connect, tmp_path):
    path = copied(RICH, tmp_path)
    snapshot = max(path.rglob("0*.checkpoint"))
    snapshot.write_bytes(snapshot.read_bytes()[:-80])
    session = await connect(path, Leader(4, 272))
    offers = await session.snapshots()
    assert [offer.ends[0] for offer in offers] == [40, 78, 120, 181, 247]
    with pytest.raises(SourceCorrupt, match=snapshot.name):
        [run async for run in session.read_snapshot(offers[-1])]
