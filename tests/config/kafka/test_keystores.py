import contextlib
import random
import shutil
import ssl

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from logkeel.config.kafka.keystores import KeyFile, Password, load_authorities, load_client_certificate
from logkeel.errors import ConfigError
from tests.support.certificates import STORE_PASSWORD, Authority, java_keystore, keytool

NONE = Password(origin="password")


def file(path):
    return KeyFile(data=path.read_bytes(), origin="file")


def opened(store, key=None, password=STORE_PASSWORD):
    given = Password(text=password, origin="password")
    return load_client_certificate(store, key, key_password=given, store_password=NONE)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates")).issue("client")


@pytest.fixture(scope="module")
def jks(client):
    return java_keystore(client, "JKS", "key-secret")


def test_a_damaged_der_certificate_is_refused(client):
    damaged = client.certificate.public_bytes(Encoding.DER).replace(b"\xa0\x03\x02", b"\xa0\x40\x02", 1)
    with pytest.raises(ConfigError, match="ca_file"):
        load_authorities(KeyFile(data=damaged, origin="ca_file"), NONE)


@pytest.mark.filterwarnings("error")
def test_the_systems_authorities_can_be_named():
    """Some roots have the serial number 0, which is not allowed today."""
    with open(ssl.get_default_verify_paths().cafile, "rb") as bundle:  # noqa: PTH123
        data = bundle.read()
    loaded = load_authorities(KeyFile(data=data, origin="ca_file"), NONE)
    assert loaded.count(b"BEGIN CERTIFICATE") == data.count(b"BEGIN CERTIFICATE") > 0


def test_a_jks_keystore_gives_what_its_pem_files_give(client, jks):
    assert opened(file(jks), password="key-secret") == opened(file(client.cert_file), file(client.key_file))
    assert load_authorities(file(jks), NONE) == client.cert_file.read_bytes()


def test_of_several_keys_none_is_guessed(client, jks, tmp_path):
    source = ["-srckeystore", client.keystore(), "-srcstorepass", STORE_PASSWORD, "-srcalias", "own"]
    target = ["-destkeystore", shutil.copy(jks, tmp_path / "two"), "-deststorepass", STORE_PASSWORD]
    keytool("-importkeystore", *source, *target, "-destalias", "other")
    with pytest.raises(ConfigError, match=r"several keys.*'other'"):
        opened(file(tmp_path / "two"))


@pytest.mark.filterwarnings("ignore")
def test_a_jks_store_that_is_cut_off_or_damaged_gives_its_own_key_or_an_error(jks):
    data, generator = jks.read_bytes(), random.Random(0)
    key = opened(file(jks), password="key-secret").key_pem
    for at in range(4, len(data)):
        with pytest.raises(ConfigError, match="cut off"):
            opened(KeyFile(data=data[:at], origin="file"))
        damaged = KeyFile(data=data[:at] + generator.randbytes(1) + data[at + 1 :], origin="file")
        with contextlib.suppress(ConfigError):
            assert opened(damaged, password="key-secret").key_pem == key
