"""Whether a plan may be written here and now: one rule for every restore of controllers. `admit` does no I/O.

Invariants. Nothing is written:
- beside a living quorum, but for a node that this plan's own quorum has never heard from, within a day;
- unless no majority of the controllers can be up, or brokers reach no leader, or the operator says so;
- while a broker runs, or may run, that the snapshot could make delete a partition;
- from a plan that another has overtaken or replaced, or from a second plan for one disaster.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from logkeel.archive.backup import Backup
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.kafka.controllers.quorum import QuorumState
from logkeel.replay.points import end_of
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft.codes import Refusal, Stop, Warn
from logkeel.restore.kraft.evidence.liveness import Liveness
from logkeel.restore.kraft.far_position import EPOCH_MARGIN, continues_from, tip_of
from logkeel.restore.kraft.plan import Plan, Position
from logkeel.restore.kraft.plan_records import PlanRecord, read_plan_records

LATE_NODE_MS = 24 * 3600 * 1000
"""A plan whose quorum has run for longer than this is from an earlier disaster."""
_OUTLIVED_MS = 3600 * 1000
"""If the old quorum still ran this long after a plan was made, that plan was a rehearsal."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Statements:
    """What only the operator can know. `--yes` is none of them."""

    controllers_fenced: bool = False
    brokers_stopped: bool = False
    new_plan: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredTimeline:
    number: int
    cluster_id: str
    tip: Position
    end: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Stored:
    timelines: Sequence[StoredTimeline] = ()
    plans: Sequence[PlanRecord] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    node_id: int | None
    """None if every node is written."""
    following: bool
    """The plan comes from a file."""
    stated: Statements
    now: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Admission:
    plan: Plan
    """With today's verdict and warnings."""
    refusals: tuple[Entry, ...]
    questions: tuple[Entry, ...]
    """Refusals too, unless the operator answers them."""


async def read_stored(backup: Backup) -> Stored:
    timelines = []
    for timeline in (await backup.timelines(KRAFT_LOG)).readable:
        catalog = await timeline.scan()
        timelines.append(
            StoredTimeline(
                number=timeline.info.number,
                cluster_id=timeline.info.identity.cluster_id,
                tip=await tip_of(timeline, catalog),
                end=end_of(catalog)[0],
            )
        )
    return Stored(timelines=timelines, plans=await read_plan_records(backup.store))


def refuse_quorum(liveness: Liveness) -> Entry | None:
    """All that can be said before there is a plan."""
    if not (quorum := liveness.quorum):
        return None
    if liveness.formatted_since is not None:
        return entry(Refusal.QUORUM_FORMATTED, leader=quorum.leader_id, timeline=liveness.formatted_since)
    return entry(Refusal.QUORUM_ALIVE, leader=quorum.leader_id, epoch=quorum.leader_epoch)


def admit(plan: Plan, attempt: Attempt, liveness: Liveness, stored: Stored) -> Admission:
    own = [each for each in stored.timelines if each.cluster_id == plan.source.cluster_id]
    found = [*_judge_age(plan, attempt, liveness, own), *_judge_rivals(plan, attempt, own, stored.plans)]
    late = bool(liveness.quorum and _awaits(liveness.quorum, plan, attempt))
    started = late or any(each.code == Warn.ALREADY_RAN for each in found)
    source = next((each for each in own if each.number == plan.source.timeline), None)
    if attempt.following and source and source.end > plan.source.backup_end:
        found.append(entry(Warn.BACKUP_GREW, end=source.end))
        if source.end > plan.known_through and plan.brokers and not (started or plan.stops_all):
            brokers = tuple(node for node in plan.brokers if node not in plan.retired)
            plan = replace(
                plan,
                stops_all=True,
                stop_reasons=(*plan.stop_reasons, entry(Stop.LOG_WENT_ON)),
                staying=(),
                must_be_down=brokers,
            )
    questions = []
    if late:
        found.append(entry(Warn.LATE_NODE))
    elif alive := refuse_quorum(liveness):
        found.insert(0, alive)
    else:
        found += _judge_running(plan, attempt, liveness)
        questions = list(_unknowns(plan, attempt.stated, liveness))
    warnings = tuple(each for each in found if isinstance(each.code, Warn))
    return Admission(
        plan=replace(plan, warnings=plan.warnings + warnings),
        refusals=tuple(each for each in found if isinstance(each.code, Refusal)),
        questions=tuple(questions),
    )


def has_several_nodes(plan: Plan) -> bool:
    rebuilds = any(each.code == Stop.DISKS_REPLACED for each in plan.stop_reasons)
    return (
        len({*(voter.id for voter in plan.voters), *(plan.brokers if rebuilds else ())}) != 1
        or not plan.voters
    )


