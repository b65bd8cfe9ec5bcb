from datetime import timedelta

import pytest
from kio.schema.describe_configs.v4 import response as v4
from kio.schema.errors import ErrorCode

from logkeel.errors import MalformedData
from logkeel.kafka.brokers.dynamic_configs import DynamicConfigs, read_reply
from tests.support.kafka.scripted import to_bytes

HEADER = bytes(5)
LONG = "é" * 200


def entry(name, value, source, *synonyms):
    return v4.DescribeConfigsResourceResult(
        name=name,
        value=value,
        read_only=False,
        config_source=source,
        is_sensitive=value is None,
        synonyms=tuple(v4.DescribeConfigsSynonym(name=n, value=v, source=s) for n, v, s in synonyms),
        documentation=None,
    )


def result(kind, name, *configs, code=ErrorCode.none):
    message = "no" if code else None
    return v4.DescribeConfigsResult(
        error_code=code, error_message=message, resource_type=kind, resource_name=name, configs=configs
    )


def reply():
    inherited = entry("ratio", "0.5", 3, ("log.ratio", "0.5", 3))
    results = (
        result(2, "plain", inherited, entry("list", "", 5)),
        result(2, "set", entry("ratio", "0.5", 1, ("ratio", "0.50", 1)), entry("list", LONG, 1)),
        result(2, "plain-again", inherited, entry("list", "", 5)),
        result(4, "", inherited),
        result(4, "1", inherited, entry("password", None, 2, ("password", None, 2))),
        result(2, "denied", code=ErrorCode.topic_authorization_failed),
    )
    return to_bytes(v4.DescribeConfigsResponse(throttle_time=timedelta(0), results=results))


def read(data):
    found = DynamicConfigs(values={}, errors={}, names=set())
    read_reply(data, found)
    return found


def test_only_what_is_set_on_each_resource_is_kept_as_it_was_typed():
    found = read(HEADER + reply())
    assert found.values == {
        (2, "plain"): {},
        (2, "set"): {"ratio": "0.50", "list": LONG},
        (2, "plain-again"): {},
        (4, ""): {"log.ratio": "0.5"},
        (4, "1"): {"password": None},
    }
    assert found.errors == {(2, "denied"): ErrorCode.topic_authorization_failed}
    assert found.names == {"ratio", "list", "password"}


def test_tagged_fields_of_a_newer_server_are_passed_over():
    tags = b"\x01\x07\x02ab"
    assert read(bytes(4) + tags + reply()[:-1] + tags) == read(HEADER + reply())


def test_a_reply_that_is_cut_short_anywhere_is_refused():
    whole = HEADER + reply()
    for size in range(len(whole)):
        with pytest.raises(MalformedData):
            read(whole[:size])
