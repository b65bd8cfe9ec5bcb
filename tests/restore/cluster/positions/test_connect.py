"""Real Kafka Connect with a file source, on a cluster that loses every disk."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.scenarios import tiered_cluster as t
from tests.support.scenarios.connect import Worker
from tests.support.scenarios.topic_restore import Scene, numbered


def append(path, lines):
    with path.open("ab") as file:
        file.write(b"".join(line + b"\n" for line in lines))


def wait_sent(worker, path, *connectors):
    def sent():
        return all(worker.positions(name) == [path.stat().st_size] for name in connectors)

    worker.wait_for(sent, "the whole file to be sent")


def test_after_the_default_backup_a_reset_connector_sends_every_line(cluster_factory, tmp_path):
    cluster, source = cluster_factory(combined=1), tmp_path / "source.txt"
    scene = Scene(cluster, tmp_path / "store")
    worker, topics = Worker(scene, tmp_path), {name: cluster.create_topic() for name in ("kept", "reset")}
    append(source, numbered(150))
    with worker.running():
        for name, topic in topics.items():
            worker.send_file(name, source, topic)
        wait_sent(worker, source, *topics)
        for name in topics:
            path, tracked = f"/connectors/{name}/topics", {name: {"topics": [topics[name]]}}
            worker.wait_for(lambda p=path, found=tracked: worker.ask(p) == found, "its status")
    t.back_up(cluster, scene.store)
    t.lose_every_disk(cluster)

    asked = t.restore(scene.store, tmp_path / "to", "--json", status=1).facts("connector_ahead")
    assert {each["connector"]: each["topics"] for each in asked} == {
        n: [topic] for n, topic in topics.items()
    }
    t.restore(scene.store, tmp_path / "to", "--reset-offsets", "*", "--keep-offsets", "kept")
    t.boot(cluster, tmp_path / "to")
    append(source, numbered(10, 150))
    with worker.running():
        wait_sent(worker, source, *topics)

    assert scene.values(topics["reset"]) == numbered(160)
    assert scene.values(topics["kept"]) == numbered(10, 150)


@pytest.mark.long
@pytest.mark.parametrize("exactly_once", ["enabled", "disabled"])
def test_a_disaster_in_mid_flight_costs_no_line(exactly_once, cluster_factory, daemon_factory, tmp_path):
    cluster, source = cluster_factory(combined=1), tmp_path / "source.txt"
    scene, topic = Scene(cluster, tmp_path / "store"), cluster.create_topic()
    worker = Worker(scene, tmp_path, **{"exactly.once.source.support": exactly_once})
    lines, stop = [], threading.Event()

    def write():
        while not stop.wait(0.005):
            lines.append(b"line-%d" % len(lines))
            append(source, lines[-1:])

    source.touch()
    with worker.running(), ThreadPoolExecutor() as pool:
        worker.send_file("lines", source, topic)
        daemon = daemon_factory(t.capture(cluster, scene.store, [topic, *worker.topics.values()]))
        writing = pool.submit(write)
        try:
            worker.wait_for(lambda: sum(worker.positions("lines")) > 5000, "lines to flow")
            for log in ("kraft", *(f"topics/{name}" for name in (topic, *worker.topics.values()))):
                daemon.wait_synced(log)
            goal = source.stat().st_size + 5000
            worker.wait_for(lambda: sum(worker.positions("lines")) > goal, "more lines to flow")
            daemon.kill()
            t.lose_every_disk(cluster)
        finally:
            stop.set()
        writing.result()

    t.restore(scene.store, tmp_path / "to")
    t.boot(cluster, tmp_path / "to")
    restored = len(scene.read(topic))
    with worker.running():
        wait_sent(worker, source, "lines")
        worker.wait_for(lambda: scene.read(topic)[-1].value == lines[-1], "the last commit")
        counts = Counter(each.value for each in scene.read(topic))

    assert 0 < restored < len(lines)
    assert counts.keys() == set(lines)
    assert exactly_once == "disabled" or counts == Counter(lines)
