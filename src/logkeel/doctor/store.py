"""Whether the store does all that a daemon asks of it."""

import asyncio
import os
import secrets
import shlex
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keyring import Keyring
from logkeel.base.checks import Check, failed, passed, skipped, warned
from logkeel.config.store import StoreSettings
from logkeel.doctor.azure_login import azure_login_check
from logkeel.doctor.backup import backup_checks
from logkeel.doctor.clock import compare_clocks
from logkeel.doctor.facts import Facts
from logkeel.doctor.permissions import least_permissions
from logkeel.errors import ConfigError, StoreDenied, StoreError, StoreMissing
from logkeel.formats.framings import FRAMINGS
from logkeel.stores.bucket.store import BucketStore
from logkeel.stores.directory.mounts import require_mounted
from logkeel.stores.opening import open_store
from logkeel.stores.options import parse_url
from logkeel.stores.protocol import Store

PROBE_PREFIX = "zz-logkeel-doctor-probe-"
"""A backup has no object outside a folder. This sorts last, so listing it does not list the backup."""
_PROBE_TEXT = b"Written by `logkeel doctor` to test this store. It is no part of a backup: delete it.\n"
_LARGE_BYTES = 2 * 2**20
"""Enough to be streamed as a segment is, and past the 1 MiB at which nginx stops a request by default."""
_CLEAN_UP_SECONDS = 3.0


async def store_checks(
    settings: StoreSettings, keyring: Keyring | None, facts: Facts
) -> AsyncIterator[Check]:
    place = parse_url(settings.url)
    try:
        await asyncio.to_thread(settings.require_outside_kafka)
        if isinstance(place, Path) and (unmade := await asyncio.to_thread(_unmade_directory, place)):
            yield unmade
            return
        store = await open_store(settings.options())
    except ConfigError as error:
        yield failed("config.store", str(error), "Correct the `store` section.")
        return
    try:
        if not isinstance(place, Path) and place.scheme == "az":
            yield await asyncio.to_thread(azure_login_check, settings)
        try:
            await store.folders("")
        except (StoreError, ConfigError) as error:
            yield _failure("store.list", error, settings)
            yield skipped("store.write", "the store cannot be listed")
            return
        yield passed("store.list", f"{store.url} can be listed")
        async with aclosing(_Probe(store, settings).checks()) as checks:
            async for check in checks:
                yield check
        try:
            for check in await backup_checks(Backup(store, FRAMINGS, keyring), keyring is not None, facts):
                yield check
        except StoreError as error:
            yield _failure("backup.timelines", error, settings)
    finally:
        await store.close()


