"""logkeel's own image under a real kubelet and containerd, with an API server on this machine.

There is no scheduler, controller or network plugin. So a test makes a workload's pod from its template, on
the guest's own network, and a folder stands in for a claim.
"""

import copy
import json

import pytest
import yaml

from tests.guest.disks import IMAGE, PLACEHOLDER, image
from tests.support.deploy.rendering import PLATFORMS, kraft_cluster, one, parent_chart, pod_of, render

DATA = "/var/lib/kafka/data/log"
CLAIM = "/srv/claim"
API = "/api/v1/namespaces/default"
STAND_IN = {"image": IMAGE, "command": ["sh", "-c", "trap 'exit 0' TERM; sleep 86400 & wait"]}


class Namespace:
    def __init__(self, api, guest):
        self._api, self._guest = api, guest
        self.made = []

    def create(self, item):
        item["metadata"].pop("namespace", None)
        path = f"{API}/{item['kind'].lower()}s"
        status, body, _ = self._api.request(path, item)
        assert status == 201, body
        self.made.append(f"{path}/{item['metadata']['name']}")

    def delete(self, path):
        self._api.request(path, method="DELETE")
        self._guest.wait_for(lambda: self._api.request(path)[0] == 404, f"{path} to go")

    def run(self, name, spec):
        spec = spec | {"nodeName": "guest", "hostNetwork": True, "dnsPolicy": "Default"}
        self.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})

    def status(self, pod):
        return json.loads(self._api.request(f"{API}/pods/{pod}")[1])["status"]

    def containers(self, pod):
        status = self.status(pod)
        found = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
        return {each["name"]: each for each in found}

    def ready(self, pod):
        conditions = self.status(pod).get("conditions", ())
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    def report(self):
        events = json.loads(self._api.request(f"{API}/events")[1])["items"]
        logs = self._guest.attempt("tail --lines 30 /var/log/pods/*/*/*.log")
        return "\n".join([*(f"{each['lastTimestamp']} {each['message']}" for each in events), logs or ""])


@pytest.fixture(scope="module")
def kubelet(api, guest):
    with api:
        guest.write("/etc/kubernetes/kubeconfig", api.kubeconfig.read_text())
        guest.run("systemctl start containerd")
        for archive in ("pause", "logkeel"):
            guest.run(f"ctr --namespace k8s.io images import /opt/{archive}-stub.tar")
        guest.run(f"mount --bind /opt/image $(find /var/lib/containerd -name {PLACEHOLDER} -printf %h)")
        guest.run("systemctl start kubelet")
        guest.wait_for(lambda: api.request("/api/v1/nodes/guest")[0] == 200, "the kubelet to register")
        yield
        guest.run("systemctl stop kubelet containerd")


@pytest.fixture
def namespace(kubelet, api, guest):
    guest.run(f"rm -rf {CLAIM}; install -d -o 1000 -g 1000 {CLAIM}; install -d -m 700 {CLAIM}/lost+found")
    made = Namespace(api, guest)
    yield made
    print(made.report())
    for path in reversed(made.made):
        made.delete(path)


@pytest.fixture
def values(scene, namespace):
    """The example cluster's, with its Secret made."""
    secret = {name: scene.store[name.replace("-", "_")] for name in ("access-key-id", "secret-access-key")}
    named = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "logkeel"}}
    namespace.create(named | {"stringData": secret | {"key": scene.key}})
    values = yaml.safe_load((PLATFORMS / "kraft" / "logkeel-values.yaml").read_text())
    values["config"]["store"] |= scene.store_without_keys()
    values["config"]["kafka"] = scene.kafka
    return values


def test_the_image_is_under_200_mb():
    size = (image() / "logkeel.tar").stat().st_size
    print(f"{size / 1e6:.0f} MB")
    assert size < 200e6


