"""The command reference is current, and the manual's commands exist."""

import functools
import itertools
import re
import runpy
import shlex

import pytest
from typer.main import get_command

from logkeel.cli.main import COMMANDS
from logkeel.cli.runner import application_of
from tests.support.machine import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

# Only where a shell would run it: in `helm install logkeel ...` the word is a name.
CALL = re.compile(
    r"""(?: ^ | [|;&(] | \s--\s ) \s*
        (?: (?: \w+=\S* | sudo (?:\s+-u\s+\S+)? | env | exec | time | do | then | if | until | \$ ) \s+ )*
        (?: \S*/bin/ | python3?\s+-m\s+ )? logkeel (?=\s+(.*))""",
    re.VERBOSE,
)


def calls(text):
    """The arguments of each `logkeel` in a page's sh blocks."""
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            unwrapped = re.sub(r"sh -c\s+'(.*)'", r"; \1", line)
            for rest in [] if line.lstrip().startswith("#") else CALL.findall(unwrapped):
                words = shlex.shlex(rest, posix=True, punctuation_chars=True)
                words.whitespace_split = True
                yield list(itertools.takewhile(lambda word: not re.fullmatch(r"[|;&<>)]+", word), words))


@functools.cache
def flags_of(name):
    parameters = get_command(application_of(name)).params
    return {"-h", "--help", *(flag for each in parameters for flag in (*each.opts, *each.secondary_opts))}


def unknown_in(words):
    if words in (["--help"], ["--version"], ["restore", "--help"]):
        return []
    name = " ".join(words[: 2 if words[:1] == ["restore"] else 1])
    if name not in COMMANDS:
        return [name]
    flags = (word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word))
    return [f"{name} {flag}" for flag in flags if flag not in flags_of(name)]


def test_the_command_reference_is_current():
    script = runpy.run_path(ROOT / "scripts" / "generate_command_reference.py")
    assert script["PAGE"].read_text() == script["generated_page"](), (
        "run scripts/generate_command_reference.py"
    )


def test_the_manual_names_only_commands_and_options_that_exist():
    found = [(page.relative_to(ROOT), words) for page in PAGES for words in calls(page.read_text())]
    assert len(found) > len(COMMANDS)
    assert [f"{page}: {each}" for page, words in found for each in unknown_in(words)] == []


@pytest.mark.parametrize(
    ("line", "unknown"),
    [
        ("logkeel statsu", ["statsu"]),
        ("logkeel restore topics orders", ["restore topics"]),
        ("logkeel status \\\n  --stroe=x", ["status --stroe"]),
        ("A=1 sudo -u kafka logkeel status --yes", ["status --yes"]),
        ("kubectl exec kafka-0 -- logkeel status --yes", ["status --yes"]),
        ("kubectl exec kafka-0 -- sh -c 'logkeel status --yes' < file", ["status --yes"]),
        ("logkeel status && logkeel verify --yes", ["verify --yes"]),
        ("logkeel status --json | jq --raw-output .logs  # not --yes", []),
        ("helm install logkeel helm/logkeel --wait", []),
    ],
)
def test_a_wrong_command_or_option_in_a_page_is_found(line, unknown):
    assert [each for words in calls(f"```sh\n{line}\n```") for each in unknown_in(words)] == unknown
