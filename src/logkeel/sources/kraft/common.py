"""What the KRaft sources share, whether they read files or the network."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace

from logkeel.archive.objects.context import Context
from logkeel.archive.objects.header import Identity
from logkeel.archive.objects.runs import Run
from logkeel.archive.source import Reading
from logkeel.errors import MalformedData, SourceCorrupt
from logkeel.formats.kafka.framing import KafkaFraming
from logkeel.formats.kafka.kraft_files import SnapshotCheck
from logkeel.kafka.controllers.quorum import QuorumState
from logkeel.metadata.records.ids import id_text
from logkeel.sources.kraft.commit_check import CommittedBatches

BUSY_SPACING = 0.025
"""Under load, asking for every change by itself would only burden the leader: parts leave far more rarely."""
CORRUPT_TIMEOUT = 60.0
"""After this long at a corrupt batch the session ends, for a peer may have stored the batch by then."""


def kraft_identity(cluster_id: str) -> Identity:
    return Identity(cluster_id=cluster_id, batch_format=KafkaFraming.name, controller=True)


def with_release(reading: Reading, released: CommittedBatches, *, at_hand: int) -> Reading:
    """`at_hand` is the end of what the source could have given, had there been room."""
    return replace(
        reading,
        runs=[released.run],
        changes=released.changes,
        changed_at=None if released.changed_at is None else released.changed_at / 1000,
        more=released.run.end < at_hand and released.fault is None,
    )


def voter_contexts(quorum: QuorumState) -> list[Context]:
    """A dynamic quorum names each voter's disk, so one daemon can notice a change on any of them."""
    ids = [voter.id for voter in quorum.voters]
    return [
        Context(
            subject=f"voter-{voter.id}",
            position=quorum.high_watermark,
            files={},
            disk_id=id_text(voter.directory_id.bytes),
        )
        for voter in quorum.voters
        if voter.directory_id is not None and ids.count(voter.id) == 1
    ]


async def checked_snapshot(
    read_from: Callable[[int], Awaitable[bytes]], end_offset: int, where: str
) -> AsyncGenerator[Run, None]:
    """A snapshot file's chunks, from a function that returns the bytes at a place, and none at the end."""
    check, place = SnapshotCheck(), 0
    try:
        while chunk := await read_from(place):
            await asyncio.to_thread(check.feed, chunk)
            place += len(chunk)
            yield Run(partition=0, start=end_offset, end=end_offset, data=chunk)
        check.finish()
    except MalformedData as error:
        raise SourceCorrupt(f"the snapshot {where} is not uploaded: {error}") from None
