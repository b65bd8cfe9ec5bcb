"""Which of a restore's temporary settings a cluster will take, and take back. It asks, and changes nothing.

MSK Serverless lets few settings be chosen, and `cleanup.policy` only at creation. Redpanda refuses every
change to a topic in `kafka_nodelete_topics`, as if the login lacked `AlterConfigs`.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.topic_admin import alter_config
from logkeel.kafka.errors import AclDenied, RequestDeferred, RequestFailed
from logkeel.restore.entries import Stopped, entry
from logkeel.restore.topics.codes import WORDING, Refusal, Warn
from logkeel.restore.topics.settings import TIMESTAMP_TYPE, ConfigPlan

Validate = Callable[[Mapping[str, str]], Awaitable[object]]
"""Tries a topic's whole config without effect."""


async def may_alter(cluster: Cluster, name: str) -> bool:
    """A cluster checks the right before it looks for the topic, so this works for one that is absent."""
    try:
        await alter_config(cluster, name, {"retention.ms": "-1"}, validate_only=True)
    except AclDenied:
        return False
    except (RequestDeferred, RequestFailed):
        pass
    return True


async def accepts(validate: Validate, config: Mapping[str, str]) -> bool:
    try:
        await validate(config)
    except (AclDenied, RequestFailed):
        return False
    return True


async def with_usable_holds(config: ConfigPlan, validate: Validate, *, alterable: bool) -> ConfigPlan:
    """Without a hold, the read-back still shows that the records arrived."""
    if alterable and await accepts(validate, config.during):
        return config
    usable: dict[str, str] = {}
    for key, value in sorted(config.holds.items()) if alterable else ():  # max.compaction... before min...
        if await accepts(validate, {**config.final, **usable, key: value}):
            usable[key] = value
    refused = sorted(config.holds.keys() - usable.keys())
    if TIMESTAMP_TYPE in refused and config.effective.get(TIMESTAMP_TYPE) == "LogAppendTime":
        raise Stopped(entry(Refusal.TIMESTAMPS_OVERWRITTEN), WORDING)
    warnings = [entry(Warn.HOLDS_REFUSED, keys=refused)] if refused else []
    return replace(config, holds=usable, warnings=(*config.warnings, *warnings))
