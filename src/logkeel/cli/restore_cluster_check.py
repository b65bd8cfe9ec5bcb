"""`logkeel restore cluster --check`."""

import asyncio
import time

from logkeel.archive.backup import Backup
from logkeel.cli.output import say
from logkeel.cli.restore_cluster_report import print_retention
from logkeel.errors import UsageError
from logkeel.inspection.checks import Outcome
from logkeel.kafka.access import KafkaAccess
from logkeel.metadata.snapshot import load_snapshot
from logkeel.restore.cluster.check import DELETIONS, check_logs
from logkeel.restore.cluster.plan_file import SealedClusterPlan
from logkeel.restore.kraft.check import check_cluster
from logkeel.restore.kraft.planner import open_plan

_PAUSE = 1.0


async def run_check(backup: Backup, sealed: SealedClusterPlan, access: KafkaAccess, wait: float) -> int:
    if access.brokers is None:
        raise UsageError("--check asks the brokers: give --bootstrap-servers HOST:PORT")
    restore = sealed.complete(await open_plan(backup, sealed.controllers))
    plan = restore.controllers.plan
    state = load_snapshot(restore.controllers.snapshot, end_offset=plan.far.offset).state
    deadline = time.monotonic() + wait
    while True:
        # New disks have no strays.
        checks = [each for each in await check_cluster(plan, state, access, ()) if each.name != "strays"]
        checks += await check_logs(restore, access)
        failures = {check.name for check in checks if check.outcome is Outcome.FAILED}
        if not failures or DELETIONS in failures or time.monotonic() >= deadline:
            break
        await asyncio.sleep(_PAUSE)
    for check in checks:
        say(f"{check.outcome:<9}{check.name:<12}{check.detail}")
        if check.fix:
            say(f"{'':<21}{check.fix}")
    say(f"\nThe cluster {'does NOT match' if failures else 'matches'} the plan.")
    if not failures:
        print_retention(restore.plan, ",".join(map(str, access.brokers.addresses)))
    return 1 if failures else 0
