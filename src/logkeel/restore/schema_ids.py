"""The ids that a restored schema registry and the rest of its backup disagree about, as entries of a plan.

A registry numbers a new schema after the highest id in its topic. Once that topic is emptied or rewound, it
gives ids out again, while messages still cite them for the schemas that they stood for.
"""

import hashlib
import json
import re
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing, suppress
from enum import StrEnum, auto

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.reading.timeline import Timeline
from logkeel.errors import BackupDamaged, MalformedData, UsageError
from logkeel.formats.kafka.records import Record
from logkeel.replay.points import Point
from logkeel.replay.selection import select
from logkeel.replay.topic_records import Committed, CommittedReader
from logkeel.restore.entries import Entry, Wording, entry

_CONTEXT = re.compile(r":(\.[^:]+):")

SchemaId = tuple[str, int]
"""A context, which is empty for the default one, and a number. Each context numbers its own schemas."""
Meanings = dict[SchemaId, dict[bytes, int]]
"""For each id: the digests of the schemas that have had it, in order, and when each first did, in ms."""


class SchemaIds(StrEnum):
    SCHEMA_IDS_COLLIDE = auto()
    SCHEMA_IDS_LEFT_OUT = auto()
    SCHEMA_IDS_UNCHECKED = auto()


WORDING: Wording = {
    SchemaIds.SCHEMA_IDS_COLLIDE: "At risk: schema id {ids} stands for another schema in timeline {timeline} "
    "of {topic}, from {since:time} on. Messages that were written with that schema will be read with the "
    "restored one. It can be registered again only under a new id.",
    SchemaIds.SCHEMA_IDS_LEFT_OUT: "At risk: schema id {ids} is in timeline {timeline} of {topic}, and does "
    "not return. Import those schemas with their ids before any producer starts, or the registry may give "
    "the ids to others.",
    SchemaIds.SCHEMA_IDS_UNCHECKED: "Schema ids could not be compared with all of {topic}: {detail}",
}


async def schema_id_entries(
    backup: Backup, source: Timeline, restored: AsyncGenerator[Committed, None]
) -> list[Entry]:
    """`restored` are the records that return. What cannot be read beside them does not stop a restore."""
    log = source.info.log
    topic, returning = log.removeprefix(TOPICS), await _meanings(restored)
    stored = await backup.timelines(log)
    unread = [f"{folder} is unreadable" for folder in stored.unreadable]
    timelines = {}
    for timeline in stored.readable:
        try:
            selection = await select(timeline, Point(), skip_damaged=True)
            timelines[timeline.info.number] = await _meanings(CommittedReader(selection).read())
        except (BackupDamaged, MalformedData, UsageError) as error:
            unread.append(str(error))
            continue
        if timeline.damage or selection.catalog.missing(selection.ends):
            unread.append(f"{timeline} has damaged or missing objects")
    unchecked = [entry(SchemaIds.SCHEMA_IDS_UNCHECKED, topic=topic, detail=each) for each in unread]
    return [*compare_ids(topic, returning, timelines), *unchecked]


def compare_ids(topic: str, returning: Meanings, timelines: Mapping[int, Meanings]) -> list[Entry]:
    """A registry keeps the last schema that it reads for an id."""
    kept = {schema_id: next(reversed(digests)) for schema_id, digests in returning.items()}
    entries = []
    for number, meanings in sorted(timelines.items()):
        others = [
            (schema_id, since)
            for schema_id, digests in meanings.items()
            for digest, since in digests.items()
            if kept.get(schema_id, digest) != digest
        ]
        if others:
            ids, since = _named(each for each, _ in others), min(since for _, since in others)
            entries.append(
                entry(SchemaIds.SCHEMA_IDS_COLLIDE, topic=topic, timeline=number, ids=ids, since=since)
            )
        if ids := _named(meanings.keys() - kept.keys()):
            entries.append(entry(SchemaIds.SCHEMA_IDS_LEFT_OUT, topic=topic, timeline=number, ids=ids))
    return entries


def _named(ids: Iterable[SchemaId]) -> list[int | str]:
    return [f":{context}:{number}" if context else number for context, number in sorted(set(ids))]


async def _meanings(records: AsyncGenerator[Committed, None]) -> Meanings:
    """A schema that was deleted still counts: messages outlive it."""
    meanings: Meanings = {}
    async with aclosing(records) as spans:
        async for span in spans:
            for record in span.records():
                if found := _schema_in(record):
                    digests = meanings.setdefault(found[0], {})
                    digests[found[1]] = digests.pop(found[1], record.timestamp)
    return meanings


def _schema_in(record: Record) -> tuple[SchemaId, bytes] | None:
    """Confluent's registry, Karapace and Redpanda write these fields alike."""
    match _json(record.key), _json(record.value):
        case {"keytype": "SCHEMA", "subject": str(subject)}, {"id": int(number), "schema": str(text), **rest}:
            context = _CONTEXT.match(subject)
            schema = _json(text) or text, rest.get("schemaType") or "AVRO", rest.get("references") or []
            digest = hashlib.sha256(json.dumps(schema, sort_keys=True).encode()).digest()
            return (context[1] if context else "", number), digest
    return None


def _json(data: bytes | str | None) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(data or "")
    return None
