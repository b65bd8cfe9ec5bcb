"""The plan as a file: readable JSON, and in it the far snapshot, sealed.

The snapshot travels with the plan, so every host writes the same bytes, whatever the backup or logkeel has
become and although only one host saw the salvage. It holds passwords, so it is encrypted with a key that
only a reader of the backup can derive, whatever retention has pruned. The readable part is authenticated by
the same key.
"""

import base64
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import TypeAdapter, ValidationError

from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.base.staged_files import staged_file
from logkeel.errors import Refused, UnsupportedVersion, UsageError
from logkeel.restore.kraft.plan import PLAN_VERSION, Plan

MOST_PLAN_BYTES = 512 * 2**20

_SEALED = "sealed_snapshot"
_COMPACT = ("reached", "with_records")
_NONCE_BYTES = 12
_JSON = TypeAdapter(Plan)


@dataclass(frozen=True, slots=True, kw_only=True)
class Restore:
    plan: Plan
    snapshot: bytes = field(repr=False)
    key: bytes = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class SealedPlan:
    plan: Plan
    path: Path | str
    """Or its key in the store."""
    readable: bytes = field(repr=False)
    sealed: bytes = field(repr=False)

    def unseal(self, key: bytes) -> Restore:
        nonce, body = self.sealed[:_NONCE_BYTES], self.sealed[_NONCE_BYTES:]
        try:
            packed = AESGCM(key).decrypt(nonce, body, self.readable)
        except (InvalidTag, ValueError):
            raise Refused(
                f"the plan {self.path} was edited or damaged, or was made from another backup; "
                "copy it again from the host that made it, and check --store"
            ) from None
        return Restore(plan=self.plan, snapshot=zstandard.decompress(packed), key=key)


def sealing_key(keyring: Keyring, key_id: str | None, timeline: TimelineInfo) -> bytes:
    """From the backup's key. Without one, from the exact moment and place at which the timeline opened."""
    cluster_id = timeline.identity.cluster_id.encode()
    if key_id is None:
        origin = timeline.origin
        secret = json.dumps([timeline.opened_at, origin and (origin.end, origin.timestamp)]).encode()
        return hashlib.scrypt(secret, salt=cluster_id, n=2**14, r=8, p=1, dklen=32)
    if key_id not in keyring.ids:
        raise keyring.lacking(key_id)
    return keyring.sign(key_id, b"logkeel plan", cluster_id)


def write_plan(path: Path, restore: Restore, more: Mapping[str, object] | None = None) -> None:
    data = encode_plan(restore, more)
    with staged_file(path) as file:
        file.write(data)


def encode_plan(restore: Restore, more: Mapping[str, object] | None = None) -> bytes:
    """`more` are further readable fields, under the same seal."""
    document = _JSON.dump_python(restore.plan, mode="json") | dict(more or {})
    nonce = os.urandom(_NONCE_BYTES)
    body = AESGCM(restore.key).encrypt(nonce, zstandard.compress(restore.snapshot), _canonical(document))
    document[_SEALED] = base64.b64encode(nonce + body).decode()
    # One line for each of a million partitions would make it unreadable.
    fields = (
        f"  {json.dumps(name)}: {_indented(value, name in _COMPACT)}" for name, value in document.items()
    )
    data = ("{\n" + ",\n".join(fields) + "\n}\n").encode()
    if len(data) > MOST_PLAN_BYTES:
        raise Refused(f"the plan would be larger than the {MOST_PLAN_BYTES >> 20} MiB that a host reads")
    return data


def _indented(value: object, compact: bool) -> str:
    return json.dumps(value, indent=None if compact else 2).replace("\n", "\n  ")


def read_plan(path: Path) -> SealedPlan:
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MOST_PLAN_BYTES
            if too_large or len(data := file.read(MOST_PLAN_BYTES + 1)) > MOST_PLAN_BYTES:
                raise UsageError(f"{path} is no plan: a plan has at most {MOST_PLAN_BYTES >> 20} MiB")
    except OSError as error:
        raise UsageError(f"cannot read the plan {path}: {error.strerror}") from None
    return decode_plan(data, path)


def decode_plan(data: bytes, path: Path | str) -> SealedPlan:
    not_a_plan = UsageError(
        f"{path} is not a whole plan of `logkeel restore kraft`; copy it again from the host that made it, "
        "or name a file that does not exist yet"
    )
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise not_a_plan from None
    if not isinstance(document, dict) or not isinstance(document.get(_SEALED), str):
        raise not_a_plan
    if document.get("version") != PLAN_VERSION:
        raise UnsupportedVersion(
            f"the plan {path} has version {document.get('version')!r}, and this logkeel follows version "
            f"{PLAN_VERSION}; use the logkeel that made it, or make a new plan in another file"
        )
    try:
        sealed = base64.b64decode(document.pop(_SEALED), validate=True)
        plan = _JSON.validate_python(document)
    except (ValidationError, ValueError):
        raise not_a_plan from None
    return SealedPlan(plan=plan, path=path, readable=_canonical(document), sealed=sealed)


def _canonical(document: object) -> bytes:
    return json.dumps(document, sort_keys=True).encode()
