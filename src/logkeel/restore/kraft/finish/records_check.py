"""Whether a restored cluster serves the records that it is known to have had. Nothing is changed."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from logkeel.base.checks import Check, failed, passed, warned
from logkeel.base.listing import listed
from logkeel.errors import SourceUnavailable
from logkeel.kafka.brokers import replica_logs as logs
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.partitions import Partition
from logkeel.kafka.brokers.replica_logs import ANY_EPOCH, EMPTY, LogEnd
from logkeel.kafka.brokers.topology import ClusterInfo, PartitionInfo
from logkeel.metadata.state.cluster import ClusterState
from logkeel.restore.kraft.edits import LEADER_EPOCH_MARGIN
from logkeel.restore.kraft.hold import KnownEnd
from logkeel.restore.kraft.plan import Plan

RECORDS = "records"

_LOOK = (
    "Write nothing to them. On each broker's host, --check --salvage DIR looks for directories that were set "
    "aside. If the records are gone, --accept-loss TOPIC says so."
)


@dataclass(slots=True, kw_only=True)
class Measured:
    starts: dict[Partition, int] = field(default_factory=dict)
    high_watermarks: dict[Partition, int] = field(default_factory=dict)
    inherited: dict[Partition, LogEnd] = field(default_factory=dict)
    """Where the leader's records from before the restore end. New ones cannot hide a loss from that."""
    ends: dict[int, dict[Partition, int]] = field(default_factory=lambda: defaultdict(dict))
    """By broker, and read after the high watermarks."""


async def check_records(
    cluster: Cluster,
    info: ClusterInfo,
    plan: Plan | None,
    state: ClusterState | None,
    accepted: Collection[str],
) -> list[Check]:
    led = {
        Partition(topic.name, each.index): each
        for topic in info.topics.values()
        for each in topic.partitions
        if each.leader is not None
    }
    reached = {
        Partition(name, number): each
        for name, partitions in (plan.reached if plan else {}).items()
        for number, each in partitions.items()
    }
    before = {key: _last_old_epoch(key, led[key], state) for key in reached if key in led}
    measured = await _measure(cluster, info, led, before)
    return judge_records(led, measured, reached, plan.with_records if plan else (), accepted)


def judge_records(
    led: Mapping[Partition, PartitionInfo],
    measured: Measured,
    reached: Mapping[Partition, KnownEnd],
    with_records: Collection[str],
    accepted: Collection[str] = (),
) -> list[Check]:
    marks = measured.high_watermarks
    unserved = [key for key in (*reached, *led) if key not in marks]
    short, behind = [], list[str]()
    for key, known in reached.items():
        inherited = measured.inherited.get(key, EMPTY)
        if key in marks and known.exceeds(inherited):
            short.append((key, f"{key} at {inherited.offset} of {known.offset}"))
        elif marks.get(key, known.offset) < min(known.offset, inherited.offset):
            unserved.append(key)
    for key, mark in marks.items():
        behind += (f"{key} on broker {n}" for n in led[key].in_sync if measured.ends[n].get(key, -1) < mark)
    serving = {key.topic for key, mark in marks.items() if mark > measured.starts.get(key, 0)}
    emptied = sorted(set(with_records) - serving - {key.topic for key in unserved})

    checks = []
    if lost := [text for key, text in short if key.topic not in accepted]:
        checks.append(
            failed(RECORDS, f"{len(lost)} partition(s) end before what was seen: {listed(lost, 8)}", _LOOK)
        )
    if names := [name for name in emptied if name not in accepted]:
        checks.append(failed(RECORDS, f"topic {listed(names, 8)} had records, and serves none", _LOOK))
    if behind:
        fix = "Stop that broker: if it were elected, the others would erase what it lacks."
        checks.append(
            failed(
                RECORDS, f"{len(behind)} in-sync replica(s) are short, or silent: {listed(behind, 8)}", fix
            )
        )
    if names := sorted(map(str, set(unserved))):
        fix = "They need a leader, and enough replicas in sync."
        checks.append(
            failed(RECORDS, f"{len(names)} partition(s) do not serve their records: {listed(names, 8)}", fix)
        )
    if names := sorted({*(key.topic for key, _ in short), *emptied} & set(accepted)):
        fix = "`logkeel restore topic` brings back what a topic's own backup holds."
        checks.append(warned(RECORDS, f"topic {listed(names, 8)} has lost records, as you accepted", fix))
    seen = f"all {len(reached)} partition(s) with a known end reach it, and " if reached else ""
    return checks or [passed(RECORDS, f"{seen}no in-sync replica is short")]


def _last_old_epoch(key: Partition, live: PartitionInfo, state: ClusterState | None) -> int:
    """Without the plan's state it is a guess, which holds for the first few hundred elections."""
    topic = state.topic_named(key.topic) if state else None
    epoch = topic.partitions[key.number].leader_epoch if topic else live.leader_epoch
    return max(epoch - LEADER_EPOCH_MARGIN // 2, 0)


async def _measure(
    cluster: Cluster,
    info: ClusterInfo,
    led: Mapping[Partition, PartitionInfo],
    before: Mapping[Partition, int],
) -> Measured:
    measured = Measured()

    async def as_leader(node: int) -> None:
        own = [key for key, each in led.items() if each.leader == node]
        with suppress(SourceUnavailable):
            connection = await cluster.broker(node)
            asked = {key: before[key] for key in own if key in before}
            ends = await logs.epoch_ends(connection, asked)
            for key, end in ends.items():
                # The very epoch that was asked for means that the log has none from before the restore.
                measured.inherited[key] = (
                    end._replace(epoch=-1) if end and end.epoch == asked[key] else end or EMPTY
                )
            measured.starts.update(await logs.log_starts(connection, own))
            marks = await logs.high_watermarks(
                connection, (key for key in own if key in ends or key not in asked)
            )
            measured.high_watermarks.update(marks)

    async def as_replica(node: int) -> None:
        own = {key: ANY_EPOCH for key, each in led.items() if node in each.in_sync}
        with suppress(SourceUnavailable):
            measured.ends[node] = await logs.log_ends(await cluster.broker(node), own)

    await asyncio.gather(*map(as_leader, info.brokers))
    await asyncio.gather(*map(as_replica, info.brokers))
    return measured
