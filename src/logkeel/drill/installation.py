"""Finding Java and Kafka's jars."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from logkeel.errors import UsageError

_JAR_FOLDERS = ("libs", "share/java/kafka")
"""Apache's layout, and Confluent's."""
_SERVER_JAR = re.compile(r"kafka_2\.\d+-(\d[\w.-]*?)(?<!-test)(?<!-sources)(?<!-javadoc)\.jar")
_HEAP = re.compile(r"([1-9]\d{0,8})\s*([mg])(?:i?b|i)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Installation:
    java: str
    class_path: tuple[str, ...]
    heap: str
    version: str | None
    """As the name of the server's jar has it."""


def find_installation(
    *, home: Path | None, class_path: str | None, java: Path | None, heap: str
) -> Installation:
    """With both, the class path comes after the home's jars, as for a plugin or a logging backend."""
    if not (size := _HEAP.fullmatch(heap.strip())):
        raise UsageError(f"--heap {heap!r} is not a size; write it like 512m or 2g")
    entries = [_jars_of(home)] if home else []
    entries += (Path(entry).absolute() for entry in (class_path or "").split(os.pathsep) if entry)
    files = [
        file for each in entries for file in (_listed(each.parent) if each.name == "*" else _existing(each))
    ]
    if not files:
        raise UsageError("--class-path names no jar; write it like '/opt/kafka/libs/*'")
    if separated := [entry for entry in entries if os.pathsep in str(entry)]:
        raise UsageError(f"Java cannot take {separated[0]} on a class path, since it holds {os.pathsep!r}")
    versions = (found[1] for file in files if (found := _SERVER_JAR.fullmatch(file.name)))
    return Installation(
        java=_find_java(java),
        class_path=tuple(map(str, entries)),
        heap=size[1] + size[2].lower(),
        version=next(versions, None),
    )


def _jars_of(home: Path) -> Path:
    for folder in (home.absolute() / name for name in _JAR_FOLDERS):
        if any(_SERVER_JAR.fullmatch(file.name) for file in _listed(folder)):
            return folder / "*"
    raise UsageError(f"--kafka-home {home} holds no libs/kafka_2.*.jar; name the folder of a Kafka release")


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(file for file in folder.iterdir() if file.suffix == ".jar")
    except OSError:
        return []


def _existing(entry: Path) -> list[Path]:
    if not os.access(entry, os.R_OK):
        raise UsageError(f"--class-path names {entry}, which is missing or unreadable")
    return [entry]


def _find_java(given: Path | None) -> str:
    home = os.environ.get("JAVA_HOME")
    wanted = str(given or (Path(home, "bin", "java") if home else "java"))
    if not (found := shutil.which(wanted)):
        raise UsageError(f"Kafka needs Java, and there is no program {wanted}; set JAVA_HOME or pass --java")
    return str(Path(found).absolute())
