"""`prestart --auto`: one of the waiting voters does what `recover` would, if the plan needs no choice.

A pre-start step ends before its Kafka starts, and held partitions are elected only after that. So where any
are held, or a broker is silent, one dedicated controller stays behind while the others form the quorum.
"""

import asyncio
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import structlog

from logkeel.archive.backup import Backup
from logkeel.base.progress_bar import NoProgressBar
from logkeel.base.tasks import monotonic
from logkeel.errors import LogkeelError
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.recovery.codes import WORDING, Found, NodeState
from logkeel.recovery.diagnosis import Course
from logkeel.recovery.follower import ROUND_SECONDS, Follower
from logkeel.recovery.planner import Assessment, Choices, Planner, Proposal
from logkeel.recovery.publication import OpenedPlan, Orders, list_orders, read_orders, read_receipts
from logkeel.recovery.reports import HEARTBEAT_SECONDS, Report, WaitingNodes
from logkeel.restore.cluster.plan import Returns
from logkeel.restore.entries import sentence, sentences
from logkeel.restore.kraft.finish.elections import Waivers

_SILENT_BROKER_SECONDS = 20.0
"""Brokers that have lost their disks too may only be slower to start."""
_AGAIN_SECONDS = 30.0
_PLAIN = {
    Found.MAJORITY_LOST,
    Found.EVERY_DISK_LOST,
    Found.BROKERS_LOST,
    Found.BROKERS_SILENT,
    Found.REFILLED,
}

log = structlog.get_logger()


async def recover_unattended(backup: Backup, access: KafkaAccess, node: int) -> NoReturn:
    """The node takes the plan as any other does."""
    said, tried, again_at, changed_at = "", None, 0.0, monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        planner = Planner(backup, access, Choices(without_reports=True), Path(scratch))
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS / 2)
            try:
                reports = await planner.waiting.poll()
                if (ids := {each.id for each in reports.values()}) != tried:
                    tried, again_at, changed_at = ids, 0.0, monotonic()
                if _planning_voter(reports) != node or monotonic() < again_at:
                    continue
                settled_at = changed_at + _SILENT_BROKER_SECONDS
                again_at = settled_at if monotonic() < settled_at else monotonic() + _AGAIN_SECONDS
                obstacle = await _attempt(backup, access, planner, node, settled=monotonic() >= settled_at)
            except LogkeelError as error:
                obstacle = str(error)
            if obstacle and obstacle != said:
                log.warning("not recovering unattended", reason=(said := obstacle))


def _planning_voter(reports: Mapping[int, Report]) -> int | None:
    """A dedicated controller if there is one, since only that can stay behind."""
    controllers = [each for each in reports.values() if each.is_controller]
    if not controllers or not all(set(each.static_voters) <= reports.keys() for each in controllers):
        return None
    return min(controllers, key=lambda each: (each.is_broker, each.node)).node


async def _attempt(backup: Backup, access: KafkaAccess, planner: Planner, node: int, *, settled: bool) -> str:
    """Returns what stands in the way, if anything."""
    seen = await list_orders(backup.store)
    liveness, reports = await planner.look()
    if liveness.quorum:
        return ""
    if seen.open:
        orders = await read_orders(backup, seen.open)
        if not orders.is_overtaken(reports, await read_receipts(backup.store, orders)):
            return ""
    assessed = await planner.assess(liveness, reports, NoProgressBar())
    if assessed.diagnosis.course not in (Course.RESTORE, Course.REBUILD):
        return " ".join(sentences(assessed.diagnosis.findings, WORDING))
    if NodeState.SILENT in assessed.diagnosis.nodes.values() and not settled:
        return ""
    proposal = await planner.draft(assessed, NoProgressBar())
    if choice := needed_choice(assessed, proposal, node, knows_brokers=access.brokers is not None):
        return choice
    elector = node if _needs_elector(assessed, proposal) else None
    if await planner.publish(replace(proposal, orders=replace(proposal.orders, elector=elector)), seen):
        log.warning("recovering unattended", findings=sentences(proposal.orders.findings, WORDING))
    return ""


def needed_choice(assessed: Assessment, proposal: Proposal, node: int, *, knows_brokers: bool) -> str:
    """Why a person must decide, or nothing. No I/O."""
    plan, admission, cluster = proposal.admission.plan, proposal.admission, proposal.opened.cluster
    voters = [assessed.reports[voter.id] for voter in plan.voters]
    if not all(each.auto and not each.disks for each in voters):
        return "not every voter has an empty disk and --auto"
    if plan.brokers and not (cluster or knows_brokers):
        return "the brokers cannot be asked without --bootstrap-servers"
    findings = (each for each in proposal.orders.findings if isinstance(each.code, Found))
    unusual = [each for each in findings if each.code not in {*_PLAIN, Found.TIMELINE_CHOSEN}]
    unusual += (
        *admission.refusals,
        *admission.questions,
        *plan.restarts,
        *(() if cluster else plan.stop_reasons),
    )
    if unusual:
        return sentence(unusual[0], WORDING)
    if NodeState.SILENT in assessed.diagnosis.nodes.values() and not assessed.liveness.running_brokers:
        return "no broker runs that could tell what has changed since the backup's end"
    if plan.strays:
        return "brokers would set partitions aside"
    if cluster and any(topic.returns is Returns.REBUILT for topic in cluster.plan.topics):
        return "tiered topics need a person to guard their bucket"
    if _needs_elector(assessed, proposal) and (len(voters) < 3 or assessed.reports[node].is_broker):
        return "partitions must be elected, and no controller can be spared for that"
    return ""


def _needs_elector(assessed: Assessment, proposal: Proposal) -> bool:
    return bool(proposal.admission.plan.held) or NodeState.SILENT in assessed.diagnosis.nodes.values()


async def elect(
    backup: Backup, access: KafkaAccess, opened: OpenedPlan, name: str, orders: Orders
) -> str | None:
    """Until all other nodes serve. Returns the name of the last orders, or None if the plan is overtaken."""
    waiting = WaitingNodes(backup)
    await waiting.settled()
    async with Cluster(access) as cluster, QuorumClient(access) as quorum:
        follower = Follower(backup, cluster, quorum, waiting, opened, name, orders, Waivers())
        while progress := await follower.round():
            if progress.settled and progress.all_up:
                return follower.name
            await asyncio.sleep(ROUND_SECONDS)
    return None
