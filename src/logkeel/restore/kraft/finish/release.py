"""Releasing held partitions: compare the replicas, elect the fullest, and put back what the hold changed.

Each round starts from the live cluster, and its notes go last, so a kill at any point loses nothing. No
request needs a group or a transaction coordinator, whose own topics may be held.
"""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kio.schema.alter_client_quotas.v1.request import AlterClientQuotasRequest, EntityData, EntryData, OpData
from kio.schema.alter_client_quotas.v1.response import AlterClientQuotasResponse
from kio.static.primitive import f64

from logkeel.base.listing import listed
from logkeel.base.progress_bar import ProgressBar
from logkeel.errors import Refused, SourceUnavailable
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.partition_admin import elect_first_live, reorder_replicas
from logkeel.kafka.brokers.partitions import PER_REQUEST, Partition
from logkeel.kafka.brokers.replica_logs import ANY_EPOCH, LogEnd, applied_metadata, log_ends, measure_replicas
from logkeel.kafka.brokers.topic_admin import REPLY_TIMEOUT, alter_configs
from logkeel.kafka.brokers.topology import PartitionInfo, describe_cluster, require_deleted
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.kafka.errors import Acl
from logkeel.kafka.wire.connection import Connection
from logkeel.live import settings as live_settings
from logkeel.metadata.records.ids import id_bytes, id_text
from logkeel.metadata.state.cluster import QuotaEntity
from logkeel.restore.kraft import hold
from logkeel.restore.kraft.edits import LEADER_EPOCH_MARGIN
from logkeel.restore.kraft.finish.elections import Blocked, Obstacle, Waivers, choose_leader
from logkeel.restore.kraft.hold import Held

_ROUND_PAUSE = 1.0
_CATCH_UP_PAUSE = 0.1
_CATCH_UP_TRIES = 50
_NOTES_PER_REQUEST = 50


@dataclass(frozen=True, slots=True, kw_only=True)
class Holds:
    """The notes, and the partitions that they name, as the cluster has them now."""

    cluster_id: str | None
    notes: Mapping[QuotaEntity, list[Held]]
    partitions: Mapping[Partition, tuple[Held, PartitionInfo]]
    live_brokers: frozenset[int]

    @property
    def held(self) -> list[Partition]:
        return [key for key, (_, live) in self.partitions.items() if live.leader is None and not live.in_sync]


