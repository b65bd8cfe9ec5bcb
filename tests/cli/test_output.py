"""Wrapping, and the question before a plan is carried out."""

import asyncio
import signal

import pytest

from logkeel.cli.output import COMMAND_INDENT, confirmed, say_fitted, wrapped
from logkeel.errors import Refused


def test_lines_wrap_under_their_lead_and_keep_ids_and_commands_whole():
    assert wrapped("  - Its id is a-b-c-d-e-f-g-h-i-j-k, so run `logkeel verify` with --timeline 2", 20) == [
        "  - Its id is",
        "    a-b-c-d-e-f-g-h-i-j-k,",
        "    so run",
        "    `logkeel verify`",
        "    with",
        "    --timeline 2",
    ]
    assert wrapped("  Cut       before offset 5", 20) == ["  Cut       before", "            offset 5"]
    command = f"{COMMAND_INDENT}logkeel restore kraft --plan 'the plan' --to DIR"
    assert wrapped(command, 20) == [command]


@pytest.mark.parametrize(("terminal", "lines"), [(True, 4), (False, 1)])
def test_only_a_terminal_gets_wrapped_lines(capsys, monkeypatch, terminal, lines):
    monkeypatch.setenv("COLUMNS", "50")
    monkeypatch.setattr("sys.stdout.isatty", lambda: terminal)
    say_fitted("word " * 40)
    assert len(capsys.readouterr().out.splitlines()) == lines


def test_the_first_ctrl_c_at_the_question_is_a_no(monkeypatch):
    def interrupted(_):
        signal.raise_signal(signal.SIGINT)
        return "y"

    async def ask():
        confirmed(yes=False, dry_run=False)

    monkeypatch.setattr("builtins.input", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(Refused, match="nothing was changed"):
            asyncio.run(ask())
    finally:
        signal.signal(signal.SIGINT, before)
