"""Which journals count, and which are merged. No I/O.

Invariants:
- A writer stores its rounds one at a time, and never skips a number.
- A sound journal replaces each of the same writer that sorts before it and stands for none but its rounds. It
  holds all that they hold, except what a checked segment holds or retention has given up.
- So the inputs of a merge leave out no round. A listing can lack a round and show the next, so a hole is
  never bridged.
- A journal with any damage replaces nothing.
- Replacing is a strict order, so no two daemons can each delete the other's justification.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from logkeel.archive.objects.journal import JournalName

ROUNDS_PER_MERGE = 16
"""A reader fetches the index of each journal that counts, and a merge costs one PUT."""
_MOST_FULL = 16
_MOST_ROUNDS = 4096
"""Where deletes are forbidden, a listing passes over all that the last drain has replaced, and no more."""


def find_replaced(
    names: Iterable[JournalName], unsound: Collection[JournalName]
) -> dict[JournalName, JournalName]:
    """For each journal that is replaced, one that replaces it and is not replaced itself."""
    replaced: dict[JournalName, JournalName] = {}
    widest: JournalName | None = None
    for name in sorted(names, reverse=True):
        if widest and widest.writer == name.writer and widest.first <= name.first:
            replaced[name] = widest
        elif name not in unsound:
            widest = name
    return replaced


def stretches(names: Iterable[JournalName]) -> Iterator[list[JournalName]]:
    """The journals of one writer that adjoin or overlap, oldest first."""
    stretch: list[JournalName] = []
    last = 0
    for name in sorted(names, key=lambda name: (name.writer, name.first, name)):
        if stretch and (name.writer != stretch[0].writer or name.first > last + 1):
            yield stretch
            stretch = []
        last = max(last, name.last) if stretch else name.last
        stretch.append(name)
    if stretch:
        yield stretch


def merged_name(inputs: Sequence[JournalName], unique: int) -> JournalName:
    first, last = min(name.first for name in inputs), max(name.last for name in inputs)
    generation = max(name.generation for name in inputs) + 1
    return JournalName(inputs[0].writer, last, last - first + 1, generation, f"{unique:016x}")


def plan_merge(
    stretch: Sequence[JournalName], sizes: Mapping[JournalName, int], full: int
) -> Sequence[JournalName]:
    """The newest rounds once there are enough, and each journal before them that stands for no more rounds.

    So a byte is rewritten a logarithmic number of times, and not at all once its journal is full.
    """
    start = len(stretch)
    while start and not stretch[start - 1].generation:
        start -= 1
    end, size = start, 0
    while end < len(stretch) and size < full:
        size, end = size + sizes[stretch[end]], end + 1
    if size < full and end - start < ROUNDS_PER_MERGE:
        return ()
    rounds = end - start
    while start and stretch[start - 1].rounds <= rounds and size + sizes[stretch[start - 1]] < 2 * full:
        start -= 1
        rounds, size = rounds + stretch[start].rounds, size + sizes[stretch[start]]
    return stretch[start:end]


def is_crowded(stretch: Sequence[JournalName]) -> bool:
    """Whether so much has gathered that the stretch is drained before its time."""
    merged = sum(name.generation > 0 for name in stretch)
    return merged > _MOST_FULL or stretch[-1].last - stretch[0].last >= _MOST_ROUNDS
