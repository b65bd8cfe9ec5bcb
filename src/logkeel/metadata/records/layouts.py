"""How each record lies in its bytes.

Generated: python scripts/generate_metadata_layouts.py 3.3.1 4.4.0
"""

from logkeel.metadata.records import definitions as records
from logkeel.metadata.records.schema import Field, Layout, Struct

NEWEST_KAFKA = "4.4.0"

_BROKER_ENDPOINT = Struct(
    records.BrokerEndpoint,
    (
        Field("name", "string"),
        Field("host", "string"),
        Field("port", "uint16"),
        Field("security_protocol", "int16"),
    ),
)
_BROKER_FEATURE = Struct(
    records.BrokerFeature,
    (
        Field("name", "string"),
        Field("min_supported_version", "int16"),
        Field("max_supported_version", "int16"),
    ),
)
_REGISTER_BROKER_RECORD = Struct(
    records.RegisterBrokerRecord,
    (
        Field("broker_id", "int32"),
        Field("is_migrating_zk_broker", "bool", since=2),
        Field("incarnation_id", "uuid"),
        Field("broker_epoch", "int64"),
        Field("endpoints", _BROKER_ENDPOINT, array=True),
        Field("features", _BROKER_FEATURE, array=True),
        Field("rack", "string", nullable_since=0),
        Field("fenced", "bool"),
        Field("in_controlled_shutdown", "bool", since=1),
        Field("log_dirs", "uuid", array=True, since=3, tag=0),
        Field("cordoned_log_dirs", "uuid", array=True, since=4, tag=1, nullable_since=4),
    ),
)
_UNREGISTER_BROKER_RECORD = Struct(
    records.UnregisterBrokerRecord,
    (
        Field("broker_id", "int32"),
        Field("broker_epoch", "int64"),
    ),
)
_TOPIC_RECORD = Struct(
    records.TopicRecord,
    (
        Field("name", "string"),
        Field("topic_id", "uuid"),
    ),
)
_PARTITION_RECORD = Struct(
    records.PartitionRecord,
    (
        Field("partition_id", "int32"),
        Field("topic_id", "uuid"),
        Field("replicas", "int32", array=True),
        Field("isr", "int32", array=True),
        Field("removing_replicas", "int32", array=True),
        Field("adding_replicas", "int32", array=True),
        Field("leader", "int32"),
        Field("leader_recovery_state", "int8", tag=0),
        Field("leader_epoch", "int32"),
        Field("partition_epoch", "int32"),
        Field("directories", "uuid", array=True, since=1),
        Field("eligible_leader_replicas", "int32", array=True, since=2, tag=1, nullable_since=2),
        Field("last_known_elr", "int32", array=True, since=2, tag=2, nullable_since=2),
    ),
)
_CONFIG_RECORD = Struct(
    records.ConfigRecord,
    (
        Field("resource_type", "int8"),
        Field("resource_name", "string"),
        Field("name", "string"),
        Field("value", "string", nullable_since=0),
    ),
)
_PARTITION_CHANGE_RECORD = Struct(
    records.PartitionChangeRecord,
    (
        Field("partition_id", "int32"),
        Field("topic_id", "uuid"),
        Field("isr", "int32", array=True, tag=0, nullable_since=0),
        Field("leader", "int32", tag=1),
        Field("replicas", "int32", array=True, tag=2, nullable_since=0),
        Field("removing_replicas", "int32", array=True, tag=3, nullable_since=0),
        Field("adding_replicas", "int32", array=True, tag=4, nullable_since=0),
        Field("leader_recovery_state", "int8", tag=5),
        Field("directories", "uuid", array=True, since=1, tag=8, nullable_since=1),
        Field("eligible_leader_replicas", "int32", array=True, since=2, tag=6, nullable_since=2),
        Field("last_known_elr", "int32", array=True, since=2, tag=7, nullable_since=2),
    ),
)
_ACCESS_CONTROL_RECORD = Struct(
    records.AccessControlRecord,
    (
        Field("resource_type", "int8"),
        Field("resource_name", "string", nullable_since=0),
        Field("pattern_type", "int8"),
        Field("principal", "string"),
        Field("host", "string"),
        Field("operation", "int8"),
        Field("permission_type", "int8"),
    ),
)
_FENCE_BROKER_RECORD = Struct(
    records.FenceBrokerRecord,
    (
        Field("id", "int32"),
        Field("epoch", "int64"),
    ),
)
_UNFENCE_BROKER_RECORD = Struct(
    records.UnfenceBrokerRecord,
    (
        Field("id", "int32"),
        Field("epoch", "int64"),
    ),
)
_REMOVE_TOPIC_RECORD = Struct(records.RemoveTopicRecord, (Field("topic_id", "uuid"),))
_DELEGATION_TOKEN_RECORD = Struct(
    records.DelegationTokenRecord,
    (
        Field("owner", "string"),
        Field("requester", "string"),
        Field("renewers", "string", array=True),
        Field("issue_timestamp", "int64"),
        Field("max_timestamp", "int64"),
        Field("expiration_timestamp", "int64"),
        Field("token_id", "string"),
    ),
)
_USER_SCRAM_CREDENTIAL_RECORD = Struct(
    records.UserScramCredentialRecord,
    (
        Field("name", "string"),
        Field("mechanism", "int8"),
        Field("salt", "bytes"),
        Field("stored_key", "bytes"),
        Field("server_key", "bytes"),
        Field("iterations", "int32"),
    ),
)
_FEATURE_LEVEL_RECORD = Struct(
    records.FeatureLevelRecord,
    (
        Field("name", "string"),
        Field("feature_level", "int16"),
    ),
)
_ENTITY_DATA = Struct(
    records.EntityData,
    (
        Field("entity_type", "string"),
        Field("entity_name", "string", nullable_since=0),
    ),
)
_CLIENT_QUOTA_RECORD = Struct(
    records.ClientQuotaRecord,
    (
        Field("entity", _ENTITY_DATA, array=True),
        Field("key", "string"),
        Field("value", "float64"),
        Field("remove", "bool"),
    ),
)
_PRODUCER_IDS_RECORD = Struct(
    records.ProducerIdsRecord,
    (
        Field("broker_id", "int32"),
        Field("broker_epoch", "int64"),
        Field("next_producer_id", "int64"),
    ),
)
_BROKER_REGISTRATION_CHANGE_RECORD = Struct(
    records.BrokerRegistrationChangeRecord,
    (
        Field("broker_id", "int32"),
        Field("broker_epoch", "int64"),
        Field("fenced", "int8", tag=0),
        Field("in_controlled_shutdown", "int8", since=1, tag=1),
        Field("log_dirs", "uuid", array=True, since=2, tag=2),
        Field("cordoned_log_dirs", "uuid", array=True, since=3, tag=3, nullable_since=3),
    ),
)
_ACCESS_CONTROL_ENTRY_RECORD = Struct(
    records.AccessControlEntryRecord,
    (
        Field("id", "uuid"),
        Field("resource_type", "int8"),
        Field("resource_name", "string"),
        Field("pattern_type", "int8"),
        Field("principal", "string"),
        Field("host", "string"),
        Field("operation", "int8"),
        Field("permission_type", "int8"),
    ),
)
_REMOVE_ACCESS_CONTROL_ENTRY_RECORD = Struct(records.RemoveAccessControlEntryRecord, (Field("id", "uuid"),))
_NO_OP_RECORD = Struct(records.NoOpRecord, ())
_ZK_MIGRATION_STATE_RECORD = Struct(records.ZkMigrationStateRecord, (Field("zk_migration_state", "int8"),))
_REMOVE_USER_SCRAM_CREDENTIAL_RECORD = Struct(
    records.RemoveUserScramCredentialRecord,
    (
        Field("name", "string"),
        Field("mechanism", "int8"),
    ),
)
_BEGIN_TRANSACTION_RECORD = Struct(
    records.BeginTransactionRecord, (Field("name", "string", tag=0, nullable_since=0),)
)
_END_TRANSACTION_RECORD = Struct(records.EndTransactionRecord, ())
_ABORT_TRANSACTION_RECORD = Struct(
    records.AbortTransactionRecord, (Field("reason", "string", tag=0, nullable_since=0),)
)
_REMOVE_DELEGATION_TOKEN_RECORD = Struct(records.RemoveDelegationTokenRecord, (Field("token_id", "string"),))
_CONTROLLER_ENDPOINT = Struct(
    records.ControllerEndpoint,
    (
        Field("name", "string"),
        Field("host", "string"),
        Field("port", "uint16"),
        Field("security_protocol", "int16"),
    ),
)
_CONTROLLER_FEATURE = Struct(
    records.ControllerFeature,
    (
        Field("name", "string"),
        Field("min_supported_version", "int16"),
        Field("max_supported_version", "int16"),
    ),
)
_REGISTER_CONTROLLER_RECORD = Struct(
    records.RegisterControllerRecord,
    (
        Field("controller_id", "int32"),
        Field("incarnation_id", "uuid"),
        Field("zk_migration_ready", "bool"),
        Field("endpoints", _CONTROLLER_ENDPOINT, array=True),
        Field("features", _CONTROLLER_FEATURE, array=True),
    ),
)
_CLEAR_ELR_RECORD = Struct(records.ClearElrRecord, (Field("topic_name", "string"),))
_UNREGISTER_CONTROLLER_RECORD = Struct(records.UnregisterControllerRecord, (Field("controller_id", "int32"),))
_LEADER_CHANGE_VOTER = Struct(
    records.LeaderChangeVoter,
    (
        Field("voter_id", "int32"),
        Field("voter_directory_id", "uuid", since=1),
    ),
)
_LEADER_CHANGE_MESSAGE = Struct(
    records.LeaderChangeMessage,
    (
        Field("version", "int16"),
        Field("leader_id", "int32"),
        Field("voters", _LEADER_CHANGE_VOTER, array=True),
        Field("granting_voters", _LEADER_CHANGE_VOTER, array=True),
    ),
)
_SNAPSHOT_HEADER_RECORD = Struct(
    records.SnapshotHeaderRecord,
    (
        Field("version", "int16"),
        Field("last_contained_log_timestamp", "int64"),
    ),
)
_SNAPSHOT_FOOTER_RECORD = Struct(records.SnapshotFooterRecord, (Field("version", "int16"),))
_KRAFT_VERSION_RECORD = Struct(
    records.KRaftVersionRecord,
    (
        Field("version", "int16"),
        Field("kraft_version", "int16"),
    ),
)
_VOTER_ENDPOINT = Struct(
    records.VoterEndpoint,
    (
        Field("name", "string"),
        Field("host", "string"),
        Field("port", "uint16"),
    ),
)
_KRAFT_VERSION_FEATURE = Struct(
    records.KRaftVersionFeature,
    (
        Field("min_supported_version", "int16"),
        Field("max_supported_version", "int16"),
    ),
)
_VOTER = Struct(
    records.Voter,
    (
        Field("voter_id", "int32"),
        Field("voter_directory_id", "uuid"),
        Field("endpoints", _VOTER_ENDPOINT, array=True),
        Field("kraft_version_feature", _KRAFT_VERSION_FEATURE),
    ),
)
_VOTERS_RECORD = Struct(
    records.VotersRecord,
    (
        Field("version", "int16"),
        Field("voters", _VOTER, array=True),
    ),
)

