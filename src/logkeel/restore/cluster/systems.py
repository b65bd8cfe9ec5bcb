"""Which of the backed-up topics hold the state of Connect or of a schema registry."""

from collections.abc import Mapping
from contextlib import aclosing
from itertools import islice

from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import read_records
from logkeel.metadata.state.cluster import ClusterState, ConfigType
from logkeel.replay.selection import Selection
from logkeel.replay.topic_records import raw_runs
from logkeel.restore.cluster.topic_backups import TopicBackup
from logkeel.restore.topics.profiles import BROKERS_OWN, Profile, profile_for

_SAMPLE_KEYS = 20


async def profiles_of(state: ClusterState, backups: Mapping[str, TopicBackup]) -> dict[str, Profile]:
    profiles = {}
    for name, found in backups.items():
        policy = state.config_values(ConfigType.TOPIC, name).get("cleanup.policy", "")
        compacted = "compact" in policy or bool(found.context and found.context.compacted)
        keys = await _first_keys(found.selection) if compacted and name not in BROKERS_OWN else []
        profiles[name] = profile_for(name, compacted=compacted, keys=keys, from_redpanda=False)
    return profiles


async def _first_keys(selection: Selection) -> list[bytes]:
    """Committed or not, which would take a pass over the whole topic to learn."""
    keys: list[bytes] = []
    async with aclosing(raw_runs(selection)) as runs:
        async for run in runs:
            batches = (batch for header, batch in walk(run.data, check_crc=False) if not header.is_control)
            records = (record for batch in batches for record in read_records(batch))
            keys += (record.key or b"" for record in islice(records, _SAMPLE_KEYS - len(keys)))
            if len(keys) == _SAMPLE_KEYS:
                break
    return keys
