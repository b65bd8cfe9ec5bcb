import re

import pytest

from logkeel.config.store import StoreSettings
from logkeel.doctor.facts import Facts
from logkeel.doctor.store import store_checks
from tests.support.machine import ROOT


async def checked(section):
    return {check.name: check async for check in store_checks(StoreSettings(**section), None, Facts())}


def failures(checks):
    return {name for name, check in checks.items() if check.outcome in ("failed", "warning")}


@pytest.mark.parametrize(
    ("allow_delete", "use"), [(True, "Back up"), (False, "Back up with `allow_delete: false`")]
)
async def test_a_denied_store_gets_the_documented_permissions_and_they_cure_it(azurite, allow_delete, use):
    section = azurite.sas_config("rl") | {"allow_delete": allow_delete}
    found = await checked(section)
    assert failures(found) == {"store.write"}
    permissions = re.search(r"--permissions (\w+)", found["store.write"].fix)[1]
    assert f"\n| {use} | `{permissions}` |" in (ROOT / "docs/reference/stores.md").read_text()
    found = await checked(section | {"sas_token": azurite.sas_token(section, permissions)})
    assert not failures(found), found
    assert found["store.create_only"].outcome == "ok"


@pytest.mark.parametrize(("days", "outcome"), [(40, "ok"), (20, "warning"), (-1, "failed")])
async def test_a_sas_token_near_its_end_is_reported(azurite, days, outcome):
    found = await checked(azurite.sas_config("rcdl", days))
    assert found["store.login"].outcome == outcome
    assert "sig=" not in repr(found)


async def test_an_identity_that_gets_no_token_is_named(monkeypatch):
    monkeypatch.setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", "http://127.0.0.1:1")
    found = await checked({"url": "az://backups", "endpoint": "https://127.0.0.1:1", "attempts": 1})
    assert "managed identity" in found["store.login"].detail
    assert failures(found) == {"store.list"}
