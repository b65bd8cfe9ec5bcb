"""Which certificates a store's connections trust, and what to say when they do not."""

import ssl
from pathlib import Path

from logkeel.base.tls import client_context
from logkeel.errors import ConfigError
from logkeel.stores.bucket.backend import TlsFailure


def read_authorities(ca_file: Path | None) -> str | None:
    """The text of store.ca_file, once it is known to hold certificates."""
    if ca_file is None:
        return None
    try:
        client_context(ca_file=ca_file)
        return ca_file.read_text(errors="replace")
    except ssl.SSLError as error:
        raise ConfigError(f"store.ca_file {ca_file} holds no certificate; it must be in PEM form") from error
    except OSError as error:
        raise ConfigError(f"cannot read store.ca_file {ca_file}: {error.strerror}") from error


def tls_failure(address: str, error: BaseException) -> TlsFailure:
    cause = getattr(error, "certificate_error", None)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return TlsFailure(
            f"the certificate of {address} is not trusted ({cause.verify_message}); set store.ca_file to the "
            "authority that signed it, and check that it is in date and names the host in store.endpoint"
        )
    reason = getattr(getattr(error, "os_error", None), "reason", None) or "no reason given"
    return TlsFailure(
        f"the TLS handshake with {address} failed ({reason}); "
        "if the server speaks plain HTTP, begin store.endpoint with http://"
    )
