"""Objects as files under one root: the blocking half of the directory store.

Invariants:
- A key's file appears by rename or link, after its bytes are synced. A write returns only once every
  folder from the root down to the file is synced too.
- Paths are opened one component at a time and no symbolic link below the root is followed, so nothing
  outside the root is read, written or deleted.
- The root is made at most once. If it vanishes later (an unmounted volume), every call says so.
"""

import contextlib
import errno
import os
import re
import secrets
import stat
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from logkeel.errors import ObjectMissing, StoreError, StoreMissing
from logkeel.stores.directory.mounts import require_mounted
from logkeel.stores.names import is_key
from logkeel.stores.protocol import Listed

TEMPORARY_PREFIX = ".logkeel-tmp-"
_TEMPORARY = re.compile(re.escape(TEMPORARY_PREFIX) + "[0-9a-f]{32}")
# Far longer than any write. If a paused writer loses its file anyway, its rename fails and it writes again.
_STALE_SECONDS = 3600
# Controller logs hold passwords, so other users get nothing whatever the umask.
_FILE_MODE = 0o660
_FOLDER_MODE = 0o770
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
# A network mount's cache may go on naming a file that is gone.
_MOST_WALKS = 8
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


class FileTree:
    def __init__(self, root: Path, *, create: bool) -> None:
        self._root = root
        self._may_make_root = create
        self._synced: set[tuple[str, ...]] = set()
        self._next_sweep = 0.0

    def write(self, key: str, data: bytes, *, replace: bool) -> bool:
        *folders, name = key.split("/")
        with self._open_root() as root:
            self._sweep(root)
            with self._descend(root, folders, make=True) as folder, _staged(root, data) as temporary:
                if replace:
                    os.rename(temporary, name, src_dir_fd=root, dst_dir_fd=folder)
                    held = True
                else:
                    held = (
                        _link(root, temporary, folder, name) or _read(folder, name, 0, len(data) + 1) == data
                    )
                _sync_folder(folder)
                return held

    def read(self, key: str, start: int, first: int | None) -> bytes:
        *folders, name = key.split("/")
        with self._open_root() as root:
            try:
                with self._descend(root, folders) as folder:
                    return _read(folder, name, start, first)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
                raise ObjectMissing(f"{self._root} holds no object {key!r}") from error

    def walk(self, folder: str, after: str, limit: int | None) -> list[Listed]:
        """A folder is not read at one moment, nor in order, so one walk can miss both a file that is deleted
        and the one that replaced it. The next walk finds the replacement.
        """
        with self._open_root() as root, contextlib.ExitStack() as stack:
            if (top := self._enter(stack, root, folder)) is None:
                return []
            found: dict[str, Listed] = {}
            _collect(found, top, folder, after, limit)
            for _ in range(_MOST_WALKS - 1):
                if _collect(found, top, folder, after, limit):
                    break
            return [found[key] for key in sorted(found)[:limit]]

    def folders(self, folder: str) -> list[str]:
        with self._open_root() as root, contextlib.ExitStack() as stack:
            if (top := self._enter(stack, root, folder)) is None:
                return []
            # A link may stand for a log that was moved. Whoever looks inside is told that it is not followed.
            return sorted(
                entry.name
                for entry in _entries(top)
                if _links_to_a_folder(entry)
                or (entry.is_dir(follow_symlinks=False) and _holds_a_file(top, entry.name))
            )

    def remove(self, keys: Sequence[str]) -> None:
        """Nothing is synced: an object that comes back after a power cut is simply deleted again."""
        with self._open_root() as root:
            for key in keys:
                *folders, name = key.split("/")
                with (
                    contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError),
                    self._descend(root, folders) as folder,
                ):
                    os.unlink(name, dir_fd=folder)

    def _open_root(self) -> contextlib.AbstractContextManager[int]:
        try:
            if self._may_make_root:
                require_mounted(self._root)
                _make_root(self._root)
                self._may_make_root = False
            return _closing(os.open(self._root, _FOLDER))
        except FileNotFoundError as error:
            raise StoreMissing(
                f"the directory {self._root} does not exist; check store.url, and that its volume is mounted"
            ) from error
        except (NotADirectoryError, FileExistsError) as error:
            raise StoreMissing(f"{self._root} is not a directory; point store.url at one") from error

    def _enter(self, stack: contextlib.ExitStack, root: int, folder: str) -> int | None:
        try:
            return stack.enter_context(self._descend(root, folder.split("/")[:-1]))
        except (FileNotFoundError, NotADirectoryError):
            return None

    @contextlib.contextmanager
    def _descend(self, root: int, names: Sequence[str], *, make: bool = False) -> Iterator[int]:
        with contextlib.ExitStack() as stack:
            parent = root
            for depth, name in enumerate(names, 1):
                if make:
                    self._make_folder(parent, tuple(names[:depth]))
                try:
                    parent = stack.enter_context(_open_folder(parent, name))
                except OSError as error:
                    if stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
                        raise StoreError(
                            f"{'/'.join(names[:depth])!r} in {self._root} is a symbolic link, which logkeel "
                            "does not follow; put the folder itself there"
                        ) from error
                    raise
            yield parent

    def _make_folder(self, parent: int, path: tuple[str, ...]) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path[-1], _FOLDER_MODE, dir_fd=parent)
            self._synced.discard(path)
        # Whoever else made the folder may have been killed before syncing it.
        if path not in self._synced:
            _sync_folder(parent)
            self._synced.add(path)

    def _sweep(self, root: int) -> None:
        """Remove what killed writers left. It comes before a write, which may need the space."""
        if time.monotonic() < self._next_sweep:
            return
        self._next_sweep = time.monotonic() + _STALE_SECONDS / 4
        for name in filter(_TEMPORARY.fullmatch, os.listdir(root)):
            with contextlib.suppress(OSError):
                if time.time() - os.lstat(name, dir_fd=root).st_mtime > _STALE_SECONDS:
                    os.unlink(name, dir_fd=root)


