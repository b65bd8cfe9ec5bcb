"""The layout of a command's `--help`: options in groups, then examples.

typer groups options only when it draws with rich, which is slow to import and rewraps examples.
"""

import inspect
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from typer.core import TyperCommand

STORE_OPTIONS = "--store --config --endpoint --key-file"

_LAST_GROUPS = {
    "Confirmation": "--dry-run --yes",
    "Output": "--json --show-secrets",
    "Where the backup is": STORE_OPTIONS,
}
_FLAG_WIDTH = 22


class Help(NamedTuple):
    """What a command's module defines as `HELP`."""

    groups: Mapping[str, str]
    """Each title with its flags, the most needed first. Those of `_LAST_GROUPS` need not be named."""
    examples: str
    """Lines for a shell. They are printed as they stand, so they must fit 78 columns."""

    def arrange(self, parameters: Sequence[Any]) -> dict[str, list[Any]]:
        """typer's parameters by title. An option that no group names comes last, under `Other`."""
        left = {each.opts[0]: each for each in parameters if each.param_type_name == "option"}
        groups = {"Arguments": [each for each in parameters if each.param_type_name == "argument"]}
        for title, flags in (*self.groups.items(), *_LAST_GROUPS.items()):
            groups[title] = [left.pop(flag) for flag in flags.split() if flag in left]
        groups["Other"] = list(left.values())
        return {title: members for title, members in groups.items() if members}

    def example_text(self) -> str:
        return inspect.cleandoc(self.examples)


def command_class(layout: Help) -> type[TyperCommand]:
    # typer keeps the types of a context and a formatter private.
    class GroupedCommand(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            width = formatter.width - _FLAG_WIDTH - 4
            for title, members in layout.arrange(self.get_params(ctx)).items():
                records = (each.get_help_record(ctx) for each in members)
                # "\b" stops the formatter's own wrapping, which would break a flag at its hyphens.
                rows = [
                    (flags.ljust(_FLAG_WIDTH), "\b\n" + textwrap.fill(text, width, break_on_hyphens=False))
                    for flags, text in records
                ]
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=_FLAG_WIDTH)

        def format_epilog(self, ctx: Any, formatter: Any) -> None:
            with formatter.section("Examples"):
                formatter.write(textwrap.indent(layout.example_text(), "  ") + "\n")

    return GroupedCommand
