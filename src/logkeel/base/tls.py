"""The TLS context of logkeel's connections, so that one authority file works for every server."""

import ssl
from pathlib import Path


def client_context(
    *, ca_file: Path | None = None, ca_data: str | bytes | None = None, verify_hostname: bool = True
) -> ssl.SSLContext:
    """Trusts the authorities that are given, or else the system's. Blocking. Raises OSError.

    `ca_data` is PEM as text, or DER as bytes.

    From Python 3.13 on, `ssl.create_default_context` refuses an authority that states no key usage. That is
    what `openssl req -x509` makes, and Java, Go and curl accept it.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = verify_hostname
    # As in Java, every certificate of a truststore is trusted, whether or not it is a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if ca_file is None and ca_data is None:
        context.load_default_certs()
    else:
        context.load_verify_locations(cafile=ca_file, cadata=ca_data)
    return context
