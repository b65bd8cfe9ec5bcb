"""Hiding the secrets that Connect and ksqlDB keep in their topics. Other records are shown as they are.

Records are recognised by their shape, since these topics can have any name.
"""

import json
import re

from logkeel.metadata.describe.masking import MASK

_CONNECT_KEY = re.compile(rb"connector-|task-|session-key")
_KSQLDB_KEY = re.compile(rb'"[a-z]+/.*/[a-z]+"', re.DOTALL)
# A connector may take a secret under any name, or inside a URL, so only these of its settings are shown.
_HARMLESS = re.compile(
    r"name|connector\.class|task\.class|tasks\.max|topics?|topics\.regex|transforms|predicates"
    r"|(key|value|header)\.converter|(transforms|predicates)\.[^.]+\.type|errors\.tolerance"
)
_SECRET_WORD = r"(?:passw|passphrase|secret|jaas|credential|token|user[._]info|api[._]?key|private[._]?key)"
_SECRET_NAME = re.compile(_SECRET_WORD, re.IGNORECASE)
_SECRET_PROPERTY = re.compile(
    rf"""({_SECRET_WORD}[\w.]{{0,80}}['"`]?\s*=\s*)'(?:[^']|'')*+'""", re.IGNORECASE
)


def masked_statement(statement: str) -> str:
    return _SECRET_PROPERTY.sub(rf"\1'{MASK}'", statement)


def masked_value(key: bytes | None, value: bytes | None) -> bytes | None:
    """The value with its secrets hidden, or None if it has none."""
    if not key or not value or not (_CONNECT_KEY.match(key) or _KSQLDB_KEY.fullmatch(key)):
        return None
    try:
        document = json.loads(value)
        if not isinstance(document, dict):
            return None
        hidden = _hide_connect(document) if _CONNECT_KEY.match(key) else _hide_ksqldb(document)
    except (ValueError, RecursionError):
        return None
    return None if hidden == document else json.dumps(hidden, separators=(",", ":")).encode()


def _hide_connect(document: dict[str, object]) -> object:
    if isinstance(properties := document.get("properties"), dict):
        shown = {name: value if _HARMLESS.fullmatch(name) else MASK for name, value in properties.items()}
        return document | {"properties": shown}
    return document | {"key": MASK} if {"key", "algorithm"} <= document.keys() else document


def _hide_ksqldb(value: object, name: str = "") -> object:
    if isinstance(value, dict):
        return {key: _hide_ksqldb(inner, key) for key, inner in value.items()}
    if isinstance(value, str) and value:
        return MASK if _SECRET_NAME.search(name) else masked_statement(value)
    return value
