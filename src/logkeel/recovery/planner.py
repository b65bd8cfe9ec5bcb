"""Looking at the store, the nodes' reports and the cluster, and making the one plan that answers them."""

import asyncio
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.archive.reading.recency import written_last
from logkeel.base.progress_bar import ProgressBar
from logkeel.errors import Refused, UsageError
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.kafka.access import KafkaAccess
from logkeel.recovery.codes import Found, NodeState
from logkeel.recovery.diagnosis import Course, Diagnosis, Known, Situation, diagnose
from logkeel.recovery.publication import Listing, OpenedPlan, Order, Orders, list_orders, plan_key, propose
from logkeel.recovery.refill import Refill, plan_refill, without_survivor
from logkeel.recovery.reports import Report, WaitingNodes
from logkeel.restore.cluster.plan import ClusterRequest
from logkeel.restore.cluster.plan_file import cluster_fields
from logkeel.restore.cluster.planner import plan_cluster
from logkeel.restore.cluster.tiered.aiven_bucket import AivenBucket
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft.admission import Admission, Attempt, Statements, Stored, admit, read_stored
from logkeel.restore.kraft.codes import Refusal
from logkeel.restore.kraft.decisions import members_of
from logkeel.restore.kraft.evidence.disks import Disk
from logkeel.restore.kraft.evidence.formatted import (
    displaced_timeline,
    formatted_timelines,
    standing_timelines,
)
from logkeel.restore.kraft.evidence.liveness import Liveness, probe
from logkeel.restore.kraft.evidence.recovered_state import Recovered, recover
from logkeel.restore.kraft.evidence.salvage import LogMatch
from logkeel.restore.kraft.plan import Request
from logkeel.restore.kraft.plan_file import encode_plan
from logkeel.restore.kraft.plan_records import record_plan
from logkeel.restore.kraft.planner import draft_restore
from logkeel.restore.kraft.voters import parse_voters


