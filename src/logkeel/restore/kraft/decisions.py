"""From what was recovered, and the evidence, to the plan. No I/O.

Invariants:
- A broker may stay up only if all that it has applied is known, and the snapshot takes none of it away.
- Every epoch and producer id is above any that may have been issued.
- Whatever is undone, edited, guessed or at risk is an entry of the plan, and no entry holds a secret.
- What was recovered stays as it is: edits go to a copy of its state, which is returned with the plan.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from logkeel.base.listing import listed
from logkeel.errors import UsageError
from logkeel.formats.kafka.kraft_files import NodeIdentity
from logkeel.metadata.describe.diff import diff
from logkeel.metadata.state.cluster import ClusterState
from logkeel.metadata.state.snapshot import fold_snapshot
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft import edits, hold, strays
from logkeel.restore.kraft.codes import Edit, Restart, Seen, Stop, Warn
from logkeel.restore.kraft.evidence.catch_up import catch_up
from logkeel.restore.kraft.evidence.disks import Disk
from logkeel.restore.kraft.evidence.model import Evidence, PartitionId, Replica, replicas_of
from logkeel.restore.kraft.evidence.recovered_state import Recovered
from logkeel.restore.kraft.evidence.salvage import LogMatch
from logkeel.restore.kraft.far_position import far_position
from logkeel.restore.kraft.leaders import Brokers, Leaders, settle_leaders
from logkeel.restore.kraft.plan import Plan, Request
from logkeel.restore.kraft.plan_file import Restore
from logkeel.restore.kraft.voters import parse_voters, settle_voters

_MACHINERY = ("partition", "broker", "controller", "voter", "producer_ids", "quorum")
_RENAMES_STRAYS = 15
"""The first metadata.version of Kafka 3.7. Older brokers may delete a stray instead of renaming it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    """A plan whose state can still be edited. `finish` folds it."""

    plan: Plan
    state: ClusterState
    key: bytes = field(repr=False)
    backup_warnings: tuple[Entry, ...] = ()
    """Those of the plan's warnings that are about the backup itself, whatever the disaster."""

    def finish(self) -> Restore:
        plan = self.plan
        snapshot = fold_snapshot(self.state, epoch=plan.far.epoch, timestamp=plan.source.cut_timestamp)
        digest = hashlib.sha256(snapshot).hexdigest()
        plan = replace(plan, snapshot_sha256=digest, contents=plan.contents or _contents(self.state))
        return Restore(plan=plan, snapshot=snapshot, key=self.key)


def outline(
    recovered: Recovered, request: Request, *, key_id: str | None, now: int, here: NodeIdentity | None = None
) -> tuple[Plan, ClusterState]:
    """What every restore of controllers does, whatever is left of the brokers. A planner adds to both."""
    state = recovered.state.copy()
    old_voters = (recovered.latest or state).voters
    if recovered.latest:
        edits.keep_membership(state, recovered.latest)
    edits.raise_producer_ids(state, recovered.later)
    voters = settle_voters(state, recovered.voter_ids, parse_voters(request.voters), here)
    plan = Plan(
        made_at=now,
        request=request,
        source=recovered.source,
        far=far_position(recovered.seen, unreadable=recovered.unreadable_timelines),
        dynamic=state.voters is not None,
        voters=voters,
        old_voters=tuple(each.voter_id for each in old_voters.voters) if old_voters else recovered.voter_ids,
        key_id=key_id,
        brokers=tuple(sorted(state.brokers)),
        retired=tuple(sorted(state.brokers.keys() - members_of(state, recovered.latest))),
        edits=tuple(entry(Edit.DROPPED, record=text) for text in recovered.dropped),
        warnings=(*recovered.warnings, *([] if voters else [entry(Warn.VOTERS_UNKNOWN)])),
    )
    return plan, state


def changes_between(code: Edit, before: ClusterState, after: ClusterState | None) -> tuple[Entry, ...]:
    return tuple(
        entry(code, kind=change.kind, action=change.action, subject=change.subject, change=change.text)
        for change in (diff(before, after) if after else ())
        if change.kind not in _MACHINERY or (change.kind, change.action) == ("partition", "created")
    )


