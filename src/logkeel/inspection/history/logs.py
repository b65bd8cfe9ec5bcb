"""The events of any log."""

from collections.abc import AsyncGenerator
from typing import assert_never

from logkeel.archive.reading.timeline import Timeline
from logkeel.formats.log_kinds import Content, kind_of
from logkeel.inspection.history.events import HistoryEvent, HistoryQuery


def log_events(timeline: Timeline, query: HistoryQuery) -> AsyncGenerator[HistoryEvent, None]:
    match kind_of(timeline.info.log).content:
        case Content.METADATA:
            from logkeel.inspection.history.kraft import kraft_events as events
        case Content.REDPANDA_COMMANDS:
            from logkeel.inspection.history.redpanda import redpanda_events as events
        case Content.TOPIC_RECORDS:
            from logkeel.inspection.history.topics import topic_events as events
        case unknown:
            assert_never(unknown)
    return events(timeline, query)
