"""The commands and values of both kubernetes.md pages, and the example cluster's scripts, on real Kafka."""

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess

import pytest
import yaml
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from logkeel.config.loading import load_settings
from tests.support.cli import logkeel
from tests.support.deploy.local_pods import Pod, shell
from tests.support.deploy.rendering import (
    kraft_cluster,
    one,
    pod_of,
    prestart_of,
    release_for,
    render,
    restore_jobs,
    sidecar_of,
    sidecar_pod,
)
from tests.support.deploy.tools import blocks, run
from tests.support.machine import free_port, wait_until
from tests.support.process import TetheredProcess

CLUSTER_ID = "q1Sh-9_ISia_zwGINzRvyQ"
DATA = "/var/lib/kafka/data/log"


class Site:
    """The example cluster. Ports are given by pod name."""

    def __init__(self, folder, dist, stack):
        self.folder, self._dist, self._stack = folder, dist, stack
        self.ports = {f"kafka-{role}-{n}": free_port() for role in ("controller", "broker") for n in range(3)}
        self._key = logkeel("keygen").out

    def on_loopback(self, text):
        for name, port in self.ports.items():
            text = re.sub(rf"{name}\.[\w.-]+:909\d", f"127.0.0.1:{port}", text)
        return text.replace("kafka:9092", f"127.0.0.1:{self.ports['kafka-broker-0']}")

    def kafka(self, name, **env):
        (container,) = pod_of(one(kraft_cluster(), "StatefulSet", name[:-2]))["containers"]
        pod = Pod(self.folder / name, container, POD_NAME=name, POD_NAMESPACE="kafka", **env)
        for file, text in one(kraft_cluster(), "ConfigMap")["data"].items():
            text = re.sub(r"://(@POD@\S*)?:909\d", f"://127.0.0.1:{self.ports[name]}", text)
            patient = "initial.broker.registration.timeout.ms=300000\n" if file.endswith("properties") else ""
            pod.write(f"/etc/kafka-start/{file}", self.on_loopback(text).replace(":9465", "off") + patient)
        pod.install("/opt/kafka/bin/kafka-storage.sh", self._dist.command("kafka.tools.StorageTool"))
        pod.install("/opt/kafka/bin/kafka-server-start.sh", self._dist.command("kafka.Kafka"))
        return pod

    def logkeel(self, name, container):
        pod = Pod(self.folder / name, container, LOGKEEL_STORE__URL=str(self.folder / "store"))
        for file, text in one(release_for("kraft"), "ConfigMap", "logkeel-config")["data"].items():
            config = yaml.safe_load(self.on_loopback(text)) | {"store": {}, "http": {"listen": "off"}}
            pod.write(f"/etc/logkeel/config/{file}", yaml.safe_dump(config))
        pod.write("/etc/logkeel/secrets/logkeel/key", self._key)
        return pod

    def daemon(self):
        (container,) = pod_of(one(release_for("kraft"), "Deployment"))["containers"]
        return self.logkeel("daemon", container)

    def start(self, pod, log):
        with (pod.root / log).open("wb") as output:
            env = os.environ | pod.env
            process = TetheredProcess(pod.command, env=env, stdout=output, stderr=subprocess.STDOUT)
        self._stack.callback(process.close)
        return process

    def start_pod(self, name, **env):
        """The pre-start container, and then Kafka's."""
        kafka = self.kafka(name, FORMAT_CLUSTER_ID=CLUSTER_ID)
        pod = self.logkeel(name, prestart_of(pod_of(one(kraft_cluster(), "StatefulSet", name[:-2]))))
        pod.env |= kafka.env | env
        pod.command = ["sh", "-c", f"{shlex.join(pod.command)} && exec {shlex.join(kafka.command)}"]
        return self.start(pod, "pod.log")

    def first_boot(self):
        (self.folder / "store").mkdir()
        return {name: self.start_pod(name) for name in self.ports}

    def back_up(self):
        sidecar = self.logkeel("kafka-controller-0", sidecar_of(sidecar_pod("kraft")))
        logkeel("run", "--once", env=sidecar.env | {"LOGKEEL_ARCHIVE__ONCE_TIMEOUT": "5m"})

    @functools.cached_property
    def admin(self):
        return AdminClient({"bootstrap.servers": self.on_loopback("kafka:9092"), "log_level": 0})

    def create_topic(self, name):
        def exists():
            with contextlib.suppress(KafkaException):
                self.admin.create_topics([NewTopic(name, 1)], request_timeout=20)[name].result()
            with contextlib.suppress(KafkaException):
                return name in self.admin.list_topics(timeout=20).topics

        wait_until(exists, f"the topic {name}", timeout=400)


