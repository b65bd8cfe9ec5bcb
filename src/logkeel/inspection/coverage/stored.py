"""What the store holds of each topic, at the cost of a few requests."""

from contextlib import suppress

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import Heartbeats
from logkeel.archive.objects.keys import TOPICS, Kind, parse_log
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Entry
from logkeel.errors import ObjectMissing
from logkeel.inspection.coverage.rules import StoredTopic


async def stored_names(backup: Backup) -> list[str]:
    logs = (parse_log(f"{TOPICS}{folder}/") for folder in await backup.store.folders(TOPICS))
    return [log.removeprefix(TOPICS) for log in logs if log]


async def stored_topics(backup: Backup) -> dict[str, StoredTopic]:
    """By the heartbeats alone."""
    reached, stored = await Heartbeats(backup).read(), {}
    for name in await stored_names(backup):
        heartbeat = reached.get(TOPICS + name)
        topic_id = heartbeat.timeline.identity.topic_id if heartbeat else None
        stored[name] = StoredTopic(topic_id=topic_id, synced_at=heartbeat.synced_at if heartbeat else 0)
    return stored


async def read_stored_topic(backup: Backup, name: str, known: StoredTopic) -> StoredTopic | None:
    """None if the folder has no readable timeline."""
    timelines = (await backup.timelines(TOPICS + name)).readable
    if not timelines:
        return None
    timeline = timelines[-1]
    # Parts first: a merge moves their batches into a segment.
    objects = [
        *await timeline.list_members(),
        *await timeline.list(Kind.PART),
        *await timeline.list(Kind.SEGMENT),
    ]
    newest = max(objects, key=lambda entry: entry.name.end, default=None)
    return StoredTopic(
        topic_id=timeline.info.identity.topic_id,
        captured_at=await captured_at(timeline, newest),
        synced_at=known.synced_at,
        has_settings=bool(await timeline.list(Kind.CONTEXT)),
    )


async def captured_at(timeline: Timeline, newest: Entry | None) -> int:
    with suppress(ObjectDamaged, ObjectMissing):
        if newest:
            return (await timeline.header(newest)).captured_at
    return timeline.info.opened_at
