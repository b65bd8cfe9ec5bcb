"""Wrapping, and the question before a plan is carried out."""

import asyncio
import logging
import signal

import pytest
import structlog

from logkeel.cli.output import COMMAND_INDENT, confirmed, print_row, say, say_fitted, warn, wrapped
from logkeel.config.daemon import LoggingSettings
from logkeel.daemon.log_output import configure_logging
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


@pytest.mark.parametrize("line_end", ["\n", "\r", "\x1b[1E", "\x85", "\u2028"])
def test_a_name_cannot_forge_a_line(capsys, monkeypatch, line_end):
    name = f"billing{line_end}The backup is sound."
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    before = structlog.get_config()
    try:
        configure_logging(LoggingSettings(format="text"))
        structlog.get_logger().warning(f"group {name}", group=name)
    finally:
        structlog.configure(**before)
    warn(f"warning: {name}")
    say(f"\ngroup {name}\n")
    print_row("group", name)
    out, err = capsys.readouterr()
    assert [bool(line) for line in out.splitlines()] == [False, True, False, True]
    assert len(err.splitlines()) == 2
    assert (out + err).replace("\n", "").isprintable()
