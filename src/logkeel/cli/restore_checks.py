"""`--check` of `restore kraft` and `restore cluster`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.cli.output import say
from logkeel.cli.restore_cluster_report import print_retention
from logkeel.errors import UsageError
from logkeel.inspection.checks import Check, Outcome
from logkeel.inspection.times import parse_duration
from logkeel.kafka.access import KafkaAccess
from logkeel.metadata.snapshot import load_snapshot
from logkeel.restore.cluster.check import DELETIONS, check_logs
from logkeel.restore.cluster.plan_file import SealedClusterPlan
from logkeel.restore.kraft.check import STRAYS, check_cluster
from logkeel.restore.kraft.plan_file import SealedPlan
from logkeel.restore.kraft.planner import open_plan

_PAUSE = 1.0


async def check_kraft(
    backup: Backup, sealed: SealedPlan, access: KafkaAccess, folders: Sequence[Path], wait: str
) -> int:
    seconds = _seconds(wait)
    _brokers_of(access)
    restore = await open_plan(backup, sealed)
    state = load_snapshot(restore.snapshot, end_offset=restore.plan.far.offset).state
    # Waiting cures no stray, and a directory that is marked for deletion is gone within a minute.
    matches = await _settle(lambda: check_cluster(restore.plan, state, access, folders), seconds, STRAYS)
    return 0 if matches else 1


async def check_whole_cluster(
    backup: Backup, sealed: SealedClusterPlan, access: KafkaAccess, wait: str
) -> int:
    seconds, servers = _seconds(wait), _brokers_of(access)
    restore = sealed.complete(await open_plan(backup, sealed.controllers))
    plan = restore.controllers.plan
    state = load_snapshot(restore.controllers.snapshot, end_offset=plan.far.offset).state

    async def ask() -> list[Check]:
        # New disks have no strays.
        checks = [each for each in await check_cluster(plan, state, access, ()) if each.name != STRAYS]
        return checks + await check_logs(restore, access)

    if not await _settle(ask, seconds, DELETIONS):
        return 1
    print_retention(restore.plan, servers)
    return 0


async def _settle(ask: Callable[[], Awaitable[list[Check]]], seconds: float, urgent: str) -> bool:
    """Asks until nothing fails, the `urgent` check does, or the time is up. Prints the last answer."""
    deadline = time.monotonic() + seconds
    while True:
        checks = await ask()
        failures = {check.name for check in checks if check.outcome is Outcome.FAILED}
        if not failures or urgent in failures or time.monotonic() >= deadline:
            break
        await asyncio.sleep(_PAUSE)
    for check in checks:
        say(f"{check.outcome:<9}{check.name:<12}{check.detail}")
        if check.fix:
            say(f"{'':<21}{check.fix}")
    say(f"\nThe cluster {'does NOT match' if failures else 'matches'} the plan.")
    return not failures


def _seconds(wait: str) -> float:
    try:
        return parse_duration(wait)
    except ValueError as error:
        raise UsageError(f"--wait: {error}") from None


def _brokers_of(access: KafkaAccess) -> str:
    if access.brokers is None:
        raise UsageError("--check asks the brokers: give --bootstrap-servers HOST:PORT")
    return ",".join(map(str, access.brokers.addresses))