class Release:
    def __init__(self, cluster: Cluster, quorum: QuorumClient, waivers: Waivers) -> None:
        self._cluster, self._quorum, self.waivers = cluster, quorum, waivers
        self._elected: dict[Partition, tuple[int, int]] = {}
        """The chosen leader, and the epoch before its election, until the cluster shows it."""
        self._put_back: set[str] = set()
        self.elections = 0

    async def look(self) -> Holds:
        """From a broker that has applied all that is committed."""
        committed = (await self._quorum.describe()).high_watermark
        connection = await self._cluster.any_broker()
        for _ in range(_CATCH_UP_TRIES):
            if (await applied_metadata(connection)).end >= committed:
                break
            await asyncio.sleep(_CATCH_UP_PAUSE)
        else:
            raise SourceUnavailable(f"the broker at {connection.address} does not keep up with the quorum")
        notes = hold.read_notes(entity for entity, _ in await live_settings.quotas(connection))
        info = await describe_cluster(connection, None)
        topics = {id_text(topic.id.bytes): topic for topic in info.topics.values() if topic.id}
        noted = [each for held in notes.values() for each in held]
        await require_deleted(
            connection, (uuid.UUID(bytes=id_bytes(each.topic_id)) for each in noted), but=info
        )
        holds = Holds(
            cluster_id=info.cluster_id,
            notes=notes,
            partitions={
                Partition(topic.name, each.number): (each, topic.partitions[each.number])
                for each in noted
                if (topic := topics.get(each.topic_id))
            },
            live_brokers=frozenset(info.brokers),
        )
        self._confirm_elections(holds)
        return holds

    async def run(
        self, give_up_after: float, bar: ProgressBar, waiting: Callable[[list[int]], None]
    ) -> dict[Partition, Blocked]:
        """Until nothing is held, or nothing has moved for that long. Returns what is still held.

        `waiting` is told of the absent brokers whenever they change.
        """
        deadline, begun = time.monotonic() + give_up_after, False
        named: list[int] = []
        while True:
            holds, elections = await retrying(self.look, give_up_after=give_up_after), self.elections
            if not begun:
                bar.begin("Electing leaders", len(holds.held))
                begun = True
            try:
                await self.put_back(holds)
                blocked = await self.elect(holds, bar)
            except SourceUnavailable:
                if time.monotonic() >= deadline:
                    raise
            else:
                if self.elections > elections:
                    deadline = time.monotonic() + give_up_after
                    continue
                absences = (each for each in blocked.values() if each.obstacle is Obstacle.ABSENT)
                absent = sorted({node for each in absences for node in each.brokers})
                if not absent or time.monotonic() >= deadline:
                    return blocked
                if absent != named:
                    waiting(named := absent)
            await asyncio.sleep(_ROUND_PAUSE)

    async def choose(self, holds: Holds, partitions: list[Partition]) -> dict[Partition, int | Blocked]:
        ends: dict[Partition, dict[int, LogEnd]] = defaultdict(dict)
        blank = set()

        async def measure(node: int) -> None:
            own = {
                key: live.leader_epoch
                for key in partitions
                if node in (live := holds.partitions[key][1]).replicas
            }
            doubted = {key: ANY_EPOCH for key, (each, _) in holds.partitions.items() if node in each.doubted}
            try:
                connection = await self._cluster.broker(node)
                logs = await measure_replicas(connection, own, likely_below=LEADER_EPOCH_MARGIN)
                empty = not any(log.end.offset for log in logs.values())
                if doubted and empty and not any((await log_ends(connection, doubted)).values()):
                    blank.add(node)
            except SourceUnavailable:
                return
            for key, log in logs.items():
                ends[key][node] = log.end

        await asyncio.gather(*map(measure, holds.live_brokers))
        return {
            key: choose_leader(each, key.topic, live.replicas, ends[key], blank, self.waivers)
            for key in partitions
            for each, live in [holds.partitions[key]]
        }

    async def elect(self, holds: Holds, bar: ProgressBar) -> dict[Partition, Blocked]:
        """All that can be. Returns the rest.

        Kafka elects the first unfenced replica, so each batch is measured just before: a broker that has
        just answered is not fenced within the moment.
        """
        blocked, held = dict[Partition, Blocked](), holds.held
        for start in range(0, len(held), PER_REQUEST):
            choices = await self.choose(holds, held[start : start + PER_REQUEST])
            blocked |= {key: choice for key, choice in choices.items() if isinstance(choice, Blocked)}
            leaders = {key: choice for key, choice in choices.items() if isinstance(choice, int)}
            orders = {
                key: sorted(order, key=lambda node: node != leaders[key])
                for key in leaders
                if (order := holds.partitions[key][1].replicas)[0] != leaders[key]
            }
            connection = await self._cluster.any_broker()
            await reorder_replicas(connection, orders)
            self._elected |= {
                key: (node, holds.partitions[key][1].leader_epoch) for key, node in leaders.items()
            }
            await elect_first_live(connection, leaders)
            self.elections += len(leaders)
            bar.advance(len(leaders))
        return blocked

    async def put_back(self, holds: Holds) -> None:
        """The order of each partition that is no longer held, and the setting of each topic that has none."""
        held = set(holds.held)
        waiting = {holds.partitions[key][0].topic_id for key in held}
        orders = {
            key: each.replicas
            for key, (each, live) in holds.partitions.items()
            if key not in held and live.replicas != each.replicas and set(live.replicas) == set(each.replicas)
        }
        await reorder_replicas(await self._cluster.any_broker(), orders)
        settings = {
            key.topic: {hold.UNCLEAN: each.unclean}
            for key, (each, _) in holds.partitions.items()
            if each.topic_id not in waiting and key.topic not in self._put_back
        }
        await alter_configs(self._cluster, settings)
        self._put_back |= settings.keys()
        done = [
            note for note, some in holds.notes.items() if not any(each.topic_id in waiting for each in some)
        ]
        await _delete_notes(await self._cluster.any_broker(), done)

    def _confirm_elections(self, holds: Holds) -> None:
        elected, self._elected = self._elected, {}
        now = {key: holds.partitions[key][1] for key in elected if key in holds.partitions}
        if wrong := [
            str(key)
            for key, live in now.items()
            if live.leader not in (None, elected[key][0]) and live.leader_epoch == elected[key][1] + 1
        ]:
            brokers = sorted({elected[key][0] for key in now if str(key) in wrong})
            raise Refused(
                f"broker {listed(brokers)} went down while it was being elected for {listed(wrong, 5)}, and "
                "another replica leads. Copy its log directories before you start it: it will drop what that "
                "one lacks. Then run this again"
            )


async def _delete_notes(connection: Connection, notes: list[QuotaEntity]) -> None:
    removal = (OpData(key=hold.NOTE_QUOTA, value=f64(0.0), remove=True),)
    for start in range(0, len(notes), _NOTES_PER_REQUEST):
        entries = tuple(
            EntryData(
                entity=tuple(EntityData(entity_type=kind, entity_name=name) for kind, name in note),
                ops=removal,
            )
            for note in notes[start : start + _NOTES_PER_REQUEST]
        )
        request = AlterClientQuotasRequest(entries=entries, validate_only=False)
        reply = await connection.send(request, AlterClientQuotasResponse, timeout=REPLY_TIMEOUT)
        for each in reply.entries:
            needs = Acl(operations=("AlterConfigs",))
            connection.check(each.error_code, "delete the notes on held partitions", needs=needs)
