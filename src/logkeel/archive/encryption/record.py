"""An encryption record: a key holder's word that a backup is encrypted, and which plain objects it trusts."""

import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import TypeAdapter

from logkeel.archive.objects.envelope import MAX_JSON_VALUES, count_values, parse_json, require_known_version
from logkeel.archive.objects.header import PLAIN_VERSION, Many
from logkeel.archive.objects.keyring import Keyring
from logkeel.errors import LimitExceeded, MalformedData

RECORDS = "encryption-records/"
"""With its hyphen, no reader takes it for a log."""
MAX_RECORD_BYTES = 256 * 2**20

_NAME = re.compile(rf"{RECORDS}(?P<key_id>[0-9a-f]{{16}})_[0-9a-f]{{16}}\.json")
_SIGNATURE_START, _SIGNATURE_END = b',\n  "hmac": "', b'"\n}\n'
_PURPOSE = b"logkeel encryption record"


@dataclass(frozen=True, slots=True, kw_only=True)
class _Record:
    version: int = PLAIN_VERSION
    unencrypted: Many[dict[str, str]]
    """By an object's key, the SHA-256 in its trailer."""


_JSON = TypeAdapter(_Record)


def record_key(key_id: str, unique: int) -> str:
    return f"{RECORDS}{key_id}_{unique:016x}.json"


def signer_of(key: str) -> str | None:
    """The id of the key that a record's name claims. None for a foreign object."""
    return match["key_id"] if (match := _NAME.fullmatch(key)) else None


def encode_record(unencrypted: Mapping[str, str], keyring: Keyring, key_id: str) -> bytes:
    fields = _JSON.dump_json(_Record(unencrypted=dict(unencrypted)), indent=2).removesuffix(b"\n}")
    data = fields + _signature(fields, keyring, key_id)
    if len(data) > MAX_RECORD_BYTES or count_values(data) > MAX_JSON_VALUES:
        raise LimitExceeded(
            f"{len(unencrypted)} unencrypted objects are more than one record can list; "
            "start the encrypted backup under a new store.url"
        )
    return data


def decode_record(data: bytes, keyring: Keyring, key_id: str) -> dict[str, str]:
    fields = data.rpartition(_SIGNATURE_START)[0]
    if not hmac.compare_digest(data[len(fields) :], _signature(fields, keyring, key_id)):
        raise MalformedData("it fails authentication")
    require_known_version(data, MAX_RECORD_BYTES)
    return parse_json(_JSON, data, MAX_RECORD_BYTES).unencrypted


def _signature(fields: bytes, keyring: Keyring, key_id: str) -> bytes:
    return _SIGNATURE_START + keyring.sign(key_id, _PURPOSE, fields).hex().encode() + _SIGNATURE_END
