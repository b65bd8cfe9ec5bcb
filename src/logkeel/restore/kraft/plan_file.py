"""The plan as a file: readable JSON, and in it the far snapshot, sealed.

The snapshot travels with the plan, so every host writes the same bytes, whatever the backup or logkeel has
become and although only one host saw the salvage. It holds passwords, so it is encrypted with a key that
only a reader of the backup can derive. The readable part is authenticated by the same key.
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

from logkeel.errors import Refused, UnsupportedVersion, UsageError
from logkeel.inspection.staging import staged_file
from logkeel.metadata.state import ClusterState, ConfigType
from logkeel.restore.kraft.plan import PLAN_VERSION, Plan

_SEALED = "sealed_snapshot"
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
    path: Path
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


def sealing_key(state: ClusterState) -> bytes:
    """From the random ids and the secrets in a state, which no choice of base snapshot changes."""
    material = [
        sorted(broker.incarnation_id for broker in state.brokers.values()),
        sorted(controller.incarnation_id for controller in state.controllers.values()),
        sorted(state.topics),
        sorted(state.acls),
        sorted((each.salt + each.server_key).hex() for each in state.scram_credentials.values()),
        [
            sorted(state.config_values(*resource).items())
            for resource in sorted(state.configs)
            if resource.type == ConfigType.BROKER
        ],
    ]
    return hashlib.sha256(b"logkeel plan 1\0" + json.dumps(material).encode()).digest()


def write_plan(path: Path, restore: Restore, more: Mapping[str, object] | None = None) -> None:
    """`more` are further readable fields, under the same seal."""
    document = _JSON.dump_python(restore.plan, mode="json") | dict(more or {})
    nonce = os.urandom(_NONCE_BYTES)
    body = AESGCM(restore.key).encrypt(nonce, zstandard.compress(restore.snapshot), _canonical(document))
    document[_SEALED] = base64.b64encode(nonce + body).decode()
    with staged_file(path) as file:
        file.write(json.dumps(document, indent=2).encode() + b"\n")


def read_plan(path: Path) -> SealedPlan:
    not_a_plan = UsageError(
        f"{path} is not a whole plan of `logkeel restore kraft`; copy it again from the host that made it, "
        "or name a file that does not exist yet"
    )
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read the plan {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise not_a_plan from None
    if not isinstance(document, dict) or not isinstance(document.get(_SEALED), str):
        raise not_a_plan
    if document.get("version") != PLAN_VERSION:
        raise UnsupportedVersion(
            f"the plan {path} has version {document.get('version')!r}; use the logkeel that made it"
        )
    try:
        sealed = base64.b64decode(document.pop(_SEALED), validate=True)
        plan = _JSON.validate_python(document)
    except (ValidationError, ValueError):
        raise not_a_plan from None
    return SealedPlan(plan=plan, path=path, readable=_canonical(document), sealed=sealed)


def _canonical(document: object) -> bytes:
    return json.dumps(document, sort_keys=True).encode()
