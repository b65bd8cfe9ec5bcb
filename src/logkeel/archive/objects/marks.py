"""The JSON of an object's marks: for each section, a list of `[end, time, live]`.

It is read one mark at a time. A JSON parser would build all of it first, in 20 times the size of a text that
a few KB can expand to.
"""

import re
from collections.abc import Sequence

from pydantic import TypeAdapter

from logkeel.archive.objects.runs import Mark
from logkeel.errors import LimitExceeded, MalformedData

MAX_REPEATED_MARKS = 10_000
"""Marks whose `end` is not past the earlier ones of their section. They tell a reader nothing."""


def _tokens(*tokens: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"\s*+".join([b"", *tokens]))


_NUMBER = rb"(-?[0-9]{1,19})"
_MARK = (rb"\[", _NUMBER, b",", _NUMBER, b",", b"(true|false)", rb"\]")
_FIRST_MARK, _NEXT_MARK = _tokens(*_MARK), _tokens(b",", *_MARK)
_OPEN, _OPEN_NEXT, _CLOSE = _tokens(rb"\["), _tokens(b",", rb"\["), _tokens(rb"\]")
_END = _tokens(rb"\]", rb"\Z")
_JSON = TypeAdapter(list[tuple[tuple[int, int, bool], ...]])


def encode_marks(by_section: Sequence[tuple[Mark, ...]]) -> bytes:
    return _JSON.dump_json(list(by_section)) if any(by_section) else b""


def decode_marks(text: bytes, sections: int) -> list[tuple[Mark, ...]]:
    def past(pattern: re.Pattern[bytes], place: int) -> int:
        if not (found := pattern.match(text, place)):
            raise MalformedData(f"its marks are wrong at byte {place}")
        return found.end()

    by_section, repeated = [], 0
    place = past(_OPEN, 0)
    for section in range(sections):
        place = past(_OPEN_NEXT if section else _OPEN, place)
        marks, furthest, pattern = [], -1, _FIRST_MARK
        while found := pattern.match(text, place):
            marks.append(mark := Mark(int(found[1]), int(found[2]), found[3] == b"true"))
            if mark.end > furthest:
                furthest = mark.end
            elif (repeated := repeated + 1) > MAX_REPEATED_MARKS:
                raise LimitExceeded(f"its marks repeat offsets, past the limit of {MAX_REPEATED_MARKS} times")
            place, pattern = found.end(), _NEXT_MARK
        place = past(_CLOSE, place)
        by_section.append(tuple(marks))
    past(_END, place)
    return by_section
