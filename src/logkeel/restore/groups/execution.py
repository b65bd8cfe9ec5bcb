"""Restoring consumer groups: reading their offsets from a backup, and committing them."""

from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

from logkeel.archive.backup import Backup
from logkeel.archive.reading.recency import last_captured
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import fetch_all
from logkeel.errors import LogkeelError, MalformedData, Refused
from logkeel.formats.kafka.records import Record, read_records
from logkeel.formats.topics.consumer_offsets import TOPIC, Commit, CommitKey, decode_commit, decode_key
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.group_offsets import (
    GroupLive,
    GroupOffset,
    commit_offsets,
    fetch_offsets,
    group_liveness,
)
from logkeel.kafka.brokers.partition_log import log_ranges
from logkeel.kafka.errors import AclDenied
from logkeel.replay.points import Point
from logkeel.replay.selection import Selection, select
from logkeel.replay.topic_records import CommittedReader
from logkeel.restore.common_cut import cut_among_all
from logkeel.restore.entries import Entry, Stopped, entry
from logkeel.restore.groups.alignment import Position
from logkeel.restore.groups.codes import WORDING, Refusal
from logkeel.restore.groups.outputs import groups_out_of_step
from logkeel.restore.groups.plan import (
    AS_THEY_WERE,
    BackedUpGroups,
    GroupSelector,
    GroupsPlan,
    OffsetChange,
    TopicMapping,
    check_mapping,
    choose,
    idle_exclusions,
    plan_groups,
    refuse_live,
)
from logkeel.restore.groups.translation import LiveTopic, Translator
from logkeel.restore.missing_records import missing_entries
from logkeel.restore.moment import moment_entries
from logkeel.restore.topics.profiles import BROKERS_OWN
from logkeel.sources.topics.client import topic_id

_COMMIT_KEYS = (b"\x00\x00", b"\x00\x01")


async def read_groups(selection: Selection, bar: ProgressBar) -> BackedUpGroups:
    """The last commit of each group on each partition. Memory follows the number of those, not of commits."""
    bar.begin("Reading offsets", selection.width)
    latest: dict[bytes, Record] = {}
    tombstones: dict[bytes, int] = {}
    writers: dict[bytes, set[int]] = {}
    async with aclosing(CommittedReader(selection).read()) as spans:
        async for span in spans:
            for header, record in ((h, each) for h, batch in span.batches for each in read_records(batch)):
                if record.key and record.key.startswith(_COMMIT_KEYS):
                    latest[record.key[2:]] = record
                    if record.value is None:
                        tombstones[record.key[2:]] = record.timestamp
                    elif header.is_transactional:
                        writers.setdefault(record.key[2:], set()).add(header.producer_id)
            bar.advance(span.width)
    commits = {}
    deleted: dict[CommitKey, int] = {}
    cleared: dict[str, int] = {}
    producers: dict[str, set[int]] = {}
    for name, record in latest.items():
        try:
            if (key := decode_key(record.key)) is None:
                continue
            if name in writers:
                producers.setdefault(key.group, set()).update(writers[name])
            if name in tombstones:
                cleared[key.topic] = max(tombstones[name], cleared.get(key.topic, 0))
            if record.value is None:
                deleted[key] = record.timestamp
            elif (commit := decode_commit(record.value)).offset >= 0:
                commits[key] = commit
        except MalformedData as error:
            raise MalformedData(f"{selection.timeline}, offset {record.offset}: {error}") from None
    return BackedUpGroups(commits=commits, deleted=deleted, cleared=cleared, producers=producers)


