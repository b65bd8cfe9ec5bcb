"""What the chart renders, and whether logkeel accepts the configuration in it."""

import runpy
from pathlib import PurePosixPath
from typing import get_args

import pytest
import yaml
from pydantic import BaseModel, SecretStr

from logkeel.config.loading import load_settings
from logkeel.config.settings import Settings
from tests.support.cli import logkeel, write_config
from tests.support.deploy.rendering import (
    CHART,
    PLATFORMS,
    REMOTE,
    helm,
    kraft_cluster,
    one,
    parent_chart,
    pod_of,
    prestart_of,
    prestart_pod,
    release_for,
    render,
    restore_jobs,
    sidecar_of,
    sidecar_pod,
    strimzi_job,
)
from tests.support.machine import ROOT

WITH_SIDECAR = ["kraft", "bitnami", "confluent", "redpanda"]


def settings_in(objects, name, folder):
    config = next(item for item in objects if item["metadata"]["name"].endswith("-config"))
    (folder / name).write_text((config.get("data") or config["stringData"])[name])
    return load_settings(folder / name)


def paths_in(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from paths_in(each)
    elif isinstance(value, str) and value.startswith("/"):
        yield PurePosixPath(value)


def assert_mounted(container, paths):
    mounts = [mount["mountPath"] for mount in container["volumeMounts"]]
    assert [path for path in paths if not any(path.is_relative_to(mount) for mount in mounts)] == []


def settings_of(container, objects, folder):
    (path,) = [PurePosixPath(each["value"]) for each in container["env"] if each["name"] == "LOGKEEL_CONFIG"]
    assert_mounted(container, [path])
    return settings_in(objects, path.name, folder)


def secret_keys(model):
    for name, field in model.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if kind is SecretStr:
                yield name
            elif isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from (f"{name}.{key}" for key in secret_keys(kind))


def test_generated_files_are_current():
    generated = runpy.run_path(ROOT / "scripts" / "generate_chart_files.py")["generated_files"]()
    outdated = [path.name for path, content in generated.items() if path.read_text() != content]
    assert not outdated, "run scripts/generate_chart_files.py"


def test_the_chart_passes_a_strict_lint():
    linted = helm("lint", "--strict", CHART, "--values", PLATFORMS / "kraft" / "logkeel-values.yaml")
    assert "0 chart(s) failed" in linted.stdout


def test_the_chart_names_this_version():
    assert (
        yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] in logkeel("--version").out.split()
    )


def test_set_reaches_the_configuration_as_it_stands(tmp_path):
    objects = render(
        {},
        *("--set", "config.store.url=s3://bucket/prod,config.kafka.bootstrap_servers=kafka:9092"),
        *("--set", "config.topics.include={_schemas,_confluent-ksql-*},config.retention.keep=30d"),
        *("--set", "config.http.listen=:8080"),
    )
    settings = settings_in(objects, "config.yaml", tmp_path)
    assert settings.store.url == "s3://bucket/prod"
    assert settings.topics.include == ("_schemas", "_confluent-ksql-*")
    assert settings.retention.keep == 30 * 86400
    assert pod_of(one(objects, "Deployment"))["containers"][0]["ports"][0]["containerPort"] == 8080


@pytest.mark.parametrize("off", [False, {"enabled": False}])
def test_topics_can_be_turned_off(off, tmp_path):
    objects = render({"config": REMOTE | {"kraft": {"metadata_log_dir": "/data"}, "topics": off}})
    assert "Deployment" not in [item["kind"] for item in objects]
    assert settings_in(objects, "sidecar.yaml", tmp_path).captured_topics() is None


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"topics": False},
        {"topics": {}},
        {"kraft": {"metadata_log_dir": "/data"}, "metadata": {"interval": 5}},
    ],
)
def test_the_deployment_polls_where_logkeel_given_the_same_would(sections, tmp_path):
    config = {"store": REMOTE["store"], "kafka": {"bootstrap_servers": "kafka:9092"}} | sections
    objects = render({"config": config})
    wanted = load_settings(write_config(tmp_path / "whole.yaml", config)).polled_metadata()
    (container,) = pod_of(one(objects, "Deployment"))["containers"]
    assert settings_of(container, objects, tmp_path).polled_metadata() == wanted
    if "kraft" in sections:
        assert settings_in(objects, "sidecar.yaml", tmp_path).polled_metadata() is None


