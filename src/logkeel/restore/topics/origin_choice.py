"""Reading a topic's backup as thoroughly as its restore into one cluster needs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.reading.timeline import Timeline
from logkeel.formats.topics.transaction_state import TOPIC as TRANSACTION_STATE
from logkeel.inspection.coverage.stored import stored_names
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.replay.points import Point
from logkeel.replay.selection import Selection
from logkeel.restore.entries import entry
from logkeel.restore.schema_ids import schema_id_entries
from logkeel.restore.topics.codes import Warn
from logkeel.restore.topics.in_place import own_batches
from logkeel.restore.topics.origin import Origin, origin_in_backup
from logkeel.restore.topics.plan import profile_of
from logkeel.restore.topics.profiles import ORDINARY, REGISTRIES


async def choose_origin(
    cluster: Cluster,
    backup: Backup,
    source: Timeline,
    point: Point,
    *,
    new_name: str | None,
    preserve_offsets: bool | None,
    skip_offsets: Sequence[int],
    skip_damaged: bool,
    selection: Selection | None = None,
) -> Origin:
    topic = source.info.log.removeprefix(TOPICS)
    own = await own_batches(cluster, new_name or topic, source)
    read = partial(
        origin_in_backup, source, point, skip_offsets=skip_offsets, own=own or (), selection=selection
    )
    origin = await read(skip_damaged=skip_damaged, thorough=bool(preserve_offsets))
    if not origin.survey.exact and preserve_offsets is None and profile_of(origin).needs_offsets:
        origin = await read(skip_damaged=False, thorough=True)
    if profile_of(origin) in REGISTRIES:
        ids = await schema_id_entries(backup, source, origin.read())
        origin = replace(origin, warnings=(*origin.warnings, *ids))
    if selection is None and profile_of(origin) is ORDINARY and await _may_be_transactional(backup, origin):
        origin = replace(origin, warnings=(*origin.warnings, entry(Warn.CUT_ALONE)))
    if own is None and point.timeline is None and new_name in (None, topic):
        advice = entry(Warn.REPEAT_WITH_TIMELINE, timeline=source.info.number)
        origin = replace(origin, warnings=(*origin.warnings, advice))
    return origin


async def _may_be_transactional(backup: Backup, origin: Origin) -> bool:
    return origin.transactional if origin.survey.exact else TRANSACTION_STATE in await stored_names(backup)
