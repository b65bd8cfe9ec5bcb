"""Checking that each partition's leader serves the very batches that were sent. Fetching checks their CRCs.

Most of a large topic is read while the rest is still being written, when the brokers have it in memory.
"""

import asyncio
import hashlib
import struct
from contextlib import suppress

from logkeel.base.progress_bar import NoProgressBar, ProgressBar
from logkeel.errors import LogkeelError
from logkeel.formats.kafka.restore_signature import FILLER_EPOCH
from logkeel.kafka.brokers.partition_log import LogRange, PartitionLog

_FETCH_BYTES = 4 * 2**20
_RECEIPT = struct.Struct(">qI")


class ReadBack:
    """One partition's."""

    def __init__(self, log: PartitionLog) -> None:
        """`log` needs a connection of its own, or its fetches would hold up the writing."""
        self.arrived_bytes = 0
        """Acknowledged by the leader, and not read yet."""
        self._log = log
        self._start: int | None = None
        self._cursor = 0
        self._arrived, self._served = hashlib.sha256(), hashlib.sha256()

    def note_arrival(self, offset: int, crc: int, size: int) -> None:
        if self._start is None:
            self._start = self._cursor = offset
        self._arrived.update(_RECEIPT.pack(offset, crc))
        self.arrived_bytes += size

    def unread(self, end: int) -> int:
        return 0 if self._start is None else max(end - self._cursor, 0)

    async def finish(self, end: int, bar: ProgressBar) -> None:
        while self.unread(end):
            await self.read_on(bar)

    async def read_on(self, bar: ProgressBar) -> None:
        batches, before = await self._log.fetch(self._cursor, _FETCH_BYTES), self._cursor
        for header, _ in batches:
            if header.producer_epoch != FILLER_EPOCH:
                self._served.update(_RECEIPT.pack(header.base_offset, header.crc))
                self.arrived_bytes -= header.size
            self._cursor = header.end_offset
        bar.advance(self._cursor - before)

    def is_identical(self, held: LogRange) -> bool:
        """After `finish`. What was read early may have been deleted since."""
        kept = self._start is None or held.start <= self._start
        return kept and self._served.digest() == self._arrived.digest()


class EarlyReadBack:
    """Reads the partitions in which a full fetch has arrived, one fetch at a time."""

    def __init__(self) -> None:
        self._due: dict[ReadBack, None] = {}
        self._news = asyncio.Event()

    def offer(self, read_back: ReadBack) -> None:
        if read_back.arrived_bytes >= _FETCH_BYTES:
            self._due[read_back] = None
            self._news.set()

    async def run(self) -> None:
        """A failure must not cut the writing short: `ReadBack.finish` meets it again, if it lasts."""
        with suppress(LogkeelError):
            while True:
                while not self._due:
                    self._news.clear()
                    await self._news.wait()
                read_back = next(iter(self._due))
                await read_back.read_on(NoProgressBar())
                del self._due[read_back]
                self.offer(read_back)
