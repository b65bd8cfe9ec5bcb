"""Giving a topic up, so that it is no longer reported. Its backup stays."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from logkeel.archive.objects.keys import TOPICS
from logkeel.base.listing import listed
from logkeel.errors import UsageError
from logkeel.inspection.coverage.record import CoverageRecord, TopicNote
from logkeel.inspection.coverage.rules import Reason, TopicCoverage, TopicFinding
from logkeel.sources.topics.selector import is_glob


def to_retire(
    patterns: Sequence[str], coverage: TopicCoverage, stored: Collection[str]
) -> list[TopicFinding]:
    """A glob takes only reported topics. A name may be of one whose loss no daemon has recorded yet."""
    deleted = (each for each in coverage.noted if each.reason is Reason.DELETED)
    reported = {each.topic: each for each in (*coverage.unprotected, *deleted)}
    chosen: dict[str, TopicFinding] = {}
    for pattern in (each.removeprefix(TOPICS) for each in patterns):
        found = {name: finding for name, finding in reported.items() if fnmatchcase(name, pattern)}
        if not found and not is_glob(pattern) and pattern in stored:
            found = {pattern: TopicFinding(topic=pattern, reason=Reason.RETIRED)}
        if not found:
            others = f"these are: {listed(sorted(reported))}" if reported else "none is"
            raise UsageError(
                f"no topic that {pattern!r} matches is reported as missing or unprotected; {others}"
            )
        chosen |= found
    return [chosen[name] for name in sorted(chosen)]


def retired(names: Collection[str], record: CoverageRecord, now: int) -> CoverageRecord:
    """It is dated after the last sighting, even where this machine's clock is behind a daemon's."""
    if named := sorted(record.named.intersection(names)):
        raise UsageError(f"a daemon has {listed(named)} in topics.include or --topic; take that out instead")
    sightings = {name: record.topics.get(name, TopicNote()).seen_at for name in names}
    return CoverageRecord(
        topics={name: TopicNote(retired_at=max(now, seen_at + 1)) for name, seen_at in sightings.items()}
    )
