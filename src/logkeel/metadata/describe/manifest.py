"""A whole state, or one record, as JSON. Secrets are masked unless asked for."""

import dataclasses
from typing import Any

from logkeel.metadata.describe.masking import shown_value
from logkeel.metadata.describe.views import Json, Views, config_type_name, number
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.versions import METADATA_VERSION, level_name
from logkeel.metadata.state.cluster import ClusterState, quota_order


def manifest(state: ClusterState, *, show_secrets: bool = False) -> Json:
    """Everything in `state`, in an order that depends on nothing else."""
    views = Views(show_secrets=show_secrets)
    level = state.feature_level(METADATA_VERSION)
    acls = sorted(
        state.acls.values(),
        key=lambda acl: (acl.resource_type, acl.resource_name, acl.principal, acl.operation, acl.id),
    )
    return {
        "metadata_version": {"level": level, "release": level_name(level)},
        "features": {name: state.feature_level(name) for name in sorted(state.features)},
        "kraft_version": state.kraft_version,
        "voters": [views.voter(voter) for voter in state.voters.voters] if state.voters else None,
        "controllers": [views.controller(node) for _, node in sorted(state.controllers.items())],
        "brokers": [views.broker(node) for _, node in sorted(state.brokers.items())],
        "topics": [
            views.topic(topic, state)
            | {
                "partitions": [
                    views.partition(partition) for _, partition in sorted(topic.partitions.items())
                ]
            }
            for topic in sorted(state.topics.values(), key=lambda topic: topic.name)
        ],
        "configs": [
            {
                "resource_type": config_type_name(resource.type),
                "resource_name": resource.name,
                "values": views.config_values(configs),
            }
            for resource, configs in sorted(state.configs.items())
        ],
        "acls": [views.acl(acl) for acl in acls],
        "scram_credentials": [views.scram_credential(x) for _, x in sorted(state.scram_credentials.items())],
        "quotas": [
            {
                "entity": dict(entity),
                "values": {name: number(quota.value) for name, quota in sorted(state.quotas[entity].items())},
            }
            for entity in sorted(state.quotas, key=quota_order)
        ],
        "delegation_tokens": [views.token(token) for _, token in sorted(state.tokens.items())],
        "next_producer_id": state.next_producer_id,
        "zk_migration_state": views.zk_migration(state.zk_migration)["state"],
    }


def record_json(record: r.AnyRecord, *, show_secrets: bool = False) -> Json:
    """The record under Kafka's own names, in snake case. Bytes are in base64."""
    data = _fields(record, Views(show_secrets=show_secrets))
    if isinstance(record, r.ConfigRecord):
        data["value"] = shown_value(record, show_secrets=show_secrets)
    return {"type": type(record).__name__, "data": data}


def _fields(struct: Any, views: Views) -> Json:
    names = (field.name for field in dataclasses.fields(struct) if field.name != "unknown_tags")
    return {name: _value(getattr(struct, name), views) for name in names} | views.tags(struct.unknown_tags)


def _value(value: object, views: Views) -> object:
    match value:
        case None | int() | str():
            return value
        case float():
            return number(value)
        case bytes():
            # So far every field of bytes is key material, and a future one is safer taken for the same.
            return views.secret(value)
        case tuple():
            return [_value(item, views) for item in value]
        case _:
            return _fields(value, views)
