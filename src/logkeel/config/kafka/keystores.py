"""Certificates and keys from PEM text, and PKCS#12, JKS and JCEKS stores. Content tells the kind."""

import base64
import binascii
import functools
import re
import ssl
import warnings
from collections.abc import Iterable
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
from logkeel.base.tls import client_context
from logkeel.config.kafka import jks
from logkeel.errors import ConfigError, MalformedData
from logkeel.kafka.access import ClientCertificate

_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END \1-----", re.DOTALL)


@dataclass(frozen=True, slots=True, kw_only=True)
class KeyFile:
    data: bytes = field(repr=False)
    origin: str  # the setting that gave it
    path: Path | None = None

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.origin}: {self.path or 'the text'} {problem}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Password:
    text: str | None = field(default=None, repr=False)
    origin: str  # the setting that gave it, or would

    @property
    def advice(self) -> str:
        return f"{'check' if self.text else 'set'} {self.origin}"


def load_authorities(store: KeyFile, password: Password) -> bytes:
    """The certificates of a truststore, as PEM.

    They are left to OpenSSL to parse: public roots are older than the rules that `cryptography` enforces.
    """
    if store.data[:4] in jks.KINDS:
        certificates = [own for entry in _java_entries(store, password) for own in entry.chain[:1]]
    elif blocks := _pem_blocks(store):
        certificates = [_der(store, block) for block in blocks if block[1] == "CERTIFICATE"]
    elif _openssl_reads(store.data):
        certificates = [store.data]
    else:
        certificates = [each.public_bytes(Encoding.DER) for each in _open_pkcs12(store, password)[1]]
    if not certificates:
        raise store.error("holds no certificate")
    pem = "".join(map(ssl.DER_cert_to_PEM_cert, certificates))
    if not _openssl_reads(pem):
        raise store.error("has a damaged CERTIFICATE block")
    return pem.encode()


@functools.lru_cache(4)  # every connection asks, and a hundred roots take long
def _openssl_reads(certificates: str | bytes) -> bool:
    try:
        client_context(ca_data=certificates)
    except (ssl.SSLError, ValueError):
        return False
    return True


def load_client_certificate(
    chain: KeyFile, key_source: KeyFile | None, *, key_password: Password, store_password: Password
) -> ClientCertificate | None:
    """None for a store that holds certificates alone. Either password stands in for the other."""
    if store_password.text and not key_password.text:
        key_password = store_password
    blocks = []
    if chain.data[:4] in jks.KINDS:
        key, certificates = _open_java_keystore(chain, store_password, key_password)
    elif blocks := _pem_blocks(chain):
        ders = [_der(chain, block) for block in blocks if block[1] == "CERTIFICATE"]
        key, certificates = None, _certificates(chain, ders)
    else:
        key, certificates = _open_pkcs12(chain, store_password if store_password.text else key_password)
    if not certificates:
        raise chain.error("holds no certificate")
    if key_source or blocks:
        key = _pem_key(key_source or chain, key_password)
        if key is None:
            raise (key_source or chain).error(
                "holds no private key; give the keystore, or the key as key_file"
            )
    if key is None:
        return None
    try:  # a certificate's fields are parsed only now
        own = [certificate for certificate in certificates if certificate.public_key() == key.public_key()]
        subjects = [certificate.subject.rfc4514_string() for certificate in own]
    except (ValueError, TypeError, KeyError, UnsupportedAlgorithm):
        raise chain.error("has a damaged certificate") from None
    if not own:
        raise chain.error("holds no certificate for the private key; give a certificate and key that match")
    ordered = [own[0], *(certificate for certificate in certificates if certificate not in own)]
    return ClientCertificate(
        chain_pem=b"".join(certificate.public_bytes(Encoding.PEM) for certificate in ordered),
        key_pem=key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        subject=subjects[0],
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


def _certificates(source: KeyFile, ders: Iterable[bytes]) -> list[x509.Certificate]:
    try:
        return [x509.load_der_x509_certificate(der) for der in ders]
    except (ValueError, x509.InvalidVersion):
        raise source.error("has a damaged CERTIFICATE block") from None


def _pem_key(source: KeyFile, password: Password) -> PrivateKeyTypes | None:
    block = next((block for block in _pem_blocks(source) if block[1].endswith("PRIVATE KEY")), None)
    if block is None:
        return None
    has_headers = "Proc-Type:" in block[2]  # OpenSSL's older way to encrypt a key
    encrypted = has_headers or block[1].startswith("ENCRYPTED")
    if encrypted and not password.text:
        raise source.error(f"holds an encrypted key; {password.advice}")
    secret = password.text.encode() if encrypted and password.text else None
    try:
        if has_headers:
            return load_pem_private_key(block[0].encode(), secret)
        return load_der_private_key(_der(source, block), secret)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        if encrypted:
            raise source.error(f"holds a key that the password does not open; {password.advice}") from None
        raise source.error(
            "holds a damaged or unsupported key; convert it with `openssl pkcs8 -topk8`"
        ) from None


def _java_entries(store: KeyFile, password: Password) -> list[jks.Entry]:
    """As in Java, the store's password is checked only if it is given."""
    kind = jks.KINDS[store.data[:4]]
    try:
        entries = jks.read_entries(store.data)
    except MalformedData as error:
        raise store.error(f"is a {kind} store that {error}") from None
    if password.text and not jks.has_password(store.data, password.text):
        raise store.error(f"is a {kind} store that has another password, or is damaged; {password.advice}")
    return entries


def _open_java_keystore(
    store: KeyFile, store_password: Password, key_password: Password
) -> tuple[PrivateKeyTypes | None, list[x509.Certificate]]:
    entries = _java_entries(store, store_password)
    keys = [entry for entry in entries if entry.sealed_key]
    if len(keys) > 1:
        raise store.error(
            f"holds several keys ({', '.join(repr(entry.alias) for entry in keys)}); copy the one to log in "
            "with into a store of its own, by `keytool -importkeystore -srcalias NAME`"
        )
    if not keys:
        return None, _certificates(store, entries[0].chain if entries else ())
    try:
        key = load_der_private_key(jks.unseal(keys[0].sealed_key or b"", key_password.text or ""), None)
    except (ValueError, TypeError, MalformedData, UnsupportedAlgorithm):
        raise store.error(f"holds a key that the password does not open; {key_password.advice}") from None
    return key, _certificates(store, keys[0].chain)


def _open_pkcs12(store: KeyFile, password: Password) -> tuple[PrivateKeyTypes | None, list[x509.Certificate]]:
    if not store.data.startswith(b"\x30"):
        raise store.error("is neither PEM, PKCS#12 nor JKS" if store.data else "is empty")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about stores in BER, which it reads all the same
            key, certificate, others = pkcs12.load_key_and_certificates(
                store.data, password.text.encode() if password.text else None
            )
    except (ValueError, UnsupportedAlgorithm):
        raise store.error(f"does not open as a PKCS#12 store; {password.advice}") from None
    return key, [*filter(None, [certificate]), *others]
