"""A replica that cannot use its group. tests/sources/topics/test_failures.py has those that can."""

from confluent_kafka import Consumer
from structlog.testing import capture_logs

from tests.support.kafka.topic_capture import capture_config, capturing, produce, stored


async def alone(kafka, store, topic, **group):
    """Back a topic up without the group's help, and return what was said about that."""
    written = produce(kafka.bootstrap_servers, topic, [b"value"])
    with capture_logs() as events:
        async with capturing(capture_config(kafka.bootstrap_servers, store, [topic], **group)) as capture:
            await capture.synced(topic)
            assert capture.metric("topics_group_joined") == 0
    assert await stored(store, topic) == written
    (warning,) = (event["event"] for event in events if "backing up every topic" in event["event"])
    return warning


async def test_the_group_of_an_application_is_left_alone(shared_kafka, tmp_path):
    topic, assignments = shared_kafka.create_topic(), []
    consumer = Consumer({"bootstrap.servers": shared_kafka.bootstrap_servers, "group.id": topic})
    try:
        consumer.subscribe([topic], on_assign=lambda _, partitions: assignments.append(partitions))
        shared_kafka.wait_for(lambda: consumer.poll(0.1) or assignments, "the application to join")
        assert "another application uses the group" in await alone(shared_kafka, tmp_path, topic, group=topic)
        group = shared_kafka.admin().describe_consumer_groups([topic])[topic].result()
        assert (group.state.name, len(group.members)) == ("STABLE", 1)
    finally:
        consumer.close()


async def test_a_timeout_that_the_cluster_refuses_is_named(shared_kafka, tmp_path):
    topic = shared_kafka.create_topic()
    warning = await alone(shared_kafka, tmp_path, topic, group=topic, group_timeout=5)
    assert "does not allow a session of 5 s; set topics.group_timeout" in warning
