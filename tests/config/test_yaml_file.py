import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.config.yaml_composer import MAX_VALUES, CheckingComposer
from logkeel.config.yaml_file import parse_yaml
from logkeel.errors import ConfigError

KEYS = st.text("abc_", min_size=1)
TEXTS = st.text(min_size=1).filter(lambda text: "${" not in text and not text.endswith("\n"))
VALUES = TEXTS | st.sampled_from(["no", "0123", "1e3", "null", "~", "<<"]) | st.lists(TEXTS, max_size=2)


@settings(max_examples=30)
@given(st.dictionaries(KEYS, st.dictionaries(KEYS, VALUES, max_size=3), max_size=2), st.booleans())
def test_any_settings_survive_a_round_trip_as_text(values, flow):
    assert parse_yaml(yaml.safe_dump(values, default_flow_style=flow), "file").values == values


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (r'b: "\U99999999"', "names no character"),
        (r'b: "\U00110000"', "names no character"),
        (r'b: "\ud800"', "names no character"),
        (r'"\ud800": b', "names no character"),
        ("<<: {[a]: b}", "a key must be a plain word"),
    ],
)
def test_an_impossible_escape_or_key_is_refused_by_line(line, problem):
    with pytest.raises(ConfigError, match=f"file, line 2: .*{problem}"):
        parse_yaml(f"a: b\n{line}\n", "file")


def test_a_character_that_json_escapes_as_two_halves_is_one():
    assert parse_yaml(r'{"a": "\ud83d\ude00"}', "file").values == {"a": "😀"}


@pytest.mark.parametrize(
    "typed",
    ["&hunter2", "&hunter2 more", "&hunter2!", "&", "#hunter2", "!", "! hunter2", "!!hunter2", ">hunter2"],
)
def test_a_password_that_yaml_would_drop_or_shorten_is_refused(typed):
    with pytest.raises(ConfigError, match=r"file, line 2: .*must be in quotes") as caught:
        parse_yaml(f"a:\n  password: {typed}\n  b: c\n", "file")
    assert "hunter2" not in str(caught.value)
    assert parse_yaml(f"a:\n  password: '{typed}'\n", "file").values == {"a": {"password": typed}}


def test_anchors_tags_and_comments_that_are_meant_work():
    text = "a: &unused\n  b: &name !!str 1\n  c: *name\n  password: # none\n  d: #none\n"
    assert parse_yaml(text, "file").values == {"a": {"b": "1", "c": "1"}}


def doubling(times):
    text = "&a0 {k: v}"
    for level in range(times):
        text = f"&a{level + 1} {{<<: [{text}, *a{level}]}}"
    return text


OVERSIZED = {
    "a flat list": "a: [" + "b," * 500_000 + "]",
    "a block list": "- b\n" * 250_000,
    "many documents": "---\n" * 250_000,
    "nesting": "[" * 1_000_000,
    "merges of merges": "a: " + doubling(40),
    "aliases of aliases": "a0: &a0 [b]\n"
    + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
    "copies of a long text": f"a: &a {'b' * 100_000}\nc: [{'*a,' * 10_000}]",
}


@pytest.mark.parametrize("text", OVERSIZED.values(), ids=OVERSIZED)
def test_an_oversized_file_is_refused_before_the_rest_is_read(text, monkeypatch):
    events, get_event = [], CheckingComposer.get_event
    monkeypatch.setattr(CheckingComposer, "get_event", lambda self: events.append(1) or get_event(self))
    with pytest.raises(ConfigError, match=r"more than|too deeply"):
        parse_yaml(text, "file")
    assert len(events) < 4 * MAX_VALUES


def test_a_list_of_ten_thousand_topics_is_read():
    names = [f"topic-{number}" for number in range(10_000)]
    assert parse_yaml(f"a: [{','.join(names)}]", "file").values == {"a": names}
