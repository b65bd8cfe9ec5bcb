"""Keeping an encrypted backup encrypted.

Invariants:
- A reader with a key takes an unencrypted object only if a record that the key signed names it and its
  digest. So deleting, altering or forging anything in the store can only make a reader refuse more.
- Nothing in the store says that encryption was turned off, for that could be forged or replayed. Only the
  configuration does.
- A writer with a key never signs for what it merely finds: a store that was emptied and filled with forgeries
  looks just like a backup from before the key. A person decides that, with `logkeel trust-unencrypted`.
- A writer without a key writes nothing to a store that has a record, or a timeline that ends encrypted.

A backup that 0.1.0 encrypted has no record. `encryption_rules` stands in for one, until a writer stores it.
"""

import asyncio
import math
from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress

from logkeel.archive.encryption.record import (
    MAX_RECORD_BYTES,
    RECORDS,
    decode_record,
    encode_record,
    record_key,
    signer_of,
)
from logkeel.archive.encryption.rules import SurveyedObject, from_before_the_key
from logkeel.archive.encryption.survey import EncryptionSurvey
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.runtime import Runtime
from logkeel.base.tasks import monotonic
from logkeel.errors import KeyUnavailable, LogkeelError, MalformedData, NotEncrypted, ObjectMissing
from logkeel.stores.protocol import Store

_RECHECK_SECONDS = 300.0
"""How long a running writer goes by its last look. A look costs one listing, and only a write causes one."""


