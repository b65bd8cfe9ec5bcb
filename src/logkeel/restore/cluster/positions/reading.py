"""Reading the positions that Connect and share groups keep in topics."""

from collections.abc import Mapping
from contextlib import aclosing

from logkeel.replay.selection import Selection
from logkeel.replay.topic_records import CommittedReader
from logkeel.restore.cluster.positions.connectors import ConnectTopics, Keys
from logkeel.restore.cluster.positions.share_groups import SharePartition, apply_record
from logkeel.restore.cluster.topic_backups import TopicBackup
from logkeel.restore.topics.profiles import CONNECT_CONFIGS, CONNECT_OFFSETS, CONNECT_STATUS, Profile


async def read_connect(backups: Mapping[str, TopicBackup], profiles: Mapping[str, Profile]) -> ConnectTopics:
    async def of_kind(kind: Profile) -> dict[str, Keys]:
        return {name: await _keys(backups[name].selection) for name in profiles if profiles[name] is kind}

    return ConnectTopics(
        offsets=await of_kind(CONNECT_OFFSETS),
        statuses=await of_kind(CONNECT_STATUS),
        configs=await of_kind(CONNECT_CONFIGS),
    )


async def read_share_groups(selection: Selection) -> list[SharePartition]:
    states: dict[bytes, SharePartition] = {}
    async with aclosing(CommittedReader(selection).read()) as spans:
        async for span in spans:
            for record in span.records():
                apply_record(states, span.partition, record.key or b"", record.value)
    return [states[key] for key in sorted(states)]


async def _keys(selection: Selection) -> Keys:
    keys: dict[tuple[int, bytes], int] = {}
    async with aclosing(CommittedReader(selection).read()) as spans:
        async for span in spans:
            for record in span.records():
                if record.value is None:
                    keys.pop((span.partition, record.key or b""), None)
                else:
                    keys[span.partition, record.key or b""] = record.timestamp
    return keys
