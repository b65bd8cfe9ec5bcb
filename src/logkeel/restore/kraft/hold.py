"""Held partitions, and the notes in the cluster's own metadata that say how to release them. No I/O.

A held partition has no leader, and nobody whom Kafka could elect: its ISR and its eligible replicas are
empty, and its topic forbids unclean elections. So no replica truncates, whichever disk was lost.

Releasing it means reordering its replicas for a moment. To survive a kill, and to need neither plan nor
store, `--finish` finds all that it needs in the cluster. Client quotas are the only metadata that every
release lets one name freely and read back, so a note is the quota of a client id that no client has.

Invariants:
- A note outlives every change that it tells how to undo.
- `release(state)` undoes `hold`, but for the leaders.
"""

import base64
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic import TypeAdapter

from logkeel.errors import MalformedData
from logkeel.kafka.brokers.replica_logs import EMPTY, LogEnd
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.ids import UNASSIGNED_DIRECTORY, Uuid, repeated
from logkeel.metadata.records.partitions import editable
from logkeel.metadata.state.cluster import NO_LEADER, ClusterState, ConfigType, QuotaEntity

UNCLEAN = "unclean.leader.election.enable"
NOTE_QUOTA = "controller_mutation_rate"
PER_NOTE = 250
"""A name holds 32,767 bytes."""

_CLIENT_ID = "client-id"
_PREFIX = "logkeel-hold-1."
_MOST_NOTE_BYTES = 2**20


class KnownEnd(NamedTuple):
    """How far a partition is known to have come."""

    seen: LogEnd = EMPTY
    """The fullest replica in the evidence."""
    backed_up: int = 0
    """The end of its topic's own backup."""

    def exceeds(self, end: LogEnd) -> bool:
        """A later leader may rightly have cut off what was seen, but never what was committed."""
        return end.offset < self.backed_up or (end.offset < self.seen.offset and end.epoch <= self.seen.epoch)

    @property
    def offset(self) -> int:
        return max(self.seen.offset, self.backed_up)


class Held(NamedTuple):
    topic_id: Uuid
    number: int
    replicas: tuple[int, ...]
    """In the order to put back."""
    unclean: str | None
    """Its topic's own setting, to put back."""
    reached: KnownEnd
    tiered: bool
    doubted: tuple[int, ...]
    """These brokers may have set their partitions aside under a formatted quorum."""


_JSON = TypeAdapter(list[Held])


def without_leader(partition: r.PartitionRecord, *, has_directories: bool) -> r.PartitionRecord:
    held = editable(partition)
    held.leader, held.leader_recovery_state, held.isr = NO_LEADER, 0, ()
    held.eligible_leader_replicas = held.last_known_elr = None
    # Another order would otherwise be taken for another reassignment.
    held.adding_replicas = held.removing_replicas = ()
    # An election passes over a replica whose directory is not registered, even if it is the fullest.
    if has_directories:
        held.directories = repeated(UNASSIGNED_DIRECTORY, len(held.replicas))
    return held.freeze()


def hold(state: ClusterState, held: Sequence[Held]) -> None:
    """For partitions that are `without_leader`."""
    for topic_id in {each.topic_id for each in held}:
        state.configure_topic(state.topics[topic_id].name, {UNCLEAN: "false"})
    for start in range(0, len(held), PER_NOTE):
        packed = zlib.compress(_JSON.dump_json(list(held[start : start + PER_NOTE])))
        name = _PREFIX + base64.urlsafe_b64encode(packed).decode()
        entity = (r.EntityData(entity_type=_CLIENT_ID, entity_name=name),)
        state.put_quota(r.ClientQuotaRecord(entity=entity, key=NOTE_QUOTA, value=1.0, remove=False))


def is_note(entity: QuotaEntity) -> bool:
    return len(entity) == 1 and entity[0][0] == _CLIENT_ID and (entity[0][1] or "").startswith(_PREFIX)


def read_notes(entities: Iterable[QuotaEntity]) -> dict[QuotaEntity, list[Held]]:
    notes = {}
    for entity in filter(is_note, entities):
        name = entity[0][1] or ""
        try:
            packed = base64.urlsafe_b64decode(name.removeprefix(_PREFIX))
            notes[entity] = _JSON.validate_json(zlib.decompressobj().decompress(packed, _MOST_NOTE_BYTES))
        except (ValueError, zlib.error):
            raise MalformedData(
                f"the quota of client id {name[:60]} is named like logkeel's note on held partitions, and is "
                "none; delete it"
            ) from None
    return notes


def release(state: ClusterState) -> None:
    """Takes the notes out of a state, and puts back what they name."""
    notes = read_notes(state.quotas)
    for entity in notes:
        del state.quotas[entity]
    unclean = {}
    for each in (each for held in notes.values() for each in held):
        if not (topic := state.topics.get(each.topic_id)) or not (now := topic.partitions.get(each.number)):
            continue
        unclean[topic.name] = each.unclean
        if now.replicas != each.replicas and sorted(now.replicas) == sorted(each.replicas):
            places = dict(zip(now.replicas, now.directories, strict=True))
            directories = tuple(places[node] for node in each.replicas)
            state.put_partition(replace(now, replicas=each.replicas, directories=directories))
    for name, value in unclean.items():
        state.put_config(
            r.ConfigRecord(resource_type=ConfigType.TOPIC, resource_name=name, name=UNCLEAN, value=value)
        )
