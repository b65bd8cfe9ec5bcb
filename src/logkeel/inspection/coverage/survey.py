"""Gathering what `rules.judge` needs from a store."""

from collections.abc import Mapping
from dataclasses import replace

from logkeel.archive.backup import Backup
from logkeel.base.tasks import fetch_all
from logkeel.errors import LogkeelError, StoreError
from logkeel.formats.log_kinds import CLUSTER_LOGS, METADATA_LOG
from logkeel.inspection.coverage.folder import CoverageFolder
from logkeel.inspection.coverage.record import CoverageRecord, merge
from logkeel.inspection.coverage.rules import ClusterTopics, Reason, StoredTopic, TopicCoverage, judge
from logkeel.inspection.coverage.stored import read_stored_topic, stored_topics
from logkeel.replay.state_log import state_log
from logkeel.sources.topics.selector import TopicSelector

_IN_DOUBT = (Reason.NOT_BACKED_UP, Reason.STALE, Reason.UNCONFIRMED)


async def survey_backup(
    backup: Backup, own: TopicSelector | None, *, now: int | None, news: CoverageRecord | None = None
) -> TopicCoverage:
    """With `now` None, freshness is as of the backup's own end. `news` is what a daemon would add."""
    folder = CoverageFolder(backup)
    record = merge([await folder.read(), news or CoverageRecord()])
    unchecked, cluster = [folder.unreadable] if folder.unreadable else [], None
    try:
        cluster = await _cluster_topics(backup)
    except StoreError:
        raise
    except LogkeelError as error:
        unchecked.append(f"the controller log does not tell which topics exist: {error}")
    stored = await stored_topics(backup)
    if now is None:
        now = max([cluster.at if cluster else 0, *(topic.synced_at for topic in stored.values())])
    coverage = await survey(backup, record, cluster, stored, now=now, own=own)
    return replace(coverage, unchecked=tuple(unchecked))


async def survey(
    backup: Backup,
    record: CoverageRecord,
    cluster: ClusterTopics | None,
    known: Mapping[str, StoredTopic],
    *,
    now: int,
    own: TopicSelector | None,
) -> TopicCoverage:
    """Of the stored topics, only those are looked into that no daemon has lately found in sync."""
    first = judge(record, cluster, known, now=now, own=own)
    findings = (*first.unprotected, *first.noted)
    doubted = [each.topic for each in findings if each.reason in _IN_DOUBT and each.topic in known]
    found = await fetch_all(doubted, lambda name: read_stored_topic(backup, name, known[name]))
    stored = {
        name: each for name, each in {**known, **dict(zip(doubted, found, strict=True))}.items() if each
    }
    return judge(record, cluster, stored, now=now, own=own) if doubted else first


async def _cluster_topics(backup: Backup) -> ClusterTopics | None:
    from logkeel.inspection.coverage.controller_topics import controller_topics

    polled = await state_log(backup) == METADATA_LOG
    found = await fetch_all(
        [log for log in CLUSTER_LOGS if (log == METADATA_LOG) == polled], backup.timelines
    )
    newest = [each.readable[-1] for each in found if each.readable]
    return await controller_topics(max(newest, key=lambda each: each.info.opened_at)) if newest else None
