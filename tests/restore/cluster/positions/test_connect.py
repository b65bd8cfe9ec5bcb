"""Real Kafka Connect with a file source, on a cluster that loses every disk."""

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
            worker.wait_for(lambda n=name: worker.ask(f"/connectors/{n}/topics")[n]["topics"], "its status")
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
