"""This replica's share of the topics.

The archive is safe with several writers, and unsafe with none. So a replica keeps its topics through a
rebalance, and takes them all while it cannot reach the group.
"""

import asyncio
from collections.abc import Callable, Set
from contextlib import suppress

import structlog

from logkeel.base.tasks import alongside, monotonic
from logkeel.errors import LogkeelError, SourceUnavailable
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.membership import Member
from logkeel.sources.topics.sharing import decode_topics, encode_topics, share_out

_PROTOCOL = "topics-v1"
_HEARTBEAT = 1.0
_LASTING_PAUSE = 15.0
_LEAVE_SECONDS = 2.0


class TopicGroup:
    def __init__(
        self, cluster: Cluster, name: str, timeout: float, selected: Set[str], on_change: Callable[[], None]
    ) -> None:
        """`selected` is the live set of the topics that this replica would back up alone."""
        self.joined = False
        self._member = Member(cluster, name, protocol=_PROTOCOL, assign=share_out, session_timeout=timeout)
        self._timeout = timeout
        self._selected = selected
        self._on_change = on_change
        self._share: Set[str] | None = frozenset()
        """None while this replica is cut off from the group."""
        self._heard_at = monotonic()
        self._problem = "it does not answer"
        self._logger = structlog.get_logger().bind(group=name)

    @property
    def share(self) -> Set[str]:
        return self._selected if self._share is None else self._share & self._selected

    async def run(self) -> None:
        self._heard_at = monotonic()  # a slow start is not the group's silence
        await alongside(self._take_part(), self._watch_contact())

    async def leave(self) -> None:
        with suppress(TimeoutError, LogkeelError):
            async with asyncio.timeout(_LEAVE_SECONDS):
                await self._member.leave()

    async def _take_part(self) -> None:
        offered: bytes | None = None
        while True:
            pause = _HEARTBEAT
            try:
                offer = encode_topics(self._selected)
                if offer != offered or not self.joined or not await self._member.heartbeat():
                    offered = None
                    self._share = decode_topics(await self._member.join(offer))
                    offered, self.joined = offer, True
                    self._logger.info("joined the group", share=len(self._share), of=len(self._selected))
                    self._on_change()
                self._heard_at = monotonic()
            except LogkeelError as error:
                self._problem = str(error)
                if not isinstance(error, SourceUnavailable):
                    self._take_all_topics()
                    pause = _LASTING_PAUSE
            await asyncio.sleep(pause)

    async def _watch_contact(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT)
            # A rebalance may itself wait for one timeout, for a member that has died.
            if monotonic() - self._heard_at > 2 * self._timeout:
                self._take_all_topics()

    def _take_all_topics(self) -> None:
        if self._share is not None:
            self._share, self.joined = None, False
            self._logger.warning(f"backing up every topic until the group can be joined: {self._problem}")
            self._on_change()
