"""The configs that are set on resources, out of replies that list every default too.

A reply has some 40 entries for each topic. kio takes seconds to decode those of 5,000 topics, so this walks
the bytes, and passes over each entry that equals the one in its place in the resource before.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kio.schema.describe_configs.v4.request import DescribeConfigsRequest, DescribeConfigsResource
from kio.schema.errors import ErrorCode
from kio.static.primitive import i8

from logkeel.errors import MalformedData, SourceUnavailable
from logkeel.formats.kafka.varints import read_unsigned
from logkeel.kafka.wire.codec import read_error_code
from logkeel.kafka.wire.connection import Connection

Resource = tuple[int, str]
"""A type and a name."""

_PER_REQUEST = 500
_BROKER = 4
_SET_ON = {2: 1, _BROKER: 2, 16: 7, 32: 8}
"""By the type of a resource: the source that Kafka gives a config which is set on it."""
_SET_ON_ALL_BROKERS = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class DynamicConfigs:
    values: dict[Resource, Mapping[str, str | None]]
    """Of each resource that was told. None is a value that the broker keeps secret."""
    errors: dict[Resource, ErrorCode]
    names: set[str]
    """Every config that the broker knows for these resources, set or not."""


class _Entry(NamedTuple):
    raw: bytes
    source: int
    """The one that was looked for."""
    as_set: Sequence[tuple[str, str | None]]


async def dynamic_configs(connection: Connection, resources: Sequence[Resource]) -> DynamicConfigs:
    found = DynamicConfigs(values={}, errors={}, names=set())
    for start in range(0, len(resources), _PER_REQUEST):
        asked = tuple(
            DescribeConfigsResource(resource_type=i8(kind), resource_name=name, configuration_keys=None)
            for kind, name in resources[start : start + _PER_REQUEST]
        )
        reply = await connection.send_for_bytes(
            DescribeConfigsRequest(resources=asked, include_synonyms=True)
        )
        try:
            read_reply(reply, found)
        except MalformedData as error:
            connection.close()
            raise SourceUnavailable(
                f"{connection.address} sent a reply that cannot be read: {error}"
            ) from None
    return found


def read_reply(data: bytes, found: DynamicConfigs) -> None:
    """Add a DescribeConfigs reply of version 4, which begins with its header, to `found`."""
    before: dict[int, _Entry] = {}
    try:
        count, place = read_unsigned(data, _after_tags(data, 4) + 4)
        for _ in range(count - 1):
            place = _read_result(data, place, before, found)
        if _after_tags(data, place) != len(data):
            raise MalformedData("it does not end with its last field")
    except (IndexError, UnicodeDecodeError):
        raise MalformedData("it is cut short, or holds bytes that are not text") from None


def _read_result(data: bytes, place: int, before: dict[int, _Entry], found: DynamicConfigs) -> int:
    _, kind_at = _text(data, place + 2)
    code, kind = read_error_code(data, place)[0], data[kind_at]
    name, place = _text(data, kind_at + 1)
    source = _SET_ON_ALL_BROKERS if kind == _BROKER and not name else _SET_ON.get(kind, 0)
    values: dict[str, str | None] = {}
    count, place = read_unsigned(data, place)
    for index in range(count - 1):
        entry = before.get(index)
        if entry is None or entry.source != source or not data.startswith(entry.raw, place):
            entry = before[index] = _read_entry(data, place, source, found.names)
        place += len(entry.raw)
        if entry.as_set:
            values.update(entry.as_set)
    if code:
        found.errors[kind, name or ""] = code
    else:
        found.values[kind, name or ""] = values
    return _after_tags(data, place)


def _read_entry(data: bytes, start: int, source: int, names: set[str]) -> _Entry:
    """A synonym has the name that was set, and shows a value that a nearer source overrides."""
    name, place = _text(data, start)
    value, place = _text(data, place)
    own_source = data[place + 1]
    count, place = read_unsigned(data, place + 3)
    as_set = []
    for _ in range(count - 1):
        synonym, place = _text(data, place)
        text, place = _text(data, place)
        if data[place] == source:
            as_set.append((synonym or "", text))
        place = _after_tags(data, place + 1)
    _, place = _text(data, place + 1)  # its type, and its documentation
    if not as_set and own_source == source:
        as_set = [(name or "", value)]
    names.add(name or "")
    return _Entry(data[start : _after_tags(data, place)], source, as_set)


def _text(data: bytes, place: int) -> tuple[str | None, int]:
    size, place = read_unsigned(data, place)
    return (data[place : place + size - 1].decode(), place + size - 1) if size else (None, place)


def _after_tags(data: bytes, place: int) -> int:
    count, place = read_unsigned(data, place)
    for _ in range(count):
        size, place = read_unsigned(data, read_unsigned(data, place)[1])
        place += size
    return place
