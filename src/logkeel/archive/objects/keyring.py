"""Encryption keys: AES-256-GCM, with a key per object derived from a random salt."""

import base64
import binascii
import hmac
import os
from collections.abc import Sequence

from logkeel.archive.objects.header import Encryption
from logkeel.base.decoding import decode_text
from logkeel.errors import ConfigError, KeyUnavailable, MalformedData

KEY_BYTES = 32
_NONCE = bytes(12)  # safe because each derived key encrypts one message


def generate_key() -> str:
    return base64.b64encode(os.urandom(KEY_BYTES)).decode()


def parse_key(text: bytes, origin: str) -> bytes:
    """A key from its file's content: 32 bytes in base64, in either alphabet."""
    try:
        word = "".join(decode_text(text).split()).rstrip("=")
        standard = word.replace("-", "+").replace("_", "/")  # `altchars` would one day refuse + and /
        key = base64.b64decode(standard + "=" * (-len(word) % 4), validate=True)
    except (binascii.Error, ValueError):
        key = b""
    if len(key) != KEY_BYTES:
        raise ConfigError(f"{origin} does not hold {KEY_BYTES} bytes in base64; `logkeel keygen` makes a key")
    return key


def key_id(key: bytes) -> str:
    return hmac.digest(key, b"logkeel key id", "sha256")[:8].hex()


class Keyring:
    """The first key writes, and all of them read. Without keys, objects are written in the clear."""

    def __init__(
        self, keys: Sequence[bytes] = (), *, required: bool = False, turned_off: bool = False
    ) -> None:
        self.required = required
        """Even the unencrypted objects from before the key are refused."""
        self.turned_off = turned_off
        """The user has left encryption. The keys only read older objects."""
        self._keys = {key_id(key): key for key in keys}

    @property
    def ids(self) -> list[str]:
        return list(self._keys)

    @property
    def encrypts(self) -> bool:
        return bool(self._keys) and not self.turned_off

    def fresh(self) -> Encryption | None:
        if not self.encrypts:
            return None
        return Encryption(key_id=self.ids[0], salt=os.urandom(32).hex(), recorded=True)

    def require(self, encryption: Encryption | None) -> None:
        if encryption is not None and encryption.key_id not in self._keys:
            raise self.lacking(encryption.key_id)

    def lacking(self, key_id: str) -> KeyUnavailable:
        given = f"the keys given are {', '.join(self._keys)}" if self._keys else "no key was given"
        return KeyUnavailable(
            f"the backup is encrypted with key {key_id}, and {given}; "
            "name that key's file with --key-file or in encryption.key_files"
        )

    def sign(self, key_id: str, purpose: bytes, data: bytes) -> bytes:
        """HMAC-SHA256, under a key that serves this purpose alone."""
        return hmac.digest(hmac.digest(self._keys[key_id], purpose, "sha256"), data, "sha256")

    def encrypt(self, encryption: Encryption, body: bytes, header: bytes) -> bytes:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._derive(encryption)).encrypt(_NONCE, body, header)

    def decrypt(self, encryption: Encryption, body: memoryview, header: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        try:
            return AESGCM(self._derive(encryption)).decrypt(_NONCE, body, header)
        except InvalidTag:
            raise MalformedData("it fails authentication: it was altered after it was written") from None

    def _derive(self, encryption: Encryption) -> bytes:
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        self.require(encryption)
        derivation = HKDF(SHA256(), KEY_BYTES, salt=encryption.salt.encode(), info=b"logkeel object key")
        return derivation.derive(self._keys[encryption.key_id])
