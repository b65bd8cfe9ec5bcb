"""Turning captures into objects. In a catch-up, the next one is compressed while the last is uploaded."""

import asyncio
from collections.abc import Sequence
from functools import partial

from logkeel.archive.backlog import Backlog, Capture
from logkeel.archive.keys import Kind
from logkeel.archive.runs import Run, join
from logkeel.archive.runtime import cancel_all
from logkeel.archive.writer import Sealed, Writer


class Packer:
    def __init__(self, writer: Writer, backlog: Backlog, segment_bytes: int) -> None:
        self._writer = writer
        self._backlog = backlog
        self._segment_bytes = segment_bytes
        self._ahead: tuple[Sequence[Capture], asyncio.Task[Sealed]] | None = None

    def is_full(self, captures: Sequence[Capture]) -> bool:
        return sum(capture.size for capture in captures) >= self._segment_bytes

    async def pack(self, captures: Sequence[Capture], *, as_segment: bool) -> Sealed:
        try:
            if self._ahead and self._ahead[0][0] is captures[0] and self._ahead[0][-1] is captures[-1]:
                return await self._ahead[1]
        finally:
            await self.discard()
        return await self._seal(captures, Kind.SEGMENT if as_segment or self.is_full(captures) else Kind.PART)

    async def pack_ahead(self, after: int, news: asyncio.Event) -> None:
        """Begin on the object that follows the backlog's first `after` captures, once it is full."""
        while not self.is_full(captures := self._backlog.next_object(self._segment_bytes, after)):
            news.clear()
            await news.wait()
        self._ahead = captures, asyncio.create_task(self._seal(captures, Kind.SEGMENT))

    async def discard(self) -> None:
        ahead, self._ahead = self._ahead, None
        if ahead:
            await cancel_all([ahead[1]])

    async def _seal(self, captures: Sequence[Capture], kind: Kind) -> Sealed:
        timeline = self._writer.timeline
        runs = [run for capture in captures for run in capture.runs]
        # Idle partitions are named too: positions mean something only as sums over all of them.
        known = {**dict.fromkeys(self._backlog.committed, 0), **captures[0].before}
        runs += [Run(partition=partition, start=offset, end=offset) for partition, offset in known.items()]
        runs = await timeline.runtime.compute(
            sum(capture.size for capture in captures),
            partial(join, runs, timeline.batch_format, exact=timeline.controller),
        )
        return await self._writer.seal_runs(kind, runs, captures[-1].captured_at)
