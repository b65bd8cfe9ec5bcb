"""A topic's committed records as events: ksqlDB's statements, groups' commits, and otherwise keys alone."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from dataclasses import replace

from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.objects.ranges import Offsets, Span
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.kafka.records import Record
from logkeel.formats.topics import consumer_offsets
from logkeel.formats.topics.ksqldb import COMMAND_TOPIC, decode_command
from logkeel.inspection.history.events import HistoryEvent, HistoryQuery
from logkeel.inspection.history.topic_secrets import masked_statement
from logkeel.replay.points import Cut
from logkeel.replay.selection import Selection
from logkeel.replay.topic_records import (
    BASE_LOST,
    CommittedReader,
    describe_deleted,
    describe_gap,
    plan_topic_read,
)

_KEY_CHARACTERS = 200


async def topic_events(timeline: Timeline, query: HistoryQuery) -> AsyncGenerator[HistoryEvent, None]:
    """In order within each partition."""
    catalog = await timeline.scan()
    topic = timeline.info.log.removeprefix(TOPICS)
    # What is missing becomes an event, and hides nothing that comes after it.
    selection = Selection(timeline=timeline, catalog=catalog, cut=Cut(ends=catalog.ends), skip_damaged=True)
    told: set[tuple[int, int]] = set()
    sound, lacks = catalog, _lacks(catalog, catalog.ends)
    async with aclosing(CommittedReader(selection).read()) as spans:
        async for span in spans:
            if (left := timeline.undamaged(sound)) is not sound:
                sound, lacks = left, _lacks(left, catalog.ends)
            for lack in lacks:
                place = (lack.partition, lack.offset)
                if lack.partition == span.partition and lack.offset <= span.start and place not in told:
                    told.add(place)
                    yield lack
            for record in span.records():
                if event := _event(topic, record, query.show_secrets):
                    yield replace(event, partition=span.partition) if span.partition else event
    for lack in _lacks(selection.undamaged(), catalog.ends):
        if (lack.partition, lack.offset) not in told:
            yield lack


def _lacks(catalog: Catalog, ends: Offsets) -> list[HistoryEvent]:
    plan = plan_topic_read(catalog, ends)
    found = [(gap.recorded_at, span, describe_gap(gap, [span])) for gap in plan.gaps for span in gap.spans]
    for span in plan.missing:
        earlier = [e.header.captured_at for e in catalog.objects if e.header and _precedes(e.spans, span)]
        text = f"{span.describe(name_partition=True)}: missing or damaged in the store"
        found.append((max(earlier, default=catalog.info.opened_at), span, text))
    if plan.base and plan.base.header:
        found += ((plan.base.header.written_at, span, describe_deleted([span])) for span in plan.deleted)
    if plan.lacks_base:
        found.append((catalog.info.opened_at, Span(partition=0, start=0, end=0), BASE_LOST))
    return [
        HistoryEvent(
            time=time, offset=span.start, partition=span.partition, kind="gap", text=text, fault=True
        )
        for time, span, text in found
    ]


def _precedes(spans: Iterable[Span], hole: Span) -> bool:
    return any(span.partition == hole.partition and span.end == hole.start for span in spans)


def _event(topic: str, record: Record, show_secrets: bool) -> HistoryEvent | None:
    key = "no key" if record.key is None else _quoted(record.key)
    event = HistoryEvent(
        time=record.timestamp,
        offset=record.offset,
        topic=topic,
        kind="tombstone" if record.value is None else "record",
        text=f"{key}: " + ("null value" if record.value is None else f"{len(record.value)} bytes"),
    )
    if COMMAND_TOPIC.fullmatch(topic) and record.value is not None:
        return _statement(event, record, show_secrets)
    if topic == consumer_offsets.TOPIC:
        with suppress(MalformedData, UnsupportedVersion):
            return _commit(event, record)
    return event


def _statement(event: HistoryEvent, record: Record, show_secrets: bool) -> HistoryEvent:
    try:
        command = decode_command(record.key, record.value)
    except MalformedData as error:
        return replace(event, text=f"not a ksqlDB command: {error}", fault=True)
    statement = command.statement if show_secrets else masked_statement(command.statement)
    details = {"command_id": command.command_id, "statement": statement, "query_id": command.query_id}
    return replace(event, kind="statement", text=" ".join(statement.split()), details=details)


def _commit(event: HistoryEvent, record: Record) -> HistoryEvent | None:
    if (key := consumer_offsets.decode_key(record.key)) is None:
        return None
    offset = None if record.value is None else consumer_offsets.decode_commit(record.value).offset
    what = "lost its offset" if offset is None else f"committed offset {offset}"
    return replace(
        event,
        kind="commit-deleted" if offset is None else "commit",
        topic=key.topic,
        text=f"group {key.group} {what} on partition {key.partition} of topic {key.topic}",
        details={"group": key.group, "topic_partition": key.partition, "committed_offset": offset},
    )


def _quoted(key: bytes) -> str:
    text = key[:_KEY_CHARACTERS].decode(errors="backslashreplace")
    return f"key '{text}{'...' if len(key) > _KEY_CHARACTERS else ''}'"
