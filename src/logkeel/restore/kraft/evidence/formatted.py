"""Telling a formatted quorum from one that continues the backup.

Every launcher formats an empty directory with the cluster's id. The quorum that results looks healthy, has
none of the cluster's topics, and is backed up like any other, in a new timeline.

A restore leaps past a million epochs, so a quorum below that has never been restored.
"""

import socket
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from logkeel.archive.backup import Backup, Timelines
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.rules.prune_plan import is_removed
from logkeel.base.progress_bar import NoProgressBar
from logkeel.errors import BackupDamaged, MalformedData, Refused, SourceError, UnsupportedVersion, UsageError
from logkeel.formats.kafka.batch import walk
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.controllers.leader_search import LeaderSearch
from logkeel.kafka.controllers.metadata_log import OtherCluster
from logkeel.kafka.controllers.quorum import QuorumClient, QuorumState
from logkeel.metadata.records.ids import id_text
from logkeel.metadata.state.cluster import ClusterState
from logkeel.replay.points import choose_timeline, end_of
from logkeel.restore.kraft.evidence.replays import History, replay_to_end
from logkeel.restore.kraft.evidence.salvage import is_stored
from logkeel.restore.kraft.far_position import EPOCH_MARGIN, tip_of
from logkeel.restore.kraft.plan_records import PlanRecord, read_plan_records, store_record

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
            f"Restart no broker, and run `logkeel recover`, which restores timeline {self.before}: see "
            f"{RUNBOOK}. If the new cluster is meant, say so with `logkeel recover --start-empty`."
        )


async def standing_timelines(backup: Backup) -> Timelines:
    """The KRaft timelines that hold something, and that nobody has removed or given up."""
    found, given_up = await backup.timelines(KRAFT_LOG), await _given_up(backup)
    standing = []
    for timeline in found.readable:
        catalog = await timeline.scan()
        if (end_of(catalog)[0] or catalog.damaged) and not _is_past(catalog, given_up):
            standing.append(timeline)
    return replace(found, readable=tuple(standing))


async def give_up_backup(backup: Backup) -> None:
    """Records that a new cluster is meant. It holds for each timeline until that grows again."""
    timelines = (await backup.timelines(KRAFT_LOG)).readable
    record = PlanRecord(
        number=max((each.number for each in await read_plan_records(backup.store)), default=0) + 1,
        made_at=backup.runtime.wall_ms(),
        host=socket.gethostname(),
        gives_up={each.info.number: end_of(await each.scan())[0] for each in timelines},
    )
    if not await store_record(backup.store, record):
        raise Refused("someone else has made a plan just now, and nothing was changed; run this again")


async def _given_up(backup: Backup) -> dict[int, int]:
    records = await read_plan_records(backup.store)
    return {number: end for each in records for number, end in (each.gives_up or {}).items()}


def _is_past(catalog: Catalog, given_up: Mapping[int, int]) -> bool:
    return is_removed(catalog) or end_of(catalog)[0] <= given_up.get(catalog.info.number, -1)


async def formatted_timelines(backup: Backup) -> list[Formatted]:
    """Those that hold nothing of the last earlier timeline with their cluster id."""
    found, last = [], dict[str, Timeline]()
    timelines = (await backup.timelines(KRAFT_LOG)).readable
    if len(timelines) < 2:
        return []
    given_up = await _given_up(backup)
    for timeline in timelines:
        cluster_id, catalog = timeline.info.identity.cluster_id, await timeline.scan()
        if _is_past(catalog, given_up):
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
        for timeline in (await standing_timelines(backup)).readable
        if timeline.info.number not in accidents
        and quorum.cluster_id in (None, timeline.info.identity.cluster_id)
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
