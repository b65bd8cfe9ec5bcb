"""Value types that sections share: durations, sizes, lists and secrets, as people write them."""

import json
import re
from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field

from logkeel.base.times import parse_duration

_LONGEST_QUANTITY = 100
_BARE = re.compile(r"\s*(?:\d+(?:\.\d*)?|\.\d+)\s*")


class Section(BaseModel):
    """A part of the configuration. An unknown key is an error, and errors never repeat a value."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True
    )


def _duration(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a duration such as 30s or 5m")
    if isinstance(value, str) and len(value) > _LONGEST_QUANTITY:
        raise ValueError("this is too long for a duration; write it like 30s or 5m")
    return parse_duration(value) if isinstance(value, str) else value


def unit_needed(example: str, *, from_seconds: float = 0) -> BeforeValidator:
    """For a duration where a bare number was hardly meant as seconds, and taking it so would lose data."""

    def check(value: object) -> object:
        if isinstance(value, str) and _BARE.fullmatch(value) and float(value) >= from_seconds:
            raise ValueError(f"a number needs its unit here, as in {example}; alone it would mean seconds")
        return value

    return BeforeValidator(check)


def _size(value: object) -> object:
    """Also Kubernetes' `16Mi`. ByteSize alone would read bits, and pass over whatever follows the unit."""
    if not isinstance(value, str):
        return value
    if len(value) > _LONGEST_QUANTITY:
        raise ValueError("this is too long for a size; write it like 512KiB or 16MiB")
    if not (match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([KMGT]i?)?B?\s*", value, re.IGNORECASE)):
        raise ValueError(f"{value!r} is not a size; write it like 512KiB, 16MiB or 1GB")
    return f"{match[1]}{match[2] or ''}B"


def split_paths(value: object) -> object:
    """Accept a list, a comma-separated string, or a JSON array in an environment variable.

    The items of a list stay whole, since a path may hold a comma.
    """
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        with suppress(json.JSONDecodeError):  # an IPv6 address or a glob starts with a bracket too
            return json.loads(value)
    return _split(value)


def split_list(value: object) -> object:
    """The same, for names and addresses: none holds a comma, so one within an item parts it too."""
    value = split_paths(value)
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return tuple(part for item in value for part in _split(item))
    return value


def _split(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(",") if part.strip())


Duration = Annotated[float, BeforeValidator(_duration), Field(ge=0, allow_inf_nan=False)]
PositiveDuration = Annotated[Duration, Field(gt=0)]
FlushInterval = Annotated[PositiveDuration, unit_needed("250ms or 30s", from_seconds=50)]
"""Kafka's own settings count in ms, and `250` would leave four minutes of changes out of the backup."""
Size = Annotated[ByteSize, Field(gt=0), BeforeValidator(_size)]
TextList = Annotated[tuple[str, ...], BeforeValidator(split_list)]
PathList = Annotated[tuple[str, ...], BeforeValidator(split_paths)]