def test_large_numbers_and_odd_text_pass_through_helm_unchanged(tmp_path):
    store = {"url": "s3://b/p", "access_key_id": "0123", "secret_access_key": '1e3 {{ .x }} # "y": z'}
    objects = render({"config": REMOTE | {"store": store, "archive": {"segment_size": 16777216}}})
    settings = settings_in(objects, "config.yaml", tmp_path)
    assert settings.archive.segment_size == 16777216
    assert settings.store.options().access_key_id == "0123"
    assert settings.store.options().secret_access_key == store["secret_access_key"]


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("config.store.url=", "set config.store.url"),
        ("config.store.ulr=x", "ulr"),
        ("replicaCount=3", "replicaCount"),
        ("config.http.listen=127.0.0.1:9464", "cannot reach"),
        ("prometheusRule.overrides.LogkeelGpa.enabled=false", "LogkeelGpa"),
    ],
)
def test_a_wrong_value_is_refused_by_name(setting, said):
    refused = helm("template", CHART, "--set", "config.store.url=s3://b/p", "--set", setting, status=1)
    assert said in refused.stderr


def test_no_secret_setting_lands_in_a_config_map():
    by_name = {key.rpartition(".")[2]: key for key in secret_keys(Settings)}
    assert {"password", "secret_access_key"} <= by_name.keys()
    for key in by_name.values():
        objects = render({"config": REMOTE}, "--set", f"config.{key}=hunter2")
        assert [item["kind"] for item in objects if "hunter2" in str(item)] == ["Secret"], key


@pytest.mark.parametrize("platform", [*WITH_SIDECAR, "strimzi"])
def test_the_deployment_reads_over_the_network_and_has_its_files(platform, tmp_path):
    objects = release_for(platform)
    deployment = one(objects, "Deployment")
    (container,) = pod_of(deployment)["containers"]
    settings = settings_of(container, objects, tmp_path)
    assert deployment["spec"]["replicas"] == 2
    assert settings.captured_topics().state_topics
    assert settings.kraft.remote if platform == "strimzi" else settings.kraft is None
    assert settings.http.address() == (None, container["ports"][0]["containerPort"])
    assert_mounted(container, paths_in(settings.model_dump(mode="json")))


@pytest.mark.parametrize("platform", [*WITH_SIDECAR, "strimzi"])
def test_the_cron_job_verifies_and_drills_with_the_stores_files(platform, tmp_path):
    objects = release_for(platform)
    containers = pod_of(one(objects, "CronJob"))["containers"]
    assert [container["args"] for container in containers] == [["verify"], ["drill"]]
    for container in containers:
        settings = settings_of(container, objects, tmp_path)
        assert_mounted(container, paths_in(settings.model_dump(mode="json", include={"store", "encryption"})))


@pytest.mark.parametrize("platform", WITH_SIDECAR)
def test_each_sidecar_has_the_files_that_its_configuration_names(platform, tmp_path):
    sidecar = sidecar_of(sidecar_pod(platform))
    settings = settings_of(sidecar, release_for(platform), tmp_path)
    assert settings.redpanda or settings.kraft.metadata_log_dir
    assert settings.captured_topics() is None
    assert_mounted(sidecar, paths_in(settings.model_dump(mode="json")))
    (endpoint,) = one(release_for(platform), "PodMonitor", "logkeel-sidecar")["spec"]["podMetricsEndpoints"]
    assert sidecar["ports"] == [{"name": endpoint["port"], "containerPort": settings.http.address()[1]}]


