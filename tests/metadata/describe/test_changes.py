"""Every change says what changed."""

from dataclasses import replace

import pytest

from logkeel.metadata.describe.diff import diff
from logkeel.metadata.records import definitions as r
from tests.support.builders.metadata_logs import BASE, ORDERS, an_id, broker, config, log, partition, replayed

(ENDPOINT,) = broker().endpoints
UNKNOWN = "a field that this logkeel does not know has another value"


def supporting(highest):
    return (r.BrokerFeature(name="group.version", min_supported_version=0, max_supported_version=highest),)


def tagged(record, content):
    return replace(record, unknown_tags=((40, content),))


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        (
            broker(),
            r.BrokerRegistrationChangeRecord(broker_id=1, broker_epoch=5, cordoned_log_dirs=()),
            "broker 1 reported no cordoned directories",
        ),
        (
            broker(features=supporting(0)),
            broker(features=supporting(1)),
            "broker 1: supported group.version 0 to 0 -> 0 to 1",
        ),
        (
            broker(),
            broker(endpoints=(replace(ENDPOINT, security_protocol=1),)),
            "broker 1: listener PLAINTEXT security protocol PLAINTEXT -> SSL",
        ),
        (
            broker(),
            replace(broker(rack="b", broker_epoch=9), incarnation_id=an_id(3)),
            "broker 1 registered again, at PLAINTEXT://127.0.0.1:9092; rack none -> b",
        ),
        (broker(), tagged(broker(), b"a"), "broker 1: unknown tag 40 none -> [hidden]"),
        (broker(), broker(endpoints=(tagged(ENDPOINT, b"a"),)), f"broker 1: {UNKNOWN}"),
        (tagged(partition(ORDERS), b"a"), tagged(partition(ORDERS), b"b"), f"partition orders-0: {UNKNOWN}"),
        (
            config("retention.ms", "1"),
            tagged(config("retention.ms", "1"), b"a"),
            f"config retention.ms of topic orders stays 1, but {UNKNOWN}",
        ),
    ],
)
def test_a_change_names_what_differs(old, new, text):
    before, after = (replayed(log(*BASE, *records)).state for records in ([old], [old, new]))
    assert [change.text for change in diff(before, after)] == [text]
