"""Telling a formatted quorum from one that continues the backup.

Every launcher formats an empty directory with the cluster's id. The quorum that results looks healthy, has
none of the cluster's topics, and is backed up like any other, in a new timeline.

A restore leaps past a million epochs, so a quorum below that has never been restored.
"""

from contextlib import closing, suppress
from dataclasses import dataclass

from logkeel.archive.backup import Backup
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.prune_plan import is_removed
from logkeel.base.progress_bar import NoProgressBar
from logkeel.errors import BackupDamaged, MalformedData, SourceError, UnsupportedVersion, UsageError
from logkeel.formats.kafka.batch import walk
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.controllers.leader_search import LeaderSearch
from logkeel.kafka.controllers.metadata_log import OtherCluster
from logkeel.kafka.controllers.quorum import QuorumClient, QuorumState
from logkeel.metadata.records.ids import id_text
from logkeel.metadata.state.cluster import ClusterState
from logkeel.replay.points import choose_timeline
from logkeel.restore.kraft.evidence.replays import History, replay_to_end
from logkeel.restore.kraft.evidence.salvage import is_stored
from logkeel.restore.kraft.far_position import EPOCH_MARGIN, tip_of

RUNBOOK = "docs/runbooks/formatted-quorum.md"


@dataclass(frozen=True, slots=True, kw_only=True)
class Formatted:
    timeline: int
    before: int
    """The timeline of the cluster that it displaced."""
    topics_before: int
    brokers: frozenset[int]
    """These have registered with it, and so have set their partitions aside."""

    @property
    def problem(self) -> str:
        return (
            f"the quorum was formatted: {KRAFT_LOG} timeline {self.timeline} has the cluster id of timeline "
            f"{self.before}, and none of its {self.topics_before} topic(s)"
        )

    @property
    def fix(self) -> str:
        return (
            f"Restart no broker, and restore with --timeline {self.before}: see {RUNBOOK}. If the new "
            f"cluster is meant, remove the old one's backup with `logkeel prune {KRAFT_LOG} "
            f"--remove-timeline {self.before}`."
        )


async def formatted_timelines(backup: Backup) -> list[Formatted]:
    """Those that hold nothing of the last earlier timeline with their cluster id."""
    found, last = [], dict[str, Timeline]()
    timelines = (await backup.timelines(KRAFT_LOG)).readable
    for timeline in timelines if len(timelines) > 1 else ():
        cluster_id, catalog = timeline.info.identity.cluster_id, await timeline.scan()
        if is_removed(catalog):
            continue
        if (before := last.get(cluster_id)) and (await tip_of(timeline, catalog)).epoch < EPOCH_MARGIN:
            old, new = await _end_state(before), await _end_state(timeline) or ClusterState()
            if old and _ids(old) and not _ids(old) & _ids(new):
                found.append(
                    Formatted(
                        timeline=timeline.info.number,
                        before=before.info.number,
                        topics_before=len(old.topics),
                        brokers=frozenset(new.brokers),
                    )
                )
                continue
        last[cluster_id] = timeline
    return found


async def newest_if_formatted(backup: Backup) -> Formatted | None:
    timelines = (await backup.timelines(KRAFT_LOG)).readable
    newest = timelines[-1].info.number if timelines else None
    return next((each for each in await formatted_timelines(backup) if each.timeline == newest), None)


async def choose_kraft_timeline(backup: Backup, number: int | None) -> Timeline:
    try:
        return await choose_timeline(backup, KRAFT_LOG, number)
    except UsageError as error:
        if number is None and (accident := await newest_if_formatted(backup)):
            raise UsageError(f"{error}\nIt looks as if {accident.problem}. {accident.fix}") from None
        raise


async def displaced_timeline(backup: Backup, access: KafkaAccess, quorum: QuorumState) -> int | None:
    """The timeline that a living quorum should continue, and does not. None if it is another cluster's."""
    if quorum.leader_epoch >= EPOCH_MARGIN:
        return None
    accidents = {each.timeline for each in await formatted_timelines(backup)}
    own = [
        timeline
        for timeline in (await backup.timelines(KRAFT_LOG)).readable
        if timeline.info.number not in accidents
        and quorum.cluster_id in (None, timeline.info.identity.cluster_id)
        and not is_removed(await timeline.scan())
    ]
    for timeline in reversed(own):
        if not await _differs(timeline, access, quorum):
            return None
    return own[-1].info.number if own else None


async def _differs(timeline: Timeline, access: KafkaAccess, quorum: QuorumState) -> bool:
    """By the best witness that answers: the leader's own bytes, the brokers' topics, or the log's length."""
    catalog = await timeline.scan()
    tip = await tip_of(timeline, catalog)
    if access.controllers:
        try:
            leader = await LeaderSearch(access).find(timeline.info.identity.cluster_id or None)
            with closing(leader.connection):
                if leader.epoch < tip.epoch or (await leader.bounds()).high_watermark < tip.offset:
                    return True
                batches = walk((await leader.fetch(max(tip.offset - 1, 0))).data, allow_torn_tail=True)
                last = next(((header, bytes(batch)) for header, batch in batches), None)
            if (same := await is_stored(timeline, catalog, last)) is not None:
                return not same
        except OtherCluster:
            return False
        except (SourceError, UnsupportedVersion, MalformedData):
            pass  # fetching that log takes an ACL that few logins have
    if access.brokers and (state := await _end_state(timeline)) and state.topics:
        with suppress(SourceError):
            async with Cluster(access) as cluster:
                info = await cluster.metadata(None)
            if info.cluster_id != timeline.info.identity.cluster_id:
                return False
            served = {id_text(topic.id.bytes) for topic in info.topics.values() if topic.id}
            # ACLs may hide every topic from this login.
            if not served & state.topics.keys() and (served or not state.acls):
                return True
    with suppress(SourceError):  # asked again, for a daemon may have stored more meanwhile
        async with QuorumClient(access) as client:
            quorum = await client.describe()
    return quorum.leader_epoch < tip.epoch or quorum.high_watermark < tip.offset


def _ids(state: ClusterState) -> set[str]:
    return {*state.topics, *state.acls}


async def _end_state(timeline: Timeline) -> ClusterState | None:
    catalog = await timeline.scan()
    history = History(timeline=timeline, listed=catalog, catalog=catalog, bar=NoProgressBar())
    with suppress(BackupDamaged, UnsupportedVersion):
        if replay := await replay_to_end(history, None):
            return replay.state
    return None
