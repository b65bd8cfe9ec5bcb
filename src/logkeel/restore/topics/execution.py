"""Carrying out a topic's plan. Wherever it is interrupted, the same command goes on from there."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

from kio.schema.errors import ErrorCode

from logkeel.archive.objects.ranges import between
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import BYTES_IN_FLIGHT, alongside, prefetched
from logkeel.errors import LogkeelError, Refused, SourceUnavailable
from logkeel.formats.kafka.splicing import has_keyless
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.producing import UnexpectedOffset, new_producer_id
from logkeel.kafka.brokers.topic_admin import alter_config, create_topic, describe_config, grow_topic
from logkeel.kafka.errors import AclDenied, RequestFailed
from logkeel.restore.topics.comparison import RecordsDiffer, compare
from logkeel.restore.topics.packing import outgoing_batches
from logkeel.restore.topics.plan import TopicPlan, ranges_of
from logkeel.restore.topics.settings import MAX_MESSAGE_BYTES, UNCOMPACTED, changes_to, is_compacted
from logkeel.restore.topics.writer import InFlightBatches, PartitionWriter, ProducerIds

_KAFKAS_MESSAGE_LIMIT = 1_048_588
_JOINED_BYTES = 900 * 1024
_READERS = 4
_CONFIG_TIMEOUT = 15.0
_SETTLE = 0.2
"""A broker reports a new setting just before its logs obey it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    records: int
    """With those of an interrupted run."""
    offsets_kept: bool