@dataclass(frozen=True, slots=True, kw_only=True)
class Choices:
    """What the operator has said. None of it is needed for a plain disaster."""

    request: Request = field(default_factory=Request)
    cluster: ClusterRequest = field(default_factory=ClusterRequest)
    without: frozenset[int] = frozenset()
    without_reports: bool = False
    brokers_stopped: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    liveness: Liveness
    reports: Mapping[int, Report]
    diagnosis: Diagnosis
    request: Request
    """With the timeline, and any voters that only the reports name."""
    disks: tuple[Disk, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Proposal:
    opened: OpenedPlan
    orders: Orders
    """Their `plan` is named when they are published."""
    admission: Admission
    stored: Stored


class Planner:
    def __init__(
        self,
        backup: Backup,
        access: KafkaAccess,
        choices: Choices,
        scratch: Path,
        bucket: AivenBucket | None = None,
    ) -> None:
        """`scratch` is a private folder for the metadata logs that nodes report."""
        self._backup, self._access, self._choices = backup, access, choices
        self._scratch, self._bucket = scratch, bucket
        self.waiting = WaitingNodes(backup)
        self._was_formatted = False
        self._must_stop: set[int] = set()
        self._must_report: set[int] = set()
        self._replayed: tuple[object, Recovered, tuple[Disk, ...]] | None = None

    async def look(self) -> tuple[Liveness, dict[int, Report]]:
        reports, liveness = await asyncio.gather(self.waiting.settled(), probe(self._access))
        if quorum := liveness.quorum:
            displaced = await displaced_timeline(self._backup, self._access, quorum)
            if displaced is not None:  # brokers of the old cluster may still run beside it
                liveness = await probe(self._access, give_up_after=None)
            liveness = replace(liveness, quorum=quorum, formatted_since=displaced)
        return liveness, reports

    async def assess(
        self, liveness: Liveness, reports: Mapping[int, Report], bar: ProgressBar, *, fulfilled: bool = False
    ) -> Assessment:
        """`fulfilled`: the living quorum is the one that these very choices have restored."""
        request = Request() if fulfilled else self._choices.request
        edits = (request.at, request.before_offset, request.replay_from, *request.drop_offsets)
        rewinds = any(each is not None for each in edits)
        lives = liveness.quorum and liveness.formatted_since is None
        if lives and not (request != Request() or any(each.is_broker for each in reports.values())):
            known = Known(voters=frozenset(), new_voters=frozenset(), brokers=frozenset())
            diagnosis = diagnose(Situation(liveness=liveness, reports={}, known=known))
            return Assessment(liveness=liveness, reports=reports, diagnosis=diagnosis, request=request)

        request, reasons = await self._with_timeline(request)
        recovered, disks = await self._replay(request, reports, bar)
        rewinds |= recovered.superseded and self._choices.request.timeline is not None and not fulfilled
        known = _known(recovered, request, reports)
        if not known.voters:
            known = replace(known, voters=known.new_voters)
        if not known.new_voters:
            raise Refused(
                "the backup does not name the voters. Run `logkeel prestart` on each controller, or name "
                "them with --voter ID"
            )
        if not (recovered.voter_ids or recovered.state.voters or request.voters):
            request = replace(request, voters=tuple(map(str, sorted(known.new_voters))))
        if liveness.quorum and liveness.formatted_since is not None:
            self._was_formatted = True
            self._must_report |= {each.id for each in liveness.quorum.observers} & known.brokers
        situation = Situation(
            liveness=liveness,
            reports=reports,
            known=replace(known, foreign=known.foreign | (self._must_report - reports.keys())),
            rewinds=rewinds,
            adopts=bool(request.adopt or request.adopt_all),
            without_reports=self._choices.without_reports,
            was_formatted=self._was_formatted or bool(recovered.formatted),
            without=self._choices.without,
            must_stop=known.brokers if rewinds else self._must_stop,
        )
        diagnosis = diagnose(situation)
        if diagnosis.course not in (Course.NOTHING, Course.START_AS_IS):
            diagnosis = replace(diagnosis, findings=(*diagnosis.findings, *reasons))
        return Assessment(
            liveness=liveness, reports=reports, diagnosis=diagnosis, request=request, disks=disks
        )

    async def draft(self, assessed: Assessment, bar: ProgressBar) -> Proposal:
        """For RESTORE and REBUILD, and as a preview while nodes are awaited."""
        reports, diagnosis = assessed.reports, assessed.diagnosis
        left_out = {node for node, state in diagnosis.nodes.items() if state is NodeState.LEFT_OUT}
        by_node = {node: Order(report=report.id) for node, report in reports.items()}
        refill = Refill()
        if any(each.code == Found.EVERY_DISK_LOST for each in diagnosis.findings):
            opened = await self._rebuild(assessed, bar)
        else:
            request = replace(assessed.request, empty_brokers=tuple(sorted(diagnosis.lost_brokers)))
            running = assessed.liveness.running_brokers
            draft = await draft_restore(
                self._backup, request, disks=assessed.disks, access=self._access, running=running, bar=bar
            )
            brokers = {node: report for node, report in reports.items() if report.is_broker}
            empty = without_survivor(draft.state, brokers, left_out)
            cluster_id = draft.plan.source.cluster_id
            refill = await plan_refill(
                self._backup,
                cluster_id,
                draft.state,
                empty,
                diagnosis.lost_brokers | left_out,
                bar,
                skip_damaged=self._choices.cluster.skip_damaged,
            )
            for node, report in brokers.items():
                renames = tuple(each for each in draft.plan.renames if each.broker == node)
                by_node[node] = refill.add_to(replace(by_node[node], renames=renames), report, draft.state)
            opened = OpenedPlan(controllers=draft.finish())
        plan, stored = opened.controllers.plan, await read_stored(self._backup)
        orders = Orders(
            plan="",
            far=plan.far,
            rebuilds=opened.cluster is not None,
            voters=tuple(voter.id for voter in plan.voters),
            brokers=tuple(sorted({*plan.brokers} - {*plan.retired})),
            expects=tuple(sorted({*by_node, *diagnosis.nodes} - {*plan.staying, *plan.retired})),
            by_node=by_node,
            findings=(*diagnosis.findings, *refill.findings),
            lost_topics=refill.lost_topics,
            left_out=tuple(sorted(left_out)),
            skip_damaged=self._choices.cluster.skip_damaged,
        )
        admission = self._admit(opened, assessed.liveness, reports, stored)
        return Proposal(opened=opened, orders=orders, admission=admission, stored=stored)

    def _admit(
        self, opened: OpenedPlan, liveness: Liveness, reports: Collection[int], stored: Stored
    ) -> Admission:
        """Brokers that the plan cannot leave running are awaited from now on."""
        plan = opened.controllers.plan
        down = set(plan.must_be_down) <= {*reports, *self._choices.without}
        # Every old voter waits in its pre-start step, or was named as gone.
        stated = Statements(controllers_fenced=True, brokers_stopped=down or self._choices.brokers_stopped)
        attempt = Attempt(node_id=None, following=False, stated=stated, now=int(time.time() * 1000))
        admission = admit(plan, attempt, liveness, stored)
        for each in admission.refusals:
            if each.code == Refusal.BROKERS_RUNNING and isinstance(nodes := each.facts["brokers"], tuple):
                self._must_stop.update(map(int, nodes))
                if not plan.stops_all:  # their directories are to be adopted or renamed
                    self._must_report.update(map(int, nodes))
        return admission

    async def still_holds(self, proposal: Proposal, assessed: Assessment) -> bool:
        """After a question has stood. While the same voters wait, no leader can have been elected."""
        reports, liveness = await asyncio.gather(
            self.waiting.settled(assessed.reports), probe(self._access, give_up_after=None)
        )
        admission = self._admit(proposal.opened, liveness, reports, proposal.stored)
        same = all(node in reports and reports[node].id == each.id for node, each in assessed.reports.items())
        return same and not admission.refusals and not admission.questions

    async def publish(self, proposal: Proposal, seen: Listing) -> Orders | None:
        """None if someone else has published meanwhile."""
        name, opened = seen.next_name(), proposal.opened
        more = cluster_fields(opened.cluster) if opened.cluster else {}
        data = await asyncio.to_thread(encode_plan, opened.controllers, more)
        await self._backup.encryption.check_writable()
        if await list_orders(self._backup.store) != seen:
            return None
        # `restore kraft` on a host, and every later plan, must know of this one.
        last = max((each.number for each in proposal.stored.plans), default=0)
        if not await record_plan(self._backup.store, opened.controllers.plan, plan_key(name), after=last):
            return None
        await self._backup.store.put(plan_key(name), data)
        orders = replace(proposal.orders, plan=name)
        return orders if await propose(self._backup, seen, name, orders) else None

    async def _rebuild(self, assessed: Assessment, bar: ProgressBar) -> OpenedPlan:
        brokers = {n: assessed.reports[n] for n in assessed.diagnosis.lost_brokers}
        request = replace(
            self._choices.cluster,
            log_dirs={node: len(report.log_dirs) for node, report in brokers.items()},
            separate_metadata=tuple(
                node for node, report in sorted(brokers.items()) if report.separate_metadata
            ),
        )
        cluster = await plan_cluster(
            self._backup, assessed.request, request, self._bucket, bar, disks=assessed.disks
        )
        for node in (each for each in cluster.plan.nodes if each.id in brokers):
            if len(node.directories) != len(brokers[node.id].log_dirs) + brokers[node.id].separate_metadata:
                raise Refused(f"node {node.id} had a metadata.log.dir of its own; give it one again")
        return OpenedPlan(controllers=cluster.controllers, cluster=cluster)

    async def _with_timeline(self, request: Request) -> tuple[Request, list[Entry]]:
        """The one in use, or at `--at`, formatted quorums aside. Among several clusters none is guessed."""
        standing = await standing_timelines(self._backup)
        if request.timeline is not None or not standing.readable or standing.unreadable:
            return request, []
        accidents = {each.timeline: each for each in await formatted_timelines(self._backup)}
        own = [each for each in standing.readable if each.info.number not in accidents]
        if len({each.info.identity.cluster_id for each in own}) != 1:
            return request, []
        reason = "it is the one that was written last"
        if request.at is not None:
            own = [each for each in own if each.info.opened_at <= request.at] or own[:1]
            reason = "it was in use at that time"
        number = (await written_last(own)).info.number
        if accident := next((each for each in accidents.values() if each.before == number), None):
            reason = accident.problem
        chosen = [entry(Found.TIMELINE_CHOSEN, timeline=number, reason=reason)]
        return replace(request, timeline=number), chosen if len(standing.readable) > 1 else []

    async def _replay(
        self, request: Request, reports: Mapping[int, Report], bar: ProgressBar
    ) -> tuple[Recovered, tuple[Disk, ...]]:
        """Anew only when other disks are reported."""
        key = request, sorted(report.id for report in reports.values() if report.disks)
        if self._replayed is None or self._replayed[0] != key:
            timelines = (await self._backup.timelines(KRAFT_LOG)).readable
            named = (each for each in timelines if each.info.number == request.timeline)
            cluster_id = next((each.info.identity.cluster_id for each in named), "")
            disks = tuple(
                disk for each in reports.values() for disk in each.unpacked(self._scratch, cluster_id)
            )
            try:
                recovered = await recover(self._backup, request, bar, disks=disks)
            except UsageError:
                if not request.drop_offsets:
                    raise
                # The record may be only in a log that is still to be reported. If not, the draft says so.
                recovered = await recover(self._backup, replace(request, drop_offsets=()), bar, disks=disks)
            self._replayed = key, recovered, disks
        return self._replayed[1:]


def _known(recovered: Recovered, request: Request, reports: Mapping[int, Report]) -> Known:
    state, latest = recovered.state, recovered.latest or recovered.state
    voters = {each.voter_id for each in latest.voters.voters} if latest.voters else set(recovered.voter_ids)
    configured = {node for report in reports.values() for node in report.static_voters}
    logs = {log.disk.node.node_id: log for log in recovered.logs}
    foreign = {node for node, log in logs.items() if log.match is LogMatch.OTHER_HISTORY}
    whole = {node for node, log in logs.items() if node not in foreign and log.fault is None}
    return Known(
        voters=frozenset(voters),
        new_voters=frozenset({each.id for each in parse_voters(request.voters)} or voters or configured),
        brokers=frozenset(members_of(state, recovered.latest)),
        topic_ids={*state.topics, *latest.topics},
        with_log=frozenset(whole),
        reaching=frozenset(node for node in whole if logs[node].tip.offset >= recovered.source.backup_end),
        foreign=frozenset(foreign | {node for each in recovered.formatted for node in each.brokers}),
    )
