"""Records are made up after Confluent's registry and Karapace. No registry runs."""

import json

from tests.support.builders.backups import flip
from tests.support.builders.cluster_backups import Scene as MadeUp
from tests.support.builders.cluster_backups import batch, topic
from tests.support.builders.metadata_logs import an_id
from tests.support.scenarios.topic_restore import Scene, new_name


def schema(number, name, subject=None, indent=None, **more):
    key = {"keytype": "SCHEMA", "subject": subject or name, "version": 1, "magic": 1}
    text = json.dumps({"type": "record", "name": name, "fields": []}, indent=indent)
    return json.dumps(key).encode(), json.dumps({"id": number, "schema": text, **more}).encode()


def store(scene, number, *pairs):
    stored = scene.topic("_schemas", an_id(number), number=number, replication_factor=1)
    return stored.part(*(batch(offset, value, key) for offset, (key, value) in enumerate(pairs)))


def ids(plan, code):
    return {each["timeline"]: each["ids"] for each in plan.facts(code)}


def test_restore_topic_names_the_ids_that_a_registry_gave_out_again(shared_kafka, tmp_path):
    backup = MadeUp(tmp_path)
    store(backup, 1, schema(1, "a"), schema(2, "b"), schema(3, "c"), schema(4, "late"))
    deleted = schema(1, "x")[0], None
    same = schema(2, "b", "other-subject", indent=2, schemaType="AVRO", references=[])
    store(backup, 2, schema(1, "x"), deleted, same, schema(9, "y"), schema(3, "z", ":.team:z"), (b"{", b"["))
    options = ["--timeline", 1, "--before-offset", 3, "--as", new_name(), "--dry-run", "--json"]

    plan = Scene(shared_kafka, backup.store).restore("_schemas", *options)

    assert ids(plan, "schema_ids_collide") == {2: [1]}
    assert ids(plan, "schema_ids_left_out") == {1: [4], 2: [9, ":.team:3"]}


def test_restore_cluster_names_them_too_and_goes_on_past_a_damaged_timeline(tmp_path):
    scene = MadeUp(tmp_path).controller_log(*topic("_schemas", an_id(3)))
    flip(store(scene, 1, schema(1, "unreadable")))
    store(scene, 2, schema(1, "a"), schema(2, "b"))
    store(scene, 3, schema(1, "a"), schema(2, "emptied"), schema(2, "b"))

    plan = scene.restore("--json")

    assert ids(plan, "schema_ids_collide") == {3: [2]}
    assert (len(plan.facts("schema_ids_unchecked")), plan.facts("schema_ids_left_out")) == (1, [])
