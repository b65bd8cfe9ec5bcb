"""What the backup of a topic lacks on the way to a cut, as entries of a plan."""

from enum import StrEnum, auto

from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.ranges import Span, position
from logkeel.replay.selection import Selection
from logkeel.replay.topic_records import BASE_LOST, plan_topic_read
from logkeel.restore.entries import Entry, Wording, entry


class MissingRecords(StrEnum):
    GAP_DROPPED = auto()
    GAP_LOST = auto()
    GAP_TOMBSTONES = auto()
    GAP_DAMAGED = auto()
    GAP_BEFORE_BASELINE = auto()
    GAP_AT_CUT = auto()
    BASE_LOST = auto()
    FROM_SNAPSHOT = auto()
    STARTS_LATE = auto()
    CUT_BY_RECORD_TIME = auto()


GAPS = frozenset(MissingRecords) - {
    MissingRecords.FROM_SNAPSHOT,
    MissingRecords.STARTS_LATE,
    MissingRecords.CUT_BY_RECORD_TIME,
}
"""Those that mean a loss."""
_WHERE = "offsets {first_offset} to {last_offset} of partition {partition}"
WORDING: Wording = {
    MissingRecords.GAP_DROPPED: f"GAP: the backup lacks {_WHERE} (dropped by the source before capture).",
    MissingRecords.GAP_LOST: f"GAP: the backup lacks {_WHERE} (lost from the store).",
    MissingRecords.GAP_TOMBSTONES: "GAP: capture paused at offset {offset} of partition {partition} for so "
    "long that keys deleted meanwhile may come back.",
    MissingRecords.GAP_DAMAGED: f"GAP: the objects that held {_WHERE} are damaged.",
    MissingRecords.GAP_BEFORE_BASELINE: f"GAP: a baseline leaves out {_WHERE}, which Kafka had deleted "
    "before a pause in capture ended; an --at before the pause has those that were captured.",
    MissingRecords.GAP_AT_CUT: f"GAP: the backup lacks {_WHERE}, which may be from before that time.",
    MissingRecords.BASE_LOST: f"GAP: {BASE_LOST}.",
    MissingRecords.FROM_SNAPSHOT: "The older offsets come from a snapshot, which holds what compaction would "
    "have kept.",
    MissingRecords.STARTS_LATE: "The first {count} offsets are older than the backup, or were pruned from "
    "it.",
    MissingRecords.CUT_BY_RECORD_TIME: "That time falls in a catch-up, so the records' own timestamps "
    "decided the cut.",
}


def missing_entries(selection: Selection) -> list[Entry]:
    """Ask after reading, which finds the damaged objects."""
    read_plan, cut = plan_topic_read(selection.undamaged(), selection.ends), selection.cut
    found = [_of_gap(gap.kind, span) for gap in read_plan.gaps for span in gap.spans]
    found += (_about(MissingRecords.GAP_DAMAGED, span) for span in read_plan.missing)
    found += (_about(MissingRecords.GAP_BEFORE_BASELINE, span) for span in read_plan.deleted)
    if read_plan.lacks_base:
        found.append(entry(MissingRecords.BASE_LOST))
    if cut.hole:
        found.append(_about(MissingRecords.GAP_AT_CUT, cut.hole))
    if read_plan.base:
        found.append(entry(MissingRecords.FROM_SNAPSHOT))
    elif dropped := position(read_plan.start):
        found.append(entry(MissingRecords.STARTS_LATE, count=dropped))
    if cut.by_record_time:
        found.append(entry(MissingRecords.CUT_BY_RECORD_TIME))
    return found


def _of_gap(kind: GapKind, span: Span) -> Entry:
    if kind is GapKind.TOMBSTONES:
        return entry(MissingRecords.GAP_TOMBSTONES, partition=span.partition, offset=span.start)
    return _about(MissingRecords.GAP_LOST if kind is GapKind.LOST else MissingRecords.GAP_DROPPED, span)


def _about(code: MissingRecords, span: Span) -> Entry:
    return entry(code, partition=span.partition, first_offset=span.start, last_offset=span.end - 1)
