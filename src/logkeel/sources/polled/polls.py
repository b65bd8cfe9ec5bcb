"""Agreeing on which poll comes next in a timeline.

No cluster orders this log: its batches are made here. Two daemons, or one and its predecessor's late request,
would store different batches at one offset. So a batch counts only once it is in the create-only object that
is named after its offset. That object plays the part of a source's committed log.

Invariants:
- A poll is proposed only when everything below its offset is durable in the timeline's own objects.
- Only the newest poll is believed, and it is never deleted. So an older key may be deleted, and if a slow
  daemon creates it again, nobody takes that for decided.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from pydantic import TypeAdapter

from logkeel.archive.objects import envelope
from logkeel.archive.objects.header import Header, Many, Section
from logkeel.archive.objects.runs import Run
from logkeel.archive.reading.timeline import Timeline
from logkeel.errors import ConfigError, MalformedData, ObjectMissing, StoreError
from logkeel.live.unseen import Unseen
from logkeel.stores.counting import CountingStore
from logkeel.stores.protocol import Store

_FOLDER = "polls/"
_NAME = re.compile(r"([0-9]{20})\.poll")
_PROBE = "zz-logkeel-create-only-probe.txt"
_PROBE_TEXT = b"Written by `logkeel run` to test this store. It is no part of a backup.\n"


async def require_create_only(store: Store) -> None:
    """Without it two daemons may each believe their own poll decided, and neither would find out."""
    if isinstance(store, CountingStore) and not await store.enforces_create_only(_PROBE, _PROBE_TEXT):
        raise ConfigError(
            f"{store.url} ignores create-only writes, so two daemons that poll into it could corrupt the "
            "`metadata` log. Upgrade the server; or, if no two ever run at once, even during a rollout, set "
            "metadata.sole_poller: true"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Notes:
    """What the next poll must know of this one. It is stored as JSON."""

    applied: int = 0
    unseen: Many[tuple[Unseen, ...]] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Poll:
    data: bytes
    """A batch; or, at offset 0, the snapshot with which the timeline begins."""
    notes: Notes


_JSON = TypeAdapter(Notes)


class Polls:
    def __init__(self, timeline: Timeline, *, allow_delete: bool) -> None:
        self._timeline = timeline
        self._folder = timeline.folder + _FOLDER
        self._allow_delete = allow_delete
        self._listed: list[int] = []

    async def newest(self) -> int | None:
        """Its offset."""
        after = f"{self._folder}{self._listed[0 if self._allow_delete else -1]:020}" if self._listed else ""
        keys = (each.key for each in await self._timeline.store.list(self._folder, after=after))
        self._listed = [
            int(name[1]) for key in keys if (name := _NAME.fullmatch(key.removeprefix(self._folder)))
        ]
        return self._listed[-1] if self._listed else None

    async def propose(self, offset: int, poll: Poll) -> bool:
        """Whether it is known to be decided. If not, look at `newest` again."""
        timeline, key = self._timeline, self._key(offset)
        await timeline.guard.require_writable()
        data = await timeline.runtime.compute(len(poll.data), lambda: self._seal(key, poll))
        # The read is for a sole poller's store that ignores create-only, and a predecessor's late request.
        if not (await timeline.store.create(key, data) and await self._fetch(offset) == data):
            return False
        if await self.newest() != offset:
            return False
        if self._allow_delete and (older := self._listed[:-1]):
            with suppress(StoreError):  # they do no harm, and the next change finds them
                await timeline.store.delete([self._key(each) for each in older])
        return True

    async def decided(self, offset: int) -> Poll | None:
        """None if it is no longer the newest. Raises `MalformedData` or `NotEncrypted`."""
        timeline, key = self._timeline, self._key(offset)
        if (data := await self._fetch(offset)) is None or await self.newest() != offset:
            return None
        contents = await timeline.runtime.compute(len(data), lambda: envelope.unseal(data, timeline.keyring))
        header = contents.header
        if not header.encryption:
            await timeline.guard.admit(key, envelope.digest_of(data))
        if (header.key, header.identity, len(contents.runs)) != (key, timeline.info.identity, 2):
            raise MalformedData(f"it was written as {header.key}, or for another cluster")
        return Poll(notes=envelope.parse_json(_JSON, contents.runs[0].data), data=contents.runs[1].data)

    def _key(self, offset: int) -> str:
        return f"{self._folder}{offset:020}.poll"

    async def _fetch(self, offset: int) -> bytes | None:
        try:
            return await self._timeline.store.get(self._key(offset), first=envelope.MAX_OBJECT_BYTES)
        except ObjectMissing:
            return None

    def _seal(self, key: str, poll: Poll) -> bytes:
        info, keyring, now = self._timeline.info, self._timeline.keyring, self._timeline.runtime.wall_ms()
        runs = [
            Run(partition=0, start=0, end=0, data=data) for data in (_JSON.dump_json(poll.notes), poll.data)
        ]
        header = Header(
            key=key,
            log=info.log,
            timeline=info.number,
            identity=info.identity,
            written_at=now,
            captured_at=now,
            partitions=tuple(map(Section.of, runs)),
            encryption=keyring.fresh(),
        )
        return envelope.seal(header, [[run] for run in runs], keyring)
