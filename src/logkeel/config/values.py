"""Value types that sections share: durations, sizes, lists and secrets, as people write them."""

import json
import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPELLINGS = {
    "ms": ("msec", "millis", "millisecond", "milliseconds"),
    "s": ("sec", "secs", "second", "seconds"),
    "m": ("min", "mins", "minute", "minutes"),
    "h": ("hr", "hrs", "hour", "hours"),
    "d": ("day", "days"),
    "w": ("week", "weeks"),
}
_UNITS = _SECONDS | {word: _SECONDS[unit] for unit, words in _SPELLINGS.items() for word in words}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_TERM = re.compile(rf"({_NUMBER})\s*([A-Za-z]+)\s*")


class Section(BaseModel):
    """A part of the configuration. An unknown key is an error, and errors never repeat a value."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True
    )


def parse_duration(text: str) -> float:
    """Seconds in `250ms`, `5m`, `1h 30m` or `30 days`. A bare number is seconds."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    terms = _TERM.findall(text)
    # "1M" is a month to many people and a minute to others.
    if not terms or _TERM.sub("", text) or any(u == "M" or u.lower() not in _UNITS for _, u in terms):
        raise ValueError(f"{text!r} is not a duration; write it like 250ms, 30s, 5m, 2h or 30d")
    return sum(float(number) * _UNITS[unit.lower()] for number, unit in terms)


def _duration(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a duration such as 30s or 5m")
    return parse_duration(value) if isinstance(value, str) else value


def split_list(value: object) -> object:
    """Accept a list, a comma-separated string, or a JSON array in an environment variable."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            value = json.loads(value)
        except json.JSONDecodeError:
            pass  # an IPv6 address or a glob starts with a bracket too
        else:
            return split_list(value)
    if isinstance(value, str):
        value = [value]
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return tuple(part.strip() for item in value for part in item.split(",") if part.strip())
    return value


Duration = Annotated[float, BeforeValidator(_duration), Field(ge=0, allow_inf_nan=False)]
PositiveDuration = Annotated[Duration, Field(gt=0)]
Size = Annotated[ByteSize, Field(gt=0)]
TextList = Annotated[tuple[str, ...], BeforeValidator(split_list)]
