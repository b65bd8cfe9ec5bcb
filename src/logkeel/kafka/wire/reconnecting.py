"""Routine reconnects, with back-off."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from logkeel.base.backoff import Backoff
from logkeel.errors import SourceDenied, SourceError, SourceUnavailable
from logkeel.kafka.access import Address
from logkeel.kafka.errors import ConnectionLost
from logkeel.kafka.wire.connection import Connection
from logkeel.kafka.wire.dialer import Dialer

T = TypeVar("T")


class ReconnectingConnection:
    """A connection to one address that is opened when needed, and again after it has closed or expired.

    After a failure to connect, or a denial in `ask`, the error is repeated for a while without a request.
    """

    def __init__(self, dialer: Dialer, address: Address) -> None:
        self.address = address
        self.principal = "User:ANONYMOUS"
        self._dialer = dialer
        self._connection: Connection | None = None
        self._draining: list[Connection] = []
        self._lock = asyncio.Lock()
        self._failure: tuple[SourceError, float] | None = None
        self._outages = Backoff(first=0.05, limit=1)
        self._denials = Backoff(first=1, limit=30)  # the server logs each one
        self._closed = False

    @property
    def is_idle(self) -> bool:
        connections = [*self._draining, *filter(None, [self._connection])]
        return not self._lock.locked() and not any(connection.busy for connection in connections)

    async def ask(self, ask: Callable[[Connection], Awaitable[T]]) -> T:
        """Run a request that is safe to repeat. It is repeated once if an old connection turns out dead."""
        old = self._connection
        connection = await self.connection()
        try:
            try:
                answer = await ask(connection)
            except ConnectionLost:
                if connection is not old:
                    raise
                connection = await self.connection()
                answer = await ask(connection)
        except SourceDenied as error:
            self._hold_off(error)
            raise
        self._denials.reset()
        self.principal = connection.principal
        return answer

    async def connection(self) -> Connection:
        async with self._lock:
            if self._failure and time.monotonic() < self._failure[1]:
                raise type(self._failure[0])(*self._failure[0].args)
            if self._connection is None or not self._connection.usable:
                self._retire()
                if not self._closed:
                    try:
                        self._connection = await self._dialer.connect(self.address)
                    except (SourceUnavailable, SourceDenied) as error:
                        self._hold_off(error)
                        raise
            if self._closed or self._connection is None:
                self.close()
                raise SourceUnavailable(f"the connection to {self.address} is no longer in use")
            self._outages.reset()
            return self._connection

    def _hold_off(self, error: SourceUnavailable | SourceDenied) -> None:
        backoff = self._denials if isinstance(error, SourceDenied) else self._outages
        self._failure = error, time.monotonic() + backoff.next_delay()

    def close(self) -> None:
        self._closed = True
        self._retire()
        for connection in self._draining:
            connection.close()

    def _retire(self) -> None:
        """Give up the connection, but let the requests that are under way on it finish."""
        retired = [*self._draining, *filter(None, [self._connection])]
        self._connection, self._draining = None, [old for old in retired if old.busy]
        for old in retired:
            if not old.busy:
                old.close()
