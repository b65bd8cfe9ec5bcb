"""Looking again at topics that were passed over."""

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.sources.topics.client import Timing, TopicClient
from logkeel.sources.topics.discovery import Discovery
from logkeel.sources.topics.selector import TopicSelector
from tests.support.kafka.topic_capture import eventually


async def test_a_state_topic_is_found_once_it_is_made_compacted(shared_kafka):
    topic = shared_kafka.create_topic("late-connect-offsets")
    access = kafka_access(KafkaSettings(bootstrap_servers=shared_kafka.bootstrap_servers))
    client = TopicClient(access, Timing(refresh=0.03))
    discovery = Discovery(client, TopicSelector())

    async def found():
        await discovery.search()
        return topic in discovery.found

    try:
        assert not await found()
        compact = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
        resource, admin = ConfigResource("topic", topic, incremental_configs=[compact]), shared_kafka.admin()
        admin.incremental_alter_configs([resource])[resource].result()
        await eventually(found, "the topic to be selected")
    finally:
        await client.close()
        shared_kafka.delete_topic(topic)