async def carry_out(cluster: Cluster, plan: TopicPlan, now: int, bar: ProgressBar) -> Outcome:
    await _prepare(cluster, plan)
    ids = ProducerIds(
        data=await new_producer_id(cluster, plan.name),
        filler=await new_producer_id(cluster, plan.name),
        markers=await new_producer_id(cluster, plan.name),
    )
    limit = plan.config.number(MAX_MESSAGE_BYTES, _KAFKAS_MESSAGE_LIMIT)
    room = min(_JOINED_BYTES, limit * 7 // 8, plan.config.number("segment.bytes", limit) * 7 // 8)
    outbox = InFlightBatches()
    writers = [
        PartitionWriter(cluster, plan, index, outbox, ids, room=room, now=now)
        for index in sorted(plan.progress)
    ]
    try:
        await alongside(_write(cluster, plan, writers, limit, room, bar), outbox.head_start.run())
        for writer in writers:
            await outbox.drain(writer.log.index)
    finally:
        await outbox.close()
    await _read_back(cluster, plan, writers, bar)
    await _set_config(cluster, plan.name, plan.config.final, settle=0)
    written = sum(writer.records for writer in writers)
    dense = all(
        w.reached.records + w.records == w.end == plan.origin.ends.get(w.log.index, 0) for w in writers
    )
    return Outcome(records=written + plan.records_held, offsets_kept=bool(plan.filling) or dense)


async def _prepare(cluster: Cluster, plan: TopicPlan) -> None:
    name, count = plan.name, plan.origin.partitions
    if plan.existing is None:
        create = partial(create_topic, cluster, name, partitions=count, config=plan.config.at_creation)
        try:
            await retrying(partial(create, replication_factor=plan.replication_factor))
        except RequestFailed as error:
            if error.code != ErrorCode.topic_already_exists:  # perhaps ours, if a reply was lost
                raise
    ranges = await ranges_of(cluster, name)
    if len(ranges) > count or any(held.end != plan.progress[index].end for index, held in ranges.items()):
        raise Refused(
            f"topic {name} has changed since the plan was made; stop what uses it, and run this again"
        )
    if len(ranges) < count:
        await retrying(partial(grow_topic, cluster, name, count))
        await ranges_of(cluster, name, count)
    try:
        await _set_config(cluster, name, plan.config.during)
    except RequestFailed as error:
        if plan.existing:
            raise
        raise Refused(
            f"{error}. The topic was created, and is empty. Run the same command again: its plan will do "
            "without that change"
        ) from None


async def _set_config(
    cluster: Cluster, name: str, wanted: Mapping[str, str], *, settle: float = _SETTLE
) -> None:
    """Make these the topic's own settings, and wait until its leaders have them."""

    async def views() -> list[Mapping[str, str]]:
        topic = await cluster.topic(name)
        leaders = {each.leader for each in topic.partitions if each.leader is not None} if topic else set()
        if not leaders:
            raise SourceUnavailable(f"the cluster lists no leader of topic {name}")
        return [(await describe_config(await cluster.broker(each), name)).overrides for each in leaders]

    async def arrived() -> None:
        if any(view in before and changes_to(wanted, view) for view in await views()):
            raise SourceUnavailable(f"a leader of topic {name} still shows its old config")

    before = await retrying(views)
    if changes := {key: value for view in before for key, value in changes_to(wanted, view).items()}:
        await retrying(partial(alter_config, cluster, name, changes))
        # A server may spell a value in its own way, so the change can be one that never shows.
        with suppress(SourceUnavailable):
            await retrying(arrived, give_up_after=_CONFIG_TIMEOUT)
        await asyncio.sleep(settle)


async def _write(
    cluster: Cluster,
    plan: TopicPlan,
    writers: Sequence[PartitionWriter],
    limit: int,
    room: int,
    bar: ProgressBar,
) -> None:
    origin, keep_holes = plan.origin, plan.filling is not None
    bar.begin(f"Writing topic {plan.name}", sum(span.width for span in between(origin.floor, origin.ends)))
    config = plan.config.during
    needs_keys = is_compacted({**plan.config.defaults, **config})
    for writer in writers:
        await writer.advance_log_start()
    async with aclosing(origin.read()) as spans:
        async for span in spans:
            if span.batches:
                writer = writers[span.partition]
                start = writer.reached.done
                if needs_keys and any(
                    has_keyless(*each) for each in span.batches if each[0].end_offset > start
                ):
                    config, needs_keys = config | UNCOMPACTED, False
                    await _admit_keyless(cluster, plan.name, config)
                for offset, outgoing_batch in outgoing_batches(
                    span.batches, start=start, keep_holes=keep_holes, room=room
                ):
                    if outgoing_batch.size > limit:
                        limit = outgoing_batch.size * 5 // 4
                        config[MAX_MESSAGE_BYTES] = str(limit)
                        await _set_config(cluster, plan.name, config)
                    await writer.write(offset, outgoing_batch)
            bar.advance(span.width)
    for writer in writers:
        await writer.finish(origin.ends.get(writer.log.index, 0))


async def _admit_keyless(cluster: Cluster, name: str, config: Mapping[str, str]) -> None:
    """They date from before the topic was compacted."""
    try:
        await _set_config(cluster, name, config)
    except (AclDenied, RequestFailed) as error:
        raise Refused(
            f"the backup holds records without a key, which a compacted topic refuses, and logkeel {error}. "
            "The topic is unfinished. Restore --as another name with --topic-config cleanup.policy=delete, "
            "or leave those records out with --skip-offset"
        ) from None


async def _read_back(
    cluster: Cluster, plan: TopicPlan, writers: Sequence[PartitionWriter], bar: ProgressBar
) -> None:
    bar.begin(
        f"Reading topic {plan.name} back", sum(writer.read_back.unread(writer.end) for writer in writers)
    )
    checks = prefetched(
        writers,
        lambda writer: writer.read_back.finish(writer.end, bar),
        lambda _: BYTES_IN_FLIGHT // _READERS,
    )
    async with aclosing(checks):
        async for _ in checks:
            pass
    ranges = await ranges_of(cluster, plan.name, len(writers))
    for writer in writers:
        if (end := ranges[writer.log.index].end) != writer.end:
            raise UnexpectedOffset(writer.log, writer.end, end)
    if all(writer.read_back.is_identical(ranges[writer.log.index]) for writer in writers):
        return
    # A broker may have re-encoded a batch and kept its records, or compacted if it could not be held off.
    try:
        held = await compare(
            cluster,
            plan.name,
            ranges,
            plan.origin,
            offsets=plan.filling is not None,
            compacted=is_compacted(plan.config.effective),
            bar=bar,
        )
        for writer in writers:
            if held[writer.log.index].records != writer.reached.records + writer.records:
                raise RecordsDiffer(f"{writer.log} lacks records that were written")
    except RecordsDiffer as error:
        raise LogkeelError(
            f"the topic does not read back as it was written: {error}. Do not use it"
        ) from None
