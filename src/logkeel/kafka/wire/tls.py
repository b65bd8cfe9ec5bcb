"""TLS contexts from certificates and keys that are held in memory."""

import contextlib
import os
import secrets
import ssl
import tempfile
from collections.abc import Iterator
from pathlib import Path

from logkeel.base.tls import client_context
from logkeel.errors import ConfigError
from logkeel.kafka.access import ClientCertificate, Tls


def tls_context(tls: Tls) -> ssl.SSLContext:
    authorities = None if tls.authorities_pem is None else tls.authorities_pem.decode("ascii")
    try:
        context = client_context(ca_data=authorities, verify_hostname=tls.verify_hostname)
        if tls.certificate:
            with _key_file(tls.certificate) as (path, password):
                context.load_cert_chain(path, password=password)
    except ssl.SSLError as error:
        raise ConfigError(f"OpenSSL rejects the certificates or the key for Kafka: {error.reason}") from error
    except OSError as error:
        raise ConfigError(f"cannot hand the client key to OpenSSL: {error}") from error
    return context


@contextlib.contextmanager
def _key_file(certificate: ClientCertificate) -> Iterator[tuple[str, bytes | None]]:
    """A path and a password for the key. Python's ssl module reads keys from files only."""
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        with os.fdopen(os.memfd_create("client-key"), "wb") as memory:
            memory.write(certificate.key_pem + certificate.chain_pem)
            memory.flush()
            yield f"/proc/self/fd/{memory.fileno()}", None
        return

    from cryptography.hazmat.primitives import serialization

    password = secrets.token_hex(32).encode()  # never stored, so what reaches the disk is of no use
    sealed = serialization.load_pem_private_key(certificate.key_pem, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password),
    )
    with tempfile.NamedTemporaryFile() as file:
        file.write(sealed + certificate.chain_pem)
        file.flush()
        yield file.name, password
