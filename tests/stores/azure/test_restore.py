import pytest

from tests.support.builders.metadata_logs import RICH
from tests.support.cli import logkeel
from tests.support.scenarios.drill import quick_java
from tests.support.stores.azurite import ACCOUNT


@pytest.mark.long
@pytest.mark.parametrize("permissions", ["rcdl", "rcl"])
def test_a_backup_made_and_read_with_the_least_permissions_boots(azurite, kafka_dist, tmp_path, permissions):
    section = azurite.sas_config(permissions)
    store = ["--store", section["url"], "--endpoint", azurite.endpoint]
    writer = {"AZURE_STORAGE_ACCOUNT": ACCOUNT, "AZURE_STORAGE_SAS_TOKEN": section["sas_token"]}
    writer["LOGKEEL_STORE__ALLOW_DELETE"] = str("d" in permissions)
    logkeel("run", "--once", "--assume-committed", "--metadata-log-dir", RICH, *store, env=writer)

    reader = writer | {"AZURE_STORAGE_SAS_TOKEN": azurite.sas_token(section, "rl")}
    logkeel("verify", *store, env=reader)
    report = logkeel("drill", "--json", *store, *quick_java(tmp_path, kafka_dist), env=reader).json
    assert {check["outcome"] for check in report["kafka"]["checks"]} == {"ok"}
