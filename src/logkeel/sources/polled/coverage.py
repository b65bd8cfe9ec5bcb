"""What polling could not see, kept beside the log as its context."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from logkeel.archive.objects.context import Context
from logkeel.archive.objects.envelope import parse_json
from logkeel.archive.objects.header import Many
from logkeel.archive.objects.keys import Kind
from logkeel.archive.reading.reader import read_context
from logkeel.archive.reading.timeline import Timeline
from logkeel.formats.log_kinds import METADATA_LOG
from logkeel.live.unseen import Unseen

_SUBJECT = "coverage"
_FILE = "unseen.json"
_JSON = TypeAdapter(Many[tuple[Unseen, ...]])


def coverage_context(unseen: Sequence[Unseen], position: int) -> Context:
    return Context(subject=_SUBJECT, position=position, files={_FILE: _JSON.dump_json(tuple(unseen))})


async def stored_unseen(timeline: Timeline, *, at: int | None = None) -> tuple[Unseen, ...] | None:
    """As of position `at`, or the end. None if the timeline does not say, as no other log's does."""
    if timeline.info.log != METADATA_LOG:
        return None
    stored = await read_context(timeline, await timeline.list(Kind.CONTEXT), _SUBJECT, at=at)
    return parse_json(_JSON, stored.context.files.get(_FILE, b"")) if stored else None
