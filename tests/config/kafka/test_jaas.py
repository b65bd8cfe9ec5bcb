from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.config.kafka.jaas import LoginModule, parse_jaas


@settings(max_examples=30)
@given(st.dictionaries(st.text("abZ9._-", min_size=1), st.text(), max_size=3), st.sampled_from("\"'"))
def test_any_options_survive_a_round_trip(options, quote):
    escapes = str.maketrans({"\\": "\\\\", quote: f"\\{quote}", "\n": "\\n", "\r": "\\015"})
    text = "".join(f" {name}={quote}{value.translate(escapes)}{quote}" for name, value in options.items())
    assert parse_jaas(f"a.b.Module required{text};") == LoginModule(name="Module", options=options)


def test_a_bare_value_may_hold_what_kafka_would_fail_on():
    options = parse_jaas("M required keyTab=/etc/a url=https://b/c/* d */ password=e/f==;").options
    assert options == {"keyTab": "/etc/a", "url": "https://b/c", "password": "e/f=="}
