"""Booting Kafka from a restored state, and comparing what it then holds with the backup.

There are two witnesses. The broker's answers show what clients would see. Kafka's own snapshot shows what no
request tells: passwords, SCRAM keys, tokens, each broker's configs, epochs and producer ids.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from logkeel.base.checks import Check, failed, passed, skipped
from logkeel.base.listing import listed
from logkeel.drill.installation import Installation
from logkeel.drill.isolation import IsolatedState, isolate
from logkeel.drill.report import KafkaResult
from logkeel.drill.scratch import Scratch
from logkeel.drill.server import Server, launched, reserved_ports
from logkeel.errors import LogkeelError, MalformedData, SourceError, UnsupportedVersion
from logkeel.formats.kafka.kraft_files import parse_snapshot_name
from logkeel.kafka.access import Role
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.topology import ClusterInfo, describe_cluster
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.kafka.wire.dialer import Dialer
from logkeel.metadata.describe.diff import disagreements
from logkeel.metadata.records import versions
from logkeel.metadata.records.ids import id_text
from logkeel.metadata.state.cluster import ClusterState, ConfigType
from logkeel.metadata.state.snapshot import load_snapshot
from logkeel.restore.kraft.finish.check import check_served, compared, guarded
from logkeel.restore.kraft.plan import Plan
from logkeel.restore.kraft.voters import new_directory_id

_T = TypeVar("_T")

_PAUSE = 0.1
_DIFFERS = "Drill with the release that the cluster runs. If this is that one, a restore would differ too."


class _Stopped(LogkeelError):
    """Kafka exited, or ran out of time."""


async def boot(
    scratch: Scratch, installation: Installation, plan: Plan, state: ClusterState, timeout: float
) -> KafkaResult:
    checks: list[Check] = []
    seconds = None
    with reserved_ports() as ports:
        isolated = isolate(state, ports, new_directory_id())
        with launched(scratch, installation, plan, isolated, timeout) as server:
            started = time.monotonic()
            try:
                await _wait_for(server, "serve", timeout, lambda: _serves(server))
                seconds = round(time.monotonic() - started, 3)
                checks += await _ask(server, plan)
                checks.append(
                    await _wait_for(
                        server, "write a snapshot", timeout, lambda: _check_written_snapshot(server, plan)
                    )
                )
            except _Stopped as error:
                detail = "\n".join([str(error), *server.last_words()])
                checks.append(failed("boot", detail, _advice(detail, state)))
            else:
                faults = server.faults()
                clean = passed("faults", "Kafka logged no metadata fault")
                checks.append(failed("faults", "\n".join(faults), _DIFFERS) if faults else clean)
    return KafkaResult(version=installation.version, boot_seconds=seconds, checks=tuple(checks))


def compare_topics(state: ClusterState, info: ClusterInfo) -> Check:
    expected = {
        topic.name: (topic.id, {number: each.replicas for number, each in topic.partitions.items()})
        for topic in state.topics.values()
    }
    found = {
        name: (topic.id and id_text(topic.id.bytes), {each.index: each.replicas for each in topic.partitions})
        for name, topic in info.topics.items()
    }
    return compared("topics", expected, found, str, _DIFFERS)


def compare_snapshot(isolated: IsolatedState, written: ClusterState) -> Check:
    """`written` is Kafka's own snapshot, in which the drill's node has registered."""
    given = isolated.state
    brokers = {node: broker for node, broker in written.brokers.items() if node != isolated.node_id}
    written = replace(written, brokers=brokers, controllers={}).copy()
    for topic, own in given.partitions():
        its = (
            written.topics[topic.id].partitions.get(own.partition_id) if topic.id in written.topics else None
        )
        # To a controller the eligible replicas are a set, and it commits a change to put them in its order.
        if its and sorted(its.eligible_leader_replicas or ()) == sorted(own.eligible_leader_replicas or ()):
            reordered = its.eligible_leader_replicas != own.eligible_leader_replicas
            epoch = its.partition_epoch - reordered
            written.put_partition(
                replace(its, eligible_leader_replicas=own.eligible_leader_replicas, partition_epoch=epoch)
            )
    if not (changes := disagreements(given, written)):
        return passed("snapshot", "Kafka's own snapshot equals the restored state, secrets included")
    kinds, some = sorted({change.kind for change in changes}), [change.text for change in changes]
    return failed("snapshot", f"Kafka's own snapshot differs ({listed(kinds)}): {listed(some, 5)}", _DIFFERS)


async def _wait_for(server: Server, what: str, timeout: float, ask: Callable[[], Awaitable[_T | None]]) -> _T:
    try:
        async with asyncio.timeout(timeout):
            while (status := server.process.poll()) is None:
                if answer := await ask():
                    return answer
                await asyncio.sleep(_PAUSE)
    except TimeoutError:
        raise _Stopped(f"Kafka did not {what} within {timeout:g} s") from None
    raise _Stopped(f"Kafka exited with status {status} before it could {what}")


async def _serves(server: Server) -> bool:
    """A broker lists itself once the controller has committed its registration and unfenced it."""
    dialer = Dialer(server.access, Role.BROKER)
    try:
        connection = await dialer.connect(dialer.addresses[0])
        try:
            return server.isolated.node_id in (await describe_cluster(connection, ())).brokers
        finally:
            connection.close()
    except SourceError:
        return False


async def _ask(server: Server, plan: Plan) -> list[Check]:
    state = server.isolated.state
    async with QuorumClient(server.access, timeout=server.access.request_timeout) as quorum:

        async def of_quorum() -> list[Check]:
            found = await quorum.describe()
            where = f"leads in epoch {found.leader_epoch}, at offset {found.high_watermark}"
            if found.leader_epoch <= plan.far.epoch or found.high_watermark <= plan.far.offset:
                return [failed("quorum", f"{where}, which is before the restored snapshot", _DIFFERS)]
            if found.cluster_id != plan.source.cluster_id:
                return [failed("quorum", f"{where}, but in cluster {found.cluster_id}", _DIFFERS)]
            return [passed("quorum", f"{where}, past the restored snapshot")]

        checks = await guarded("quorum", of_quorum)
    async with Cluster(server.access) as cluster:

        async def of_topics() -> list[Check]:
            return [compare_topics(state, await cluster.metadata(None))]

        checks += await guarded("topics", of_topics)
        # Only a broker itself tells its own configs, and those brokers are not here.
        told = {
            key: held for key, held in state.configs.items() if key.type != ConfigType.BROKER or not key.name
        }
        return checks + await check_served(cluster, replace(state, configs=told), _DIFFERS)


async def _check_written_snapshot(server: Server, plan: Plan) -> Check | None:
    for path in server.metadata_folder.iterdir():
        if (position := parse_snapshot_name(path.name)) and position[0] > plan.far.offset:
            try:
                written = await asyncio.to_thread(load_snapshot, path.read_bytes(), end_offset=position[0])
            except FileNotFoundError:
                continue  # a newer one has replaced it
            except UnsupportedVersion as error:
                return skipped("snapshot", str(error))
            except MalformedData as error:
                return failed("snapshot", f"Kafka's own snapshot cannot be read: {error}", _DIFFERS)
            return compare_snapshot(server.isolated, written.state)
    # Kafka writes no snapshot after a fault, so waiting would not help.
    return skipped("snapshot", "Kafka wrote none") if server.faults() else None


def _advice(problem: str, state: ClusterState) -> str:
    if "OutOfMemory" in problem:
        return "Give it more with --heap."
    if "did not" in problem.partition("\n")[0]:
        return "Give it longer with --timeout, or more memory with --heap."
    if versions.CONFLUENT_METADATA_VERSION in state.features:
        return "Drill with the Confluent Server and the Java that the cluster runs."
    level = versions.level_name(state.metadata_version) or f"level {state.metadata_version}"
    return f"Drill with the Kafka and the Java that the cluster runs: its metadata.version is {level}."
