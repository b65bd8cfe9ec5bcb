"""Raw batches from partitions' leaders. Partitions of one broker and one pace share a Fetch.

A long poll holds up whatever comes after it, and costs time for each partition that it names. So each pace
has a connection of its own: hundreds of quiet partitions slow neither a busy one nor a catch-up.

Every request names all its partitions, and there are no fetch sessions: a partition counts as answered only
if the reply names it. An answer always comes from a request that was sent after the question.
"""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import NamedTuple

from kio.schema.errors import ErrorCode
from kio.schema.fetch.v13.request import FetchRequest

from logkeel.base.tasks import monotonic
from logkeel.errors import LogkeelError, SourceCorrupt, SourceUnavailable
from logkeel.kafka.brokers.batching import GATHER
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.fetch_codec import FetchReply, Wanted, decode_fetch, encode_fetch
from logkeel.kafka.brokers.leaders import Leader
from logkeel.kafka.wire.codec import EncodedRequest
from logkeel.kafka.wire.connection import Connection

_REPLY_BYTES = 4 * 2**20
_CORRELATION_ID_BYTES = 4
_LEAST_SPACING = 0.05
_SPACING_PER_TOPIC = 0.003
"""Each topic in a reply costs a reading, however few its records."""
_MOST_SPACING = 0.3
"""Below the longest poll, which already bounds how late a record may be seen."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _FetchOptions:
    wait: float = 0.0
    """How long the broker holds a request while it has nothing to send. Only such requests are spaced."""
    partitions: int = 100_000
    partition_bytes: int = _REPLY_BYTES


class Pace(Enum):
    ALONE = _FetchOptions(partitions=1)
    """For a look at some older offset."""
    BEHIND = _FetchOptions(partitions=128)
    BUSY = _FetchOptions(wait=0.1)
    QUIET = _FetchOptions(wait=0.5, partition_bytes=32 * 1024)


class OutOfRange(SourceUnavailable):
    """The offset is below the log's start, or above its end."""


class Fetched(NamedTuple):
    data: bytes | memoryview
    """The first batch may begin before the offset, and the last may be cut off."""
    high_watermark: int
    log_start: int
    asked_at: float
    crowded: bool
    """Other partitions' batches may have left no room for this one's."""


@dataclass(slots=True, kw_only=True)
class Known:
    """What a reader has heard of a partition. It is not woken by an answer that says only this again."""

    high_watermark: int
    log_start: int
    until: float = math.inf
    """On the monotonic clock. From then on, any answer is handed over."""
    confirmed_at: float | None = None
    """The wall time just before the last request that got such an answer."""


@dataclass(slots=True, eq=False)
class _Read:
    leader: Leader
    offset: int
    room: Callable[[], int]
    known: Known | None
    answer: asyncio.Future[Fetched | None]
    limit: int = 0

    def settle(self, outcome: Fetched | Exception | None) -> None:
        if self.answer.done():
            return
        if isinstance(outcome, Exception):
            self.answer.set_exception(outcome)
        else:
            self.answer.set_result(outcome)


class _Request(NamedTuple):
    reads: list[_Read]
    keys: list[tuple[bytes, int]]
    """What a reply calls each of them."""
    by_id: bool
    encoded: EncodedRequest


class _EmptyReply(NamedTuple):
    by_id: bool
    body: bytes
    reply: FetchReply


class Fetcher:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lanes: dict[tuple[int, Pace], _Lane] = {}

    async def fetch(
        self, leader: Leader, offset: int, room: Callable[[], int], pace: Pace, known: Known | None = None
    ) -> Fetched | None:
        """About `room()` bytes, as of when the first request is built. None if that is 0, or under a quota.

        With `known`, the leader is asked again and again until it has something else to say.
        """
        if (lane := self._lanes.get((leader.broker, pace))) is None:
            lane = _Lane(self._cluster, leader.broker, pace, partial(self._spacing, pace))
            self._lanes[leader.broker, pace] = lane
        read = _Read(leader, offset, room, known, asyncio.get_running_loop().create_future())
        lane.add(read)
        return await read.answer

    @property
    def longest_pause(self) -> float:
        """Within this time every partition that is waited for is named in a request."""
        return max((lane.spacing for lane in self._lanes.values() if lane.topics), default=0.0)

    async def close(self) -> None:
        """Call it once nobody waits for an answer."""
        for lane in self._lanes.values():
            await lane.close()

    def _spacing(self, pace: Pace) -> float:
        topics = set[str]().union(*(lane.topics for (_, own), lane in self._lanes.items() if own is pace))
        return min(max(len(topics) * _SPACING_PER_TOPIC, _LEAST_SPACING), _MOST_SPACING)


