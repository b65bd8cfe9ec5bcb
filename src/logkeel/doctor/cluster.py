"""Whether brokers, controllers and the quorum answer."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from logkeel.archive.objects.header import shown_id
from logkeel.base.checks import Check, failed, passed, warned
from logkeel.doctor.clock import compare_clocks
from logkeel.errors import LogkeelError, SourceError, SourceUnavailable, UnsupportedVersion
from logkeel.kafka.access import Address, KafkaAccess, Role
from logkeel.kafka.brokers.topology import describe_cluster
from logkeel.kafka.controllers.cluster_id import id_from_controller
from logkeel.kafka.controllers.metadata_log import ANSWER_SECONDS
from logkeel.kafka.controllers.quorum import NotLeader, QuorumClient, QuorumState, describe_quorum
from logkeel.kafka.errors import Acl, AclDenied
from logkeel.kafka.wire.connection import Connection
from logkeel.kafka.wire.dialer import Dialer

_SILENT_VOTER_MS = 30_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Reachability:
    """What came of dialling every listener of one kind."""

    checks: Sequence[Check] = ()
    principal: str | None = None
    """None if no listener let us in."""
    cluster_id: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class _Answer:
    principal: str
    cluster_id: str | None
    named: tuple[Address, ...] = ()


def acl_advice(needs: Acl, principal: str) -> str:
    return f"Allow it with:\n{needs.command(principal)}"


async def reach_brokers(access: KafkaAccess, *, every_broker: bool) -> Reachability:
    """Topics are read from their leaders, so for those `every_broker` that the cluster names must answer."""

    async def ask(connection: Connection) -> _Answer:
        info = await describe_cluster(connection, ())
        named = tuple(info.brokers.values())
        return _Answer(principal=connection.principal, cluster_id=info.cluster_id, named=named)

    dialer, name = Dialer(access, Role.BROKER), "cluster.brokers"
    outcomes = await _dial(dialer, dialer.addresses, ask)
    answers = [outcome for outcome in outcomes if isinstance(outcome, _Answer)]
    named = list(dict.fromkeys(address for answer in answers for address in answer.named))
    unasked = [address for address in named if address not in dialer.addresses and every_broker]
    further = await _dial(dialer, unasked, ask)
    fix = "Every broker's advertised.listeners must be reachable from here, with the same security."
    checks = _summary(name, Role.BROKER, outcomes)
    checks += [failed(name, str(outcome), fix) for outcome in further if isinstance(outcome, LogkeelError)]
    return _reach(name, checks, answers, Role.BROKER)


async def reach_controllers(access: KafkaAccess, *, ask_id: bool) -> Reachability:
    """A controller logs an error when it withholds its id, so that is asked only where brokers cannot be."""

    async def ask(connection: Connection) -> _Answer:
        # Only a request shows that the listener wants a login. The quorum's own check judges the answer.
        with suppress(NotLeader, AclDenied):
            await describe_quorum(connection, timeout=ANSWER_SECONDS)
        cluster_id = await id_from_controller(connection) if ask_id else None
        return _Answer(principal=connection.principal, cluster_id=cluster_id)

    dialer, name = Dialer(access, Role.CONTROLLER), "cluster.controllers"
    outcomes = await _dial(dialer, dialer.addresses, ask)
    answers = [outcome for outcome in outcomes if isinstance(outcome, _Answer)]
    return _reach(name, _summary(name, Role.CONTROLLER, outcomes), answers, Role.CONTROLLER)


async def quorum_checks(quorum: QuorumClient, needs: Acl, principal: str) -> AsyncIterator[Check]:
    before = time.time()
    try:
        state = await quorum.describe()
    except AclDenied:
        yield failed("acl.quorum", f"{principal} may not describe the quorum", acl_advice(needs, principal))
        return
    except (SourceError, UnsupportedVersion) as error:
        fix = "Start a majority of the controllers, and list them all in kafka.bootstrap_controllers."
        if not isinstance(error, SourceUnavailable):
            fix = "The `kafka` section must lead to a KRaft cluster that shows its quorum."
        yield failed("cluster.quorum", str(error), fix)
        return
    after = time.time()
    yield passed("acl.quorum", f"{principal} may describe the quorum")
    # A leader reports itself as caught up at the moment of its answer.
    now = next((voter.last_caught_up_ms for voter in state.voters if voter.id == state.leader_id), None)
    yield _quorum_check(state, now)
    if now is not None:
        yield compare_clocks(
            "clock.cluster", "the leading controller's", now / 1000, before=before, after=after
        )


def _quorum_check(state: QuorumState, now_ms: int | None) -> Check:
    detail = f"node {state.leader_id} leads epoch {state.leader_epoch}, committed to {state.high_watermark}"
    silent = [
        str(voter.id)
        for voter in state.voters
        if voter.id != state.leader_id
        and (voter.log_end_offset < 0 or (now_ms or 0) - (voter.last_fetch_ms or 0) > _SILENT_VOTER_MS)
    ]
    if silent:
        return warned(
            "cluster.quorum",
            f"{detail}; it has not heard lately from voter {', '.join(silent)}",
            "Bring those controllers back: without a majority nothing commits, and nothing is backed up.",
        )
    return passed("cluster.quorum", f"{detail}; voters: {', '.join(str(v.id) for v in state.voters)}")


async def _dial(
    dialer: Dialer, addresses: Sequence[Address], ask: Callable[[Connection], Awaitable[_Answer]]
) -> list[_Answer | LogkeelError]:
    async def dial(address: Address) -> _Answer | LogkeelError:
        try:
            with closing(await dialer.connect(address)) as connection:
                return await ask(connection)
        except LogkeelError as error:
            return error

    return await asyncio.gather(*map(dial, addresses))


def _summary(name: str, role: Role, outcomes: list[_Answer | LogkeelError]) -> list[Check]:
    errors = [outcome for outcome in outcomes if isinstance(outcome, LogkeelError)]
    fix = f"Check {role.value}, the security settings of the `kafka` section, and that the node is up."
    if answers := [outcome for outcome in outcomes if isinstance(outcome, _Answer)]:
        detail = f"{len(answers)} of {len(outcomes)} addresses answer, to {answers[0].principal}"
        return [passed(name, detail), *(warned(name, str(error), fix) for error in errors)]
    return [failed(name, problem, fix) for problem in dict.fromkeys(map(str, errors))]


def _reach(name: str, checks: list[Check], answers: list[_Answer], role: Role) -> Reachability:
    ids = sorted({answer.cluster_id for answer in answers if answer.cluster_id is not None})
    if len(ids) > 1:
        detail = f"the addresses lead to different clusters: {', '.join(map(shown_id, ids))}"
        checks = [*checks, failed(name, detail, f"List the nodes of one cluster in {role.value}.")]
    return Reachability(
        checks=checks,
        principal=answers[0].principal if answers else None,
        cluster_id=ids[0] if len(ids) == 1 else None,
    )
