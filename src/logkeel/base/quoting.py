"""Other people's text in a message: it stays on its line, and in a command it stays one word."""

import shlex


def printable(text: str, *, keep: str = "") -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def shell_word(text: str) -> str:
    """As `shlex.quote`, but with nothing in it that `printable` would change."""
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        c if c.isprintable() and c not in "\\'" else "".join(f"\\{byte:03o}" for byte in _bytes(c))
        for c in text
    )
    return f"$'{''.join(escaped)}'"


def _bytes(character: str) -> bytes:
    return character.encode(errors="surrogateescape")
