"""Whether a quorum is alive at the addresses that were given, and what to do instead if it is.

A far snapshot wins any election, so one restored voter would overwrite a living cluster's metadata.
"""

import asyncio
import shlex
import time
from dataclasses import dataclass

from logkeel.errors import Refused, SourceDenied, SourceError, SourceUnavailable
from logkeel.inspection.listing import listed
from logkeel.kafka.access import Address, KafkaAccess, Role
from logkeel.kafka.dialer import Dialer
from logkeel.kafka.quorum import QuorumClient, QuorumState
from logkeel.metadata.ids import id_text
from logkeel.restore.kraft.leap import EPOCH_MARGIN
from logkeel.restore.kraft.plan import Plan

ELECTION_SECONDS = 6.0
"""How long nodes that answer are given to name a leader: a failover takes up to 3.5 s."""
_CAUGHT_UP_MS = 2000
"""Kafka's default fetch timeout. A busy log is always a little ahead of its followers."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Liveness:
    asked: bool
    quorum: QuorumState | None = None
    running_controllers: tuple[Address, ...] = ()
    running_brokers: tuple[Address, ...] = ()

    def describe(self) -> str:
        if not self.asked:
            return (
                "could not check whether a quorum is alive, since no address was given "
                "(--bootstrap-controllers). If a majority of the controllers lives, do NOT restore."
            )
        if self.quorum:
            return f"alive, led by node {self.quorum.leader_id} in epoch {self.quorum.leader_epoch}."
        if self.running_controllers:
            running = listed([str(address) for address in self.running_controllers])
            return (
                f"no leader, but a controller runs at {running}. Stop it unless it has this plan's snapshot."
            )
        if self.running_brokers:
            return "brokers run, and they reach no leader."
        return "nothing answers at the given addresses. Make sure that this is not just the network."


async def probe(access: KafkaAccess, *, patience: float = ELECTION_SECONDS) -> Liveness:
    if not (access.controllers or access.brokers):
        return Liveness(asked=False)
    try:
        controllers, brokers = await asyncio.gather(
            _answering(access, Role.CONTROLLER), _answering(access, Role.BROKER)
        )
        quorum = await _await_leader(access, patience) if controllers or brokers else None
    except SourceDenied as error:
        raise Refused(
            f"a node is running, and will not say whether its quorum is alive: {error}. Mend that, or leave "
            "out the addresses once you are sure that every controller is stopped"
        ) from None
    return Liveness(asked=True, quorum=quorum, running_controllers=controllers, running_brokers=brokers)


def is_restored_by(quorum: QuorumState, plan: Plan) -> bool:
    in_its_epochs = plan.far.epoch < quorum.leader_epoch < plan.far.epoch + EPOCH_MARGIN
    return in_its_epochs and plan.far.offset < quorum.high_watermark


def awaits_voter(quorum: QuorumState, plan: Plan, node_id: int) -> bool:
    """Whether this is the quorum that the plan restored, and its leader has never heard from this voter."""
    unheard = any(voter.id == node_id and voter.log_end_offset < 0 for voter in quorum.voters)
    return unheard and is_restored_by(quorum, plan)


def lost_disk_advice(quorum: QuorumState, node_id: int, cluster_id: str, access: KafkaAccess) -> str:
    others = [voter for voter in quorum.voters if voter.id != node_id]
    newest = max((voter.last_caught_up_ms or 0 for voter in quorum.voters), default=0)
    caught_up = [
        voter.id
        for voter in others
        if voter.id == quorum.leader_id
        or (voter.last_caught_up_ms and newest - voter.last_caught_up_ms <= _CAUGHT_UP_MS)
        or (voter.last_caught_up_ms is None and voter.log_end_offset >= quorum.high_watermark)
    ]
    lines = [
        f"the quorum is alive: node {quorum.leader_id} leads it in epoch {quorum.leader_epoch}. "
        "A backup must not be used, since its snapshot would win the next election and erase every "
        "later change.",
        "To rewind the cluster on purpose, stop every controller first.",
    ]
    if quorum.leader_id == node_id:
        return "\n".join([*lines, f"Node {node_id} is that leader, so it has not lost its disk."])
    own = next((voter for voter in quorum.voters if voter.id == node_id), None)
    dynamic = any(voter.directory_id for voter in quorum.voters)
    tally = f"{len(caught_up)} of {len(quorum.voters)} voters ({listed(caught_up)})"
    if 2 * len(caught_up) > len(quorum.voters):
        verdict = f"The majority has caught up without it: {tally}. It is safe to go on."
    else:
        verdict = f"The majority has NOT caught up without it: only {tally}. Wait, and run this again."
    flag, given = ("controller", access.controllers) if access.controllers else ("server", access.brokers)
    addresses = ",".join(map(str, given.addresses if given else ()))
    tool = f"kafka-metadata-quorum.sh --bootstrap-{flag} {shlex.quote(addresses)}"
    formatting = (
        f"kafka-storage.sh format {shlex.quote(f'--cluster-id={cluster_id}')} --config server.properties"
    )
    steps = [
        f"Keep node {node_id} stopped until a majority shows no lag:\n       {tool} describe --replication",
        "Format its empty disk. On a combined node whose other directories survive, add --ignore-formatted:\n"
        f"       {formatting}{' --no-initial-controllers' if dynamic else ''}",
        f"Start node {node_id}, and wait until it shows no lag{' as an observer' if dynamic else ''}.",
    ]
    if own and own.directory_id:
        steps.append(
            f"Remove the voter that had the lost disk:\n       {tool} remove-controller "
            f"--controller-id {node_id} "
            f"--controller-directory-id={id_text(own.directory_id.bytes)}"
        )
    if dynamic:
        steps.append(
            f"On node {node_id}, add it again:\n       {tool} --command-config server.properties "
            "add-controller"
        )
    kind = "dynamic" if dynamic else "static"
    lines += ["", f"If node {node_id} has lost its disk, this {kind} quorum refills it. {verdict}"]
    return "\n".join([*lines, *(f"  {number}. {step}" for number, step in enumerate(steps, 1))])


async def _answering(access: KafkaAccess, role: Role) -> tuple[Address, ...]:
    if not (access.controllers if role is Role.CONTROLLER else access.brokers):
        return ()
    dialer = Dialer(access, role)

    async def answers(address: Address) -> bool:
        try:
            (await dialer.connect(address)).close()
        except SourceUnavailable:
            return False
        return True

    found = await asyncio.gather(*map(answers, dialer.addresses))
    return tuple(address for address, up in zip(dialer.addresses, found, strict=True) if up)


async def _await_leader(access: KafkaAccess, patience: float) -> QuorumState | None:
    deadline = time.monotonic() + patience
    async with QuorumClient(access) as client:
        while True:
            try:
                return await client.describe()
            except SourceDenied:
                raise
            except SourceError:
                if time.monotonic() >= deadline:
                    return None
            await asyncio.sleep(0.25)
