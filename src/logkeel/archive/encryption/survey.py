"""Finding out which of a backup's objects are encrypted, before any of them is trusted."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

from logkeel.archive.encryption.rules import SurveyedObject, by_timeline
from logkeel.archive.objects import envelope
from logkeel.archive.objects.header import Encryption
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.keys import log_folder, parse_name, parse_timeline
from logkeel.archive.reading.timeline import fetch_header
from logkeel.archive.runtime import Runtime
from logkeel.base.tasks import fetch_all, prefetched
from logkeel.errors import KeyUnavailable, MalformedData, ObjectMissing, UnsupportedVersion
from logkeel.stores.protocol import Store

_UNREADABLE = (MalformedData, ObjectMissing, UnsupportedVersion)
"""Such an object is passed over here. Whoever needs it meets the same error."""


class EncryptionSurvey:
    def __init__(
        self, store: Store, logs: Callable[[], Awaitable[Sequence[str]]], keyring: Keyring, runtime: Runtime
    ) -> None:
        self._store = store
        self._logs = logs
        self._keyring = keyring
        self._runtime = runtime

    async def objects(self) -> list[SurveyedObject]:
        """Every object of every log. This reads each header."""
        listed = [found for some in await fetch_all(await self._logs(), self._list) for found in some]
        return [found for found in await fetch_all(listed, self._describe) if found]

    async def newest_encryption(self) -> Encryption | None:
        """That of a timeline which ends encrypted, if there is one. This reads one header of each."""

        async def of_log(log: str) -> Encryption | None:
            for own in by_timeline(await self._list(log)).values():
                for listed in sorted(
                    own, key=lambda found: (found.name.kind.holds_batches, found.reach), reverse=True
                ):
                    if found := await self._describe(listed):
                        if found.encryption:
                            return found.encryption
                        break
            return None

        return next(filter(None, await fetch_all(await self._logs(), of_log)), None)

    async def authenticate(self, objects: Sequence[SurveyedObject]) -> list[SurveyedObject]:
        """Read whole the few encrypted objects that the rules go by, and return the sound ones."""
        encrypted = [found for found in objects if found.encryption]
        mixed = by_timeline(found for found in objects if not found.encryption)
        key_id = self._keyring.ids[0]
        own_key = [found for found in encrypted if found.encryption and found.encryption.key_id == key_id]
        choices = [sorted(own_key, key=lambda found: found.stored_size)]
        for timeline, own in by_timeline(encrypted).items():
            if timeline in mixed:
                choices.append(sorted(own, key=lambda found: -found.reach))
                choices.append(sorted(own, key=lambda found: -found.written_at))
        return [found for choice in choices if (found := await self._first_authentic(choice))]

    async def digests(
        self, objects: Iterable[SurveyedObject]
    ) -> AsyncGenerator[tuple[SurveyedObject, str], None]:
        """Download each object for its digest. One that has vanished is left out. Use with `aclosing`."""

        async def digest(found: SurveyedObject) -> str | None:
            with suppress(ObjectMissing):
                return envelope.digest_of(await self._download(found))
            return None

        async with aclosing(prefetched(objects, digest, lambda found: found.stored_size)) as results:
            async for found, value in results:
                if value:
                    yield found, value

    async def _list(self, log: str) -> list[SurveyedObject]:
        """By name alone: `_describe` adds what the header says."""
        folder, found = log_folder(log), []
        for listed in await self._store.list(folder):
            timeline, _, rest = listed.key.removeprefix(folder).partition("/")
            if (number := parse_timeline(timeline)) and (name := parse_name(rest)):
                found.append(
                    SurveyedObject(
                        key=listed.key,
                        log=log,
                        timeline=number,
                        name=name,
                        stored_size=listed.size,
                        written_at=0,
                        encryption=None,
                    )
                )
        return found

    async def _describe(self, listed: SurveyedObject) -> SurveyedObject | None:
        with suppress(*_UNREADABLE):
            header = await fetch_header(self._store, listed.key)
            return replace(listed, written_at=header.written_at, encryption=header.encryption)
        return None

    async def _first_authentic(self, candidates: Iterable[SurveyedObject]) -> SurveyedObject | None:
        for found in candidates:
            with suppress(KeyUnavailable, *_UNREADABLE):
                data = await self._download(found)
                unseal = partial(envelope.unseal, data, self._keyring)
                header = (await self._runtime.compute(len(data), unseal)).header
                # The store may answer this request with other bytes than the one for the header.
                claimed = (found.key, found.written_at, found.encryption)
                if (header.key, header.written_at, header.encryption) == claimed:
                    return found
        return None

    async def _download(self, found: SurveyedObject) -> bytes:
        too_large = found.stored_size > envelope.MAX_OBJECT_BYTES  # no reader loads it, so any digest will do
        return await self._store.get(found.key, first=1 if too_large else None)
