"""Whether a cluster whose quorum lives serves, and what to do for a voter that it has lost."""

from collections.abc import Mapping

from logkeel.base.checks import Check, failed, passed, skipped, warned
from logkeel.base.listing import listed
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.topology import ClusterInfo
from logkeel.kafka.controllers.quorum import QuorumState
from logkeel.live import settings as live_settings
from logkeel.recovery.reports import Report
from logkeel.restore.kraft.finish.check import guarded
from logkeel.restore.kraft.hold import is_note
from logkeel.restore.kraft.lost_disk import lost_disk_advice

_ABSENT_MS = 5000


async def check_health(
    access: KafkaAccess, quorum: QuorumState, reports: Mapping[int, Report]
) -> list[Check]:
    cluster_id = quorum.cluster_id

    async def of_brokers() -> list[Check]:
        nonlocal cluster_id
        async with Cluster(access) as cluster:
            info = await cluster.metadata(None)
            cluster_id = info.cluster_id
            checks = judge_partitions(info)
            if any(is_note(entity) for entity, _ in await live_settings.quotas(await cluster.any_broker())):
                fix = "Run `logkeel restore kraft --finish`."
                return [failed("partitions", "a restore by hand has not been finished", fix)]
            return checks

    partitions = await guarded("partitions", of_brokers)
    records = skipped(
        "records",
        "not compared. What was only on a lost disk is gone; `logkeel verify` compares with the backup",
    )
    return [*judge_voters(quorum, reports, cluster_id or "CLUSTER_ID", access), *partitions, records]


def judge_voters(
    quorum: QuorumState, reports: Mapping[int, Report], cluster_id: str, access: KafkaAccess
) -> list[Check]:
    now = max((each.last_fetch_ms or 0 for each in quorum.voters), default=0)
    absent = {
        each.id
        for each in quorum.voters
        if each.id != quorum.leader_id
        and (each.log_end_offset < 0 or now - (each.last_fetch_ms or now) > _ABSENT_MS)
    }
    checks = [
        warned(
            "nodes",
            f"node {node} waits in its pre-start step",
            "Start it without --replace." if report.has_log else "Its own log says what it waits for.",
        )
        for node, report in reports.items()
    ]
    for node in sorted(absent - reports.keys()):
        advice = lost_disk_advice(quorum, node, cluster_id, access)
        fix = f"Start it. On an empty disk, `logkeel prestart` waits until that is safe. By hand:\n{advice}"
        checks.append(warned("quorum", f"voter {node} does not follow the leader", fix))
    return (
        checks
        if absent
        else [passed("quorum", f"all {len(quorum.voters)} voter(s) follow the leader"), *checks]
    )


def judge_partitions(info: ClusterInfo) -> list[Check]:
    partitions = [
        (f"{topic.name}-{each.index}", each) for topic in info.topics.values() for each in topic.partitions
    ]
    down = listed(sorted(info.holders - info.brokers.keys()))
    fix = f"Start broker {down}." if down else "See their brokers' logs."
    if names := [name for name, each in partitions if each.leader is None]:
        return [failed("partitions", f"{len(names)} have no leader: {listed(names, 8)}", fix)]
    if names := [name for name, each in partitions if set(each.replicas) - set(each.in_sync)]:
        return [warned("partitions", f"{len(names)} have an incomplete ISR: {listed(names, 8)}", fix)]
    return [passed("partitions", f"all {len(partitions)} have a leader and a full ISR")]
