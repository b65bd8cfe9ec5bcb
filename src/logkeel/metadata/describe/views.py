"""Each thing in a cluster as JSON. Users' scripts read these field names: add to them, never change one."""

import base64
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from logkeel.metadata.describe.masking import MASK, shown_value
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.schema import UnknownTags
from logkeel.metadata.records.versions import METADATA_VERSION, level_name
from logkeel.metadata.state.cluster import ClusterState, ConfigType, Topic, quota_entity

Json = dict[str, Any]

_RESOURCE_TYPES = dict(
    enumerate(("TOPIC", "GROUP", "CLUSTER", "TRANSACTIONAL_ID", "DELEGATION_TOKEN", "USER"), start=2)
)
_CONFIG_TYPES = {kind.value: kind.name for kind in ConfigType}
_PATTERN_TYPES = {3: "LITERAL", 4: "PREFIXED"}
_PERMISSIONS = {2: "DENY", 3: "ALLOW"}
_OPERATIONS = dict(
    enumerate(
        (
            *("ALL", "READ", "WRITE", "CREATE", "DELETE", "ALTER", "DESCRIBE", "CLUSTER_ACTION"),
            *("DESCRIBE_CONFIGS", "ALTER_CONFIGS", "IDEMPOTENT_WRITE", "CREATE_TOKENS", "DESCRIBE_TOKENS"),
            "TWO_PHASE_COMMIT",
        ),
        start=2,
    )
)
_MECHANISMS = {1: "SCRAM-SHA-256", 2: "SCRAM-SHA-512"}
_PROTOCOLS = dict(enumerate(("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")))
_ZK_STATES = dict(enumerate(("NONE", "MIGRATION", "PRE_MIGRATION", "POST_MIGRATION", "ERROR")))


def _named(names: Mapping[int, str], code: int) -> str:
    return names.get(code) or f"UNKNOWN_{code}"


def config_type_name(code: int) -> str:
    return _named(_CONFIG_TYPES, code).lower()


def acl_covers(acl: Json, topic: str) -> bool:
    """Whether the view of an ACL applies to a topic."""
    if acl["resource_type"] != "TOPIC":
        return False
    if acl["pattern_type"] == "PREFIXED":
        return topic.startswith(acl["resource_name"])
    return acl["resource_name"] in ("*", topic)


def number(value: float) -> float | str:
    """JSON has no infinity and no NaN."""
    return value if math.isfinite(value) else str(value)