def test_the_deployment_passes_its_probes_and_the_cron_job_verifies(guest, scene, namespace, values):
    values["config"]["kraft"] = {"remote": True}
    release = render(values)
    namespace.create(one(release, "ConfigMap", "logkeel-config"))
    namespace.run("daemon", pod_of(one(release, "Deployment")))
    guest.wait_for(lambda: namespace.ready("daemon"), "the pod to be ready")
    scene.wait_until_stored(scene.cluster.create_topic())

    namespace.run("verify", pod_of(one(release, "CronJob")))
    guest.wait_for(lambda: namespace.status("verify")["phase"] in ("Succeeded", "Failed"), "the verification")
    assert namespace.status("verify")["phase"] == "Succeeded"
    assert namespace.containers("daemon")["logkeel"]["restartCount"] == 0

    guest.run("kill -STOP $(pgrep --full 'bin/logkeel run$')")
    guest.wait_for(lambda: not namespace.ready("daemon"), "the readiness probe to fail")
    guest.wait_for(lambda: namespace.containers("daemon")["logkeel"]["restartCount"], "the liveness probe")
    guest.wait_for(lambda: namespace.ready("daemon"), "the pod to be ready again")


def test_a_kafka_pod_is_held_until_a_plan_arrives(guest, scene, namespace, values, tmp_path):
    def waits():
        return "logkeel_prestart_waiting{" in (guest.attempt("curl -sf 127.0.0.1:9465/metrics") or "")

    topic = scene.cluster.create_topic()
    scene.back_up()
    scene.node.wipe()
    start = copy.deepcopy(one(kraft_cluster(), "ConfigMap"))
    start["data"]["controller.properties"] = scene.server_properties(DATA)
    namespace.create(start)
    namespace.create(one(render(values), "ConfigMap", "logkeel-config"))
    pod = copy.deepcopy(pod_of(one(kraft_cluster(), "StatefulSet", "kafka-controller")))
    pod["volumes"].append({"name": "data", "hostPath": {"path": CLAIM}})
    pod["containers"][0] |= STAND_IN | {"readinessProbe": None}

    namespace.run("kafka-controller-1", pod)
    guest.wait_for(waits, "the node to wait")
    assert namespace.status("kafka-controller-1")["phase"] == "Pending"
    scene.start_recovery()
    scene.wait_while_recovering(lambda: namespace.ready("kafka-controller-1"), "the pod to be ready")
    assert topic in scene.finish_recovery(f"{CLAIM}/log")

    # Kafka's later writes reach the pod's volume by a copy, and the store by the sidecar alone.
    later = scene.cluster.create_topic()
    guest.upload_log(scene.node.metadata_partition_dir, f"{CLAIM}/log/__cluster_metadata-0")
    scene.wait_until_stored(later, timeline=2)
    assert {each["restartCount"] for each in namespace.containers("kafka-controller-1").values()} == {0}
    namespace.delete(f"{API}/pods/kafka-controller-1")

    # On this intact disk, the chart's templates must start a pod with no configuration and no Secret.
    for path in (f"{API}/configmaps/logkeel-config", f"{API}/secrets/logkeel"):
        namespace.delete(path)
    node = ["--node-id", 1, "--process-roles", "broker,controller", "--log-dirs", DATA]
    node += ["--quorum-voters", f"1@{scene.node.controller_address}"]
    values["sidecar"] = {"prestart": {"args": node}, "securityContext": {"runAsUser": 1000}}
    pod = one(render({"logkeel": values}, chart=parent_chart(tmp_path)), "Pod")["spec"]
    pod["volumes"][0] = {"name": "data", "hostPath": {"path": CLAIM}}
    pod["containers"][0] |= STAND_IN
    namespace.run("kafka", pod)
    guest.wait_for(lambda: namespace.ready("kafka"), "the pod to be ready")
    failed = "grep 'exited with status 2' /var/log/pods/default_kafka_*/logkeel/0.log"
    guest.wait_for(lambda: guest.attempt(failed), "the daemon to fail")
    assert namespace.ready("kafka")
    assert {name: each["restartCount"] for name, each in namespace.containers("kafka").items()} == {
        "logkeel-prestart": 0,
        "logkeel": 0,
        "kafka": 0,
    }
