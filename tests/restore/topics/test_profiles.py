import pytest

from logkeel.restore.topics import profiles as p

SCHEMA = b'{"keytype":"SCHEMA","subject":"s","version":1,"magic":1}'


@pytest.mark.parametrize(
    ("topic", "compacted", "keys", "profile"),
    [
        ("_confluent-ksql-prod_command_topic", True, [], p.KSQLDB),
        ("_schemas", False, [], p.SCHEMA_REGISTRY),
        ("registry", True, [SCHEMA], p.SCHEMA_REGISTRY),
        ("_schemas", True, [SCHEMA.replace(b"{", b'{"seq":0,')], p.REDPANDA_REGISTRY),
        ("docker-connect-configs", True, [], p.CONNECT_CONFIGS),
        ("mine", True, [b"session-key", b"connector-a"], p.CONNECT_CONFIGS),
        ("mine", True, [b'["a",{"file":"b"}]'], p.CONNECT_OFFSETS),
        ("mine", True, [b'{"schema":null,"payload":["a",{"file":"b"}]}'], p.CONNECT_OFFSETS),
        ("mine", True, [b"status-task-a-0"], p.CONNECT_STATUS),
        ("todo", True, [b"task-1", b"task-2"], p.ORDINARY),
        ("connection-status", False, [], p.ORDINARY),
        ("connection-status", True, [b"device-1"], p.ORDINARY),
        ("copy-of-schemas", False, [SCHEMA], p.ORDINARY),
    ],
)
def test_a_system_is_known_by_its_topics_name_or_keys(topic, compacted, keys, profile):
    assert p.profile_for(topic, compacted=compacted, keys=keys, from_redpanda=False) is profile


def test_a_registry_on_redpanda_needs_its_offsets():
    assert p.profile_for("_schemas", compacted=True, keys=[SCHEMA], from_redpanda=True).needs_offsets
