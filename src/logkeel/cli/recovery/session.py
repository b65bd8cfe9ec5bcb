"""One run of `logkeel recover`: look, wait, show, confirm, publish, follow and check.

Each turn starts from the store and the cluster, so an interrupted run is simply the next turn of another.
"""

import asyncio
import random
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from time import time

from logkeel.archive.backup import Backup
from logkeel.base.checks import Check
from logkeel.base.listing import listed
from logkeel.base.tasks import monotonic
from logkeel.cli.output import confirmed, progress_bar, say, warn
from logkeel.cli.recovery.report import RecoveryReport
from logkeel.cli.restore.checks import all_pass, check_kraft, check_rebuilt, print_checks
from logkeel.cli.restore.finish import obstacle_checks
from logkeel.errors import LogkeelError, MalformedData, ObjectMissing, Refused, UsageError
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.recovery import publication
from logkeel.recovery.codes import WORDING, Found, NodeState
from logkeel.recovery.diagnosis import Course
from logkeel.recovery.follower import ROUND_SECONDS, Follower, Progress
from logkeel.recovery.health import check_health
from logkeel.recovery.planner import Assessment, Choices, Planner
from logkeel.recovery.publication import Listing, OpenedPlan, Orders
from logkeel.recovery.reports import Report
from logkeel.restore.cluster.plan import require_same_options
from logkeel.restore.entries import Stopped, entry
from logkeel.restore.kraft.admission import LATE_NODE_MS
from logkeel.restore.kraft.codes import Refusal
from logkeel.restore.kraft.evidence.formatted import give_up_backup
from logkeel.restore.kraft.evidence.liveness import Liveness
from logkeel.restore.kraft.far_position import continues_from
from logkeel.restore.kraft.finish.check import judge_quorum
from logkeel.restore.kraft.finish.elections import Waivers
from logkeel.restore.kraft.plan import require_agreement
from logkeel.restore.kraft.planner import finished_state

_LOOK_SECONDS = 1.0
_AGAIN = "Nothing is lost by that: run this again to go on."