class _Lane:
    """One request is under way at a time."""

    def __init__(self, cluster: Cluster, broker: int, pace: Pace, spacing: Callable[[], float]) -> None:
        self.topics: set[str] = set()
        """Those of the last request."""
        self.spacing = 0.0
        self._cluster = cluster
        self._broker = broker
        self._pace = pace
        self._options: _FetchOptions = pace.value
        self._due_spacing = spacing
        self._reads: list[_Read] = []
        self._task: asyncio.Task[None] | None = None
        self._request: _Request | None = None
        self._empty_reply: _EmptyReply | None = None

    def add(self, read: _Read) -> None:
        self._reads.append(read)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._serve())

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _serve(self) -> None:
        pause = 0.0
        while True:
            await asyncio.sleep(max(pause, GATHER))
            if not self._drop_answered():
                self.topics, self._request, self._empty_reply = set(), None, None
                return
            began = monotonic()
            await self._ask()
            self._drop_answered()
            self.spacing = self._due_spacing() if self._options.wait else 0.0
            pause = began + self.spacing - monotonic()

    def _drop_answered(self) -> list[_Read]:
        """An answer that is kept would hold on to its whole reply."""
        waiting = [read for read in self._reads if not read.answer.done()]
        if len(waiting) < len(self._reads):
            self._reads, self._request = waiting, None
        return waiting

    async def _ask(self) -> None:
        asked = self._reads[: self._options.partitions]
        try:
            connection = await self._cluster.broker(self._broker, lane=self._pace)
            serves_ids = connection.serves(FetchRequest.__api_key__, 13)
            request = self._request
            if request is None or request.reads != self._reads or (request.by_id and not serves_ids):
                request = self._request = self._encode(self._next_reads(), serves_ids=serves_ids)
            if not (asked := request.reads):
                return
            asked_at = time.time()
            reply = await connection.send_and_read(request.encoded, partial(self._decode, request.by_id))
            connection.check(reply.error, "fetch")
            if not reply.partitions:
                await asyncio.sleep(max(reply.throttle, _LEAST_SPACING))
            self._hand_over(request, reply, asked_at, connection)
        except Exception as error:  # noqa: BLE001 - it is raised in every task that asked
            for read in asked:
                read.settle(error)

    def _next_reads(self) -> list[_Read]:
        # Only the first partition with batches is sure to get any, so those behind keep their turns.
        if self._options.wait:
            self._reads.sort(key=lambda read: read.leader[:2])
        chosen: dict[tuple[str, int], _Read] = {}
        for read in self._reads:
            if len(chosen) == self._options.partitions:
                break
            read.limit = read.limit or min(read.room(), self._options.partition_bytes)
            if read.limit <= 0:
                read.settle(None)
            elif (first := chosen.setdefault(read.leader[:2], read)) is not read:
                first.known = None  # a request names a partition once, so they take turns
        return list(chosen.values())

    def _encode(self, reads: list[_Read], *, serves_ids: bool) -> _Request:
        # By id, a broker refuses to serve a topic that was created again under the same name.
        by_id = serves_ids and all(read.leader.topic_id for read in reads)
        keys: list[tuple[bytes, int]] = []
        topics: list[tuple[bytes, list[Wanted]]] = []
        for read in reads:
            name, partition, topic_id, _, epoch = read.leader
            topic = topic_id.bytes if by_id and topic_id else name.encode()
            if (
                not topics or topics[-1][0] != topic
            ):  # a request may name a topic twice, and so keep its order
                topics.append((topic, []))
            topics[-1][1].append(Wanted(partition, epoch, read.offset, read.limit))
            keys.append((topic, partition))
        rooms = {read.leader.topic: read.limit for read in reads}
        self.topics = set(rooms)
        limit = min(sum(rooms.values()), _REPLY_BYTES)
        return _Request(
            reads, keys, by_id, encode_fetch(topics, by_id=by_id, wait=self._options.wait, limit=limit)
        )

    def _decode(self, by_id: bool, data: memoryview) -> FetchReply:
        """While nothing happens, each reply repeats the one before."""
        body, last = data[_CORRELATION_ID_BYTES:], self._empty_reply
        if last and last.by_id == by_id and len(body) == len(last.body) and body.tobytes() == last.body:
            return last.reply
        reply = decode_fetch(data, by_id=by_id)
        self._empty_reply = None if reply.has_data else _EmptyReply(by_id, body.tobytes(), reply)
        return reply

    def _hand_over(
        self, request: _Request, reply: FetchReply, asked_at: float, connection: Connection
    ) -> None:
        now = monotonic()
        for read, found in zip(request.reads, map(reply.partitions.get, request.keys), strict=True):
            if found is None:
                read.settle(None)
                continue
            (error, high_watermark, log_start, data), known = found, read.known
            if error is not None:
                read.settle(self._refusal(read, error, connection))
            elif (
                known is None
                or data
                or high_watermark != known.high_watermark
                or log_start != known.log_start
                or now >= known.until
            ):
                read.settle(Fetched(data, high_watermark, log_start, asked_at, reply.has_data))
            else:
                known.confirmed_at = asked_at

    def _refusal(self, read: _Read, code: ErrorCode, connection: Connection) -> LogkeelError:
        if code == ErrorCode.offset_out_of_range:
            return OutOfRange(f"{read.leader} has no offset {read.offset}")
        if code == ErrorCode.corrupt_message:
            return SourceCorrupt(f"broker {self._broker} finds {read.leader} corrupt at {read.offset}")
        return read.leader.refusal(code, connection)
