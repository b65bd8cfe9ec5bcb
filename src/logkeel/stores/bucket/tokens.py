"""A cloud's access token: renewed early, and kept while its issuer is down."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from logkeel.errors import StoreError

Issue = Callable[[], Awaitable[tuple[str, float]]]
"""Gets a new token, and the seconds for which it holds. Raises only `StoreError`."""

_RETRY_SECONDS = 30.0


@dataclass(frozen=True, slots=True, kw_only=True)
class _Grant:
    token: str = field(repr=False)
    renew_at: float
    expires_at: float


class Tokens:
    def __init__(self, issue: Issue) -> None:
        self._issue = issue
        self._grant: _Grant | None = None
        self._lock = asyncio.Lock()

    async def get(self) -> str:
        async with self._lock:
            grant = self._grant
            if grant is None or time.monotonic() >= grant.renew_at:
                try:
                    grant = await self._fetch()
                except StoreError:
                    now = time.monotonic()
                    if grant is None or now >= grant.expires_at:
                        raise
                    grant = replace(grant, renew_at=min(now + _RETRY_SECONDS, grant.expires_at))
                self._grant = grant
            return grant.token

    def note_denial(self, *, rejected: bool) -> None:
        """A request was denied: for the token itself if `rejected`, else for what it allows."""
        self._grant = None if rejected or self._grant is None else replace(self._grant, renew_at=0)

    async def _fetch(self) -> _Grant:
        began = time.monotonic()
        token, lifetime = await self._issue()
        return _Grant(token=token, renew_at=began + lifetime / 2, expires_at=began + 0.95 * lifetime)
