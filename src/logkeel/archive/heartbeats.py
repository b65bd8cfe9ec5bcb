"""Heartbeats: what each daemon last knew to be durable, and when its source last agreed.

Objects alone cannot show that a quiet log is up to date, that its newest objects are gone, or that the store
still takes writes. A heartbeat shows all three, for one request in several minutes and all logs together.

Invariants:
- No restore needs a heartbeat. Without one, a check only knows less.
- The newest heartbeat that names a log speaks for it. One is deleted only when others say all that it says.
- With a key, only heartbeats that it has signed are read.
"""

import asyncio
import hashlib
import hmac
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from pydantic import TypeAdapter

from logkeel.archive.objects.envelope import parse_json
from logkeel.archive.objects.header import Many
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.archive.runtime import Runtime
from logkeel.base.tasks import fetch_all, monotonic
from logkeel.errors import MalformedData, ObjectMissing, StoreError
from logkeel.stores.protocol import Store

HEARTBEATS = "daemon-heartbeats/"
"""With its hyphen, no reader takes it for a log."""

_NAME = re.compile(rf"{HEARTBEATS}(?P<time>[0-9]{{15}})_(?P<writer>[0-9a-f]{{16}})\.heartbeat")
_MAX_BYTES = 16 * 2**20
_MOST_WRITERS = 64
"""Where deletes are forbidden, every run that there ever was has left a heartbeat."""
_ATTEMPTS = 3
_REUSE_SECONDS = 60.0
_PURPOSE = b"logkeel heartbeat"


@dataclass(frozen=True, slots=True, kw_only=True)
class LogHeartbeat:
    """How far a daemon had got with one log. Times are in ms."""

    timeline: TimelineInfo
    ends: Many[dict[int, int]] = field(default_factory=dict)
    """Everything below these offsets was durable."""
    others: Many[tuple[int, ...]] = ()
    """The numbers of the log's other timelines."""
    synced_at: int = 0
    """When the source last had no change that the backup lacked; 0 if never."""
    said_at: int = 0


Said = Mapping[str, LogHeartbeat | None]
"""By log. None takes back what older heartbeats say, once a person has accepted that it is gone."""

_JSON = TypeAdapter(Many[dict[str, LogHeartbeat | None]])


def latest(beats: Mapping[str, Said]) -> dict[str, LogHeartbeat]:
    """What heartbeats, by key, say together. One daemon that is in sync speaks for those that are not."""
    found: dict[str, LogHeartbeat | None] = {}
    for key in sorted(beats):
        for log, reached in beats[key].items():
            before = found.get(log)
            if reached and before and before.timeline == reached.timeline:
                reached = replace(reached, synced_at=max(reached.synced_at, before.synced_at))
            found[log] = reached
    return {log: reached for log, reached in found.items() if reached}


def superseded(beats: Mapping[str, Said]) -> list[str]:
    """The keys of those that add nothing to the newer ones."""
    synced: dict[str, float] = {}
    spare = []
    for key in sorted(beats, reverse=True):
        said = {log: reached.synced_at if reached else math.inf for log, reached in beats[key].items()}
        news = {log: moment for log, moment in said.items() if moment > synced.get(log, -1)}
        synced |= news
        if not news:
            spare.append(key)
    return spare


class _Backup(Protocol):
    store: Store
    keyring: Keyring
    runtime: Runtime


class Heartbeats:
    def __init__(self, backup: _Backup) -> None:
        self._backup = backup
        self._lock = asyncio.Lock()
        self._beats: dict[str, Said] = {}
        self._latest: dict[str, LogHeartbeat] = {}
        self._outdated: list[str] = []
        """Keys that their own writer has followed with a newer one."""
        self._read_at = -math.inf
        self._newest = 0

    @cached_property
    def _writer(self) -> str:
        return f"{self._backup.runtime.chance.getrandbits(64):016x}"

    async def none_stored(self) -> bool:
        await self.read()
        return not self._newest

    async def read(self) -> Mapping[str, LogHeartbeat]:
        """By log. A daemon's logs all ask as they start, and share one answer."""
        async with self._lock:
            if monotonic() >= self._read_at + _REUSE_SECONDS:
                for _ in range(_ATTEMPTS):
                    if await self._read_all():
                        break
                self._latest, self._read_at = latest(self._beats), monotonic()
            return self._latest

    async def write(self, said: Said, *, allow_delete: bool) -> None:
        if self._read_at == -math.inf:
            await self.read()
        store, now = self._backup.store, self._backup.runtime.wall_ms()
        # It must sort after those that it corrects, whatever their writers' clocks said.
        self._newest = max(now, self._newest + 1)
        key = f"{HEARTBEATS}{self._newest:015}_{self._writer}.heartbeat"
        stamped = {log: reached and replace(reached, said_at=now) for log, reached in said.items()}
        await store.put(key, self._encode(key, stamped))
        own = [other for other in self._beats if other.endswith(f"_{self._writer}.heartbeat")]
        self._beats = {other: old for other, old in self._beats.items() if other not in own} | {key: stamped}
        spare = superseded(self._beats)
        for other in spare:
            del self._beats[other]
        to_delete, self._outdated = [*self._outdated, *own, *spare], []
        if to_delete and allow_delete:
            with suppress(StoreError):  # they do no harm, and the next process finds them
                await store.delete(to_delete)

    async def _read_all(self) -> bool:
        """False if one was replaced between the listing and the read."""
        names = [
            name
            for found in await self._backup.store.list(HEARTBEATS)
            if (name := _NAME.fullmatch(found.key))
        ]
        by_writer = {name["writer"]: name[0] for name in names}
        self._outdated = [name[0] for name in names if name[0] != by_writer[name["writer"]]]
        self._newest = max([self._newest, *(int(name["time"]) for name in names)])
        keys = sorted(by_writer.values())[-_MOST_WRITERS:]
        contents = dict(zip(keys, await fetch_all(keys, self._fetch), strict=True))
        self._beats = {}
        for key, data in contents.items():
            with suppress(MalformedData):
                self._beats[key] = self._decode(key, data or b"")
        return None not in contents.values()

    async def _fetch(self, key: str) -> bytes | None:
        try:
            return await self._backup.store.get(key, first=_MAX_BYTES)
        except ObjectMissing:
            return None

    def _encode(self, key: str, said: Said) -> bytes:
        text = _JSON.dump_json(dict(said), exclude_none=True)
        keyring = self._backup.keyring
        return b"\n".join([text, *self._seals(key, text, keyring.ids[:1] if keyring.encrypts else ()), b""])

    def _decode(self, key: str, data: bytes) -> Said:
        text, *seals = data.split(b"\n")
        keyring = self._backup.keyring
        checksum, *signatures = self._seals(key, text, keyring.ids if keyring.encrypts else ())
        wanted = signatures or [checksum]
        if not any(hmac.compare_digest(seal, each) for seal in seals[:2] for each in wanted):
            raise MalformedData("it fails its checksum, or no given key has signed it")
        return parse_json(_JSON, text)

    def _seals(self, key: str, text: bytes, key_ids: Iterable[str]) -> Sequence[bytes]:
        """A checksum, and each key's signature. They cover the name, so an old one cannot pose as new."""
        signed = key.encode() + b"\n" + text
        signatures = (self._backup.keyring.sign(key_id, _PURPOSE, signed) for key_id in key_ids)
        return [seal.hex().encode() for seal in (hashlib.sha256(signed).digest(), *signatures)]
