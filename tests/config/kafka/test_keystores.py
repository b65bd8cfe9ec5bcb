import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from logkeel.config.kafka.keystores import KeyFile, load_authorities
from logkeel.errors import ConfigError
from tests.support.certificates import Authority


def test_a_der_certificate_of_an_impossible_version_is_refused(tmp_path):
    sound = Authority(tmp_path).certificate.public_bytes(Encoding.DER)
    damaged = sound.replace(b"\xa0\x03\x02\x01\x02", b"\xa0\x03\x02\x01\x40", 1)
    with pytest.raises(ConfigError, match="ca_file"):
        load_authorities(KeyFile(data=damaged, origin="ca_file"), None, "password")
