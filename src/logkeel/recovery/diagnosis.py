"""From what the cluster and its nodes say, to what has happened and what is to be done. No I/O.

Invariants:
- No plan is made until every voter waits in its pre-start step, or the operator has named it as gone. So no
  old quorum can be alive, and no longer log is overlooked.
- Nor while a broker is silent, unless the operator says so: its disk may know what the backup lacks.
- Silence proves no loss. A broker is lost only by its own report, and every disk only by all brokers'.
- A backup is not used while a majority of the voters has its log, unless the operator asks for another state.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from logkeel.base.listing import listed
from logkeel.errors import UsageError
from logkeel.recovery.codes import Found, NodeState
from logkeel.recovery.reports import Report
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft.evidence.liveness import Liveness


class Course(Enum):
    NOTHING = auto()
    """The quorum lives, and needs no backup."""
    START_AS_IS = auto()
    WAIT = auto()
    RESTORE = auto()
    """The controllers."""
    REBUILD = auto()
    """Every node."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Known:
    """What the backup says of the cluster, and of the logs that nodes have reported."""

    voters: frozenset[int]
    new_voters: frozenset[int]
    brokers: frozenset[int]
    topic_ids: Collection[str] = ()
    with_log: frozenset[int] = frozenset()
    """Their metadata log is of the backup's history."""
    reaching: frozenset[int] = frozenset()
    """Those of them whose log has all that the backup has."""
    foreign: frozenset[int] = frozenset()
    """They have followed a formatted quorum."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    liveness: Liveness
    reports: Mapping[int, Report]
    known: Known
    rewinds: bool = False
    adopts: bool = False
    without_reports: bool = False
    was_formatted: bool = False
    """A formatted quorum has run, so nobody must be told to start the controllers as they are."""
    without: Collection[int] = ()
    must_stop: Collection[int] = ()
    """Brokers that an earlier draft of the plan could not leave running."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Diagnosis:
    course: Course
    findings: tuple[Entry, ...]
    nodes: Mapping[int, NodeState] = field(default_factory=dict)
    lost_brokers: frozenset[int] = frozenset()


def diagnose(situation: Situation) -> Diagnosis:
    known, reports, quorum = situation.known, situation.reports, situation.liveness.quorum
    left_out = set(situation.without) - reports.keys()
    if unknown := sorted(left_out - {*known.voters, *known.new_voters, *known.brokers}):
        raise UsageError(f"--without-node {listed(unknown)}: the cluster has no such node")
    if left_out and 2 * len(known.new_voters - left_out) <= len(known.new_voters):
        raise UsageError(
            f"without node {listed(sorted(left_out))} the voters have no majority. Start an empty node with "
            "its id, or name the voters that remain with --voter"
        )
    for node, report in reports.items():
        if (node in known.brokers and not report.is_broker) or (
            node in known.new_voters and not report.is_controller
        ):
            role = "broker" if node in known.brokers and not report.is_broker else "controller"
            raise UsageError(
                f"node {node} is a {role} of this cluster, and its process.roles lacks that role"
            )
    lost = frozenset(node for node in known.brokers & reports.keys() if _is_lost(reports[node], known))
    every_disk = bool(lost) and known.brokers <= lost | left_out
    formatted = situation.liveness.formatted_since is not None or (
        not quorum and bool(known.foreign & known.voters)
    )
    if quorum and not (formatted or situation.rewinds or situation.adopts or every_disk):
        if known.voters != known.new_voters:
            raise UsageError(
                "the quorum lives, so --voter has no use: change its voters with Kafka's own tools"
            )
        healthy = entry(Found.QUORUM_HEALTHY, leader=quorum.leader_id, epoch=quorum.leader_epoch)
        return Diagnosis(course=Course.NOTHING, findings=(healthy,))

    running = {each.id for each in situation.liveness.running_brokers}
    nodes = {
        node: _waiting(reports[node])
        if node in reports
        else NodeState.LEFT_OUT
        if node in left_out
        else NodeState.RUNNING
        if node in running
        else NodeState.SILENT
        for node in sorted({*known.voters, *known.new_voters, *known.brokers, *reports})
    }
    silent = {node for node in known.brokers if nodes[node] is NodeState.SILENT}
    needed = {*known.voters, *known.new_voters, *known.foreign, *(running & set(situation.must_stop))}
    joined = {each.id for each in (*quorum.voters, *quorum.observers)} if quorum else set()
    needed = ((needed | joined) & nodes.keys()) - reports.keys() - left_out
    cause = _cause(situation, left_out, formatted=formatted, complete=not needed & known.voters)
    unseen = set() if situation.without_reports or cause.code == Found.NO_LEADER else silent - needed
    needed |= unseen
    nodes |= {n: NodeState.MUST_STOP if n in running | joined else NodeState.MUST_REPORT for n in needed}
    if cause.code == Found.MAJORITY_INTACT and not every_disk:
        return Diagnosis(course=Course.START_AS_IS, findings=(cause,))
    findings = [] if every_disk and cause.code in (Found.MAJORITY_INTACT, Found.NO_LEADER) else [cause]
    if every_disk:
        findings.append(entry(Found.EVERY_DISK_LOST))
    elif lost:
        findings.append(entry(Found.BROKERS_LOST, brokers=sorted(lost)))
    if unseen:
        findings.append(entry(Found.BROKERS_UNSEEN, brokers=sorted(unseen)))
    elif not needed and silent:
        findings.append(entry(Found.BROKERS_SILENT, brokers=sorted(silent)))
    if left_out:
        findings.append(entry(Found.PASSED_OVER, nodes=sorted(left_out)))
    course = Course.WAIT if needed else Course.REBUILD if every_disk else Course.RESTORE
    return Diagnosis(course=course, findings=tuple(findings), nodes=nodes, lost_brokers=lost)


def _cause(situation: Situation, left_out: Collection[int], *, formatted: bool, complete: bool) -> Entry:
    known = situation.known
    if formatted:
        return entry(Found.FORMATTED)
    if situation.rewinds or (situation.adopts and situation.liveness.quorum):
        return entry(Found.REWIND)
    voters, intact = sorted(known.voters), sorted(known.voters & known.with_log)
    empty = sorted((known.voters & {*situation.reports, *left_out}) - known.with_log)
    if 2 * (len(voters) - len(empty)) <= len(voters):
        return entry(Found.MAJORITY_LOST, empty=empty, voters=voters)
    if 2 * len(intact) > len(voters) and known.voters & known.reaching:
        as_it_is = known.voters == known.new_voters and not situation.adopts
        return entry(Found.MAJORITY_INTACT, intact=intact) if as_it_is else entry(Found.REWIND)
    if situation.was_formatted:
        return entry(Found.FORMATTED)
    return entry(Found.LOGS_BEHIND_BACKUP, voters=intact) if complete else entry(Found.NO_LEADER)


def _waiting(report: Report) -> NodeState:
    return NodeState.WAITING_WITH_DATA if report.disks else NodeState.WAITING_EMPTY


def _is_lost(report: Report, known: Known) -> bool:
    """What a broker was given under a formatted quorum is nothing of this cluster's."""
    held = report.with_records
    if report.node in known.foreign:
        return not any(each.set_aside or each.topic_id in known.topic_ids for each in held)
    return not held and (report.node not in known.with_log or report.separate_metadata)
