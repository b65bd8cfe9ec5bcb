"""A real Kafka Streams application, one of whose internal topics has no backup."""

import contextlib
from pathlib import Path

import pytest

from tests.support.scenarios import tiered_cluster as t
from tests.support.scenarios.topic_restore import Scene

CHANGELOG, REPARTITION = "counter-store-changelog", "counter-store-repartition"


@pytest.mark.long
@pytest.mark.parametrize(("lost", "kept"), [(CHANGELOG, REPARTITION), (REPARTITION, CHANGELOG)])
def test_a_reset_application_counts_every_input_once(lost, kept, cluster_factory, tmp_path):
    cluster = cluster_factory(combined=1)
    scene = Scene(cluster, tmp_path / "store")
    dist = cluster.dist.with_artifacts("kafka-streams").with_sources(
        Path(__file__).with_name("CountByValue.java")
    )

    def count(*words):
        """The last word is a new one, so its count shows that all are counted."""
        scene.send("words", words)
        state, log = tmp_path / f"state-{words[-1]}", tmp_path / "streams.log"
        with contextlib.closing(dist.spawn("CountByValue", scene.servers, state, log=log)):
            cluster.wait_for(lambda: words[-1] in counts(), "the counts")
            ends = {name: scene.range(name)[1] for name in ("words", REPARTITION)}
            cluster.wait_for(lambda: t.committed(cluster, "counter") == ends, "the commit")
        return counts()

    def counts():
        return {each.key.decode(): int(each.value) for each in scene.read("counts")}

    for name in ("words", "counts"):
        cluster.create_topic(name)
    assert count(*"aaab") == {"a": 3, "b": 1}
    t.back_up(cluster, scene.store, ["__consumer_offsets", "words", "counts", kept])
    t.lose_every_disk(cluster)

    (asked,) = t.restore(scene.store, tmp_path / "to", "--json", status=1).facts("application_ahead")
    assert (asked["application"], asked["topics"]) == ("counter", [lost])
    t.restore(scene.store, tmp_path / "to", "--reset-offsets", "counter")
    t.boot(cluster, tmp_path / "to")
    t.check(scene.store, tmp_path / "to", cluster)
    assert count(*"abc") == {"a": 4, "b": 2, "c": 1}
