import shutil
import zipfile

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.support.kafka.cluster import AUTHORIZER, PATIENCE
from tests.support.kafka.divergence import diverge


def commit_and_read_back(cluster, topic):
    client = {"bootstrap.servers": cluster.bootstrap_servers, "log_level": 0}
    producer = Producer(client | {"transactional.id": topic})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce(topic, b"committed", partition=0)
    producer.commit_transaction(PATIENCE)
    consumer = Consumer(client | {"group.id": topic, "isolation.level": "read_committed"})
    try:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return cluster.wait_for(lambda: consumer.poll(0.1), "the record").value()
    finally:
        consumer.close()


def test_the_shared_node_commits_transactions_and_logs_metadata_changes(shared_kafka):
    topic = shared_kafka.create_topic()
    change = shared_kafka.change_metadata()

    assert commit_and_read_back(shared_kafka, topic) == b"committed"
    dump = shared_kafka.dist.dump_log(shared_kafka.leader().metadata_partition_dir.glob("*.log"))
    assert topic in dump
    assert change in dump


def test_a_node_that_exits_ends_the_wait_with_its_reason(cluster_factory):
    cluster = cluster_factory(controllers=1, start=False)
    cluster.nodes[0].start()

    with pytest.raises(AssertionError, match=r"(?s)exited.*No readable meta\.properties"):
        cluster.wait_ready()


def test_the_jvm_accepts_the_class_archive(kafka_dist):
    result = kafka_dist.run("FormatAll", jvm_flags=["-Xshare:on", "-Xlog:class+load"])

    assert "FormatAll source: shared objects file" in result.stdout


@pytest.mark.long
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
class TestShapes:
    def test_controllers_keep_acknowledged_changes_through_a_leader_kill(
        self, cluster_factory, any_kafka_dist, dynamic
    ):
        cluster = cluster_factory(any_kafka_dist, controllers=3, dynamic=dynamic)
        with cluster.churn() as churn:
            cluster.wait_for(lambda: churn.acknowledged, "a change")
            before = cluster.quorum()
            cluster.node(before.leader_id).kill()
            count = len(churn.acknowledged)
            cluster.wait_for(lambda: len(churn.acknowledged) > count + 5, "changes under a new leader")

        after = cluster.start().wait_caught_up()
        assert after.epoch > before.epoch
        assert set(after.voters) == {1, 2, 3}
        for node in cluster.nodes:
            assert after.voters[node.id].directory_id == (node.directory_id if dynamic else None)
            log = node.metadata_log_bytes()
            assert all(name.encode() in log for name in churn.acknowledged)

    def test_a_divergent_suffix_lasts_until_the_node_rejoins(self, cluster_factory, any_kafka_dist, dynamic):
        cluster = cluster_factory(any_kafka_dist, controllers=3, dynamic=dynamic)
        divergence = diverge(cluster)
        assert divergence.marker in divergence.node.metadata_log_bytes()

        cluster.start().wait_caught_up()
        assert divergence.marker not in divergence.node.metadata_log_bytes()

    def test_a_wiped_controller_comes_back(self, cluster_factory, any_kafka_dist, dynamic):
        cluster = cluster_factory(any_kafka_dist, controllers=3, dynamic=dynamic)
        change = cluster.change_metadata()
        cluster.wait_caught_up()
        node = cluster.followers()[0]
        old_id = node.directory_id
        node.wipe()
        node.format()
        quorum = cluster.start().wait_caught_up()

        assert node.directory_id != old_id
        assert change.encode() in node.metadata_log_bytes()
        assert (node.id in quorum.observers) == dynamic

    def test_mixed_roles_serve_on_several_disks_and_only_on_loopback(
        self, cluster_factory, any_kafka_dist, dynamic
    ):
        cluster = cluster_factory(
            any_kafka_dist, combined=1, controllers=1, brokers=1, log_dirs=2, dynamic=dynamic
        )
        topic = cluster.create_topic(partitions=4, replication_factor=2)
        assert commit_and_read_back(cluster, topic) == b"committed"
        assert set(cluster.wait_caught_up().observers) == {101}
        assert all(list(path.glob(f"{topic}-*")) for node in cluster.brokers for path in node.log_dirs)
        for node in cluster.nodes:
            sockets = psutil.Process(node.pid).net_connections()
            listening = {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}
            assert listening == {("127.0.0.1", port) for port in node.ports.values()}

        broker = cluster.node(101)
        broker.stop()
        assert (broker.log_dirs[0] / ".kafka_cleanshutdown").exists()
        broker.new_ports()
        cluster.start().delete_topic(topic)


@pytest.mark.long
def test_a_copied_directory_boots_on_new_ports(cluster_factory, any_kafka_dist, tmp_path):
    old = cluster_factory(any_kafka_dist, controllers=[7], format_args=["--release-version", "3.8"])
    change = old.change_metadata()
    old.close()
    new = cluster_factory(any_kafka_dist, controllers=[7], brokers=1, cluster_id=old.cluster_id, start=False)
    new.node(7).use_log_dirs(shutil.copytree(old.node(7).metadata_log_dir, tmp_path / "copy"))

    new.start().wait_caught_up()
    assert change.encode() in new.node(101).metadata_log_bytes()


@pytest.mark.long
def test_a_further_listener_accepts_a_user_made_by_format(cluster_factory, any_kafka_dist):
    login = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    scram = {
        "sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.secure.scram-sha-256.sasl.jaas.config": login,
    }
    cluster = cluster_factory(
        any_kafka_dist,
        combined=1,
        listeners={"SECURE": "SASL_PLAINTEXT"},
        properties=AUTHORIZER | scram,
        format_args=["--add-scram", "SCRAM-SHA-256=[name=backup,password=secret]"],
    )
    client = {
        "bootstrap.servers": cluster.addresses("SECURE"),
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-256",
        "sasl.username": "backup",
        "sasl.password": "secret",
    }

    assert AdminClient(client).list_topics(timeout=PATIENCE).cluster_id == cluster.cluster_id


@pytest.mark.long
def test_further_artefacts_join_the_class_path(any_kafka_dist):
    dist = any_kafka_dist.with_file_connectors().with_local_tiered_storage().with_artifacts("kafka-shell")

    names = {name.rpartition("/")[2] for jar in dist.jars for name in zipfile.ZipFile(jar).namelist()}
    assert {"FileStreamSourceConnector.class", "LocalTieredStorage.class"} <= names
    assert sum(jar.name.startswith("kafka-clients-") for jar in dist.jars) == 1
    assert "--snapshot" in dist.run("org.apache.kafka.shell.MetadataShell", "--help", check=False).stdout