@contextlib.contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _open_folder(parent: int, name: str) -> contextlib.AbstractContextManager[int]:
    return _closing(os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent))


def _sync_folder(folder: int) -> None:
    try:
        os.fsync(folder)
    except OSError as error:
        # Some network file systems have no such call; there the server commits a rename before it answers.
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
            raise


def _make_root(root: Path) -> None:
    absent = [path for path in (root, *root.parents) if not path.exists()]
    for path in reversed(absent):
        path.mkdir(_FOLDER_MODE, exist_ok=True)
        with _closing(os.open(path.parent, _FOLDER)) as parent:
            _sync_folder(parent)


@contextlib.contextmanager
def _staged(root: int, data: bytes) -> Iterator[str]:
    """A synced file of `data`. All of them lie in the root, so that finding stale ones takes no walk."""
    name = TEMPORARY_PREFIX + secrets.token_hex(16)
    try:
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _FILE_MODE, dir_fd=root)
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        yield name
    finally:
        with contextlib.suppress(OSError):
            os.unlink(name, dir_fd=root)


def _link(root: int, temporary: str, folder: int, name: str) -> bool:
    try:
        os.link(temporary, name, src_dir_fd=root, dst_dir_fd=folder)
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        # SMB and FUSE mounts: looking first is the best that can be done.
        with contextlib.suppress(FileNotFoundError):
            os.lstat(name, dir_fd=folder)
            return False
        os.rename(temporary, name, src_dir_fd=root, dst_dir_fd=folder)
    return True


def _read(folder: int, name: str, start: int, first: int | None) -> bytes:
    found = os.lstat(name, dir_fd=folder)
    if not stat.S_ISREG(found.st_mode):
        raise FileNotFoundError(errno.ENOENT, "not a regular file", name)
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:
        # read(n) allocates n bytes before it looks at the file.
        size = os.fstat(file.fileno()).st_size
        file.seek(min(start, size))
        return file.read() if first is None else file.read(min(first, size))


def _entries(folder: int) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            # Only root can read the lost+found of a volume that is mounted as the store.
            if is_key(entry.name) and entry.name != "lost+found" and not _TEMPORARY.fullmatch(entry.name):
                yield entry


def _collect(found: dict[str, Listed], top: int, prefix: str, after: str, limit: int | None) -> bool:
    """Add the files that `found` lacks. False if one of them vanished first."""
    whole, count = True, 0
    with contextlib.closing(_files(top, prefix, after)) as files:
        for key, entry in files:
            if count == limit:
                break
            try:
                if key not in found:
                    status = entry.stat(follow_symlinks=False)
                    found[key] = Listed(key=key, size=status.st_size, modified=status.st_mtime)
                count += 1
            except FileNotFoundError:
                whole = False
    return whole


def _files(folder: int, prefix: str, after: str) -> Generator[tuple[str, os.DirEntry[str]], None, None]:
    """In the order of their keys."""
    entries = {
        prefix + entry.name + ("/" if entry.is_dir(follow_symlinks=False) else ""): entry
        for entry in _entries(folder)
    }
    for key in sorted(entries):
        entry = entries[key]
        if not key.endswith("/"):
            if key > after and entry.is_file(follow_symlinks=False):
                yield key, entry
        elif key > after or after.startswith(key):
            with contextlib.suppress(FileNotFoundError), _open_folder(folder, entry.name) as child:
                yield from _files(child, key, after)


def _links_to_a_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_symlink() and entry.is_dir()
    except OSError:
        return False


def _holds_a_file(parent: int, name: str) -> bool:
    """As in a bucket, a folder exists only through the objects in it."""
    try:
        with _open_folder(parent, name) as folder:
            return any(
                entry.is_file(follow_symlinks=False)
                or _links_to_a_folder(entry)
                or (entry.is_dir(follow_symlinks=False) and _holds_a_file(folder, entry.name))
                for entry in _entries(folder)
            )
    except FileNotFoundError:
        return False
    except PermissionError:
        return True  # it may be a backup: whoever looks inside is told what is wrong
