"""Which topics lack a fresh backup, and whether a daemon with this configuration would cure that."""

from collections.abc import AsyncIterator, Collection
from dataclasses import replace

from logkeel.archive.backup import Backup
from logkeel.base.checks import Check, failed, passed, skipped, warned
from logkeel.base.listing import listed
from logkeel.config.settings import Settings
from logkeel.doctor.facts import Facts
from logkeel.formats.framings import FRAMINGS
from logkeel.inspection.coverage.folder import CoverageFolder
from logkeel.inspection.coverage.record import CoverageRecord, TopicNote
from logkeel.inspection.coverage.stored import stored_names
from logkeel.inspection.coverage.survey import survey_backup
from logkeel.inspection.coverage.wording import grouped
from logkeel.stores.opening import open_store

_NAME = "topics.coverage"


async def coverage_checks(settings: Settings, facts: Facts) -> AsyncIterator[Check]:
    store = await open_store(settings.store.options())
    try:
        backup = Backup(store, FRAMINGS, settings.encryption.keyring())
        now, wanted = backup.runtime.wall_ms(), settings.wanted_topics()
        news = _expected_record(settings, facts, await stored_names(backup), now)
        coverage = await survey_backup(backup, wanted, now=now, news=news)
        recorded = (await CoverageFolder(backup).read()).daemons
    finally:
        await store.close()
    taken = {*facts.selected_topics, *(wanted.named if wanted else ())}
    checks = [
        failed(_NAME, f"{group.meaning}: {listed(group.topics)}", group.fix or "")
        for group in grouped(each for each in coverage.unprotected if each.topic not in taken)
    ]
    if waiting := [each.topic for each in coverage.unprotected if each.topic in taken]:
        detail = f"selected, and without a fresh backup so far: {listed(waiting)}"
        checks.append(warned(_NAME, detail, "Start `logkeel run`. If it is running, read its log."))
    if not checks and not any(daemon.choice for daemon in (*recorded, *news.daemons)):
        detail = "no brokers are given, so this daemon backs up no state topic, and no other is known to"
        checks.append(warned(_NAME, detail, "Set kafka.bootstrap_servers, or write `topics: false`."))
    checks += [skipped(_NAME, reason) for reason in coverage.unchecked]
    for check in checks or [
        passed(_NAME, f"with a fresh backup: {listed(coverage.protected) or 'no topic'}")
    ]:
        yield check
    for group in grouped(coverage.noted):
        yield passed("topics.left_out", f"{group.meaning}: {listed(group.topics)}")


def _expected_record(settings: Settings, facts: Facts, stored: Collection[str], now: int) -> CoverageRecord:
    """What a daemon that started now would record."""
    topics = {name: TopicNote(system=system, seen_at=now) for name, system in facts.selected_topics.items()}
    if facts.visible_topics is not None:
        topics |= {name: TopicNote(missing_at=now) for name in stored if name not in facts.visible_topics}
    own = replace(settings.daemon_note("doctor", now), left_out=facts.left_out_topics)
    return CoverageRecord(daemons=(own,), topics=topics)
