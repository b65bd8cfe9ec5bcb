"""Which topics several names and globs mean, and their common cut."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.base.listing import listed
from logkeel.base.progress_bar import ProgressBar
from logkeel.errors import UsageError
from logkeel.inspection.coverage.stored import stored_names
from logkeel.replay.points import Point, choose_timeline, find_log
from logkeel.replay.selection import select
from logkeel.restore.common_cut import CommonCut, cut_among_all
from logkeel.restore.topics.profiles import BROKERS_OWN
from logkeel.sources.topics.selector import is_glob


async def topics_named(backup: Backup, patterns: Sequence[str]) -> list[str]:
    """A glob passes over the topics that only brokers can write."""
    stored, names = await stored_names(backup), []
    for pattern in (each.removeprefix(TOPICS) for each in patterns):
        if not is_glob(pattern):
            if not (log := await find_log(backup, pattern)).startswith(TOPICS):
                raise UsageError(f"{log} is not a topic; use `logkeel restore {log}`")
            names.append(log.removeprefix(TOPICS))
        elif matching := [name for name in stored if fnmatchcase(name, pattern) and name not in BROKERS_OWN]:
            names += sorted(matching)
        else:
            raise UsageError(
                f"{pattern!r} matches no topic to restore; the backup has {listed(stored) or 'none'}"
            )
    return list(dict.fromkeys(names))


async def cut_topics(
    backup: Backup,
    names: Sequence[str],
    point: Point,
    timelines: Mapping[str, int],
    bar: ProgressBar,
    *,
    go_back: bool | None,
    skip_damaged: bool,
) -> CommonCut:
    if unknown := sorted(timelines.keys() - set(names)):
        raise UsageError(f"--topic-timeline {listed(unknown)}: no such topic is being restored")
    selections = {}
    for name in names:
        try:
            timeline = await choose_timeline(backup, TOPICS + name, timelines.get(name, point.timeline))
        except UsageError as error:
            raise UsageError(f"{error}\nFor this topic alone, pass --topic-timeline {name}=N.") from None
        selections[name] = await select(timeline, point, skip_damaged=skip_damaged)
    return await cut_among_all(backup, selections, point.at, bar, go_back=go_back is not False)
