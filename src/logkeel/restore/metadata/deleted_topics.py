"""Bringing back the records of a deleted topic, and its groups' offsets, by the restores that do that."""

import glob
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import Heartbeats
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.objects.ranges import position
from logkeel.archive.reading.recency import last_captured, written_last
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.listing import listed
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import fetch_all
from logkeel.errors import KeyUnavailable, LogkeelError
from logkeel.formats.kafka.restore_signature import FILLER_EPOCH, is_restored
from logkeel.formats.topics import consumer_offsets
from logkeel.formats.topics.context import TopicContext
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.group_offsets import fetch_offsets, group_liveness
from logkeel.kafka.brokers.partition_log import LogRange, PartitionLog
from logkeel.metadata.records.ids import is_made_up
from logkeel.replay.points import Point
from logkeel.replay.selection import select
from logkeel.restore.entries import Entry, entry, sentence
from logkeel.restore.groups import codes as group_codes
from logkeel.restore.groups import execution as groups
from logkeel.restore.groups.plan import BackedUpGroups, GroupSelector, TopicMapping
from logkeel.restore.metadata.codes import Left, Warn
from logkeel.restore.metadata.target import Target
from logkeel.restore.metadata.undo_plan import BackedUp, Deletion, Holding, Recreated
from logkeel.restore.metadata.vetting import stand_in
from logkeel.restore.topics import codes as topic_codes
from logkeel.restore.topics.execution import carry_out
from logkeel.restore.topics.origin import Origin
from logkeel.restore.topics.origin_choice import choose_origin
from logkeel.restore.topics.plan import TopicPlan, TopicRequest, plan_restore, profile_of, ranges_of
from logkeel.sources.topics.stored_id import stored_topic_id