class _Probe:
    def __init__(self, store: Store, settings: StoreSettings) -> None:
        self._store = store
        self._settings = settings
        self._key = f"{PROBE_PREFIX}{secrets.token_hex(8)}.txt"
        self._large_key = self._key.replace(".txt", "-large.txt")
        self._left = f"{self._key} and {self._large_key} stay"

    async def checks(self) -> AsyncGenerator[Check, None]:
        try:
            before = time.time()
            try:
                await self._store.put(self._key, _PROBE_TEXT)
            except StoreError as error:
                yield _failure("store.write", error, self._settings)
                return
            after = time.time()
            yield passed("store.write", f"wrote {self._key}")
            for name, step in (
                ("store.read", self._read),
                ("store.write_large", self._write_large),
                ("store.create_only", self._create_only),
                ("clock.store", partial(self._clock, before, after)),
                ("store.delete", self._delete),
            ):
                try:
                    yield await step()
                except StoreError as error:
                    yield _failure(name, error, self._settings)
        except asyncio.CancelledError:
            if self._settings.allow_delete:
                with suppress(StoreError, TimeoutError):
                    await asyncio.wait_for(
                        self._store.delete([self._key, self._large_key]), _CLEAN_UP_SECONDS
                    )
            raise

    async def _read(self) -> Check:
        if await self._store.get(self._key) != _PROBE_TEXT:
            return failed(
                "store.read",
                "the probe came back altered",
                "Remove any proxy that rewrites or caches bodies.",
            )
        if await self._modified() is None:
            return failed(
                "store.read",
                "the probe was written, and the next listing lacks it",
                "Use a store that shows a write to the next listing, with no cache in front of it.",
            )
        return passed("store.read", "read the probe back, and found it in a listing")

    async def _write_large(self) -> Check:
        name, data = "store.write_large", _PROBE_TEXT.ljust(_LARGE_BYTES)
        fix = "Let the server, and any proxy before it, pass requests of 100 MiB unchanged."
        try:
            await self._store.put(self._large_key, data)
            stored = await self._store.get(self._large_key)
        except StoreError as error:
            return failed(name, str(error), fix)
        if stored != data:
            return failed(name, "the large probe came back altered", fix)
        return passed(name, f"wrote {_LARGE_BYTES // 2**20} MiB, and read it back")

    async def _create_only(self) -> Check:
        store, name = self._store, "store.create_only"
        if isinstance(store, BucketStore):
            enforced = await store.enforces_create_only(self._key, _PROBE_TEXT)
        else:
            enforced = not await store.create(self._key, _PROBE_TEXT + b"\n")
        if enforced:
            return passed(name, "a create-only write does not replace an object")
        return warned(
            name,
            "the store does not enforce create-only writes, so two daemons that open a timeline in the same "
            "instant may both believe that they did",
            "Upgrade the server if you can. Otherwise start one daemon before the others on a new cluster.",
        )

    async def _clock(self, before: float, after: float) -> Check:
        if (modified := await self._modified()) is None:
            return skipped("clock.store", "the probe is not listed")
        return compare_clocks("clock.store", "the store's", modified, before=before, after=after)

    async def _delete(self) -> Check:
        if not self._settings.allow_delete:
            return skipped("store.delete", f"store.allow_delete is false, so {self._left}")
        try:
            await self._store.delete([self._key, self._large_key])
        except StoreDenied as error:
            return failed(
                "store.delete",
                f"{error}; {self._left}",
                "If deletes are forbidden on purpose, set store.allow_delete to false.\n"
                + least_permissions(self._settings),
            )
        if await self._modified() is not None:
            return failed(
                "store.delete",
                f"the store accepted the deletion of {self._key}, and still lists it",
                "Set store.allow_delete to false, or remove any cache in front of the store.",
            )
        return passed("store.delete", "deleted the probes")

    async def _modified(self) -> float | None:
        listed = await self._store.list("", after=PROBE_PREFIX)
        return next((found.modified for found in listed if found.key == self._key), None)


def _failure(name: str, error: StoreError | ConfigError, settings: StoreSettings) -> Check:
    if isinstance(error, StoreDenied):
        fix = least_permissions(settings)
    elif isinstance(error, StoreMissing):
        fix = "Create it, or correct store.url. logkeel never creates a bucket."
    else:
        fix = "Check the `store` section, and that this machine can reach the store."
    return failed(name, str(error), fix)


def _unmade_directory(path: Path) -> Check | None:
    """It is not made here: doctor may run as another user than the daemon."""
    try:
        require_mounted(path)
    except StoreError as error:
        return failed("store.list", str(error), "Mount the volume, or correct store.url.")
    except OSError:
        pass  # the listing names what is wrong
    if os.path.lexists(path):
        return None
    parent = next(folder for folder in path.parents if os.path.lexists(folder))
    if parent.is_dir() and os.access(parent, os.W_OK | os.X_OK):
        return warned(
            "store.list",
            f"{path} does not exist yet; the daemon makes it when it starts",
            "If it should hold a backup, mount its volume or correct store.url.",
        )
    return failed(
        "store.list",
        f"{path} cannot be reached or made by uid {os.geteuid()}",
        f"install -d -m 0700 -o {os.geteuid()} {shlex.quote(str(path))}",
    )
