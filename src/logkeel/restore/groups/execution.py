"""Restoring consumer groups: reading their offsets from a backup, and committing them."""

from collections.abc import Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from logkeel.archive.reading.timeline import Timeline
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import fetch_all
from logkeel.errors import LogkeelError, MalformedData, Refused
from logkeel.formats.kafka.records import Record
from logkeel.formats.topics.consumer_offsets import CommitKey, decode_commit, decode_key
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.group_offsets import (
    GroupLive,
    GroupOffset,
    TopicPartition,
    commit_offsets,
    fetch_offsets,
    group_liveness,
)
from logkeel.kafka.brokers.partition_log import LogRange, log_ranges
from logkeel.replay.points import Point
from logkeel.replay.selection import Selection, select
from logkeel.replay.topic_records import CommittedReader
from logkeel.restore.groups.plan import (
    BackedUpGroups,
    GroupSelector,
    GroupsPlan,
    OffsetChange,
    choose,
    idle_exclusions,
    plan_groups,
    refuse_live,
)
from logkeel.restore.missing_records import missing_entries

_COMMIT_KEYS = (b"\x00\x00", b"\x00\x01")


async def read_groups(selection: Selection, bar: ProgressBar) -> BackedUpGroups:
    """The last commit of each group on each partition. Memory follows the number of those, not of commits."""
    bar.begin("Reading offsets", selection.width)
    latest: dict[bytes, Record] = {}
    async with aclosing(CommittedReader(selection).read()) as spans:
        async for span in spans:
            for record in span.records():
                if record.key and record.key.startswith(_COMMIT_KEYS):
                    latest[record.key[2:]] = record
            bar.advance(span.width)
    commits = {}
    deleted: dict[CommitKey, int] = {}
    for record in latest.values():
        try:
            if (key := decode_key(record.key)) is None:
                continue
            if record.value is None:
                deleted[key] = record.timestamp
            elif (commit := decode_commit(record.value)).offset >= 0:
                commits[key] = commit
        except MalformedData as error:
            raise MalformedData(f"{selection.timeline}, offset {record.offset}: {error}") from None
    return BackedUpGroups(commits=commits, deleted=deleted)


async def plan_restore(
    cluster: Cluster,
    source: Timeline,
    point: Point,
    choice: GroupSelector,
    bar: ProgressBar,
    *,
    skip_damaged: bool,
) -> GroupsPlan:
    selection = await select(source, point, skip_damaged=skip_damaged)
    backed_up = await read_groups(selection, bar)
    plan = await _plan_against(cluster, choose(backed_up, choice))
    lacking = missing_entries(selection)
    return replace(plan, warnings=(*lacking, *idle_exclusions(backed_up, choice), *plan.warnings))


async def _plan_against(cluster: Cluster, chosen: BackedUpGroups) -> GroupsPlan:
    groups = {key.group for key in chosen.commits}
    known = await _require_idle(cluster, groups)
    topics = sorted({key.topic for key in (*chosen.commits, *chosen.deleted)})
    ranges: dict[TopicPartition, LogRange] = {}
    for found in await fetch_all(topics, lambda topic: retrying(partial(_ranges, cluster, topic))):
        ranges |= found
    # Asking about an unknown group would make a new cluster create its offsets topic, even in a dry run.
    current = await fetch_all(known, lambda group: retrying(partial(fetch_offsets, cluster, group)))
    return plan_groups(chosen, ranges, dict(zip(known, current, strict=True)))


async def carry_out(cluster: Cluster, plan: GroupsPlan, bar: ProgressBar) -> None:
    """Commit each group's offsets, and read them back. It may be repeated."""
    await _require_idle(cluster, plan.moves)
    bar.begin("Committing offsets", len(plan.moves))

    async def restore(group: str) -> bool:
        try:
            await _commit(cluster, group, plan.moves[group])
        except GroupLive:
            return False
        bar.advance(1)
        return True

    done = await fetch_all(plan.moves, restore)
    if late := [group for group, restored in zip(plan.moves, done, strict=True) if not restored]:
        raise Refused(
            f"members have just joined {', '.join(map(repr, late))}, whose offsets were left as they are; "
            "all other groups were restored"
        )


async def _commit(cluster: Cluster, group: str, moves: Sequence[OffsetChange]) -> None:
    offsets = {
        (move.key.topic, move.key.partition): GroupOffset(
            offset=move.offset, metadata=move.backed_up.metadata
        )
        for move in moves
    }
    await retrying(partial(commit_offsets, cluster, group, offsets))
    held = await retrying(partial(fetch_offsets, cluster, group))
    for (topic, partition), wanted in offsets.items():
        if held.get((topic, partition)) != wanted:
            raise LogkeelError(
                f"group {group!r} does not read back offset {wanted.offset} on partition {partition} of "
                f"topic {topic}; something else commits for it"
            )


async def _require_idle(cluster: Cluster, groups: Iterable[str]) -> list[str]:
    """Returns those of the groups that the cluster knows."""
    liveness = await retrying(partial(group_liveness, cluster))
    known = [group for group in groups if group in liveness]
    refuse_live(group for group in known if liveness[group])
    return known


async def _ranges(cluster: Cluster, name: str) -> dict[TopicPartition, LogRange]:
    topic = await cluster.topic(name)
    ranges = await log_ranges(cluster, topic) if topic else {}
    return {(name, index): held for index, held in ranges.items()}
