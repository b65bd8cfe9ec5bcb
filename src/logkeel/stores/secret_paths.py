"""Reading a secret's file, and naming it when the secret itself may have been typed in the path's place."""

import os
from pathlib import Path

from logkeel.base.decoding import decode_text
from logkeel.errors import ConfigError


def shown_path(path: Path) -> str:
    """The path, if its first name exists: a password is no file here, and starts with no folder."""
    first = Path(*path.parts[: 2 if path.is_absolute() else 1])
    if os.path.lexists(first):
        return str(path)
    return "(not shown: it may be the secret itself, where a file's path belongs)"


def read_secret(name: str, inline: str | None, file: Path | None) -> str:
    """The value of `store.<name>` or of its `_file` form, or else "". Blocking."""
    if file is None:
        value, origin = inline or "", f"store.{name}"
    else:
        origin = f"store.{name}_file {shown_path(file)}"
        try:
            value = decode_text(file.read_bytes()).strip()
        except OSError as error:
            raise ConfigError(f"cannot read {origin}: {error.strerror}") from None
        except UnicodeError:
            raise ConfigError(f"{origin} is not UTF-8 text; it must hold just the value") from None
        if not value:
            raise ConfigError(f"{origin} is empty; it must hold the value")
    if not value.isprintable():
        raise ConfigError(f"{origin} has several lines or a control character; it must hold just the value")
    return value
