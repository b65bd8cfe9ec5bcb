"""How long work tells of its progress."""

from typing import Protocol


class ProgressBar(Protocol):
    def begin(self, what: str, total: int) -> None:
        """A new stage starts. `total` is in any unit."""

    def advance(self, amount: int) -> None: ...


class NoProgressBar:
    def begin(self, what: str, total: int) -> None:
        pass

    def advance(self, amount: int) -> None:
        pass
