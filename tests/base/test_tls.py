import contextlib
import ssl

import pytest

from logkeel.base.tls import client_context
from tests.support.certificates import Authority
from tests.support.machine import ROOT


def shake_hands(context, identity, host="127.0.0.1"):
    """In memory. Returns the version of TLS that was agreed."""
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(identity.cert_file, identity.key_file)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = context.wrap_bio(down, up, server_hostname=host), serving.wrap_bio(up, down, True)
    for side in (client, server) * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return client.version()


def test_an_authority_that_states_no_key_usage_is_trusted(tmp_path):
    authority = Authority(tmp_path)
    server = authority.issue("server")
    assert shake_hands(client_context(ca_file=authority.ca_file), server) == "TLSv1.3"
    assert shake_hands(client_context(ca_data=authority.ca_file.read_text()), server) == "TLSv1.3"
    strict = client_context(ca_file=authority.ca_file)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT  # Python's default from 3.13 on
    with pytest.raises(ssl.SSLCertVerificationError, match="key usage"):
        shake_hands(strict, server)


def test_a_stranger_an_expired_certificate_and_another_host_are_refused(tmp_path):
    authority = Authority(tmp_path)
    trusting, server = client_context(ca_file=authority.ca_file), authority.issue("server")
    for context, identity, host in [
        (client_context(), server, "127.0.0.1"),
        (client_context(verify_hostname=False), server, "127.0.0.1"),
        (trusting, authority.issue("old", expired=True), "127.0.0.1"),
        (trusting, server, "other.invalid"),
    ]:
        with pytest.raises(ssl.SSLCertVerificationError):
            shake_hands(context, identity, host)
    lenient = client_context(ca_file=authority.ca_file, verify_hostname=False)
    assert shake_hands(lenient, server, "other.invalid")


def test_no_other_module_makes_a_context():
    makers = [
        path.name
        for path in (ROOT / "src").rglob("*.py")
        if "create_default_context" in (text := path.read_text()) or "SSLContext(" in text
    ]
    assert makers == ["tls.py"]