async def plan_restore(
    cluster: Cluster,
    backup: Backup,
    source: Timeline,
    point: Point,
    choice: GroupSelector,
    bar: ProgressBar,
    *,
    skip_damaged: bool,
    mapping: TopicMapping = AS_THEY_WERE,
    go_back: bool | None = None,
    ignore_outputs: bool = False,
) -> GroupsPlan:
    offered = {TOPIC: await select(source, point, skip_damaged=skip_damaged)}
    present = {*(await cluster.metadata()).topics, *mapping.names}
    cut = await cut_among_all(backup, offered, point.at, bar, go_back=go_back is not False, present=present)
    edits, doubts = moment_entries(cut, go_back=go_back)
    selection = cut.selections[TOPIC]
    backed_up = await read_groups(selection, bar)
    chosen = choose(backed_up, choice, cut.others)
    check_mapping(chosen, mapping)
    captured, source_cluster = await last_captured(source, selection.catalog), source.info.identity.cluster_id
    translator = Translator(
        cluster=cluster,
        backup=backup,
        bar=bar,
        source_cluster=source_cluster,
        same_cluster=((await cluster.metadata(())).cluster_id or "") == source_cluster,
        at=point.at,
        moment=captured if point.at is None else min(captured, point.at),
        skip_damaged=skip_damaged,
    )
    plan = await _plan_against(cluster, chosen, translator, mapping)
    if not ignore_outputs:
        producers = {group: own for group, own in chosen.producers.items() if group in plan.moves}
        topics = {name: each for name, each in cut.others.items() if name in present}
        await _require_outputs_in_step(cluster, topics, producers, mapping, bar)
    lacking = missing_entries(selection)
    warnings = (*lacking, *doubts, *idle_exclusions(backed_up, choice), *plan.warnings)
    return replace(plan, edits=(*edits, *plan.edits), warnings=warnings)


async def _plan_against(
    cluster: Cluster, chosen: BackedUpGroups, translator: Translator, mapping: TopicMapping
) -> GroupsPlan:
    groups = {key.group for key in chosen.commits}
    known = await _require_idle(cluster, groups)
    names = sorted({mapping.target(key.topic) for key in (*chosen.commits, *chosen.deleted)})
    found = await fetch_all(names, lambda name: retrying(partial(_live_topic, cluster, name)))
    live = {each.name: each for each in found if each}
    ranges = {(name, index): held for name, each in live.items() for index, held in each.ranges.items()}
    positions = await _positions(chosen, live, translator, mapping)
    # Asking about an unknown group would make a new cluster create its offsets topic, even in a dry run.
    current = await fetch_all(known, lambda group: retrying(partial(fetch_offsets, cluster, group)))
    return plan_groups(chosen, ranges, dict(zip(known, current, strict=True)), positions, mapping)


async def _require_outputs_in_step(
    cluster: Cluster,
    cuts: Mapping[str, Selection],
    producers: Mapping[str, Set[int]],
    mapping: TopicMapping,
    bar: ProgressBar,
) -> None:
    refusals = []
    for name in sorted(cuts.keys() - BROKERS_OWN.keys()) if producers else ():
        with suppress(AclDenied):  # the login needs rights only on the topics that the groups read
            live = await retrying(partial(_live_topic, cluster, mapping.target(name)))
            if live and (groups := await groups_out_of_step(cluster, live, cuts[name], producers, bar)):
                refusals.append(entry(Refusal.OUTPUT_OUT_OF_STEP, topic=live.name, groups=groups))
    if refusals:
        raise Stopped(refusals[0], WORDING, more=refusals[1:])


async def _positions(
    chosen: BackedUpGroups, live: Mapping[str, LiveTopic], translator: Translator, mapping: TopicMapping
) -> dict[CommitKey, Position]:
    """Raises `Stopped`, with every topic whose offsets cannot be translated."""
    by_topic: dict[str, dict[CommitKey, Commit]] = {}
    for key, commit in chosen.commits.items():
        if mapping.target(key.topic) in live and not mapping.vouches_for(key.topic):
            by_topic.setdefault(key.topic, {})[key] = commit
    positions: dict[CommitKey, Position] = {}
    refusals = []
    for topic, commits in sorted(by_topic.items()):
        found = await translator.translate(
            topic,
            live[mapping.target(topic)],
            commits,
            cleared_at=chosen.cleared.get(topic),
            timeline=mapping.timelines.get(topic),
        )
        if isinstance(found, Entry):
            refusals.append(found)
        else:
            positions |= found
    if refusals:
        raise Stopped(refusals[0], WORDING, more=refusals[1:])
    return positions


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


async def _live_topic(cluster: Cluster, name: str) -> LiveTopic | None:
    if (topic := await cluster.topic(name)) is None:
        return None
    return LiveTopic(name=name, id=topic_id(topic), ranges=await log_ranges(cluster, topic))
