"""Java's .properties syntax, which Kafka uses for client settings and for meta.properties.

The result is what `java.util.Properties.load` gives. Beyond that, a byte order mark is understood, and
text that is valid UTF-8 is read as such. Errors name a line and never repeat it: it may hold a password.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import javaproperties

from logkeel.base.decoding import decode_text, line_of
from logkeel.errors import MalformedData

_BLANKS = " \t\f"
_LINE_END = re.compile(r"\r\n|\r|\n")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True, slots=True, kw_only=True)
class Property:
    key: str
    value: str = field(repr=False)
    line: int


def parse_properties(data: bytes) -> dict[str, str]:
    """Keys and values. As in Java, the last of a repeated key wins, and a value keeps trailing spaces."""
    return {entry.key: entry.value for entry in read_properties(data)}


def read_properties(data: bytes) -> list[Property]:
    """Every entry in file order, with the line on which it starts."""
    return [_entry(text, line) for line, text in _logical_lines(_decode(data))]


def format_properties(values: Mapping[str, str]) -> bytes:
    return javaproperties.dumps(values, timestamp=False).encode()


def _decode(data: bytes) -> str:
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        if error.encoding != "utf-8":
            raise MalformedData(
                f"line {line_of(error)}: broken UTF-16 text; save the file as UTF-8"
            ) from None
        text = error.object.decode("latin-1")  # Java's own encoding for these files
    if "\0" in text:
        line = len(_LINE_END.split(text[: text.index("\0")]))
        raise MalformedData(f"line {line}: a zero byte; the file is damaged, binary, or not saved as UTF-8")
    return text


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """javaproperties joins lines too, but takes seconds for a bundle of certificates, and unlike Java it
    reads a comment after a lone backslash as a key.
    """
    start, joined = 0, ""
    for number, line in enumerate(_LINE_END.split(text), 1):
        line = line.lstrip(_BLANKS)
        if not joined:
            if not line or line[0] in "#!":
                continue
            start = number
        if (len(line) - len(line.rstrip("\\"))) % 2:
            joined += line[:-1]
        else:
            yield start, joined + line
            joined = ""
    if joined:
        yield start, joined


def _entry(text: str, line: int) -> Property:
    try:
        ((key, value),) = javaproperties.loads(text).items()
    except javaproperties.InvalidUEscapeError:
        raise MalformedData(
            f"line {line}: \\u must be followed by four hexadecimal digits; write a backslash as \\\\"
        ) from None
    if _SURROGATE.search(key + value):
        raise MalformedData(f"line {line}: a \\u escape is half of a surrogate pair")
    return Property(key=key, value=value, line=line)
