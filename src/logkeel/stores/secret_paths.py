"""Naming a secret's file in a message, when the secret itself may have been typed in the path's place."""

import os
from pathlib import Path


def shown_path(path: Path) -> str:
    """The path, if its first name exists: a password is no file here, and starts with no folder."""
    first = Path(*path.parts[: 2 if path.is_absolute() else 1])
    if os.path.lexists(first):
        return str(path)
    return "(not shown: it may be the secret itself, where a file's path belongs)"
