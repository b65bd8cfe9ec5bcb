"""Naming partitions, and splitting many of them into requests."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

_V = TypeVar("_V")

PER_REQUEST = 1000
"""A controller refuses a request that makes more than 10,000 records."""


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}-{self.number}"


def in_requests(values: Mapping[Partition, _V]) -> Iterator[dict[str, dict[int, _V]]]:
    """Each request's share, by topic and then by number."""
    items = list(values.items())
    for start in range(0, len(items), PER_REQUEST):
        topics: dict[str, dict[int, _V]] = {}
        for (topic, number), value in items[start : start + PER_REQUEST]:
            topics.setdefault(topic, {})[number] = value
        yield topics