@pytest.fixture
def site(tmp_path, kafka_dist):
    with contextlib.ExitStack() as stack:
        yield Site(tmp_path, kafka_dist, stack)


def test_the_first_values_run_and_stay_up_with_the_store_cut_off(tmp_path, daemon_factory, shared_kafka):
    (values,) = blocks("guides/kubernetes.md", "From nothing to an alert", "yaml")
    objects = render(yaml.safe_load(values))
    (tmp_path / "config.yaml").write_text(one(objects, "ConfigMap", "logkeel-config")["data"]["config.yaml"])
    settings = load_settings(tmp_path / "config.yaml")
    assert one(objects, "PrometheusRule")["metadata"]["labels"]["release"]

    kafka = {"bootstrap_controllers": shared_kafka.bootstrap_controllers}
    store = {"url": settings.store.url, "endpoint": f"http://127.0.0.1:{free_port()}", "attempts": 1}
    kraft = {"remote": settings.kraft.remote, "cluster_id": shared_kafka.cluster_id}
    daemon = daemon_factory({"store": store, "kafka": kafka, "kraft": kraft})
    daemon.wait_for(lambda: daemon.metric("errors_total", cause="store"), "the store to fail")
    assert daemon.get("/healthz") == "ok\n"
    assert daemon.metric("last_synced_timestamp_seconds", log="kraft") == 0


def test_a_node_formats_only_right_after_its_pre_start_step_and_with_an_id(site):
    restarted = site.kafka("kafka-controller-1", FORMAT_CLUSTER_ID=CLUSTER_ID)
    assert "kubectl delete pod" in run(*restarted.command, env=restarted.env, status=1).stderr
    pod = site.kafka("kafka-controller-1")
    pod.write("/tmp/may-format", "")
    assert "kafka-format" in run(*pod.command, env=pod.env, status=1).stderr
    assert not pod.path(DATA).exists()


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_the_guide_recovers_the_example_cluster_with_a_surviving_controller(site):
    controllers, brokers = list(site.ports)[:3], list(site.ports)[3:]
    running = site.first_boot()
    site.create_topic("backed-up")
    site.back_up()
    site.create_topic("salvaged")

    for name in controllers:
        running[name].close()
    for name in controllers[:2]:
        shutil.rmtree(site.kafka(name).path(DATA))
        site.start_pod(name)
    site.start_pod(controllers[2], LOGKEEL_PRESTART_REPLACE="true")
    logs = [site.folder / name / "pod.log" for name in controllers]
    wait_until(lambda: all("logkeel recover" in log.read_text() for log in logs), "the pods to wait", 300)
    recover, _replace = blocks("guides/kubernetes.md", "Recovering")
    shell(recover, {"deploy/logkeel": site.daemon()}, site.folder)
    site.create_topic("afterwards")
    assert {"backed-up", "salvaged"} <= site.admin.list_topics(timeout=60).topics.keys()
    assert [running[name].poll() for name in brokers] == [None] * 3


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_the_guide_restores_the_example_cluster_by_hand(site):
    controllers, brokers = list(site.ports)[:3], list(site.ports)[3:]
    running = site.first_boot()
    pods = {name: site.kafka(name) for name in site.ports}
    site.create_topic("backed-up")
    site.back_up()
    site.create_topic("salvaged")

    for name in controllers:
        running[name].close()
    for name in controllers[:2]:
        shutil.rmtree(pods[name].path(DATA))
    for name, job in zip(controllers, restore_jobs(), strict=True):
        pods[f"job/{job['metadata']['name']}"] = site.logkeel(name, pod_of(job)["containers"][0])
    first = pods["job/logkeel-restore-0"]
    held, log = site.start(first, "job.log"), first.root / "job.log"
    wait_until(lambda: "Go on with kubectl exec" in log.read_text(), "the Job's plan", timeout=300)
    assert CLUSTER_ID in log.read_text()
    assert not first.path(DATA).exists()

    steps = blocks("reference/kubernetes.md", "Restoring the controllers")
    *restore, check = (step for step in steps if "kubectl exec" in step)
    for step in restore:
        shell(step, pods, site.folder)
    held.terminate()
    assert held.wait(120) == 0
    for name in controllers:
        site.start_pod(name)
    site.create_topic("afterwards")
    assert {"backed-up", "salvaged"} <= site.admin.list_topics(timeout=60).topics.keys()
    assert [running[name].poll() for name in brokers] == [None] * 3
    shell(check, {"deploy/logkeel": site.daemon()}, site.folder)