_LIFTS = (topic_codes.Edit.RETENTION_TIME_LIFTED, topic_codes.Edit.RETENTION_SIZE_LIFTED)
_TOLD_OTHERWISE = (
    topic_codes.Warn.REPEAT_WITH_TIMELINE,
    topic_codes.Warn.OFFSETS_CHANGE,
    topic_codes.Warn.CUT_ALONE,
)
_TOMBSTONES_WITHIN = 10_000
"""In ms. Each coordinator deletes a topic's offsets when it learns of the topic's deletion."""
_SEEN_WITHIN = 300_000
"""In ms. So much later than its tombstones may a poll, or a controller's clock, date a deletion."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Readers:
    """The groups that get their offsets back."""

    timeline: Timeline
    moment: int
    groups: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Recovery:
    deletion: Deletion
    records: BackedUp
    plan: TopicPlan | None = None
    """None if no record is to be written."""
    readers: Readers | None = None
    left: tuple[Entry, ...] = ()

    @property
    def warnings(self) -> list[Entry]:
        said = [*self.plan.edits, *self.plan.warnings] if self.plan else []
        return [
            entry(Warn.TOPIC_RESTORE, topic=self.deletion.name, detail=sentence(each, topic_codes.WORDING))
            for each in said
            if each.code not in _TOLD_OTHERWISE
        ]


class DeletedTopics:
    def __init__(self, cluster: Cluster, backup: Backup) -> None:
        self._cluster, self._backup = cluster, backup
        self._heartbeats = Heartbeats(backup)
        self._logs: set[str] | None = None
        self._offsets: dict[tuple[int, int], BackedUpGroups] = {}

    async def survey(
        self, deletion: Deletion, target: Target, recreated: Recreated | None, bar: ProgressBar
    ) -> Recovery | None:
        """None if the topic was not backed up. It changes nothing."""
        timeline = await self._timeline(deletion.name, deletion, target, deletion.definition.id)
        if timeline is None:
            return None
        records = BackedUp(timeline=timeline.info.number, synced_at=await self._synced_at(timeline))
        try:
            origin = await self._origin(deletion, timeline, exact=False)
            if not origin.survey.records:
                return Recovery(deletion=deletion, records=replace(records, any_records=False))
            name = deletion.name
            if name in target.served.info.topics:
                records = replace(records, holding=await self._holding(deletion, timeline))
                if records.holding is Holding.WHOLE:
                    return Recovery(deletion=deletion, records=records)
                if recreated is Recreated.REPLACE and records.holding is not Holding.PART:
                    name = stand_in(name)
                elif records.holding is Holding.OTHER:
                    return Recovery(deletion=deletion, records=records)
            plan = await plan_restore(self._cluster, origin, TopicRequest(name=name), _now(), bar)
        except KeyUnavailable:
            raise
        except LogkeelError as error:
            return Recovery(deletion=deletion, records=replace(records, obstacle=str(error)))
        lifted = {str(e.facts["key"]): str(e.facts["value"]) for e in plan.edits if e.code in _LIFTS}
        return Recovery(
            deletion=deletion, records=replace(records, lifted=lifted), plan=replace(plan, name=deletion.name)
        )

    async def with_readers(self, recovery: Recovery, target: Target, bar: ProgressBar) -> Recovery:
        """Where the records are back already, only the groups that have not committed there since."""
        deletion = recovery.deletion
        if consumer_offsets.TOPIC not in target.served.info.topics:
            return recovery
        timeline = await self._timeline(consumer_offsets.TOPIC, deletion, target, None)
        if timeline is None:
            reason = _groups_left(deletion, deletion.timestamp, f"{consumer_offsets.TOPIC} is not backed up")
            return replace(recovery, left=(reason,))
        moment = deletion.timestamp - 1
        try:
            moment = await self._before_tombstones(timeline, deletion, bar)
            commits = (await self._read_offsets(timeline, moment, bar)).commits
            names = sorted({key.group for key in commits if key.topic == deletion.name})
            if recovery.plan is None:
                held = await fetch_all(names, lambda x: retrying(partial(fetch_offsets, self._cluster, x)))
                read = [{topic for topic, _ in offsets} for offsets in held]
                names = [x for x, topics in zip(names, read, strict=True) if deletion.name not in topics]
        except LogkeelError as error:
            return replace(recovery, left=(_groups_left(deletion, moment, str(error)),))
        readers = Readers(timeline=timeline, moment=moment, groups=tuple(names))
        return replace(recovery, readers=readers if names else None)

    async def write(self, recovery: Recovery, bar: ProgressBar) -> list[Entry]:
        try:
            if recovery.plan:
                await carry_out(self._cluster, recovery.plan, _now(), bar)
        except LogkeelError as error:
            name, timeline = recovery.deletion.name, recovery.records.timeline
            detail = f"{error}. The topic may be unfinished: keep its clients stopped, and run this again"
            return [entry(Left.RECORDS_NOT_RESTORED, topic=name, timeline=timeline, detail=detail)]
        return []

    async def commit(self, recovery: Recovery, bar: ProgressBar) -> list[Entry]:
        """Returns what is left, and warnings. A group with members does not hold up the others."""
        if (readers := recovery.readers) is None:
            return []
        name, said = recovery.deletion.name, []
        try:
            liveness = await retrying(partial(group_liveness, self._cluster))
            if live := [group for group in readers.groups if liveness.get(group)]:
                detail = f"a group with members cannot be moved. Stop {listed(live, 5)}, and run this again"
                said.append(_groups_left(recovery.deletion, readers.moment, detail))
            if idle := [glob.escape(group) for group in readers.groups if group not in live]:
                plan = await groups.plan_restore(
                    self._cluster,
                    self._backup,
                    readers.timeline,
                    Point(at=readers.moment),
                    GroupSelector(groups=idle, topics=[name]),
                    bar,
                    skip_damaged=False,
                    mapping=TopicMapping(timelines={name: recovery.records.timeline}),
                    go_back=False,  # the other topics are still there, however far their backups reach
                )
                await groups.carry_out(self._cluster, plan, bar)
                said += (
                    entry(Warn.TOPIC_RESTORE, topic=name, detail=sentence(each, group_codes.WORDING))
                    for each in (*plan.edits, *plan.warnings)
                )
        except LogkeelError as error:
            said.append(_groups_left(recovery.deletion, readers.moment, str(error)))
        return said

    async def _timeline(
        self, topic: str, deletion: Deletion, target: Target, topic_id: str | None
    ) -> Timeline | None:
        """The one that was being written when the topic was deleted."""
        if self._logs is None:
            self._logs = set(await self._backup.logs())
        if TOPICS + topic not in self._logs:
            return None
        found: Sequence[Timeline] = (await self._backup.timelines(TOPICS + topic)).readable
        if topic_id is None or is_made_up(topic_id):
            cluster_id = target.served.info.cluster_id or ""
            found = [each for each in found if each.info.identity.cluster_id == cluster_id]
            earlier = [each for each in found if each.info.opened_at <= deletion.timestamp]
            found = earlier[-1:] or (found[:1] if topic_id is None else [])
        else:
            found = [each for each in found if await stored_topic_id(each) == topic_id]
        return await written_last(found) if found else None

    async def _synced_at(self, timeline: Timeline) -> int:
        beat = (await self._heartbeats.read()).get(timeline.info.log)
        said = beat.synced_at if beat and beat.timeline.number == timeline.info.number else 0
        return max(said, await last_captured(timeline, await timeline.scan()))

    async def _origin(self, deletion: Deletion, timeline: Timeline, *, exact: bool) -> Origin:
        """With the shape and configs that the controllers knew, which a topic's own backup may lag behind."""
        origin = await choose_origin(
            self._cluster,
            self._backup,
            timeline,
            Point(timeline=timeline.info.number),
            new_name=None,
            preserve_offsets=exact or None,
            skip_offsets=(),
            skip_damaged=False,
        )
        definition = deletion.definition
        partitions = max(origin.partitions, definition.partitions)
        context = TopicContext(
            name=deletion.name,
            topic_id=definition.id,
            partitions=partitions,
            replication_factor=definition.replication_factor,
            overrides=dict(definition.config),
            effective={key: value for key, value in definition.config.items() if key == "cleanup.policy"},
        )
        return replace(origin, context=context, partitions=partitions)

    async def _holding(self, deletion: Deletion, timeline: Timeline) -> Holding:
        ranges = await ranges_of(self._cluster, deletion.name)
        if not any(held.end for held in ranges.values()):
            return Holding.NOTHING
        ends = await fetch_all(
            ranges,
            lambda index: _restored_end(PartitionLog(self._cluster, deletion.name, index), ranges[index]),
        )
        if all(end == held.start for end, held in zip(ends, ranges.values(), strict=True)):
            return Holding.OTHER
        origin = await self._origin(deletion, timeline, exact=True)
        if sum(ends) >= (
            position(origin.ends) if profile_of(origin).needs_offsets else origin.survey.records
        ):
            return Holding.WHOLE
        return Holding.PART if ends == [held.end for held in ranges.values()] else Holding.OTHER

    async def _before_tombstones(self, timeline: Timeline, deletion: Deletion, bar: ProgressBar) -> int:
        moment = deletion.timestamp - 1
        found = await self._read_offsets(timeline, moment, bar)
        times = [time for key, time in found.deleted.items() if key.topic == deletion.name]
        survivors = any(key.topic == deletion.name for key in found.commits)
        if not times or (survivors and max(times) < moment - _SEEN_WITHIN):
            return moment
        return min(time for time in times if time >= max(times) - _TOMBSTONES_WITHIN) - 1

    async def _read_offsets(self, timeline: Timeline, moment: int, bar: ProgressBar) -> BackedUpGroups:
        """Topics that were deleted together share one reading."""
        key = timeline.info.number, moment
        if key not in self._offsets:
            selection = await select(timeline, Point(at=moment), skip_damaged=False)
            self._offsets = dict(list(self._offsets.items())[-1:])
            self._offsets[key] = await groups.read_groups(selection, bar)
        return self._offsets[key]


async def _restored_end(log: PartitionLog, held: LogRange) -> int:
    """Where a restore's output ends, and that of the topic's producers begins."""
    low, high = held.start, held.end
    while low < high:
        middle = held.start if low == held.start else (low + high) // 2
        header, _ = (await log.fetch(middle, 1))[0]
        if is_restored(header) or header.producer_epoch == FILLER_EPOCH:
            low = min(high, max(middle + 1, header.end_offset))
        else:
            high = middle
    return low


def _groups_left(deletion: Deletion, moment: int, detail: str) -> Entry:
    return entry(Left.GROUPS_NOT_RESTORED, topic=deletion.name, timestamp=moment, detail=detail)


def _now() -> int:
    return int(time.time() * 1000)
