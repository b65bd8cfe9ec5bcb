"""`logkeel restore kraft --check`."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.cli.output import say
from logkeel.errors import UsageError
from logkeel.inspection.checks import Outcome
from logkeel.kafka.access import KafkaAccess
from logkeel.metadata.snapshot import load_snapshot
from logkeel.restore.kraft.check import check_cluster
from logkeel.restore.kraft.plan_file import SealedPlan
from logkeel.restore.kraft.planner import open_plan

_PAUSE = 1.0


async def run_check(
    backup: Backup, sealed: SealedPlan, access: KafkaAccess, folders: Sequence[Path], wait: float
) -> int:
    if access.brokers is None:
        raise UsageError("--check asks the brokers: give --bootstrap-servers HOST:PORT")
    restore = await open_plan(backup, sealed)
    state = load_snapshot(restore.snapshot, end_offset=restore.plan.far.offset).state
    deadline = time.monotonic() + wait
    while True:
        checks = await check_cluster(restore.plan, state, access, folders)
        failures = [check for check in checks if check.outcome is Outcome.FAILED]
        # Waiting cures no stray, and a directory that is marked for deletion is gone within a minute.
        if not failures or time.monotonic() >= deadline or any(each.name == "strays" for each in failures):
            break
        await asyncio.sleep(_PAUSE)
    for check in checks:
        say(f"{check.outcome:<9}{check.name:<12}{check.detail}")
        if check.fix:
            say(f"{'':<21}{check.fix}")
    say(f"\nThe cluster {'does NOT match' if failures else 'matches'} the plan.")
    return 1 if failures else 0
