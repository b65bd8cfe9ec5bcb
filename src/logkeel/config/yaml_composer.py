"""YAML's nodes, with the checks that cannot wait for them.

PyYAML takes 30 µs for a value, so limits are applied while it reads. Anchors and tags leave no trace in a
node, and one that was meant as the start of a password would silently take a part of it.
"""

from dataclasses import dataclass
from typing import Any

import yaml

MAX_VALUES = 20_000
_MAX_CHARACTERS = 2 * 2**20
_MAX_DEPTH = 16
_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map", "merge")
}


class RefusedNode(Exception):
    def __init__(self, event: yaml.Event, problem: str) -> None:
        super().__init__(problem)
        self.line = event.start_mark.line + 1 if event.start_mark else 1


@dataclass(frozen=True, slots=True)
class _Size:
    values: int
    characters: int


class CheckingComposer(yaml.SafeLoader):
    """An alias counts as all that it stands for."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._values = self._characters = self._depth = 0
        self._sizes: dict[str, _Size] = {}
        self._unused: dict[str, yaml.Event] = {}
        """The anchors on scalars that no alias has named."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if (size := self._sizes.get(anchor := str(event.anchor))) is None:
                raise RefusedNode(event, "this nests too deeply: an alias lies within its own anchor")
            self._unused.pop(anchor, None)
            self._count(event, size)
            return node

        if event.tag is not None and event.tag not in _TAGS:
            raise RefusedNode(event, "a value that starts with ! must be in quotes")
        if self._depth >= _MAX_DEPTH:
            raise RefusedNode(event, "this nests too deeply")
        values, characters = self._values, self._characters
        scalar = isinstance(event, yaml.ScalarEvent)
        self._count(event, _Size(1, len(event.value) if scalar else 0))
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor is not None:
            self._sizes[event.anchor] = _Size(self._values - values, self._characters - characters)
            if scalar:
                self._unused[event.anchor] = event
        return node

    def require_anchors_used(self) -> None:
        if event := next(iter(self._unused.values()), None):
            raise RefusedNode(event, "a value that starts with & must be in quotes")

    def _count(self, event: yaml.Event, size: _Size) -> None:
        self._values += size.values
        self._characters += size.characters
        if self._values > MAX_VALUES:
            raise RefusedNode(
                event, f"this makes more than {MAX_VALUES:,} values; name many topics with a glob"
            )
        if self._characters > _MAX_CHARACTERS:
            raise RefusedNode(event, "with its aliases written out, this makes more than 2 MiB of text")
