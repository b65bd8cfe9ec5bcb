"""Times as people type them, and as logkeel prints them. A time is in ms since the epoch."""

import re
from datetime import UTC, datetime, time, timedelta

from logkeel.errors import UsageError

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
_CLOCK = re.compile(r"(?:(today|yesterday)\s+)?(\d{1,2}:\d\d.*)", re.IGNORECASE)
_CLOCK_SLACK = timedelta(minutes=5)
_EPOCH = datetime.fromtimestamp(0, UTC)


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


def parse_time(text: str, now: datetime | None = None) -> int:
    """ISO 8601, a time of day, `10m ago`, `now`, or a Unix time in s or ms. No zone means the local one."""
    try:
        moment = _moment(text.strip(), now or datetime.now(UTC))
        return (moment.astimezone(UTC) - _EPOCH) // timedelta(milliseconds=1)
    except (ValueError, OverflowError, OSError):
        raise UsageError(
            f"{text!r} is not a time; write it like '2026-03-01 14:03:11', 2026-03-01T14:03:11Z or '10m ago'"
        ) from None


def _moment(text: str, now: datetime) -> datetime:
    if text.lower() == "now":
        return now
    if re.fullmatch(r"\d{10}(\.\d+)?", text):
        return _EPOCH + timedelta(seconds=float(text))
    if re.fullmatch(r"\d{13}", text):
        return _EPOCH + timedelta(milliseconds=int(text))
    if _TERM.match(ago := re.sub(r"(?i)^(now)?\s*-\s*|\s+ago$", "", text)) and not re.search(r"\dT\d", ago):
        return now - timedelta(seconds=parse_duration(ago))
    text = re.sub(r"\s*(UTC|GMT|Z)(?=[+-]\d)", "", text.strip("[]").upper())
    text = re.sub(r"\s*(UTC|GMT|Z)$", "Z", text)
    text = re.sub(r"\s+(?=[+-]\d\d(:?\d\d)?$)", "", text)
    if clock := _CLOCK.fullmatch(text):
        of_day = time.fromisoformat(re.sub(r"^(\d):", r"0\1:", clock[2]))
        day = now.astimezone(of_day.tzinfo).date() - timedelta(days=clock[1] == "YESTERDAY")
        moment = datetime.combine(day, of_day)
        # Typed after midnight, 23:50 means last night, and today's would select all that has happened since.
        if not clock[1] and moment.astimezone(UTC) > now + _CLOCK_SLACK:
            raise UsageError(f"{text} is still to come today; add the date, or write 'yesterday {text}'")
    else:
        moment = datetime.fromisoformat(re.sub(r"\s+(\d):", r" 0\1:", re.sub(r"\s+", " ", text)))
    if moment.tzinfo is None and moment.astimezone(UTC) != moment.replace(fold=1).astimezone(UTC):
        raise UsageError(f"the clocks change at {text} in this time zone; add the zone, as in {text}+01:00")
    return moment


def format_time(ms: int) -> str:
    """For people: local time with its zone, in a form that `parse_time` reads back exactly."""
    try:
        return (_EPOCH + timedelta(milliseconds=ms)).astimezone().isoformat(" ", "milliseconds")
    except (OverflowError, ValueError, OSError):
        return f"{ms} ms after 1970"


def iso_time(ms: int | None) -> str | None:
    """For JSON: UTC. None where there is no time, or none that a calendar holds."""
    try:
        moment = None if ms is None else _EPOCH + timedelta(milliseconds=ms)
    except OverflowError:
        return None
    return moment.isoformat("T", "milliseconds").replace("+00:00", "Z") if moment else None


def format_age(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.1f} s"
