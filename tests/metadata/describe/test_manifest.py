import base64
import json

import pytest

from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import read_records
from logkeel.metadata.describe.diff import diff
from logkeel.metadata.describe.history import History
from logkeel.metadata.describe.manifest import manifest, record_json
from logkeel.metadata.describe.masking import MASK
from logkeel.metadata.records.codec import decode
from logkeel.metadata.state.cluster import ClusterState
from tests.support.builders.metadata_logs import RICH, config, directory, log_of, replayed


def unordered(items):
    return sorted(json.dumps(item, sort_keys=True) for item in items)


def test_the_state_is_what_kafkas_admin_api_reported():
    expected = json.loads((RICH.parent / "expected.json").read_text())
    actual = manifest(replayed(log_of(RICH)).state)
    assert expected["topics"] == [
        {
            "name": topic["name"],
            "id": topic["id"],
            "partitions": topic["partition_count"],
            "replicas": {str(x["partition"]): x["replicas"] for x in topic["partitions"]},
        }
        for topic in actual["topics"]
    ]
    configs = {"topic": {}, "broker": {}}
    for entry in actual["configs"]:
        values = {name: None if value == MASK else value for name, value in entry["values"].items()}
        configs[entry["resource_type"]][entry["resource_name"]] = values
    assert configs == expected["configs"]
    assert {topic["name"]: topic["configs"] for topic in actual["topics"]} == expected["configs"]["topic"]
    assert unordered(x | {"id": 0} for x in actual["acls"]) == unordered(
        x | {"id": 0} for x in expected["acls"]
    )
    assert unordered(actual["quotas"]) == unordered(expected["quotas"])
    assert [(x["user"], x["mechanism"], x["iterations"]) for x in actual["scram_credentials"]] == [
        (user["name"], x["mechanism"], x["iterations"])
        for user in expected["users"]
        for x in user["credentials"]
    ]
    assert actual["next_producer_id"] == max(expected["producer_ids_issued"]) + 1000
    assert actual["metadata_version"] == {"level": 21, "release": "3.9-IV0"}


def test_the_voters_are_what_kafka_reported():
    log_dir = directory("kraft-dynamic/log-dir")
    voters = manifest(replayed(log_of(log_dir)).state)["voters"]
    assert json.loads((log_dir.parent / "expected.json").read_text())["voters"] == [
        {
            "id": voter["id"],
            "directory_id": voter["directory_id"],
            "endpoints": ["{listener}://{host}:{port}".format(**x) for x in voter["endpoints"]],
        }
        for voter in voters
    ]


@pytest.mark.parametrize(("node", "topic"), [(1, "never-committed"), (2, "committed-instead")])
def test_diverged_logs_give_their_own_states(node, topic):
    names = set(replayed(log_of(directory(f"kraft-divergent/controller-{node}"))).state.topic_ids)
    assert names & {"never-committed", "committed-instead"} == {topic}


@pytest.mark.parametrize("show_secrets", [False, True])
def test_every_output_holds_secrets_only_on_request(show_secrets):
    history = History(show_secrets=show_secrets)
    state = replayed(log_of(RICH), observer=history).state
    raws = [(raw, header.is_control) for header, batch in walk(log_of(RICH)) for raw in read_records(batch)]
    outputs = [
        manifest(state, show_secrets=show_secrets),
        [event.as_json() for event in history.finish()],
        [change.as_json() for change in diff(ClusterState(), state, show_secrets=show_secrets)],
        [record_json(decode(raw, control=x).record, show_secrets=show_secrets) for raw, x in raws],
    ]
    keys = [key for x in state.scram_credentials.values() for key in (x.salt, x.stored_key, x.server_key)]
    secrets = ["dummy-password-not-a-secret", *(base64.b64encode(key).decode() for key in keys)]
    for output in outputs:
        assert [secret in json.dumps(output) for secret in secrets] == [show_secrets] * 7


@pytest.mark.parametrize(
    ("kind", "name", "value", "masked"),
    [
        (4, "ssl.keystore.password", "123456", True),
        (4, "listener.name.secure.plain.sasl.jaas.config", "Module required password=x;", True),
        (4, "listener.name.secure.ssl.keystore.key", "-----BEGIN", True),
        (4, "ssl.truststore.certificates", "-----BEGIN", True),
        (4, "remote.log.plugin.secret", "42", True),
        (4, "remote.log.plugin.url", "https://user:pass@host", True),
        (4, "plugin.pin", "1234", True),
        (2, "vendor.setting", "text", True),
        (4, "listener.name.secure.ssl.keystore.location", "/etc/keystore", False),
        (4, "num.io.threads", "8", False),
        (2, "min.cleanable.dirty.ratio", "0.5", False),
        (2, "cleanup.policy", "compact,delete", False),
        (2, "ssl.key.password", None, False),
    ],
)
def test_a_config_is_masked_unless_known_to_be_harmless(kind, name, value, masked):
    assert record_json(config(name, value, kind=kind)) == {
        "type": "ConfigRecord",
        "data": {
            "resource_type": kind,
            "resource_name": "orders",
            "name": name,
            "value": MASK if masked else value,
        },
    }