def _awaits(quorum: QuorumState, plan: Plan, attempt: Attempt) -> bool:
    if not attempt.following or attempt.node_id is None or attempt.now - plan.made_at > LATE_NODE_MS:
        return False
    heard = {each.id for each in (*quorum.voters, *quorum.observers) if each.log_end_offset >= 0}
    return attempt.node_id not in heard and continues_from(quorum, plan.far)


def _judge_age(
    plan: Plan, attempt: Attempt, liveness: Liveness, own: Sequence[StoredTimeline]
) -> Iterator[Entry]:
    far, ran = plan.far, None
    for each in own if attempt.following else ():
        if each.tip.epoch >= far.epoch + EPOCH_MARGIN or (each.tip.epoch >= far.epoch) != (
            each.tip.offset >= far.offset
        ):
            yield entry(Refusal.PLAN_OVERTAKEN, timeline=each.number)
            return
        ran = each.number if each.tip.epoch >= far.epoch else ran
    if ran is not None and not liveness.quorum:
        spent = liveness.asked or attempt.node_id is None or attempt.now - plan.made_at > LATE_NODE_MS
        yield entry(Refusal.PLAN_SPENT if spent else Warn.ALREADY_RAN, timeline=ran)


def _judge_rivals(
    plan: Plan, attempt: Attempt, own: Sequence[StoredTimeline], records: Sequence[PlanRecord]
) -> Iterator[Entry]:
    plans = (each for each in reversed(records) if each.gives_up is None)
    last = next((each for each in plans if each.cluster_id in (None, plan.source.cluster_id)), None)
    if last is None:
        return
    facts: dict[str, int | str] = {"made": last.made_at, "host": last.host, "path": last.path}
    if attempt.following:
        # Every plan leaps past those on record.
        if last.far and last.far.epoch > plan.far.epoch:
            yield entry(Refusal.PLAN_SUPERSEDED, **facts)
        return
    booted = last.far and any(each.tip.epoch >= last.far.epoch for each in own)
    outlived = last.far and plan.source.backup_written_at > last.made_at + _OUTLIVED_MS
    if not (booted or outlived):
        alone = attempt.node_id is None or not has_several_nodes(plan)
        yield entry(Warn.PLAN_REPLACED if alone or attempt.stated.new_plan else Refusal.PLAN_EXISTS, **facts)


def _judge_running(plan: Plan, attempt: Attempt, liveness: Liveness) -> Iterator[Entry]:
    for each in liveness.running_brokers:
        if each.cluster_id != plan.source.cluster_id:
            found, expected = str(each.cluster_id), plan.source.cluster_id
            yield entry(Refusal.OTHER_CLUSTER, address=str(each.address), found=found, expected=expected)
            return
    old = [each for each in liveness.running_brokers if each.applied < plan.far.offset]
    # On a later host, those that run may be the ones that this plan has restored.
    controllers = [] if attempt.following else list(liveness.running_controllers)
    if controllers := controllers or [each.address for each in old if each.id in plan.old_voters]:
        yield entry(Refusal.CONTROLLER_RUNNING, addresses=map(str, controllers))
    elif harmed := [each.id for each in old if plan.stops_all or each.id in plan.must_be_down]:
        yield entry(Refusal.BROKERS_RUNNING, brokers=harmed)
    elif ahead := [each.id for each in old if each.applied > plan.known_through]:
        yield entry(Refusal.BROKERS_AHEAD, brokers=ahead)


def _unknowns(plan: Plan, stated: Statements, liveness: Liveness) -> Iterator[Entry]:
    combined = set(plan.old_voters) & set(plan.brokers)
    found = liveness.down_controllers + len(liveness.running_controllers)
    if combined == set(plan.old_voters) and liveness.down_addresses >= len(plan.brokers):
        found = max(found, len(combined))
    # Those that were not dialled must be too few for a majority.
    if not (
        stated.controllers_fenced or liveness.running_brokers or 2 * found >= max(len(plan.old_voters), 1)
    ):
        yield entry(Refusal.CONTROLLERS_NOT_ASKED)
    answered = liveness.down_brokers | {each.id for each in liveness.running_brokers}
    undialled = {*plan.must_be_down, *combined} - answered
    # A combined node is down with its controller.
    if undialled - combined and len(undialled) > liveness.down_addresses and not stated.brokers_stopped:
        yield entry(Refusal.BROKERS_NOT_ASKED, brokers=sorted(undialled - combined))
