"""From what was recovered to the plan. No I/O.

Invariants:
- Brokers may stay up only if the metadata log of every one of them was read to its end, and the snapshot
  takes away nothing that any of them holds.
- Where records may be lost or are undone, the lost-tail edits are made.
- Whatever is undone, edited, guessed or at risk is a sentence in the plan, and no sentence holds a secret.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from logkeel.errors import UsageError
from logkeel.formats.kraft_files import NodeIdentity
from logkeel.inspection.listing import listed
from logkeel.metadata.changes import quoted
from logkeel.metadata.diff import diff
from logkeel.metadata.snapshot import fold_snapshot
from logkeel.metadata.state import ClusterState
from logkeel.restore.kraft import absences, edits
from logkeel.restore.kraft.disks import Disk
from logkeel.restore.kraft.leap import leap
from logkeel.restore.kraft.plan import Plan, Request
from logkeel.restore.kraft.plan_file import Restore
from logkeel.restore.kraft.recovery import Recovered
from logkeel.restore.kraft.strays import adopt, find_renames, find_strays
from logkeel.restore.kraft.voters import parse_voters, settle_voters

_NOT_REWOUND = ("partition", "broker", "controller", "voter", "producer_ids", "quorum")
_RENAMES_STRAYS = 15
"""The first metadata.version of Kafka 3.7. Older brokers may delete a stray instead of renaming it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    """A plan whose state can still be edited. `finish` folds it."""

    plan: Plan
    state: ClusterState
    key: bytes = field(repr=False)
    backup_warnings: tuple[str, ...] = ()
    """Those of the plan's warnings that are about the backup itself, whatever the disaster."""

    def finish(self) -> Restore:
        plan = self.plan
        snapshot = fold_snapshot(self.state, epoch=plan.far.epoch, timestamp=plan.source.cut_timestamp)
        digest = hashlib.sha256(snapshot).hexdigest()
        plan = replace(plan, snapshot_sha256=digest, contents=_contents(self.state))
        return Restore(plan=plan, snapshot=snapshot, key=self.key)


def reasons_for_edits(recovered: Recovered, request: Request, disks: Sequence[Disk]) -> list[str]:
    """Why brokers may hold something that the state does not. Empty if they cannot."""
    reasons = []
    if unchecked := _unchecked_brokers(recovered):
        reasons.append(
            f"The metadata log of broker {listed(unchecked)} was not checked. A running broker that knows a "
            "topic which the backup lacks deletes its data. "
            "--salvage with each broker's directory checks them."
        )
    if recovered.dropped:
        reasons.append("A record is dropped, and brokers have met it.")
    elif recovered.latest and recovered.latest != recovered.state:
        reasons.append("Changes that brokers have applied are undone.")
    if request.replay_from is not None:
        reasons.append("Newer snapshots are passed over, and brokers may have loaded one that differs.")
    if not recovered.complete:
        reasons.append("Some records could not be read, and brokers may have applied them.")
    if recovered.superseded:
        reasons.append("This cluster id has a newer timeline, which brokers may have followed.")
    if request.adopt or request.adopt_all:
        reasons.append("Directories are adopted, which a broker looks at only when it starts.")
    elif find_strays(recovered.state, None, (replica for disk in disks for replica in disk.replicas)):
        reasons.append("Brokers hold partitions that the restored metadata does not give them.")
    if request.empty_brokers or absences.find_absences(recovered, disks):
        reasons.append("A broker has lost its partitions, so leaders are elected anew.")
    return reasons


