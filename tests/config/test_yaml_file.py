import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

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
