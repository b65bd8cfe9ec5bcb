import pytest
from pydantic import ValidationError

from logkeel.config.redpanda import RedpandaSettings
from logkeel.errors import ConfigError

SECURE = "https://127.0.0.1:9644"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"admin_url": "127.0.0.1:9644"}, "expected an address"),
        ({"admin_url": "http://127.0.0.1:port"}, "expected an address"),
        ({"admin_url": "http://user:secret@127.0.0.1:9644"}, "put the login in username"),
        ({"username": "backup"}, "username goes with password"),
        ({"username": "backup", "password": "a", "password_file": "b"}, "not both"),
        ({"ca_file": "ca.pem"}, "starts with https"),
        ({"admin_url": SECURE, "key_file": "key.pem"}, "key_file needs cert_file"),
    ],
)
def test_settings_that_cannot_work_are_named(settings, message):
    with pytest.raises(ValidationError, match=message):
        RedpandaSettings(data_directory="data", **settings)


@pytest.mark.parametrize("key", ["ca_file", "cert_file"])
@pytest.mark.parametrize("content", [None, b"", b"\xff\xfe", b"-----BEGIN CERTIFICATE-----\nx"])
def test_an_unusable_certificate_file_is_named(key, content, tmp_path):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(ConfigError, match=f"redpanda.{key}"):
        RedpandaSettings(data_directory="data", admin_url=SECURE, **{key: tmp_path / "file"}).access()
