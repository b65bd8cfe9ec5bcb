import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.config.yaml_file import parse_yaml

KEYS = st.text("abc_", min_size=1)
TEXTS = st.text(min_size=1).filter(lambda text: "${" not in text and not text.endswith("\n"))
VALUES = TEXTS | st.sampled_from(["no", "0123", "1e3", "null", "~", "<<"]) | st.lists(TEXTS, max_size=2)


@settings(max_examples=30)
@given(st.dictionaries(KEYS, st.dictionaries(KEYS, VALUES, max_size=3), max_size=2), st.booleans())
def test_any_settings_survive_a_round_trip_as_text(values, flow):
    assert parse_yaml(yaml.safe_dump(values, default_flow_style=flow), "file").values == values
