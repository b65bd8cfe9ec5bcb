"""`--check` of `restore kraft` and `restore cluster`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.base.checks import Check, Outcome
from logkeel.cli.options import seconds_of
from logkeel.cli.output import say, warn
from logkeel.cli.restore.cluster_report import print_retention
from logkeel.errors import UsageError
from logkeel.kafka.access import KafkaAccess
from logkeel.metadata.state.cluster import ClusterState
from logkeel.restore.cluster.check import DELETIONS, check_logs
from logkeel.restore.cluster.plan import ClusterRestore
from logkeel.restore.cluster.plan_file import SealedClusterPlan
from logkeel.restore.kraft.finish.check import check_cluster, session_seconds
from logkeel.restore.kraft.finish.elections import Waivers
from logkeel.restore.kraft.finish.strays_check import STRAYS, judge_strays, unseen_strays
from logkeel.restore.kraft.plan import Plan
from logkeel.restore.kraft.planner import finished_state, open_plan

_PAUSE = 1.0
_STRAYS_FIX = "Look for directories named *-stray in its log directories. Kafka does not delete them."
_MATCHES = "The cluster matches the plan.", "The cluster does NOT match the plan."
_IN_SYNC = "Every partition is led and in sync. --plan FILE would check more.", "The cluster is NOT ready."


async def check_kraft(
    plan: Plan | None,
    state: ClusterState | None,
    access: KafkaAccess,
    folders: Sequence[Path] | None,
    waivers: Waivers,
    seconds: float,
) -> list[Check]:
    """`folders` are brokers' log directories. None where the command takes none."""
    # Only brokers that ran through the restore can have a registration that the quorum does not know.
    unproven = plan is None or bool(plan.staying)

    async def ask() -> list[Check]:
        nonlocal unproven
        checks = await check_cluster(plan, state, access, waivers)
        if unproven and all_pass(checks):
            unproven, session = False, await session_seconds(access)
            warn(f"Waiting {session:.0f} s, to see that the quorum accepts the brokers that stayed up.")
            await asyncio.sleep(session)
            checks = await check_cluster(plan, state, access, waivers)
        if plan and folders is None:
            return checks + unseen_strays(plan, _STRAYS_FIX)
        return (
            [*checks, await asyncio.to_thread(judge_strays, plan, state, folders or ())] if plan else checks
        )

    # Waiting cures no stray, and a directory that is marked for deletion is gone within a minute.
    return await _poll_checks(ask, seconds, STRAYS, _MATCHES if plan else _IN_SYNC)


async def check_whole_cluster(
    backup: Backup, sealed: SealedClusterPlan, access: KafkaAccess, wait: str
) -> list[Check]:
    seconds = seconds_of(wait, "--wait")
    brokers_of(access, "--check")
    restore = sealed.complete(await open_plan(backup, sealed.controllers))
    return await check_rebuilt(restore, access, Waivers(), seconds)


async def check_rebuilt(
    restore: ClusterRestore, access: KafkaAccess, waivers: Waivers, seconds: float
) -> list[Check]:
    state = finished_state(restore.controllers)

    async def ask() -> list[Check]:
        checks = await check_cluster(restore.controllers.plan, state, access, waivers)
        return checks + await check_logs(restore, access)

    checks = await _poll_checks(ask, seconds, DELETIONS, _MATCHES)
    if all_pass(checks):
        print_retention(restore.plan, brokers_of(access, "--check"))
    return checks


def all_pass(checks: Sequence[Check]) -> bool:
    return not any(check.outcome is Outcome.FAILED for check in checks)


def report_checks(checks: Sequence[Check], report: Callable[[object], None]) -> int:
    """Reports them, and returns the exit status."""
    report({"ok": all_pass(checks), "checks": checks})
    return 0 if all_pass(checks) else 1


def print_checks(checks: Sequence[Check]) -> None:
    for check in checks:
        say(f"{check.outcome:<9}{check.name:<11} {check.detail}")
        for line in (check.fix or "").splitlines():
            say(f"{'':<21}{line}")


async def _poll_checks(
    ask: Callable[[], Awaitable[list[Check]]], seconds: float, urgent: str, verdicts: tuple[str, str]
) -> list[Check]:
    """Asks until nothing fails, the `urgent` check does, or the time is up. Prints the last answer."""
    deadline = time.monotonic() + seconds
    while True:
        checks = await ask()
        failures = {check.name for check in checks if check.outcome is Outcome.FAILED}
        if not failures or urgent in failures or time.monotonic() >= deadline:
            break
        await asyncio.sleep(_PAUSE)
    print_checks(checks)
    say(f"\n{verdicts[bool(failures)]}")
    return checks


def brokers_of(access: KafkaAccess, flag: str) -> str:
    if access.brokers is None:
        raise UsageError(f"{flag} asks the brokers: give --bootstrap-servers HOST:PORT")
    return ",".join(map(str, access.brokers.addresses))
