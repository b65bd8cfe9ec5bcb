"""The bytes of a report or of orders: compressed JSON, encrypted if the backup is.

A report can hold a metadata log, with its passwords, and orders move a node's directories. So with a key only
what that key has sealed is read, and the seal covers the object's name.
"""

import os
from typing import TypeVar

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import TypeAdapter, ValidationError

from logkeel.archive.objects.keyring import Keyring
from logkeel.errors import LimitExceeded, MalformedData, NotEncrypted, UnsupportedVersion

T = TypeVar("T")

MOST_BYTES = 2**30

_MAGIC, _VERSION, _CLEAR = b"logkeel-recovery", b"1", b"-"
_NONCE_BYTES = 12


def seal(keyring: Keyring, key: str, kind: TypeAdapter[T], value: T) -> bytes:
    if len(text := kind.dump_json(value)) > MOST_BYTES:
        raise LimitExceeded(f"{key} would hold more than {MOST_BYTES >> 20} MiB")
    body, key_id = zstandard.ZstdCompressor(level=1, write_checksum=True).compress(text), _CLEAR
    if keyring.encrypts:
        nonce, key_id = os.urandom(_NONCE_BYTES), keyring.ids[0].encode()
        body = nonce + _cipher(keyring, keyring.ids[0], key).encrypt(nonce, body, None)
    return b" ".join([_MAGIC, _VERSION, key_id]) + b"\n" + body


def unseal(keyring: Keyring, key: str, kind: TypeAdapter[T], data: bytes) -> T:
    head, _, body = data.partition(b"\n")
    try:
        magic, version, key_id = head.split(b" ")
        if magic == _MAGIC and version != _VERSION:
            raise UnsupportedVersion(f"{key} was written by a newer logkeel; use that one everywhere")
        if key_id != _CLEAR:
            if (name := key_id.decode()) not in keyring.ids:
                raise keyring.lacking(name)
            body = _cipher(keyring, name, key).decrypt(body[:_NONCE_BYTES], body[_NONCE_BYTES:], None)
        elif keyring.encrypts:
            raise NotEncrypted(f"{key} was written without the backup's key; give every command that key")
        if zstandard.frame_content_size(body) > MOST_BYTES:
            raise LimitExceeded(f"{key} holds more than {MOST_BYTES >> 20} MiB")
        return kind.validate_json(zstandard.decompress(body))
    except (ValueError, InvalidTag, ValidationError, zstandard.ZstdError):
        raise MalformedData(f"{key} is damaged") from None


def _cipher(keyring: Keyring, key_id: str, key: str) -> AESGCM:
    return AESGCM(keyring.sign(key_id, b"logkeel recovery", key.encode()))
