"""The chart and the manifests as Kubernetes would get them."""

import functools
import os
import tempfile
from pathlib import Path

import yaml

from tests.support.deploy.tools import DEPLOY, own_environment, program, run
from tests.support.machine import ROOT

CHART = ROOT / "helm" / "logkeel"
PLATFORMS = DEPLOY / "kubernetes"
REMOTE = {
    "store": {"url": "s3://my-bucket/prod"},
    "kafka": {"bootstrap_servers": "kafka:9092", "bootstrap_controllers": "kafka:9093"},
    "kraft": {"remote": True},
    "topics": {},
}


def documents(text):
    found = [document for document in yaml.safe_load_all(text) if document]
    return [item for each in found for item in (each["items"] if each.get("kind") == "List" else [each])]


def helm(*arguments, **options):
    with tempfile.TemporaryDirectory() as home:
        return run(program("helm"), *arguments, env=own_environment(home), **options)


def render(values, *arguments, chart=CHART, release="logkeel"):
    """For a cluster that has the Prometheus Operator."""
    options = ["--namespace", "kafka", "--api-versions", "monitoring.coreos.com/v1", "--values", "-"]
    done = helm("template", release, chart, *options, *arguments, input=yaml.safe_dump(values))
    return documents(done.stdout)


@functools.cache
def release_for(platform):
    return render(yaml.safe_load((PLATFORMS / platform / "logkeel-values.yaml").read_text()))


@functools.cache
def kraft_cluster():
    built = run(program("kustomize"), "build", PLATFORMS / "kraft", env=own_environment(os.devnull))
    return documents(built.stdout)


def restore_jobs():
    return documents((PLATFORMS / "kraft" / "restore-jobs.yaml").read_text())


def strimzi_job():
    return yaml.safe_load((PLATFORMS / "strimzi" / "prestart-job.yaml").read_text())


def confluent_overlay(name="pod-template.yaml"):
    return yaml.safe_load((PLATFORMS / "confluent" / name).read_text())


def one(objects, kind, name=None):
    (found,) = [each for each in objects if each["kind"] == kind and name in (None, each["metadata"]["name"])]
    return found


def pod_of(workload):
    spec = workload["spec"]
    return spec.get("jobTemplate", {"spec": spec})["spec"]["template"]["spec"]


def sidecar_pod(platform):
    """What the platform's patch adds to a pod."""

    def read(name):
        return yaml.safe_load((PLATFORMS / platform / name).read_text())

    match platform:
        case "kraft":
            return pod_of(one(kraft_cluster(), "StatefulSet", "kafka-controller"))
        case "bitnami":
            added = read("kafka-values.yaml")["controller"]
            return {"initContainers": added["initContainers"], "volumes": added["extraVolumes"]}
        case "confluent":
            added = pod_of(confluent_overlay())
            return {"initContainers": added["initContainers"][1:], "volumes": added["volumes"]}
        case "redpanda":
            return read("redpanda-values.yaml")["statefulset"]["podTemplate"]["spec"]
    raise ValueError(platform)


def prestart_pod(recipe):
    """A controller's pod for a platform's name, and a broker's for that with -broker."""
    match recipe:
        case "kraft-broker":
            return pod_of(one(kraft_cluster(), "StatefulSet", "kafka-broker"))
        case "bitnami-broker":
            added = yaml.safe_load((PLATFORMS / "bitnami" / "kafka-values.yaml").read_text())["broker"]
            return {"initContainers": added["initContainers"], "volumes": added["extraVolumes"]}
        case "confluent-broker":
            added = pod_of(confluent_overlay("broker-pod-template.yaml"))
            return {"initContainers": added["initContainers"][1:], "volumes": added["volumes"]}
        case "strimzi":
            return pod_of(strimzi_job())
    return sidecar_pod(recipe)


def prestart_of(pod):
    return sidecar_of(pod, "logkeel-prestart")


def sidecar_of(pod, name="logkeel"):
    containers = [*pod.get("initContainers", ()), *pod.get("containers", ())]
    return next(container for container in containers if container["name"] == name)


def parent_chart(folder):
    """A chart of the user's own, which has ours as a dependency and includes the sidecar."""
    chart = Path(folder) / "parent"
    (chart / "templates").mkdir(parents=True)
    (chart / "charts").mkdir()
    helm("package", CHART, "--destination", chart / "charts")
    (chart / "Chart.yaml").write_text(
        "{apiVersion: v2, name: parent, version: 1.0.0, dependencies: [{name: logkeel, version: '*'}]}"
    )
    (chart / "templates" / "pod.yaml").write_text(
        """\
apiVersion: v1
kind: Pod
metadata: {name: kafka}
spec:
  initContainers:
    {{- include "logkeel.sidecar" .Subcharts.logkeel | nindent 4 }}
  containers:
    - name: kafka
      image: kafka
      securityContext: {{ toJson .Subcharts.logkeel.Values.securityContext }}
  volumes:
    - {name: data, emptyDir: {}}
    {{- include "logkeel.sidecarVolumes" .Subcharts.logkeel | nindent 4 }}
"""
    )
    return chart
