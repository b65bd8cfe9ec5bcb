"""Whether everything is protected, in one sentence. No I/O.

Invariant: the verdict is good only if no log has a fault, the cluster's metadata and every wanted topic
have a fresh backup, and nothing was left unchecked.
"""

from dataclasses import dataclass
from typing import Literal

from logkeel.archive.objects.keys import TOPICS
from logkeel.base.listing import listed
from logkeel.base.times import format_age
from logkeel.formats.log_kinds import CLUSTER_LOGS, KRAFT_LOG
from logkeel.inspection.coverage.rules import Reason
from logkeel.inspection.coverage.wording import grouped
from logkeel.replay.state_log import ABANDONED_AFTER
from logkeel.ui.survey import Survey

_METADATA = "the cluster's metadata"
_IN_DOUBT = (Reason.UNCONFIRMED, Reason.DESELECTED)


@dataclass(frozen=True, slots=True, kw_only=True)
class Concern:
    logs: tuple[str, ...]
    text: str
    fix: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Protection:
    level: Literal["good", "unsure", "bad"]
    sentence: str
    problems: tuple[Concern, ...]
    notes: tuple[Concern, ...]

    @property
    def unprotected(self) -> frozenset[str]:
        return frozenset(log for problem in self.problems for log in problem.logs)


def judge(survey: Survey) -> Protection:
    coverage = survey.coverage
    problems = [Concern(logs=(log.log,), text=fault) for log in survey.logs for fault in log.faults]
    if formatted := survey.formatted:
        problems.insert(0, Concern(logs=(KRAFT_LOG,), text=formatted.problem, fix=formatted.fix))
    in_use = [source for source in survey.sources if source.in_use]
    for source in in_use:
        if (age := survey.now - source.current_to) > ABANDONED_AFTER:
            text = f"last known to be up to date {format_age(age / 1000)} ago"
            fix = "Check that a daemon runs, and writes to this store."
            problems.append(Concern(logs=(source.log,), text=text, fix=fix))
    if not in_use and not any(log.faults for log in survey.logs if log.log in CLUSTER_LOGS):
        fix = "Run a daemon beside a controller, or one that polls the brokers."
        problems.append(Concern(logs=(_METADATA,), text="this store has no backup of it", fix=fix))
    notes = [Concern(logs=(), text=f"Not checked: {reason}") for reason in coverage.unchecked]
    for group in grouped((*coverage.unprotected, *coverage.noted)):
        logs = tuple(TOPICS + topic for topic in group.topics)
        concern = Concern(logs=logs, text=group.meaning, fix=group.fix)
        (problems if group.reason.fails else notes).append(concern)
    judged = {*coverage.protected, *(each.topic for each in (*coverage.unprotected, *coverage.noted))}
    stored = (log.log for log in survey.logs if log.log.startswith(TOPICS))
    if others := tuple(log for log in stored if log.removeprefix(TOPICS) not in judged):
        notes.append(Concern(logs=others, text="stored, but no daemon is known to keep them up to date"))
    doubted = [TOPICS + each.topic for each in coverage.noted if each.reason in _IN_DOUBT]
    level: Literal["good", "unsure", "bad"]
    if problems:
        names = list(dict.fromkeys(log for problem in problems for log in problem.logs))
        level, sentence = "bad", f"Not protected: {listed(names, 4)}."
    elif coverage.unchecked:
        level, sentence = "unsure", "Not everything could be checked, so some topics may be unprotected."
    elif doubted:
        level, sentence = "unsure", f"Not known to be up to date: {listed(doubted, 4)}."
    else:
        count = len(coverage.protected)
        topics = f" and {count:,} topic{'' if count == 1 else 's'}" if count else ", and no topic's records"
        # The store cannot tell a daemon that has just stopped from one that is idle.
        kept = {*(x.log for x in in_use), *(TOPICS + topic for topic in coverage.protected)}
        times = (x.current_to for log in survey.logs if log.log in kept for x in log.timelines if x.in_use)
        ago = format_age((survey.now - min(times)) / 1000)
        level, sentence = "good", f"As of {ago} ago, all is protected: {_METADATA}{topics}."
    return Protection(level=level, sentence=sentence, problems=tuple(problems), notes=tuple(notes))