def _evidence_on_disks(recovered: Recovered, disks: Sequence[Disk]) -> list[Evidence]:
    logs = {(log.disk.node, log.disk.path): log for log in recovered.logs}
    return [
        Evidence(
            node=disk.node.node_id,
            running=False,
            # What an abandoned log holds past the cut was never committed, so never applied.
            applied=(log.tip.offset if log.usable else 0)
            if log and log.accounted_for and log.tip.offset
            else None,
            of_other_history=bool(log and log.match is LogMatch.OTHER_HISTORY),
            replicas=disk.replicas,
            lists_partitions=disk.is_log_directory or not log,
        )
        for disk in disks
        for log in [logs.get((disk.node, disk.path))]
    ]


def decide(
    recovered: Recovered,
    request: Request,
    asked: Sequence[Evidence],
    disks: Sequence[Disk],
    backed_up: Mapping[PartitionId, int],
    *,
    here: NodeIdentity | None,
    key_id: str | None,
    now: int,
) -> tuple[Plan, ClusterState]:
    """`asked` is what running brokers have told."""
    evidence, latest = [*asked, *_evidence_on_disks(recovered, disks)], recovered.latest
    replicas, to_stop_all = replicas_of(evidence), _reasons_to_stop_all(recovered, request)
    newest = None if to_stop_all else next((each for each in evidence if each.served), None)
    caught_up, learned, warnings = recovered, tuple[Entry, ...](), list[Entry]()
    if newest and newest.served:
        caught_up = replace(recovered, state=recovered.state.copy())
        warnings += catch_up(caught_up.state, newest.served)
        hold.release(caught_up.state)
        learned = changes_between(Edit.LEARNED, recovered.state, caught_up.state)
    known_through = max(recovered.source.cut, (newest and newest.applied) or 0)
    accounted = {each.node for each in evidence if each.applied is not None}

    plan, state = outline(caught_up, request, here=here, key_id=key_id, now=now)
    made: list[Entry] = []
    if moved := edits.keep_placement(state, recovered.later):
        made.append(entry(Edit.PLACEMENT_KEPT, count=moved))
    made += edits.keep_tiering(state, latest) if latest else []
    names = set(request.adopt) | (
        strays.stray_topics(state, latest, replicas) if request.adopt_all else set()
    )
    if not latest:
        names |= strays.newer_topics(state, replicas, {each.node for each in evidence} - accounted)
    made += strays.adopt(state, names, latest, replicas)
    # A topic that only directories still knew was not deleted after the cut.
    found_again = {("topic", "deleted", name) for name in names - recovered.state.topic_ids.keys()}
    undone = tuple(
        each
        for each in changes_between(Edit.UNDONE, state, latest)
        if (each.facts["kind"], each.facts["action"], each.facts["subject"]) not in found_again
    )
    warnings += _rewind_warnings(undone)

    found = strays.find_strays(state, latest, replicas)
    renames, in_place = strays.put_back(state, replicas)
    to_stop = {
        Stop.OTHER_HISTORY: {each.node for each in evidence if each.running and each.of_other_history},
        Stop.DIRECTORIES_ADOPTED: {each.broker for each in replicas if each.path and each.topic in names},
        Stop.DIRECTORIES_TO_RENAME: {each.broker for each in renames},
        Stop.WOULD_DELETE: {node for each in found for node in each.brokers},
    }
    if found and state.metadata_version < _RENAMES_STRAYS:
        warnings.append(entry(Warn.STRAYS_DELETED))

    members = members_of(state, latest)
    # A broker that has followed another history knows no more than its directories show.
    exhausted = {each.node for each in evidence if each.of_other_history and each.lists_partitions}
    if unseen := sorted(members - accounted - exhausted - set(request.empty_brokers)):
        warnings.append(entry(Warn.TAIL_UNSEEN, brokers=unseen))
    must_be_down = members if to_stop_all else members - accounted
    must_be_down = must_be_down | {node for nodes in to_stop.values() for node in nodes}
    running = sorted(each.node for each in evidence if each.running)
    up = [node for node in running if node not in must_be_down and not to_stop_all]
    restarts = _restarts(state, request, up)
    brokers = Brokers(
        running=running,
        staying=set(up) - {node for _, nodes in restarts for node in nodes},
        empty=request.empty_brokers,
        doubted=_doubted(recovered, evidence, members - set(request.empty_brokers)),
    )
    if brokers.doubted:
        warnings.append(entry(Warn.MAYBE_SET_ASIDE, brokers=brokers.doubted))

    contents = _contents(state)
    made += _reassign_directories(state, request, [voter.id for voter in plan.voters if voter.is_broker])
    edits.raise_epochs(state, recovered.later, _highest_epochs(replicas))
    # Brokers have erased the records of a topic that was deleted after the cut.
    backed_up = {key: end for key, end in backed_up.items() if not latest or key[0] in latest.topics}
    leaders = settle_leaders(state, in_place, backed_up, brokers)
    plan = replace(
        plan,
        contents=contents,
        known_through=known_through,
        staying=tuple(sorted(brokers.staying)),
        must_be_down=tuple(sorted(must_be_down)),
        stops_all=bool(to_stop_all),
        stop_reasons=(
            *to_stop_all,
            *(entry(code, brokers=sorted(nodes)) for code, nodes in to_stop.items() if nodes),
        ),
        restarts=tuple(entry(code, brokers=nodes) for code, nodes in restarts),
        evidence=tuple(_evidence_entries(recovered, evidence, disks)),
        learned=learned,
        undone=undone,
        edits=(
            *plan.edits,
            *made,
            *_leader_entries(leaders),
            entry(Edit.PRODUCER_IDS_RAISED, next=state.next_producer_id),
        ),
        warnings=(*plan.warnings, *warnings),
        held=leaders.held,
        strays=tuple(found),
        renames=tuple(renames),
        old_strays=_set_aside_before(disks),
        reached=dict(leaders.reached),
        with_records=tuple(sorted(leaders.with_records)),
    )
    return plan, state


