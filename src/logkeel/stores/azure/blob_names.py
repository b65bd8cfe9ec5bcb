"""Keys as the names of blobs. No I/O.

Azure drops a dot at the end of a folder's or a blob's name, and reads a backslash as a slash. The topics
`orders.` and `orders` would share a folder. So those characters are stored in their full-width forms, as
rclone stores them. Both sort after the characters that they stand for.
"""

import re

_DOT = "\N{FULLWIDTH FULL STOP}"
_BACKSLASH = "\N{FULLWIDTH REVERSE SOLIDUS}"
_AT_RISK = re.compile(r"\.(?=/|\Z)|\\")
_STAND_IN = re.compile(rf"{_DOT}(?=/|\Z)|{_BACKSLASH}")


def blob_name(key: str) -> str:
    return _AT_RISK.sub(lambda found: _DOT if found[0] == "." else _BACKSLASH, key)


def key_of(name: str, folder: str) -> str:
    """The key of a blob that was listed under `folder`."""
    rest = name.removeprefix(blob_name(folder))
    return folder + _STAND_IN.sub(lambda found: "." if found[0] == _DOT else "\\", rest)


def start_of(after: str, folder: str) -> str:
    """A name that sorts before the blob of every key in `folder` that sorts after `after`."""
    return blob_name(folder) + _AT_RISK.split(after.removeprefix(folder))[0]
