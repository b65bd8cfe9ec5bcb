"""Everything under one store prefix: its logs, and their timelines."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from logkeel.archive.encryption.guard import EncryptionGuard
from logkeel.archive.encryption.survey import EncryptionSurvey
from logkeel.archive.heartbeats import Heartbeats
from logkeel.archive.objects.header import Header
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.keys import (
    TIMELINE_FILE,
    TOPICS,
    Name,
    log_folder,
    parse_log,
    parse_name,
    parse_timeline,
    timeline_folder,
)
from logkeel.archive.objects.runs import BatchFormat
from logkeel.archive.objects.timeline_file import TimelineInfo, decode_timeline, encode_timeline
from logkeel.archive.reading.journals import Journals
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
        survey = EncryptionSurvey(store, self._log_folders, self.keyring, self.runtime)
        self.encryption = EncryptionGuard(store, survey, self.keyring, self.runtime)
        self.journals = Journals(store, self.keyring, self.encryption.admit)
        self.heartbeats = Heartbeats(self)
        """For readers that would otherwise ask once for each log. Its answer may be a minute old."""
        self._formats = {batch_format.name: batch_format for batch_format in formats}

    async def logs(self) -> list[str]:
        """Folders that are named like logs. A foreign one has no timelines."""
        logs = await self._log_folders()
        await self.journals.look()
        return sorted({*logs, *self.journals.logs}, key=lambda log: (log.startswith(TOPICS), log))

    async def _log_folders(self) -> list[str]:
        folders = [f"{name}/" for name in await self.store.folders("")]
        if TOPICS in folders:
            folders += [f"{TOPICS}{name}/" for name in await self.store.folders(TOPICS)]
        return [log for folder in folders if (log := parse_log(folder))]

    async def timelines(self, log: str) -> Timelines:
        in_journals: Collection[int] = ()
        if log.startswith(TOPICS):
            await self.journals.look()
            in_journals = self.journals.timelines(log)
        folders = await self.store.folders(log_folder(log))
        numbers = sorted({*in_journals, *filter(None, map(parse_timeline, folders))})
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
        return Timeline(
            self.store,
            info,
            batch_format,
            self.keyring,
            self.encryption,
            self.runtime,
            self.journals,
            self.heartbeats,
        )

    def timeline_of(self, header: Header) -> Timeline:
        """Every header repeats the identity and the starts, so a timeline outlives its `timeline.json`."""
        return self.timeline(
            TimelineInfo(
                log=header.log,
                number=header.timeline,
                identity=header.identity,
                opened_at=header.captured_at,
                reason=f"unknown: its {TIMELINE_FILE} is unreadable",
                starts=header.starts,  # not this object's own start: older ones may be gone too
            )
        )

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
        folder = timeline_folder(log, number)
        members = self.journals.members(folder)
        listed = await self.store.list(folder)
        if fault is None and any(found.key == folder + TIMELINE_FILE for found in listed):
            return await self._open(log, number)  # another writer has only just opened it
        names = [name for found in listed if (name := parse_name(found.key.removeprefix(folder)))]
        header = await self._first_header(folder, names) or next((member.header for member in members), None)
        if header is None or (header.log, header.timeline) != (log, number):
            return folder if names or members or fault else None
        timeline = self.timeline_of(header)
        timeline.damage[folder + TIMELINE_FILE] = Damage(reason=fault or "it is missing")
        return timeline

    async def _first_header(self, folder: str, names: Iterable[Name]) -> Header | None:
        for name in sorted(names, key=lambda name: (not name.kind.holds_batches, name.position)):
            with suppress(MalformedData, ObjectMissing):
                header = await fetch_header(self.store, f"{folder}{name}")
                if header.key == f"{folder}{name}":
                    if not header.encryption:
                        await self.encryption.admit(header.key)
                    return header
        return None
