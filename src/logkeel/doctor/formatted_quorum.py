"""Whether the quorum is the one that the backup is of, or was formatted since."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from logkeel.archive.backup import Backup
from logkeel.base.checks import Check, failed
from logkeel.config.kafka.access import kafka_access
from logkeel.config.settings import Settings
from logkeel.errors import LogkeelError
from logkeel.formats.framings import FRAMINGS
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.restore.kraft.evidence.formatted import RUNBOOK, displaced_timeline, newest_if_formatted
from logkeel.stores.opening import open_store

_NAME = "kraft.formatted"


async def history_checks(settings: Settings) -> AsyncIterator[Check]:
    # Other groups tell of a store, a key or a cluster that cannot be had.
    with suppress(LogkeelError):
        keyring = await asyncio.to_thread(settings.encryption.keyring)
        store = await open_store(settings.store.options())
        try:
            check = await _history_check(Backup(store, FRAMINGS, keyring), settings)
        finally:
            await store.close()
        if check:
            yield check


async def _history_check(backup: Backup, settings: Settings) -> Check | None:
    if not (await backup.timelines(KRAFT_LOG)).readable:
        return None
    if accident := await newest_if_formatted(backup):
        return failed(_NAME, accident.problem, accident.fix)
    access = await asyncio.to_thread(kafka_access, settings.kafka)
    async with QuorumClient(access) as client:
        quorum = await client.describe()
    if (timeline := await displaced_timeline(backup, access, quorum)) is None:
        return None
    detail = f"the quorum was formatted: its log is not the one that {KRAFT_LOG} timeline {timeline} holds"
    return failed(_NAME, detail, f"Restart no broker, and restore the controllers: see {RUNBOOK}.")
