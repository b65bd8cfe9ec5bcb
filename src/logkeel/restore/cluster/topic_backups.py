"""Which timeline of each backed-up topic belongs to the restored cluster, and where it is cut."""

from dataclasses import dataclass

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.reading.recency import written_last
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.base.listing import listed
from logkeel.base.times import format_time
from logkeel.errors import BackupDamaged, UsageError
from logkeel.formats.topics.context import TopicContext
from logkeel.formats.topics.transaction_state import TOPIC as TRANSACTION_STATE
from logkeel.metadata.state.cluster import ClusterState, Topic
from logkeel.replay.points import Point
from logkeel.replay.selection import Selection, select
from logkeel.restore.cluster.cluster_state import grow
from logkeel.restore.cluster.codes import Edit, Warn
from logkeel.restore.cluster.notes import PlanEntries
from logkeel.restore.cluster.plan import ClusterRequest
from logkeel.restore.entries import Entry, entry
from logkeel.restore.topics.origin import context_at


@dataclass(frozen=True, slots=True, kw_only=True)
class ControllerCut:
    """The controller log's share of the restore."""

    cluster_id: str
    at: int | None
    reopened_at: int
    """When its timeline followed another, as after a restore. 0 for the first."""
    cut_timestamp: int
    is_latest: bool
    """It is the end of the newest timeline, so whatever came later is news that it missed."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicBackup:
    selection: Selection
    context: TopicContext | None
    captured_at: int

    @property
    def number(self) -> int:
        return self.selection.timeline.info.number


async def find_backups(
    backup: Backup, state: ClusterState, moment: ControllerCut, request: ClusterRequest, notes: PlanEntries
) -> dict[str, TopicBackup]:
    """By topic. The transactions' state never returns: if it lagged, it would give out epochs twice."""
    names = [log.removeprefix(TOPICS) for log in await backup.logs() if log.startswith(TOPICS)]
    if unknown := sorted(set(request.topic_timeline) - set(names)):
        raise UsageError(f"--topic-timeline {listed(unknown)}: the backup holds no such topic")
    found = {}
    for name in names:
        if name in request.leave_out:
            notes.left_out.add(name)
        elif name != TRANSACTION_STATE and (
            chosen := await _choose(backup, name, state, moment, request, notes)
        ):
            found[name] = await _cut(*chosen, moment.at, request.skip_damaged)
    if absent := sorted(
        set(names) - set(state.topic_ids) - {*found, *request.leave_out, *request.adopt, TRANSACTION_STATE}
    ):
        notes.warnings.append(entry(Warn.TOPICS_UNKNOWN, topics=absent))
    return found


async def latest_backup(
    backup: Backup, cluster_id: str, topic: Topic, *, skip_damaged: bool
) -> TopicBackup | None:
    """All that was last stored of a topic that goes on in this cluster."""
    timelines = (await backup.timelines(TOPICS + topic.name)).readable
    own = [
        t
        for t in timelines
        if (t.info.identity.cluster_id, t.info.identity.topic_id) == (cluster_id, topic.id)
    ]
    if not own or topic.name == TRANSACTION_STATE:
        return None
    timeline = await written_last(own)
    return await _cut(timeline, await timeline.scan(), None, skip_damaged)


