"""Real Kafka Connect, started on restored topics."""

from tests.support.scenarios.connect import Worker


def test_connect_starts_on_restored_topics_with_its_connector_and_source_offsets(scene, tmp_path):
    worker, source, lines = Worker(scene, tmp_path), tmp_path / "source.txt", scene.kafka.create_topic()
    source.write_text("one\ntwo\n")

    with worker.running():
        config = worker.send_file("lines", source, lines)
        worker.wait_for(lambda: worker.positions("lines") == [8], "the source offset to be committed")
    scene.back_up(*worker.topics.values())
    for topic in worker.topics.values():
        scene.kafka.delete_topic(topic)

    plans = {kind: scene.restore(topic).out for kind, topic in worker.topics.items()}
    source.write_text("one\ntwo\nthree\n")
    with worker.running():
        worker.wait_for(lambda: worker.positions("lines") == [14], "the new line to be sent")
        assert worker.wait_for(lambda: worker.ask("/connectors/lines/config"), "its config") == config

    assert scene.values(lines) == [b"one", b"two", b"three"]
    for kind, plan in plans.items():
        assert f"Kafka Connect's {kind}" in plan
