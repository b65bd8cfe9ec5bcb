"""Turning captures into objects.

In a catch-up, the objects that wait are compressed and sent ahead. Each still appears in the store only in
its turn, after the one before it was acknowledged.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.runs import Run, line_up
from logkeel.archive.rules.catalog import Entry
from logkeel.archive.writing.backlog import Backlog, Capture
from logkeel.archive.writing.writer import PreparedObject, Writer
from logkeel.base.tasks import cancel_all


@dataclass(frozen=True, slots=True, kw_only=True)
class _Ahead:
    captures: Sequence[Capture]
    turn: asyncio.Event
    sealing: asyncio.Task[PreparedObject]
    sending: asyncio.Task[Entry]


class Packer:
    def __init__(self, writer: Writer, backlog: Backlog, segment_bytes: int) -> None:
        self._writer = writer
        self._backlog = backlog
        self._segment_bytes = segment_bytes
        self._ahead: deque[_Ahead] = deque()
        self.depth = 2
        """How many objects may be on their way. Each is held twice, so fewer where zstd gains little."""

    def is_full(self, captures: Sequence[Capture]) -> bool:
        return sum(capture.size for capture in captures) >= self._segment_bytes

    async def pack(self, captures: Sequence[Capture], *, as_segment: bool) -> Callable[[], Awaitable[Entry]]:
        """The upload of the captures whose turn it is. After a failure, call it again."""
        waiting = self._ahead[0].captures if self._ahead else ()
        if not (waiting and waiting[0] is captures[0] and waiting[-1] is captures[-1]):
            await self.discard()
            kind = Kind.SEGMENT if as_segment or self.is_full(captures) else Kind.PART
            return partial(self._writer.upload, await self._seal(captures, kind))
        ahead = self._ahead.popleft()
        ahead.turn.set()
        try:
            sealed = await ahead.sealing
        except BaseException:
            await cancel_all([ahead.sending])
            raise
        begun = [ahead.sending]
        return lambda: begun.pop() if begun else self._writer.upload(sealed)

    async def pack_ahead(self, after: int, news: asyncio.Event) -> None:
        """Begin on each object that follows the backlog's first `after` captures, once it is full."""
        after += sum(len(ahead.captures) for ahead in self._ahead)
        while len(self._ahead) + 1 < self.depth:
            while not self.is_full(captures := self._backlog.next_object(self._segment_bytes, after)):
                news.clear()
                await news.wait()
            self._ahead.append(self._begin(captures))
            after += len(captures)

    async def discard(self) -> None:
        waiting, self._ahead = self._ahead, deque()
        await cancel_all(task for ahead in waiting for task in (ahead.sealing, ahead.sending))

    def _begin(self, captures: Sequence[Capture]) -> _Ahead:
        turn, sealing = asyncio.Event(), asyncio.create_task(self._seal(captures, Kind.SEGMENT))

        async def send() -> Entry:
            return await self._writer.upload(await sealing, turn=turn)

        return _Ahead(captures=captures, turn=turn, sealing=sealing, sending=asyncio.create_task(send()))

    async def _seal(self, captures: Sequence[Capture], kind: Kind) -> PreparedObject:
        timeline = self._writer.timeline
        runs = [run for capture in captures for run in capture.runs]
        # Idle partitions are named too: positions mean something only as sums over all of them.
        known = {**dict.fromkeys(self._backlog.committed, 0), **captures[0].before}
        runs += [Run(partition=partition, start=offset, end=offset) for partition, offset in known.items()]
        chains = line_up(runs, timeline.batch_format, exact=timeline.controller)
        sealed = await self._writer.seal_chains(kind, chains, captures[-1].captured_at)
        self.depth = 3 if 2 * len(sealed.data) < self._segment_bytes else 2
        return sealed
