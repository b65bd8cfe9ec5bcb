import pytest

from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.topics.transaction_state import Status, decode_partitions
from tests.support.builders.transaction_logs import state_value

PARTITIONS = [("a" * 200, 0), ("orders", 1), ("orders", 70_000)]


@pytest.mark.parametrize("version", [1, 2])
def test_partitions_are_read_and_a_value_that_ends_among_them_is_refused(version):
    value = state_value(7, 3, Status.PREPARE_COMMIT, PARTITIONS, version=version)
    found, end = decode_partitions(value)
    assert found == PARTITIONS
    for size in range(end):
        with pytest.raises(MalformedData):
            decode_partitions(value[:size])


def test_a_newer_version_is_named():
    with pytest.raises(UnsupportedVersion):
        decode_partitions(b"\0\2" + state_value(7, 3, Status.PREPARE_COMMIT, PARTITIONS)[2:])
