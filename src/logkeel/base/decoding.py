"""Turning the bytes of a file that a person saved into text."""

import webencodings


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or what a byte order mark says: PowerShell's redirection writes UTF-16."""
    return str(webencodings.decode(data, "utf-8", errors)[0])


def line_of(error: UnicodeDecodeError) -> int:
    """The line on which `decode_text` failed, with any line ends."""
    before = error.object[: error.start].decode(error.encoding)
    return 1 + before.count("\n") + before.count("\r") - before.count("\r\n")
