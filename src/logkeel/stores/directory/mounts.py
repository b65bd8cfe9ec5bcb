"""Whether a directory's volume is mounted. Until it is, the mount point looks like an empty store."""

import os
import re
from pathlib import Path

from logkeel.errors import StoreUnavailable

FSTAB = Path("/etc/fstab")
MOUNTS = Path("/proc/self/mounts")


def require_mounted(root: Path) -> None:
    """A backup that is there already is not in question."""
    if (point := _absent_mount(root)) and not (root.is_dir() and any(root.iterdir())):
        raise StoreUnavailable(
            f"nothing is mounted at {point}, which /etc/fstab lists, so a backup in {root} would be on the "
            "wrong disk; mount it"
        )


def _absent_mount(path: Path) -> Path | None:
    """A mount point at or above `path` that fstab lists, and where nothing is mounted."""
    real = Path(os.path.realpath(path))
    listed = _mount_points(FSTAB)
    if not (
        above := [
            Path(os.path.realpath(p)) for p in (path, *path.parents, real, *real.parents) if p in listed
        ]
    ):
        return None
    mounted = _mount_points(MOUNTS)
    return next((folder for folder in above if folder not in mounted and not os.path.ismount(folder)), None)


def _mount_points(table: Path) -> set[Path]:
    try:
        rows = [line.split() for line in table.read_bytes().splitlines()]
    except OSError:
        return set()  # as in most containers
    points = (row[1] for row in rows if len(row) > 1 and not row[0].startswith(b"#"))
    unescaped = (re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), p) for p in points)
    return {Path(os.fsdecode(point)) for point in unescaped if point.startswith(b"/")}
