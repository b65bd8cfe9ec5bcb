"""Comparing a running cluster with the snapshot that it was restored from.

A quorum can look healthy while no broker follows it, so each finding comes from the brokers themselves.
Nothing is changed, and no value of a config is printed.
"""

from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping
from contextlib import suppress
from typing import TypeVar

from logkeel.base.checks import Check, failed, passed, skipped, warned
from logkeel.base.listing import listed
from logkeel.errors import SourceDenied, SourceError, UnsupportedVersion
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.topology import ClusterInfo
from logkeel.kafka.controllers.quorum import QuorumClient, QuorumState
from logkeel.live import settings as live_settings
from logkeel.metadata.describe.diff import RETIRED_TOPIC_CONFIGS
from logkeel.metadata.records.ids import id_text
from logkeel.metadata.state.cluster import ClusterState
from logkeel.restore.kraft.far_position import EPOCH_MARGIN, OFFSET_MARGIN
from logkeel.restore.kraft.finish.elections import Waivers
from logkeel.restore.kraft.finish.records_check import check_records
from logkeel.restore.kraft.hold import is_note
from logkeel.restore.kraft.plan import Plan

_K = TypeVar("_K", bound=Hashable)

_FETCHING_MS = 5000
_DEFAULT_SESSION_SECONDS = 9.0
_FINISH = (
    "Run `logkeel restore kraft --finish`. Elect no leader by hand: the others would erase what it lacks."
)
_SINCE = "If nobody has changed this since the restore, the brokers do not follow the restored quorum."


async def check_cluster(
    plan: Plan | None, state: ClusterState | None, access: KafkaAccess, waivers: Waivers
) -> list[Check]:
    """`state` is the plan's, as it should be once nothing is held. Without them, less can be compared."""
    async with QuorumClient(access) as quorum, Cluster(access) as cluster:
        holding = False

        async def of_quorum() -> list[Check]:
            found = await quorum.describe()
            checks = judge_quorum(plan, found, waivers.brokers) if plan else [judge_unplanned_quorum(found)]
            return checks + judge_registrations(found, await cluster.metadata(None), waivers.brokers)

        async def of_topics() -> list[Check]:
            nonlocal holding
            info = await cluster.metadata(None)
            if plan and info.cluster_id != plan.source.cluster_id:
                detail = f"the brokers are of cluster {info.cluster_id}, not {plan.source.cluster_id}"
                return [failed("topics", detail, "Give the restored cluster's --bootstrap-servers.")]
            quotas = await live_settings.quotas(await cluster.any_broker())
            holding = any(is_note(entity) for entity, _ in quotas)
            return [
                *([compare_topics(state, info)] if state else []),
                *judge_partitions(state, info, waivers.brokers, holding=holding),
                *await check_records(cluster, info, plan, state, waivers.topics),
            ]

        checks = await guarded("quorum", of_quorum)
        checks += await guarded("topics", of_topics)
        if holding:
            return [
                *checks,
                skipped("metadata", "configs, ACLs, users and quotas are compared after --finish"),
            ]
        if state:
            return checks + await check_served(cluster, state)
    lacking = "--store" if plan else "--plan and --store"
    return [
        *checks,
        skipped("metadata", f"topics, configs, ACLs, users and quotas are compared with {lacking}"),
    ]


async def check_served(cluster: Cluster, state: ClusterState, fix: str = _SINCE) -> list[Check]:
    """Configs, ACLs, users and quotas. `fix` is the advice that goes with a difference."""

    async def of_configs() -> list[Check]:
        found = await live_settings.configs(cluster, state)
        # An upgraded cluster's log keeps configs that its brokers no longer know.
        expected = {
            key: found[key] if key in found and live_settings.same_value(value, found[key]) else value
            for key, value in live_settings.expected_configs(state).items()
            if key in found or key[1] not in RETIRED_TOPIC_CONFIGS
        }
        return [compared("configs", expected, found, live_settings.describe_config, fix)]

    async def of_acls() -> list[Check]:
        if (found := await live_settings.acls(await cluster.any_broker())) is None and not state.acls:
            return [passed("acls", "the brokers have no authorizer, and the plan has no ACL")]
        return [
            compared("acls", live_settings.expected_acls(state), found or {}, live_settings.Acl.describe, fix)
        ]

    async def of_users() -> list[Check]:
        found = await live_settings.scram_users(await cluster.any_broker())
        return [
            compared("users", live_settings.expected_scram_users(state), found, lambda key: key.user, fix)
        ]

    async def of_quotas() -> list[Check]:
        quotas = await live_settings.quotas(await cluster.any_broker())
        found = {key: value for key, value in quotas.items() if not is_note(key[0])}
        return [
            compared("quotas", live_settings.expected_quotas(state), found, live_settings.describe_quota, fix)
        ]

    questions = {"configs": of_configs, "acls": of_acls, "users": of_users, "quotas": of_quotas}
    return [check for name, ask in questions.items() for check in await guarded(name, ask)]


def judge_unplanned_quorum(quorum: QuorumState) -> Check:
    if quorum.leader_epoch < EPOCH_MARGIN:
        fix = "Stop every controller, and start each on the directory that the restore wrote."
        return failed("quorum", f"{_where(quorum)}, which no restored quorum does", fix)
    if absent := [each.id for each in quorum.voters if each.log_end_offset < OFFSET_MARGIN]:
        detail = f"{_where(quorum)}, but voter {listed(absent)} has not passed the snapshot"
        return failed("quorum", detail, "Restore it with the same plan, and start it.")
    return passed("quorum", _where(quorum))


