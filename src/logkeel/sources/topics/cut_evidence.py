"""What a daemon stores just before a part of certain topics, because their records do not tell it.

- Before readers' positions: the high watermarks of all selected topics, those of other replicas too. An
  offset that is committed outside a transaction does not say what was written before it, and a backup does
  not show whether a topic was idle or its capture was behind.
- Before the news of a remote segment: the aborted transactions that reach across its end. Their markers are
  only on brokers' disks, and without them Kafka would serve their records as committed.

Only the newest object of a timeline is needed. No restore fails without it; its plan only proves less.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from logkeel.archive.backup import Backup
from logkeel.archive.objects.envelope import parse_json
from logkeel.archive.objects.header import Many
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.writing.side_objects import get_side_object, put_side_object
from logkeel.errors import KeyUnavailable, MalformedData, ObjectMissing, StoreError, UnsupportedVersion

FOLDER = "cut-evidence/"
"""With its hyphen, no reader takes it for a log."""
_NAME = re.compile(r"(?P<time>[0-9]{15})_[0-9a-f]{16}\.evidence")
_LATEST = 3
"""Capture is normally a flush interval behind, so it has reached one of the last few."""
_ATTEMPTS = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Watermarks:
    """Of one partition. Each is an offset, and a time in ms after which it was the high watermark."""

    latest: Many[tuple[tuple[int, int], ...]] = ()
    idle: tuple[int, int] | None = None
    """The last that was seen twice."""

    def seen(self, offset: int, time: int) -> "Watermarks":
        if self.latest and self.latest[-1][0] == offset:
            return Watermarks(latest=(*self.latest[:-1], (offset, time)), idle=(offset, time))
        return Watermarks(latest=(*self.latest, (offset, time))[-_LATEST:], idle=self.idle)

    def whole_until(self, end: int) -> int | None:
        """The latest time by which nothing at or past this offset had been acknowledged."""
        known = (*self.latest, self.idle) if self.idle else self.latest
        return max((time for offset, time in known if offset <= end), default=None)


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicWatermarks:
    topic_id: str | None = None
    partitions: Many[dict[int, Watermarks]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class SegmentEnd:
    topic_id: str
    partition: int
    end: int
    aborted: Many[tuple[tuple[int, int], ...]] = ()
    """Each one's producer id and first offset."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """These classes are the stored JSON."""

    watermarks: Many[dict[str, TopicWatermarks]] = field(default_factory=dict)
    """By topic."""
    segments: Many[dict[str, SegmentEnd]] = field(default_factory=dict)
    """By the remote segment's id."""


_JSON = TypeAdapter(Evidence)


class EvidenceFolder:
    """The objects that go with one timeline."""

    def __init__(self, backup: Backup, timeline: Timeline) -> None:
        self._backup = backup
        self._folder = FOLDER + timeline.folder.removeprefix(TOPICS)
        self._writer = f"{backup.runtime.chance.getrandbits(64):016x}"
        self._replaced: list[str] | None = None
        self._newest = 0
        self._holds_some: bool | None = None

    async def read(self) -> Evidence:
        """Empty if there is none that can be read."""
        for _ in range(_ATTEMPTS):
            try:
                for key in reversed((await self._keys())[-_ATTEMPTS:]):
                    with suppress(KeyUnavailable, MalformedData, UnsupportedVersion):
                        return parse_json(_JSON, await get_side_object(self._backup, key))
                break
            except ObjectMissing:
                continue  # a daemon has replaced it
        return Evidence()

    async def write(self, evidence: Evidence, *, allow_delete: bool) -> None:
        if self._replaced is None:
            self._replaced = await self._keys()
        # It must sort after those that it replaces, whatever their writers' clocks said.
        self._newest = max(self._backup.runtime.wall_ms(), self._newest + 1)
        key = f"{self._folder}{self._newest:015}_{self._writer}.evidence"
        await put_side_object(self._backup, key, _JSON.dump_json(evidence, exclude_defaults=True))
        self._holds_some = evidence != Evidence()
        replaced, self._replaced = self._replaced, [key]
        if allow_delete and replaced:
            with suppress(StoreError):  # they do no harm, and the next process finds them
                await self._backup.store.delete(replaced)

    async def clear(self, *, allow_delete: bool) -> None:
        """It costs a request only the first time."""
        if self._holds_some is None:
            self._holds_some = await self.read() != Evidence()
        if self._holds_some:
            await self.write(Evidence(), allow_delete=allow_delete)

    async def _keys(self) -> list[str]:
        listed = await self._backup.store.list(self._folder)
        names = [name for found in listed if (name := _NAME.fullmatch(found.key.removeprefix(self._folder)))]
        self._newest = max([self._newest, *(int(name["time"]) for name in names)])
        return [self._folder + name[0] for name in names]
