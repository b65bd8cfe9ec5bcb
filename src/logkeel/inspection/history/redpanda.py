"""The commands of a Redpanda controller log, for `history`."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.ranges import Coverage, Span, between
from logkeel.archive.objects.runs import Batch
from logkeel.archive.reading.reader import read_runs
from logkeel.archive.reading.recency import last_captured
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.redpanda.commands import Command, read_command
from logkeel.inspection.history.events import HistoryEvent, HistoryQuery
from logkeel.metadata.describe.changes import quoted
from logkeel.metadata.describe.masking import MASK
from logkeel.replay.points import end_of


async def redpanda_events(timeline: Timeline, query: HistoryQuery) -> AsyncGenerator[HistoryEvent, None]:
    """What the backup lacks is listed too: the command that is looked for may have been there."""
    catalog = await timeline.scan()
    offset, time = catalog.floor.get(0, 0), None
    everything = Coverage(between({}, catalog.ends))
    async with aclosing(read_runs(timeline, catalog, {0: offset}, catalog.ends, skipping=everything)) as runs:
        async for run in runs:
            for batch in timeline.batch_format.split(run.data):
                if batch.start > offset:
                    yield _hole(catalog, offset, batch.start, batch.timestamp)
                yield _event(batch, run.epoch_at(batch.start), show_secrets=query.show_secrets)
                offset, time = batch.end, batch.timestamp
    if offset < (end := end_of(catalog)[0]):
        yield _hole(catalog, offset, end, max(time or 0, await last_captured(timeline, catalog)))


def _hole(catalog: Catalog, start: int, end: int, time: int) -> HistoryEvent:
    span = Span(partition=0, start=start, end=end)
    routine = Coverage(
        [
            *(span for gap in catalog.gaps if gap.kind is GapKind.ROUTINE for span in gap.spans),
            *between(catalog.ends, end_of(catalog)),
        ]
    )
    cause = "only a snapshot holds their effect" if routine.holds([span]) else "see `logkeel verify`"
    return HistoryEvent(
        time=time,
        offset=start,
        kind="gap",
        text=f"the backup lacks {span.describe(name_partition=False)}: {cause}",
        details={"end_offset": end},
        fault=True,
    )


def _event(batch: Batch, term: int, *, show_secrets: bool) -> HistoryEvent:
    try:
        command, fault = read_command(batch.data), False
    except (MalformedData, UnsupportedVersion) as error:
        command, fault = Command(kind="unknown", action=f"command that cannot be read: {error}"), True
    # Nothing in the log says which properties are secret.
    properties = {
        name: value if show_secrets or value is None else MASK for name, value in command.properties.items()
    }
    known = {
        "user": command.user,
        "node_id": command.node_id,
        "partition": command.partition,
        "cluster_uuid": command.cluster_uuid,
        "properties": properties or None,
    }
    return HistoryEvent(
        time=batch.timestamp,
        offset=batch.start,
        kind=command.kind,
        text=f"{_sentence(command, show_secrets)} (term {term})",
        topic=command.topic,
        details={"term": term, "action": command.action, **{k: v for k, v in known.items() if v is not None}},
        fault=fault,
    )


def _sentence(command: Command, show_secrets: bool) -> str:
    words = [command.kind]
    if command.partition is not None:
        words.append(f"{command.partition} of")
    subjects = (command.topic, command.user, command.node_id, command.cluster_uuid)
    words += [quoted(str(subject)) for subject in subjects if subject is not None]
    changes = ", ".join(_changes(command, show_secrets))
    return " ".join([*words, command.action]) + (f": {changes}" if changes else "")


def _changes(command: Command, show_secrets: bool) -> Iterator[str]:
    for name, value in command.properties.items():
        if value is None:
            yield f"{quoted(name)} removed"
        else:
            yield f"{quoted(name)}={quoted(value)}" if show_secrets else f"{quoted(name)} set"