@pytest.mark.parametrize("platform", [*WITH_SIDECAR, "template"])
def test_no_sidecar_can_harm_its_pod(platform, tmp_path):
    if platform == "template":
        values = yaml.safe_load((PLATFORMS / "kraft" / "logkeel-values.yaml").read_text())
        values["extraVolumes"] = [
            {"name": "logkeel-login", "secret": {"secretName": "login"}},
            {"name": "logkeel-realm", "configMap": {"name": "realm", "optional": False}},
            {"name": "logkeel-both", "projected": {"sources": [{"secret": {"name": "login"}}]}},
        ]
        pod = one(render({"logkeel": values}, chart=parent_chart(tmp_path)), "Pod")["spec"]
    else:
        pod = sidecar_pod(platform)
    sidecar = sidecar_of(pod)
    assert sidecar["command"] == ["logkeel-sidecar"]
    assert not [key for key in sidecar if key.endswith("Probe")]
    assert all(mount["readOnly"] for mount in sidecar["volumeMounts"])
    assert sidecar.get("restartPolicy") == (None if platform == "redpanda" else "Always")
    own = [
        volume
        for volume in pod["volumes"]
        if volume["name"].startswith("logkeel") and "emptyDir" not in volume
    ]
    assert own
    sources = [each for volume in own for each in volume.get("projected", {"sources": [volume]})["sources"]]
    assert all((each.get("secret") or each["configMap"])["optional"] for each in sources)


def test_no_file_isolates_a_pod():
    """A pod that any NetworkPolicy selects is closed to all that no policy admits."""
    files = [path for folder in (CHART, PLATFORMS) for path in folder.rglob("*") if path.is_file()]
    assert [path for path in files if "kind: NetworkPolicy" in path.read_text()] == []
    labels = one(release_for("strimzi"), "Deployment")["spec"]["template"]["metadata"]["labels"]
    assert labels["strimzi.io/kind"] == "cluster-operator"


def test_daemons_that_cannot_start_hold_up_no_drain():
    budget = one(release_for("kraft"), "PodDisruptionBudget")["spec"]
    assert budget["unhealthyPodEvictionPolicy"] == "AlwaysAllow"


def test_each_restore_job_holds_its_own_nodes_disk(tmp_path):
    jobs = restore_jobs()
    assert len(jobs) == 3
    for number, job in enumerate(jobs):
        pod = pod_of(job)
        (container,) = pod["containers"]
        env = {each["name"]: each["value"] for each in container["env"]}
        assert env["NODE_ID"] == str(number)
        assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == f"data-kafka-controller-{number}"
        assert pod["securityContext"] == sidecar_pod("kraft")["securityContext"]
        (apart,) = pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        controllers = one(kraft_cluster(), "StatefulSet", "kafka-controller")
        assert apart["labelSelector"] == controllers["spec"]["selector"]
        settings = settings_of(container, release_for("kraft"), tmp_path)
        assert_mounted(
            container, [PurePosixPath(env["LOG_DIR"]), *paths_in(settings.model_dump(mode="json"))]
        )


@pytest.mark.parametrize("recipe", ["kraft", "bitnami", "confluent", "strimzi"])
def test_each_pre_start_step_has_the_files_that_its_configuration_names(recipe, tmp_path):
    container = prestart_of(prestart_pod(recipe))
    settings = settings_of(container, release_for(recipe), tmp_path)
    assert_mounted(container, paths_in(settings.model_dump(mode="json")))


def test_strimzis_job_is_made_another_nodes_by_one_replacement():
    job = yaml.safe_load(
        yaml.safe_dump(strimzi_job()).replace("my-cluster-controller-0", "my-cluster-broker-7")
    )
    pod = pod_of(job)
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    (apart,) = pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert job["metadata"]["name"] == "prestart-my-cluster-broker-7"
    assert volumes["data-0"]["persistentVolumeClaim"] == {"claimName": "data-0-my-cluster-broker-7"}
    assert volumes["node"]["configMap"] == {"name": "my-cluster-broker-7"}
    assert apart["labelSelector"]["matchLabels"] == {"strimzi.io/pod-name": "my-cluster-broker-7"}