def decide(
    recovered: Recovered,
    request: Request,
    disks: Sequence[Disk],
    ends: edits.ReplicaEnds,
    *,
    reasons: Sequence[str],
    here: NodeIdentity | None,
    now: int,
) -> Draft:
    """Edits `recovered.state` in place. `reasons` are those of `reasons_for_edits`."""
    state, latest, later = recovered.state, recovered.latest, recovered.later
    replicas = [replica for disk in disks for replica in disk.replicas]
    isr_known = recovered.complete and not recovered.superseded and not _unchecked_brokers(recovered)
    made, warnings = [f"Dropped: {text}." for text in recovered.dropped], list(recovered.warnings)

    if latest:
        edits.keep_membership(state, latest)
    if reasons and (moved := edits.keep_placement(state, later)):
        made.append(f"{moved} partition(s) were reassigned after the cut, and stay where their data now is.")
    if reasons and latest:
        made += edits.keep_tiering(state, latest)
    names = set(request.adopt)
    if request.adopt_all:
        names |= {stray.topic for stray in find_strays(state, latest, replicas)}
    made += adopt(state, names, latest, replicas)
    absent = absences.find_absences(recovered, disks, empty=request.empty_brokers, adopted=names)
    absences.require_stand_ins(absent)
    if absent:
        warnings.append(
            f"The {absences.describe(absent)}, so another will lead. If they are on a disk that was not "
            "given, add it with --salvage: it may be the fullest."
        )
    undone = [change for change in diff(state, latest) if change.kind not in _NOT_REWOUND] if latest else []
    if revived := [each.subject for each in undone if (each.kind, each.action) == ("topic", "deleted")]:
        warnings.append(
            f"The records of a deleted topic do not return. Brokers have erased them, so "
            f"{listed([quoted(name) for name in revived])} will exist again, empty."
        )
    if undone:
        warnings.append(
            "Rewinding also revives credentials and ACLs that were revoked, and older retention limits."
        )

    if reasons:
        guarded = edits.guard_lost_tail(
            state,
            later,
            ends,
            isr_known=isr_known and not names,
            empty_brokers=request.empty_brokers,
            absent={each.key: each.brokers for each in absent},
        )
        made += _guard_sentences(guarded)
        warnings += _risks(guarded, lost=bool(_unchecked_brokers(recovered)))
    edits.raise_producer_ids(state, later)
    made.append(f"Producer ids go on from {state.next_producer_id}.")

    stop_reasons, named = list(reasons), parse_voters(request.voters)
    voters = settle_voters(state, recovered.voter_ids, named, here)
    if named and state.brokers:
        stop_reasons.append(
            "The voters are named anew, and brokers read their addresses only when they start."
        )
    if not voters:
        warnings.append("The backup does not name the voters: restore each one in controller.quorum.voters.")
    combined = [voter.id for voter in voters if voter.is_broker]
    made += _reassign_directories(state, request, [*combined, *absences.brokers_of(absent)])
    if len(state.brokers) > 1 and (
        unseen := sorted(set(combined) - {r.broker for r in replicas} - set(request.empty_brokers))
    ):
        warnings.append(
            f"Node {listed(unseen)} is a broker too, and its partitions were not seen. If they are lost, "
            "pass --empty-broker for it: an empty replica that is elected makes the others erase their "
            "records."
        )

    strays = find_strays(state, latest, replicas)
    if strays and state.metadata_version < _RENAMES_STRAYS:
        warnings.append(
            "Brokers older than Kafka 3.7 DELETE stray directories. Adopt them, or move them away."
        )
    salvaged = [log.describe(recovered.source.backup_end) for log in recovered.logs]
    salvaged += (
        f"node {disk.node.node_id}, {disk.path}: {len(disk.replicas)} partition directories, no metadata log"
        for disk in disks
        if not disk.has_metadata_log
    )
    plan = Plan(
        made_at=now,
        request=request,
        source=recovered.source,
        far=leap(recovered.seen, unreadable=recovered.unreadable_timelines),
        dynamic=state.voters is not None,
        voters=voters,
        brokers=tuple(sorted(state.brokers)),
        contents=_contents(state),
        stop_reasons=tuple(stop_reasons),
        salvaged=tuple(salvaged),
        undone=tuple(change.text for change in undone),
        edits=tuple(made),
        warnings=tuple(warnings),
        strays=tuple(strays),
        renames=tuple(find_renames(state, replicas)),
        old_strays=(
            *(replica.path.name for replica in replicas if replica.set_aside),
            *(name for disk in disks for name in disk.discarded),
        ),
        snapshot_sha256="",
    )
    return Draft(plan=plan, state=state, key=recovered.key, backup_warnings=recovered.warnings)