@dataclass(frozen=True, slots=True, kw_only=True)
class Views:
    show_secrets: bool

    def secret(self, raw: bytes) -> str:
        return base64.b64encode(raw).decode() if self.show_secrets else MASK

    def tags(self, tags: UnknownTags) -> Json:
        """Nobody knows what an unknown field holds, so it counts as a secret."""
        return {"unknown_tags": {str(tag): self.secret(raw) for tag, raw in tags}} if tags else {}

    def feature(self, feature: r.FeatureLevelRecord) -> Json:
        release = level_name(feature.feature_level) if feature.name == METADATA_VERSION else None
        view = {"name": feature.name, "level": feature.feature_level, "release": release}
        return view | self.tags(feature.unknown_tags)

    def voter(self, voter: r.Voter) -> Json:
        supported = voter.kraft_version_feature
        return {
            "id": voter.voter_id,
            "directory_id": voter.voter_directory_id,
            "endpoints": [{"listener": e.name, "host": e.host, "port": e.port} for e in voter.endpoints],
            "kraft_versions": {
                "min": supported.min_supported_version,
                "max": supported.max_supported_version,
            },
        } | self.tags(voter.unknown_tags)

    def _node(self, node: r.RegisterBrokerRecord | r.RegisterControllerRecord) -> Json:
        return {
            "incarnation_id": node.incarnation_id,
            "endpoints": [
                {
                    "listener": endpoint.name,
                    "host": endpoint.host,
                    "port": endpoint.port,
                    "security_protocol": _named(_PROTOCOLS, endpoint.security_protocol),
                }
                for endpoint in node.endpoints
            ],
            "supported_features": {
                feature.name: {"min": feature.min_supported_version, "max": feature.max_supported_version}
                for feature in node.features
            },
        } | self.tags(node.unknown_tags)

    def broker(self, broker: r.RegisterBrokerRecord) -> Json:
        return {
            "id": broker.broker_id,
            "epoch": broker.broker_epoch,
            "rack": broker.rack,
            "fenced": broker.fenced,
            "in_controlled_shutdown": broker.in_controlled_shutdown,
            "migrating_from_zookeeper": broker.is_migrating_zk_broker,
            "directories": list(broker.log_dirs),
            "cordoned_directories": list(broker.cordoned_log_dirs or ()),
        } | self._node(broker)

    def controller(self, controller: r.RegisterControllerRecord) -> Json:
        view = {"id": controller.controller_id, "zk_migration_ready": controller.zk_migration_ready}
        return view | self._node(controller)

    def topic(self, topic: Topic, state: ClusterState) -> Json:
        """Without its partitions, which may be thousands."""
        configs = state.configs_of(ConfigType.TOPIC, topic.name)
        return {
            "name": topic.name,
            "id": topic.id,
            "partition_count": len(topic.partitions),
            "configs": self.config_values(configs),
        } | self.tags(topic.unknown_tags)

    def partition(self, partition: r.PartitionRecord) -> Json:
        return {
            "partition": partition.partition_id,
            "leader": partition.leader,
            "replicas": list(partition.replicas),
            "isr": list(partition.isr),
            "adding_replicas": list(partition.adding_replicas),
            "removing_replicas": list(partition.removing_replicas),
            "eligible_leader_replicas": list(partition.eligible_leader_replicas or ()),
            "last_known_elr": list(partition.last_known_elr or ()),
            "directories": list(partition.directories),
            "leader_recovering": bool(partition.leader_recovery_state),
            "leader_epoch": partition.leader_epoch,
            "partition_epoch": partition.partition_epoch,
        } | self.tags(partition.unknown_tags)

    def config_values(self, configs: Mapping[str, r.ConfigRecord]) -> Json:
        return {name: shown_value(configs[name], show_secrets=self.show_secrets) for name in sorted(configs)}

    def config(self, config: r.ConfigRecord) -> Json:
        return {
            "resource_type": config_type_name(config.resource_type),
            "resource_name": config.resource_name,
            "name": config.name,
            "value": shown_value(config, show_secrets=self.show_secrets),
        } | self.tags(config.unknown_tags)

    def acl(self, acl: r.AccessControlEntryRecord) -> Json:
        return {
            "id": acl.id,
            "resource_type": _named(_RESOURCE_TYPES, acl.resource_type),
            "resource_name": acl.resource_name,
            "pattern_type": _named(_PATTERN_TYPES, acl.pattern_type),
            "principal": acl.principal,
            "host": acl.host,
            "operation": _named(_OPERATIONS, acl.operation),
            "permission": _named(_PERMISSIONS, acl.permission_type),
        } | self.tags(acl.unknown_tags)

    def scram_credential(self, credential: r.UserScramCredentialRecord) -> Json:
        return {
            "user": credential.name,
            "mechanism": _named(_MECHANISMS, credential.mechanism),
            "iterations": credential.iterations,
            "salt": self.secret(credential.salt),
            "stored_key": self.secret(credential.stored_key),
            "server_key": self.secret(credential.server_key),
        } | self.tags(credential.unknown_tags)

    def quota(self, quota: r.ClientQuotaRecord) -> Json:
        view = {"entity": dict(quota_entity(quota)), "name": quota.key, "value": number(quota.value)}
        return view | self.tags(quota.unknown_tags)

    def token(self, token: r.DelegationTokenRecord) -> Json:
        """Logging in takes the token's HMAC, which is not in the log."""
        return {
            "id": token.token_id,
            "owner": token.owner,
            "requester": token.requester,
            "renewers": list(token.renewers),
            "issue_timestamp": token.issue_timestamp,
            "expiration_timestamp": token.expiration_timestamp,
            "max_timestamp": token.max_timestamp,
        } | self.tags(token.unknown_tags)

    def zk_migration(self, record: r.ZkMigrationStateRecord) -> Json:
        return {"state": _named(_ZK_STATES, record.zk_migration_state)} | self.tags(record.unknown_tags)
