"""Kafka's 16-byte ids, held as Kafka prints them: 22 characters of URL-safe base64."""

import base64
import functools
import hashlib
import re

from logkeel.errors import MalformedData

Uuid = str

ZERO_ID = "AAAAAAAAAAAAAAAAAAAAAA"
MIGRATING_DIRECTORY = ZERO_ID
"""The replica dates from before directories were recorded; its broker will report where it is."""
UNASSIGNED_DIRECTORY = "AAAAAAAAAAAAAAAAAAAAAQ"
_MADE_UP = "polled__"


# The caches also make the thousands of partitions that name one id share one string.
@functools.lru_cache(maxsize=4096)
def id_text(raw: bytes) -> Uuid:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


@functools.lru_cache(maxsize=4096)
def id_bytes(text: Uuid) -> bytes:
    if not re.fullmatch(r"[A-Za-z0-9_-]{22}", text):
        raise MalformedData(f"{text!r} is not a Kafka id: that is 22 characters of URL-safe base64")
    return base64.urlsafe_b64decode(text + "==")


@functools.lru_cache(maxsize=64)
def repeated(directory: Uuid, replicas: int) -> tuple[Uuid, ...]:
    return (directory,) * replicas


def derived_id(text: str) -> Uuid:
    """The same for the same text."""
    return id_text(hashlib.sha256(text.encode()).digest()[:16])


def made_up_id(text: str) -> Uuid:
    """For a topic whose server tells no id."""
    return _MADE_UP + derived_id(text)[len(_MADE_UP) :]


def is_made_up(topic_id: Uuid) -> bool:
    return topic_id.startswith(_MADE_UP)
