"""Certificates and keys from PEM text and PKCS#12 stores. The kind is told by content, not by name."""

import base64
import binascii
import re
import shlex
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_der_private_key,
    load_pem_private_key,
    pkcs12,
)

from logkeel.base.decoding import decode_text
from logkeel.errors import ConfigError
from logkeel.kafka.access import ClientCertificate

_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END \1-----", re.DOTALL)
_JAVA_STORES = {b"\xfe\xed\xfe\xed": "JKS", b"\xce\xce\xce\xce": "JCEKS"}


@dataclass(frozen=True, slots=True, kw_only=True)
class KeyFile:
    data: bytes = field(repr=False)
    origin: str  # the setting that gave it
    path: Path | None = None

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.origin}: {self.path or 'the text'} {problem}")


def load_authorities(store: KeyFile, password: str | None, password_origin: str) -> bytes:
    """The certificates of a truststore, as PEM."""
    if blocks := _pem_blocks(store):
        certificates = _certificates(store, blocks)
    else:
        try:
            certificates = [x509.load_der_x509_certificate(store.data)]
        except (ValueError, x509.InvalidVersion):
            certificates = _open_store(store, password, password_origin)[1]
    if not certificates:
        raise store.error("holds no certificate")
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def load_client_certificate(
    chain: KeyFile, key_source: KeyFile | None, password: str | None, password_origin: str
) -> ClientCertificate:
    if blocks := _pem_blocks(chain):
        key, certificates = None, _certificates(chain, blocks)
    else:
        key, certificates = _open_store(chain, password, password_origin)
    if not certificates:
        raise chain.error("holds no certificate")
    if key_source or blocks:
        key = _pem_key(key_source or chain, password, password_origin)
    if key is None:
        raise (key_source or chain).error("holds no private key; give the keystore, or the key as key_file")
    own = [certificate for certificate in certificates if certificate.public_key() == key.public_key()]
    if not own:
        raise chain.error("holds no certificate for the private key; give a certificate and key that match")
    ordered = [own[0], *(certificate for certificate in certificates if certificate not in own)]
    return ClientCertificate(
        chain_pem=b"".join(certificate.public_bytes(Encoding.PEM) for certificate in ordered),
        key_pem=key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        subject=own[0].subject.rfc4514_string(),
    )


def _pem_blocks(source: KeyFile) -> list[re.Match[str]]:
    text = decode_text(source.data, "ignore")  # it may be a binary store; PEM itself is ASCII
    blocks = list(_BLOCK.finditer(text))
    if len(blocks) != text.count("-----BEGIN "):
        raise source.error(
            "has a BEGIN line without its END line; is it cut off, or does a line of a properties file "
            "lack its closing backslash?"
        )
    return blocks


def _der(source: KeyFile, block: re.Match[str]) -> bytes:
    """A properties file joins the lines of PEM text, and an environment variable may spell them as \\n."""
    try:
        return base64.b64decode(re.sub(r"\s|\\[rn]", "", block[2]), validate=True)
    except (binascii.Error, ValueError):
        raise source.error(f"has a damaged {block[1]} block") from None


def _certificates(source: KeyFile, blocks: list[re.Match[str]]) -> list[x509.Certificate]:
    try:
        return [x509.load_der_x509_certificate(_der(source, b)) for b in blocks if b[1] == "CERTIFICATE"]
    except (ValueError, x509.InvalidVersion):
        raise source.error("has a damaged CERTIFICATE block") from None


def _pem_key(source: KeyFile, password: str | None, password_origin: str) -> PrivateKeyTypes | None:
    block = next((block for block in _pem_blocks(source) if block[1].endswith("PRIVATE KEY")), None)
    if block is None:
        return None
    has_headers = "Proc-Type:" in block[2]  # OpenSSL's older way to encrypt a key
    encrypted = has_headers or block[1].startswith("ENCRYPTED")
    if encrypted and not password:
        raise source.error(f"holds an encrypted key; set {password_origin}")
    secret = password.encode() if encrypted and password else None
    try:
        if has_headers:
            return load_pem_private_key(block[0].encode(), secret)
        return load_der_private_key(_der(source, block), secret)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        if encrypted:
            raise source.error(
                f"holds a key that the password does not open; check {password_origin}"
            ) from None
        raise source.error(
            "holds a damaged or unsupported key; convert it with `openssl pkcs8 -topk8`"
        ) from None


def _open_store(
    store: KeyFile, password: str | None, password_origin: str
) -> tuple[PrivateKeyTypes | None, list[x509.Certificate]]:
    if kind := _JAVA_STORES.get(store.data[:4]):
        path = store.path or Path("store.jks")
        target = path.with_suffix(".converted.p12" if path.suffix == ".p12" else ".p12")
        command = ["keytool", "-importkeystore", "-srckeystore", str(path), "-srcstoretype", kind]
        command += ["-destkeystore", str(target), "-deststoretype", "PKCS12"]
        raise store.error(f"is a {kind} store, which only Java reads. Convert it with: {shlex.join(command)}")
    if not store.data.startswith(b"\x30"):
        raise store.error("is neither PEM nor PKCS#12" if store.data else "is empty")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about stores in BER, which it reads all the same
            key, certificate, others = pkcs12.load_key_and_certificates(
                store.data, password.encode() if password else None
            )
    except (ValueError, UnsupportedAlgorithm):
        fix = f"check {password_origin}" if password else f"set {password_origin}"
        raise store.error(f"does not open as a PKCS#12 store; {fix}") from None
    return key, [*filter(None, [certificate]), *others]
