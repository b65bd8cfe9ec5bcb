"""Unwrapping the data keys of Aiven's tiered-storage plugin: RSA-OAEP with SHA3-512 (RFC 8017, 7.1.2).

`cryptography` offers OAEP with SHA-1 and SHA-2 only, so the padding is removed here. This is not
constant-time, which is tolerable only because nobody can submit ciphertexts to a restore and time it.
"""

import hashlib
import hmac

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey, RSAPrivateNumbers
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from logkeel.errors import MalformedData

_HASH_BYTES = hashlib.sha3_512().digest_size


class WrappingKey:
    def __init__(self, pem: bytes) -> None:
        try:
            key = load_pem_private_key(pem, password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, RSAPrivateKey):
            raise MalformedData("it is not an RSA private key in PEM, without a password")
        self._numbers: RSAPrivateNumbers = key.private_numbers()
        self._size = (key.key_size + 7) // 8

    def unwrap(self, wrapped: bytes) -> bytes:
        key, number = self._numbers, int.from_bytes(wrapped)
        low, high = pow(number, key.dmq1, key.q), pow(number, key.dmp1, key.p)
        padded = (low + key.q * (key.iqmp * (high - low) % key.p)).to_bytes(self._size)
        masked_seed, masked_block = padded[1 : 1 + _HASH_BYTES], padded[1 + _HASH_BYTES :]
        block = _unmask(masked_block, _unmask(masked_seed, masked_block))
        message = block[_HASH_BYTES:].lstrip(b"\x00")
        labelled = hmac.compare_digest(block[:_HASH_BYTES], hashlib.sha3_512().digest())
        if padded[0] or not labelled or not message.startswith(b"\x01"):
            raise MalformedData("its data key was wrapped with another key")
        return message[1:]


def _unmask(data: bytes, seed: bytes) -> bytes:
    """XOR with MGF1 of the seed."""
    blocks = range(len(data) // _HASH_BYTES + 1)
    mask = b"".join(hashlib.sha3_512(seed + counter.to_bytes(4)).digest() for counter in blocks)
    return bytes(a ^ b for a, b in zip(data, mask, strict=False))