async def _choose(
    backup: Backup,
    name: str,
    state: ClusterState,
    moment: ControllerCut,
    request: ClusterRequest,
    notes: PlanEntries,
) -> tuple[Timeline, Catalog] | None:
    stored = await backup.timelines(TOPICS + name)
    if stored.unreadable and not request.skip_damaged:
        raise BackupDamaged(
            f"{stored.unreadable[-1]} is unreadable, and may hold the records of topic {name}. "
            "`logkeel verify` tells more; --skip-damaged restores the rest"
        )
    notes.warnings += (
        entry(Warn.TOPIC_TIMELINE_UNREADABLE, topic=name, folder=folder) for folder in stored.unreadable
    )
    own = [each for each in stored.readable if each.info.identity.cluster_id == moment.cluster_id]
    topic_id = state.topic_ids.get(name)
    if topic_id is None and own and moment.is_latest and own[-1].info.opened_at > moment.cut_timestamp:
        topic_id = own[-1].info.identity.topic_id
    fitting = [each for each in own if topic_id and each.info.identity.topic_id == topic_id]
    following: list[Timeline] = []
    if (wanted := request.topic_timeline.get(name)) is not None:
        numbers = [each.info.number for each in fitting]
        if wanted not in numbers:
            raise UsageError(
                f"--topic-timeline {name}={wanted}: the timelines with that topic's id in the restored "
                f"cluster are {listed(numbers) or 'none'}"
            )
        fitting = [fitting[numbers.index(wanted)]]
    elif moment.at is not None:
        # A first timeline that was opened later has caught up on what was there before.
        count = max(1, sum(each.info.opened_at <= moment.at for each in fitting))
        fitting, following = fitting[:count], fitting[count:]
    if name in state.topic_ids and stored.readable and stored.readable[-1].info.identity.topic_id != topic_id:
        notes.warnings.append(
            entry(Warn.NAMESAKE_NOT_RESTORED, topic=name, timeline=stored.readable[-1].info.number)
        )
    scanned = [(each, await each.scan()) for each in fitting]
    # A timeline that had fallen silent before the controllers' began is from before an earlier restore.
    # Or its topic was only quiet, and the next timeline is the accident: so the plan names it.
    silent = [each for each, catalog in scanned[:-1] if _captured_at(catalog) < moment.reopened_at]
    scanned = [pair for pair in scanned if pair[0] not in silent]
    notes.warnings += (
        entry(Warn.TOPIC_TIMELINE_PASSED_OVER, topic=name, timeline=each.info.number) for each in silent[-1:]
    )
    # The same doubt, where the point lies between a restored cluster's start and its daemon's.
    if following and _captured_at(scanned[-1][1]) < moment.reopened_at:
        scanned.append((following[0], await following[0].scan()))
    if len(scanned) > 1:
        lines = (
            f"  {each.info.number}: opened {format_time(each.info.opened_at)} ({each.info.reason}), "
            f"last captured {format_time(_captured_at(catalog))}"
            for each, catalog in scanned
        )
        heading = f"topic {name} has several timelines; choose one with --topic-timeline {name}=N:"
        raise UsageError("\n".join([heading, *lines]))
    return scanned[0] if scanned else None


async def _cut(timeline: Timeline, catalog: Catalog, at: int | None, skip_damaged: bool) -> TopicBackup:
    selection = await select(timeline, Point(at=at), skip_damaged=skip_damaged, catalog=catalog)
    context = await context_at(timeline, selection.ends, at)
    return TopicBackup(selection=selection, context=context, captured_at=_captured_at(catalog))


def define_topic(state: ClusterState, name: str, found: TopicBackup, moment: ControllerCut) -> list[Entry]:
    """Gives the state the topic, or its partitions, if they were made after the controller log's backup."""
    context, ends = found.context, found.selection.ends
    count = max((number + 1 for number, end in ends.items() if end or moment.is_latest), default=1)
    if context and moment.is_latest:
        count = max(count, context.partitions)
    if topic := state.topic_named(name):
        return [entry(Edit.TOPIC_GROWN, topic=name, partitions=count)] if grow(state, topic, count) else []
    topic = state.add_topic(name, found.selection.timeline.info.identity.topic_id or "")
    grow(state, topic, count, context.replication_factor if context else 3)
    state.configure_topic(name, context.overrides if context else {})
    return [entry(Edit.TOPIC_DEFINED, topic=name)]


def _captured_at(catalog: Catalog) -> int:
    times = (entry.header.captured_at for entry in catalog.objects if entry.header)
    return max(times, default=catalog.info.opened_at)
