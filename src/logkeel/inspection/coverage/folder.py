"""Keeping the coverage record in the store.

Each object holds all that its writer has read, under the next number. So the last few hold everything, and a
writer deletes those that it has merged.
"""

import re
from contextlib import suppress

from pydantic import TypeAdapter

from logkeel.archive.backup import Backup
from logkeel.archive.objects import envelope
from logkeel.archive.writing.side_objects import get_side_object, put_side_object
from logkeel.base.tasks import fetch_all
from logkeel.errors import (
    KeyUnavailable,
    MalformedData,
    ObjectMissing,
    StoreDenied,
    StoreUnavailable,
    UnsupportedVersion,
)
from logkeel.inspection.coverage.record import CoverageRecord, merge

FOLDER = "topic-coverage/"
"""With its hyphen, no reader takes it for a log."""

_NAME = re.compile(rf"{FOLDER}(?P<number>[0-9]{{20}})_[0-9a-f]{{16}}\.coverage")
_JSON = TypeAdapter(CoverageRecord)
_MOST_READ = 32
"""More than can be written at one moment. Where nothing may be deleted, there are thousands."""
_ATTEMPTS = 20


class CoverageFolder:
    def __init__(self, backup: Backup) -> None:
        self.record = CoverageRecord()
        """All that has been read or written so far."""
        self.unreadable: str | None = None
        """Why the newest object could not be read."""
        self._backup = backup
        self._keys: list[str] = []
        self._merged: set[str] = set()

    async def read(self) -> CoverageRecord:
        for _ in range(_ATTEMPTS):
            with suppress(ObjectMissing):  # a writer has merged it into a newer one
                await self._read_once()
                return self.record
        raise StoreUnavailable(f"the objects in {FOLDER} change faster than they can be read")

    async def write(self, news: CoverageRecord, *, allow_delete: bool) -> None:
        """Add to what `read` has found."""
        backup, record = self._backup, merge([self.record, news])
        number = int(self._keys[-1].removeprefix(FOLDER)[:20]) + 1 if self._keys else 1
        key = f"{FOLDER}{number:020}_{backup.runtime.chance.getrandbits(64):016x}.coverage"
        await put_side_object(backup, key, _JSON.dump_json(record))
        replaced = sorted(self._merged)
        self.record = await self._load(key)  # nothing is deleted for an object that was not read back
        self._keys.append(key)
        self._merged = {key}
        if allow_delete and replaced:
            with suppress(StoreDenied):  # they do no harm, and consolidation reports the missing right
                await backup.store.delete(replaced)

    async def _read_once(self) -> None:
        after = self._keys[-_MOST_READ - 1] if len(self._keys) > _MOST_READ else ""
        listed = await self._backup.store.list(FOLDER, after=after)
        keys = [found.key for found in listed if _NAME.fullmatch(found.key)]
        self._keys = [after, *keys] if after and keys else keys
        self._merged.intersection_update(keys)
        faults: dict[str, str] = {}

        async def absorb(key: str) -> None:
            try:
                loaded = await self._load(key)
            except (KeyUnavailable, MalformedData, UnsupportedVersion) as error:
                faults[key] = f"{key} cannot be read: {error}"
            else:
                self.record = merge([self.record, loaded])
                self._merged.add(key)

        await fetch_all([key for key in keys[-_MOST_READ:] if key not in self._merged], absorb)
        self.unreadable = faults.get(keys[-1]) if keys else None

    async def _load(self, key: str) -> CoverageRecord:
        return envelope.parse_json(_JSON, await get_side_object(self._backup, key))
