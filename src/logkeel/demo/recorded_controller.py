"""A stand-in for a controller: it appends what Kafka 3.9.0 once wrote, and says how much is committed."""

import struct
import time
from collections import deque
from importlib.resources import files
from pathlib import Path

from crc32c import crc32c

from logkeel.formats.kafka.batch import CRC_START, HEADER, BatchHeader, walk
from logkeel.formats.kafka.kraft_files import (
    META_PROPERTIES,
    PARTITION_FOLDER,
    parse_node_identity,
    segment_name,
)
from logkeel.kafka.controllers.quorum import QuorumState, Replica


class RecordedController:
    def __init__(self, directory: Path) -> None:
        shipped = files(__package__)
        meta = shipped.joinpath(META_PROPERTIES).read_bytes()
        self.directory = directory
        self.node_id = parse_node_identity(meta).node_id
        self.log_file = directory / PARTITION_FOLDER / segment_name(0)
        self.log_file.parent.mkdir(parents=True)
        (directory / META_PROPERTIES).write_bytes(meta)
        self._batches = deque(walk(shipped.joinpath("recording.bin").read_bytes()))
        self.end = self._batches[-1][0].end_offset
        self.committed = self._epoch = 0
        self.advance()

    def advance(self) -> None:
        """Append and commit one batch."""
        header, batch = self._batches.popleft()
        with self.log_file.open("ab") as log:
            log.write(_stamped_now(header, batch))
        self.committed, self._epoch = header.end_offset, header.leader_epoch

    async def describe(self) -> QuorumState:
        voter = Replica(
            id=self.node_id,
            directory_id=None,
            log_end_offset=self.committed,
            last_fetch_ms=None,
            last_caught_up_ms=None,
        )
        return QuorumState(
            leader_id=self.node_id, leader_epoch=self._epoch, high_watermark=self.committed, voters=(voter,)
        )


def _stamped_now(header: BatchHeader, batch: memoryview) -> bytes:
    """Lag is measured from a batch's timestamp."""
    shift = int(time.time() * 1000) - header.max_timestamp
    moved = header._replace(
        base_timestamp=header.base_timestamp + shift, max_timestamp=header.max_timestamp + shift
    )
    data = bytearray(HEADER.pack(*moved)) + batch[HEADER.size :]
    struct.pack_into(">I", data, CRC_START - 4, crc32c(data[CRC_START:]))
    return bytes(data)
