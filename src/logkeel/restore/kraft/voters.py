"""Who the restored quorum's voters are. No I/O.

A dynamic quorum takes its voters from the snapshot, and a voter's directory id must match its
`meta.properties`. A new id shuts the voter's old disk out, so that is the rule. A node whose
`meta.properties` stays must keep its id: a combined one, whose partitions lie beside it.
"""

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from logkeel.errors import UsageError
from logkeel.formats.kafka.kraft_files import NodeIdentity
from logkeel.kafka.access import Address, parse_address
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.ids import Uuid, id_bytes, id_text
from logkeel.metadata.state.cluster import ClusterState
from logkeel.restore.kraft.plan import PlannedVoter

_SPELLING = re.compile(
    r"(?P<id>\d{1,10})(?:@(?:(?P<listener>[A-Za-z][\w-]*)://)?(?P<address>.+?:\d+)(?::(?P<directory>[\w-]{22}))?)?",
    re.ASCII,
)
_DYNAMIC = r.KRaftVersionFeature(min_supported_version=0, max_supported_version=1)


@dataclass(frozen=True, slots=True, kw_only=True)
class NamedVoter:
    id: int
    listener: str | None
    address: Address | None
    directory_id: Uuid | None


def new_directory_id() -> Uuid:
    """Kafka avoids ids that start with a dash, which its tools would take for an option."""
    while (text := id_text(uuid.uuid4().bytes)).startswith("-"):
        pass
    return text


def parse_voters(texts: Sequence[str]) -> list[NamedVoter]:
    voters = []
    for text in texts:
        found = _SPELLING.fullmatch(text)
        if not found or int(found["id"]) >= 2**31:
            raise UsageError(
                f"--voter {text!r} is not ID, ID@HOST:PORT or ID@LISTENER://HOST:PORT:DIRECTORY_ID"
            )
        try:
            address = parse_address(found["address"]) if found["address"] else None
        except ValueError as error:
            raise UsageError(f"--voter: {error}") from None
        voters.append(
            NamedVoter(
                id=int(found["id"]),
                listener=found["listener"] and found["listener"].upper(),
                address=address,
                directory_id=found["directory"] and id_text(id_bytes(found["directory"])),
            )
        )
    if len({voter.id for voter in voters}) < len(voters):
        raise UsageError("--voter names a node id twice")
    return voters


def settle_voters(
    state: ClusterState, old_ids: Sequence[int], named: Sequence[NamedVoter], here: NodeIdentity | None
) -> tuple[PlannedVoter, ...]:
    """Put the voters into the state. `here` is the `meta.properties` that the first target already holds."""
    state.controllers.clear()
    if state.voters is None:
        ids = sorted(voter.id for voter in named) or old_ids
        return tuple(PlannedVoter(id=node, is_broker=node in state.brokers) for node in ids)
    old = {voter.voter_id: voter for voter in state.voters.voters}
    # If this host has kept its meta.properties, the same was probably done on the others.
    files_kept = bool(
        here and here.node_id in old and old[here.node_id].voter_directory_id == here.directory_id
    )

    def directory_of(voter: NamedVoter) -> Uuid:
        if voter.directory_id:
            return voter.directory_id
        if here and here.node_id == voter.id and here.directory_id:
            return here.directory_id
        if voter.id in old and (files_kept or voter.id in state.brokers):
            return old[voter.id].voter_directory_id
        return new_directory_id()

    state.set_voters(
        r.Voter(
            voter_id=voter.id,
            voter_directory_id=directory_of(voter),
            endpoints=_endpoints(voter, old),
            kraft_version_feature=old[voter.id].kraft_version_feature if voter.id in old else _DYNAMIC,
        )
        for voter in named or [NamedVoter(id=n, listener=None, address=None, directory_id=None) for n in old]
    )
    return tuple(
        PlannedVoter(
            id=voter.voter_id,
            directory_id=voter.voter_directory_id,
            endpoints=tuple(
                f"{each.name}://{Address(host=each.host, port=each.port)}" for each in voter.endpoints
            ),
            is_broker=voter.voter_id in state.brokers,
        )
        for voter in state.voters.voters
    )


def _endpoints(voter: NamedVoter, old: dict[int, r.Voter]) -> tuple[r.VoterEndpoint, ...]:
    if voter.address is None:
        if voter.id not in old:
            raise UsageError(
                f"the quorum is dynamic, so the new voter needs an address: --voter {voter.id}@HOST:PORT"
            )
        return old[voter.id].endpoints
    names = sorted({endpoint.name for each in old.values() for endpoint in each.endpoints})
    if not voter.listener and len(names) != 1:
        raise UsageError(
            f"the old voters had the listeners {', '.join(names)}. "
            "Name the first of controller.listener.names: "
            f"--voter {voter.id}@LISTENER://{voter.address}"
        )
    name = voter.listener or names[0]
    return (r.VoterEndpoint(name=name, host=voter.address.host, port=voter.address.port),)
