"""The records of the KRaft metadata log.

Generated: python scripts/generate_metadata_layouts.py 3.3.1 4.4.0
"""

from dataclasses import dataclass, field

from logkeel.metadata.records.ids import ZERO_ID, Uuid
from logkeel.metadata.records.schema import UnknownTags


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerEndpoint:
    name: str
    host: str
    port: int
    security_protocol: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerFeature:
    name: str
    min_supported_version: int
    max_supported_version: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class RegisterBrokerRecord:
    broker_id: int
    is_migrating_zk_broker: bool = False
    incarnation_id: Uuid
    broker_epoch: int
    endpoints: tuple[BrokerEndpoint, ...]
    features: tuple[BrokerFeature, ...]
    rack: str | None
    fenced: bool = True
    in_controlled_shutdown: bool = False
    log_dirs: tuple[Uuid, ...] = ()
    cordoned_log_dirs: tuple[Uuid, ...] | None = None
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class UnregisterBrokerRecord:
    broker_id: int
    broker_epoch: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicRecord:
    name: str
    topic_id: Uuid
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class PartitionRecord:
    partition_id: int = -1
    topic_id: Uuid
    replicas: tuple[int, ...]
    isr: tuple[int, ...]
    removing_replicas: tuple[int, ...]
    adding_replicas: tuple[int, ...]
    leader: int = -1
    leader_recovery_state: int = 0
    leader_epoch: int = -1
    partition_epoch: int = -1
    directories: tuple[Uuid, ...] = ()
    eligible_leader_replicas: tuple[int, ...] | None = None
    last_known_elr: tuple[int, ...] | None = None
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ConfigRecord:
    resource_type: int
    resource_name: str
    name: str
    value: str | None = field(repr=False)
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class PartitionChangeRecord:
    partition_id: int = -1
    topic_id: Uuid
    isr: tuple[int, ...] | None = None
    leader: int = -2
    replicas: tuple[int, ...] | None = None
    removing_replicas: tuple[int, ...] | None = None
    adding_replicas: tuple[int, ...] | None = None
    leader_recovery_state: int = -1
    directories: tuple[Uuid, ...] | None = None
    eligible_leader_replicas: tuple[int, ...] | None = None
    last_known_elr: tuple[int, ...] | None = None
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class AccessControlRecord:
    resource_type: int
    resource_name: str | None
    pattern_type: int
    principal: str
    host: str
    operation: int
    permission_type: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class FenceBrokerRecord:
    id: int
    epoch: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class UnfenceBrokerRecord:
    id: int
    epoch: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class RemoveTopicRecord:
    topic_id: Uuid
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class DelegationTokenRecord:
    owner: str
    requester: str
    renewers: tuple[str, ...]
    issue_timestamp: int
    max_timestamp: int
    expiration_timestamp: int
    token_id: str
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class UserScramCredentialRecord:
    name: str
    mechanism: int
    salt: bytes = field(repr=False)
    stored_key: bytes = field(repr=False)
    server_key: bytes = field(repr=False)
    iterations: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class FeatureLevelRecord:
    name: str
    feature_level: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class EntityData:
    entity_type: str
    entity_name: str | None
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientQuotaRecord:
    entity: tuple[EntityData, ...]
    key: str
    value: float
    remove: bool
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ProducerIdsRecord:
    broker_id: int
    broker_epoch: int = -1
    next_producer_id: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerRegistrationChangeRecord:
    broker_id: int
    broker_epoch: int
    fenced: int = 0
    in_controlled_shutdown: int = 0
    log_dirs: tuple[Uuid, ...] = ()
    cordoned_log_dirs: tuple[Uuid, ...] | None = None
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class AccessControlEntryRecord:
    id: Uuid
    resource_type: int
    resource_name: str
    pattern_type: int
    principal: str
    host: str
    operation: int
    permission_type: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class RemoveAccessControlEntryRecord:
    id: Uuid
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class NoOpRecord:
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ZkMigrationStateRecord:
    zk_migration_state: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class RemoveUserScramCredentialRecord:
    name: str
    mechanism: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class BeginTransactionRecord:
    name: str | None = None
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class EndTransactionRecord:
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class AbortTransactionRecord:
    reason: str | None = None
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class RemoveDelegationTokenRecord:
    token_id: str
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ControllerEndpoint:
    name: str
    host: str
    port: int
    security_protocol: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ControllerFeature:
    name: str
    min_supported_version: int
    max_supported_version: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class RegisterControllerRecord:
    controller_id: int
    incarnation_id: Uuid
    zk_migration_ready: bool
    endpoints: tuple[ControllerEndpoint, ...]
    features: tuple[ControllerFeature, ...]
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ClearElrRecord:
    topic_name: str
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class UnregisterControllerRecord:
    controller_id: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class LeaderChangeVoter:
    voter_id: int
    voter_directory_id: Uuid = ZERO_ID
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class LeaderChangeMessage:
    version: int
    leader_id: int
    voters: tuple[LeaderChangeVoter, ...]
    granting_voters: tuple[LeaderChangeVoter, ...]
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class SnapshotHeaderRecord:
    version: int
    last_contained_log_timestamp: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class SnapshotFooterRecord:
    version: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class KRaftVersionRecord:
    version: int
    kraft_version: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class VoterEndpoint:
    name: str
    host: str
    port: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class KRaftVersionFeature:
    min_supported_version: int
    max_supported_version: int
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Voter:
    voter_id: int
    voter_directory_id: Uuid
    endpoints: tuple[VoterEndpoint, ...]
    kraft_version_feature: KRaftVersionFeature
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class VotersRecord:
    version: int
    voters: tuple[Voter, ...]
    unknown_tags: UnknownTags = field(default=(), repr=False)


MetadataRecord = (
    RegisterBrokerRecord
    | UnregisterBrokerRecord
    | TopicRecord
    | PartitionRecord
    | ConfigRecord
    | PartitionChangeRecord
    | AccessControlRecord
    | FenceBrokerRecord
    | UnfenceBrokerRecord
    | RemoveTopicRecord
    | DelegationTokenRecord
    | UserScramCredentialRecord
    | FeatureLevelRecord
    | ClientQuotaRecord
    | ProducerIdsRecord
    | BrokerRegistrationChangeRecord
    | AccessControlEntryRecord
    | RemoveAccessControlEntryRecord
    | NoOpRecord
    | ZkMigrationStateRecord
    | RemoveUserScramCredentialRecord
    | BeginTransactionRecord
    | EndTransactionRecord
    | AbortTransactionRecord
    | RemoveDelegationTokenRecord
    | RegisterControllerRecord
    | ClearElrRecord
    | UnregisterControllerRecord
)

ControlRecord = (
    LeaderChangeMessage | SnapshotHeaderRecord | SnapshotFooterRecord | KRaftVersionRecord | VotersRecord
)

AnyRecord = MetadataRecord | ControlRecord
