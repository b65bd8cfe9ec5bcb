"""Java's own stores of keys and certificates, JKS and JCEKS. No I/O.

Both are a count of entries, the entries, and a SHA-1 of the password and all that. Certificates lie in the
clear, so a truststore opens without its password. Each private key is encrypted with a password of its own.
"""

import hashlib
import io
from dataclasses import dataclass, field

from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes
from cryptography.hazmat.primitives.padding import PKCS7

from logkeel.errors import MalformedData

KINDS = {b"\xfe\xed\xfe\xed": "JKS", b"\xce\xce\xce\xce": "JCEKS"}

_PRIVATE_KEY, _TRUSTED_CERTIFICATE, _SECRET_KEY = 1, 2, 3
_SHA1_SIZE = 20
_DIGEST_SALT = b"Mighty Aphrodite"
_JKS_CIPHER = bytes.fromhex("2b060104012a02110101")  # 1.3.6.1.4.1.42.2.17.1.1
_JCEKS_CIPHER = bytes.fromhex("2b060104012a021301")  # 1.3.6.1.4.1.42.2.19.1
_MOST_ROUNDS = 5_000_000  # Java's limit


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    alias: str
    chain: tuple[bytes, ...]  # in DER, the entry's own certificate first
    sealed_key: bytes | None = field(default=None, repr=False)


def read_entries(store: bytes) -> list[Entry]:
    """Raises MalformedData, whose text completes "the store ..."."""
    body = io.BytesIO(store[len(b"kind") : -_SHA1_SIZE])
    if _number(body, 4) != 2:
        raise MalformedData("is of a version that no current Java writes")
    entries = []
    for _ in range(_number(body, 4)):
        tag, alias = _number(body, 4), _counted(body, 2).decode(errors="replace")
        _take(body, 8)  # when it was made
        if tag == _PRIVATE_KEY:
            key = _counted(body, 4)
            chain = tuple(_certificate(body) for _ in range(_number(body, 4)))
            entries.append(Entry(alias=alias, chain=chain, sealed_key=key))
        elif tag == _TRUSTED_CERTIFICATE:
            entries.append(Entry(alias=alias, chain=(_certificate(body),)))
        elif tag == _SECRET_KEY:  # a serialised Java object, with no length to skip it by
            raise MalformedData(
                f"holds the secret key {alias!r}, which only Java reads; give a copy from which "
                "`keytool -delete` has removed it"
            )
        else:
            raise MalformedData("is damaged")
    return entries


def has_password(store: bytes, password: str) -> bool:
    """False for a damaged store too: nothing tells the two apart."""
    digest = hashlib.sha1(password.encode("utf-16-be") + _DIGEST_SALT + store[:-_SHA1_SIZE])
    return digest.digest() == store[-_SHA1_SIZE:]


def unseal(sealed_key: bytes, password: str) -> bytes:
    """The key in PKCS#8. A wrong password raises ValueError or, rarely, gives bytes that are no key."""
    (encrypted_key_info,) = _der_items(sealed_key)
    algorithm, data = _der_items(encrypted_key_info)
    cipher, *parameters = _der_items(algorithm)
    if cipher == _JKS_CIPHER:
        return _unseal_jks(data, password.encode("utf-16-be"))
    if cipher != _JCEKS_CIPHER:
        raise ValueError("unknown cipher")
    salt, rounds = _der_items(b"".join(parameters))
    return _unseal_jceks(data, password.encode("ascii"), salt, int.from_bytes(rounds))


def _unseal_jks(data: bytes, password: bytes) -> bytes:
    block, body, check = data[:_SHA1_SIZE], data[_SHA1_SIZE:-_SHA1_SIZE], data[-_SHA1_SIZE:]
    stream = bytearray()
    while len(stream) < len(body):
        block = hashlib.sha1(password + block).digest()
        stream += block
    key = bytes(a ^ b for a, b in zip(body, stream, strict=False))
    if hashlib.sha1(password + key).digest() != check:
        raise ValueError("wrong password")
    return key


def _unseal_jceks(data: bytes, password: bytes, salt: bytes, rounds: int) -> bytes:
    if rounds > _MOST_ROUNDS:
        raise ValueError("too many rounds")
    derived = b""
    for half in salt[:4], salt[4:]:
        for _ in range(rounds):
            half = hashlib.md5(half + password).digest()
        derived += half
    decryptor = Cipher(TripleDES(derived[:24]), modes.CBC(derived[24:])).decryptor()
    unpadder = PKCS7(TripleDES.block_size).unpadder()
    return unpadder.update(decryptor.update(data) + decryptor.finalize()) + unpadder.finalize()


def _der_items(data: bytes) -> list[bytes]:
    """The contents of the DER values that follow each other in `data`."""
    source, items = io.BytesIO(data), []
    while source.read(1):
        length = _number(source, 1)
        items.append(_take(source, length) if length < 0x80 else _counted(source, length - 0x80))
    return items


def _certificate(source: io.BytesIO) -> bytes:
    _counted(source, 2)  # "X.509"
    return _counted(source, 4)


def _counted(source: io.BytesIO, length_size: int) -> bytes:
    return _take(source, _number(source, length_size))


def _number(source: io.BytesIO, size: int) -> int:
    return int.from_bytes(_take(source, size))


def _take(source: io.BytesIO, size: int) -> bytes:
    if size >= 1 << 32 or len(data := source.read(size)) < size:
        raise MalformedData("is cut off or damaged")
    return data