def _reasons_to_stop_all(recovered: Recovered, request: Request) -> list[Entry]:
    """Why brokers may have applied something that the state must not, or cannot, be given."""
    rewound = recovered.latest is not None and recovered.latest != recovered.state
    # A broker may be ahead of a point that lies at the backup's very end.
    rewound |= request.point.at is not None or request.point.before_offset is not None
    reasons = {
        Stop.RECORD_DROPPED: bool(recovered.dropped),
        Stop.CHANGES_UNDONE: rewound and not recovered.dropped,
        Stop.SNAPSHOTS_PASSED_OVER: request.replay_from is not None,
        Stop.RECORDS_UNREADABLE: not recovered.complete,
        Stop.NEWER_TIMELINE: recovered.superseded,
    }
    return [entry(code) for code, applies in reasons.items() if applies]


def members_of(state: ClusterState, latest: ClusterState | None) -> set[int]:
    """A broker that is fenced and holds nothing was retired, or has nothing to lose."""
    states = [state, latest] if latest else [state]
    live = {node for each in states for node, broker in each.brokers.items() if not broker.fenced}
    return live.union(*(replicas for each in states for replicas in each.replica_lists()))


def _restarts(
    state: ClusterState, request: Request, running: Sequence[int]
) -> list[tuple[Restart, list[int]]]:
    if request.voters and running:
        return [(Restart.VOTERS_CHANGED, list(running))]
    unknown = [node for node in running if node not in state.brokers or state.brokers[node].fenced]
    return [(Restart.REGISTRATION_LOST, unknown)] if unknown else []


def _doubted(recovered: Recovered, evidence: Sequence[Evidence], members: Collection[int]) -> list[int]:
    """The brokers that a formatted quorum may have made set their partitions aside, unseen."""
    if not recovered.formatted and not any(each.of_other_history for each in evidence):
        return []
    seen = {each.node for each in evidence if each.applied is not None or each.lists_partitions}
    return sorted(set(members) - seen)


