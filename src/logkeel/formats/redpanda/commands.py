"""What a batch of the controller log does, as far as its format tells that reliably.

A command is one record. Its value starts with the command's number, which counts within the batch type, and
its key names the subject. Keys have had one layout in every release, so names come from there. Values change
often: only the first fields of a few are read, and only in the `serde` form, which never moves a field.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType

from logkeel.errors import MalformedData
from logkeel.formats.redpanda.batch import BatchType, read_header, records_of
from logkeel.formats.redpanda.fields import Fields

_SERDE = b"\xff"
_USER_NAMESPACE = "kafka"
_PURGED = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Command:
    kind: str
    action: str
    """What happened to the subject, such as "created"."""
    topic: str | None = None
    """A topic outside Kafka's namespace has its namespace and a slash before its name."""
    partition: int | None = None
    user: str | None = None
    node_id: int | None = None
    cluster_uuid: str | None = None
    properties: Mapping[str, str | None] = field(default_factory=dict)
    """Cluster properties that were set, or removed (None). Values may be secret."""


_Reader = Callable[[Command, Fields, Fields | None], Command]
"""Adds what a key and a `serde` value tell."""


def _nothing(command: Command, key: Fields, value: Fields | None) -> Command:
    return command


def _topic(command: Command, key: Fields, value: Fields | None) -> Command:
    namespace, name = key.text(), key.text()
    return replace(command, topic=name if namespace == _USER_NAMESPACE else f"{namespace}/{name}")


def _partition(command: Command, key: Fields, value: Fields | None) -> Command:
    return replace(_topic(command, key, value), partition=key.integer(4))


def _transition(command: Command, key: Fields, value: Fields | None) -> Command:
    """Since tiered storage, topics are deleted this way, and purged from it later."""
    command = _topic(command, key, value)
    if value is None:
        return command
    transition = value.envelope()
    transition.envelope()
    return replace(command, action="purged" if transition.integer(1) == _PURGED else "deleted")


def _user(command: Command, key: Fields, value: Fields | None) -> Command:
    return replace(command, user=key.text())


def _node(command: Command, key: Fields, value: Fields | None) -> Command:
    return replace(command, node_id=key.integer(4))


def _properties(command: Command, key: Fields, value: Fields | None) -> Command:
    if value is None:
        return command
    delta = value.envelope()
    properties: dict[str, str | None] = {}
    for _ in range(delta.count()):
        pair = delta.envelope()
        name = pair.text()
        properties[name] = pair.text()
    properties.update((delta.text(), None) for _ in range(delta.count()))
    return replace(command, properties=properties)


def _bootstrap(command: Command, key: Fields, value: Fields | None) -> Command:
    return command if value is None else replace(command, cluster_uuid=value.envelope().uuid())


_COMMANDS: Mapping[tuple[int, int], tuple[str, str, _Reader]] = MappingProxyType(
    {
        (BatchType.TOPIC, 0): ("topic", "created", _topic),
        (BatchType.TOPIC, 1): ("topic", "deleted", _topic),
        (BatchType.TOPIC, 2): ("partition", "move started", _partition),
        (BatchType.TOPIC, 3): ("partition", "move finished", _partition),
        (BatchType.TOPIC, 4): ("topic", "properties changed", _topic),
        (BatchType.TOPIC, 5): ("topic", "partitions added", _topic),
        (BatchType.TOPIC, 7): ("partition", "move cancelled", _partition),
        (BatchType.TOPIC, 8): ("topic", "move started", _topic),
        (BatchType.TOPIC, 9): ("partition", "move resumed", _nothing),
        (BatchType.TOPIC, 10): ("topic", "deleted or purged", _transition),
        (BatchType.TOPIC, 11): ("partition", "reconfigured by force", _partition),
        (BatchType.TOPIC, 12): ("partition", "replicas changed", _nothing),
        (BatchType.TOPIC, 13): ("partition", "disabled or enabled", _nothing),
        (BatchType.TOPIC, 14): ("partition", "reconfigured by force", _nothing),
        (BatchType.USER, 5): ("user", "created", _user),
        (BatchType.USER, 6): ("user", "deleted", _user),
        (BatchType.USER, 7): ("user", "changed", _user),
        (BatchType.ACL, 8): ("acl", "created", _nothing),
        (BatchType.ACL, 9): ("acl", "deleted", _nothing),
        (BatchType.ROLE, 10): ("role", "created", _nothing),
        (BatchType.ROLE, 11): ("role", "deleted", _nothing),
        (BatchType.ROLE, 12): ("role", "changed", _nothing),
        (BatchType.NODE, 0): ("node", "decommissioned", _node),
        (BatchType.NODE, 1): ("node", "recommissioned", _node),
        (BatchType.NODE, 2): ("node", "finished its reallocations", _node),
        (BatchType.NODE, 3): ("node", "maintenance mode changed", _node),
        (BatchType.NODE, 4): ("node", "registered", _nothing),
        (BatchType.NODE, 5): ("node", "added", _nothing),
        (BatchType.NODE, 6): ("node", "changed", _nothing),
        (BatchType.NODE, 7): ("node", "removed", _node),
        (BatchType.CONFIG, 0): ("config", "changed", _properties),
        (BatchType.CONFIG, 1): ("node", "reported its config version", _node),
        (BatchType.FEATURE, 0): ("feature", "changed", _nothing),
        (BatchType.FEATURE, 1): ("license", "changed", _nothing),
        (BatchType.BOOTSTRAP, 0): ("cluster", "created", _bootstrap),
        (BatchType.PLUGIN, 0): ("transform", "deployed", _nothing),
        (BatchType.PLUGIN, 1): ("transform", "deleted", _nothing),
        (BatchType.RECOVERY, 0): ("recovery", "started", _nothing),
        (BatchType.RECOVERY, 1): ("recovery", "advanced", _nothing),
        (BatchType.QUOTA, 0): ("quota", "changed", _nothing),
        (BatchType.MIGRATION, 0): ("migration", "created", _nothing),
        (BatchType.MIGRATION, 1): ("migration", "advanced", _nothing),
        (BatchType.MIGRATION, 2): ("migration", "deleted", _nothing),
    }
)
_RAFTS_OWN: Mapping[int, str] = MappingProxyType(
    {
        BatchType.RAFT_CONFIGURATION: "configuration written",
        BatchType.CHECKPOINT: "checkpoint",
        BatchType.VERSION_FENCE: "version fence",
    }
)


def read_command(batch: bytes | memoryview) -> Command:
    """A command of a newer Redpanda is of the kind `unknown`. Raises `MalformedData`."""
    header = read_header(batch)
    if action := _RAFTS_OWN.get(header.type):
        return Command(kind="raft", action=action)
    if not any(header.type == known for known, _ in _COMMANDS):
        return Command(kind="unknown", action=f"batch of type {header.type}")
    record = next(records_of(batch), None)
    if record is None or not record.value:
        raise MalformedData(f"the batch at offset {header.base_offset} holds no command")
    value = Fields(record.value.removeprefix(_SERDE))
    number = value.integer(1)
    if (header.type, number) not in _COMMANDS:
        return Command(kind="unknown", action=f"command {number} of batch type {header.type}")
    kind, action, read = _COMMANDS[header.type, number]
    serde = record.value.startswith(_SERDE)
    return read(Command(kind=kind, action=action), Fields(record.key or b""), value if serde else None)