def _unchecked_brokers(recovered: Recovered) -> list[int]:
    """Fenced ones count: a broker that cannot reach the controllers is fenced, and still running."""
    brokers = {*recovered.state.brokers, *(recovered.latest.brokers if recovered.latest else ())}
    return sorted(brokers - {log.disk.node.node_id for log in recovered.logs if log.accounted_for})


def _guard_sentences(guarded: edits.Guarded) -> list[str]:
    sentences = [
        f"Leader and partition epochs rise by {edits.LEADER_EPOCH_MARGIN}. Brokers start fenced, and leaders "
        "are elected as they return."
    ]
    if guarded.chosen_from_disks:
        sentences.append(
            f"{guarded.chosen_from_disks} partition(s) will be led by the replica with the fullest disk."
        )
    return sentences


def _risks(guarded: edits.Guarded, *, lost: bool) -> list[str]:
    risks = []
    if lost:
        risks.append(
            "At risk: any change after the backup's end. A topic made since then is unknown, and brokers set "
            "its directories aside; configs, ACLs and users are as they were at the cut."
        )
    if guarded.unproven:
        risks.append(
            f"At risk: acknowledged records of {len(guarded.unproven)} partition(s) "
            f"({listed(guarded.unproven, 5)}). If an ISR shrank after the backup's end, "
            "a lagging replica may be elected, and the others then drop what it lacks. --salvage with every "
            "broker's log directories prevents that. For a broker that has lost its partitions, pass "
            "--empty-broker."
        )
    return risks


def _reassign_directories(state: ClusterState, request: Request, renewed: Sequence[int]) -> list[str]:
    """`renewed` may have a new directory, as a combined node has if the restore replaces its own."""
    holders = {*state.brokers, *(node for _, partition in state.partitions() for node in partition.replicas)}
    if unknown := sorted(set(request.empty_brokers) - holders):
        raise UsageError(f"--empty-broker {listed(unknown)}: the brokers are {listed(sorted(holders))}")
    unassigned = sorted({*request.empty_brokers, *renewed})
    edits.unassign_directories(state, unassigned)
    sentences = []
    if unassigned:
        sentences.append(f"Broker {listed(unassigned)} will report anew which directory holds each replica.")
    if request.empty_brokers:
        empty = set(request.empty_brokers)
        gone = sorted(
            {topic.name for topic, partition in state.partitions() if set(partition.replicas) <= empty}
        )
        sentences.append(f"Broker {listed(request.empty_brokers)} leads nothing that another broker holds.")
        if gone:
            sentences.append(f"Partitions with no other replica start empty, in topic {listed(gone)}.")
        if tiered := [name for name in gone if state.is_tiered(name)]:
            sentences.append(
                f"AN EMPTY LEADER DELETES THE TIERED DATA of topic {listed(tiered)}. "
                "`logkeel restore cluster` prepares such partitions."
            )
    return sentences


def _contents(state: ClusterState) -> str:
    counts = {
        "broker": len(state.brokers),
        "topic": len(state.topics),
        "partition": sum(len(topic.partitions) for topic in state.topics.values()),
        "config": sum(map(len, state.configs.values())),
        "ACL": len(state.acls),
        "SCRAM credential": len(state.scram_credentials),
        "quota": sum(map(len, state.quotas.values())),
        "delegation token": len(state.tokens),
    }
    return ", ".join(f"{number} {noun}{'' if number == 1 else 's'}" for noun, number in counts.items())