def _highest_epochs(replicas: Sequence[Replica]) -> dict[PartitionId, int]:
    ordered = sorted(replicas, key=lambda each: each.highest_epoch)
    return {(each.topic_id, each.partition): each.highest_epoch for each in ordered if each.topic_id}


def _rewind_warnings(undone: Sequence[Entry]) -> list[Entry]:
    deleted = (
        each.facts for each in undone if (each.facts["kind"], each.facts["action"]) == ("topic", "deleted")
    )
    revived = [str(facts["subject"]) for facts in deleted]
    warnings = [entry(Warn.DELETED_TOPICS_EMPTY, topics=revived)] if revived else []
    return [*warnings, entry(Warn.REVOCATIONS_UNDONE)] if undone else []


def _evidence_entries(
    recovered: Recovered, evidence: Sequence[Evidence], disks: Sequence[Disk]
) -> list[Entry]:
    entries = []
    for each in (each for each in evidence if each.running):
        ahead = max((each.applied or 0) - recovered.source.cut, 0)
        code = Seen.BROKER_AHEAD if ahead else Seen.BROKER_ASKED
        code = Seen.BROKER_OF_OTHER_HISTORY if each.of_other_history else code
        entries.append(entry(code, broker=each.node, replicas=len(each.replicas), ahead=ahead))
    entries += (found for log in recovered.logs for found in log.entries(recovered.source.backup_end))
    return entries + [
        entry(Seen.NO_LOG, node=disk.node.node_id, path=str(disk.path), replicas=len(disk.replicas))
        for disk in disks
        if not disk.has_metadata_log
    ]


def _set_aside_before(disks: Sequence[Disk]) -> tuple[str, ...]:
    return (
        *(each.path.name for disk in disks for each in disk.replicas if each.set_aside and each.path),
        *(name for disk in disks for name in disk.discarded),
    )


def _leader_entries(leaders: Leaders) -> list[Entry]:
    entries = [entry(Edit.EPOCHS_RAISED, by=edits.LEADER_EPOCH_MARGIN)]
    if leaders.kept:
        entries.append(entry(Edit.LEADERS_KEPT, count=leaders.kept))
    if leaders.held:
        entries.append(entry(Edit.HELD, count=leaders.held, first=map(str, leaders.first_held)))
    if leaders.ended_reassignments:
        entries.append(entry(Edit.REASSIGNMENTS_ENDED, partitions=map(str, leaders.ended_reassignments)))
    return entries


def _reassign_directories(state: ClusterState, request: Request, combined: Sequence[int]) -> list[Entry]:
    """A combined node has a new directory if the restore replaces its own."""
    lists = state.replica_lists()
    holders = set(state.brokers).union(*lists)
    empty = set(request.empty_brokers)
    if unknown := sorted(empty - holders):
        raise UsageError(f"--empty-broker {listed(unknown)}: the brokers are {listed(sorted(holders))}")
    unassigned = sorted({*empty, *combined})
    edits.unassign_directories(state, unassigned)
    entries = [entry(Edit.DIRECTORIES_UNASSIGNED, brokers=unassigned)] if unassigned else []
    lost = set(filter(empty.issuperset, lists))
    gone = {topic.name for topic, each in state.partitions() if each.replicas in lost} if lost else set()
    return [*entries, entry(Edit.START_EMPTY, topics=sorted(gone))] if gone else entries


def _contents(state: ClusterState) -> dict[str, int]:
    return {
        "brokers": len(state.brokers),
        "topics": len(state.topics),
        "partitions": sum(len(topic.partitions) for topic in state.topics.values()),
        "configs": sum(map(len, state.configs.values())),
        "acls": len(state.acls),
        "scram_credentials": len(state.scram_credentials),
        "quotas": sum(map(len, state.quotas.values())),
        "delegation_tokens": len(state.tokens),
    }
