"""Which offsets a restore of consumer groups commits. No I/O.

Invariants:
- A group with members is never touched, and nothing is committed until all chosen groups are idle.
- An offset is committed as it is only on the topic that it was made on, or on the operator's word. Otherwise
  it follows its record, or nothing is committed.
- No offset outside its partition's range is committed: a consumer would answer that with a reset.
- Whatever is clamped or left out is in the plan.
"""

import difflib
import glob
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from logkeel.base.quoting import shell_word
from logkeel.base.times import format_time
from logkeel.errors import UsageError
from logkeel.formats.topics.consumer_offsets import Commit, CommitKey
from logkeel.kafka.brokers.group_offsets import GroupOffset, TopicPartition
from logkeel.kafka.brokers.partition_log import LogRange
from logkeel.restore.entries import Entry, Stopped, entry
from logkeel.restore.groups.alignment import Position
from logkeel.restore.groups.codes import WORDING, Edit, Refusal, Warn


@dataclass(frozen=True, slots=True, kw_only=True)
class BackedUpGroups:
    commits: Mapping[CommitKey, Commit]
    deleted: Mapping[CommitKey, int]
    """When each offset that no longer exists at the cut was deleted, in ms."""
    cleared: Mapping[str, int] = field(default_factory=dict)
    """By topic: when an offset was last deleted, even if it was committed again."""
    producers: Mapping[str, Set[int]] = field(default_factory=dict)
    """By group: the ids of those that committed for it in transactions."""


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupSelector:
    """Names or globs. No groups, or no topics, means all."""

    groups: Sequence[str] = ()
    excluded: Sequence[str] = ()
    topics: Sequence[str] = ()
    excluded_topics: Sequence[str] = ()

    def takes(self, key: CommitKey) -> bool:
        return (
            (not self.groups or _matches(key.group, self.groups))
            and not _matches(key.group, self.excluded)
            and (not self.topics or _matches(key.topic, self.topics))
            and not _matches(key.topic, self.excluded_topics)
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicMapping:
    """What the operator says of topics, each under the name that it had when it was backed up."""

    names: Mapping[str, str] = field(default_factory=dict)
    """The name that it has now."""
    timelines: Mapping[str, int] = field(default_factory=dict)
    """The one that the offsets were committed on."""
    same_offsets: Sequence[str] = ()
    """Names or globs of those whose records are at their original offsets."""

    def target(self, topic: str) -> str:
        return self.names.get(topic, topic)

    def vouches_for(self, topic: str) -> bool:
        return _matches(topic, self.same_offsets)


AS_THEY_WERE = TopicMapping()


@dataclass(frozen=True, slots=True, kw_only=True)
class OffsetChange:
    key: CommitKey
    """With the topic's present name."""
    backed_up: Commit
    offset: int
    """What is committed: the backed-up offset, translated or clamped."""
    current: int | None
    clamped_to: str | None = None
    """The partition's `start` or `end`."""

    @property
    def translated(self) -> bool:
        return self.offset != self.backed_up.offset and self.clamped_to is None


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupsPlan:
    moves: Mapping[str, Sequence[OffsetChange]]
    """By group."""
    edits: tuple[Entry, ...]
    warnings: tuple[Entry, ...]


def choose(backed_up: BackedUpGroups, choice: GroupSelector, stored: Collection[str] = ()) -> BackedUpGroups:
    """Raises `UsageError` for a name that matches no offset, unless it is a `stored` topic that had none."""
    chosen = replace(
        backed_up,
        commits={key: commit for key, commit in backed_up.commits.items() if choice.takes(key)},
        deleted={key: time for key, time in backed_up.deleted.items() if choice.takes(key)},
    )
    for kind, patterns in (("group", choice.groups), ("topic", choice.topics)):
        names = {getattr(key, kind) for key in backed_up.commits}
        for pattern in patterns:
            if not any(_matches(name, [pattern]) for name in names):
                gone = [t for key, t in backed_up.deleted.items() if _matches(getattr(key, kind), [pattern])]
                if kind == "topic" and not gone and any(_matches(name, [pattern]) for name in stored):
                    continue
                raise UsageError(
                    f"the backup holds no offsets of {kind} {pattern!r}{_hint(pattern, names, gone)}"
                )
    if not chosen.commits:
        raise UsageError(f"the backup holds no offsets to restore{_hint('', (), chosen.deleted.values())}")
    return chosen


def check_mapping(chosen: BackedUpGroups, mapping: TopicMapping) -> None:
    topics = {key.topic for key in chosen.commits}
    for flag, names in (("--as", mapping.names), ("--topic-timeline", mapping.timelines)):
        for name in sorted(names.keys() - topics):
            raise UsageError(
                f"{flag} names topic {name!r}, which has no offset to restore{_hint(name, topics, ())}"
            )
    for target, count in Counter(map(mapping.target, topics)).items():
        if count > 1:
            sources = " and ".join(sorted(each for each in topics if mapping.target(each) == target))
            raise UsageError(f"the offsets of {sources} would all go to topic {target}; use --exclude-topic")


def idle_exclusions(backed_up: BackedUpGroups, choice: GroupSelector) -> list[Entry]:
    """A mistyped exclusion rewinds the very group that was to be left alone."""
    names = {key.group for key in backed_up.commits}
    return [
        entry(Warn.EXCLUSION_UNMATCHED, pattern=pattern, similar=_similar(pattern, names))
        for pattern in choice.excluded
        if not any(_matches(name, [pattern]) for name in names)
    ]


def refuse_live(groups: Iterable[str]) -> None:
    if live := sorted(groups):
        options = " ".join(f"--exclude-group {shell_word(glob.escape(group))}" for group in live)
        raise Stopped(entry(Refusal.GROUPS_LIVE, groups=live, options=options), WORDING)


def plan_groups(
    chosen: BackedUpGroups,
    ranges: Mapping[TopicPartition, LogRange],
    current: Mapping[str, Mapping[TopicPartition, GroupOffset]],
    positions: Mapping[CommitKey, Position],
    mapping: TopicMapping = AS_THEY_WERE,
) -> GroupsPlan:
    """`ranges` and `current` go by topics' present names. A commit without a position fits as it is."""
    moves: dict[str, list[OffsetChange]] = {}
    absent: dict[str, set[int]] = {}
    for old, commit in sorted(chosen.commits.items(), key=lambda item: item[0]):
        key = replace(old, topic=mapping.target(old.topic))
        if (held := ranges.get((key.topic, key.partition))) is None:
            absent.setdefault(key.topic, set()).add(key.partition)
            continue
        now = current.get(key.group, {}).get((key.topic, key.partition))
        found = positions.get(old) or Position(offset=commit.offset)
        offset = min(max(found.offset, held.start), held.end)
        edge = "start" if offset > found.offset or (found.clamped and offset == held.start) else "end"
        move = OffsetChange(
            key=key,
            backed_up=commit,
            offset=offset,
            current=now.offset if now else None,
            clamped_to=edge if found.clamped or offset != found.offset else None,
        )
        moves.setdefault(key.group, []).append(move)
    if not moves:
        raise Stopped(entry(Refusal.TOPICS_ABSENT, topics=sorted(absent)), WORDING)
    warnings = [
        entry(Warn.PARTITIONS_ABSENT, topic=topic, partitions=sorted(partitions))
        for topic, partitions in sorted(absent.items())
    ]
    every = [move for group in moves.values() for move in group]
    translated = Counter(move.key.topic for move in every if move.translated)
    edits = [entry(Edit.OFFSETS_TRANSLATED, topic=name, count=n) for name, n in sorted(translated.items())]
    if clamped := sum(move.clamped_to is not None for move in every):
        edits.append(entry(Edit.OFFSETS_CLAMPED, count=clamped))
    short = {move.key.topic for move in every if move.clamped_to == "end"}
    warnings += [entry(Warn.TOPIC_ENDS_EARLY, topic=name) for name in sorted(short)]
    # Kafka deletes a topic's offsets along with the topic, which is often the accident itself.
    deletions: dict[str, int] = {}
    for key, time in chosen.deleted.items():
        deletions[key.topic] = max(time, deletions.get(key.topic, time))
    existing = {topic for topic, _ in ranges}
    warnings += [
        entry(Warn.OFFSETS_DELETED, topic=topic, timestamp=time)
        for topic, time in sorted(deletions.items())
        if mapping.target(topic) in existing
    ]
    return GroupsPlan(moves=moves, edits=tuple(edits), warnings=tuple(warnings))


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _hint(pattern: str, names: Collection[str], deletions: Iterable[int]) -> str:
    if (last := max(deletions, default=None)) is not None:
        return f" at that point: they were deleted at {format_time(last)}. Pass an earlier time to --at"
    close = _similar(pattern, names)
    return f"; it has {', '.join(map(repr, close))}" if close else ""


def _similar(pattern: str, names: Collection[str]) -> list[str]:
    return difflib.get_close_matches(pattern, names, cutoff=0.4) or sorted(names)[:10]
