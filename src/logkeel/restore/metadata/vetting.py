"""Asking the cluster beforehand what it will refuse, so that the plan can do without. It changes nothing."""

from collections.abc import Mapping
from dataclasses import replace

from kio.schema.errors import ErrorCode

from logkeel.errors import LogkeelError
from logkeel.kafka.brokers.alterations import NewTopic, create_topics, set_feature
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.errors import RequestFailed
from logkeel.restore.metadata.codes import Left
from logkeel.restore.metadata.items import Definition, Feature, Item, TopicItem, topic_config
from logkeel.restore.metadata.plan import Change, Plan, Stage, by_detail, feature_fixed, refusal_of

_OF_A_SETTING = (ErrorCode.invalid_config, ErrorCode.policy_violation, ErrorCode.invalid_request)


def new_topic(definition: Definition, config: Mapping[str, str] | None = None) -> NewTopic:
    return NewTopic(
        partitions=definition.partitions,
        replication_factor=definition.replication_factor,
        config=definition.config if config is None else config,
    )


async def vet(cluster: Cluster, plan: Plan) -> Plan:
    """A topic is created without the configs that are refused. One that is refused is not replaced."""
    creations = [c for c in plan.changes if isinstance(c.item, TopicItem) and c.stage is Stage.TOPICS]
    replaced = {change.item.topic for change in plan.changes if change.stage is Stage.DELETIONS}
    # Kafka validates only a name that is free.
    tried = {
        stand_in(name) if name in replaced else name: change
        for change in creations
        if (name := change.item.topic)
    }
    taken, refused = await _try_topics(cluster, {name: change.wanted for name, change in tried.items()})
    reasons: list[tuple[Item, str]] = []
    configs: dict[Item, Mapping[str, str] | None] = {}
    for name, change in tried.items():
        configs[change.item] = taken.get(name)
        for key, error in refused.get(name, {}).items():
            subject = topic_config(change.item.topic or "", key) if key else change.item
            reasons.append(refusal_of(subject, change.wanted.config.get(key), error))
    left = [*plan.left, *by_detail(Left.REFUSED, reasons)]
    changes: list[Change] = []
    for change in plan.changes:
        item = change.item
        if isinstance(item, Feature) and (reason := await _try_feature(cluster, item, change)):
            left.append(feature_fixed(item, change.current, change.wanted, reason))
        elif item not in configs:
            changes.append(change)
        elif (config := configs[item]) is not None:
            changes.append(replace(change, wanted=change.wanted and replace(change.wanted, config=config)))
    return replace(plan, changes=tuple(changes), left=tuple(left))


def stand_in(name: str) -> str:
    """Under it, the successor of a topic that exists can be tried out."""
    return f"{name[:200]}-never-created"


async def _try_feature(cluster: Cluster, item: Feature, change: Change) -> str | None:
    down = change.wanted < change.current
    error = await set_feature(cluster, item.name, change.wanted, down=down, validate_only=True)
    return str(error) if isinstance(error, RequestFailed) else None


async def _try_topics(
    cluster: Cluster, topics: Mapping[str, Definition]
) -> tuple[dict[str, Mapping[str, str]], dict[str, dict[str, LogkeelError]]]:
    """The configs with which each can be created, and the errors by config. Under "" is the topic's own."""

    async def errors(configs: Mapping[str, Mapping[str, str]]) -> dict[str, LogkeelError]:
        wanted = {name: new_topic(topics[name], config) for name, config in configs.items()}
        found = await create_topics(cluster, wanted, validate_only=True)
        # A right that is missing now may be given by the plan itself.
        return {name: error for name, error in found.items() if isinstance(error, RequestFailed)}

    taken: dict[str, Mapping[str, str]] = {name: topic.config for name, topic in topics.items()}
    failed = await errors(taken)
    doubted = [name for name, e in failed.items() if isinstance(e, RequestFailed) and e.code in _OF_A_SETTING]
    hopeless = {name: failed[name] for name in failed.keys() - doubted}
    hopeless |= {name: failed[name] for name in await errors({name: {} for name in doubted})}
    refused = {name: {"": error} for name, error in hopeless.items()}
    taken = {name: {} if name in failed else config for name, config in taken.items() if name not in hopeless}
    for _ in range(2):  # one setting may be valid only beside another
        waiting = {name: sorted(topics[name].config.keys() - taken[name]) for name in failed.keys() & taken}
        while keys := {name: rest.pop() for name, rest in waiting.items() if rest}:
            configs = {name: {**taken[name], key: topics[name].config[key]} for name, key in keys.items()}
            found = await errors(configs)
            for name, key in keys.items():
                if name in found:
                    refused.setdefault(name, {})[key] = found[name]
                else:
                    taken[name] = configs[name]
                    refused.get(name, {}).pop(key, None)
    return taken, refused
