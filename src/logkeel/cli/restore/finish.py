"""`logkeel restore kraft --finish` and `--check`, which come once the restored cluster runs."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from logkeel.base.checks import Check, failed
from logkeel.base.listing import listed
from logkeel.cli.invocation import Invocation
from logkeel.cli.output import confirmed, progress_bar, reporting, say, warn
from logkeel.cli.restore.checks import brokers_of, check_kraft, print_checks, report_checks
from logkeel.cli.restore.kraft_report import print_section
from logkeel.errors import ConfigError, Refused, SourceUnavailable
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.partitions import Partition
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.metadata.state.cluster import ClusterState
from logkeel.restore.kraft.far_position import continues_from
from logkeel.restore.kraft.finish.elections import Blocked, Obstacle, Waivers
from logkeel.restore.kraft.finish.release import Release
from logkeel.restore.kraft.plan import Plan
from logkeel.restore.kraft.plan_file import SealedPlan
from logkeel.restore.kraft.planner import finished_state, open_plan

_LOOK = (
    "On each broker's host, --check --plan FILE --salvage DIR prints how to bring back what was set aside."
)
_REPORT = (
    "Stop those partitions' brokers, run `logkeel prestart --replace` on each, and run this again: that "
    "brings back what was set aside, or is in a topic's backup."
)
_OBSTACLES = {
    Obstacle.ABSENT: (
        "wait for broker {brokers}",
        "Start it, or restart it if it runs, and run this again. If it is gone for good, pass {without}: "
        "records that only it holds are then lost.",
    ),
    Obstacle.SET_ASIDE: (
        "wait for broker {brokers}, which holds no record, after a formatted quorum has run",
        "{look} If its disk is truly empty, pass {without}.",
    ),
    Obstacle.SHORT: (
        "are shorter on every replica than they are known to have been",
        "{look} If the records are gone, pass {accept}.",
    ),
    Obstacle.TIERED_AND_EMPTY: (
        "are tiered, and empty on every replica. An empty leader DELETES the tiered data",
        "`logkeel restore cluster` prepares such partitions. If they never had a record, pass {accept}.",
    ),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class PostStartSteps:
    access: KafkaAccess
    waivers: Waivers
    seconds: float
    folders: Sequence[Path]
    """Brokers' log directories on this host."""
    as_json: bool

    async def check(self, invocation: Invocation, sealed: SealedPlan | None) -> int:
        brokers_of(self.access, "--check")
        plan, state = await _opened(invocation, sealed, store_needed=True)
        with reporting(self.as_json) as report:
            return report_checks(await self._check(plan, state), report)

    async def finish(
        self, invocation: Invocation, sealed: SealedPlan | None, *, yes: bool, dry_run: bool
    ) -> int:
        brokers_of(self.access, "--finish")
        plan, state = await _opened(invocation, sealed, store_needed=False)
        with reporting(self.as_json) as report:
            held = await _release(plan, self.access, self.waivers, self.seconds, yes=yes, dry_run=dry_run)
            if dry_run:
                report({"ok": False, "checks": held})
                return 0
            if held:
                print_checks(held)
                say("\nThe restore is NOT finished. Run this again once that is mended.")
            return report_checks(held or await self._check(plan, state), report)

    async def _check(self, plan: Plan | None, state: ClusterState | None) -> list[Check]:
        return await check_kraft(plan, state, self.access, self.folders, self.waivers, self.seconds)


async def _opened(
    invocation: Invocation, sealed: SealedPlan | None, *, store_needed: bool
) -> tuple[Plan | None, ClusterState | None]:
    """A plan's snapshot opens only with its backup."""
    if sealed is None:
        return None, None
    try:
        settings = invocation.settings()
    except ConfigError:
        if store_needed or invocation.overrides.get("store.url"):
            raise
        return sealed.plan, None
    async with invocation.backup(settings) as backup:
        return sealed.plan, finished_state(await open_plan(backup, sealed))


async def _release(
    plan: Plan | None, access: KafkaAccess, waivers: Waivers, seconds: float, *, yes: bool, dry_run: bool
) -> list[Check]:
    """A failure for whatever is still held."""
    async with Cluster(access) as cluster, QuorumClient(access) as quorum:
        release = Release(cluster, quorum, waivers)
        try:
            holds = await retrying(release.look, give_up_after=seconds)
        except SourceUnavailable as error:
            raise SourceUnavailable(
                f"start the restored controllers and the brokers, and run this again: {error}"
            ) from None
        if plan and not (
            holds.cluster_id == plan.source.cluster_id and continues_from(await quorum.describe(), plan.far)
        ):
            raise Refused(
                "these brokers do not follow the quorum that this plan restored. Check --bootstrap-servers "
                "and --plan, and that every controller was started on the directory that the restore wrote"
            )
        if not holds.notes:
            say("No partition is held.\n")
            return []
        if not holds.held:
            say("Every partition has its leader. Replica orders and settings are still to be put back.")
        elif yes and not dry_run:
            say(f"{len(holds.held)} partition(s) are held.")
        else:
            _print_plan(await release.choose(holds, holds.held))
        if not confirmed(yes=yes, dry_run=dry_run):
            return []
        try:
            with progress_bar() as bar:
                blocked = await release.run(
                    seconds, bar, lambda nodes: warn(f"Waiting for broker {listed(nodes)}.")
                )
        except asyncio.CancelledError:
            warn("\nInterrupted, and nothing is lost. Run this again to go on.")
            raise
    say(f"Elected the fullest replica of {release.elections} partition(s).\n")
    return obstacle_checks(blocked)


def _print_plan(choices: Mapping[Partition, int | Blocked]) -> None:
    led = defaultdict(list)
    for key, choice in choices.items():
        if isinstance(choice, int):
            led[choice].append(str(key))
    say("Plan")
    say(f"  {len(choices)} partition(s) are held. Each gets its fullest replica as leader.")
    print_section("Leaders", [f"broker {node}: {listed(names, 8)}" for node, names in sorted(led.items())])
    blocked = {key: choice for key, choice in choices.items() if isinstance(choice, Blocked)}
    print_section("Not yet", [check.detail for check in obstacle_checks(blocked)])


def obstacle_checks(blocked: Mapping[Partition, Blocked], *, recovering: bool = False) -> list[Check]:
    checks = []
    for obstacle, (problem, fix) in _OBSTACLES.items():
        if keys := [key for key, each in blocked.items() if each.obstacle is obstacle]:
            brokers = sorted({node for key in keys for node in blocked[key].brokers})
            facts = {
                "brokers": listed(brokers),
                "without": " ".join(f"--without-{'node' if recovering else 'broker'} {n}" for n in brokers),
                "look": _REPORT if recovering else _LOOK,
                "accept": " ".join(f"--accept-loss={name}" for name in sorted({key.topic for key in keys})),
            }
            names = listed([str(key) for key in keys], 5)
            detail = f"{len(keys)} partition(s) ({names}) {problem.format(**facts)}"
            checks.append(failed(f"held.{obstacle}", detail, fix.format(**facts)))
    return checks
