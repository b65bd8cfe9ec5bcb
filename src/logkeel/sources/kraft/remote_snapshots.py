"""The snapshots that the leader of the metadata log serves: its newest, and the one where its log starts."""

import math
from collections.abc import AsyncGenerator

from logkeel.archive.objects.runs import Run
from logkeel.archive.source import SnapshotOffer
from logkeel.base.tasks import monotonic
from logkeel.errors import MalformedData, SourceUnavailable
from logkeel.formats.kafka.kraft_files import snapshot_timestamp
from logkeel.kafka.controllers.metadata_log import LogLeader, SnapshotId, SnapshotRefused
from logkeel.sources.kraft.common import checked_snapshot
from logkeel.sources.kraft.remote_log import LeaderConnection

_HEAD_BYTES = 64 * 1024
_CHUNK_BYTES = 4 * 2**20
_BYTES_PER_SECOND = 64 * 1024
"""Until the first snapshot, asking for one is answered with the log itself. This bounds that traffic."""


class RemoteSnapshots:
    def __init__(self, line: LeaderConnection) -> None:
        self._line = line
        self._epoch = -1
        self._ask_again = -math.inf
        self._oldest: SnapshotId | None = None
        self._offers: dict[SnapshotId, SnapshotOffer | None] = {}

    async def offers(self) -> list[SnapshotOffer]:
        await self._line.ask(self._refresh)
        return [offer for offer in self._offers.values() if offer]

    def read(self, offer: SnapshotOffer) -> AsyncGenerator[Run, None]:
        snapshot = SnapshotId(end=offer.ends[0], epoch=offer.epoch)
        epoch: int | None = None
        size = 1

        async def read_from(place: int) -> bytes:
            async def page(leader: LogLeader) -> bytes:
                nonlocal epoch, size
                # Two nodes' snapshots with the same id differ in their bytes.
                if epoch not in (None, leader.epoch):
                    raise SnapshotRefused("the leader changed while its snapshot was being read")
                found = await leader.snapshot_page(snapshot, place, _CHUNK_BYTES)
                if not found.data and place < found.size:
                    raise SourceUnavailable(f"{leader.connection.address} sent an empty piece of a snapshot")
                epoch, size = leader.epoch, found.size
                return found.data

            return await self._line.ask(page) if place < size else b""

        return checked_snapshot(read_from, snapshot.end, f"at offset {snapshot.end} on the leader")

    async def _refresh(self, leader: LogLeader) -> None:
        if leader.epoch != self._epoch:
            self._epoch, self._oldest, self._offers = leader.epoch, None, {}
        if monotonic() < self._ask_again and (await leader.bounds()).log_start == 0:
            return
        reply = await leader.fetch(0)
        if reply.snapshot is None:
            self._ask_again = monotonic() + len(reply.data) / _BYTES_PER_SECOND
            return
        if reply.log_start > 0 and (self._oldest is None or self._oldest.end != reply.log_start):
            self._oldest = SnapshotId(end=reply.log_start, epoch=await leader.oldest_snapshot_epoch())
        offers: dict[SnapshotId, SnapshotOffer | None] = {}
        for snapshot in dict.fromkeys(filter(None, (self._oldest, reply.snapshot))):
            # The oldest one's id is inferred, so a refusal of it is remembered.
            known = self._offers.get(snapshot) or (snapshot in self._offers and snapshot != reply.snapshot)
            offers[snapshot] = self._offers[snapshot] if known else await _offer(leader, snapshot)
        self._offers = offers


async def _offer(leader: LogLeader, snapshot: SnapshotId) -> SnapshotOffer | None:
    try:
        timestamp = snapshot_timestamp((await leader.snapshot_page(snapshot, 0, _HEAD_BYTES)).data)
    except SnapshotRefused:
        return None
    except MalformedData:
        timestamp = 0  # reading the whole of it reports the damage
    return SnapshotOffer(ends={0: snapshot.end}, epoch=snapshot.epoch, timestamp=timestamp)
