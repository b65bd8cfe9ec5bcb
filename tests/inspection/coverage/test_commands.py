"""Coverage in `status`, `drill` and `retire`, on backups that no broker had a part in."""

import asyncio

from logkeel.archive.objects.keyring import generate_key
from tests.support.builders import metadata_logs
from tests.support.builders.backups import StoredKraft, StoredTopic, run
from tests.support.builders.cluster_backups import topic
from tests.support.cli import back_up_files
from tests.support.redpanda import files
from tests.support.redpanda.backup import back_up_once
from tests.support.redpanda.node import Node


def reasons(result):
    coverage = result.json["coverage"]
    return {each["topic"]: each["reason"] for each in (*coverage["unprotected"], *coverage["noted"])}


def with_topic(store, name):
    records = [*metadata_logs.BASE, *topic(name, metadata_logs.an_id(77))]
    kraft = StoredKraft(store, metadata_logs.log(*records))
    kraft.part(0, len(records))
    return kraft


def test_redpandas_log_tells_which_state_topics_exist(tmp_path):
    node, store = Node(tmp_path / "data").found(), tmp_path / "store"
    node.commit(*map(files.create_topic, ("_schemas", "kafkasql-journal", "orders")))
    node.commit(files.delete_topic("kafkasql-journal"))
    asyncio.run(back_up_once(store, node.path))
    assert reasons(run("drill", "--json", "--store", store, status=1)) == {"_schemas": "not_backed_up"}


def test_a_backup_of_another_topic_with_that_name_does_not_count(tmp_path):
    kraft = with_topic(tmp_path, "_schemas")
    StoredTopic(tmp_path, "_schemas").capture(100, [(b"k", b"v")])
    assert reasons(kraft("status", "--json")) == {"_schemas": "not_backed_up"}


def test_a_topic_is_given_up_only_once_that_is_confirmed(tmp_path):
    kraft = with_topic(tmp_path, "_schemas")
    kraft("retire", "_schemas", "--dry-run")
    kraft("retire", "_schemas", stdin="n\n", status=1)
    kraft("retire", "orders", "--yes", status=2)
    assert reasons(kraft("status", "--json")) == {"_schemas": "not_backed_up"}
    kraft("retire", "topics/_schemas", stdin="y\n")
    assert reasons(kraft("status", "--json")) == {"_schemas": "retired"}


def test_status_without_the_key_says_that_it_cannot_tell(tmp_path):
    (tmp_path / "key").write_text(generate_key())
    back_up_files(metadata_logs.RICH, tmp_path / "store", "--key-file", tmp_path / "key")
    status = ["status", "--json", "--store", tmp_path / "store"]
    assert run(*status).json["coverage"]["unchecked"]
    assert not run(*status, "--key-file", tmp_path / "key").json["coverage"]["unchecked"]
