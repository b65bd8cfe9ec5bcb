"""The cut at which a restore of all topics would end, and what its plan would warn of."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import fetch_all
from logkeel.errors import ConfigError, LogkeelError
from logkeel.formats.topics.transaction_state import TOPIC as TRANSACTION_STATE
from logkeel.inspection.coverage.stored import stored_names
from logkeel.replay.points import Point
from logkeel.replay.selection import Selection, select
from logkeel.restore.common_cut import cut_together, out_of_sight
from logkeel.restore.entries import Entry, Stopped, sentence
from logkeel.restore.moment import WORDING, moment_entries


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicsCut:
    """Both are by log."""

    selections: Mapping[str, Selection] = field(default_factory=dict)
    warnings: Mapping[str, Sequence[str]] = field(default_factory=dict)


async def cut_all_topics(backup: Backup, at: int | None, bar: ProgressBar) -> TopicsCut:
    """Of each topic's newest timeline. One that cannot be opened is left to fail its own drill."""

    async def newest(name: str) -> Selection | None:
        with suppress(LogkeelError):
            for timeline in (await backup.timelines(TOPICS + name)).readable[-1:]:
                return await select(timeline, Point(at=at), skip_damaged=False)
        return None

    names = sorted(set(await stored_names(backup)) - await out_of_sight(backup) - {TRANSACTION_STATE})
    found = {name: each for name, each in zip(names, await fetch_all(names, newest), strict=True) if each}
    if not found:
        return TopicsCut()
    latest = max((each.timeline.info for each in found.values()), key=lambda info: info.opened_at).identity
    own = {
        name: each
        for name, each in found.items()
        if each.timeline.info.identity.cluster_id == latest.cluster_id
    }
    try:
        cut = await cut_together(backup, own, at, bar, go_back=True)
    except ConfigError:
        raise
    except LogkeelError as error:
        return TopicsCut(warnings={TOPICS + min(own): [f"The topics could not be cut together: {error}"]})
    entries = moment_entries(cut, go_back=True)[1]
    try:
        moment_entries(cut, go_back=None)
    except Stopped as stopped:
        entries.append(stopped.reason)
    warnings = defaultdict(list)
    for each in entries:
        warnings[TOPICS + _subject(each)].append(sentence(each, WORDING))
    return TopicsCut(
        selections={TOPICS + name: each for name, each in cut.selections.items()}, warnings=warnings
    )


def _subject(warning: Entry) -> str:
    topics = warning.facts.get("stopped") or warning.facts["topics"]
    return str(topics[0] if isinstance(topics, tuple) else topics)
