import json

import pytest

from logkeel.inspection.history.topic_secrets import masked_statement, masked_value


@pytest.mark.parametrize(
    ("key", "document"),
    [
        (b"connector-db", {"properties": {"name": "shown", "anything": "hunter2"}}),
        (b"task-db-0", {"properties": {"task.class": "shown", "url": "x://me:hunter2@host"}}),
        (b"session-key", {"key": "hunter2", "algorithm": "shown"}),
        (b'"stream/S/create"', {"statement": "shown", "originalProperties": {"ssl.key.password": "hunter2"}}),
        (
            b'"stream/S/create"',
            {"plan": {"statementText": "shown WITH ('sasl.jaas.config' = 'a''hunter2');"}},
        ),
    ],
)
def test_secrets_of_connect_and_ksqldb_are_masked(key, document):
    masked = masked_value(key, json.dumps(document).encode())

    assert b"hunter2" not in masked
    assert b"shown" in masked


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (b"user-1", b'{"password": "theirs"}'),
        (b"task-1", b'{"title": "an ordinary record"}'),
        (b"connector-db", b"\xff"),
        (b"connector-db", None),
        (None, b"{}"),
    ],
)
def test_other_records_are_left_as_they_are(key, value):
    assert masked_value(key, value) is None


def test_a_statement_keeps_all_but_its_secrets():
    masked = masked_statement("CREATE X WITH (\"connection.password\"='hunter2', topic='passwords');")

    assert "hunter2" not in masked
    assert masked.endswith("topic='passwords');")
