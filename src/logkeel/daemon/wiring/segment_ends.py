"""Asking, for each new remote segment, which aborted transactions reach across its end.

Kafka uploads a segment only once its transactions have ended, so the answer is final.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from logkeel.archive.objects.runs import Run
from logkeel.errors import MalformedData, SourceDenied, UnsupportedVersion
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import read_records
from logkeel.kafka.brokers.aborted_transactions import aborted_across
from logkeel.kafka.brokers.leaders import leader_of
from logkeel.restore.cluster.tiered.remote_records import (
    RemoteRecord,
    SegmentRecord,
    SegmentState,
    UpdateRecord,
    decode_remote,
)
from logkeel.sources.topics.client import TopicClient, answered, topic_id
from logkeel.sources.topics.cut_evidence import SegmentEnd

_LATEST = 3
"""Of each partition. A restore ends at the last finished upload, and later ones may have begun."""


class SegmentEnds:
    def __init__(self, client: TopicClient, known: Mapping[str, SegmentEnd]) -> None:
        self._client = client
        self._known = dict(known)
        self._unasked: dict[str, SegmentEnd] = {}
        self._names: dict[str, str] = {}

    async def learn(self, runs: Sequence[Run], *, patience: float) -> dict[str, SegmentEnd] | None:
        """All that is worth keeping, if these records of `__remote_log_metadata` have added to it."""
        await asyncio.to_thread(self._note, runs)
        self._unasked = _latest(self._unasked)
        before = len(self._known)
        with suppress(TimeoutError):  # the rest is asked with the next part
            async with asyncio.timeout(patience):
                await answered(list(self._unasked), self._ask)
        if len(self._known) == before:
            return None
        latest = _latest(self._known)
        self._known = {key: each for key, each in self._known.items() if each.aborted or key in latest}
        return self._known

    def _note(self, runs: Sequence[Run]) -> None:
        for record in _decoded(runs):
            if isinstance(record, SegmentRecord):
                owner = record.segment.owner
                self._names[owner.topic_id] = owner.name
                self._unasked[record.segment.id] = SegmentEnd(
                    topic_id=owner.topic_id, partition=owner.partition, end=record.last_offset + 1
                )
            elif isinstance(record, UpdateRecord) and record.state >= SegmentState.DELETE_STARTED:
                self._unasked.pop(record.segment.id, None)
                self._known.pop(record.segment.id, None)

    async def _ask(self, key: str) -> None:
        segment = self._unasked[key]
        with suppress(SourceDenied):  # the plan names the risk
            topic = (await self._client.describe.topic(self._names[segment.topic_id])).topic
            if topic and topic_id(topic) == segment.topic_id:
                leader = leader_of(topic, segment.partition)
                aborted = await aborted_across(self._client.cluster, leader, segment.end)
                self._known[key] = replace(segment, aborted=tuple(aborted))
        del self._unasked[key]


def _latest(segments: Mapping[str, SegmentEnd]) -> dict[str, SegmentEnd]:
    counts: Counter[tuple[str, int]] = Counter()
    kept = []
    for key, each in reversed(list(segments.items())):
        counts[each.topic_id, each.partition] += 1
        if counts[each.topic_id, each.partition] <= _LATEST:
            kept.append((key, each))
    return dict(reversed(kept))


def _decoded(runs: Sequence[Run]) -> Iterator[RemoteRecord]:
    for run in runs:
        for header, batch in walk(run.data, check_crc=False):
            with suppress(MalformedData, UnsupportedVersion):  # a restore reports it
                records = () if header.is_control else read_records(batch)
                yield from [decode_remote(record.value) for record in records if record.value]
