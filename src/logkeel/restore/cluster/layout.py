"""Which nodes there are, their directories, and which directory holds each replica. No I/O.

Invariants:
- A broker keeps the directory ids that it had registered, as far as it keeps that many directories.
- The state names, for every replica, a directory that its broker gets. A replica in any other cannot lead.
- A dynamic quorum's voter has its metadata log in the directory with the voter's id.
"""

from collections import Counter
from dataclasses import replace

from logkeel.base.listing import listed
from logkeel.errors import Refused, UsageError
from logkeel.metadata.records import versions
from logkeel.metadata.records.ids import Uuid
from logkeel.metadata.state.cluster import ClusterState
from logkeel.restore.cluster.plan import ClusterRequest, Directory, Node
from logkeel.restore.kraft.plan import PlannedVoter
from logkeel.restore.kraft.voters import new_directory_id

METADATA_DIRECTORY = "metadata"

Places = dict[tuple[Uuid, int], dict[int, Uuid]]
"""By topic id and partition, then by broker."""


def plan_nodes(state: ClusterState, voters: tuple[PlannedVoter, ...], request: ClusterRequest) -> list[Node]:
    if not voters:
        raise Refused("the backup does not say which nodes are controllers; name each with --voter ID")
    by_id = {voter.id: voter for voter in voters}
    # A broker that was unregistered still gets its replicas: if it came back empty, it might be elected.
    brokers = {*state.brokers, *(node for _, partition in state.partitions() for node in partition.replicas)}
    for flag, named in (("--log-dirs", request.log_dirs), ("--separate-metadata", request.separate_metadata)):
        if unknown := sorted(set(named) - brokers):
            raise UsageError(f"{flag} {listed(unknown)}: the brokers are {listed(sorted(brokers))}")
    return [
        Node(
            id=node,
            is_controller=node in by_id,
            is_broker=node in brokers,
            directories=_broker_directories(state, node, by_id.get(node), request)
            if node in brokers
            else (Directory(name="", id=by_id[node].directory_id or new_directory_id()),),
        )
        for node in sorted({*brokers, *by_id})
    ]


def place_replicas(state: ClusterState, nodes: list[Node]) -> Places:
    """A replica stays in its directory if that returns. Any other goes to the one with the fewest."""
    own = {node.id: [d.id for d in node.directories if d.name != METADATA_DIRECTORY] for node in nodes}
    load = Counter(directory for _, partition in state.partitions() for directory in partition.directories)
    places: Places = {}
    for topic, partition in state.partitions():
        place = places[topic.id, partition.partition_id] = {}
        for broker, directory in zip(partition.replicas, partition.directories, strict=True):
            place[broker] = directory if directory in own[broker] else min(own[broker], key=load.__getitem__)
            load[place[broker]] += place[broker] != directory
        if state.metadata_version >= versions.DIRECTORIES:
            state.put_partition(replace(partition, directories=tuple(place.values())))
    return places


def _broker_directories(
    state: ClusterState, node: int, voter: PlannedVoter | None, request: ClusterRequest
) -> tuple[Directory, ...]:
    ids = list(state.brokers[node].log_dirs) if node in state.brokers else []
    voter_id = voter.directory_id if voter else None
    count = request.log_dirs.get(node, len(ids) or 1)
    separate = node in request.separate_metadata or bool(ids and voter_id and voter_id not in ids)
    ids = [each for each in ids if each != voter_id]
    if voter_id and not separate:
        ids.insert(0, voter_id)
    ids = [*ids, *(new_directory_id() for _ in range(count))][:count]
    if count == 1 and not separate:
        return (Directory(name="", id=ids[0]),)
    metadata = [Directory(name=METADATA_DIRECTORY, id=voter_id or new_directory_id())] if separate else []
    return (*metadata, *(Directory(name=f"log-{index}", id=each) for index, each in enumerate(ids, 1)))