class EncryptionGuard:
    def __init__(self, store: Store, survey: EncryptionSurvey, keyring: Keyring, runtime: Runtime) -> None:
        self.survey = survey
        self._store = store
        self._keyring = keyring
        self._runtime = runtime
        self._lock = asyncio.Lock()
        self._signers: dict[str, str] = {}
        """By key, the records of the last listing, with the key id that each claims."""
        self._authentic: set[str] = set()
        self._trusted: dict[str, set[str]] = {}
        """By an unencrypted object's key, the digests that records give it."""
        self._inferred: set[str] | None = None
        self._has_written = False
        self._writable_until = -math.inf
        self._refusal: tuple[LogkeelError, float] | None = None
        """What a survey came to, and until when it stands. Every log retries, and a survey reads them all."""

    async def admit(self, key: str, digest: str | None = None) -> None:
        """Raise unless this unencrypted object may be read. `digest` is None if only its header was."""
        if not self._keyring.encrypts:
            return
        if not self._keyring.required and not self._trusts(key, digest):
            async with self._lock:
                if not self._trusts(key, digest):
                    await self._read_records()
                if not (self._signers or self._authentic) and self._inferred is None:
                    self._inferred = await self._infer(await self.survey.objects())
                    await self._read_records()  # a writer may have stored the first one meanwhile
        if self._keyring.required or not self._trusts(key, digest):
            raise self._not_encrypted(key)

    async def require_writable(self) -> None:
        """Before a write: raise if it would be in the clear, or under a strange key. Else record the key."""
        if self._keyring.turned_off or monotonic() < self._writable_until:
            return
        async with self._lock:
            if monotonic() < self._writable_until:
                return
            inherited = await self._judge_writer()
            if self._keyring.encrypts and not self._signed_by_writing_key():
                # Also after a rotation, so that the old key can go, and if the record was deleted.
                known = {key: max(digests) for key, digests in self._trusted.items()}
                async with aclosing(self.survey.digests(inherited)) as digests:
                    known.update({found.key: digest async for found, digest in digests})
                await self.record(known)
            self._has_written, self._writable_until = True, monotonic() + _RECHECK_SECONDS

    async def check_writable(self) -> None:
        """Raise what `require_writable` would, and write nothing."""
        if not self._keyring.turned_off:
            async with self._lock:
                await self._judge_writer()

    async def untrusted(self, digests: Mapping[str, str]) -> list[str]:
        """The keys of those of these unencrypted objects that no record names with this digest."""
        await self._read_records()
        return [key for key, digest in digests.items() if digest not in self._trusted.get(key, ())]

    async def require_known_key(self, objects: Sequence[SurveyedObject]) -> None:
        """Raise if the backup is encrypted, and with none of the keys given."""
        await self._read_records()
        self._require_one_of([*self._signers.values(), *_key_ids(objects)])

    async def record(self, unencrypted: Mapping[str, str]) -> str:
        """Store a record that trusts these digests, by object. Returns its key."""
        key_id = self._keyring.ids[0]
        key = record_key(key_id, self._runtime.chance.getrandbits(64))
        await self._store.put(key, encode_record(unencrypted, self._keyring, key_id))
        self._signers[key] = key_id
        self._learn(key, unencrypted)
        return key

    async def _judge_writer(self) -> list[SurveyedObject]:
        """Returns the unencrypted objects that a first record inherits from 0.1.0."""
        await self._read_records()
        self._require_one_of(list(self._signers.values()))
        if self._signers or self._authentic or self._has_written:
            return []
        if self._refusal and monotonic() < self._refusal[1]:
            raise self._refusal[0].with_traceback(None)
        try:
            return await self._judge_unrecorded()
        except (KeyUnavailable, NotEncrypted) as error:
            self._refusal = (error, monotonic() + _RECHECK_SECONDS)
            raise

    async def _judge_unrecorded(self) -> list[SurveyedObject]:
        if not self._keyring.encrypts:
            if encryption := await self.survey.newest_encryption():
                self._require_one_of([encryption.key_id])
            return []
        objects = await self.survey.objects()
        self._require_one_of(key_ids := _key_ids(objects))
        if objects and not key_ids:
            raise self._not_encrypted(objects[0].key)
        inferred = await self._infer(objects)
        return [found for found in objects if found.key in inferred]

    async def _infer(self, objects: Sequence[SurveyedObject]) -> set[str]:
        if all(found.encryption for found in objects):
            return set()
        return from_before_the_key(objects, await self.survey.authenticate(objects), self._keyring.ids[0])

    async def _read_records(self) -> None:
        listed = await self._store.list(RECORDS)
        self._signers = {found.key: signer for found in listed if (signer := signer_of(found.key))}
        for key, signer in self._signers.items():
            if key not in self._authentic and signer in self._keyring.ids:
                with suppress(MalformedData, ObjectMissing):
                    data = await self._store.get(key, first=MAX_RECORD_BYTES)
                    self._learn(key, decode_record(data, self._keyring, signer))

    def _learn(self, record: str, unencrypted: Mapping[str, str]) -> None:
        self._authentic.add(record)
        self._inferred = set()
        for key, digest in unencrypted.items():
            self._trusted.setdefault(key, set()).add(digest)

    def _trusts(self, key: str, digest: str | None) -> bool:
        if digests := self._trusted.get(key):
            return digest is None or digest in digests
        return key in (self._inferred or ())

    def _signed_by_writing_key(self) -> bool:
        key_id = self._keyring.ids[0]
        return any(signer == key_id and key in self._authentic for key, signer in self._signers.items())

    def _require_one_of(self, key_ids: Sequence[str]) -> None:
        if key_ids and set(key_ids).isdisjoint(self._keyring.ids):
            raise self._keyring.lacking(key_ids[0])

    def _not_encrypted(self, key: str) -> NotEncrypted:
        if self._keyring.required:
            return NotEncrypted(
                f"{key} is not encrypted, and encryption.required is set. If it is from before the key, "
                "unset that; otherwise someone without the key wrote it, so take it out of the store"
            )
        unknown_signers = sorted(set(self._signers.values()) - set(self._keyring.ids))
        hint = (
            f" Key {unknown_signers[0]}, which was not given, may have trusted it." if unknown_signers else ""
        )
        return NotEncrypted(
            f"{key} is not encrypted, and is not known to be from before the key.{hint} If it is your own, "
            "as when the key has just been added, run `logkeel trust-unencrypted` once. Otherwise someone "
            "without the key wrote it, so take it out of the store. To read a backup that was never "
            "encrypted, give no key"
        )


def _key_ids(objects: Sequence[SurveyedObject]) -> list[str]:
    return list(dict.fromkeys(found.encryption.key_id for found in objects if found.encryption))