METADATA_LAYOUTS = (
    Layout(0, 4, _REGISTER_BROKER_RECORD),
    Layout(1, 0, _UNREGISTER_BROKER_RECORD),
    Layout(2, 0, _TOPIC_RECORD),
    Layout(3, 2, _PARTITION_RECORD),
    Layout(4, 0, _CONFIG_RECORD),
    Layout(5, 2, _PARTITION_CHANGE_RECORD),
    Layout(6, 0, _ACCESS_CONTROL_RECORD),
    Layout(7, 0, _FENCE_BROKER_RECORD),
    Layout(8, 0, _UNFENCE_BROKER_RECORD),
    Layout(9, 0, _REMOVE_TOPIC_RECORD),
    Layout(10, 0, _DELEGATION_TOKEN_RECORD),
    Layout(11, 0, _USER_SCRAM_CREDENTIAL_RECORD),
    Layout(12, 0, _FEATURE_LEVEL_RECORD),
    Layout(14, 0, _CLIENT_QUOTA_RECORD),
    Layout(15, 0, _PRODUCER_IDS_RECORD),
    Layout(17, 3, _BROKER_REGISTRATION_CHANGE_RECORD),
    Layout(18, 0, _ACCESS_CONTROL_ENTRY_RECORD),
    Layout(19, 0, _REMOVE_ACCESS_CONTROL_ENTRY_RECORD),
    Layout(20, 0, _NO_OP_RECORD),
    Layout(21, 0, _ZK_MIGRATION_STATE_RECORD),
    Layout(22, 0, _REMOVE_USER_SCRAM_CREDENTIAL_RECORD),
    Layout(23, 0, _BEGIN_TRANSACTION_RECORD),
    Layout(24, 0, _END_TRANSACTION_RECORD),
    Layout(25, 0, _ABORT_TRANSACTION_RECORD),
    Layout(26, 0, _REMOVE_DELEGATION_TOKEN_RECORD),
    Layout(27, 0, _REGISTER_CONTROLLER_RECORD),
    Layout(28, 0, _CLEAR_ELR_RECORD),
    Layout(29, 0, _UNREGISTER_CONTROLLER_RECORD),
)

CONTROL_LAYOUTS = (
    Layout(2, 1, _LEADER_CHANGE_MESSAGE),
    Layout(3, 0, _SNAPSHOT_HEADER_RECORD),
    Layout(4, 0, _SNAPSHOT_FOOTER_RECORD),
    Layout(5, 0, _KRAFT_VERSION_RECORD),
    Layout(6, 0, _VOTERS_RECORD),
)
