"""Who says what is committed: a running node's admin API, or the word that the node is stopped."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from logkeel.base.tasks import cancel_all, monotonic
from logkeel.errors import SourceChanged, SourceError
from logkeel.sources.redpanda.admin import AdminClient, AnsweringNode, Leader

_LEADER_INTERVAL = 3.0
"""The node passes this question on to every other, so it is asked rarely. No batch waits for it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LeaderAnswer:
    leader: Leader
    asked_at: float


class CommitCheck(Protocol):
    async def committed_end(self) -> int:
        """Of the local log, by a fresh answer."""

    async def ask_leader(self) -> LeaderAnswer | None:
        """None if no leader answers."""

    def recent_leader(self) -> LeaderAnswer | None:
        """The last answer, without waiting."""

    async def close(self) -> None: ...


class StoppedNode:
    def __init__(self, end: int) -> None:
        self._answer = LeaderAnswer(leader=Leader(committed_end=end, term=None), asked_at=time.time())

    async def committed_end(self) -> int:
        return self._answer.leader.committed_end

    async def ask_leader(self) -> LeaderAnswer:
        return self._answer

    def recent_leader(self) -> LeaderAnswer:
        return self._answer

    async def close(self) -> None:
        pass


class RunningNode:
    def __init__(self, admin: AdminClient, responder: AnsweringNode) -> None:
        self._admin = admin
        self._responder = responder
        self._confirmed: int | None = None
        self._leaders: LeaderAnswer | None = None
        self._asking: asyncio.Task[object] | None = None
        self._ask_again = -math.inf

    async def committed_end(self) -> int:
        end = await self._admin.committed_end()
        if end != self._confirmed:
            if await self._admin.responder() != self._responder:
                raise SourceChanged(f"another node or cluster than before answers at {self._admin.url}")
            self._confirmed = end
        return end

    async def ask_leader(self) -> LeaderAnswer | None:
        asked_at, leader = time.time(), None
        with suppress(SourceError):  # the backup goes on, and its time of last sync stands still
            leader = await self._admin.leader()
        self._leaders = LeaderAnswer(leader=leader, asked_at=asked_at) if leader else None
        self._ask_again = monotonic() + _LEADER_INTERVAL
        return self.recent_leader()

    def recent_leader(self) -> LeaderAnswer | None:
        if monotonic() >= self._ask_again and (self._asking is None or self._asking.done()):
            self._asking = asyncio.create_task(self.ask_leader())
        return self._leaders

    async def close(self) -> None:
        await cancel_all([self._asking] if self._asking else [])
