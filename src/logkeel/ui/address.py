"""What a view's address says, and links to its neighbours. No I/O."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import urlencode

from logkeel.base.times import format_time, parse_time
from logkeel.errors import UsageError
from logkeel.replay.points import Point
from logkeel.restore.metadata.selector import selector_of
from logkeel.ui.changes import Filter

_T = TypeVar("_T")

_ROWS_PER_PAGE = 100
_OFFSET = re.compile(r"(?:before\s+)?offset\s*([0-9]{1,19})|([0-9]{1,9})", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,19}")
_TIMES = ("since", "until", "at", "from", "to")
_OF_ONE_VIEW = ("page", "pick")


@dataclass(frozen=True, slots=True, kw_only=True)
class Page(Generic[_T]):
    rows: Sequence[_T]
    number: int
    last: int
    total: int


@dataclass(frozen=True, slots=True)
class Address:
    path: str
    pairs: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return self.path + (f"?{urlencode(self.pairs, safe=':/', errors='replace')}" if self.pairs else "")

    def get(self, name: str) -> str:
        return next((value.strip() for key, value in self.pairs if key == name), "")

    def but(self, **changes: object) -> "Address":
        """This view with other values, from its first page and with nothing ticked. None removes one."""
        kept = [pair for pair in self.pairs if pair[0] not in (*changes, *_OF_ONE_VIEW)]
        return Address(self.path, (*kept, *((k, str(v)) for k, v in changes.items() if v not in (None, ""))))

    def on_page(self, number: int) -> "Address":
        return Address(self.path, (*(x for x in self.pairs if x[0] != "page"), ("page", str(number))))

    def to(self, path: str, **values: object) -> "Address":
        """Another view of the same timeline."""
        return Address(path).but(**{"log": self.get("log"), **values})

    def fixed(self) -> "Address":
        """With each time in full and with its zone, so that `10m ago` means the same in a bookmark."""

        def full(name: str, text: str) -> str:
            return (
                format_time(parse_time(text))
                if name in _TIMES and not _OFFSET.fullmatch(text.strip())
                else text
            )

        return Address(self.path, tuple((name, full(name, text)) for name, text in self.pairs))

    def time(self, name: str) -> int | None:
        return parse_time(text) if (text := self.get(name)) else None

    def point(self, name: str) -> Point:
        """A time, or `offset N` for just before that offset. Nothing means the end."""
        if offset := _OFFSET.fullmatch(self.get(name)):
            return Point(before_offset=int(offset[1] or offset[2]))
        return Point(at=self.time(name))

    def numbers(self, name: str) -> list[int]:
        texts = [text.strip() for key, text in self.pairs if key == name]
        if wrong := [text for text in texts if not _NUMBER.fullmatch(text)]:
            raise UsageError(f"{name} takes a whole number, and not {wrong[0]!r}")
        return list(map(int, texts))

    def filter(self) -> Filter:
        topics = selector_of([self.get("topic")] if self.get("topic").strip(", ") else [], (), ())
        if self.path == "/compare":  # its command can select by nothing else
            return Filter(topics=topics, kind=self.get("kind"))
        deletions = bool(self.get("deleted"))
        return Filter(topics=topics, kind=self.get("kind"), text=self.get("text"), only_deletions=deletions)

    def page(self, rows: Sequence[_T]) -> Page[_T]:
        last = max(1, -(-len(rows) // _ROWS_PER_PAGE))
        number = min(max([1, *self.numbers("page")]), last)
        shown = rows[(number - 1) * _ROWS_PER_PAGE : number * _ROWS_PER_PAGE]
        return Page(rows=shown, number=number, last=last, total=len(rows))
