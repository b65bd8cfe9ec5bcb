"""Which topics exist, by a stored controller log. That needs no broker, and no ACL hides any."""

from contextlib import aclosing, suppress

from logkeel.archive.objects.ranges import Coverage, between
from logkeel.archive.reading.reader import read_runs
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.log_kinds import is_replayable
from logkeel.formats.redpanda.commands import read_command
from logkeel.inspection.coverage.rules import ClusterTopic, ClusterTopics
from logkeel.inspection.coverage.stored import captured_at
from logkeel.live.unseen import Subject
from logkeel.metadata.records.ids import is_made_up
from logkeel.replay.points import end_of
from logkeel.sources.polled.coverage import stored_unseen
from logkeel.sources.topics.state_topics import system_by_name


async def controller_topics(timeline: Timeline, since: ClusterTopics | None = None) -> ClusterTopics:
    """`since` is an earlier result for this timeline, which saves reading Redpanda's log again."""
    catalog = await timeline.scan()
    if is_replayable(timeline.info.log):
        return await _in_kraft(timeline, catalog)
    return await _in_redpanda(timeline, catalog, since or ClusterTopics())


async def _in_kraft(timeline: Timeline, catalog: Catalog) -> ClusterTopics:
    from logkeel.metadata.state.cluster import ConfigType
    from logkeel.replay.kraft_state import replay_timeline

    end = end_of(catalog)[0]
    state = (await replay_timeline(timeline, catalog, end, collect_faults=True)).replay.state
    defaults = state.config_values(ConfigType.BROKER, "")
    inherited = {key: defaults.get(f"log.{key}", "") for key in ("cleanup.policy", "retention.ms")}
    topics = {
        name: ClusterTopic(
            topic_id=None if is_made_up(topic_id) else topic_id,
            system=system_by_name(name, inherited | state.config_values(ConfigType.TOPIC, name)),
        )
        for name, topic_id in state.topic_ids.items()
    }
    complete = all(each.subject is not Subject.TOPICS for each in await stored_unseen(timeline) or ())
    at = await captured_at(timeline, catalog.newest)
    return ClusterTopics(topics=topics, at=at, offset=end, complete=complete)


async def _in_redpanda(timeline: Timeline, catalog: Catalog, since: ClusterTopics) -> ClusterTopics:
    """Its snapshots are not decoded, so this knows only the topics whose creation is in the stored log."""
    topics, start = dict(since.topics), max(since.offset, catalog.floor.get(0, 0))
    everything = Coverage(between({}, catalog.ends))
    async with aclosing(read_runs(timeline, catalog, {0: start}, catalog.ends, skipping=everything)) as runs:
        async for run in runs:
            for batch in timeline.batch_format.split(run.data):
                with suppress(MalformedData, UnsupportedVersion):
                    command = read_command(batch.data)
                    if command.kind != "topic" or command.topic is None or "/" in command.topic:
                        continue
                    if command.action == "created":
                        topics[command.topic] = ClusterTopic(system=system_by_name(command.topic))
                    elif command.action.startswith("deleted"):
                        topics.pop(command.topic, None)
    at, offset = await captured_at(timeline, catalog.newest), catalog.ends.get(0, 0)
    return ClusterTopics(topics=topics, at=at, offset=offset, complete=False)
