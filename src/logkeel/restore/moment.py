"""What cutting several topics together means for a restore, as entries of a plan."""

from collections.abc import Collection
from enum import StrEnum, auto

from logkeel.archive.objects.ranges import position
from logkeel.replay.cuts.sound_cut import LONG_BEFORE, Doubt
from logkeel.restore.common_cut import CommonCut
from logkeel.restore.entries import Entry, Stopped, Wording, entry


class Moment(StrEnum):
    CUT_BACK = auto()
    COMMITS_COMPLETED = auto()
    CAPTURE_STOPPED = auto()
    CAPTURE_GIVEN_UP = auto()
    TRANSACTIONS_UNPROVEN = auto()
    TRANSACTIONS_PARTIAL = auto()
    POSITIONS_UNPROVEN = auto()


_COST = (
    "{transactions} committed transaction(s), {positions} commit(s) of readers' positions and {offsets} "
    "offset(s) of {topics:5}"
)
WORDING: Wording = {
    Moment.CUT_BACK: "So that all topics show one moment, the cut goes back to {since:time}. That leaves "
    f"out {_COST}.",
    Moment.COMMITS_COMPLETED: "{count} transaction(s) in {topic} get the commit marker that lies past the "
    "cut.",
    Moment.CAPTURE_STOPPED: "the backup of {stopped:5} reaches only {since:time}, and others reach "
    f"{{until:time}}. Going back to that time leaves out {_COST}. Pass --go-back to accept that, or "
    "--no-go-back to keep the later records, with transactions that are only half there",
    Moment.CAPTURE_GIVEN_UP: "The backup of {topic} reaches only {since:time}, and the others go on past it. "
    "Readers may skip input whose output it lacks.",
    Moment.TRANSACTIONS_UNPROVEN: "{count} transaction(s) in {topics:5} may be incomplete: the backup of "
    "__transaction_state is absent, or does not tell what they wrote to. Among them: {first}.",
    Moment.TRANSACTIONS_PARTIAL: "{count} recent transaction(s) in {topics:5} return without what they wrote "
    "to or read from {lacking:5}, which is not backed up, or lacks it. Among them: {first}.",
    Moment.POSITIONS_UNPROVEN: "The backup does not show that {topics:5} had been captured up to the last "
    "commits of readers' positions. A reader may resume past input whose output is lost.",
}


def moment_entries(cut: CommonCut, *, go_back: bool | None) -> tuple[list[Entry], list[Entry]]:
    """Edits and warnings. Raises `Stopped` if a long way back is neither accepted nor declined."""
    sound, restored = cut.sound, cut.selections.keys()
    shortened = sorted(sound.latest.keys() & restored)
    cost: dict[str, int | list[str]] = {
        "transactions": sound.left_out,
        "positions": sound.positions_left_out,
        "offsets": sum(position(cut.offered[n].ends) - position(cut.selections[n].ends) for n in shortened),
        "topics": shortened,
    }
    until = max((sound.latest[name] for name in shortened), default=0)
    stopped = {topic: time for topic, time in sound.stopped.items() if time + LONG_BEFORE < until}
    if stopped and go_back is None:
        since = min(stopped.values())
        reason = entry(Moment.CAPTURE_STOPPED, stopped=sorted(stopped), since=since, until=until, **cost)
        raise Stopped(reason, WORDING)
    edits = [entry(Moment.CUT_BACK, since=sound.earliest, **cost)] if shortened else []
    edits += (
        entry(Moment.COMMITS_COMPLETED, topic=name, count=len(commits))
        for name in sorted(restored)
        if (commits := cut.selections[name].commits)
    )
    warnings = [entry(Moment.CAPTURE_GIVEN_UP, topic=t, since=at) for t, at in sorted(cut.given_up.items())]
    warnings += _of_doubt(Moment.TRANSACTIONS_UNPROVEN, sound.unmatched, restored)
    warnings += _of_doubt(
        Moment.TRANSACTIONS_PARTIAL, sound.partial, restored, lacking=sorted(sound.partial.lacking)
    )
    if sound.unwatched and not sound.position_topics.isdisjoint(restored):
        warnings.append(entry(Moment.POSITIONS_UNPROVEN, topics=sorted(sound.unwatched)))
    return edits, warnings


def unproven_topics(cut: CommonCut) -> set[str]:
    """Those that hold, or should hold, part of a transaction that is not proved whole."""
    return cut.sound.unmatched.topics | cut.sound.partial.topics | cut.sound.partial.lacking


def _of_doubt(code: Moment, doubt: Doubt, restored: Collection[str], **more: list[str]) -> list[Entry]:
    if (doubt.topics | doubt.lacking).isdisjoint(restored):
        return []
    first = (
        f"producer {producer} at {topic}-{n} offset {offset}"
        for producer, (topic, n), offset in doubt.examples
    )
    return [entry(code, count=len(doubt.transactions), topics=sorted(doubt.topics), first=first, **more)]
