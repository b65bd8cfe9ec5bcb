"""Which keys a store accepts. The rule is the same everywhere, so any store can be copied into any other."""

import re

from logkeel.errors import StoreError

# Surrogates stand for bytes of a file name that are not UTF-8.
_UNFIT = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_NO_NAMES = frozenset(("", ".", ".."))


class InvalidKey(StoreError):
    """A key could name something outside the store, or different things in different stores."""


def is_key(key: str) -> bool:
    return not _UNFIT.search(key) and _NO_NAMES.isdisjoint(key.split("/"))


def check_key(key: str) -> None:
    if not is_key(key):
        raise InvalidKey(
            f"{key!r} cannot be a key: it has a control character, or an empty, '.' or '..' component"
        )


def check_folder(folder: str) -> None:
    if folder and not (folder.endswith("/") and is_key(folder[:-1])):
        raise InvalidKey(f"{folder!r} cannot be a folder: it must be empty, or a key followed by '/'")


def printable(text: str, limit: int = 300) -> str:
    """Text that a server chose, made fit for one line of a message."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 4 * limit]).split())
    return line if len(line) <= limit else line[:limit] + "..."
