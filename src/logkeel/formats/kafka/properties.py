"""Java's .properties syntax, which Kafka uses for client settings and for meta.properties.

The result is what `java.util.Properties.load` gives. Beyond that, a byte order mark is understood, and
text that is valid UTF-8 is read as such. Errors name a line and never repeat it: it may hold a password.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from logkeel.errors import MalformedData

_BLANKS = " \t\f"
_LINE_END = re.compile(r"\r\n|\r|\n")
_ENTRY = re.compile(r"((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*(.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}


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
    return [
        Property(key=_unescape(entry[1], line), value=_unescape(entry[2], line), line=line)
        for line, text in _logical_lines(_decode(data))
        if (entry := _ENTRY.fullmatch(text))
    ]


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            text = data.decode("utf-16")
        except UnicodeDecodeError as error:
            line = len(_LINE_END.split(data[: error.start].decode("utf-16")))
            raise MalformedData(f"line {line}: broken UTF-16 text; save the file as UTF-8") from None
    else:
        data = data.removeprefix(codecs.BOM_UTF8)
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("latin-1")  # Java's own encoding for these files
    if "\0" in text:
        line = len(_LINE_END.split(text[: text.index("\0")]))
        raise MalformedData(f"line {line}: a zero byte; the file is damaged, binary, or not saved as UTF-8")
    return text


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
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


def _unescape(text: str, line: int) -> str:
    def replace(escape: re.Match[str]) -> str:
        if escape[1] == "u":
            raise MalformedData(
                f"line {line}: \\u must be followed by four hexadecimal digits; write a backslash as \\\\"
            )
        return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _CONTROLS.get(escape[1], escape[1])

    try:
        # Java escapes a character beyond U+FFFF as two halves.
        return _ESCAPE.sub(replace, text).encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise MalformedData(f"line {line}: a \\u escape is half of a surrogate pair") from None