@dataclass(slots=True, kw_only=True)
class Session:
    backup: Backup
    access: KafkaAccess
    choices: Choices
    planner: Planner
    report: RecoveryReport
    waivers: Waivers
    seconds: float
    yes: bool
    dry_run: bool
    new_plan: bool
    _given_up: set[str] = field(default_factory=set)
    """Plans that are past following."""
    _last_state: object = None
    _deadline: float = 0.0

    async def run(self) -> int:
        try:
            while (status := await self._turn()) is None:
                pass
        except asyncio.CancelledError:
            warn(f"\nInterrupted. {_AGAIN}")
            raise
        return status

    async def start_empty(self) -> int:
        liveness, reports = await self.planner.look()
        if liveness.quorum and liveness.formatted_since is None:
            raise Refused("the quorum lives, and continues the backup: empty nodes start by themselves")
        if running := [each.id for each in liveness.running_brokers]:
            raise Refused(f"broker {listed(running)} still serves the old cluster; stop it, or recover that")
        self.report.show_start_empty(reports)
        if confirmed(yes=self.yes, dry_run=self.dry_run):
            await give_up_backup(self.backup)
            self.report.ok = True
            say("\nEmpty nodes now start. The old cluster's backup stays; --timeline N still restores it.")
        return 0

    async def _turn(self) -> int | None:
        """The exit status, or None to look again."""
        seen = await publication.list_orders(self.backup.store)
        with progress_bar() as bar:
            bar.begin("Asking the cluster and its nodes", 1)
            liveness, reports = await self.planner.look()
        if await publication.list_orders(self.backup.store) != seen:
            return None
        published = None if self.new_plan else await self._published(seen, liveness)
        if published and seen.open:
            age = time() * 1000 - published[1].controllers.plan.made_at
            if not liveness.quorum or age < LATE_NODE_MS or reports:
                return await self._resume(seen.open, *published, reports)
        fulfilled = bool(published and liveness.quorum and self._agrees(published[1]))
        with progress_bar() as bar:
            assessed = await self.planner.assess(liveness, reports, bar, fulfilled=fulfilled)
        self.report.show_diagnosis(assessed.diagnosis, reports)
        match assessed.diagnosis.course:
            case Course.NOTHING:
                return await self._conclude_healthy(seen, assessed)
            case Course.START_AS_IS:
                raise Refused("no backup is used, and the cluster does not serve until its controllers start")
            case Course.WAIT if not self.dry_run:
                await self._pause(assessed.diagnosis.nodes, _LOOK_SECONDS)
                return None
        return await self._restore(seen, assessed)

    async def _published(self, seen: Listing, liveness: Liveness) -> tuple[Orders, OpenedPlan] | None:
        """The newest plan, unless it is unreadable or given up, or another quorum than its own lives."""
        edits = self.choices.request != Choices().request
        if seen.newest and (seen.open or (edits and liveness.quorum)):
            with suppress(MalformedData, ObjectMissing):
                orders = await publication.read_orders(self.backup, seen.newest)
                other_quorum = liveness.quorum and not continues_from(liveness.quorum, orders.far)
                if not other_quorum and orders.plan not in self._given_up:
                    return orders, await publication.read_published_plan(self.backup, orders)
        return None

    def _agrees(self, opened: OpenedPlan) -> bool:
        try:
            require_agreement(opened.controllers.plan, self.choices.request)
            if opened.cluster:
                require_same_options(opened.cluster.plan, self.choices.cluster)
        except UsageError:
            return False
        return True

    async def _conclude_healthy(self, seen: Listing, assessed: Assessment) -> int:
        if assessed.liveness.quorum is None:
            raise AssertionError("a healthy cluster has a leader")
        checks = await check_health(self.access, assessed.liveness.quorum, assessed.reports)
        say()
        print_checks(checks)
        if seen.open and all_pass(checks) and not self.dry_run:
            await publication.mark_done(self.backup.store, seen.open)
        return self.report.conclude(checks)

    async def _restore(self, seen: Listing, assessed: Assessment) -> int | None:
        waits = assessed.diagnosis.course is Course.WAIT
        try:
            with progress_bar() as bar:
                proposal = await self.planner.draft(assessed, bar)
        except LogkeelError as error:
            if not waits:
                raise
            say(f"\nThere can be no plan before that: {error}")
            return 0
        refusals = proposal.admission.refusals
        if not self.dry_run and any(each.code == Refusal.BROKERS_RUNNING for each in refusals):
            self.report.show_why_brokers_stop(proposal.admission.plan)
            await self._pause(refusals, _LOOK_SECONDS)
            return None
        self.report.show_plan(proposal.opened, proposal.admission, proposal.orders, whole=self.dry_run)
        if self.dry_run:
            if waits or refusals or proposal.admission.questions:
                self.report.show_preconditions(proposal.admission, waits=waits)
            confirmed(yes=self.yes, dry_run=True)
            return 0
        if stops := (*refusals, *proposal.admission.questions):
            raise Stopped(stops[0], WORDING, more=stops[1:])
        confirmed(yes=self.yes, dry_run=False)
        if not self.yes and not await self.planner.still_holds(proposal, assessed):
            warn("\nThe nodes have changed since that plan was made, so it is not used.")
            return None
        if not (published := await self.planner.publish(proposal, seen)):
            warn("\nSomeone else has published a plan just now, so this one is not used.")
            self.new_plan = False
            await self._pause(seen, _LOOK_SECONDS, jitter=True)
            return None
        self.new_plan = False
        say(f"\nPublished the plan as {publication.plan_key(published.plan)}.")
        return await self._follow(published.plan, published, proposal.opened)

    async def _resume(
        self, name: str, orders: Orders, opened: OpenedPlan, reports: dict[int, Report]
    ) -> int | None:
        receipts = await publication.read_receipts(self.backup.store, orders)
        self.planner.waiting.forget(receipts)
        if orders.is_overtaken(reports, receipts):
            self._given_up.add(orders.plan)
            return None
        resumed = entry(Found.RESUMED, made=opened.controllers.plan.made_at)
        self.report.show_resumed(
            opened, replace(orders, findings=(resumed, *orders.findings)), whole=self.dry_run
        )
        if not self._agrees(opened):
            raise Refused(
                "that plan was made with other options than these. Leave them out to follow it, or pass "
                "--new-plan to give it up"
            )
        if self.dry_run:
            confirmed(yes=self.yes, dry_run=True)
            return 0
        return await self._follow(name, orders, opened)

    async def _follow(self, name: str, orders: Orders, opened: OpenedPlan) -> int | None:
        async with Cluster(self.access) as cluster, QuorumClient(self.access) as quorum:
            follower = Follower(
                self.backup, cluster, quorum, self.planner.waiting, opened, name, orders, self.waivers
            )
            with self.report.live_table() as show:
                while (progress := await follower.round()) and not _is_over(progress):
                    show(progress, follower.orders)
                    await self._pause((progress.nodes, progress.held), ROUND_SECONDS)
                if progress:
                    show(progress, follower.orders)
            if progress is None:
                warn("\nThat plan is overtaken by events, or by another plan.")
                self._given_up.add(orders.plan)
                return None
            say()
            if progress.stuck:
                print_checks(checks := obstacle_checks(progress.blocked, recovering=True))
            else:
                checks = await self._check(opened, follower.waivers, quorum)
        if all_pass(checks):
            await publication.mark_done(self.backup.store, follower.name)
        return self.report.conclude(checks)

    async def _check(self, opened: OpenedPlan, waivers: Waivers, quorum: QuorumClient) -> list[Check]:
        plan = opened.controllers.plan
        if not plan.brokers:
            print_checks(checks := judge_quorum(plan, await quorum.describe(), waivers.brokers))
            return checks
        if opened.cluster:
            return await check_rebuilt(opened.cluster, self.access, waivers, self.seconds)
        state = await asyncio.to_thread(finished_state, opened.controllers)
        return await check_kraft(plan, state, self.access, None, waivers, self.seconds)

    async def _pause(self, state: object, seconds: float, *, jitter: bool = False) -> None:
        """Raises once `state` has stayed the same for as long as --wait allows."""
        sys.stdout.flush()  # a Job's log, or a pipe, must show what is waited for
        if state != self._last_state:
            self._last_state, self._deadline = state, monotonic() + self.seconds
        if monotonic() >= self._deadline:
            raise Refused(
                f"the cluster does not serve yet, and nothing has moved for too long (--wait). {_AGAIN}"
            )
        await asyncio.sleep(seconds * (random.random() if jitter else 1))


def _is_over(progress: Progress) -> bool:
    started = NodeState.ELECTS not in progress.nodes.values()
    return progress.stuck or (progress.settled and progress.all_up and started)
