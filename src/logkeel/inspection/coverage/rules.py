"""Judging which topics lack a fresh backup. No I/O.

Invariants:
- A state topic is wanted unless every daemon with a say leaves it out, or a person has retired it.
- A wanted topic that exists, or may exist, is protected only by a stored log with its id and its settings,
  which a daemon has written to or confirmed of late.
- Where the controller log and a daemon disagree on whether a topic exists, the later of the two counts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from logkeel.base.times import iso_time
from logkeel.inspection.coverage.record import STALE_AFTER, CoverageRecord, DaemonNote, TopicNote
from logkeel.sources.topics.selector import TopicSelector
from logkeel.sources.topics.state_topics import is_changelog, system_by_name, system_of_stored


class Reason(StrEnum):
    NOT_BACKED_UP = "not_backed_up"
    STALE = "stale"
    MISSING = "missing"
    """It is stored, and the daemons no longer see it."""
    NO_SETTINGS = "no_settings"
    DELETED = "deleted"
    """The controller log shows that it is gone, so its backup is all that there is to have."""
    UNCONFIRMED = "unconfirmed"
    """It is quiet, and no daemon has recorded whether that is all. Those of 0.1.0 did not."""
    EXCLUDED = "excluded"
    DESELECTED = "deselected"
    """It is stored, and the daemons' settings no longer name it."""
    RETIRED = "retired"
    CHANGELOG = "changelog"

    @property
    def fails(self) -> bool:
        return self in (Reason.NOT_BACKED_UP, Reason.STALE, Reason.MISSING, Reason.NO_SETTINGS)


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicFinding:
    topic: str
    reason: Reason
    system: str | None = None
    """None for a topic that is not a state topic."""
    fresh_at: str | None = None
    """When its backup was last known to be up to date."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicCoverage:
    """This is the JSON of `status` and `drill`."""

    protected: tuple[str, ...] = ()
    unprotected: tuple[TopicFinding, ...] = ()
    noted: tuple[TopicFinding, ...] = ()
    """Without a fresh backup, and no failure."""
    unchecked: tuple[str, ...] = ()
    """What could not be read, so that the lists may be incomplete."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterTopic:
    topic_id: str | None = None
    system: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterTopics:
    """The topics at the end of a controller log."""

    topics: Mapping[str, ClusterTopic] = field(default_factory=dict)
    at: int = 0
    """When that end was captured, in ms."""
    offset: int = 0
    complete: bool = True
    """Otherwise there may be more."""


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredTopic:
    """The newest timeline of a topic's log. The defaults stand for what is not known."""

    topic_id: str | None = None
    captured_at: int = 0
    synced_at: int = 0
    """When a daemon last found that the topic had nothing more, by its heartbeat."""
    has_settings: bool = True


def judge(
    record: CoverageRecord,
    cluster: ClusterTopics | None,
    stored: Mapping[str, StoredTopic],
    *,
    now: int,
    own: TopicSelector | None,
) -> TopicCoverage:
    """`own` is the `topics` section of whoever asks. If nobody has one, the state topics are wanted."""
    deciders = [daemon for daemon in record.daemons if daemon.choice]
    if own or not deciders:
        deciders.append(
            DaemonNote(id="", controller=False, choice=own or TopicSelector(), started_at=0, written_at=0)
        )
    cluster = cluster or ClusterTopics(complete=False)
    sighted = {name: daemon.written_at for daemon in deciders for name in (*daemon.left_out, *daemon.meant)}
    meant = {name for daemon in deciders for name in daemon.meant}
    named = record.named
    protected, findings = [], []
    for name in sorted({*stored, *record.topics, *cluster.topics, *sighted, *named}):
        note, listed, backup = (
            record.topics.get(name, TopicNote()),
            cluster.topics.get(name),
            stored.get(name),
        )
        note = replace(note, seen_at=max(note.seen_at, backup.synced_at if backup else 0))
        by_name = system_of_stored(name) if name in stored else system_by_name(name)
        system = note.system or (listed.system if listed else None) or by_name
        wanting = [each for each in deciders if each.choice and each.choice.selects(name, system)]
        seen_at = max(sighted.get(name, 0), note.seen_at if wanting and not note.missing else 0)
        gone = not listed and cluster.complete and cluster.at > seen_at
        exists = bool(listed or seen_at) and not gone
        fresh_at = max(backup.synced_at, backup.captured_at) if backup else 0
        reason: Reason | None
        if not wanting and name not in meant:
            choices = [each.choice for each in record.daemons if each.choice]
            given_up = gone or note.retired or any(choice.excludes(name) for choice in choices)
            if exists and (system or is_changelog(name)):
                reason = Reason.EXCLUDED if system else Reason.CHANGELOG
            elif backup and choices and not given_up:
                reason = Reason.DESELECTED
            else:
                continue
        elif note.retired and name not in named:
            if not exists:
                continue
            reason = Reason.RETIRED
        elif backup is None or not wanting:
            if not (exists or name in named):
                continue
            reason = Reason.NOT_BACKED_UP
        elif gone or note.missing:
            reason = Reason.DELETED if gone else Reason.MISSING
        elif listed and cluster.at > fresh_at and _differ(listed.topic_id, backup.topic_id):
            reason = Reason.NOT_BACKED_UP
        else:
            reason = _flaw(backup, (now - fresh_at) / 1000, [each for each in wanting if each.id])
        if reason is None:
            protected.append(name)
        else:
            moment = iso_time(fresh_at or None)
            findings.append(TopicFinding(topic=name, reason=reason, system=system, fresh_at=moment))
    return TopicCoverage(
        protected=tuple(protected),
        unprotected=tuple(finding for finding in findings if finding.reason.fails),
        noted=tuple(finding for finding in findings if not finding.reason.fails),
    )


def _flaw(backup: StoredTopic, age: float, daemons: Sequence[DaemonNote]) -> Reason | None:
    if not backup.has_settings:
        return Reason.NO_SETTINGS
    if age <= max((daemon.stale_after for daemon in daemons), default=STALE_AFTER):
        return None
    return Reason.STALE if daemons or backup.synced_at else Reason.UNCONFIRMED


def _differ(one: str | None, other: str | None) -> bool:
    return one is not None and other is not None and one != other
