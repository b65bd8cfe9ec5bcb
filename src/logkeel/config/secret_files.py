"""Reading the small files that settings name. `origin` is the setting, for messages."""

import os
from pathlib import Path

from logkeel.base.decoding import decode_text
from logkeel.errors import ConfigError
from logkeel.stores.secret_paths import shown_path

_LARGEST = 16 << 20


def expanded(path: Path | str) -> Path:
    """With `~` resolved. `Path.expanduser` would raise for a user who has no home."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_file(path: Path, origin: str, *, secret: bool = False) -> bytes:
    if "-----BEGIN" in str(path):  # it may be the secret itself, so it is not repeated
        raise ConfigError(f"{origin}: expected the path of a file, not its content")
    if not str(path).isprintable():
        raise ConfigError(f"{origin}: the path holds an invisible character; did a backslash make an escape?")
    try:
        with expanded(path).open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        shown = shown_path(expanded(path)) if secret else path
        if isinstance(error, PermissionError):
            raise ConfigError(f"{origin}: cannot read {shown}; let user id {os.geteuid()} read it") from None
        raise ConfigError(f"{origin}: cannot read {shown}: {error.strerror}") from None
    if len(data) > _LARGEST:
        raise ConfigError(f"{origin}: {path} is larger than 16 MiB; is it the right file?")
    return data


def read_secret(path: Path, origin: str) -> str:
    """The file's one line. Spaces may be part of a password, so only line ends are dropped."""
    try:
        secret = decode_text(read_file(path, origin, secret=True)).strip("\r\n")
    except UnicodeDecodeError:
        raise ConfigError(f"{origin}: {path} is not text; save it as UTF-8") from None
    if not secret:
        raise ConfigError(f"{origin}: {path} is empty")
    if "\n" in secret or "\r" in secret:
        raise ConfigError(f"{origin}: {path} has several lines; it must hold the value alone")
    return secret
