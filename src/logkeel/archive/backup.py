"""Everything under one store prefix: its logs, and their timelines."""

from collections.abc import Iterable
from dataclasses import dataclass

from logkeel.archive.encryption.guard import EncryptionGuard
from logkeel.archive.encryption.survey import EncryptionSurvey
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.keys import (
    TIMELINE_FILE,
    TOPICS,
    log_folder,
    parse_log,
    parse_name,
    parse_timeline,
    timeline_folder,
)
from logkeel.archive.objects.runs import BatchFormat
from logkeel.archive.objects.timeline_file import TimelineInfo, decode_timeline, encode_timeline
from logkeel.archive.reading.timeline import Damage, Timeline, fetch_header
from logkeel.archive.runtime import Runtime
from logkeel.base.tasks import fetch_all
from logkeel.errors import MalformedData, ObjectMissing, UnsupportedVersion
from logkeel.stores.protocol import Store

_MAX_TIMELINE_FILE_BYTES = 16 * 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class Timelines:
    """A log's timelines, oldest first."""

    readable: tuple[Timeline, ...]
    unreadable: tuple[str, ...]
    """Folders whose `timeline.json` and objects are all unreadable."""
    next_number: int


class Backup:
    def __init__(
        self,
        store: Store,
        formats: Iterable[BatchFormat],
        keyring: Keyring | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        self.store = store
        self.keyring = keyring or Keyring()
        self.runtime = runtime or Runtime()
        survey = EncryptionSurvey(store, self.logs, self.keyring, self.runtime)
        self.encryption = EncryptionGuard(store, survey, self.keyring, self.runtime)
        self._formats = {batch_format.name: batch_format for batch_format in formats}

    async def logs(self) -> list[str]:
        """Folders that are named like logs. A foreign one has no timelines."""
        folders = [f"{name}/" for name in await self.store.folders("")]
        if TOPICS in folders:
            folders += [f"{TOPICS}{name}/" for name in await self.store.folders(TOPICS)]
        return [log for folder in folders if (log := parse_log(folder))]

    async def timelines(self, log: str) -> Timelines:
        folders = await self.store.folders(log_folder(log))
        numbers = [number for folder in folders if (number := parse_timeline(folder))]
        found = await fetch_all(numbers, lambda number: self._open(log, number))
        taken = [number for number, timeline in zip(numbers, found, strict=True) if timeline]
        return Timelines(
            readable=tuple(timeline for timeline in found if isinstance(timeline, Timeline)),
            unreadable=tuple(folder for folder in found if isinstance(folder, str)),
            next_number=max(taken, default=0) + 1,
        )

    async def create_timeline(self, info: TimelineInfo) -> Timeline | None:
        """None if another writer took the number first."""
        key, data = timeline_folder(info.log, info.number) + TIMELINE_FILE, encode_timeline(info)
        # The read is for stores that ignore create-only: there, the later of two writers wins.
        if await self.store.create(key, data) and await self.store.get(key) == data:
            return self.timeline(info)
        return None

    def timeline(self, info: TimelineInfo) -> Timeline:
        batch_format = self._formats.get(info.identity.batch_format)
        if batch_format is None:
            raise UnsupportedVersion(
                f"{info.log} holds batches in the format {info.identity.batch_format!r}; use a newer logkeel"
            )
        return Timeline(self.store, info, batch_format, self.keyring, self.encryption, self.runtime)

    async def _open(self, log: str, number: int) -> Timeline | str | None:
        folder = timeline_folder(log, number)
        try:
            info = decode_timeline(
                await self.store.get(folder + TIMELINE_FILE, first=_MAX_TIMELINE_FILE_BYTES)
            )
        except ObjectMissing:
            return await self._recover(log, number, None)
        except MalformedData as error:
            return await self._recover(log, number, str(error))
        if (info.log, info.number) != (log, number):
            return await self._recover(log, number, f"it describes {info.log} timeline {info.number}")
        return self.timeline(info)

    async def _recover(self, log: str, number: int, fault: str | None) -> Timeline | str | None:
        """Every header repeats the identity and the starts, so a timeline outlives its `timeline.json`."""
        folder = timeline_folder(log, number)
        listed = await self.store.list(folder)
        if fault is None and any(found.key == folder + TIMELINE_FILE for found in listed):
            return await self._open(log, number)  # another writer has only just opened it
        names = [name for found in listed if (name := parse_name(found.key.removeprefix(folder)))]
        for name in sorted(names, key=lambda name: (not name.kind.holds_batches, name.position)):
            try:
                header = await fetch_header(self.store, f"{folder}{name}")
            except (MalformedData, ObjectMissing):
                continue
            if header.key != f"{folder}{name}":
                continue
            if not header.encryption:
                await self.encryption.admit(header.key)
            timeline = self.timeline(
                TimelineInfo(
                    log=log,
                    number=number,
                    identity=header.identity,
                    opened_at=header.captured_at,
                    reason=f"unknown: its {TIMELINE_FILE} is unreadable",
                    starts=header.starts,  # not this object's own start: older ones may be gone too
                )
            )
            timeline.damage[folder + TIMELINE_FILE] = Damage(reason=fault or "it is missing")
            return timeline
        return folder if names or fault else None
