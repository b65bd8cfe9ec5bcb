"""The Compose project, as far as it can be checked with no container engine."""

import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from logkeel.config.loading import load_settings
from tests.support.builders.kraft_disks import disk, founding
from tests.support.cli import logkeel
from tests.support.deploy.tools import DEPLOY, own_environment, program, run
from tests.support.stores.servers import Minio

COMPOSE = DEPLOY / "compose"


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    command = [program("docker-compose"), "--file", COMPOSE / "compose.yaml", "config", "--format", "json"]
    return json.loads(run(*command, env=own_environment(tmp_path_factory.mktemp("home"))).stdout)["services"]


def mounts(service):
    return {volume["target"]: volume for volume in service["volumes"]}


def test_every_mounted_file_exists_and_every_port_stays_on_this_machine(services):
    volumes = [volume for service in services.values() for volume in service["volumes"]]
    assert [Path(each["source"]).is_file() for each in volumes if each["type"] == "bind"] == [True] * 4
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}


def test_the_configuration_matches_the_other_services(services):
    daemon, kafka, minio = services["logkeel"], services["kafka"], services["minio"]["environment"]
    settings = load_settings(Path(mounts(daemon)[daemon["environment"]["LOGKEEL_CONFIG"]]["source"]))
    data = mounts(daemon)[str(settings.kraft.metadata_log_dir)]
    assert data["read_only"]
    assert data["source"] == mounts(kafka)[kafka["environment"]["KAFKA_LOG_DIRS"]]["source"]
    store = settings.store.options()
    assert store.access_key_id == minio["MINIO_ROOT_USER"]
    assert store.secret_access_key == minio["MINIO_ROOT_PASSWORD"]
    job, _ = yaml.safe_load((COMPOSE / "prometheus.yaml").read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"logkeel:{settings.http.address()[1]}"]}]


def test_kafka_starts_only_once_the_pre_start_step_has_passed_its_volume(services, tmp_path):
    step, kafka = services["prestart"], services["kafka"]
    data = kafka["environment"]["KAFKA_LOG_DIRS"]
    assert kafka["depends_on"]["prestart"]["condition"] == "service_completed_successfully"
    assert mounts(step)[data]["source"] == mounts(kafka)[data]["source"]
    assert not mounts(step)[data].get("read_only")
    # `recover` runs in this service while Kafka waits.
    assert services["logkeel"]["depends_on"].keys() == {"minio"}
    disk(tmp_path / "data", 1, founding())
    logkeel(*step["command"], env=step["environment"] | {"KAFKA_LOG_DIRS": str(tmp_path / "data")})


def test_minio_takes_the_folder_that_is_made_for_it_as_the_bucket(services, tmp_path):
    bucket = urlsplit(load_settings(COMPOSE / "logkeel.yaml").store.url).netloc
    assert f"mkdir -p /data/{bucket} " in services["minio"]["entrypoint"][-1]
    (tmp_path / "data" / bucket).mkdir(parents=True)
    with Minio(tmp_path) as minio:
        minio.plant(bucket, "probe", b"kept")
        assert minio.s3.get_object(Bucket=bucket, Key="probe")["Body"].read() == b"kept"
