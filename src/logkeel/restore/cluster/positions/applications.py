"""Which Kafka Streams applications have offsets that are ahead of their state. No I/O.

An application's id is its group's name, and begins the names of its internal topics. Without a changelog it
goes on from its offsets with empty stores. Without a repartition topic it loses what was on its way.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from logkeel.formats.topics.consumer_offsets import Commit, CommitKey

_INTERNAL = re.compile(
    r".+-(changelog|repartition|subscription-(registration|response)(-\d+)?-topic)", re.IGNORECASE
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Application:
    name: str
    internal: tuple[str, ...]
    lost: tuple[str, ...]
    """The internal topics that do not return whole."""
    commits: Mapping[CommitKey, Commit]

    def has_read(self, start_of: Callable[[str, int], int]) -> bool:
        """Whether it is past any input that returns. Otherwise it starts from nothing in any case."""
        return any(
            commit.offset > start_of(key.topic, key.partition)
            for key, commit in self.commits.items()
            if key.topic not in self.internal
        )


def applications_ahead(
    commits: Mapping[CommitKey, Commit], topics: Iterable[str], is_lost: Callable[[str], bool]
) -> list[Application]:
    groups: dict[str, dict[CommitKey, Commit]] = {}
    for key, commit in commits.items():
        groups.setdefault(key.group, {})[key] = commit
    owned: dict[str, list[str]] = {}
    for topic in sorted(filter(_INTERNAL.fullmatch, topics)):
        # The longest, since one application's id may begin with another's.
        prefixes = (topic[:at] for at in reversed(range(len(topic))) if topic[at] == "-")
        if owner := next((each for each in prefixes if each in groups), None):
            owned.setdefault(owner, []).append(topic)
    return [
        Application(name=name, internal=tuple(internal), lost=lost, commits=groups[name])
        for name, internal in sorted(owned.items())
        if (lost := tuple(filter(is_lost, internal)))
    ]
