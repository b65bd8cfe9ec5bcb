"""The daemon on a cluster with tiered storage."""

from structlog.testing import capture_logs

from logkeel.formats.topics.context import REMOTE_LOG_METADATA
from tests.support.kafka.topic_capture import (
    capture_config,
    capturing,
    catch_up,
    eventually,
    stored_context,
    timelines,
)
from tests.support.scenarios.tiered_cluster import local_storage


def warnings_in(events):
    return [event["topics"] for event in events if "is not backed up" in event["event"]]


async def test_daemons_warn_until_the_tiered_metadata_is_in_the_store(cluster_factory, kafka_dist, tmp_path):
    cluster = cluster_factory(kafka_dist.with_local_tiered_storage(), combined=1, start=False)
    cluster.properties |= local_storage(cluster.root / "tiered")
    servers, plain = cluster.start().bootstrap_servers, cluster.create_topic()
    tiered = cluster.create_topic(config={"remote.storage.enable": "true"})
    cluster.wait_for(lambda: REMOTE_LOG_METADATA in cluster.admin().list_topics().topics, "its metadata")
    one_topic = capture_config(servers, tmp_path, [plain])
    sidecar = {
        "store": {"url": str(tmp_path)},
        "kafka": {"bootstrap_controllers": cluster.bootstrap_controllers},
        "kraft": {"metadata_log_dir": cluster.nodes[0].metadata_log_dir},
        "verification": {"interval": 1},
    }

    for config in one_topic, sidecar:
        with capture_logs() as events:
            async with capturing(config):
                await eventually(lambda: warnings_in(events), "a warning")
        assert warnings_in(events)[0] == [tiered]

    with capture_logs() as events:
        assert await catch_up(capture_config(servers, tmp_path)) == {}
        assert await catch_up(one_topic) == {}
    assert warnings_in(events) == []
    context = await stored_context((await timelines(tmp_path, REMOTE_LOG_METADATA))[0])
    assert {name: topic.log_starts for name, topic in context.tiered.items()} == {tiered: {0: 0}}
