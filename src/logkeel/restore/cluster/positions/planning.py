"""The step of a cluster's plan that makes every position agree with the logs that return.

Corrections are records at the end of the topics that hold the positions. Nothing backed up is rewritten.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from logkeel.base.progress_bar import ProgressBar
from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.topics import consumer_offsets
from logkeel.formats.topics.consumer_offsets import Commit, CommitKey
from logkeel.metadata.state.cluster import ClusterState
from logkeel.replay.points import damaged_tail
from logkeel.restore.cluster.codes import WORDING, Edit, Refusal, Warn
from logkeel.restore.cluster.notes import PlanEntries
from logkeel.restore.cluster.partition_logs import empty_log, with_records
from logkeel.restore.cluster.plan import ClusterRequest, PartitionLog, Returns, TopicPlan
from logkeel.restore.cluster.positions.answers import Answer, answer_for, argument_for, require_used
from logkeel.restore.cluster.positions.applications import Application, applications_ahead
from logkeel.restore.cluster.positions.connectors import Connector, connectors_ahead
from logkeel.restore.cluster.positions.group_offsets import corrections, moved_to
from logkeel.restore.cluster.positions.reading import read_connect, read_share_groups
from logkeel.restore.cluster.positions.share_groups import SHARE_STATE
from logkeel.restore.cluster.topic_backups import TopicBackup
from logkeel.restore.entries import Entry, Stopped, entry
from logkeel.restore.groups.execution import read_groups
from logkeel.restore.missing_records import MissingRecords, missing_entries
from logkeel.restore.topics.profiles import Profile

_LOST_FROM_BACKUP = (MissingRecords.GAP_DAMAGED, MissingRecords.GAP_LOST, MissingRecords.BASE_LOST)


@dataclass(slots=True, kw_only=True)
class PositionPlanner:
    """It changes `topics` and `logs`, and adds to `notes`."""

    state: ClusterState
    backups: Mapping[str, TopicBackup]
    profiles: Mapping[str, Profile]
    topics: dict[str, TopicPlan]
    logs: dict[str, dict[int, PartitionLog]]
    request: ClusterRequest
    notes: PlanEntries
    given_up: Collection[str]
    """The topics whose capture stopped early, where the operator lets the others go on."""
    metadata_as_of: int
    """A topic that was first written after this, and that `state` lacks, was not deleted but is lost."""
    now: int
    _appended: dict[tuple[str, int], list[tuple[bytes | None, bytes | None]]] = field(
        init=False, default_factory=lambda: defaultdict(list)
    )

    async def plan(self, bar: ProgressBar) -> None:
        """Raises `Stopped` until every connector and application that is ahead of its data has an answer."""
        offsets = self.backups.get(consumer_offsets.TOPIC)
        commits = (await read_groups(offsets.selection, bar)).commits if offsets else {}
        changes = corrections(commits, self.state, self._ends())
        fitted = {key: each for key, each in {**commits, **changes}.items() if each}
        connectors = connectors_ahead(await read_connect(self.backups, self.profiles), self._is_lost)
        applications = applications_ahead(fitted, {*self.topics, *self.notes.left_out}, self._is_lost)
        require_used(
            self.request, {*(each.name for each in connectors), *(each.name for each in applications)}
        )
        resets: dict[CommitKey, Commit] = {}
        undecided = [
            *filter(None, map(self._decide_connector, connectors)),
            *filter(None, (self._decide_application(each, resets) for each in applications)),
        ]
        if undecided:
            raise Stopped(undecided[0], WORDING, more=undecided[1:])
        self._move_groups(commits, {k: each for k, each in changes.items() if k not in resets}, resets)
        await self._move_share_groups()
        for (name, number), pairs in self._appended.items():
            epoch = self.state.topics[self.state.topic_ids[name]].partitions[number].leader_epoch
            log = self.logs[name].get(number) or empty_log(number)
            self.logs[name][number] = with_records(log, pairs, epoch=epoch, now=self.now)

    def _ends(self) -> dict[tuple[str, int], int]:
        return {(name, number): log.end for name, held in self.logs.items() for number, log in held.items()}

    def _log(self, topic: str, number: int) -> PartitionLog:
        return self.logs.get(topic, {}).get(number) or empty_log(number)

    def _is_lost(self, topic: str, first_written: int = 0) -> bool:
        if topic not in self.state.topic_ids:
            return topic in self.notes.left_out or first_written > self.metadata_as_of
        if (found := self.backups.get(topic)) is None or topic in self.given_up:
            return True
        lacking = (each.code in _LOST_FROM_BACKUP for each in missing_entries(found.selection))
        return any(lacking) or bool(damaged_tail(found.selection.catalog))

    def _decide_connector(self, connector: Connector) -> Entry | None:
        """Returns the question, if it is open."""
        name, topic = connector.name, connector.offsets_topic
        answer = answer_for(name, self.request)
        if answer is Answer.RESET:
            for number, key in connector.keys:
                self._appended[topic, number].append((key, None))
            self.notes.edits.append(entry(Edit.CONNECTOR_RESET, connector=name, offsets_topic=topic))
        elif connector.deleted:
            self.notes.warnings.append(
                entry(Warn.DELETED_CONNECTOR_KEPT, connector=name, offsets_topic=topic)
            )
        elif answer is Answer.KEEP:
            self.notes.warnings.append(entry(Warn.CONNECTOR_KEPT, connector=name, offsets_topic=topic))
        else:
            code = Refusal.CONNECTOR_AHEAD if connector.lost else Refusal.CONNECTOR_TOPICS_UNKNOWN
            return entry(
                code, connector=name, offsets_topic=topic, topics=connector.lost, argument=argument_for(name)
            )
        return None

    def _decide_application(self, application: Application, resets: dict[CommitKey, Commit]) -> Entry | None:
        """Returns the question, if it is open."""
        name, lost = application.name, application.lost
        answer = answer_for(name, self.request)
        # Where neither input nor state returns, both answers come to the same.
        blank = not application.has_read(lambda topic, number: self._log(topic, number).log_start) and all(
            log.log_start == log.end
            for each in application.internal
            for log in self.logs.get(each, {}).values()
        )
        if blank:
            self.notes.warnings.append(entry(Warn.APPLICATION_STARTS_EMPTY, application=name, topics=lost))
        elif answer is Answer.RESET:
            for topic in application.internal:
                self._empty(topic)
            for key, commit in application.commits.items():
                log = self._log(key.topic, key.partition)
                resets[key] = moved_to(
                    commit, log.end if key.topic in application.internal else log.log_start
                )
            self.notes.edits.append(
                entry(Edit.APPLICATION_RESET, application=name, topics=application.internal)
            )
        elif answer is Answer.KEEP:
            self.notes.warnings.append(entry(Warn.APPLICATION_KEPT, application=name, topics=lost))
        else:
            return entry(
                Refusal.APPLICATION_AHEAD, application=name, topics=lost, argument=argument_for(name)
            )
        return None

    def _empty(self, name: str) -> None:
        """State that did return would be counted a second time. Its offsets stay used up."""
        logs = self.logs.get(name)
        if logs and not self.state.is_tiered(name):
            self.logs[name] = {
                number: PartitionLog(
                    number=number, log_start=log.end, local_start=log.end, tail_start=log.end, end=log.end
                )
                for number, log in logs.items()
            }
            self.topics[name] = replace(
                self.topics[name],
                returns=Returns.DEFINITION,
                detail="emptied, since its application is reset",
                timeline=None,
                cut={},
            )

    def _move_groups(
        self,
        commits: Mapping[CommitKey, Commit],
        changes: Mapping[CommitKey, Commit | None],
        resets: Mapping[CommitKey, Commit],
    ) -> None:
        for key, commit in {**changes, **resets}.items():
            count = len(self.state.topics[self.state.topic_ids[consumer_offsets.TOPIC]].partitions)
            value = consumer_offsets.encode_commit(commit) if commit else None
            home = consumer_offsets.TOPIC, consumer_offsets.partition_of(key.group, count)
            self._appended[home].append((consumer_offsets.encode_key(key), value))
        clamped = [
            f"{key.group!r} on {key.topic}-{key.partition} from {commits[key].offset} to {commit.offset}"
            for key, commit in changes.items()
            if commit
        ]
        if clamped:
            self.notes.edits.append(entry(Edit.OFFSETS_MOVED_BACK, offsets=clamped))
        if dropped := len(changes) - len(clamped):
            self.notes.edits.append(entry(Edit.OFFSETS_DELETED, count=dropped))

    async def _move_share_groups(self) -> None:
        if SHARE_STATE not in self.state.topic_ids:
            return
        if (found := self.backups.get(SHARE_STATE)) is None:
            self.notes.warnings.append(entry(Warn.SHARE_OFFSETS_LOST, topic=SHARE_STATE))
            return
        try:
            shares = await read_share_groups(found.selection)
        except (MalformedData, UnsupportedVersion) as error:
            self.notes.warnings.append(entry(Warn.SHARE_OFFSETS_STALE, topic=SHARE_STATE, detail=str(error)))
            return
        moved = []
        for each in shares:
            topic = self.state.topics.get(each.topic_id)
            if topic and each.reach > (end := self._log(topic.name, each.partition).end):
                self._appended[SHARE_STATE, each.home] += each.moved_back(end)
                moved.append(f"{each.group!r} on {topic.name}-{each.partition} from {each.reach} to {end}")
        if moved:
            self.notes.edits.append(entry(Edit.SHARE_OFFSETS_MOVED_BACK, offsets=moved))
