"""Comparing a running cluster with the snapshot that it was restored from.

A quorum can look healthy while no broker follows it, so each finding comes from the brokers themselves.
Nothing is changed, and no value of a config is printed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from logkeel.errors import SourceDenied, SourceError, UnsupportedVersion
from logkeel.formats.kraft_files import META_PROPERTIES, PARTITION_FOLDER
from logkeel.inspection.checks import Check, failed, passed, skipped, warned
from logkeel.inspection.listing import listed
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.cluster import Cluster
from logkeel.kafka.quorum import QuorumClient, QuorumState
from logkeel.kafka.topology import ClusterInfo
from logkeel.metadata.diff import RETIRED_TOPIC_CONFIGS
from logkeel.metadata.ids import id_text
from logkeel.metadata.state import ClusterState
from logkeel.restore.kraft import served
from logkeel.restore.kraft.disks import PARTITION_DIRECTORY, reading
from logkeel.restore.kraft.leap import EPOCH_MARGIN
from logkeel.restore.kraft.plan import Plan

STRAYS = "strays"

_K = TypeVar("_K", bound=Hashable)

_SINCE = "If nobody has changed this since the restore, the brokers do not follow the restored quorum."


async def check_cluster(
    plan: Plan, state: ClusterState, access: KafkaAccess, folders: Sequence[Path]
) -> list[Check]:
    """`folders` are brokers' log directories on this host."""
    async with QuorumClient(access) as quorum, Cluster(access) as cluster:

        async def of_quorum() -> list[Check]:
            return judge_quorum(plan, state, await quorum.describe())

        async def of_topics() -> list[Check]:
            return judge_topics(plan, state, await cluster.metadata(None))

        checks = await guarded("quorum", of_quorum)
        checks += await guarded("topics", of_topics)
        checks += await check_served(cluster, state)
    return [*checks, await asyncio.to_thread(judge_strays, plan, folders)]


async def check_served(cluster: Cluster, state: ClusterState, fix: str = _SINCE) -> list[Check]:
    """Configs, ACLs, users and quotas. `fix` is the advice that goes with a difference."""

    async def of_configs() -> list[Check]:
        found = await served.configs(cluster, state)
        # An upgraded cluster's log keeps configs that its brokers no longer know.
        expected = {
            key: value
            for key, value in served.expected_configs(state).items()
            if key in found or key[2] not in RETIRED_TOPIC_CONFIGS
        }
        return [compared("configs", expected, found, " ".join, fix)]

    async def of_acls() -> list[Check]:
        if (found := await served.acls(cluster)) is None and not state.acls:
            return [passed("acls", "the brokers have no authorizer, and the plan has no ACL")]
        return [compared("acls", served.expected_acls(state), found or {}, served.Acl.describe, fix)]

    async def of_users() -> list[Check]:
        found = await served.scram_users(cluster)
        return [compared("users", served.expected_scram_users(state), found, lambda key: key.user, fix)]

    async def of_quotas() -> list[Check]:
        found = await served.quotas(cluster)
        return [compared("quotas", served.expected_quotas(state), found, served.describe_quota, fix)]

    questions = {"configs": of_configs, "acls": of_acls, "users": of_users, "quotas": of_quotas}
    return [check for name, ask in questions.items() for check in await guarded(name, ask)]


def judge_quorum(plan: Plan, state: ClusterState, quorum: QuorumState) -> list[Check]:
    where = f"node {quorum.leader_id} leads in epoch {quorum.leader_epoch}, at offset {quorum.high_watermark}"
    if quorum.leader_epoch <= plan.far.epoch or quorum.high_watermark <= plan.far.offset:
        fix = "Stop every controller, and start each on the directory that this plan wrote."
        return [failed("quorum", f"{where}, which is before the plan's snapshot", fix)]
    if quorum.leader_epoch >= plan.far.epoch + EPOCH_MARGIN:
        return [
            failed("quorum", f"{where}, which comes from a later restore", "Check with that one's --plan.")
        ]
    past = {each.id for each in (*quorum.voters, *quorum.observers) if each.log_end_offset > plan.far.offset}
    voters = {each.id for each in plan.voters} | {each.id for each in quorum.voters}
    # A broker that was fenced in the backup and holds nothing was probably retired long ago.
    holders = {node for _, partition in state.partitions() for node in partition.replicas}
    checks = [passed("quorum", where)]
    if absent := sorted(voters - past):
        detail = f"{where}, but voter {listed(absent)} has not passed the snapshot"
        checks = [failed("quorum", detail, "Restore it with this plan, and start it.")]
    behind = sorted(set(plan.brokers) - past)
    fix = "Restart it, and check the controllers' addresses in its configuration."
    if not behind:
        return [*checks, passed("brokers", f"all {len(plan.brokers)} have fetched past the snapshot")]
    verdict = failed if holders.intersection(behind) or len(behind) == len(plan.brokers) else warned
    return [*checks, verdict("brokers", f"broker {listed(behind)} has not fetched past the snapshot", fix)]