def _where(quorum: QuorumState) -> str:
    return f"node {quorum.leader_id} leads in epoch {quorum.leader_epoch}, at offset {quorum.high_watermark}"


def judge_quorum(plan: Plan, quorum: QuorumState, excused: Collection[int] = ()) -> list[Check]:
    where = _where(quorum)
    if quorum.leader_epoch <= plan.far.epoch or quorum.high_watermark <= plan.far.offset:
        fix = "Stop every controller, and start each on the directory that this plan wrote."
        return [failed("quorum", f"{where}, which is before the plan's snapshot", fix)]
    if quorum.leader_epoch >= plan.far.epoch + EPOCH_MARGIN:
        return [
            failed("quorum", f"{where}, which comes from a later restore", "Check with that one's --plan.")
        ]
    past = {each.id for each in (*quorum.voters, *quorum.observers) if each.log_end_offset > plan.far.offset}
    voters = {each.id for each in plan.voters} | {each.id for each in quorum.voters}
    checks = [passed("quorum", where)]
    if absent := sorted(voters - past):
        detail = f"{where}, but voter {listed(absent)} has not passed the snapshot"
        verdict = failed if set(absent) - set(excused) else warned
        checks = [verdict("quorum", detail, "Restore it with this plan, and start it.")]
    behind = sorted(set(plan.brokers) - past)
    fix = "Restart it, and check the controllers' addresses in its configuration."
    if not behind:
        return [*checks, passed("brokers", f"all {len(plan.brokers)} have fetched past the snapshot")]
    verdict = failed if set(behind) - {*plan.retired, *excused} else warned
    return [*checks, verdict("brokers", f"broker {listed(behind)} has not fetched past the snapshot", fix)]


def judge_registrations(quorum: QuorumState, info: ClusterInfo, excused: Collection[int] = ()) -> list[Check]:
    """A broker that registered after the backup's end goes on fetching, and is fenced for good."""
    now = max((each.last_fetch_ms or 0 for each in (*quorum.voters, *quorum.observers)), default=0)
    fetching = {each.id for each in quorum.observers if now - (each.last_fetch_ms or 0) < _FETCHING_MS}
    if not (fenced := sorted((fetching & info.holders) - {*info.brokers, *excused})):
        return []
    detail = f"broker {listed(fenced)} runs, and is fenced"
    return [
        failed("brokers", detail, "Unless it is still starting, restart it. Kill it if it does not stop.")
    ]


async def session_seconds(access: KafkaAccess) -> float:
    """For how long a new quorum takes a broker for alive, though it rejects its heartbeats."""
    seconds = _DEFAULT_SESSION_SECONDS
    with suppress(SourceError):
        async with Cluster(access) as cluster:
            node = min((await cluster.metadata(())).brokers)
            told = await live_settings.setting_of(
                await cluster.broker(node), node, "broker.session.timeout.ms"
            )
        seconds = max(seconds, int(told or 0) / 1000)
    return seconds * 1.25  # the controller looks only now and then


def compare_topics(state: ClusterState, info: ClusterInfo) -> Check:
    expected = {topic.name: (topic.id, len(topic.partitions)) for topic in state.topics.values()}
    found = {name: (t.id and id_text(t.id.bytes), len(t.partitions)) for name, t in info.topics.items()}
    return compared("topics", expected, found, str, _SINCE)


def judge_partitions(
    state: ClusterState | None, info: ClusterInfo, excused: Collection[int] = (), *, holding: bool = False
) -> list[Check]:
    """`holding`: the cluster has notes on held partitions."""
    leaderless, shrunk, stale = [], [], []
    for topic in info.topics.values():
        planned = state.topics.get(id_text(topic.id.bytes)) if state and topic.id else None
        for live in topic.partitions:
            name, restored = f"{topic.name}-{live.index}", planned and planned.partitions.get(live.index)
            if restored and 0 <= live.leader_epoch < restored.leader_epoch:
                stale.append(name)
            elif live.leader is None:
                leaderless.append(name)
            elif set(live.replicas) - {*live.in_sync, *excused}:
                shrunk.append(name)
    down = listed(sorted(info.holders - {*info.brokers, *excused}))
    start = f"Start broker {down}, or restart it if it runs." if down else "See their brokers' logs."
    faults = [
        (stale, "have a leader epoch from before the restore", "Restart the brokers."),
        (leaderless, "have no leader", _FINISH if holding else start),
        (shrunk, "have an incomplete ISR", f"{start} Or --wait longer for them to catch up."),
    ]
    checks = [
        failed("partitions", f"{len(names)} {what}: {listed(names, 8)}", fix)
        for names, what, fix in faults
        if names
    ]
    if holding and not leaderless:
        checks.append(failed("partitions", "the hold's changes are not all put back", _FINISH))
    absent = sorted(info.holders.intersection(excused))
    but = f", but for broker {listed(absent)}" if absent else ""
    return checks or [passed("partitions", f"each has a leader and a full ISR{but}")]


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
        key
        for key in expected.keys() & found.keys()
        if found[key] not in (expected[key], live_settings.HIDDEN)
    ]
    if missing or other:
        faults = (
            f"{what}: {some(keys)}" for what, keys in (("missing", missing), ("different", other)) if keys
        )
        return failed(name, "; ".join(faults), fix)
    if extra := found.keys() - expected.keys():
        return warned(name, f"all {len(expected)} match, and there are more: {some(extra)}", fix)
    return passed(name, f"all {len(expected)} match")
