"""Command lines for an operator to copy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from logkeel.base.quoting import shell_word


@dataclass(frozen=True, slots=True, kw_only=True)
class Shell:
    """How another command reaches the backup and the cluster."""

    start: Callable[[str], str]
    """From a command's name to the beginning of its line."""
    knows_brokers: bool = False
    knows_controllers: bool = False

    def line(self, command: str, words: Sequence[str], *, controllers: bool = False) -> str:
        addresses = [] if self.knows_brokers else ['--bootstrap-servers "$BROKERS"']
        if controllers and not self.knows_controllers:
            addresses.insert(0, '--bootstrap-controllers "$CONTROLLERS"')
        return " ".join([self.start(command), *addresses, *map(shell_word, words)])
