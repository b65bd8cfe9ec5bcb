"""Nothing here makes a request."""

import re
import sys
from datetime import UTC, datetime

import pytest

from logkeel.config.store import StoreSettings
from logkeel.errors import ConfigError
from logkeel.stores.azure.login import read_login

KEY = "hunter2AAAA="
STRING = f"DefaultEndpointsProtocol=https;AccountName=acct;AccountKey={KEY};EndpointSuffix=core.windows.net"
SAS = "sp=rl&se=2031-05-01T00%3A00%3A00Z&sv=2024-11-04&sr=c&sig=hunter2%2B%2F%3D"
ADDRESS = "https://acct.blob.core.windows.net"


@pytest.fixture
def login(monkeypatch):
    def read(**given):
        for name in [name for name in given if name.isupper()]:
            monkeypatch.setenv(f"AZURE_STORAGE_{name}", given.pop(name))
        found = read_login(StoreSettings(url="az://backups", **given).options())
        assert "hunter2" not in repr(found)
        return found

    return read


@pytest.mark.parametrize(
    ("given", "address", "key", "sas"),
    [
        ({"CONNECTION_STRING": STRING}, ADDRESS, KEY, None),
        (
            {"CONNECTION_STRING": f'"{STRING.replace(";", " ; ")};"\r\n', "ACCOUNT": "other"},
            ADDRESS,
            KEY,
            None,
        ),
        (
            {"connection_string": STRING.replace("windows.net", "chinacloudapi.cn")},
            "chinacloudapi",
            KEY,
            None,
        ),
        ({"connection_string": STRING, "endpoint": "https://private.example"}, "private.example", KEY, None),
        ({"connection_string": f"BlobEndpoint={ADDRESS}/;SharedAccessSignature={SAS}"}, ADDRESS, None, SAS),
        ({"ACCOUNT": "acct", "KEY": KEY}, ADDRESS, KEY, None),
        ({"ACCOUNT": "acct", "SAS_TOKEN": f'"{SAS}"', "CONNECTION_STRING": ""}, ADDRESS, None, SAS),
        ({"account": "acct", "sas_token": f"?{SAS}", "CONNECTION_STRING": STRING}, ADDRESS, None, SAS),
        ({"account": "acct", "sas_token": f"{ADDRESS}/backups?{SAS}", "KEY": KEY}, ADDRESS, None, SAS),
        ({"endpoint": ADDRESS, "sas_token": SAS.replace("%2B%2F%3D", "+/=")}, ADDRESS, None, SAS),
        (
            {"endpoint": ADDRESS, "sas_token": re.sub("([?&=])", r"\\\1", f"{ADDRESS}?{SAS}")},
            ADDRESS,
            None,
            SAS,
        ),
        ({"endpoint": ADDRESS, "sas_token": f"?restype=container&comp=list&{SAS}"}, ADDRESS, None, SAS),
        (
            {"endpoint": ADDRESS, "sas_token": f"SharedAccessSignature={SAS};BlobEndpoint=x"},
            ADDRESS,
            None,
            SAS,
        ),
        ({"account": "acct", "ACCOUNT": "other"}, ADDRESS, None, None),
    ],
)
def test_a_login_is_read_as_azures_tools_print_it(login, given, address, key, sas):
    found = login(**given)
    assert address in found.endpoint
    assert (found.key, found.sas) == (key, sas)
    assert found.expires == (sas and datetime(2031, 5, 1, tzinfo=UTC))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it(login, tmp_path, encoding):
    (tmp_path / "secret").write_bytes(f"{STRING}\r\n\r\n".encode(encoding))
    assert login(connection_string_file=tmp_path / "secret").key == KEY


def test_the_emulators_short_form_is_known(login):
    found = login(CONNECTION_STRING="UseDevelopmentStorage=true")
    assert found.endpoint.rstrip("/") == "http://127.0.0.1:10000/devstoreaccount1"
    assert found.account == "devstoreaccount1" and found.key


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "no storage account"),
        ({"sas_token": SAS}, "no storage account"),
        ({"ACCOUNT": "hunter2.blob.core.windows.net"}, "AZURE_STORAGE_ACCOUNT is not the name"),
        ({"CONNECTION_STRING": "DefaultEndpointsProtocol=https"}, "put it in quotes"),
        ({"CONNECTION_STRING": KEY}, "not a connection string"),
        ({"CONNECTION_STRING": "AccountName=acct"}, "neither"),
        ({"CONNECTION_STRING": STRING.replace("A=;", "A;")}, "AccountKey in .* not an account key"),
        ({"CONNECTION_STRING": STRING.replace(";AccountKey", " AccountKey")}, "AccountName in"),
        ({"CONNECTION_STRING": f"BlobEndpoint={ADDRESS}?{SAS}"}, "BlobEndpoint in"),
        ({"CONNECTION_STRING": STRING, "account": "other"}, "is for another"),
        ({"ACCOUNT": "acct", "SAS_TOKEN": "sp=rl"}, "put it in quotes"),
        ({"account": "acct", "sas_token": SAS.replace("&", "&amp;")}, "no whole SAS token"),
        ({"account": "acct", "sas_token": KEY}, "no whole SAS token"),
        ({"endpoint": "http://127.0.0.1:1/acct"}, "never sent over plain HTTP"),
    ],
)
def test_a_login_that_cannot_work_says_why(login, given, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        login(**given)
    assert "hunter2" not in str(caught.value)


async def test_the_missing_extra_is_named(opened, monkeypatch):
    monkeypatch.delitem(sys.modules, "logkeel.stores.azure.client", raising=False)
    monkeypatch.setitem(sys.modules, "azure.storage.blob", None)
    with pytest.raises(ConfigError, match=r"\.\[azure\]"):
        await opened({"url": "az://backups", "endpoint": "https://127.0.0.1:1"})