def judge_topics(plan: Plan, state: ClusterState, info: ClusterInfo) -> list[Check]:
    if info.cluster_id != plan.source.cluster_id:
        detail = f"the brokers are of cluster {info.cluster_id}, not {plan.source.cluster_id}"
        return [failed("topics", detail, "Give the restored cluster's --bootstrap-servers.")]
    expected = {topic.name: (topic.id, len(topic.partitions)) for topic in state.topics.values()}
    found = {name: (t.id and id_text(t.id.bytes), len(t.partitions)) for name, t in info.topics.items()}
    leaderless, shrunk, stale = [], [], []
    for topic, partition in state.partitions():
        if found.get(topic.name) != expected[topic.name]:
            continue
        live = info.topics[topic.name].partitions[partition.partition_id]
        name = f"{topic.name}-{partition.partition_id}"
        if 0 <= live.leader_epoch < partition.leader_epoch:
            stale.append(name)
        elif live.leader is None:
            leaderless.append(name)
        elif set(live.replicas) - set(live.in_sync):
            shrunk.append(name)
    faults = [
        (stale, "have a leader epoch from before the restore", "Restart the brokers."),
        (
            leaderless,
            "have no leader",
            "Start their brokers. If one is gone for good, elect a leader uncleanly.",
        ),
        (shrunk, "have an incomplete ISR", "Start their brokers, or --wait longer for them to catch up."),
    ]
    partitions = [
        failed("partitions", f"{len(names)} {what}: {listed(names, 8)}", fix)
        for names, what, fix in faults
        if names
    ]
    healthy = passed("partitions", "each has a leader and a full ISR")
    return [compared("topics", expected, found, str, _SINCE), *(partitions or [healthy])]


def judge_strays(plan: Plan, folders: Sequence[Path]) -> Check:
    if not folders:
        return skipped(STRAYS, "brokers do not report them: pass --salvage DIR on each broker's host")
    foreseen = {(stray.topic, stray.partition) for stray in plan.strays}
    new, unlike = [], []
    for folder in (each.parent if each.name == PARTITION_FOLDER else each for each in folders):
        with reading(folder):
            names = sorted(path.name for path in folder.iterdir())
        if META_PROPERTIES not in names:
            unlike.append(str(folder))
        for named in filter(None, map(PARTITION_DIRECTORY.fullmatch, names)):
            known = named[0] in plan.old_strays or (named["topic"], int(named["partition"])) in foreseen
            if named["fate"] in ("stray", "delete") and not known:
                new.append(str(folder / named[0]))
    if unlike and not new:
        return warned(
            STRAYS, f"{listed(unlike)} holds no {META_PROPERTIES}", "Give each of the broker's log.dirs."
        )
    if not new:
        return passed(STRAYS, f"none in {listed([str(folder) for folder in folders])} but the plan's")
    fix = "Copy any -delete directory away NOW: it is erased within a minute. A new plan can --adopt them."
    return failed(STRAYS, f"the plan did not foresee {listed(new, 8)}", fix)


async def guarded(name: str, ask: Callable[[], Awaitable[list[Check]]]) -> list[Check]:
    try:
        return await ask()
    except UnsupportedVersion as error:
        return [skipped(name, str(error))]
    except SourceError as error:
        fix = (
            "Use a login that may describe this." if isinstance(error, SourceDenied) else "Start the cluster."
        )
        return [failed(name, f"could not be read: {error}", fix)]


def compared(
    name: str,
    expected: Mapping[_K, object],
    found: Mapping[_K, object],
    describe: Callable[[_K], str],
    fix: str,
) -> Check:
    """What the cluster has beyond the plan is only a warning: it is in use again."""

    def some(keys: Collection[_K]) -> str:
        return listed(sorted(map(describe, keys)), 8)

    missing = expected.keys() - found.keys()
    other = [
        key for key in expected.keys() & found.keys() if found[key] not in (expected[key], served.HIDDEN)
    ]
    if missing or other:
        faults = (
            f"{what}: {some(keys)}" for what, keys in (("missing", missing), ("different", other)) if keys
        )
        return failed(name, "; ".join(faults), fix)
    if extra := found.keys() - expected.keys():
        return warned(name, f"all {len(expected)} match, and there are more: {some(extra)}", fix)
    return passed(name, f"all {len(expected)} match")
