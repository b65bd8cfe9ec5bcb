"""A real API server judges the chart and the manifests, in a namespace of the `restricted` security level."""

import copy
import json

import pytest

from tests.support.deploy.api_server import ApiServer
from tests.support.deploy.rendering import (
    CHART,
    PLATFORMS,
    REMOTE,
    confluent_overlay,
    helm,
    kraft_cluster,
    one,
    parent_chart,
    pod_of,
    release_for,
    render,
    restore_jobs,
    sidecar_of,
    sidecar_pod,
    strimzi_job,
)

PLATFORMS_OWN_VOLUMES = {
    "bitnami": ["data", "kafka-config", "tmp"],
    "confluent": ["data0", "pod-shared-workdir"],
    "redpanda": ["datadir"],
}
EVERY_OPTION = {
    "config": REMOTE | {"store": {"url": "s3://b/p", "access_key_id": "id", "secret_access_key": "secret"}},
    "image": {"repository": "registry.example/logkeel", "digest": "sha256:" + "0" * 64},
    "imagePullSecrets": [{"name": "pull"}],
    "secrets": ["logkeel", "with.dots"],
    "env": [{"name": "AWS_REGION", "value": "eu-west-1"}],
    "envFrom": [{"secretRef": {"name": "more"}}],
    "extraVolumes": [{"name": "store", "persistentVolumeClaim": {"claimName": "store"}}],
    "extraVolumeMounts": [{"name": "store", "mountPath": "/store"}],
    "serviceAccount": {
        "name": "backup",
        "annotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/r"},
    },
    "service": {"annotations": {"prometheus.io/scrape": "true"}},
    "podLabels": {"team": "007"},
    "podAnnotations": {"note": "a: b"},
    "nodeSelector": {"pool": "kafka"},
    "tolerations": [{"operator": "Exists"}],
    "priorityClassName": "high",
    "verification": {
        "activeDeadlineSeconds": 2_000_000,
        "drill": {
            "image": "drill:1",
            "kafkaHome": "/opt/kafka",
            "scratch": {"persistentVolumeClaim": {"claimName": "scratch"}},
        },
    },
    "podMonitor": {"labels": {"release": "monitoring"}},
    "prometheusRule": {"labels": {"release": "monitoring"}, "overrides": {"LogkeelGap": {"for": "5m"}}},
    "dashboard": {"annotations": {"folder": "Kafka"}},
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("kubernetes")) as server:
        yield server


def assert_accepted(api, objects):
    assert objects
    found = {f"{item['kind']} {item['metadata']['name']}": api.objections(item) for item in objects}
    assert {name: objections for name, objections in found.items() if objections} == {}


def test_a_misspelt_field_and_an_unconfined_pod_would_be_noticed(api):
    misspelt = copy.deepcopy(one(release_for("strimzi"), "Deployment"))
    unconfined = copy.deepcopy(misspelt)
    pod_of(misspelt)["containers"][0]["livenesProbe"] = {}
    del pod_of(unconfined)["containers"][0]["securityContext"]
    assert "livenesProbe" in api.objections(misspelt)[0]
    assert "restricted" in api.objections(unconfined)[0]


@pytest.mark.parametrize("platform", sorted(path.name for path in PLATFORMS.iterdir()))
def test_the_chart_is_accepted_with_each_platforms_values(api, platform):
    assert_accepted(api, release_for(platform))


@pytest.mark.parametrize("release", ["prod", "1", "a.b-" + "c" * 49])
def test_the_chart_is_accepted_with_every_option_under_any_release_name(api, release):
    assert_accepted(api, render(EVERY_OPTION, release=release))


def test_the_manifests_are_accepted(api):
    assert_accepted(api, [*kraft_cluster(), *restore_jobs(), strimzi_job()])


@pytest.mark.parametrize("platform", PLATFORMS_OWN_VOLUMES)
def test_each_sidecar_patch_makes_a_valid_pod(api, platform):
    pod = sidecar_pod(platform)
    sidecar = sidecar_of(pod)
    kafka = {"name": "kafka", "image": "kafka", "securityContext": sidecar["securityContext"]}
    pod["containers"] = [kafka, *pod.get("containers", ())]
    pod["securityContext"] = {"runAsNonRoot": True}
    pod["volumes"] += [{"name": name, "emptyDir": {}} for name in PLATFORMS_OWN_VOLUMES[platform]]
    assert_accepted(api, [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kafka"}, "spec": pod}])


@pytest.mark.parametrize(
    ("name", "containers"),
    [("pod-template", ["logkeel-prestart", "logkeel"]), ("broker-pod-template", ["logkeel-prestart"])],
)
def test_confluents_overlays_are_merged_in_behind_the_operators_own_container(api, name, containers):
    """The operator applies it as a strategic merge patch, as the API server does here."""
    workload = copy.deepcopy(one(kraft_cluster(), "StatefulSet", "kafka-broker"))
    confined = pod_of(workload)["containers"][0]["securityContext"]
    own = {"name": "config-init-container", "image": "confluent-init", "securityContext": confined}
    pod_of(workload)["initContainers"] = [own]
    pod_of(workload)["volumes"] = [{"name": "pod-shared-workdir", "emptyDir": {}}]
    pod_of(workload)["containers"][0]["volumeMounts"] = []
    workload["metadata"]["name"] = name
    workload["spec"]["volumeClaimTemplates"][0]["metadata"]["name"] = "data0"
    path = "/apis/apps/v1/namespaces/kafka/statefulsets"
    assert api.request(path, workload)[0] == 201
    status, merged, warnings = api.request(
        f"{path}/{name}", confluent_overlay(f"{name}.yaml"), method="PATCH"
    )
    assert (status, warnings) == (200, []), merged
    first, *added = pod_of(json.loads(merged))["initContainers"]
    assert first["image"] == own["image"]
    assert [each["name"] for each in added] == containers


def test_the_named_template_makes_a_valid_pod_in_another_chart(api, tmp_path):
    config = REMOTE | {"kraft": {"metadata_log_dir": "/var/lib/kafka/data"}}
    values = {
        "logkeel": {key: EVERY_OPTION[key] for key in ("secrets", "env", "envFrom")} | {"config": config}
    }
    values["logkeel"]["sidecar"] = {"prestart": {"args": ["--node-id", 1]}}
    assert_accepted(api, render(values, chart=parent_chart(tmp_path)))


def test_helm_installs_the_chart_and_finds_the_operator_by_itself(api):
    cluster = ["--kubeconfig", api.kubeconfig]
    values = [
        "--values",
        PLATFORMS / "kraft" / "logkeel-values.yaml",
        "--set",
        "config.store.url=s3://other/p",
    ]
    notes = helm("install", "installed", CHART, *values, *cluster).stdout
    assert "logkeel doctor" in notes
    assert "WARNING" not in notes
    rules = api.request("/apis/monitoring.coreos.com/v1/namespaces/kafka/prometheusrules/installed-logkeel")
    assert "LogkeelBackupStale" in rules[1]
    stored = json.loads(api.request("/api/v1/namespaces/kafka/configmaps/installed-logkeel-config")[1])
    assert "s3://other/p" in stored["data"]["sidecar.yaml"]
