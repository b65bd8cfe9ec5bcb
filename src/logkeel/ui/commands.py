"""The commands that the page offers. No I/O.

Invariants:
- An `undo` takes the chosen changes and no others. Where offsets cannot part them, it says so.
- No command answers its own question, allows a loss, or names an address that came from the backup.
"""

import glob
from collections.abc import Sequence
from dataclasses import dataclass

from logkeel.archive.objects.keys import TOPICS
from logkeel.base.shell import Shell
from logkeel.base.times import format_time
from logkeel.formats.log_kinds import KRAFT_LOG, is_replayable
from logkeel.inspection.history.events import HistoryEvent
from logkeel.metadata.state.cluster import Topic
from logkeel.replay.points import Point
from logkeel.restore.metadata.selector import UNDOABLE, is_undoable
from logkeel.ui.changes import Filter
from logkeel.ui.survey import Survey, TimelineSurvey

_FEW_RANGES = 4
_MOST_RANGES = 500


@dataclass(frozen=True, slots=True, kw_only=True)
class Advice:
    purpose: str
    line: str | None = None
    caution: str | None = None


@dataclass(frozen=True, slots=True)
class Adviser:
    shell: Shell
    survey: Survey
    source: TimelineSurvey

    def for_changes(
        self, events: Sequence[HistoryEvent], chosen: Sequence[HistoryEvent], narrowed: Filter
    ) -> list[Advice]:
        """`chosen` are some of `events`, which are all that happened in a stretch of the log."""
        if not is_replayable(self.source.log):
            return [Advice(purpose="logkeel cannot undo Redpanda's changes: see docs/runbooks/redpanda.md.")]
        advice = []
        if self.source.log == KRAFT_LOG and (
            poison := [x.offset for x in chosen if x.details.get("action") == "poison"]
        ):
            words = [word for offset in poison[:_MOST_RANGES] for word in ("--drop-offset", str(offset))]
            advice.append(self._rewind("Restore the controllers without the records that kill them.", words))
        if wanted := [event for event in chosen if is_undoable(event)]:
            advice.append(self._undo_exactly([x for x in events if is_undoable(x)], wanted, narrowed))
        return advice or [
            Advice(purpose="Nothing here can be undone: Kafka manages leaders and nodes itself.")
        ]

    def for_moment(self, point: Point, offset: int, topic: Topic | None) -> list[Advice]:
        """`offset` is where the replay to `point` stopped."""
        at_end = point.at is None and point.before_offset is None
        moment = [] if at_end else ["--before-offset", str(offset)]
        only = [] if topic is None else ["--topic", glob.escape(topic.name)]
        what = "topics, configs, ACLs and quotas" if topic is None else "this topic, its configs and its ACLs"
        advice = [
            Advice(
                purpose=f"Give a running cluster what it lacks of {what}. This removes nothing, and brings "
                "no records.",
                line=self.shell.line("restore metadata", [*moment, *only, *self._log(), *self._timeline()]),
            )
        ]
        if topic is not None and (words := self._timeline_of(topic, point.at)) is not None:
            # An offset of this log tells nothing of the topic's.
            words += [] if point.at is None else ["--at", format_time(point.at)]
            words += ["--", topic.name] if topic.name.startswith("-") else [topic.name]
            when = "all that its backup holds" if point.at is None else "its records up to this time"
            purpose = f"Restore the topic with {when}. It must be absent or empty."
            advice.insert(0, Advice(purpose=purpose, line=self.shell.line("restore topic", words)))
        if topic is None and self.source.log == KRAFT_LOG:
            if at_end and self.source is self.survey.sources[0]:
                purpose = "If nodes are lost or do not start: find out what is lost, and recover it."
                advice.append(Advice(purpose=purpose, line=self.shell.line("recover", [], controllers=True)))
            else:
                advice.append(self._rewind("Take the controllers back to this moment.", moment))
        return advice

    def for_comparison(self, start: int, end: int, narrowed: Filter) -> list[Advice]:
        """Between two offsets of this timeline."""
        if start >= end or narrowed.kind not in ("", *UNDOABLE):
            return []
        line = self._undo([(start, end - 1)], _selecting(narrowed))
        return [
            Advice(purpose="Undo what changed between the two moments, while the cluster runs.", line=line)
        ]

    def _undo_exactly(
        self, undoable: Sequence[HistoryEvent], wanted: Sequence[HistoryEvent], narrowed: Filter
    ) -> Advice:
        offsets = {event.offset for event in wanted}
        ranges, flags = _ranges(undoable, offsets), []
        if len(ranges) > _FEW_RANGES:
            # Which topics an ACL's pattern covers is for `undo` to say, so such ACLs go by offset alone.
            by_topic = all(event.topic for event in wanted)
            coarse = Filter(kind=narrowed.kind, topics=narrowed.topics if by_topic else Filter().topics)
            taken = {id(event) for event in coarse.apply(undoable)}
            undoable = [
                x for x in undoable if id(x) in taken or (x.kind == "acl" and coarse.kind in ("", "acl"))
            ]
            ranges, flags = _ranges(undoable, offsets), _selecting(coarse)
        if len(ranges) > _MOST_RANGES:
            return Advice(purpose="These changes are too scattered for one command. Choose a shorter range.")
        extra = sum(event.offset in offsets for event in undoable) - len(wanted)
        caution = f"It also takes {extra:,} more from the same gap in the backup, which share their offset."
        count = "this change" if len(wanted) == 1 else f"these {len(wanted):,} changes"
        return Advice(
            purpose=f"Undo {count}, while the cluster runs.",
            line=self._undo(ranges, flags),
            caution=caution if extra else None,
        )

    def _undo(self, ranges: Sequence[tuple[int, int]], flags: Sequence[str]) -> str:
        spans = (str(first) if first == last else f"{first}-{last}" for first, last in ranges)
        words = [word for span in spans for word in ("--offset", span)]
        return self.shell.line("undo", [*words, *flags, *self._log(), *self._timeline()])

    def _rewind(self, purpose: str, words: Sequence[str]) -> Advice:
        return Advice(
            purpose=purpose,
            line=self.shell.line("recover", [*words, *self._timeline()], controllers=True),
            caution="The whole cluster must stop for this. Read in its plan what you would lose.",
        )

    def _timeline_of(self, topic: Topic, at: int | None) -> list[str] | None:
        """The options that choose this very topic's records. None if only a namesake's are backed up."""
        stored = [x for log in self.survey.logs if log.log == TOPICS + topic.name for x in log.timelines]
        own = [x for x in stored if x.status.topic_id in (topic.id, None) and not x.status.removed]
        if not own:
            return None
        begun = [x for x in own if at is None or any(start <= at for start, _ in x.windows)]
        return ["--timeline", str((begun or own[:1])[-1].status.timeline)] if len(stored) > 1 else []

    def _log(self) -> list[str]:
        several = any(is_replayable(x.log) and x.log != self.source.log for x in self.survey.sources)
        return ["--log", self.source.log] if several else []

    def _timeline(self) -> list[str]:
        (log,) = (each for each in self.survey.logs if each.log == self.source.log)
        return (
            ["--timeline", str(self.source.status.timeline)] if len(log.timelines) > 1 or log.faults else []
        )


def _selecting(narrowed: Filter) -> list[str]:
    words = [word for topic in narrowed.topics.topics for word in ("--topic", topic)]
    return [*words, "--kind", narrowed.kind] if narrowed.kind else words


def _ranges(events: Sequence[HistoryEvent], offsets: set[int]) -> list[tuple[int, int]]:
    """The fewest ranges that hold `offsets`, and no other offset of `events`."""
    ranges: list[tuple[int, int]] = []
    unbroken = False
    for event in events:
        if event.offset in offsets:
            ranges.append((ranges.pop()[0] if unbroken else event.offset, event.offset))
        unbroken = event.offset in offsets
    return ranges
