import dataclasses

import pytest
from pydantic import ValidationError

from logkeel.config.store import StoreSettings
from logkeel.stores.options import StoreOptions, locate


def test_a_url_is_enough():
    settings = StoreSettings(url="s3://b/p")
    assert settings.options() == StoreOptions(url="s3://b/p")
    assert settings.allow_delete


def test_every_option_is_a_described_setting():
    options = {field.name for field in dataclasses.fields(StoreOptions)}
    assert set(StoreSettings.model_fields) == options | {"allow_delete"}
    assert all(field.description for field in StoreSettings.model_fields.values())


def test_values_are_read_as_people_and_templates_write_them():
    settings = StoreSettings(
        url="s3://b",
        endpoint="",
        ca_file=" ",
        timeout="1m",
        access_key_id=12345,
        secret_access_key="hunter2\n",
    )
    assert settings.options() == StoreOptions(
        url="s3://b", timeout=60, access_key_id="12345", secret_access_key="hunter2"
    )
    assert "hunter2" not in f"{settings!r} {settings.options()!r} {settings.model_dump_json()}"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"url": "s3://me:hunter2@b"}, "must not hold credentials"),
        ({"endpoint": "minio:9000"}, "https://host:9000"),
        ({"endpoint": "http://minio:port"}, "https://host:9000"),
        ({"endpoint": "http://me:hunter2@minio"}, "must not hold credentials"),
        ({"url": "bucket/prod", "endpoint": "http://minio"}, "names a local directory"),
        ({"secret_access_key": "hunter2"}, "store.access_key_id is missing"),
        ({"access_key_id": "hunter2", "access_key_id_file": "/f"}, "keep one"),
        ({"sse": "AES256", "sse_kms_key_id": "k"}, "write aws:kms"),
        ({"url": "gs://b", "sse": "AES256"}, "default key"),
        ({"url": "az://box", "sse": "AES256"}, "encryption scope"),
        ({"url": "az://box", "account": "https://hunter2"}, "not the name of a storage account"),
        ({"url": "az://box", "sas_token": "hunter2", "connection_string_file": "/f"}, "keep one"),
        ({"region": "EU (Ireland)"}, "eu-west-1"),
        ({"secret_key": "hunter2"}, "secret_key"),
    ],
)
def test_settings_that_cannot_work_say_why(changes, cause):
    with pytest.raises(ValidationError, match=cause) as caught:
        StoreSettings(**{"url": "s3://b"} | changes)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["region", "path_style", "ca_file", "sse_kms_key_id", "credentials_file"])
@pytest.mark.parametrize("url", ["my-bucket", "my-bucket/prod"])
def test_a_bucket_without_its_scheme_is_not_taken_for_a_directory(name, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / url).mkdir(parents=True)
    with pytest.raises(ValidationError, match=f"store.{name} is set"):
        StoreSettings(url=url, **{name: "no"})
    for meant in (f"./{url}", str(tmp_path / url)):
        assert locate(StoreSettings(url=meant, **{name: "no"}).options()) == tmp_path / url


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("my-bucket/prod", "no scheme"),
        *(
            (url, "holds a variable")
            for url in ("$HOME/backup", "${HOME}/b", "/mnt/kafka-$ENV/b", "./$(POD)", "%APPDATA%", "/{{ d }}")
        ),
    ],
)
def test_a_mistake_makes_no_new_directory(url, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValidationError, match=cause):
        StoreSettings(url=url)


def test_a_backup_in_an_oddly_named_directory_can_still_be_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("$HOME", "backups"):
        (tmp_path / folder).mkdir()
    with pytest.raises(ValidationError, match="holds a variable"):
        StoreSettings(url="$HOME/backup")
    for url in ("./$HOME/backup", "backups/prod", "backup", "./new/backup", "./5$"):
        assert locate(StoreSettings(url=url).options()) == tmp_path / url
