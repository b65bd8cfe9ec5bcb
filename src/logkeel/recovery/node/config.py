"""Which node this is, from flags, the variables of Kafka's images, and Kafka's own file.

This and `directories` are all that an intact node loads, so they import little.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from logkeel.errors import ConfigError, MalformedData
from logkeel.formats.kafka.properties import parse_properties
from logkeel.kafka.access import parse_address

FLAGS = {
    "node.id": "--node-id",
    "process.roles": "--process-roles",
    "log.dirs": "--log-dirs",
    "metadata.log.dir": "--metadata-log-dir",
    "controller.quorum.voters": "--quorum-voters",
    "controller.quorum.bootstrap.servers": "--bootstrap-controllers",
}
"""By Kafka's key."""

_SYNONYMS = {"node.id": "broker.id", "log.dirs": "log.dir"}
_VARIABLE_PREFIXES = ("KAFKA_CFG_", "KAFKA_")
_MOST_BYTES = 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeConfig:
    id: int
    is_controller: bool
    is_broker: bool
    metadata_dir: Path
    log_dirs: tuple[Path, ...]
    """Those that hold partitions. A dedicated controller has none."""
    static_voters: tuple[int, ...]
    controllers: tuple[str, ...]
    """Their addresses."""

    @property
    def directories(self) -> tuple[Path, ...]:
        """The metadata log's comes first."""
        return tuple(dict.fromkeys((self.metadata_dir, *self.log_dirs)))


class NodeProperties:
    """A flag beats a variable, which beats the file. A key is judged only when it is asked for."""

    def __init__(self, file: Path | None, flags: Mapping[str, str | None]) -> None:
        self._file = file
        written = _read(file) if file else {}
        self._values: dict[str, str] = {}
        for key in FLAGS:
            variable = key.upper().replace(".", "_")
            candidates = (
                flags.get(key),
                *(os.environ.get(prefix + variable) for prefix in _VARIABLE_PREFIXES),
                written.get(key),
                written.get(_SYNONYMS.get(key, key)),
            )
            self._values[key] = next((text.strip() for text in candidates if text and text.strip()), "")

    @property
    def metadata_dir(self) -> Path:
        given = self._optional("metadata.log.dir")
        return Path(given).resolve() if given else self._listed_dirs()[0]

    @property
    def log_dirs(self) -> tuple[Path, ...]:
        return self._listed_dirs() if "broker" in self.roles else ()

    @property
    def roles(self) -> set[str]:
        roles = set(_items(self._required("process.roles")))
        if not roles or roles - {"broker", "controller"}:
            raise ConfigError("process.roles must be broker, controller, or both with a comma between them")
        return roles

    def config(self) -> NodeConfig:
        voters = _items(self._optional("controller.quorum.voters"))
        addresses = voters or _items(self._optional("controller.quorum.bootstrap.servers"))
        if not addresses:
            raise self._lacking("controller.quorum.voters", "controller.quorum.bootstrap.servers")
        try:
            controllers = tuple(str(parse_address(text)) for text in addresses)
        except ValueError as error:
            raise ConfigError(f"the controllers' addresses cannot be used: {error}") from None
        return NodeConfig(
            id=_node_id(self._required("node.id"), "node.id"),
            is_controller="controller" in self.roles,
            is_broker="broker" in self.roles,
            metadata_dir=self.metadata_dir,
            log_dirs=self.log_dirs,
            static_voters=tuple(
                sorted(_node_id(text.partition("@")[0], "the id before each voter's @") for text in voters)
            ),
            controllers=controllers,
        )

    def _listed_dirs(self) -> tuple[Path, ...]:
        if not (names := _items(self._required("log.dirs"))):
            raise self._lacking("log.dirs")
        return tuple(Path(name).resolve() for name in names)

    def _optional(self, key: str) -> str:
        if "${" in (value := self._values[key]):
            raise ConfigError(f"{key} holds a placeholder that only Kafka can fill in; pass {FLAGS[key]}")
        return value

    def _required(self, key: str) -> str:
        if not (value := self._optional(key)):
            raise self._lacking(key)
        return value

    def _lacking(self, *keys: str) -> ConfigError:
        names, flags = " or ".join(keys), " or ".join(FLAGS[key] for key in keys)
        if self._file:
            return ConfigError(f"{self._file} does not set {names}; set it there, or pass {flags}")
        return ConfigError(
            f"{names} is not known; name Kafka's file with --server-properties, or pass {flags}"
        )


def _read(path: Path) -> dict[str, str]:
    try:
        with path.open("rb") as file:
            if len(data := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
                raise ConfigError(f"{path} is no server.properties: that has at most {_MOST_BYTES >> 20} MiB")
        return parse_properties(data)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except MalformedData as error:
        raise ConfigError(f"{path}, {error}") from None


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _node_id(text: str, what: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) <= 10 and int(text) < 2**31):
        raise ConfigError(f"{what} must be a whole number from 0 to {2**31 - 1}")
    return int(text)
