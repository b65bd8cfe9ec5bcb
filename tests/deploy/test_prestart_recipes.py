"""Each recipe's pre-start container, run as a local process with folders for its volumes."""

import shutil

import pytest
import yaml

from tests.support.builders.kraft_disks import disk, founding
from tests.support.deploy.local_pods import Pod
from tests.support.deploy.rendering import (
    PLATFORMS,
    kraft_cluster,
    one,
    parent_chart,
    prestart_of,
    prestart_pod,
    release_for,
    render,
)
from tests.support.deploy.tools import run

VOTERS = "controller.quorum.voters=0@127.0.0.1:1\n"
# Where each platform keeps a node's configuration, what that says, and the log directory in it.
BITNAMI = ("/config/server.properties", "log.dir={}\n" + VOTERS, "/bitnami/kafka/data")
CONFLUENT = ("/opt/confluentinc/etc/kafka/kafka.properties", "log.dirs={}\n" + VOTERS, "/mnt/data/data0/logs")
RECIPES = {
    "kraft": (None, None, "/var/lib/kafka/data/log"),
    "kraft-broker": (None, None, "/var/lib/kafka/data/log"),
    "bitnami": BITNAMI,
    "bitnami-broker": BITNAMI,
    "confluent": CONFLUENT,
    "confluent-broker": CONFLUENT,
    "template": ("/etc/kafka/server.properties", "log.dirs={}\n" + VOTERS, "/var/lib/kafka/data/log"),
}


@pytest.fixture(scope="module")
def pods(tmp_path_factory):
    values = yaml.safe_load((PLATFORMS / "kraft" / "logkeel-values.yaml").read_text())
    values["sidecar"] = {
        "prestart": {
            "args": ["--server-properties", "/etc/kafka/server.properties"],
            "volumeMounts": [{"name": "kafka", "mountPath": "/etc/kafka", "readOnly": True}],
        }
    }
    chart = parent_chart(tmp_path_factory.mktemp("chart"))
    template = one(render({"logkeel": values}, chart=chart), "Pod")["spec"]
    return {name: template if name == "template" else prestart_pod(name) for name in RECIPES}


@pytest.mark.parametrize("recipe", RECIPES)
def test_with_no_configuration_an_intact_disk_passes_and_an_empty_one_does_not(recipe, pods, tmp_path):
    file, text, log_dir = RECIPES[recipe]
    pod = Pod(tmp_path, prestart_of(pods[recipe]), POD_NAME="kafka-0", POD_NAMESPACE="kafka")
    if file:
        pod.write(file, "node.id=0\nprocess.roles=controller\n" + text.format(log_dir))
    else:
        for name, content in one(kraft_cluster(), "ConfigMap")["data"].items():
            pod.write(f"/etc/kafka-start/{name}", content)
    assert "config.yaml" in run(*pod.command, env=pod.env, status=2).stderr
    shutil.rmtree(pod.path(log_dir))
    disk(pod.path(log_dir), 0, founding())
    run(*pod.command, env=pod.env)


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_comes_first_writes_the_data_and_needs_nothing_that_may_be_missing(recipe, pods):
    pod, container = pods[recipe], prestart_of(pods[recipe])
    assert pod["initContainers"][0] is container
    assert "restartPolicy" not in container
    (data,) = [each for each in container["volumeMounts"] if RECIPES[recipe][2].startswith(each["mountPath"])]
    assert not data.get("readOnly")
    own = {each["name"]: each for each in pod["volumes"] if each["name"].startswith("logkeel")}
    for name in (each["name"] for each in container["volumeMounts"] if each["name"].startswith("logkeel")):
        assert "emptyDir" in own[name] or (own[name].get("secret") or own[name]["configMap"])["optional"]
    (replace,) = [each for each in container["env"] if each["name"] == "LOGKEEL_PRESTART_REPLACE"]
    source = {"name": "logkeel-prestart", "key": "replace", "optional": True}
    assert replace["valueFrom"] == {"configMapKeyRef": source}


@pytest.mark.parametrize("recipe", [*RECIPES, "strimzi"])
def test_a_waiting_node_is_scraped_but_not_as_a_daemon(recipe, pods):
    container = prestart_of(pods.get(recipe) or prestart_pod(recipe))
    (endpoint,) = one(release_for("strimzi"), "PodMonitor", "logkeel-prestart")["spec"]["podMetricsEndpoints"]
    assert container["ports"] == [{"name": endpoint["port"], "containerPort": 9465}]
    assert "--listen :9465" in " ".join(
        container.get("args") or [(PLATFORMS / "kraft/prestart.sh").read_text()]
    )
    assert "logkeel" not in endpoint["relabelings"][-1]["replacement"]
