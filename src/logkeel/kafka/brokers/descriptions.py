"""Topics' partitions and settings, for many askers at once. Asking never creates a topic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kio.schema.describe_configs.v1.request import DescribeConfigsRequest, DescribeConfigsResource
from kio.schema.describe_configs.v1.response import DescribeConfigsResult
from kio.schema.errors import ErrorCode
from kio.static.primitive import i8

from logkeel.errors import LogkeelError
from logkeel.kafka.brokers.batching import Batcher
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.replies import Reply, ask_and_walk
from logkeel.kafka.brokers.topology import TopicInfo
from logkeel.kafka.errors import Acl, error_for

_TOPIC_RESOURCE = i8(2)
_SET_ON_THE_TOPIC = 1
_SPACING = 0.1
_SETS_COMPARED = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Description:
    cluster_id: str | None
    topic: TopicInfo | None
    """None if it does not exist."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicConfig:
    """A value that the broker keeps secret is left out."""

    values: Mapping[str, str]
    overrides: Mapping[str, str]

    @property
    def compacted(self) -> bool:
        return "compact" in self.values.get("cleanup.policy", "")


class _Question(NamedTuple):
    topic: str
    keys: tuple[str, ...] | None

    def __str__(self) -> str:
        return f"the settings of topic {self.topic!r}"


class Descriptions:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._topics: Batcher[str, Description] = Batcher(self._ask_topics, spacing=_SPACING)
        self._configs: Batcher[_Question, TopicConfig] = Batcher(
            self._ask_configs, most=200, subject=lambda question: question.topic
        )

    async def topic(self, name: str) -> Description:
        return await self._topics.ask(name)

    async def config(self, name: str, *keys: str) -> TopicConfig:
        """These settings, or else all."""
        return await self._configs.ask(_Question(name, keys or None))

    async def close(self) -> None:
        await self._topics.close()
        await self._configs.close()

    async def _ask_topics(self, names: Sequence[str]) -> Mapping[str, Description | LogkeelError]:
        info = await self._cluster.metadata(names)
        answers: dict[str, Description | LogkeelError] = {
            name: Description(cluster_id=info.cluster_id, topic=topic) for name, topic in info.topics.items()
        }
        for name, code in info.topic_errors.items():
            if code == ErrorCode.unknown_topic_or_partition:
                answers[name] = Description(cluster_id=info.cluster_id, topic=None)
            else:
                answers[name] = self._refusal(code, "describe topic", name, "Read")
        return answers

    async def _ask_configs(
        self, questions: Sequence[_Question]
    ) -> Mapping[_Question, TopicConfig | LogkeelError]:
        resources = tuple(
            DescribeConfigsResource(
                resource_type=_TOPIC_RESOURCE, resource_name=name, configuration_keys=keys
            )
            for name, keys in questions
        )
        connection = await self._cluster.any_broker()
        request = DescribeConfigsRequest(resources=resources)
        found = await ask_and_walk(connection, request, (2, 3, 4), self._walk_configs)
        return {each: found[each.topic] for each in questions if each.topic in found}

    def _walk_configs(self, reply: Reply, version: int) -> dict[str, TopicConfig | LogkeelError]:
        """A topic has some 40 settings, and most topics have the same. Each set is decoded once."""
        found: dict[str, TopicConfig | LogkeelError] = {}
        sets: list[tuple[bytes, TopicConfig]] = []
        _throttle = reply.int32()
        for _ in range(reply.count()):
            start = reply.place
            code, _message, _kind, name = reply.error_code(), reply.text(), reply.take(1), reply.text() or ""
            if not code and (same := next((each for raw, each in sets if reply.skip_if(raw)), None)):
                found[name] = same
                continue
            settings_start, reply.place = reply.place, start
            config = found[name] = self._config(reply.entity(DescribeConfigsResult, version))
            if isinstance(config, TopicConfig):
                sets = [(reply.since(settings_start), config), *sets[: _SETS_COMPARED - 1]]
        return found

    def _config(self, result: DescribeConfigsResult) -> TopicConfig | LogkeelError:
        if result.error_code:
            action = "read the settings of topic"
            return self._refusal(result.error_code, action, result.resource_name, "DescribeConfigs")
        own = {entry.name for entry in result.configs if entry.config_source == _SET_ON_THE_TOPIC}
        values = {entry.name: entry.value for entry in result.configs if entry.value is not None}
        return TopicConfig(values=values, overrides={key: values[key] for key in sorted(own & set(values))})

    def _refusal(self, code: ErrorCode, action: str, topic: str, operation: str) -> LogkeelError:
        needs = Acl(operations=(operation,), resource="topic", name=topic)
        return error_for(code, f"{action} {topic!r}", principal=self._cluster.principal, needs=needs)
