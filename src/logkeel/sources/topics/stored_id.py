"""Which topic a timeline is of."""

from logkeel.archive.objects.keys import Kind
from logkeel.archive.reading.reader import read_context
from logkeel.archive.reading.timeline import Timeline
from logkeel.formats.topics.context import SUBJECT, decode_context


async def stored_topic_id(timeline: Timeline) -> str | None:
    """A timeline that began before its topic had an id has that only in its later contexts."""
    if own := timeline.info.identity.topic_id:
        return own
    stored = await read_context(timeline, await timeline.list(Kind.CONTEXT), SUBJECT)
    return decode_context(stored.context.files).topic_id if stored else None
