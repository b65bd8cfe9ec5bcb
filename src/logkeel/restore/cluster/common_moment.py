"""Cutting a cluster's backed-up topics at one moment, and making the restored logs say so."""

from collections.abc import Iterable, Mapping
from contextlib import aclosing
from dataclasses import replace

from logkeel.archive.backup import Backup
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import fetch_all
from logkeel.formats.topics import consumer_offsets
from logkeel.metadata.state.cluster import Topic
from logkeel.replay.selection import Selection
from logkeel.replay.topic_records import CommittedReader
from logkeel.restore.cluster.notes import PlanEntries
from logkeel.restore.cluster.partition_logs import with_records
from logkeel.restore.cluster.plan import PartitionLog
from logkeel.restore.cluster.topic_backups import TopicBackup
from logkeel.restore.common_cut import CommonCut, cut_together
from logkeel.restore.moment import moment_entries
from logkeel.restore.topics.origin import context_at


async def cut_backups(
    backup: Backup,
    backups: Mapping[str, TopicBackup],
    at: int | None,
    notes: PlanEntries,
    bar: ProgressBar,
    *,
    go_back: bool | None,
) -> tuple[dict[str, TopicBackup], CommonCut]:
    """Raises `Stopped` if that is a long way back, and `go_back` does not say what to do."""
    selections = {name: found.selection for name, found in backups.items()}
    cut = await cut_together(backup, selections, at, bar, go_back=go_back is not False)
    edits, warnings = moment_entries(cut, go_back=go_back)
    notes.edits += edits
    notes.warnings += warnings

    async def applied(name: str) -> TopicBackup:
        found = replace(backups[name], selection=cut.selections[name])
        if not (cut.sound.latest and found.context):
            return found
        # Kafka Streams deletes input once it has committed past it. That commit may be left out now.
        then = await context_at(found.selection.timeline, found.selection.ends, cut.sound.earliest)
        return replace(found, context=replace(found.context, log_starts=(then or found.context).log_starts))

    return dict(zip(backups, await fetch_all(backups, applied), strict=True)), cut


async def undo_withheld(
    topic: Topic, selection: Selection, logs: Mapping[int, PartitionLog], *, now: int
) -> dict[int, PartitionLog]:
    """The logs, with records that put back the positions from before the withheld batches.

    Those lie among transactions that return, so the log cannot end before them.
    """
    written = await _last_values(replace(selection, withheld={}), selection.withheld)
    wanted = await _last_values(selection, selection.withheld)
    undone = dict(logs)
    for number in selection.withheld:
        keys = (key for key, value in written[number].items() if wanted[number].get(key) != value)
        # A group's other records tell of members, who are gone either way.
        moved = (
            key for key in keys if topic.name != consumer_offsets.TOPIC or consumer_offsets.decode_key(key)
        )
        pairs = [(key, wanted[number].get(key)) for key in moved]
        undone[number] = with_records(
            logs[number], pairs, epoch=topic.partitions[number].leader_epoch, now=now
        )
    return undone


async def _last_values(selection: Selection, numbers: Iterable[int]) -> dict[int, dict[bytes, bytes | None]]:
    values: dict[int, dict[bytes, bytes | None]] = {number: {} for number in numbers}
    async with aclosing(CommittedReader(selection).read()) as spans:
        async for span in spans:
            if span.partition in values:
                values[span.partition].update((each.key, each.value) for each in span.records() if each.key)
    return values
