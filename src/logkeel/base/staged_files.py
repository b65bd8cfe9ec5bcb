"""Writing a result so that it appears whole or not at all, and never over anything."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from logkeel.errors import BackupDamaged, LogkeelError, Refused

STAGE_PREFIX = ".logkeel-"


def inside(folder: Path, name: str) -> Path:
    """The path for a name that was read from a backup. Its parents are made."""
    parts = name.split("/")
    if any(part in ("", ".", "..") for part in parts) or "\0" in name or "\\" in name:
        raise BackupDamaged(f"the backup names a file {name!r}, which would lie outside the target")
    path = folder.joinpath(PurePosixPath(name))
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def require_empty(target: Path) -> None:
    """A fresh volume's `lost+found`, and the stage of an interrupted run, do not count."""
    with writing_to(target):
        if target.exists() and not target.is_dir():
            raise Refused(f"{target} exists and is not a directory; name a new or empty one")
        names = [entry.name for entry in target.iterdir()] if target.exists() else []
    if held := [name for name in names if name != "lost+found" and not name.startswith(STAGE_PREFIX)]:
        raise Refused(f"{target} is not empty (it holds {held[0]}); nothing is overwritten, so name another")


def require_no_stage(log_dir: Path) -> None:
    """Kafka does not start with a directory in there that is not a partition's."""
    with writing_to(log_dir):
        left = sorted(log_dir.glob(f"{STAGE_PREFIX}*"))
    if left:
        raise Refused(f"{left[0]} is left from an interrupted restore, and would stop Kafka; remove it")


@contextmanager
def staged_directory(target: Path, *, beside_others: bool = False, last: str = "") -> Iterator[Path]:
    """A scratch folder whose entries, once synced, are moved into `target`, the one named `last` at the end.

    The stage lies inside the target, which may be a mount point. With `beside_others`, the target may hold
    entries of other names.
    """
    if not beside_others:
        require_empty(target)
    with writing_to(target):
        made = not target.exists()
        target.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=STAGE_PREFIX, dir=target))
        try:
            yield stage
            entries = sorted(stage.iterdir(), key=lambda entry: entry.name == last)
            if taken := [entry.name for entry in entries if os.path.lexists(target / entry.name)]:
                raise Refused(f"{target / taken[0]} exists; nothing is overwritten")
            for path in stage.rglob("*"):
                sync(path)
            for entry in entries:
                entry.rename(target / entry.name)
            sync(target)
            sync(target.parent)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
            if made and not any(target.iterdir()):
                target.rmdir()


def keep_private(stage: Path) -> None:
    """Only their owner can read the stage's entries once they have left it, for backups hold secrets."""
    for path in stage.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)


@contextmanager
def staged_file(target: Path) -> Iterator[BinaryIO]:
    """A new file that only its owner can read, for backups hold secrets."""
    if os.path.lexists(target):
        raise Refused(f"{target} exists; nothing is overwritten, so name another file")
    with staged_directory(target.parent, beside_others=True) as stage:
        descriptor = os.open(stage / target.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            yield file


def replace_file(path: Path, data: bytes) -> None:
    """After a crash it holds what it did, or `data`."""
    staged = path.with_name(f"{path.name}.part")
    staged.write_bytes(data)
    own_like_parent(staged)
    sync(staged)
    staged.replace(path)
    sync(path.parent)


def make_directory(path: Path) -> None:
    for each in (each for each in (*reversed(path.parents), path) if not each.exists()):
        each.mkdir(exist_ok=True)
        own_like_parent(each)


def own_like_parent(path: Path) -> None:
    """What root makes in another user's directory is for that user."""
    owner = path.parent.stat()
    if os.geteuid() == 0 and owner.st_uid != 0:
        os.chown(path, owner.st_uid, owner.st_gid)


@contextmanager
def writing_to(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LogkeelError(f"cannot write to {target}: {error.strerror or error}") from None


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
